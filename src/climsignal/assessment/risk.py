"""Intervals for a chance of failure, and for the ratio and difference of two.

A member is one trial. With k failures in n, the exact (Clopper-Pearson) limits are quantiles of
Beta(k, n - k + 1) and Beta(k + 1, n - k): the share of failures under random weights, with one extra
member that is against the limit being sought. The same weights give limits for two pathways, which
stay finite where they can at zero failures and may be shared by members that share their variability.
Where climate models are weighted, n is the effective number of members (Korn and Graubard 1998).

An error in an emulator's forced response moves every member's margin together, so more members do
not lessen it. The limits are those of the mixture over such shifts.

Each sample here holds margins, which are positive where the goal fails.
"""

import numpy as np
import scipy
from scipy import special

from climsignal.assessment.sample import Estimate, MemberSample

SHIFTS = 1000
_DRAWS_PER_SHIFT = 40
_COMPARED_AT_ONCE = 2_000_000

Pair = tuple[np.ndarray, np.ndarray]


def chance(margins: MemberSample) -> np.ndarray:
    return margins.with_values(np.heaviside(margins.values, 0)).mean()


def chance_of_failure(margins: MemberSample, confidence: float, shifts: int = SHIFTS) -> Estimate:
    """`margins` has one value for each member."""
    members, tail = float(margins.effective_size), (1 - confidence) / 2
    if not members:
        return Estimate(np.nan, np.nan, np.nan)
    if len(margins.errors) == 1 and (replicates := margins.errors.shape[1]):
        deviates = special.stdtrit(replicates, (np.arange(shifts) + 0.5) / shifts)
        moves = np.sqrt(np.mean(margins.errors**2)) * deviates[None]
    else:
        moves = _draw_shifts(margins.errors, shifts, np.random.default_rng(0))
    failures = (members * _failing_share(margins, moves)).round(9)
    low = _lower_limit(failures, members, tail)
    return Estimate(float(chance(margins)), low, 1 - _lower_limit(members - failures, members, tail))


def compare_chances(
    pathway: MemberSample,
    reference: MemberSample,
    confidence: float,
    paired: bool = False,
    shifts: int = SHIFTS,
) -> tuple[Estimate, Estimate]:
    """The ratio and the difference of the chances of failure, in the climate models that both have.

    `paired` says that both come from one emulator, so that member i of each has the same variability
    and replicate r the same error. With no failure on either side the ratio is NaN, from 0 to infinity.
    """
    pathway, reference = pathway.on_shared_models(reference)
    if not (pathway.effective_size and reference.effective_size):
        return Estimate(np.nan, np.nan, np.nan), Estimate(np.nan, np.nan, np.nan)
    random, tail = np.random.default_rng(0), (1 - confidence) / 2
    if paired:
        least, most = _paired_chances(pathway, reference, shifts, random)
    else:
        (low, high), (usual_low, usual_high) = (
            _chances(side, shifts, random) for side in (pathway, reference)
        )
        least, most = (low, usual_high), (high, usual_low)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, difference = (
            Estimate(
                float(contrast(chance(pathway), chance(reference))),
                float(np.quantile(contrast(*least), tail, method="lower")),
                float(np.quantile(contrast(*most), 1 - tail, method="higher")),
            )
            for contrast in (np.divide, np.subtract)
        )
    return ratio, difference


def p_values(pathway: MemberSample, reference: MemberSample, paired: bool) -> np.ndarray:
    """For (member, cell) margins, a test in each cell that the two chances of failure are equal.

    It is McNemar's exact test for pairs, and Fisher's otherwise. A difference must also stand out
    from the emulator's error, which moves each chance as if the margins were normal.
    """
    sizes = [np.round(side.effective_size) for side in (pathway, reference)]
    ours, usual = chance(pathway), chance(reference)
    moved = [_chance_errors(side) for side in (pathway, reference)]
    if paired:
        both = chance(pathway.with_values(np.minimum(pathway.values, reference.values)))
        only = np.round(sizes[0] * np.array([ours - both, usual - both]))
        exact = 2 * special.bdtr(only.min(axis=0), np.nan_to_num(only.sum(axis=0)).astype(int), 0.5)
        sampling, moved = (
            (ours + usual - 2 * both - (ours - usual) ** 2) / sizes[0].clip(min=1),
            [moved[0] - moved[1]],
        )
    else:
        failures = np.round(ours * sizes[0])
        table = (sizes[0] + sizes[1], failures + np.round(usual * sizes[1]), sizes[0])
        exact = 2 * np.minimum(
            scipy.stats.hypergeom.cdf(failures, *table), scipy.stats.hypergeom.sf(failures - 1, *table)
        )
        exact = np.where(table[1] == 0, 1, exact)
        sampling = ours * (1 - ours) / sizes[0].clip(min=1) + usual * (1 - usual) / sizes[1].clip(min=1)
    if not any(map(len, moved)):
        return exact.clip(max=1)
    variance = sampling + sum((errors**2).sum(axis=0) / max(len(errors), 1) for errors in moved)
    return np.maximum(
        exact, 2 * special.ndtr(-np.abs(ours - usual) / np.sqrt(variance.clip(min=1e-12)))
    ).clip(max=1)


