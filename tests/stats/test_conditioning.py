import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climsignal.stats.conditioning import EnsemblePrior, Observations, Posterior, TwoAR1

TIMES = np.arange(60)
LAGS = np.abs(TIMES[:, None] - TIMES)
NOISE, KNOWN = TwoAR1(0.1, 1.0, 0.05, 15.0), TwoAR1(0, 0, 0, 0)


def ensemble(random, count):
    shapes = np.array([TIMES / 60, (TIMES / 60) ** 3, np.sin(TIMES / 7)])
    return ((1, 0.5, 0) + 0.2 * random.standard_normal((count, 3))) @ shapes


def conditioned(members, weights, values, scaling=0.0, spread=KNOWN, error=0.0):
    prior = EnsemblePrior(members[:, None], weights, np.array([scaling]))
    return Posterior.fit(prior, Observations(TIMES, values, error * np.eye(len(TIMES))), NOISE, spread)


def noise(random, count=None):
    return random.multivariate_normal(np.zeros(len(TIMES)), NOISE.covariance(LAGS), count)


@given(st.integers(0, 1000), st.floats(-300, 300))
def test_it_is_the_textbook_conditional_and_the_transform_has_its_moments(seed, offset):
    random = np.random.default_rng(seed)
    members, weights = ensemble(random, 12), random.dirichlet(np.full(12, 5.0))
    values = ensemble(random, 1)[0] + noise(random)
    posterior = conditioned(members, weights, values + offset, error=0.01)

    mean, prior = weights @ members, np.cov(members.T, aweights=weights, ddof=0)
    steps = np.diff(np.eye(len(TIMES)), axis=0)  # Differences are free of the offset.
    total = steps @ (prior + NOISE.covariance(LAGS) + 0.01 * np.eye(len(TIMES))) @ steps.T
    gain = prior @ steps.T @ np.linalg.solve(total, steps)
    expected, covariance = mean + gain @ (values - mean), prior - gain @ prior
    np.testing.assert_allclose(posterior.mean(members[:, None]), expected, atol=1e-4)
    np.testing.assert_allclose(
        posterior.standard_deviation(members[:, None]) ** 2, covariance.diagonal(), atol=1e-6
    )
    moved = posterior.transform(1.5) @ members
    np.testing.assert_allclose(weights @ moved, expected, atol=1e-4)
    np.testing.assert_allclose(np.cov(moved.T, aweights=weights, ddof=0), 1.5**2 * covariance, atol=1e-5)


def test_planted_variability_is_found():
    random = np.random.default_rng(0)
    members, weights = ensemble(random, 12), np.full(12, 1 / 12)
    found = [
        conditioned(members, weights, members[0] + 2 * each, spread=TwoAR1(1, 0.2, 1, 0.2)).variability
        for each in noise(random, 30)
    ]
    assert np.median([each.fast_sd for each in found]) == pytest.approx(0.2, rel=0.1)


def test_a_free_scaling_lets_a_record_without_the_signal_say_so():
    random = np.random.default_rng(1)
    members, weights, values = ensemble(random, 12), np.full(12, 1 / 12), noise(random, 40)
    change = (members[:, -1] - members[:, 0])[:, None]
    held, free = ([conditioned(members, weights, v, s).mean(change) for v in values] for s in (0, 3))
    assert abs(np.mean(free)) < 0.03 and np.mean(held) > 0.08


def test_the_inflation_is_the_standardised_error_of_left_out_groups():
    random = np.random.default_rng(2)
    groups, weights = np.arange(12) // 3, np.full(12, 1 / 12)
    members = ensemble(random, 4)[groups] + 0.2 * (ensemble(random, 12) - ensemble(random, 12))
    targets, squares = members[:, -1:], []
    for member, values in enumerate(members):
        kept = groups != groups[member]
        for each in noise(random, 40):
            posterior = conditioned(members[kept], weights[kept], values + each)
            error = posterior.mean(targets[kept]) - values[-1]
            squares.append((error / posterior.standard_deviation(targets[kept])) ** 2)
    found = conditioned(members, weights, members[0]).inflation(targets, groups)
    assert found > 1.1 and found == pytest.approx(np.sqrt(np.mean(squares)), rel=0.06)
