"""One scenario of a forcing table, month by month, after the historical rows that it continues."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.forcing import KEY_COLUMNS, PARENTS, scenario_key
from climsignal.data.forcing_columns import name_and_units, variable_name
from climsignal.data.tables import column_key
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Experiments that do not branch from the end of the historical run, whatever their years.
_WITHOUT_HISTORY = re.compile(
    r"(esm-)?(hist-|historical.|pi-?(control|clim)|pre-?ind|abrupt|\dxco2|1pct|amip|g1\b)"
)
_HISTORICAL = ("esm-hist", "historical", "hist")


def stands_alone(scenario: str) -> bool:
    """Whether this is an experiment, such as piControl, to which the historical forcing does not lead."""
    return bool(_WITHOUT_HISTORY.match(scenario_key(scenario)))


def monthly_forcing(
    table: pd.DataFrame, scenario: str, columns: Sequence[str], member: str | None = None
) -> xr.DataArray:
    """One scenario's `columns` as (time, input), for every month from its first row to its last.

    An annual value holds for its twelve months. Rows that name no member serve the members that have none.
    The historical rows come first, if the scenario continues them.
    """
    source = table.attrs.get("source", "The forcing table")
    rows = _member_rows(_scenario_rows(table, scenario, source), member, f"{source}, scenario {scenario},")
    series, past = _by_month(rows, scenario, columns, source), history_before(table, rows)
    if past.empty:
        _note_gap(table, rows)
        return series
    name, start = past["scenario"].iloc[0], _first_months(rows).min()
    past = _member_rows(past, member, f"{source}, scenario {name},")
    trunk = scenario_key(past["scenario"].iloc[-1])
    earlier = _by_month(past, name, columns, source)
    if _last_months(past).max() + 1 < start:
        raise InputError(
            f"{source} has a gap between {name} and {scenario} for member {member}. "
            "Fill it; none is interpolated."
        )
    notify(f"In the forcing table, {scenario} continues the {trunk} rows, which are put before it.")
    return xr.concat([earlier.isel(time=slice(start - _first_months(past).min())), series], "time")


def history_before(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The historical rows that go before a scenario's `rows`: none, unless it takes over from them."""
    past = _history(table, rows)
    if past.empty:
        return past
    start, end = _first_months(rows).min(), _last_months(past).max()
    return past[(_first_months(past) < start) & (start <= end + 1) & (_last_months(rows).max() >= end)]


