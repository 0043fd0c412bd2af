"""For each goal and pathway, the chance of failure, and how it compares with the reference's."""

import numpy as np
import xarray as xr

from climsignal.assessment.drawing import Tallies
from climsignal.assessment.findings.intervals import Trials, chance_of_failure, compare_chances
from climsignal.assessment.pathways.timing import draw_settings
from climsignal.assessment.plan import Plan
from climsignal.assessment.study.study import Study
from climsignal.assessment.tally import Tally, judge_all
from climsignal.assessment.thresholds import notify_if_far
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_MEMBERS_FOR_SHIFTS = 100
_ESTIMATES = {
    "chance": "Share of members that fail the goal",
    "sampling": "The chance, with an interval for the number of members alone",
    "risk_ratio": "Chance of failure over the reference's",
    "risk_difference": "Chance of failure minus the reference's",
}


def find(plan: Plan, tallies: Tallies) -> xr.Dataset:
    study, reference = plan.study, plan.study.reference_position
    trials = [_trials(study, position, *pair) for position, pair in enumerate(zip(*tallies, strict=True))]
    for target, statistics in zip(study.goal, tallies.members[reference].rows["statistic"].T, strict=True):
        notify_if_far(target, float(np.nanmedian(statistics)))
    estimates = np.full((len(_ESTIMATES), 3, len(trials), len(study.goal)), np.nan)
    for position, goal in np.ndindex(estimates.shape[2:]):
        own, into = trials[position][goal], estimates[:, :, position, goal]
        into[0] = chance_of_failure(own, study.confidence)
        into[1] = chance_of_failure(Trials(own.margins), study.confidence)
        if position != reference:
            into[2:] = compare_chances(
                own, trials[reference][goal], study.confidence, plan.are_twins(position)
            )
    dims, results = ("pathway", "goal"), xr.Dataset()
    for (name, meaning), (value, low, high) in zip(_ESTIMATES.items(), estimates, strict=True):
        if name != "sampling":
            results[name] = dims, value, {"long_name": meaning}
        results[f"{name}_low"], results[f"{name}_high"] = (dims, low), (dims, high)
    results["failures"] = dims, [[one.failures for one in row] for row in trials]
    results["judged"] = dims, [[len(one.margins) for one in row] for row in trials]
    for name in ("statistic", "threshold", "margin"):
        results[name] = (
            ("pathway", "member", "goal"),
            _padded([tally.rows[name] for tally in tallies.members]),
        )
    results["statistic_units"] = (
        "goal",
        [plan.units(goal.feature) + " a decade" * (goal.statistic == "trend") for goal in study.goal],
    )
    return results.assign(sampled=_sampled(study, results.sizes["member"]))


def _sampled(study: Study, members: int) -> xr.DataArray:
    """What each member drew for the settings that are ranges."""
    interventions = {at: p.intervention for at, p in enumerate(study.pathway) if p.intervention}
    names = sorted({name for intervention in interventions.values() for name in intervention.sampled})
    values = np.full((len(study.pathway), members, len(names)), np.nan)
    for position, intervention in interventions.items():
        drawn = draw_settings(intervention, range(study.members), study.seed)
        for name in intervention.sampled:
            values[position, : study.members, names.index(name)] = drawn[name]
    return xr.DataArray(values, {"setting": np.array(names, str)}, ("pathway", "member", "setting"))


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    """Stack each pathway's (member, ...) values, with NaN for members that it does not have."""
    stacked = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), np.nan, np.float32)
    for into, values in zip(stacked, rows, strict=True):
        into[: len(values)] = values
    return stacked


def _trials(study: Study, position: int, members: Tally, replicates: Tally) -> list[Trials]:
    name, shifts, trials = study.pathway[position].name, _shifts(study, members, replicates), []
    for goal, margins, own_shifts in zip(study.goal, members.rows["margin"].T, shifts.T, strict=True):
        judged = np.isfinite(margins)
        if not judged.any():
            raise InputError(
                f'{study.place(goal)}: every run of "{name}" lacks a year or much of the region that this '
                "goal needs. Choose another period or region, or add the missing files."
            )
        if not judged.all():
            notify(
                f'"{goal.name}" is judged on {judged.sum()} of the {len(judged)} runs of "{name}". '
                "The others lack years that it needs."
            )
        trials.append(Trials(margins[judged], own_shifts))
    return trials


def _shifts(study: Study, members: Tally, replicates: Tally) -> np.ndarray:
    """(replicate, goal): how far a member's margin moves when its forced response is the replicate's."""
    if not replicates.members:
        return np.empty((0, len(study.goal)))
    series, base = (members.rows[name][:_MEMBERS_FOR_SHIFTS] for name in ("series", "base_series"))
    errors = zip(replicates.rows["series"], replicates.rows["base_series"], strict=True)
    moved = np.stack([judge_all(study, series + error, base + early).margin for error, early in errors])
    return (moved - judge_all(study, series, base).margin).mean(axis=1)
