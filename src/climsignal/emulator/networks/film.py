"""Graph convolution by feature-wise linear modulation (Brockschmidt 2020) on a graph of fixed degree."""

from typing import Any

import torch
from torch import Tensor, nn

from climsignal.emulator.networks.operators import Graph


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
        messages = _SummedMessages.apply((rows @ value).view(nodes, -1), shifts, scales, graph)
        own = torch.addcmul(rows @ own_shift, rows @ own_scale, rows @ own_value).relu_()
        total = torch.add(own.view(nodes, -1), messages, alpha=1 / len(graph.senders))
        return total.view(nodes, batch, -1).transpose(0, 1)


class _SummedMessages(torch.autograd.Function):
    """Σⱼ relu(scaleᵢ·valueⱼ + shiftᵢ) on (node, feature) arrays, one neighbour at a time.

    Nothing of the size of the edge list is ever held: the gradient forms each message again, which
    costs less than fetching it from memory.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, shifts: Tensor, scales: Tensor, graph: Graph) -> Tensor:
        ctx.save_for_backward(values, shifts, scales)
        ctx.graph = graph
        total, message = torch.zeros_like(values), torch.empty_like(values)
        for senders in graph.senders:
            torch.index_select(values, 0, senders, out=message)
            total += torch.addcmul(shifts, scales, message, out=message).relu_()
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        values, shifts, scales = (saved.detach() for saved in ctx.saved_tensors)
        to_values, to_shifts, to_scales = (torch.zeros_like(values) for _ in range(3))
        heard, passed = torch.empty_like(values), torch.empty_like(values)
        for senders, hand_back in zip(ctx.graph.senders, ctx.graph.returns, strict=True):
            torch.index_select(values, 0, senders, out=heard)
            torch.addcmul(shifts, scales, heard, out=passed)
            torch.ops.aten.threshold_backward.grad_input(gradient, passed, 0, grad_input=passed)
            to_shifts += passed
            to_scales.addcmul_(passed, heard)
            to_values += hand_back(passed.mul_(scales))
        return to_values, to_shifts, to_scales, None
