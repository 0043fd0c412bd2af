"""A study's maps. Dots mark where a result is not clear, as on every map of climsignal."""

import numpy as np
import shapely
import xarray as xr
from matplotlib.figure import Figure

from climsignal.report.assessment.estimates import effect_axis
from climsignal.report.assessment.wording import LEAST_PASSING, other_names, shares_at_levels
from climsignal.report.maps import Atlas, MapPanel
from climsignal.report.names import with_units
from climsignal.sphere.cells import Cells

_COLUMNS = 3
_GREATEST_RATIO = 4.0  # As a power of two.


def _change_colours(quantity: str) -> str:
    return "wetness" if quantity in ("precipitation", "dryness") else "change"


def _reference_first(results: xr.Dataset) -> list[str]:
    return [results.attrs["reference"], *other_names(results)]


def _two_rows(atlas: Atlas, first: list[MapPanel], second: list[MapPanel]) -> Figure:
    """Every pathway, then each but the reference set against it."""
    return atlas.figure([*first, *second], _COLUMNS if len(first) <= _COLUMNS else 2 + len(first) % 2)


def change_figure(results: xr.Dataset, field: str, atlas: Atlas) -> Figure:
    chosen = results[[name for name in results if "field" in results[name].dims]].sel(field=field)
    units, colours = chosen["field_units"].item(), _change_colours(chosen["field_quantity"].item())
    changes, harms = [], []
    for name in _reference_first(results):
        result = chosen.sel(pathway=name)
        split = (
            result["change_agreement"] < results.attrs["agreement"] - 1e-6
            if "change_agreement" in result
            else None
        )
        changes.append(
            MapPanel(
                result["change"],
                name,
                with_units(f"Change from {results.attrs['base']}", units),
                colours,
                stipple=split,
            )
        )
        if name != results.attrs["reference"]:
            label, unclear = (
                with_units(f"− nearer to {results.attrs['base']}, + further from it", units),
                ~result["harm_is_clear"] & result["harm"].notnull(),
            )
            harms.append(MapPanel(result["harm"], f"{name} against the reference", label, stipple=unclear))
    return _two_rows(atlas, changes, harms)


def goal_figure(results: xr.Dataset, goal: str, atlas: Atlas) -> Figure:
    chosen = results[["cell_chance", "cell_risk_ratio", "cell_risk_is_clear"]].sel(goal=goal)
    chances, ratios = [], []
    for name in _reference_first(results):
        result = chosen.sel(pathway=name)
        chances.append(
            MapPanel(100 * result["cell_chance"], name, "Chance of failure (%)", "amount", (0, 100))
        )
        if name != results.attrs["reference"]:
            judged = result["cell_chance"].notnull()
            powers = np.log2(
                result["cell_risk_ratio"].fillna(1).clip(2**-_GREATEST_RATIO, 2**_GREATEST_RATIO)
            )
            label, limits = "Risk ratio, as a power of 2", (-_GREATEST_RATIO, _GREATEST_RATIO)
            unclear = ~result["cell_risk_is_clear"] & judged
            ratios.append(
                MapPanel(
                    np.where(judged, powers, np.nan),
                    f"{name} against the reference",
                    label,
                    "change",
                    limits,
                    unclear,
                )
            )
    return _two_rows(atlas, chances, ratios)


def has_region_map(goal: xr.Dataset) -> bool:
    """Latitude bands read better as a chart."""
    if not all(goal["place_outline"].values):
        return False
    west, _, east, _ = shapely.bounds(shapely.from_wkt(goal["place_outline"].values)).T
    return bool((east - west < 359).any())


def region_figure(goal: xr.Dataset) -> Figure:
    outlines = shapely.from_wkt(goal["place_outline"].values)
    lon, lat = shapely.get_coordinates(shapely.centroid(shapely.envelope(outlines))).T
    place = {"lat": lat, "lon": lon, "area": shapely.area(outlines), "region": goal["place_name"].values}
    cells = Cells(xr.Dataset(coords={name: ("region", values) for name, values in place.items()}))
    is_change = goal["region_effect_kind"].item() in ("change", "trend")
    colours = _change_colours(goal["goal_quantity"].item()) if is_change else "amount"
    effects, differences = [], []
    for name in _reference_first(goal):
        result = goal.sel(pathway=name)
        effects.append(
            MapPanel(result["place_effect"].values.round(4), name, effect_axis(goal, "region_"), colours)
        )
        if name != goal.attrs["reference"]:
            unclear = ~(
                (result["place_effect_difference_low"] > 0) | (result["place_effect_difference_high"] < 0)
            )
            label = with_units(
                "Difference",
                "points" if goal["region_effect_kind"] == "share" else goal["region_effect_units"].item(),
            )
            differences.append(
                MapPanel(
                    result["place_effect_difference"].values,
                    f"{name} minus the reference",
                    label,
                    colours if is_change else "change",
                    stipple=unclear.values,
                )
            )
    return _two_rows(
        Atlas(cells, dict(zip(place["region"].tolist(), outlines, strict=True))), effects, differences
    )


def shown_levels(results: xr.Dataset) -> np.ndarray:
    """Those that enough of the reference's members pass."""
    return results["level"].values[
        shares_at_levels(results).sel(pathway=results.attrs["reference"]) >= LEAST_PASSING
    ]


def level_figure(results: xr.Dataset, atlas: Atlas, fields: list[str]) -> Figure:
    levels, panels = shown_levels(results), []
    for field in fields:
        result = results[["level_change", "field_units", "field_quantity"]].sel(
            pathway=results.attrs["reference"], field=field
        )
        label, colours = (
            with_units(f"Change in {field} from {results.attrs['base']}", result["field_units"].item()),
            _change_colours(result["field_quantity"].item()),
        )
        panels += [
            MapPanel(result["level_change"].sel(level=level), f"At {level:g} K", label, colours)
            for level in levels
        ]
    return atlas.figure(panels, min(len(levels), 4) if len(levels) > 1 else _COLUMNS)


def _dated(results: xr.Dataset) -> xr.Dataset:
    """The maps on the indicator's cells, under the usual names."""
    dated = results[[name for name in results.variables if str(name).startswith("dated_")]]
    return dated.rename({name: str(name).removeprefix("dated_") for name in {*dated.variables, *dated.dims}})


def attribution_figure(results: xr.Dataset) -> Figure:
    dated, label = _dated(results), "Shift of the date (years per million km²)"
    shifts = dated["shift"].dropna("pathway", how="all")
    panels = [MapPanel(shifts.sel(pathway=name), name, label) for name in shifts["pathway"].values]
    return Atlas(dated).figure(panels, _COLUMNS)


def unexplained_figure(results: xr.Dataset) -> Figure:
    dated, panels = _dated(results), []
    for field in dated["field"].values:
        result = dated.sel(field=field)
        label, colours = (
            with_units(f"Difference in {field}", result["field_units"].item()),
            _change_colours(result["field_quantity"].item()),
        )
        for name, year in results["looks_like"].sel(quantile=0.5).to_series().dropna().items():
            panels.append(
                MapPanel(result["unexplained"].sel(pathway=name), f"{name} minus {year:.0f}", label, colours)
            )
    return Atlas(dated).figure(panels, min(results.sizes["pathway"], _COLUMNS))
