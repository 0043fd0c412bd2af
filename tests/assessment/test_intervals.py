import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from climsignal.assessment.findings.intervals import Trials, chance_of_failure, compare_chances


def trials(failures, members):
    return Trials(np.where(np.arange(members) < failures, 1.0, -1.0))


@given(st.integers(1, 300), st.floats(0, 1))
def test_a_chance_has_the_exact_binomial_interval(members, share):
    failures = round(share * members)
    exact = stats.binomtest(failures, members).proportion_ci(0.9)
    found = chance_of_failure(trials(failures, members), 0.9)
    assert (found.low, found.high) == pytest.approx((exact.low, exact.high), abs=1e-9)


@pytest.mark.parametrize("twins", [False, True])
def test_ratios_stay_meaningful_at_zero_failures(twins):
    ratio, difference = compare_chances(trials(0, 100), trials(50, 100), 0.95, twins)
    assert (ratio.value, ratio.low) == (0, 0)
    assert 0.05 < ratio.high < 0.1
    assert difference.low < -0.5 < difference.high < -0.3
    inverse, _ = compare_chances(trials(50, 100), trials(0, 100), 0.95, twins)
    assert inverse.high == np.inf
    assert inverse.low == pytest.approx(1 / ratio.high, rel=0.05)
    neither, _ = compare_chances(trials(0, 100), trials(0, 100), 0.95, twins)
    assert np.isnan(neither.value)
    assert (neither.low, neither.high) == (0, np.inf)


@pytest.mark.parametrize("twins", [False, True])
def test_the_interval_of_a_ratio_covers_the_truth(twins):
    random, truth, covered = np.random.default_rng(1), stats.norm.cdf(-0.8) / 0.5, []
    for _ in range(150):
        weather, other = random.standard_normal((2, 60))
        pathway = (0.8 * weather + 0.6 * other if twins else other) - 0.8
        ratio, _ = compare_chances(Trials(pathway), Trials(weather), 0.8, twins)
        covered.append(ratio.low <= truth <= ratio.high)
    assert 0.8 <= np.mean(covered) < 0.97


def test_more_members_do_not_lessen_an_error_in_the_forced_response():
    margins = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    found = chance_of_failure(Trials(margins, np.tile([-0.5, 0.5], 500)), 0.95)
    assert (found.low, found.high) == pytest.approx(stats.norm.cdf([-0.98, 0.98]), abs=0.005)


def test_an_error_that_twins_share_cancels_in_their_difference():
    margins, shifts = np.random.default_rng(0).standard_normal(2000), np.tile([-0.5, 0.5], 12)
    shared, apart = (
        compare_chances(Trials(margins, shifts), Trials(margins, shifts), 0.95, twins)[1]
        for twins in (True, False)
    )
    assert shared.high < 0.01
    assert apart.high > 0.4
