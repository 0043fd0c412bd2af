import pickle

import numpy as np
import pytest
import torch
import xarray as xr

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.networks import fitting
from climsignal.emulator.networks.unet import default_width
from climsignal.emulator.scoring.evaluation import evaluate
from climsignal.learning.checkpoints import Checkpoints
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import Cells, regular_grid

YEARS = (2020, 2029)


def small(device="cpu", **settings):
    return Emulator(device=device, **{"model": "gcnn", "width": 8, "epochs": 1, **settings})


@pytest.fixture(scope="module")
def runs(simulate):
    return simulate(("high", YEARS, 2))


@pytest.fixture(scope="module")
def gcnn(runs, forcing, earth):
    return small(epochs=2, inputs=["erf_total_wm2"]).fit(runs, forcing, earth.static)


def one_step_error(emulator, data, shuffled=None):
    """Of tas, in the second year of the first run."""
    run = data.runs[0]
    before, truth = np.split(data.read(run, run.first_year, run.first_year + 1), 2)
    state = emulator.start(run.schedule, "high", run.first_year + 1, initial=before)
    if shuffled:
        emulator.model.variability.shuffle(state, shuffled, np.random.default_rng(0))
    index = data.layout.variables.index("tas")
    return np.abs(emulator.step_one_ahead(state, truth)["tas"] - truth[:, index]).mean()


def test_it_learns_and_reports_on_the_years_held_out(gcnn, runs):
    log = gcnn.model.summary["training"]
    # Two of twenty years are held out, which leaves four stretches whose first months have none before.
    assert log["steps"] == 2 * (18 * 12 - 4) and len(log["curves"]) == 3
    assert f"2 scattered years of {runs['simulation'].item(1)}" in gcnn.held_out
    assert gcnn.skill["tas"]["rmse"] < 0.95 * gcnn.skill["tas"]["rmse_of_scaling_alone"]


def test_a_free_run_keeps_bounds_and_masks(gcnn, runs, forcing):
    drawn = gcnn.run(forcing, "high", YEARS)
    assert set(drawn) == {"tas", "pr", "TSA", "ICEFRAC", "SNOWHLND", "ALTMAX"}
    for name in drawn:
        np.testing.assert_array_equal(drawn[name].isnull()[0], runs[name].isnull()[0])
    assert drawn["TSA"].isnull().any()
    assert all(drawn[name].min() >= 0 for name in drawn) and drawn["ICEFRAC"].max() <= 1


def test_missing_cells_are_filled_as_in_the_paper(gcnn, runs, forcing):
    data = gcnn.align(runs, forcing)
    fields, names = data.read(data.runs[0], 2020, 2020), data.layout.variables
    tas, tsa, altmax, snow = map(names.index, ("tas", "TSA", "ALTMAX", "SNOWHLND"))
    fields[:, snow, 0], sea = np.nan, ~data.layout.valid[tsa]
    filled = gcnn.model.variability.scaling.filled(torch.tensor(fields), torch.zeros(())).numpy()
    np.testing.assert_array_equal(filled[:, tsa, sea], fields[:, tas, sea])
    assert (filled[:, altmax, sea] == np.float32(35.1776)).all() and (filled[:, snow, 0] == 0).all()
    np.testing.assert_array_equal(filled[np.isfinite(fields)], fields[np.isfinite(fields)])


def test_one_step_ahead_of_its_own_run_is_that_run(gcnn, forcing):
    free = gcnn.step(gcnn.start(forcing, "high", 2022))
    own = np.stack([values[0] for values in free.values()], axis=1)
    ahead = gcnn.step_one_ahead(gcnn.start(forcing, "high", 2022), own)
    np.testing.assert_array_equal(ahead["tas"], free["tas"][0])
    own[5] *= 0.9
    changed = gcnn.step_one_ahead(gcnn.start(forcing, "high", 2022), own)["tas"] != ahead["tas"]
    assert changed.any(1).nonzero()[0].tolist() == [6]


def test_each_input_reaches_the_network(gcnn, runs, forcing):
    data = gcnn.align(runs, forcing)
    errors = [one_step_error(gcnn, data, name) for name in (None, *gcnn.model.variability.shuffled_inputs)]
    assert len(set(errors)) == 5


def test_an_overflow_on_a_shuffled_input_costs_only_its_importance(gcnn, forcing, simulate, monkeypatch):
    def shuffle(state, name, rng):
        if name == "latitude":
            network = state.response.network
            state.response.network = lambda features: network(features) * np.nan

    monkeypatch.setattr(gcnn.model.variability, "shuffle", shuffle)
    with collect_notices() as notices:
        scores = evaluate(gcnn, simulate(("high", (2020, 2023), [7])), forcing)["mae_without_input"]
    assert scores.sel(input="latitude").isnull().all() and scores.drop_sel(input="latitude").notnull().all()
    assert any("overflows" in notice for notice in notices)


