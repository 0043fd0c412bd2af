"""The interval that each record of a file averages.

Times are counted in months since the start of year 0, so 24180.5 is the middle of January 2015 on
every calendar.
"""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import cftime
import numpy as np

from climsignal.data.periods import season_months
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

MOST_YEARS = 25_000
DAYS_A_MONTH = 365.25 / 12
CALENDARS = ("standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")

Frequency = Literal["submonthly", "monthly", "annual", "undated"]

_OTHER_NAMES = {"": "standard", "gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_OTHER_NAMES |= {"no_leap": "noleap", "365": "noleap", "365_days": "noleap", "360": "360_day"}
_MIDNIGHT_OF_THE_FIRST = {"day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
# In months. It must stay under a second, because 23:59:59 on 31 January is still January.
_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Timing:
    """Each record's `start` and `end` in months. Undated records are numbered, and a NaN start is unused."""

    frequency: Frequency
    start: np.ndarray
    end: np.ndarray
    calendar: str = "standard"
    season: str = ""
    undeclared: bool = False
    """There is one step a year, and nothing says which months it holds."""
    bounded: bool = False
    """Time bounds cover each step. Those that xarray averaged do not."""

    @classmethod
    def of_steps(cls, frequency: Frequency, steps: np.ndarray, calendar: str = "standard") -> "Timing":
        """From years for annual data, and otherwise from year × 12 + month - 1."""
        length = 12 if frequency == "annual" else 1
        start = np.asarray(steps, dtype=float) * length
        return cls(frequency, start, start + length, calendar)

    @property
    def days(self) -> np.ndarray:
        """The length of each record."""
        if self.frequency == "undated":
            return np.full(len(self.start), DAYS_A_MONTH)
        if self.season:
            held = np.nan_to_num(self.start)[:, None] + np.array(season_months(self.season))
            return month_lengths(held.ravel(), self.calendar).reshape(held.shape).sum(1)
        months = np.arange(int(np.nanmin(self.start)), int(np.nanmax(self.end)) + 2)
        edges = np.append(0, np.cumsum(month_lengths(months[:-1], self.calendar)))
        return np.interp(self.end, months, edges) - np.interp(self.start, months, edges)

    def place_in_year(self, count: int) -> np.ndarray:
        """Each record's month, if `count` is 12, or else its day of a 365-day year; from 0."""
        edges = np.append(0, np.cumsum(month_lengths(np.arange(12), "noleap") if count > 12 else np.ones(12)))
        return np.interp(np.nan_to_num(self.start + self.end) / 2 % 12, np.arange(13), edges).astype(int)


@dataclass(frozen=True)
class TimeHints:
    """What a file says of its time steps, apart from the stamps and their bounds."""

    path: Path
    frequency: Frequency | None = None
    """As the attributes or the name give it, which for resampled data may be that of the original."""
    season: str = ""
    whole_years: bool = False
    """It has CMIP's `frequency` yr, or is an annual ensemble of climsignal's."""
    undeclared: bool = False
    """climsignal has marked it as of undeclared months."""
    title: str = ""
    description: str = ""
    history: str = ""
    written_by_cesm: bool = False
    annual_history: bool = False
    """CESM wrote these annual means itself."""
    original_axis: bool = False
    """The time axis still names its bounds, so nobody has replaced its stamps."""


def calendar_name(given: str) -> str:
    return _OTHER_NAMES.get(given.lower(), given.lower())


def month_lengths(months: np.ndarray, calendar: str) -> np.ndarray:
    """The days in each of these months, which are counted from year 0."""
    distinct, position = np.unique(np.asarray(months, dtype=int), return_inverse=True)
    return np.array([_year_lengths(month // 12, calendar)[month % 12] for month in distinct.tolist()])[
        position
    ]


@cache
def _year_lengths(year: int, calendar: str) -> list[int]:
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        return [
            cftime.datetime(year, m, 1, calendar=calendar, has_year_zero=True).daysinmonth
            for m in range(1, 13)
        ]


def step_label(step: int, annual: bool) -> str:
    return f"{step:04d}" if annual else f"{step // 12:04d}-{step % 12 + 1:02d}"


def from_dates(year: np.ndarray, month: np.ndarray, day: np.ndarray, calendar: str) -> np.ndarray:
    """Months since year 0. `day` counts from 1 and may hold a fraction."""
    months = np.asarray(year, dtype=int) * 12 + np.asarray(month, dtype=int) - 1
    return months + (day - 1) / month_lengths(months, calendar)


def from_numbers(values: np.ndarray, units: str, calendar: str, path: Path) -> np.ndarray:
    """Months since year 0 from stamps in CF's units, or as months since, yyyymm or decimal years."""
    spelled = units.strip().lower()
    try:
        if match := re.match(
            r"(?:common_|calendar_)?(month|year)s? +since +(-?\d+)(?:-(\d+))?(?:-(\d+))?", spelled
        ):
            origin = int(match[2]) * 12 + int(match[3] or 1) - 1 + (int(match[4] or 1) - 1) / 31
            months = origin + (values * (12 if match[1] == "year" else 1)).round(2)
        elif " since " in spelled:
            months = _from_elapsed(values, units, calendar)
        else:
            months = _from_digits(values, spelled, calendar)
        if np.abs(months).max() > 12 * MOST_YEARS:
            raise ValueError(f"they pass the year {MOST_YEARS}")
    except (ValueError, OverflowError, TypeError) as cause:
        raise InputError(
            f"{path}: times such as {values.flat[0]:g} in units {units!r} on the calendar {calendar!r} are "
            f"not dates ({cause}). Give the time axis units such as 'days since 1850-01-01'."
        ) from cause
    nearest = months.round()
    return np.where(np.abs(months - nearest) < _ROUNDING, nearest, months)


def _from_elapsed(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Only the edges of months are converted, so that hourly data cost no more than monthly."""
    units = re.sub(r"(since\s+\d+(?:-\d+)?)$", lambda m: m[1] + "-01" * (2 - m[1].count("-")), units.strip())
    # Months are those of the file's own clock: converted to UTC, its 1 February may fall in January.
    units = re.sub(r"(:\d\d(?:\.\d*)?) *[+-]\d\d?(?::?\d\d)?$", r"\1", units)
    if units.startswith("nanosec"):
        values, units = values / 1e9, units.removeprefix("nano")
    zero = True if re.search(r"since\s+(0+-|-)", units) else None
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        first, last = cftime.num2date([values.min(), values.max()], units, calendar, has_year_zero=zero)
        if last.year - first.year > MOST_YEARS:
            raise ValueError(f"they span over {MOST_YEARS} years")
        months = np.arange(first.year * 12 + first.month - 1, last.year * 12 + last.month + 1)
        starts = [
            first.replace(year=m // 12, month=m % 12 + 1, **_MIDNIGHT_OF_THE_FIRST) for m in months.tolist()
        ]
        edges = cftime.date2num(starts, units, calendar, has_year_zero=zero)
    return np.interp(values, np.asarray(edges, dtype=float), months)


def _from_digits(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    packed = "ymm" in units.replace("-", "") or "%m" in units
    if not packed and re.fullmatch(r"(sec|min|hour|day|month)\w*", units):
        raise ValueError("they have no starting date")
    digits = len(str(int(np.abs(values).max())))
    if packed:
        digits = 10 if "hh" in units else 8 if "dd" in units or "%d" in units else 6
    if digits <= 4:
        if not re.search(r"year|yr|yyyy|a\.?d\b", units) and (units or values.min() < 800):
            raise ValueError("they have no starting date")
        return _from_decimal_years(values, calendar)
    if digits == 10:
        values = values // 100 + values % 100 / 24
    year, month = np.divmod((values // (1 if digits <= 6 else 100)).astype(int), 100)
    day = np.full(values.shape, 15.0) if digits <= 6 else values % 100
    if not ((month >= 1) & (month <= 12) & (day >= 1) & (day < 32)).all() or year.max() > MOST_YEARS:
        raise ValueError("they are not yyyymm or yyyymmdd")
    return from_dates(year, month, day, calendar)


def _from_decimal_years(years: np.ndarray, calendar: str) -> np.ndarray:
    months = years * 12
    if years.size > 1 and np.median(np.diff(np.sort(months, axis=None))) < 0.8:
        spans = np.arange(int(years.min()) * 12, int(years.max()) * 12 + 12)
        lengths = month_lengths(spans, calendar).reshape(-1, 12)
        edges = spans // 12 + ((lengths.cumsum(1) - lengths) / lengths.sum(1, keepdims=True)).ravel()
        return np.interp(years, np.append(edges, edges[-12] + 1), np.append(spans, spans[-1] + 1))
    if years.size > 1 and np.ptp(years % 1) == 0 and years.flat[0] % 0.5 == 0:
        return years // 1 * 12 + 6  # 1979 and 1979.5 name the year, and not its January or July.
    # 1850.08 is the start of February, rounded.
    at_starts = np.abs(months - months.round()).max() < 0.15
    return (months.round() if at_starts else np.floor(months)) + 0.5


def months_or_days(stamps: np.ndarray, bounds: np.ndarray | None, calendar: str, hints: TimeHints) -> Timing:
    """What stamps under a year apart stand for. `bounds` is (record, 2), and each pair rises."""
    steps = np.diff(np.unique(stamps))
    spacing = float(np.median(steps)) if len(steps) else None
    if bounds is not None and (width := float(np.median(np.ptp(bounds, axis=1)))) > 0:
        middle = bounds.mean(axis=1)
        # Tools put bounds halfway between stamps, so around the first of a month they straddle two months.
        guessed = 0.8 <= width < 1.5 and np.median(np.abs(middle - middle.round())) < 0.15
        if np.median(np.abs(middle - stamps)) > 1.1 * max(width, spacing or 0):
            notify(f"{hints.path.name}: the time bounds lie far from their stamps, and are ignored.")
        elif not guessed:
            return _from_bounds(bounds, width, spacing, calendar, hints.path)
    if spacing is None:
        spacing = 1 / DAYS_A_MONTH if hints.frequency == "submonthly" else 1
    if spacing < 0.8:
        return _within_months(stamps, calendar, hints)
    if steps.min(initial=1) > 1.5 or (len(steps) > 2 and spacing > 1.5):
        raise neither_months_nor_years(hints.path, spacing)
    if len(np.unique(np.floor(stamps))) < len(np.unique(stamps.round())):
        stamps = stamps.round()  # Steps of 30.4 days fall now before the first of a month, now after.
    return Timing.of_steps("monthly", np.floor(stamps) - _stamped_at_end(stamps, calendar, hints), calendar)


def neither_months_nor_years(path: Path, months: float) -> InputError:
    return InputError(
        f"{path} has steps of about {months:.0f} months. Give daily, monthly or annual data, "
        "or one season a year; `climsignal prepare --season` makes that from monthly data."
    )


def _from_bounds(
    bounds: np.ndarray, width: float, spacing: float | None, calendar: str, path: Path
) -> Timing:
    middle = bounds.mean(axis=1)
    if width >= 1.5:
        raise neither_months_nor_years(path, spacing or width)
    if width < 0.8 and (spacing is None or spacing < 0.8):
        start, end = bounds.T
        if spacing is not None and width < 0.9 * spacing:
            start, end = middle - spacing / 2, middle + spacing / 2
        return Timing("submonthly", np.where(end > start, start, np.nan), end, calendar)
    months = np.where(whole_records(bounds, 0.85 * width, path), np.floor(middle), np.nan)
    return replace(Timing.of_steps("monthly", months, calendar), bounded=width > 0.8)


def whole_records(bounds: np.ndarray, least: float, path: Path) -> np.ndarray:
    """Which span `least` months. Land models open with a record of their first time step."""
    widths = np.ptp(bounds, axis=1)
    if (partial := (widths < least) & (widths > 0.06 * least)).any():
        when = step_label(int(bounds[partial][0].mean()), annual=False)
        notify(f"{path.name}: steps that cover only part of their period, as at {when}, are left out.")
    return widths >= least


def _within_months(stamps: np.ndarray, calendar: str, hints: TimeHints) -> Timing:
    """A record covers the day, or the part of a day, in which it is stamped; CESM's ends at its stamp."""
    months = np.arange(int(stamps.min()) - 1, int(stamps.max()) + 3)
    edges = np.append(0, np.cumsum(month_lengths(months[:-1], calendar)))
    days = np.interp(stamps, months, edges)
    steps = np.diff(np.unique(days))
    step = float(np.median(steps)) if len(steps) else 1.0
    step = round(step) if step > 0.9 else 1 / round(1 / step)
    if step > 1:
        start = np.floor(days + 0.01)
    else:
        start = np.floor(days / step + 0.1) * step
        as_written = hints.original_axis or stamps.max() % 1 == 0
        if hints.written_by_cesm and as_written and np.allclose(start, days, atol=step / 10):
            start -= step
    return Timing(
        "submonthly", np.interp(start, edges, months), np.interp(start + step, edges, months), calendar
    )


def _stamped_at_end(stamps: np.ndarray, calendar: str, hints: TimeHints) -> bool:
    """Whether 1 February means January, in a file with no bounds to say so."""
    if (stamps % 1 != 0).any():
        return False
    first, last = int(stamps.min()), int(stamps.max())
    named = _months_in_name(hints.path.name)
    # Runs start in January and end in December, which CESM stamps as February and January.
    raw_ends, mended_ends = (first % 12 == 1) + (last % 12 == 0), (first % 12 == 0) + (last % 12 == 11)
    if named == (first, last):
        return False
    if named == (first - 1, last - 1) or (raw_ends == 2 and calendar == "noleap"):
        at_end = True
    elif hints.written_by_cesm:
        at_end = (hints.original_axis and hints.frequency != "submonthly") or raw_ends >= mended_ends
    else:
        return False
    if at_end:
        notify("Files with no time bounds that are stamped like CESM's were dated so: 1 February is January.")
    else:
        notify(f"{hints.path.name} comes from CESM but looks mended, and is dated as stamped.")
    return at_end


def _months_in_name(name: str) -> tuple[int, int] | None:
    match = re.search(r"(?<!\d)(\d{4})(\d\d)[-_](\d{4})(\d\d)(?!\d)", name)
    if match:
        return int(match[1]) * 12 + int(match[2]) - 1, int(match[3]) * 12 + int(match[4]) - 1
    match = re.search(r"\.(\d{4})-(\d\d)\.nc", name)
    return (int(match[1]) * 12 + int(match[2]) - 1,) * 2 if match else None
