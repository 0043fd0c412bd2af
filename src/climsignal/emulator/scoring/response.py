"""The forced response, as mean maps of a trial's first and last years."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from climsignal.emulator.scoring.forecasts import masked
from climsignal.emulator.scoring.trials import Trial

_PERIOD_YEARS = 20


def periods(trial: Trial) -> tuple[list[int], list[int]]:
    """The early and the late years. They do not overlap, so a single year is late only."""
    length = min(_PERIOD_YEARS, len(trial.years) // 2)
    return trial.years[:length], trial.years[-max(length, 1) :]


class ResponseTally:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._periods = trial, periods(trial)
        self._sums = np.zeros((2, *trial.layout.valid.shape))
        self._late_sums: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(trial.layout.valid.shape))
        self._late_years: dict[Hashable, int] = defaultdict(int)

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        early, late = self._periods
        if year in early or year in late:
            annual = members.mean(1, dtype=float)
            self._sums[int(year in late)] += annual.mean(0)
            for name, mean in zip(names, annual, strict=True) if year in late else ():
                self._late_sums[name] += mean
                self._late_years[name] += 1

    def late_noise(self, drawn: int) -> np.ndarray:
        """The (variable,) RMS gap that weather alone leaves between these members' late map and that of
        `drawn` further ones. A single drawn member is taken to have no weather."""
        layout, late = self._trial.layout, self._periods[1]
        whole = [
            total / len(late)
            for name, total in self._late_sums.items()
            if self._late_years[name] == len(late)
        ]
        if len(whole) < 2:
            return np.full(len(layout.variables), np.nan)
        share = np.mean([1 / self._trial.counts[year] for year in late]) + (drawn > 1) / drawn
        return np.sqrt(layout.area_mean(np.var(whole, axis=0, ddof=1)) * share)

    def result(self) -> xr.Dataset:
        layout = self._trial.layout
        early, late = (total / len(years) for total, years in zip(self._sums, self._periods, strict=True))
        maps = {"late_map": late, "change_map": late - early}
        return xr.Dataset({k: layout.cells.unstack(masked(v, layout), ["variable"]) for k, v in maps.items()})
