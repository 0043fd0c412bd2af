"""The paper's fully connected network, and its dropout samples as thinned networks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, relu

from climsignal.emulator.networks.operators import Dense
from climsignal.emulator.settings import DROPOUT_SAMPLES
from climsignal.learning.device import batch_size

PAPER_UNITS = 1000
LAYERS = 4
_LEAST_MOMENTUM = 0.05
_BLOCK_ELEMENTS = {"cpu": 2**22, "cuda": 2**27}


class ReferenceBatchNorm(nn.BatchNorm1d):
    """Batch normalisation whose training statistics come from the batch's first `reference` rows.

    Statistics of a single month would take out all that is common to its cells, warming included.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, rows: Tensor, reference: int = 0) -> Tensor:
        if not self.training:
            return super().forward(rows)
        variance, mean = torch.var_mean(rows[:reference].float(), dim=0)
        # A plain mean at first, so that the starting values do not linger through a short training.
        share = (1 / self.num_batches_tracked.add_(1)).clamp(min=_LEAST_MOMENTUM)
        self.running_mean.lerp_(mean.detach(), share)
        self.running_var.lerp_(variance.detach(), share)
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias - mean * scale, rows, scale)


class Perceptron(nn.Module):
    """Four times a linear map, ReLU, batch normalisation and dropout; then a linear map."""

    def __init__(self, inputs: int, outputs: int, units: int, dropped: float) -> None:
        super().__init__()
        self.units, self.dropped = units, dropped
        self.maps = nn.ModuleList(map(nn.Linear, [inputs, *[units] * LAYERS], [*[units] * LAYERS, outputs]))
        self.norms = nn.ModuleList(ReferenceBatchNorm(units) for _ in range(LAYERS))

    def forward(self, rows: Tensor, reference: int = 0) -> Tensor:
        """(row, inputs) to (row, outputs). In training, the first `reference` rows come from all months."""
        for hidden, norm in zip(self.maps, self.norms, strict=False):
            rows = dropout(norm(relu(hidden(rows)), reference), self.dropped, self.training)
        return self.maps[-1](rows)

    def masks(self, seed: int, member: int) -> np.ndarray:
        """(layer, unit) factors of one dropout sample: zero, or what keeps the unit's mean.

        Each unit is dropped from the same number of every 48 members, as nearly as can be, which
        takes most of the sampling error out of their mean.
        """
        if not self.dropped:
            return np.ones((LAYERS, self.units))
        group, slot = divmod(member, DROPOUT_SAMPLES)
        generator, shape = np.random.default_rng([seed, group]), (LAYERS, self.units)
        keeping = np.floor(DROPOUT_SAMPLES * (1 - self.dropped) + generator.random(shape))
        ranks = generator.permuted(np.tile(np.arange(DROPOUT_SAMPLES), (*shape, 1)), axis=-1)
        return (ranks[..., slot] < keeping) * DROPOUT_SAMPLES / keeping


class ThinnedNetwork:
    """One dropout sample with frozen statistics. Dropped units are left out, so they cost nothing."""

    @torch.no_grad()
    def __init__(self, network: Any, masks: np.ndarray, dtype: torch.dtype) -> None:
        self.dtype, self.hidden = dtype, []
        matrix, bias = network.maps[0].weight.T, network.maps[0].bias
        for mask, norm, following in zip(masks, network.norms, network.maps[1:], strict=True):
            # A layer that loses every unit keeps one, with a factor of zero.
            kept = torch.from_numpy(np.flatnonzero(mask) if mask.any() else np.zeros(1, int)).to(bias.device)
            self.hidden.append(Dense(matrix[:, kept], bias[kept], dtype))
            # Normalisation and dropout are linear, so they go into the map that follows.
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = norm.bias - norm.running_mean * scale
            onward = (following.weight * bias.new_tensor(mask)).T[kept]
            matrix, bias = scale[kept, None] * onward, following.bias + shift[kept] @ onward
        self.head = Dense(matrix, bias, torch.float32)
        # A row takes a layer's input and output, and a float32 copy at the end.
        most = _BLOCK_ELEMENTS[bias.device.type] // network.units
        self.block = batch_size(bias.device, 12 * network.units, most)

    def __call__(self, rows: Tensor) -> Tensor:
        outputs = []
        for block in rows.to(self.dtype).split(self.block):
            for dense in self.hidden:
                block = dense(block).relu_()
            outputs.append(self.head(block.float()))
        return torch.cat(outputs)
