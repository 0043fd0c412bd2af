"""The built-in emulators."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from climsignal.data.forcing import read_forcing
from climsignal.data.reading import open_ensemble
from climsignal.emulator.builtin.coefficients import FORCING, INJECTION, REGIONS, STEP_RUNS, zonal_steps
from climsignal.emulator.drivers.standard import COLUMNS
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.runs import FieldReader
from climsignal.emulator.store import BUILTIN_FOLDER, write_models
from climsignal.emulator.training_data import RunSet, scan

STRATEGIES = "sai/runs/cesm2-waccm-ma_global.nc"
GLOBAL_MEMBERS = "cmip6/tas_global_members.nc"
_OTHER_SSPS = ("ssp126", "ssp370", "ssp585")
_MOST_MEMBERS = 3
_RELATIVES = {
    "CESM2-WACCM-MA": "CESM2-WACCM",
    "GISS-E2-1-G-modal": "GISS-E2-1-G",
    "UKESM1-0-LL": "UKESM1-0-LL",
}


def write_cmip6(data: Path) -> None:
    emulator = Emulator(device="cpu", model="linear", inputs=COLUMNS).fit(data / REGIONS, data / FORCING)
    _write("cmip6", emulator.models)


def write_sai(data: Path) -> None:
    _write("sai", [fit_steps(data, path) for path in sorted(data.glob(STEP_RUNS))])


def injection_table(data: Path) -> pd.DataFrame:
    """The injections, on SSP2-4.5's total and tropospheric aerosol from 1750; and the other SSPs."""
    agents, rates = read_forcing(data / FORCING), read_forcing(data / INJECTION).filter(regex="^(?!erf)")
    agents = agents[["scenario", "year", *COLUMNS[:2]]]
    last = (
        rates.groupby(["scenario", "member"], as_index=False)["year"].max().rename(columns={"year": "last"})
    )
    every = last.merge(agents.query("scenario == 'ssp245'").drop(columns="scenario"), how="cross")
    every = every.query("year <= last").drop(columns="last")
    every = every.merge(rates, how="left", on=["scenario", "member", "year"])
    others = agents[agents["scenario"].isin(_OTHER_SSPS) & (agents["year"] <= 2099)].assign(member="")
    return pd.concat([every, others], ignore_index=True).fillna(0)


def fit_steps(data: Path, path: Path) -> ClimateModel:
    """One model's zonal steps and control. Its strategies and its CMIP6 relative inform its global mean."""
    forcing = injection_table(data)
    runs, settings = zonal_steps(path, forcing)
    strategies = open_ensemble(data / STRATEGIES, ["tas"]).load()
    is_own = strategies["model"].values == runs.climate_model
    is_new = ~np.isin(strategies["scenario"], [run.scenario for run in runs.runs])
    further = [
        run
        for series, table in [
            (strategies.isel(simulation=is_own & is_new), _polar_spring(forcing)),
            (_scaled_relative(data, runs), forcing),
        ]
        if series.sizes["simulation"]
        for run in runs.driver.attach(
            scan(FieldReader(series, ["tas"]))[0], series, ForcingTable(table), settings
        )
    ]
    return ClimateModel.fit(replace(runs, global_runs=further), settings, torch.device("cpu"), None)


def _polar_spring(forcing: pd.DataFrame) -> pd.DataFrame:
    """By month, since the polar strategy injects at 15 km in each hemisphere's spring."""
    monthly = forcing.merge(pd.DataFrame({"month": range(1, 13)}), how="cross")
    for side, months in {"n": (3, 4, 5), "s": (9, 10, 11)}.items():
        monthly[f"injection_60{side}_15km"] = (
            4 * monthly.pop(f"injection_60{side}") * monthly["month"].isin(months)
        )
    return monthly


def _scaled_relative(data: Path, runs: RunSet) -> xr.Dataset:
    """The global mean in four SSPs of the model's version in CMIP6, scaled to follow the model's control.

    One control cannot tell how the model warms in other scenarios, or after it ends.
    """
    every = open_ensemble(data / GLOBAL_MEMBERS).sel(time=slice("2015", "2099"))
    members = every.isel(simulation=every["model"].values == _RELATIVES[runs.climate_model]).load()
    scenarios, series = pd.Series(members["scenario"].values), members["tas"].values
    control = next(run for run in runs.runs if run.scenario == "ssp245")
    theirs = series[scenarios == "ssp245"].mean(0)[np.isin(members["year"], control.years), 0]
    ours = control.yearly_means[..., runs.layout.variables.index("tas")].mean(1)
    scaled = members.assign(tas=members["tas"].copy(data=np.polyval(np.polyfit(theirs, ours, 1), series)))
    return scaled.isel(simulation=scenarios.groupby(scenarios).head(_MOST_MEMBERS).index)


def bare(model: ClimateModel) -> ClimateModel:
    """Without the runs' area means, their aerosol or their table."""
    driver = replace(model.driver, history=None, aerosol=None)
    return replace(model, driver=driver, record=replace(model.record, area_means=None))


def _write(name: str, models: Sequence[ClimateModel]) -> None:
    write_models(BUILTIN_FOLDER / name, models[0].settings, [bare(model) for model in models])
