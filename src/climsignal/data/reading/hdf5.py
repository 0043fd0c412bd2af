"""Read the maps of a NetCDF-4 variable straight from the file, in as many threads as there are.

The netCDF library and h5py read and inflate in one thread at a time, and h5py and pyfive take twice as long
in that thread. Here HDF5 is asked only where the chunks lie. How a variable is stored decides which
reader it gets: this one for plain or deflated floats, and the netCDF library for all else. Neither is
tried after the other fails.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from zlib_ng import zlib_ng

from climsignal.data.reading.records import Records
from climsignal.data.reading.stores import LEAST_FILL_VALUE, explained

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_KNOWN_FILTERS = ((), (_DEFLATE,), (_SHUFFLE, _DEFLATE))
_SIGNS_OF_DAMAGE: tuple[Any, ...] = (OSError, RuntimeError, zlib_ng.error)
# Chunks this small cost more in Python than they do in the library.
_LEAST_CHUNK_BYTES = 2**13


def direct_records(
    library: Records,
    path: Path,
    name: str,
    variable: xr.Variable,
    position: Mapping[str, int],
    record_dims: tuple[str | None, ...],
) -> Records:
    """A faster way to what `library` reads: `variable` at `position`, on `record_dims` (time, *space).

    The one difference is that fill values of at least `LEAST_FILL_VALUE` come as stored, not as NaN.
    """
    leading, encoding = variable.dims[: -len(record_dims)], variable.encoding
    fills = np.hstack([encoding.get(key, np.nan) for key in ("_FillValue", "missing_value")])
    plain = fills.dtype.kind == "f" and not (np.abs(fills) < LEAST_FILL_VALUE).any()
    if not plain or {"scale_factor", "add_offset"} & set(encoding):
        return library
    if variable.dims[len(leading) :] != record_dims or set(leading) != set(position):
        return library
    return _DirectRecords(
        path.resolve(), name, variable.shape, tuple(position[str(d)] for d in leading), library
    )


@dataclass(frozen=True, eq=False)
class _DirectRecords:
    path: Path
    variable: str
    shape: tuple[int, ...]
    leading: tuple[int, ...]
    library: Records

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with explained(self.path, _SIGNS_OF_DAMAGE):
            status = self.path.stat()
            layout = _layout(
                self.path, self.variable, len(self.leading), (status.st_mtime_ns, status.st_size)
            )
            stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            # Scattered records may share a chunk, which would then be inflated once for each.
            if (
                layout
                and layout.shape == self.shape
                and 1 in (len(stretches), layout.chunk[len(self.leading)])
            ):
                with self.path.open("rb", buffering=0) as file:
                    parts = [layout.read(file, self.leading, some[0], some[-1] + 1) for some in stretches]
                return parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self.library(rows)


@dataclass(frozen=True, eq=False)
class _Layout:
    """`places` is (*chunk number on each axis, 2): where each chunk starts in the file, and its length."""

    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype
    filters: tuple[int, ...]
    places: np.ndarray

    def read(self, file: FileIO, leading: tuple[int, ...], start: int, stop: int) -> np.ndarray:
        space = self.shape[len(leading) + 1 :]
        first, last = (*leading, start, *[0] * len(space)), (*(index + 1 for index in leading), stop, *space)
        values = np.empty(np.subtract(last, first), np.float32)
        as_stored = self.dtype == values.dtype
        for pieces in itertools.product(*map(_pieces_along_axis, first, last, self.chunk)):
            number, within, wanted = zip(*pieces, strict=True)
            target = values[wanted]
            if as_stored and target.shape == self.chunk and target.flags.c_contiguous:
                self._fill(file, number, target)
            else:
                whole = np.empty(self.chunk, self.dtype)
                self._fill(file, number, whole)
                with np.errstate(over="ignore"):
                    target[...] = whole[within]
        return values.reshape(stop - start, -1)

    def _fill(self, file: FileIO, number: tuple[int, ...], chunk: np.ndarray) -> None:
        offset, length = self.places[number].tolist()
        file.seek(offset)
        target = chunk.reshape(-1).view(np.uint8)
        if not self.filters:
            if file.readinto(target.data) != chunk.nbytes:
                raise OSError("The file ends within a chunk.")
            return
        plain = np.frombuffer(zlib_ng.decompress(file.read(length), bufsize=chunk.nbytes), np.uint8)
        if plain.size != chunk.nbytes:
            raise OSError("A chunk has the wrong size.")
        # Shuffling stores the first byte of every value, then the second, and so on.
        planes = plain.reshape(chunk.itemsize if _SHUFFLE in self.filters else 1, -1)
        for byte, plane in enumerate(planes):
            target[byte :: len(planes)] = plane


def _pieces_along_axis(start: int, stop: int, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk that the span meets: its number, the part of it needed, and where that goes."""
    pieces = []
    for number in range(start // size, -(-stop // size)):
        low, high = max(start, number * size), min(stop, (number + 1) * size)
        pieces.append(
            (number, slice(low - number * size, high - number * size), slice(low - start, high - start))
        )
    return pieces


@lru_cache(maxsize=64)
def _layout(path: Path, variable: str, record_axis: int, _version: tuple[int, int]) -> _Layout | None:
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    # Through a handle of our own, because HDF5 shares a file among all who open it by name.
    with path.open("rb") as handle, h5py.File(handle, "r") as file:
        array = file[variable]
        properties = array.id.get_create_plist()
        filters = tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))
        # An array that is not chunked is read as one chunk for each record.
        chunk = array.chunks or (*[1] * (record_axis + 1), *array.shape[record_axis + 1 :])
        chunk_bytes = math.prod(chunk) * array.dtype.itemsize
        if array.dtype.kind != "f" or filters not in _KNOWN_FILTERS or chunk_bytes < _LEAST_CHUNK_BYTES:
            return None
        counts = -(-np.array(array.shape) // chunk)
        places = np.zeros((*counts, 2), np.int64)
        if array.chunks is not None:
            stored: list[h5py.h5d.StoreInfo] = []
            array.id.chunk_iter(stored.append)
            whole = [item for item in stored if not item.filter_mask]
            numbers = np.array([item.chunk_offset for item in whole], int).reshape(-1, array.ndim) // chunk
            places[tuple(numbers.T)] = np.reshape([(item.byte_offset, item.size) for item in whole], (-1, 2))
        elif (offset := array.id.get_offset()) is not None:
            places[..., 0] = offset + chunk_bytes * np.arange(counts.prod()).reshape(counts)
            places[..., 1] = chunk_bytes
        return _Layout(array.shape, chunk, array.dtype, filters, places) if places.all() else None
