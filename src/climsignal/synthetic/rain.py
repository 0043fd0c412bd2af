"""Precipitation: a tropical belt that follows the warmer hemisphere, storm tracks, and skewed noise."""

import numpy as np

from climsignal.synthetic.geography import Geography, northern_summer
from climsignal.synthetic.models import SyntheticModel

_BELT_WIDTH_DEGREES = 11.0
_BELT_DEGREES_PER_K = 1.5  # of warming in the northern hemisphere over the southern
_FAST_LOSS_PER_WM2 = 0.005  # Greenhouse gases suppress rain at once, before any warming.


class Rain:
    def __init__(self, geography: Geography, model: SyntheticModel) -> None:
        lat, land = geography.cells.lat, geography.land
        bias = np.exp(0.12 * model.quirks(24, "rain") @ geography.smooth_modes(24))
        belt = (6.5 + 2.5 * geography.bump(0, 140, 35)) * (1 - 0.25 * land)
        winter = 1 - 0.25 * geography.sine * northern_summer(lag_months=1)
        storms = 0.8 + 3.0 * np.exp(-(((np.abs(lat) - 48) / 16) ** 2)) * (1 - 0.45 * land) * winter
        subtropics = np.exp(-(((np.abs(lat) - 27) / 10) ** 2))
        self._belt, self._storms = (bias * belt).astype(np.float32), (bias * storms).astype(np.float32)
        self._from_belt = (lat - 2 - (5 + 6 * land) * northern_summer(lag_months=1.5)).astype(np.float32)
        self._gain_per_k = (0.032 - 0.05 * subtropics).astype(np.float32)
        self._north_minus_south = (2 * np.sign(lat) * geography.weights).astype(np.float32)
        self._log_deviation = (0.28 + 0.15 * land + 0.3 * subtropics).astype(np.float32)

    def mean(self, warming: np.ndarray, greenhouse_wm2: np.ndarray) -> np.ndarray:
        """mm/day, (..., 12, cell), from forced warming (..., 12, cell) and forcing (..., 12, 1)."""
        shift = _BELT_DEGREES_PER_K * np.vecdot(warming, self._north_minus_south)[..., None]
        # The floor keeps the belt's far tail clear of slow subnormal numbers.
        belt = np.exp(np.maximum(-(((self._from_belt - shift) / _BELT_WIDTH_DEGREES) ** 2), -30))
        change = np.exp(self._gain_per_k * warming - _FAST_LOSS_PER_WM2 * greenhouse_wm2)
        return (self._storms + self._belt * belt) * change

    def factor(self, wetness: np.ndarray) -> np.ndarray:
        """A lognormal multiplier of mean one, from standard normal `wetness`."""
        return np.exp(self._log_deviation * wetness - self._log_deviation**2 / 2)
