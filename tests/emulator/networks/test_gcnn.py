import pickle

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from climsignal import assess
from climsignal.data.preparing import annual_mean
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.networks import training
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
    """The paper's setting."""
    return small(epochs=2, driver="time", inputs=["erf_total_wm2"]).fit(runs, forcing, earth.static)


@pytest.fixture(scope="module")
def forced(simulate, forcing, earth):
    wanted = [(name, (2020, 2069), 1) for name in ("high", "sai-steps", "sai-tilted")]
    runs = simulate(*wanted, variables=["tas", "pr", "ICEFRAC"])
    return small(width=4, inputs=["erf_total_wm2"]).fit(runs, forcing, earth.static)


def area_mean(field):
    return field.weighted(field["area"]).mean(["lat", "lon"])


def one_step_error(emulator, data, shuffled=None):
    """Of tas, in the second year of the first run."""
    run = data.runs[0]
    before, truth = np.split(data.read(run, run.first_year, run.first_year + 1), 2)
    state = emulator.start(run.schedule, "high", run.first_year + 1, initial=before)
    if shuffled:
        emulator.model.variability.spoil(state, shuffled, np.random.default_rng(0))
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


def test_land_temperature_is_filled_from_the_airs_as_in_the_paper(gcnn):
    tas, tsa = map(gcnn.layout.variables.index, ("tas", "TSA"))
    valid = gcnn.layout.valid
    inputs = gcnn.model.variability.unet.features(torch.tensor(valid[None]).float(), 2020, 0)[0, :, 4:].T
    assert (inputs[tas] > 0).all() and (inputs[tsa, ~valid[tsa]] == inputs[tas, ~valid[tsa]]).all()


def test_one_step_ahead_knows_the_months_before_and_no_later_one(gcnn, runs, forcing):
    data = gcnn.align(runs, forcing)
    truth = data.read(data.runs[0], 2022, 2022)
    ahead = gcnn.step_one_ahead(gcnn.start(forcing, "high", 2022), truth)["tas"]
    truth[5] *= 0.99
    changed = gcnn.step_one_ahead(gcnn.start(forcing, "high", 2022), truth)["tas"] != ahead
    assert changed.any(1).nonzero()[0].tolist() == list(range(6, 12))


def test_members_from_a_given_state_scatter_about_the_forecast(forced, simulate, forcing):
    data = forced.align(simulate(("high", (2030, 2031), [5]), variables=["tas", "pr", "ICEFRAC"]), forcing)
    before, truth = np.split(data.read(data.runs[0], 2030, 2031), 2)
    before[-1, 0] += 1
    ahead = forced.step_one_ahead(forced.start(forcing, "high", 2031, initial=before), truth)["tas"][0]
    members = forced.step(forced.start(forcing, "high", 2031, 200, initial=before))["tas"][:, 0]
    climate = forced.step_expected(forced.start(forcing, "high", 2031))["tas"][0, 0]
    assert np.abs(members.mean(0) - ahead).mean() < 0.25 * np.abs(climate - ahead).mean()


def test_it_runs_a_new_injection_with_the_true_mean_and_variability(forced, earth, forcing):
    years = (2040, 2069)
    truth = earth.simulate(forcing, "sai-termination", years, 8, variables=["tas", "pr", "ICEFRAC"])
    drawn = forced.run(forcing, "sai-termination", years, 8)
    response = forced.forced_response(forcing, "sai-termination", years)

    def by_decade(runs, name):
        return area_mean(runs[name]).mean("simulation").values.reshape(3, -1).mean(1)

    np.testing.assert_allclose(by_decade(response, "tas"), by_decade(truth.runs, "tas"), atol=0.15)
    for name, tolerance in {"tas": 0.06, "pr": 0.01, "ICEFRAC": 0.002}.items():
        np.testing.assert_allclose(by_decade(drawn, name), by_decade(response, name), atol=tolerance)
        for months, share in ((1, 0.1), (12, 0.15)):
            ours, theirs = (
                area_mean(runs[name].coarsen(time=months).mean().var("simulation").mean("time") ** 0.5)
                for runs in (drawn, truth.runs)
            )
            assert ours / theirs == pytest.approx(1, abs=share * (2 if name == "ICEFRAC" else 1)), name
    ours, theirs = (
        area_mean(r["tas"]).coarsen(time=12).mean().var("simulation") for r in (drawn, truth.runs)
    )
    assert 0.75 < (ours.mean() / theirs.mean()) ** 0.5 < 1.3


