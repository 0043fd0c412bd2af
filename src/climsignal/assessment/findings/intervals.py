"""Intervals for a chance of failure, and for the ratio and difference of two.

A member is one trial. With k failures in n, the exact (Clopper-Pearson) limits are quantiles of
Beta(k, n - k + 1) and Beta(k + 1, n - k): the share of failures under random weights, with one extra
member that is against the limit being sought. The same weights give limits for two pathways, which
stay finite where they can at zero failures and may be shared by members that share their weather.

An error in an emulator's forced response moves every member's margin together, so more members do
not lessen it. Its size is read from bootstrap replicates, and the limits are those of the mixture
over such shifts.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

_SHIFTS, _DRAWS_PER_SHIFT = 1000, 40


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Trials:
    """One goal under one pathway."""

    margins: np.ndarray
    """(member,); positive where the goal fails."""
    shifts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """(replicate,): how far each bootstrap replicate of the forced response moves a margin."""

    @property
    def failures(self) -> int:
        return int((self.margins > 0).sum())

    @property
    def share(self) -> float:
        return self.failures / len(self.margins)


def chance_of_failure(trials: Trials, confidence: float) -> Estimate:
    members, tail = len(trials.margins), (1 - confidence) / 2
    shifts = np.zeros(1)
    if len(trials.shifts):
        levels = (np.arange(_SHIFTS) + 0.5) / _SHIFTS
        shifts = stats.t.ppf(levels, len(trials.shifts)) * np.sqrt(np.mean(trials.shifts**2))
    failures = members - np.searchsorted(np.sort(trials.margins), -shifts, side="right")
    low = _lower_limit(failures, members, tail)
    return Estimate(trials.share, low, 1 - _lower_limit(members - failures, members, tail))


def _lower_limit(failures: np.ndarray, members: int, tail: float) -> float:
    """The `tail` quantile of an even mixture of Beta(k, n - k + 1), where k = 0 is all at zero."""
    some = failures[failures > 0]

    def excess(chance: float) -> float:
        return 1 - (1 - special.betainc(some, members - some + 1, chance)).sum() / len(failures) - tail

    return 0.0 if excess(0) >= 0 else optimize.brentq(excess, 0, 1)


def compare_chances(
    pathway: Trials, reference: Trials, confidence: float, twins: bool = False
) -> tuple[Estimate, Estimate]:
    """The ratio and the difference of the chances of failure.

    `twins` says that both come from one emulator, so that member i of each has the same weather and
    replicate r the same error. With no failure on either side the ratio is NaN, from 0 to infinity.
    """
    random, tail = np.random.default_rng(0), (1 - confidence) / 2
    if twins:
        shifts = _draw_shifts(np.stack([pathway.shifts, reference.shifts]), random)
        least, most = _twin_chances(pathway.margins, reference.margins, shifts, random)
    else:
        (low, high), (reference_low, reference_high) = (_chances(t, random) for t in (pathway, reference))
        least, most = (low, reference_high), (high, reference_low)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, difference = (
            Estimate(
                float(contrast(pathway.share, reference.share)),
                float(np.quantile(contrast(*least), tail, method="lower")),
                float(np.quantile(contrast(*most), 1 - tail, method="higher")),
            )
            for contrast in (np.divide, np.subtract)
        )
    return ratio, difference


def _draw_shifts(replicates: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(pathway, draw) from the Student distribution with the second moments of (pathway, replicate)."""
    count = replicates.shape[1]
    if not count:
        return np.zeros((len(replicates), _SHIFTS))
    return replicates @ random.standard_normal((count, _SHIFTS)) / np.sqrt(random.chisquare(count, _SHIFTS))


def _weights(counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Random weights (group, draw) for (shift, group) counts and one extra member. Each draw sums to one."""
    shapes = np.column_stack([counts, np.ones(len(counts))]).repeat(_DRAWS_PER_SHIFT, axis=0)
    weights = random.gamma(shapes.T)
    return weights / weights.sum(axis=0)


Pair = tuple[np.ndarray, np.ndarray]


def _chances(trials: Trials, random: np.random.Generator) -> Pair:
    """Draws of the chance if the extra member passes, and if it fails."""
    members, shifts = len(trials.margins), _draw_shifts(trials.shifts[None], random)[0]
    passes = np.searchsorted(np.sort(trials.margins), -shifts, side="right")
    failing, _, extra = _weights(np.column_stack([members - passes, passes]), random)
    return failing, failing + extra


def _twin_chances(
    pathway: np.ndarray, reference: np.ndarray, shifts: np.ndarray, random: np.random.Generator
) -> tuple[Pair, Pair]:
    """Draws of both chances if the extra twins fail only in the reference, and only in the pathway."""
    distinct, which = np.unique(shifts.T, axis=0, return_inverse=True)
    counts = [np.bincount((pathway > -a) + 2 * (reference > -b), minlength=4) for a, b in distinct]
    _, pathway_only, reference_only, both, extra = _weights(np.array(counts)[which.ravel()], random)
    chance, reference_chance = pathway_only + both, reference_only + both
    return (chance, reference_chance + extra), (chance + extra, reference_chance)
