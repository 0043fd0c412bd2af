"""`emulator fit` and `run`, from raw files named and stamped like GLENS."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

from climsignal import Emulator, SyntheticEarth, open_ensemble, read_forcing
from climsignal.cli.main import main
from climsignal.learning.checkpoints import Checkpoints
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.files import write_glens_like


@pytest.fixture(scope="module")
def glens(tmp_path_factory):
    earth = SyntheticEarth(regular_grid(8, 12), cooling=None)
    return write_glens_like(tmp_path_factory.mktemp("glens"), earth, (2069, 2069, 2030), (2069, 2069))


def fit_arguments(glens, out, *more):
    inputs = ["--forcing", glens.forcing, "--inputs", "erf_total_wm2", "--static", glens.static]
    return ["emulator", "fit", glens.runs, *inputs, "--epochs", 1, "--width", 12, "--out", out, *more]


@pytest.fixture(scope="module")
def model(glens, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "model"
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, fit_arguments(glens, out))))
    return out


@pytest.fixture
def run(cli, glens, model):
    def command(out, *more, years="2030:2034", scenario="feedback", folder=model):
        asked = ["--forcing", glens.forcing, "--scenario", scenario, "--years", years, "--out", out]
        return cli("emulator", "run", folder, *asked, *more)

    return command


def test_fit_reads_aerosol_from_the_runs_and_learns_its_cooling(glens, model):
    metrics = json.loads((model / "metrics.json").read_text())
    assert metrics["provenance"]["settings"]["aerosol"] == "AODVISstdn"
    assert metrics["skill"]["tas"]["crps"] < metrics["skill"]["tas"]["crps_no_response"]
    emulator, forcing = Emulator.load(model), read_forcing(glens.forcing)
    assert set(emulator.layout.variables) == {"tas", "pr", "TSA", "ICEFRAC", "SNOWHLND", "ALTMAX"}
    for scenario in ("control", "feedback"):
        truth = glens.truth[f"{scenario}.001"]["tas"].isel(time=slice(-120, None))
        assert (
            abs(emulator.forced_response(forcing, scenario, (2060, 2069))["tas"].mean() - truth.mean()) < 0.2
        )


@pytest.mark.parametrize(
    ("name", "options"), [("run.nc", []), ("run.zarr", []), ("small.nc", ["--compress"])]
)
def test_a_written_run_reads_back_as_the_one_in_memory(run, glens, model, tmp_path, name, options):
    assert run(tmp_path / name, "--members", 3, "--seed", 5, *options).code == 0
    written = open_ensemble(tmp_path / name)
    expected = Emulator.load(model).run(read_forcing(glens.forcing), "feedback", (2030, 2034), 3, seed=5)
    for variable in expected.data_vars:
        np.testing.assert_array_equal(written[variable], expected[variable])
    with xr.open_dataset(tmp_path / name) as raw:
        assert json.loads(raw.attrs["settings"])["seed"] == 5 and "extrapolated" in raw.variables
        assert bool(raw["tas"].encoding.get("zlib") or raw["tas"].encoding.get("compressors")) == bool(
            options
        )


def test_members_start_from_a_given_state(run, glens, tmp_path):
    run(tmp_path / "before.nc", "--seed", 9, years="2027:2029")
    run(tmp_path / "whole.nc", "--seed", 9, years="2027:2030")
    run(tmp_path / "free.nc", "--members", 30, years="2030:2030")
    run(tmp_path / "after.nc", "--members", 30, "--initial", tmp_path / "before.nc", years="2030:2030")
    free, after = (xr.load_dataset(tmp_path / f"{n}.nc")["tas"].isel(time=0) for n in ("free", "after"))
    assert after.std("simulation").mean() < 0.95 * free.std("simulation").mean()
    refused = run(tmp_path / "late.nc", "--initial", tmp_path / "before.nc", years="2040:2041")
    assert refused.code == 2 and "December 2039" in refused.err


def test_bad_requests_are_refused_and_leave_nothing(run, model, tmp_path):
    out = tmp_path / "run.nc"
    refusals = {
        "no scenario 'ssp999'": run(out, scenario="ssp999"),
        ".nc, .zarr or .csv": run(tmp_path / "run.txt"),
        "0 members": run(out, "--members", 0),
        "not a saved model": run(out, folder=tmp_path),
        "GiB free": run(out, "--members", 100_000, "--hold-forcing", 2050, years="2030:9000"),
        "would replace the input": run(model / "fields.nc", "--overwrite"),
    }
    for cause, outcome in refusals.items():
        assert outcome.code == 2 and cause in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_model_reruns_its_injection_from_its_own_table_into_its_own_folder(cli, glens, model, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    asked = ["--forcing", moved / "training-forcing.csv", "--scenario", "feedback", "--years", "2060:2069"]
    for again in ([], ["--overwrite"]):
        assert cli("emulator", "run", moved, *asked, "--out", moved / "run.nc", *again).code == 0
    truth = glens.truth["feedback.001"]["tas"].isel(time=slice(-120, None))
    assert abs(xr.load_dataset(moved / "run.nc")["tas"].mean() - truth.mean()) < 0.25


def test_a_damaged_model_is_named(run, model, tmp_path):
    shutil.copytree(model, tmp_path / "copy")
    (tmp_path / "copy/weights.safetensors").write_bytes(b"cut short")
    assert "damaged" in run(tmp_path / "run.nc", folder=tmp_path / "copy").err


def test_a_cluster_that_loses_a_worker_writes_the_same_members(run, dying_cluster, tmp_path):
    run(tmp_path / "here.nc", "--members", 40)
    with dying_cluster("spool") as address:
        assert run(tmp_path / "there.nc", "--members", 40, "--scheduler", address).code == 0
    here, there = (xr.load_dataset(tmp_path / name) for name in ("here.nc", "there.nc"))
    xr.testing.assert_allclose(here, there, atol=1e-3)


def test_a_killed_fit_resumes_to_the_same_model(cli, glens, model, tmp_path, monkeypatch):
    write = Checkpoints.write

    def write_and_die(self, state, tensors):
        write(self, state, tensors)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "write", write_and_die)
        assert cli(*fit_arguments(glens, tmp_path / "model")).code != 0
    assert not (tmp_path / "model").exists()
    assert "resumed" in cli(*fit_arguments(glens, tmp_path / "model")).err
    runs = (
        Emulator.load(one).run(glens.forcing, "feedback", (2030, 2031)) for one in (tmp_path / "model", model)
    )
    xr.testing.assert_equal(*runs)


def test_two_processes_train_one_model(two_processes, glens, tmp_path):
    two_processes("-m", "climsignal", *fit_arguments(glens, tmp_path / "model", "--var", "PRECT"))
    metrics = json.loads((tmp_path / "model/metrics.json").read_text())
    assert metrics["training"]["steps"] == 30  # Half an epoch's batches each.
    assert metrics["skill"]["pr"]["crps"] < metrics["skill"]["pr"]["crps_linear"]
