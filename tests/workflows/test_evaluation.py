"""`emulator evaluate` with every engine, on files like those of GLENS and on real runs."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from climsignal.data.forcing import read_forcing
from climsignal.data.reading import open_ensemble
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.scoring import evaluate
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.files import write_glens_like
from climsignal.synthetic.scenarios import synthetic_forcing
from climsignal.workflows.evaluation import evaluate_ensemble


@pytest.fixture(scope="module")
def glens(tmp_path_factory):
    return write_glens_like(
        tmp_path_factory.mktemp("glens"),
        SyntheticEarth(regular_grid(7, 12), cooling=None),
        control_ends=(2039, 2029, 2021),
        feedback_ends=(2039, 2029),
        schedule="sai-steps",
        variables=("pr", "TSA", "AODVISstdn"),
    )


def files(glens, *runs):
    return [str(glens.runs / f"*.{run}.*.nc") for run in runs]


def fit(glens, *runs, **settings):
    return Emulator(device="cpu", **settings).fit(
        open_ensemble(files(glens, *runs)), read_forcing(glens.forcing)
    )


@pytest.fixture(scope="module")
def model(glens, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "default"
    fit(glens, "control.001", "feedback.001", inputs=["erf_total_wm2"], epochs=1, width=4).save(folder)
    return folder


def test_the_command_shows_default_and_linear_on_held_out_runs(cli, glens, model, tmp_path):
    table, out = tmp_path / "forcing.csv", tmp_path / "out"
    table.write_text(glens.forcing.read_text().replace("control", "rcp85"))
    options = ("--forcing", table, "--scenario-map", "control=rcp85", "--members", 4, "--out", out)
    done = cli("emulator", "evaluate", model, glens.runs, *options)
    assert done.code == 0 and "held out from its training" in done.out
    assert done.err.count("the emulator was trained on those years") == 2

    metrics = json.loads((out / "metrics.json").read_text())
    control, feedback = (metrics["scenarios"][name] for name in ("control", "feedback"))
    assert metrics["held_out"] and metrics["synthetic"] and metrics["provenance"]["settings"]["members"] == 4
    assert (control["real_members"], feedback["years"]) == (2, "2020–2029")
    assert feedback["late_rmse_floor"]["TSA"] is None and feedback["crps"]["noise_floor"]["TSA"] > 0
    for name in ("default", "linear"):
        assert 0.9 < control["crps_over_floor"][name]["TSA"] < 1.25
        assert metrics["mae"][name]["TSA"]["one_step"] < metrics["mae"]["persistence"]["TSA"]["one_step"]
    assert feedback["mae_without_input"]["TSA"]["aod"] > 1.1 * feedback["mae_with_input"]["TSA"]["aod"]

    results = xr.load_dataset(out / "results.nc")
    saved = results["max_ae"].sel(scenario="control", predictor="linear", mode="free", variable="pr")
    assert saved == control["max_ae"]["linear"]["pr"]["free"]
    assert results["crps_map"].dims[-2:] == ("lat", "lon")
    drawn = {path.stem for path in (out / "figures").iterdir()}
    assert {"january", "scatter", "rain-histogram", "importance", "spectra", "forced-response-2"} <= drawn
    assert not re.search(r">\s*real\s*<", (out / "report.html").read_text())
    assert "--overwrite" in cli("emulator", "evaluate", model, glens.runs, *options).err


def test_a_missing_table_is_named_and_nothing_is_written(cli, glens, model, tmp_path):
    refused = cli("emulator", "evaluate", model, *files(glens, "control.002"), "--out", tmp_path / "out")
    assert refused.code == 2 and "needs a forcing table" in refused.err
    assert not list(tmp_path.iterdir())


def test_one_trained_year_makes_a_report_that_says_so(glens, model, tmp_path):
    year = open_ensemble(files(glens, "control.001")).isel(time=slice(12))
    report = evaluate_ensemble(Emulator.load(model), year, read_forcing(glens.forcing), tmp_path / "out", 2)
    assert "not held-out" in report.finding and "nan" not in report.finding
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["held_out"] is False


def test_one_variable_on_unstructured_cells_comes_back_on_them(tmp_path):
    cells = Cells.of(regular_grid(6, 8))
    grid = xr.Dataset(coords={name: ("ncol", getattr(cells, name)) for name in ("lat", "lon", "area")})
    table = synthetic_forcing()
    runs = SyntheticEarth(grid).simulate(table, "high", (2050, 2069), 3, variables=["ICEFRAC"]).runs
    emulator = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2"]).fit(
        runs.isel(simulation=[0]), table
    )
    assert "2 runs of high" in evaluate_ensemble(emulator, runs, table, tmp_path / "out", 3).finding
    late = xr.load_dataset(tmp_path / "out" / "results.nc")["late_map"].sel(source="real").squeeze()
    np.testing.assert_allclose(late, runs["ICEFRAC"][1:, 120:].mean(["simulation", "time"]), atol=1e-5)


def test_aerosol_that_was_never_learned_is_refused(glens):
    runs = open_ensemble(files(glens, "control.001", "feedback.002"), ["pr"])
    table = read_forcing(glens.forcing)
    emulator = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2"]).fit(
        runs.isel(simulation=[0]), table
    )
    with pytest.raises(InputError, match="not trained on"):
        evaluate(emulator, runs, table)


def test_the_papers_gcnn_is_scored_with_its_parts_and_inputs(glens, tmp_path):
    emulator = fit(glens, "control.002", model="gcnn", driver="time", width=8, epochs=1)
    runs = open_ensemble(files(glens, "control.001")).sel(time=slice("2026", "2031"))
    assert "U-Net alone" in evaluate_ensemble(emulator, runs, None, tmp_path / "out").finding
    result = xr.load_dataset(tmp_path / "out" / "results.nc").isel(scenario=0)
    mae = result["mae"].sel(variable="TSA").to_series()
    assert result["crps"].sel(predictor="gcnn", variable="TSA") < 0.9 * mae["gcnn", "free"]
    assert mae["scaling_alone", "one_step"] == pytest.approx(mae["gcnn", "free"], rel=0.02)
    assert abs(mae["gcnn", "one_step"] - mae["unet_alone", "one_step"]) > 1e-3
    assert result["year"][result["extrapolated"]].values.tolist() == [2030, 2031]
    assert {"month", "latitude", "altitude", "time", "previous months"} <= set(result["input"].values)
    assert (result["mae_without_input"] != result["mae_with_input"]).sel(input="latitude").all()


def test_fcnn_is_scored_on_differences_with_its_dropout_samples(glens):
    emulator = fit(glens, "control.001", "feedback.001", model="fcnn", difference=True, width=8, epochs=1)
    runs = open_ensemble(files(glens, "control.002", "feedback.002"))
    result = evaluate(emulator, runs, read_forcing(glens.forcing)).isel(scenario=0).sel(variable="TSA")
    feedback, control = (glens.truth[f"{name}.002"]["TSA"][0, -60:] for name in ("feedback", "control"))
    np.testing.assert_allclose(
        result["late_map"].sel(source="real"), (feedback - control).mean("time"), atol=1e-3
    )
    assert result["january_uncertainty"].min() > 0
    assert "rain" not in result.dims


def test_real_runs_score_as_the_independent_scorecard_says(shared_data, tmp_path):
    forcing, cesm2 = read_forcing(shared_data / "static/forcing_annual.csv"), shared_data / "cesm2"
    training, held_out = (sorted(cesm2.glob(f"*{name}*")) for name in ("ssp585", "ssp370"))
    emulator = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2"]).fit(
        open_ensemble(training), forcing
    )
    emulator.run(forcing, "ssp370", (2015, 2099), members=12).to_netcdf(tmp_path / "run.nc")
    command = [shared_data.parent / "scorecard.py", tmp_path / "run.nc", "--held-out", *held_out]
    card = subprocess.run(
        [sys.executable, *command, "--training", training[0]], capture_output=True, text=True
    )
    theirs = {line.split()[0]: float(line.split()[1]) for line in card.stdout.splitlines()[:-1]}

    result = evaluate(emulator, open_ensemble(held_out), forcing, importance=False).isel(
        scenario=0, emulator=0
    )
    real, own = (result.sel(source=source, predictor="linear") for source in ("real", "linear"))
    ours = {
        "global_annual_sd_ratio": (own["index_annual_sd"] / real["index_annual_sd"]).sel(index="tas"),
        "nino34_sd_ratio": (own["index_monthly_sd"] / real["index_monthly_sd"]).sel(index="nino34"),
        "nino34_lag24_gap": (own["autocorrelation"] - real["autocorrelation"]).sel(index="nino34", lag=24),
        "tas_pr_correlation_rmse": own["correlation_rmse"],
        "pr_dry_share_ratio": own["dry_share"] / real["dry_share"],
    }
    by_variable = {
        "crps_over_floor": own["crps_over_floor"],
        "late_map_rmse": own["late_rmse"],
        "monthly_sd_ratio": own["monthly_sd"] / real["monthly_sd"],
        "annual_sd_ratio": own["annual_sd"] / real["annual_sd"],
        "lag1_gap": own["lag1"] - real["lag1"],
    }
    ours |= {f"{v}_{key}": both.sel(variable=v) for key, both in by_variable.items() for v in ("tas", "pr")}
    assert {key: figure.item() for key, figure in ours.items()} == pytest.approx(
        {key: theirs[key] for key in ours}, abs=0.001
    )
