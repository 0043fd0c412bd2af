"""The charts and maps of a study. Each pathway keeps one colour throughout."""

import textwrap
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from climsignal.report.assessment.wording import others
from climsignal.report.maps import Atlas, MapPanel
from climsignal.report.style import COLOURS, GREY, new_figure

_REFERENCE_COLOUR = COLOURS[1]
_OTHER_COLOURS = [colour for colour in COLOURS if colour != _REFERENCE_COLOUR]
_COLUMN_NAMES = {"aod_north_south": "north-south term", "aod_equator_pole": "equator-to-pole term"}
_MAP_COLUMNS = 3


def _colours(results: xr.Dataset) -> dict[str, str]:
    names = [own["pathway"].item() for own in others(results)]
    colours = {name: _OTHER_COLOURS[at % len(_OTHER_COLOURS)] for at, name in enumerate(names)}
    return {name: colours.get(name, _REFERENCE_COLOUR) for name in results["pathway"].values}


def _with_legend(figure: Figure, results: xr.Dataset) -> Figure:
    colours = _colours(results)
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
    figure.legend(
        handles, list(colours), loc="outside upper center", ncols=min(len(colours), 4), frameon=False
    )
    return figure


def _fans(ax: Any, results: xr.Dataset, fans: xr.DataArray, label: str) -> None:
    """`fans` is (pathway, quantile, year). The median is dotted where an emulator is outside its training."""
    years = results["year"].values
    for name, colour in _colours(results).items():
        lowest, low, middle, high, highest = fans.sel(pathway=name).transpose("quantile", "year").values
        ax.fill_between(years, lowest, highest, color=colour, alpha=0.15, linewidth=0)
        ax.fill_between(years, low, high, color=colour, alpha=0.25, linewidth=0)
        outside = results["extrapolated"].sel(pathway=name).values > 0.5
        touching = np.convolve(outside, [1, 1, 1], "same") > 0
        ax.plot(years, np.where(outside, np.nan, middle), color=colour, linewidth=1.5)
        ax.plot(years, np.where(touching, middle, np.nan), color=colour, linewidth=1.5, linestyle=":")
    ax.set(xlabel="Year", ylabel=textwrap.fill(label, 26), xlim=(years[0], years[-1]))


def course_figure(results: xr.Dataset) -> Figure:
    """Global temperature and, if any was injected, aerosol."""
    injected = bool(results["aerosol"].any())
    figure, axes = new_figure(1, ("temperature" in results) + injected)
    if "temperature" in results:
        _fans(
            axes[0],
            results,
            results["temperature"].sel(metric="global_mean"),
            "Global temperature change (K)",
        )
        axes[0].set_title(f"Warming since {results.attrs['base']}", fontsize=10)
    if injected:
        _fans(axes[-1], results, results["aerosol"].sel(column="aod"), "Mean optical depth")
        axes[-1].set_title("Aerosol added to the scenario", fontsize=10)
    return _with_legend(figure, results)


def gradient_figure(results: xr.Dataset) -> Figure:
    figure, axes = new_figure(2, 2, height=2.4, sharex=True)
    for at, (column, name) in enumerate(_COLUMN_NAMES.items()):
        _fans(axes[at], results, results["temperature"].isel(metric=at + 1), "Temperature term (K)")
        _fans(axes[2 + at], results, results["aerosol"].sel(column=column), "Optical depth term")
        axes[at].set_xlabel("")
        axes[at].set_title(name.capitalize(), fontsize=10)
    return _with_legend(figure, results)


