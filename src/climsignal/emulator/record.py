"""The runs that an emulator learned from, remembered well enough to know them again."""

from dataclasses import dataclass

import numpy as np

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet

# Two years are the same if their area means agree to this share of their change from year to year.
_SAME = 0.1
# A single annual mean could agree by chance, so it is compared together with its neighbours.
_COMPARED_STEPS = 6


@dataclass(frozen=True, eq=False)
class TrainingRecord(Part):
    """One entry for each training year. Without `area_means`, runs are known by their labels."""

    climate_model: str
    labels: np.ndarray = axes("year")
    scenarios: np.ndarray = axes("year")
    years: np.ndarray = axes("year")
    area_means: np.ndarray | None = axes("year step variable", default=None)

    @classmethod
    def fit(cls, data: RunSet) -> "TrainingRecord":
        lengths = [len(run.years) for run in data.runs]
        return cls(
            data.climate_model,
            np.repeat([run.label for run in data.runs], lengths),
            np.repeat([run.schedule.scenario for run in data.runs], lengths),
            np.concatenate([run.years for run in data.runs]),
            np.concatenate([run.yearly_means for run in data.runs]),
        )

    def seen_years(self, run: Run) -> list[int]:
        if self.area_means is None:
            return self._seen_by_label(run)
        variability = np.median(np.abs(np.diff(self.area_means, axis=0)), axis=(0, 1))
        window, seen = -(-_COMPARED_STEPS // run.yearly_means.shape[1]), np.zeros(len(run.years), bool)
        for label in np.unique(self.labels):
            own = (self.labels == label) & (self.years >= run.first_year) & (self.years <= run.last_year)
            rows, gaps = self.years[own] - run.first_year, np.full(run.yearly_means.shape, np.nan)
            gaps[rows] = self.area_means[own] - run.yearly_means[rows]
            for first in range(max(len(seen) - window, 0) + 1) if own.any() else ():
                gap = gaps[first : first + window].reshape(-1, len(variability))
                # An offset is ignored, so that a regridded or repacked copy is known too.
                misfit = gap.std(0) if len(gap) >= _COMPARED_STEPS else np.abs(gap).max(0)
                seen[first : first + window] |= (misfit <= _SAME * variability).all()
        return (run.first_year + np.flatnonzero(seen)).tolist()

    def _seen_by_label(self, run: Run) -> list[int]:
        """Its own years, and its member's years before that member's scenarios part, which they all share."""
        years, counts = np.unique(self.years[np.char.endswith(self.labels, run.member)], return_counts=True)
        shared = years[np.cumsum(counts > 1) == 0]
        return np.intersect1d([*self.years[self.labels == run.label], *shared], run.years).tolist()
