"""Runs as single months in shuffled order, with only a bounded pool of them in memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet

_PIECE_YEARS = 3
_POOL_BYTES = 2**29

# A piece's number, and a month within it.
Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Month:
    year: int
    month: int
    """From 0 for January."""
    inputs: np.ndarray
    """(input,), from the run's schedule."""
    before: np.ndarray
    """(variable, cell) in the month before."""
    fields: np.ndarray


class MonthStream:
    """Every month of `data` that has a month before it."""

    def __init__(self, data: RunSet) -> None:
        self.data = data
        self._pieces = [
            (run, first, min(first + _PIECE_YEARS - 1, run.last_year))
            for run in data.runs
            for first in run.years[::_PIECE_YEARS]
        ]
        self._places = [
            [(number, month) for month in range(first == run.first_year, 12 * (last + 1 - first))]
            for number, (run, first, last) in enumerate(self._pieces)
        ]
        self._pool = max(2, _POOL_BYTES // (4 * 12 * _PIECE_YEARS * data.layout.valid.size))
        self._pooled = lru_cache(self._pool)(self._read_piece)

    def epoch(self, generator: np.random.Generator) -> list[Place]:
        """Pieces in random order, a pool at a time, and each pool's months in random order."""
        pieces, order = generator.permutation(len(self._pieces)), []
        for start in range(0, len(pieces), self._pool):
            pool = [place for piece in pieces[start : start + self._pool] for place in self._places[piece]]
            order += [pool[index] for index in generator.permutation(len(pool))]
        return order

    def __getitem__(self, place: Place) -> Month:
        run, first, _ = self._pieces[place[0]]
        return _month(run, first, place[1], self._pooled(place[0]))

    def sample(self, count: int) -> list[Month]:
        """Up to `count` months, spread over the runs, their years and the calendar."""
        years = [(run, year) for run in self.data.runs for year in run.years]
        count, sample = min(count, 12 * len(years)), []
        for index in range(count):
            # Steps of five months pass through the whole calendar, and keep neighbours in different seasons.
            (run, year), month = years[index * len(years) // count], (1 + 5 * index) % 12
            if (year, month) != (run.first_year, 0):
                sample.append(_month(run, year, month, self._read(run, year, year)))
        return sample

    def _read_piece(self, number: int) -> np.ndarray:
        return self._read(*self._pieces[number])

    def _read(self, run: Run, first: int, last: int) -> np.ndarray:
        """These years after the December before them, which is NaN where the run has none."""
        if first > run.first_year:
            return self.data.read(run, first - 1, last)[11:].copy()
        fields = self.data.read(run, first, last)
        return np.concatenate([np.full_like(fields[:1], np.nan), fields])


def _month(run: Run, first_year: int, months_in: int, fields: np.ndarray) -> Month:
    year, month = first_year + months_in // 12, months_in % 12
    inputs = run.schedule.between(year, year)[0, month]
    return Month(year, month, inputs, *fields[months_in : months_in + 2].copy())
