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
from climsignal.emulator.training_data import scan

STRATEGIES = "sai/runs/cesm2-waccm-ma_global.nc"


def write_cmip6(data: Path) -> None:
    emulator = Emulator(device="cpu", model="linear", inputs=COLUMNS).fit(data / REGIONS, data / FORCING)
    _write("cmip6", emulator.models)


def write_sai(data: Path) -> None:
    table, strategies = injection_table(data), open_ensemble(data / STRATEGIES, ["tas"]).load()
    _write("sai", [fit_steps(path, table, strategies) for path in sorted(data.glob(STEP_RUNS))])


def injection_table(data: Path) -> pd.DataFrame:
    """The injections, on SSP2-4.5's total and pollution from 1750, as the standard scenarios start."""
    agents, rates = read_forcing(data / FORCING), read_forcing(data / INJECTION).filter(regex="^(?!erf)")
    agents = agents.loc[agents["scenario"] == "ssp245", ["year", *COLUMNS[:2]]]
    last = (
        rates.groupby(["scenario", "member"], as_index=False)["year"].max().rename(columns={"year": "last"})
    )
    every = last.merge(agents, how="cross").query("year <= last").drop(columns="last")
    return every.merge(rates, how="left", on=["scenario", "member", "year"]).fillna(0)


def fit_steps(path: Path, forcing: pd.DataFrame, strategies: xr.Dataset) -> ClimateModel:
    """One model's zonal steps and control. Its long `strategies`, if it has any, inform its global mean."""
    data, settings = zonal_steps(path, forcing)
    is_own = strategies["model"].values == data.climate_model
    further = strategies.isel(
        simulation=is_own & ~np.isin(strategies["scenario"], [run.scenario for run in data.runs])
    )
    if further.sizes["simulation"]:
        stretches = scan(FieldReader(further, ["tas"]))[0]
        data = replace(
            data, global_runs=data.driver.attach(stretches, further, ForcingTable(forcing), settings)
        )
    return ClimateModel.fit(data, settings, torch.device("cpu"), None)


def _write(name: str, models: Sequence[ClimateModel]) -> None:
    """Without the runs' area means, their aerosol or their table."""
    bare = [
        replace(
            model,
            driver=replace(model.driver, history=None, aerosol=None),
            record=replace(model.record, area_means=None),
        )
        for model in models
    ]
    write_models(BUILTIN_FOLDER / name, bare[0].settings, bare)
