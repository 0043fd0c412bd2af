"""How the zonal response to each shape of aerosol depth departs from warming reversed, as a prior.

Without it, an emulator that saw one strategy would cool both hemispheres alike wherever the aerosol went.
Temperature follows the diffusion of heat and, under even depth, the mean maps of ARISE-SAI-1.5 in UKESM1 and
of G1 in NorESM1. Rain follows the steps of Visioni et al. (2023) in UKESM1 and GISS.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.polynomial.legendre import legvander

from climsignal.data.families import model_family
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS, SHAPES

COEFFICIENTS = Path(__file__).parents[1] / "builtin" / "zonal-prior.npz"
# In W m⁻² K⁻¹: the diffusivity of heat, and the damping of a decade's response, ocean uptake included.
_DIFFUSIVITY, _DAMPING = 0.55, 2.0
_DEGREES = np.arange(13)
# Sunlight falls toward the poles faster than greenhouse forcing does, by about this much of the second
# Legendre polynomial.
_POLAR_DIMNESS = 0.35


def temperature_departures(climate_model: str) -> np.ndarray:
    """(shape, band), as shares of the cooling that even depth would give if it reversed the warming.

    In a diffusive energy balance model the nth Legendre part of a forcing is damped by λ / (λ + n (n + 1) D)
    (North 1975). For even depth, that is averaged with the maps; a relative's count for as much as all else.
    """
    legendre = legvander(np.sin(np.radians(BANDS)), _DEGREES[-1])
    parts = np.linalg.solve(legendre.T * BAND_WEIGHTS @ legendre, legendre.T * BAND_WEIGHTS @ SHAPES.T)
    parts[:3, 0] = 0, 0, -_POLAR_DIMNESS
    shares = (legendre * _DAMPING / (_DAMPING + _DEGREES * (_DEGREES + 1) * _DIFFUSIVITY) @ parts).T
    maps = zonal_fits("tas")
    weights = [len(maps) if model_family(model) == model_family(climate_model) else 1 for model in maps]
    shares[0] = np.average([shares[0], *maps.values()], 0, [1, *weights])
    return shares


def rain_departures(climate_model: str) -> np.ndarray:
    """(feature of the depth columns, band), as shares of the usual rain.

    The model's own family is left out, since its steps may be the very runs that are being fitted.
    """
    family = model_family(climate_model)
    return np.mean([fit for model, fit in zonal_fits("pr").items() if model_family(model) != family], 0)


def at_latitudes(zonal: np.ndarray, latitudes: np.ndarray) -> np.ndarray:
    """(row, cell) from (row, band). A cell without a position gets zero."""
    return np.nan_to_num([np.interp(latitudes, BANDS, row) for row in zonal])


@cache
def zonal_fits(variable: str) -> dict[str, np.ndarray]:
    """By climate model."""
    with np.load(COEFFICIENTS) as saved:
        return {key.split()[1]: saved[key] for key in saved if key.split()[0] == variable}
