"""From users' files to one prepared file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import shapely
import xarray as xr

from climsignal.data.assumptions import require_used
from climsignal.data.outlines import read_outlines
from climsignal.data.output import check_ending, check_room, write_dataset
from climsignal.data.preparing import prepare
from climsignal.data.reading import expand_paths
from climsignal.data.reading.paths import Paths
from climsignal.runtime.errors import InputError
from climsignal.runtime.executor import cluster
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import as_attributes, provenance
from climsignal.runtime.writing import check_target, staged
from climsignal.sphere.regions import box

_KIND = "prepared ensemble"


def prepare_files(
    paths: Paths,
    out: str | Path,
    *,
    variables: Sequence[str] | None = None,
    regions: str | Path | None = None,
    boxes: Mapping[str, Sequence[float]] | None = None,
    static: str | Path | None = None,
    per_run: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    **steps: Any,
) -> xr.Dataset:
    """Write the prepared ensemble to `out`, whole or not at all, and return it, still lazy.

    Parameters
    ----------
    paths
        Files, folders or patterns.
    out
        It ends in .nc, .zarr or .csv. With `per_run` it is a folder.
    variables, static, **steps
        As for `prepare`.
    regions
        A file of outlines, or `"countries"`.
    boxes
        More regions, each as (south, north, west, east).
    per_run
        Write one CMIP-style file for each run.
    scheduler
        The address of a Dask cluster that reads and computes.
    overwrite
        Replace an earlier result.
    """
    check_ending(out, per_run)
    files = expand_paths(paths)
    inputs = [*files, *(Path(path) for path in (regions, static) if path is not None)]
    check_target(out, overwrite, inputs, kind=_KIND)
    outlines = outlines_of(regions, boxes or {})
    with collect_notices() as notices, cluster(scheduler):
        prepared = prepare(files, variables=variables, regions=outlines, static=static, **steps)
        require_used()
        check_room(prepared, out, per_run)
        settings = {"variables": variables, "regions": regions, "boxes": boxes, "static": static, **steps}
        record = {**provenance(settings, inputs), "notices": notices}
        prepared = prepared.assign_attrs(as_attributes(record))
        with staged(out, overwrite, inputs, kind=_KIND) as draft:
            write_dataset(prepared, draft, per_run)
    return prepared


def outlines_of(
    regions: str | Path | None, boxes: Mapping[str, Sequence[float]]
) -> dict[str, shapely.Geometry] | None:
    outlines = {} if regions is None else read_outlines(regions)
    for name, edges in boxes.items():
        if name in outlines:
            raise InputError(f"{regions} already has a region called {name}. Give the box another name.")
        outlines[name] = box(*edges)
    return outlines or None
