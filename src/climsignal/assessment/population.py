"""Where people live, from a map of counts or of density."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import cf_xarray  # noqa: F401  Registers the accessor `cf`.
import numpy as np
import shapely
import xarray as xr
from scipy import sparse

from climsignal.data.assumptions import assumed, how_to_assume
from climsignal.data.preparing import land_fraction
from climsignal.data.units import conversion
from climsignal.runtime.errors import InputError
from climsignal.sphere.areas import latitude_bounds, longitude_bounds
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells, regular_grid
from climsignal.sphere.overlap import overlap_shares
from climsignal.sphere.regions import region_weights

_MOST_ROWS = 720
_MOST_PEOPLE = 3e10
_COUNTS = re.compile(
    r"1|(number of |thousands? (of )?|millions? (of )?)?(people|persons?|inhabitants|counts?)", re.IGNORECASE
)
# Nobody lives in Antarctica, which most maps leave out.
_INHABITED_FROM = -60


def read_population(path: Path) -> xr.Dataset:
    try:
        data = xr.open_dataset(path, chunks={}, decode_cf=False)
    except (OSError, ValueError) as cause:
        raise InputError(
            f"Cannot read {path} as NetCDF. Give a map of people on latitudes and longitudes."
        ) from cause
    for name, variable in data.variables.items():
        for key, value in assumed(path, str(name)).items():
            variable.attrs[key] = (
                float(value) if key in ("_FillValue", "missing_value", "valid_max") else value
            )
    return xr.decode_cf(data, decode_times=False)


@dataclass(frozen=True, eq=False)
class Population:
    """People stay on their own finer grid until an outline has chosen among them."""

    cells: Cells
    people: np.ndarray
    shares: sparse.csr_array
    """(this map's cell, model's cell): the share of each that lies in the other."""
    mapped: np.ndarray
    """(cell,): whether it lies within the rows and the columns that have any value."""

    @classmethod
    def on(cls, model_cells: Cells, data: xr.Dataset | xr.DataArray) -> Self:
        field = _one_map(data.to_dataset(name="population") if isinstance(data, xr.DataArray) else data)
        field = _without_fill(field)
        is_density = _is_density(field)
        known, field = field.notnull(), field.fillna(0)
        if (factor := -(-field.sizes["lat"] // _MOST_ROWS)) > 1:
            field = field.coarsen(lat=factor, lon=factor, boundary="trim").mean()
            known = known.coarsen(lat=factor, lon=factor, boundary="trim").any()
        cells = Cells(
            xr.Dataset(coords={"lat": field["lat"], "lon": field["lon"], "area": (field.dims, _areas(field))})
        )
        people = field.values.ravel() * (cells.area if is_density else 1)
        if not people.any():
            raise InputError(f"{field.name} holds no people. Give a map of their number or density.")
        return cls(
            cells,
            people,
            overlap_shares(model_cells, cells),
            (known.any("lon") & known.any("lat")).values.ravel(),
        )

    def inside(self, outline: shapely.Geometry | None) -> np.ndarray:
        """In proportion to the people of each of the model's cells who live within `outline`."""
        share = 1 if outline is None else (region_weights(self.cells, outline) / self._inhabited).clip(max=1)
        return self.shares.T @ (self.people * share)

    def cover(self, outline: shapely.Geometry | None) -> float:
        """The share of the land within `outline`, or of all land, that the map reaches."""
        globe, land, reached = self._reach
        if reached @ land > 0.999 * land.sum():
            return 1.0
        if outline is None:
            return float(reached @ land / land.sum())
        shapely.prepare(outline)
        lon = (globe.lon + 180) % 360 - 180
        inside = land * shapely.intersects_xy(outline, lon, globe.lat)
        return float(reached @ inside / inside.sum()) if inside.any() else 1.0

    @cached_property
    def _reach(self) -> tuple[Cells, np.ndarray, np.ndarray]:
        """A global grid, the land of each of its cells, and the share of each that the map reaches."""
        globe = Cells(regular_grid(180, 360))
        land = globe.area * land_fraction(globe) * (globe.lat > _INHABITED_FROM)
        reached = overlap_shares(globe, self.cells).T @ (self.cells.area * self.mapped) / globe.area
        return globe, land, reached.clip(max=1)

    @cached_property
    def _inhabited(self) -> np.ndarray:
        """A coastal cell's people all live on its land, so an outline that holds the land holds them all."""
        land = land_fraction(self.cells)
        return self.cells.area * np.where(land > 0, land, 1)


