"""Climate indices, computed in each cell from monthly fields before any averaging over a region.

Fields and indices lie on (member, year, cell), or on (member, year, month, cell). The formulas work on
plain (member, year, step, cell) arrays, in which a year of one value has one step.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from climsignal.data.axes import MONTH_DAYS
from climsignal.data.preparing import season_months
from climsignal.data.units import convert
from climsignal.data.variables import VARIABLES
from climsignal.runtime.errors import InputError

ANNUAL, EVERY_STEP = "annual", "every step"
# Chances below 1 in 1000 cannot be read from a few decades, and the fitted distributions have bounds.
STANDARDISED_LIMIT = 3.09

WINDOW_YEARS = 20
MIDDLE = WINDOW_YEARS // 2 - 1
"""A window is named for its tenth year."""
_PLAIN_NAMES = {"tas": "temperature", "pr": "precipitation"}
_FREEZING_K = 273.15
_SOLAR_CONSTANT = 118.08  # MJ m⁻² day⁻¹
_LATENT_HEAT = 2.45  # MJ kg⁻¹


def months_of(season: str) -> range:
    """Counted from the January of the season's year, so the December before it is -1."""
    return range(12) if season == ANNUAL else season_months(season)


class Diagnostic(NamedTuple):
    """What is kept of a variable as members are drawn: one value a year, or `EVERY_STEP`."""

    variable: str
    season: str = ANNUAL
    scale: int = 0
    """The months, ending with the season's last, whose mean is taken. 0 for the season's own."""
    form: str = ""
    """What each month's temperature first becomes: `pet`, or the excess `above` or `below` `level`."""
    level: float = 0.0

    def __str__(self) -> str:
        """Its name in a Dataset of fields."""
        return " ".join(map(str, filter(None, [self.season, self.variable, *self[2:]])))

    @property
    def is_plain_mean(self) -> bool:
        return self.season != EVERY_STEP and not (self.scale or self.form)

    def add(self, into: np.ndarray, first: int, values: np.ndarray, lat: np.ndarray) -> None:
        """Add the years of `values`, from year number `first`, to `into`, which began as zeros."""
        if self.season == EVERY_STEP:
            into[:, first : first + values.shape[1]] = values
            return
        months = months_of(self.season)
        days = window_days(months[-1:], self.scale or len(months), values.shape[2])
        if self.form in ("above", "below"):
            excess = values - self.level if self.form == "above" else self.level - values
            add_windows(into, first, excess.clip(min=0, out=excess), np.sign(days))
        else:
            add_windows(into, first, oudin_pet(values, lat) if self.form else values, days / days.sum())

    def of(self, values: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """From all years at once."""
        if self.season == EVERY_STEP:
            return values
        kept = np.zeros_like(values[:, :, :1])
        self.add(kept, 0, values, lat)
        return kept


TEMPERATURE = Diagnostic("tas")


def by_step(values: xr.DataArray) -> np.ndarray:
    """As (member, year, step, cell or place)."""
    return values.values if "month" in values.dims else values.values[:, :, None]


class Index(NamedTuple):
    """What a goal watches: one value a year in each cell or, if `monthly`, one for each month of `season`."""

    variable: str
    season: str = ANNUAL
    kind: str = "mean"
    monthly: bool = False
    scale: int = 1
    """The months that SPI and SPEI accumulate."""
    above: float | None = None
    below: float | None = None
    pet: str | None = None
    """The variable of potential evapotranspiration, if it is not to come from temperature."""

    @property
    def is_time_mean(self) -> bool:
        return self.kind == "mean" and not self.monthly

    @property
    def is_standardised(self) -> bool:
        return self.kind in ("spi", "spei")

    @property
    def needs_months(self) -> bool:
        if self.kind == "spi" and not self.monthly:
            return self.season != ANNUAL or self.scale % 12 > 0
        return not self.is_time_mean

    @property
    def diagnostics(self) -> list[Diagnostic]:
        if self.monthly:
            names = [self.variable, self.pet or "tas"] if self.kind == "spei" else [self.variable]
            return [Diagnostic(name, EVERY_STEP) for name in names]
        if self.kind == "degree_months":
            form, level = ("below", self.below) if self.above is None else ("above", self.above)
            return [Diagnostic(self.variable, self.season, 0, form, level or 0.0)]
        # A standardised index is the same of a mean as of a total.
        scale = self.scale if self.is_standardised and self.scale != len(months_of(self.season)) else 0
        first = Diagnostic(self.variable, self.season, scale)
        if self.kind != "spei":
            return [first]
        return [
            first,
            first._replace(variable=self.pet) if self.pet else first._replace(variable="tas", form="pet"),
        ]

    @property
    def months(self) -> range:
        """Those that are looked up. An accumulation is read at the season's end, unless monthly."""
        months = months_of(self.season)
        return months[-1:] if self.is_standardised and not self.monthly else months

    @property
    def lead_years(self) -> int:
        """The first years of a run, which have no value because it reaches back before them."""
        return max(0, -((self.months[0] - self.scale + 1) // 12))

    @property
    def quantity(self) -> str:
        if self.kind != "mean":
            return "dryness" if self.is_standardised else "degree_months"
        return VARIABLES[self.variable].quantity if self.variable in VARIABLES else ""

    def units(self, of_variable: str) -> str:
        return of_variable if self.kind == "mean" else "1" if self.is_standardised else "K months"

    def __str__(self) -> str:
        season = "" if self.season == ANNUAL else f"{self.season} "
        if self.is_standardised:
            return f"{season}{self.kind.upper()}-{self.scale}"
        if self.kind == "degree_months":
            side = f"below {self.below:g}" if self.above is None else f"above {self.above:g}"
            return f"{season}degree months {side} K"
        name = _PLAIN_NAMES.get(self.variable, self.variable)
        return f"monthly {season}{name}" if self.monthly else f"{self.season} {name}"

    def of(self, fields: xr.Dataset, base: xr.Dataset, years: slice) -> tuple[xr.DataArray, xr.DataArray]:
        """The index in `fields` and in `base`. SPI and SPEI are calibrated on these `years` of `base`."""
        values = self._amounts(fields)
        early = values if base is fields else self._amounts(base)
        if not self.is_standardised:
            return values, early
        standardise, sample = {"spi": spi, "spei": spei}[self.kind], by_step(early.sel(year=years))

        def standardised(amounts: xr.DataArray) -> xr.DataArray:
            return amounts.copy(data=standardise(by_step(amounts), sample).reshape(amounts.shape))

        values = standardised(values)
        return values, values if base is fields else standardised(early)

    def _amounts(self, fields: xr.Dataset) -> xr.DataArray:
        amounts, *others = (fields[str(diagnostic)] for diagnostic in self.diagnostics)
        if others:
            amounts = amounts.copy(data=amounts.values - self._evapotranspiration(others[0]))
        if not self.monthly:
            return amounts
        weights = window_days(self.months, self.scale, 12)
        totals = np.zeros_like(amounts.values[:, :, : len(self.months)])
        add_windows(totals, 0, amounts.values, weights if self.is_standardised else np.sign(weights))
        months = np.array(self.months) % 12 + 1
        return xr.DataArray(totals, {**amounts.coords, "month": months}, amounts.dims)

    def _evapotranspiration(self, field: xr.DataArray) -> np.ndarray:
        """Its potential rate in mm/day, from the variable `pet` or else from temperature."""
        if not self.pet:
            return oudin_pet(field.values, field["lat"].values) if self.monthly else field.values
        rate = convert(field.values, field.attrs.get("units", ""), "mm/day", what=self.pet)
        if np.nansum(rate) < 0:
            raise InputError(
                f"{self.pet} is negative on average, as when a flux counts downward. Multiply it by -1, or "
                f"read it with --assume {self.pet}:positive=down."
            )
        return np.asarray(rate)


@cache
def window_days(ends: range, scale: int, steps: int) -> np.ndarray:
    """(years back, window, step): each step's days in the `scale` months that end with each of `ends`."""
    days = MONTH_DAYS
    if steps == 1:
        days, ends, scale = MONTH_DAYS.sum(keepdims=True), range(1), max(scale // 12, 1)
    back = np.arange(1 - (ends[0] - scale + 1) // steps)[:, None, None]
    lag = np.array(ends)[:, None] - np.arange(steps) + steps * back
    return (((lag >= 0) & (lag < scale)) * days).astype(np.float32)


def add_windows(into: np.ndarray, first: int, values: np.ndarray, weights: np.ndarray) -> None:
    """Add the years of `values`, from year number `first`, to the windows that they lie in.

    `weights` is (years back, window, step). A window that begins before the first year is NaN.
    """
    for back, shares in enumerate(weights):
        into[:, :back, shares.any(axis=1)] = np.nan
        later = into[:, first + back : first + back + values.shape[1]]
        windows, steps = np.nonzero(shares)
        if len(windows) == 0:
            continue
        rows, used = slice(windows[0], windows[-1] + 1), slice(steps.min(), steps.max() + 1)
        later[:, :, rows] += shares[rows, used] @ values[:, : later.shape[1], used]


def spi(totals: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The Standardized Precipitation Index (McKee et al. 1993): Φ⁻¹(q + (1 − q) G(x)).

    q is the share of `base` totals that are zero. G is a gamma distribution fitted to the others by
    Thom's (1958) approximation to maximum likelihood: α = (1 + √(1 + 4A/3)) / 4A, A = ln x̄ − mean(ln x).
    """
    base = base.astype(float)
    wet = base > 0
    count = wet.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = base.clip(min=0).sum(axis=1, keepdims=True) / count
        spread = np.log(mean) - np.log(np.where(wet, base, 1)).sum(axis=1, keepdims=True) / count
        shape = (1 + np.sqrt(1 + 4 * spread / 3)) / (4 * np.where(spread > 1e-12, spread, np.nan))
    dry = 1 - count / base.shape[1]
    probability = dry + (1 - dry) * special.gammainc(shape, totals.clip(min=0) * (shape / mean))
    return _deviate(probability, totals, base, np.isnan(shape))


def spei(balance: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The Standardized Precipitation Evapotranspiration Index (Vicente-Serrano et al. 2010).

    It is Φ⁻¹(F(x)) of precipitation minus potential evapotranspiration. F is the log-logistic
    (generalised logistic) distribution with the unbiased L-moments of `base` (Beguería et al. 2014).
    """
    ordered, count = np.sort(base.astype(float), axis=1), base.shape[1]
    rank = np.arange(count)[:, None, None]
    first, second = rank / (count - 1), rank * (rank - 1) / ((count - 1) * (count - 2))
    mean, scale, skew = (
        (ordered * weights).mean(axis=1, keepdims=True)
        for weights in (1, 2 * first - 1, 6 * second - 6 * first + 1)
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # Beyond its bound, F is 0 or 1.
        shape = -skew / np.where(scale > 1e-9, scale, np.nan)
        shape = np.where(np.abs(shape) < 1e-6, 1e-6, shape)
        width = scale * np.sinc(shape)
        centre = mean - width * (1 - 1 / np.sinc(shape)) / shape
        # Single precision is enough from here on, and the arrays are large.
        slope, centre, power = (term.astype(np.float32) for term in (shape / width, centre, -1 / shape))
        logit = power * np.log1p((slope * (centre - balance)).clip(min=-1))
    return _deviate(special.expit(logit), balance, base, np.isnan(shape))


def _deviate(
    probability: np.ndarray, values: np.ndarray, base: np.ndarray, unfitted: np.ndarray
) -> np.ndarray:
    """Where no distribution can be fitted, as in a month that is always dry, a value's rank stands in."""
    member, step, cell = np.nonzero(unfitted[:, 0] & np.isfinite(base).all(axis=1))
    sample, chosen = base[member, :, step, cell], values[member, :, step, cell]
    lower_less_higher = np.sign(chosen[:, :, None] - sample[:, None]).sum(axis=-1)
    probability[member, :, step, cell] = 0.5 + lower_less_higher / (2 * (base.shape[1] + 1))
    return special.ndtri(probability).clip(-STANDARDISED_LIMIT, STANDARDISED_LIMIT).astype(np.float32)


def oudin_pet(temperature: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Potential evapotranspiration in mm/day from monthly temperature in K: Rₐ/λ · (T + 5 °C)/100.

    This is the formula of Oudin et al. (2005). It grows by a few percent a kelvin, where
    Thornthwaite's grows by over ten in warm climates and so overstates future drying.
    """
    factor = (top_of_atmosphere_sunlight(lat) / _LATENT_HEAT / 100).astype(np.float32)
    excess = temperature - (_FREEZING_K - 5)
    return np.multiply(factor, excess.clip(min=0, out=excess), out=excess)


def top_of_atmosphere_sunlight(lat: np.ndarray) -> np.ndarray:
    """(month, cell) means in MJ m⁻² day⁻¹ (Allen et al. 1998, equations 21 to 25)."""
    latitudes, cell = np.unique(np.radians(lat), return_inverse=True)
    season = 2 * np.pi * np.arange(1, 366)[:, None] / 365
    declination = 0.409 * np.sin(season - 1.39)
    sunset = np.arccos((-np.tan(latitudes) * np.tan(declination)).clip(-1, 1))
    height = sunset * np.sin(latitudes) * np.sin(declination)
    height += np.cos(latitudes) * np.cos(declination) * np.sin(sunset)
    daily = _SOLAR_CONSTANT / np.pi * (1 + 0.033 * np.cos(season)) * height
    return (np.add.reduceat(daily, np.cumsum(MONTH_DAYS) - MONTH_DAYS) / MONTH_DAYS[:, None])[:, cell]


def first_windows(warming: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """For (member, year) warming, the (member, level) step that starts the first 20 years past the level.

    That is IPCC AR6's warming level. It is infinite if the level is never passed, minus infinity if the
    member's first 20 years are past it already, and NaN for a member with no whole window.
    """
    if warming.shape[1] < WINDOW_YEARS:
        return np.full((len(warming), len(levels)), np.nan)
    means = sliding_window_view(warming, WINDOW_YEARS, axis=1).mean(axis=-1)
    passed, whole = means[:, None] >= np.array(levels)[:, None], np.isfinite(means)[:, None]
    starts = np.where(passed.argmax(axis=-1) == whole.argmax(axis=-1), -np.inf, passed.argmax(axis=-1))
    return np.where(passed.any(axis=-1), starts, np.where(whole.any(axis=-1), np.inf, np.nan))


def window_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(member, level, ...) means of (member, year, ...) over those windows, and NaN where there is none."""
    means = np.full((*starts.shape, *values.shape[2:]), np.nan, np.float32)
    for member, level in np.argwhere(np.isfinite(starts)):
        first = int(starts[member, level])
        means[member, level] = values[member, first : first + WINDOW_YEARS].mean(axis=0)
    return means
