"""The emulator on real injection runs that were left out: `python -m benchmarks.injection`."""

import logging
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

from climsignal import Emulator, open_ensemble, read_forcing
from climsignal.emulator.builtin.coefficients import mean_stage
from climsignal.emulator.drivers.injection import three_model_stage, with_altitudes

RUNS = Path(__file__).parents[2] / "shared" / "data" / "sai" / "runs"
STRATEGIES = ["target15", "target05", "equator", "pair30", "pair60"]
MODELS = ["cesm2-waccm-ma", "ukesm1", "giss-modal"]


def _only(runs: xr.Dataset, scenarios: list[str], keep: bool = True) -> xr.Dataset:
    return runs.isel(simulation=np.isin(runs["scenario"], scenarios) == keep)


def _during(runs: xr.Dataset, years: tuple[int, int]) -> xr.Dataset:
    return runs.isel(time=(runs["year"].values >= years[0]) & (runs["year"].values <= years[1]))


def _mean(runs: xr.Dataset, years: tuple[int, int], name: str = "tas") -> np.ndarray:
    return _during(runs, years)[name].mean(["simulation", "time"]).values.ravel()


def _own_forcing(
    emulator: Emulator, table: pd.DataFrame, runs: xr.Dataset, years: tuple[int, int]
) -> xr.Dataset:
    """The forced response to each run's own injection."""
    scenario = str(runs["scenario"].values[0])
    tables = (table[table["member"].isin([member, ""])] for member in runs["member"].values)
    return xr.concat([emulator.forced_response(own, scenario, years) for own in tables], "simulation")


def strategies(left_out: list[str] = STRATEGIES) -> pd.DataFrame:
    """The bias of each strategy's 2055-2068 mean, and the error that the emulator states."""
    runs, table = (
        open_ensemble(RUNS / "cesm2-waccm-ma_global.nc", ["tas"]).load(),
        read_forcing(RUNS / "injection.csv"),
    )
    steps, years, rows = Emulator().fit(_only(runs, STRATEGIES, keep=False), table), (2055, 2068), {}
    for name in left_out:
        real, control = _mean(_only(runs, [name]), years)[0], _mean(_only(runs, ["ssp245"]), years)[0]
        rows[name] = {"real cooling": control - real}
        for label, emulator in {
            "others": Emulator().fit(_only(runs, [name], keep=False), table),
            "steps": steps,
        }.items():
            forced = _own_forcing(emulator, table, _only(runs, [name]), years)
            rows[name] |= {
                label: _mean(forced, years)[0] - real,
                f"{label} error": _mean(forced, years, "tas_error")[0],
            }
    return pd.DataFrame(rows).T


def later_years(
    file: str, training: list[str], until: int, scenario: str, years: tuple[int, int]
) -> dict[str, float]:
    """Persistence carries on the last training decade's mean of that scenario, or of the control."""
    runs, table = open_ensemble(RUNS / file, ["tas"]).load(), read_forcing(RUNS / "depth.csv")
    emulator = Emulator().fit(_during(_only(runs, training), (0, until)), table)
    forced, real = (
        emulator.forced_response(table, scenario, years),
        _during(_only(runs, [scenario]), years)["tas"].values,
    )
    miss = forced["tas"].values - real
    before = _mean(
        _only(runs, [scenario if scenario in training else training[0]]), (years[0] - 10, years[0] - 1)
    )
    return {
        "rmse": np.sqrt(np.nanmean(miss**2)),
        "last decade's bias": np.nanmean(miss[0, -10:]),
        "stated error": float(forced["tas_error"].mean()),
        "persistence": np.sqrt(np.nanmean((before - real) ** 2)),
    }


def abrupt_start() -> dict[str, float]:
    return later_years("cesm2-cam6_global.nc", ["ssp585", "sai2020"], 2130, "sai2080", (2080, 2130))


def zonal_steps(model: str, left_out: tuple[str, ...] = ("inj15S", "inj0N", "inj15N")) -> pd.DataFrame:
    """RMS errors of a step's 2037-2044 zonal cooling and depth. The stage's prior leaves `model` out."""
    table, years, rows = read_forcing(RUNS / "injection.csv"), (2037, 2044), {}
    files = {name: open_ensemble(RUNS / f"{name}_steps_zonal.nc").load() for name in MODELS}
    runs = files.pop(model)
    order, area = runs["scenario"].values.tolist(), (runs["area"] / runs["area"].sum()).values.ravel()

    def change(name: str, variable: str = "tas") -> np.ndarray:
        return _mean(_only(runs, [name]), years, variable) - _mean(_only(runs, ["ssp245"]), years, variable)

    def rms(values: np.ndarray) -> float:
        return float(np.sqrt(values**2 @ area))

    with patch(
        "climsignal.emulator.drivers.aerosol.three_model_stage",
        return_value=with_altitudes(mean_stage(files.values(), table), three_model_stage().altitudes),
    ):
        for name in left_out:
            emulator = Emulator(variables="tas").fit(_only(runs, [name], keep=False), table)
            ours, control = (
                _mean(emulator.forced_response(table, one, years), years) for one in (name, "ssp245")
            )
            neighbours = np.mean([change(order[order.index(name) + side]) for side in (-1, 1)], 0)
            depth = emulator.optical_depth(table, name, years).mean(["model", "time"])
            depth = np.interp(runs["lat"], depth["lat"], depth)
            rows[name] = {
                "cooling": rms(change(name)),
                "emulator": rms(ours - control - change(name)),
                "neighbours": rms(neighbours - change(name)),
                "depth, relative": rms(depth - change(name, "aod")) / rms(change(name, "aod")),
            }
    return pd.DataFrame(rows).T


def tropical_rain(
    model: str, left_out: tuple[str, ...] = ("inj30S", "inj15S", "inj15N", "inj30N")
) -> pd.DataFrame:
    """The change in rain over 0-20°N minus that over 0-20°S in 2037-2044, mm/day, with that step left out."""
    runs, table = open_ensemble(RUNS / f"{model}_steps_zonal.nc").load(), read_forcing(RUNS / "injection.csv")
    years, latitudes, rows = (2037, 2044), runs["lat"].values, {}
    weights = runs["area"].values.ravel() * np.sign(latitudes) * (np.abs(latitudes) < 20)
    weights /= np.abs(weights).sum() / 2
    for name in left_out:
        emulator = Emulator().fit(_only(runs, [name], keep=False), table)
        pairs = {
            "real": [_only(runs, [one]) for one in (name, "ssp245")],
            "emulated": [emulator.forced_response(table, one, years) for one in (name, "ssp245")],
        }
        rows[name] = {
            k: (_mean(a, years, "pr") - _mean(b, years, "pr")) @ weights for k, (a, b) in pairs.items()
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    logging.getLogger("climsignal").setLevel(logging.ERROR)
    biases = strategies()
    biases.loc["RMS"] = np.sqrt((biases**2).mean())
    print(biases.round(3))
    glens = {
        name: later_years("glens_global.nc", ["rcp85", "glens"], 2060, name, (2061, 2099))
        for name in ("glens", "rcp85")
    }
    print(pd.DataFrame({"sai2080": abrupt_start(), **glens}).T.round(3))
    zonal = pd.concat({model: zonal_steps(model) for model in MODELS})
    print(zonal.round(3), zonal.groupby(level=0).mean().round(3), zonal.mean().round(3), sep="\n")
    print(pd.concat({model: tropical_rain(model) for model in MODELS[1:]}).round(3))
