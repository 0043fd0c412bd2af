"""The closing sections of a study's report: what the pathways look like, and how far to trust them."""

from functools import partial

import xarray as xr

from climsignal.assessment.results.variables import FEWEST_FOR_BANDS
from climsignal.report.assessment import charts, maps, tables
from climsignal.report.assessment.finding import detection, look_alike
from climsignal.report.assessment.wording import other_names, percent, quoted, sentences
from climsignal.report.names import listed
from climsignal.report.page import Report

_PROPOSED_RATES = ("proposal_injection", "proposal_monthly_injection")


def describe_members(results: xr.Dataset) -> str:
    """For the caption of a chart of members through time."""
    few = results["members"] < FEWEST_FOR_BANDS
    outside = (results["extrapolated"] > 0.5).any("year") & ~few
    bands = ", and bands hold half and nine tenths of the members" if charts.has_bands(results) else ""
    return sentences(
        "Each thin line is one run." if few.any() else None,
        None if few.all() else f"Thick lines are medians{bands}.",
        "A median is dashed where the emulator is outside its training." if outside.any() else None,
    )


def add_dates(report: Report, results: xr.Dataset) -> None:
    if "date" not in results:
        return
    about = results.attrs
    report.section(
        "Which year each pathway looks like",
        f"An indicator trained on {quoted(about['indicator_scenario'])} dates each member's yearly "
        f"map, measured from the reference's climate in {about['base']}. It knows "
        f"{about['indicator_first_year']}–{about['indicator_last_year']}, so a date near either end means "
        "that year or beyond. "
        "A difference is detected when a member's dates leave the reference's range, "
        f"by a test that wrongly flags {percent(about['false_rate'])} of whole reference runs.",
    )
    for name in results["pathway"].values:
        pathway = results.sel(pathway=name)
        if dated := look_alike(pathway):
            report.paragraphs(f"{quoted(name)}: {dated} {detection(pathway)}".strip())
    report.figure(
        "dates",
        partial(charts.date_figure, results),
        f"Dates, and how soon they show the difference. {describe_members(results)}",
    )
    if other_names(results):
        report.table(
            tables.detection_table(results),
            f"The mean date of {about['compared']}, with the members' 5th to 95th percentile; and the "
            "regions that move the date most, in years.",
            "detection-table",
        )
    if results["date_shift"].notnull().any():
        report.figure(
            "telling-regions",
            partial(maps.attribution_figure, results),
            "What gives a pathway away: each place's part in the gap between its date and the reference's "
            f"(integrated gradients), over the {results['date_shift'].attrs['years']} years from the one in "
            "which it is detected in half of the members.",
        )
    if results["looks_like"].notnull().any():
        report.figure(
            "look-alike",
            partial(maps.unexplained_figure, results),
            f"A like date is not a like world: each pathway's mean map of {about['compared']}, minus the "
            "mean map of its look-alike year in the indicator's runs.",
        )


def add_trust(report: Report, results: xr.Dataset) -> None:
    report.section(
        "How far to trust these results",
        "Each member is one trial, however many months it holds. The intervals stay wide with few members, "
        "and give an upper limit where no member fails.",
        results.attrs.get("preindustrial", ""),
    )
    omitted = [
        "errors that the climate models share"
        if "model" in results.dims
        else "errors of the climate model itself, and its differences from other models and the real Earth"
    ]
    omitted.append("doubt about the scenario and the thresholds, beyond any setting that is sampled")
    if results["emulated"].any():
        report.paragraphs(
            "For emulated pathways every interval also carries the error of the emulator's forced response, "
            "which more members do not lessen."
        )
        omitted.append("errors in the emulator's internal variability")
        for name, years in results["extrapolated"].to_pandas().iterrows():
            if years.any():
                first, last = years.index[years > 0][[0, -1]]
                omitted.append(
                    f"surprises beyond training: {percent(years.mean())} of the years of "
                    f"{quoted(name)}, between "
                    f"{first} and {last}, lie outside the forcing that the emulator was trained on"
                )
    if results["aerosol"].any() or "injection" in results:
        omitted.append("how the aerosol would be delivered, and its effects on anything not emulated")
    report.bullets("The intervals leave out:", omitted)
    if "skill" in results:
        held_out = listed(sorted(set(results["held_out"].values)))
        report.table(
            tables.skill_table(results),
            f"The emulator's skill on held-out data ({held_out}), in each variable's units. Lower is better; "
            "CRPS is the error of single time steps, and decadal RMSE that of ten-year maps. “Linear” "
            "is the model without its network, and “no response” ignores the forcing.",
            "skill",
        )


def add_proposals(report: Report, results: xr.Dataset) -> None:
    if "proposal" not in results.dims:
        return
    report.section("What to run in the full model")
    caption = (
        "Emulated pathways, ranked by the share of their years outside training plus the most that errors "
        "shared by all members widen any of their intervals. Sampled settings are those of the "
        "member that is "
        "outside training longest."
    )
    if results["proposal_aerosol"].any() or any(
        results[name].any() for name in _PROPOSED_RATES if name in results
    ):
        caption += " Its aerosol is in proposed_aerosol.csv."
    report.table(tables.proposal_table(results), caption, "proposals")
