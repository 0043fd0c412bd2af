"""The demo's front page, made from the reports of its parts."""

from collections.abc import Mapping

from climsignal.report.page import Report

REAL_STUDY = "real-models"


def demo_report(parts: Mapping[str, Report]) -> Report:
    report = Report(
        "climsignal on a synthetic Earth",
        "Three questions, asked of a made-up planet: where does forced change show, what would a scenario "
        "that nobody ran look like, and would aerosol injection meet its goals? The grid answers the last.",
        synthetic=True,
    )
    report.borrow(parts["assessment"], "grid", "course")
    report.caution(*parts["assessment"].cautions)

    def retell(name: str, blocks: tuple[str, ...], link: str) -> None:
        report.paragraphs(
            parts[name].answer, *(text for text in parts[name].cautions if text not in report.cautions)
        )
        report.borrow(parts[name], *blocks)
        report.link(link, name)

    report.section(
        "Where does forced change show?",
        "A network learns to tell the year from a single temperature map. Where it looks is where change can "
        "be told from internal variability and from the models' differences.",
    )
    retell("indicator", ("dating", "relevance-tas"), "The indicator's full report")
    report.section(
        "What would the model do?",
        "An emulator learns one of those models from scenarios with and without aerosol.",
    )
    retell("emulator", ("area-means",), "The emulator's training report")
    report.paragraphs("It then meets a sudden end to injection, which it has not seen.")
    retell("evaluation", ("area-means", "ensemble-scores"), "The emulator's full evaluation")
    report.section(
        "Would an intervention meet its goals?",
        "The emulator draws members of three pathways, and the indicator dates their maps. To change the "
        "study, edit study.toml in this folder and run climsignal assess.",
    )
    retell(
        "assessment",
        ("pathways", "termination", "dates"),
        "The full assessment",
    )
    report.section(
        "And in real climate models?",
        "Everything on this page is synthetic. The demo ends with a study that is not, and so has a "
        "page of its own: what holding 1.5 K takes in builtin:world, and what it does by country. To change "
        "it, edit injection-study.toml in this folder.",
    )
    report.link("The study of real climate models", REAL_STUDY)
    return report
