"""The forced response on scenarios that were left out: `python -m benchmarks.scenarios NAME...`."""

import logging
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from climsignal import Emulator, open_ensemble, read_forcing

DATA = Path(__file__).parents[2] / "shared" / "data"
MAIN = ["ssp126", "ssp245", "ssp370", "ssp585"]
_Z90, _MEMBERS = 1.645, 40


class Case(NamedTuple):
    training: xr.Dataset
    held_out: xr.Dataset
    years: tuple[int, int] = (2080, 2099)
    variable: str = "tas"


def _left_out(runs: xr.Dataset, counts: range, scenarios: list[str] | None = None) -> Iterator[Case]:
    for _, own in runs.load().groupby("model"):
        names = own["scenario"].values
        for name in dict.fromkeys(names) if len(set(names)) in counts else ():
            if scenarios is None or name in scenarios:
                yield Case(own.isel(simulation=names != name), own.isel(simulation=names == name))


def _long_runs() -> Iterator[Case]:
    """Each long run's scenario from the first members of the others, to 2100."""
    runs = open_ensemble(DATA / "cmip6/tas_global_members.nc").load()
    is_long = runs["tas"].isel(time=runs["year"].values == 2200).notnull().values.ravel()
    for model, scenario in dict.fromkeys(
        zip(*(runs[k].values[is_long] for k in ("model", "scenario")), strict=True)
    ):
        own, same = runs["model"].values == model, runs["scenario"].values == scenario
        others = pd.Series(np.flatnonzero(own & ~same)).groupby(runs["scenario"].values[own & ~same]).head(3)
        training = runs.isel(simulation=others.to_numpy(), time=runs["year"].values <= 2100)
        yield Case(training, runs.isel(simulation=own & same & is_long), (2181, 2200))


def cases(name: str) -> Iterator[Case]:
    if name == "long":
        return _long_runs()
    if name == "cmip5":
        return _left_out(open_ensemble(sorted(DATA.glob("cmip5/*.nc"))), range(2, 3))
    if name in ("rain", "land"):
        runs, variable = (
            open_ensemble(DATA / "cmip6/pr_tas_land_regions.nc"),
            "pr" if name == "rain" else "tas",
        )
        return (case._replace(variable=variable) for case in _left_out(runs, range(3, 7)))
    counts = {"regions": range(4, 5), "fewer": range(2, 4)}[name]
    return _left_out(open_ensemble(DATA / "cmip6/tas_regions.nc"), counts)


def least_squares(case: Case, forcing: pd.DataFrame, years: tuple[int, int]) -> np.ndarray:
    """The baseline: each region regressed on two running means of total forcing, with no prior."""

    def design(scenario: str, at: np.ndarray) -> np.ndarray:
        total = forcing[forcing["scenario"] == scenario].set_index("year")["erf_total_wm2"]
        means = [total.ewm(halflife=halflife, adjust=False).mean().loc[at] for halflife in (3, 45)]
        return np.column_stack([np.ones(len(at)), *means])

    runs = case.training
    x = np.concatenate([design(scenario, runs["year"].values) for scenario in runs["scenario"].values])
    y = runs[case.variable].values.reshape(len(x), -1)
    known, asked = (
        np.isfinite(y).all(1),
        design(case.held_out["scenario"].values[0], np.arange(years[0], years[1] + 1)),
    )
    return asked.mean(0) @ np.linalg.lstsq(x[known], y[known])[0]


def score(case: Case, emulator: Emulator, forcing: pd.DataFrame) -> dict[str, float | str]:
    """For the period's mean in each region of the first held-out member, by area."""
    scenario, name, area = str(case.held_out["scenario"].values[0]), case.variable, emulator.layout.weights[0]
    real = case.held_out[name].isel(simulation=0)
    real = real.isel(time=np.isin(real["year"], range(case.years[0], case.years[1] + 1))).dropna("time")
    years = int(real["year"][0]), int(real["year"][-1])
    forced = emulator.forced_response(forcing, scenario, years).mean(["simulation", "time"])
    variability = (
        emulator.run(forcing, scenario, years, _MEMBERS)[name].mean("time").std("simulation", ddof=1).values
    )
    miss = (forced[name] - real.mean("time")).values
    return {
        "scenario": scenario,
        "rmse": np.sqrt(miss**2 @ area),
        "baseline": np.sqrt((least_squares(case, forcing, years) - real.mean("time").values) ** 2 @ area),
        "stated error": np.sqrt(forced[f"{name}_error"].values ** 2 @ area),
        "inside 90 %": np.mean(np.abs(miss) <= _Z90 * np.hypot(forced[f"{name}_error"].values, variability)),
        "variability alone": np.mean(np.abs(miss) <= _Z90 * variability),
    }


def scores(name: str, inputs: tuple[str, ...] = (), every: int = 1) -> pd.DataFrame:
    forcing = read_forcing(DATA / "static/forcing_by_agent.csv")
    fits = (
        (case, Emulator(inputs=inputs).fit(case.training, forcing))
        for case in islice(cases(name), 0, None, every)
    )
    return pd.DataFrame(score(case, emulator, forcing) for case, emulator in fits)


if __name__ == "__main__":
    logging.getLogger("climsignal").setLevel(logging.ERROR)
    for name in sys.argv[1:] or ["regions", "total", "fewer", "cmip5", "land", "rain", "long"]:
        each = scores("regions", ("erf_total_wm2",)) if name == "total" else scores(name)
        table = each.groupby("scenario").mean().assign(cases=each.groupby("scenario").size())
        table.loc["all"] = [*each.mean(numeric_only=True), len(each)]
        print(name, table.round(3), sep="\n", flush=True)
