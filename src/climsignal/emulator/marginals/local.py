"""What each cell's own record says, step by step through the year, that the linear response misses.

These statistics are the network's inputs. With them one small network serves every cell of any grid.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, product
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.runtime.slicing import slices

Blocks = Iterable[tuple[np.ndarray, np.ndarray]]
"""Years of features, each with its (year, step, variable, cell) fields."""

_POWERS = 4
_VALUES_A_TILE = 2**18
# A bend counts only as far as it explains more than this many years' worth of variance.
_CHANCE_BEND = 5.0


def residual_spread(blocks: Blocks, response: ForcedResponse) -> Tensor:
    """The (step, variable, cell) standard deviation about the linear response."""
    squares, years = torch.zeros_like(response.climate, dtype=torch.float64), 0
    for features, fields in blocks:
        for step, cells, _, residual in _residuals(features, fields, response):
            squares[step, :, cells] += residual.double().square().sum(0)
        years += len(fields)
    return (squares / max(years - 2, 1)).sqrt().float()


@dataclass(frozen=True, eq=False)
class LocalWarming(Part):
    """A cell's linear temperature change, scaled to run from -1 to 1 in training."""

    is_temperature: Tensor = axes("variable")
    """One for the temperature variable, and zero for the others."""
    centre: Tensor = axes("step cell")
    gain: Tensor = axes("step cell")

    @classmethod
    def fit(cls, features: np.ndarray, response: ForcedResponse, index: int) -> "LocalWarming":
        low, high = torch.zeros(2, *response.climate[:, 0].shape)
        for amplitudes in response.amplitudes(response.standardise(np.unique(features, axis=0))).split(8):
            change = response.change(amplitudes)[:, :, index]
            low, high = low.minimum(change.amin(0)), high.maximum(change.amax(0))
        chosen = np.arange(response.climate.shape[1]) == index
        return cls.of(
            is_temperature=chosen, centre=(low + high) / 2, gain=torch.where(high > low, 2 / (high - low), 0)
        )

    def of_change(self, change: Tensor) -> Tensor:
        """(row, step, 1, cell) from (row, step, variable, cell)."""
        return ((torch.matmul(self.is_temperature, change) - self.centre) * self.gain).unsqueeze(2)


class Sums(NamedTuple):
    """Over years, so that those of separate years add up."""

    warming: Tensor
    """(step, power, cell), from the power zero, which counts the years."""
    residual: Tensor
    """(step, power, variable, cell), times the powers of warming."""
    change: Tensor
    moments: Tensor
    """(step, 4, variable, cell): the residual's square, that times warming, its cube and its fourth power."""

    @classmethod
    def of(cls, blocks: Blocks, response: ForcedResponse, warming: LocalWarming) -> "Sums":
        steps, variables, cells = response.climate.shape
        products = (torch.zeros(steps, _POWERS, variables, cells) for _ in range(3))
        sums = cls(torch.zeros(steps, 2 * _POWERS - 1, cells), *products)
        for features, fields in blocks:
            for step, tile, change, residual in _residuals(features, fields, response):
                own = (warming.is_temperature @ change - warming.centre[step, tile]) * warming.gain[
                    step, tile
                ]
                powers = list(accumulate([own] * (2 * _POWERS - 2), mul, initial=torch.ones_like(own)))
                sums.warming[step, :, tile] += torch.stack([power.sum(0) for power in powers])
                for total, values in ((sums.residual, residual), (sums.change, change)):
                    for index, power in enumerate(powers[:_POWERS]):
                        total[step, index, :, tile] += (power[:, None] * values).sum(0)
                squares = (residual := residual.double()).square()
                moments = (squares, squares * own[:, None], squares * residual, squares * squares)
                sums.moments[step, ..., tile] += torch.stack([moment.sum(0) for moment in moments])
        return sums

    @property
    def spread(self) -> Tensor:
        return (self.moments[:, 0] / (self.warming[0, 0, 0] - 2).clamp(min=1)).sqrt()


@dataclass(frozen=True, eq=False)
class LocalStatistics(Part):
    """Moments of the residuals, and least-squares polynomials in warming."""

    skewness: Tensor = axes("step variable cell", bits=4)
    kurtosis: Tensor = axes("step variable cell", bits=4)
    bend: Tensor = axes("step power variable cell", bits=6)
    """The residual as a cubic in warming."""
    path: Tensor = axes("step power variable cell", bits=9)
    """The linear change as a cubic in warming."""
    spread_trend: Tensor = axes("step line_power variable cell", bits=4)
    """The residual's variance, relative to its mean, as a line in warming."""

    @classmethod
    def fit(cls, sums: Sums) -> "LocalStatistics":
        years = sums.warming[0, 0, 0]
        variance = (sums.moments[:, 0] / years).double() + 1e-30
        bend = _least_squares(sums.warming, sums.residual)
        explained = (bend * sums.residual).sum(1) / variance
        return cls.of(
            skewness=sums.moments[:, 2] / years / variance**1.5,
            kurtosis=sums.moments[:, 3] / years / variance**2,
            bend=bend * (1 - _CHANCE_BEND / explained.clamp(min=_CHANCE_BEND))[:, None],
            path=_least_squares(sums.warming, sums.change),
            spread_trend=_least_squares(sums.warming, (sums.moments[:, :2] / variance[:, None]).float()),
        )


def polynomial(coefficients: Tensor, at: Tensor) -> Tensor:
    """(step, power, variable, cell) coefficients at (row, step, 1, cell), by Horner's rule."""
    *lower, total = coefficients.unbind(1)
    for coefficient in reversed(lower):
        total = torch.addcmul(coefficient, total, at)
    return total


def _residuals(
    features: np.ndarray, fields: np.ndarray, response: ForcedResponse
) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """Each step of the year and tile of cells, with the (year, variable, cell) linear change and residual."""
    amplitudes = response.amplitudes(response.standardise(features))
    years, steps, variables, cells = fields.shape
    size = max(1, _VALUES_A_TILE // (years * variables))
    for tile, step in product(slices(cells, size), range(steps)):
        own = response.subset(tile, slice(step, step + 1))
        change = own.change(amplitudes[:, step, None])[:, 0]
        yield step, tile, change, torch.from_numpy(fields[:, step, :, tile]) - own.climate[0] - change


def _least_squares(warming_sums: Tensor, sums: Tensor) -> Tensor:
    """Polynomials in warming, from the sums of its powers and (step, power, variable, cell) products."""
    powers = torch.arange(sums.shape[1])
    solved = []
    for own_sums, products in zip(warming_sums, sums, strict=True):
        gram = own_sums[powers[:, None] + powers].permute(2, 0, 1).double()
        gram += torch.diag(torch.where(powers > 1, 0.05, 1e-4))
        solved.append(torch.linalg.solve(gram, products.permute(2, 0, 1).double()).permute(1, 2, 0).float())
    return torch.stack(solved)
