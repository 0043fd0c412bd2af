"""For each goal and pathway: the change, the chance of failure, and how both compare with the reference."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import shapely
import xarray as xr

from climsignal.assessment.control import draw_settings
from climsignal.assessment.goals import check_against_reference
from climsignal.assessment.monte_carlo import Outcome, samples
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.variables import (
    Variables,
    by_model,
    mean_with_limits,
    model_names,
    padded,
    with_limits,
)
from climsignal.assessment.risk import SHIFTS, chance_of_failure, compare_chances
from climsignal.assessment.sample import Estimate, MemberSample
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# There may be hundreds of regions, whose intervals are read to two digits.
_SHIFTS_FOR_REGIONS = 200
_OUTLINE_DEGREES = 0.2


def find(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    study, margins, statistics = plan.study, samples(outcomes, "margin"), samples(outcomes, "statistic")
    _check_judged(plan, margins)
    for goal, usual in zip(study.goal, statistics[study.reference_position].mean(), strict=True):
        check_against_reference(goal, usual)
    of_goals, dims = samples(outcomes, "effect"), ("pathway", "goal")
    found = _risks(plan, margins, "", "goal", SHIFTS)
    found |= mean_with_limits(plan, "effect", of_goals, ["goal"], long_name="The change, in the goal's units")
    found |= with_limits("effect_difference", ["goal"], differences(plan, samples(outcomes, "effect", False)))
    sampling = [_chances(each.with_values(each.values), study.confidence) for each in margins]
    found |= {
        name: limit
        for name, limit in with_limits("sampling", ["goal"], sampling).items()
        if name != "sampling"
    }
    found["failures"] = dims, [(each.values > 0).sum(axis=0) for each in margins]
    found["judged"] = dims, [each.counts.sum(axis=0).astype(int) for each in margins]
    for name, values in (
        ("statistic", statistics),
        ("threshold", samples(outcomes, "threshold")),
        ("margin", margins),
    ):
        found[name] = ("pathway", "member", "goal"), padded([each.values for each in values])
    if names := model_names(plan):
        chances = by_model(plan, margins, lambda each: _chances(each, study.confidence, _SHIFTS_FOR_REGIONS))
        found |= with_limits("model_chance", ["goal", "model"], chances)
        found["effect_agreement"] = dims, [each.agreement() for each in of_goals]
        found["effect_difference_agreement"] = dims, _difference_agreement(plan, of_goals)
        numbers = [
            np.array([names.index(name) for name in each.model_weights])[each.models] for each in margins
        ]
        found["member_model"] = (
            ("pathway", "member"),
            padded(numbers),
            {"long_name": "Position along `model`"},
        )
        found["model_weight"] = (
            ("pathway", "model"),
            by_model(plan, margins, lambda each: sum(each.model_weights.values())),
        )
    members = [outcome.values["margin"]["member"].values for outcome in outcomes]
    if any(outcome.values["margin"]["world"].any() for outcome in outcomes):
        found["member_number"] = ("pathway", "member"), padded(members), {"long_name": "As in `emulator run`"}
    results = xr.Dataset(found).assign(sampled=_sampled(plan, members))
    if any(goal.each for goal in study.goal):
        by_region = _risks(plan, samples(outcomes, "place_margin"), "place_", "place", _SHIFTS_FOR_REGIONS)
        effects = samples(outcomes, "place_effect")
        by_region |= with_limits(
            "place_effect", ["place"], [each.interval(study.confidence) for each in effects]
        )
        by_region |= with_limits("place_effect_difference", ["place"], differences(plan, effects))
        if names:
            by_region["place_agreement"] = ("pathway", "place"), [each.agreement() for each in effects]
        results = results.assign(by_region | _places(plan))
    return _within_bounds(plan, results)


def _within_bounds(plan: StudyPlan, results: xr.Dataset) -> xr.Dataset:
    """An interval stops where a count or a share must."""
    goals, regions = plan.study.goal, np.array([len(regions.places) - 1 for regions in plan.regions])
    shares = np.array([goal.tolerated_share is not None for goal in goals])
    amounts = shares | [goal.tolerated is not None for goal in goals]
    bounds = np.array([np.where(amounts, 0, -np.inf), np.where(shares, 100, np.inf)])
    of_places, of_goals = (
        bounds.repeat(regions, axis=1),
        np.where(regions > 0, [0 * regions, regions], bounds),
    )
    for prefix, end in product(("", "model_", "place_"), ("low", "high")):
        if (name := f"{prefix}effect_{end}") in results:
            dim, limits = ("place", of_places) if prefix == "place_" else ("goal", of_goals)
            results[name] = results[name].clip(*(xr.DataArray(limit, dims=dim) for limit in limits))
    return results


def _chances(margins: MemberSample, confidence: float, shifts: int = SHIFTS) -> np.ndarray:
    return np.transpose(
        [chance_of_failure(margins[at], confidence, shifts) for at in range(margins.values.shape[1])]
    )


def _risks(plan: StudyPlan, margins: Sequence[MemberSample], prefix: str, dim: str, shifts: int) -> Variables:
    columns: np.ndarray | slice = slice(None)
    if not any(each.errors.size for each in margins):
        # Regions in which the same few runs fail have the same intervals.
        verdicts = np.nan_to_num(np.heaviside(np.concatenate([each.values for each in margins]), 0), nan=2)
        texts = [column.tobytes() for column in verdicts.T.astype(np.int8) + 1]
        _, distinct, columns = np.unique(texts, return_index=True, return_inverse=True)
        margins = [each[distinct] for each in margins]
    confidence, reference = plan.study.confidence, margins[plan.study.reference_position]
    compared = np.full((2, len(margins), 3, reference.values.shape[1]), np.nan)
    for position, column in np.ndindex(len(margins), reference.values.shape[1]):
        if position != plan.study.reference_position:
            compared[:, position, :, column] = compare_chances(
                margins[position][column], reference[column], confidence, plan.are_paired(position), shifts
            )
    chances = np.array([_chances(each, confidence, shifts) for each in margins])
    chances, compared = chances[..., columns], compared[..., columns]
    return (
        with_limits(f"{prefix}chance", [dim], chances, long_name="Share of members that fail the goal")
        | with_limits(
            f"{prefix}risk_ratio", [dim], compared[0], long_name="Chance of failure over the reference's"
        )
        | with_limits(
            f"{prefix}risk_difference",
            [dim],
            compared[1],
            long_name="Chance of failure minus the reference's",
        )
    )


def differences(plan: StudyPlan, effects: Sequence[MemberSample]) -> list[Estimate]:
    confidence, found = plan.study.confidence, []
    for position, effect in enumerate(effects):
        ours, usual = effect.on_shared_models(effects[plan.study.reference_position])
        if position == plan.study.reference_position:
            found.append(Estimate(*np.full((3, ours.values.shape[1]), np.nan)))
        elif plan.are_paired(position):
            found.append(ours.plus(usual, -1).interval(confidence))
        else:
            found.append(ours.interval(confidence, minus=usual))
    return found


def _difference_agreement(plan: StudyPlan, effects: Sequence[MemberSample]) -> np.ndarray:
    """(pathway, goal): the weight of the climate models that share the sign of the difference."""
    found = np.full((len(effects), len(plan.study.goal)), np.nan)
    for position, effect in enumerate(effects):
        ours, usual = effect.on_shared_models(effects[plan.study.reference_position])
        if position != plan.study.reference_position and list(ours.model_weights) == list(
            usual.model_weights
        ):
            gaps = ours.model_means - usual.model_means
            found[position] = MemberSample(
                gaps, np.arange(len(gaps)), ours.model_weights, ours.errors
            ).agreement()
    return found


def _places(plan: StudyPlan) -> Variables:
    places = [
        (goal.name, place)
        for goal, regions in zip(plan.study.goal, plan.regions, strict=True)
        for place in regions.places[1:]
    ]
    outlines = shapely.simplify(np.array([place.outline for _, place in places]), _OUTLINE_DEGREES)
    columns = {
        "place_goal": [goal for goal, _ in places],
        "place_name": [place.name for _, place in places],
        "place_averaged": [place.averaged for _, place in places],
        "place_resolved": [place.resolved for _, place in places],
        "place_outline": np.array(
            [text or "" for text in shapely.to_wkt(outlines, rounding_precision=2)], object
        ),
    }
    return {name: ("place", values) for name, values in columns.items()}


def _sampled(plan: StudyPlan, members: list[np.ndarray]) -> xr.DataArray:
    """What each member drew for the settings that are ranges."""
    study = plan.study
    interventions = {
        at: opened.pathway.intervention
        for at, opened in enumerate(plan.pathways)
        if opened.pathway.intervention
    }
    names = sorted({name for intervention in interventions.values() for name in intervention.sampled})
    values = np.full((len(plan.pathways), max(map(len, members)), len(names)), np.nan)
    for position, intervention in interventions.items():
        drawn = draw_settings(intervention, members[position], study.seed) if intervention.sampled else {}
        for name in intervention.sampled:
            values[position, : len(drawn[name]), names.index(name)] = drawn[name]
    return xr.DataArray(values, {"setting": np.array(names, str)}, ("pathway", "member", "setting"))


def _check_judged(plan: StudyPlan, margins: Sequence[MemberSample]) -> None:
    for opened, sample in zip(plan.pathways, margins, strict=True):
        for goal, judged in zip(plan.study.goal, sample.counts.sum(axis=0).astype(int), strict=True):
            if not judged:
                raise InputError(
                    f'{plan.study.place(goal)}: every run of "{opened.name}" lacks a year or much of the '
                    "region that this goal needs. Choose another period or region, or add the missing files."
                )
            if judged < opened.size and not opened.origin:
                notify(
                    f'"{goal.name}" is judged on {judged} of the {opened.size} runs of "{opened.name}". '
                    "The others lack years that it needs."
                )
