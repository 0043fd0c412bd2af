"""What a freshly fitted emulator learned, as one labelled dataset."""

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.emulator.drivers.injection import INJECTION_COLUMNS
from climsignal.emulator.emulator import Emulator, inputs_in_words
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.runs import Run
from climsignal.emulator.uncertainty import annual_forced, partition_of_training
from climsignal.emulator.years import MONTHS, step_name, step_shares

_COMPARED_YEARS = 10


def overview(emulator: Emulator) -> xr.Dataset:
    """Held-out `skill`, the training curves, and the forced response beside the runs that taught it."""
    layout, models, shares = emulator.layout, emulator.models, step_shares(emulator.steps_per_year)
    runs = [(model, run) for model in models for run in model.training_runs]
    skill = pd.DataFrame(emulator.skill)[list(layout.variables)]
    years = range(emulator.training_years[0], emulator.training_years[1] + 1)
    means = [_annual(emulator, model, run, shares @ run.yearly_means) for model, run in runs]
    varied = (name for one in models for name in one.coverage.varied)
    results = xr.Dataset(
        {
            "skill": (("score", "variable"), skill.to_numpy(float)),
            "run_mean": (("run", "year", "variable"), means),
        },
        {
            "score": skill.index.to_numpy(str),
            "variable": list(layout.variables),
            "year": years,
            "units": ("variable", [layout.attributes[name].get("units", "") for name in layout.variables]),
            "run_label": ("run", [run.label for _, run in runs]),
            "run_scenario": ("run", [run.scenario for _, run in runs]),
            "run_model": ("run", [model.name for model, _ in runs]),
        },
        {
            "model": emulator.settings.model,
            "held_out": emulator.held_out,
            "driven_by": inputs_in_words(varied),
            "main_variable": layout.variables[layout.temperature_index],
            "time_step": layout.season or step_name(layout.steps_per_year),
            **emulator.facts.attributes(),
        },
    )
    if len(models) > 1:
        each = [pd.DataFrame(one.summary["skill"]).reindex_like(skill).to_numpy(float) for one in models]
        results["model_skill"] = ("climate_model", "score", "variable"), each
        results = results.assign_coords(climate_model=list(emulator.climate_models))
        if (sources := partition_of_training(emulator)) is not None:
            results = results.merge(sources, compat="override", join="left")
    elif training := emulator.model.summary.get("training"):
        curves = pd.DataFrame(training["curves"]).set_index("epoch").astype(float)
        results = results.merge(curves.to_xarray(), combine_attrs="override")
        results.attrs["best_epoch"] = training["best_epoch"]
    return results.merge(_forced(emulator), compat="override")


def training_forcing(emulator: Emulator) -> pd.DataFrame:
    """A monthly forcing table of the training scenarios, with the mean of their runs' own aerosol."""
    frames = []
    for run in (run for model in emulator.models for run in model.training_runs):
        first = run.schedule.first_year
        inputs = pd.DataFrame(run.schedule.between(first, run.last_year)[0], columns=run.schedule.columns)
        years, months = np.divmod(inputs.index, MONTHS)
        scenario = run.scenario or run.schedule.scenario
        frames.append(inputs.assign(scenario=scenario, year=first + years, month=months + 1))
    table = pd.concat(frames).groupby(["scenario", "year", "month"], as_index=False).mean()
    return table.drop(columns=[site for site in INJECTION_COLUMNS if site in table and not table[site].any()])


def _annual(emulator: Emulator, model: ClimateModel, run: Run, values: np.ndarray) -> np.ndarray:
    """A run's (year, variable) values, on the years and variables of the whole emulator."""
    (first, last), names = emulator.training_years, emulator.layout.variables
    spread = np.full((last + 1 - first, len(names)), np.nan)
    spread[
        run.first_year - first : run.last_year + 1 - first, list(map(names.index, model.layout.variables))
    ] = values
    return spread


def _forced(emulator: Emulator) -> xr.Dataset:
    """Each scenario's area means along its longest run, and the largest change in the first climate model."""
    scenarios = list(dict.fromkeys(run.scenario for model in emulator.models for run in model.training_runs))
    years = emulator.training_years[1] + 1 - emulator.training_years[0]
    means = np.full((len(scenarios), years, len(emulator.models), len(emulator.layout.variables)), np.nan)
    changes: dict[Run, np.ndarray] = {}
    for index, model in enumerate(emulator.models):
        for run in {
            run.scenario: run for run in sorted(model.training_runs, key=lambda run: len(run.years))
        }.values():
            series, change = _follow(model, run)
            means[scenarios.index(run.scenario), :, index] = _annual(emulator, model, run, series)
            changes |= {run: change} if index == 0 else {}
    model, cells = emulator.models[0], emulator.cells
    run = max(changes, key=lambda one: np.nanmean(np.abs(changes[one][model.layout.temperature_index])))
    span = _compared_years(run)
    whose = f"{model.name}, {run.scenario}" if len(emulator.models) > 1 else run.scenario
    period = (
        f"{whose}, "
        f"{run.last_year - span + 1}–{run.last_year} minus {run.first_year}–{run.first_year + span - 1}"
    )
    maps = {"forced_change": changes[run]}
    if model.response.has_network:
        maps["network_part"] = (
            changes[run] - _follow(emulator.select(model.name).linear_baseline().model, run)[1]
        )
    fields = {name: cells.unstack(values, ["variable"], {"period": period}) for name, values in maps.items()}
    own = cells.grid.assign(fields).assign_coords(variable=list(model.layout.variables))
    forced_mean = xr.DataArray(
        means, {"scenario": scenarios}, ("scenario", "year", "climate_model", "variable")
    )
    return own.reindex(variable=list(emulator.layout.variables)).assign(
        forced_mean=forced_mean if len(emulator.models) > 1 else forced_mean.squeeze("climate_model")
    )


def _compared_years(run: Run) -> int:
    return max(1, min(_COMPARED_YEARS, len(run.years) // 2))


def _follow(model: ClimateModel, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The forced response along `run`: annual area means, and its last years' map minus its first."""
    layout, span, rows = model.layout, _compared_years(run), np.arange(len(run.years))
    signs = ((rows >= len(rows) - span).astype(float) - (rows < span)) / span
    means, change = [], np.zeros(layout.valid.shape)
    for years, annual in annual_forced(model, run.schedule, run.years):
        means.append(layout.area_mean(annual))
        change += np.tensordot(signs[years], annual, 1)
    return np.concatenate(means), change
