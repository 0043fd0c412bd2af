"""What an ensemble does, measured alike on real and on emulated members: its response and variability."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

import numpy as np
import scipy
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from climsignal.emulator.layout import Layout
from climsignal.emulator.scoring.forecasts import masked
from climsignal.emulator.scoring.trials import Trial
from climsignal.emulator.years import MONTHS, step_name

_PERIOD_YEARS = 20


def periods(trial: Trial) -> tuple[list[int], list[int]]:
    """The early and the late years. They do not overlap, so a single year is late only."""
    length = min(_PERIOD_YEARS, len(trial.years) // 2)
    return trial.years[:length], trial.years[-max(length, 1) :]


class ResponseTally:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._periods = trial, periods(trial)
        self._sums = np.zeros((2, *trial.layout.valid.shape))
        self._late_sums: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(trial.layout.valid.shape))
        self._late_years: dict[Hashable, int] = defaultdict(int)

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        early, late = self._periods
        if year in early or year in late:
            annual = members.mean(1, dtype=float)
            self._sums[int(year in late)] += annual.mean(0)
            for name, mean in zip(names, annual, strict=True) if year in late else ():
                self._late_sums[name] += mean
                self._late_years[name] += 1

    def late_noise(self, drawn: int) -> np.ndarray:
        """The (variable,) RMS gap that variability leaves between this late map and `drawn` members'."""
        layout, late = self._trial.layout, self._periods[1]
        whole = [
            total / len(late)
            for name, total in self._late_sums.items()
            if self._late_years[name] == len(late)
        ]
        if len(whole) < 2:
            return np.full(len(layout.variables), np.nan)
        share = np.mean([1 / self._trial.counts[year] for year in late]) + 1 / drawn
        return np.sqrt(layout.area_mean(np.var(whole, axis=0, ddof=1)) * share)

    def result(self) -> xr.Dataset:
        layout = self._trial.layout
        early, late = (total / len(years) for total, years in zip(self._sums, self._periods, strict=True))
        maps = {"late_map": late, "change_map": late - early}
        return xr.Dataset({k: layout.cells.unstack(masked(v, layout), ["variable"]) for k, v in maps.items()})


SEASONS = ("DJF", "MAM", "JJA", "SON")
# A cell with less than this share of its variable's mean variance has no correlations worth the name.
_STILL = 1e-6


def departures(members: np.ndarray) -> Iterator[np.ndarray]:
    """Each member minus their mean, scaled up to the variance that it has about the true mean."""
    count = len(members)
    mean = members.mean(0, dtype=float).astype(members.dtype)
    return ((member - mean) * (count / max(count - 1, 1)) ** 0.5 for member in members)


class VariabilityTally:
    """With `by_members`, an anomaly is the departure from the members' mean.

    Otherwise it is each month's change from a year before, over √2, which takes out the seasons and slow
    forced change without a second member.
    """

    def __init__(self, layout: Layout, by_members: bool) -> None:
        self._layout, self._by_members = layout, by_members
        variables, cells = layout.valid.shape
        self._pairs = list(combinations(range(variables), 2))
        self._squares = np.zeros((layout.steps_per_year, variables, cells))
        self._annual_squares, self._lagged = np.zeros((2, variables, cells))
        self._crossed = np.zeros((len(self._pairs), cells))
        self._years = self._lags = 0
        self._fields: dict[tuple[Hashable, int], np.ndarray] = {}
        self._decembers: dict[tuple[Hashable, int], np.ndarray] = {}

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        """`members` is (member, step, variable, cell), and zero where masked."""
        before, self._decembers = self._decembers, {}
        for name, anomalies in self._anomalies(year, names, members):
            self._squares += anomalies**2
            self._annual_squares += anomalies.mean(0) ** 2
            self._lagged += np.einsum("mvc,mvc->vc", anomalies[1:], anomalies[:-1])
            if (december := before.get((name, year - 1))) is not None:
                self._lagged += december * anomalies[0]
            for total, (first, second) in zip(self._crossed, self._pairs, strict=True):
                total += np.einsum("mc,mc->c", anomalies[:, first], anomalies[:, second])
            self._decembers[name, year] = anomalies[-1].copy()
            self._years, self._lags = (
                self._years + 1,
                self._lags + len(anomalies) - 1 + (december is not None),
            )

    def _anomalies(
        self, year: int, names: Sequence[Hashable], members: np.ndarray
    ) -> Iterator[tuple[Hashable, np.ndarray]]:
        if self._by_members:
            yield from zip(names, departures(members), strict=True)
            return
        before, self._fields = self._fields, {(n, year): f for n, f in zip(names, members, strict=True)}
        for name, fields in zip(names, members, strict=True):
            if (name, year - 1) in before:
                yield name, (fields - before[name, year - 1]) * 0.5**0.5

    def result(self) -> xr.Dataset:
        layout, unstack = self._layout, self._layout.cells.unstack
        by_month = self._squares / self._years
        variance = by_month.mean(0)
        lively = np.sqrt(np.where(variance > _STILL * layout.area_mean(variance)[:, None], variance, np.nan))
        maps = {
            "annual_sd_map": np.sqrt(self._annual_squares / self._years),
            "lag1_map": self._lagged / self._lags / lively**2,
        }
        result = xr.Dataset({k: unstack(masked(v, layout), ["variable"]) for k, v in maps.items()})
        if layout.steps_per_year > 1:
            by_season = np.roll(by_month, 1, axis=0).reshape(len(SEASONS), -1, *variance.shape).mean(1)
            result["monthly_sd_map"] = unstack(masked(np.sqrt(variance), layout), ["variable"])
            result["seasonal_sd_map"] = unstack(masked(np.sqrt(by_season), layout), ["season", "variable"])
            result.coords["season"] = list(SEASONS)
        if self._pairs:
            first, second = np.array(self._pairs).T
            correlation = (
                self._crossed / (layout.steps_per_year * self._years) / (lively[first] * lively[second])
            )
            result["correlation_map"] = unstack(correlation.astype(np.float32), ["pair"])
            result.coords["pair"] = [
                f"{layout.variables[a]} and {layout.variables[b]}" for a, b in self._pairs
            ]
        return result


