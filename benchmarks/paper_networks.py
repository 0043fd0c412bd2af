"""The experiments of the graph surrogate paper, on three CESM2 members: two to fit, and one to test.

python -m benchmarks.paper_networks table1|table2|figure5|precision FOLDER

`table2` also gives Figs. 6 and 8. Models and scores are kept in FOLDER, and a second call resumes.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
import xarray as xr

from climsignal import Emulator
from climsignal.data.forcing import read_forcing
from climsignal.data.reading import open_ensemble, open_static
from climsignal.emulator.scoring import evaluate
from climsignal.emulator.scoring.comparing import compare
from climsignal.emulator.scoring.forecasts import one_step

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TRAINING, TEST = ("r10", "r11"), "r4"
WIDTHS = {"gcnn": 16, "fcnn": 64}

app = typer.Typer(pretty_exceptions_enable=False)


def _runs(scenarios: list[str], members: tuple[str, ...]) -> xr.Dataset:
    return open_ensemble([str(DATA / "cesm2" / f"*{s}_{m}i*") for s in scenarios for m in members])


def _static() -> xr.Dataset:
    return open_static(DATA / "static" / "orog_sftlf_24x36.nc")


def _fitted(
    folder: Path, scenarios: list[str], forcing: pd.DataFrame | None = None, **settings: Any
) -> Emulator:
    if not folder.exists():
        started = time.process_time()
        emulator = Emulator(**settings)
        emulator.fit(_runs(scenarios, TRAINING), forcing, _static(), folder.with_suffix(".work")).save(folder)
        steps = emulator.model.summary["training"]["steps"]
        print(f"{folder.name}: {steps} steps in {time.process_time() - started:.0f} CPU seconds", flush=True)
    return Emulator.load(folder)


def _show(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


@app.command()
def table1(folder: Path, epochs: int = 1) -> None:
    """fcnn with and without dropout, on two scenarios, so that the network has a response to learn."""
    scenarios, forcing = ["ssp126", "ssp585"], read_forcing(DATA / "static" / "forcing_annual.csv")
    rows = {}
    for dropout in (0, 30):
        settings = {
            "model": "fcnn",
            "width": WIDTHS["fcnn"],
            "dropout": dropout / 100,
            "epochs": epochs,
            "inputs": ["erf_total_wm2"],
        }
        emulator = _fitted(folder / f"dropout{dropout}", scenarios, forcing, **settings)
        for side, member in (("train", TRAINING[0]), ("test", TEST)):
            data, errors = emulator.align(_runs(scenarios, (member,)), forcing), []
            for run, year in [(one, year) for one in data.runs for year in one.years[::7]]:
                truth, state = data.read(run, year, year), emulator.start(forcing, run.scenario, year)
                guesses = (
                    one_step(emulator, state, truth, data.layout),
                    emulator.model.variability.scaling_alone(year),
                )
                errors.append(data.layout.area_mean(np.abs(guesses - truth).mean(1)))
            rows[f"dropout {dropout} %", side], rows["scaling alone", side] = np.mean(errors, 0)
    _show(
        "Table 1: MAE in every seventh year",
        pd.DataFrame(rows, list(emulator.layout.variables)).T.sort_index(),
    )


@app.command()
def table2(folder: Path, model: list[str] | None = None, epochs: int = 2, width: int | None = None) -> None:
    """Errors, the importance of each input and the distribution of rain, on the third member of ssp585."""
    for name in model or WIDTHS:
        emulator, path = (
            _fitted(folder / name, ["ssp585"], model=name, epochs=epochs, width=width or WIDTHS[name]),
            folder / f"{name}.nc",
        )
        if not path.exists():
            evaluate(emulator, _runs(["ssp585"], (*TRAINING, TEST)), importance=name == "gcnn").to_netcdf(
                path
            )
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
    runs = _runs(["ssp585"], TRAINING)
    result = compare(
        runs, None, _static(), layers=layers.split(","), layer_steps=steps, layer_seeds=seeds, work=folder
    )
    result.to_netcdf(folder / "layers.nc")
    table = result["layer_mae"].to_pandas()
    table["score"], table["SD"] = result["layer_score"], result["layer_score_by_seed"].std("seed", ddof=1)
    table["MaxAE / best"] = result["layer_relative_max_ae"].mean("variable")
    _show(f"Fig. 5, on {result.attrs['layer_held_out']}", table.assign(end=result["layer_stopped_by"]))
    _show("Scaling alone", result["layer_mae_of_scaling_alone"].mean("layer").to_series())


if __name__ == "__main__":
    app()
