"""A distribution for every cell and step, as a rising, piecewise-linear map of a standard normal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

KNOTS = (-2.0, -1.0, 0.0, 1.0, 2.0, 3.0)
# Points and weights for means over a standard normal. The knots fall midway between points.
POINTS = torch.arange(-3.75, 4.0, 0.5)
WEIGHTS = torch.softmax(-(POINTS**2) / 2, 0)
_MOST_DEVIATIONS = 5.0


def stretches(normal: Tensor) -> Tensor:
    """(point, segment): how much of the way from zero to each point lies in each segment."""
    lows, highs = normal.new_tensor([-math.inf, *KNOTS]), normal.new_tensor([*KNOTS, math.inf])
    return normal[:, None].clamp(lows, highs) - torch.zeros_like(lows).clamp(lows, highs)


# The mean of an unbounded map lies this far from its median for each unit of each slope.
MEAN_STRETCHES = WEIGHTS @ stretches(POINTS)


@dataclass(frozen=True)
class Quantiles:
    """`median` is (row, step, variable, cell), before bounds. `bounds` is (2, variable, 1).

    `slopes` is (row, step, segment, variable, cell). A single segment makes a normal distribution.
    """

    median: Tensor
    slopes: Tensor
    bounds: Tensor

    def row(self, index: int) -> "Quantiles":
        return Quantiles(self.median[index, None], self.slopes[index, None], self.bounds)

    def variable(self, index: int) -> "Quantiles":
        parts = (self.median, self.slopes, self.bounds)
        return Quantiles(*(part[..., index, None, :] for part in parts))

    def at(self, normal: Tensor, out: Tensor | None = None) -> Tensor:
        """The values that standard normal deviates of the full shape stand for."""
        level, bends = self._hinges
        total = torch.addcmul(level, self.slopes[:, :, 0], normal, out=out)
        for knot, bend in zip(KNOTS, bends, strict=False):
            normal = normal.clamp(min=knot) if knot == KNOTS[0] else normal.clamp_(min=knot)
            total.addcmul_(bend, normal)
        total += self.median
        for variable, low, high in self._bounded:
            total[..., variable, :].clamp_(low, high)
        return total

    @cached_property
    def _bounded(self) -> list[tuple[int, float, float]]:
        """The variables that have a bound. Clamping by numbers is several times faster than by tensors."""
        limits = enumerate(self.bounds[..., 0].T.tolist())
        return [(index, low, high) for index, (low, high) in limits if low > -math.inf or high < math.inf]

    @cached_property
    def _hinges(self) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The map less its median is level + slope₀ z + Σ bend · max(z, knot), for speed."""
        bends = self.slopes.diff(dim=2)
        at_zero = bends.new_tensor(KNOTS[: bends.shape[2]]).clamp(min=0)
        return -(bends * at_zero[:, None, None]).sum(2), bends.unbind(2)

    def offsets(self) -> Tensor:
        """(row, step, point, variable, cell): the quantiles at `POINTS`, less the median."""
        points, median = POINTS.to(self.median.device), self.median[:, :, None]
        steps = stretches(points) if self.slopes.shape[2] > 1 else points[:, None]
        spread = (steps @ self.slopes.flatten(-2)).unflatten(-1, self.median.shape[-2:])
        return spread.clamp_(self.bounds[0] - median, self.bounds[1] - median)

    def mean(self) -> Tensor:
        """The expected value."""
        if self.slopes.shape[2] == 1 and not self.bounds.isfinite().any():
            return self.median
        mean = (WEIGHTS.to(self.median.device) @ self.offsets().flatten(-2)).view_as(self.median)
        return mean.add_(self.median).clamp_(self.bounds[0], self.bounds[1])

    def mean_given(self, centre: Tensor, spread: Tensor) -> Tensor:
        """The expected value if the deviate is known to have this centre and spread."""
        total = torch.zeros_like(self.median)
        for point, weight in zip(POINTS.tolist(), WEIGHTS.tolist(), strict=True):
            total.add_(self.at(centre + point * spread) - self.median, alpha=weight)
        return total.add_(self.median).clamp_(self.bounds[0], self.bounds[1])

    def deviates(self, values: Tensor) -> Tensor:
        """The inverse of `at`. A value on a bound gives the mean of all deviates that lead there."""
        normal, offset = torch.zeros_like(values), values - self.median
        for reached, slope, low, high in self._segments:
            normal += (offset - reached).div_(slope).clamp_(low, high)
        normal.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        varies = self.slopes[:, :, 0] > 0
        for variable, low, high in self._bounded:
            deviates, seen = normal[..., variable, :], values[..., variable, :]
            for sign, on_bound in ((-1, seen <= low), (1, seen >= high)):
                places = (on_bound & varies[..., variable, :]).nonzero(as_tuple=True)
                edge = sign * deviates[places]
                deviates[places] = sign * math.sqrt(2 / math.pi) / torch.special.erfcx(edge / math.sqrt(2))
        return normal.mul_(varies)

    @cached_property
    def _segments(self) -> list[tuple[Tensor, Tensor, float, float]]:
        """At each segment's point nearest to zero: the map less its median, the slope, and its reach."""
        edges = np.array([-math.inf, *(KNOTS if self.slopes.shape[2] > 1 else ()), math.inf])
        nearest = np.clip(0, edges[:-1], edges[1:])
        anchors = self.slopes.new_tensor(nearest)
        steps = stretches(anchors) if len(anchors) > 1 else anchors[:, None]
        reached = (steps @ self.slopes.flatten(-2)).view_as(self.slopes)
        tensors = reached.unbind(2), self.slopes.clamp(min=1e-20).unbind(2)
        return list(zip(*tensors, edges[:-1] - nearest, edges[1:] - nearest, strict=True))
