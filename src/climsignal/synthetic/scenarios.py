"""The synthetic Earth's forcing table."""

import numpy as np
import pandas as pd

from climsignal.data.forcing import AEROSOL_COLUMNS

GREENHOUSE_COLUMN = "erf_total_wm2"
INPUTS = (GREENHOUSE_COLUMN, *AEROSOL_COLUMNS)
FIRST_YEAR, LAST_YEAR = 1850, 2150

# Each series is {year: value}, joined by straight lines and constant beyond its ends.
Knots = dict[int, float]

_HISTORY: Knots = {1850: 0.0, 1900: 0.2, 1950: 0.55, 1975: 1.0, 2000: 1.9, 2020: 2.7}
_GREENHOUSE_WM2: dict[str, Knots] = {
    "high": _HISTORY | {2050: 4.7, 2100: 8.5, 2150: 10.5},
    "overshoot": _HISTORY | {2040: 3.8, 2055: 4.0, 2100: 2.6, 2150: 2.0},
    "unforced": {1850: 0.0},
}
_AEROSOL: dict[str, dict[str, Knots]] = {
    "sai-ramp": {"aod": {2020: 0.0, 2100: 0.4}},
    "sai-steps": {
        "aod": {2024: 0.0, 2025: 0.25, 2044: 0.25, 2045: 0.05, 2059: 0.05, 2060: 0.4, 2084: 0.4, 2085: 0.1}
    },
    "sai-tilted": {
        "aod": {2020: 0.0, 2030: 0.2},
        "aod_north_south": {2025: 0.0, 2035: 0.15, 2049: 0.15, 2050: -0.15, 2070: -0.15, 2100: 0.1},
    },
    "sai-polar": {
        "aod": {2020: 0.0, 2040: 0.15, 2100: 0.3},
        "aod_equator_pole": {2025: 0.0, 2040: 0.25, 2054: 0.25, 2055: -0.12, 2075: -0.12, 2100: 0.2},
    },
    "sai-termination": {
        "aod": {2030: 0.0, 2045: 0.2, 2069: 0.32, 2070: 0.0},
        "aod_north_south": {2030: 0.0, 2069: 0.06, 2070: 0.0},
        "aod_equator_pole": {2030: 0.0, 2069: 0.1, 2070: 0.0},
    },
}

TEST_SCENARIO = "sai-termination"
# Between them these move each input while the others hold still.
TRAINING_SCENARIOS = ("high", "overshoot", "sai-ramp", "sai-steps", "sai-tilted", "sai-polar")

_PREINDUSTRIAL_CO2_PPM = 284.0
_WM2_PER_E_FOLDING_OF_CO2 = 6.4  # The other greenhouse gases rise in step with CO₂.


def synthetic_forcing() -> pd.DataFrame:
    """Annual forcing for 1850–2150.

    `high` reaches 8.5 W m⁻² in 2100, `overshoot` peaks at 4 in 2055, and `unforced` has none. The others add
    aerosol to `high`. It is even, and grows in `sai-ramp` or jumps in `sai-steps`. It swings between the
    hemispheres in `sai-tilted`, and between equator and poles in `sai-polar`. In `sai-termination`, which is
    best kept for testing, it starts in 2030 and stops in 2070.
    """
    series = {name: {GREENHOUSE_COLUMN: knots} for name, knots in _GREENHOUSE_WM2.items()}
    series |= {name: series["high"] | schedule for name, schedule in _AEROSOL.items()}
    return pd.concat([_scenario(name, columns) for name, columns in series.items()], ignore_index=True)


def _scenario(name: str, columns: dict[str, Knots]) -> pd.DataFrame:
    years = np.arange(FIRST_YEAR, LAST_YEAR + 1)
    values = {column: np.zeros(len(years)) for column in INPUTS}
    for column, knots in columns.items():
        values[column] = np.interp(years, list(knots), list(knots.values()))
    co2 = _PREINDUSTRIAL_CO2_PPM * np.exp(values[GREENHOUSE_COLUMN] / _WM2_PER_E_FOLDING_OF_CO2)
    return pd.DataFrame({"scenario": name, "year": years, "co2_ppm": co2, **values})
