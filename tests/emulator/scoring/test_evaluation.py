"""Whole evaluations of the synthetic Earth against itself, and against itself with planted faults."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import prepare
from climsignal.emulator import runs as reading
from climsignal.emulator.scoring import evaluate, overall
from climsignal.emulator.scoring.evaluation import MEANINGS
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth

YEARS = (2030, 2079)


def own(result):
    return result.isel(scenario=0).sel(predictor="linear", emulator="linear")


def area_mean(field):
    return float(field.weighted(field["area"]).mean())


@pytest.fixture(scope="module")
def runs(simulate):
    return simulate("sai-termination", YEARS, 8)


@pytest.fixture(scope="module")
def perfect(oracle, runs, forcing):
    return evaluate(oracle(), runs, forcing, members=8)


@pytest.fixture(scope="module")
def quickly(oracle, forcing):
    def scored(runs, table=forcing, members=3, seed=0, **faults):
        with collect_notices() as notices:
            return evaluate(oracle(**faults), runs, table, members, seed, importance=False), " ".join(notices)

    return scored


def test_a_perfect_emulator_sits_on_the_noise_floor(perfect):
    result, floor = own(perfect), perfect.isel(scenario=0).sel(predictor="noise_floor", mode="free")
    np.testing.assert_allclose(result["crps_over_floor"], 1, atol=0.02)
    np.testing.assert_allclose(result["spread_skill"], 1, atol=0.02)
    np.testing.assert_allclose(result["rank_histogram"], 1 / 9, rtol=0.08)
    np.testing.assert_allclose(result["rmse"].sel(mode="free"), floor["rmse"], rtol=0.02)
    assert (result["late_rmse"] < 1.5 * result["late_rmse_floor"]).all()


def test_the_noise_floor_is_that_of_the_earths_gaussian_weather(perfect, earth):
    sigma = earth._patterns.deviation.mean(0) @ earth.cells.area / earth.cells.area.sum()
    floor = perfect.isel(scenario=0).sel(predictor="noise_floor", mode="free", variable="tas")
    assert floor["crps"] == pytest.approx(sigma / np.pi**0.5, rel=0.02)
    assert floor["mae"] == pytest.approx(sigma * (2 / np.pi) ** 0.5, rel=0.02)


def test_a_perfect_emulator_varies_as_the_real_runs_do(perfect):
    real, emulated = (own(perfect).sel(source=name) for name in ("real", "linear"))
    for name, tolerance in (("monthly_sd", 0.03), ("annual_sd", 0.08), ("rain_p99", 0.02)):
        np.testing.assert_allclose(emulated[name], real[name], rtol=tolerance, err_msg=name)
    # A season of sea ice rests on too few cells to agree so closely.
    np.testing.assert_allclose(emulated["seasonal_sd"][:, :3], real["seasonal_sd"][:, :3], rtol=0.03)
    np.testing.assert_allclose(emulated["lag1"], real["lag1"], atol=0.04)
    assert 3 < 1 / emulated["spectrum"].sel(index="nino34").idxmax() < 6
    assert emulated["autocorrelation"].sel(index="nino34", lag=24) < -0.1


def test_errors_match_xarray_on_whole_arrays(perfect, runs, earth, forcing):
    forced = earth.simulate(forcing, "sai-termination", YEARS, variables=["TSA"]).forced["TSA"].values
    truth, result = runs["TSA"].astype(float), own(perfect).sel(variable="TSA")
    weather = truth - forced
    errors = {"free": abs(weather), "one_step": abs(weather - weather.shift(time=1) / 3)}
    for mode, error in errors.items():
        expected = [area_mean(error), area_mean(error / truth), error.max(), (error / truth).max()]
        found = [result[name].sel(mode=mode) for name in ("mae", "mare", "max_ae", "max_are")]
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    late = truth.isel(time=slice(-240, None)).mean(["simulation", "time"])
    change = late - truth.isel(time=slice(240)).mean(["simulation", "time"])
    np.testing.assert_allclose(result["change_map"].sel(source="real"), change, atol=1e-4)


def test_baselines_match_xarray_on_whole_arrays(perfect, runs):
    truth, result = runs["tas"].astype(float), perfect["mae"].isel(scenario=0).sel(variable="tas")
    anomaly = truth.groupby("month") - truth.groupby("month").mean(["simulation", "time"])
    # Leaving a year out of its own climatology widens its anomaly by n / (n - 1).
    climatology, persistence = area_mean(abs(anomaly)) * 400 / 399, area_mean(abs(anomaly.diff("time")))
    assert result.sel(predictor="climatology", mode="free") == pytest.approx(climatology, rel=1e-4)
    assert result.sel(predictor="persistence", mode="one_step") == pytest.approx(persistence, rel=0.01)


def test_masked_cells_stay_out_of_every_map(perfect, runs):
    sea = runs["TSA"][0, 0].isnull().values
    maps = [field for field in perfect.sel(variable="TSA").values() if "lat" in field.dims]
    for field in (field for field in maps if "pair" not in field.dims):
        assert (field.isnull().values == sea).all(), field.name
    assert sea.any() and set(perfect.data_vars) == set(MEANINGS)


def test_importance_finds_the_inputs_that_the_earth_follows(perfect):
    tas = own(perfect).sel(variable="tas")
    worth = (tas["mae_without_input"] / tas["mae_with_input"]).to_series()
    assert min(worth["erf_total_wm2"], worth["aod"], worth["previous months"]) > 1.15
    assert 0.99 < worth["aod_north_south"] < 1.05


def test_a_sudden_stop_is_marked_and_a_training_schedule_is_not(perfect, quickly, simulate):
    marked = own(perfect)["extrapolated"]
    assert marked.sel(year=2070) and not marked.sel(year=2035)
    assert not quickly(simulate("sai-steps", (2040, 2049), [1]))[0]["extrapolated"].any()


def test_too_little_weather_shows_in_spread_ranks_and_variability(quickly, runs):
    result = own(quickly(runs.isel(time=slice(180)), members=8, loudness=0.5)[0]).sel(variable="tas")
    assert result["spread_skill"] == pytest.approx(0.5 * (1.125 / (1 + 0.25 / 8)) ** 0.5, abs=0.02)
    assert result["rank_histogram"][[0, -1]].min() > 2 * result["rank_histogram"][4]
    assert result["monthly_sd"][1] / result["monthly_sd"][0] == pytest.approx(0.5, abs=0.03)
    assert result["crps_over_floor"] > 1.05


def test_a_bias_shows_in_the_late_map_and_tilts_the_ranks(quickly, runs):
    result = own(quickly(runs.isel(time=slice(180)), bias=1.0)[0]).sel(variable="tas")
    assert result["late_rmse"] == pytest.approx(1, abs=0.12)
    assert (np.diff(result["rank_histogram"]) < 0).all()


def test_a_run_that_diverges_is_not_averaged_away(quickly, runs):
    result, notices = quickly(runs.isel(time=slice(24)), bias=np.inf)
    assert "does not stay finite" in notices
    assert not np.isfinite(overall(result)["mae"].sel(predictor="linear", variable="tas")).any()


def test_trained_years_are_left_out_whatever_the_run_is_called(quickly, simulate):
    renamed = simulate("high", (2015, 2089), [0]).assign_coords(
        simulation=["new"], member=("simulation", ["x"])
    )
    result, notices = quickly(renamed)
    assert result["years"].item() == "2080–2089" and result.attrs["held_out"] == "yes"
    assert "new is left out for 2015–2079" in notices
    assert own(result)["months"].sel(mode="free") == 120


def test_a_trained_member_serves_the_noise_floor_and_nothing_else(quickly, simulate):
    both = simulate("high", (2015, 2079), [0, 1])
    together, notices = quickly(both)
    alone = quickly(both.isel(simulation=[1]))[0]
    for name in ("mae", "crps", "monthly_sd", "late_rmse"):
        xr.testing.assert_equal(own(together)[name], own(alone)[name])
    floor = together["crps"].sel(predictor="noise_floor", variable="TSA")
    assert floor.item() == pytest.approx(area_mean(abs(both["TSA"].diff("simulation"))) / 2, rel=1e-4)
    np.testing.assert_allclose(own(together)["crps_over_floor"], 1, atol=0.04)
    assert "noise floor" not in notices


def test_a_training_run_alone_is_not_passed_as_held_out(quickly, simulate):
    result, notices = quickly(simulate("high", (2015, 2019), [0]))
    assert result.attrs["held_out"] == "no" and "not held-out" in notices


def test_a_copy_of_a_run_is_no_second_member(quickly, runs, join):
    one = runs.isel(simulation=[0], time=slice(60))
    result, notices = quickly(join(one, one.assign_coords(simulation=["copy"])))
    assert "repeats another run" in notices and "no noise floor" in notices
    assert own(result)["crps_over_floor"].isnull().all() and result["real_members"] == 1


def test_runs_on_a_finer_grid_are_regridded_and_said_to_be(quickly, forcing):
    finer = (
        SyntheticEarth(regular_grid(22, 36), cooling=None).simulate(forcing, "high", (2020, 2022), [1]).runs
    )
    result, notices = quickly(finer)
    assert "792 cells, and are regridded to the emulator's 198" in notices
    assert own(result)["annual_mean"].sel(source="real", index="tas")[0].mean() == pytest.approx(
        area_mean(finer["tas"].astype(float)), abs=1e-3
    )


def test_a_lone_run_still_has_its_variability_compared(quickly, runs):
    result = own(quickly(runs.isel(simulation=[0], time=slice(360)), loudness=0.7)[0]).sel(variable="tas")
    assert result["variability_from"] == "years"
    assert result["monthly_sd"][1] / result["monthly_sd"][0] == pytest.approx(0.7, abs=0.04)


def test_runs_of_unequal_length_with_a_gap_and_two_scenarios(quickly, simulate, join):
    long, short = simulate("high", (2020, 2049), [1]), simulate("high", (2025, 2036), [2])
    long = long.where(long["year"] != 2040)
    result, notices = quickly(join(long, short, simulate("overshoot", (2060, 2064), [1])), members=6)
    high = own(result)
    assert high["years"] == "2020–2039, 2041–2049" and "12 of its 29 years" in notices
    assert high["months"].values.tolist() == [12 * 41 - 3, 12 * 41]
    np.testing.assert_allclose(high["crps_over_floor"][:3], 1, atol=0.04)
    pooled, apart = (one.sel(predictor="linear", mode="free") for one in (overall(result), result))
    np.testing.assert_allclose(pooled["mae"], (41 * apart["mae"][0] + 5 * apart["mae"][1]) / 46)
    np.testing.assert_allclose(pooled["max_ae"], apart["max_ae"].max("scenario"))
    np.testing.assert_allclose(pooled["crps_over_floor"], high["crps_over_floor"])


def test_each_member_is_predicted_from_its_own_forcing(quickly, simulate, forcing, join):
    tables = [
        forcing[forcing["scenario"] == name].assign(scenario="feedback", member=member)
        for name, member in (("sai-steps", "r2"), ("sai-ramp", "r3"))
    ]
    members = [
        simulate("feedback", (2030, last), [number], table.drop(columns="member"))
        for table, number, last in zip(tables, (1, 2), (2034, 2044), strict=True)
    ]
    table = pd.concat(tables)
    together, notices = quickly(join(*members), table)
    first, second = (own(quickly(one, table)[0])["mae"].sel(mode="free") for one in members)
    np.testing.assert_allclose(own(together)["mae"].sel(mode="free"), (first + 3 * second) / 4, rtol=1e-4)
    assert "differ in their forcing" in notices


def test_the_seed_alone_fixes_the_result_however_the_runs_are_read(quickly, runs, monkeypatch):
    part = runs.isel(time=slice(60))
    first = quickly(part)[0]
    assert not first["crps"].equals(quickly(part, seed=1)[0]["crps"])
    monkeypatch.setattr(reading, "_KEPT_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 700_000)
    xr.testing.assert_identical(first, quickly(part.chunk(time=7))[0])


def test_memory_does_not_grow_with_the_years(quickly, runs, monkeypatch):
    monkeypatch.setattr(reading, "_KEPT_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 700_000)
    peaks = []
    for months in (48, 360):
        tracemalloc.start()
        quickly(runs.isel(time=slice(months)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * runs.nbytes


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda runs: runs.drop_vars("pr"), "no pr through time"),
        (lambda runs: prepare(runs, annual=True), "are annual means"),
        (
            lambda runs: runs.assign(
                tas=(runs["tas"] - runs["tas"].mean("time")).assign_attrs(units="K", anomaly="2030:2031")
            ),
            "`anomaly` 2030:2031",
        ),
        (lambda runs: runs.assign(pr=runs["pr"].assign_attrs(units="m/s")), "pr is in 'm/s'"),
        (
            lambda runs: runs.assign_coords(model=("simulation", list("ABBBBBBB"))),
            "runs of one climate model",
        ),
        (lambda runs: runs.assign_coords(scenario=("simulation", ["x"] * 8)), "no scenario 'x'"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(quickly, runs, spoil, message):
    with pytest.raises(InputError, match=message):
        quickly(spoil(runs.isel(time=slice(24))))


@pytest.mark.parametrize("members", [1, 10**6])
def test_the_number_of_members_has_limits(quickly, runs, members):
    with pytest.raises(InputError, match="2 to 1000 members"):
        quickly(runs, members=members)
