"""Tables with a row for each scenario and variable, as the SSP, RCMIP and AR6 databases and MAGICC give."""

import re

import numpy as np
import pandas as pd

from climsignal.data.forcing_columns import (
    GMT,
    input_values,
    name_and_units,
    stated_base,
    target_units,
    unit_scales,
    variable_name,
)
from climsignal.data.tables import TextTable, column_key
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Parts of a variable's name that say how it was computed, as in
# AR6 climate diagnostics|Surface Temperature (GSAT)|FaIRv1.6.2|50.0th Percentile.
_DIAGNOSTICS = re.compile(r"(\w+ climate )?diagnostics|climate assessment|deterministic", re.IGNORECASE)
_CLIMATE_MODEL = re.compile(r"(fair|magicc|cicero-?scm|hector|oscar)\b.*|(fair|magicc)v?\d.*", re.IGNORECASE)
_PERCENTILE = re.compile(r"median|med|p(\d\d)|(\d+(?:\.\d+)?)(?:th|rd|nd|st) percentile", re.IGNORECASE)


def by_variable(table: TextTable, keys: pd.DataFrame, variable: str, value: str) -> pd.DataFrame:
    """A column for each variable. `keys` has each row's scenario, year, and any month and member."""
    variables = table.labels(variable).str.rstrip(".")
    described = pd.DataFrame(map(_described, variables.unique()), variables.unique()).reindex(variables)
    described = described.set_axis(table.cells.index)
    if heading := table.find(["climate_model"]):
        described["climate_model"] = table.cells[heading]
    if heading := table.find(["quantile", "percentile"]):
        described["percentile"] = table.numbers(heading) * (100 if column_key(heading) == "quantile" else 1)
    stated = [described["units"], *(table.cells[each] for each in [table.find(["unit", "units"])] if each)]
    scales = [
        unit_scales(table, str(name), [units[index] for units in stated], "month" in keys)
        for name, index in described.groupby("input").groups.items()
    ]
    rows = keys.assign(input=described["input"], value=input_values(table, value) * pd.concat(scales))
    rows = rows[_global_rows(table) & rows["value"].notna()]
    if rows.empty:
        raise InputError(f"{table.path} has no global values. Fill in the rows whose region is World.")
    rows = rows[_is_median(table, described.loc[rows.index])]
    rows = _by_climate_model(rows, described["climate_model"][rows.index])
    slots = [column for column in rows if column != "value"]
    if (model := table.find(["model"])) and rows.duplicated(slots).any():
        models = table.cells[model][rows.index]
        shared = models.groupby([rows["scenario"], rows["input"]]).transform("nunique") > 1
        shared = shared.groupby(rows["scenario"]).transform("any")
        rows = rows.assign(scenario=rows["scenario"].mask(shared, models + "/" + rows["scenario"]))
    rows = rows.drop_duplicates()
    if (clashing := rows.duplicated(slots)).any():
        table.refuse(variable, clashing, "is given twice for one scenario and year. Keep one of the rows.")
    labels = [column for column in slots if column != "input"]
    if clashing_names := set(rows["input"]) & {*labels, "member", "month"}:
        raise InputError(f"{table.path} has a variable called {min(clashing_names)}. Rename it.")
    wide = rows.pivot(index=labels, columns="input", values="value").rename_axis(columns=None)
    forcing = wide[rows["input"].unique()].reset_index()
    if (warming := described["input"] == GMT).any():
        bases = (stated_base(text) for units in stated for text in units[warming].unique())
        forcing.attrs["base"] = next(filter(None, bases), None)
        forcing.attrs["simple_model"] = bool(described["is_translated"][warming].all())
    return forcing


def _described(variable: str) -> dict[str, str | float]:
    words, climate_model, percentile = [], "", np.nan
    for part in map(str.strip, variable.split("|")):
        if "|" in variable and (found := _PERCENTILE.fullmatch(part)):
            percentile = float(found[1] or found[2] or 50)
        elif "|" in variable and _CLIMATE_MODEL.fullmatch(part):
            climate_model = part
        elif not _DIAGNOSTICS.fullmatch(part):
            words.append(part)
    name, units = variable_name("|".join(words)), ""
    is_translated = name != column_key(variable) and bool(target_units(name))
    if not is_translated:
        name, units = name_and_units("_".join(words))
    described = {"input": name, "units": units, "climate_model": climate_model}
    return {**described, "percentile": percentile, "is_translated": is_translated}


def _is_median(table: TextTable, described: pd.DataFrame) -> pd.Series:
    """Percentiles are not equally likely, so they cannot be members."""
    percentiles = described["percentile"]
    several = percentiles.groupby(described["input"]).transform("nunique") > 1
    if not several.any():
        return ~several
    if not (percentiles[several] == 50).any():
        raise InputError(f"{table.path} has several percentiles, and none is the median. Keep one of them.")
    notify(f"Of the percentiles in {table.path}, the median is read. For a spread, give ensemble members.")
    return ~several | (percentiles == 50)


def _by_climate_model(rows: pd.DataFrame, climate_models: pd.Series) -> pd.DataFrame:
    names = sorted(set(climate_models) - {""})
    if len(names) < 2:
        return rows
    notify(f"The table's climate models, {', '.join(names)}, are read as members.")
    members = climate_models + "/" + rows["member"] if "member" in rows else climate_models
    return rows.assign(member=members.str.strip("/"))


def every_year(forcing: pd.DataFrame) -> pd.DataFrame:
    """Such tables give every fifth or tenth year, and mean straight lines between them."""
    labels = [key for key in ("scenario", "member") if key in forcing]
    forcing, parts = forcing.drop_duplicates(), []
    for _, row in forcing[forcing.duplicated([*labels, "year"])].head(1).iterrows():
        raise InputError(
            f"The forcing table has several rows for {row['scenario']}. Name each in a column `variable`."
        )
    for names, rows in forcing.groupby(labels, sort=False):
        values = rows.drop(columns=labels).set_index("year")
        values = values.reindex(pd.RangeIndex(values.index.min(), values.index.max() + 1, name="year"))
        parts.append(values.interpolate(limit_area="inside").assign(**dict(zip(labels, names, strict=True))))
    filled = pd.concat(parts).reset_index()[forcing.columns]
    if filled.count().sum() > forcing.count().sum():
        notify("The forcing table has a column for some years only. Those between are interpolated linearly.")
    return filled


def _global_rows(table: TextTable) -> pd.Series:
    heading = table.find(["region"])
    regions = (
        table.labels(heading).str.lower().str.rstrip(".")
        if heading
        else pd.Series("world", table.cells.index)
    )
    if (world := regions.isin(["world", "global", "globe"])).any() or regions.nunique() == 1:
        return world | ~world.any()
    raise InputError(f"{table.path} has several regions, and none is World. Forcing must be a global mean.")
