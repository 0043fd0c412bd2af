"""Put a study's findings in the order in which a reader asks for them."""

import xarray as xr

from climsignal.report.assessment import figures, tables
from climsignal.report.assessment.wording import (
    detection,
    finding,
    listed,
    look_alike,
    others,
    percent,
    quoted,
    termination,
)
from climsignal.report.maps import Atlas
from climsignal.report.page import Report

_GOALS_IN_A_FIGURE = 8
_FANS = "Lines are medians, and bands hold half and nine tenths of the members."
_DOTTED = " A dotted line marks years in which the emulator is outside its training."


def assessment_report(results: xr.Dataset) -> Report:
    report = Report(results.attrs["title"], finding(results), results.attrs["synthetic"] == "yes")
    for section in (_question, _course, _risks, _trust, _burdens, _termination, _dates, _proposals):
        section(report, results)
    return report


def _fans(results: xr.Dataset) -> str:
    return _FANS + _DOTTED * bool((results["extrapolated"] > 0.5).any())


def _question(report: Report, results: xr.Dataset) -> None:
    report.section("The question", results.attrs["note"])
    warming = f" Warming is the global mean of {results.attrs['compared']} minus {results.attrs['base']}."
    report.table(
        tables.pathway_table(results), "The pathways." + warming * ("warming" in results), "pathways"
    )
    goals = zip(results["goal"].values, results["goal_description"].values, strict=True)
    report.bullets(
        "Each member of each pathway is held to these goals:", [f"{n}. {text}" for n, text in goals]
    )
    for name, lead in (("included", "The study includes:"), ("excluded", "It leaves out:")):
        if results[name].size:
            report.bullets(lead, results[name].values)
    if not results["included"].size + results["excluded"].size:
        report.paragraphs("The study does not state its scope.")


def _course(report: Report, results: xr.Dataset) -> None:
    if "temperature" not in results and not results["aerosol"].any():
        return
    report.section("How the pathways unfold")
    steered = False
    for name in results["pathway"].values if "control_miss" in results else []:
        own = results.sel(pathway=name)
        if (miss := own["control_miss"].sel(metric="global_mean").dropna("year")).size:
            depth = own["aerosol"].sel(column="aod", quantile=0.5)
            tilt = abs(own["control_miss"].isel(metric=[1, 2])).fillna(-1).max().item()
            report.paragraphs(
                f"In {quoted(name)} the controller keeps the ensemble's global mean "
                f"{abs(miss.mean().item()):.2f} K {'above' if miss.mean() > 0 else 'below'} its target on "
                f"average over {miss['year'].values[0]}–{miss['year'].values[-1]}, and within "
                f"{abs(miss).max().item():.2f} K in every year. That takes a mean aerosol depth of up to "
                f"{depth.max().item():.2f}, in {depth.idxmax().item():.0f}."
                + f" Each gradient that it steers stays within {tilt:.2f} K of its target."
                * (tilt >= 0)
            )
            steered |= tilt >= 0
    report.figure("course", figures.course_figure(results), _fans(results))
    if steered:
        report.figure(
            "gradients",
            figures.gradient_figure(results),
            "The two temperature gradients, as changes from the base period, and the tilts of the aerosol "
            "that hold them. Each is the term of a Legendre polynomial in the sine of latitude.",
        )


def _risks(report: Report, results: xr.Dataset) -> None:
    level, emulated = percent(results.attrs["confidence"]), bool(results["emulated"].any())
    report.section("How often each goal fails")
    hollow = " A hollow point rests on years outside the emulator's training."
    report.figure(
        "risks",
        figures.risk_figure(results),
        f"The share of members that fail each goal, with its {level} interval."
        + hollow * bool(results["goal_extrapolated"].any()),
    )
    report.table(
        tables.risk_table(results),
        f"Chances and risk ratios against {quoted(results.attrs['reference'])}, with {level} intervals. A "
        "ratio below 1 is a lower risk; it has no value where neither side fails. The margin is how far the "
        "middle member is past the threshold; a negative one meets the goal."
        + " “Outside training” is the share of the goal's years that the emulator extrapolates."
        * emulated,
        "risk-table",
    )
    for first in range(0, results.sizes["goal"], _GOALS_IN_A_FIGURE):
        report.figure(
            f"goals-{first // _GOALS_IN_A_FIGURE + 1}",
            figures.goal_figure(results.isel(goal=slice(first, first + _GOALS_IN_A_FIGURE))),
            "What each goal watches, year by year. The shaded years are judged, and a dashed line is the "
            f"threshold of a typical reference member. {_fans(results)}",
        )


