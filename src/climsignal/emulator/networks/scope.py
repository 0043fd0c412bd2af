"""What a network that takes time in place of forcing knows: some years of some scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from climsignal.emulator.runs import Run
from climsignal.emulator.state import ForcingYear
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Forcing is the same if it agrees to this share of its range in training, or of its size.
_SAME_IN_RANGE, _SAME_IN_SIZE = 0.02, 1e-3
_REMEDY = "Use --model default, which responds to forcing."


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

    def check_scenario(self, scenario: str) -> None:
        if self.scenarios and scenario.casefold() not in map(str.casefold, self.scenarios):
            raise InputError(
                f"This {self.model} knows only {' and '.join(self.scenarios)}, which it was trained on, and "
                f"cannot run {scenario}. {_REMEDY}"
            )

    def note_if_outside(self, year: int) -> None:
        if not self.first_year <= year <= self.last_year:
            notify(
                f"This {self.model} was trained on {self.first_year}–{self.last_year}, and knows no other "
                "years. Those outside are given the date of the nearest, so their climate stops changing."
            )

    def check_year(self, forcing: ForcingYear, columns: Sequence[str]) -> None:
        """Refuse forcing that the network would ignore."""
        if forcing.year == self.last_year + 1:
            self.note_if_outside(forcing.year)
        if not self.first_year <= forcing.year <= self.last_year:
            return
        for column, series in self.forcing.items():
            known = np.array(series, dtype=float)
            asked = forcing.inputs[..., columns.index(column)].mean(1)
            if (np.abs(asked - known[forcing.year - self.first_year]) > tolerance(known)).any():
                raise InputError(
                    f"In {forcing.year}, {column} is not what this {self.model} was trained with "
                    f"({' and '.join(self.scenarios)}), and it knows no other. {_REMEDY}"
                )

    def clock(self, year: ArrayLike, month: ArrayLike) -> np.ndarray:
        """(..., 2): the month, and year + month/12, each from -1 to 1."""
        years_in = np.clip(year, self.first_year, self.last_year) - self.first_year + np.divide(month, 12)
        shares = np.broadcast_arrays(np.divide(month, 11), years_in / (self.last_year + 1 - self.first_year))
        return (2 * np.stack(shares, axis=-1) - 1).astype(np.float32)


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
