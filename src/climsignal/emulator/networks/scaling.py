"""Between physical fields and the standardised anomalies of the paper's networks, and their noise."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import Run
from climsignal.emulator.state import ForcingYear, Response, State
from climsignal.emulator.training_data import RunSet
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

# A month's variance leans toward that of the cell's whole year, as if that were so many more samples.
_PRIOR_SAMPLES = 4
# The share of its usual variance that a cell keeps when its mean reaches a bound.
_VARIANCE_AT_BOUND = 0.1
_LEAST_NOISE_VARIANCE = 0.25
SATURATION = 3.0
"""A network sees anomalies up to about this many standard deviations."""
_MOST_RESIDUAL_BYTES, _RESIDUAL_YEARS = 2**28, (30, 200)

Months = int | np.ndarray | slice
YEAR = slice(None)


@dataclass(frozen=True, eq=False)
class Scaling(Part):
    """x = μ + σ z in each cell and calendar month, for the response μ and a standardised anomaly z.

    The variance of a bounded variable follows its mean's distance from the bounds, as a binomial's does, so
    rain varies more where it grows, and sea ice that has gone stays away. Fields are (..., variable, cell),
    and a month from 0 broadcasts to the dots.
    """

    spread: Tensor = axes("step variable cell")
    headroom: Tensor = axes("step variable cell")
    """The means in training of σ, and of that distance."""
    bounds: Tensor = axes("side variable one")
    area_shares: Tensor = axes("variable cell")

    @classmethod
    def fit(cls, data: RunSet, response: Response, device: torch.device) -> Self:
        bounds = torch.from_numpy(data.layout.bounds[..., None]).to(device)
        variance, headroom = torch.zeros(2, 12, *data.layout.valid.shape, device=device)
        runs = track(data.runs, "Measuring each cell")
        for fields, mean in (block for run in runs for block in with_means(data, run, response)):
            variance += (fields - mean).nan_to_num_().square_().sum(0) / data.year_count
            headroom += _headroom(mean, bounds).nan_to_num_().sum(0) / data.year_count
        variance += (variance.mean(0) - variance) * _PRIOR_SAMPLES / (_PRIOR_SAMPLES + data.year_count)
        return cls(variance.sqrt(), headroom, bounds, torch.from_numpy(data.layout.weights).to(device))

    @cached_property
    def typical_spread(self) -> Tensor:
        """(variable, 1). A field that never varies has no unit of its own, and any will do."""
        typical = self._area_mean(self.spread.square().mean(0)).sqrt()
        return torch.where(typical > 0, typical, 1)

    def sigma(self, mean: Tensor, month: Months) -> Tensor:
        relative = (_headroom(mean, self.bounds) / self.headroom[month]).nan_to_num_(0, 0, 0)
        return self.spread[month] * (_VARIANCE_AT_BOUND + (1 - _VARIANCE_AT_BOUND) * relative).sqrt()

    def noise_factor(self, forecast: Tensor, month: Months) -> Tensor:
        """The same law for amounts such as rain, about a `forecast` of z: a dry outlook is more certain."""
        is_amount = self.bounds[0].isfinite() & self.bounds[1].isinf()
        variation = (self.spread[month] / self.headroom[month]).nan_to_num_(0, 0) * is_amount
        return (1 + variation * forecast).clamp_(min=_LEAST_NOISE_VARIANCE).sqrt_()

    def standardise(self, fields: Tensor, mean: Tensor, month: Months) -> Tensor:
        """z, which is zero where a cell is missing or never varies."""
        return ((fields - mean) / self.sigma(mean, month)).nan_to_num_(0, 0, 0)

    def physical(self, anomalies: Tensor, mean: Tensor, month: Months) -> Tensor:
        """Fields within their bounds. What the cut adds to an area mean is taken from cells with room."""
        fields = torch.addcmul(mean, anomalies, self.sigma(mean, month))
        for index, (low, high) in enumerate(self.bounds[..., 0].T.tolist()):
            if np.isfinite([low, high]).any():
                field, shares = fields[..., index, None, :], self.area_shares[index, :, None]
                wanted = field @ shares
                room = _headroom(field.clamp_(low, high), self.bounds[:, index, None])
                factor = ((wanted - field @ shares) / (room @ shares)).nan_to_num_(0, 0, 0)
                field.addcmul_(room, factor).clamp_(low, high)
        return fields

    def mean_square(self, errors: Tensor) -> Tensor:
        """(..., variable, 1), by area over valid cells, in units of each variable's typical anomaly."""
        return self._area_mean(errors.square()) / self.typical_spread.square()

    def _area_mean(self, fields: Tensor) -> Tensor:
        return (fields * self.area_shares).sum(-1, keepdim=True)


def _headroom(fields: Tensor, bounds: Tensor) -> Tensor:
    """The product of the distances to the bounds that exist."""
    above, below = (gap.nan_to_num(posinf=1).clamp(min=0) for gap in (fields - bounds[0], bounds[1] - fields))
    return above * below


def mean_along(response: Response, run: Run) -> Tensor:
    """(year, month, variable, cell)."""
    return response.mean(None, ForcingYear.series(run.years, run.features, run.schedule))[0]


def with_means(data: RunSet, run: Run, response: Response) -> Iterator[tuple[Tensor, Tensor]]:
    """The run's (year, month, variable, cell) fields and the response, in blocks of bounded size."""
    for first, last, fields in data.blocks(run):
        mean = mean_along(response, run.part(first, last))
        yield torch.from_numpy(fields).to(mean.device).view_as(mean), mean


@dataclass(frozen=True, eq=False)
class Residuals(Part):
    """What a network left unexplained in training, as maps of z. Members draw them as their noise.

    A whole map of the same calendar month is drawn at a time, a residual bootstrap (Efron 1979), so the noise
    keeps its skew, and its links between cells and between variables.
    """

    maps: Tensor = axes("step draw variable cell")

    @classmethod
    def fit(cls, years: Iterable[Tensor]) -> Self:
        """From (month, variable, cell) years. Each month is centred, and shuffled so as to hold no run."""
        maps = torch.stack([year.half() for year in years], 1)
        generator = np.random.default_rng(0)
        for month in maps:
            shuffled = month[generator.permutation(len(month))].float()
            month.copy_((shuffled - shuffled.mean(0)) * (len(month) / (len(month) - 1)) ** 0.5)
        return cls(maps)

    def draw(self, generators: Sequence[np.random.Generator]) -> Tensor:
        """(member, month, variable, cell) for one year."""
        picks = np.stack([generator.integers(self.maps.shape[1], size=12) for generator in generators])
        return self.maps[np.arange(12), picks].float()


def residual_years(data: RunSet, skipped: int = 0) -> list[tuple[Run, int]]:
    """As many years as are kept, spread evenly over the runs but for the first `skipped` of each."""
    years = [(run, year) for run in data.runs for year in run.years[skipped:]]
    if len(years) < 2:
        raise InputError("The runs are too short to show how members vary. Give more years.")
    if len(years) < _RESIDUAL_YEARS[0]:
        notify(f"Members draw their noise from {len(years)} years alone, so they miss rarer months.")
    most = int(np.clip(_MOST_RESIDUAL_BYTES // (2 * 12 * data.layout.valid.size), *_RESIDUAL_YEARS))
    return [years[round(place)] for place in np.linspace(0, len(years) - 1, min(most, len(years)))]


def member_generators(state: State) -> list[np.random.Generator]:
    key = crc32(state.stream.encode())
    return [np.random.default_rng([key, state.seed, member]) for member in state.members]
