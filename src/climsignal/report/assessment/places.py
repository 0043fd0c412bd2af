"""The sections of a study's report that say where: regions, maps, and warming levels."""

from functools import partial

import xarray as xr

from climsignal.assessment.regions import RESOLVED
from climsignal.assessment.results.variables import FEWEST_FOR_BANDS
from climsignal.report.assessment import estimates, maps, tables
from climsignal.report.assessment.wording import other_names, percent, quoted, sentences
from climsignal.report.maps import Atlas
from climsignal.report.page import Report

_MOST_GOALS_MAPPED, _MOST_FIELDS_AT_LEVELS, _FEWEST_CELLS_MAPPED = 12, 3, 8


def add_regions(report: Report, results: xr.Dataset) -> None:
    if "place" not in results.dims:
        return
    coarse = results["place_resolved"] < RESOLVED
    names, text = (
        results["place_name"].values,
        "regions.csv gives every region's change, chance and risk ratio, with their intervals.",
    )
    if coarse.any():
        text += (
            f" The grid is too coarse for {len(set(names[coarse]))} of the {len(set(names))} regions: "
            "each is under "
            "half of the cells that it lies in, so its value is that of those cells, which regions.csv names."
        )
    report.section("Region by region", text)
    for number, goal in enumerate(results["goal"].values, start=1):
        by_region = results.sel(goal=goal).isel(place=results["place_goal"].values == goal)
        if not by_region.sizes["place"]:
            continue
        if maps.has_region_map(by_region):
            caption = (
                f"{quoted(goal)}, in each region. Dots mark where the interval of the difference holds zero."
            )
            report.figure(f"region-map-{number}", partial(maps.region_figure, by_region), caption)
        shown = estimates.shown_regions(by_region)
        caption = (
            f"{quoted(goal)}. {by_region['region_effect_label'].item()}, and the chance of failure, with "
            "intervals."
        )
        if shown.sizes["place"] < by_region.sizes["place"]:
            caption += (
                " Of the regions that the grid resolves, these lie at each end of the reference's range."
            )
        if (shown["place_resolved"] < RESOLVED).any():
            caption += " A star marks a region that is much smaller than its grid cells."
        report.figure(f"regions-{number}", partial(estimates.region_figure, by_region), caption)


def add_goal_maps(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    judged = (
        results["cell_chance"]
        .notnull()
        .any("pathway")
        .stack(cell=results["variability"].dims[1:])
        .sum("cell")
    )
    if not len(goals := results["goal"].values[judged >= _FEWEST_CELLS_MAPPED]):
        return
    report.section(
        "Where each goal fails",
        "Here each goal's test is put to every cell of its region alone, with that cell's own base.",
    )
    caption = "The share of each goal's region in which the local test fails, on average over the members."
    report.table(tables.affected_table(results.sel(goal=goals)), caption, "affected-table")
    unclear = (
        " Dots mark where the two chances do not clearly differ, at a false discovery rate of "
        f"{percent(1 - results.attrs['confidence'])}."
    )
    for number, goal in enumerate(results["goal"].values[:_MOST_GOALS_MAPPED], start=1):
        if goal in goals:
            caption = f"{quoted(goal)}: the chance of failure in each cell" + (
                f", and the risk ratio, where 1 is twice the reference's risk and −1 is half.{unclear}"
                if other_names(results)
                else "."
            )
            report.figure(f"goal-map-{number}", partial(maps.goal_figure, results, goal, atlas), caption)


def add_change_maps(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    about, compared = results.attrs, bool(other_names(results))
    report.section("Who is better and worse off" if compared else "Where the climate changes")
    if compared:
        report.paragraphs(
            f"A place counts as better off where its mean climate in {about['compared']} stays "
            "nearer to that of "
            f"{about['base']} than it does under {quoted(about['reference'])}, and worse off where it moves "
            "further, in either direction. Whether a change does harm there is not judged."
        )
        caption = (
            "Better and worse off are the shares of area where the difference is larger than "
            f"{about['noticeable']:g} interannual standard deviations, and significant at a false "
            "discovery rate "
            f"of {percent(1 - about['confidence'])}."
        )
        if "model" in results.dims or "member_number" in results:
            caption += f" {percent(about['agreement'])} of the climate models must also agree on it."
        caption += " Where it is that large but not significant, it is unclear, and harm is not ruled out."
        if results["better_off"].isnull().any():
            caption += " A pathway of one run has no spread to judge that by."
        report.table(tables.burden_table(results), caption, "burden-table")
    for field in results["field"].values:
        caption = f"The change in {field} from {about['base']} to {about['compared']}."
        if "change_agreement" in results:
            caption += (
                f" Dots mark where under {percent(about['agreement'])} of the climate models share its sign; "
                "they do not test it against the emulator's error or internal variability."
            )
        if compared:
            caption += (
                " Then the size of each pathway's change minus that of the reference's, with dots where "
                "nobody is clearly better or worse off."
            )
        report.figure(f"burden-{field}", partial(maps.change_figure, results, field, atlas), caption)


def add_levels(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    if "level" not in results.dims or not (results["level_chance"] > 0).any():
        return
    report.section(
        "Warming levels",
        "A member passes a level in the first 20 years whose mean global temperature is that far "
        "above 1850–1900.",
    )
    held = "all the runs" if results["members"].max() < FEWEST_FOR_BANDS else "nine tenths of the members"
    if results["emulated"].any() or "observed" in results.attrs["preindustrial"]:
        held = "nine tenths of the members, with the errors that they share"
    caption = sentences(
        f"The median year, and the range of {held}. A triangle marks a level that was passed by then "
        "or earlier.",
        "Ticks are single climate models." if "model" in results.dims else None,
    )
    report.figure("levels", partial(estimates.level_figure, results), caption)
    report.table(
        tables.level_table(results),
        f"The share of members that pass each level by {results['year'].values[-1]}, when they do, "
        "and what each goal "
        f"watches in those 20 years. Brackets hold {held}; ≤ marks a level already passed in a "
        "pathway's first 20 years.",
        "level-table",
    )
    if len(maps.shown_levels(results)) and results["variability"][0].size > 1:
        fields = results["field"].values[:_MOST_FIELDS_AT_LEVELS].tolist()
        caption = (
            f"The change from {results.attrs['base']} at each level, in the members that pass it under "
            f"{quoted(results.attrs['reference'])}."
        )
        report.figure("level-maps", partial(maps.level_figure, results, atlas, fields), caption)
