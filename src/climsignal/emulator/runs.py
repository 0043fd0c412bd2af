"""An ensemble as whole-year stretches of arrays, read from disk a few years at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.years import steps_per_year
from climsignal.sphere.cells import Cells

_BLOCK_BYTES = 2**27
_KEPT_IN_MEMORY_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive whole years of one simulation."""

    label: str
    scenario: str
    """As the files name it."""
    member: str
    first_year: int
    last_year: int
    yearly_means: np.ndarray
    """(year, step, variable) area means, which also serve to recognise the run."""

    @property
    def years(self) -> range:
        return range(self.first_year, self.last_year + 1)

    @property
    def area_means(self) -> np.ndarray:
        """`yearly_means` as one (step, variable) series."""
        return self.yearly_means.reshape(-1, self.yearly_means.shape[-1])


@dataclass(frozen=True, eq=False)
class Run(Stretch):
    """A stretch with what drove it."""

    schedule: Schedule
    """Its `scenario` is the forcing table's name."""
    features: np.ndarray
    """(year, step, predictor, timescale)."""

    @classmethod
    def of(cls, stretch: Stretch, schedule: Schedule, features: np.ndarray) -> "Run":
        return cls(**vars(stretch), schedule=schedule, features=features)

    def part(self, first_year: int, last_year: int) -> "Run":
        years = slice(first_year - self.first_year, last_year + 1 - self.first_year)
        means, features = self.yearly_means[years], self.features[years]
        return replace(
            self, first_year=first_year, last_year=last_year, yearly_means=means, features=features
        )


class FieldReader:
    """Reads years of an ensemble as (step, variable, cell). A small ensemble is read only once."""

    def __init__(self, ensemble: xr.Dataset, variables: Sequence[str]) -> None:
        self.ensemble, self.variables, self.cells = ensemble, tuple(variables), Cells.of(ensemble)
        self.steps_per_year = steps_per_year(ensemble)
        within = ensemble["month"].values - 1 if "month" in ensemble.coords else 0
        self._steps = self.steps_per_year * ensemble["year"].values + within
        self._labels = {label: index for index, label in enumerate(ensemble["simulation"].values)}
        self._bytes_a_step = 4 * len(self.variables) * len(self.cells)
        small = self._bytes_a_step * len(self._steps) * len(self._labels) <= _KEPT_IN_MEMORY_BYTES
        self._loaded: dict[str, np.ndarray] | None = {} if small else None

    def spans(self, first_year: int, last_year: int, side_by_side: int = 1) -> Iterator[tuple[int, int]]:
        """Cut these years into blocks, small enough to hold for `side_by_side` runs at once."""
        years = max(1, _BLOCK_BYTES // (self.steps_per_year * self._bytes_a_step * side_by_side))
        for start in range(first_year, last_year + 1, years):
            yield start, min(start + years - 1, last_year)

    def read(self, label: str, first_year: int, last_year: int) -> np.ndarray:
        """float32, and NaN where masked or absent."""
        first, after = self.steps_per_year * first_year, self.steps_per_year * (last_year + 1)
        start, stop = np.searchsorted(self._steps, [first, after])
        if self._loaded is None:
            found = self._from_disk(label, slice(start, stop))
        else:
            if label not in self._loaded:
                self._loaded[label] = self._from_disk(label, slice(None))
            found = self._loaded[label][start:stop].copy()
        if len(found) == after - first:
            return found
        padded = np.full((after - first, *found.shape[1:]), np.nan, np.float32)
        padded[self._steps[start:stop] - first] = found
        return padded

    def _from_disk(self, label: str, steps: slice) -> np.ndarray:
        part = self.ensemble[list(self.variables)].isel(simulation=self._labels[label], time=steps).compute()
        return np.stack([self.cells.stack(part[name]) for name in self.variables], axis=1, dtype=np.float32)
