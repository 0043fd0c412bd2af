"""The report of `indicator attribute`, and the figures of attributed change that `extract` shares."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from climsignal.data.facts import Facts
from climsignal.report.names import scenario_name, with_units
from climsignal.report.page import Report
from climsignal.report.style import COLOURS, GREY, add_legend, grid_figure

_AGENTS = {
    "human": ("All human causes", COLOURS[1]),
    "greenhouse": ("Greenhouse gases", COLOURS[4]),
    "aerosol": ("Aerosol", COLOURS[0]),
    "natural": ("Sun and volcanoes", COLOURS[2]),
}
_RECORDS_SHOWN = 4
_BLENDED = (
    "Whiskers are 90% intervals; observed records blend sea surface with air temperature, and the results "
    "are in that measure."
)
_EDGES = ("", "_lower", "_upper")


def attribution_report(results: xr.Dataset, outlines: object = None) -> Report:
    results = results if "simulation" in results.dims else results.expand_dims("simulation")
    about = results.attrs
    report = Report("How much of the warming is human?", finding(results), Facts.of(results).synthetic)
    add_bars(report, results, "Warming", _BLENDED)
    report.caution(
        "“Greenhouse gases” are all human forcing but tropospheric aerosol, so they include ozone and "
        "land use.",
        "The intervals hold the error of observation only for a record with realisations or gaps, and leave "
        "out any error that all the models or the forcing share.",
    )
    if not results["observes_base"].all():
        report.caution(
            "A record that starts after 1850 takes its earlier warming from the models. Those of CMIP6 warm "
            "less before 1980 than was observed, so such a record tends to give less."
        )
    report.section("Year by year")
    add_series(report, results, "Warming")
    report.section(
        "Method",
        f"The responses of {about['climate_models']} climate models in {about['families']} families "
        f"({about['prior']}, under {scenario_name(about['scenario'])}) are conditioned on each record, as in "
        "Ribes et al. (2021). Where a record's warming lies outside the models' spread, the record alone "
        "sets its size. How it divides between greenhouse gases and aerosol rests more on the models.",
        "The intervals hold internal variability and the models' spread, and are widened until they fit "
        "each family of models when it is left out.",
    )
    table = {
        "Record": results["simulation"].values,
        "Years": [
            f"{a}–{b}" for a, b in zip(results["first_year"].values, results["last_year"].values, strict=True)
        ],
        "Realisations": results["realisations"].values,
        "Fast variability (K)": results["fast_variability"].values,
        "Slow variability (K)": results["slow_variability"].values,
    }
    report.table(
        pd.DataFrame(table), "Each record, and the standard deviations of what is left of it.", "records"
    )
    return report


def finding(results: xr.Dataset) -> str:
    first, human = results.isel(simulation=0), results.sel(agent="human")
    if (count := results.sizes["simulation"]) > 1:
        best, periods = human["period_attributed"].values, set(results["period"].values.tolist())
        period = periods.pop() if len(periods) == 1 else "the last ten years of each"
        return (
            f"In the {count} records, human causes changed the global mean temperature by {best.min():+.2f} "
            f"to {best.max():+.2f} K from {first['base'].item()} to {period}. The 90% interval lies above "
            f"zero in {int((human['period_attributed_lower'] > 0).sum())} of them."
        )
    changes = {
        agent: f"{value:+.2f}".replace("-", "−")
        for agent, value in first["period_attributed"].to_series().items()
    }
    best, lower, upper = (human[f"period_attributed{edge}"].item() for edge in _EDGES)
    span, name = f"from {first['base'].item()} to {first['period'].item()}", first["simulation"].item()
    interval = f"90% interval: {lower:.2f} to {upper:.2f}"
    if lower > 0:
        lead = f"Humans caused {best:.2f} K of warming ({interval}) {span}"
    else:
        lead = f"No human warming is detected {span}: the estimate is {best:.2f} K ({interval})"
    observed = first["period_observed"].item()
    source = f"going by {name}, which starts in {first['first_year'].item()}"
    if first["observes_base"] and np.isfinite(observed):
        source = f"where {name} shows {observed:.2f} K"
    return (
        f"{lead}, {source}. Greenhouse gases gave {changes['greenhouse']} K, aerosol {changes['aerosol']} K, "
        f"and the sun and volcanoes {changes['natural']} K."
    )


def add_bars(report: Report, results: xr.Dataset, quantity: str, caption: str) -> None:
    """`quantity` heads the axis, as "Warming" does."""
    report.figure("attribution", partial(_bars, _shown(results), quantity), caption)


def add_series(report: Report, results: xr.Dataset, quantity: str) -> None:
    """The changes in each year, and a table of the period's."""
    caption = "Each record, and the change that is attributed to each cause, with its 90% interval."
    if results.sizes["simulation"] > _RECORDS_SHOWN:
        caption += f" The figures show the first {_RECORDS_SHOWN} records."
    report.figure("attributed-series", partial(_series, _shown(results), quantity), caption)
    table = {
        "Record": [
            name.replace(".", ".\u200b") for name in results["simulation"].values
        ],  # So that it wraps.
        "From": results["base"].values,
        "To": results["period"].values,
        "Observed": [number(value) for value in results["period_observed"].values],
    }
    for agent in results["agent"].values:
        table[_AGENTS[agent][0]] = with_intervals(results.sel(agent=agent), "period_attributed")
    caption = f"{with_units(quantity, _units(results))}, with 90% intervals."
    report.table(pd.DataFrame(table), caption, "attributed")


