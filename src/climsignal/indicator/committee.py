"""Networks that date a map together, by the mean of their class probabilities."""

from dataclasses import dataclass

import torch
from torch import Tensor

from climsignal.indicator.classes import mean_year, median_year
from climsignal.indicator.networks import Networks
from climsignal.indicator.settings import Recipe


@dataclass(frozen=True)
class Committee:
    folds: tuple[Networks, ...]
    centres: Tensor
    recipe: Recipe

    def __len__(self) -> int:
        return sum(map(len, self.folds))

    def only(self, fold: int) -> "Committee":
        return Committee((self.folds[fold],), self.centres, self.recipe)

    def each(self, maps: Tensor) -> Tensor:
        """Each network's probabilities for (map, feature), as (network, map, class)."""
        return torch.cat([fold.probabilities(fold.drive(maps)) for fold in self.folds])

    def decode(self, probabilities: Tensor) -> Tensor:
        """The paper takes the mean of the classes. The median has the least absolute error."""
        return (mean_year if self.recipe == "barnes2020" else median_year)(probabilities, self.centres)

    def date(self, maps: Tensor) -> Tensor:
        return self.decode(self.each(maps).mean(0))
