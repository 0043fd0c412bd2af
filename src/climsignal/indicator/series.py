"""Yearly series: linear filters, and the internal variability in forced runs."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft

if TYPE_CHECKING:
    from torch import Tensor

_WINDOW_YEARS = 11
# Between models, differences slower than this are taken for differences in forced response.
_SLOWEST_NOISE_YEARS = 80


@cache
def running_line(years: int, window: int) -> np.ndarray:
    """(year, year) weights of a running least-squares line, which keeps a trend at both ends.

    This is the Savitzky–Golay filter of degree one.
    """
    window, steps = min(window, years), np.arange(years)
    starts = np.clip(steps - window // 2, 0, years - window)[:, None]
    middles, inside = starts + (window - 1) / 2, (starts <= steps) & (steps < starts + window)
    return inside * (1 + 12 * (steps[:, None] - middles) * (steps - middles) / (window**2 - 1)) / window


@cache
def cosine_basis(years: int) -> np.ndarray:
    """(wavenumber, year): the orthonormal DCT-II, from wavenumber 1. A product with it beats an FFT here."""
    return np.sqrt(2 / years) * np.cos(np.pi * np.outer(np.arange(1, years), np.arange(years) + 0.5) / years)


def smooth_years(series: "Tensor") -> "Tensor":
    """An 11-year running line through (..., year, feature)."""
    return series.new_tensor(running_line(series.shape[-2], _WINDOW_YEARS)) @ series


def detrended(values: np.ndarray) -> np.ndarray:
    """(year, feature) `values` less their least-squares line."""
    anomalies, steps = values - values.mean(0, dtype=float), np.arange(len(values)) - (len(values) - 1) / 2
    return anomalies - np.outer(steps, steps @ anomalies) / (steps @ steps)


def internal_variability(values: np.ndarray, models: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """`runs` of (run, year, feature) `values` without their forced response and their time mean.

    With n members of a model this is (x − x̄)·√(n / (n − 1)), whose variance is unbiased. A model's
    only member is measured from the mean of all runs instead. Its slowest cosines then hold the model's
    own response, so the next slowest stand in for them. It takes two runs or more.
    """
    samples, overall = np.empty((len(runs), *values.shape[1:]), values.dtype), values.mean(0)
    for model in np.unique(models[runs]):
        rows, members = models[runs] == model, np.flatnonzero(models == model)
        mean, size = (values[members].mean(0), len(members)) if len(members) > 1 else (overall, len(values))
        anomalies = (values[runs[rows]] - mean) * (size / (size - 1)) ** 0.5
        anomalies -= anomalies.mean(1, keepdims=True)
        if len(members) == 1:
            cosines = fft.dct(anomalies, axis=1, norm="ortho")
            slow = max(2, round(2 * values.shape[1] / _SLOWEST_NOISE_YEARS))
            cosines[:, 1 : 1 + slow] = cosines[:, 1 + slow : 1 + 2 * slow]
            anomalies = fft.idct(cosines, axis=1, norm="ortho")
        samples[rows] = anomalies
    return samples
