"""A linear map with fixed weights, in the precision that the machine is fastest in."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from climsignal.learning.device import has_fast_bfloat16

_TYPICAL_ROWS = 256


def fast_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


class Dense:
    """rows @ matrix + bias. On a CPU it goes to oneDNN, which is given the matrix once in its own layout."""

    def __init__(self, matrix: Tensor, bias: Tensor | None, dtype: torch.dtype, relu: bool = False) -> None:
        self.weight = matrix.T.to(dtype).contiguous()
        self.bias = None if bias is None else bias.to(dtype)
        self.relu = relu
        if matrix.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)

    def __call__(self, rows: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            then = "relu" if self.relu else "none"
            return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, then, [], "")
        mapped = linear(rows, self.weight, self.bias)
        return mapped.relu_() if self.relu else mapped
