import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climsignal import assess
from climsignal.assessment.pathways.injection import FixedSchedule, Injection, feasible_aerosol
from climsignal.assessment.pathways.timing import draw_settings
from climsignal.assessment.study.intervention import DEPTH_PROFILES, METRICS, Schedule


def test_a_schedule_ramps_pauses_and_phases_out():
    schedule = Schedule(start=2, ramp_years=4, pause=7, pause_years=2, stop=10, phase_out_years=3, depth=0.4)
    settings = draw_settings(schedule, [0], 0)
    injection = Injection(FixedSchedule(settings), settings)
    depths = [10 * injection.aerosol(year)[0, 0] for year in range(15)]
    assert depths == pytest.approx([0, 0, 1, 2, 3, 4, 4, 0, 0, 4, 3, 2, 1, 0, 0])


def test_sampled_settings_are_even_independent_and_fixed_by_the_member():
    schedule = Schedule(start=2030, stop={"between": (2060, 2063)}, depth={"between": (0.1, 0.3)})
    drawn = draw_settings(schedule, range(2000), 5)
    years, counts = np.unique(drawn["stop"], return_counts=True)
    assert list(years) == [2060, 2061, 2062, 2063]
    assert counts.min() > 440
    assert abs(np.corrcoef(drawn["stop"], drawn["depth"])[0, 1]) < 0.06
    assert draw_settings(schedule, [1234], 5)["depth"][0] == drawn["depth"][1234]


@given(st.integers(0, 10**6))
def test_aerosol_is_never_negative_and_meets_the_mean_first(seed):
    random = np.random.default_rng(seed)
    response = np.diag([-4.0, -1, -0.6]) + 0.1 * random.standard_normal((3, 3))
    needed = random.standard_normal((50, 3))
    aerosol = feasible_aerosol(needed, response, [0, 1, 2], most=3)
    assert (aerosol @ DEPTH_PROFILES).min() >= -1e-9
    np.testing.assert_allclose(aerosol @ response[0], needed[:, 0].clip(max=0), atol=1e-9)


@pytest.fixture(scope="module")
def controlled(study, earth, forcing):
    pathways = [
        {"controller": {"start": 2030, "warming": 0.3}},
        {"controller": {"start": 2030, "hold": list(METRICS)}},
        {"controller": {"start": 2030, "stop": {"between": [2060, 2070]}}},
    ]
    tables = study({}, *pathways, years=[2015, 2084], members=60)
    return assess(tables, {"model": earth, "forcing": forcing})


def test_the_controller_holds_the_ensemble_mean_within_a_tenth_of_a_kelvin(controlled):
    misses = controlled["control_miss"].sel(
        metric="global_mean", pathway=["p1", "p2", "p3"], year=slice(2045, 2060)
    )
    assert abs(misses).max(skipna=False) < 0.1
    assert controlled["warming"].sel(pathway=["p1", "p2"]).values == pytest.approx([0.3, 0], abs=0.05)
    assert controlled["warming"].sel(pathway="p0") > 1.5


def test_gradients_are_held_only_when_asked(controlled):
    late = abs(controlled["temperature"].sel(quantile=0.5, year=slice(2065, None)).mean("year"))
    for metric in METRICS[1:]:
        assert late.sel(metric=metric, pathway="p2") < 0.3 * late.sel(metric=metric, pathway="p1")
    assert not controlled["aerosol"].sel(pathway="p1", column=["aod_north_south", "aod_equator_pole"]).any()


def test_each_member_gets_aerosol_of_its_own_until_its_own_stop(controlled):
    depth = controlled["aerosol"].sel(pathway="p3", column="aod")
    assert np.ptp(depth.sel(year=2050).values) > 0.005
    assert depth.sel(year=2065, quantile=0.05) == 0 < depth.sel(year=2065, quantile=0.95)
    assert not depth.sel(year=slice(2070, None)).any()
    assert not depth.sel(year=slice(None, 2029)).any()


def test_a_stop_warms_faster_than_the_reference_ever_does(controlled):
    stopped = controlled.sel(pathway="p3")
    assert stopped["rate_after_stop"].min() > stopped["reference_rate_after_stop"].max()
    assert controlled["rate_after_stop"].sel(pathway="p2").isnull().all()
