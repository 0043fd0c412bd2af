"""Dates, scores and relevance against time. Figure numbers are those of Barnes et al. (2020)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from climsignal.report.names import variable_name
from climsignal.report.style import COLOURS, GREY, grid_figure, new_figure, scenario_colours

THIN_SAMPLE = 10
_MARKERS = "osD^v"
_PAPER_PLACES = ("EAS", "ARS", "Eastern China", "North Arabian Sea")
_PLACES_SHOWN = 4
_CROWDED = 1000


def observed_part(results: xr.Dataset) -> xr.Dataset | None:
    """The observations of a fit, under the names that runs have."""
    if "observation" not in results.dims:
        return None
    part = results[[name for name in results.data_vars if str(name).startswith("observed_")]]
    names = {n: str(n).removeprefix("observed_") for n in part.variables if str(n).startswith("observed_")}
    return part.rename(names | {"observation": "simulation"})


def _date_axes(ax: Any, results: xr.Dataset, years: np.ndarray) -> None:
    ax.plot(years[[0, -1]], years[[0, -1]], color="black", linewidth=0.9, zorder=2.5)
    ax.set(xlabel="True year", ylabel=f"Date, as a year in\n{results.attrs['dated_in']}")


def _dots(ax: Any, dates: xr.DataArray, colour: str, label: str, alpha: float = 0.45) -> None:
    if dates.size:
        years = np.broadcast_to(dates["year"], dates.shape).ravel()
        size = 3 if dates.size > _CROWDED else 6
        ax.plot(years, dates.values.ravel(), ".", color=colour, ms=size, alpha=alpha, mew=0, label=label)


def _legend(ax: Any, **placing: Any) -> None:
    legend = ax.legend(**placing)
    for handle in legend.legend_handles:
        if getattr(handle, "get_marker", str)() == ".":
            handle.set(alpha=1, markersize=9)


def dating_figure(results: xr.Dataset, eras: Sequence[dict[str, Any]]) -> Figure:
    """Figure 4, beside each era's held-out error and that of the simpler methods."""
    held = results["held_out"].values
    figure, axes = new_figure(1, 2 if held.any() else 1, height=4.2)
    ax = axes[0]
    _dots(ax, results["training_year"], "#BDBDBD", "Runs in training", alpha=0.6)
    _dots(ax, results["predicted_year"][held], COLOURS[0], "Held-out runs")
    if (observed := observed_part(results)) is not None:
        for marker, colour, dates in zip(_MARKERS, COLOURS[1:], observed["predicted_year"], strict=False):
            style = {"mfc": "white", "mec": colour, "markersize": 4, "mew": 1.1, "zorder": 3}
            ax.plot(dates["year"], dates, marker, label=dates["simulation"].item(), **style)
    _date_axes(ax, results, results["year"].values)
    ax.set_title("The date of each map" if held.any() else "Training dates: no measure of skill")
    _legend(ax, loc="upper left")
    if held.any():
        _era_errors(axes[1], eras)
    return figure


def _era_errors(ax: Any, eras: Sequence[dict[str, Any]]) -> None:
    methods = {"test": "Networks", "global_mean": "Global mean alone", "ridge": "Ridge regression"}
    places = np.arange(len(eras))
    for step, ((key, label), colour) in enumerate(zip(methods.items(), (0, 4, 2), strict=True)):
        errors = [era[f"{key}_mae_years"] for era in eras]
        bars = ax.bar(places + 0.27 * (step - 1), errors, 0.25, color=COLOURS[colour], label=label)
        ax.bar_label(bars, fmt="%.1f", padding=1, fontsize="small")
    ax.set_xticks(places, [f"{era['first']}–{era['last']}" for era in eras])
    ax.set(xlabel="True year", ylabel="Mean absolute error (years)")
    ax.margins(y=0.5)
    ax.grid(False, axis="x")
    ax.set_title("Error on held-out runs")
    _legend(ax, loc="upper right")


