"""Year by year: the goals' regional means, global temperature, the aerosol, and what follows a stop."""

import warnings

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from climsignal.assessment.drawing import Tallies
from climsignal.assessment.goals import trend_per_decade
from climsignal.assessment.pathways.timing import Settings, draw_settings, is_paused, ramp, remaining
from climsignal.assessment.plan import Plan
from climsignal.assessment.study.goal import Goal
from climsignal.assessment.study.intervention import METRICS
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import format_span
from climsignal.assessment.tally import Tally
from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.runtime.notices import notify

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
YEARS_AFTER_STOP = 10
# Weather moves the global mean of a base period by less than this, in K.
_SAME_BASE_K = 0.2


def fan(values: np.ndarray) -> np.ndarray:
    """(member, ...) to (quantile, ...), over the members that have a value."""
    if np.isfinite(values).all():
        return np.quantile(values, QUANTILES, axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A year may have none.
        return np.nanquantile(values, QUANTILES, axis=0)


def find(plan: Plan, tallies: Tallies) -> xr.Dataset:
    study, members = plan.study, tallies.members
    goals = [[_goal_series(study, goal, tally) for goal in study.goal] for tally in members]
    results = xr.Dataset(
        {
            "series": (("pathway", "goal", "quantile", "year"), [[fan(s) for s, _ in row] for row in goals]),
            "series_label": ("goal", [_label(plan, goal) for goal in study.goal]),
            "series_threshold": (("goal", "side"), [line for _, line in goals[study.reference_position]]),
            "aerosol": (("pathway", "quantile", "column", "year"), [fan(t.rows["aerosol"]) for t in members]),
        },
        {"quantile": list(QUANTILES), "column": list(AEROSOL_COLUMNS), "side": ["below", "above"]},
    )
    if not plan.has_temperature:
        return results
    metrics = [_departures(tally, slice(-3, None), study.steps(study.base)) for tally in members]
    _notify_of_other_bases(study, members)
    results["temperature"] = (
        ("pathway", "quantile", "metric", "year"),
        [fan(values) for values in metrics],
        {"units": "K", "long_name": f"Change from {format_span(study.base)}"},
    )
    late = [values[:, 0, study.steps(study.compared)].mean(axis=-1) for values in metrics]
    results["warming"] = "pathway", [_mean(values) for values in late], {"units": "K"}
    settings = [
        draw_settings(pathway.intervention, range(len(values)), study.seed) if pathway.intervention else {}
        for pathway, values in zip(study.pathway, metrics, strict=True)
    ]
    results = results.assign_coords(metric=list(METRICS))
    return results.assign(
        _control(study, members, metrics, settings) | _termination(study, metrics, settings)
    )


def _notify_of_other_bases(study: Study, members: list[Tally]) -> None:
    bases = [_mean(tally.rows["base_series"][:, -3, study.steps(study.base)].mean(-1)) for tally in members]
    for pathway, gap in zip(study.pathway, np.subtract(bases, bases[study.reference_position]), strict=True):
        if abs(gap) > _SAME_BASE_K:
            notify(
                f'"{pathway.name}" is already {abs(gap):.1f} K {"warmer" if gap > 0 else "cooler"} than the '
                f"reference in {format_span(study.base)}, and its changes leave that out. If it has "
                "intervened by then, give its start, or choose an earlier base."
            )


def _mean(values: np.ndarray) -> float:
    return float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan


def _departures(tally: Tally, tracks: slice | int, base: slice) -> np.ndarray:
    return tally.rows["series"][:, tracks] - tally.rows["base_series"][:, tracks, base].mean(
        -1, keepdims=True
    )


def _goal_series(study: Study, goal: Goal, tally: Tally) -> tuple[np.ndarray, list[float]]:
    """(member, year) in the goal's own terms, and its typical lower and upper threshold in those terms."""
    track, base = study.goal.index(goal), study.steps(study.base_of(goal))
    limits = np.array([goal.limits.get(sign, np.nan) for sign in (-1, 1)])
    if goal.statistic == "trend" and goal.window:
        trends = trend_per_decade(sliding_window_view(tally.rows["series"][:, track], goal.window, axis=-1))
        ends = (goal.window - 1) // 2, goal.window // 2
        return np.pad(trends, [(0, 0), ends], constant_values=np.nan), list(limits)
    if goal.threshold == "absolute":
        return tally.rows["series"][:, track], list(limits * (np.nan if goal.statistic == "trend" else 1))
    series, early = _departures(tally, track, base), tally.rows["base_series"][:, track, base]
    if goal.threshold == "percent_change":
        series = 100 * series / np.abs(early.mean(axis=-1, keepdims=True))
    elif goal.threshold == "standard_deviations":
        limits *= _mean(early.std(axis=-1, ddof=1))
    elif goal.threshold == "percentile":
        centred = early - early.mean(axis=-1, keepdims=True)
        limits = np.array(
            [np.nan if np.isnan(q) else _mean(np.percentile(centred, q, axis=-1)) for q in limits]
        )
    return series, list(limits)


def _label(plan: Plan, goal: Goal) -> str:
    units = "%" if goal.threshold == "percent_change" else plan.units(goal.feature)
    change = "" if goal.threshold == "absolute" else " change"
    name = str(goal.feature)
    if goal.statistic == "trend" and goal.window:
        return f"{goal.window}-year trend of {name} ({units} a decade)"
    return f"{name[0].upper()}{name[1:]}{change}" + (f" ({units})" if units not in ("", "1") else "")


def _control(
    study: Study, members: list[Tally], metrics: list[np.ndarray], settings: list[Settings]
) -> dict[str, tuple]:
    """How far the ensemble mean misses each held metric, in the years of full control."""
    years = range(study.years[0], study.years[1] + 1)
    misses = np.full((len(members), 3, len(years)), np.nan)
    for position, pathway in enumerate(study.pathway):
        if (controller := pathway.controller) is None:
            continue
        own = settings[position]
        active = np.column_stack(
            [(ramp(own, y) * remaining(own, y) == 1) & ~is_paused(own, y) for y in years]
        )
        errors = metrics[position] - (own["warming"][:, None] * np.array([1, 0, 0]))[..., None]
        # A year in which most members have stopped, or are still too cool to need aerosol, is no test.
        depth = members[position].rows["aerosol"][:, 0]
        counted = (active & (depth > 0)).mean(axis=0) >= 0.5
        means = (errors * active[:, None]).sum(axis=0)[:, counted] / active.sum(axis=0)[counted]
        misses[position][np.ix_(controller.held, counted)] = means[controller.held]
        capped = depth >= 0.999 * controller.most_depth
        if capped.any():
            notify(
                f'The controller of "{pathway.name}" reached most_depth = {controller.most_depth:g} in '
                f"{capped.any(axis=1).mean():.0%} of members, and could then cool no further."
            )
    return {
        "control_miss": (
            ("pathway", "metric", "year"),
            misses,
            {"units": "K", "long_name": "Ensemble mean minus the controller's target"},
        )
    }


def _termination(study: Study, metrics: list[np.ndarray], settings: list[Settings]) -> dict[str, tuple]:
    """The global trend from the last full year of injection through the next ten, and the reference's."""
    rates = np.full((2, len(metrics), len(QUANTILES)), np.nan)
    reference = metrics[study.reference_position][:, 0]
    for position, pathway in enumerate(study.pathway):
        if pathway.earliest_stop is None:
            continue
        own = metrics[position][:, 0]
        stops = settings[position].get("stop", np.full(len(own), pathway.earliest_stop)).astype(int)
        steps = stops[:, None] - study.years[0] + np.arange(-1, YEARS_AFTER_STOP)
        whole = np.flatnonzero((steps[:, 0] >= 0) & (steps[:, -1] < own.shape[1]))
        if len(whole) < len(own):
            notify(
                f'{len(own) - len(whole)} members of "{pathway.name}" stop too near an end of the study '
                f"to have a {YEARS_AFTER_STOP}-year warming rate."
            )
        if len(whole):
            rates[0, position] = fan(trend_per_decade(own[whole[:, None], steps[whole]]))
            # Every reference member, each over the years of one of these members.
            turns = steps[np.resize(whole, len(reference))]
            rates[1, position] = fan(trend_per_decade(np.take_along_axis(reference, turns, axis=1)))
    dims, attributes = ("pathway", "quantile"), {"units": "K/decade", "years": YEARS_AFTER_STOP}
    return {
        "rate_after_stop": (dims, rates[0], attributes),
        "reference_rate_after_stop": (dims, rates[1], attributes),
    }
