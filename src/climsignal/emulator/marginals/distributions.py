"""From the driver's features to every cell's distribution, a cache-sized tile at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.network import Shaper
from climsignal.emulator.parameters import EVERY, Part, axes
from climsignal.emulator.response.error import ResponseError
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.learning.device import batch_size
from climsignal.runtime.slicing import slices
from climsignal.sphere.cells import EARTH_RADIUS_M
from climsignal.stats.quantiles import Quantiles

# Over less of the Earth, or in fewer cells, the total is itself too skewed to draw this way.
_LEAST_SHARE_OF_EARTH, _LEAST_CELLS = 0.5, 50


@dataclass(frozen=True, eq=False)
class RainTotal(Part):
    """The global total of rain, which energy holds far steadier than the sum of its skewed parts would be.

    It is drawn as one more place of the variability, and each step's map is scaled to meet it.
    """

    variable: int
    weights: Tensor = axes("cell")

    @classmethod
    def fit(cls, layout: Layout) -> "RainTotal | None":
        if "pr" not in layout.variables or layout.bounds[0, layout.variables.index("pr")] != 0:
            return None
        index = layout.variables.index("pr")
        area = layout.cells.area[layout.valid[index]]
        if area.sum() < _LEAST_SHARE_OF_EARTH * 4 * np.pi * EARTH_RADIUS_M**2 or len(area) < _LEAST_CELLS:
            return None
        return cls(index, torch.from_numpy(layout.weights[index]))

    def expected(self, quantiles: Quantiles, cells: slice) -> Tensor:
        """These cells' part of the (row, step) total."""
        return self._mean(quantiles) @ self.weights[cells]

    def anomaly(self, fields: Tensor, quantiles: Quantiles, cells: slice) -> Tensor:
        return (fields[..., self.variable, :] - self._mean(quantiles)).nan_to_num_(0) @ self.weights[cells]

    def impose(self, fields: Tensor, totals: Tensor) -> None:
        rain = fields[:, :, self.variable]
        rain *= (totals / (rain @ self.weights)).nan_to_num_(1).clamp_(0.5, 2)[..., None]

    def _mean(self, quantiles: Quantiles) -> Tensor:
        return quantiles.variable(self.variable).mean()[:, :, 0]


# Cells times steps in a tile: enough to hide Python's overhead, few enough to stay in cache.
_TILE_SIZE = {"cpu": 3 * 2**13, "cuda": 3 * 2**20}
_LARGER_WITHOUT_NETWORK = 6
# What the network holds at once for each cell, step and variable.
_BYTES_A_VALUE = 400


@dataclass(frozen=True, eq=False)
class Distributions(Part):
    """Without a network each distribution is normal about the linear response, cut at the bounds."""

    response: ForcedResponse
    spread: Tensor = axes("step variable cell")
    bounds: Tensor = axes("side variable one")
    rain: RainTotal | None = None
    shaper: Shaper | None = None
    balance: Tensor | None = axes("term variable", default=None)
    variables: list[int] | None = None
    """The only ones to give."""

    @classmethod
    def normal(cls, layout: Layout, response: ForcedResponse, spread: Tensor) -> Self:
        return cls(response, spread, torch.from_numpy(layout.bounds[..., None]))

    @property
    def device(self) -> torch.device:
        return self.bounds.device

    @property
    def rows_a_tile(self) -> int:
        return max(1, self._cells_a_tile // self.spread.shape[-1])

    @property
    def _cells_a_tile(self) -> int:
        steps, variables, _ = self.spread.shape
        most = _TILE_SIZE[self.device.type] * (1 if self.shaper else _LARGER_WITHOUT_NETWORK)
        return max(1, batch_size(self.device, variables * _BYTES_A_VALUE, most) // steps)

    def to(self, device: torch.device) -> Self:
        if self.shaper:
            self.shaper.network.to(device)
        return super().to(device)

    def only(self, variables: Sequence[int]) -> Self:
        """The network needs all variables as its inputs. Without it, the others are not worked out at all."""
        rain = self.rain if self.rain and self.rain.variable in variables else None
        rain = rain and replace(rain, variable=variables.index(rain.variable))
        cut = self if self.shaper else self.along("variable", torch.tensor(variables, device=self.device))
        return replace(cut, rain=rain, variables=list(variables))

    def context(self, amplitudes: Tensor) -> Tensor:
        return self.shaper.context(amplitudes) if self.shaper else amplitudes

    def shapes(self, change: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The linear response, and the network's shift and slopes about it in units of the spread."""
        linear = self.response.climate + change
        assert self.shaper
        return linear, *self.shaper(linear, change, context, self.bounds)

    def tiles(
        self, features: np.ndarray, replicates: tuple[ResponseError, np.ndarray, Tensor] | None = None
    ) -> Iterator[tuple[slice, slice, Quantiles]]:
        """Rows, cells and their distributions, for (row, step, predictor, timescale) `features`.

        `replicates` holds the response's error, and each row's year and random weights.
        """
        standard, size, count = self.response.standardise(features), self._cells_a_tile, self.spread.shape[-1]
        for rows in slices(len(features), self.rows_a_tile):
            amplitudes = self.response.amplitudes(standard[rows])
            context = self.context(amplitudes)
            if replicates:
                error, years, weights = replicates
                errors = error.amplitudes(standard[rows], years[rows], weights[rows])
            for cells in slices(count, size):
                tile = self.subset(cells) if count > size else self
                change = tile.response.change(amplitudes)
                if replicates:
                    drawn = error.subset(cells).change(errors)
                    drawn = drawn if self.shaper else drawn[:, :, self.variables or EVERY]
                    change = change.addcmul_(drawn, tile.response.varies)
                yield rows, cells, tile._quantiles(standard[rows], change.contiguous(), context)

    def normal_scores(self, features: np.ndarray, members: Sequence[np.ndarray]) -> Tensor:
        """Each member's (row, step, variable, cell) fields as (row, step, place) standard normal values.

        They are zero where a field is NaN. The last place is the anomaly of the rain's total, in its units.
        """
        values = [torch.from_numpy(fields).to(self.device) for fields in members]
        places = values[0].new_zeros(len(values), *values[0].shape[:2], self.spread[0].numel() + 1)
        normal = places[..., :-1].unflatten(-1, self.spread.shape[1:])
        for rows, cells, quantiles in self.tiles(features):
            tile = [own[rows, ..., cells] for own in values]
            for member, own in enumerate(tile):
                normal[member, rows, ..., cells] = quantiles.deviates(own).nan_to_num_(0)
            if self.rain:
                places[:, rows, :, -1] += self.rain.anomaly(torch.stack(tile), quantiles, cells)
        return places

    def _quantiles(self, standard: Tensor, change: Tensor, context: Tensor) -> Quantiles:
        shift = None if self.balance is None else (standard @ self.balance[:-1] + self.balance[-1])[..., None]
        if self.shaper is None:
            median = change.add_(self.response.climate)
            median = median if shift is None else median.addcmul_(shift, self.spread)
            return Quantiles(median, self.spread.expand_as(median).unsqueeze(2), self.bounds)
        linear, own, slopes = self.shapes(change, context)
        median = linear.addcmul_(own if shift is None else own + shift, self.spread)
        parts = median, slopes.mul_(self.spread.unsqueeze(1)), self.bounds
        return Quantiles(*(part[..., self.variables or EVERY, :] for part in parts))
