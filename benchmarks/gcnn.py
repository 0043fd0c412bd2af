"""One month of the paper's graph U-Net at 192×288, against the same network from PyTorch Geometric layers.

`python -m benchmarks.gcnn` times 80 years on a CUDA device.
"""

import time
from copy import deepcopy
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, selu

from benchmarks.harness import Comparison, Timing, measure, of_matrix_peak
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.frozen import FrozenUNet
from climsignal.emulator.networks.unet import POOLINGS, GraphUNet, Pyramid
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

GRID, VARIABLES = (192, 288), 6
TARGET = 2.5
# The RMS difference allowed, as a share of the output's spread over the cells.
TOLERANCE = 1e-4


class GeometricUNet(nn.Module):
    """`network` from the library's FiLMConv and scatter, as its pooling and interpolation use it."""

    def __init__(self, network: GraphUNet, pyramid: Pyramid) -> None:
        super().__init__()
        self.down, self.up, self.last = (
            nn.ModuleList(map(_geometric_layer, layers))
            for layers in (network.down, network.up, network.last)
        )
        self.mix, self.head = deepcopy(network.mix), deepcopy(network.head)
        self.edges = [graph.edge_index for graph in network.graphs]
        self.clusters = [torch.tensor(matrix.tocsc().indices).long() for matrix in pyramid.pooling]
        self.links = [
            (torch.tensor(m.row).long(), torch.tensor(m.col).long(), torch.tensor(m.data).float()[:, None])
            for m in (matrix.tocoo() for matrix in pyramid.interpolation)
        ]

    def forward(self, features: Tensor) -> Tensor:
        from torch_geometric.utils import scatter

        skips = []
        for level in range(POOLINGS):
            skips.append(relu(self.down[level](features, self.edges[level])))
            features = scatter(skips[-1], self.clusters[level], reduce="mean")
        for level in reversed(range(POOLINGS)):
            features = self.mix[level](self.up[level](features, self.edges[level + 1]))
            targets, sources, weights = self.links[level]
            features = torch.cat([scatter(features[sources] * weights, targets), skips[level]], dim=1)
        for convolution in self.last:
            features = selu(convolution(features, self.edges[0]))
        return self.head(features)


@torch.no_grad()
def _geometric_layer(ours: FiLMConv) -> nn.Module:
    import torch_geometric.nn

    theirs = torch_geometric.nn.FiLMConv(*ours.weight.shape[1:])
    value, shift, scale, own_value, own_shift, own_scale = ours.weight.mT
    theirs.lins[0].weight.copy_(value)
    theirs.films[0].weight.copy_(torch.cat([shift, scale]))
    theirs.films[0].bias.copy_(ours.bias.flatten())
    theirs.lin_skip.weight.copy_(own_value)
    theirs.film_skip.weight.copy_(torch.cat([own_shift, own_scale]))
    return theirs


@cache
def _problem() -> tuple[GraphUNet, Pyramid, Tensor]:
    torch.manual_seed(0)
    pyramid = Pyramid.of(Cells.of(regular_grid(*GRID)))
    features = 2 * torch.rand(1, GRID[0] * GRID[1], 4 + VARIABLES) - 1
    return GraphUNet(pyramid, 4 + VARIABLES, VARIABLES).requires_grad_(False), pyramid, features


@cache
def baseline_timing() -> Timing:
    """One month of the PyTorch Geometric U-Net."""
    network, pyramid, features = _problem()
    baseline = GeometricUNet(network, pyramid).eval()
    with torch.inference_mode():
        return measure(lambda: baseline(features[0]), repeats=3)


def _operations(network: GraphUNet, pyramid: Pyramid) -> float:
    """In the baseline's matrix products."""
    nodes = [len(level) for level in pyramid.neighbours]
    stages = [(nodes[0], network.last), (nodes[0], network.head)]
    for level in range(POOLINGS):
        stages += [(nodes[level], network.down[level])]
        stages += [(nodes[level + 1], network.up[level]), (nodes[level + 1], network.mix[level])]
    return sum(2.0 * count * weights.numel() for count, stage in stages for weights in stage.parameters())


def run() -> list[Comparison]:
    network, pyramid, features = _problem()
    # Ours goes first: after the baseline it would reuse its freed memory, and seem to need none.
    first = measure(lambda: [fast := FrozenUNet(network, 1, torch.float32), fast(features)][0])
    later = measure(lambda: first.result(features), repeats=8)
    ours, baseline = Timing(later.seconds, first.peak_mib + later.peak_mib), baseline_timing()
    errors = later.result[0] - baseline.result
    gap = (errors.square().mean().sqrt() / baseline.result.std(0).mean()).item()
    if not gap < TOLERANCE:
        raise AssertionError(f"gcnn differs from the baseline by {gap:.2g} of its spread")
    agreement = f"RMS difference {gap:.1g} of the output's spread"
    rate = of_matrix_peak(_operations(network, pyramid), ours.seconds)
    return [Comparison("`gcnn` at 192×288, per month", ours, baseline, TARGET, agreement, rate)]


def run_gpu(device: str = "cuda", years: int = 80) -> float:
    """Print and return the seconds of one member, from setting out to every year's fields on the host."""
    earth, forcing = SyntheticEarth(regular_grid(*GRID), cooling=None), synthetic_forcing()
    runs = earth.simulate(forcing, "high", (2020, 2021), members=2).runs
    emulator = Emulator(device=device, model="gcnn", epochs=1).fit(runs, static=earth.static)
    started = time.perf_counter()
    state = emulator.start(None, "high", 2020)
    for _ in range(years):
        emulator.step(state)
    seconds = time.perf_counter() - started
    where = torch.cuda.get_device_name() if device == "cuda" else device
    print(
        f"gcnn, {years} years at 192×288, six variables, {where}: {seconds:.2f} s (target on an H100: 10 s)"
    )
    return seconds


if __name__ == "__main__":
    run_gpu()
