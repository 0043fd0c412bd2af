"""The paper's networks on CESM2: its experiments, and gcnn as a climate model.

python -m benchmarks.paper_networks members|scenario|speed|table1|table2|figure5 FOLDER

Two members are fitted and the third is the test. `table2` also gives Figs. 6 and 8, and `table1` the coverage
of fcnn's members. Models are kept in FOLDER, and a second call resumes.
"""

import subprocess
import sys
import time
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
import xarray as xr

from benchmarks.harness import DATA, command
from climsignal import Emulator, compare, evaluate, open_ensemble, read_forcing
from climsignal.emulator.networks.fcnn import DropoutSpread

TRAINING, TEST = ("r10", "r11"), "r4"
YEARS = (2015, 2099)
FORCING, STATIC = DATA / "static" / "forcing_annual.csv", DATA / "static" / "orog_sftlf_24x36.nc"
FCNN_WIDTH = 64
Epochs = Annotated[int | None, typer.Option(help="In place of three minutes, for a busy machine.")]

app = typer.Typer(pretty_exceptions_enable=False)


def _files(scenarios: list[str], members: tuple[str, ...] = (*TRAINING, TEST)) -> list[Path]:
    return [next((DATA / "cesm2").glob(f"*{s}_{m}i*")) for s in scenarios for m in members]


def _fitted(folder: Path, files: list[Path], forcing: Path | None = None, **settings: Any) -> Emulator:
    if not folder.exists():
        started = time.process_time()
        emulator = Emulator(**settings).fit(files, forcing, STATIC, folder.with_suffix(".work"))
        emulator.save(folder)
        steps = emulator.model.summary["training"]["steps"]
        print(
            f"{folder.name}: {steps} batches in {time.process_time() - started:.0f} CPU seconds", flush=True
        )
    return Emulator.load(folder)


def _gcnn(folder: Path, files: list[Path], forcing: Path | None, epochs: int | None) -> Emulator:
    return _fitted(folder, files, forcing, model="gcnn", epochs=epochs, max_minutes=None if epochs else 3)