def _areas(field: xr.DataArray) -> np.ndarray:
    lat, lon = latitude_bounds(field["lat"].values), longitude_bounds(field["lon"].values)
    return np.abs(EARTH_RADIUS_M**2 * np.outer(np.diff(np.sin(np.radians(lat))), np.radians(np.diff(lon))))


def _without_fill(field: xr.DataArray) -> xr.DataArray:
    """NaN for what cannot be people. A value that might be, yet looks like a fill value, is refused."""
    most = np.atleast_1d(field.attrs.get("valid_range", field.attrs.get("valid_max", _MOST_PEOPLE)))[-1]
    is_packed = "scale_factor" in field.encoding or isinstance(most, str)
    field = field.where((field >= 0) & (field <= (_MOST_PEOPLE if is_packed else most))).astype(float)
    # A fill value is the greatest or, where cities outnumber it, the commonest.
    sample = field[:: 1 + len(field) // _MOST_ROWS, :: 1 + len(field) // _MOST_ROWS].values
    values, counts = np.unique(sample[sample > 0], return_counts=True)
    for value in filter(_is_like_fill, [float(field.max()), *values[counts > 0.01 * sample.size]]):
        if (count := int((field == value).sum())) > 2:
            raise InputError(
                f"{field.name} is {value:.10g} in {count:,} cells, which looks like a fill value. Declare "
                f"it, in the file or with {how_to_assume(f'{field.name}:_FillValue={value:.10g}')}."
            )
    return field


def _is_like_fill(value: float) -> bool:
    """All nines, a round billion or more, or the most that some bits hold."""
    if not value >= 255:
        return False
    digits, bits = f"{value:.0f}", np.log2(value + 1)
    is_round = not digits[1:].strip("0") and value >= 1e9
    return not digits.strip("9") or is_round or bool(abs(bits - round(bits)) < 1e-6)


def _is_density(field: xr.DataArray) -> bool:
    """As its units or its name declare. Undeclared, it is counts if it would be too many as a density."""
    units = str(field.attrs.get("units", "")).strip()
    if units and not _COUNTS.fullmatch(units) and conversion(units, "km-2"):
        return True
    described = (
        f"{field.name} {units} {field.attrs.get('long_name', '')} {field.attrs.get('standard_name', '')}"
    )
    if re.search(r"densit|per (square|sq|km)", described, re.IGNORECASE):
        return True
    as_density = float((field.sum("lon") * _areas(field)[:, 0]).sum()) / 1e6
    if (
        _COUNTS.fullmatch(units)
        or re.search("count|per (grid )?cell", described, re.IGNORECASE)
        or as_density > _MOST_PEOPLE
    ):
        return False
    raise InputError(
        f"Nothing says whether {field.name} counts the people of each cell or is their density. Give it "
        "units, in the file or with "
        f"{how_to_assume(f'{field.name}:units=people', f'{field.name}:units=km-2')}."
    )


def _one_map(data: xr.Dataset) -> xr.DataArray:
    axes = data.cf.guess_coord_axis().cf.coordinates
    lat, lon = (
        next((name for name in axes.get(key, ()) if name in data.dims), None)
        for key in ("latitude", "longitude")
    )
    # As rioxarray saves a GeoTIFF.
    if any(v.attrs.get("grid_mapping_name") == "latitude_longitude" for v in data.variables.values()):
        lat, lon = lat or "y", lon or "x"
    maps = [field for field in data.data_vars.values() if {lat, lon} <= set(field.dims)]
    maps = [field for field in maps if "pop" in str(field.name).lower()] or maps
    if len(maps) != 1 or maps[0].squeeze().ndim != 2:
        held = "; ".join(f"{field.name} on {', '.join(map(str, field.dims))}" for field in maps) or "none"
        raise InputError(
            f"This must hold one map of people on latitudes and longitudes, and has: {held}. "
            "Save the variable and the year that you want in a file of their own."
        )
    return maps[0].squeeze(drop=True).rename({lat: "lat", lon: "lon"}).transpose("lat", "lon")
