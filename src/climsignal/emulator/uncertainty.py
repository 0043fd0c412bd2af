"""Split the spread of a many-model projection into scenario, model and internal variability."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from climsignal.data.forcing import TableLike
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.sampling import RunRequest
from climsignal.emulator.years import step_shares
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.slicing import slices
from climsignal.stats.partition import SOURCES, partition_variance

DECADE, RECENT = 10, (1995, 2014)
_MEMBERS = 100
_BLOCK_VALUES = 2**23


def partition_uncertainty(
    emulator: Emulator,
    forcing: TableLike | None,
    scenarios: Sequence[str],
    last_year: int = 2100,
    *,
    base: tuple[int, int] = RECENT,
    variable: str | None = None,
) -> xr.Dataset:
    """The variance of a decade's change from `base`, by source: the Hawkins–Sutton partition.

    `variance(source, year)` is of the area mean, in the decade that ends in each year, and `variance_map` of
    each cell in the last decade. Related climate models share the weight of one. Internal variability is that
    of the last decade, and is taken to be constant.

    Parameters
    ----------
    emulator
        One of two or more climate models.
    forcing, scenarios
        The table, or None for a built-in's own, and the names in it.
    last_year
        The end of the last decade.
    base
        The first and last year from which change is measured.
    variable
        By default, the temperature.
    """
    base = year_pair(base, "base")
    variable = variable or emulator.layout.variables[emulator.layout.temperature_index]
    emulator = emulator.select([one.name for one in emulator.models if variable in one.layout.variables])
    if variable not in emulator.layout.variables or len(emulator.models) < 2:
        raise InputError(f"Splitting the uncertainty needs two or more climate models with {variable}.")
    if not scenarios or not base[0] <= base[1] <= last_year - DECADE:
        raise InputError(
            "Give one or more scenarios, and a base that ends a decade or more before last_year."
        )
    with collect_notices():
        plans = [
            emulator.plan(forcing, RunRequest(name, (base[0], last_year), noise_free=True))
            for name in scenarios
        ]
    schedules = {
        one: [plan.runs[index].schedule for plan in plans] for index, one in enumerate(emulator.models)
    }
    return _partition(emulator, schedules, variable, base, last_year).assign_attrs(
        emulator.facts.attributes()
    )


def partition_of_training(emulator: Emulator) -> xr.Dataset | None:
    """Over the scenarios that most climate models ran, and the models that ran them all, if two did."""
    variable = emulator.layout.variables[emulator.layout.temperature_index]
    ran = {
        model: {run.scenario: run for run in sorted(model.training_runs, key=lambda run: run.last_year)}
        for model in emulator.models
        if variable in model.layout.variables
    }
    names = dict.fromkeys(name for own in ran.values() for name in own)
    common = [name for name in names if 2 * sum(name in own for own in ran.values()) > len(ran)]
    runs = {model: [own[name] for name in common] for model, own in ran.items() if own.keys() >= set(common)}
    if not common or len(runs) < 2:
        return None
    first = max(int(model.record.years.min()) for model in runs)
    last = min(run.last_year for own in runs.values() for run in own)
    first = max(first, *(run.schedule.first_year for own in runs.values() for run in own))
    base = RECENT if first <= RECENT[0] and RECENT[1] + DECADE <= last else (first, first + DECADE - 1)
    if base[1] + DECADE > last:
        return None
    return _partition(
        emulator, {model: [run.schedule for run in own] for model, own in runs.items()}, variable, base, last
    )


def annual_forced(
    model: ClimateModel, schedule: Schedule, dates: range
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of years, and their (year, variable, cell) forced annual means."""
    layout, features = model.layout, model.driver.features(schedule, dates).mean(0)
    size = max(1, _BLOCK_VALUES // (layout.steps_per_year * layout.valid.size))
    for years in slices(len(features), size):
        fields = model.forced(dates[years], features[years], schedule).values()
        yield years, np.stack([step_shares(layout.steps_per_year) @ field for field in fields], axis=1)


def _partition(
    emulator: Emulator,
    schedules: Mapping[ClimateModel, Sequence[Schedule]],
    variable: str,
    base: tuple[int, int],
    last_year: int,
) -> xr.Dataset:
    years, first = range(base[0], last_year + 1), next(iter(schedules))
    changes = [
        [_change(model, one, variable, years, base) for one in own] for model, own in schedules.items()
    ]
    series, maps = (np.array([[pair[i] for pair in own] for own in changes]).swapaxes(0, 1) for i in (0, 1))
    internal = np.array([_internal(model, own[0], variable, last_year) for model, own in schedules.items()])
    weights = np.array(list(emulator.select([model.name for model in schedules]).model_weights.values()))
    ends = np.arange(years[0] + DECADE - 1, last_year + 1)
    through_time = partition_variance(series, internal[:, -1:].repeat(len(ends), 1), weights)
    cells, units = first.layout.cells, first.layout.attributes[variable].get("units", "1")
    described = {
        "units": "1" if units == "1" else f"({units})2" if "/" in units else f"{units}2",
        "variable": variable,
        "base": f"{base[0]}:{base[1]}",
        "climate_models": len(schedules),
        "scenarios": ", ".join(one.scenario for one in schedules[first]),
    }
    fields = {
        "variance": (("source", "year"), through_time, described),
        "variance_map": cells.unstack(
            partition_variance(maps, internal[:, :-1], weights), ["source"], described
        ),
    }
    result = cells.grid.assign(fields).assign_coords(source=list(SOURCES), year=ends)
    return result.sel(year=slice(base[1], None))


def _change(
    model: ClimateModel, schedule: Schedule, variable: str, years: range, base: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """From the base: the area mean of each running decade, and the map of the last."""
    index, dates = model.layout.variables.index(variable), np.array(years)
    in_base = (dates <= base[1]) / (base[1] + 1 - base[0])
    shares, means, change = (
        (dates > years[-1] - DECADE) / DECADE - in_base,
        [],
        np.zeros(len(model.layout.cells)),
    )
    for rows, fields in annual_forced(model, schedule, years):
        means.append(model.layout.area_mean(fields)[:, index])
        change += shares[rows] @ fields[:, index]
    annual = np.concatenate(means)
    return np.convolve(annual - in_base @ annual, np.full(DECADE, 1 / DECADE), "valid"), change


def _internal(model: ClimateModel, schedule: Schedule, variable: str, last_year: int) -> np.ndarray:
    """The variance of the last decade's mean in each cell, and then of its area mean."""
    layout, decades = model.layout, []
    size = max(1, _BLOCK_VALUES // (layout.steps_per_year * layout.valid.size))
    schedule, shares = replace(schedule, inputs=schedule.inputs[:1]), step_shares(layout.steps_per_year)
    for first in range(0, _MEMBERS, size):
        state = model.start(schedule, last_year + 1 - DECADE, range(_MEMBERS)[first : first + size])
        decades.append(np.mean([shares @ model.step(state)[variable] for _ in range(DECADE)], 0))
    maps = np.concatenate(decades)
    means = np.nan_to_num(maps) @ layout.weights[layout.variables.index(variable)]
    return np.column_stack([maps, means]).var(0, ddof=1)
