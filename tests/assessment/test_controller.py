import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climsignal import assess
from climsignal.assessment.control import (
    FeedbackLoop,
    Scheduled,
    StepResponse,
    draw_settings,
    feasible_depth,
    feasible_rates,
    settings_at,
)
from climsignal.assessment.study.intervention import DEPTH_PROFILES, METRICS, Controller, InjectionSchedule


def test_a_schedule_ramps_pauses_and_phases_out():
    schedule = InjectionSchedule(
        start=2, ramp_years=4, pause=7, pause_years=2, stop=10, phase_out_years=3, depth=0.4
    )
    deployment = Scheduled(schedule, draw_settings(schedule, [0], 0))
    depths = [10 * deployment.injection(year)[0, 0] for year in range(15)]
    assert depths == pytest.approx([0, 0, 1, 2, 3, 4, 4, 0, 0, 4, 3, 2, 1, 0, 0])


def test_sampled_settings_are_even_independent_and_fixed_by_the_member():
    schedule = InjectionSchedule(start=2030, stop={"between": (2060, 2063)}, depth={"between": (0.1, 0.3)})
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
    aerosol = feasible_depth(needed, response, [0, 1, 2], most=3)
    assert (aerosol @ DEPTH_PROFILES).min() >= -1e-9
    np.testing.assert_allclose(aerosol @ response[0], needed[:, 0].clip(max=0), atol=1e-9)


@given(st.integers(0, 10**6))
def test_rates_are_never_negative_and_meet_the_mean_first(seed):
    response = -0.1 * np.array([[1, 0.9, 0.9, 1], [-0.2, -0.1, 0.1, 0.2], [0.05, -0.05, -0.05, 0.05]])
    random = np.random.default_rng(seed)
    needed = random.standard_normal((20, 3)) * [1, 0.2, 0.2]
    rates = feasible_rates(needed, response, [0, 1, 2])
    assert rates.min() >= 0
    np.testing.assert_allclose(rates @ response[0], needed[:, 0].clip(max=0), atol=2e-3)
    reachable = random.uniform(1, 5, (20, 4)) @ response.T
    np.testing.assert_allclose(
        feasible_rates(reachable, response, [0, 1, 2]) @ response.T, reachable, atol=0.02
    )


@pytest.mark.parametrize("most_rate", [60, 10])
def test_the_controller_finds_the_rate_of_a_climate_that_saturates(most_rate):
    """Warming of 0.03 K a year, against cooling of 0.25 Q^0.6 K that takes five years to come."""

    def step(cooling, rates):
        return cooling + (0.25 * rates.sum(axis=1) ** 0.6 - cooling) / 5

    def metrics_under(rates):
        cooling = [np.zeros(len(rates))]
        for _ in range(70):
            cooling.append(step(cooling[-1], rates))
        return (0.03 * np.arange(70) - np.transpose(cooling[1:]))[..., None] * [1, 0, 0]

    controller = Controller(start=10, latitudes={"30S": 3, "30N": 1}, most_rate=most_rate)
    model = StepResponse.measure(controller, metrics_under)
    loop, cooling = (
        FeedbackLoop(
            controller,
            settings_at(controller, [0]),
            model,
            metrics_under(np.zeros((1, 2))),
            np.zeros((1, 1, 3)),
            0,
        ),
        0,
    )
    for year in range(70):
        rates = loop.wanted(year)
        cooling = step(cooling, rates)
        loop.observe(year, rates, np.outer(0.03 * year - cooling, [1, 0, 0]))
    needed = (0.03 * (69 + 4) / 0.25) ** (1 / 0.6)
    assert rates[0] == pytest.approx(min(needed, most_rate) * np.array([0.75, 0.25]), rel=0.03)


@pytest.mark.parametrize("efficacy", [0.4, 2.5])
def test_the_controller_keeps_up_with_fast_warming_whatever_the_efficacy(efficacy):
    """Warming of 0.04 K a year. It plans on 0.15 K for each Tg a year, which takes five years to come."""
    years = np.arange(70)

    def metrics_under(rates):
        return (0.04 * years - 0.15 * rates * (1 - 0.8 ** (years + 1)))[..., None] * [1, 0, 0]

    controller = Controller(start=1, latitudes="0N")
    model, unchecked = StepResponse.measure(controller, metrics_under), metrics_under(np.zeros((1, 1)))
    loop = FeedbackLoop(controller, settings_at(controller, [0]), model, unchecked, np.zeros((1, 1, 3)), 0)
    cooling = 0
    for year in years:
        rates = loop.wanted(year)
        cooling += (efficacy * 0.15 * rates.item() - cooling) / 5
        loop.observe(year, rates, unchecked[:, year] - [cooling, 0, 0])
    assert cooling == pytest.approx(0.04 * years[-1], abs=0.05)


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
