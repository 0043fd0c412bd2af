"""Cells, with their areas, from latitudes and longitudes or from the names of regions."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere import areas
from climsignal.sphere.cells import Cells, unit_vectors

_LAT = {"units": "degrees_north", "standard_name": "latitude"}
_LON = {"units": "degrees_east", "standard_name": "longitude"}
_AREA = {"units": "m2"}
# The IPCC AR6 reference regions, for tables that give only their acronyms. The figures are those of
# `region_cells` and `land_fraction` for the version 4 corners that the IPCC Atlas publishes (Iturbide et al.
# 2020, doi:10.5194/essd-12-2959-2020; CC BY 4.0).
# Latitude and longitude of the centre, area in millions of km², and the share of that which is land.
# No share is quite 0 or 1, so that a region with a value always has some weight.
AR6_REGIONS: dict[str, tuple[float, float, float, float]] = {
    "GIC": (71.9, -37.8, 4.739, 0.4894),
    "NWN": (63.6, -132.7, 7.464, 0.7216),
    "NEN": (62.4, -79.5, 7.621, 0.5947),
    "WNA": (42.3, -115.6, 3.134, 0.8677),
    "CNA": (39.2, -96.8, 2.929, 0.9396),
    "ENA": (39.4, -77.4, 5.681, 0.5940),
    "NCA": (26.5, -105.5, 3.167, 0.6318),
    "SCA": (13.9, -88.6, 3.865, 0.2575),
    "CAR": (18.6, -72.3, 3.042, 0.0775),
    "NWS": (-2.6, -77.1, 3.134, 0.6600),
    "NSA": (1.8, -61.2, 5.276, 0.8351),
    "NES": (-9.9, -42.0, 3.877, 0.6994),
    "SAM": (-13.8, -60.5, 2.997, 0.9999),
    "SWS": (-30.1, -72.7, 2.618, 0.3987),
    "SES": (-28.7, -55.4, 5.030, 0.7547),
    "SSA": (-48.7, -65.9, 2.523, 0.3029),
    "NEU": (62.9, 10.0, 4.974, 0.4142),
    "WCE": (51.1, 19.8, 3.779, 0.8863),
    "EEU": (54.4, 50.0, 2.822, 0.9998),
    "MED": (38.2, 15.0, 7.336, 0.5634),
    "SAH": (22.9, 8.9, 10.054, 0.8953),
    "WAF": (9.2, -2.2, 4.346, 0.7147),
    "CAF": (1.4, 18.4, 5.127, 0.9099),
    "NEAF": (8.5, 39.2, 3.586, 0.8521),
    "SEAF": (-3.9, 36.7, 2.953, 0.7106),
    "WSAF": (-22.7, 16.5, 4.988, 0.5854),
    "ESAF": (-20.3, 32.8, 4.107, 0.6967),
    "MDG": (-19.7, 46.9, 2.297, 0.2592),
    "RAR": (75.3, 114.6, 7.344, 0.6119),
    "WSB": (54.6, 75.0, 4.234, 0.9999),
    "ESB": (54.8, 110.0, 5.645, 0.9999),
    "RFE": (56.5, 148.9, 5.149, 0.5221),
    "WCA": (36.9, 57.4, 5.576, 0.9758),
    "ECA": (41.6, 93.7, 2.790, 0.9999),
    "TIB": (32.5, 87.5, 2.346, 0.9999),
    "EAS": (32.6, 121.1, 9.470, 0.5372),
    "ARP": (22.2, 47.1, 3.410, 0.8083),
    "SAS": (22.0, 79.8, 5.280, 0.7944),
    "SEA": (3.5, 116.1, 16.141, 0.2586),
    "NAU": (-15.4, 132.5, 5.368, 0.3041),
    "CAU": (-25.5, 128.1, 4.058, 0.8750),
    "EAU": (-27.7, 150.5, 1.600, 0.6301),
    "SAU": (-38.0, 134.1, 5.124, 0.2987),
    "NZ": (-39.8, 167.5, 4.712, 0.0563),
    "EAN": (-81.4, 82.6, 15.326, 0.7196),
    "WAN": (-77.9, -107.1, 5.290, 0.5271),
    "ARO": (88.9, 128.1, 6.292, 0.0126),
    "NPO": (31.2, -167.5, 51.680, 0.0008),
    "EPO": (-1.3, -151.5, 28.940, 0.0033),
    "SPO": (-34.7, -136.2, 53.308, 0.0012),
    "NAO": (33.1, -39.3, 24.508, 0.0007),
    "EAO": (-1.3, -19.3, 9.291, 0.0003),
    "SAO": (-30.0, -20.1, 19.529, 0.0001),
    "ARS": (13.7, 63.7, 3.201, 0.0012),
    "BOB": (12.4, 87.7, 1.507, 0.0310),
    "EIO": (-1.7, 70.2, 9.547, 0.0021),
    "SIO": (-24.7, 78.0, 18.558, 0.0003),
    "SOO": (-74.1, 57.9, 51.413, 0.0005),
}


def check_places(lat: np.ndarray, lon: np.ndarray, path: Path) -> None:
    if not lat.size or not lon.size:
        raise InputError(
            f"{path} has no cells. Check the selection that made it; latitudes may run southward."
        )
    if not (np.nanmax(np.abs(lat), initial=0) <= 90.01 and np.nanmax(np.abs(lon), initial=0) <= 720):
        raise InputError(
            f"{path} has latitudes up to {np.nanmax(np.abs(lat)):g} and longitudes up to "
            f"{np.nanmax(np.abs(lon)):g}. Give both in degrees, and check that they are not swapped."
        )


def rectilinear(
    lat: np.ndarray,
    lon: np.ndarray,
    path: Path,
    lat_bounds: np.ndarray | None = None,
    lon_bounds: np.ndarray | None = None,
) -> tuple[Cells, np.ndarray | None]:
    """A latitude-longitude grid in the file's order, and the cells kept if a column is there twice."""
    check_places(lat, lon, path)
    if np.isnan(lat).any() or np.isnan(lon).any() or len(np.unique(lat)) < len(lat):
        raise InputError(f"{path} has missing or repeated latitudes or longitudes. Mend its coordinates.")
    columns = np.sort(np.unique((lon % 360).round(3) % 360, return_index=True)[1])
    kept = None if len(columns) == len(lon) else (np.arange(len(lat))[:, None] * len(lon) + columns).ravel()
    rows_edges = lat_bounds if _encloses(lat_bounds, lat) else None
    column_edges = lon_bounds if kept is None and _encloses(lon_bounds, lon) else None
    arrays = (lat, lon[columns], rows_edges, column_edges)
    return _grid(*(None if item is None else item.astype(float).tobytes() for item in arrays)), kept


