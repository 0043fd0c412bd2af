"""The emulator on real injection runs that were left out: `python -m benchmarks.injection`."""

import logging
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial.legendre import legvander

from climsignal import Emulator, open_ensemble, read_forcing
from climsignal.emulator.builtin import coefficients, emulators
from climsignal.emulator.builtin.coefficients import mean_stage
from climsignal.emulator.drivers.injection import three_model_stage, with_altitudes
from climsignal.emulator.response.zonal import zonal_fits

DATA = Path(__file__).parents[2] / "shared" / "data"
RUNS = DATA / "sai" / "runs"
SEASONS = {"DJF": (12, 1, 2), "MAM": (3, 4, 5), "JJA": (6, 7, 8), "SON": (9, 10, 11)}
ZONES = {f"{south} to {south + 30}": (south, south + 30) for south in range(-90, 90, 30)}
ARCTIC = {"north of 66": (66, 90), "north of 67.5": (67.5, 90)}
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


def _plan(
    rates: dict[str, float], months: tuple[int, ...] = tuple(range(1, 13)), ramp: bool = False
) -> pd.DataFrame:
    """SSP2-4.5 with so many Tg a year from 2035, in these months. A ramp passes them in 2060."""
    table = pd.MultiIndex.from_product([range(2013, 2070), range(1, 13)], names=["year", "month"]).to_frame(
        index=False
    )
    strength = (table["year"] >= 2035) * table["month"].isin(months) * 12 / len(months)
    strength *= (table["year"] - 2025) / 35 if ramp else 1
    return table.assign(scenario="ssp245", **{f"injection_{at}": q * strength for at, q in rates.items()})


def _zone_weights(latitudes: np.ndarray, south: float, north: float) -> np.ndarray:
    """Of evenly spaced bands, by the area that each has between these latitudes."""
    half = (latitudes[1] - latitudes[0]) / 2
    areas = np.diff(np.sin(np.radians(np.clip([latitudes - half, latitudes + half], south, north))), axis=0)[
        0
    ]
    return areas / areas.sum()


def _cooling(emulator: Emulator, plan: pd.DataFrame, south: float = -90) -> np.ndarray:
    """(climate model,): the mean of 2050-2069, north of a latitude."""
    control, cooled = (emulator.forced_response(one, "ssp245", (2050, 2069))["tas"] for one in (None, plan))
    return (control.values - cooled.values).mean((1, 3)) @ _zone_weights(control["lat"].values, south, 90)


def ukesm_without_arise() -> Emulator:
    """`builtin:sai`'s UKESM1, fitted again without the ARISE maps in its prior."""
    with patch.dict(zonal_fits("tas")) as maps:
        del maps["UKESM1-0-LL"]
        return Emulator()._hold([emulators.bare(emulators.fit_steps(DATA, RUNS / "ukesm1_steps_zonal.nc"))])


def arise(emulator: Emulator, members: int = 400) -> pd.DataFrame:
    """The change from 2013-2032 to 2050-2069 in UKESM1's five members, by scenario, zone and season.

    ARISE's rates are not at hand, so an even ramp at its four latitudes is sized to give its global mean. The
    half-width is that of the 95 % interval, from the stated error and the variability of five members. Under
    ARISE a controller holds the global mean, so the part of both that goes with that mean is taken out.
    """
    maps = xr.load_dataset(DATA / "sai/maps/ukesm1_arise.nc")["tas"].mean("lon")
    real, latitudes = maps - maps.sel(scenario="baseline"), emulator.cells.lat
    globe = _zone_weights(latitudes, -90, 90)

    def change(table: pd.DataFrame | None, count: int, source: str = "") -> np.ndarray:
        state = emulator.start(
            table, "ssp245", 2013, count, replicates=range(count) if source == "error" else None
        )
        step = emulator.step if source == "variability" else emulator.step_expected
        years = step(state, years=57)["tas"].reshape(count, 57, 12, -1)
        return years[:, -20:].mean(1) - years[:, :20].mean(1)

    held = real.sel(scenario="arise", season="ANN").values @ _zone_weights(real["lat"].values, -90, 90)
    unchecked, rate = change(None, 1)[0].mean(0) @ globe, 5.0
    for _ in range(4):
        plan = _plan(dict.fromkeys(["30S", "15S", "15N", "30N"], rate), ramp=True)
        rate *= (unchecked - held) / (unchecked - change(plan, 1)[0].mean(0) @ globe)
    rows = {}
    for scenario, table in {"arise": plan, "ssp245": None}.items():
        forced = change(table, 1)
        draws = (
            change(table, members, "error")
            - forced
            + (change(table, members, "variability") - forced) / 5**0.5
        )
        if scenario == "arise":
            means = draws.mean(1) @ globe
            draws -= np.multiply.outer(means, np.tensordot(means, draws, 1)) / (means @ means)
        for (zone, edges), (season, months) in product((ZONES | ARCTIC).items(), SEASONS.items()):
            mean, errors = (
                one[:, np.subtract(months, 1)].mean(1) @ _zone_weights(latitudes, *edges)
                for one in (forced, draws)
            )
            truth = real.sel(scenario=scenario, season=season)
            rows[scenario, zone, season] = {
                "real": truth.values @ _zone_weights(truth["lat"].values, *edges),
                "emulated": mean[0],
                "half-width": 1.96 * errors.std(),
            }
    table = pd.DataFrame(rows).T
    return table.assign(inside=(table["real"] - table["emulated"]).abs() <= table["half-width"])


