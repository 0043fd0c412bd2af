"""Figures of data that have no report of their own: ensembles, maps, and parts of results."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from climsignal.data.variables import canonical_name
from climsignal.report.maps import MapPanel, map_figure
from climsignal.report.names import variable_name, with_units
from climsignal.report.page import Report
from climsignal.report.scales import amount_colours, change_colours
from climsignal.report.style import COLOURS, add_legend, grid_figure, scenario_colours
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import latitude_bounds, longitude_bounds, rectilinear_areas

_MOST_PANELS, _MOST_LINES, _MOST_BARS, _FEW_REGIONS = 12, 40, 40, 6
_COMPARED_YEARS = 20
_ERROR = "_error"


def quick_look(data: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    report, data = Report("", "", data.attrs.get("synthetic") == "yes"), _with_area(data)
    names = [
        str(name)
        for name, field in data.items()
        if field.dtype.kind in "fiub"
        and field.size
        and "bnds" not in field.dims
        and not _is_error(data, name)
    ]
    data = data.assign({name: _without_doubtful_units(data[name]).variable for name in names})
    space = set(data["area"].dims) if {"area", "lat", "lon"} <= set(data.coords) else set()
    timed = [name for name in names if _time_dim(data[name])]
    mapped = [name for name in names if space and space <= set(data[name].dims)]
    if timed:
        caption = (
            "Area means of each run (thin), and each scenario's mean (thick), with each model counted once."
        )
        if any(name + _ERROR in data for name in timed):
            caption += " Bands are the area mean of one standard deviation of the error."
        report.figure("series", partial(_series, data, timed), caption)
    if mapped:
        caption = "Mean maps, over each scenario's runs and the years that they share."
        report.figure("maps", partial(_maps, data, mapped, outlines, False), caption)
    if changing := [name for name in mapped if name in timed and len(set(_years(data[name]))) > 1]:
        caption = "The change from the first years that all of a scenario's runs have to the last."
        report.figure("change", partial(_maps, data, changing, outlines, True), caption)
    if rest := [name for name in names if name not in timed + mapped]:
        report.figure("values", partial(_values, data, rest), "Values that vary in neither time nor space.")
    return report


def _with_area(data: xr.Dataset) -> xr.Dataset:
    """A user's own grid has no cell areas, and may spell its axes out."""
    spelled = {"latitude": "lat", "longitude": "lon"}
    data = data.rename({long: short for long, short in spelled.items() if long in data.dims})
    if "area" in data.coords or not {"lat", "lon"} <= set(data.indexes):
        return data
    area = rectilinear_areas(latitude_bounds(data["lat"].values), longitude_bounds(data["lon"].values))
    return data.drop_vars("area", errors="ignore").assign_coords(area=(("lat", "lon"), area))


def _without_doubtful_units(field: xr.DataArray) -> xr.DataArray:
    """xarray keeps `units` through arithmetic, so a percentage of precipitation still says mm/day.

    Values that are no longer precipitation, or anomalies of it, may be a difference or a ratio.
    """
    if canonical_name(str(field.name)) != "pr" or field.attrs.get("units") != "mm/day":
        return field
    if field.attrs.get("units_confirmed") == "yes":
        return field
    steps = {
        dim: np.unique(np.linspace(0, field.sizes[dim] - 1, count).astype(int))
        for dim, count in (("simulation", 2), (_time_dim(field), 8))
        if dim in field.dims
    }
    values = field.isel(steps).compute()
    size = float(abs(values).mean())
    if "anomaly" in field.attrs:
        # The mean change of a map is far below its mean, which is near 3 mm/day.
        doubtful = size > (3 if "time" in field.dims else 1.5)
    else:
        doubtful = size > 25 or float(values.clip(max=0).mean()) < -0.01 * size
    if not doubtful:
        return field
    notify(
        f"{field.name} says mm/day, but its values may be a difference or a percentage, so it is drawn with "
        'no units. Say which: `.assign_attrs(units="%")` or `.assign_attrs(anomaly="unknown")`.'
    )
    field = field.copy(deep=False)
    field.attrs = {key: value for key, value in field.attrs.items() if key != "units"}
    return field


def _is_error(data: xr.Dataset, name: Any) -> bool:
    return str(name).endswith(_ERROR) and str(name).removesuffix(_ERROR) in data


def _time_dim(field: xr.DataArray) -> str | None:
    return next((dim for dim in ("time", "year") if dim in field.dims), None)


