"""Ice, snow and thaw depth as ramps in temperature, whose means under Gaussian noise are exact."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr


@dataclass(frozen=True)
class Ramp:
    """Zero at temperature `zero_at` (K), `height` at `full_at`, straight between and flat beyond."""

    zero_at: float
    full_at: float
    height: float = 1.0

    def value(self, temperature: np.ndarray) -> np.ndarray:
        return self.height * np.minimum(np.maximum(self._position(temperature), 0), 1)

    def mean(self, temperature: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Expectation of `value` for a normal temperature with this mean and standard deviation."""
        position = self._position(temperature.astype(float))
        spread = deviation / abs(self.full_at - self.zero_at)
        share = _mean_positive_part(position, spread) - _mean_positive_part(position - 1, spread)
        return self.height * share.clip(0, 1)

    def _position(self, temperature: np.ndarray) -> np.ndarray:
        return (temperature - self.zero_at) / (self.full_at - self.zero_at)


SEA_ICE = Ramp(272.0, 263.0)
SNOW_M = Ramp(274.0, 244.0, 0.3)
# As in CLM, the thawed layer is thin over permafrost and reaches the bottom of the soil without it.
THAW_M = (Ramp(250.0, 272.0, 3.0), Ramp(270.0, 278.0, 39.0))


def _mean_positive_part(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    score = mean / deviation
    return mean * ndtr(score) + deviation * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
