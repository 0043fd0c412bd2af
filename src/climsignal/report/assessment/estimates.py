"""Charts of estimates and their intervals: changes, chances, regions, warming levels and strategies."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from climsignal.assessment.regions import RESOLVED
from climsignal.report.assessment.charts import pathway_colours, pathway_markers, with_legend
from climsignal.report.assessment.wording import RATE_UNITS, efficient_strategies
from climsignal.report.names import with_units
from climsignal.report.style import COLOURS, GREY, add_legend, grid_figure, new_figure

REGIONS_SHOWN = 24


def _point(
    ax: Any, results: xr.Dataset, pathway: str, name: str, rows: Any, scale: float = 1, hollow: Any = False
) -> None:
    value, low, high = (
        scale * results[name + end].sel(pathway=pathway).values for end in ("", "_low", "_high")
    )
    colour, marker = pathway_colours(results)[pathway], pathway_markers(results)[pathway]
    ax.hlines(rows, low, high, color=colour, linewidth=1.5)
    faces = np.where(np.broadcast_to(hollow, np.shape(rows)), "white", colour)
    ax.scatter(
        value, rows, 22, np.atleast_1d(faces), marker=marker, edgecolors=colour, linewidths=1.2, zorder=3
    )


def _models(ax: Any, values: np.ndarray, rows: Any) -> None:
    """(row, model) values as thin ticks."""
    ax.plot(
        values.ravel(),
        np.repeat(rows, values.shape[-1]),
        "|",
        color="#555555",
        markersize=6,
        markeredgewidth=0.6,
        zorder=2.5,
    )


def _name_rows(ax: Any, names: Sequence[str] | np.ndarray, width: int = 32) -> None:
    ax.set_yticks(range(len(names)), [textwrap.fill(name, width) for name in names])
    _rule_rows(ax, len(names))


def _rule_rows(ax: Any, count: int) -> None:
    """One collection of lines: a tick for each would take several times as long to draw."""
    ax.hlines(np.arange(count) + 0.5, 0, 1, "#DDDDDD", linewidth=0.6, transform=ax.get_yaxis_transform())
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
    ax.set_ylim(count - 0.5, -0.5)


def _offset(number: int, count: int) -> float:
    return 0.7 * ((number + 0.5) / count - 0.5)


def effect_axis(goal: xr.Dataset, prefix: str = "") -> str:
    kind, units = goal[f"{prefix}effect_kind"].item(), goal[f"{prefix}effect_units"].item()
    if kind == "count":
        return f"{units.capitalize()} that fail" if units in ("regions", "countries") else units.capitalize()
    _, against, base = goal[f"{prefix}effect_label"].item().rpartition(" against ")
    return with_units(f"Change from {base}" if kind == "change" and against else kind.capitalize(), units)


def effect_figure(results: xr.Dataset) -> Figure:
    colours = pathway_colours(results)
    figure, axes = grid_figure(results.sizes["goal"], 2, 1.25 + 0.16 * len(colours))
    for ax, goal in zip(axes, results["goal"].values, strict=True):
        chosen = results.sel(goal=goal)
        for row, name in enumerate(colours):
            _point(
                ax,
                chosen,
                name,
                "effect",
                row,
                hollow=chosen["goal_extrapolated"].sel(pathway=name).item() > 0,
            )
        if "model_effect" in results:
            _models(ax, chosen["model_effect"].values, range(len(colours)))
        ax.axvline(0, color="black", linewidth=0.6)
        if chosen["effect_kind"].item() in ("count", "share"):
            ax.set_xlim(0, min(ax.get_xlim()[1], 102 if chosen["effect_kind"].item() == "share" else np.inf))
        ax.set(title=goal, xlabel=effect_axis(chosen), yticks=[], ylim=(len(colours) - 0.4, -0.6))
        ax.spines["left"].set_visible(False)
    return with_legend(figure, results)


def risk_figure(results: xr.Dataset) -> Figure:
    goals, colours = results["goal"].values, pathway_colours(results)
    figure, (ax,) = new_figure(height=1.2 + len(goals) * (0.2 + 0.14 * len(colours)))
    for number, name in enumerate(colours):
        result, rows = results.sel(pathway=name), np.arange(len(goals)) + _offset(number, len(colours))
        _point(ax, results, name, "chance", rows, 100, result["goal_extrapolated"].values > 0)
        if "model_chance" in results:
            _models(ax, 100 * result["model_chance"].values, rows)
    _name_rows(ax, goals)
    ax.set(xlabel="Chance of failure (%)", xlim=(-2, 102))
    return with_legend(figure, results)


def shown_regions(goal: xr.Dataset) -> xr.Dataset:
    """All in their own order or, of many, the resolved ones at each end of the reference's range."""
    if goal.sizes["place"] <= REGIONS_SHOWN:
        return goal
    usual = goal["place_effect"].sel(pathway=goal.attrs["reference"]).values
    usable = np.isfinite(usual) & (
        (goal["place_resolved"].values >= RESOLVED) | (goal["place_resolved"].values < RESOLVED).all()
    )
    order = np.flatnonzero(usable)[np.argsort(-usual[usable], kind="stable")]
    ends = (
        np.r_[order[: REGIONS_SHOWN // 2], order[-REGIONS_SHOWN // 2 :]]
        if len(order) > REGIONS_SHOWN
        else order
    )
    return goal.isel(place=ends)


def region_figure(goal: xr.Dataset) -> Figure:
    goal, colours = shown_regions(goal), pathway_colours(goal)
    names = [
        f"{name}*" if resolved < RESOLVED else name
        for name, resolved in zip(goal["place_name"].values, goal["place_resolved"].values, strict=True)
    ]
    figure, (left, right) = new_figure(1, 2, 1.2 + len(names) * (0.06 + 0.09 * len(colours)))
    for number, name in enumerate(colours):
        rows = np.arange(len(names)) + _offset(number, len(colours))
        _point(left, goal, name, "place_effect", rows)
        _point(right, goal, name, "place_chance", rows, 100)
    _name_rows(left, names)
    right.set_yticks([])
    _rule_rows(right, len(names))
    left.axvline(0, color="black", linewidth=0.6)
    left.set(
        xlabel=effect_axis(goal, "region_"),
        xlim=(0, None) if goal["region_effect_kind"].item() in ("count", "share") else None,
    )
    right.set(xlabel="Chance of failure (%)", xlim=(-3, 103))
    return with_legend(figure, goal)


def level_figure(results: xr.Dataset) -> Figure:
    colours, years = pathway_colours(results), results["year"].values
    figure, (ax,) = new_figure(height=1.2 + results.sizes["level"] * (0.2 + 0.14 * len(colours)))
    beyond = years[-1] - 2
    for number, (name, colour) in enumerate(colours.items()):
        result = results.sel(pathway=name)
        rows = np.arange(results.sizes["level"]) + _offset(number, len(colours))
        lowest, _, middle, _, highest = result["level_year"].values.clip(
            result["earliest_level_year"].item(), beyond
        )
        ax.hlines(rows, lowest, highest, color=colour, linewidth=1.5)
        earlier = middle <= result["earliest_level_year"].item()
        for chosen, marker in ((~earlier, pathway_markers(results)[name]), (earlier, "<")):
            ax.scatter(middle[chosen], rows[chosen], 22, colour, marker=marker, zorder=3)
        if "model_level_year" in results:
            _models(
                ax, np.where(np.isinf(result["model_level_year"]), np.nan, result["model_level_year"]), rows
            )
    _name_rows(ax, [f"{level:g} K" for level in results["level"].values])
    ticks = [
        tick
        for tick in MaxNLocator(7, integer=True).tick_values(years[0], beyond)
        if years[0] <= tick < beyond - 0.08 * len(years)
    ]
    ax.set_xticks([*ticks, beyond], [*(f"{tick:.0f}" for tick in ticks), "Not passed"])
    ax.set(xlabel="Middle of the first 20 years above the level", xlim=(years[0], beyond + 0.04 * len(years)))
    return with_legend(figure, results)


def strategy_figure(results: xr.Dataset) -> Figure:
    figure, (left, right) = new_figure(1, 2, 3.6)
    rate, risk = results["strategy_rate"].values, 100 * results["strategy_risk"].values
    meets, efficient = results["strategy_meets_target"].values, efficient_strategies(results)
    left.plot(rate[meets], risk[meets], "o", color=GREY, markersize=3, label="Other mixes")
    if not meets.all():
        left.plot(rate[~meets], risk[~meets], "x", color=GREY, markersize=3, label="Misses the target")
    ties = results["strategy_ties_least_risk"].values
    left.plot(rate[ties], risk[ties], "o", color=COLOURS[2], markersize=3, label="Ties with the safest")
    limits = (100 * results[f"strategy_risk_{end}"].values[efficient] for end in ("low", "high"))
    left.vlines(rate[efficient], *limits, color=COLOURS[0], linewidth=0.8)
    left.plot(
        rate[efficient],
        risk[efficient],
        "o-",
        color=COLOURS[0],
        markersize=4,
        label="None is cheaper and safer",
    )
    for number, at in enumerate(efficient, start=1):
        left.annotate(
            str(number),
            (rate[at], risk[at]),
            (-4, -4),
            textcoords="offset points",
            ha="right",
            va="top",
            color=COLOURS[0],
        )
    left.set(
        xlabel=f"Injection ({RATE_UNITS})", ylabel="Mean chance of failure (%)", title="Sulphur against risk"
    )
    left.margins(0.08)
    shares = 100 * results["strategy_share"].values[efficient]
    right.imshow(shares, cmap="Blues", vmin=0, vmax=160, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        right.text(column, row, f"{share:.0f}" if share else "", ha="center", va="center")
    right.set_xticks(
        range(shares.shape[1]), [f"{name[:-1]}°{name[-1]}" for name in results["strategy_latitude"].values]
    )
    right.set_yticks(range(len(efficient)), map(str, range(1, len(efficient) + 1)))
    right.set(title="Share of the injection (%)", xlabel="Latitude of injection", ylabel="Mix")
    right.grid(False)
    return add_legend(figure, [left])