def test_at_fixed_forcing_it_stays_with_its_response(forced, forcing):
    asked = (forcing, "high", (2050, 2149))
    drawn, response = (
        forced.run(*asked, 2, hold_forcing=2050),
        forced.forced_response(*asked, hold_forcing=2050),
    )
    halves = (drawn["tas"].values - response["tas"].values).reshape(2, 2, -1, 96)
    assert np.abs(halves.mean((0, 2, 3))).max() < 0.06
    assert halves[:, 1].std() == pytest.approx(halves[:, 0].std(), rel=0.05)


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 999), min_size=1, max_size=5, unique=True))
def test_a_member_depends_on_its_number_alone(forced, forcing, seed, numbers):
    together = forced.step(forced.start(forcing, "high", 2040, numbers, seed, numbers), years=2)["pr"]
    part = forced.subset("pr", [40, 7])
    state = part.start(forcing, "high", 2040, numbers[-1:], seed, numbers[-1:])
    alone = np.concatenate([part.step(state)["pr"][0] for _ in range(2)])
    np.testing.assert_allclose(alone, together[-1][:, [40, 7]], atol=1e-4)
    assert len(np.unique(together[:, 0, 40])) == len(numbers)


def test_paired_members_share_their_variability(forced, forcing):
    control = forced.start(forcing, "high", 2045, 3, paired=True)
    cooled = forced.start(forcing, "sai-steps", 2045, 3, paired=True, beside=control)
    warm, cool = (forced.step(state)["tas"] for state in (control, cooled))
    alone = forced.run(forcing, "sai-steps", (2045, 2045), 3, paired=True)["tas"].values
    np.testing.assert_allclose(cool, alone.reshape(cool.shape), atol=1e-4)
    assert (warm - cool).mean() > 0.5 and (warm - cool).std(0).max() < 0.02 * warm.std(0).mean()


def test_a_study_with_a_controller_finds_the_warming_that_the_earth_has(forced, earth, forcing):
    emulated = {"emulator": "model", "forcing": "forcing", "scenario": "high"}
    goal = {
        "name": "warming",
        "variable": "tas",
        "period": [2050, 2059],
        "threshold": "change",
        "fails_above": 1,
    }
    study = {
        "years": [2025, 2059],
        "base": [2025, 2034],
        "members": 8,
        "reference": "unchecked",
        "pathway": [
            {"name": "unchecked", **emulated},
            {"name": "held", **emulated, "controller": {"start": 2035}},
        ],
        "goal": [goal],
    }
    ours, truth = (assess(study, {"model": model, "forcing": forcing})["margin"] for model in (forced, earth))
    np.testing.assert_allclose(ours.mean("member"), truth.mean("member"), atol=0.15)
    assert np.ptp(ours.mean("member").values) > 0.5 and (ours.std("member") > 0.01).all()


def test_the_driver_is_time_only_without_a_table(simulate, forcing):
    runs = simulate(("high", (2020, 2031), 1), variables=["tas"])
    fitted = [
        small(max_minutes=1e-9, **chosen).fit(runs, table)
        for chosen, table in [({}, None), ({}, forcing), ({"driver": "gmt", "base": (2020, 2025)}, None)]
    ]
    assert [one.settings.driver for one in fitted] == ["time", "forcing", "gmt"]
    warmer, cooler = (fitted[2].forced_response(level, "level", (1, 1))["tas"].mean() for level in (0.3, 0.0))
    assert warmer - cooler > 0.15
    with pytest.raises(InputError, match="needs monthly runs"):
        small().fit(annual_mean(runs), forcing)


def test_each_input_reaches_the_network(gcnn, runs, forcing):
    data = gcnn.align(runs, forcing)
    errors = [one_step_error(gcnn, data, name) for name in (None, *gcnn.model.variability.shuffled_inputs)]
    assert len(set(errors)) == 5


