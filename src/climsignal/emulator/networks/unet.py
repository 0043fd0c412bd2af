"""The paper's graph U-Net, as it is trained. `frozen` holds the same function arranged for speed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import relu, selu

from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.operators import Graph, NodeMap
from climsignal.sphere import mesh
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells

PAPER_WIDTH = 64
POOLINGS = 4
NEIGHBOURS = 4
INTERPOLATION_NEIGHBOURS = 10
_PAPER_CELLS = 192 * 288
_PAPER_CELL_AREA = 4 * math.pi * EARTH_RADIUS_M**2 / _PAPER_CELLS
_PAPER_DEEPEST_DIVISIONS = 30

# (in_channels, out_channels) -> a module that takes (batch, node, channel) features and a `Graph`.
LayerType = Callable[[int, int], nn.Module]


def default_width(cells: Cells) -> int:
    """The paper's on its grid, and down to 16 at 24×36, where a wider network only learns more slowly."""
    return int(np.clip(8 * round(PAPER_WIDTH / 8 * (len(cells) / _PAPER_CELLS) ** (1 / 3)), 16, PAPER_WIDTH))


def place_features(cells: Cells, altitude: np.ndarray) -> Tensor:
    """(cell, 2): latitude and altitude, within ±1. As in the paper, longitude is left out."""
    return torch.tensor(np.column_stack([cells.lat / 90, altitude / np.abs(altitude).max(initial=1)])).float()


def deepest_divisions(cells: Cells) -> int:
    """Voxels along each side at the deepest level: 30 at 192×288, and in step with the cells' size."""
    return max(2, round(_PAPER_DEEPEST_DIVISIONS * math.sqrt(_PAPER_CELL_AREA / cells.area.mean())))


@dataclass(frozen=True)
class Pyramid:
    """Five graphs, from the cells themselves to the coarsest voxels, and the four maps each way."""

    neighbours: list[np.ndarray]
    pooling: list[csr_array]
    interpolation: list[csr_array]

    @classmethod
    def of(cls, cells: Cells) -> "Pyramid":
        levels, pooling, interpolation = [cells.positions], [], []
        for halvings_left in reversed(range(POOLINGS)):
            voxels = mesh.voxel_clusters(levels[-1], deepest_divisions(cells) * 2**halvings_left)
            pooling.append(mesh.pooling_matrix(voxels))
            levels.append(pooling[-1] @ levels[-1])
            interpolation.append(mesh.interpolation_matrix(levels[-1], levels[-2], INTERPOLATION_NEIGHBOURS))
        return cls([mesh.nearest_neighbours(level, NEIGHBOURS) for level in levels], pooling, interpolation)


def weight_bytes(width: int) -> float:
    return 4.0 * 1330 * width**2


def training_bytes(pyramid: Pyramid, width: int) -> float:
    """Roughly: the weights with their gradients, moments and best copy, and what each level keeps."""
    features = sum(len(level) * width * 2**n for n, level in enumerate(pyramid.neighbours[:POOLINGS]))
    return 5 * weight_bytes(width) + 4.0 * 24 * features


class GraphUNet(nn.Module):
    """(batch, cell, inputs) to (batch, cell, outputs). Lists of stages all run from fine to coarse.

    Down: convolution, ReLU, pooling. Up: convolution, two linear maps with ELU, interpolation, and
    the skip connection. Last: two convolutions with SELU, and a linear map.
    """

    def __init__(
        self,
        pyramid: Pyramid,
        inputs: int,
        outputs: int,
        width: int = PAPER_WIDTH,
        layer: LayerType = FiLMConv,
    ) -> None:
        super().__init__()
        self.graphs = nn.ModuleList(Graph(neighbours) for neighbours in pyramid.neighbours)
        self.pool = nn.ModuleList(NodeMap(matrix) for matrix in pyramid.pooling)
        self.interpolate = nn.ModuleList(NodeMap(matrix) for matrix in pyramid.interpolation)
        widths = [width * 2**level for level in range(POOLINGS)]
        arriving = [2 * coarser for coarser in widths[1:]] + widths[-1:]
        self.down = nn.ModuleList(map(layer, [inputs, *widths[:-1]], widths))
        self.up = nn.ModuleList(map(layer, arriving, widths))
        self.mix = nn.ModuleList(
            nn.Sequential(nn.Linear(n, n), nn.ELU(), nn.Linear(n, n), nn.ELU()) for n in widths
        )
        self.last = nn.ModuleList([layer(2 * width, width), layer(width, width)])
        self.head = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for level in range(POOLINGS):
            skips.append(relu(self.down[level](features, self.graphs[level])))
            features = self.pool[level](skips[-1])
        for level in reversed(range(POOLINGS)):
            features = self.mix[level](self.up[level](features, self.graphs[level + 1]))
            features = torch.cat([self.interpolate[level](features), skips[level]], dim=-1)
        for convolution in self.last:
            features = selu(convolution(features, self.graphs[0]))
        return self.head(features)