def test_it_refuses_what_it_does_not_know(gcnn, forcing, simulate):
    with pytest.raises(InputError, match=r"knows only high.*cannot run overshoot"):
        gcnn.run(forcing, "overshoot", YEARS)
    with pytest.raises(InputError, match="In 2020, erf_total_wm2 is not what"):
        gcnn.run(
            forcing.assign(erf_total_wm2=forcing["erf_total_wm2"] + 0.2 * (forcing["year"] >= 2020)),
            "high",
            YEARS,
        )
    with pytest.raises(InputError, match="no risks"):
        gcnn.start(forcing, "high", 2020, replicates=[0])
    with pytest.raises(InputError, match=r"learns one scenario.*high and overshoot"):
        small().fit(simulate(("high", (2020, 2022), 1), ("overshoot", (2020, 2022), 1)))
    with pytest.raises(InputError, match="smaller --width"):
        small(width=4096).fit(simulate(("high", (2020, 2022), 1)))
    with pytest.raises(InputError, match="too short"):
        small().fit(simulate(("high", (2020, 2021), 1)))


def test_it_says_that_members_are_alike_and_other_years_unknown(gcnn, forcing):
    with collect_notices() as notices:
        drawn = gcnn.run(forcing, "high", (2029, 2030), members=2)
    np.testing.assert_array_equal(*drawn["tas"].values)
    assert "members are all the same" in str(notices) and "trained on 2020–2029" in str(notices)


def test_saved_and_pickled_copies_run_alike(gcnn, forcing, tmp_path):
    gcnn.save(tmp_path / "model")
    expected = gcnn.run(forcing, "high", (2021, 2021))
    for copy in (Emulator.load(tmp_path / "model", "cpu"), pickle.loads(pickle.dumps(gcnn))):
        xr.testing.assert_identical(copy.run(forcing, "high", (2021, 2021)), expected)


@pytest.mark.parametrize("model", ["gcnn", "fcnn"])
def test_interrupted_training_resumes_to_the_same_weights(simulate, tmp_path, monkeypatch, model):
    runs, write = simulate(("high", (2020, 2022), 2), variables=["tas"]), Checkpoints.write

    def write_then_stop(self, state, tensors):
        write(self, state, tensors)
        if state["steps"] == 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "Checkpoints", lambda *given: Checkpoints(*given, every_seconds=0))
        patch.setattr(Checkpoints, "write", write_then_stop)
        small(model=model).fit(runs, work=tmp_path)
    with collect_notices() as notices:
        resumed = small(model=model).fit(runs, work=tmp_path).model.variability.saved()
    assert "resumed" in str(notices)
    torch.testing.assert_close(
        resumed, small(model=model).fit(runs).model.variability.saved(), rtol=0, atol=0
    )


def test_the_width_follows_the_grid_and_is_saved(simulate, tmp_path):
    widths = [default_width(Cells(regular_grid(rows, rows * 3 // 2))) for rows in (12, 24, 96, 192, 384)]
    assert widths == [16, 16, 40, 64, 64]
    small(width=None).fit(simulate(("high", (2020, 2021), 2), variables=["tas"])).save(tmp_path / "model")
    assert Emulator.load(tmp_path / "model", "cpu").model.variability.network.head.in_features == 16


def test_another_layer_type_is_saved_and_run(simulate, tmp_path):
    emulator = small(layer="sageconv").fit(simulate(("high", (2020, 2021), 2), variables=["tas"]))
    emulator.save(tmp_path / "model")
    loaded = Emulator.load(tmp_path / "model", "cpu")
    assert type(loaded.model.variability.network.down[0].convolution).__name__ == "SAGEConv"
    xr.testing.assert_identical(*(one.run(None, "high", (2020, 2020)) for one in (emulator, loaded)))


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["gcnn", "fcnn"])
def test_a_model_trained_on_a_gpu_runs_alike_on_a_cpu(runs, forcing, earth, tmp_path, model):
    trained = small("cuda", model=model, width=32, epochs=4).fit(runs, static=earth.static)
    assert trained.skill["tas"]["rmse"] < 0.4 * runs["tas"].std()
    trained.save(tmp_path / "model")
    loaded, data = Emulator.load(tmp_path / "model", "cpu"), trained.align(runs, None)
    assert one_step_error(loaded, data) == pytest.approx(one_step_error(trained, data), rel=0.05)
    assert np.isfinite(trained.run(None, "high", YEARS)["tas"]).all()
