"""Fit the curves of the standard SSPs to the mean CMIP6 model's warming by each agent."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.signal import find_peaks

from climsignal.emulator.drivers.driver import TIMESCALES
from climsignal.emulator.drivers.history import SSPS_PART
from climsignal.emulator.drivers.ssp_curves import AGENTS, YEARS, SspCurves, hats, pulses
from climsignal.emulator.drivers.standard import COLUMNS
from climsignal.stats.impulse_response import impulse_response

# Closer together where the forcing bends. All scenarios share those up to the last historical year.
_PAST_KNOTS = (1750, 1800, 1850, 1885, 1915, 1935, 1955, 1975, 1995, 2005, SSPS_PART - 1)
_FUTURE_KNOTS = (2023, 2033, 2044, 2056, 2070, 2085, 2105, 2130, 2160, 2200, 2250, 2300)
_LEAST_ERUPTION_WM2 = 0.5

Warming = Callable[[np.ndarray], np.ndarray]


def fit_ssp_curves(table: pd.DataFrame, weights: np.ndarray) -> SspCurves:
    """Least squares in the warming, which is the sum of impulse responses with these `weights`."""

    def warming(forcing: np.ndarray) -> np.ndarray:
        each = [impulse_response(forcing, years, steps_per_year=1, before=forcing[0]) for years in TIMESCALES]
        return np.tensordot(weights, each, 1)

    by_scenario = dict(list(table[table["scenario"].str.startswith("ssp")].groupby("scenario")))
    forcing = np.array([rows.set_index("year").loc[YEARS, list(COLUMNS)] for rows in by_scenario.values()])
    forcing[..., 0] -= forcing[..., 1:].sum(-1)
    knots, volcanic = np.array(_PAST_KNOTS + _FUTURE_KNOTS), AGENTS.index("volcanic")
    onsets, sizes, lifetime = _eruptions(forcing[0, :, volcanic], hats(knots), warming)
    forcing[..., volcanic] -= pulses(onsets, lifetime) @ sizes
    basis, past = warming(hats(knots)), YEARS < SSPS_PART
    early, late = np.split(basis, [len(_PAST_KNOTS)], axis=1)
    shared = np.linalg.lstsq(early[past], warming(forcing[0])[past])[0]
    coefficients = [[*shared, *np.linalg.lstsq(late, warming(own) - early @ shared)[0]] for own in forcing]
    return SspCurves(np.array(list(by_scenario)), knots, np.round(coefficients, 3), onsets, sizes, lifetime)


def _eruptions(
    forcing: np.ndarray, background: np.ndarray, warming: Warming
) -> tuple[np.ndarray, np.ndarray, float]:
    """Their onsets, sizes and common lifetime. Given the onsets and lifetime, the rest is linear."""
    peaks, target = YEARS[find_peaks(-forcing, prominence=_LEAST_ERUPTION_WM2)[0]], warming(forcing)

    def solve(timing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = warming(np.column_stack([pulses(timing[:-1], timing[-1]), background]))
        amounts = np.linalg.lstsq(design, target)[0]
        return design @ amounts - target, amounts[: len(peaks)]

    bounds = np.append(peaks - 2, 0.2), np.append(peaks + 1, 2)
    timing = least_squares(lambda one: solve(one)[0], np.mean(bounds, 0), bounds=bounds).x.round(2)
    return timing[:-1], solve(timing)[1].round(2), float(timing[-1])
