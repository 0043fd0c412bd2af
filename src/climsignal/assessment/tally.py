"""Reduce members to what the findings need, as they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from climsignal.assessment.goals import Verdicts, judge
from climsignal.assessment.pathways.courses import Course, last_base_year
from climsignal.assessment.pathways.emulated import EmulatedSource
from climsignal.assessment.pathways.source import Source
from climsignal.assessment.pathways.worlds import Draw, EmulatorWorld
from climsignal.assessment.plan import Plan
from climsignal.assessment.study.goal import Feature
from climsignal.assessment.study.study import Study

KEPT_MEMBERS = 1000
"""Yearly series, for fan charts and dates, are kept of this many members. All members are judged."""
MEMBER_GROUPS = 20
"""Maps of change are summed in groups, by member number, so that twins can be compared in pairs."""
_LEAST_COVER = 0.8


@dataclass
class Tally:
    """`rows` have a first axis of members, and `sums` are totals over members."""

    members: int = 0
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    sums: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, later: "Tally") -> None:
        self.members += later.members
        for name, rows in later.rows.items():
            self.rows[name] = np.concatenate([self.rows[name], rows]) if name in self.rows else rows
        for name, total in later.sums.items():
            self.sums[name] = self.sums.get(name, 0) + total


class Reduced(NamedTuple):
    series: np.ndarray
    """(member, track, year)."""
    base_series: np.ndarray
    """The same without the intervention, as far as the last base year."""
    change: np.ndarray
    """(member, mapped feature, cell): the compared years minus the base."""
    aerosol: np.ndarray
    """(member, column, year)."""
    extrapolated: np.ndarray
    """(member, year)."""
    maps: np.ndarray
    """(feature, member, year, cell) of the features that were asked for."""


def tally_members(plan: Plan, position: int, members: Sequence[int]) -> Tally:
    kept = int(np.clip(KEPT_MEMBERS - members[0], 0, len(members)))
    dater = plan.dater if kept else None
    drawn = _reduce(plan, plan.courses[position], members, dater.features if dater else [])
    verdicts = judge_all(plan.study, drawn.series, drawn.base_series)
    rows = {name: values.astype(np.float32) for name, values in verdicts._asdict().items()}
    for name in ("series", "base_series", "aerosol", "extrapolated"):
        rows[name] = getattr(drawn, name)[:kept]
    sums = {
        "extrapolated": drawn.extrapolated.sum(axis=0),
        "change_count": _group_sums(np.isfinite(drawn.change), members),
        "change": _group_sums(np.nan_to_num(drawn.change), members),
    }
    if dater:
        maps = dater.departures(drawn.maps[:, :kept], plan.courses[position].source, members[:kept])
        rows["date"], rows["unfamiliar"] = dater.date(maps)
        sums["dated_count"] = np.isfinite(maps).sum(axis=1, dtype=np.int32)
        sums["dated_maps"] = np.nansum(maps, axis=1, dtype=float)
    return Tally(len(members), rows, sums)


def _group_sums(values: np.ndarray, members: Sequence[int]) -> np.ndarray:
    groups = np.asarray(members) % MEMBER_GROUPS
    return np.stack([values[groups == group].sum(axis=0) for group in range(MEMBER_GROUPS)])


def tally_replicates(plan: Plan, position: int, replicates: Sequence[int]) -> Tally:
    """How each bootstrap replicate of the forced response departs from the fitted one, controller and all."""
    fitted, redone = (
        _reduce(plan, _without_weather(plan.courses[position], draw, plan.tracks), numbers, [])
        for draw, numbers in ((Draw.FORCED, [0]), (Draw.REPLICATES, replicates))
    )
    names = ("series", "base_series", "change")
    return Tally(len(replicates), {name: getattr(redone, name) - getattr(fitted, name) for name in names})


def judge_all(study: Study, series: np.ndarray, base_series: np.ndarray) -> Verdicts:
    """Verdicts as (member, goal)."""
    verdicts = [
        judge(
            goal,
            series[:, at, study.steps(goal.period)],
            base_series[:, at, study.steps(study.base_of(goal))],
        )
        for at, goal in enumerate(study.goal)
    ]
    return Verdicts(*np.stack(verdicts, axis=-1))


def _without_weather(course: Course, draw: Draw, features: Sequence[Feature]) -> Course:
    def calm(source: Source) -> Source:
        if isinstance(source, EmulatedSource) and isinstance(source.world, EmulatorWorld):
            return replace(source, world=source.world.for_replicates(features), draw=draw)
        return source

    return replace(course, source=calm(course.source), baseline=course.baseline and calm(course.baseline))


def _reduce(plan: Plan, course: Course, members: Sequence[int], kept: Sequence[Feature]) -> Reduced:
    study, early = plan.study, (plan.study.years[0], last_base_year(plan.study))
    drawn, base_maps = _follow(plan, course.source, members, study.years, kept)
    base_series = drawn.series[..., study.steps(early)]
    if course.baseline:
        undisturbed, base_maps = _follow(plan, course.baseline, members, early, [])
        base_series = undisturbed.series
    return drawn._replace(base_series=base_series, change=drawn.change - base_maps)


def _follow(
    plan: Plan,
    source: Source,
    members: Sequence[int],
    span: tuple[int, int],
    kept: Sequence[Feature],
) -> tuple[Reduced, np.ndarray]:
    """One pass through the years. Here `change` is the compared years' mean; the base's comes beside it."""
    study, mapped, count, years = plan.study, plan.mapped, len(members), range(span[0], span[1] + 1)
    series = np.empty((count, len(plan.tracks), len(years)))
    aerosol, extrapolated = np.empty((count, 3, len(years)), np.float32), np.empty((count, len(years)), bool)
    means = np.zeros((2, count, len(mapped), len(plan.cells)))
    maps = np.empty((len(kept), count, len(years), len(plan.cells)), np.float32)
    tracks = [np.flatnonzero([track == feature for track in plan.tracks]) for feature in mapped]
    weights = [plan.weights[:, own] for own in tracks]
    for step, year in enumerate(source.years(members, list(dict.fromkeys([*mapped, *kept])), span)):
        aerosol[..., step], extrapolated[:, step] = year.aerosol, year.extrapolated
        for index, feature in enumerate(mapped):
            series[:, tracks[index], step] = _regional_means(year.maps[feature], weights[index])
            for mean, period in zip(means, (study.compared, study.base), strict=True):
                first, last = study.whole_seasons(feature, period)
                if first <= years[step] <= last:
                    mean[:, index] += year.maps[feature].astype(float) / (last - first + 1)
        for feature, values in zip(kept, maps, strict=True):
            values[:, step] = year.maps[feature]
    return Reduced(series, series, means[0], aerosol, extrapolated, maps), means[1]


def _regional_means(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(member, cell) by (cell, track), over the cells that have values; NaN if too few have."""
    present = np.isfinite(maps)
    if present.all():
        return maps @ weights
    cover = present @ np.abs(weights) / np.abs(weights).sum(axis=0)
    return np.where(present, maps, 0) @ weights / np.where(cover >= _LEAST_COVER, cover, np.nan)