NINO34 = "nino34"
_SEA_TEMPERATURES = ("tos", "TS", "tas")
# In steps, for monthly and for annual data: a segment of the spectrum, the least of one, and the longest lag.
_SPECTRAL_STEPS = {"monthly": (240, 36, 48), "annual": (40, 12, 10)}
_YEARS_FOR_EACH_DEGREE = 15


def nino34_weights(layout: Layout) -> np.ndarray | None:
    """(variable, cell) weights of the temperature in 5° S–5° N, 170–120° W; None if no cell is there."""
    cells, weights = layout.cells, np.zeros(layout.valid.shape, np.float32)
    names = [name for name in _SEA_TEMPERATURES if name in layout.variables]
    if not names or "region" in cells.dims or np.ptp(cells.lon) == 0:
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
        self._values = np.full(
            (len(names), len(self._years), trial.layout.steps_per_year, len(self._indices)), np.nan
        )

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        for name, fields in zip(names, members, strict=True):
            row = self._values[self._rows[name], year - self._years[0]]
            row[:, : len(self._weights)] = np.vecdot(fields, self._weights)
            if self._nino is not None:
                row[:, -1] = np.vecdot(fields, self._nino).sum(1)

    def result(self) -> xr.Dataset:
        anomalies = self._anomalies()
        months = anomalies.reshape(len(anomalies), -1, len(self._indices))
        variance = _mean(months**2)
        steps = self._trial.layout.steps_per_year
        lags = np.arange(_SPECTRAL_STEPS[step_name(steps)][2] + 1)
        lagged = [_mean(months[:, lag:] * months[:, : max(months.shape[1] - lag, 0)]) for lag in lags]
        frequency, power = spectrum(months, steps)
        result = xr.Dataset(
            {
                "annual_mean": (("run", "year", "index"), self._values.mean(2)),
                "index_monthly_sd": ("index", np.sqrt(variance)),
                "index_annual_sd": ("index", np.sqrt(_mean(anomalies.mean(2) ** 2))),
                "autocorrelation": (("lag", "index"), lagged / variance),
                "spectrum": (("frequency", "index"), power),
            },
            {
                "run": np.arange(len(anomalies)),
                "year": self._years,
                "index": self._indices,
                "lag": ("lag", lags, {"units": "month" if steps > 1 else "year"}),
                "frequency": ("frequency", frequency, {"units": "1/year"}),
            },
        )
        return result if steps > 1 else result.drop_vars("index_monthly_sd")

    def _anomalies(self) -> np.ndarray:
        """Departures from the members' mean; for a lone run, from each calendar month's smooth trend."""
        values = self._values
        present = np.isfinite(values[:, :, 0, 0])
        if self._trial.by_members:
            count = present.sum(0)[:, None, None]
            shared = np.array([self._trial.counts.get(year, 0) > 1 for year in self._years.tolist()])
            scale = np.where(shared[:, None, None], np.sqrt(count / np.maximum(count - 1, 1)), np.nan)
            return (values - np.nansum(values, 0) / count) * scale
        anomalies = np.full_like(values, np.nan)
        for row, known in enumerate(present):
            degree = min(3, 1 + known.sum() // _YEARS_FOR_EACH_DEGREE)
            if (freedom := known.sum() - degree - 1) > 0:
                basis = np.linalg.qr(np.vander(self._years[known] - self._years[known].mean(), degree + 1))[0]
                trend = np.tensordot(basis @ basis.T, values[row, known], 1)
                anomalies[row, known] = (values[row, known] - trend) * np.sqrt(known.sum() / freedom)
        return anomalies


def spectrum(series: np.ndarray, steps_per_year: int = MONTHS) -> tuple[np.ndarray, np.ndarray]:
    """Cycles a year, and Welch's (frequency, index) density of (member, step, index) series with gaps."""
    segment, least, _ = _SPECTRAL_STEPS[step_name(steps_per_year)]
    frequency = np.fft.rfftfreq(segment, 1 / steps_per_year)[1:-1]
    pieces = [
        member[stretch]
        for member in series
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(member[:, 0]))
    ]
    length = min(segment, max(map(len, pieces), default=0))
    if length < least:
        return frequency, np.full((len(frequency), series.shape[-1]), np.nan)
    windows = [sliding_window_view(p, length, axis=0)[:: length // 2] for p in pieces if len(p) >= length]
    _, power = scipy.signal.periodogram(
        np.concatenate(windows), steps_per_year, "hann", segment, detrend=False
    )
    return frequency, power.mean(0).T[1:-1]


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the finite values of the first two axes."""
    return np.nansum(values, (0, 1)) / np.isfinite(values).sum((0, 1))


# In mm/day. The edges miss round numbers, on which packed values pile up.
DRY = 0.105
_BINS_A_DECADE, _DECADES = 12, 3
RAIN_EDGES = DRY * 10 ** (np.arange(_BINS_A_DECADE * _DECADES + 1) / _BINS_A_DECADE)
_WET_QUANTILE = 0.99


def has_rain(layout: Layout) -> bool:
    """Whether `pr` is among the variables as an amount, and not as an anomaly."""
    return "pr" in layout.variables and layout.bounds[0, layout.variables.index("pr")] == 0


class RainTally:
    """Shares of area and time. The first bin is dry months, and the last has no upper end."""

    def __init__(self, layout: Layout) -> None:
        self._index = layout.variables.index("pr")
        self._weights = np.tile(layout.weights[self._index].astype(float), layout.steps_per_year)
        self._counts = np.zeros(len(RAIN_EDGES) + 1)

    def add(self, members: np.ndarray) -> None:
        """`members` is (member, step, variable, cell). Each year weighs the same, however many cover it."""
        for rain in members[:, :, self._index]:
            position = _BINS_A_DECADE * np.log10(np.fmax(rain.ravel(), DRY / 2) / DRY) + 1
            bins = position.clip(0, len(RAIN_EDGES)).astype(int)
            self._counts += np.bincount(bins, self._weights, len(self._counts)) / len(members)

    def shares(self) -> xr.DataArray:
        lower_edges = (
            "rain",
            np.r_[0, RAIN_EDGES],
            {"units": "mm/day", "long_name": "Lower edge of the bin"},
        )
        return xr.DataArray(self._counts / self._counts.sum(), {"rain": lower_edges}, "rain")

    def result(self) -> xr.Dataset:
        shares = self.shares()
        wet = np.exp(np.interp(_WET_QUANTILE, shares.values.cumsum()[:-1], np.log(RAIN_EDGES)))
        return xr.Dataset({"rain_histogram": shares, "dry_share": shares.values[0], "rain_p99": wet})


class Behaviour:
    """What an ensemble does, measured alike on real and on emulated members."""

    def __init__(self, trial: Trial, names: Sequence[Hashable]) -> None:
        self._trial = trial
        self._variability = VariabilityTally(trial.layout, trial.by_members)
        self._series, self.response = SeriesTally(trial, names), ResponseTally(trial)
        self._rain = RainTally(trial.layout) if has_rain(trial.layout) else None

    def add(self, year: int, names: Sequence[Hashable], members: np.ndarray) -> None:
        if self._trial.counts[year] > 1 or not self._trial.by_members:
            self._variability.add(year, names, members)
        self._series.add(year, names, members)
        self.response.add(year, names, members)
        if self._rain:
            self._rain.add(members)

    def result(self) -> xr.Dataset:
        parts = (self._variability, self._series, self.response, self._rain)
        return xr.merge([part.result() for part in parts if part], compat="override", join="exact")
