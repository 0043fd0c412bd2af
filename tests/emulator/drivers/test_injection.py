import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import injection
from climsignal import Emulator, InputError, open_ensemble, read_forcing
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS, SHAPES, TO_SHAPES
from climsignal.emulator.drivers.injection import (
    LATITUDES,
    SITES,
    AerosolStage,
    three_model_stage,
    to_sources,
)


@pytest.fixture(scope="module")
def rates(shared_data):
    return read_forcing(shared_data / "sai/runs/injection.csv")


@pytest.fixture(scope="module")
def giss(shared_data):
    return open_ensemble(shared_data / "sai/runs/giss-modal_steps_zonal.nc").load()


@pytest.fixture(scope="module")
def zonal(giss, rates):
    return Emulator().fit(giss, rates)


def injecting(rates, **columns):
    table = rates[rates["scenario"] == "ssp245"].filter(regex="^(?!inj)")
    return table.assign(**{name: rate * (table["year"] >= 2035) for name, rate in columns.items()})


@given(st.floats(-90, 90))
def test_an_injection_keeps_its_mass_and_latitude(latitude):
    shares = to_sources([f"injection_{abs(latitude):f}{'S' if latitude < 0 else 'N'}"])[0]
    assert shares.sum() == pytest.approx(1) and shares @ LATITUDES == pytest.approx(latitude, abs=1e-5)


@pytest.mark.parametrize(
    "column", ["injection", "injection_30", "injection_100n", "injection_north", "so2_15n"]
)
def test_an_injection_without_a_latitude_is_refused(zonal, rates, column):
    with pytest.raises(InputError, match="names no latitude"):
        zonal.run(injecting(rates, **{column: 5}), "ssp245", (2035, 2036))


def test_units_in_a_heading_and_a_column_of_totals_change_nothing(zonal, rates):
    tables = [{"injection_15N": 5}, {"Injection 15°N (Tg/yr)": 5, "injection_total": 5}]
    xr.testing.assert_equal(
        *(zonal.forced_response(injecting(rates, **one), "ssp245", (2036, 2036)) for one in tables)
    )


def test_an_injection_and_its_depth_are_not_both_counted_but_an_eruption_is(zonal, giss, rates):
    both = injecting(rates, injection_15N=12, aod=0.15)
    with pytest.raises(InputError, match="count twice"):
        zonal.run(both, "ssp245", (2035, 2036))
    with pytest.raises(InputError, match="count twice"):
        Emulator().fit(giss, rates.assign(aod=rates["injection_0n"] / 80))
    depths = [
        zonal.optical_depth(both.assign(aod=size * (both["year"] == 2040)), "ssp245", (2040, 2040))
        for size in (0, 0.1)
    ]
    np.testing.assert_allclose(depths[1] - depths[0], 0.1)


@pytest.mark.parametrize("columns", [{"injection_15N": 12}, {"aod": 0.15}])
def test_a_table_that_starts_with_its_aerosol_has_none_before(zonal, rates, columns):
    table = injecting(rates, **columns).assign(scenario="mine")
    table = table.assign(**{name: table[name] * (table["year"] >= 2040) for name in columns})
    xr.testing.assert_allclose(
        *(zonal.forced_response(one, "mine", (2040, 2041)) for one in (table, table.query("year >= 2040"))),
        atol=1e-3,
    )


def test_global_mean_depth_does_not_flatten_the_stage(giss, rates):
    means = giss[["tas", "aod"]].weighted(giss["area"]).mean(["lat", "lon"], keep_attrs=True)
    depth = Emulator().fit(means, rates).optical_depth(rates, "inj30N", (2037, 2044)).mean(["model", "time"])
    assert depth.sel(lat=42.5) > 5 * depth.sel(lat=-42.5)
    real = means["aod"].sel(time=slice("2037", "2044")).mean("time").set_index(simulation="scenario")
    added = float(real.sel(simulation="inj30N") - real.sel(simulation="ssp245"))
    assert depth.values @ BAND_WEIGHTS == pytest.approx(added, rel=0.05)


def test_a_table_without_an_agent_is_told_how_to_do_without(zonal, rates):
    with pytest.raises(InputError, match=r"no column erf_aerosol_wm2.*inputs.*erf_total_wm2"):
        zonal.run(rates.drop(columns="erf_aerosol_wm2"), "ssp245", (2035, 2036))


def test_the_first_three_shapes_are_the_legendre_coefficients():
    sine = np.sin(np.radians(BANDS))
    np.testing.assert_allclose(
        (0.2 + 0.1 * sine - 0.05 * (3 * sine**2 - 1) / 2) @ TO_SHAPES, [0.2, 0.1, -0.05, 0, 0], atol=1e-12
    )


def test_the_stage_recovers_a_planted_lifetime_and_exponent():
    prior, random = three_model_stage(len(SITES)), np.random.default_rng(0)
    truth = AerosolStage(1.4 * prior.kernel, lifetime=1.0, exponent=0.55)
    rates = [np.outer(random.uniform(0, 30, 30).repeat(12), site == SITES) for site in (-30, 15)]
    depths = [truth.zonal_depth(truth.burden(one)) for one in rates]
    found = AerosolStage.fit(rates, [d + 0.005 * random.standard_normal(d.shape) for d in depths], prior)
    assert (found.lifetime, found.exponent) == (1.0, 0.55)
    np.testing.assert_allclose(found.zonal_depth(found.burden(rates[1])), depths[1], atol=0.01)


