"""The sources of uncertainty in a many-model projection."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from climsignal.report.maps import MapPanel, map_figure
from climsignal.report.names import scenario_name, variable_name, with_units
from climsignal.report.page import Report
from climsignal.report.style import COLOURS, add_legend, new_figure

_NAMES = {"scenario": "Scenario", "model": "Climate model", "internal": "Internal variability"}


def uncertainty_report(results: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    """For a result of `partition_uncertainty`."""
    report = Report(
        "Sources of uncertainty", _shares_in_words(results), results.attrs.get("synthetic") == "yes"
    )
    _add_series(report, results)
    report.section("Method and maps", _method(results))
    _add_maps(report, results, outlines)
    return report


def add_uncertainty(report: Report, results: xr.Dataset, outlines: Mapping[str, Any] | None) -> None:
    report.section("Sources of uncertainty", _shares_in_words(results), _method(results))
    _add_series(report, results)
    _add_maps(report, results, outlines)


def _method(results: xr.Dataset) -> str:
    about = results["variance"].attrs
    name, base = variable_name(about["variable"], capital=False), about["base"].replace(":", "–")
    return (
        f"The variance of a decade's mean {name}, as a change from {base}, across "
        f"{about['climate_models']} climate models and the scenarios "
        f"{scenario_name(about['scenarios'])} (Hawkins and Sutton 2009). Related models share the weight of "
        "one."
    )


def _add_series(report: Report, results: xr.Dataset) -> None:
    caption = "Of the area mean: each source's standard deviation, and its share of the variance."
    report.figure("uncertainty", partial(_through_time, results), caption)


def _add_maps(report: Report, results: xr.Dataset, outlines: Mapping[str, Any] | None) -> None:
    if results["area"].size > 1:
        caption = "Each source's share of the variance in the last decade."
        report.figure("uncertainty-maps", partial(_by_place, results, outlines), caption)


def _shares(variance: xr.DataArray) -> xr.DataArray:
    return 100 * variance / variance.sum("source")


def _shares_in_words(results: xr.Dataset) -> str:
    last = _shares(results["variance"].dropna("year")).isel(year=-1)
    scenario, model, internal = last.values
    return (
        f"In the decade to {int(last['year'])}, the scenario gives {scenario:.0f} % of the area mean's "
        f"variance, the climate model {model:.0f} % and internal variability {internal:.0f} %."
    )


def _through_time(results: xr.Dataset) -> Figure:
    variance = results["variance"].dropna("year")
    figure, (left, right) = new_figure(1, 2, 2.8)
    for (source, name), colour in zip(_NAMES.items(), COLOURS, strict=False):
        left.plot(variance["year"], variance.sel(source=source) ** 0.5, color=colour, label=name)
    right.stackplot(variance["year"], _shares(variance), colors=COLOURS[: len(_NAMES)])
    units = variance.attrs["units"].removesuffix("2").strip("()")
    left.set(ylabel=with_units("Standard deviation", units), ylim=(0, None))
    right.set(ylabel="Share of the variance (%)", ylim=(0, 100))
    for ax in (left, right):
        ax.set(xlabel="Last year of the decade", xlim=variance["year"].values[[0, -1]])
    return add_legend(figure, [left])


def _by_place(results: xr.Dataset, outlines: Mapping[str, Any] | None) -> Figure:
    shares = _shares(results["variance_map"])
    panels = [
        MapPanel(shares.sel(source=source), name, "Share of the variance (%)", "amount", (0, 100))
        for source, name in _NAMES.items()
    ]
    return map_figure(panels, results, outlines, len(panels))
