"""Zonal stratospheric aerosol optical depth, and the five shapes in latitude that the response sees.

    depth(φ) = aod + aod_north_south x + aod_equator_pole (3x² − 1) / 2 + aod_equator E(φ) + aod_tropics D(φ)

with x = sin φ. E is a peak on the equator and D a dipole with extremes near 15°, each less its part along the
three Legendre polynomials. They hold the aerosol that stays in the tropical reservoir.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.years import MONTHS
from climsignal.sphere.cells import Cells

DEPTH_COLUMNS = (*AEROSOL_COLUMNS, "aod_equator", "aod_tropics")
BANDS = np.arange(-87.5, 90, 5)
"""The latitudes of zonal depth."""
BAND_WEIGHTS = np.cos(np.radians(BANDS)) / np.cos(np.radians(BANDS)).sum()
# Without injection or an eruption, stratospheric depth stays near 0.005.
CLEAN_STRATOSPHERE = 0.02
_OBLIQUITY, _EQUINOX_MONTHS = 23.44, 2.63


def _projection(shapes: np.ndarray) -> np.ndarray:
    return np.linalg.solve(shapes.T * BAND_WEIGHTS @ shapes, shapes.T * BAND_WEIGHTS).T


_LEGENDRE = legvander(np.sin(np.radians(BANDS)), 2)
_TROPICAL = np.column_stack([np.exp(-((BANDS / 10) ** 2)), BANDS / 15 * np.exp((1 - (BANDS / 15) ** 2) / 2)])
SHAPES = np.column_stack([_LEGENDRE, _TROPICAL - _LEGENDRE @ _projection(_LEGENDRE).T @ _TROPICAL]).T
"""(column, band): coefficients times this are zonal depth."""
TO_SHAPES = _projection(SHAPES.T)
"""(band, column): the area-weighted least squares that undoes `SHAPES`."""


def relative_sunlight(months_later: float = 0.0) -> np.ndarray:
    """(month, band) daily mean insolation at mid-month, on a circular orbit, over each band's annual mean."""
    since_equinox = (np.arange(MONTHS) + 0.5 + months_later - _EQUINOX_MONTHS) / MONTHS
    declination = np.arcsin(np.sin(np.radians(_OBLIQUITY)) * np.sin(2 * np.pi * since_equinox))
    sines = np.outer(np.sin(declination), np.sin(np.radians(BANDS)))
    cosines = np.outer(np.cos(declination), np.cos(np.radians(BANDS)))
    sunset = np.arccos((-sines / cosines).clip(-1, 1))
    daily = sunset * sines + cosines * np.sin(sunset)
    return daily / daily.mean(0)


def zonal_depth(depth: np.ndarray, cells: Cells) -> np.ndarray:
    """(step, band) from (step, cell). Missing cells, as in polar night, are left out of their step.

    The Legendre part is fitted, so that a coarse grid keeps it exactly; the rest is interpolated.
    """
    latitudes = np.nan_to_num(cells.lat)
    band = np.abs(latitudes[:, None] - BANDS).argmin(1)
    degree = 2 if len(np.unique(band)) > 2 else 0
    shapes = legvander(np.sin(np.radians(latitudes)), degree)
    weights, known = np.isfinite(depth) * (cells.area / cells.area.sum()), np.nan_to_num(depth)
    normal = np.tensordot(weights, shapes[:, :, None] * shapes[:, None], 1)
    inverse = np.linalg.pinv(normal, rcond=1e-4, hermitian=True)
    coefficients = np.einsum("sij,sj->si", inverse, (weights * known) @ shapes)
    membership = np.eye(len(BANDS))[band]
    totals, areas = (weights * (known - coefficients @ shapes.T)) @ membership, weights @ membership
    zonal = coefficients @ _LEGENDRE.T[: degree + 1]
    for row, total, area in zip(zonal, totals, areas, strict=True):
        row += np.interp(BANDS, BANDS[area > 0], total[area > 0] / area[area > 0]) if area.any() else np.nan
    return zonal