@pytest.mark.parametrize("scenario", ["inj30S", "inj0N"])
def test_the_stage_gives_the_real_depth_above_the_background(zonal, giss, rates, scenario):
    late = giss["aod"].sel(time=slice("2037", "2044")).mean(["time", "lon"]).set_index(simulation="scenario")
    real = np.interp(BANDS, giss["lat"], late.sel(simulation=scenario) - late.sel(simulation="ssp245"))
    ours = zonal.optical_depth(rates, scenario, (2037, 2044)).mean(["model", "time"]).values
    for depth, most in [(ours, 0.05), (ours @ TO_SHAPES @ SHAPES, 0.2)]:
        assert np.sqrt((depth - real) ** 2 @ BAND_WEIGHTS / (real**2 @ BAND_WEIGHTS)) < most


def test_each_further_teragram_cools_less(zonal, rates):
    ends = [
        zonal.forced_response(injecting(rates, injection_15N=q), "ssp245", (2060, 2060)) for q in (0, 10, 20)
    ]
    steps = np.diff([end["tas"].weighted(end["area"]).mean() for end in ends])
    assert steps[0] < steps[1] < 0


def test_stepping_an_injection_equals_tabling_it(zonal, rates):
    tabled = zonal.forced_response(injecting(rates, injection_20N=5, injection_30S=4), "ssp245", (2035, 2038))
    state = zonal.start(injecting(rates), "ssp245", 2035, members=2)
    stepped = [
        zonal.step_expected(state, {"injection_20N": [5, 0], "injection_30S": 4})["tas"] for _ in range(4)
    ]
    np.testing.assert_allclose(np.concatenate(stepped, 1)[0], tabled["tas"].values[0, ..., 0], atol=1e-3)
    assert stepped[-1][1].mean() > stepped[-1][0].mean() + 0.1


@pytest.mark.parametrize(
    ("columns", "marked"),
    [
        ({"injection_15N": 12}, False),
        ({"injection_45N": 3}, True),
        ({"injection_15N": 8, "injection_15S": 8}, True),
    ],
)
def test_a_latitude_or_rate_beyond_training_is_marked(zonal, rates, columns, marked):
    run = zonal.run(injecting(rates, **columns), "ssp245", (2034, 2035))
    assert run["extrapolated"].values[0, [0, -1]].tolist() == [False, marked]


@pytest.mark.parametrize("rate", [-5, 12e6])
def test_an_impossible_rate_is_refused(zonal, rates, rate):
    with pytest.raises(InputError, match="Tg SO₂ a year"):
        zonal.run(injecting(rates, injection_15N=rate), "ssp245", (2035, 2036))


def test_an_emulator_of_depth_takes_teragrams_says_so_and_is_less_sure(shared_data, caplog):
    table = read_forcing(shared_data / "sai/runs/depth.csv")
    emulator = Emulator(variables="tas").fit(shared_data / "sai/runs/glens_global.nc", table)
    control = table[table["scenario"] == "rcp85"]
    in_tg = control.assign(
        injection_30N=6.0 * (control["year"] >= 2020), injection_30S=6.0 * (control["year"] >= 2020)
    )
    depth = emulator.optical_depth(in_tg, "rcp85", (1850, 2050)).values[0] @ TO_SHAPES
    months = pd.DataFrame(
        depth, columns=["aod", "aod_north_south", "aod_equator_pole", "aod_equator", "aod_tropics"]
    )
    as_depth = months.assign(year=1850 + months.index // 12, month=1 + months.index % 12).merge(
        control.filter(regex="^(?!aod)")
    )
    assert "aerosol stage that was fitted to CESM2" in caplog.text
    ours, direct = (emulator.forced_response(one, "rcp85", (2050, 2050)) for one in (in_tg, as_depth))
    np.testing.assert_allclose(ours["tas"], direct["tas"], atol=1e-3)
    assert ours["tas_error"] > 1.2 * direct["tas_error"]


def test_an_emulator_that_saw_no_aerosol_refuses_an_injection(giss, rates):
    emulator = Emulator(variables="tas").fit(giss.isel(simulation=[0]), rates)
    with pytest.raises(InputError, match=r"injection_30n.*builtin:sai"):
        emulator.run(rates, "inj30N", (2035, 2040))


@pytest.mark.usefixtures("shared_data")
class TestLeftOutRealRuns:
    def test_strategies(self):
        biases = np.sqrt((injection.strategies() ** 2).mean())
        assert biases["others"] <= 0.10 and biases["steps"] <= 0.25

    def test_an_abrupt_start(self):
        assert injection.abrupt_start()["rmse"] <= 0.60

    def test_zonal_steps(self):
        assert np.mean([injection.zonal_steps(model)["emulator"] for model in injection.MODELS]) <= 0.25

    @pytest.mark.parametrize("model", injection.MODELS[1:])
    def test_rain_moves_to_the_other_hemisphere(self, model):
        shifts = injection.tropical_rain(model, ("inj30S", "inj15N"))
        assert (np.sign(shifts["emulated"]) == [1, -1]).all() and (
            shifts["emulated"] / shifts["real"]
        ).between(0.5, 2).all()

    def test_the_arctic_winters_of_arise(self):
        replay = injection.arise(injection.ukesm_without_arise(), 200).loc["arise"]
        winters = replay.loc["north of 67.5", "DJF"]
        assert winters["emulated"] + winters["half-width"] > 2.64 and winters["half-width"] < 1.3
        assert replay["inside"].mean() >= 0.9
