"""What both recipes share: the maps to learn from, and the parameters of all networks in one buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from climsignal.indicator.networks import Activations, Head, class_centres, encode_years


@dataclass(frozen=True)
class TrainingMaps:
    """Every run has every year, and no value is missing."""

    values: Tensor  # (run, year, feature)
    years: np.ndarray
    area_share: Tensor  # (feature,); sums to one, and each field has an equal part
    field_sizes: Sequence[int]  # Features in each variable and season, in order
    patterns_only: bool = False  # The area means were removed

    def memberships(self) -> Tensor:
        """The label of each year, (year, class)."""
        return encode_years(torch.tensor(self.years), class_centres(self.years[0], self.years[-1]))

    def shuffled_years(self, random: np.random.Generator) -> np.ndarray:
        """(run, year): the numbers of each run's years, in a random order."""
        return random.permuted(np.tile(np.arange(len(self.years)), (len(self.values), 1)), axis=1)


class FlatParameters:
    """Views of one flat buffer, and their gradients likewise, so that an update is a few passes."""

    def __init__(self, initial: Sequence[np.ndarray], device: torch.device) -> None:
        self.flat = torch.from_numpy(np.concatenate([a.ravel() for a in initial], dtype=np.float32)).to(
            device
        )
        self.flat_gradient = torch.zeros_like(self.flat)
        shapes = [array.shape for array in initial]
        self.values, self.gradients = _views(self.flat, shapes), _views(self.flat_gradient, shapes)


def _views(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    pieces = flat.split([math.prod(shape) for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def head_shapes(networks: int, units: int, classes: int) -> list[tuple[int, int, int]]:
    """In the order of `Head`."""
    layers = [(1, units), (units, units), (1, units), (units, classes), (1, classes)]
    return [(networks, *layer) for layer in layers]


def backpropagate(head: Head, active: Activations, logit_gradient: Tensor, into: Head) -> Tensor:
    """Write the head's gradients `into` place, and return the gradient of the pre-activation."""
    preactivation, second = head.backward(active, logit_gradient)
    torch.bmm(active.second.mT, logit_gradient, out=into.output_weight)
    torch.bmm(active.first.mT, second, out=into.second_weight)
    torch.sum(logit_gradient, 1, keepdim=True, out=into.output_bias)
    torch.sum(second, 1, keepdim=True, out=into.second_bias)
    torch.sum(preactivation, 1, keepdim=True, out=into.first_bias)
    return preactivation


def head_of_fold(head: Head, sizes: Sequence[int], fold: int) -> Head:
    """A copy, on the CPU, of one fold's part of the stack."""
    return Head(*(tensor.split(list(sizes))[fold].to("cpu", copy=True) for tensor in head))
