import json
import re

import numpy as np
import pytest
import xarray as xr

from climsignal.emulator.scoring import comparing
from climsignal.emulator.scoring.comparing import Experiment, compare
from climsignal.emulator.settings import FcnnSettings
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

FORCING = synthetic_forcing().query("year >= 2000")
SWEEP = {"layers": ["FiLMConv", "SAGEConv", "GCNConv"], "layer_steps": 20, "width": 4, "device": "cpu"}


def simulate(scenarios, years, members):
    earth = SyntheticEarth(regular_grid(6, 8), cooling=None)
    parts = [
        earth.simulate(FORCING, name, years, members, variables=["tas", "pr"]).runs for name in scenarios
    ]
    return xr.concat(parts, "simulation", coords="minimal", compat="override")


@pytest.fixture(scope="module")
def short():
    """In each member the north or the south is warm for good, which any layer soon learns to carry on."""
    runs = simulate(["high"], (2020, 2021), 2)
    offsets = np.multiply.outer([-9, 9], np.sign(runs["lat"].values))[:, None, :, None]
    return runs.assign(tas=runs["tas"] + offsets.astype("float32"))


@pytest.fixture(scope="module")
def swept(short):
    return compare(short, **SWEEP)


def test_the_command_scores_models_on_held_out_members_and_ranks_layers(cli, tmp_path):
    runs = simulate(["overshoot", "high"], (2050, 2055), 3)
    runs.to_netcdf(tmp_path / "runs.nc")
    FORCING.to_csv(tmp_path / "forcing.csv", index=False)
    outcome = cli(
        *("emulator", "compare", tmp_path / "runs.nc", "--forcing", tmp_path / "forcing.csv"),
        *(
            "--inputs",
            "erf_total_wm2",
            "--models",
            "linear,gcnn,fcnn-no-dropout",
            "--layers",
            "filmconv,gatconv",
        ),
        *(
            "--width",
            4,
            "--epochs",
            1,
            "--layer-steps",
            5,
            "--layer-seeds",
            2,
            "--members",
            3,
            "--out",
            tmp_path / "out",
        ),
    )
    assert outcome.code == 0 and re.search(r"best first: \S+ [\d.]+ K, .* fcnn-no-dropout", outcome.out)
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["synthetic"] and all(
        label in metrics["held_out"] for label in runs["simulation"].values[[2, 5]]
    )
    for name in ("linear", "gcnn"):
        assert metrics["training"][name]["trained_on"].startswith("24 years")
        assert 0.8 < metrics["models"][name]["spread_skill"]["overshoot"]["tas"] < 1.2
    assert {name: one["steps"] for name, one in metrics["layers"].items()} == {"FiLMConv": 5, "GATConv": 5}
    assert {path.stem for path in (tmp_path / "out" / "figures").iterdir()} == {"models", "layers"}
    assert list(metrics["layers"]["GATConv"]["score_by_seed"]) == ["0", "1"]

    members = runs["tas"][3:]
    gaps = [abs(members[a] - members[b]).weighted(runs["area"]).mean() for a, b in [(0, 1), (0, 2), (1, 2)]]
    assert metrics["models"]["noise_floor"]["crps"]["high"]["tas"] == pytest.approx(
        np.mean(gaps) / 2, rel=1e-3
    )


def test_without_a_table_gcnn_learns_one_scenario():
    runs = simulate(["overshoot", "high"], (2050, 2052), 3)
    with collect_notices() as notices:
        result = compare(runs, models="gcnn", width=2, max_minutes=1e-9, members=2, device="cpu")
    assert result["trained_on"].item() == "6 years of high" and "on high alone" in str(notices)


def test_with_one_member_the_years_held_out_are_hidden_from_training():
    runs = simulate(["high"], (2020, 2039), 1)
    experiment = Experiment.plan(runs, None, None, FcnnSettings(), 2, 1, "cpu")
    hidden = experiment.training_runs("gcnn")["tas"].isnull().all(["simulation", "lat", "lon"])
    assert (
        set(runs["year"][hidden].values) == {year for run in experiment.held for year in run.years} != set()
    )


def test_differences_are_compared_with_and_without_dropout():
    runs = simulate(["high", "sai-steps"], (2030, 2033), 3)
    with collect_notices() as notices:
        result = compare(runs, FORCING, difference=True, width=8, epochs=1, device="cpu")
    assert any("injection runs minus their controls" in notice for notice in notices)
    assert result["model"].values.tolist() == ["fcnn", "fcnn-no-dropout"]
    assert result["scenario"].values.tolist() == ["sai-steps"]
    scores = result.sel(predictor=result["model"].values, variable="tas")
    assert (scores["mae"] < 5).all() and (scores["training_mae"] < 5).all()
    assert (scores["spread_skill"].squeeze() > 0).values.tolist() == [True, False]


def test_layers_are_ranked_relative_to_the_best(swept):
    np.testing.assert_allclose(
        swept["layer_relative_mae"], swept["layer_mae"] / swept["layer_mae"].min("layer")
    )
    assert (np.diff(swept["layer_score"]) > 0).all() and (swept["layer_steps"] == 20).all()


def test_an_interrupted_sweep_runs_only_what_is_left(short, swept, tmp_path, monkeypatch):
    started, run_entry = [], comparing.run_entry

    def interrupted_once(experiment, task):
        started.append(task[0].name)
        if len(started) == 3:
            raise KeyboardInterrupt
        return run_entry(experiment, task)

    monkeypatch.setattr(comparing, "run_entry", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        compare(short, work=tmp_path, **SWEEP)
    with collect_notices() as notices:
        resumed = compare(short, work=tmp_path, **SWEEP)
    assert started[2:] == ["GCNConv"] * 2 and "resumed with 2 of its 3" in notices[0]
    xr.testing.assert_equal(resumed["layer_mae"], swept["layer_mae"])
    other = short.assign(tas=short["tas"].copy(data=short["tas"].values + 1))
    compare(other, work=tmp_path, **{**SWEEP, "layers": "FiLMConv"})
    assert started[4:] == ["FiLMConv"]


def test_a_cluster_that_loses_a_worker_gives_the_same_sweep(short, swept, dying_cluster):
    with dying_cluster("run_entry") as scheduler:
        spread = compare(short, scheduler=scheduler, **SWEEP)
    xr.testing.assert_allclose(spread["layer_mae"], swept["layer_mae"], rtol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["cnn"]}, "Unknown model 'cnn'"),
        ({"layers": ["Magic"]}, "Unknown layer type"),
        ({"models": ["gcnn"], "difference": True}, "Only fcnn"),
        ({"models": ["gcnn", "linear"]}, "needs a table"),
        ({"layer_seeds": 0}, "1 to 100 --layer-seeds"),
        ({"models": [], "layers": []}, "nothing to compare"),
    ],
)
def test_bad_choices_are_refused_before_any_training(short, options, message, monkeypatch):
    monkeypatch.delattr(comparing, "run_entry")
    with pytest.raises(InputError, match=message):
        compare(short, **options)
