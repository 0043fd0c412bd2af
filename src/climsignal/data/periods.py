"""Day-weighted annual and seasonal means of monthly data."""

from collections.abc import Mapping
from functools import cache

import cftime
import dask.array
import numpy as np
import xarray as xr

from climsignal.data.assumptions import how_to_assume
from climsignal.data.axes import annual_axis
from climsignal.data.facts import UNDECLARED
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_INITIALS = "".join(name[0] for name in _MONTH_NAMES)


def annual_mean(data: xr.Dataset) -> xr.Dataset:
    """The mean of each calendar year, weighted by the month lengths of each run's own calendar.

    A cell that misses any month of a year is missing for that year. Annual data come back unchanged.

    Parameters
    ----------
    data
        An ensemble, or any of its runs and whole years.
    """
    if "season" in data.attrs:
        raise InputError(f"The data are {data.attrs['season']} means. An annual mean needs monthly data.")
    return _period_means(data, range(12), "year") if "month" in data.coords else data


def seasonal_mean(data: xr.Dataset, season: str) -> xr.Dataset:
    """Like `annual_mean`, for months given by their initials (`JJA`, `NDJFM`) or for one month (`Sep`).

    A season that spans the new year belongs to its January's year.

    Parameters
    ----------
    data
        An ensemble, or any of its runs and years. A winter needs the end of the year before.
    season
        The months.
    """
    season = season.strip().upper()
    months = season_months(season)
    if "month" in data.coords:
        return with_months(_period_means(data, months, f"{season} season"), {"season": season})
    if is_undeclared(data):
        raise InputError(
            f"Nothing says which months the data's yearly steps hold. If they are {season} means, say so: "
            f"{how_to_assume(f'season={season}')}. Otherwise give monthly data."
        )
    if data.attrs.get("season") != season:
        held = data.attrs.get("season", "annual")
        raise InputError(f"The data are {held} means. A mean over {season} needs monthly data.")
    return data


def with_months(data: xr.Dataset, attributes: Mapping[str, str]) -> xr.Dataset:
    """Each variable says which months it holds too, so that one taken out alone is not taken for annual."""
    timed = {
        name: field.assign_attrs(attributes).variable for name, field in data.items() if "time" in field.dims
    }
    return data.assign(timed).assign_attrs(attributes)


def months_attributes(data: xr.Dataset) -> dict[str, str]:
    """`season` and `UNDECLARED`, as the dataset has them, or else as its variables agree."""
    found = {}
    for key in ("season", *UNDECLARED):
        texts = {str(item.attrs[key]) for item in data.data_vars.variables.values() if key in item.attrs}
        if key in data.attrs or len(texts) == 1:
            found[key] = str(data.attrs[key]) if key in data.attrs else texts.pop()
    return found


def is_undeclared(data: xr.Dataset) -> bool:
    """Whether `data` have one step a year, of months that nothing has named."""
    marks = months_attributes(data)
    return "month" not in data.coords and "season" not in marks and marks.items() >= UNDECLARED.items()


def require_same_months(sources: Mapping[str, xr.Dataset]) -> None:
    """Refuse to match yearly steps of undeclared months with monthly data. The keys name the sources."""
    monthly = [label for label, data in sources.items() if "month" in data.coords]
    if monthly and (yearly := [label for label, data in sources.items() if is_undeclared(data)]):
        raise undeclared_beside_months(yearly[0], monthly[0])


def undeclared_beside_months(yearly: str, monthly: str) -> InputError:
    return InputError(
        f"Nothing says which months the yearly steps of {yearly} hold, so they cannot be matched with the "
        f"months of {monthly}. Say which, on reading: {how_to_assume('season=ANN', 'season=INITIALS')}."
    )


def season_months(season: str) -> range:
    """Months counted from the January of the season's year, so the December before it is -1."""
    season = season.strip().upper()
    if season in _MONTH_NAMES:
        return range(_MONTH_NAMES.index(season), _MONTH_NAMES.index(season) + 1)
    first = (_INITIALS * 2).find(season)
    if first < 0 or not 2 <= len(season) <= 12:
        raise InputError(
            f"{season!r} is not a season. Give the initials of successive months, such as DJF or JJAS, "
            "or one month, such as Sep."
        )
    first -= 12 * (first + len(season) > 12)
    return range(first, first + len(season))


def _period_means(data: xr.Dataset, months: range, period: str) -> xr.Dataset:
    years, steps = _whole_periods(data, months, period)
    means = data.drop_dims("time").assign_coords(annual_axis(years))
    weights = _month_lengths(data, years, months)
    for name, field in data.data_vars.items():
        if "time" in field.dims:
            means[name] = _weighted_means(field.variable, steps, weights)
    if "extrapolated" in data.coords and "time" in data["extrapolated"].dims:
        flags = data["extrapolated"].variable.isel(time=xr.Variable(("time", "month"), steps))
        means.coords["extrapolated"] = flags.any("month", keep_attrs=True)
    return means


