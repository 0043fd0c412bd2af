"""The demo's front page, made from the reports of its parts."""

from collections.abc import Mapping

from climsignal.report.page import Report


def demo_report(parts: Mapping[str, Report]) -> Report:
    report = Report(
        "climsignal on a synthetic Earth",
        "Three questions, asked of a made-up planet: where does forced change show, what would a scenario "
        "that nobody ran look like, and would aerosol injection meet its goals?\n\n"
        + parts["assessment"].finding,
        synthetic=True,
    )

    def retell(name: str, blocks: tuple[str, ...], link: str) -> None:
        report.borrow(parts[name], *blocks)
        report.link(link, name)

    report.section(
        "1. Where does forced change show?",
        "A network learns to tell the year from a single temperature map. Where it looks is where change can "
        "be told from weather and from the models' differences.",
        parts["indicator"].finding,
    )
    retell("indicator", ("dating", "relevance-tas"), "The indicator's full report")
    report.section(
        "2. What would the model do?",
        "An emulator learns one of those models from scenarios with and without aerosol.",
        parts["emulator"].finding,
    )
    retell("emulator", ("area-means",), "The emulator's training report")
    report.paragraphs(
        "It then meets a sudden end to injection, which it has not seen.", parts["evaluation"].finding
    )
    retell("evaluation", ("area-means", "ensemble-scores"), "The emulator's full evaluation")
    report.section(
        "3. Would an intervention meet its goals?",
        "The emulator draws members of three pathways, and the indicator dates their maps. To change the "
        "study, edit study.toml in this folder and run climsignal assess.",
    )
    retell("assessment", ("pathways", "course", "risks", "termination", "dates"), "The full assessment")
    return report
