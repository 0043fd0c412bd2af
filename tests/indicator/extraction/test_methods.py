import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter, savgol_filter

from climsignal.indicator.extraction.ensembles import ForcedRuns
from climsignal.indicator.extraction.fingerprinting import Fingerprints
from climsignal.indicator.extraction.scores import regression_on_global_mean, signal_to_noise_filter
from climsignal.indicator.inputs.runs import is_natural_only
from climsignal.indicator.series import running_line
from climsignal.stats.eof import randomised_eofs

YEARS, CELLS = np.arange(1950, 2020), 12
AREA = np.full(CELLS, 1 / CELLS)
HUMAN = np.outer(((YEARS - 1950) / 70) ** 2, np.linspace(0.5, 2, CELLS))
NATURAL = np.outer(lfilter([-0.6], [1, -0.6], np.isin(YEARS, [1963, 1982, 1991])), np.ones(CELLS))


def weather(random, runs):
    white = random.normal(0, 0.1, (runs, 90, CELLS)) + random.normal(0, 0.08, (runs, 90, 1))
    return lfilter([1], [1, -0.5], white, axis=1)[:, 20:]


def ensemble(random, response, members):
    return ForcedRuns(response + weather(random, members), np.full(members, "model"), YEARS)


@pytest.mark.parametrize("truth", [(0.7, 1.3), (0.0, 1.0)])
def test_scaling_factors_are_unbiased_and_their_intervals_and_residual_test_hold(truth):
    random, found = np.random.default_rng(0), []
    for _ in range(40):
        fingerprints = Fingerprints.fit(
            ensemble(random, HUMAN + NATURAL, 6), ensemble(random, NATURAL, 6), AREA
        )
        records = truth[0] * HUMAN + truth[1] * NATURAL + weather(random, 10)
        found += [fingerprints.scaling_factors(record) for record in records]
    best, lower, upper, p_values = (np.array(each) for each in zip(*found, strict=True))
    np.testing.assert_allclose(np.median(best, 0), truth, atol=0.07)
    covered = ((lower <= truth) & (truth <= upper)).mean(0)
    assert ((covered > 0.87) & (covered < 0.98)).all()
    assert 0.01 < (p_values < 0.05).mean() < 0.1


def test_a_record_that_varies_too_much_fails_the_residual_test_and_a_lost_signal_is_unbounded():
    random = np.random.default_rng(1)
    fingerprints = Fingerprints.fit(ensemble(random, HUMAN + NATURAL, 6), ensemble(random, NATURAL, 6), AREA)
    assert fingerprints.scaling_factors(HUMAN + 2 * weather(random, 1)[0]).residual_p_value < 0.001
    blind = Fingerprints.fit(ensemble(random, 0, 2), ensemble(random, 0, 2), AREA)
    assert np.isinf(blind.scaling_factors(weather(random, 1)[0]).upper).all()


def test_both_baselines_keep_a_pure_response_and_drop_most_noise():
    random = np.random.default_rng(2)
    record = HUMAN + weather(random, 1)[0]
    patterns = signal_to_noise_filter(ensemble(random, HUMAN, 10), AREA)
    for method in (patterns, lambda values: regression_on_global_mean(values, AREA)):
        assert (method(HUMAN) - HUMAN).std() < 0.05 * HUMAN.std()
        assert (method(record) - HUMAN).std() < 0.7 * (record - HUMAN).std()


@given(st.integers(11, 60), st.sampled_from([3, 7, 11]))
def test_the_running_line_is_savitzky_and_golays(years, window):
    np.testing.assert_allclose(
        running_line(years, window), savgol_filter(np.eye(years), window, 1, axis=0), atol=1e-12
    )


@given(st.integers(0, 1000))
def test_randomised_eofs_are_those_of_the_svd(seed):
    random = np.random.default_rng(seed)
    samples = random.normal(size=(80, 200)) * 0.7 ** np.arange(200)
    overlaps = randomised_eofs(samples, 4) @ np.linalg.svd(samples)[2][:4].T
    np.testing.assert_allclose(abs(overlaps), np.eye(4), atol=1e-4)


def test_natural_only_runs_are_known_by_name():
    assert all(map(is_natural_only, ["hist-nat", "historicalNat", "ssp245-nat", "natural-only", "NAT"]))
    assert not any(map(is_natural_only, ["historical", "ssp245", "termination", "hist-GHG", "national"]))
