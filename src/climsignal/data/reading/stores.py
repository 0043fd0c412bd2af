"""Open NetCDF files and Zarr stores, and read records from them later, in any process."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria
from scipy.io import netcdf_file

from climsignal.runtime.errors import InputError

# No climate value is this large, and many files use such a fill value without declaring it.
LEAST_FILL_VALUE = 1e19

_DAMAGED = "It may be cut off or damaged: download or copy it again."
_SIGNS_OF_DAMAGE = (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError)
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


@contextmanager
def open_store(path: Path) -> Iterator[tuple[xr.Dataset, Callable[[], None]]]:
    """The file with packing and fill values decoded, lazily, and nothing else interpreted.

    Its variables reopen it when they are read later. The function that comes with it closes it again.
    """
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        with _explained(path):
            store = _open_zarr(path) if path.is_dir() else _open_netcdf(path)
        with closing(store), _explained(path, (OSError, RuntimeError)):
            with _explained(path):
                dataset = xr.open_dataset(store, **_AS_STORED)
            # A Zarr store lists its arrays in no fixed order.
            yield dataset[sorted(map(str, dataset.variables))] if path.is_dir() else dataset, store.close


@contextmanager
def _explained(path: Path, faults: tuple[type[Exception], ...] = _SIGNS_OF_DAMAGE) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as cause:
        raise InputError(f"Cannot read {path}: {cause.strerror or cause}. Check the path.") from cause
    except faults as cause:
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
    return xr.backends.NetCDF4DataStore.open(str(path.resolve()))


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


def is_cf_axis(variable: xr.Variable, axis: str) -> bool:
    """Whether the attributes mark `latitude`, `longitude` or `time`, by CF or by an older convention."""
    return any(
        attribute(variable, key).lower() in map(str.lower, values)
        for key, values in coordinate_criteria[axis].items()
    )


@dataclass(frozen=True, eq=False)
class StoredRecords:
    """Reads records of one run of one variable as float32 (record, cell).

    `variable` is lazy. It has `record_dim` unless that is None, `space_dims`, and at most one other
    dimension, whose layers hold alternative versions, each missing where another has values.
    """

    path: Path
    variable: xr.Variable
    record_dim: str | None
    space_dims: tuple[str, ...]
    close: Callable[[], None]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        part, leading = self.variable, []
        if self.record_dim is not None:
            consecutive = bool((np.diff(rows) == 1).all())
            part = part.isel({self.record_dim: slice(rows[0], rows[-1] + 1) if consecutive else rows})
            leading = [self.record_dim]
        with nullcontext() if self.path.is_dir() else _ONE_AT_A_TIME, _explained(self.path):
            part = part.compute()
            self.close()
        ordered = part.transpose(..., *leading, *self.space_dims).values
        if ordered.ndim > len(leading) + len(self.space_dims):
            ordered = np.fmax.reduce(ordered, axis=0)
        with np.errstate(over="ignore"):
            return np.require(ordered, np.float32, ["C", "W"]).reshape(len(rows), -1)
