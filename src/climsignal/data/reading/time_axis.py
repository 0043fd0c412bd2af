"""Find the time axis of a NetCDF file or Zarr store."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from climsignal.data.assumptions import assumed
from climsignal.data.facts import UNDECLARED
from climsignal.data.periods import months_attributes
from climsignal.data.reading.runs import CESM_VARIABLES, cesm_case
from climsignal.data.reading.stores import attribute, is_cf_axis, numbers, texts
from climsignal.data.reading.timing import (
    CALENDARS,
    Frequency,
    TimeHints,
    Timing,
    calendar_name,
    from_dates,
    from_numbers,
    months_or_days,
)
from climsignal.data.reading.yearly import yearly_timing
from climsignal.runtime.errors import InputError

_NAMES = ("valid_time", "time", "time_counter", "t", "date", "times", "year", "years")
_BOUNDS_ENDINGS = ("_bnds", "_bounds", "_bound")
_UNDATED_DIMS = ("month", "month_number", "season")
_FREQUENCIES: dict[Frequency, str] = {
    "annual": r"yr|year|year_1|yearly|ann|annual|p1y",
    "monthly": r"(a|l|o|li|oi|si|e|aer)?mon|month|month_1|monthly|p1m",
    "submonthly": r"day|daily|day_\d+|p1d|\d+hr\w*|hour_\d+",
}
_FINEST_FIRST = ("monthly", "submonthly", "annual", "undated")


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """Records are numbered along `dims`: none for a lone record, two for (year, month) or (time, step)."""

    dims: tuple[str, ...]
    timing: Timing
    problem: str = ""
    stamped: tuple[np.ndarray, TimeHints] | None = None
    """The stamps and the hints, if no more than those dated the records."""

    def of_records(self, held: np.ndarray) -> "TimeAxis":
        """The axis of a variable that has values only where `held`, dated by those stamps alone."""
        if self.stamped is None or not held.any():
            return self
        stamps, hints = self.stamped
        timing = intervals(stamps[held], None, self.timing.calendar, hints)
        start, end = np.full((2, len(held)), np.nan)
        start[held], end[held] = timing.start, timing.end
        return replace(self, timing=replace(timing, start=start, end=end))


def intervals(stamps: np.ndarray, bounds: np.ndarray | None, calendar: str, hints: TimeHints) -> Timing:
    """What each stamp stands for. `bounds` is (record, 2); both are in months since year 0."""
    bounds = None if bounds is None else np.sort(bounds, axis=1)
    steps = np.diff(np.unique(stamps))
    width = 0 if bounds is None else np.ptp(bounds, axis=1).max()
    if len(steps):
        yearly = np.median(steps) > (7 if width >= 1.5 else 11)
    else:
        yearly = width >= 1.5 or (not width and (hints.frequency == "annual" or bool(hints.season)))
    return (yearly_timing if yearly else months_or_days)(stamps, bounds, calendar, hints)


def find_time_axes(dataset: xr.Dataset, path: Path) -> list[TimeAxis]:
    """One for each dimension that has dates, the finest first. An axis that cannot be read says why."""
    names = _time_variables(dataset)
    if not names:
        dim = next((dim for dim in (*_NAMES, *_UNDATED_DIMS) if dim in dataset.sizes), None)
        if dim in _NAMES and dataset.sizes[dim] != 1:
            raise InputError(f"{path} has a {dim} dimension with no dates. Add a time coordinate.")
        return [TimeAxis((dim,), _undated(dataset.sizes[dim])) if dim else TimeAxis((), _undated(1))]
    axes = []
    for name in names:
        try:
            axes.append(_time_axis(dataset, name, path))
        except InputError as problem:
            if name == names[0]:
                raise
            axes.append(TimeAxis(_dims(dataset.variables[name]), _undated(1), str(problem)))
    return sorted(axes, key=lambda axis: _FINEST_FIRST.index(axis.timing.frequency))


def _dims(variable: xr.Variable) -> tuple[str, ...]:
    return tuple(map(str, variable.dims))


def _time_axis(dataset: xr.Dataset, name: str, path: Path) -> TimeAxis:
    time = dataset.variables[name]
    dims = _dims(time)
    if not time.size:
        raise InputError(f"{path} has no time steps. Check the selection or the download that made it.")
    stated = attribute(time, "calendar", "calendar_type") or attribute(dataset, "calendar")
    calendar = known_calendar(assumed(path, key="calendar").get("calendar", stated), path)
    hints = _hints(dataset, name, calendar, path)
    if name.lower() in ("year", "years") and " since " not in attribute(time, "units"):
        return _from_year_variable(dataset, time, calendar, hints)
    if _is_climatology(time):
        return TimeAxis(dims, _undated(time.size))
    stamps = _months(time, attribute(time, "units"), calendar, path).ravel()
    # climsignal numbers the steps of its ensembles beside their stamps. A mean turns the numbers to floats.
    year, month = (
        item.values.ravel() if item is not None and item.dtype.kind == "i" and item.dims == dims else None
        for item in map(dataset.variables.get, ("year", "month"))
    )
    if calendar == "noleap" and year is not None and (year == stamps // 12).all():
        if month is not None and (np.abs(stamps % 12 + 0.5 - month) < 0.05).all():
            return TimeAxis(dims, Timing.of_steps("monthly", stamps // 1, calendar))
        if "month" not in dataset.variables and np.allclose(stamps % 12, 6 + 1 / 31):
            hints = replace(hints, whole_years=not hints.undeclared)
            return TimeAxis(dims, yearly_timing(stamps, None, calendar, hints, numbered=True))
    bounds = _bounds(dataset, name, calendar, path)
    timing = intervals(stamps, bounds, calendar, hints)
    return TimeAxis(dims, timing, stamped=(stamps, hints) if bounds is None else None)


def known_calendar(given: str, path: Path) -> str:
    if (calendar := calendar_name(given)) not in CALENDARS:
        raise InputError(f"{path} has the calendar {calendar!r}. Name one of: {', '.join(CALENDARS)}.")
    return calendar


def _hints(dataset: xr.Dataset, name: str, calendar: str, path: Path) -> TimeHints:
    time = dataset.variables[name]
    fields = {
        str(key): item
        for key, item in dataset.data_vars.variables.items()
        if set(time.dims) <= set(item.dims) and key != name and not str(key).endswith(_BOUNDS_ENDINGS)
    }
    marks = months_attributes(dataset)
    season = marks.get("season", "")
    label = dataset.variables.get("season")  # xarray leaves this coordinate when one season is selected.
    if not season and label is not None and label.dims != ("season",) and label.dtype.kind in "OSUT":
        season = texts(label)[0] if len(set(texts(label))) == 1 else ""
    undeclared = marks.items() >= UNDECLARED.items()
    described = [f"{key} {attribute(item, 'long_name')}" for key, item in fields.items()]
    # Of several variables, one may be of a season; but that any is annual says what the axis is.
    annual = "annual" if "annual" in " ".join(described).lower() else ""
    return TimeHints(
        path,
        _stated_frequency(dataset, path),
        season,
        whole_years=attribute(dataset, "frequency").lower() == "yr" and not undeclared,
        undeclared=undeclared,
        title=attribute(dataset, "title"),
        description=described[0] if len(described) == 1 else annual,
        history=attribute(dataset, "history"),
        written_by_cesm=bool(cesm_case(dataset.attrs, path)) or _looks_like_cesm(dataset, calendar),
        annual_history=attribute(dataset, "time_period_freq") == "year_1",
        original_axis="bounds" in time.attrs,
    )


def _looks_like_cesm(dataset: xr.Dataset, calendar: str) -> bool:
    """Reanalyses use a few of its names too, but not its calendar."""
    names = CESM_VARIABLES if calendar == "noleap" else CESM_VARIABLES - {"TS", "PSL", "aice"}
    component = re.match(r"(CAM|CLM|CTSM)\d*\b|Community (Land|Terr)", attribute(dataset, "source"))
    return bool(component or names & set(dataset.variables))


def _time_variables(dataset: xr.Dataset) -> list[str]:
    """The likeliest on each dimension that holds data: by name, or else by what CF says of it.

    Counters come last, as NEMO's do after its `time_centered`, and a lone stamp counts only if alone.
    """
    ranked = []
    for name, variable in dataset.variables.items():
        key, units = str(name).lower(), attribute(variable, "units")
        # cfgrib lays forecasts out on (time, step), and dates them by a `valid_time` on both.
        if (
            variable.ndim > (2 if key == "valid_time" else 1)
            or attribute(variable, "standard_name") == "forecast_period"
        ):
            continue
        if key in _NAMES and (key != "t" or variable.dims == (name,)):
            order = _NAMES.index(key)
        elif is_cf_axis(variable, "time") or (variable.dims == (name,) and " since " in units):
            order = _NAMES.index("year") - 1
        else:
            continue
        counter = not units and variable.dtype.kind in "iuf" and variable.size and variable.values.min() < 2
        issued = attribute(variable, "standard_name") == "forecast_reference_time"
        ranked.append((not variable.ndim, bool(counter), issued, order, name != key, str(name)))
    found: dict[tuple, str] = {}
    for *_, name in sorted(ranked):
        dims = dataset.variables[name].dims
        if not any(set(dims) < set(other) and len(other) > 1 for other in found):
            found.setdefault(dims, name)
    used = [
        name
        for dims, name in found.items()
        if dims
        and any(dims[0] in item.dims for key, item in dataset.data_vars.variables.items() if key != name)
    ]
    return used or list(found.values())[:1]


def _undated(count: int) -> Timing:
    return Timing.of_steps("undated", np.arange(count))


def _is_climatology(time: xr.Variable) -> bool:
    if {"climatology", "climo_period"} & set(time.attrs) and time.size in (1, 4, 12, 365, 366):
        return True
    counts_months = re.fullmatch(r"(months?( of (the )?year)?)?", attribute(time, "units").lower())
    return bool(counts_months) and time.values.tolist() in (list(range(12)), list(range(1, 13)))


def _stated_frequency(dataset: xr.Dataset, path: Path) -> Frequency | None:
    """Resampling keeps the attributes and often the name, so the coarsest that any of them gives."""
    stated = attribute(dataset, "frequency", "time_period_freq", "time_coverage_resolution").lower()
    words = [stated, attribute(dataset, "table_id").lower()]
    if not stated.startswith(("day_", "hour_", "month_")):
        # A name may say "yearly" of one season a year.
        words += set(re.split(r"[._ ]", path.stem.lower())) - {"year", "yearly"}
    found = (key for key, pattern in _FREQUENCIES.items() for word in words if re.fullmatch(pattern, word))
    return next(found, None)


def _months(variable: xr.Variable, units: str, calendar: str, path: Path) -> np.ndarray:
    if variable.dtype.kind == "M":
        variable = variable.astype("datetime64[s]").astype(str)
    if variable.dtype.kind not in "iuf":
        dates = [re.match(r"(\d{4})-?(\d\d)(?:-?(\d\d)(?:[T _](\d\d))?)?", text) for text in texts(variable)]
        digits = [f"{d[1]}{d[2]}{d[3] or 15}{d[4] or '00'}" if d else "nan" for d in dates]
        variable, units = xr.Variable("time", np.array(digits, dtype=float)), "yyyymmddhh"
    values = numbers(variable)
    if np.isnan(values).any():
        raise InputError(
            f"{path} has time steps with no date. The run or the copy that wrote it was cut off."
        )
    return from_numbers(values, units, calendar, path)


def _bounds(dataset: xr.Dataset, name: str, calendar: str, path: Path) -> np.ndarray | None:
    time = dataset.variables[name]
    for candidate in (attribute(time, "bounds"), *(name + ending for ending in _BOUNDS_ENDINGS)):
        bounds = dataset.variables.get(candidate)
        if bounds is None or bounds.size != 2 * time.size or bounds.dtype.kind not in "iuf":
            continue
        bounds = bounds.compute().transpose(*time.dims, ..., missing_dims="ignore")
        units = attribute(bounds if " since " in attribute(bounds, "units") else time, "units")
        if " since " in units and not np.isnan(numbers(bounds)).any():
            return _months(bounds, units, calendar, path).reshape(-1, 2)
    return None


def _from_year_variable(dataset: xr.Dataset, year: xr.Variable, calendar: str, hints: TimeHints) -> TimeAxis:
    """Years alone, years with months and days beside them, or years and months as two dimensions."""
    dims, path = _dims(year), hints.path
    stamps = _months(
        year if year.dtype.kind in "iuf" else year.astype(float), "years", calendar, path
    ).ravel()
    month, day = (dataset.variables.get(name) for name in ("month", "day"))
    once_a_year = len(np.unique(stamps // 12)) == len(stamps)
    if month is not None and month.dims in ((), year.dims):
        if month.dtype.kind not in "iuf" or not np.isin(numbers(month), range(1, 13)).all():
            raise InputError(f"{path} has a `month` beside its years that is not 1 to 12. Number the months.")
        days = numbers(day).ravel() if day is not None and day.dims == year.dims else np.array(15)
        stamps = from_dates(stamps // 12, numbers(month).ravel(), days, calendar)
        if once_a_year and not days.ndim:
            return TimeAxis(dims, Timing.of_steps("monthly", stamps // 1, calendar))
    elif "month" in dataset.sizes:
        counted = month is not None and month.dtype.kind in "iuf" and month.values.min() > 0
        offsets = dataset["month"].values - 1 if counted else np.arange(dataset.sizes["month"])
        steps = (stamps[:, None] // 12 * 12 + offsets).ravel()
        return TimeAxis((*dims, "month"), Timing.of_steps("monthly", steps, calendar))
    elif once_a_year:
        return TimeAxis(dims, yearly_timing(stamps, None, calendar, hints, numbered=True))
    return TimeAxis(dims, intervals(stamps, None, calendar, TimeHints(path)))
