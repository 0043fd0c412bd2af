"""Skill of `indicator fit` on real runs: python -m benchmarks.dating [CASE...]."""

import logging
import sys
from typing import Any

import numpy as np

from benchmarks.forced_response import DATA
from climsignal import Indicator, open_ensemble
from climsignal.indicator.validation.scores import fit_metrics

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


if __name__ == "__main__":
    logging.getLogger("climsignal").setLevel(logging.ERROR)
    for chosen in sys.argv[1:] or CASES:
        skill(chosen)
