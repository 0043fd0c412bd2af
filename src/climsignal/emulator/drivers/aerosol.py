"""Stratospheric aerosol depth from the runs' own files."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from climsignal.data.forcing import scenario_key
from climsignal.emulator.drivers.depth import (
    BAND_WEIGHTS,
    BANDS,
    CLEAN_STRATOSPHERE,
    DEPTH_COLUMNS,
    TO_SHAPES,
    zonal_depth,
)
from climsignal.emulator.drivers.injection import AerosolStage, source_rates, three_model_stage
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import FieldReader, Stretch
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

STRATOSPHERIC, WHOLE_COLUMN = "AODVISstdn", "AODVIS"
TRAINING_FORCING = "training-forcing.csv"
# An injection run that opens deeper than this began before its files do. No model's background is as deep.
_ALREADY_INJECTING = 0.05
_SMOOTHING_YEARS = 11

Schedules = dict[Stretch, Schedule]
Depths = dict[Stretch, np.ndarray]
"""Each run's (year, month, band) zonal depth."""


@dataclass(frozen=True, eq=False)
class RunAerosol(Part):
    """The background that depth is measured from, and which training runs rose above it.

    A run whose injection the table gives is driven by that, and its depth teaches the aerosol stage.
    Any other run is driven by its own depth.
    """

    first_year: int
    background: np.ndarray = axes("year month band")
    """Years beyond either end take the nearest."""
    lowest_depth: float = 0.0
    """The least mean depth of the training runs, where their noise took it below the background."""
    injected_scenarios: tuple[str, ...] = ()
    """The table's scenarios whose training runs were all driven by their own depth."""
    had_injection: bool = False

    @classmethod
    def fit(
        cls, schedules: Schedules, ensemble: xr.Dataset, variable: str
    ) -> tuple[Self, Schedules, AerosolStage | None]:
        """With it come schedules that hold the runs' own depth, and the stage if any run is in Tg."""
        depths = read_depths(schedules, ensemble, variable)
        in_tg = {run: rates for run, own in schedules.items() if (rates := rates_until(run, own)).any()}
        aerosol = cls(*_background(depths, variable, {run.scenario for run in in_tg}))
        injected, stage = aerosol._above_background(depths), None
        if in_tg:
            seen = [_by_latitude(injected[run].reshape(-1, len(BANDS)), in_tg[run]) for run in in_tg]
            stage = AerosolStage.fit(list(in_tg.values()), seen, three_model_stage())
        schedules = _with_own_depth(schedules, injected, variable)
        means: dict[str, list[np.ndarray]] = {}
        for run, own in schedules.items():
            depth = own.between(run.first_year, run.last_year)[0, :, own.columns.index("aod")]
            means.setdefault(scenario_key(own.scenario), []).append(depth)
        deep = {name: [one.mean() > CLEAN_STRATOSPHERE for one in own] for name, own in means.items()}
        aerosol = replace(
            aerosol,
            lowest_depth=min(0.0, *(float(one.min()) for own in means.values() for one in own)),
            injected_scenarios=tuple(name for name, own in deep.items() if all(own)),
            had_injection=any(map(any, deep.values())),
        )
        return aerosol, schedules, stage

    def attach(
        self, schedules: Schedules, ensemble: xr.Dataset, table: ForcingTable, variable: str
    ) -> Schedules:
        """The schedules of other runs, with their own depth if they have it."""
        if variable in ensemble:
            return _with_own_depth(
                schedules, self._above_background(read_depths(schedules, ensemble, variable)), variable
            )
        if not all(table.states_aerosol(schedule.scenario) for schedule in schedules.values()):
            raise InputError(
                f"This emulator reads aerosol depth from {variable}, which the runs lack. Add those "
                "files, or put the depth in the table's aod column, as zeros if there is none."
            )
        notify(f"The runs have no {variable}, so their aerosol depth is read from the table.")
        return schedules

    def check_run(self, table: ForcingTable, scenario: str) -> None:
        """An injection that was read from the runs' files must not come back as its control."""
        if table.states_aerosol(scenario):
            return
        if scenario_key(scenario) in self.injected_scenarios:
            raise InputError(
                f"The training runs of {scenario} had aerosol in their own files, but the table gives it "
                f"none. Put the depth in its aod columns, as zeros if you mean none. {TRAINING_FORCING} in "
                "the model's folder has the runs' own."
            )
        if self.had_injection:
            notify(f"The table gives {scenario} no aod column, so it is run without injection.")

    def _above_background(self, depths: Depths) -> Depths:
        return {
            run: depth - self.background.take(np.array(run.years) - self.first_year, axis=0, mode="clip")
            for run, depth in depths.items()
        }