def _encloses(bounds: np.ndarray | None, centres: np.ndarray) -> bool:
    """Bounds may be blank, or left over from before a regridding or a flip."""
    if bounds is None or bounds.shape != (len(centres), 2):
        return False
    offsets = np.sort((bounds - centres[:, None] + 180) % 360 - 180, axis=1)
    whole_circle = np.ptp(bounds, axis=1) >= 180
    inside = (offsets[:, 0] <= 1e-3) & (offsets[:, 1] >= -1e-3) & (np.ptp(offsets, axis=1) > 0)
    return bool((inside | whole_circle).all())


def is_evenly_spaced(centres: np.ndarray) -> bool:
    steps = np.abs(np.diff(centres))
    return bool(len(steps) and steps.max() < 1.6 * steps.min())


def bounds_fit(bounds: np.ndarray, centres: np.ndarray) -> bool:
    """Whether evenly spaced cells are as wide as their spacing, which `coarsen` and `interp` undo."""
    if len(centres) < 3 or not is_evenly_spaced(centres):
        return True
    return bool(np.isclose(np.median(np.ptp(bounds, axis=1)), np.median(np.abs(np.diff(centres))), rtol=0.1))


@lru_cache(maxsize=8)
def _grid(lat: bytes, lon: bytes, lat_bounds: bytes | None, lon_bounds: bytes | None) -> Cells:
    """Takes bytes so that the hundreds of files of an archive share one grid."""
    rows, columns = np.frombuffer(lat).clip(-90, 90), np.frombuffer(lon).copy()
    row_edges = np.frombuffer(lat_bounds).reshape(-1, 2) if lat_bounds else areas.latitude_bounds(rows)
    column_edges = np.frombuffer(lon_bounds).reshape(-1, 2) if lon_bounds else areas.longitude_bounds(columns)
    coordinates = {
        "lat": ("lat", rows, _LAT),
        "lon": ("lon", columns, _LON),
        "lat_bnds": (("lat", "bnds"), row_edges.clip(-90, 90)),
        "lon_bnds": (("lon", "bnds"), column_edges.copy()),
        "area": (("lat", "lon"), areas.rectilinear_areas(row_edges, column_edges), _AREA),
    }
    return Cells(xr.Dataset(coords=coordinates))


