"""Maps of change and of each goal's risk, and the shares of land and people that they add up to.

A place is better off where its mean climate stays nearer to that of the base period, on either side,
by a difference that is both significant and large enough to notice.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import special

from climsignal.assessment import risk
from climsignal.assessment.goals import regional_means
from climsignal.assessment.monte_carlo import Outcome, samples
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.variables import Variables, with_limits
from climsignal.assessment.sample import MemberSample, welch
from climsignal.runtime.notices import notify

NOTICEABLE = 0.5
"""In interannual standard deviations. Two 20-year means of one climate differ by more 1 time in 9."""
AGREEMENT = 0.8
"""The weight of the climate models that must share a difference's sign, as in IPCC AR6."""
# Shares of the better and worse off are of the land, where people live, but for these.
_SEA_VARIABLES = ("ICEFRAC", "siconc", "tos")
_SHARE_WORTH_A_NOTICE = 0.01


def find(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    names = [str(index) for index in plan.mapped]
    attributes = {"noticeable": NOTICEABLE, "agreement": AGREEMENT}
    return xr.Dataset(
        _changes(plan, outcomes) | _goal_maps(plan, outcomes),
        {"field": names, **plan.cells.grid.coords},
        attributes,
    )


def discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Where one map's tests pass at this false discovery rate (Benjamini and Hochberg 1995; Wilks 2016)."""
    ordered = np.sort(p_values[np.isfinite(p_values)])
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return p_values <= passing.max(initial=-1)


def mean_changes(plan: StudyPlan, changes: list[MemberSample]) -> dict[str, xr.DataArray]:
    """Each pathway's `change`, and where its sign is clear."""
    return _signed(plan, "change", [(change, change.map(np.zeros_like), True) for change in changes])


def change_differences(plan: StudyPlan, changes: list[MemberSample]) -> dict[str, xr.DataArray]:
    """Each pathway's change less the reference's, and where its sign is clear."""
    usual = changes[plan.study.reference_position]
    pairs = [(*change.on_shared_models(usual), plan.are_paired(at)) for at, change in enumerate(changes)]
    return _signed(plan, "change_difference", pairs)


def _signed(
    plan: StudyPlan, name: str, pairs: list[tuple[MemberSample, MemberSample, bool]]
) -> dict[str, xr.DataArray]:
    """Of each pair, which is paired or not: the difference of its means, and where the sign is clear."""
    means = np.array([ours.mean() - usual.mean() for ours, usual, _ in pairs], np.float32)
    clear, dims = np.zeros(means.shape, bool), ("pathway", "field")
    for position, (ours, usual, paired) in enumerate(pairs):
        if ours is not usual:
            tests = _p_value_of_zero(ours, usual, -1, paired)
            clear[position] = [discoveries(field_tests, 1 - plan.study.confidence) for field_tests in tests]
            clear[position] &= _models_agree(ours, usual, lambda side: side.model_means)
    about = {"long_name": "The sign is significant, and the climate models agree on it"}
    return {name: plan.cells.unstack(means, dims), f"{name}_is_clear": plan.cells.unstack(clear, dims, about)}


def _changes(plan: StudyPlan, outcomes: list[Outcome]) -> dict:
    study, changes = plan.study, samples(outcomes, "change")
    variability = np.sqrt(outcomes[study.reference_position].means["variability"].values)
    harm, clear = (
        np.zeros((len(changes), *variability.shape)),
        np.zeros((len(changes), *variability.shape), bool),
    )
    has_spread = np.ones(harm.shape[:2], bool)
    for position, change in enumerate(changes):
        ours, usual = change.on_shared_models(changes[study.reference_position])
        harm[position] = np.abs(ours.mean()) - np.abs(usual.mean())
        # One run has no spread, so nothing in it can be called clear or unclear.
        has_spread[position] = np.minimum(ours.effective_size, usual.effective_size).max(axis=-1) > 1
        if position == study.reference_position:
            continue
        # Two changes are of one size if their difference or their sum is zero.
        tests = np.maximum(
            *(_p_value_of_zero(ours, usual, sign, plan.are_paired(position)) for sign in (-1, 1))
        )
        clear[position] = [discoveries(field_tests, 1 - study.confidence) for field_tests in tests]
        clear[position] &= _models_agree(ours, usual, lambda side: np.abs(side.model_means))

    noticeable = np.abs(harm) > NOTICEABLE * variability
    clear &= noticeable
    area = np.nan_to_num(plan.cells.area) * np.isfinite(harm)
    at_sea = np.array([index.variable in _SEA_VARIABLES for index in plan.mapped])
    surfaces = np.full(len(at_sea), "the area")
    if plan.land is not None:
        area, surfaces = (
            area * np.where(at_sea[:, None], 1 - plan.land, plan.land),
            np.where(at_sea, "sea", "land"),
        )
    # Indices other than means are worked out in their goals' cells alone.
    surfaces = np.char.add(surfaces, ["" if index.is_time_mean else " of its goals" for index in plan.mapped])
    shares = np.divide(area, area.sum(-1, keepdims=True), out=np.zeros_like(area), where=area > 0)
    shares[~has_spread] = np.nan

    dims, cells = ("pathway", "field"), plan.cells
    found = {
        **mean_changes(plan, changes),
        **change_differences(plan, changes),
        "harm": cells.unstack(
            harm.astype(np.float32), dims, {"long_name": "Size of the change minus that of the reference's"}
        ),
        "harm_is_clear": cells.unstack(clear, dims),
        "variability": cells.unstack(variability, ["field"], {"long_name": "Interannual standard deviation"}),
        "better_off": (dims, (shares * (clear & (harm < 0))).sum(axis=-1)),
        "worse_off": (dims, (shares * (clear & (harm > 0))).sum(axis=-1)),
        "unclear": (dims, (shares * (noticeable & ~clear)).sum(axis=-1)),
        "unclear_worse": (dims, (shares * (noticeable & ~clear & (harm > 0))).sum(axis=-1)),
        "unnoticeable": (dims, (shares * ~noticeable).sum(axis=-1)),
        "share_of": ("field", surfaces),
        "field_units": ("field", [plan.units(index) for index in plan.mapped]),
        "field_quantity": ("field", [index.quantity for index in plan.mapped]),
    }
    if any(len(each.model_weights) > 1 for each in changes):
        found["change_agreement"] = cells.unstack(
            np.array([each.agreement() for each in changes], np.float32), dims
        )
    return found


def _models_agree(
    sample: MemberSample, usual: MemberSample, measure: Callable[[MemberSample], np.ndarray]
) -> np.ndarray:
    """On the sign of the difference in a (model, ...) `measure`. Each world counts as a model."""
    if list(sample.model_weights) == list(usual.model_weights):
        sample, usual = sample.by_world()[0], usual.by_world()[0]
    if len(sample.model_weights) == 1 or list(sample.model_weights) != list(usual.model_weights):
        return np.array(True)
    differences = np.nan_to_num(measure(sample) - measure(usual))
    opposed = np.sign(differences) == -np.sign((sample.shares * differences).sum(axis=0))
    return (sample.shares * opposed).sum(axis=0) <= 1 - AGREEMENT + 1e-9


def _p_value_of_zero(ours: MemberSample, usual: MemberSample, sign: int, paired: bool) -> np.ndarray:
    """Welch's test of the mean of `ours + sign * usual`, with the emulator's error added."""
    parts, mean = [], ours.mean() + sign * usual.mean()
    for sample in [ours.plus(usual, sign)] if paired else [ours, usual]:
        freedom = np.where(sample.effective_size > 1, sample.effective_size - 1, np.nan)
        scatter = sample.with_values((sample.values - sample.mean()) ** 2).mean()
        errors = sample.mean_errors()
        replicates = max(len(errors), 1)
        parts += [
            (scatter / freedom, np.nan_to_num(freedom, nan=1)),
            ((errors**2).sum(axis=0) / replicates, replicates),
        ]
        mean = np.where(np.isnan(freedom), np.nan, mean)
    variance, freedom = welch(*parts)
    return 2 * special.stdtr(freedom, -np.abs(mean) / np.sqrt(variance.clip(min=1e-30)))


def _goal_maps(plan: StudyPlan, outcomes: list[Outcome]) -> Variables | dict:
    """Each goal's test, applied to each cell of its region alone."""
    study, shape = plan.study, (len(outcomes), len(plan.study.goal))
    chance, ratio = np.full((2, *shape, len(plan.cells)), np.nan, np.float32)
    clear, affected = np.zeros(chance.shape, bool), np.full((2, len(outcomes), 3, len(study.goal)), np.nan)
    for number, (goal, regions) in enumerate(zip(study.goal, plan.regions, strict=True)):
        if goal.threshold == "above_preindustrial":
            continue
        margins = samples(outcomes, "cell_margin", goal_cell=goal.name)
        _notify_of_gaps(goal.name, margins, regions.weights.values[:, 0])
        for position, margin in enumerate(margins):
            at = position, number, regions.cells
            chance[at] = risk.chance(margin)
            for kind, weights in enumerate((regions.area, regions.people)):
                if weights is not None and weights.any():
                    share = _affected(margin, weights / weights.sum()).interval(study.confidence)
                    affected[kind, position, :, number] = np.clip(share, 0, 1)
            if position != study.reference_position:
                ours, usual = margin.on_shared_models(margins[study.reference_position])
                with np.errstate(divide="ignore", invalid="ignore"):
                    ratio[at] = risk.chance(ours) / risk.chance(usual)
                clear[at] = discoveries(
                    risk.p_values(ours, usual, plan.are_paired(position)), 1 - study.confidence
                )
                clear[at] &= _models_agree(
                    ours, usual, lambda side: side.with_values(np.heaviside(side.values, 0)).model_means
                )
    dims, cells = ("pathway", "goal"), plan.cells
    found = with_limits(
        "area_affected", ["goal"], affected[0], long_name="Share of the area that fails locally"
    )
    if study.population:
        found |= with_limits("people_affected", ["goal"], affected[1], long_name="Share of the people there")
    return found | {
        "cell_chance": cells.unstack(chance, dims, {"long_name": "Chance that the goal fails in this cell"}),
        "cell_risk_ratio": cells.unstack(ratio, dims),
        "cell_risk_is_clear": cells.unstack(clear, dims),
    }


def _notify_of_gaps(goal: str, margins: list[MemberSample], weights: np.ndarray) -> None:
    unjudged = np.isnan(np.concatenate([sample.values for sample in margins])) @ weights
    if (share := unjudged[unjudged < 1 - 1e-6].max(initial=0)) >= _SHARE_WORTH_A_NOTICE:
        notify(
            f'Up to {share:.0%} of the region of "{goal}" is left out of its test in each cell, '
            "for lack of values."
        )


def _affected(margins: MemberSample, weights: np.ndarray) -> MemberSample:
    """The share of (cell,) `weights` that fails in each member, and how each draw of the error moves it."""

    def share(values: np.ndarray) -> np.ndarray:
        return regional_means(np.heaviside(values, 0), weights[:, None])[..., 0]

    errors = np.zeros(margins.errors.shape[:2])
    for model, shifts in enumerate(margins.errors if errors.size else []):
        carriers = margins.values[np.resize(np.flatnonzero(margins.models == model), len(shifts))]
        errors[model] = np.nan_to_num(share(carriers + shifts) - share(carriers))
    return replace(margins, values=share(margins.values), errors=errors)
