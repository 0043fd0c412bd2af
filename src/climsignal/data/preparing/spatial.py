"""Common grids, means over regions, and land or sea alone."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import shapely
import xarray as xr
from scipy import sparse

from climsignal.data.land_mask import MASK_SHAPE, land_mask
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.overlap import has_named_regions, is_rectilinear, points_in_cells, shares_along_axes
from climsignal.sphere.regions import region_cells, region_weights
from climsignal.sphere.regrid import average_onto

FINEST_GRID_DEGREES = 0.1
_last_overlaps: dict[tuple, tuple[Cells, sparse.csr_array]] = {}


def common_grid(degrees: float) -> Cells:
    """The global grid with square cells of this size and edges at the poles and at 0° E: 4° is 45×90.

    Parameters
    ----------
    degrees
        It must divide 180.
    """
    if not FINEST_GRID_DEGREES <= degrees <= 180:
        raise InputError(
            f"A grid of {degrees:g}° cannot be made. Choose from {FINEST_GRID_DEGREES}° to 180°."
        )
    rows = round(180 / degrees)
    if abs(rows * degrees - 180) > 0.1:
        raise InputError(
            f"{degrees:g}° does not divide 180°. The nearest grid that does is {180 / rows:.5g}°."
        )
    return Cells(regular_grid(rows, 2 * rows))


def regional_means(
    data: xr.Dataset, outlines: Mapping[str, shapely.Geometry], only: Literal["land", "sea"] | None = None
) -> xr.Dataset:
    """The area mean of the valid cells in each outline, on a `region` dimension.

    A cell counts by the part of it that is inside. A region with no valid cell is missing. If all
    variables are of one surface, a region's `area` is that of this surface.

    Parameters
    ----------
    data
        An ensemble, or any of its runs and years.
    outlines
        Shapes in longitude and latitude, by name.
    only
        The surface that `keep_only` kept, if it was applied.
    """
    cells = Cells.of(data)
    regions, inside = _areas_inside(cells, outlines)
    shares = sparse.csr_array(sparse.diags_array(1 / regions.area) @ inside)
    covered = dict(zip(outlines, shares.sum(axis=1), strict=True))
    if not any(covered.values()):
        raise InputError(
            f"No cell of the data lies in {', '.join(outlines)}. The data span latitudes "
            f"{np.nanmin(cells.lat):g} to {np.nanmax(cells.lat):g} and longitudes "
            f"{np.nanmin(cells.lon):g} to {np.nanmax(cells.lon):g}; choose regions there."
        )
    if has_named_regions(cells):
        notify("The data are already means over regions. Each counts whole if its centre is in an outline.")
    elif partly := [f"{name} ({share:.0%})" for name, share in covered.items() if share < 0.9]:
        notify(f"The grid covers only part of {', '.join(partly)}. Each mean is over that part.")
    means = average_onto(data, regions, shares, least_coverage=0)
    timed = [str(name) for name, field in data.items() if "time" in field.dims]
    surfaces = {f"{only} only"} if only else {data[name].attrs.get("surface") for name in timed}
    if has_named_regions(cells) or surfaces not in ({"land only"}, {"sea only"}):
        return means
    land = land_fraction(data)
    # No area is quite zero, so that weights can be normalised.
    area = np.maximum(inside @ (land if surfaces == {"land only"} else 1 - land), 1e-4 * regions.area)
    marked = {name: means[name].assign_attrs(surface=next(iter(surfaces))) for name in timed}
    return means.assign(marked).assign_coords(area=means["area"].variable.copy(data=area))


def _areas_inside(cells: Cells, outlines: Mapping[str, shapely.Geometry]) -> tuple[Cells, sparse.csr_array]:
    """The regions, and each cell's area in each. Data that come in pieces pay for the overlaps once."""
    places = (np.asarray(item).tobytes() for item in cells.grid.coords.values() if item.dtype.kind == "f")
    key = (cells.shape, *places, *outlines.items())
    if key not in _last_overlaps:
        rows = [sparse.csr_array([region_weights(cells, shape)]) for shape in outlines.values()]
        _last_overlaps.clear()
        _last_overlaps[key] = region_cells(outlines), sparse.csr_array(sparse.vstack(rows))
    return _last_overlaps[key]


def keep_only(data: xr.Dataset, surface: Literal["land", "sea"]) -> xr.Dataset:
    """`data` with the other surface missing. A cell that is at least half land is land.

    A variable that is of that surface alone, as a land model's are, keeps its coastal cells.

    Parameters
    ----------
    data
        An ensemble on a grid.
    surface
        The one to keep.
    """
    if surface not in ("land", "sea"):
        raise InputError(f"{surface!r} is not a surface. Choose land or sea.")
    cells = Cells.of(data)
    is_land = land_fraction(data) >= 0.5
    kept = xr.Variable(cells.dims, (is_land == (surface == "land")).reshape(cells.shape))
    if not kept.any():
        raise InputError(f"No cell of the data is mostly {surface}. Leave out --only {surface}.")
    fields = {
        name: field
        for name, field in data.data_vars.items()
        if {"time", *cells.dims} <= set(field.dims) and field.attrs.get("surface") != f"{surface} only"
    }
    return data.assign({name: field.variable.where(kept) for name, field in fields.items()})


def land_fraction(place: Cells | xr.Dataset) -> np.ndarray:
    """The share of each cell that is land, (cell,), from 0 to 1.

    This is the `sftlf` of the dataset or of the cells' grid. Without one it comes from the GSHHG
    shorelines at 10′, where lakes count as land.

    Parameters
    ----------
    place
        An ensemble, or its cells.
    """
    cells, fields = (place, place.grid) if isinstance(place, Cells) else (Cells.of(place), place)
    if "sftlf" in fields and set(fields["sftlf"].dims) == set(cells.dims):
        return np.nan_to_num(cells.stack(fields["sftlf"]).astype(float))
    if has_named_regions(cells):
        raise InputError(
            "The data are means over regions, which cannot be split into land and sea. Give gridded data."
        )
    if is_rectilinear(cells):
        rows, columns = shares_along_axes(Cells(regular_grid(*MASK_SHAPE)), cells)
        return (rows @ land_mask() @ columns.T).ravel().clip(0, 1)
    lat, lon = np.nan_to_num(points_in_cells(cells))
    per_degree = MASK_SHAPE[0] / 180
    row = ((lat + 90) * per_degree).astype(int).clip(max=MASK_SHAPE[0] - 1)
    return land_mask()[row, np.floor(lon * per_degree).astype(int) % MASK_SHAPE[1]].mean(axis=1)