def number(value: float) -> str:
    """Two significant digits, and two decimals at least."""
    if not np.isfinite(value):
        return "–"
    return f"{value:.{max(2, 1 - int(np.floor(np.log10(abs(value) or 1))))}f}"


def with_intervals(results: xr.Dataset, name: str, lead: str = "") -> list[str]:
    """For each record, `name` and its interval, which follows `lead`."""

    def text(best: float, lower: float, upper: float) -> str:
        interval = f"{lead}{number(lower)} to {number(upper)}" if np.isfinite(lower) else "unbounded"
        return f"{number(best)} ({interval})" if np.isfinite(best) else "–"

    return list(map(text, *(results[f"{name}{edge}"].values for edge in _EDGES)))


def _shown(results: xr.Dataset) -> xr.Dataset:
    return results.isel(simulation=np.flatnonzero(results["period"].values != "")[:_RECORDS_SHOWN])


def _units(results: xr.Dataset) -> str:
    return results["attributed"].attrs.get("units", "")


def _bars(results: xr.Dataset, quantity: str) -> Figure:
    """After figure SPM.2 of IPCC AR6 WG1."""
    count = results.sizes["simulation"]
    figure, axes = grid_figure(count, 2, height=3.6, sharey=True)
    names, colours = zip(("Observed", GREY), *(_AGENTS[a] for a in results["agent"].values), strict=True)
    names = tuple("\n".join(name.rsplit(" ", 1)) for name in names)
    for row, ax in enumerate(axes):
        record, places = results.isel(simulation=row), np.arange(len(names))
        best, lower, upper = (record[f"period_attributed{edge}"].values for edge in _EDGES)
        heights = np.append(record["period_observed"].item(), best)
        ax.bar(places, heights, 0.55, color=colours)
        closed = np.isfinite(lower)
        reach = np.array([best - lower, upper - best])[:, closed]
        ax.errorbar(
            places[1:][closed], best[closed], reach, fmt="none", color="black", capsize=3, linewidth=1
        )
        tops = np.maximum(np.append(heights[0], np.where(closed, upper, best)), 0)
        for place, height, top, bounded in zip(places, heights, tops, [True, *closed], strict=True):
            text = number(height) if bounded else f"{number(height)} (unbounded)"
            text = text.replace("-", "−")
            ax.annotate(text, (place, np.nan_to_num(top)), (0, 3), textcoords="offset points", ha="center")
        ax.axhline(0, color="black", linewidth=0.8)
        observed = "Observed" if record.get("observes_base", True) else "Observed, on a\nmodelled base"
        ax.set_xticks(places, [observed, *names[1:]])
        ax.set(
            title=f"{record['simulation'].item()}, {record['period'].item()}", xlim=(-0.6, len(names) - 0.4)
        )
        ax.set_ylabel(with_units(f"{quantity} since {record['base'].item()}", _units(results)))
        ax.margins(y=0.1)
        ax.grid(False, axis="x")
    return figure


def _series(results: xr.Dataset, quantity: str) -> Figure:
    figure, axes = grid_figure(results.sizes["simulation"], 2, height=3.8, sharey=True)
    years = results["year"].values
    for row, ax in enumerate(axes):
        record = results.isel(simulation=row)
        ax.plot(years, record["observed"], color="black", linewidth=0.8, label="Observed", zorder=3)
        for agent in results["agent"].values:
            best, lower, upper = (record[f"attributed{edge}"].sel(agent=agent).values for edge in _EDGES)
            name, colour = _AGENTS[agent]
            ax.plot(years, best, color=colour, label=name)
            ax.fill_between(years, lower, upper, np.isfinite(lower), color=colour, alpha=0.2, linewidth=0)
        ax.set(title=record["simulation"].item(), xlabel="Year")
        ax.set_ylabel(with_units(f"{quantity} since {record['base'].item()}", _units(results)))
    return add_legend(figure, axes)
