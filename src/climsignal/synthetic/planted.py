"""Signals planted in a known place, for tests of attribution to find."""

from dataclasses import dataclass

import numpy as np

from climsignal.sphere.cells import Cells


@dataclass(frozen=True)
class Box:
    """Degrees north and east; it runs eastward from `west` to `east`."""

    south: float
    north: float
    west: float
    east: float

    def contains(self, cells: Cells) -> np.ndarray:
        """(cell,), true where the cell's centre is inside."""
        width = (self.east - self.west) % 360 or 360
        return (
            (self.south <= cells.lat) & (cells.lat <= self.north) & ((cells.lon - self.west) % 360 <= width)
        )


@dataclass(frozen=True)
class RegionalCooling:
    """A haze that comes and goes. It is in no forcing table, so an emulator cannot know of it."""

    box: Box
    first_year: int
    last_year: int
    peak_wm2: float

    def heating_wm2(self, year: int) -> float:
        """Negative between the two years, strongest midway, and zero outside them."""
        progress = (year - self.first_year) / (self.last_year - self.first_year)
        return -self.peak_wm2 * float(np.sin(np.pi * progress)) ** 2 if 0 < progress < 1 else 0.0


@dataclass(frozen=True)
class PatternError:
    """Inside `box`, the forced temperature change is `factor` times what it should be."""

    box: Box
    factor: float


# It starts after 1990, so that anomalies from 1961-1990 hold no mirror image of it.
PLANTED_COOLING = RegionalCooling(Box(22.5, 52.5, 80, 120), first_year=1995, last_year=2045, peak_wm2=8.0)