def _show(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def _global_means(runs: xr.Dataset, years: int) -> pd.DataFrame:
    """Over the members and each so many years."""
    means = (
        runs[["tas", "pr"]].weighted(runs["area"]).mean(["simulation", "lat", "lon"]).reset_coords(drop=True)
    )
    return means.groupby((runs["year"] // years * years).reset_coords(drop=True)).mean().to_dataframe()


def _scorecard(
    emulator: Emulator, forcing: Path | None, scenario: str, training: list[Path], path: Path
) -> None:
    drawn, real = emulator.run(forcing, scenario, YEARS, 12), _files([scenario])
    drawn.to_netcdf(path)
    print(f"\n{path.stem}", flush=True)
    words = [DATA.parent / "scorecard.py", path, "--held-out", *real, "--training", *training]
    subprocess.run([sys.executable, *words], check=False)
    path.unlink()
    both = {"members": drawn, "forced response": emulator.forced_response(forcing, scenario, YEARS)}
    truth = _global_means(open_ensemble(real), 10)
    errors = pd.concat({name: _global_means(runs, 10) - truth for name, runs in both.items()}, axis=1)
    _show("Global means by decade, minus those of the three real members", errors)


@app.command()
def members(folder: Path, epochs: Epochs = None) -> None:
    """Twelve members of ssp585 against the three real ones, without a forcing table and with one."""
    training = _files(["ssp585"], TRAINING)
    for name, forcing in {"gcnn": None, "forced": FORCING}.items():
        emulator = _gcnn(folder / name, training, forcing, epochs)
        _scorecard(emulator, forcing, "ssp585", training, folder / f"{name}-ssp585.nc")


@app.command()
def scenario(folder: Path, epochs: Epochs = None) -> None:
    """ssp370 from ssp126 and ssp585, beside the default emulator; then 1000 years at the forcing of 2080."""
    training = _files(["ssp126", "ssp585"])
    gcnn = _gcnn(folder / "two-scenarios", training, FORCING, epochs)
    for name, emulator in {"gcnn": gcnn, "default": _fitted(folder / "default", training, FORCING)}.items():
        _scorecard(emulator, FORCING, "ssp370", training, folder / f"{name}-ssp370.nc")
    asked = FORCING, "ssp370", (2100, 3099)
    drawn, response = gcnn.run(*asked, hold_forcing=2080), gcnn.forced_response(*asked, hold_forcing=2080)
    anomalies = drawn.assign({name: drawn[name] - response[name].values for name in ("tas", "pr")})
    columns = {
        "response": _global_means(response, 100),
        "member minus response": _global_means(anomalies, 100),
        "RMS anomaly": _global_means(anomalies**2, 100) ** 0.5,
    }
    _show("By century", pd.concat(columns, axis=1))


@app.command()
def speed(folder: Path, years: int = 10) -> None:
    """`emulator run` of the forced gcnn that `members` fitted, on one thread."""
    for count in (12, 120):
        words = f"emulator run forced --forcing {FORCING} --scenario ssp585 --years 2015:{2014 + years}"
        used = command(folder, f"{words} --members {count} --out timed.nc --overwrite", one_thread=True)
        print(f"{count} members of {years} years: {used.cpu:.1f} CPU s, {used.peak_gib:.2f} GiB", flush=True)


@app.command()
def table1(folder: Path, epochs: int = 1) -> None:
    """fcnn with and without dropout, on two scenarios, so that the network has a response to learn."""
    scenarios, forcing, rows = ["ssp126", "ssp585"], read_forcing(FORCING), {}
    for dropout in (0, 30):
        settings = {
            "width": FCNN_WIDTH,
            "dropout": dropout / 100,
            "epochs": epochs,
            "inputs": "erf_total_wm2",
        }
        training = _files(scenarios, TRAINING)
        emulator = _fitted(folder / f"dropout{dropout}", training, FORCING, model="fcnn", **settings)
        for side, member in (("train", TRAINING[0]), ("test", TEST)):
            data, errors = emulator.align(_files(scenarios, (member,)), forcing), []
            for run, year in [(one, year) for one in data.runs for year in one.years[::7]]:
                guess = emulator.step_expected(emulator.start(run.schedule, run.scenario, year))
                gap = np.stack([values[0] for values in guess.values()], 1) - data.read(run, year, year)
                errors.append(data.layout.area_mean(np.abs(gap).mean(0)))
            rows[f"dropout {dropout} %", side] = np.mean(errors, 0)
    _show("Table 1: MAE in every seventh year", pd.DataFrame(rows, list(emulator.layout.variables)).T)
    model = emulator.model
    bare = copy(emulator)._hold([replace(model, variability=DropoutSpread(None))])
    shares = {"dropout alone": _coverage(bare), "calibrated": _coverage(emulator)}
    _show(f"% of ssp585 {TEST} within the members' 90 % interval", pd.DataFrame(shares))


def _coverage(emulator: Emulator) -> pd.Series:
    """Between the second and the second last of 39 members lie 90 % of further ones."""
    data, inside = emulator.align(_files(["ssp585"], (TEST,)), FORCING), []
    (run,) = data.runs
    for year in run.years[::7]:
        drawn = np.stack(
            list(emulator.step(emulator.start(run.schedule, "ssp585", year, 39, year)).values()), 2
        )
        low, high = np.sort(drawn, axis=0)[[1, -2]]
        truth = data.read(run, year, year)
        inside.append(data.layout.area_mean(((low <= truth) & (truth <= high)).mean(0)))
    return pd.Series(100 * np.mean(inside, 0), data.layout.variables)


@app.command()
def table2(folder: Path, epochs: Epochs = None) -> None:
    """Errors, the importance of each input and the distribution of rain, on the third member of ssp585."""
    training = _files(["ssp585"], TRAINING)
    emulators = {
        "gcnn": _gcnn(folder / "gcnn", training, None, epochs),
        "fcnn": _fitted(folder / "fcnn", training, model="fcnn", epochs=2, width=FCNN_WIDTH),
    }
    for name, emulator in emulators.items():
        if not (path := folder / f"{name}.nc").exists():
            evaluate(emulator, _files(["ssp585"]), importance=name == "gcnn").to_netcdf(path)
        result = xr.load_dataset(path).isel(scenario=0).reset_coords(drop=True)
        errors = result[["mae", "mare", "max_ae", "max_are"]].to_dataframe(["variable", "mode", "predictor"])
        _show(f"Table 2: {name}", errors.dropna(how="all"))
        if name == "gcnn":
            _show("Fig. 6", result[["mae_without_input", "mae_with_input"]].to_dataframe())
            _show("Fig. 8: % of area and time", _rain_classes(result))


def _rain_classes(result: xr.Dataset) -> pd.DataFrame:
    shares = result["rain_histogram"].to_pandas().T
    shares["gcnn, one step"] = result["one_step_rain_histogram"].sel(emulator="gcnn").to_pandas()
    classes = pd.cut(shares.index, [-np.inf, 0.099, 0.99, 9.9, 19.9, np.inf], right=False)
    return 100 * shares.groupby(classes, observed=True).sum()


@app.command()
def figure5(folder: Path, layers: str = "all", steps: int = 200, seeds: int = 3) -> None:
    """Layer types, or `all`, scored on validation years of the two training members."""
    runs = _files(["ssp585"], TRAINING)
    result = compare(
        runs, None, STATIC, layers=layers.split(","), layer_steps=steps, layer_seeds=seeds, work=folder
    )
    result.to_netcdf(folder / "layers.nc")
    table = result["layer_mae"].to_pandas()
    table["score"], table["SD"] = result["layer_score"], result["layer_score_by_seed"].std("seed", ddof=1)
    table["MaxAE / best"] = result["layer_relative_max_ae"].mean("variable")
    _show(f"Fig. 5, on {result.attrs['layer_held_out']}", table.assign(end=result["layer_stopped_by"]))
    _show("Scaling alone", result["layer_mae_of_scaling_alone"].mean("layer").to_series())


if __name__ == "__main__":
    app()
