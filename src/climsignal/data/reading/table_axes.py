"""The time step and the cell of each row of a table."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from climsignal.data.assumptions import assumed
from climsignal.data.facts import UNDECLARED
from climsignal.data.reading.grids import check_places, named_regions, nowhere, rectilinear, scattered
from climsignal.data.reading.runs import CESM_VARIABLES
from climsignal.data.reading.space import (
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    REGION_NAMES,
    STATION_NAMES,
)
from climsignal.data.reading.time_axis import intervals, known_calendar
from climsignal.data.reading.timing import (
    MOST_YEARS,
    TimeHints,
    Timing,
    from_dates,
    from_numbers,
)
from climsignal.data.reading.yearly import yearly_timing
from climsignal.data.tables import TextTable, column_key
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

AXIS_HEADINGS = {
    "day": ("day",),
    "hour": ("hour",),
    "season": ("season",),
    **{key: (key,) for key in UNDECLARED},
    "calendar": ("calendar",),
    "region": ("region", *STATION_NAMES, *REGION_NAMES),
    "lat": LATITUDE_NAMES,
    "lon": LONGITUDE_NAMES,
    "area": ("area", "cell_area"),
}

# Points are a latitude-longitude grid with holes, such as the sea, if they fill this much of one.
_LEAST_FILLED = 0.05


def row_times(
    table: TextTable, keys: Mapping[str, str], variables: Collection[str]
) -> tuple[Timing, np.ndarray]:
    """The table's distinct steps, and the number of each row's."""
    dates = _dates(table, keys)
    if (wrong := ~dates["year"].between(0, MOST_YEARS)).any():
        table.refuse(keys.get("year") or keys["date"], wrong, "is not a year. Correct it.")
    year, month, day = (dates[key].to_numpy() for key in ("year", "month", "day"))
    stated = known_calendar(assumed(table.path, key="calendar").get("calendar", ""), table.path)
    hints = TimeHints(
        table.path,
        title=" ".join(table.preamble),
        description=" ".join(variables) if len(variables) == 1 else "",
        written_by_cesm=bool(CESM_VARIABLES & set(variables)),
    )
    if not month.any():
        years, steps = np.unique(year, return_inverse=True)
        return yearly_timing(
            years * 12.0, None, stated, _with_season(hints, table, keys), numbered=True
        ), steps
    if not month.all():
        table.refuse(keys["date"], dates["month"] == 0, "has no month, and other rows have. Give it one.")
    if not day.any():
        months, steps = np.unique(year * 12 + month - 1, return_inverse=True)
        return Timing.of_steps("monthly", months, stated), steps
    calendar = "360_day" if ((month == 2) & (day >= 30)).any() else stated
    if calendar == "standard" and not ((month == 2) & (day >= 29)).any() and len(np.unique(day)) > 27:
        calendar = "noleap"
    stamps, steps = np.unique(
        from_dates(year, month, np.where(day > 0, day, 15), calendar), return_inverse=True
    )
    if len(stamps) > 1 and _one_date_a_month(stamps, np.unique(year * 12 + month), len(np.unique(day))):
        stamps, steps = np.unique(stamps[steps] // 1 + 0.5, return_inverse=True)
    return intervals(stamps, None, calendar, hints), steps


def _one_date_a_month(stamps: np.ndarray, months: np.ndarray, distinct_days: int) -> bool:
    """Models stamp a month on different days, so a table of several may hold a few stamps for each month."""
    return len(months) < len(stamps) <= 3 * len(months) and distinct_days < 8 and len(months) > 2


def _dates(table: TextTable, keys: Mapping[str, str]) -> pd.DataFrame:
    """`year`, `month` and `day`, with 0 where the table is not that fine."""
    if "year" in keys and "month" in keys:
        day = table.whole_numbers(keys["day"]) if "day" in keys else 0
        if "day" in keys and (wrong := ~pd.Series(day).between(1, 31)).any():
            table.refuse(keys["day"], wrong, "is not a day of the month. Correct it.")
        hours = table.numbers(keys["hour"]).fillna(0) if "hour" in keys and "day" in keys else 0
        months = table.months(keys["month"])
        return pd.DataFrame(
            {"year": table.whole_numbers(keys["year"]), "month": months, "day": day + hours / 24}
        )
    heading = keys.get("date") or keys["year"]
    plain = table.cells[heading].str.fullmatch(r"\d{1,4}(?:[.,]\d+)?").all()
    if not plain and ("date" in keys or table.holds_dates(heading)):
        return table.dates(heading)
    years = table.numbers(heading)
    if years.isna().any() or not years.between(0, MOST_YEARS).all():
        table.refuse(heading, ~years.between(0, MOST_YEARS), "is not a year. Correct it.")
    # A model's own time, in days, steps by a month or a year.
    counts_days = years.nunique() > 2 and np.diff(np.unique(years)).min() >= 28
    if "date" in keys and (wrong := (years < 800) | counts_days).any():
        if "year" not in keys:
            table.refuse(heading, wrong, "is not a date. Write dates as 2015-01, or call the column `year`.")
        years = table.whole_numbers(keys["year"])
    if years.nunique() == (years // 1).nunique():
        return pd.DataFrame({"year": years // 1, "month": 0, "day": 0})
    months = from_numbers(years.to_numpy(), "years", "standard", table.path) // 1
    return pd.DataFrame({"year": months // 12, "month": months % 12 + 1, "day": 0}, years.index)


def _with_season(hints: TimeHints, table: TextTable, keys: Mapping[str, str]) -> TimeHints:
    seasons = table.cells[keys["season"]].str.upper().unique().tolist() if "season" in keys else [""]
    if len(seasons) > 1:
        raise InputError(
            f"{table.path} holds the seasons {', '.join(seasons[:6])}. Give each a file of its own."
        )
    undeclared = not set(UNDECLARED).isdisjoint(keys)
    return replace(
        hints,
        season=seasons[0],
        undeclared=undeclared,
        whole_years=is_prepared_table(table) and not undeclared,
    )


def is_prepared_table(table: TextTable) -> bool:
    """Whether it has the columns that climsignal writes."""
    headings = set(table.cells.columns)
    return headings >= {"model", "scenario", "member", "area"} and any(
        name.endswith("_units") for name in headings
    )


def row_cells(table: TextTable, keys: Mapping[str, str]) -> tuple[Cells, np.ndarray]:
    """The table's cells, and the number of each row's."""
    if ("lat" in keys) != ("lon" in keys):
        raise InputError(
            f"{table.path} has only one of latitude and longitude. Call the two `lat` and `lon`."
        )
    given = {key: table.numbers(keys[key]) for key in ("lat", "lon", "area") if key in keys}
    if (regions := _region_names(table, keys, given)) is not None:
        numbers, names = pd.factorize(regions)
        first = np.unique(numbers, return_index=True)[1]
        lat, lon, area = (
            given[key].to_numpy()[first] if key in given else None for key in ("lat", "lon", "area")
        )
        return named_regions(list(names), table.path, lat, lon, area), numbers
    if "lat" not in keys:
        return nowhere(table.path), np.zeros(len(table.cells), int)
    for key in ("lat", "lon"):
        if given[key].isna().any():
            table.refuse(keys[key], given[key].isna(), "is not a position. Every row needs one.")
    lat, lon = given["lat"].to_numpy(), given["lon"].to_numpy()
    check_places(lat, lon, table.path)
    return _points(table, lat, lon, given["area"].to_numpy() if "area" in given else None)


def _region_names(
    table: TextTable, keys: Mapping[str, str], given: Mapping[str, pd.Series]
) -> pd.Series | None:
    """Each row's region, from as many columns as it takes to tell them apart, as state and country may."""
    if "region" not in keys:
        return None
    names = table.labels(keys["region"])
    for heading in table.cells.columns:
        if heading != keys["region"] and column_key(heading) in AXIS_HEADINGS["region"]:
            other = table.labels(heading)
            shared = other.groupby(names).transform("nunique") > 1
            names = names.mask(shared, other + ", " + names)
    # A table of cells may say in which region each lies.
    if (
        "lat" in given
        and pd.DataFrame(given)[["lat", "lon"]].round(1).groupby(names).nunique().max(axis=None) > 1
    ):
        return None
    return names


