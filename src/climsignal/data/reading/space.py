"""Find the cells of a file: their places, edges and true areas."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from climsignal.data.reading.grids import (
    bounds_fit,
    counted_once,
    is_evenly_spaced,
    named_regions,
    rectilinear,
    scattered,
)
from climsignal.data.reading.runs import RUN_DIMS
from climsignal.data.reading.stores import attribute, is_cf_axis, is_prepared, numbers, texts
from climsignal.data.units import Conversion, conversion
from climsignal.runtime.errors import InputError
from climsignal.sphere import areas
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells

LATITUDE_NAMES = ("lat", "latitude", "lats", "nav_lat", "tlat", "clat", "xlat", "latcell", "geolat")
LONGITUDE_NAMES = (
    *("lon", "longitude", "lons", "long", "nav_lon", "tlon", "tlong", "clon", "xlong", "loncell", "geolon"),
)
REGION_NAMES = (
    *("region", "regions", "geo_region", "country", "countries", "iso3", "iso_a3", "entity", "state"),
    *("province", "continent", "basin", "catchment", "zone", "hemisphere"),
)
STATION_NAMES = ("station", "stations", "site", "location", "city", "point", "points", "cell")

_AXES = {"latitude": LATITUDE_NAMES, "longitude": LONGITUDE_NAMES}
_AREA_NAMES = ("area", "cell_area", "areacella", "areacello", "tarea", "areacell")
Places = tuple[np.ndarray, np.ndarray]

_PROJECTED_AXES = {
    "Y": (("grid_latitude", "projection_y_coordinate"), ("rlat", "y", "yc", "ygrid", "lat")),
    "X": (("grid_longitude", "projection_x_coordinate"), ("rlon", "x", "xc", "xgrid", "lon")),
}


@dataclass(frozen=True, eq=False)
class Space:
    """`dims` are the file's own. `kept` numbers the stored cells that `cells` are, or is None for all."""

    cells: Cells
    dims: tuple[str, ...]
    kept: np.ndarray | None = None


def find_spaces(dataset: xr.Dataset, time_dims: Collection[str], path: Path) -> list[Space]:
    """Every grid or set of regions that the file describes; a staggered model has several."""
    lats, lons = (_axis_variables(dataset, axis, time_dims) for axis in _AXES)
    if name := _region_labels(dataset, lats, time_dims):
        return [_stored_regions(dataset, name, lats, lons, path)]
    if not lons and (zonal := next((item for item in lats.items() if item[1].ndim == 1), None)) is not None:
        name, lat = zonal
        circle = np.array([[0.0, 360.0]])
        cells, _ = rectilinear(
            _degrees(lat, lat), np.array([180.0]), path, _edges(dataset, name, lat), circle
        )
        return [Space(cells, (str(lat.dims[0]),))]
    gathered = {
        str(name): tuple(attribute(variable, "compress").split())
        for name, variable in dataset.variables.items()
        if variable.dims == (name,) and "compress" in variable.attrs
    }
    used: list[set] = [
        *map(set, gathered.values()),
        *(set(field.dims) for field in dataset.data_vars.variables.values()),
    ]
    spaces: dict[frozenset[str], Space] = {}
    for lat_name, lat in lats.items():
        for lon_name, lon in lons.items():
            dims = tuple(dict.fromkeys(map(str, (*lat.dims, *lon.dims))))
            # The axes of a rotated grid may be called lat and lon too.
            paired = lat.dims == lon.dims or (max(lat.ndim, lon.ndim) == 1 and not _is_rotated(dataset))
            if paired and any(set(dims) <= held for held in used) and frozenset(dims) not in spaces:
                spaces[frozenset(dims)] = _space(dataset, (lat_name, lon_name), lat, lon, dims, path)
    for dims, centres, corners in _projected_grids(dataset, set(spaces), path):
        area = _stored_area(dataset, dims)
        area = areas.polygon_areas(*corners) if area is None else area
        renamed = ("y", "x") if {"lat", "lon"} & set(dims) else dims
        spaces[frozenset(dims)] = Space(scattered(*centres, renamed, area, path), dims)
    lists = [
        _scattered_back(dataset, name, dims, spaces[frozenset(dims)], path)
        for name, dims in gathered.items()
        if frozenset(dims) in spaces
    ]
    return [*lists, *spaces.values()]


def _region_labels(dataset: xr.Dataset, lats: Mapping[str, xr.Variable], time_dims: Collection[str]) -> str:
    """The variable that names regions: by its name or standard name, or as the text beside centroids."""
    for name, variable in dataset.variables.items():
        key, is_text = str(name).lower(), variable.dtype.kind in "OSUT"
        placed = any(lat.dims == variable.dims for lat in lats.values())
        named = key in REGION_NAMES or attribute(variable, "standard_name") == "region"
        # A grid may carry a `region` too: a mask, or the name of what was cut out.
        if variable.dims == (name,):
            if named or (is_text and (not lats if key in STATION_NAMES else placed)):
                return str(name)
        elif (
            is_text and variable.ndim == 1 and variable.dims[0] in set(REGION_NAMES) - set(dataset.variables)
        ):
            return str(name)
        elif named and not any(lat.ndim for lat in lats.values()):
            alone = variable.ndim == 1 and is_text and not {*time_dims, *RUN_DIMS} & set(variable.dims)
            if alone or not variable.ndim:
                return str(name)
    return ""