def scattered(
    lat: np.ndarray, lon: np.ndarray, dims: Sequence[str], area: np.ndarray | None, path: Path
) -> Cells:
    """A curvilinear or unstructured grid. A cell with no position has no area."""
    placed = np.isfinite(lat) & np.isfinite(lon) & (lat > -900)
    lat, lon = np.where(placed, lat, np.nan), np.where(placed, lon, np.nan)
    check_places(lat[placed], lon[placed], path)
    if area is None and lat.ndim == 2:
        area = counted_once(areas.curvilinear_areas(lat, lon), lat, lon)
    elif area is None:
        area = np.zeros(lat.shape)
        area[placed] = _voronoi_areas(lat[placed].tobytes(), lon[placed].tobytes())
    area = np.where(placed, np.nan_to_num(area), 0)
    return Cells(
        xr.Dataset(coords={"lat": (dims, lat, _LAT), "lon": (dims, lon, _LON), "area": (dims, area, _AREA)})
    )


@lru_cache(maxsize=2)
def _voronoi_areas(lat: bytes, lon: bytes) -> np.ndarray:
    return areas.unstructured_areas(np.frombuffer(lat), np.frombuffer(lon))


def counted_once(area: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Ocean grids repeat their seam columns and their northern fold. The copies share one area."""
    places = np.nan_to_num(unit_vectors(lat, lon) * 1e6).round().astype(np.int64).reshape(-1, 3)
    _, place, copies = np.unique(places @ [2**42, 2**21, 1], return_inverse=True, return_counts=True)
    return np.where(np.abs(lat) > 89.999, area, area / copies[place].reshape(area.shape))


def named_regions(
    names: Sequence[str],
    path: Path,
    lat: np.ndarray | None = None,
    lon: np.ndarray | None = None,
    area: np.ndarray | None = None,
    labels: Mapping[str, Sequence[str]] | None = None,
) -> Cells:
    """Regions, placed and sized as the file says, or else as the IPCC reference regions of those names."""
    if len(set(names)) < len(names):
        raise InputError(f"{path} has two regions of the same name. Rename or remove one.")
    known = np.array([AR6_REGIONS.get(name.upper(), (np.nan,) * 4) for name in names], dtype=float)
    if np.isnan(known).any() and len(names) > len(AR6_REGIONS):
        known[:] = np.nan  # Countries' codes, some of which are acronyms too: CAF, MDG, SAU.
    if area is None:
        area = known[:, 2] * 1e12
        if np.isnan(area).any():
            area = np.full(len(names), areas.SPHERE_AREA_M2 / len(names))
            if len(names) > 1:
                notify(f"{path.name} gives no `area` for its regions, so they count equally in means.")
    coordinates: dict[str, Any] = {
        key: ("region", np.array(text, dtype=str)) for key, text in (labels or {}).items()
    }
    coordinates |= {
        "region": np.array(names, dtype=str),
        "lat": ("region", known[:, 0] if lat is None else lat, _LAT),
        "lon": ("region", known[:, 1] if lon is None else lon, _LON),
        "area": ("region", np.ravel(area), _AREA),
    }
    return Cells(xr.Dataset(coords=coordinates))


def nowhere(path: Path) -> Cells:
    """The single cell of a series that names no place, such as a global mean."""
    return named_regions(["all"], path, np.zeros(1), np.zeros(1))
