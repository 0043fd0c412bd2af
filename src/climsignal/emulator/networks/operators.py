"""Fixed linear maps, built once: between the nodes of meshes, and of a trained layer. None is saved.

Features are (batch, node, channel). Results are laid out in memory with the node first, which makes
each gather one long copy; a chain of these operators and of `FiLMConv` never has to reorder.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import conv2d, embedding_bag, linear

from climsignal.learning.device import has_fast_bfloat16

# PyTorch gives a smaller convolution than this to a slow kernel.
_LEAST_CONVOLVED_VALUES = 20_481
_LEAST_CONVOLVED_WEIGHTS = 1024


class SparseRows(nn.Module):
    """A sparse matrix that multiplies (column, anything) from the left, summing in a fixed order."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: csr_array) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(matrix.indices, dtype=torch.int64), persistent=False)
        self.register_buffer("starts", torch.tensor(matrix.indptr[:-1], dtype=torch.int64), persistent=False)
        self.register_buffer("weights", torch.tensor(matrix.data, dtype=torch.float32), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        weights = self.weights.to(rows.dtype)
        return embedding_bag(
            self.columns, rows.contiguous(), self.starts, mode="sum", per_sample_weights=weights
        )


class _Linear(torch.autograd.Function):
    """A fixed linear map whose gradient is its transpose: faster than scattering, and reproducible."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: SparseRows, transpose: SparseRows) -> Tensor:
        ctx.transpose = transpose
        return matrix(rows.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None


class NodeMap(nn.Module):
    """Applies a (target, source) matrix from `sphere.mesh`, such as pooling or interpolation."""

    def __init__(self, matrix: csr_array) -> None:
        super().__init__()
        self.matrix = SparseRows(csr_array(matrix))
        self.transpose = SparseRows(csr_array(matrix.T))

    def forward(self, features: Tensor) -> Tensor:
        """(batch, source, channel) to (batch, target, channel)."""
        batch, nodes, channels = features.shape
        rows = features.transpose(0, 1).reshape(nodes, batch * channels)
        rows = _Linear.apply(rows, self.matrix, self.transpose) if rows.requires_grad else self.matrix(rows)
        return rows.view(-1, batch, channels).transpose(0, 1)


class Graph(nn.Module):
    """A graph in which every node hears from k others, given as a (node, k) index."""

    senders: Tensor  # (k, node)

    def __init__(self, neighbours: np.ndarray) -> None:
        super().__init__()
        senders = np.ascontiguousarray(neighbours.T, dtype=np.int64)
        self.register_buffer("senders", torch.from_numpy(senders), persistent=False)
        nodes = np.arange(len(neighbours))
        # For each of the k slots, the map that adds up what receivers hand back to their senders.
        self.returns = nn.ModuleList(
            SparseRows(csr_array((np.ones(len(nodes)), (slot, nodes)), shape=(len(nodes),) * 2))
            for slot in senders
        )

    @property
    def edge_index(self) -> Tensor:
        """(2, edge) senders and receivers, as PyTorch Geometric takes them."""
        k, nodes = self.senders.shape
        return torch.stack(
            [self.senders.T.flatten(), torch.arange(nodes).to(self.senders).repeat_interleave(k)]
        )


def inference_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


class Dense:
    """rows @ matrix + bias.

    On a CPU a large product is taken as a 1×1 convolution. That runs in oneDNN, which on AMD processors is
    twice as fast as the BLAS behind `linear`.
    """

    def __init__(self, matrix: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight = matrix.T.to(dtype).contiguous()
        self.bias = None if bias is None else bias.to(dtype)
        self._convolves = matrix.is_cpu and matrix.numel() >= _LEAST_CONVOLVED_WEIGHTS

    def __call__(self, rows: Tensor) -> Tensor:
        if not self._convolves or rows.numel() < _LEAST_CONVOLVED_VALUES:
            return linear(rows, self.weight, self.bias)
        image, kernel = rows[None, :, None].movedim(3, 1), self.weight[:, None, None].movedim(3, 1)
        # Dilation does nothing to a 1×1 kernel, but without it a single thread is not given to oneDNN.
        return conv2d(image, kernel, self.bias, dilation=2).movedim(1, 3).flatten(0, 2)