def _scattered_back(dataset: xr.Dataset, name: str, dims: tuple[str, ...], grid: Space, path: Path) -> Space:
    """The whole grid of a list of points that was gathered from it (CF section 8.2)."""
    points = dataset.variables[name].values.astype(int)
    slots = np.full([dataset.sizes[dim] for dim in dims], -1)
    if points.min() < 0 or points.max() >= slots.size or len(np.unique(points)) < len(points):
        raise InputError(f"{path}: {name} does not list points of its grid, each once and counted from 0.")
    slots.flat[points] = np.arange(len(points))
    kept = slots.transpose([dims.index(dim) for dim in grid.dims]).ravel()
    return Space(grid.cells, (name,), kept if grid.kept is None else kept[grid.kept])


def _axis_variables(dataset: xr.Dataset, axis: str, time_dims: Collection[str]) -> dict[str, xr.Variable]:
    """Latitudes or longitudes, the likeliest first."""
    names = _AXES[axis]
    found = {}
    for name, variable in dataset.variables.items():
        key = str(name).lower()
        if (key in names or is_cf_axis(variable, axis)) and not (
            re.search(r"bnd|bound|vert|edge", key)
            or variable.dtype.kind not in "iuf"
            or attribute(variable, "standard_name").startswith(("grid_", "projection_"))
        ):
            place = variable.isel({dim: 0 for dim in variable.dims if dim in time_dims})
            if place.ndim <= 2:
                found[names.index(key) if key in names else len(names), str(name)] = place
    return {name: found[rank, name] for rank, name in sorted(found)}


def _degrees(variable: xr.Variable, like: xr.Variable) -> np.ndarray:
    values = numbers(variable)
    return np.degrees(values) if attribute(like, "units").lower().startswith("rad") else values


def _edges(dataset: xr.Dataset, name: str, centres: xr.Variable) -> np.ndarray | None:
    """The bounds or vertices of an axis, with the corner last."""
    for candidate in (attribute(centres, "bounds"), f"{name}_bnds", f"{name}_bounds", f"vertices_{name}"):
        edges = dataset.variables.get(candidate)
        if edges is not None and set(centres.dims) < set(edges.dims):
            *others, corner = (dim for dim in edges.dims if dim not in centres.dims)
            if edges.sizes[corner] > 4 and others:
                *others, corner = corner, *others
            edges = edges.isel(dict.fromkeys(others, 0)).compute()
            return _degrees(edges.transpose(*centres.dims, corner), centres)
    return None


def _space(
    dataset: xr.Dataset,
    names: tuple[str, str],
    lat: xr.Variable,
    lon: xr.Variable,
    dims: tuple[str, ...],
    path: Path,
) -> Space:
    centres = [_degrees(axis, axis) for axis in (lat, lon)]
    edges = [_edges(dataset, name, axis) for name, axis in zip(names, (lat, lon), strict=True)]
    if lat.dims != lon.dims and len(dims) == 2 and is_prepared(dataset):
        return _prepared_grid(dataset, centres, edges, dims, path)
    if lat.dims != lon.dims or not dims:
        cells, kept = rectilinear(centres[0].ravel(), centres[1].ravel(), path, edges[0], edges[1])
        return Space(cells, dims, kept)
    area = _stored_area(dataset, dims)
    if area is None and edges[0] is not None and edges[1] is not None and edges[0].shape[-1] > 2:
        area = counted_once(areas.polygon_areas(edges[0], edges[1]), *centres)
    renamed = dims if not {"lat", "lon"} & set(dims) else ("y", "x")[-len(dims) :]
    return Space(scattered(centres[0], centres[1], renamed, area, path), dims)


def _prepared_grid(
    dataset: xr.Dataset,
    centres: list[np.ndarray],
    edges: list[np.ndarray | None],
    dims: tuple[str, ...],
    path: Path,
) -> Space:
    """An ensemble's cells keep their edges and areas through a selection, but not through a regridding."""
    lat_edges, lon_edges = (
        None if given is None or not bounds_fit(given, axis) else given
        for given, axis in zip(edges, centres, strict=True)
    )
    if lon_edges is None and centres[1].tolist() == [180]:
        lon_edges = np.array([[0.0, 360.0]])  # A DataArray of zonal means cannot hold its edges.
    cells, kept = rectilinear(centres[0], centres[1], path, lat_edges, lon_edges)
    area = _stored_area(dataset, dims)
    if area is not None and kept is None:
        regridded = all(map(is_evenly_spaced, centres)) and not np.isclose(
            area.sum(), cells.area.sum(), rtol=0.1
        )
        if not regridded:
            cells = Cells(cells.grid.assign_coords(area=cells.grid["area"].variable.copy(data=area)))
    return Space(cells, dims, kept)


