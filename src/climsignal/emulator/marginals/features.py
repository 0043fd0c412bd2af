"""The network's inputs that do not depend on the forcing."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.local import LocalStatistics, LocalWarming
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.sphere.mesh import fibonacci_sphere, interpolation_matrix, nearest_node, pooling_matrix

NODES = fibonacci_sphere(96)
"""Of the network's mesh."""
MOST_INPUT = 4.0


@dataclass(frozen=True, eq=False)
class Scales(Part):
    """Typical sizes that the network's inputs are measured in. They stay as they were in training."""

    level: Tensor = axes("variable one")
    contrast: Tensor = axes("variable one")
    spread: Tensor = axes("variable one")
    change: Tensor = axes("variable one")

    @classmethod
    def fit(
        cls, valid: np.ndarray, response: ForcedResponse, spread: Tensor, local: LocalStatistics
    ) -> "Scales":
        weights = torch.from_numpy(valid / valid.sum(1, keepdims=True)) / len(spread)
        varying = response.varies / response.varies.sum((0, 2), keepdim=True).clamp(min=1)
        level = (response.climate * weights).sum((0, 2))[:, None]

        def size(fields: Tensor, shares: Tensor) -> Tensor:
            return (fields.double() ** 2 * shares).sum((0, 2)).sqrt()[:, None] + 1e-20

        typical = size(spread, varying)
        return cls.of(
            level=level,
            contrast=size(response.climate - level, weights) + typical,
            spread=typical,
            change=size(local.path[:, 1], varying) + 0.1 * typical,
        )


@dataclass(frozen=True, eq=False)
class StaticFeatures(Part):
    """Of the geography and the mean climate, and the maps between cells and mesh."""

    scales: Scales
    valid: Tensor = axes("variable cell")
    of_cells: Tensor = axes("step channel cell")
    of_nodes: Tensor = axes("step channel node")
    node_patterns: Tensor = axes("variable pattern node")
    to_cells: Tensor = axes("node cell")

    @classmethod
    def gather(cls, layout: Layout, response: ForcedResponse, scales: Scales) -> "StaticFeatures":
        # A region without a centroid is put at the Earth's centre, where any node serves as well.
        positions, valid = np.nan_to_num(layout.cells.positions), torch.from_numpy(layout.valid)
        steps = layout.steps_per_year
        angles = 2 * np.pi * np.arange(steps) / steps
        season = torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], 1)[:, :, None])
        ground = np.stack([2 * layout.land - 1, layout.altitude / 2000, 2 * np.abs(positions[:, 2]) - 1])
        climate = valid * (response.climate.mean(0) - scales.level) / scales.contrast
        pooling = pooling_matrix(nearest_node(NODES, positions), layout.cells.area)
        pooling.resize(len(NODES), len(positions))
        pooled = (pooling @ response.patterns.flatten(0, 1).numpy().T).T.reshape(len(valid), -1, len(NODES))
        return cls.of(
            scales=scales,
            valid=valid,
            of_cells=_channels(steps, climate, ground, season * torch.tensor(positions[:, 2])),
            of_nodes=_channels(steps, NODES.T, (pooling @ ground.T).T, season.expand(-1, -1, len(NODES))),
            node_patterns=pooled / scales.change[..., None].numpy(),
            to_cells=interpolation_matrix(NODES, positions, 4).astype(np.float32).T.toarray(),
        )


@dataclass(frozen=True, eq=False)
class LocalFeatures(Part):
    """Of each cell's own residuals. In training they come from other years than the ones to be predicted."""

    warming: LocalWarming
    statistics: LocalStatistics
    per_spread: Tensor = axes("step variable cell")
    shape: Tensor = axes("step channel cell")

    @classmethod
    def gather(
        cls, static: StaticFeatures, warming: LocalWarming, spread: Tensor, local: LocalStatistics
    ) -> "LocalFeatures":
        spread = spread + 1e-4 * static.scales.spread
        shape = (
            (spread / static.scales.spread).log() / 2,
            local.skewness.asinh(),
            (local.kurtosis.clamp(min=1) / 3).log(),
        )
        channels = _channels(len(spread), *(static.valid * one for one in shape))
        return cls.of(warming=warming, per_spread=static.valid / spread, shape=channels, statistics=local)


def _channels(steps: int, *parts: Tensor | np.ndarray) -> Tensor:
    by_step = [torch.as_tensor(part).float().expand(steps, -1, -1) for part in parts]
    return torch.cat(by_step, 1).clamp_(-MOST_INPUT, MOST_INPUT)