def test_an_overflow_on_a_shuffled_input_costs_only_its_importance(gcnn, forcing, simulate, monkeypatch):
    unet, features = gcnn.model.variability.unet, gcnn.model.variability.unet.features

    def overflowing(before, year, month, places=None):
        shuffled = places is not None and (places != unet.places)[:, 0].any()
        return features(before, year, month, places) * (1e30 if shuffled else 1)

    monkeypatch.setattr(unet, "features", overflowing)
    with collect_notices() as notices:
        scores = evaluate(gcnn, simulate(("high", (2020, 2023), [7])), forcing)["mae_without_input"]
    blank = scores.isnull().any(["scenario", "variable"])
    assert blank["input"][blank].values.tolist() == ["erf_total_wm2", "latitude"]  # The first is no input.
    assert any("overflows" in notice for notice in notices)


def test_it_refuses_what_it_does_not_know(gcnn, forcing, simulate):
    with pytest.raises(InputError, match=r"knows only high.*cannot run overshoot"):
        gcnn.run(forcing, "overshoot", YEARS)
    with pytest.raises(InputError, match="knows only high"):
        gcnn.forced_response(forcing, "overshoot", YEARS)
    with pytest.raises(InputError, match="In 2020, erf_total_wm2 is not what"):
        gcnn.run(
            forcing.assign(erf_total_wm2=forcing["erf_total_wm2"] + 0.2 * (forcing["year"] >= 2020)),
            "high",
            YEARS,
        )
    with pytest.raises(InputError, match="no estimate of its response's error"):
        gcnn.start(forcing, "high", 2020, replicates=[0])
    with pytest.raises(InputError, match=r"learns one scenario.*high and overshoot"):
        small().fit(simulate(("high", (2020, 2022), 1), ("overshoot", (2020, 2022), 1)))
    with pytest.raises(InputError, match="smaller --width"):
        small(width=4096).fit(simulate(("high", (2020, 2022), 1)))
    with pytest.raises(InputError, match="too short"):
        small().fit(simulate(("high", (2020, 2021), 1)))


def test_it_says_that_other_years_are_unknown(gcnn, forcing):
    with collect_notices() as notices:
        response = gcnn.forced_response(forcing, "high", (2029, 2030))
    np.testing.assert_array_equal(*np.split(response["tas"].values[0], 2))
    assert "trained on 2020–2029" in str(notices) and response["extrapolated"].sum() == 12


@pytest.mark.parametrize("which", ["gcnn", "forced"])
def test_saved_and_pickled_copies_run_alike(request, which, forcing, tmp_path):
    gcnn = request.getfixturevalue(which)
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
        patch.setattr(training, "Checkpoints", lambda *given: Checkpoints(*given, every_seconds=0))
        patch.setattr(Checkpoints, "write", write_then_stop)
        small(model=model).fit(runs, work=tmp_path)
    with collect_notices() as notices:
        resumed = small(model=model).fit(runs, work=tmp_path)
    assert "resumed" in str(notices)
    unbroken = small(model=model).fit(runs)
    torch.testing.assert_close(*(one.model.saved()["parts"] for one in (resumed, unbroken)), rtol=0, atol=0)


def test_the_width_follows_the_grid_and_is_saved(simulate, tmp_path):
    widths = [default_width(Cells(regular_grid(rows, rows * 3 // 2))) for rows in (12, 24, 96, 192, 384)]
    assert widths == [16, 16, 40, 64, 64]
    small(width=None).fit(simulate(("high", (2020, 2021), 2), variables=["tas"])).save(tmp_path / "model")
    assert Emulator.load(tmp_path / "model", "cpu").model.variability.unet.network.head.in_features == 16


def test_another_layer_type_is_saved_and_run(simulate, tmp_path):
    emulator = small(layer="sageconv").fit(simulate(("high", (2020, 2021), 2), variables=["tas"]))
    emulator.save(tmp_path / "model")
    loaded = Emulator.load(tmp_path / "model", "cpu")
    assert type(loaded.model.variability.unet.network.down[0].convolution).__name__ == "SAGEConv"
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