def risk_figure(results: xr.Dataset) -> Figure:
    goals, colours = results["goal"].values, _colours(results)
    figure, (ax,) = new_figure(height=1.2 + len(goals) * (0.25 + 0.13 * len(colours)))
    for at, (name, colour) in enumerate(colours.items()):
        own = results.sel(pathway=name)
        rows = np.arange(len(goals)) + 0.7 * ((at + 0.5) / len(colours) - 0.5)
        ax.hlines(rows, 100 * own["chance_low"], 100 * own["chance_high"], color=colour, linewidth=2)
        faces = np.where(own["goal_extrapolated"] > 0, "white", colour)
        ax.scatter(100 * own["chance"], rows, 42, faces, edgecolors=colour, linewidths=1.6, zorder=3)
    ax.set_yticks(range(len(goals)), [textwrap.fill(name, 32) for name in goals])
    ax.set_yticks(np.arange(len(goals)) + 0.5, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.grid(False, axis="y")
    ax.grid(axis="y", which="minor", color="#CCCCCC")
    ax.set(xlabel="Chance of failure (%)", xlim=(-2, 102), ylim=(len(goals) - 0.5, -0.5))
    return _with_legend(figure, results)


def goal_figure(results: xr.Dataset) -> Figure:
    count = results.sizes["goal"]
    figure, axes = new_figure(-(-count // 2), min(count, 2), height=2.7)
    for ax, name in zip(axes, results["goal"].values, strict=False):
        own = results.sel(goal=name)
        _fans(ax, results, own["series"], own["series_label"].item())
        period = own["goal_first_year"].item() - 0.5, own["goal_last_year"].item() + 0.5
        ax.axvspan(*period, color=GREY, alpha=0.1, linewidth=0, zorder=0)
        ax.hlines(own["series_threshold"].dropna("side"), *period, color="black", linestyle="--", linewidth=1)
        ax.set_title(textwrap.fill(name, 48), fontsize=10)
    for ax in axes[count:]:
        ax.remove()
    return _with_legend(figure, results)


def termination_figure(results: xr.Dataset) -> Figure:
    colours = _colours(results)
    stopped = results["pathway"].values[results["rate_after_stop"].notnull().all("quantile")]
    figure, (ax,) = new_figure(height=1.0 + 0.8 * len(stopped))
    labels: list[str] = []
    for name in stopped:
        for rate, label, colour in (
            ("rate_after_stop", name, colours[name]),
            ("reference_rate_after_stop", "Reference, same years", _REFERENCE_COLOUR),
        ):
            lowest, low, middle, high, highest = results[rate].sel(pathway=name).values
            ax.hlines([len(labels)] * 2, [lowest, low], [highest, high], color=colour, linewidth=[2, 8])
            ax.plot(middle, len(labels), "o", color="white", markeredgecolor=colour)
            labels.append(textwrap.fill(label, 32))
    ax.set_yticks(range(len(labels)), labels)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(xlabel="Trend of global temperature (K a decade)", ylim=(len(labels) - 0.4, -0.6))
    return figure


def _change_panel(field: xr.DataArray, title: str, label: str, quantity: str) -> MapPanel:
    return MapPanel(
        field, textwrap.fill(title, 36), label, "wetness" if quantity == "precipitation" else "change"
    )


def _in_units(label: str, units: str) -> str:
    return label if units in ("", "1") else f"{label} ({units})"


def burden_figure(results: xr.Dataset, field: str, atlas: Atlas) -> Figure:
    """The reference's change, then how much larger or smaller it is under each other pathway."""
    chosen = results.sel(field=field)
    units, name = chosen["field_units"].item(), results.attrs["reference"]
    change = chosen["change"].sel(pathway=name)
    panels = [
        _change_panel(change, name, _in_units(f"Change in {field}", units), chosen["field_quantity"].item())
    ]
    for own in others(chosen):
        title, unclear = (
            textwrap.fill(own["pathway"].item(), 36),
            ~own["harm_is_clear"] & (abs(own["harm"]) > 0),
        )
        label = _in_units("← better off | worse off →", units)
        panels.append(MapPanel(own["harm"], title, label, stipple=unclear))
    return atlas.figure(panels, _MAP_COLUMNS)


def date_figure(results: xr.Dataset) -> Figure:
    figure, (left, right) = new_figure(1, 2)
    years = results["year"].values
    left.plot(years, years, color=GREY, linewidth=0.8, linestyle="--")
    _fans(left, results, results["date"], "Look-alike year")
    # Pathways that begin alike are found alike, so each line is thinner than the one beneath it.
    widths = np.linspace(4, 1.2, results.sizes["pathway"])
    for (name, colour), width in zip(_colours(results).items(), widths, strict=True):
        right.step(
            years, 100 * results["detected"].sel(pathway=name), where="post", color=colour, linewidth=width
        )
    right.set(
        xlabel="Year", ylabel="Runs told from the reference (%)", xlim=(years[0], years[-1]), ylim=(-2, 102)
    )
    return _with_legend(figure, results)


def _dated(results: xr.Dataset) -> xr.Dataset:
    """The maps on the indicator's cells, under the usual names."""
    dated = results[[name for name in results.variables if str(name).startswith("dated_")]]
    return dated.rename({name: str(name).removeprefix("dated_") for name in {*dated.variables, *dated.dims}})


def telling_figure(results: xr.Dataset) -> Figure:
    dated, label = _dated(results), "Shift of the date (years per million km²)"
    shifts = dated["shift"].dropna("pathway", how="all")
    panels = [_change_panel(shifts.sel(pathway=name), name, label, "") for name in shifts["pathway"].values]
    return Atlas(dated).figure(panels, min(len(panels), _MAP_COLUMNS))


def unexplained_figure(results: xr.Dataset) -> Figure:
    dated = _dated(results)
    panels = []
    for field in dated["field"].values:
        own = dated.sel(field=field)
        label = _in_units(f"Difference in {field}", own["field_units"].item())
        for name, year in results["looks_like"].sel(quantile=0.5).to_series().dropna().items():
            left = own["unexplained"].sel(pathway=name)
            panels.append(
                _change_panel(left, f"{name} minus {year:.0f}", label, own["field_quantity"].item())
            )
    return Atlas(dated).figure(panels, min(results.sizes["pathway"], _MAP_COLUMNS))