def _whole_periods(data: xr.Dataset, months: range, period: str) -> tuple[np.ndarray, np.ndarray]:
    """The years for which the time axis has all of `months`, and those steps' positions, (year, month)."""
    held = data["year"].values.astype(int) * 12 + data["month"].values - 1
    years = np.arange(held.min() // 12, held.max() // 12 + 2)
    wanted = years[:, None] * 12 + np.array(months)
    present = np.isin(wanted, held)
    whole = present.all(axis=1)
    if not whole.any():
        first, last = (f"{step // 12}-{step % 12 + 1:02}" for step in (held.min(), held.max()))
        raise InputError(f"The data, from {first} to {last}, hold no whole {period}. Add the missing months.")
    partial = years[present.any(axis=1) & ~whole]
    if partial.size:
        notify(f"Left out {', '.join(map(str, partial))}: the data hold only part of that {period}.")
    order = np.argsort(held)
    return years[whole], order[np.searchsorted(held, wanted[whole], sorter=order)]


def _month_lengths(data: xr.Dataset, years: np.ndarray, months: range) -> xr.Variable:
    """The days in each month of each period, ([simulation,] time, month)."""
    calendars = data["calendar"].variable if "calendar" in data.coords else xr.Variable((), "noleap")
    days = np.array([_days(str(name) or "noleap", tuple(years), months) for name in calendars.values.flat])
    return xr.Variable((*calendars.dims, "time", "month"), days.reshape(*calendars.shape, len(years), -1))


@cache
def _days(calendar: str, years: tuple[int, ...], months: range) -> list[list[int]]:
    def length(year: int, month: int) -> int:
        # Model years may count from zero, which the real-world calendars otherwise skip.
        has_year_zero = True if year <= 0 else None
        return cftime.datetime(year, month, 1, calendar=calendar, has_year_zero=has_year_zero).daysinmonth

    return [[length(year + month // 12, month % 12 + 1) for month in months] for year in years]


def _weighted_means(field: xr.Variable, steps: np.ndarray, weights: xr.Variable) -> xr.Variable:
    """One task for each stored piece, so that no month is copied or read twice."""
    leading = [dim for dim in ("simulation", "time") if dim in field.dims]
    ordered = field.transpose(*leading, ...)
    axis = len(leading) - 1
    days = weights.set_dims({**{dim: field.sizes[dim] for dim in leading[:-1]}, **weights.sizes}).values
    means: np.ndarray | dask.array.Array
    if ordered.chunks is None:
        means = _average_months(ordered.values, steps, days)
    else:
        means = _average_months_lazily(ordered.data, axis, steps, days)
    return xr.Variable(ordered.dims, means, {**field.attrs, "cell_methods": "time: mean"}).transpose(
        *field.dims
    )


def _average_months_lazily(
    values: dask.array.Array, axis: int, steps: np.ndarray, days: np.ndarray
) -> dask.array.Array:
    # Each piece ends where a period ends, as near as can be to where a stored chunk does.
    ends = steps.max(axis=1) + 1
    if (steps.min(axis=1)[1:] < ends[:-1]).any():
        groups = np.array([len(steps)])
    else:
        groups = np.setdiff1d(np.searchsorted(ends, np.cumsum(values.chunks[axis]), side="right"), 0)
    edges = np.array([0, *ends[groups[:-1] - 1], values.shape[axis]])
    pieces = values.rechunk({axis: tuple(np.diff(edges).tolist())})
    counts = np.diff(groups, prepend=0)
    local_steps = dask.array.from_array(
        steps - edges[:-1].repeat(counts)[:, None], (tuple(counts.tolist()), -1)
    )
    lazy_days = dask.array.from_array(days, (*pieces.chunks[:axis], *local_steps.chunks))
    dims, month = tuple(range(values.ndim)), values.ndim
    return dask.array.blockwise(
        _average_months,
        dims,
        *(pieces, dims),
        *(local_steps, (axis, month)),
        *(lazy_days, (*dims[: axis + 1], month)),
        adjust_chunks={axis: local_steps.chunks[0]},
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0,) * values.ndim, np.result_type(values.dtype, np.float32)),
    )


def _average_months(values: np.ndarray, steps: np.ndarray, days: np.ndarray) -> np.ndarray:
    """([simulation,] time, ...) to ([simulation,] year, ...). One NaN month makes its year NaN."""
    *runs, years, _ = days.shape
    space = values.shape[len(runs) + 1 :]
    means = np.empty((*runs, years, *space), np.result_type(values, np.float32))
    for *run, year in np.ndindex(*runs, years):
        wanted = steps[year]
        months = values[*run, slice(wanted[0], wanted[-1] + 1) if (np.diff(wanted) == 1).all() else wanted]
        # Whole days, with the division last, keep a fraction of one at exactly one in single precision.
        lengths = days[*run, year].astype(means.dtype)
        means[*run, year] = np.einsum("m,m...->...", lengths, months) / lengths.sum()
    return means
