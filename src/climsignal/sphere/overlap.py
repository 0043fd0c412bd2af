"""How much area the cells of one grid share with those of a latitude-longitude grid."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from climsignal.sphere.areas import SPHERE_AREA_M2, latitude_bounds, longitude_bounds, longitude_spans
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells, unit_vectors

_SAMPLES_ACROSS_A_CELL = 4
_MOST_SAMPLES_ACROSS_A_TARGET = 256
_BALANCING_ROUNDS = 200


def is_rectilinear(cells: Cells) -> bool:
    return cells.dims == ("lat", "lon")


def has_named_regions(cells: Cells) -> bool:
    return cells.dims == ("region",)


def covers_globe(cells: Cells) -> bool:
    return bool(abs(np.nansum(cells.area) / SPHERE_AREA_M2 - 1) < 0.01)


def rectilinear_edges(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """(lat, 2) rising sines of latitude and (lon, 2) rising longitudes: axes on which area is plain."""
    grid = cells.grid
    lat = grid["lat_bnds"].values if "lat_bnds" in grid.coords else latitude_bounds(grid["lat"].values)
    lon = grid["lon_bnds"].values if "lon_bnds" in grid.coords else longitude_bounds(grid["lon"].values)
    return np.sort(np.sin(np.radians(lat.astype(float).clip(-90, 90))), axis=1), longitude_spans(lon)


def shares_along_axes(source: Cells, target: Cells) -> tuple[sparse.csr_array, sparse.csr_array]:
    """For two latitude-longitude grids, the share of each target row, and column, in each source one."""
    (source_rows, source_columns), (rows, columns) = rectilinear_edges(source), rectilinear_edges(target)
    column_shares = sum(_interval_shares(source_columns + turn, columns) for turn in range(-720, 721, 360))
    return sparse.csr_array(_interval_shares(source_rows, rows)), sparse.csr_array(column_shares)


def _interval_shares(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    shared = np.minimum(target[:, 1:], source[:, 1]) - np.maximum(target[:, :1], source[:, 0])
    shares = shared / np.ptp(target, axis=1, keepdims=True).clip(min=1e-300)
    return np.where(shares > 1e-9, shares, 0)


def overlap_shares(source: Cells, target: Cells) -> sparse.csr_array:
    """The share of each target cell that lies in each source cell, (target, source).

    `target` is a latitude-longitude grid. A row sums to one where the source covers that cell. This
    is exact for a latitude-longitude source; any other is sampled, then scaled to its true areas.
    """
    if is_rectilinear(source):
        return sparse.kron(*shares_along_axes(source, target), format="csr")
    shared = _sampled_overlaps(source, target)
    if covers_globe(target):
        shared = _scale_columns(shared, source.area)
        if covers_globe(source):
            shared = _balance(shared, target.area, source.area)
    return sparse.csr_array(sparse.diags_array(1 / target.area) @ shared)


def _sampled_overlaps(source: Cells, target: Cells) -> sparse.csr_array:
    """Shared areas in m², by cutting target cells into pieces and giving each to the nearest source cell."""
    placed = np.flatnonzero(np.isfinite(source.positions).all(axis=1) & (source.area > 0))
    positions, widths = source.positions[placed], np.sqrt(source.area[placed]) / EARTH_RADIUS_M
    tree = KDTree(positions)
    # Off a regional grid, the nearest cell is still too far to count.
    reach = np.full(len(placed), 2.0) if covers_globe(source) else widths

    rows, columns = rectilinear_edges(target)
    row, column = np.unravel_index(np.arange(len(target)), target.shape)
    size = max(np.ptp(np.arcsin(rows), axis=1).max(), np.radians(np.ptp(columns, axis=1).max()))
    near = np.flatnonzero(tree.query(target.positions)[0] < size + reach.max())
    cuts = int(
        np.clip(np.ceil(_SAMPLES_ACROSS_A_CELL * size / np.median(widths)), 2, _MOST_SAMPLES_ACROSS_A_TARGET)
    )
    middles = (np.arange(cuts) + 0.5) / cuts
    along = np.stack([1 - middles, middles])

    shared = sparse.csr_array((len(target), len(source)))
    for batch in np.array_split(near, 1 + len(near) * cuts**2 // 2**20):
        lat, lon = np.degrees(np.arcsin(rows[row[batch]] @ along)), columns[column[batch]] @ along
        pieces = unit_vectors(*np.broadcast_arrays(lat[:, :, None], lon[:, None, :])).reshape(-1, 3)
        distance, owner = tree.query(pieces, distance_upper_bound=reach.max())
        owned = distance < np.append(reach, 0)[owner]
        cell = batch.repeat(cuts**2)[owned]
        shared += sparse.csr_array((target.area[cell] / cuts**2, (cell, placed[owner[owned]])), shared.shape)
    return shared + _unsampled_cells(source, target, placed[shared.sum(axis=0)[placed] == 0])


def _unsampled_cells(source: Cells, target: Cells, missed: np.ndarray) -> sparse.csr_array:
    """Source cells so small that no piece fell in them go whole to the target cell around their centre."""
    rows, columns = rectilinear_edges(target)
    sines, lon = np.sin(np.radians(source.lat[missed]))[:, None], source.lon[missed, None]
    in_row = (rows[:, 0] <= sines) & (sines <= rows[:, 1])
    in_column = (lon - columns[:, 0]) % 360 <= np.ptp(columns, axis=1)
    found = in_row.any(axis=1) & in_column.any(axis=1)
    cell = np.ravel_multi_index((in_row.argmax(axis=1), in_column.argmax(axis=1)), target.shape)
    entries = source.area[missed[found]], (cell[found], missed[found])
    return sparse.csr_array(entries, (len(target), len(source)))


def _scale_columns(shared: sparse.csr_array, totals: np.ndarray) -> sparse.csr_array:
    sums = shared.sum(axis=0)
    return shared @ sparse.diags_array(np.divide(totals, sums, out=np.zeros_like(sums), where=sums > 0))


def _balance(shared: sparse.csr_array, row_totals: np.ndarray, column_totals: np.ndarray) -> sparse.csr_array:
    """Scale rows and columns in turn towards both totals, so that constants and area means are both kept."""
    row_scale = np.ones(len(row_totals))
    for _ in range(_BALANCING_ROUNDS):
        column_scale = np.nan_to_num(column_totals) / (row_scale @ shared).clip(min=1e-6)
        row_scale = row_totals / (shared @ column_scale).clip(min=1e-6)
    return sparse.diags_array(row_scale) @ shared @ sparse.diags_array(column_scale)


def points_in_cells(cells: Cells, across: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes, (cell, across²), that fill a square of each cell's area on its centre."""
    centres = cells.positions
    east = unit_vectors(np.zeros(len(cells)), cells.lon + 90)
    north = np.cross(centres, east)
    offsets = (np.arange(across) + 0.5) / across - 0.5
    x, y = (offset.reshape(1, -1, 1) for offset in np.meshgrid(offsets, offsets))
    width = (np.sqrt(cells.area) / EARTH_RADIUS_M)[:, None, None]
    points = centres[:, None] + width * (x * east[:, None] + y * north[:, None])
    lat = np.arctan2(points[..., 2], np.hypot(points[..., 0], points[..., 1]))
    return np.degrees(lat), np.degrees(np.arctan2(points[..., 1], points[..., 0]))
