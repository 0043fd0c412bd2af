"""The years before a scenario's own rows, on which the slow response is spun up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from climsignal.data.forcing import scenario_key
from climsignal.data.forcing_series import stands_alone
from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.drivers.injection import INJECTION_COLUMNS
from climsignal.emulator.drivers.predictors import GMT, linear_inputs, roles
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import WELL_MIXED
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.years import LAST_YEAR, MONTHS
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Scenarios are taken to agree for this long after they part.
_YEARS_ALIKE = 10
# The SSPs part in this year, and then drift apart by about this much a year.
SSPS_PART, _DRIFT_WM2 = 2015, 0.02
# A table that starts later may be this far from the last known forcing, plus this much for each year between.
_SLACK_WM2, _FASTEST_RISE_WM2 = 0.7, 0.12
# Assessments of past forcing differ by up to this. Measuring it from 1850, and not 1750, takes off twice as
# much. CO₂ concentrations, which are compared by their logarithm, agree more closely.
_TOLERANCE_WM2, _TOLERANCE_CO2 = 0.15, 0.03
# Smoothing lets the global means of two scenarios differ by this much while they share their past.
_SMOOTHING_KELVIN = 0.1
_OTHER_BASELINE = (
    "in the table that this emulator was trained on, so the two have different baselines or units. Shift or "
    "convert the column to match. If you mean the difference, start the table with an earlier year in which "
    "the two agree."
)
_AEROSOLS = (*DEPTH_COLUMNS, *INJECTION_COLUMNS)


@dataclass(frozen=True, eq=False)
class History(Part):
    """The training table from January of `first_year` to the start of the runs, or on to where they part.

    It stands in for years that a later table leaves out, which would otherwise shift the whole response.
    """

    first_year: int
    inputs: np.ndarray = axes("month column")
    reference: np.ndarray = axes("year column")
    """The annual means of one training scenario, for a few years more."""
    scenarios: tuple[str, ...] = ()
    pathways: np.ndarray | None = axes("scenario table_year column", default=None)
    """The annual means of each of `scenarios` from `first_year`, and NaN where the table has none."""

    @classmethod
    def none(cls) -> Self:
        return cls(LAST_YEAR, np.zeros((0, 0)), np.zeros((0, 0)))

    @classmethod
    def fit(cls, schedules: Sequence[Schedule], first_run_year: int) -> Self:
        """From the table's schedule for each training run."""
        if not (lineage := [run for run in dict.fromkeys(schedules) if not stands_alone(run.scenario)]):
            nothing = schedules[0].inputs[0, :0]
            return cls(min(run.first_year for run in schedules), nothing, nothing)
        trunk = min(lineage, key=lambda schedule: (schedule.first_year, -schedule.last_year))
        start, end = trunk.first_year, max(first_run_year, min(_parting(trunk, other) for other in lineage))
        named = {scenario_key(run.scenario): run for run in reversed(lineage)}
        shape = (len(named), max(run.last_year for run in lineage) + 1 - start, len(trunk.columns))
        pathways, years = np.full(shape, np.nan), max(end - start, 0)
        for pathway, run in zip(pathways, named.values(), strict=True):
            pathway[run.first_year - start : run.last_year + 1 - start] = _annual(run)
        reference = _annual(trunk)[: years + _YEARS_ALIKE]
        return cls(start, trunk.inputs[0, : MONTHS * years], reference, tuple(named), pathways)

    def before(self, given: Sequence[Schedule], first_year: int) -> Schedule:
        """One schedule with a variant for each of `given`, from where a run from `first_year` spins up."""
        for schedule in given:
            schedule.months(first_year, first_year)
        if given[0].is_level:
            return given[0]
        if stands_alone(given[0].scenario) or self.first_year == LAST_YEAR:  # As in `none`.
            variants = [
                _without_history(variant, min(other.first_year for other in given)) for variant in given
            ]
        else:
            variants = [self._continued(variant, min(self.first_year, first_year)) for variant in given]
        months = min(variant.inputs.shape[1] for variant in variants)
        return replace(
            variants[0], inputs=np.concatenate([variant.inputs[:, :months] for variant in variants])
        )

    def check_baseline(self, given: Schedule) -> None:
        """Refuse a table whose overlap with the training table shows another zero or other units.

        It is compared with the training scenario of its name, or else with what they all share.
        """
        if stands_alone(given.scenario) or given.columns == (GMT,):
            return
        first, key = max(self.first_year, given.first_year), scenario_key(given.scenario)
        trained, drift = self.reference, _DRIFT_WM2 * max(first - SSPS_PART, 0)
        if self.pathways is not None and key in self.scenarios:
            pathway = self.pathways[self.scenarios.index(key)]
            if np.isfinite(pathway[first - self.first_year :][:1]).any():
                trained, drift = pathway[: np.flatnonzero(np.isfinite(pathway[:, 0]))[-1] + 1], 0
        after = min(self.first_year + len(trained), given.last_year + 1, max(first, SSPS_PART) + _YEARS_ALIKE)
        if first >= after:
            if len(trained) and given.first_year >= self.first_year + len(trained):
                _check_late_start(given, trained, self.first_year + len(trained) - 1)
            return
        ours = trained[first - self.first_year : after - self.first_year]
        theirs = _annual(given)[first - given.first_year : after - given.first_year]
        gaps = linear_inputs(theirs, given.columns) - linear_inputs(ours, given.columns)
        known, ranges = roles(given.columns), np.ptp(self.reference, axis=0)
        for index, column in enumerate(given.columns):
            limit = _TOLERANCE_CO2 if known.get(column) == "concentration" else _TOLERANCE_WM2
            limit = limit if column in known else 0.1 * ranges[index] or np.inf
            if column not in _AEROSOLS and _is_shifted(gaps[:, index] / limit, drift / _TOLERANCE_WM2):
                raise InputError(
                    f"In {first}–{after - 1}, {column} of {given.scenario} averages "
                    f"{theirs[:, index].mean():.4g}, but {ours[:, index].mean():.4g} {_OTHER_BASELINE}"
                )

    def _continued(self, given: Schedule, origin: int) -> Schedule:
        if given.first_year <= origin:
            return Schedule(given.scenario, given.columns, origin, given.between(origin, given.last_year))
        missing, is_aerosol = MONTHS * (given.first_year - origin), np.isin(given.columns, _AEROSOLS)
        known = self.inputs[:missing]
        if not len(known):
            bridge = np.tile(given.inputs[0, 0], (missing, 1))
            source = f"are held at the forcing of {given.first_year}"
        elif len(known) == missing:
            bridge, source = known[:0], "come from its training table"
        else:
            guide = self._nearest_pathway(given, len(known) // MONTHS).repeat(MONTHS, 0)
            offsets = known[-1] - guide[0], given.inputs[0, 0] - guide[-1]
            bridge = guide[MONTHS:-MONTHS] + np.linspace(*offsets, missing - len(known))
            source = (
                f"come from its training table, and are interpolated from {origin + len(known) // MONTHS}"
            )
        # An injection starts when the table says so, and not in the years that are made up.
        if bridge[:, is_aerosol].any():
            bridge[:, is_aerosol], source = 0, f"{source}, with no aerosol"
        notify(
            f"The forcing table starts in {given.first_year} for {given.scenario}, but this emulator's slow "
            f"response was spun up from {origin}. The earlier years {source}."
        )
        inputs = np.concatenate([known, bridge, given.inputs[0]])[None]
        return Schedule(given.scenario, given.columns, origin, inputs)

    def _nearest_pathway(self, given: Schedule, known_years: int) -> np.ndarray:
        """(year, column) from the last known year to the first of `given`: the training scenario that ends
        nearest to it, or zeros if none gets there.
        """
        years = given.first_year - self.first_year - known_years + 2
        whole: list[np.ndarray] = []
        if self.pathways is not None:
            spans = self.pathways[:, known_years - 1 :][:, :years]
            whole = list(spans[np.isfinite(spans).all((1, 2)) & (spans.shape[1] == years)])
        start, counts = given.inputs[0, :MONTHS].mean(0), ~np.isin(given.columns, _AEROSOLS)
        straight = np.zeros((years, len(given.columns)))
        return min(whole, key=lambda pathway: np.abs(pathway[-1] - start) @ counts, default=straight)


def _annual(schedule: Schedule) -> np.ndarray:
    """(year, column) means of the first variant."""
    return schedule.inputs[0].reshape(-1, MONTHS, len(schedule.columns)).mean(1)


def _check_late_start(given: Schedule, trained: np.ndarray, last_year: int) -> None:
    """Refuse greenhouse forcing that the (year, column) training table cannot have led to."""
    known, years = roles(given.columns), given.first_year - last_year
    recent, start = np.median(trained[-5:], axis=0), np.median(_annual(given)[:3], axis=0)
    before, after = linear_inputs(np.stack([recent, start]), given.columns)
    for index, column in enumerate(given.columns):
        if known.get(column) not in (*WELL_MIXED, "concentration"):
            continue
        is_forcing = known[column] in WELL_MIXED
        change = (after[index] - before[index]) * (1 if is_forcing else _TOLERANCE_WM2 / _TOLERANCE_CO2)
        # No SSP loses half of today's forcing, even by 2300.
        fall = min(_SLACK_WM2 + _DRIFT_WM2 * years, max(before[index] / 2, _SLACK_WM2) if is_forcing else 2)
        if not -fall <= change <= _SLACK_WM2 + _FASTEST_RISE_WM2 * years:
            raise InputError(
                f"{column} of {given.scenario} starts at {_annual(given)[0, index]:.4g} in "
                f"{given.first_year}, but is {trained[-1, index]:.4g} in {last_year} {_OTHER_BASELINE}"
            )


def _is_shifted(gaps: np.ndarray, drift: float) -> bool:
    """From each year's gap between two tables, and how far scenarios may have drifted, in tolerances."""
    # An even gap is another baseline, however small. Tables from other sources differ unevenly.
    is_even = len(gaps) >= _YEARS_ALIKE and np.ptp(gaps) < 0.1
    limit = 0.2 if is_even else 1 + drift
    return bool(abs(np.median(gaps)) > limit and abs(gaps[0]) > limit / 5)


def _parting(trunk: Schedule, other: Schedule) -> int:
    """The first year in which `other` differs from `trunk`, or else the year after the trunk's last."""
    first, last = other.first_year, min(trunk.last_year, other.last_year)
    if first <= last:
        gaps = np.abs(trunk.between(first, last) - other.between(first, last))
        differs = (gaps > _SMOOTHING_KELVIN * (trunk.columns == (GMT,))).any((0, 2))
        if differs.any():
            return first + int(differs.argmax()) // MONTHS
    return trunk.last_year + 1


def _without_history(given: Schedule, origin: int) -> Schedule:
    """An experiment without history, in balance with its own first year from `origin`."""
    is_step = re.search(r"abrupt|^\dxco2", scenario_key(given.scenario))
    if is_step and not np.ptp(given.inputs, axis=1).any():
        raise InputError(
            f"The forcing of {given.scenario} never changes, so its climate would start in balance with it. "
            f"Add a row for {given.first_year - 1} with the forcing from before the step."
        )
    before = np.tile(given.inputs[:, :MONTHS], (1, given.first_year - origin, 1))
    return replace(given, first_year=origin, inputs=np.concatenate([before, given.inputs], axis=1))
