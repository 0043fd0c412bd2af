"""A cyclostationary linear inverse model (LIM) with memory."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import eig, solve_discrete_lyapunov

from climsignal.stats.ar1 import pooled_with_neighbours
from climsignal.stats.eof import covariance_factor
from climsignal.stats.harmonics import harmonics
from climsignal.stats.impulse_response import impulse_response
from climsignal.stats.ridge import ridge_regression

# Ridges on the last step's series and on its annual cycle, in steps, and on the running means, in years.
_RIDGE, _SEASONAL_RIDGE, _MEMORY_RIDGE_YEARS = 1.0, 2000.0, 12.5
# Every disturbance fades at least this much in a year, so no run can drift or diverge.
_MOST_KEPT_A_YEAR = 0.95


class LinearInverseModel(NamedTuple):
    """y(t) = y(t−1) G(s) + ε(t) Q(s) B, for row vectors, where s is the step of the year.

    The state y holds the series and then their running means, which stand in for what is not observed
    (Penland and Sardeshmukh 1995; with memory, Kondrashov et al. 2015). ε is standard normal.
    """

    transitions: np.ndarray
    """G, (step, state, state)."""
    noise: np.ndarray
    """Q, (step, series, series)."""
    gain: np.ndarray
    """B, (series, state): how a change in the series enters the state."""
    covariances: np.ndarray
    """(step, state, state), of the stationary state."""


def with_running_means(series: np.ndarray, timescales: Sequence[float], steps_per_year: int) -> np.ndarray:
    """The (step, state) of a (step, series) array, with a running mean over each of `timescales` years."""
    means = (impulse_response(series, years, steps_per_year=steps_per_year) for years in timescales)
    return np.hstack([series, *means])


def fit_lim(
    records: Sequence[np.ndarray], timescales: Sequence[float], steps_per_year: int
) -> LinearInverseModel:
    """By ridge regression, from (step, series) records of unit variance that each start with a year."""
    count, cycle = records[0].shape[1], np.sqrt(steps_per_year) * harmonics(steps_per_year, 1)[1:].T
    states = np.concatenate([with_running_means(x, timescales, steps_per_year)[:-1] for x in records])
    targets = np.concatenate([x[1:] for x in records])
    steps = np.concatenate([np.arange(1, len(x)) % steps_per_year for x in records])
    size, waves = states.shape[1], cycle.shape[1]
    predictors = np.hstack([states, *(wave[:, None] * states[:, :count] for wave in cycle[steps].T)])
    ridge = np.repeat(
        [_RIDGE, _MEMORY_RIDGE_YEARS * steps_per_year, _SEASONAL_RIDGE], [count, size - count, waves * count]
    )
    solved = ridge_regression(predictors.T @ predictors, predictors.T @ targets, ridge)

    decays = np.exp(-1 / (np.array(timescales) * steps_per_year))
    gain = np.kron([1, *(1 - decays)], np.eye(count))
    forecasts = np.tile(solved[:size], (steps_per_year, 1, 1))
    forecasts[:, :count] += np.tensordot(cycle, solved[size:].reshape(waves, count, count), 1)
    transitions = forecasts @ gain + np.diag(np.repeat([0, *decays], count))
    transitions[-1] = transitions[-1] @ _damping(reduce(np.matmul, transitions))

    residuals = targets - predictors @ solved
    by_step = (residuals[steps == step] for step in range(steps_per_year))
    noise = pooled_with_neighbours(np.stack([errors.T @ errors / len(errors) for errors in by_step]))
    # Under a ridge, forecasts and residuals are correlated. Drawn apart, they would lack this variance.
    noise += 2 * (ridge * solved.T) @ solved / len(targets)
    covariances = _stationary_covariances(transitions, gain.T @ noise @ gain)
    return LinearInverseModel(transitions, covariance_factor(noise), gain, covariances)


def _stationary_covariances(transitions: np.ndarray, added: np.ndarray) -> np.ndarray:
    def through_year(covariance: np.ndarray) -> list[np.ndarray]:
        each = [covariance]
        for transition, noise in zip(transitions, added, strict=True):
            each.append(transition.T @ each[-1] @ transition + noise)
        return each[1:]

    year = reduce(np.matmul, transitions)
    return np.stack(through_year(solve_discrete_lyapunov(year.T, through_year(np.zeros_like(year))[-1])))


def _damping(year: np.ndarray) -> np.ndarray:
    """The matrix that brings the year's too persistent eigenvalues down to the limit, and leaves the rest."""
    values, left, right = eig(year, left=True)
    slow = np.abs(values) > _MOST_KEPT_A_YEAR
    duals = np.linalg.solve(left[:, slow].conj().T @ right[:, slow], left[:, slow].conj().T)
    return np.eye(len(year)) - (right[:, slow] * (1 - _MOST_KEPT_A_YEAR / np.abs(values[slow])) @ duals).real
