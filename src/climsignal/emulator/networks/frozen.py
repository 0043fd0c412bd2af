"""A trained `GraphUNet` of FiLM layers, arranged for speed. It needs no compiler.

Arrays here are (row, channel), a row being one node of one member, with the node varying slowest.
On a CPU each layer takes a block of rows through all its steps while they are in the cache, and
writes into arrays that it keeps: fresh memory for each step would cost more than the arithmetic.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu_, embedding_bag, pad

from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.operators import Dense, inference_dtype
from climsignal.emulator.networks.unet import POOLINGS, GraphUNet
from climsignal.runtime.errors import InputError

_BLOCK_ELEMENTS_PER_THREAD = 2**16
_FEWEST_BLOCK_ROWS = 1024
# Interpolating a channel costs about as much as this many multiplications in a matrix product.
_INTERPOLATION_COST = 100
# Cells times features in a group of maps that go through the network together.
_GROUP_ELEMENTS = {"cpu": 2**17, "cuda": 2**24}
_SELU_SLOPE = 1.0507009873554805
_SAME_SIZE_INTEGER = {torch.bfloat16: torch.int16, torch.float32: torch.int32}

BlockMap = Callable[[slice], Tensor]


class _Convolution:
    """A FiLM layer times a positive `gain`, then the linear maps in `mix`, each with an ELU."""

    def __init__(
        self,
        layer: Any,
        senders: Tensor,
        batch: int,
        dtype: torch.dtype,
        mix: Iterable[nn.Module] = (),
        gain: float = 1.0,
    ) -> None:
        (k, nodes), self.width, device = senders.shape, layer.weight.shape[-1], senders.device
        self.batch, self.dtype = batch, dtype
        # A positive factor passes through ReLU, so the gain and the mean's 1/k go into β and γ.
        factors = layer.weight.new_tensor([gain / k, gain / k, 1, gain, gain])
        self.value_matrix = layer.weight[0]
        self.modulation_matrix = (layer.weight[1:] * factors[:, None, None]).transpose(0, 1).flatten(1)
        self.bias = torch.cat([layer.bias.flatten() * gain / k, layer.bias.new_zeros(3 * self.width)])
        self.mix = [Dense(step.weight.T, step.bias, dtype) for step in mix if isinstance(step, nn.Linear)]

        rows = size = nodes * batch
        if senders.is_cpu:
            wanted = max(
                _FEWEST_BLOCK_ROWS, torch.get_num_threads() * _BLOCK_ELEMENTS_PER_THREAD // self.width
            )
            size = batch * math.ceil(nodes / max(1, round(rows / wanted)))
        self.blocks = [slice(first, min(first + size, rows)) for first in range(0, rows, size)]
        senders = (senders[:, :, None] * batch + torch.arange(batch, device=device)).flatten(1)
        self.senders = [senders[:, block].flatten() for block in self.blocks]
        self.terms_of_row = {
            count: torch.arange((k + 1) * count, device=device).view(k + 1, count).T.contiguous()
            for count in {block.stop - block.start for block in self.blocks}
        }
        self.terms = torch.empty((k + 1) * size, self.width, dtype=dtype, device=device)
        self.values, self.result = torch.empty(2, rows, self.width, dtype=dtype, device=device)

    def maps(self, inputs: slice, biased: bool = True) -> tuple[Dense, Dense]:
        """What some of the input channels add to the values v, and to β, γ, v', β' and γ'."""
        modulation = Dense(self.modulation_matrix[inputs], self.bias if biased else None, self.dtype)
        return Dense(self.value_matrix[inputs], None, self.dtype), modulation

    def __call__(self, values_of: BlockMap, modulation_of: BlockMap) -> Tensor:
        for block in self.blocks:
            self.values[block] = values_of(block)
        for block, senders in zip(self.blocks, self.senders, strict=True):
            shift, scale, own_value, own_shift, own_scale = modulation_of(block).split(self.width, dim=1)
            count = len(shift)
            terms = self.terms[: count + len(senders)]
            torch.addcmul(own_shift, own_scale, own_value, out=terms[:count])
            heard = torch.index_select(self.values, 0, senders, out=terms[count:]).view(-1, count, self.width)
            torch.addcmul(shift, scale, heard, out=heard)
            # ReLU: a negative float is a negative integer too, and integers need no conversion.
            terms.view(_SAME_SIZE_INTEGER[self.dtype]).clamp_min_(0)
            total = embedding_bag(self.terms_of_row[count], terms, mode="sum")
            for dense in self.mix:
                total = elu_(dense(total))
            self.result[block] = total
        return self.result


class _PlainStage:
    def __init__(self, convolution: _Convolution) -> None:
        self.convolution = convolution
        self.value, self.modulation = convolution.maps(slice(None))

    def __call__(self, rows: Tensor) -> Tensor:
        return self.convolution(
            lambda block: self.value(rows[block]), lambda block: self.modulation(rows[block])
        )


