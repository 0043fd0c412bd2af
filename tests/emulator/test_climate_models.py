"""Many climate models in one emulator, on annual data."""

import json

import numpy as np
import pytest
import xarray as xr

from climsignal import Emulator, InputError, SyntheticEarth, evaluate, open_ensemble
from climsignal.data.facts import Facts
from climsignal.data.output import write_dataset
from climsignal.emulator import sampling, store
from climsignal.emulator.uncertainty import partition_uncertainty
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.models import SyntheticModel

MODELS = [SyntheticModel("Mild-1", 2.0), SyntheticModel("Mild-2", 2.4), SyntheticModel("Hot", 4.5)]
LATE = (2070, 2099)


@pytest.fixture(scope="module")
def simulate(table):
    earth = SyntheticEarth(regular_grid(4, 6), cooling=None)

    def made(scenario, years=(1950, 2099), members=1):
        return earth.simulate(table, scenario, years, members, MODELS, ["tas", "pr"], annual=True)

    return made


@pytest.fixture(scope="module")
def runs(simulate):
    both = xr.concat([simulate(name).runs for name in ("high", "overshoot")], "simulation")
    return both.assign(pr=both["pr"].where(both["model"] != "Hot"))


@pytest.fixture(scope="module")
def many(runs, table):
    return Emulator(inputs="erf_total_wm2").fit(runs, table)


def test_each_model_has_its_own_response_and_variability(many, simulate, table):
    truth, forced = simulate("high", LATE, 40), many.forced_response(table, "high", LATE)
    assert forced["model"].values.tolist() == list(many.climate_models) == [model.name for model in MODELS]
    assert "month" not in forced.coords and many.steps_per_year == 1
    errors = (forced["tas"].values - truth.forced["tas"].values).mean((1, 2, 3))
    assert np.abs(errors).max() < 0.15 < 1 < np.ptp(truth.forced["tas"].mean(["time", "lat", "lon"]).values)
    assert (forced["tas_error"] > 0).all()
    spreads = (
        one["tas"].groupby("model").std("simulation").mean(["time", "lat", "lon"])
        for one in (many.run(table, "high", LATE, 40), truth.runs)
    )
    np.testing.assert_allclose(*spreads, rtol=0.12)


def test_uncertainty_is_split_as_in_the_earth_itself(many, simulate, table):
    """The textbook sums, on the true forced response and on true members."""
    found = partition_uncertainty(many, table, ["high", "overshoot"], 2099)
    truth = [simulate(name, (1995, 2099), 60) for name in ("high", "overshoot")]
    area, weights = many.layout.weights[0], np.array([0.25, 0.25, 0.5])
    forced = np.array([one.forced["tas"].values.reshape(3, 105, -1) @ area for one in truth])
    change = forced[..., -10:].mean(-1) - forced[..., :20].mean(-1)
    decades = (truth[0].runs["tas"].values.reshape(3, 60, 105, -1) @ area)[..., -10:].mean(-1)
    between = np.mean((change - (change @ weights)[:, None]) ** 2 @ weights)
    expected = np.sqrt([(change @ weights).var(), between, decades.var(1) @ weights])
    np.testing.assert_allclose(np.sqrt(found["variance"].sel(year=2099)), expected, rtol=0.25)
    assert found["variance"].sel(source="scenario", year=2014) == 0 and (found["variance_map"] > 0).all()


def test_related_models_share_a_weight(many):
    assert many.model_weights == {"Mild-1": 0.25, "Mild-2": 0.25, "Hot": 0.5}
    assert many.select(["hot", "Mild-2"]).model_weights == {"Hot": 0.5, "Mild-2": 0.5}


def test_a_selected_model_gives_the_same_members_and_lacks_what_its_runs_lacked(many, table):
    whole, hot = (many.run(table, "high", LATE, 3, climate_models=names) for names in (None, "Hot"))
    xr.testing.assert_equal(whole["tas"].isel(simulation=slice(6, None)), hot["tas"])
    assert "pr" not in hot and whole["pr"][6:].isnull().all() and whole["pr"][:6].notnull().all()
    with pytest.raises(InputError, match="Choose from Mild-1, Mild-2, Hot"):
        many.select("Cold")
    with pytest.raises(InputError, match="one climate model"):
        many.start(table, "high", 2030)


def test_models_and_scenarios_have_independent_weather_unless_paired(many, table):
    def weather(scenario, **options):
        members = many.run(table, scenario, LATE, 30, **options)["tas"].values.reshape(3, 30, -1)
        return (members - members.mean(1, keepdims=True)).reshape(3, -1)

    high, paired = weather("high"), weather("high", paired=True)
    assert np.abs(np.corrcoef([*high, *weather("overshoot")]) - np.eye(6)).max() < 0.1
    assert np.abs(np.corrcoef(paired) - np.eye(3)).max() < 0.1
    np.testing.assert_allclose(weather("overshoot", paired=True), paired, atol=1e-3)


