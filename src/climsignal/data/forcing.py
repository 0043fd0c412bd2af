"""Forcing tables: what drives each scenario, year by year or month by month."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from climsignal.data.tables import HEADINGS, Table, column_key, read_table
from climsignal.runtime.errors import InputError

AEROSOL_COLUMNS = ("aod", "aod_north_south", "aod_equator_pole")
KEY_COLUMNS = ("scenario", "member", "year", "month")

_MISSING_CODES = (-999, -999.9, -999.99, -9999, -99.99, -99999)


def scenario_key(name: str) -> str:
    """`SSP2-4.5`, `ssp245` and `SSP 245` are one scenario; other names differ only if their letters do."""
    key = str(name).strip().lower()
    return re.sub(r"[\s._\-]", "", key) if re.match(r"(ssp|rcp)[\s_\-]?\d", key) else key


def read_forcing(path: str | Path) -> pd.DataFrame:
    """Read a table with `scenario`, `year`, optional `month` and `member`, and a column for each input.

    Headings come back in lower case, and blank cells as NaN. Columns of text, such as notes, are left out.
    """
    table = read_table(path)
    found = {key: table.find(HEADINGS[key]) for key in (*KEY_COLUMNS, "date")}
    if found["scenario"] is None:
        raise InputError(
            f"{path} has no `scenario` column; it has {', '.join(table.cells.columns)}. "
            "Add one that names the scenario of each row."
        )
    if (blank := table.cells[found["scenario"]] == "").any():
        table.refuse(found["scenario"], blank, "names no scenario. Fill it in on every row.")
    columns = {"scenario": table.labels(found["scenario"]), **_read_times(table, found)}
    if found["member"]:
        columns["member"] = table.labels(found["member"])
    for heading in table.cells.columns:
        if heading not in found.values() and table.is_numeric(heading):
            values = table.numbers(heading)
            columns[column_key(heading)] = values.mask(values.isin(_MISSING_CODES))
    if set(columns) <= set(KEY_COLUMNS):
        raise InputError(f"{path} has no column of numbers to serve as forcing. Add one, such as co2_ppm.")
    forcing = pd.DataFrame(columns).reset_index(drop=True)
    forcing.attrs["source"] = str(path)
    return forcing


def _read_times(table: Table, found: dict[str, str | None]) -> dict[str, pd.Series]:
    if found["year"] is not None:
        # An annual value is often dated by the middle of its year, as 2015.5.
        years = table.numbers(found["year"])
        mid_year = not found["month"] and (years % 1 == 0.5).all() and years.between(0, 9999).all()
        times = {"year": years.astype(int) if mid_year else table.whole_numbers(found["year"])}
        if (wrong := ~times["year"].between(0, 9999)).any():
            table.refuse(found["year"], wrong, "is not a year. Write years from 0 to 9999.")
        if found["month"]:
            # Annual rows, such as the historical ones before a monthly scenario, leave it blank.
            dated = replace(table, cells=table.cells[table.cells[found["month"]] != ""])
            times["month"] = dated.months(found["month"])
        return times
    dates = table.dates(str(found["date"]))[["year", "month"]].astype(int)
    return dict(dates if dates["month"].nunique() > 1 else dates[["year"]])