def read_depths(runs: Collection[Stretch], ensemble: xr.Dataset, variable: str) -> Depths:
    if variable not in ensemble.data_vars or "time" not in ensemble[variable].dims:
        raise InputError(f"The runs have no {variable}. They hold {', '.join(map(str, ensemble))}.")
    reader, depths = FieldReader(ensemble, [variable]), {}
    for run in runs:
        spans = reader.spans(run.first_year, run.last_year)
        zonal = np.concatenate(
            [zonal_depth(reader.read(run.label, *span)[:, 0], reader.cells) for span in spans]
        )
        depths[run] = zonal.repeat(MONTHS // reader.steps_per_year, 0).reshape(-1, MONTHS, len(BANDS))
        if np.isnan(zonal).any():
            raise InputError(
                f"{run.label} lacks {variable} for some or all months. Add its {variable} files."
            )
    return depths


def rates_until(run: Stretch, schedule: Schedule) -> np.ndarray:
    """(month, source) from the start of the schedule to the end of the run."""
    return source_rates(schedule.between(schedule.first_year, run.last_year)[0], schedule.columns)


def _by_latitude(depth: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(month, band) depth. If only its global mean is known, that is spread as the three models spread it."""
    if np.ptp(depth, axis=1).max() > 1e-6:
        return depth
    stage = three_model_stage()
    usual = stage.zonal_depth(stage.burden(rates))[-len(depth) :] + 1e-9
    return depth * usual / (usual @ BAND_WEIGHTS)[:, None]


def _background(depths: Depths, variable: str, in_tg: set[str]) -> tuple[int, np.ndarray]:
    """Its first year, and (year, month, band) depth. The scenarios `in_tg` are known to inject."""
    pooled = {name: depth for name, depth in _by_scenario(depths).items() if name not in in_tg}
    usual = {name: np.quantile(depth @ BAND_WEIGHTS, 0.8) for name, depth in pooled.items()}
    lowest = min(usual.values(), default=np.inf)
    if variable != WHOLE_COLUMN and not (in_tg and _ALREADY_INJECTING < lowest < np.inf):
        limit = np.clip(1.2 * lowest, CLEAN_STRATOSPHERE, _ALREADY_INJECTING)
        clean = [pooled[name] for name in pooled if usual[name] < limit]
        return 0, np.median(np.concatenate(clean), 0)[None] if clean else np.zeros((1, MONTHS, len(BANDS)))
    if not pooled or len(pooled) + len(in_tg) < 2:
        raise InputError(
            f"{WHOLE_COLUMN} includes dust and tropospheric aerosol, so it can be used only as feedback "
            f"minus control. Add the control runs, or use {STRATOSPHERIC}."
        )
    control = min(usual, key=usual.__getitem__)
    notify(f"Injected aerosol is taken to be {variable} minus that of the {control} runs.")
    # Tropospheric aerosol changes over the decades, in the controls and the injection runs alike.
    years = np.concatenate([run.years for run in depths if run.scenario == control])
    by_year = pd.DataFrame(pooled[control].reshape(len(years), -1)).groupby(years).mean()
    unbroken = by_year.reindex(range(years.min(), years.max() + 1)).interpolate().to_numpy()
    return int(years.min()), scipy.ndimage.uniform_filter1d(unbroken, _SMOOTHING_YEARS, 0).reshape(
        -1, MONTHS, len(BANDS)
    )


def _with_own_depth(schedules: Schedules, injected: Depths, variable: str) -> Schedules:
    means = {name: (depth @ BAND_WEIGHTS).mean() for name, depth in _by_scenario(injected).items()}
    in_tg = {run for run, own in schedules.items() if rates_until(run, own).any()}
    inputs: dict[str, np.ndarray] = {}
    ends: dict[str, int] = {}
    for run, depth in injected.items():
        schedule, opening = schedules[run], 0 if run.label in inputs else (depth[0] @ BAND_WEIGHTS).mean()
        columns = [schedule.columns.index(column) for column in DEPTH_COLUMNS if column in schedule.columns]
        series = inputs.setdefault(run.label, schedule.inputs.copy())[0]
        months, is_control = (
            schedule.months(run.first_year, run.last_year),
            means[run.scenario] < CLEAN_STRATOSPHERE,
        )
        if run in in_tg or (in_tg and is_control):
            continue
        if opening > _ALREADY_INJECTING and not series[: months.start, columns].any():
            notify(
                f"{run.label} opens at an aerosol depth of {opening:.2f}, which is taken to start then. "
                "If the injection began earlier, put those years in the table's aod column."
            )
        # Whole-column depth in a control is dust and tropospheric aerosol, which vary of themselves.
        is_dust = variable == WHOLE_COLUMN and is_control
        series[months, columns] = (
            0 if is_dust else depth.reshape(-1, len(BANDS)) @ TO_SHAPES[:, : len(columns)]
        )
        # The injection went on through years that are left out for a missing month.
        gap = slice(ends.get(run.label, months.start), months.start)
        if not series[gap, columns].any():
            edges = series[[gap.start - 1, gap.stop]][:, columns]
            series[gap, columns] = np.linspace(edges[0], edges[1], gap.stop - gap.start)
        ends[run.label] = months.stop
    return {run: replace(own, inputs=inputs[run.label]) for run, own in schedules.items()}


def _by_scenario(depths: Depths) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([depth for run, depth in depths.items() if run.scenario == name])
        for name in dict.fromkeys(run.scenario for run in depths)
    }