def _points(
    table: TextTable, lat: np.ndarray, lon: np.ndarray, area: np.ndarray | None
) -> tuple[Cells, np.ndarray]:
    (rows, row), (columns, column) = _axis(lat), _axis(lon)
    numbers = row * len(columns) + column
    filled = len(np.unique(numbers))
    is_grid = filled == len(rows) * len(columns) or (
        filled >= _LEAST_FILLED * len(rows) * len(columns)
        and filled > 2 * max(len(np.unique(row)), len(np.unique(column)))
    )
    if not is_grid:
        numbers = pd.factorize(numbers)[0]
        first = np.unique(numbers, return_index=True)[1]
        return scattered(
            lat[first], lon[first], ("cell",), None if area is None else area[first], table.path
        ), numbers
    cells, kept = rectilinear(rows, columns, table.path)
    if kept is not None:
        column = np.abs((columns[:, None] - cells.grid["lon"].values + 180) % 360 - 180).argmin(axis=1)[
            column
        ]
        numbers = row * cells.shape[1] + column
    if area is not None:
        sizes = cells.area.copy()
        # A table's areas may be in any unit, and the cells that it leaves out need one too.
        ratio = np.nanmedian(sizes[numbers] / area)
        sizes[numbers] = np.where(area > 0, area * (1 if 0.5 < ratio < 2 else ratio), sizes[numbers])
        cells = Cells(
            cells.grid.assign_coords(area=cells.grid["area"].variable.copy(data=sizes.reshape(cells.shape)))
        )
    return cells, numbers


def _axis(degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rising values of an axis, with any lines of it that the table leaves out, and each row's number."""
    values, numbers = np.unique(degrees, return_inverse=True)
    # Tables that were joined from several may spell one place with different rounding.
    distinct = np.append(True, np.diff(values) > 1e-4)
    values, numbers = values[distinct], (np.cumsum(distinct) - 1)[numbers]
    if len(values) < 3:
        return values, numbers
    steps = np.diff(values)
    multiples = steps / np.median(steps[steps < 1.5 * steps.min()])
    if np.abs(multiples - multiples.round()).max() > 0.15 or multiples.sum() > 20 * len(values):
        return values, numbers
    positions = np.append(0, np.cumsum(multiples.round())).astype(int)
    return np.interp(np.arange(positions[-1] + 1), positions, values), positions[numbers]
