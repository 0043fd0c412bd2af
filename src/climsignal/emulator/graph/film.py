"""Graph convolution by feature-wise linear modulation (Brockschmidt 2020) on a graph of fixed degree."""

import torch
from torch import Tensor, nn

from climsignal.emulator.graph.operators import Graph


class FiLMConv(nn.Module):
    """relu(γ'ᵢ·v'ᵢ + β'ᵢ) + mean over neighbours j of relu(γᵢ·vⱼ + βᵢ), all six linear in a node's input.

    It equals PyTorch Geometric's layer of this name, and starts from the same distribution.
    `weight` stacks the maps to v, β, γ, v', β' and γ'; `bias` belongs to β and γ.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        bound = in_channels**-0.5
        self.weight = nn.Parameter(torch.empty(6, in_channels, out_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(2, out_channels).uniform_(-bound, bound))

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        """(batch, node, in_channels) to (batch, node, out_channels)."""
        batch, nodes, channels = features.shape
        rows = features.transpose(0, 1).reshape(nodes * batch, channels)
        value, shift, scale, own_value, own_shift, own_scale = self.weight
        # Six products rather than one keep every operand below contiguous, which narrow layers need.
        shifts = torch.addmm(self.bias[0], rows, shift).view(nodes, -1)
        scales = torch.addmm(self.bias[1], rows, scale).view(nodes, -1)
        heard = graph.gather((rows @ value).view(nodes, -1))
        messages = torch.addcmul(shifts, scales, heard).relu_()
        own = torch.addcmul(rows @ own_shift, rows @ own_scale, rows @ own_value).relu_()
        total = torch.add(own.view(nodes, -1), messages.sum(0), alpha=1 / len(heard))
        return total.view(nodes, batch, -1).transpose(0, 1)
