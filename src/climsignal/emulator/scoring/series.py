"""Area means and the Niño 3.4 index through time: their spread, memory and spectra."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import periodogram

from climsignal.emulator.layout import Layout
from climsignal.emulator.scoring.trials import Trial

NINO34 = "nino34"
_SEA_TEMPERATURES = ("tos", "TS", "tas")
_SEGMENT_MONTHS, _LEAST_SEGMENT_MONTHS, _LONGEST_LAG = 240, 36, 48
_YEARS_FOR_EACH_DEGREE = 15


def nino34_weights(layout: Layout) -> np.ndarray | None:
    """(variable, cell) weights of the temperature in 5° S–5° N, 170–120° W; None if no cell is there."""
    cells, weights = layout.cells, np.zeros(layout.valid.shape, np.float32)
    names = [name for name in _SEA_TEMPERATURES if name in layout.variables]
    if not names or "region" in cells.dims:
        return None
    index = layout.variables.index(names[0])
    inside = (np.abs(cells.lat) <= 5) & (cells.lon % 360 >= 190) & (cells.lon % 360 <= 240)
    weights[index] = layout.weights[index] * inside
    return weights / weights.sum() if weights.any() else None


class SeriesTally:
    """Keeps each member's indices whole, as they are small."""

    def __init__(self, trial: Trial, names: Sequence[Hashable]) -> None:
        self._trial, self._rows = trial, {name: row for row, name in enumerate(names)}
        self._weights, self._nino = trial.layout.weights.astype(float), nino34_weights(trial.layout)
        self._indices = [*trial.layout.variables, *([] if self._nino is None else [NINO34])]
        self._years = np.arange(trial.years[0], trial.years[-1] + 1)
        self._values = np.full((len(names), len(self._years), 12, len(self._indices)), np.nan)

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        for name, fields in zip(names, members, strict=True):
            row = self._values[self._rows[name], year - self._years[0]]
            row[:, : len(self._weights)] = np.vecdot(fields, self._weights)
            if self._nino is not None:
                row[:, -1] = np.vecdot(fields, self._nino).sum(1)

    def result(self) -> xr.Dataset:
        weather = self._weather()
        months = weather.reshape(len(weather), -1, len(self._indices))
        variance = _mean(months**2)
        lags = np.arange(_LONGEST_LAG + 1)
        lagged = [_mean(months[:, lag:] * months[:, : max(months.shape[1] - lag, 0)]) for lag in lags]
        frequency, power = spectrum(months)
        return xr.Dataset(
            {
                "annual_mean": (("run", "year", "index"), self._values.mean(2)),
                "index_monthly_sd": ("index", np.sqrt(variance)),
                "index_annual_sd": ("index", np.sqrt(_mean(weather.mean(2) ** 2))),
                "autocorrelation": (("lag", "index"), lagged / variance),
                "spectrum": (("frequency", "index"), power),
            },
            {
                "run": np.arange(len(weather)),
                "year": self._years,
                "index": self._indices,
                "lag": ("lag", lags, {"units": "month"}),
                "frequency": ("frequency", frequency, {"units": "1/year"}),
            },
        )

    def _weather(self) -> np.ndarray:
        """Departures from the members' mean; for a lone run, from each calendar month's smooth trend."""
        values = self._values
        present = np.isfinite(values[:, :, 0, 0])
        if self._trial.by_members:
            count = present.sum(0)[:, None, None]
            shared = np.array([self._trial.counts.get(year, 0) > 1 for year in self._years.tolist()])
            scale = np.where(shared[:, None, None], np.sqrt(count / np.maximum(count - 1, 1)), np.nan)
            return (values - np.nansum(values, 0) / count) * scale
        weather = np.full_like(values, np.nan)
        for row, known in enumerate(present):
            degree = min(3, 1 + known.sum() // _YEARS_FOR_EACH_DEGREE)
            if (freedom := known.sum() - degree - 1) > 0:
                basis = np.linalg.qr(np.vander(self._years[known] - self._years[known].mean(), degree + 1))[0]
                trend = np.tensordot(basis @ basis.T, values[row, known], 1)
                weather[row, known] = (values[row, known] - trend) * np.sqrt(known.sum() / freedom)
        return weather


def spectrum(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cycles a year, and Welch's (frequency, index) density of (member, month, index) series with gaps."""
    frequency = np.fft.rfftfreq(_SEGMENT_MONTHS, 1 / 12)[1:-1]
    pieces = [
        member[stretch]
        for member in series
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(member[:, 0]))
    ]
    length = min(_SEGMENT_MONTHS, max(map(len, pieces), default=0))
    if length < _LEAST_SEGMENT_MONTHS:
        return frequency, np.full((len(frequency), series.shape[-1]), np.nan)
    windows = [sliding_window_view(p, length, axis=0)[:: length // 2] for p in pieces if len(p) >= length]
    _, power = periodogram(np.concatenate(windows), 12, "hann", _SEGMENT_MONTHS, detrend=False)
    return frequency, power.mean(0).T[1:-1]


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the finite values of the first two axes."""
    return np.nansum(values, (0, 1)) / np.isfinite(values).sum((0, 1))
