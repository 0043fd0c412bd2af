"""Forcing tables: what drives each scenario, year by year or month by month."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import xarray as xr
from pandas.api.types import infer_dtype

from climsignal.data import fair, iamc
from climsignal.data.forcing_columns import (
    GMT,
    MISSING_CODES,
    RATE,
    base_in_title,
    input_values,
    is_like_aerosol,
    name_and_units,
    stated_base,
    target_units,
    unit_scale,
    unit_scales,
)
from climsignal.data.table_files import read_table
from climsignal.data.tables import HEADINGS, TextTable, column_key
from climsignal.data.units import convert, split_heading
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

TableLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | xr.Dataset | xr.DataArray

AEROSOL_COLUMNS = ("aod", "aod_north_south", "aod_equator_pole")
KEY_COLUMNS = ("scenario", "member", "year", "month")
# Experiments that branch from another scenario, by the CMIP6 controlled vocabulary.
PARENTS = {
    **dict.fromkeys(("ssp534-over", "g6sulfur", "g6solar", "g7cirrus"), "ssp585"),
    "ssp534-over-bgc": "ssp585-bgc",
    "esm-ssp534-over": "esm-ssp585",
    "ssp245-covid": "ssp245",
}

_STANDARD_NAME = re.compile(
    r"(ssp[\s_-]*\d|rcp)(?:[\s._-]*(1[._-]?9|2[._-]?6|3[._-]?4|4[._-]?5|[67][._-]?0|8[._-]?5)(?!\d|tg))?"
)
_LEVEL = re.compile(
    r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*((?:°|º|deg\w*)?\s*[kcf]|kelvin|)\s*", re.I
)
_WARMING_HEADING = re.compile(
    r"(global_)?(mean_)?(surface_)?(air_)?(temp|temperature|warming|tas)(_change|_anomaly)?|g[ms][as]t|value|0"
)
_INPUT = re.compile(r"injection_\d.*|gmt|aod|co2_ppm|.*_wm2")
_MEMBER_HEADING = re.compile(r"((run|member|config|reali[sz]ation|ensemble|ens|r)_?)?\d+")
# A column of these would say where, when or what is injected, which only headings can.
_QUALIFIER = re.compile(r"(injection_)?(lat|latitude|alt|altitude|height|season|species|substance)([_(].*)?")


def scenario_key(name: str) -> str:
    """`SSP2-4.5`, `ssp245` and `SSP 245` are one scenario; `ssp245-1.5Tg` and `ssp245-15Tg` are two."""
    key = str(name).strip().lower()
    if not (standard := _STANDARD_NAME.match(key)):
        return key
    rest = re.sub(r"[\s._-]+(?![\d\s._-])", "", key[standard.end() :])
    return re.sub(r"[\s._-]", "", standard[0]) + re.sub(r"[\s_]", "-", rest)


def read_forcing(path: TableLike) -> pd.DataFrame:
    """Read a table with `scenario`, `year`, optional `month` and `member`, and a column for each input.

    Parameters
    ----------
    path
        A text table or a DataFrame, which may have the IAMC layout, or FaIR's output.

    Returns
    -------
    pandas.DataFrame
        Headings are in lower case, and blank cells are NaN. Values whose units the table states are
        converted to W m⁻², ppm, K or Tg SO₂ a year. Columns of text, such as notes, are left out.
    """
    return as_forcing(path)


def as_forcing(source: TableLike, scenario: str | None = None) -> pd.DataFrame:
    """A file or a DataFrame as a forcing table. One that already is passes unchanged.

    `scenario` names the one series of a table that has no scenario column. By default its file does.
    """
    if isinstance(source, pd.DataFrame) and _is_forcing(source):
        return source
    return _read(source, scenario, is_warming=False)


def as_warming(source: TableLike | float, scenario: str | None = None) -> pd.DataFrame | float:
    """What a user gave as warming: a level in K, such as `2` or `2K`, or a table with `gmt` and no forcing.

    Unlike `as_forcing`, it takes a column such as `temperature` as `gmt`, and numbered columns as members.
    """
    if isinstance(source, int | float):
        return float(source)
    if isinstance(source, str | os.PathLike) and (level := warming_level(os.fspath(source))) is not None:
        return level
    is_read = isinstance(source, pd.DataFrame) and GMT in source and _is_forcing(source)
    table = source if isinstance(source, pd.DataFrame) and is_read else _read(source, scenario, True)
    if GMT not in table:
        raise InputError(
            f"{table.attrs['source']} has no column of warming; it has {', '.join(table.columns[:9])}. Call "
            "the global mean temperature `gmt`, and tell runs apart in a column `member`."
        )
    kept = [name for name in table if name in (*KEY_COLUMNS, GMT) or is_like_aerosol(name)]
    return table if len(kept) == table.shape[1] else table[kept]


def warming_level(text: str) -> float | None:
    """In K, from `2`, `2K` or `1.5 °C`. None for any other text."""
    if not (level := _LEVEL.fullmatch(text)):
        return None
    return float(convert(float(level[1]), level[2] or "K", "K", what="The warming level", difference=True))


def _read(source: TableLike, scenario: str | None, is_warming: bool) -> pd.DataFrame:
    if isinstance(source, xr.Dataset | xr.DataArray):
        return fair.read_fair(source, scenario or "fair", is_warming)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"Cannot read a table from a {type(source).__name__}. Give a path or a DataFrame.")
    if not isinstance(source, pd.DataFrame) and (path := Path(source)).suffix.lower() in (".nc", ".nc4"):
        return fair.read_fair(path, scenario or _scenario_in_name(path), is_warming)
    table = _surface_rows(read_table(source))
    is_fair = table.find(fair.TIMEBOUNDS) is not None
    is_magicc = "SURFACE_TEMP" in " ".join([table.path.name, *table.preamble])
    if is_warming or is_fair or is_magicc:
        table = _with_warming_named(table, scenario, is_warming, is_magicc)
    keys, key_headings = _read_keys(table, scenario)
    variable, value = table.find(["variable"]), table.find(["value", "values"])
    if variable and value:
        forcing = iamc.by_variable(table, keys, variable, value)
    else:
        forcing = _by_column(table, keys, [name for name in table.cells if name not in key_headings])
    about = {"simple_model": is_fair or is_magicc, **forcing.attrs, "source": str(table.path)}
    about["base"] = about.get("base") or base_in_title(table)
    if isinstance(source, pd.DataFrame):  # One that was read before remembers what its file declared.
        about |= {key: source.attrs[key] for key in ("base", "simple_model") if source.attrs.get(key)}
    forcing = iamc.every_year(forcing) if table.wide else fair.annual_means(forcing) if is_fair else forcing
    forcing.attrs = about
    return forcing


def _surface_rows(table: TextTable) -> TextTable:
    """FaIR gives the temperature of each layer of the ocean."""
    if not (layer := table.find(["layer"])):
        return table
    if not (is_surface := table.numbers(layer) == 0).any():
        raise InputError(f"{table.path} lacks layer 0, the surface. Save that layer.")
    return replace(table, cells=table.cells[is_surface].drop(columns=layer))


def _with_warming_named(
    table: TextTable, scenario: str | None, is_warming: bool, is_magicc: bool
) -> TextTable:
    """The table with its warming under `gmt`, if it has one such column, or one for each run."""
    labels = {table.find(HEADINGS[key]) for key in (*KEY_COLUMNS, "date")}
    names = {text: column_key(split_heading(text)[0]) for text in table.cells if text not in labels}
    if GMT in (name_and_units(text)[0] for text in names) or table.find(["variable"]):
        return table
    found = [
        text
        for text, name in names.items()
        if (_WARMING_HEADING.fullmatch(name) if is_warming else name == "temperature")
        or (is_magicc and name in ("global", "world"))
    ]
    runs = [text for text in names if table.is_numeric(text)]
    if len(found) == 1 and not (names[found[0]] == "0" and len(runs) > 1):
        units = split_heading(found[0])[1]
        heading = f"{GMT} ({units})" if units else GMT
        cells = table.cells.drop(columns=[text for text in runs if is_magicc and text != found[0]])
        stated = table.units | {heading: table.units.get(found[0], "")}
        return replace(table, cells=cells.rename(columns={found[0]: heading}), units=stated)
    if not is_warming or not runs or any(target_units(names[text]) for text in runs):
        return table
    keys = [scenario_key(split_heading(text)[0]) for text in runs]
    if scenario_key(scenario or "") in keys or all(map(_STANDARD_NAME.match, keys)):
        return _with_runs_in_rows(table, runs, "scenario")
    if table.find(fair.TIMEBOUNDS) or all(_MEMBER_HEADING.fullmatch(names[text]) for text in runs):
        return _with_runs_in_rows(table, runs, "member")
    return table


def _with_runs_in_rows(table: TextTable, runs: list[str], key: str) -> TextTable:
    if table.find([*HEADINGS[key], "unit", "units"]):
        return table
    notify(f"Each column of numbers in {table.path} is read as the warming of one {key}.")
    parts = [
        table.cells.drop(columns=runs)
        .assign(**{key: name, GMT: table.cells[text], "units": units or table.units.get(text, "")})
        .set_axis(table.cells.index.astype(str) + f", column {text}")
        for text, (name, units) in zip(runs, map(split_heading, runs), strict=True)
    ]
    cells = pd.concat(parts)
    return replace(table, cells=cells[cells[GMT] != ""] if (cells[GMT] != "").any() else cells)


def _read_keys(table: TextTable, scenario: str | None) -> tuple[pd.DataFrame, set[str | None]]:
    """Each row's scenario, year, and any month and member, with the headings that they come from."""
    found = {key: table.find(HEADINGS[key]) for key in (*KEY_COLUMNS, "date")}
    if found["scenario"] is None:
        names = pd.Series(scenario or _scenario_in_name(table.path), table.cells.index)
    else:
        if (blank := table.cells[found["scenario"]] == "").any():
            table.refuse(found["scenario"], blank, "names no scenario. Fill it in on every row.")
        names = table.labels(found["scenario"])
    keys = pd.DataFrame({"scenario": names, **_read_times(table, found)})
    if not (found["scenario"] or found["member"] or table.find(["variable"])) and keys.duplicated().any():
        raise InputError(
            f"{table.path} has no `scenario` column, and several rows for one date; it has "
            f"{', '.join(table.cells.columns)}. Call the column that tells them apart `scenario`."
        )
    if found["member"]:
        keys["member"] = table.labels(found["member"])
    return keys, set(found.values())


