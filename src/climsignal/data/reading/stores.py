"""Open NetCDF files, Zarr stores and xarray objects alike, and read their records later, in any process."""

import mmap
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import cftime
import netCDF4
import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria
from scipy.io import netcdf_file

from climsignal.data.facts import Facts
from climsignal.data.periods import months_attributes
from climsignal.runtime.errors import InputError

# No climate value is this large, and many files use such a fill value without declaring it.
LEAST_FILL_VALUE = 1e19

_DAMAGED = "It may be cut off or damaged: download or copy it again."
_SIGNS_OF_DAMAGE = (OSError, RuntimeError, ValueError, LookupError)
_OTHER_FORMATS = {
    b"GRIB": "is GRIB. Convert it with `cdo -f nc copy`",
    b"\x1f\x8b": "is compressed with gzip. Unpack it",
    b"PK": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull`",
    b"<": "is a web page, as a failed download leaves. Download it again",
}
_AS_STORED: dict[str, Any] = {
    "decode_times": False,
    "decode_timedelta": False,
    "decode_coords": False,
    "create_default_indexes": False,
    "cache": False,
}
# NetCDF files are closed after each read, to free their chunk caches. No other thread may be reading then.
_ONE_AT_A_TIME = threading.RLock()
Objects = xr.Dataset | xr.DataArray | xr.DataTree | Mapping[str, Any]

_MOVED_BY_DECODING = ("bounds", "climatology", "grid_mapping", "cell_measures")
_PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_VALID_RANGE = ("valid_range", "valid_min", "valid_max")
_EPOCH = "seconds since 1970-01-01"


@dataclass(frozen=True, eq=False)
class Store:
    """A file, a group of one or an object in memory, with packing and fill values decoded and no more."""

    path: Path
    dataset: xr.Dataset
    group: str = ""
    has_siblings: bool = False
    """Another group holds the same variable, so that this one's name tells a run."""
    close: Callable[[], None] | None = None
    """Closes the file, which its variables reopen when they are read. None in memory."""


@contextmanager
def open_stores(path: Path) -> Iterator[list[Store]]:
    """The groups of a file that hold data, or else its root."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        with explained(path):
            root = _open_zarr(path) if path.is_dir() else _open_netcdf(path)
        with closing(root), explained(path, (OSError, RuntimeError)):
            with explained(path):
                groups = dict(_groups(root, ""))
            yield group_stores(path, groups, root.close) or [Store(path, groups[""], close=root.close)]


def _groups(store: Any, name: str) -> Iterator[tuple[str, xr.Dataset]]:
    dataset = xr.open_dataset(store, **_AS_STORED)
    if isinstance(store, xr.backends.ZarrStore):
        # A Zarr store lists its arrays in no fixed order.
        yield name, dataset[sorted(map(str, dataset.variables))]
        children = sorted(store.zarr_group.group_keys())
    else:
        yield name, dataset
        children = list(store.ds.groups)
    for child in children:
        yield from _groups(store.get_child_store(child), f"{name}/{child}")


def group_stores(
    path: Path, groups: Mapping[str, xr.Dataset], close: Callable[[], None] | None = None
) -> list[Store]:
    """Each group sees the coordinates and the attributes of those above it, as CF section 2.7 says."""
    whole: dict[str, xr.Dataset] = {}
    for name, dataset in groups.items():
        if name and (parent := whole.get(name.rpartition("/")[0])) is not None:
            inherited = {
                key: item
                for key, item in parent.variables.items()
                if key not in dataset.variables
                and (key in parent.coords or key not in _fields(parent))
                and all(dataset.sizes.get(dim, size) == size for dim, size in item.sizes.items())
            }
            dataset = dataset.assign_coords(xr.Coordinates(inherited, {}))
            dataset.attrs = parent.attrs | dataset.attrs
        whole[name] = dataset
    fields = {name: _fields(dataset) for name, dataset in groups.items()} if len(groups) > 1 else {}
    return [
        Store(
            Path(dataset.encoding.get("source") or path) if close is None else path,
            dataset,
            name,
            any(fields[name] & other for key, other in fields.items() if key != name),
            close,
        )
        for name, dataset in whole.items()
        if fields.get(name, dataset.data_vars)
    ]


def _fields(dataset: xr.Dataset) -> set[str]:
    """The variables of a group that do not merely describe its axes."""
    return {
        str(name)
        for name, variable in dataset.data_vars.variables.items()
        if variable.ndim
        and variable.dtype.kind in "iuf"
        and not str(name).lower().endswith(("bnds", "bounds", "lat", "lon", "area"))
        and not any(is_cf_axis(variable, axis) for axis in ("latitude", "longitude", "time"))
    }


@contextmanager
def explained(path: Path, faults: tuple[type[Exception], ...] = _SIGNS_OF_DAMAGE) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as cause:
        raise InputError(f"Cannot read {path}: {cause.strerror or cause}. Check the path.") from cause
    except Exception as cause:
        # The netCDF library reports damage with errors of several types. Others are faults of ours.
        if not isinstance(cause, faults) and not str(cause).startswith("NetCDF"):
            raise
        raise InputError(f"Cannot read {path} ({getattr(cause, 'strerror', cause)}). {_DAMAGED}") from cause


def _open_zarr(path: Path) -> xr.backends.ZarrStore:
    return xr.backends.ZarrStore.open_group(path.resolve(), mode="r", consolidated=False)


def _open_netcdf(path: Path) -> xr.backends.NetCDF4DataStore:
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise InputError(f"{path} is empty. Download or copy it again.")
    for magic, problem in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} {problem}.")
    if not start.startswith((b"CDF", b"\x89HDF")):
        raise InputError(f"{path} is not NetCDF. Give NetCDF, Zarr, or a table whose name ends in .csv.")
    if start.startswith(b"CDF") and _is_cut_off(path, version=start[3]):
        raise InputError(f"{path} is shorter than its header says. {_DAMAGED}")
    if start.startswith(b"CDF"):
        return xr.backends.NetCDF4DataStore.open(str(path.resolve()))
    return xr.backends.NetCDF4DataStore(
        xr.backends.CachingFileManager(_open_privately, str(path.resolve()), mode="r")
    )


def _open_privately(path: str, mode: Literal["r"]) -> netCDF4.Dataset:
    """Open a NetCDF-4 file through a memory map, so that it shares nothing with the user's own handle.

    HDF5 shares one file among all who open it by name. If it holds strings and one of them closes it,
    netCDF-C crashes the next.
    """
    with Path(path).open("rb") as file:
        return netCDF4.Dataset(path, mode, memory=mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _is_cut_off(path: Path, version: int) -> bool:
    """The netCDF library reads the lost end of a classic file as zeros. SciPy's reader notices."""
    if version > 2:
        with netCDF4.Dataset(path) as dataset:
            return (
                sum(item.size * item.dtype.itemsize for item in dataset.variables.values())
                > path.stat().st_size
            )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), path.open("rb") as file:
        try:
            netcdf_file(file, mmap=True).close()
        except (ValueError, IndexError, TypeError):
            return True
    return False


def numbers(variable: xr.Variable) -> np.ndarray:
    """A small variable in double precision, with NaN for undeclared fill values."""
    values = np.asarray(variable.values, dtype=float)
    return np.where(np.abs(values) < LEAST_FILL_VALUE, values, np.nan)


def texts(variable: xr.Variable) -> list[str]:
    """A small variable as text, flattened. Whole numbers have no decimal point."""
    values = variable.values.ravel().tolist()
    plain = (int(item) if isinstance(item, float) and item.is_integer() else item for item in values)
    return [
        (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() for item in plain
    ]


def attribute(holder: xr.Dataset | xr.Variable, *names: str) -> str:
    """The first of these attributes that is set, as text, or else the empty text."""
    return next(filter(None, (str(holder.attrs.get(name, "")).strip() for name in names)), "")


def is_prepared(dataset: xr.Dataset) -> bool:
    """Whether it has the coordinates that climsignal gives an ensemble, whatever was done to it since."""
    names = set(dataset.variables)
    return "area" in names and bool({"simulation", "calendar"} & names or {"time", "year"} <= names)


def is_cf_axis(variable: xr.Variable, axis: str) -> bool:
    """Whether the attributes mark `latitude`, `longitude` or `time`, by CF or by an older convention."""
    # A field that was multiplied by the days of its months inherits the attributes of time.
    if axis == "time" and variable.ndim > 1 and " since " not in attribute(variable, "units"):
        return False
    return any(
        attribute(variable, key).lower() in map(str.lower, values)
        for key, values in coordinate_criteria[axis].items()
    )


@dataclass(frozen=True, eq=False)
class StoredRecords:
    """Reads records of one run of one variable as a new float32 array, (record, cell).

    At `position`, the lazy `variable` has `record_dim` unless that is None, `space_dims`, and at most one
    other dimension, whose layers hold alternative versions, each missing where another has values.
    """

    file: tuple[Path, Callable[[], None]] | None
    """The path and the way to close it, or None for data in memory."""
    variable: "xr.Variable | SmallVariable"
    record_dim: str | None
    space_dims: tuple[str, ...]
    position: Mapping[str, int] = field(default_factory=dict)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        wanted: dict[str, Any] = dict(self.position)
        leading = [] if self.record_dim is None else [self.record_dim]
        for dim in leading:
            wanted[dim] = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
        if small := isinstance(self.variable, SmallVariable):
            part = _whole(self.variable).isel(wanted)
        else:
            part = _loaded(self.variable.isel(wanted), self.file)
        ordered = part.transpose(..., *leading, *self.space_dims).values
        if ordered.ndim > len(leading) + len(self.space_dims):
            ordered = np.fmax.reduce(ordered, axis=0)
        if small or self.file is None:
            ordered = ordered.copy()
        with np.errstate(over="ignore"):
            return np.require(ordered, np.float32, ["C", "W"]).reshape(len(rows), -1)


@dataclass(frozen=True)
class SmallVariable:
    """A variable of many short runs, which is read once for all of them. `key` survives pickling."""

    variable: xr.Variable = field(compare=False)
    file: tuple[Path, Callable[[], None]] | None = field(compare=False)
    key: str = field(default_factory=lambda: uuid4().hex)


@lru_cache(maxsize=4)
def _whole(small: SmallVariable) -> xr.Variable:
    return _loaded(small.variable, small.file)


def _loaded(variable: xr.Variable, file: tuple[Path, Callable[[], None]] | None) -> xr.Variable:
    if file is None:
        # Without Dask, a lazy variable reads straight from a file that the user holds open.
        with nullcontext() if variable.chunks else _ONE_AT_A_TIME:
            return variable.compute(scheduler="synchronous")
    path, close = file
    with nullcontext() if path.is_dir() else _ONE_AT_A_TIME, explained(path):
        variable = variable.compute()
        close()
    return variable


def memory_stores(runs: Objects, name: str | None, number: int | None) -> list[Store]:
    """One store for each dataset that holds data. `name` is for a DataArray that has none.

    `number` is the object's place in a list of several.
    """
    groups = {key: as_stored(dataset) for key, dataset in _datasets(runs, "", name)}
    stores = group_stores(Path(f"{type(runs).__name__}{number or ''}"), groups)
    if not stores:
        raise InputError(
            f"The {type(runs).__name__} holds no variables. Check the selection that made it; "
            "a file with groups opens with xarray.open_datatree."
        )
    return stores


def _datasets(runs: Any, key: str, name: str | None) -> Iterator[tuple[str, xr.Dataset]]:
    if isinstance(runs, xr.Dataset | xr.DataArray):
        yield key, as_dataset(runs, name)
    elif isinstance(runs, xr.DataTree):
        for node in runs.subtree:
            yield f"{key}{node.path}".rstrip("/"), node.to_dataset()
    elif isinstance(runs, Mapping):
        for child, item in runs.items():
            label = "/".join(map(str, child)) if isinstance(child, tuple) else child
            yield from _datasets(item, f"{key}/{label}", name)
    else:
        raise InputError(
            f"The entry {key.lstrip('/')!r} is a {type(runs).__name__}. "
            "Give a Dataset or a DataArray for each key."
        )


def as_dataset(data: xr.Dataset | xr.DataArray, name: str | None) -> xr.Dataset:
    """With packed values unpacked, and indexes of several levels as plain coordinates."""
    if isinstance(data, xr.DataArray):
        if data.name is None and name is None:
            raise InputError("The DataArray has no name. Say what it holds, as in `array.rename('tas')`.")
        source = data.encoding.get("source")
        data = data.to_dataset(name=name if data.name is None else data.name)
        data.encoding = {"source": source} if source else {}
    if any(_PACKING & set(variable.attrs) for variable in data.variables.values()):
        data = xr.decode_cf(data, decode_times=False, decode_timedelta=False)
    data = data.assign_attrs(months_attributes(data) | Facts.of(data).attributes())
    stacked = [dim for dim in data.dims if dim in data.xindexes and data.xindexes.is_multi(dim)]
    return data.reset_index(stacked) if stacked else data


def as_stored(dataset: xr.Dataset) -> xr.Dataset:
    """Dates as numbers, and CF's links between variables back in their attributes."""
    variables = {}
    for name, variable in dataset.variables.items():
        encoding = variable.encoding
        attributes = {key: encoding[key] for key in _MOVED_BY_DECODING if key in encoding} | variable.attrs
        if "dtype" not in encoding:  # Arithmetic keeps attributes that then describe other values.
            attributes = {key: value for key, value in attributes.items() if key not in _VALID_RANGE}
        if name in dataset.data_vars:
            linked = (
                key for key, item in dataset.coords.variables.items() if set(item.dims) <= set(variable.dims)
            )
            attributes["coordinates"] = " ".join(map(str, linked))
        stored = variables[str(name)] = _dates_as_numbers(variable.to_base_variable())
        stored.attrs = attributes | ({} if stored.dtype == variable.dtype else stored.attrs)
    attributes = {str(key).removeprefix("intake_esm_attrs:"): value for key, value in dataset.attrs.items()}
    stored_dataset = xr.Dataset(
        coords=xr.Coordinates({key: item for key, item in variables.items() if key in dataset.coords}, {}),
        attrs=attributes | dataset.attrs,
    ).assign({key: item for key, item in variables.items() if key not in dataset.coords})
    stored_dataset.encoding = dataset.encoding
    return stored_dataset


def _dates_as_numbers(variable: xr.Variable) -> xr.Variable:
    if variable.dtype.kind == "M":
        seconds = (variable.values - np.datetime64("1970-01-01")) / np.timedelta64(1, "s")
        calendar = variable.encoding.get("calendar", "proleptic_gregorian")
        calendar = calendar if calendar in ("standard", "gregorian") else "proleptic_gregorian"
        return xr.Variable(variable.dims, seconds, {"units": _EPOCH, "calendar": calendar})
    if variable.dtype == object and variable.size:
        dates = variable.values
        if isinstance(first := dates.flat[0], cftime.datetime):
            units = f"seconds since {first.year:04d}-01-01"
            seconds = np.asarray(cftime.date2num(dates, units, first.calendar), float)
            return xr.Variable(variable.dims, seconds, {"units": units, "calendar": first.calendar})
    return variable
