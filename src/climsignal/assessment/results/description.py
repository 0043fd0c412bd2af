"""What a study asked, in words and labels."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.regions import WHOLE_REGION, GoalRegions, is_coarse
from climsignal.assessment.results.variables import model_names
from climsignal.assessment.study.goal import COUNTS, Goal
from climsignal.assessment.study.region import COUNTRIES, Region
from climsignal.assessment.study.values import format_span
from climsignal.data.facts import VariableFacts


def find(plan: StudyPlan) -> xr.Dataset:
    study = plan.study
    labels = [_labels(plan, goal, regions) for goal, regions in zip(study.goal, plan.regions, strict=True)]
    fields = {
        "pathway_description": ("pathway", [opened.pathway.describe() for opened in plan.pathways]),
        "pathway_caveats": ("pathway", [" ".join(opened.caveats) for opened in plan.pathways]),
        "members": ("pathway", [opened.size for opened in plan.pathways]),
        "models": ("pathway", [len(opened.model_weights) for opened in plan.pathways]),
        **{name: ("goal", [of_goal[name] for of_goal in labels]) for name in labels[0]},
        "included": ("inclusion", np.array(study.scope.included, str)),
        "excluded": ("exclusion", np.array(study.scope.excluded, str)),
    }
    coords = {
        "pathway": [pathway.name for pathway in study.pathway],
        "goal": [goal.name for goal in study.goal],
        "year": np.arange(study.years[0], study.years[1] + 1),
    }
    attributes = {
        "title": study.title,
        "note": study.note or "",
        "reference": study.reference,
        "base": format_span(study.base),
        "compared": format_span(study.compared),
        "confidence": study.confidence,
        "synthetic": "yes" if plan.synthetic else "no",
    }
    return xr.Dataset(fields, coords | ({"model": names} if (names := model_names(plan)) else {}), attributes)


def _labels(plan: StudyPlan, goal: Goal, regions: GoalRegions) -> dict[str, object]:
    index, base, place = goal.watched, plan.study.base_of(goal), regions.places[0].averaged
    count, kind = len(regions.places) - 1, "countries" if goal.each == COUNTRIES else "regions"
    if goal.each:
        place = f"the {count} {kind}" if goal.region == Region() else f"the {count} {kind} of {goal.region}"
    description = goal.describe(plan.units(index), base, place)
    if regions.cover < WHOLE_REGION:
        description += f" Only {regions.cover:.0%} of that region has values."
    if is_coarse(plan.cells) and (not index.is_time_mean or goal.is_local):
        description += " The test is put to means over regions or latitudes, which vary less than places do."
    facts = VariableFacts.from_attributes(plan.reference.attributes[goal.variable])
    if facts != VariableFacts():
        description += f" The data are {facts}."
    watched = f"{index} relative to the global mean" if facts.global_mean_removed else str(index)
    units = "" if plan.units(index) == "1" else plan.units(index)
    in_region = _effect(goal, watched, units, base, "each region" if goal.each else place)
    effect = in_region
    if goal.each:
        label = f"{kind.capitalize()} that fail “{goal.name}”, of {count}"
        effect = _Effect("count", label, kind, kind, in_region.margin_units)
    return {
        "goal_description": description,
        "goal_first_year": goal.period[0],
        "goal_last_year": goal.period[1],
        "goal_quantity": index.quantity,
        "goal_regions": count,
        **{f"effect_{name}": getattr(effect, name) for name in ("kind", "label", "units")},
        **{f"region_effect_{name}": getattr(in_region, name) for name in ("kind", "label", "units")},
        "statistic_units": effect.statistic_units,
        "margin_units": effect.margin_units,
        "series_label": _series_label(goal, watched, units),
    }


class _Effect(NamedTuple):
    kind: str
    label: str
    units: str
    statistic_units: str
    margin_units: str


def _effect(goal: Goal, watched: str, units: str, base: tuple[int, int], place: str) -> _Effect:
    past, period = goal.describe_limits(units, base), format_span(goal.period)
    if goal.tolerated_share is not None:
        watched = f"the trend a decade of {watched}" if goal.statistic == "trend" else watched
        label = f"Share of the {goal.weights} of {place} where {watched} is {past} {goal.describe_when()}"
        return _Effect("share", label, "%", "%", "points")
    subject = f"{watched} over {place}" + (", weighted by people" if goal.weights == "people" else "")
    if goal.statistic == "trend":
        rate, lead = (
            f"{units} a decade".strip(),
            f"Steepest {goal.window}-year trend" if goal.window else "Trend",
        )
        return _Effect("trend", f"{lead} of {subject} in {period}", rate, rate, rate)
    if goal.statistic not in COUNTS:
        since = "1850–1900" if goal.threshold == "above_preindustrial" else format_span(base)
        label = _capitalised(f"{subject}, {period} against {since}")
        return _Effect("change", label, "%" if goal.threshold == "percent_change" else units, units, units)
    steps = f"{goal.step}s"
    lead = f"{steps.capitalize() if goal.statistic == 'count' else 'Longest spell'} of {period} with"
    if goal.is_local:
        label = f"{lead} local {watched} {past}, on average over the {goal.weights} of {place}"
        return _Effect("count", label, steps, steps, steps)
    comma = "," if goal.weights == "people" else ""
    return _Effect("count", f"{lead} {subject}{comma} {past}", steps, steps, units)


def _series_label(goal: Goal, watched: str, units: str) -> str:
    if goal.charts_share:
        return f"{goal.weights.capitalize() if goal.is_local else 'Regions'} past the threshold (%)"
    if goal.step == "month":
        return "Months past the threshold (a year)"
    if goal.statistic == "trend" and goal.window:
        watched, units = f"{goal.window}-year trend of {watched}", f"{units} a decade".strip()
    elif goal.threshold != "absolute":
        watched, units = f"change in {watched}", "%" if goal.threshold == "percent_change" else units
    return _capitalised(f"{watched} ({units})" if units else watched)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
