"""From what the user typed to a list of files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

TABLE_ENDINGS = (".csv", ".tsv", ".txt")

_NETCDF_ENDINGS = (".nc", ".nc4", ".nc3", ".cdf", ".netcdf")
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
_RESULT_MARKERS = ("report.html", "model.json")


def expand_paths(paths: Paths) -> list[Path]:
    """The files and Zarr stores that `paths` name, once each: in the order given, then by name.

    Folders are searched to any depth, but for hidden entries, unfinished work and climsignal's results.
    """
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for match in _matches(os.fspath(given)):
            for path in _in_folder(match) if match.is_dir() and not is_zarr(match) else [match]:
                found.setdefault(path.resolve(), path)
    if not found:
        raise InputError("No file was given. Name a file, a folder or a pattern.")
    return list(found.values())


def is_zarr(path: Path) -> bool:
    return any((path / marker).exists() for marker in _ZARR_MARKERS)


def _matches(given: str) -> list[Path]:
    if "://" in given:
        raise InputError(f"{given} is an address. Download it first; `climsignal fetch` knows some sources.")
    path = Path(given).expanduser()
    if given and os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return [path]
    if matches := sorted(glob.glob(str(path), recursive=True) if given else []):  # noqa: PTH207
        return [Path(match) for match in matches]
    problem = "matches no file" if glob.has_magic(given) else "does not exist"
    raise InputError(f"{given or 'An empty path'} {problem}. Check the path.")


def _in_folder(folder: Path) -> list[Path]:
    entries = _walk(folder, set())
    arrays = [path for path in entries if path.suffix.lower() in _NETCDF_ENDINGS or path.is_dir()]
    tables = [path for path in entries if path.suffix.lower() in TABLE_ENDINGS[:2]]
    if arrays and tables:
        notify(f"{folder}: tables such as {tables[0].name} are left out beside NetCDF. Name any to be read.")
    if not arrays and not tables:
        raise InputError(f"{folder} holds no NetCDF, Zarr or CSV data. Check the path.")
    return arrays or tables


def _walk(folder: Path, visited: set[Path]) -> list[Path]:
    visited.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError as cause:
        raise InputError(f"Cannot read {folder}: {cause.strerror}. Check its permissions.") from cause
    found = []
    for entry in entries:
        if entry.name.startswith(".") or entry.suffix == ".partial":
            continue
        if not entry.is_dir() or is_zarr(entry):
            found.append(entry)
        elif entry.resolve() not in visited and not any((entry / name).exists() for name in _RESULT_MARKERS):
            found += _walk(entry, visited)
    return found
