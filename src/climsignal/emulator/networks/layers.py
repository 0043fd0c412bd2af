"""The graph U-Net with a chosen type of layer: FiLMConv, or another of PyTorch Geometric's."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.operators import Graph
from climsignal.emulator.networks.unet import GraphUNet, LayerType, Pyramid, weight_bytes
from climsignal.emulator.settings import GcnnSettings
from climsignal.learning.device import require_device_memory
from climsignal.learning.training import seeded
from climsignal.runtime.errors import InputError

PAPER_LAYER = "FiLMConv"


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))


_PLAIN = (
    "ClusterGCNConv FeaStConv GATConv GATv2Conv GCNConv GeneralConv GraphConv LEConv "
    "ResGatedGraphConv SAGEConv SGConv SuperGATConv TAGConv TransformerConv"
)
# How to call each class, given the channels in and out. Settings are the library's defaults, if any.
_BUILDERS: dict[str, Callable[[Any, int, int], nn.Module]] = {
    **dict.fromkeys(_PLAIN.split(), lambda kind, inputs, outputs: kind(inputs, outputs)),
    # With one step it has a weight that gets no gradient, which DistributedDataParallel refuses.
    "ARMAConv": lambda kind, inputs, outputs: kind(inputs, outputs, num_layers=2),
    "ChebConv": lambda kind, inputs, outputs: kind(inputs, outputs, K=3),
    "EdgeConv": lambda kind, inputs, outputs: kind(_perceptron(2 * inputs, outputs)),
    "EGConv": lambda kind, inputs, outputs: kind(inputs, outputs, num_heads=1),
    # Its batch normalisation would take each month's own statistics in training, and others afterwards.
    "GENConv": lambda kind, inputs, outputs: kind(inputs, outputs, norm=None),
    "GINConv": lambda kind, inputs, outputs: kind(_perceptron(inputs, outputs)),
    "MFConv": lambda kind, inputs, outputs: kind(inputs, outputs, max_degree=4),
    "SSGConv": lambda kind, inputs, outputs: kind(inputs, outputs, alpha=0.5),
}
LAYERS = (PAPER_LAYER, *sorted(_BUILDERS))


class GeometricLayer(nn.Module):
    """A PyTorch Geometric convolution on (batch, node, channel), the batch being so many separate graphs."""

    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        import torch_geometric.nn

        self.convolution = _BUILDERS[name](getattr(torch_geometric.nn, name), inputs, outputs)

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        batch, nodes, _ = features.shape
        offsets = nodes * torch.arange(batch, device=features.device)
        edges = (graph.edge_index[:, None] + offsets[:, None]).flatten(1)
        # Some layers, such as MFConv, scatter into arrays of their input's type, which autocast breaks.
        with torch.autocast(features.device.type, enabled=False):
            return self.convolution(features.flatten(0, 1).float(), edges).view(batch, nodes, -1)


def geometric_problem() -> str:
    """Why PyTorch Geometric cannot be used here, with the remedy; or nothing if it can."""
    if find_spec("torch_geometric") is None:
        return "needs PyTorch Geometric: pip install 'climsignal[layers]'."
    try:
        import_module("torch_geometric.nn")
    except (AttributeError, ImportError) as cause:  # It calls torch.jit.script, which PyTorch 2.16 lacks.
        return (
            f"needs PyTorch Geometric, which cannot be imported with PyTorch {torch.__version__} ({cause}). "
            "Install an earlier PyTorch: pip install 'torch<2.15'."
        )
    return ""


def layer_name(name: str) -> str:
    """The library's spelling of a layer type that can be used here, from any letter case."""
    known = {layer.lower(): layer for layer in LAYERS}.get(name.lower())
    if known is None:
        raise InputError(f"Unknown layer type {name!r}. Choose from {', '.join(LAYERS)}.")
    if known != PAPER_LAYER and (problem := geometric_problem()):
        raise InputError(f"The layer {known} {problem}")
    return known


def layer_type(name: str) -> LayerType:
    """FiLMConv is this package's own, which computes what the library's does."""
    name = layer_name(name)
    return FiLMConv if name == PAPER_LAYER else partial(GeometricLayer, name)


def build_unet(
    layout: Layout, settings: GcnnSettings, width: int, inputs: int, device: torch.device
) -> GraphUNet:
    """With first weights drawn from the settings' seed."""
    require_device_memory(device, 2 * weight_bytes(width), "This gcnn", "Choose a smaller --width.")
    with seeded(settings.seed):
        pyramid, layer = Pyramid.of(layout.cells), layer_type(settings.layer)
        return GraphUNet(pyramid, inputs, len(layout.variables), width, layer).to(device).eval()
