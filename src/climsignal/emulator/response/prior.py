"""What is expected of a response before its runs are seen. Features are predictors by timescales.

Everything is stated in terms of one kernel k: the warming that a lasting 1 W m⁻² gives at each timescale. It
is a two-layer energy balance model of the usual sensitivity (Geoffroy et al. 2013), spread over the
timescales.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.drivers.predictors import (
    AGENTS,
    ASSUMED_DEPTH,
    DEPTH_PREDICTORS,
    DERIVED,
    GREENHOUSE,
    NATURAL,
    SATURATION,
    SQUARED,
    TROPOSPHERIC,
)
from climsignal.stats.bayesian import Gaussian

# K for each W m⁻², by timescale in years.
_KERNEL = {0.1: 0.02, 1.0: 0.08, 4.0: 0.25, 16.0: 0.1, 64.0: 0.1, 256.0: 0.3}
_K = np.array(list(_KERNEL.values()))
_WM2_PER_DEPTH = -15.0


def _by_depth(*values: float) -> dict[str, float]:
    return dict(zip(DEPTH_PREDICTORS, values, strict=True))


def _by_predictor(agents: Sequence[float], depths: Sequence[float]) -> dict[str, float]:
    return dict(zip(AGENTS, agents, strict=True)) | _by_depth(*depths)


# The efficacy of each shape of depth, as a share of even aerosol's, and its standard deviation. Aerosol on
# the equator grows larger, and so cools less. An assumed depth is about a quarter off.
_EFFICACY = _by_depth(1, 0, 0, -0.06, 0, 0, 0)
_EFFICACY_SPREAD = _by_depth(0, 0.2, 0.3, 0.1, 0.05, 0.4, 0.25)
# Saturation mostly mends the aerosol stage's exponent, so little is expected where the runs gave their depth.
_SATURATION_OF_DEPTH = {SATURATION: 0.15}
_COOLING_SPREAD, _COOLING_TIMING_SPREAD = 0.4, 0.1
# Standard deviations of a predictor's own map, in units of each cell's noise for each K.
_LOCAL_SPREAD = _by_predictor((0.3, 0.3, 0.15, 0.15), (0.5, 0.8, 0.3, 0.04, 0.2, 0.04, 0))
# Temperature varies too smoothly to follow a narrow shape, and its polar answer to even depth is uncertain.
_TEMPERATURE_SPREAD = _LOCAL_SPREAD | {"aod": 1.0, "aod_tropics": 0.04}
# The same for the area mean of a variable other than temperature, as a share of its response to each K.
_AREA_MEAN_SPREAD = _by_predictor((0.3, 0.4, 0.4, 0.15), (0.6, 0.5, 0.5, 0.1, 0.1, 0.3, 0))
# Rain and other variables adjust to forcing before the surface has warmed: K for each W m⁻².
_FAST_ADJUSTMENT = 0.1
# One total forcing hides tropospheric aerosol. Left-out CMIP6 scenarios then err this much more.
WITHOUT_TROPOSPHERIC = 2.1
# Of the lags and the square of the global mean temperature: in a cell's noise, or as a share of an area mean.
_LAG_SPREAD = 0.25
# Of a column of unknown meaning, which is scaled to vary by one.
_UNKNOWN_SPREAD = 3.0


def _shape_covariance(kernel: np.ndarray, size: float, timing: ArrayLike) -> np.ndarray:
    """Of a kernel whose size, and each timescale's weight, are uncertain by these shares."""
    return size**2 * np.outer(kernel, kernel) + np.diag(np.multiply(timing, kernel) ** 2)


def energy_balance_prior() -> Gaussian:
    """For the agents, from physics alone: they share one uncertain kernel, and each may depart from it.

    Runs to 2100 hardly see the slowest timescale. It is held tight, lest a model cool at constant forcing.
    """
    shared = np.kron(
        np.outer([1, 1, 1, 0], [1, 1, 1, 0]), _shape_covariance(_K, 0.3, [1.5, 1.5, 1.5, 1.5, 0.8, 0.3])
    )
    sizes, timings = (0, 0.8, 0.4, 0.3), ([0.3] * 6, [3.0] * 5 + [1], [1.0] * 6, [1.5] * 5 + [0.3])
    own = [_shape_covariance(_K, size, timing) for size, timing in zip(sizes, timings, strict=True)]
    return Gaussian(np.kron([1, 1, 0.7, 0], _K), shared + block_diag(*own))


