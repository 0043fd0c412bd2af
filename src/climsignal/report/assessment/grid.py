"""The grid of goals by pathways that opens a study's report."""

import numpy as np
import xarray as xr

from climsignal.report.assessment.charts import pathway_colours
from climsignal.report.assessment.finding import clear_changes, compares_before_a_stop
from climsignal.report.assessment.wording import (
    RATE_UNITS,
    amount_text,
    chance_text,
    effect_text,
    limits_of,
    quoted,
    sentences,
)
from climsignal.report.page import Grid, GridCell, GridRow, Report

_ENDINGS = ("", "_low", "_high")
_LAST_YEARS = 10


def add_grid(report: Report, results: xr.Dataset) -> None:
    colours = pathway_colours(results)
    lower, higher = clear_changes(results)
    names = [name + ending for name in ("effect", "chance") for ending in _ENDINGS]
    shown = results[[*names, "effect_units", "effect_kind", "effect_label", "goal_extrapolated"]]
    shown = shown.assign(lower=lower, higher=higher)
    rows = []
    for name, definition in results["goal_description"].to_series().items():
        goal = shown.sel(goal=name)
        cells = [_cell(goal.sel(pathway=pathway)) for pathway in colours]
        label = goal["effect_label"].item().replace(f" {quoted(name)}", "")
        rows.append(GridRow(str(name), label, cells, definition))
    caption = sentences(
        "The members' mean, and the chance of failure (bar).",
        "▼ ▲: clearly below or above the reference's." if (lower | higher).any() else None,
    )
    report.grid(
        Grid(colours, [*_warming(results), *_after_a_stop(results), *rows, *_injection(results)]), caption
    )


def _cell(result: xr.Dataset) -> GridCell:
    effect, chance = effect_text(result), f"fails {chance_text(*limits_of(result, 'chance'))}"
    if (units := result["effect_units"].item()) in ("countries", "regions"):  # The row's label says so.
        effect = effect.replace(f" {units}", "")
    if result["goal_extrapolated"] > 0:
        effect += "†"
    if result["lower"] or result["higher"]:
        chance = f"{'▼' if result['lower'] else '▲'} {chance}"
    return GridCell([effect, chance], float(np.nan_to_num(result["chance"].item())))


def _by_pathway(results: xr.Dataset, name: str) -> list[xr.Dataset]:
    chosen = results[[name + ending for ending in _ENDINGS]]
    return [chosen.sel(pathway=pathway) for pathway in results["pathway"].values]


def _warming(results: xr.Dataset) -> list[GridRow]:
    """A row, unless a goal gives the same."""
    about = results.attrs
    subject = f"Annual temperature over the globe, {about['compared']} against "
    if "warming" not in results or any(label.startswith(subject) for label in results["effect_label"].values):
        return []
    cells = [
        GridCell([amount_text(*limits_of(one, "warming"), "K")]) for one in _by_pathway(results, "warming")
    ]
    return [GridRow("Global warming", f"{about['compared']} against {about['base']}", cells)]


def _after_a_stop(results: xr.Dataset) -> list[GridRow]:
    """A row for the study's last years, if those that it compares miss a stop."""
    if not compares_before_a_stop(results):
        return []
    last = results["temperature"].sel(metric="global_mean", quantile=0.5).tail(year=_LAST_YEARS)
    cells = [GridCell([amount_text(value, np.nan, np.nan, "K")]) for value in last.mean("year").values]
    label = (
        f"The median of {last['year'].values[0]}–{last['year'].values[-1]} against {results.attrs['base']}"
    )
    return [GridRow("Global warming at the end", label, cells)]


def _injection(results: xr.Dataset) -> list[GridRow]:
    if "injection_rate" not in results or not (results["injection_rate"] > 0).any():
        return []
    cells = []
    periods = results["injection_period"].transpose("pathway", "end").values
    for pathway, (first, last) in zip(_by_pathway(results, "injection_rate"), periods, strict=True):
        rate = amount_text(*limits_of(pathway, "injection_rate"), "Tg", signed=False)
        cells.append(
            GridCell([rate, f"in {first:.0f}–{last:.0f}"] if pathway["injection_rate"] > 0 else ["none"])
        )
    return [GridRow("Injection", RATE_UNITS, cells)]