def _by_column(table: TextTable, keys: pd.DataFrame, headings: list[str]) -> pd.DataFrame:
    monthly, shared = "month" in keys, table.find(["unit", "units"])
    unit_columns = [text for text in headings if re.fullmatch(r"(.*_)?units?", column_key(text))]
    named = {text: name_and_units(text) for text in headings if text not in unit_columns}
    qualifiers = [
        text for text in named if _QUALIFIER.fullmatch(column_key(text)) and table.cells[text].any()
    ]
    if qualifiers and any(target_units(name) == RATE for name, _ in named.values()):
        raise InputError(
            f"{table.path} has a column {qualifiers[0]}, which would be ignored. Remove it. An injection's "
            "heading gives its place and units, as `injection_60N_13km (Tg S/yr)`, and monthly rows a season."
        )
    columns, base, unread = {}, None, []
    for text, (name, units) in named.items():
        # An input is read even if words such as "off" fill most of it, so that they are refused.
        has_numbers = is_like_aerosol(name) and table.cells[text].str.fullmatch(r"[\d.,]+").any()
        if not (has_numbers or table.is_numeric(text) or _INPUT.fullmatch(name)):
            unread.append(text)
            continue
        if name in columns or name in KEY_COLUMNS:
            raise InputError(f"{table.path} has two columns for {name}. Rename or remove one.")
        stated = [pd.Series(each, keys.index) for each in (units, table.units.get(text, ""))]
        if beside := table.find([f"{key}_unit{s}" for key in (name, column_key(text)) for s in ("", "s")]):
            stated.append(table.cells[beside])
        if shared:
            stated.append(_units_that_fit(table.cells[shared], name, [each for each, _ in named.values()]))
        columns[name] = input_values(table, text) * unit_scales(table, name, stated, monthly)
        if name == GMT:
            base = next(
                filter(None, (stated_base(each) for units in stated for each in units.unique())), None
            )
    if not columns:
        raise InputError(
            f"{table.path} has no column of numbers to serve as forcing. Add one, such as co2_ppm."
        )
    if unread:
        notify(f"The columns of text in {table.path} are not read: {', '.join(unread)}.")
    forcing = pd.concat([keys, pd.DataFrame(columns)], axis=1).reset_index(drop=True)
    forcing.attrs["base"] = base
    return forcing


