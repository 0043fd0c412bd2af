"""Land, relief, sunlight and the unforced climate. Fields are (cell,) or (12, cell)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from climsignal.sphere.cells import Cells, unit_vectors

_MID_MONTH_ANGLE = 2 * np.pi * (np.arange(12)[:, None] + 0.5) / 12
_LAPSE_RATE_K_PER_M = 0.0055
# Latitude, longitude, radius (degrees) and height (m).
_MOUNTAINS = (
    (33, 88, 10, 4300),
    (42, -110, 10, 1600),
    (-20, -68, 7, 3000),
    (73, -40, 8, 2400),
    (-85, 70, 18, 3200),
    (2, 35, 10, 1000),
)
_PLAINS_M = 250


def northern_summer(lag_months: float | np.ndarray = 0.0) -> np.ndarray:
    """A cosine through the twelve months that peaks `lag_months` after the June solstice."""
    return np.cos(_MID_MONTH_ANGLE - 2 * np.pi * (5.7 + lag_months) / 12)


@dataclass(frozen=True, eq=False)
class Geography:
    cells: Cells
    land: np.ndarray

    @cached_property
    def sea(self) -> np.ndarray:
        return 1 - self.land

    @cached_property
    def sine(self) -> np.ndarray:
        """Sine of latitude."""
        return np.sin(np.radians(self.cells.lat))

    @cached_property
    def legendre(self) -> np.ndarray:
        """(3, cell): the shapes that the three aerosol columns multiply."""
        return np.polynomial.legendre.legvander(self.sine, 2).T

    @cached_property
    def weights(self) -> np.ndarray:
        return self.cells.area / self.cells.area.sum()

    @cached_property
    def relief(self) -> np.ndarray:
        """Metres."""
        peaks = sum(height * self.bump(lat, lon, radius) for lat, lon, radius, height in _MOUNTAINS)
        return self.land * (_PLAINS_M + peaks)

    @cached_property
    def sunlight(self) -> np.ndarray:
        """Insolation over its global annual mean (North and Coakley's 1979 form)."""
        return np.maximum(1 - 0.48 * self.legendre[2] + 0.8 * self.sine * northern_summer(), 0)

    @cached_property
    def temperature(self) -> np.ndarray:
        """Unforced monthly mean, K. Seasons are stronger and earlier over land and polar seas."""
        annual = 300 - 27 * self.sine**2 - 15 * self.sine**6 - _LAPSE_RATE_K_PER_M * self.relief
        amplitude = self.sine * (4 + 14 * self.land + 7 * self.sea * self.sine**6)
        return annual + amplitude * northern_summer(lag_months=0.8 + self.sea)

    def bump(self, lat: float, lon: float, radius: float) -> np.ndarray:
        """A bell of height one, whose standard deviation is about `radius` degrees."""
        return _bell(self.cells.positions @ unit_vectors(np.array(lat), np.array(lon)), np.radians(radius))

    def smooth_modes(self, count: int) -> np.ndarray:
        """(count, cell) overlapping bells; standard normal weights give a field of unit variance."""
        order = np.arange(count)
        centres = unit_vectors(np.degrees(np.arcsin((2 * order + 1) / count - 1)), order * 137.508)
        bells = _bell(centres @ self.cells.positions.T, 0.6 * np.sqrt(4 * np.pi / count))
        bells[bells < 1e-4] = 0  # Far tails would be subnormal in float32, which is very slow.
        return bells / np.linalg.norm(bells, axis=0)


def _bell(cosine_of_distance: np.ndarray, radius_radians: float) -> np.ndarray:
    return np.exp((cosine_of_distance - 1) / radius_radians**2)
