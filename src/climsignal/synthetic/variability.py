"""Internal variability: stationary Gaussian noise whose variance is known in every cell and month.

A few hundred modes of unit variance carry it: an El Niño-like damped oscillation, slow patches of
sea temperature, and fast patches of temperature and of rain. Each cell adds a little noise of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from climsignal.synthetic.geography import Geography, northern_summer

EL_NINO_PERIOD_MONTHS = 48
_EL_NINO_MEMORY = 0.965
_SEA_MODES, _AIR_MODES, _RAIN_MODES = 30, 64, 64
# Month-to-month correlation of each mode. The first two are El Niño and its quarter-cycle lead.
_MEMORY = np.repeat([_EL_NINO_MEMORY, 0.95, 0.3, 0.1], [2, _SEA_MODES, _AIR_MODES, _RAIN_MODES])
_TURN = 2 * np.pi / EL_NINO_PERIOD_MONTHS
_OWN_RAIN_SHARE = 0.5


@dataclass
class Variability:
    """`modes` is (member, mode). Each member draws from streams of its own."""

    modes: np.ndarray
    mode_streams: list[np.random.Generator]
    heat_streams: list[np.random.Generator]
    rain_streams: list[np.random.Generator]

    @classmethod
    def seeded(cls, keys: Sequence[Sequence[int]]) -> "Variability":
        """One member for each key, drawn from the stationary distribution."""
        mode, heat, rain = ([np.random.default_rng([*key, topic]) for key in keys] for topic in (1, 2, 3))
        return cls(_draw(mode, len(_MEMORY)), mode, heat, rain)

    def advance(self) -> np.ndarray:
        """The modes through the next year, (member, 12, mode)."""
        year = _draw(self.mode_streams, 12, len(_MEMORY)) * np.sqrt(1 - _MEMORY**2).astype(np.float32)
        for month in range(12):
            warm, lead = self.modes[:, 0], self.modes[:, 1]
            carried = self.modes.astype(float)
            carried[:, 0] = np.cos(_TURN) * warm + np.sin(_TURN) * lead
            carried[:, 1] = np.cos(_TURN) * lead - np.sin(_TURN) * warm
            year[:, month] += _MEMORY * carried
            self.modes = year[:, month]
        return year


class VariabilityPatterns:
    """Turns modes into maps. `deviation` is the standard deviation of `temperature`, (12, cell)."""

    def __init__(self, geography: Geography) -> None:
        land, sea, sine = geography.land, geography.sea, geography.sine
        tropics = np.exp(-((geography.cells.lat / 25) ** 2))
        cold_tongue = sum(geography.bump(0, lon, 11) for lon in (195, 220, 245, 265)) / 1.3
        warm_pool = geography.bump(-3, 125, 16)
        air_size = 0.2 + 0.6 * land + (0.5 + 0.9 * land) * sine**2 + 0.7 * sine**8
        air, ocean = geography.smooth_modes(_AIR_MODES), geography.smooth_modes(_SEA_MODES)

        heat = np.vstack([cold_tongue - 0.2 * warm_pool, -0.15 * tropics, (0.15 + 0.15 * sea) * ocean])
        heat = np.vstack([heat, air_size * air])
        self._heat, self._own_heat = heat.astype(np.float32), (0.35 * air_size).astype(np.float32)
        self._season = (1 - 0.35 * sine * northern_summer(lag_months=1)).astype(np.float32)
        self.deviation = self._season * np.sqrt((heat**2).sum(0) + self._own_heat**2)

        # Warm seas are wet and warm land is dry.
        rain = np.vstack(
            [
                0.9 * cold_tongue - 0.7 * warm_pool,
                np.zeros_like(land),
                0.3 * tropics * sea * ocean,
                (0.15 * sea - 0.45 * land * (1 - sine**2)) * air,
                geography.smooth_modes(_RAIN_MODES),
            ]
        )
        # What falls in one place does not fall in another, so the global total varies little.
        rainy = geography.weights * (0.4 + tropics**4)
        rain -= (rain @ rainy / rainy.sum())[:, None]
        self._rain = (rain / np.linalg.norm(rain, axis=0) * np.sqrt(1 - _OWN_RAIN_SHARE**2)).astype(
            np.float32
        )

    def temperature(self, modes: np.ndarray, variability: Variability) -> np.ndarray:
        """K, (member, 12, cell)."""
        noise = _draw(variability.heat_streams, *self._season.shape)
        noise *= self._own_heat
        noise += modes[..., : len(self._heat)] @ self._heat
        noise *= self._season
        return noise

    def wetness(self, modes: np.ndarray, variability: Variability) -> np.ndarray:
        """Standard normal, (member, 12, cell)."""
        noise = _draw(variability.rain_streams, *self._season.shape)
        noise *= _OWN_RAIN_SHARE
        noise += modes @ self._rain
        return noise


def _draw(streams: Sequence[np.random.Generator], *shape: int) -> np.ndarray:
    values = np.empty((len(streams), *shape), np.float32)
    for stream, row in zip(streams, values, strict=True):
        stream.standard_normal(dtype=np.float32, out=row)
    return values
