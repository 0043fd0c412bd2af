"""Skill of `indicator fit` on real runs: python -m benchmarks.dating [CASE... | world]."""

import logging
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.harness import DATA, command
from climsignal import Indicator, open_ensemble, prepare
from climsignal.indicator.validation.scores import correlation_and_slope, fit_metrics

_CMIP5: dict[str, Any] = {"variables": "tas", "years": (1920, 2099)}
_BY_MODEL: dict[str, Any] = {"folds": 4, "split": "model"}
_GISTEMP = "observed/gistemp_regions.nc"
CASES: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "cmip5": ("cmip5/tas_rcp85.nc", _GISTEMP, _CMIP5 | _BY_MODEL),
    "families": ("cmip5/tas_rcp85.nc", _GISTEMP, _CMIP5),
    "patterns": ("cmip5/tas_rcp85.nc", _GISTEMP, _CMIP5 | {"remove_global_mean": True}),
    "rcp26": ("cmip5/tas_rcp26.nc", None, _CMIP5),
    "land-pr": ("cmip6-land/pr_tas_ssp585.nc", None, {"variables": "pr"}),
    "land-tas": ("cmip6-land/pr_tas_ssp585.nc", None, {"variables": "tas"}),
    "pcm": ("maps/pcm_all-forcings.nc", "observed/gistemp_2deg.nc", {"variables": "tas"}),
    "cesm2-pr": ("cesm2/*ssp585*", None, {"variables": "pr", "networks": 9}),
    "barnes2020": ("cmip5/tas_rcp85.nc", _GISTEMP, _CMIP5 | _BY_MODEL | {"recipe": "barnes2020"}),
}


def skill(case: str) -> None:
    runs, observed, settings = CASES[case]
    indicator = Indicator(device="cpu", **settings).fit(DATA / runs, DATA / observed if observed else ())
    metrics = fit_metrics(indicator.analyse())
    print(case, "(networks, global mean, ridge, coverage)")
    for era in ({"first": "all", "last": ""} | metrics, *metrics["eras"]):
        errors = (era[f"{method}_mae_years"] for method in ("test", "global_mean", "ridge"))
        print(
            f"  {era['first']} {era['last']}:",
            *(f"{e:.2f}" for e in errors),
            f"{era['interval90_coverage']:.0%}",
        )
    for record in metrics["observations"]:
        print(f"  {record['name']}: correlation {record['correlation']:.3f}, slope {record['slope']:.2f}")
    if case == "families":
        detection(indicator)
        offsets(indicator)


def detection(indicator: Indicator) -> None:
    gistemp, berkeley = (open_ensemble(DATA / f"observed/{n}_regions.nc") for n in ("gistemp", "berkeley"))
    for record, since in ((gistemp, None), (gistemp, (1979, 1998)), (berkeley, None)):
        found = indicator.detect(record, since=since).squeeze()
        print(" ", *(found[key].item() for key in ("simulation", "detection_year", "detection_reference")))


def offsets(indicator: Indicator) -> None:
    """Do the intervals of a record that lacks the base period hold the dates that the base gives it?"""
    for scenario, start in (("rcp26", 1990), ("rcp26", 2006), ("rcp85", 2050)):
        runs = open_ensemble(DATA / f"cmip5/tas_{scenario}.nc", "tas").load()
        late = ((runs["year"] >= start) & (runs["year"] <= 2099)).values
        found, assumed = indicator.predict(runs).isel(time=late), indicator.predict(runs.isel(time=late))
        dates = found["predicted_year"].values
        held = (assumed["earliest_year"].values <= dates) & (dates <= assumed["latest_year"].values)
        print(f"  {scenario} from {start}: {held[np.isfinite(dates)].mean():.0%} of those dates are held")


def without_runs() -> None:
    """Trained on members of builtin:world, with the paper's scenario and years."""
    with TemporaryDirectory() as folder:
        asked = "--scenario ssp585 --years 1920:2099 --members 20 --annual"
        command(Path(folder), f"emulator run builtin:world {asked} --out world.nc", one_thread=True)
        maps = open_ensemble(Path(folder) / "world.nc").load()
    countries, gpcc = prepare(maps, regions="countries"), open_ensemble(DATA / "observed/countries.nc", "pr")
    cases = {
        "GISTEMP's maps": (maps, "tas", open_ensemble(DATA / "observed/gistemp_2deg.nc"), [(1956, 2018)]),
        "GPCC by country": (countries, "pr", gpcc, [(1920, 2019), (1956, 2018), (1979, 2018)]),
    }
    print("Record, mean removed, years: correlation, slope; held-out members' 5-95 %; the record's mean")
    for (name, (runs, variable, record, spans)), removed, seed in product(
        cases.items(), (False, True), range(2)
    ):
        indicator = Indicator(variable, remove_global_mean=removed, seed=seed, device="cpu").fit(runs, record)
        observed, members = (indicator.predict(each).swap_dims(time="year") for each in (record, runs))
        mean = record[variable].weighted(record["area"]).mean(record["area"].dims).swap_dims(time="year")
        for first, last in spans:
            years = np.arange(first, last + 1)
            found, expected, plain = (
                correlation_and_slope(each.sel(year=years).values, years)
                for each in (observed["predicted_year"], members["predicted_year"], mean)
            )
            print(
                f"  {name}, {removed}, {first}-{last}, seed {seed}: {found[0, 0]:.2f}, {found[1, 0]:.2f};",
                "{:.2f} to {:.2f};".format(*np.quantile(expected[0], [0.05, 0.95])),
                f"{plain[0, 0]:.2f}",
            )
        print("    detected from", indicator.detect(record)["detection_year"].item(), flush=True)


if __name__ == "__main__":
    logging.getLogger("climsignal").setLevel(logging.ERROR)
    for chosen in sys.argv[1:] or [*CASES, "world"]:
        without_runs() if chosen == "world" else skill(chosen)