def test_members_are_the_same_on_any_number_of_cores(many, table, monkeypatch):
    alone = many.run(table, "high", LATE, 5, climate_models="Mild-1")
    monkeypatch.setattr(sampling, "_MOST_STEPS_A_PIECE", 4)
    for module in ("climsignal.emulator.sampling", "climsignal.runtime.threads"):
        monkeypatch.setattr(f"{module}.available_cores", lambda: 3)
    xr.testing.assert_allclose(many.run(table, "high", LATE, 5, climate_models="Mild-1"), alone, atol=1e-4)


def test_stepping_a_subset_gives_the_members_of_a_run(many, table):
    one = many.select("Mild-1")
    run, part = one.run(table, "high", (2030, 2069), 4), one.subset("pr", [3, 20])
    state = part.start(table, "high", 2030, 4)
    years = [part.step(state) for _ in range(40)]
    assert list(years[0]) == ["pr"] and years[0]["pr"].shape == (4, 1, 2)
    expected = run["pr"].values.reshape(4, 40, -1)[..., [3, 20]]
    np.testing.assert_allclose(np.concatenate([year["pr"] for year in years], 1), expected, atol=1e-4)


def test_historical_years_that_scenarios_share_count_once(runs, table):
    high, low = (runs[["tas"]].sel(simulation=[f"Hot_{name}_r1"]) for name in ("high", "overshoot"))
    branched = low.copy(
        data={"tas": np.where(low["year"].values[:, None, None] < 2020, high["tas"], low["tas"])}
    )
    repeated, once = (
        Emulator(inputs="erf_total_wm2").fit(xr.concat([high, other], "simulation"), table)
        for other in (branched, low.where(low["year"] >= 2020))
    )
    xr.testing.assert_equal(*(one.run(table, "high", LATE) for one in (repeated, once)))
    for emulator in (repeated, repeated.without_run_values()):
        (run,) = emulator.align(branched, table).runs
        assert emulator.model.record.seen_years(run) == list(run.years)


def test_a_builtin_runs_as_the_emulator_that_was_saved_there(many, runs, table, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BUILTIN_FOLDER", tmp_path)
    Emulator.combine([many.select(name) for name in many.climate_models]).without_run_values().save(
        tmp_path / "toy"
    )
    builtin = Emulator.load("builtin:toy")
    run = builtin.run(table, "high", LATE, 2)
    xr.testing.assert_equal(run, many.run(table, "high", LATE, 2))
    assert Facts.of(run).emulator == "builtin:toy" and Facts.of(run).synthetic
    assert dict(Facts.of(run).emulator_error)["tas"] > 0 and builtin.models[0].record.area_means is None
    assert (
        evaluate(builtin.select("Hot"), runs.isel(time=slice(5)), table, 2, importance=False).attrs[
            "held_out"
        ]
        == "no"
    )
    with pytest.raises(InputError, match="Choose from builtin:toy"):
        Emulator.load("builtin:other")


def test_training_years_are_known_by_their_values_under_any_name(many, runs, simulate, table):
    def seen(ensemble):
        one = many.select("Hot")
        own = ensemble.sel(simulation=ensemble["model"] == "Hot").isel(simulation=[0])
        (run,) = one.align(own.assign_coords(simulation=["other"]), table).runs
        return one.model.record.seen_years(run)

    assert seen(runs) == list(range(1950, 2100)) and seen(simulate("high", members=[1]).runs) == []


def test_the_commands_fit_run_and_evaluate_them_all(cli, runs, simulate, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("forcing.csv", index=False)
    write_dataset(runs, "runs.nc")
    write_dataset(simulate("high", (2060, 2099), [1, 2]).runs.isel(simulation=slice(2, None)), "others.nc")
    given = ["--forcing", "forcing.csv"]
    fitted = cli("emulator", "fit", "runs.nc", *given, "--inputs", "erf_total_wm2", "--out", "model")
    assert "of 3 climate models" in " ".join(fitted.out.split())
    asked = ["model", *given, "--scenario", "high", "--years", "2030:2039", "--members", 2]
    chosen = ["--climate-model", "Hot", "--climate-model", "Mild-2"]
    assert cli("emulator", "run", *asked, *chosen, "--out", "run.nc").code == 0
    assert cli("emulator", "run", *asked, *chosen, "--per-run", "--out", "each").code == 0
    together, apart = (open_ensemble(name)["tas"].sortby("simulation") for name in ("run.nc", "each"))
    assert together["model"].values.tolist() == ["Hot", "Hot", "Mild-2", "Mild-2"]
    np.testing.assert_array_equal(together, apart)
    assert cli("emulator", "evaluate", "model", "others.nc", *given, "--out", "scores").code == 0
    scores = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert scores["held_out"] and list(scores["scenarios"]) == ["Mild-2 high", "Hot high"]
    assert 0.9 < scores["crps_over_floor"]["default"]["tas"] < 1.15