def _years(field: xr.DataArray) -> np.ndarray:
    if "year" in field.coords and field["year"].ndim == 1:
        return field["year"].values
    steps = field[str(_time_dim(field))]
    return steps.values if steps.dtype.kind in "fiu" else steps.dt.year.values


def _by_year(field: xr.DataArray) -> xr.DataArray:
    """Means of whole years, or the steps themselves if there are under three years of them."""
    dim, years = str(_time_dim(field)), _years(field)
    steps = field.drop_vars([name for name, c in field.coords.items() if dim in c.dims]).rename({dim: "year"})
    distinct, counts = np.unique(years, return_counts=True)
    if counts.max() == 1:
        return steps.assign_coords(year=years)
    dates = field[dim].dt if field[dim].dtype.kind in "OM" else None
    if len(distinct) < 3 and dates is not None:
        return steps.assign_coords(year=years + (dates.dayofyear.values - 0.5) / 365)
    whole = distinct[counts == counts.max()]
    days = dates.days_in_month.values if dates is not None else np.ones(len(years))
    kept = np.isin(years, whole)
    weights = (
        xr.DataArray(days[kept], dims="year").coarsen(year=counts.max()).construct(year=("year", "step"))
    )
    blocks = steps.isel(year=kept).coarsen(year=counts.max()).construct(year=("year", "step"))
    return ((blocks * weights).sum("step", skipna=False) / weights.sum("step")).assign_coords(year=whole)


def _label(field: xr.DataArray, lead: str = "") -> str:
    name = str(field.name)
    words = variable_name(name)
    words = field.attrs.get("long_name", name.replace("_", " ")) if words == name else words
    if "anomaly" in field.attrs and not lead and "anomaly" not in words:
        words += " anomaly"
    return with_units(
        f"{lead} {words[0].lower()}{words[1:]}" if lead else words, field.attrs.get("units", "")
    )


def _scenarios(field: xr.DataArray) -> Iterator[tuple[str, xr.DataArray]]:
    if "simulation" not in field.dims:
        yield (
            "",
            field.expand_dims("simulation")
            if "simulation" in field.coords
            else field.expand_dims(simulation=[""]),
        )
        return
    labels = field["scenario"] if "scenario" in field.coords else field["simulation"]
    names = np.broadcast_to(labels.values.astype(str), field.sizes["simulation"])
    for name in dict.fromkeys(names):
        yield name, field.isel(simulation=names == name)


def _ensemble_mean(runs: xr.DataArray) -> xr.DataArray:
    if "model" not in runs.coords or runs["model"].dims != ("simulation",):
        return runs.mean("simulation")
    _, model, members = np.unique(runs["model"].values, return_inverse=True, return_counts=True)
    return runs.weighted(xr.DataArray(1 / members[model], dims="simulation")).mean("simulation")


def _slices(field: xr.DataArray, kept: Sequence[Any]) -> Iterator[tuple[str, xr.DataArray]]:
    """`field` at each place along the dimensions that are not `kept`, with that place in words."""
    dims = [dim for dim in field.dims if dim not in kept]
    for place in product(*(range(field.sizes[dim]) for dim in dims)):
        part = field.isel(dict(zip(dims, place, strict=True)))
        words = (
            str(part[dim].values) if dim in part.coords else f"{dim} {index + 1}"
            for dim, index in zip(dims, place, strict=True)
        )
        yield ", ".join(words), part


def _area_mean(field: xr.DataArray) -> xr.DataArray:
    space = [dim for dim in field["area"].dims if dim in field.dims] if "area" in field.coords else []
    if space == ["region"] and field.sizes["region"] <= _FEW_REGIONS:
        return field
    if space:
        return field.weighted(field["area"].fillna(0).compute()).mean(space, keep_attrs=True)
    return field