def rows_that_lead_to(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the scenarios that end in the month before `rows`, or those of one member, start."""
    ends = pd.Series(_last_months(table), table.index).groupby(table["scenario"]).transform("max")
    members = rows["member"].fillna("") if "member" in rows else rows["scenario"]
    return table[(ends + 1).isin(pd.Series(_first_months(rows), rows.index).groupby(members).min())]


def _history(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """All historical rows that the scenario of `rows` could continue."""
    if rows.empty or stands_alone(key := scenario_key(rows["scenario"].iloc[0])) or key in _HISTORICAL:
        return table.iloc[:0]
    spellings = {scenario_key(name): name for name in table["scenario"].unique()}
    parent = {scenario_key(child): name for child, name in PARENTS.items()}.get(key, "")
    if scenario_key(parent) in spellings:
        trunk = table[table["scenario"] == spellings[scenario_key(parent)]]
        if len(trunk := trunk[_first_months(trunk) < _first_months(rows).min()]):
            return pd.concat([history_before(table, trunk), trunk])
    wanted = _HISTORICAL if key.startswith("esm-") else _HISTORICAL[1:]
    return table[table["scenario"].isin([spellings[name] for name in wanted if name in spellings][:1])]


def _note_gap(table: pd.DataFrame, rows: pd.DataFrame) -> None:
    past = _history(table, rows)
    if len(past) and _last_months(past).max() + 1 < _first_months(rows).min():
        notify(
            f"The forcing table's historical rows end in {past['year'].max()} and {rows['scenario'].iloc[0]} "
            f"starts in {rows['year'].min()}, so they are not put before it. Fill the gap to use them."
        )


def _first_months(rows: pd.DataFrame) -> np.ndarray:
    """The first month that each row covers, counted from year 0."""
    return rows["year"].to_numpy(int) * 12 + (
        rows["month"].fillna(1).to_numpy(int) - 1 if "month" in rows else 0
    )


def _last_months(rows: pd.DataFrame) -> np.ndarray:
    return rows["year"].to_numpy(int) * 12 + (
        rows["month"].fillna(12).to_numpy(int) - 1 if "month" in rows else 11
    )


def _by_month(rows: pd.DataFrame, scenario: str, columns: Sequence[str], source: str) -> xr.DataArray:
    headings = [_heading(rows, column, source) for column in columns]
    monthly = "month" in rows and bool(rows["month"].notna().any())
    if monthly and rows["month"].isna().any():
        raise InputError(
            f"{source} has no month for {rows['year'][rows['month'].isna()].iloc[0]} in scenario {scenario}, "
            "whose other rows have one. Give a month in all of its rows, or in none."
        )
    given = _first_months(rows) if monthly else rows["year"].to_numpy(int)
    cells = rows[headings].to_numpy(float)
    steps, first, place = np.unique(given, return_index=True, return_inverse=True)
    values = cells[first]

    def refuse(step: int, problem: str, remedy: str) -> InputError:
        when = f"{step // 12}-{step % 12 + 1:02d}" if monthly else str(step)
        return InputError(f"{source} has {problem} for {when} in scenario {scenario}. {remedy}")

    # A row that is merely repeated does no harm.
    if not (agrees := np.isclose(cells, values[place], rtol=0, atol=0, equal_nan=True).all(axis=1)).all():
        raise refuse(given[~agrees].min(), "rows that disagree", "Keep one of them.")
    every = np.arange(steps[0], steps[-1] + 1)
    if len(every) > len(steps):
        raise refuse(np.setdiff1d(every, steps)[0], "no row", "Fill the gap; none is interpolated.")
    for row, position in np.argwhere(~np.isfinite(values))[:1]:
        raise refuse(every[row], f"no value of {columns[position]}", "Fill it in; a blank is not zero.")
    if not monthly:
        values, every = values.repeat(12, axis=0), np.arange(every[0] * 12, (every[-1] + 1) * 12)
    # Dates would take longer to make than all the rest, for each of a thousand members.
    coords = {"year": ("time", every // 12), "month": ("time", every % 12 + 1), "input": list(columns)}
    return xr.DataArray(values, coords, ("time", "input"))


def _heading(table: pd.DataFrame, column: str, source: str) -> str:
    inputs = {column_key(heading): heading for heading in table.columns if heading not in KEY_COLUMNS}
    spellings = column_key(column), variable_name(column), name_and_units(column)[0]
    key = next((key for key in spellings if key in inputs), None)
    if key is None:
        raise InputError(f"{source} has no column {column}. Choose from: {', '.join(inputs.values())}.")
    return inputs[key]


def _scenario_rows(table: pd.DataFrame, scenario: str, source: str) -> pd.DataFrame:
    names = list(table["scenario"].unique())
    matches = [name for name in names if scenario_key(name) == scenario_key(scenario)]
    if not matches:
        raise InputError(
            f"{source} has no scenario {scenario!r}; it has {', '.join(map(str, names))}. Choose one of "
            "those, or add rows for it. When fitting or evaluating, --scenario-map can match the names."
        )
    return table if len(matches) == len(names) else table[table["scenario"].isin(matches)]


def _member_rows(rows: pd.DataFrame, member: str | None, place: str) -> pd.DataFrame:
    if "member" not in rows:
        return rows
    names = rows["member"].fillna("").astype(str)
    keys = {name: _member_key(name) for name in names.unique()}
    for key in (_member_key(str(member or "")), ""):
        if spellings := [name for name in keys if keys[name] == key]:
            return rows if len(spellings) == len(keys) else rows[names.isin(spellings)]
    if not member and len(set(keys.values())) == 1:
        return rows
    raise InputError(
        f"{place} has rows for members {', '.join(names.unique())} but none for {member or 'any other'}. "
        "Add rows for it, or rows with the member left blank, which serve every member."
    )


def _member_key(name: str) -> str:
    """Spreadsheets turn member 001 into 1."""
    return re.sub(r"^0+(?=\d)", "", name.lower())
