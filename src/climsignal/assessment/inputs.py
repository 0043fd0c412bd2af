"""The things that a study names: read from disk once, or handed over as objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from dask.base import tokenize

from climsignal.data.forcing import as_forcing, as_warming, warming_level
from climsignal.data.reading import as_ensemble, expand_paths, open_ensemble, open_static
from climsignal.runtime.errors import InputError


class StudyInputs:
    """A name is a key of `given`, or else a path from `folder`, where the study file is."""

    def __init__(self, folder: Path, given: Mapping[str, Any]) -> None:
        self._folder, self._given = folder, given
        self._read: dict[Any, Any] = {}
        self.paths: list[Path] = []
        self.prepared: dict[tuple, Any] = {}
        """What is made from these things, and shared by all pathways and studies that name them."""

    def get(self, name: str, read: Callable[[Any], Any]) -> Any:
        given = self._given.get(name, name)
        if not isinstance(given, str | Path):
            return given
        name = str(given)
        if name.startswith("builtin:"):
            if name not in self._read:
                self._read[name] = read(name)
            return self._read[name]
        path = self._path(name).resolve()
        if (path, read) not in self._read:
            self._read[path, read] = read(path)
            self.paths.append(path)
        return self._read[path, read]

    def forcing(self, name: str, scenario: str) -> pd.DataFrame:
        """A table that names no scenario is taken as `scenario`."""
        table = self.get(name, Path)
        if (name, scenario) not in self._read:
            self._read[name, scenario] = as_forcing(table, scenario)
        return self._read[name, scenario]

    def warming(self, name: str | float, scenario: str) -> pd.DataFrame | float:
        """A level in K, or a table."""
        is_level = not isinstance(name, str) or (name not in self._given and warming_level(name) is not None)
        if (key := ("warming", name, scenario)) not in self._read:
            self._read[key] = as_warming(name if is_level else self.get(str(name), Path), scenario)
        return self._read[key]

    def static(self, name: str) -> xr.Dataset:
        static = self.get(name, Path)
        return static if isinstance(static, xr.Dataset) and "area" in static.coords else open_static(static)

    def runs(self, names: Sequence[str]) -> xr.Dataset:
        if len(names) == 1 and names[0] in self._given:
            return as_ensemble(self._given[names[0]])
        if any(name in self._given for name in names):
            return open_ensemble([self._given.get(name, self._path(name)) for name in names])
        paths = tuple(expand_paths([self._path(name) for name in names]))
        if paths not in self._read:
            self._read[paths] = open_ensemble(paths)
            self.paths.extend(paths)
        return self._read[paths]

    def stamp(self) -> list[Any]:
        """Changes whenever something that was read has changed."""
        files = [file for path in self.paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
        on_disk = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return [on_disk, {name: tokenize(thing) for name, thing in self._given.items()}]

    def _path(self, name: str) -> Path:
        return self._folder / Path(name).expanduser()


@contextmanager
def at(place: str) -> Iterator[None]:
    """Open the message of any `InputError` with its place in the study."""
    try:
        yield
    except InputError as problem:
        raise InputError(f"{place}: {problem}") from problem