@dataclass(frozen=True, eq=False)
class Prior:
    """For an emulator that is driven by forcing."""

    predictors: Sequence[str]
    timescales: np.ndarray
    cooling_spread: float = _COOLING_SPREAD

    @cached_property
    def wm2(self) -> np.ndarray:
        """(predictor,): the forcing that one unit of each is worth."""
        return np.where(np.isin(self.predictors, DEPTH_PREDICTORS), -_WM2_PER_DEPTH, 1.0)

    @cached_property
    def kernel(self) -> np.ndarray:
        return np.array([_KERNEL[years] for years in self.timescales.tolist()])

    @cached_property
    def states(self) -> np.ndarray:
        """(feature, coordinate): from features to the rough warming by each predictor that is not derived."""
        shares = dict(zip(DEPTH_COLUMNS[1:], (0.3, 0.3, 0.05, 0.05), strict=True)) | {NATURAL: 0.5}
        sizes = np.diag(self.wm2 * [shares.get(name, 1) for name in self.predictors])
        return np.kron(sizes[:, ~np.isin(self.predictors, DERIVED)], self.kernel[:, None])

    @property
    def is_aerosol_state(self) -> np.ndarray:
        """(coordinate,) of `states`."""
        return np.isin([name for name in self.predictors if name not in DERIVED], DEPTH_COLUMNS)

    @cached_property
    def from_agents(self) -> np.ndarray:
        """(feature, feature of the four agents). Aerosol cools as greenhouse gases warm at 5 W m⁻²."""
        blend = np.array([[float(name == agent) for agent in AGENTS] for name in self.predictors])
        blend += np.outer(self._efficacies, np.isin(AGENTS, (GREENHOUSE, SQUARED)))
        return np.kron(blend, np.eye(len(self.timescales), len(_K)))

    @cached_property
    def from_depths(self) -> np.ndarray:
        """(feature, feature of the depth columns)."""
        return np.kron(np.equal.outer(self.predictors, DEPTH_COLUMNS), np.eye(len(self.timescales), len(_K)))

    def form_errors(self, is_global: bool) -> tuple[float, float]:
        """How much larger than usual the error of form is: in the warming, and in other area means."""
        size = 1.0 if TROPOSPHERIC in self.predictors else WITHOUT_TROPOSPHERIC
        return size, size

    def widened(self, expected: np.ndarray, found: np.ndarray) -> Self:
        """With room for the cooling that was `found`, where that is far from what was `expected`.

        Models differ threefold in their cooling by one depth, which a normal prior alone would pull back.
        """
        even = self.from_depths[:, : len(_K)].sum(1)
        gap = abs(even @ found / (even @ expected) - 1) if even @ expected else 0
        return replace(self, cooling_spread=gap) if gap > 2 * self.cooling_spread else self

    def temperature(self, agents: Gaussian, is_global: bool) -> Gaussian:
        """For an area mean of temperature, given what is known of its response to the agents."""
        kernel = np.tensordot(np.isin(AGENTS, (GREENHOUSE, SQUARED)), agents.mean.reshape(len(AGENTS), -1), 1)
        efficacies = self._efficacies
        spreads = _EFFICACY_SPREAD | (_SATURATION_OF_DEPTH if ASSUMED_DEPTH in self.predictors else {})
        shapes = np.diag((self.wm2 * self._values(spreads, 0)) ** 2)
        unknown = np.diag(~np.isin(self.predictors, AGENTS + DEPTH_PREDICTORS))
        covariance = (
            self.from_agents @ agents.covariance @ self.from_agents.T
            + np.kron(
                shapes + self.cooling_spread**2 * np.outer(efficacies, efficacies), np.outer(kernel, kernel)
            )
            + np.kron(np.outer(efficacies, efficacies), _shape_covariance(_K, 0, _COOLING_TIMING_SPREAD))
            + np.kron(unknown, _shape_covariance(_K, _UNKNOWN_SPREAD, _UNKNOWN_SPREAD / 2))
        )
        return Gaussian(self.from_agents @ agents.mean, covariance)

    def other_area_mean(self, warming: np.ndarray) -> Gaussian:
        """For any other variable, scaled to follow the `warming` coefficients with a slope of one or less."""
        fast = np.diag(_FAST_ADJUSTMENT * (self.timescales <= 1)) ** 2
        acts = np.diag(self.wm2 * np.isin(self.predictors, (*AGENTS[:3], "aod"))) ** 2
        own = sum(self._blocks(_AREA_MEAN_SPREAD).values()) + np.kron(acts, fast)
        return Gaussian(np.zeros(len(warming)), 4 * np.outer(warming, warming) + own)

    def departures(self, is_temperature: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        """The covariance of departures from pattern scaling, over a cell's noise: a fixed part, and blocks.

        The runs set the size of each block. They do not for the agents, because scenarios differ in more than
        their forcing, and maps that explain those differences do not carry over to other scenarios.
        """
        blocks = self._blocks(_TEMPERATURE_SPREAD if is_temperature else _LOCAL_SPREAD)
        fixed = sum(
            (blocks.pop(name) for name in AGENTS if name in blocks), 0 * self.from_agents @ self.from_agents.T
        )
        return fixed, [block for name, block in blocks.items() if name != ASSUMED_DEPTH]

    @cached_property
    def _efficacies(self) -> np.ndarray:
        return _WM2_PER_DEPTH * self._values(_EFFICACY, 0)

    def _values(self, by_name: Mapping[str, float], otherwise: float) -> np.ndarray:
        return np.array([by_name.get(name, otherwise) for name in self.predictors])

    def _blocks(self, spreads: Mapping[str, float]) -> dict[str, np.ndarray]:
        sizes, shape = self.wm2 * self._values(spreads, _UNKNOWN_SPREAD), _shape_covariance(self.kernel, 1, 1)
        return {
            name: np.kron(np.diag(own**2), shape)
            for name, own in zip(self.predictors, np.diag(sizes), strict=True)
        }


class WarmingPrior(Prior):
    """For one that is driven by the global mean temperature, which is the first feature."""

    @cached_property
    def kernel(self) -> np.ndarray:
        return np.eye(len(self.timescales))[0]

    def form_errors(self, is_global: bool) -> tuple[float, float]:
        return float(not is_global), 1.0

    def temperature(self, agents: Gaussian, is_global: bool) -> Gaussian:
        scaling = np.eye(len(self._lags))[0]
        return Gaussian(scaling, (np.diag(scaling) + self._lags) * (not is_global))

    def other_area_mean(self, warming: np.ndarray) -> Gaussian:
        return Gaussian(np.zeros(len(warming)), 4 * np.outer(warming, warming) + self._lags)

    def departures(self, is_temperature: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        return self._lags, []

    @cached_property
    def _lags(self) -> np.ndarray:
        """The square acts at once or not at all."""
        return np.diag(_LAG_SPREAD * np.concatenate([1 - self.kernel, self.kernel / 2])) ** 2