def _chance_errors(margins: MemberSample) -> np.ndarray:
    """(replicate, cell)."""
    means = np.nan_to_num(margins.model_means)
    scatter = margins.with_values((margins.values - means[margins.models]) ** 2).model_means
    spread = np.sqrt(np.nan_to_num(scatter)).clip(min=1e-9)[:, None]
    moved = special.ndtr((means[:, None] + margins.errors) / spread) - special.ndtr(means[:, None] / spread)
    return (margins.shares[:, None] * moved).sum(axis=0)


def _failing_share(margins: MemberSample, shifts: np.ndarray) -> np.ndarray:
    """(draw,) under (model, draw) shifts of the margins."""
    share = np.zeros(shifts.shape[1])
    for model in np.flatnonzero(margins.counts):
        ours = np.sort(margins.values[(margins.models == model) & ~np.isnan(margins.values)])
        share += margins.shares[model] * (1 - np.searchsorted(ours, -shifts[model], side="right") / len(ours))
    return share.clip(0, 1)


def _lower_limit(failures: np.ndarray, members: float, tail: float) -> float:
    """The `tail` quantile of an even mixture of Beta(k, n - k + 1), where k = 0 is all at zero."""
    some, counts = np.unique(failures[failures > 1e-6], return_counts=True)

    def excess(level: float) -> float:
        return 1 - counts @ (1 - special.betainc(some, members - some + 1, level)) / len(failures) - tail

    return 0.0 if excess(0) >= 0 else scipy.optimize.brentq(excess, 0, 1)


def _draw_shifts(errors: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(row, draw) from the Student distribution with the second moments of (row, replicate) `errors`."""
    if not (replicates := errors.shape[1]):
        return np.zeros((len(errors), 1))
    # Only as many deviates as the errors have independent directions are needed.
    factor = np.transpose(np.linalg.qr(errors.T, mode="r"))
    return (
        factor
        @ random.standard_normal((factor.shape[1], count))
        / np.sqrt(random.chisquare(replicates, count))
    )


def _weights(
    shares: list[np.ndarray], members: float, shifts: int, random: np.random.Generator
) -> np.ndarray:
    """Random (group, draw) weights for each group's (shift,) share of the members, and one extra member."""
    counts = np.vstack([(members * np.array(shares)).round(6).clip(min=0), np.ones(len(shares[0]))])
    weights = random.gamma(counts.repeat(shifts * _DRAWS_PER_SHIFT // counts.shape[1], axis=1))
    return weights / weights.sum(axis=0)


def _chances(margins: MemberSample, shifts: int, random: np.random.Generator) -> Pair:
    """Draws of the chance if the extra member passes, and if it fails."""
    share = _failing_share(margins, _draw_shifts(margins.errors, shifts, random))
    failing, _, extra = _weights([share, 1 - share], float(margins.effective_size), shifts, random)
    return failing, failing + extra


def _paired_chances(
    pathway: MemberSample, reference: MemberSample, shifts: int, random: np.random.Generator
) -> tuple[Pair, Pair]:
    """Draws of both chances if the extra pair fails only in the reference, and only in the pathway."""
    moves = np.split(_draw_shifts(np.vstack([pathway.errors, reference.errors]), shifts, random), 2)
    ours, usual = _failing_share(pathway, moves[0]), _failing_share(reference, moves[1])
    both, weights, at_once = np.zeros_like(ours), pathway.weights, max(1, _COMPARED_AT_ONCE // len(ours))
    for first in range(0, len(weights), at_once):
        rows = slice(first, first + at_once)
        fails = [
            side.values[rows, None] > -move[side.models[rows]]
            for side, move in zip((pathway, reference), moves, strict=True)
        ]
        both += weights[rows] @ (fails[0] & fails[1])
    groups = [ours - both, usual - both, both, 1 - ours - usual + both]
    own_only, usual_only, both, _, extra = _weights(groups, float(pathway.effective_size), shifts, random)
    ours, usual = own_only + both, usual_only + both
    return (ours, usual + extra), (ours + extra, usual)
