"""A graph U-Net on a coarse, even mesh, and a head that works cell by cell.

It sees the forced state and never its own output, so it cannot feed an error back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from climsignal.emulator.marginals.features import MOST_INPUT, NODES, LocalFeatures, Scales, StaticFeatures
from climsignal.emulator.marginals.local import polynomial
from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.operators import Graph, NodeMap
from climsignal.emulator.parameters import Part, axes
from climsignal.sphere.mesh import (
    fibonacci_sphere,
    interpolation_matrix,
    nearest_neighbours,
    nearest_node,
    pooling_matrix,
)
from climsignal.stats.quantiles import KNOTS, MEAN_STRETCHES

_HUBS = fibonacci_sphere(24)
_NEIGHBOURS, _CONTEXT = 5, 8


class MeshUNet(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.fine, self.coarse = (Graph(nearest_neighbours(mesh, _NEIGHBOURS)) for mesh in (NODES, _HUBS))
        self.pool = NodeMap(pooling_matrix(nearest_node(_HUBS, NODES)))
        self.unpool = NodeMap(interpolation_matrix(_HUBS, NODES, 3))
        self.down, self.up = FiLMConv(in_channels, width), FiLMConv(width, width)
        self.middle = nn.ModuleList(FiLMConv(width, width) for _ in range(2))
        self.out = nn.Linear(width, _CONTEXT)

    def forward(self, nodes: Tensor) -> Tensor:
        """(batch, channel, node) to bounded (batch, context, node)."""
        skipped = self.down(nodes.transpose(1, 2), self.fine)
        hubs = self.pool(skipped)
        for layer in self.middle:
            hubs = hubs + layer(hubs, self.coarse)
        return self.out(self.up(skipped + self.unpool(hubs), self.fine)).tanh().transpose(1, 2)


class CellHead(nn.Module):
    """Two hidden layers. Its output starts at zero, where the emulator equals the linear one."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        sizes = (in_channels + _CONTEXT, width, width, out_channels)
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, channels: Tensor) -> Tensor:
        """(batch, channel, cell) in and out, so that work on single channels is contiguous."""
        for index, layer in enumerate(self.layers):
            weight, bias = layer.parameters()
            channels = channels.relu_() if index else channels
            channels = torch.baddbmm(bias[:, None], weight.expand(len(channels), -1, -1), channels)
        return channels


class ShapeNetwork(nn.Module):
    def __init__(self, node_channels: int, cell_channels: int, out_channels: int, width: int) -> None:
        super().__init__()
        self.unet = MeshUNet(node_channels, max(2, width // 3))
        self.head = CellHead(cell_channels, width, out_channels)


_SEGMENTS = len(KNOTS) + 1
# The furthest that the network can move a median on its own, in standard deviations, and a slope.
_MOST_SHIFT, _MOST_DOUBLINGS = 4.0, 5.0
_MOST_GATE = 1.1


def new_network(variables: int, width: int, seed: int = 0) -> ShapeNetwork:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return ShapeNetwork(variables + 8, 11 * variables + 5, (3 + _SEGMENTS) * variables, width)


@dataclass(frozen=True, eq=False)
class Switches(Part):
    """One or zero for each variable."""

    shapes: Tensor = axes("variable one")
    """Whether the network acts on it at all."""
    moves_mean: Tensor = axes("variable one")
    """Whether its mean may leave the linear response."""


@dataclass(frozen=True, eq=False)
class TrainedNetwork(Part):
    width: int
    weights: Mapping[str, Tensor]
    scales: Scales
    switches: Switches

    def module(self) -> ShapeNetwork:
        network = new_network(len(self.scales.level), self.width)
        network.load_state_dict(self.weights)
        return network


@dataclass(frozen=True, eq=False)
class Shaper(Part):
    """The network with its fixed inputs."""

    network: ShapeNetwork
    switches: Switches
    static: StaticFeatures
    local: LocalFeatures

    def context(self, amplitudes: Tensor) -> Tensor:
        """(row, step, channel, node): what the U-Net makes of the forced change around the globe."""
        change = torch.einsum("rmvp,vpn->rmvn", amplitudes, self.static.node_patterns)
        fixed = self.static.of_nodes.expand(len(change), -1, -1, -1)
        nodes = torch.cat([change.clamp_(-MOST_INPUT, MOST_INPUT), fixed], 2)
        return self.network.unet(nodes.flatten(0, 1)).unflatten(0, nodes.shape[:2])

    def __call__(
        self, linear: Tensor, change: Tensor, context: Tensor, bounds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The median's shift from `linear`, and each segment's slope, both in units of the cell's spread.

        `linear` and `change` are (row, step, variable, cell).
        """
        static, local, per_spread = self.static, self.local.statistics, self.local.per_spread
        with torch.autocast(change.device.type, enabled=False):
            warming = self.local.warming.of_change(change)
        known = warming.clamp(-1, 1)
        bend = polynomial(local.bend, known) * per_spread
        # Past the warming seen in training the path goes straight on, as the linear change does.
        path = polynomial(local.path, known).addcmul_(local.path[:, 1], warming - known)
        detour = path.sub_(change).mul_(per_spread).clamp_(-2 * _MOST_SHIFT, 2 * _MOST_SHIFT)
        channels = [
            (linear - static.scales.level) / static.scales.contrast,
            change / static.scales.change,
            bend,
            detour,
            polynomial(local.spread_trend, known) - 1,
            *(_nearness(linear, bound, per_spread) for bound in bounds),
            *(fixed.expand(len(change), -1, -1, -1) for fixed in (self.local.shape, static.of_cells)),
            context @ static.to_cells,
        ]
        inputs = torch.cat(channels, 2).clamp_(-MOST_INPUT, MOST_INPUT)
        outputs = (
            self.network.head(inputs.flatten(0, 1)).float().view(*change.shape[:2], -1, *change.shape[2:])
        )
        # This is tanh, which PyTorch computes several times slower on some processors; likewise exp.
        outputs = outputs.mul_(2).sigmoid_().mul(2 * self.switches.shapes).sub_(self.switches.shapes)
        gated = torch.addcmul(outputs[:, :, 1] * bend, outputs[:, :, 2], detour)
        shift = torch.add(_MOST_GATE * gated, outputs[:, :, 0], alpha=_MOST_SHIFT)
        slopes = (_MOST_DOUBLINGS * outputs[:, :, 3:]).exp2_()
        with torch.autocast(change.device.type, enabled=False):
            lean = (MEAN_STRETCHES.to(slopes.device) @ slopes.flatten(-2)).view_as(shift)
        return torch.lerp(-lean, shift, self.switches.moves_mean), slopes


def _nearness(values: Tensor, bound: Tensor, per_spread: Tensor) -> Tensor:
    """Two on a bound, falling to zero far from it or where there is none."""
    room = (values - bound.nan_to_num(0, 0, 0)).abs_().mul_(per_spread)
    return 2 * bound.isfinite() / room.add_(1)
