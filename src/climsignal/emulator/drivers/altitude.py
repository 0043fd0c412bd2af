"""How the latitude and altitude of an injection set its aerosol's depth, dimming and lifetime.

It is fitted to one climate model: UKESM1's runs of 12 Tg SO₂ a year between 30° and 70°, and between 12.3
and 20.2 km, by Duffey et al.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from climsignal.emulator.parameters import Part, axes

LOWEST_KM, USUAL_KM, HIGHEST_KM = 12.3, 20.2, 22.0
"""The runs' range. The usual altitude stands for anything up to that of the three models' steps."""
SUBTROPICS, _FURTHEST = 30.0, 70.6


@dataclass(frozen=True, eq=False)
class AltitudeCurve(Part):
    """depth = exp(a + b x) / (1 + exp(−(z − c − d x) / (e + f x))), at altitude z and x = (|φ| − 30°) / 40°.

    The logistic is the share of the sulphur that stays above the tropopause.
    """

    coefficients: np.ndarray = axes("coefficient")
    dimming_exponent: float = 1.0
    """Forcing falls as this power of depth. Short-lived particles are smaller, and some dim from below the
    tropopause, where stratospheric depth does not count them."""
    delay_months: float = 0.0
    """SO₂ takes time to become sulphate, which so meets the sunlight of this much later."""

    @classmethod
    def fit(cls, latitudes: np.ndarray, altitudes: np.ndarray, depths: np.ndarray) -> Self:
        """By least squares in the logarithm of each run's global mean depth."""
        found = scipy.optimize.least_squares(
            lambda trial: np.log(cls(trial).depth(latitudes, altitudes) / depths), [-2, 0, 15, 0, 1, 0]
        )
        return cls(found.x)

    def depth(self, latitude: ArrayLike, altitude: ArrayLike) -> np.ndarray:
        """UKESM1's global mean optical depth."""
        x = (np.abs(latitude).clip(SUBTROPICS, _FURTHEST) - SUBTROPICS) / 40
        a, b, c, d, e, f = self.coefficients
        return np.exp(a + b * x) / (1 + np.exp((c + d * x - np.minimum(altitude, USUAL_KM)) / (e + f * x)))

    def retained(self, latitude: ArrayLike, altitude: ArrayLike) -> np.ndarray:
        """The depth, as a share of that from the usual altitude at the same latitude."""
        return self.depth(latitude, altitude) / self.depth(latitude, USUAL_KM)

    def lifetime(self, latitude: ArrayLike, altitude: ArrayLike) -> np.ndarray:
        """As a share of that of a tropical injection at the usual altitude. It is what limits the depth."""
        return self.depth(latitude, altitude) / self.depth(SUBTROPICS, USUAL_KM)
