"""Condition an ensemble of forced signals on one observed series (Ribes et al. 2021).

    y(t) = c + Σₛ xₛ(t) + e(t) + o(t)

The signals x have a Gaussian prior with the weighted mean and covariance of the ensemble. The offset c is
free, e is internal variability, a sum of two AR(1) processes, and o is the error of observation. Every state
of that prior is a linear combination of the members, so the posterior is held as coefficients on them, and
applies to whatever else the members predict.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

_FREE = 30.0  # The standard deviation of the offset, once the series is centred


class TwoAR1(NamedTuple):
    """A sum of two independent AR(1) processes, each with its standard deviation and timescale."""

    fast_sd: float
    fast_timescale: float
    slow_sd: float
    slow_timescale: float

    def covariance(self, lags: np.ndarray) -> np.ndarray:
        return self.slopes(lags)[::2].sum(0) / 2

    def slopes(self, lags: np.ndarray) -> np.ndarray:
        """The derivatives of the covariance by the logarithm of each parameter."""
        fast = self.fast_sd**2 * np.exp(-lags / self.fast_timescale)
        slow = self.slow_sd**2 * np.exp(-lags / self.slow_timescale)
        return np.array(
            [2 * fast, fast * lags / self.fast_timescale, 2 * slow, slow * lags / self.slow_timescale]
        )


class Observations(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    error: np.ndarray
    """(time, time): the covariance of the error of observation."""


@dataclass(frozen=True)
class EnsemblePrior:
    signals: np.ndarray
    """(member, signal, time): what each signal of each member adds to the observations."""
    weights: np.ndarray
    scaling: np.ndarray
    """(signal,): one standard deviation of a factor that scales the mean signals, beyond their spread."""

    @property
    def mean(self) -> np.ndarray:
        """(member, signal) coefficients."""
        return np.outer(self.weights / self.weights.sum(), np.ones(self.signals.shape[1]))

    @property
    def directions(self) -> np.ndarray:
        """(direction, member, signal) coefficients, each with a standard normal amplitude."""
        mean = self.mean
        departures = np.sqrt(mean[:, :1, None]) * (np.eye(len(mean))[..., None] - mean)
        return np.concatenate([departures, [self.scaling * mean]])

    def series(self, coefficients: np.ndarray) -> np.ndarray:
        """(..., time) observations for (..., member, signal) `coefficients`, less their mean in time."""
        series = np.tensordot(coefficients, self.signals, 2)
        return series - series.mean(-1, keepdims=True)


@dataclass(frozen=True)
class Posterior:
    """`targets` are (member, signal, ...): what each signal of each member adds to a quantity."""

    prior: EnsemblePrior
    variability: TwoAR1
    whitening: np.ndarray
    """(time, time) W, for which Wᵀ W is the inverse of the noise's covariance."""
    observed: np.ndarray

    @classmethod
    def fit(cls, prior: EnsemblePrior, observed: Observations, usual: TwoAR1, log_sd: TwoAR1) -> Self:
        """The variability is fitted too, under a log-normal prior with median `usual`.

        The prior's scaling counts only as far as the observations call for it. If they lie z standard
        deviations from the ensemble, it is z² − 1 of those. So it is zero within the ensemble's spread, and
        far outside the observations set the size of the signals on their own.
        """
        lags = np.abs(observed.times[:, None] - observed.times)
        values = observed.values - observed.values.mean()
        residuals, directions = values - prior.series(prior.mean), prior.series(prior.directions)
        known = observed.error + _FREE**2
        others = known + directions.T @ directions

        best = _fit_variability(residuals, others, lags, usual, log_sd)
        root = np.linalg.cholesky(known + best.covariance(lags))
        if (scaled := directions[-1]).any():
            unscaled = others - np.outer(scaled, scaled) + best.covariance(lags)
            precision, pull = np.linalg.solve(unscaled, scaled) @ np.column_stack([scaled, residuals])
            share = np.clip((pull**2 / precision - 1) / np.sqrt(precision), 0, 1)
            prior = replace(prior, scaling=share * prior.scaling)
        return cls(prior, best, solve_triangular(root, np.eye(len(root)), lower=True), values)

    def mean(self, targets: np.ndarray) -> np.ndarray:
        return np.tensordot(self._coefficients(self.observed), targets, 2)

    def standard_deviation(self, targets: np.ndarray) -> np.ndarray:
        effects = np.tensordot(self.prior.directions, targets, 2)
        return np.linalg.norm(np.tensordot(self._root(), effects, 1), axis=0)

    def offset(self, residuals: np.ndarray) -> float:
        """The generalised least-squares mean of (time,) `residuals`."""
        ones = self.whitening.sum(1)
        return float(ones @ self.whitening @ residuals / (ones @ ones))

    def inflation(self, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The factor, at least one, that makes the standard deviation fit members that the prior lacks.

        Each group is left out in turn. Its members' signals stand for the observations, and the effect of
        noise on them is added in closed form. The factor is the root mean square of the standardised errors.
        """
        weights, squares = self.prior.mean[:, 0], np.zeros(targets.shape[2:])
        for group in np.unique(groups):
            inside = groups == group
            rest = replace(self, prior=replace(self.prior, weights=weights * ~inside))
            truth = self.prior.signals[inside].sum(1)
            estimates = np.tensordot(rest._coefficients(truth - truth.mean(-1, keepdims=True)), targets, 2)
            effects = np.tensordot(rest.prior.directions, targets, 2)
            noise = np.square(np.tensordot(rest._gain().T, effects, 1)).sum(0)
            errors = np.square(estimates - targets[inside].sum(1)) + noise
            squares += np.tensordot(weights[inside], errors, 1) / (
                rest.standard_deviation(targets) ** 2 + 1e-12
            )
        return np.sqrt(np.maximum(squares, 1))

    def transform(self, inflation: float = 1.0) -> np.ndarray:
        """(new member, member): combinations whose weighted mean and covariance are the posterior's.

        It is the symmetric ensemble transform, which moves each member least. The prior
        must have one signal and no scaling.
        """
        departures = (self._root() @ self.prior.directions[..., 0])[:-1] / np.sqrt(self.prior.mean)
        return self._coefficients(self.observed)[:, 0] + inflation * departures

    def _root(self) -> np.ndarray:
        """The symmetric square root of the covariance of the directions' amplitudes."""
        white = self.prior.series(self.prior.directions) @ self.whitening.T
        information, axes = np.linalg.eigh(white @ white.T)
        return axes / np.sqrt(1 + information.clip(min=0)) @ axes.T

    def _gain(self) -> np.ndarray:
        """(direction, time): from whitened departures of the observations to the amplitudes."""
        root = self._root()
        return root @ root @ self.prior.series(self.prior.directions) @ self.whitening.T

    def _coefficients(self, observed: np.ndarray) -> np.ndarray:
        """(..., member, signal) of the posterior mean, given (..., time) centred observations."""
        departures = (observed - self.prior.series(self.prior.mean)) @ self.whitening.T
        return self.prior.mean + np.tensordot(departures @ self._gain().T, self.prior.directions, 1)


def _fit_variability(
    residuals: np.ndarray, others: np.ndarray, lags: np.ndarray, usual: TwoAR1, log_sd: TwoAR1
) -> TwoAR1:
    """For `residuals` whose other parts have the covariance `others`.

    One record shows slow variability poorly, so the variances are posterior means, by Laplace's method.
    """

    def at(deviates: np.ndarray) -> tuple[TwoAR1, np.ndarray, np.ndarray, float]:
        variability = TwoAR1(*(usual * np.exp(deviates * log_sd)).tolist())
        slopes = variability.slopes(lags)
        factor = cho_factor(others + (slopes[0] + slopes[2]) / 2)
        return variability, slopes, cho_solve(factor, np.eye(len(lags))), np.log(factor[0].diagonal()).sum()

    def cost(deviates: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior, and its gradient."""
        _, slopes, inverse, half_log_determinant = at(deviates)
        weighted = inverse @ residuals
        gradient = np.tensordot(slopes, inverse - np.outer(weighted, weighted), 2) / 2 * log_sd + deviates
        return half_log_determinant + (weighted @ residuals + deviates @ deviates) / 2, gradient

    mode, slopes, inverse, _ = at(minimize(cost, np.zeros(4), jac=True, bounds=[(-6, 6)] * 4, tol=1e-7).x)
    sensitivities = inverse @ slopes * np.reshape(log_sd, (4, 1, 1))
    information = np.einsum("aij,bji->ab", sensitivities, sensitivities) / 2 + np.eye(4)
    fast, _, slow, _ = np.exp(np.linalg.inv(information).diagonal() * np.square(log_sd)).tolist()
    return mode._replace(fast_sd=mode.fast_sd * fast, slow_sd=mode.slow_sd * slow)
