"""Write an ensemble as NetCDF, Zarr, CSV or a file for each run, a slab at a time."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import dask.array
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data import cf
from climsignal.data.facts import FILE_ATTRIBUTES, UNDECLARED
from climsignal.data.per_run import RunFiles
from climsignal.data.periods import months_attributes
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_disk

ENDINGS = (".nc", ".nc4", ".zarr", ".csv")
MOST_CSV_ROWS = 50_000_000

_SLAB_BYTES = 64 * 2**20
_CSV_SLAB_BYTES = 2**20
_CSV_BYTES_A_CELL = 10
_CSV_KEYS = ("model", "scenario", "member", "year", "month", "region", "lat", "lon", "area")
_CSV_FIELD_ATTRIBUTES = {
    "units": "units",
    "anomaly": "anomaly_base",
    "global_mean_removed": "global_mean_removed",
    "surface": "surface",
}
_CSV_ATTRIBUTES = {key: key for key in ("season", *UNDECLARED, *FILE_ATTRIBUTES)}
_ZARR_CHUNK_BYTES = 8 * 2**20
_TIME_ENCODING = {"units": cf.TIME_UNITS, "dtype": "float64", "_FillValue": None}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_ending(path: str | Path, per_run: bool = False) -> str:
    """The ending that chooses the format. Call this before long work, so that a typing slip costs nothing."""
    ending = Path(path).suffix.lower()
    if per_run and ending in ENDINGS:
        raise InputError(f"--per-run writes a folder of NetCDF files. Give --out a name without {ending}.")
    if not per_run and ending not in ENDINGS:
        raise InputError(f"{path} does not name a format. End it in .nc, .zarr or .csv.")
    return ending


def check_room(data: xr.Dataset, path: str | Path, per_run: bool = False) -> None:
    """Refuse, without computing anything, what is too long for a table or too large for the disk."""
    needed = data.nbytes
    if check_ending(path, per_run) == ".csv":
        rows = math.prod(data.sizes[dim] for dim in _row_dims(data))
        if rows > MOST_CSV_ROWS:
            raise InputError(
                f"{path} would have {rows:,} rows, and the limit is {MOST_CSV_ROWS:,}. "
                "End the name in .nc or .zarr, or take means over time or space."
            )
        needed = rows * _CSV_BYTES_A_CELL * (len(_CSV_KEYS) + len(data.data_vars))
    require_disk(needed, path, "Write fewer variables or runs, or to another disk.")


def write_dataset(data: xr.Dataset | xr.DataArray, path: str | Path, per_run: bool = False) -> None:
    """Write an ensemble as NetCDF, Zarr or CSV.

    Lazy values are computed a slab at a time, on a Dask cluster if one is in use, and only this
    process writes. So memory stays flat, and a worker that dies cannot damage the file.

    Parameters
    ----------
    data
        An ensemble, or one of its variables.
    path
        Ends in `.nc`, `.zarr` or `.csv`, which chooses the format. A file that is there is replaced. Zarr
        is format 2, and CSV a long table of up to 50 million rows. Seasons are stamped 2 July, and named by
        `season`.
    per_run
        Make `path` a folder, with one CMIP-style, CF-1.11 file for each run, on its own calendar.
    """
    if isinstance(data, xr.DataArray):
        from climsignal.data.reading.stores import as_dataset  # Writing a Dataset needs no reader.

        data = as_dataset(data, None)
    ending = check_ending(path, per_run)
    check_room(data, path, per_run)
    if per_run:
        _write_each_run(data, Path(path))
        return
    if ending == ".csv":
        _write_long_table(data, Path(path))
        return
    data = _with_cf_metadata(data)
    lazy = data[[name for name, field in data.data_vars.items() if field.chunks]]
    lazy = lazy.drop_vars(list(lazy.coords))
    # Laying out the file would otherwise hash every task behind the values.
    stand_ins = {
        name: field.variable.copy(
            deep=False, data=dask.array.empty(field.shape, dtype=field.dtype, chunks=-1)
        )
        for name, field in lazy.items()
    }
    with (_open_zarr if ending == ".zarr" else _open_netcdf)(data.assign(stand_ins), Path(path)) as arrays:
        for place, slab in _computed_slabs(lazy, _SLAB_BYTES):
            for name, field in slab.items():
                arrays[name][tuple(place.get(str(dim), slice(None)) for dim in field.dims)] = field.values


def open_for_writing(
    data: xr.Dataset, path: Path, chunks: tuple[int, ...], compress: bool, per_run: bool = False
) -> AbstractContextManager[Any]:
    """Lay out a file for `data`, whose values are lazy stand-ins, and yield its arrays to be filled."""
    if per_run:
        return _open_run_files(data, path, compress)
    data = _with_cf_metadata(data)
    if check_ending(path) == ".zarr":
        return _open_zarr(data, path, {"chunks": chunks} | ({} if compress else {"compressors": None}))
    return _open_netcdf(data, path, {"chunksizes": chunks, "zlib": compress, "complevel": int(compress)})


@contextmanager
def _open_run_files(data: xr.Dataset, folder: Path, compress: bool = False) -> Iterator[RunFiles]:
    files = RunFiles(data, folder, compress)
    yield files
    files.finish()


def _write_each_run(data: xr.Dataset, folder: Path) -> None:
    with _open_run_files(data, folder) as files:
        timed = data[files.timed].reset_coords(drop=True).transpose("simulation", "time", *files.cells.dims)
        for place, slab in _computed_slabs(timed, _SLAB_BYTES):
            for row, run in enumerate(range(data.sizes["simulation"])[place["simulation"]]):
                files.write_held(
                    run, place["time"].start, {name: slab[name].values[row] for name in files.timed}
                )


@contextmanager
def _open_netcdf(data: xr.Dataset, path: Path, storage: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """Write all but the lazy values, and yield the arrays by name."""
    encoding = dict.fromkeys(data.data_vars, storage) if storage else None
    # As characters: a file with NetCDF-4 strings can crash a program that opens it twice.
    texts = {
        name: {"dtype": "S1"}
        for name, item in data.variables.items()
        if item.dtype.kind in "UT"
        or (item.dtype == object and item.size and isinstance(item.values.flat[0], str))
    }
    _check_attributes(data)
    with netCDF4.Dataset(path, "w") as file:
        # This leaves lazy values out. `to_netcdf` would too, but first imports all of Dask's cluster code.
        data.dump_to_store(xr.backends.NetCDF4DataStore(file), encoding={**texts, **(encoding or {})})
        file.set_auto_maskandscale(True)
        for name in encoding or ():
            file[str(name)].set_var_chunk_cache(size=0)  # Whole chunks go straight to the file.
        yield file.variables


def _check_attributes(data: xr.Dataset) -> None:
    """Before the file is opened, which would empty one that is there."""
    with netCDF4.Dataset("trial", "w", memory=0) as trial:
        for name, value in chain(data.attrs.items(), *(v.attrs.items() for v in data.variables.values())):
            try:
                trial.setncattr("trial", value)
            except (TypeError, ValueError) as cause:
                raise InputError(
                    f"NetCDF cannot hold the attribute {name} = {value!r}. Make it text."
                ) from cause


@contextmanager
def _open_zarr(data: xr.Dataset, path: Path, storage: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """Format 2 is the one that stores text in a way that every reader knows."""
    import zarr  # Only here, because it is slow to load.

    encoding = {
        name: storage or {"chunks": _zarr_chunks(field)} for name, field in data.items() if field.ndim
    }
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        data.to_zarr(path, mode="w-", zarr_format=2, encoding=encoding, compute=False, safe_chunks=False)
    yield zarr.open_group(path, mode="r+")


def _zarr_chunks(field: xr.DataArray) -> tuple[int, ...]:
    step_bytes = field.nbytes // (field.sizes.get("simulation", 1) * field.sizes.get("time", 1))
    most = {"simulation": 1, "time": max(1, _ZARR_CHUNK_BYTES // step_bytes)}
    return tuple(min(size, most.get(str(dim), size)) for dim, size in field.sizes.items())


def _computed_slabs(data: xr.Dataset, most_bytes: int) -> Iterator[tuple[dict[str, slice], xr.Dataset]]:
    empty = list(map(str, data.data_vars))
    for place in track(_slabs(data, most_bytes), "Writing"):
        slab = data.isel(place).compute()
        empty = [name for name in empty if slab[name].isnull().all()]
        yield place, slab
    if empty:
        notify(f"Every value of {', '.join(empty)} is missing in the result. Look for gaps in the inputs.")


def _slabs(data: xr.Dataset, most_bytes: int) -> list[dict[str, slice]]:
    """Pieces of about `most_bytes`: a few whole runs, or whole time chunks of one run."""
    runs, steps = data.sizes.get("simulation", 1), data.sizes.get("time", 1)
    run_bytes = max(1, sum(field.nbytes for field in data.values()) // runs)
    together = max(1, most_bytes // run_bytes)
    chunks = next(
        (field.chunksizes["time"] for field in data.values() if "time" in field.chunksizes), (1,) * steps
    )
    ends = np.cumsum(chunks)
    slab = (ends - 1) * run_bytes // (steps * most_bytes)
    edges = [0, *ends[np.append(np.diff(slab) > 0, True)].tolist()]
    places = [
        {"simulation": slice(run, min(runs, run + together)), "time": slice(start, stop)}
        for run in range(0, runs, together)
        for start, stop in pairwise(edges)
    ]
    return [{dim: span for dim, span in place.items() if dim in data.dims} for place in places]


def _with_cf_metadata(data: xr.Dataset) -> xr.Dataset:
    """It claims no `Conventions`, because CF allows no text in the coordinate of a dimension."""
    attributes = cf.file_attributes(data)
    data = data.drop_encoding()
    data.attrs = attributes
    data = data.assign_coords(
        {name: coordinate.variable.compute() for name, coordinate in data.coords.items()}
    )
    if "year" in data.coords and data["year"].dims == ("time",) and not months_attributes(data):
        data = data.assign_coords(time_bnds=(("time", "bnds"), cf.time_bounds(data)))
    for axis in ("time", "lat", "lon"):
        if f"{axis}_bnds" in data.coords:
            data[axis].attrs.pop("bounds", None)
            data[axis].encoding["bounds"] = f"{axis}_bnds"
    for name, coordinate in data.coords.items():
        if coordinate.dtype.kind == "f" and name != "area":
            coordinate.encoding["_FillValue"] = None
    for name in ("time", "time_bnds"):
        if name in data.coords and data[name].dtype == object:
            data[name].encoding.update(_TIME_ENCODING)
    for name in set(cf.COORDINATES) & set(data.coords):
        data[name].attrs.update(cf.COORDINATES[name])
    for name, field in data.items():
        data.variables[name].attrs = cf.field_attributes(field)
    return data


def _write_long_table(data: xr.Dataset, path: Path) -> None:
    """One row for each run, step and cell that has a value. What attributes would say is in columns.

    The first map keeps its empty cells too, so that the whole grid can be read back.
    """
    dims = _row_dims(data)
    # Month lengths matter only to a later mean over months.
    wanted = (*_CSV_KEYS, "calendar") if "month" in data.coords else _CSV_KEYS
    keys = [key for key in wanted if key in data.coords]
    cell_count = math.prod(data.sizes[dim] for dim in dims if dim not in ("simulation", "time"))
    timed = [name for name, field in data.items() if "time" in field.dims]
    for number, (_, slab) in enumerate(_computed_slabs(data, _CSV_SLAB_BYTES)):
        sizes = {dim: slab.sizes[dim] for dim in dims}
        columns: dict[str, Any] = {}
        for name in map(str, [*keys, *data.data_vars]):
            columns[name] = slab[name].variable.set_dims(sizes).values.ravel()
            if name in data.data_vars:
                columns |= _as_columns(data[name].attrs, _CSV_FIELD_ATTRIBUTES, f"{name}_")
        table = pd.DataFrame(columns | _as_columns(data.attrs, _CSV_ATTRIBUTES))
        first_map = np.arange(len(table)) < (cell_count if number == 0 else 0)
        write_csv(table[first_map | table[timed].notna().any(axis=1)], path, append=number > 0)


def _row_dims(data: xr.Dataset) -> list[str]:
    used = dict.fromkeys(str(dim) for field in data.values() for dim in field.dims)
    return sorted(used, key=lambda dim: (dim != "simulation", dim != "time"))


def _as_columns(attributes: dict[str, Any], headings: dict[str, str], prefix: str = "") -> dict[str, Any]:
    return {prefix + heading: attributes[key] for key, heading in headings.items() if key in attributes}


def text_cell(value: Any) -> Any:
    """`value` for a CSV cell: text that a spreadsheet would run as a formula gets an apostrophe first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def write_csv(table: pd.DataFrame, path: str | Path | BinaryIO, append: bool = False) -> None:
    """Write the columns of `table`, not its index, as UTF-8. Text stays text in a spreadsheet."""
    safe = table.rename(columns=text_cell)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(text_cell)
    safe.to_csv(path, index=False, mode="a" if append else "w", header=not append, lineterminator="\n")
