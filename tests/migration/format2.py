"""What is asked of each model saved in format 2, and the script that saved them.

Run at commit eed170f, `python format2.py` writes `format2.tar.xz`: tiny models of each kind and driver,
fitted to the synthetic Earth, the inputs that they are tried on, and that commit's answers in float32.
"""

import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr

from climsignal import Emulator, Indicator, SyntheticEarth

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
# Each emulator, with the table and the scenario that it is tried on.
CASES = {
    "default": ("forcing", "overshoot"),
    "linear": ("forcing", "overshoot"),
    "gmt": ("warming", "rising"),
    "depth": ("forcing", "sai-termination"),
    "rates": ("rates", "sai-termination"),
    "many": ("forcing", "overshoot"),
    "gcnn": ("forcing", "high"),
    "fcnn": ("forcing", "sai-tilted"),
}
NETWORKS = ("gcnn", "fcnn")
RECIPES = ("default", "barnes2020")
YEARS, MEMBERS, SEED = (2040, 2041), 400, 7


def emulator_answers(emulator: Emulator, case: str, folder: Path) -> dict[str, np.ndarray]:
    table, scenario = pd.read_csv(folder / f"{CASES[case][0]}.csv"), CASES[case][1]
    run = emulator.run(table, scenario, YEARS, 1 if case == "gcnn" else MEMBERS, SEED)
    names = [name for name in run if name != "extrapolated"]
    if case in NETWORKS:
        return {f"mean_{name}": run[name].values.mean(0)[::5] for name in names}
    forced = emulator.forced_response(table, scenario, (2030, 2074))
    paired = emulator.run(table, scenario, YEARS, 2, SEED, paired=True)
    answers = {"extrapolated": forced["extrapolated"].values}
    every = max(forced.sizes["time"] // 10 // 6 * 6 + 1, 5)  # Prime to 12, so that the months vary.
    for name in names:
        members = run[name].values.reshape(-1, MEMBERS, *run[name].shape[1:])
        answers[f"forced_{name}"] = forced[name].values[:, ::every]
        answers[f"error_{name}"] = forced[f"{name}_error"].values[:, ::every]
        answers[f"members_{name}"] = members[:, [0, 1, -1]][:, :, [0, -1]]
        answers[f"members_paired_{name}"] = paired[name].values[:, [0, -1]]
        answers[f"spread_{name}"] = np.sqrt(members.var(1).mean(1))
        answers[f"spread_biennial_{name}"] = members.mean(2).std(1)
    return answers


def indicator_answers(indicator: Indicator, runs: xr.Dataset) -> dict[str, np.ndarray]:
    dates = indicator.predict(runs)
    return {name: dates[name].values for name in ("predicted_year", "earliest_year", "latest_year")}


def _write(folder: Path) -> None:
    from climsignal.sphere.cells import regular_grid
    from climsignal.synthetic.models import MODELS, SyntheticModel
    from climsignal.synthetic.scenarios import synthetic_forcing

    for module in ("climsignal.emulator.paper.dense", "climsignal.indicator.training.barnes2020"):
        __import__(module)
        sys.modules[module].has_fast_bfloat16 = lambda device: False

    full = synthetic_forcing()
    table = full.query("2000 <= year <= 2080").drop(columns="co2_ppm").round(4)
    tilt = table["aod_north_south"]
    rates = table.filter(regex="^(?!aod)").assign(
        injection_15N=(40 * (table["aod"] + tilt)).clip(0).round(3),
        injection_15S=(40 * (table["aod"] - tilt)).clip(0).round(3),
    )
    years = np.arange(2000, 2081)
    warming = pd.DataFrame({"scenario": "rising", "year": years, "gmt": (0.02 * (years - 2000)).round(2)})
    for name, one in {"forcing": table, "rates": rates, "warming": warming}.items():
        one.to_csv(folder / f"{name}.csv", index=False)

    small, large = (SyntheticEarth(regular_grid(*shape), cooling=None) for shape in ((3, 3), (5, 10)))
    related = [SyntheticModel("Mild-1", 2.0), SyntheticModel("Mild-2", 2.4), SyntheticModel("Hot", 4.5)]

    def runs(earth, scenarios, years, members, variables, **options):
        parts = [
            earth.simulate(table, one, years, members, variables=variables, **options) for one in scenarios
        ]
        return xr.concat([part.runs for part in parts], "simulation")

    injections, century = ["high", "sai-steps", "sai-tilted"], (2001, 2080)
    many = runs(small, ["high"], century, 1, ["tas", "pr"], model=related, annual=True)
    fits = {
        "default": (
            runs(small, ["high"], (2021, 2070), 4, ["tas", "pr", "ICEFRAC"]),
            {"width": 6, "epochs": 3},
        ),
        "linear": (runs(small, ["high"], (2030, 2045), 1, ["pr"]), {"model": "linear"}),
        "gmt": (
            runs(small, ["high", "overshoot"], century, 1, ["tas", "pr"], annual=True),
            {"driver": "gmt", "base": (2001, 2020)},
        ),
        "depth": (runs(small, injections, (2021, 2060), 1, ["tas", "AODVISstdn"], annual=True), {}),
        "rates": (runs(small, injections, (2021, 2060), 1, ["tas"], annual=True), {}),
        "many": (many.assign(pr=many["pr"].where(many["model"] != "Hot")), {}),
        "gcnn": (
            runs(large, ["high"], (2038, 2043), 2, ["tas"]),
            {"model": "gcnn", "width": 4, "epochs": 12},
        ),
        "fcnn": (
            runs(small, ["high", "sai-tilted"], (2038, 2043), 2, ["tas", "pr"]),
            {"model": "fcnn", "width": 8, "epochs": 30},
        ),
    }
    for case, (ensemble, settings) in fits.items():
        forcing = {"gmt": None, "rates": rates}.get(case, table)
        inputs = {"gmt": [], "rates": ["erf_total_wm2", "injection_15N", "injection_15S"]}
        emulator = Emulator(inputs=inputs.get(case, ["erf_total_wm2"]), **settings)
        static = {"default": small.static, "gcnn": large.static}.get(case)
        emulator.fit(ensemble, forcing, static).save(folder / case)
        if case == "default":  # A network is kept only where it helps.
            assert emulator.fitted.statistical.model.marginals.network.switches.shapes.sum() >= 2
        np.savez(folder / f"{case}.npz", **emulator_answers(Emulator.load(folder / case), case, folder))

    options = {"variables": ["tas"], "annual": True}
    training = small.simulate(full, "high", (1961, 2060), 1, list(MODELS)[:4], **options).runs
    other = small.simulate(full, "high", (1961, 2060), 1, SyntheticModel("Other"), **options)
    other.runs.to_netcdf(folder / "runs.nc")
    for recipe in RECIPES:
        saved = folder / f"indicator-{recipe}"
        Indicator(recipe=recipe, networks=3, folds=3, split="model").fit(training).save(saved)
        np.savez(f"{saved}.npz", **indicator_answers(Indicator.load(saved), other.runs))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        _write(Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            archive.add(
                path,
                path.name,
                filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False),
            )