def _series(data: xr.Dataset, names: Sequence[str]) -> Figure:
    def panels(name: str) -> Iterator[tuple[str, xr.DataArray]]:
        means = _area_mean(data[name].astype(float)).compute()
        for place, part in _slices(_by_year(means), ("simulation", "year")):
            yield place or ("Area mean" if means.size < data[name].size else ""), part

    shown = list(islice(((name, *panel) for name in names for panel in panels(name)), _MOST_PANELS))
    errors = {name: dict(panels(name + _ERROR)) for name in names if name + _ERROR in data}
    figure, axes = grid_figure(len(shown), 2, 3.4 if len(shown) == 1 else 2.8)
    for ax, (name, place, series) in zip(axes, shown, strict=True):
        bands = dict(_scenarios(errors[name][place])) if name in errors else {}
        by_scenario = dict(_scenarios(series))
        for runs, (scenario, colour) in zip(
            by_scenario.values(), scenario_colours(by_scenario).items(), strict=True
        ):
            lines, mean = runs.transpose("year", "simulation").values, _ensemble_mean(runs)
            # The mean would jump where a run that is warmer than the rest begins or ends.
            present = np.isfinite(lines).sum(1)
            mean = mean.where(present == present.max())
            if lines.shape[1] > 1:
                picked = np.unique(np.linspace(0, lines.shape[1] - 1, _MOST_LINES).round().astype(int))
                ax.plot(runs["year"], lines[:, picked], color=colour, linewidth=0.4, alpha=0.35)
            if bands:
                error = _ensemble_mean(bands[scenario])
                ax.fill_between(
                    runs["year"], mean - error, mean + error, color=colour, alpha=0.2, linewidth=0
                )
            marker = "o" if 0 < int(mean.count()) < 3 else ""
            ax.plot(runs["year"], mean, marker=marker, color=colour, label=scenario, zorder=3)
        ax.set(title=place, xlabel="Year", ylabel=_label(data[name]))
        ax.locator_params(axis="x", nbins=6, integer=True)
    return add_legend(figure, axes)


def _maps(data: xr.Dataset, names: Sequence[str], outlines: Mapping[str, Any] | None, change: bool) -> Figure:
    def panels(name: str) -> Iterator[MapPanel]:
        field = data[name]
        for scenario, runs in _scenarios(field.astype(float)):
            mean, period = _over_time(runs, change) if _time_dim(field) else (runs, "")
            label = _label(field, f"Change from {period.rpartition(' minus ')[2]} in" if change else "")
            for place, part in _slices(_ensemble_mean(mean).compute(), data["area"].dims):
                signed = change or "anomaly" in field.attrs or part.min() < 0
                units = field.attrs.get("units", "")
                colours = change_colours(name) if signed else amount_colours(name, units)
                yield MapPanel(part, ", ".join(filter(None, (scenario, place, period))), label, colours)

    shown = [list(islice(panels(name), max(1, _MOST_PANELS // len(names)))) for name in names[:_MOST_PANELS]]
    return map_figure(
        [panel for row in shown for panel in row], data, outlines, 3 if len(shown[0]) % 3 == 0 else 2
    )


def _over_time(runs: xr.DataArray, change: bool) -> tuple[xr.DataArray, str]:
    """Each run's mean map, or its late mean minus its early one, and the years in words."""
    annual = _by_year(runs).compute()
    present = annual.notnull().any(set(annual.dims) - {"simulation", "year"}).sum("simulation")
    annual = annual.isel(year=(present == present.max()).values)
    years = annual["year"].values.astype(int)
    if not years.size:
        return annual.mean("year"), ""
    if not change:
        return annual.mean("year"), _span(years)
    count = max(1, min(_COMPARED_YEARS, len(years) // 2))
    late, early = annual.isel(year=slice(-count, None)), annual.isel(year=slice(count))
    return late.mean("year") - early.mean("year"), f"{_span(years[-count:])} minus {_span(years[:count])}"


def _span(years: np.ndarray) -> str:
    return f"{years[0]}–{years[-1]}" if years[-1] > years[0] else str(years[0])


def _values(data: xr.Dataset, names: Sequence[str]) -> Figure:
    names = names[:_MOST_PANELS]
    rows = max(min(data[name].size, _MOST_BARS) for name in names)
    figure, axes = grid_figure(len(names), 2, 1.4 + 0.16 * rows)
    for ax, name in zip(axes, names, strict=True):
        field = data[name].astype(float).compute()
        if field.size > _MOST_BARS:
            ax.hist(field.values[np.isfinite(field.values)], 30, color=COLOURS[5])
            ax.set(xlabel=_label(data[name]), ylabel="Count")
            continue
        places = [place for place, _ in _slices(field, ())]
        ax.plot(field.values.ravel(), range(len(places)), "o", markersize=4)
        ax.set_yticks(range(len(places)), places)
        ax.set(xlabel=_label(data[name]), ylim=(len(places) - 0.5, -0.5))
    return figure