def _units_that_fit(units: pd.Series, name: str, names: list[str]) -> pd.Series:
    """One column of units beside several inputs speaks of those that it can measure, or else of all."""
    others = [other for other in names if target_units(other)]
    elsewhere = [
        text
        for text in units.unique()
        if unit_scale(name, text, False) is None and any(unit_scale(other, text, False) for other in others)
    ]
    return units.mask(units.isin(elsewhere), "")


def _is_forcing(table: pd.DataFrame) -> bool:
    if (
        not {"scenario", "year"} < set(table.columns)
        or not table.columns.is_unique
        or {"variable", "layer"} & set(table.columns)
        or table.empty
    ):
        return False
    labels = table[[key for key in ("scenario", "member") if key in table]]
    numbers = table.drop(columns=labels.columns)
    return (
        all(isinstance(name, str) and name_and_units(name) == (name, "") for name in table.columns)
        and not any(map(_QUALIFIER.fullmatch, table.columns))
        and not (set(numbers) - set(KEY_COLUMNS)) & {name for names in HEADINGS.values() for name in names}
        and all(infer_dtype(column) == "string" for _, column in labels.items())
        and table["scenario"].notna().all()
        and table["year"].dtype.kind == "i"
        and table["year"].between(0, 9999).all()
        and ("month" not in table or table["month"].dropna().isin(range(1, 13)).all())
        and all(dtype.kind in "if" for dtype in numbers.dtypes)
        and not numbers.isin(MISSING_CODES).any(axis=None)
        and table.index.is_unique
    )


def _scenario_in_name(path: Path) -> str:
    standard = re.search(r"(?:ssp-?\d-?\d\.?\d(?:-over)?|rcp-?\d\.?\d|historical)", path.stem, re.I)
    return standard[0] if standard else path.stem.removeprefix("The ")


def _read_times(table: TextTable, found: dict[str, str | None]) -> dict[str, pd.Series]:
    if found["year"] is not None and not table.holds_dates(found["year"]):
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
    dates = table.dates(str(found["year"] or found["date"]))[["year", "month"]].astype(int)
    return dict(dates if dates["month"].nunique() > 1 else dates[["year"]])
