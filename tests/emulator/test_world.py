"""`builtin:world` against assessed and observed values. Its left-out scores are in benchmarks/world.py."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import world as benchmark
from climsignal import Emulator, InputError, prepare
from climsignal.data.countries import country_shares
from climsignal.emulator.builtin.world_patterns import population_weights
from climsignal.emulator.store import BUILTIN_FOLDER


@pytest.fixture(scope="module")
def world():
    return Emulator.load("builtin:world", "cpu")


def global_mean(field):
    return field.weighted(field["area"]).mean(["lat", "lon", "time"])


def injected(**rates):
    years = pd.DataFrame({"scenario": "ssp245-sai", "year": range(2015, 2101)})
    return years.assign(
        **{f"injection_{site}": rate * (years["year"] >= 2035) for site, rate in rates.items()}
    )


def test_it_is_small():
    assert sum(path.stat().st_size for path in (BUILTIN_FOLDER / "world").iterdir()) < 9.9e6


def test_its_warming_is_the_assessed_one(world, shared_data):
    misfit, recent = benchmark.warming(world)
    assert misfit["Q50"].abs().max() < 0.1 and misfit.abs().max(axis=None) < 0.2
    assert recent[1] == pytest.approx(1.24, abs=0.1)


def test_a_few_members_fields_span_that_warming(world):
    early, late = (
        global_mean(world.run(None, "ssp245", (y, y), 60, paired=True)["tas"]) for y in (1875, 2090)
    )
    assert np.quantile(late - early, [0.05, 0.5, 0.95]) == pytest.approx([2.1, 2.7, 3.5], abs=0.25)


def test_its_present_climate_is_the_observed_one(world, shared_data):
    observed = xr.load_dataset(shared_data / "world/countries_monthly.nc").sel(time=slice("1991", None))
    observed = (
        observed.groupby("time.month").mean().reindex(country=country_shares(world.cells)["code"].values)
    )
    present, weights = (
        world.forced_response(None, "ssp245", (2005, 2005)),
        population_weights(shared_data, world.cells),
    )
    tas, pr = (world.cells.stack(present[name])[0] @ weights.T for name in ("tas", "pr"))
    real_tas, real_pr = (observed[name].transpose("month", "country").values for name in ("tas", "pr"))
    assert np.nanmedian(np.abs(tas - 273.15 - real_tas)) < 1
    assert pd.Series(pr.ravel()).corr(pd.Series(real_pr.ravel())) > 0.9


def test_its_variability_by_country_is_near_the_observed(world, shared_data):
    shares = benchmark.variability(world, (1985, 2019), members=6)["within 1.5"]
    assert shares["tas"].min() >= 0.8 and shares["pr"].min() >= 0.7


def test_its_intervals_hold_real_responses_to_injection(world, shared_data):
    """Not left out here, as it is in the benchmark."""
    scores = benchmark.injection(world, members=40, leave_out=False)
    assert (scores["rmse"] < scores["rmse of a uniform change"]).all()
    assert scores.filter(like="inside").min(axis=None) >= 0.8


def test_the_forced_response_and_its_error_are_the_members_mean_and_spread(world):
    table = injected(**{"30n": 10})
    stated = world.forced_response(table, "ssp245-sai", (2080, 2080)).squeeze("simulation")
    drawn = world.step_expected(world.start(table, "ssp245-sai", 2080, 400, seed=1))
    for name, values in drawn.items():
        mean, error = (stated[key].values.reshape(12, -1) for key in (name, f"{name}_error"))
        assert np.sqrt(np.mean(((values.mean(0) - mean) / error) ** 2)) < 0.1, name
        assert np.median(values.std(0) / error) == pytest.approx(1, abs=0.07), name


def test_members_vary_about_their_own_response_and_rain_is_never_negative(world):
    drawn, forced = (
        step(world.start(None, "ssp585", 2290, 8), years=10) for step in (world.step, world.step_expected)
    )
    weights = world.layout.weights[0]
    assert drawn["pr"].min() >= 0 and np.isfinite(drawn["tas"]).all()
    assert (drawn["pr"] @ weights).mean(1) == pytest.approx((forced["pr"] @ weights).mean(1), rel=0.005)
    assert (drawn["tas"] @ weights).mean(1) == pytest.approx((forced["tas"] @ weights).mean(1), abs=0.25)
    assert (forced["tas"] @ weights).mean(1).std() > 0.5


def test_an_injection_cools_its_own_hemisphere_and_leaves_less_rain(world):
    def response(table, scenario, year):
        return world.forced_response(table, scenario, (year, year))

    control, cooled = response(None, "ssp245", 2070), response(injected(**{"30n": 8}), "ssp245-sai", 2070)
    change = (cooled["tas"] - control["tas"].values).mean(["simulation", "time", "lon"])
    assert change.sel(lat=slice(20, 60)).mean() < 2 * change.sel(lat=slice(-60, -20)).mean() < 0
    earlier = response(None, "ssp245", 2020)
    (cooling, drying), (warming, wetting) = (
        [global_mean(one[name]).item() - global_mean(control[name]).item() for name in ("tas", "pr")]
        for one in (cooled, earlier)
    )
    assert 0.5 < -cooling < 2 and 0.003 < (drying / cooling - wetting / warming) / 2.7 < 0.02


@settings(max_examples=4)
@given(number=st.integers(0, 4), seed=st.integers(0, 1000), variable=st.sampled_from(["tas", "pr"]))
def test_a_member_depends_on_its_seed_and_number_alone(world, number, seed, variable):
    table, cells = injected(**{"15s": 5}), [0, 1700, 3000]
    whole = world.run(table, "ssp245-sai", (2050, 2051), 5, seed, paired=True)[variable].values[number]
    part = world.subset(variable, cells)
    alone = part.step(part.start(table, "ssp245-sai", 2050, [number], seed, paired=True), years=2)[variable][
        0
    ]
    np.testing.assert_allclose(alone, whole.reshape(24, -1)[:, cells], atol=1e-3, rtol=1e-4)


def test_it_follows_a_level_or_each_member_of_a_warming_table(world):
    def warming(forcing, year, members):
        return world.step_expected(world.start(forcing, "fair", year, members))["tas"].mean(1) @ weights

    weights, years = world.layout.weights[0], np.arange(1850, 2101)
    rise = np.interp(years, [1900, 2020, 2090], [0, 1.2, 2])
    table = pd.concat(
        pd.DataFrame({"scenario": "fair", "member": f"m{size}", "year": years, "gmt": size * rise})
        for size in (0.9, 1.1)
    )
    past = world.forced_response(None, "ssp245", (1850, 1900))["tas"]
    assert warming(0.0, 2050, 1) == pytest.approx(global_mean(past).item(), abs=0.03)
    assert warming(2.0, 2050, 3) - warming(0.0, 2050, 3) == pytest.approx(2, abs=0.01)
    assert warming(table, 2095, 2) - warming(0.0, 2095, 2) == pytest.approx([1.8, 2.2], abs=0.01)
    cooled = table.assign(injection_0n=8.0 * (table["year"] > 2035))
    assert (warming(cooled, 2095, 2) < warming(table, 2095, 2) - 0.3).all()


def test_it_saves_and_sets_out_from_a_real_state(world, tmp_path):
    world.save(tmp_path / "model")
    loaded, run = Emulator.load(tmp_path / "model", "cpu"), world.run(None, "ssp245", (2020, 2022), 1, seed=3)
    xr.testing.assert_equal(
        loaded.run(2.0, "level", (2050, 2050), 2), world.run(2.0, "level", (2050, 2050), 2)
    )
    later = loaded.run(None, "ssp245", (2022, 2022), 20, initial=run.isel(time=slice(24)))["tas"][:, 0]
    usual = world.forced_response(None, "ssp245", (2022, 2022))["tas"].values[0, 0]
    ocean = (slice(18, 30), slice(35, 55))  # The tropical Pacific remembers.
    anomalies = (later.values.mean(0) - usual)[ocean], (run["tas"].values[0, 24] - usual)[ocean]
    assert np.corrcoef(*map(np.ravel, anomalies))[0, 1] > 0.5
    with pytest.raises(InputError, match="not fitted to your runs"):
        Emulator(model="world", inputs="erf_total_wm2").fit(
            run, injected().assign(scenario="ssp245", erf_total_wm2=np.linspace(2.5, 5, 86))
        )


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (["--annual", "--regions", "countries"], {"annual": True, "regions": "countries"}),
        (
            ["--season", "DJF", "--var", "pr", "--base", "2031:2033"],
            {"season": "DJF", "variables": "pr", "base": (2031, 2033)},
        ),
    ],
)
def test_a_run_is_reduced_as_prepare_would(world, cli, tmp_path, options, steps):
    run = ["emulator", "run", "builtin:world", "--scenario", "ssp245", "--years", "2030:2034", "--members", 3]
    assert cli(*run, *options, "--out", tmp_path / "x.nc").code == 0
    found, expected = (
        xr.load_dataset(tmp_path / "x.nc"),
        prepare(world.run(None, "ssp245", (2030, 2034), 3), **steps),
    )
    assert (
        list(expected) == [name for name in found if "bnds" not in name]
        and "builtin:world" in found.attrs["emulator"]
    )
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)


def test_a_warming_level_by_country_goes_to_a_table(cli, tmp_path):
    arguments = ["--scenario", "two", "--years", "2050:2051", "--annual", "--regions", "countries"]
    assert (
        cli(
            "emulator", "run", "builtin:world", "--warming", "2K", *arguments, "--out", tmp_path / "x.csv"
        ).code
        == 0
    )
    table = pd.read_csv(tmp_path / "x.csv", comment="#")
    assert len(table) == 2 * 177 and table.query("region == 'India'")["tas"].between(296, 300).all()


def test_only_what_no_run_has_seen_is_marked(world):
    def marked(forcing, scenario, year):
        return world.run(forcing, scenario, (year, year))["extrapolated"].any()

    assert not marked(None, "ssp370", 2099) and not marked(2.0, "level", 2050)
    assert marked(None, "ssp585", 2200) and marked(8.0, "level", 2050)
    assert marked(injected(**{"0n": 60}), "ssp245-sai", 2060)


def test_a_few_members_of_a_sorted_table_span_it(world):
    years, sizes = np.arange(1850, 2101), np.linspace(0.8, 1.2, 41)
    rise = np.interp(years, [1900, 2020, 2090], [0, 1.2, 3])
    table = pd.concat(
        pd.DataFrame({"scenario": "fair", "member": f"m{s:.2f}", "year": years, "gmt": s * rise})
        for s in sizes
    )
    few, every = (world.subset("tas").run(table, "fair", (2095, 2095), count)["tas"] for count in (8, 41))
    assert global_mean(few).values.mean() == pytest.approx(global_mean(every).values.mean(), abs=0.15)
    xr.testing.assert_allclose(few, every.sel(simulation=few["simulation"]), atol=1e-3)


@pytest.mark.parametrize("site", ["0n", "15s", "30n", "60n"])
def test_more_sulphur_cools_every_world_more(world, site):
    response, driver = world.model.response.parts["response"], world.model.driver
    draws, coolings = response.draws(range(2000), 0), [0]
    for rate in (5, 20, 60):
        features = driver.features(
            world.schedule(injected(**{site: rate}), "ssp245-sai", 2060), range(2060, 2061)
        )
        coolings.append(-response.amplitudes(features.mean(2), draws).cooling.numpy().ravel())
        assert (coolings[-1] > coolings[-2]).all()
    assert np.quantile(coolings[1], 0.05) > 0.4 * coolings[1].mean()


@pytest.mark.parametrize("forcing", [None, 2.0])
def test_its_shortcut_to_means_gives_those_of_its_maps(world, forcing):
    random, years = np.random.default_rng(0), 3
    weights = random.dirichlet(np.full(len(world.cells), 0.01), 4).T
    inputs = {"injection_60n": random.uniform(0, 20, (5, 12 * years)), "injection_15s": 4.0}
    first, second = (world.start(forcing, "ssp370", 2060, 5) for _ in range(2))
    means = world.step_means(first, weights, inputs, years)
    np.testing.assert_allclose(
        means, world.step_expected(second, inputs, years=years)["tas"] @ weights, atol=2e-4
    )

    many = world.step_means(world.start(forcing, "ssp370", 2060, 400), weights, {"injection_0n": 20.0})
    mean = world.step_means(
        world.start(forcing, "ssp370", 2060), weights, {"injection_0n": 20.0}, mean_world=True
    )
    assert (np.abs(mean - many.mean(0)) < 4 * many.std(0) / 20).all()


def test_a_member_keeps_its_patterns_and_efficacy_under_a_warming_level(world):
    def cooled(forcing):
        with_aerosol, without = (
            world.step_expected(world.start(forcing, "ssp245", 2050, 3), inputs)["tas"]
            for inputs in ({"injection_15n": 20.0}, None)
        )
        return with_aerosol - without

    assert cooled(None).mean() < -0.1
    np.testing.assert_allclose(cooled(2.0), cooled(None), atol=2e-3)


def test_a_pulse_cools_it_no_sooner_than_the_three_models(world):
    sai, pulse = Emulator.load("builtin:sai", "cpu"), {"injection_15N": 15 * 12 * np.eye(12)[[5]]}

    def in_june(emulator, members):
        cooled, usual = (
            emulator.step_expected(emulator.start(None, "ssp245", 2040, members), given)["tas"][:, 5]
            for given in (pulse, None)
        )
        return (usual - cooled).mean(0).ravel() @ emulator.model.layout.weights[0]

    models = [in_june(sai.select(name), 1) for name in sai.climate_models]
    assert min(models) < in_june(world, 24) < max(models)
