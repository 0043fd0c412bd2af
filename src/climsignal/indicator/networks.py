"""Small classifiers of the decade, each with two hidden ReLU layers, and their ensemble.

Years are fuzzy decade classes (Barnes et al. 2020, figure 2). Only the first layer sees the grid. What it
sends on, before its bias, is the pre-activation. That is linear in the map, so paths, sums and noise can be
formed on it at a cost that is free of the size of the grid.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

CLASS_WIDTH_YEARS = 10
_SPARE_CLASSES = 2
_VALUES_AT_ONCE = 2**22


def class_centres(first_year: int, last_year: int) -> Tensor:
    """The middle of each decade trained on, and of two more on each side: 1905 to 2115 for 1920–2099."""
    decades = torch.arange(
        first_year // CLASS_WIDTH_YEARS - _SPARE_CLASSES, last_year // CLASS_WIDTH_YEARS + _SPARE_CLASSES + 1
    )
    return (decades + 0.5) * CLASS_WIDTH_YEARS


def encode_years(years: Tensor, centres: Tensor) -> Tensor:
    """Triangular class memberships, (..., class); each row sums to one.

    The membership-weighted mean of `centres` is the year: 1984 is 0.1 of 1975 and 0.9 of 1985.
    """
    return (1 - (years[..., None] - centres).abs() / CLASS_WIDTH_YEARS).clamp(min=0)


def decode_years(probabilities: Tensor, centres: Tensor) -> Tensor:
    """The paper's decoding of (..., class) probabilities, which undoes `encode_years`."""
    return centres[0] + probabilities @ (centres - centres[0])


class Activations(NamedTuple):
    """Each is (network, map, unit or class)."""

    first: Tensor
    second: Tensor
    logits: Tensor


class Head(NamedTuple):
    """All but the first layer's weights. Weights are (network, in, out); biases are (network, 1, out)."""

    first_bias: Tensor
    second_weight: Tensor
    second_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def activations(self, preactivation: Tensor) -> Activations:
        first = (preactivation + self.first_bias).relu_()
        second = torch.baddbmm(self.second_bias, first, self.second_weight).relu_()
        return Activations(first, second, torch.baddbmm(self.output_bias, second, self.output_weight))

    def backward(self, active: Activations, logit_gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Gradients with respect to the pre-activation and to the second layer's sums."""
        second = torch.bmm(logit_gradient, self.output_weight.mT).mul_(active.second.sign())
        return torch.bmm(second, self.second_weight.mT).mul_(active.first.sign()), second


@dataclass(frozen=True)
class Networks:
    """The networks of one fold. They share a scaling: their input is (map - centre) × gain."""

    centre: Tensor  # (feature,)
    gain: Tensor  # (feature,)
    first_weight: Tensor  # (feature, network, unit)
    head: Head

    def __len__(self) -> int:
        return self.first_weight.shape[1]

    def scaled(self, maps: Tensor) -> Tensor:
        return (maps - self.centre).mul_(self.gain)

    def preactivation(self, maps: Tensor) -> Tensor:
        """(map, feature) in physical units to (network, map, unit)."""
        weight = self.first_weight.flatten(1)
        return by_network(torch.cat([self.scaled(some) @ weight for some in in_batches(maps)]), len(self))

    def probabilities(self, preactivation: Tensor) -> Tensor:
        """(network, map, class)."""
        return self.head.activations(preactivation).logits.softmax(-1)

    def tensors(self) -> dict[str, Tensor]:
        first_layer = {"centre": self.centre, "gain": self.gain, "first_weight": self.first_weight}
        return first_layer | self.head._asdict()

    @classmethod
    def of(cls, tensors: dict[str, Tensor]) -> "Networks":
        head = Head(*(tensors[name] for name in Head._fields))
        return cls(tensors["centre"], tensors["gain"], tensors["first_weight"], head)


def by_network(side_by_side: Tensor, networks: int) -> Tensor:
    """(map, network × unit) to (network, map, unit)."""
    return side_by_side.unflatten(1, (networks, -1)).transpose(0, 1).contiguous()


def side_by_side(stacked: Tensor) -> Tensor:
    """(network, map, unit) to (map, network × unit), so that one product serves every network."""
    return stacked.transpose(0, 1).flatten(1)


def in_batches(maps: Tensor) -> tuple[Tensor, ...]:
    """Views of (map, feature) that are small enough to copy freely."""
    return maps.split(max(256, _VALUES_AT_ONCE // maps.shape[1]))


@dataclass(frozen=True)
class NetworkEnsemble:
    folds: tuple[Networks, ...]
    centres: Tensor

    def __len__(self) -> int:
        return sum(map(len, self.folds))

    def only(self, fold: int) -> "NetworkEnsemble":
        return NetworkEnsemble((self.folds[fold],), self.centres)

    def each(self, maps: Tensor) -> Tensor:
        """Each network's probabilities for (map, feature), as (network, map, class)."""
        return torch.cat([fold.probabilities(fold.preactivation(maps)) for fold in self.folds])

    def decode(self, probabilities: Tensor) -> Tensor:
        return decode_years(probabilities, self.centres)

    def date(self, maps: Tensor) -> Tensor:
        return self.decode(self.each(maps).mean(0))
