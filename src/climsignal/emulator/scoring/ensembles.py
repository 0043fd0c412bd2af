"""Scores of a whole ensemble: fair CRPS, spread against skill, and the truth's rank."""

import numpy as np
import xarray as xr

from climsignal.emulator.layout import Layout
from climsignal.emulator.scoring.forecasts import masked


def half_mean_distance(members: np.ndarray) -> np.ndarray:
    """Half the mean absolute difference between distinct members, which lie along the first axis.

    Among real members this is the CRPS that further real members would score. It is zero for one member.
    """
    count = len(members)
    if count == 1:
        return np.zeros_like(members[0])
    # Differences from one member keep single precision exact enough at 300 K.
    ordered = np.moveaxis(members - members[0], 0, -1).copy()
    ordered.sort()
    return ordered @ ((2 * np.arange(count) - count + 1) / (count * (count - 1))).astype(members.dtype)


def fair_crps(members: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """The CRPS against each of `truths` that endless members would score, estimated without bias."""
    distances = np.stack([np.abs(members - truth).mean(0) for truth in truths])
    return distances - half_mean_distance(members)


def rank_counts(
    members: np.ndarray, truth: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The weight of each rank of (month, cell) `truth` among `members`, lowest first.

    Ties are split at random. Where all agree, as on ice in the tropics, there is no rank.
    """
    ranks = (members < truth).sum(0, dtype=np.int16)
    ties = (members == truth).sum(0, dtype=np.int16)
    ranked = ties < len(members)
    tied = ranked & (ties > 0)
    ranks[tied] += rng.integers(ties[tied] + 1)
    return np.bincount(ranks.ravel(), (ranked * weights).ravel(), len(members) + 1)


class EnsembleTally:
    def __init__(self, layout: Layout, members: int, seed: int) -> None:
        self._layout, self._members, self._rng = layout, members, np.random.default_rng(seed)
        self._weights = layout.weights.astype(float)
        self._crps, self._variance, self._square_error = np.zeros((3, *layout.valid.shape))
        self._crps_with_floor = np.zeros(layout.valid.shape)
        self._ranks = np.zeros((len(layout.variables), members + 1))
        self._months = self._months_with_floor = 0

    def add(self, members: np.ndarray, truths: np.ndarray, has_floor: bool) -> None:
        """Both are (member, 12, variable, cell), and zero where masked."""
        for index, weights in enumerate(self._weights):
            drawn, real = members[:, :, index], truths[:, :, index]
            crps = fair_crps(drawn, real).sum((0, 1))
            self._crps[index] += crps
            self._crps_with_floor[index] += crps * has_floor
            offsets = drawn - drawn[0]
            self._square_error[index] += ((offsets.mean(0) + (drawn[0] - real)) ** 2).sum((0, 1))
            if self._members > 1:
                self._variance[index] += len(real) * offsets.var(0, ddof=1).sum(0)
            self._ranks[index] += sum(rank_counts(drawn, truth, weights, self._rng) for truth in real)
        self._months += 12 * len(truths)
        self._months_with_floor += 12 * len(truths) * has_floor

    def result(self, floor: np.ndarray) -> tuple[xr.Dataset, xr.Dataset]:
        """Scores, and what lies behind them. `floor` is the (variable,) CRPS of real members."""
        layout = self._layout
        # The mean of a few members strays from the true mean, which widens its error by this factor.
        variance = self._variance / self._months * (1 + 1 / self._members)
        square_error = self._square_error / self._months
        scores = {
            "crps": layout.area_mean(self._crps) / self._months,
            "crps_over_floor": layout.area_mean(self._crps_with_floor) / self._months_with_floor / floor,
            "spread_skill": np.sqrt(layout.area_mean(variance) / layout.area_mean(square_error)),
        }
        maps = {
            "crps_map": self._crps / self._months,
            "spread_map": variance**0.5,
            "skill_map": square_error**0.5,
        }
        details = xr.Dataset(
            {k: layout.cells.unstack(masked(v, layout), ["variable"]) for k, v in maps.items()}
        )
        details["rank_histogram"] = ("variable", "rank"), self._ranks / self._ranks.sum(1, keepdims=True)
        return xr.Dataset({name: ("variable", values) for name, values in scores.items()}), details
