"""A study's charts through time. Each pathway keeps one colour throughout."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from climsignal.report.assessment.wording import RATE_UNITS, degrees, other_names
from climsignal.report.style import (
    GREY,
    MARKERS,
    add_legend,
    grid_figure,
    legend_above,
    new_figure,
    scenario_colours,
)

_GRADIENTS = {"north_south": "North-south gradient", "equator_pole": "Equator-to-pole gradient"}
MOST_MODEL_PANELS = 4
_MOST_WITH_BANDS, _YEARS_BEFORE_A_STOP = 4, 15


def pathway_colours(results: xr.Dataset) -> dict[str, str]:
    # The reference takes the second colour, which is red.
    names = other_names(results)
    colours = scenario_colours([*names[:1], results.attrs["reference"], *names[1:]], in_order=True)
    return {name: colours[name] for name in results["pathway"].values.tolist()}


def has_bands(results: xr.Dataset) -> bool:
    """The bands of many pathways would hide each other. Those pathways get markers instead."""
    return results.sizes["pathway"] <= _MOST_WITH_BANDS


def pathway_markers(results: xr.Dataset) -> dict[str, str]:
    return dict(zip(results["pathway"].values.tolist(), cycle("o" if has_bands(results) else MARKERS)))


def with_legend(figure: Figure, results: xr.Dataset) -> Figure:
    markers = pathway_markers(results)
    handles = {
        name: Line2D([], [], color=colour, linewidth=3)
        if has_bands(results)
        else Line2D([], [], color=colour, marker=markers[name], markersize=4)
        for name, colour in pathway_colours(results).items()
    }
    return legend_above(figure, handles)


def single_runs(results: xr.Dataset, name: str, **where: Any) -> xr.DataArray | None:
    """The members themselves, if they are too few to be drawn as bands."""
    runs = results[f"{name}_runs"].sel(where).dropna("run", how="all") if f"{name}_runs" in results else None
    return runs if runs is not None and runs.sizes["run"] else None


def _members(ax: Any, results: xr.Dataset, name: str, label: str, **where: Any) -> None:
    """Each run as a line, or many as bands. A median is dotted where an emulator is outside its training."""
    years, colours = results["year"].values, pathway_colours(results)
    # The first pathways lie on top, since one that stops is drawn over the same without a stop.
    markers, spacing = pathway_markers(results), max(len(colours), len(years) // 6)
    for number, (pathway, colour) in enumerate(reversed(colours.items())):
        # Markers are staggered, so that pathways which coincide all show.
        marks = {
            "marker": markers[pathway],
            "markersize": 3.5,
            "markevery": (number * spacing // len(colours), spacing),
        }
        style = {"color": colour} | ({} if has_bands(results) else marks)
        if (runs := single_runs(results, name, pathway=pathway, **where)) is not None:
            ax.plot(years, runs.transpose("year", "run"), linewidth=0.7, alpha=0.85, **style)
            continue
        lowest, low, middle, high, highest = results[name].sel(pathway=pathway, **where).values
        if has_bands(results):
            ax.fill_between(years, lowest, highest, color=colour, alpha=0.13, linewidth=0)
            ax.fill_between(years, low, high, color=colour, alpha=0.22, linewidth=0)
        outside = results["extrapolated"].sel(pathway=pathway).values > 0.5
        touching = np.convolve(outside, [1, 1, 1], "same") > 0
        ax.plot(years, np.where(outside, np.nan, middle), **style)
        ax.plot(years, np.where(touching, middle, np.nan), linestyle=(0, (2, 1)), **style)
    ax.set(xlabel="Year", ylabel=label, xlim=(years[0], years[-1]))


def _mark_levels(ax: Any, results: xr.Dataset) -> None:
    top = ax.get_ylim()[1]
    for level in results["level"].values if "level" in results.coords else []:
        if level < top:
            ax.axhline(level, color=GREY, linewidth=0.6, linestyle="--", zorder=1)


def course_panels(results: xr.Dataset) -> list[tuple[str, str, str, dict]]:
    """Variable, title, label and selection of each panel."""
    panels: list[tuple[str, str, str, dict]] = []
    if "global_warming" in results and results["global_warming"].notnull().any(["quantile", "year"]).all():
        panels.append(("global_warming", "Global temperature", "Above 1850–1900 (K)", {}))
    elif "temperature" in results:
        label = f"Change from {results.attrs['base']} (K)"
        panels.append(("temperature", "Global temperature", label, {"metric": "global_mean"}))
    if "injection" in results:
        panels.append(("injection", "Injection", RATE_UNITS, {}))
    if results["aerosol"].any():
        panels.append(("aerosol", "Aerosol added to the scenario", "Mean optical depth", {"column": "aod"}))
    return panels


def course_figure(results: xr.Dataset) -> Figure:
    panels = course_panels(results)
    figure, axes = new_figure(1, len(panels), height=2.6 if has_bands(results) else 4.0)
    for ax, (name, title, label, where) in zip(axes, panels, strict=True):
        _members(ax, results, name, label, **where)
        ax.set_title(title)
        if name == "global_warming":
            _mark_levels(ax, results)
    return with_legend(figure, results)


def model_course_figure(results: xr.Dataset) -> Figure:
    """A column for each of a few climate models: its ensemble's mean warming, and its injection."""
    rows = {"model_global_warming": "Warming since 1850–1900 (K)", "model_injection": RATE_UNITS}
    rows, models = {name: label for name, label in rows.items() if name in results}, results["model"].values
    figure, axes = new_figure(len(rows), len(models), height=2.3, sharex=True)
    for row, (name, label) in enumerate(rows.items()):
        low, high = results[name].min().item(), results[name].max().item()
        for ax, model in zip(axes[row * len(models) :], models, strict=False):
            for pathway, colour in reversed(pathway_colours(results).items()):
                ax.plot(results["year"], results[name].sel(pathway=pathway, model=model), color=colour)
            ax.set(
                title="" if row else model,
                ylabel=label if model == models[0] else "",
                xlabel="Year" if row == len(rows) - 1 else "",
            )
            ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low) + 1e-6)
            if name == "model_global_warming":
                _mark_levels(ax, results)
    return with_legend(figure, results)


