"""Internal variability as standard normal values: large-scale modes, and an AR(1) process in each cell."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.variability.anomalies import Series
from climsignal.emulator.variability.modes import Modes
from climsignal.emulator.years import MONTHS
from climsignal.runtime.progress import track
from climsignal.runtime.slicing import slices
from climsignal.stats.ar1 import fit_ar1, stationary_variance
from climsignal.stats.eof import covariance_factor
from climsignal.stats.harmonics import harmonics
from climsignal.stats.ridge import ridge_regression

# Ridges on the maps of the modes and of their annual cycle, in steps, and of their running means, in years.
_RIDGE, _SEASONAL_RIDGE, _MEMORY_RIDGE_YEARS = 1.0, 100.0, 4.0
_MOST_KEPT_A_MONTH = 0.98
# A lone run loses one more polynomial term for this many years, as a stand-in for its ensemble mean.
_YEARS_A_TERM = 30
_MOST_MAP_VALUES, _VALUES_A_TILE = 2**25, 2**18


@dataclass(frozen=True, eq=False)
class InternalVariability(Part):
    """A Gaussian copula (Sklar 1959): z(t) = gain(s) [y(t) P(s) + r(t)], where s is the step of the year.

    y holds the modes, in a cyclostationary linear inverse model (Shin et al. 2021,
    doi:10.1175/JCLI-D-20-0291.1), and P their maps. r is a cyclostationary AR(1) process in each place (Nath
    et al. 2022, doi:10.5194/esd-13-851-2022), whose innovations are correlated across places. A place is a
    variable in a cell. The last is the total of rain, which keeps its own units.
    """

    modes: Modes
    patterns: Tensor = axes("regressor place", bits=4)
    ar1_coefficient: Tensor = axes("step place", bits=11)
    innovations: Tensor = axes("season innovation place", bits=3)
    innovation_scale: Tensor = axes("step place", bits=8)
    gains: Tensor = axes("step place", bits=8)
    """Bring the sum of both parts to a variance of one."""
    forecast_error: Tensor = axes("step place", bits=5)
    """The standard deviation that is left once the step before is known."""

    @classmethod
    def fit(
        cls,
        series: Sequence[Series],
        pool: csr_array,
        variables: int,
        steps_per_year: int,
        most_seasons: int = MONTHS,
    ) -> Self:
        pooled = [_pooled(one, pool, steps_per_year) for one in track(series, "Finding modes of variability")]
        modes, indices, covariances = Modes.fit(pooled, variables, steps_per_year)
        patterns, years = _patterns(series, indices, pool.shape[1]), sum(own.shape[1] for own in indices)
        moments = sum(_of_splits(_Split.moments, series, indices, patterns)) / years
        limit = _MOST_KEPT_A_MONTH ** (MONTHS / steps_per_year)
        now, lagged, before = np.asarray(moments)
        coefficient, variance = map(torch.from_numpy, fit_ar1(now, lagged, before, limit))
        fresh = _of_splits(lambda part: part.innovations(coefficient), series, indices, patterns)
        factor = innovation_factor(fresh, variance.sqrt(), years, most_seasons)

        total = torch.from_numpy(stationary_variance(coefficient.numpy(), variance.numpy()))
        unforeseen, pushes = variance.clone(), modes.indices(modes.noise @ modes.gain)
        each_index = _regressors(torch.eye(pushes.shape[-1]).expand(steps_per_year, -1, -1))
        for step, regressors in enumerate(each_index):
            maps = regressors @ patterns
            total[step] += (covariances[step] @ maps * maps).sum(0)
            unforeseen[step] += (pushes[step] @ maps).square().sum(0)
        gains = torch.where(total > 1e-8, total.rsqrt(), 0)
        gains[:, -1] = 1
        sizes = torch.linalg.vector_norm(factor, dim=1).repeat_interleave(steps_per_year // len(factor), 0)
        return cls.of(
            modes=modes,
            patterns=patterns,
            ar1_coefficient=coefficient,
            innovations=factor,
            innovation_scale=torch.where(sizes > 0, variance.sqrt() / sizes, 0),
            gains=gains,
            forecast_error=unforeseen.sqrt(),
        )

    def add_maps(self, values: Tensor, indices: Tensor) -> Tensor:
        """Add the maps of (step, member, index) to (step, member, place) `values`, in place."""
        if self.patterns.numel() * len(indices) <= _MOST_MAP_VALUES:
            return values.baddbmm_(indices, self._maps_by_step)
        values.view(-1, values.shape[-1]).addmm_(_regressors(indices).flatten(0, 1), self.patterns)
        return values

    @cached_property
    def _maps_by_step(self) -> Tensor:
        """(step, index, place), which halves the work for each member where there is room for it."""
        each = torch.eye(2 * len(self.modes), device=self.gains.device).expand(len(self.gains), -1, -1)
        return _regressors(each) @ self.patterns

    def local_innovations(self, draws: Tensor) -> Tensor:
        """(step, member, innovation) standard normal draws to (step, member, place)."""
        grouped = draws.reshape(len(self.innovations), -1, draws.shape[-1])
        return (grouped @ self.innovations).view(*draws.shape[:2], -1).mul_(self.innovation_scale[:, None])


class _Split(NamedTuple):
    """A block of (step, year, place) values split in two, and the same a step earlier."""

    places: slice
    large: Tensor
    local: Tensor
    large_before: Tensor
    local_before: Tensor

    def moments(self) -> Tensor:
        """The sums that `fit_ar1` takes.

        In the runs each part also foretells the other. Members draw them apart, so the local part takes
        on that share as well, and their sum persists as the runs do.
        """
        lagged = self.local * (self.local_before + self.large_before) + self.large * self.local_before
        return torch.stack([self.local.square().sum(1), lagged.sum(1), self.local_before.square().sum(1)])

    def innovations(self, ar1_coefficient: Tensor) -> Tensor:
        return self.local - ar1_coefficient[:, None, self.places] * self.local_before


@cache
def _annual_cycle(steps: int) -> Tensor:
    return torch.tensor(np.sqrt(steps) * harmonics(steps, 1).T, dtype=torch.float32)


def _regressors(indices: Tensor) -> Tensor:
    """From (step, row, index): the modes times a constant and the annual cycle, then their running means.

    A lasting mode has another map than a passing one. With one map for both, rain varies too much by decade.
    """
    modes, means = indices.chunk(2, -1)
    cycle = _annual_cycle(len(indices)).to(modes)
    return torch.cat([(cycle[:, None, :, None] * modes[:, :, None]).flatten(2), means], 2)


def _pooled(series: Series, pool: csr_array, steps_per_year: int) -> np.ndarray:
    summaries = np.concatenate([(pool @ block.flatten(0, 1).numpy().T).T for block in series.blocks()])
    if series.alone:
        degree = len(summaries) // (steps_per_year * _YEARS_A_TERM)
        terms = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(summaries)), degree).astype(
            np.float32
        )
        summaries -= terms @ np.linalg.lstsq(terms, summaries)[0]
    return summaries


def _with_regressors(series: Series, indices: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of (time, place) values, and their (time, regressor) values."""
    start = 0
    for block in series.blocks():
        regressors = _regressors(indices[:, start : start + len(block)])
        yield block.flatten(0, 1), regressors.transpose(0, 1).flatten(0, 1)
        start += len(block)