def _stored_area(dataset: xr.Dataset, dims: tuple[str, ...]) -> np.ndarray | None:
    for name, variable in dataset.variables.items():
        named = str(name).lower() in _AREA_NAMES or attribute(variable, "standard_name") == "cell_area"
        if named and set(variable.dims) == set(dims):
            area = numbers(variable.compute().transpose(*dims))
            if (units := attribute(variable, "units")) and (found := conversion(units, "m2")):
                return area * found.scale
            return area * (EARTH_RADIUS_M**2 if np.nansum(area) < 4.1 * np.pi else 1.0)
    return None


def _stored_regions(
    dataset: xr.Dataset,
    dim: str,
    lats: Mapping[str, xr.Variable],
    lons: Mapping[str, xr.Variable],
    path: Path,
) -> Space:
    dims = tuple(map(str, dataset.variables[dim].dims))
    labels = {
        str(name): texts(variable)
        for name, variable in dataset.variables.items()
        if variable.dims == dims and (variable.dtype.kind in "OSUT" or name == dim) and (dims or name == dim)
    }
    # regionmask numbers its regions, and names them in `abbrevs`.
    names = labels.pop("abbrevs", labels[dim])
    labels = {name: text for name, text in labels.items() if name not in ("region", "region_label")}
    lat, lon = (
        next((numbers(v).ravel() for v in axis.values() if v.dims == dims), None) for axis in (lats, lons)
    )
    return Space(named_regions(names, path, lat, lon, _stored_area(dataset, dims), labels), dims)


def _projected_grids(
    dataset: xr.Dataset, placed: Collection[frozenset[str]], path: Path
) -> Iterator[tuple[tuple[str, str], Places, Places]]:
    """For each grid that is not yet `placed`: its dimensions, centres (y, x) and corners (y, x, 4)."""
    grids, mappings = {}, list(_mappings(dataset))
    for field in dataset.data_vars.variables.values():
        mapping = attribute(field, "grid_mapping").partition(":")[0] or "".join(mappings[:1])
        if mapping in dataset.variables:
            y, x = (_projected_axis(dataset, field, axis) for axis in _PROJECTED_AXES)
            if y and x and frozenset((y, x)) not in placed:
                grids[y, x] = mapping
    for dims, mapping in grids.items():
        yield dims, *_places(dataset, dims, mapping, path)


def _is_rotated(dataset: xr.Dataset) -> bool:
    """After regridding, a stale mapping may lie beside axes that CF's attributes mark as true."""
    return "rotated_latitude_longitude" in _mappings(dataset).values() and not any(
        item.ndim == 1 and is_cf_axis(item, "latitude") for item in dataset.variables.values()
    )


def _mappings(dataset: xr.Dataset) -> dict[str, str]:
    variables = dataset.variables.items()
    return {
        str(name): item.attrs["grid_mapping_name"]
        for name, item in variables
        if "grid_mapping_name" in item.attrs
    }


def _projected_axis(dataset: xr.Dataset, field: xr.Variable, axis: str) -> str:
    standard_names, names = _PROJECTED_AXES[axis]
    for dim in map(str, field.dims):
        coordinate = dataset.variables.get(dim)
        if coordinate is not None and (
            attribute(coordinate, "standard_name") in standard_names
            or attribute(coordinate, "axis") == axis
            or dim in names
        ):
            return dim
    return ""


def _places(dataset: xr.Dataset, dims: tuple[str, str], mapping: str, path: Path) -> tuple[Places, Places]:
    import pyproj

    try:
        crs = pyproj.CRS.from_cf(dict(dataset.variables[mapping].attrs))
        to_degrees = pyproj.Transformer.from_crs(crs, crs.source_crs or crs, always_xy=True)
    except (pyproj.exceptions.ProjError, KeyError) as cause:
        raise InputError(
            f"{path}: the grid mapping {mapping} is incomplete ({cause}). Add the latitudes and longitudes."
        ) from cause
    y, x = (
        numbers(axis) * (conversion(attribute(axis, "units") or "m", "m") or Conversion(1.0)).scale
        for axis in (dataset.variables[dim] for dim in dims)
    )

    def placed(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        lon, lat = to_degrees.transform(*np.meshgrid(columns, rows))
        return np.where(np.isfinite([lat, lon]), [lat, lon], np.nan)

    lat, lon = placed(y, x)
    edges = placed(_between(y), _between(x))
    corners = np.stack([edges[:, :-1, :-1], edges[:, :-1, 1:], edges[:, 1:, 1:], edges[:, 1:, :-1]], axis=-1)
    return (lat, lon), (corners[0], corners[1])


def _between(centres: np.ndarray) -> np.ndarray:
    """Halfway between centres, and as far again at each end."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (extended[:-1] + extended[1:]) / 2