def _burdens(report: Report, results: xr.Dataset) -> None:
    if not others(results):
        return
    report.section(
        "Who is better and worse off",
        f"A place counts as better off where its mean climate in {results.attrs['compared']} stays nearer to "
        f"that of {results.attrs['base']} than it does under {quoted(results.attrs['reference'])}, and worse "
        "off where it moves further, in either direction. Whether a change does harm there is not judged.",
    )
    report.table(
        tables.burden_table(results),
        "Shares of area where the difference is clear, at a false discovery rate of "
        f"{percent(1 - results.attrs['confidence'])}."
        + " A pathway of one run has no spread to judge that by."
        * bool(results["better_off"].isnull().any()),
        "burden-table",
    )
    atlas = Atlas(results[["change", *(n for n in ("lat_bnds", "lon_bnds") if n in results.coords)]])
    for field in results["field"].values:
        report.figure(
            f"burden-{field}",
            figures.burden_figure(results, field, atlas),
            f"First the reference's change in {field}; then the size of each pathway's change minus the size "
            "of that one. Dots mark where the difference is not clear.",
        )


def _termination(report: Report, results: xr.Dataset) -> None:
    if "rate_after_stop" not in results or results["rate_after_stop"].isnull().all():
        return
    sentences = {name: termination(results.sel(pathway=name)) for name in results["pathway"].values}
    report.section(
        "If injection stops", *(f"{quoted(name)}: {text}" for name, text in sentences.items() if text)
    )
    report.figure(
        "termination",
        figures.termination_figure(results),
        "Each member's trend from its last full year of injection on. Bars hold half and nine tenths of the "
        "members.",
    )


def _dates(report: Report, results: xr.Dataset) -> None:
    if "date" not in results:
        return
    about = results.attrs
    report.section(
        "Which year each pathway looks like",
        f"An indicator trained on {quoted(about['indicator_scenario'])} dates each member's yearly "
        f"map, measured from the reference's climate in {about['base']}. It knows "
        f"{about['indicator_first_year']}–{about['indicator_last_year']}, so a date near either end means "
        "that year or beyond. A run is told from the reference when its dates leave the reference's range, "
        f"by a test that wrongly flags {percent(about['false_rate'])} of whole reference runs.",
    )
    for name in results["pathway"].values:
        own = results.sel(pathway=name)
        if dated := look_alike(own):
            report.paragraphs(f"{quoted(name)}: {dated} {detection(own)}".strip())
    report.figure("dates", figures.date_figure(results), f"Dates, and how soon they give a run away. {_FANS}")
    if others(results):
        report.table(
            tables.detection_table(results),
            f"The mean date of {about['compared']}, with the range of nine tenths of the members; and the "
            "regions that move the date most, in years.",
            "detection-table",
        )
    if results["date_shift"].notnull().any():
        report.figure(
            "telling-regions",
            figures.telling_figure(results),
            "What gives a pathway away: each place's part in the gap between its date and the reference's "
            f"(integrated gradients), over the {results['date_shift'].attrs['years']} years from the one in "
            "which half of runs are told apart.",
        )
    if results["looks_like"].notnull().any():
        report.figure(
            "look-alike",
            figures.unexplained_figure(results),
            f"A like date is not a like world: each pathway's mean map of {about['compared']}, minus the "
            "mean map of its look-alike year in the indicator's runs.",
        )


def _trust(report: Report, results: xr.Dataset) -> None:
    report.section(
        "How far to trust these chances",
        "Each member is one trial, however many months it holds. The intervals stay wide with few members, "
        "and give an upper limit where no member fails.",
    )
    omitted = ["errors of the climate model itself, and its differences from other models and the real Earth"]
    omitted.append("doubt about the scenario and the thresholds, beyond any setting that is sampled")
    if "skill" in results:
        report.paragraphs(
            "For emulated pathways the intervals also carry the doubt about the fitted forced response, from "
            "bootstrap replicates of the fit, which more members do not lessen."
        )
        omitted.append("errors in the emulator's form and in its weather, which the bootstrap cannot see")
        outside = results["extrapolated"].to_pandas()
        for name, years in outside.iterrows():
            if years.any():
                first, last = years.index[years > 0][[0, -1]]
                omitted.append(
                    f"extrapolation: {percent(years.mean())} of the years of {quoted(name)}, between {first} "
                    f"and {last}, lie outside the forcing that the emulator was trained on"
                )
    if results["aerosol"].any():
        omitted.append("how aerosol of this depth would be made, and its effects on anything not emulated")
    report.bullets("The intervals leave out:", omitted)
    if "skill" in results:
        held_out = listed(sorted(set(results["held_out"].values)))
        report.table(
            tables.skill_table(results),
            f"The emulator's skill on held-out data ({held_out}), in each variable's units. Lower is better; "
            "CRPS is the error of single months, and decadal RMSE that of ten-year maps. “Linear” "
            "is the model without its network, and “no response” ignores the forcing.",
            "skill",
        )


def _proposals(report: Report, results: xr.Dataset) -> None:
    if "proposal" not in results.dims:
        return
    report.section("What to run in the full model")
    report.table(
        tables.proposal_table(results),
        "Emulated pathways, ranked by the share of their years outside training plus the most that the "
        "bootstrap widens any of their intervals. Sampled settings are those of the member that is outside "
        "training longest."
        + " Its aerosol is in proposed_aerosol.csv."
        * bool(results["proposal_aerosol"].any()),
        "proposals",
    )