def _patterns(series: Sequence[Series], indices: Sequence[Tensor], places: int) -> Tensor:
    steps, _, count = indices[0].shape
    waves = _annual_cycle(steps).shape[1] - 1
    ridge = np.repeat([_RIDGE, *[_SEASONAL_RIDGE] * waves, _MEMORY_RIDGE_YEARS * steps], count // 2)
    gram, products = torch.zeros(len(ridge), len(ridge)), torch.zeros(len(ridge), places)
    for one, own in zip(track(series, "Mapping the modes"), indices, strict=True):
        for values, regressors in _with_regressors(one, own):
            gram.addmm_(regressors.T, regressors)
            products.addmm_(regressors.T, values)
    return torch.from_numpy(ridge_regression(gram.numpy(), products.numpy(), ridge))


def _of_splits(
    work: Callable[[_Split], Tensor], series: Sequence[Series], indices: Sequence[Tensor], patterns: Tensor
) -> Iterator[Tensor]:
    """The (..., place) result of `work` for each block, which it gets in tiles that stay in cache."""
    for one, own in zip(track(series, "Fitting local variability"), indices, strict=True):
        last = None
        for block in _with_regressors(one, own):
            # A series' first step has none before it; the second stands in.
            last = last or [rows[:2][-1:] for rows in block]
            values, regressors = block[0], torch.cat([last[1], block[1]])
            size, results = max(1, _VALUES_A_TILE // len(values)), []
            for places in slices(values.shape[1], size):
                large = regressors @ patterns[:, places]
                local = torch.cat([last[0][:, places], values[:, places]]).sub_(large)
                parts = large[1:], local[1:], large[:-1], local[:-1]
                results.append(
                    work(_Split(places, *(p.unflatten(0, (-1, len(own))).transpose(0, 1) for p in parts)))
                )
            last = [rows[-1:].clone() for rows in block]
            yield torch.cat(results, -1)


# A factor with more rows than this is cut down to its leading EOFs and some sums of the others.
_MOST_DRAWS, _EOFS, _SUMS = 256, 96, 48
_MOST_BYTES = 2**28
_LEAST_STEPS_A_SEASON = 100
_SHARE_OF_VARIANCE = 0.995


def innovation_factor(
    blocks: Iterable[Tensor], spread: Tensor, years: int, most_seasons: int = MONTHS
) -> Tensor:
    """(season, draw, place), from (step, year, place) innovations whose (step, place) spread is known.

    Its scale is arbitrary. Few places get their leading EOFs. For many, those would leave out too much, so
    the rest are summed with random signs, whose covariance is unbiased (Clarkson and Woodruff 2013).
    """
    steps, places = spread.shape
    room = _MOST_BYTES // (4 * places)
    seasons = next(
        (
            count
            for count in (min(steps, most_seasons), 4)
            if steps % count == 0
            and room // count >= _MOST_DRAWS // 2
            and steps * years // count >= _LEAST_STEPS_A_SEASON
        ),
        1,
    )
    by_season = (block.reshape(seasons, -1, places) for block in blocks)
    if places <= _MOST_DRAWS:
        sizes = spread.reshape(seasons, -1, places).mean(1, keepdim=True).double()
        standard = (torch.where(sizes > 0, block / sizes, 0) for block in by_season)
        covariances = np.asarray(sum((block.mT @ block).numpy() for block in standard))
        return torch.from_numpy(covariance_factor(covariances, _SHARE_OF_VARIANCE).astype(np.float32))
    count = min(2 * _MOST_DRAWS, max(room // seasons, _MOST_DRAWS // 2), steps * years // seasons)
    random = np.random.default_rng(0)
    factor = _signed_sums(by_season, torch.zeros(seasons, count, places), random)
    if count <= _MOST_DRAWS:
        return factor
    standard = factor / (torch.linalg.vector_norm(factor, dim=1, keepdim=True) + 1e-30)
    weakest_first = torch.linalg.eigh(standard @ standard.mT)[1].mT
    rest = _signed_sums([weakest_first[:, :-_EOFS]], torch.zeros(seasons, _SUMS, count), random)
    return torch.cat([weakest_first[:, -_EOFS:], rest], 1) @ factor


def _signed_sums(blocks: Iterable[Tensor], sums: Tensor, random: np.random.Generator) -> Tensor:
    """Deal the rows of (season, row, column) blocks out to those of `sums`, each with a random sign."""
    done = 0
    for block in blocks:
        signs = torch.from_numpy(random.choice(np.array([-1, 1], np.float32), (*block.shape[:2], 1)))
        sums.index_add_(1, (done + torch.arange(block.shape[1])) % sums.shape[1], block * signs)
        done += block.shape[1]
    return sums