def latitude_figure(results: xr.Dataset, names: list[str]) -> Figure:
    figure, axes = grid_figure(len(names), 3, 2.6, sharey=True)
    rates = results["injection_by_latitude"]
    shades = np.linspace(0.1, 0.9, rates.sizes["latitude"])
    for ax, name in zip(axes, names, strict=True):
        labels = [degrees(latitude).replace("the e", "E") for latitude in rates["latitude"].values]
        ax.stackplot(
            rates["year"], rates.sel(pathway=name), labels=labels, colors=colormaps["cividis"](shades)
        )
        ax.set(title=name, xlabel="Year", ylabel=RATE_UNITS, xlim=rates["year"].values[[0, -1]])
    return add_legend(figure, axes)


def gradient_figure(results: xr.Dataset) -> Figure:
    tilted = bool(results["aerosol"].any())
    figure, axes = new_figure(1 + tilted, 2, height=2.5, sharex=True)
    for at, (metric, title) in enumerate(_GRADIENTS.items()):
        _members(axes[at], results, "temperature", f"Change from {results.attrs['base']} (K)", metric=metric)
        axes[at].set_title(title)
        if tilted:
            _members(axes[2 + at], results, "aerosol", "Optical depth term", column=f"aod_{metric}")
            axes[at].set_xlabel("")
    return with_legend(figure, results)


def goal_figure(results: xr.Dataset) -> Figure:
    figure, axes = grid_figure(results.sizes["goal"], 2, 2.7)
    for ax, name in zip(axes, results["goal"].values, strict=True):
        goal = results.sel(goal=name)
        _members(ax, goal, "series", goal["series_label"].item())
        period = goal["goal_first_year"].item() - 0.5, goal["goal_last_year"].item() + 0.5
        ax.axvspan(*period, color=GREY, alpha=0.1, linewidth=0, zorder=0)
        ax.hlines(
            goal["series_threshold"].dropna("side"), *period, color="black", linestyle="--", linewidth=1
        )
        ax.set_title(name)
    return with_legend(figure, results)


def termination_figure(results: xr.Dataset) -> Figure:
    colours = pathway_colours(results)
    stopped = results["pathway"].values[results["rate_after_stop"].notnull().all("quantile")]
    figure, (left, ax) = new_figure(1, 2, max(3.0, 1.0 + 0.8 * len(stopped)))
    variable, title, label, where = course_panels(results)[0]
    _members(left, results, variable, label, **where)
    first = np.fmax(
        results["year"].values[0], results["decade_after_stop"].min().item() - _YEARS_BEFORE_A_STOP
    )
    left.set(title=title, xlim=(first, None))
    left.locator_params(axis="x", nbins=5, integer=True)
    labels: list[str] = []
    for name in stopped:
        for rate, label, colour in (
            ("rate_after_stop", name, colours[name]),
            ("reference_rate_after_stop", "Reference, same years", colours[results.attrs["reference"]]),
        ):
            if (runs := single_runs(results, rate, pathway=name)) is not None:
                ax.plot(runs, [len(labels)] * len(runs), "o", color=colour, alpha=0.7)
            else:
                lowest, low, middle, high, highest = results[rate].sel(pathway=name).values
                ax.hlines([len(labels)] * 2, [lowest, low], [highest, high], color=colour, linewidth=[2, 8])
                ax.plot(middle, len(labels), "o", color="white", markeredgecolor=colour)
            labels.append(textwrap.fill(label, 16))
    ax.set_yticks(range(len(labels)), labels)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(title="Steepest decade", xlabel="Trend (K a decade)", ylim=(len(labels) - 0.4, -0.6))
    return with_legend(figure, results)


def date_figure(results: xr.Dataset) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    years = results["year"].values
    left.plot(years, years, color=GREY, linewidth=0.8, linestyle="--")
    _members(left, results, "date", "Look-alike year")
    # Pathways that begin alike are found alike, so each line is thinner than the one beneath it.
    widths = np.linspace(4, 1.2, results.sizes["pathway"])
    for (name, colour), width in zip(pathway_colours(results).items(), widths, strict=True):
        right.step(
            years, 100 * results["detected"].sel(pathway=name), where="post", color=colour, linewidth=width
        )
    right.set(
        xlabel="Year",
        ylabel="Members in which the intervention is detected (%)",
        xlim=(years[0], years[-1]),
        ylim=(-2, 102),
    )
    return with_legend(figure, results)
