"""What the training runs taught about forcing, and so what a scenario may ask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from climsignal.emulator.drivers.depth import CLEAN_STRATOSPHERE, DEPTH_COLUMNS
from climsignal.emulator.drivers.predictors import AGENTS, DERIVED, GREENHOUSE
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.training_data import RunSet
from climsignal.runtime.errors import InputError

# The least range that counts as varied, relative to a predictor's size; for aerosol, in optical depth.
_LEAST_RELATIVE_RANGE, _LEAST_AEROSOL_RANGE = 1e-4, 0.005
# A blend of predictors that varied less than this share of the most varied blend was not separated.
_UNSEPARATED = 0.05
# Coverage reaches past the ends of the training range by these shares of it, or of a predictor's scale.
_MARGIN, _LEAST_MARGIN = 0.1, 0.05
# In standard deviations of the training years. Only wrong units go further.
_MOST_DEVIATIONS = 100


@dataclass(frozen=True, eq=False)
class Coverage(Part):
    """The range of the training years' annual features.

    It is taken feature by feature, for the gaps between timescales (the rates of change), and along the
    principal axes of all features together. A predictor with a prior may leave it; any other must have varied
    on its own.
    """

    predictors: tuple[str, ...]
    centres: np.ndarray = axes("predictor timescale")
    scales: np.ndarray = axes("predictor")
    """A typical change. It is infinite for a predictor that never varied."""
    slack: np.ndarray = axes("predictor timescale")
    """How far from its centre such a predictor still counts as the same."""
    needs_runs: np.ndarray = axes("predictor")
    blends: np.ndarray = axes("blend predictor")
    """Those of scaled predictors that hardly varied, each scaled so that one is its limit."""
    directions: np.ndarray = axes("feature direction")
    limits: np.ndarray = axes("side direction")

    @classmethod
    def fit(cls, data: RunSet) -> Self:
        years = np.concatenate([run.features.mean(1) for run in data.runs])
        return cls.of_years(years, data.driver.predictors, data.driver.mixing.by_agent)

    @classmethod
    def of_years(cls, years: np.ndarray, predictors: Sequence[str], by_agent: bool) -> Self:
        """From (year, predictor, timescale) features."""
        centres, (count, timescales) = years.mean(0), years.shape[1:]
        is_depth, is_derived = np.isin(predictors, DEPTH_COLUMNS), np.isin(predictors, DERIVED) & by_agent
        least = np.where(
            is_depth, _LEAST_AEROSOL_RANGE, _LEAST_RELATIVE_RANGE * np.abs(years[..., 0]).max(0) + 1e-9
        )
        spreads, ranges = years[..., 0].std(0), np.ptp(years[..., 0], axis=0)
        # The small changes in a clean stratosphere say nothing about an injection.
        ranges[is_depth] *= ranges[is_depth].max(initial=0) > CLEAN_STRATOSPHERE
        needs_runs = np.ones(count, bool)
        for group, leader in [
            (is_depth, "aod"),
            (np.isin(predictors, AGENTS) & ~is_derived & by_agent, GREENHOUSE),
        ]:
            spreads[group] = spreads[group].max(initial=0)  # They have the same units.
            if by_agent and leader in predictors and (ranges > least)[predictors.index(leader)]:
                ranges[group], needs_runs[group] = np.inf, np.equal(predictors, leader)[group]
        scales, needs_runs = (
            np.where((ranges > least) & ~is_derived, spreads, np.inf),
            needs_runs & ~is_derived,
        )
        slack = np.where(
            is_derived[:, None], np.inf, np.maximum(2 * least[:, None], 1.5 * np.abs(years - centres).max(0))
        )

        scaled = (years - centres) / scales[:, None]
        _, sizes, blends = np.linalg.svd(scaled[..., 0] * needs_runs, full_matrices=False)
        blends = blends[sizes < _UNSEPARATED * sizes.max(initial=0)] * needs_runs
        blends /= np.maximum(3 * np.abs(scaled[..., 0] @ blends.T).max(0), 0.1)[:, None]

        known, states = scaled.reshape(len(years), -1), np.eye(timescales)
        rates = np.kron(np.eye(count), np.vstack([states, np.diff(states, axis=0)]))
        directions = np.vstack([rates, np.linalg.eigh(known.T @ known)[1].T]).T.astype(np.float32)
        low, high = (known @ directions).min(0), (known @ directions).max(0)
        margin = np.maximum(_MARGIN * (high - low), _LEAST_MARGIN)
        return cls(
            tuple(predictors),
            centres,
            scales,
            slack,
            needs_runs,
            blends,
            directions,
            np.stack([low - margin, high + margin]),
        )

    @property
    def constant(self) -> list[str]:
        """The predictors that did not vary, and about which nothing else is known."""
        return np.array(self.predictors, str)[np.isinf(self.scales) & self.needs_runs].tolist()

    @property
    def varied(self) -> list[str]:
        """What the response was learned from, in words."""
        return [
            _spoken(name)
            for name, scale in zip(self.predictors, self.scales, strict=True)
            if np.isfinite(scale) and name not in DEPTH_COLUMNS[1:]
        ]

    def check(self, features: np.ndarray, scenario: str) -> None:
        """Refuse (..., predictor, timescale) annual features that nothing was learned about."""
        if not self.predictors:
            return
        names = np.array(self.predictors)
        asked = (features - self.centres)[..., 0].reshape(-1, len(names))
        furthest = np.abs(asked).max(0)
        for name in names[np.isinf(self.scales) & self.needs_runs & (furthest > self.slack[:, 0])]:
            raise InputError(
                f"{scenario} varies {_spoken(name)}, which was constant in the training runs, so nothing was "
                "learned about it. Train on runs in which it varies, or keep it at its training value."
            )
        for name in names[furthest > _MOST_DEVIATIONS * self.scales]:
            raise InputError(
                f"{scenario} takes {_spoken(name)} over {_MOST_DEVIATIONS} standard deviations from the "
                "training runs' values. Give it in the units of the training table."
            )
        for blend in self.blends[np.abs(asked / self.scales @ self.blends.T).max(0) > 1]:
            moved = [_spoken(name) for name in names[np.abs(blend) > 0.15 * np.linalg.norm(blend)]]
            cause = (
                f"varies {moved[0]}, which hardly varied in the training runs"
                if len(moved) == 1
                else f"moves {' and '.join(moved)} apart, but they moved together in the training runs"
            )
            raise InputError(
                f"{scenario} {cause}, so the effect was not learned. Train on runs that vary it "
                "separately, fit with fewer inputs, or keep to the proportions of the training runs."
            )

    def outside(self, features: np.ndarray) -> np.ndarray:
        """Which of (..., predictor, timescale) annual features lie beyond all training years."""
        centred = features - self.centres
        asked = (centred / self.scales[:, None]).reshape(
            *features.shape[:-2], self.centres.size
        ) @ self.directions
        # A predictor that was constant in training may still have had another history.
        unlearned = (np.abs(centred) > self.slack) & np.isinf(self.scales)[:, None]
        return ((asked < self.limits[0]) | (asked > self.limits[1])).any(-1) | unlearned.any((-2, -1))


def _spoken(predictor: str) -> str:
    return f"{predictor.replace('_', ' ')} forcing" if predictor in AGENTS else predictor
