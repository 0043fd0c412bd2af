"""Put a study's results in the order in which a reader asks for them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from climsignal.assessment.results.variables import FEWEST_FOR_BANDS
from climsignal.report.assessment import charts, estimates, places, tables
from climsignal.report.assessment.finding import answer, cautions, stopped, strategies, termination
from climsignal.report.assessment.grid import add_grid
from climsignal.report.assessment.trust import add_dates, add_proposals, add_trust, describe_members
from climsignal.report.assessment.wording import percent, quoted, sentences
from climsignal.report.maps import Atlas
from climsignal.report.page import Report
from climsignal.report.uncertainty import add_uncertainty

_GOALS_IN_A_FIGURE = 8
_FEWEST_CELLS_FOR_BORDERS = 2000


def assessment_report(results: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    """`outlines` are those of the regions that the data are means over, if they are."""
    if "goal_regions" not in results:
        results = _from_version_0_2(results)
    report = Report(results.attrs["title"], answer(results), results.attrs["synthetic"] == "yes")
    report.caution(*cautions(results))
    add_grid(report, results)
    if charts.course_panels(results):
        report.figure("course", partial(charts.course_figure, results), describe_members(results))
    grid = results[["change", *(name for name in ("lat_bnds", "lon_bnds") if name in results.coords)]]
    # Borders would promise too much of a coarse grid.
    atlas = Atlas(grid, outlines, countries=results["variability"][0].size >= _FEWEST_CELLS_FOR_BORDERS)
    for section in (_question, _changes, _risks, _course, _termination, _strategies, places.add_regions):
        section(report, results)
    if results["variability"][0].size > 1:
        places.add_goal_maps(report, results, atlas)
        places.add_change_maps(report, results, atlas)
    places.add_levels(report, results, atlas)
    if "spread_variance" in results:
        names = {"spread_variance": "variance", "spread_variance_map": "variance_map"}
        bounds = [name for name in ("lat_bnds", "lon_bnds") if name in results.coords]
        add_uncertainty(report, results[[*names, *bounds]].rename(names), outlines)
    for section in (add_dates, add_trust, add_proposals):
        section(report, results)
    return report


def _from_version_0_2(results: xr.Dataset) -> xr.Dataset:
    """A results.nc of that version, with blanks for what it lacks. Its search had no intervals to draw."""
    pathways, goals = (xr.zeros_like(results[dim], float) for dim in ("pathway", "goal"))
    blanks = {f"region_effect_{key}": results[f"effect_{key}"] for key in ("kind", "label", "units")}
    blanks |= {"goal_regions": goals, "pathway_caveats": xr.full_like(pathways, "", str)}
    blanks |= {"decade_after_stop": pathways * np.nan}
    blanks |= dict.fromkeys(("unclear", "unclear_worse", "unnoticeable"), results["better_off"] * np.nan)
    blanks["effect_difference_agreement"] = results["effect"] * np.nan
    if "level" in results.dims:
        blanks["level_passed_before"] = 0 * results["level_chance"]
    return results.assign(blanks).drop_dims("strategy", errors="ignore")


def _in_groups(results: xr.Dataset) -> list[tuple[int, xr.Dataset]]:
    starts = range(0, results.sizes["goal"], _GOALS_IN_A_FIGURE)
    return [
        (number, results.isel(goal=slice(first, first + _GOALS_IN_A_FIGURE)))
        for number, first in enumerate(starts, start=1)
    ]


def _marks(results: xr.Dataset) -> str:
    hollow = "A hollow point rests on years outside the emulator's training."
    return sentences(
        "Ticks are single climate models." if "model" in results.dims else None,
        hollow if results["goal_extrapolated"].any() else None,
    )


def _question(report: Report, results: xr.Dataset) -> None:
    report.section("The question", results.attrs["note"])
    report.table(tables.pathway_table(results), "The pathways.", "pathways")
    goals = zip(results["goal"].values, results["goal_description"].values, strict=True)
    report.bullets(
        "Each member of each pathway is held to these goals:", [f"{n}. {text}" for n, text in goals]
    )
    for name, lead in (("included", "The study includes:"), ("excluded", "It leaves out:")):
        if results[name].size:
            report.bullets(lead, results[name].values)
    if not results["included"].size + results["excluded"].size:
        report.paragraphs("The study does not state its scope.")


def _changes(report: Report, results: xr.Dataset) -> None:
    report.section("How much changes")
    for number, group in _in_groups(results):
        caption = sentences(
            "The mean over members of what each goal watches, with its interval.", _marks(results)
        )
        report.figure(
            f"changes-{number}" if number > 1 else "changes", partial(estimates.effect_figure, group), caption
        )
    if len(table := tables.effect_table(results)):
        report.table(table, "Each goal in its own units.", "change-table")
    if 1 < results.sizes.get("model", 0) <= charts.MOST_MODEL_PANELS:
        report.table(tables.model_table(results), "Each climate model alone.", "model-table")
    elif "model" in results.dims:
        report.paragraphs(
            "Each family of related climate models has one vote. models.csv gives each model alone."
        )
    for number, group in _in_groups(results):
        report.figure(
            f"goals-{number}",
            partial(charts.goal_figure, group),
            "What each goal watches, year by year. The shaded years are judged, and a black dashed line is "
            f"the threshold of a typical reference member. {describe_members(results)}",
        )


def _risks(report: Report, results: xr.Dataset) -> None:
    level, emulated = percent(results.attrs["confidence"]), bool(results["emulated"].any())
    report.section("How often each goal fails")
    caption = sentences(
        f"The share of members that fail each goal, with its {level} interval.", _marks(results)
    )
    report.figure("risks", partial(estimates.risk_figure, results), caption)
    caption = (
        f"Risk ratios against {quoted(results.attrs['reference'])}, with {level} intervals. A "
        "ratio below 1 is a lower risk; it has no value where neither side fails. The margin is how far the "
        "middle member is past the threshold; a negative one meets the goal."
    )
    if "model" in results.dims:
        caption += (
            " A chance gives each family of these climate models one vote, and "
            "its interval does not allow for other models."
        )
    if emulated:
        caption += " “Outside training” is the share of the goal's years that the emulator extrapolates."
    report.table(tables.risk_table(results), caption, "risk-table")


def _course(report: Report, results: xr.Dataset) -> None:
    by_model = 1 < results.sizes.get("model", 0) <= charts.MOST_MODEL_PANELS and bool(
        {"model_global_warming", "model_injection"} & set(results)
    )
    if not by_model and ("control_miss" not in results or results["control_miss"].isnull().all()):
        return
    report.section("How the pathways unfold")
    steered = []
    for name in results["pathway"].values if "control_miss" in results else []:
        misses = results["control_miss"].sel(pathway=name)
        if (miss := misses.sel(metric="global_mean").dropna("year")).size:
            tilt = abs(misses.isel(metric=[1, 2])).fillna(-1).max().item()
            text = (
                f"In {quoted(name)} the controller keeps the ensemble's global mean "
                f"{abs(miss.mean().item()):.2f} K from its target on average over {miss['year'].values[0]}–"
                f"{miss['year'].values[-1]}, and within {abs(miss).max().item():.2f} K in every year."
            )
            if tilt >= 0:
                text += f" Each gradient that it steers stays within {tilt:.2f} K of its target."
                steered.append(name)
            report.paragraphs(text)
    if by_model:
        report.figure(
            "course-by-model",
            partial(charts.model_course_figure, results),
            "The mean of each climate model's members.",
        )
    if not steered:
        return
    report.figure(
        "gradients",
        partial(charts.gradient_figure, results),
        "The two temperature gradients, as changes from the base period. Each is the area mean of "
        "temperature "
        "times a Legendre polynomial in the sine of latitude.",
    )
    if "injection" in results and (
        names := [n for n in steered if results["injection"].sel(pathway=n).any()]
    ):
        caption = "Where the controller injects to hold the gradients, on average over the members."
        report.figure("latitudes", partial(charts.latitude_figure, results, names), caption)


def _termination(report: Report, results: xr.Dataset) -> None:
    if not (names := stopped(results)):
        return
    # The answer tells the first.
    report.section("If injection stops", *(termination(results, name) for name in names[1:]))
    report.figure(
        "termination",
        partial(charts.termination_figure, results),
        "Global temperature before and after the cut, and each member's trend over the decade after it in "
        "which the members' mean is steepest. "
        + (
            "Each point is one run."
            if results["members"].max() < FEWEST_FOR_BANDS
            else "Bars hold half and nine tenths of the members."
        ),
    )


def _strategies(report: Report, results: xr.Dataset) -> None:
    if "strategy" not in results.dims:
        return
    about = results.attrs
    report.section("Which latitudes to inject at", strategies(results))
    if not results["strategy_is_efficient"].any():
        return
    report.figure(
        "strategies",
        partial(estimates.strategy_figure, results),
        f"Each mix holds the global mean at the target of {quoted(about['strategy_pathway'])}. The "
        "rate is the mean of "
        f"{about['strategy_first_year']}–{about['strategy_last_year']}, and the risk the mean over "
        "the goals in the table.",
    )
    level = percent(about["confidence"])
    report.table(
        tables.confirmed_table(results),
        "The recommended mixes and the pathway as it stands, run again on "
        f"{results['confirmed_members'].item()} members that took no part in the search. "
        f"Brackets hold {level} intervals.",
        "confirmed-table",
    )
    caption = sentences(
        f"The mixes that no other beats in the search, with {level} intervals and each goal's chance.",
        "Those of the rates span the climate models." if "model" in results.dims else None,
        "A tie is a difference within the uncertainty. strategies.csv has every mix.",
    )
    report.table(tables.strategy_table(results), caption, "strategy-table")
