"""Regions as outlines in longitude and latitude, and how much of each cell lies inside them."""

from collections.abc import Mapping

import numpy as np
import shapely
import xarray as xr
from shapely.affinity import translate

from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells, unit_vectors
from climsignal.sphere.overlap import has_named_regions, is_rectilinear, points_in_cells, rectilinear_edges

# Sides are straight in longitude and latitude, so they curve on the equal-area plane.
_LONGEST_SIDE_DEGREES = 0.25


def box(south: float, north: float, west: float, east: float) -> shapely.Geometry:
    """The outline of a box in latitude and longitude.

    Parameters
    ----------
    south, north
        In degrees north.
    west, east
        In degrees east, in either range. The box runs east from `west`, so 160 to -150 spans 50°.
    """
    if not -90 <= south < north <= 90:
        raise InputError(
            f"A box cannot run from latitude {south:g} to {north:g}. "
            "Give south before north, each from -90 to 90."
        )
    if not (-360 <= west <= 360 and -360 <= east <= 360) or west == east:
        raise InputError(
            f"A box cannot run from longitude {west:g} to {east:g}. "
            "Give west before east, each from -180 to 360; 0 to 360 is the whole circle."
        )
    return wrapped(shapely.box(west, south, west + ((east - west) % 360 or 360), north))


def wrapped(outline: shapely.Geometry) -> shapely.Geometry:
    """The same region within longitudes -180 to 180, cut at the dateline where it crosses."""
    west, _, east, _ = outline.bounds
    if west >= -180 and east <= 180:
        return outline
    world = shapely.box(-180, -90, 180, 90)
    pieces = shapely.get_parts([translate(outline, turn) & world for turn in range(-720, 721, 360)])
    return shapely.union_all(pieces[shapely.area(pieces) > 0])


def region_weights(cells: Cells, geometry: shapely.Geometry) -> np.ndarray:
    """The area of each cell that lies inside `geometry`, (cell,), in m².

    On a latitude-longitude grid the overlap is exact. A curvilinear or unstructured cell is sampled
    at 25 points. A named region, whose outline is unknown, counts whole if its centre is inside.
    """
    geometry = wrapped(geometry)
    if is_rectilinear(cells):
        return cells.area * _shares_inside(*rectilinear_edges(cells), geometry).ravel()
    lat, lon = points_in_cells(cells, across=1 if has_named_regions(cells) else 5)
    return np.nan_to_num(cells.area) * shapely.intersects_xy(geometry, lon, lat).mean(axis=1)


def _shares_inside(rows: np.ndarray, columns: np.ndarray, geometry: shapely.Geometry) -> np.ndarray:
    flat = _equal_area(geometry)
    shapely.prepare(flat)
    west, south, east, north = flat.bounds
    shares = np.zeros((len(rows), len(columns)))
    for turn in range(-720, 721, 360):
        turned = columns + turn
        row = np.flatnonzero((rows[:, 1] > south) & (rows[:, 0] < north) & (rows[:, 1] > rows[:, 0]))[:, None]
        column = np.flatnonzero((turned[:, 1] > west) & (turned[:, 0] < east))
        tiles = shapely.box(turned[column, 0], rows[row, 0], turned[column, 1], rows[row, 1])
        inside = shapely.contains(flat, tiles).astype(float)
        cut = shapely.intersects(flat, tiles) & (inside == 0)
        inside[cut] = shapely.area(shapely.intersection(tiles[cut], flat)) / shapely.area(tiles[cut])
        shares[row, column] += inside
    return np.where(shares > 1e-9, shares, 0)


def _equal_area(geometry: shapely.Geometry) -> shapely.Geometry:
    """`geometry` on the plane of longitude and sine of latitude, where area is true."""
    smooth = shapely.segmentize(geometry, _LONGEST_SIDE_DEGREES)
    flat = shapely.transform(smooth, lambda xy: np.column_stack([xy[:, 0], np.sin(np.radians(xy[:, 1]))]))
    return shapely.make_valid(flat)


def outline_area(geometry: shapely.Geometry) -> float:
    """The area inside `geometry`, in m²."""
    return float(np.radians(_equal_area(wrapped(geometry)).area) * EARTH_RADIUS_M**2)


def region_cells(outlines: Mapping[str, shapely.Geometry]) -> Cells:
    """Named regions as cells, each with the area and the centroid of its outline."""
    x, y, z = np.transpose([_centroid(geometry) for geometry in outlines.values()])
    coordinates = {
        "region": ("region", np.array(list(outlines), dtype=str)),
        "lat": ("region", np.degrees(np.arctan2(z, np.hypot(x, y))), {"units": "degrees_north"}),
        "lon": ("region", np.degrees(np.arctan2(y, x)), {"units": "degrees_east"}),
        "area": ("region", [outline_area(geometry) for geometry in outlines.values()], {"units": "m2"}),
    }
    return Cells(xr.Dataset(coords=coordinates))


def _centroid(geometry: shapely.Geometry) -> np.ndarray:
    """A vector towards the centre, summed over tiles so that the dateline and the poles do no harm."""
    west, south = np.meshgrid(np.arange(-180, 180, 10), np.arange(-90, 90, 10))
    tiles = shapely.box(west, south, west + 10, south + 10).ravel()
    pieces = shapely.intersection(tiles, wrapped(geometry))
    pieces = pieces[shapely.area(pieces) > 0]
    lon, lat = shapely.get_coordinates(shapely.centroid(pieces)).T
    weights = shapely.area(pieces) * np.cos(np.radians(lat))
    centre = weights @ unit_vectors(lat, lon)
    # The whole globe, or a belt round the equator, has no centre.
    return centre if np.linalg.norm(centre) > 1e-9 * weights.sum() else np.array([1.0, 0.0, 0.0])
