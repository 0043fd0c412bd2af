"""What a model that is driven by time knows: some years of some scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.runs import Run
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Forcing is the same if it agrees to this share of its range in training, or of its size.
_SAME_IN_RANGE, _SAME_IN_SIZE = 0.02, 1e-3
_REMEDY = "For other scenarios, fit --model gcnn or default with --forcing."


@dataclass(frozen=True)
class TrainingScope:
    """JSON-ready. `forcing` has, for each input that the network never saw, its mean in each year."""

    model: str
    scenarios: list[str]
    first_year: int
    last_year: int
    forcing: dict[str, list[float | None]]

    @classmethod
    def of(cls, model: str, runs: Sequence[Run], unseen: Sequence[str]) -> "TrainingScope":
        names = {name for run in runs for name in (run.scenario, run.schedule.scenario) if name}
        annual, columns = annual_inputs(runs), runs[0].schedule.columns
        means = np.ma.masked_invalid(annual).mean(0)
        return cls(
            model,
            sorted(names),
            min(run.first_year for run in runs),
            max(run.last_year for run in runs),
            {column: means[:, columns.index(column)].tolist() for column in unseen},
        )

    def outside(self, schedule: Schedule, inputs: np.ndarray, years: range) -> np.ndarray:
        """The `years` that were not trained on. Refuses (variant, month, column) inputs that it ignores."""
        # An fcnn with a greenhouse column knows a scenario by its values. Otherwise there is only the name.
        by_name = self.model == "gcnn" or set(schedule.columns) <= set(AEROSOL_COLUMNS)
        known = " and ".join(self.scenarios)
        if by_name and known and schedule.scenario.casefold() not in map(str.casefold, self.scenarios):
            raise InputError(
                f"This {self.model} knows only {known}, which it was trained on, and cannot run "
                f"{schedule.scenario}. {_REMEDY}"
            )
        dates = np.asarray(years)
        inside = (dates >= self.first_year) & (dates <= self.last_year)
        for column, series in self.forcing.items():
            trained = np.array(series, dtype=float)
            asked = inputs[..., schedule.columns.index(column)].reshape(len(inputs), -1, 12).mean(2)
            differs = np.abs(asked[:, inside] - trained[dates[inside] - self.first_year]) > tolerance(trained)
            if differs.any():
                raise InputError(
                    f"In {dates[inside][differs.any(0)][0]}, {column} is not what this {self.model} was "
                    f"trained with ({known}), and it knows no other. {_REMEDY}"
                )
        if not inside.all():
            notify(
                f"This {self.model} was trained on {self.first_year}–{self.last_year}, and knows no other "
                "years. Those outside are given the date of the nearest, so their climate stops changing."
            )
        return ~inside


def annual_inputs(runs: Sequence[Run]) -> np.ndarray:
    """(run, year, input) means from the earliest run's first year; NaN where a run does not reach."""
    first, last = min(run.first_year for run in runs), max(run.last_year for run in runs)
    annual = np.full((len(runs), last + 1 - first, len(runs[0].schedule.columns)), np.nan)
    for row, run in zip(annual, runs, strict=True):
        months = run.schedule.between(run.first_year, run.last_year)[0]
        row[run.first_year - first : run.last_year + 1 - first] = sum(months[m::12] for m in range(12)) / 12
    return annual


def tolerance(values: np.ndarray) -> float:
    """The largest difference in one input, whose `values` may hold NaN, that does not count."""
    low, high = np.nanmin(values), np.nanmax(values)
    return float(max(_SAME_IN_RANGE * (high - low), _SAME_IN_SIZE * max(abs(low), abs(high), 1e-3)))
