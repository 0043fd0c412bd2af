"""Altitude, season and latitude, against UKESM1's runs and what the literature agrees on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import injection
from climsignal import Emulator, InputError
from climsignal.emulator.builtin.coefficients import ALTITUDE_RUNS, last_year
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS, relative_sunlight
from climsignal.emulator.drivers.injection import LATITUDES, SITES, three_model_stage, to_sources


@pytest.fixture(scope="module")
def sai():
    return Emulator.load("builtin:sai")


def table(**columns):
    return pd.DataFrame({"scenario": "ssp245", "year": range(2035, 2040), **columns})


def test_a_left_out_run_has_its_depth(shared_data):
    errors = injection.altitudes()
    assert errors["emulator"] < 0.15 < errors["nearest latitude"]


def test_the_stage_follows_the_runs_in_depth_and_in_forcing(shared_data):
    """Up to one factor each, since the stage is the mean of three models."""
    runs = pd.read_csv(shared_data / ALTITUDE_RUNS)
    depth, effective = np.transpose([last_year(three_model_stage(), run) for _, run in runs.iterrows()])
    assert np.log(depth / runs["aod"]).std() < 0.1
    assert np.log(-effective / runs["clear_sky_surface_sunlight_wm2"]).std() < 0.15


@given(st.floats(30, 90), st.floats(12.3, 22))
def test_a_low_injection_keeps_its_mass_and_latitude(latitude, altitude):
    shares = to_sources([f"injection_{latitude:f}s_{altitude:f}km"])[0]
    assert shares.min() >= 0 and shares.sum() == pytest.approx(1)
    assert shares @ LATITUDES == pytest.approx(-latitude, abs=1e-5)


def test_sunlight_has_the_polar_night_and_the_midnight_sun():
    sunlight = relative_sunlight()
    assert not sunlight[[10, 11, 0], -1].any() and not sunlight[4:7, 0].any()
    # At the pole, the solstice has π times the annual mean.
    assert sunlight[5, -1] == pytest.approx(np.pi, rel=0.02)
    assert np.ptp(sunlight[:, np.abs(BANDS) < 5]) < 0.15


def test_spring_cools_over_twice_as_much_as_autumn(sai):
    cooling = injection.seasons(sai)
    assert (cooling["MAM"] > 2 * cooling["SON"]).all() and (cooling["SON"] > 0).all()


def test_polar_injection_cools_the_arctic_most(sai):
    assert (injection.arctic_cooling(sai).diff(axis=1).iloc[:, 1:] > 0).all(axis=None)


def test_lower_and_more_polar_aerosol_is_gone_sooner(sai):
    def left(column):
        depth = sai.optical_depth(table(**{column: [12, 0, 0, 0, 0]}), "ssp245", (2035, 2036))
        monthly = (depth.values @ BAND_WEIGHTS).mean(0)
        return monthly[17] / monthly[11]

    assert left("injection_60N_13km") < 0.3 * left("injection_60N") < 0.3 * left("injection_15N")


def test_a_pulse_changes_nothing_before_it():
    stage, rates = three_model_stage(), np.zeros((24, 1))
    rates[17] = 120
    depth = stage.effective_depth(stage.burden(rates @ to_sources(["injection_60n"])))[:, 0]
    assert not depth[:17].any() and depth[17] > 0.05


def test_sulphur_that_is_rained_out_does_not_crowd_another_injection(sai):
    alone, beside = (
        sai.optical_depth(table(injection_30S=12, injection_30N_12p3km=rate), "ssp245", (2039, 2039))
        for rate in (0, 12)
    )
    np.testing.assert_allclose(beside.sel(lat=-42.5), alone.sel(lat=-42.5), rtol=0.01)


def test_stepping_a_season_and_altitude_equals_tabling_them(sai):
    one, spring = sai.select("UKESM1-0-LL"), 48.0 * np.isin(np.arange(1, 13), (3, 4, 5))
    monthly = table().merge(pd.DataFrame({"month": range(1, 13), "Injection 55°N 13.5 km": spring}), "cross")
    state = one.start(None, "ssp245", 2035, members=1)
    stepped = [one.step_expected(state, {"injection_55N_13.5km": spring[None]})["tas"][0] for _ in range(5)]
    tabled = one.forced_response(monthly, "ssp245", (2035, 2039))["tas"].values[0, ..., 0]
    np.testing.assert_allclose(np.concatenate(stepped), tabled, atol=1e-3)
    assert state.extrapolated[0].all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"injection_60N_11km": 5}, "12.3 to 22 km, not at 11"),
        ({"injection_60N_13000km": 5}, "not at 13000"),
        ({"injection_15N_16km": 5}, "Within 30° of the equator"),
        ({"injection_15N": 1, "injection_60N_13000m": 5}, "injection_60N_13km"),
        ({"injection_60N": 5, "altitude_km": 13}, "would be ignored"),
        ({"injection_60N": 5, "season": 1}, "would be ignored"),
    ],
)
def test_an_altitude_that_nothing_is_known_of_is_refused(sai, columns, message):
    with pytest.raises(InputError, match=message):
        sai.forced_response(table(**columns), "ssp245", (2035, 2036))


def test_a_model_saved_without_altitudes_refuses_them():
    with pytest.raises(InputError, match="Fit it again"):
        to_sources(["injection_60n_13km"], len(SITES))