class _Interpolation:
    def __init__(self, matrix: Any, batch: int, dtype: torch.dtype) -> None:
        self.sources = matrix.columns.view(len(matrix.starts), -1)
        self.weights = matrix.weights.view_as(self.sources).to(dtype)
        self.batch = batch

    def __call__(self, coarse: Tensor, block: slice) -> Tensor:
        """One block of the fine level's rows."""
        nodes, channels = slice(block.start // self.batch, block.stop // self.batch), coarse.shape[1]
        by_node = coarse.view(-1, self.batch * channels)
        spread = embedding_bag(
            self.sources[nodes], by_node, mode="sum", per_sample_weights=self.weights[nodes]
        )
        return spread.view(-1, channels)


class _JoinThenMap:
    """A convolution of the interpolated coarse level beside the skip connection."""

    def __init__(self, convolution: _Convolution, interpolate: _Interpolation) -> None:
        self.stage, self.interpolate = _PlainStage(convolution), interpolate
        self.joined = convolution.result.new_empty(len(convolution.result), len(convolution.value_matrix))

    def __call__(self, coarse: Tensor, skip: Tensor) -> Tensor:
        for block in self.stage.convolution.blocks:
            torch.cat([self.interpolate(coarse, block), skip[block]], dim=1, out=self.joined[block])
        return self.stage(self.joined)


class _MapThenJoin:
    """The same, with the coarse half of each product taken before interpolation, where nodes are fewer."""

    def __init__(self, convolution: _Convolution, interpolate: _Interpolation) -> None:
        self.convolution, self.interpolate = convolution, interpolate
        half = len(convolution.value_matrix) // 2
        self.coarse_maps = convolution.maps(slice(half), biased=False)
        self.skip_maps = convolution.maps(slice(half, None))

    def __call__(self, coarse: Tensor, skip: Tensor) -> Tensor:
        def joined(coarse_map: Dense, skip_map: Dense) -> BlockMap:
            mapped = coarse_map(coarse)
            return lambda block: skip_map(skip[block]).add_(self.interpolate(mapped, block))

        return self.convolution(*map(joined, self.coarse_maps, self.skip_maps))


class FrozenUNet:
    """`network`'s function for batches of one size, in `dtype`. One thread may call it at a time.

    A FiLM layer's output is never negative, so the ReLU after one is dropped and the SELU is a factor.
    """

    @torch.no_grad()
    def __init__(self, network: Any, batch: int, dtype: torch.dtype) -> None:
        self.batch, self.dtype = batch, dtype
        senders = [graph.senders for graph in network.graphs]
        levels = range(POOLINGS)
        self.down = [_PlainStage(_Convolution(network.down[n], senders[n], batch, dtype)) for n in levels]
        self.pool = [pool.matrix for pool in network.pool]
        up = [_Convolution(network.up[n], senders[n + 1], batch, dtype, network.mix[n]) for n in levels]
        last = [_Convolution(layer, senders[0], batch, dtype, gain=_SELU_SLOPE) for layer in network.last]
        self.bottom, self.final = _PlainStage(up[-1]), _PlainStage(last[1])
        self.joins = []
        for level, convolution in enumerate([last[0], *up[:-1]]):
            share_fewer = 1 - senders[level + 1].shape[1] / senders[level].shape[1]
            saved = share_fewer * len(convolution.value_matrix) / 2
            join = _MapThenJoin if saved > _INTERPOLATION_COST else _JoinThenMap
            self.joins.append(
                join(convolution, _Interpolation(network.interpolate[level].matrix, batch, dtype))
            )
        self.head = Dense(network.head.weight.T, network.head.bias, torch.float32)

    @torch.no_grad()
    def __call__(self, features: Tensor) -> Tensor:
        """(batch, cell, inputs) to float32 (batch, cell, outputs)."""
        rows = features.transpose(0, 1).flatten(0, 1).to(self.dtype).contiguous()
        skips = []
        for stage, pool in zip(self.down, self.pool, strict=True):
            skips.append(stage(rows))
            width = skips[-1].shape[1]
            rows = pool(skips[-1].view(-1, self.batch * width)).view(-1, width)
        rows = self.bottom(rows)
        for join, skip in zip(reversed(self.joins), reversed(skips), strict=True):
            rows = join(rows, skip)
        outputs = self.head(self.final(rows).float())
        return outputs.view(-1, self.batch, outputs.shape[1]).transpose(0, 1)


class FastUNet:
    """A trained network for any number of maps, in groups of bounded size. For one thread at a time."""

    def __init__(self, network: GraphUNet) -> None:
        self._network = network
        self._frozen: FrozenUNet | None = None

    def __call__(self, features: Tensor) -> Tensor:
        """(batch, cell, inputs) to float32 (batch, cell, outputs)."""
        count, cells, _ = features.shape
        most = max(1, _GROUP_ELEMENTS[features.device.type] // (cells * self._network.head.in_features))
        size = math.ceil(count / math.ceil(count / most))
        run: Callable[[Tensor], Tensor] = self._network
        if isinstance(self._network.down[0], FiLMConv):
            if self._frozen is None or self._frozen.batch != size:
                self._frozen = FrozenUNet(self._network, size, inference_dtype(features.device))
            run = self._frozen
        padded = pad(features, (0, 0, 0, 0, 0, -count % size))
        outputs = torch.cat([run(group) for group in padded.split(size)])[:count]
        if not outputs.isfinite().all():
            raise InputError("This gcnn overflowed. Train it with another --seed, or use --model default.")
        return outputs
