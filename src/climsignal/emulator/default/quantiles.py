"""A distribution for every cell and month, as a rising, piecewise-linear map of a standard normal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

KNOTS = (-2.0, -1.0, 0.0, 1.0, 2.0, 3.0)
# Points and weights for means over a standard normal. The knots fall midway between points.
POINTS = torch.arange(-3.25, 4.0, 0.5)
WEIGHTS = torch.softmax(-(POINTS**2) / 2, 0)
_MOST_DEVIATIONS = 5.0


def stretches(normal: Tensor) -> Tensor:
    """(point, segment): how much of the way from zero to each point lies in each segment."""
    lows, highs = normal.new_tensor([-math.inf, *KNOTS]), normal.new_tensor([*KNOTS, math.inf])
    return normal[:, None].clamp(lows, highs) - torch.zeros_like(lows).clamp(lows, highs)


@dataclass(frozen=True)
class Quantiles:
    """`median` is (row, month, variable, cell), before bounds. `bounds` is (2, variable, 1).

    `slopes` is (row, month, segment, variable, cell). A single segment makes a normal distribution.
    """

    median: Tensor
    slopes: Tensor
    bounds: Tensor

    def row(self, index: int) -> "Quantiles":
        return Quantiles(self.median[index, None], self.slopes[index, None], self.bounds)

    def at(self, normal: Tensor) -> Tensor:
        """The values that standard normal deviates stand for."""
        return self._unbounded(normal).clamp_(self.bounds[0], self.bounds[1])

    def mean(self, centre: Tensor | None = None, spread: Tensor | None = None) -> Tensor:
        """The expected value, if the deviate is standard normal or has this centre and spread."""
        origin = torch.zeros_like(self.bounds[0]) if centre is None else centre
        total = torch.zeros_like(self.median)
        for point, weight in zip(POINTS.tolist(), WEIGHTS.tolist(), strict=True):
            # Departures from the median keep their digits in the sum.
            total.add_(
                self.at(origin + (point if spread is None else point * spread)) - self.median, alpha=weight
            )
        return (total + self.median).clamp_(self.bounds[0], self.bounds[1])

    def deviates(self, values: Tensor) -> Tensor:
        """The inverse of `at`. A value on a bound gives the mean of all deviates that lead there."""
        normal = torch.zeros_like(values)
        for slope, low, high, anchor in self._segments():
            reached = self._unbounded(torch.full_like(self.bounds[0], anchor))
            normal += ((values - reached) / slope.clamp(min=1e-20)).clamp_(low - anchor, high - anchor)
        normal.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        for sign, on_bound in ((-1, values <= self.bounds[0]), (1, values >= self.bounds[1])):
            edge = sign * normal[on_bound]
            normal[on_bound] = sign * math.sqrt(2 / math.pi) / torch.special.erfcx(edge / math.sqrt(2))
        return normal * (self.slopes[:, :, 0] > 0)

    def _unbounded(self, normal: Tensor) -> Tensor:
        total = None
        for slope, low, high, anchor in self._segments():
            stretch = normal.clamp(low, high)
            stretch = stretch.sub_(anchor) if anchor else stretch
            total = slope * stretch if total is None else total.addcmul_(slope, stretch)
        assert total is not None
        return total.add_(self.median)

    def _segments(self) -> Iterator[tuple[Tensor, float, float, float]]:
        """Each segment's slope, its ends, and its point nearest to zero."""
        edges = (-math.inf, *(KNOTS if self.slopes.shape[2] > 1 else ()), math.inf)
        for slope, low, high in zip(self.slopes.unbind(2), edges, edges[1:], strict=False):
            yield slope, low, high, min(max(0.0, low), high)