def altitudes() -> pd.Series:
    """The error of each all-year run's depth when it is left out, as a share of it."""
    runs = pd.read_csv(DATA / coefficients.ALTITUDE_RUNS).dropna(subset="aod")
    errors = []
    for label, run in runs.iterrows():
        others = runs.drop(label)
        level = others[others["altitude_km"] == run["altitude_km"]]
        nearest = level.loc[(level["latitude"] - run["latitude"]).abs().idxmin(), "aod"]
        ours = coefficients.depth_curve(others).depth(run["latitude"], run["altitude_km"])
        errors.append({"emulator": ours / run["aod"] - 1, "nearest latitude": nearest / run["aod"] - 1})
    return np.sqrt((pd.DataFrame(errors) ** 2).mean())


def seasons(emulator: Emulator) -> pd.DataFrame:
    """The global cooling in K by 12 Tg a year at 60°N and 13 km."""
    coolings = {name: _cooling(emulator, _plan({"60N_13km": 12}, months)) for name, months in SEASONS.items()}
    return pd.DataFrame(coolings, [model.name for model in emulator.models])


def arctic_cooling(emulator: Emulator) -> pd.DataFrame:
    """North of 66°, for each K of global cooling, from 12 Tg a year shared between the hemispheres."""
    plans = {f"{at}°": _plan({f"{at}S": 6, f"{at}N": 6}) for at in (0, 15, 30, 60)}
    ratios = {name: _cooling(emulator, plan, 66) / _cooling(emulator, plan) for name, plan in plans.items()}
    return pd.DataFrame(ratios, [model.name for model in emulator.models])


def gradients(emulator: Emulator) -> pd.DataFrame:
    """CESM2's two gradients in 2050-2068 under its controllers, less 2020-2039. No fit has seen them."""
    runs, table = (
        open_ensemble(RUNS / "cesm2-waccm-ma_global.nc").load(),
        read_forcing(RUNS / "injection.csv"),
    )
    cesm, years, base = emulator.select("CESM2-WACCM-MA"), (2050, 2068), (2020, 2039)
    latitudes, rows = cesm.cells.lat, {}
    shapes = legvander(np.sin(np.radians(latitudes)), 2)[:, 1:].T * _zone_weights(latitudes, -90, 90)
    before = _mean(cesm.forced_response(table, "ssp245", base), base)
    for name in STRATEGIES[:2]:
        ours = shapes @ (_mean(_own_forcing(cesm, table, _only(runs, [name]), years), years) - before)
        for metric, emulated in zip(("T1", "T2"), ours, strict=True):
            real = _mean(_only(runs, [name]), years, metric) - _mean(_only(runs, ["ssp245"]), base, metric)
            rows[name, metric] = {"real": real[0], "emulated": emulated}
    return pd.DataFrame(rows).T


def warming(emulator: Emulator) -> pd.Series:
    """The global mean of 2080-2099 above that of 2015-2034, under SSP2-4.5."""
    forced = emulator.forced_response(None, "ssp245", (2015, 2099))
    change = forced["tas"].values[:, -240:].mean((1, 3)) - forced["tas"].values[:, :240].mean((1, 3))
    return pd.Series(change @ _zone_weights(forced["lat"].values, -90, 90), forced["model"].values)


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
    sai = Emulator.load("builtin:sai")
    for emulator in (ukesm_without_arise(), sai.select("UKESM1-0-LL")):
        replay = arise(emulator)
        print(
            replay.unstack().round(2).to_string(),
            replay["inside"].drop(list(ARCTIC), level=1).groupby(level=0).mean(),
            sep="\n",
        )
    print(
        altitudes().round(3),
        *(one(sai).round(2) for one in (seasons, arctic_cooling, warming, gradients)),
        sep="\n",
    )
