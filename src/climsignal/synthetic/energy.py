"""The energy balance that gives forced temperature change.

Each cell has a surface layer T and, under the sea, a deep layer D. Both are departures from the
unforced climate (K):

    C dT/dt = heating - λ T - γ (T - mean T) - κ (T - D) + sunlight taken up where ice has gone
    C_deep dD/dt = κ (T - D)

Internal variability does not enter here. That keeps the noise Gaussian, and so the true response exact.
"""

from dataclasses import dataclass

import numpy as np

from climsignal.synthetic.cryosphere import SEA_ICE
from climsignal.synthetic.geography import Geography
from climsignal.synthetic.models import SyntheticModel
from climsignal.synthetic.planted import RegionalCooling

_DOUBLED_CO2_WM2 = 3.7
_WM2_PER_AEROSOL_DEPTH = -15.0
_OPEN_WATER_WM2 = 12.0
_TRANSPORT = 2.0  # γ, W m⁻² K⁻¹
# Heat capacities, W yr m⁻² K⁻¹.
_LAND_CAPACITY, _SEA_CAPACITY, _DEEP_CAPACITY = 0.3, 8.0, 80.0
_MONTH_YEARS = 1 / 12


@dataclass
class Heat:
    """Both layers, (member, cell). Members that have shared all their forcing share one row."""

    surface: np.ndarray
    deep: np.ndarray


def aerosol_depth(geography: Geography, forcing: np.ndarray) -> np.ndarray:
    """(..., cell) from (..., input) forcing; never negative."""
    return np.maximum(forcing[..., 1:] @ geography.legendre.astype(np.float32), 0)


class EnergyBalance:
    def __init__(self, geography: Geography, model: SyntheticModel, cooling: RegionalCooling | None) -> None:
        self._geography, self._cooling = geography, cooling
        sea, cells = geography.sea, geography.cells
        capacity = _LAND_CAPACITY + _SEA_CAPACITY * sea**2
        uptake = sea * (0.6 + 1.2 * np.exp(-(((cells.lat + 55) / 12) ** 2)))
        damping = _feedback(geography, model) + _TRANSPORT + uptake
        # Exact over a month of steady heating, so that thin land layers cannot overshoot.
        kept = np.exp(-damping * _MONTH_YEARS / capacity)
        self._kept, self._gain = _single(kept), _single((1 - kept) / damping)
        self._uptake, self._deep_gain = _single(uptake), _single(uptake * _MONTH_YEARS / _DEEP_CAPACITY)
        self._transport = _single(_TRANSPORT * geography.weights)
        self._shading = _single(_WM2_PER_AEROSOL_DEPTH * geography.sunlight)
        self._open_water = _single(_OPEN_WATER_WM2 * sea * geography.sunlight)
        self._climate = _single(geography.temperature)
        self._unforced_ice = SEA_ICE.value(self._climate)
        self._hazy = _single(cooling.box.contains(cells) if cooling else np.zeros(len(cells)))

    def at_rest(self) -> Heat:
        return Heat(*np.zeros((2, 1, len(self._geography.cells)), np.float32))

    def advance(self, heat: Heat, forcing: np.ndarray, year: int) -> np.ndarray:
        """Move `heat` through one year of (member, 12, input) forcing; return T, (member, 12, cell)."""
        heating = forcing[..., :1] + self._shading * aerosol_depth(self._geography, forcing)
        if self._cooling:
            heating += self._cooling.heating_wm2(year) * self._hazy
        surface, deep, months = heat.surface, heat.deep, []
        for month in range(12):
            ice_lost = self._unforced_ice[month] - SEA_ICE.value(self._climate[month] + surface)
            imported = np.vecdot(surface, self._transport)[:, None]
            gained = heating[:, month] + imported + self._uptake * deep + self._open_water[month] * ice_lost
            deep = deep + self._deep_gain * (surface - deep)
            surface = self._kept * surface + self._gain * gained
            months.append(surface)
        heat.surface, heat.deep = surface, deep
        return np.stack(months, axis=1)


def _feedback(geography: Geography, model: SyntheticModel) -> np.ndarray:
    """λ, W m⁻² K⁻¹: weak over land and toward the poles, above all the north, which so warm most."""
    polar = geography.sine**6 * np.where(geography.sine > 0, 1.9, 1.0)
    regional = model.quirks(24, "feedback") @ geography.smooth_modes(24)
    shape = 0.6 * geography.sea - polar + 0.15 * regional
    # The extra 0.2 makes up for the ice and for warming that gathers where λ is weak.
    return _DOUBLED_CO2_WM2 / model.sensitivity + 0.2 + shape - shape @ geography.weights


def _single(field: np.ndarray) -> np.ndarray:
    return field.astype(np.float32)