def records_figure(runs: xr.Dataset) -> Figure:
    """For each run, its dates with their intervals, and its shift against internal variability."""
    parts = [draw for name, draw in (("predicted_year", _dates), ("date_shift", _detection)) if name in runs]
    count = runs.sizes["simulation"]
    figure, axes = grid_figure(count * len(parts), 2, height=3.1)
    for number, ax in enumerate(axes):
        parts[number % len(parts)](ax, runs.isel(simulation=number // len(parts)))
    return figure


def _dates(ax: Any, record: xr.Dataset) -> None:
    run = record.isel(time=record["predicted_year"].notnull().values)
    years, dates = run["year"].values, run["predicted_year"].values
    name = run["simulation"].item()
    ax.set_title(f"{name} (offset assumed)" if run["offset_assumed"] else name)
    if not len(years):
        return
    if run["earliest_year"].notnull().any():
        band = run["earliest_year"], run["latest_year"]
        ax.fill_between(years, *band, color=COLOURS[5], alpha=0.35, linewidth=0, label="90% interval")
    ax.plot(years, dates, ".", color=COLOURS[0], markersize=4, label="Date")
    if (late := run["may_be_later"].values).any():
        style = {"color": COLOURS[0], "mfc": "white", "markersize": 3.5, "mew": 0.8}
        ax.plot(years[late], dates[late], "^", label="May lie beyond training", **style)
    if (outliers := run["out_of_range"].values).any():
        ax.plot(years[outliers], dates[outliers], "x", color=COLOURS[1], label="Unlike any in training")
    _date_axes(ax, run, years)
    _legend(ax, loc="upper left")


def _detection(ax: Any, run: xr.Dataset) -> None:
    name, year, reference = (
        run[key].item() for key in ("simulation", "detection_year", "detection_reference")
    )
    if not reference:
        ax.set_title(f"{name}: detection not tested")
        ax.set_axis_off()
        return
    ax.plot(run["year"], run["date_shift"], color=COLOURS[0], label="Mean of up to ten years")
    ax.plot(run["year"], run["date_shift_threshold"], "--", color=GREY, label="Unforced, 95th percentile")
    if np.isfinite(year):
        ax.plot(year, run["date_shift"][run["year"].values == year], "o", color=COLOURS[1])
    outcome = f"detected from {year:.0f}" if np.isfinite(year) else "not detected"
    ax.set_title(f"{name}: {outcome}, relative to {reference}")
    ax.set(xlabel="True year", ylabel="Shift of the date (years)")
    ax.locator_params("x", integer=True)
    ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    _legend(ax, loc="best")


def all_runs_figure(results: xr.Dataset) -> Figure:
    figure, (ax,) = new_figure(height=4.5)
    scenarios = results["scenario"].values
    for scenario, colour in scenario_colours(scenarios).items():
        dates = results["predicted_year"][scenarios == scenario]
        _dots(ax, dates, colour, scenario or "Runs", alpha=0.7)
    if results["out_of_range"].any():
        _dots(ax, results["predicted_year"].where(results["out_of_range"]), GREY, "Unlike any in training")
    _date_axes(ax, results, results["year"].values)
    _legend(ax, loc="upper left")
    return figure


def networks_figure(observed: xr.Dataset) -> Figure:
    """Figure 5: each network's scores on the observations, against shuffled years."""
    figure, axes = new_figure(observed.sizes["simulation"], 2, height=2.4)
    for row, name in enumerate(observed["simulation"].values):
        record = observed.isel(simulation=row).fillna(0)
        for ax, score in zip(axes[2 * row :], ("correlation", "slope"), strict=False):
            ax.hist(
                record[f"shuffled_{score}"],
                30,
                density=True,
                histtype="stepfilled",
                color="#BDBDBD",
                label="Shuffled years",
            )
            style = {"transform": ax.get_xaxis_transform(), "color": COLOURS[1], "linewidth": 0.8}
            ax.vlines(record[f"network_{score}"], 0, 0.6, label="Networks", **style)
            ax.set(xlabel=f"{score.capitalize()} of date against true year", ylabel="Density")
            ax.set_title(name)
        _legend(axes[2 * row], loc="upper right")
    return figure


def regression_figure(results: xr.Dataset) -> Figure:
    """Figure 3, left."""
    figure, axes = new_figure(1, 2, sharey=True)
    held = results["fold"].values == 0
    for ax, dates in zip(axes, results["regression_year"], strict=True):
        _dots(ax, dates[~held], "#BDBDBD", "Runs in training", alpha=0.6)
        _dots(ax, dates[held], COLOURS[0], "Held-out runs")
        _date_axes(ax, results, results["year"].values)
        ax.set_title(f"Linear regression, λ = {dates['penalty'].item():g}")
    _legend(axes[0], loc="upper left")
    return figure


def places_figure(results: xr.Dataset) -> Figure:
    """Figure 7: the paper's two regions, and those whose rank changes most."""
    figure, axes = new_figure(results.sizes["field"], height=3)
    thin = results["accurate_count"].values < THIN_SAMPLE
    for ax, field in zip(axes, results["field"].values, strict=True):
        ranks = pd.DataFrame(results["relevance_percentile"].sel(field=field).values, results["place"].values)
        changing = ranks.std(axis=1).dropna().sort_values(ascending=False).index
        names = [*(name for name in _PAPER_PLACES if name in changing), *changing]
        for name, colour in zip(list(dict.fromkeys(names))[:_PLACES_SHOWN], COLOURS, strict=False):
            years, values = results["year"].values, ranks.loc[name].values
            ax.plot(years, values, color=colour, label=name, linewidth=1.3)
            ax.plot(years[thin], values[thin], "o", color=colour, mfc="white", markersize=3, mew=0.7)
        ax.set(xlabel="Year", ylabel="Percentile of relevance", ylim=(0, 100))
        ax.set_title(variable_name(field))
        if names:
            _legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def classes_figure(results: xr.Dataset) -> Figure:
    """Figures 2 and 10a: the class probabilities of each explained map."""
    figure, (ax,) = new_figure(height=2.8)
    for number in range(results.sizes["case"]):
        case, colour = results.isel(case=number), COLOURS[number % len(COLOURS)]
        label = f"{case_name(case)}, dated {case['case_predicted_year'].item():.0f}"
        ax.plot(case["decade"], case["case_probability"], "o-", color=colour, markersize=4, label=label)
        ax.axvline(case["case_year"].item(), color=colour, linestyle=":", linewidth=1)
    ax.set(xlabel="Middle of the decade (year)", ylabel="Probability")
    _legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def case_name(case: xr.Dataset) -> str:
    return f"{case['case_simulation'].item()} in {case['case_year'].item()}"
