"""Pieces from a table: long form, with a row for each run, step and cell, or an IPCC Atlas table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from climsignal.data.assumptions import assumed, how_to_assume
from climsignal.data.facts import FILE_ATTRIBUTES, Facts
from climsignal.data.reading import naming
from climsignal.data.reading.grids import AR6_REGIONS, named_regions
from climsignal.data.reading.records import Contents, FilePiece, HeldRecords, RecordSource
from climsignal.data.reading.runs import (
    RunId,
    as_assumed,
    identify,
    name_words,
    parent_run,
    plain_scenario,
)
from climsignal.data.reading.table_axes import AXIS_HEADINGS, is_prepared_table, row_cells, row_times
from climsignal.data.reading.timing import CALENDARS, Timing, calendar_name
from climsignal.data.reading.values import StoredField, convert
from climsignal.data.tables import HEADINGS, MONTH_NAMES, TextTable, column_key
from climsignal.data.units import split_heading
from climsignal.data.variables import VARIABLES, canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells

_HEADINGS = {
    **HEADINGS,
    **AXIS_HEADINGS,
    "model": (*HEADINGS["model"], "source", "dataset", "product"),
    "member": (*HEADINGS["member"], "simulation"),
    "variable": ("variable", "variable_id", "var"),
    "value": ("value", "values"),
    "units": ("units", "unit"),
    **{key: (key,) for key in FILE_ATTRIBUTES},
}
# Columns that describe another, as `tas_units` does `tas`, and the attribute that each becomes.
_COMPANIONS = {
    "_units": "units",
    "_anomaly_base": "anomaly",
    "_global_mean_removed": "global_mean_removed",
    "_surface": "surface",
}
_ROLES = {"realization": "member", "region": "region"}
_NOT_DATA = re.compile(r"index|id|row|unnamed.*|n?bnds?|hist_interval|height|lev|expver|number", re.I)
# Means that tables with a column for each month often add.
_OF_SEVERAL_MONTHS = re.compile(
    r"j_d|d_n|djf|mam|jjas?|son|ann\w*|yearly|total|mean|avg|average|win\w*|spr\w*|sum\w*|aut\w*", re.I
)


@dataclass(frozen=True, eq=False)
class _Column:
    """A variable's values, with the table's row and the cell that each belongs to."""

    heading: str
    attributes: dict[str, str]
    rows: np.ndarray
    cells: np.ndarray
    headings: Sequence[str]
    """The table's columns that hold the values: one, or one for each region."""
    file_anomaly: str = ""


def read_tabular(table: TextTable, wanted: naming.Wanted | None) -> Contents:
    return _Sheet(_with_a_row_a_month(table)).contents(wanted)


def _with_a_row_a_month(table: TextTable) -> TextTable:
    """A table with a column for each month, as GISTEMP and many weather services publish, in long form."""
    months = [heading for heading in table.cells.columns if heading.lower().rstrip(".") in MONTH_NAMES]
    if len(months) < 12 or table.find(HEADINGS["month"]):
        return table
    means = [heading for heading in table.cells.columns if _OF_SEVERAL_MONTHS.fullmatch(column_key(heading))]
    if means:
        notify(f"In {table.path.name}, the months are read, and not the means {', '.join(means)}.")
    units, preamble = table.units.get(months[0], ""), table.preamble
    name = "value" if table.find(_HEADINGS["variable"]) else _named_variable(table) or "value"
    if {"j_d", "d_n"} <= set(map(column_key, means)) and "variable" not in _stated(table):
        # Only GISTEMP's tables have these columns. One with another base says so in its title.
        name, units, preamble = "tas", units or "K", [*preamble, "Anomalies relative to 1951-1980"]
    labels = [heading for heading in table.cells.columns if heading not in (*months, *means)]
    if name in labels:
        raise InputError(f"{table.path} has {name} beside a column for each month. Leave one of them out.")
    long = table.cells.melt(labels, months, "month", name, ignore_index=False).sort_index(kind="stable")
    long = long.set_axis(long.index.astype(str) + ", " + long["month"].to_numpy()).assign(
        month=lambda rows: rows["month"].str.rstrip(".")
    )
    table = replace(table, cells=long, preamble=preamble, units={name: units})
    # The months of the present year that are still to come are no steps.
    held = np.flatnonzero(table.numbers(name).notna())
    return replace(table, cells=long.iloc[held[0] : held[-1] + 1]) if len(held) else table


def _stated(table: TextTable) -> dict[str, str]:
    """What lines such as `#Units: degC` say above the header."""
    lines = (re.fullmatch(r"[#\s]*([^:]+):\s*(.*?)\s*", line) for line in table.preamble)
    stated = {column_key(line[1]): line[2] for line in lines if line}
    return stated | {"title": " ".join(table.preamble)} | assumed(table.path)


def _named_variable(table: TextTable) -> str:
    """The variable of a table whose columns are regions or months: named above the header, or in the path."""
    words = re.split(r"[_\W]", f"{table.path.stem} {table.path.resolve().parent.name}")
    return _stated(table).get("variable") or next(
        (word for word in words if canonical_name(word) in VARIABLES), ""
    )


@dataclass(frozen=True, eq=False)
class _Sheet:
    table: TextTable

    @cached_property
    def keys(self) -> dict[str, str]:
        """The headings of the columns that say where and when a value is, by what they say."""
        keys = {key: heading for key, names in _HEADINGS.items() if (heading := self.table.find(names))}
        for heading in self.table.cells.columns:
            if role := _ROLES.get(assumed(self.table.path, heading).get("standard_name", "")):
                keys[role] = heading
        return keys

    @cached_property
    def stated(self) -> dict[str, str]:
        return _stated(self.table)

    @cached_property
    def facts(self) -> Facts:
        columns = {key: self.table.cells[self.keys[key]] for key in FILE_ATTRIBUTES if key in self.keys}
        rows = pd.DataFrame(columns).drop_duplicates().to_dict("records")
        return Facts.joined(map(Facts.from_attributes, rows))

    def contents(self, wanted: naming.Wanted | None) -> Contents:
        path, headings = self.table.path, self._value_headings()
        regions = [heading for heading in headings if heading.upper() in AR6_REGIONS]
        if 2 * len(regions) >= len(headings) > 0 and "region" not in self.keys:
            cells, columns = self._atlas(regions)
            cell_numbers = np.zeros(len(self.table.cells), int)
        else:
            cells, cell_numbers = row_cells(self.table, self.keys)
            columns = dict(self._long_form(headings, cell_numbers))
        if not columns:
            raise InputError(
                f"{path} has no column of numbers beside its dates and places. Add one, such as tas."
            )
        for name, column in columns.items():
            column.attributes.update(assumed(path, name))
        described = {name: column.attributes for name, column in columns.items()}
        titled = naming.file_anomaly_base(path.stem, self.stated, described)
        columns = {name: replace(column, file_anomaly=titled) for name, column in columns.items()}
        known_as = naming.meanings(described)
        found = Contents(present=naming.listed(known_as))
        timing, steps = row_times(self.table, self.keys, list(columns))
        runs, run_numbers = self._runs(list(columns), steps * len(cells) + cell_numbers)
        for choice in naming.choose(known_as, wanted):
            column = columns[choice.stored]
            if choice.name in naming.STATIC:
                zeros = np.zeros(len(steps), int)
                found.pieces += self._pieces(
                    choice, column, cells, Timing.of_steps("undated", zeros[:1]), zeros, runs[:1], zeros
                )
            else:
                found.pieces += self._pieces(choice, column, cells, timing, steps, runs, run_numbers)
        return found

    def _value_headings(self) -> list[str]:
        axes = {name for key, names in _HEADINGS.items() for name in names if key != "value"}
        return [
            heading
            for heading in self.table.cells.columns
            if column_key(heading) not in axes
            and (heading not in self.keys.values() or heading == self.keys.get("value"))
            and not column_key(heading).endswith((*_COMPANIONS, "_bnds", "_bounds"))
            and not _NOT_DATA.fullmatch(heading)
            and (self.table.is_numeric(heading) or canonical_name(heading) in VARIABLES)
        ]

    def _atlas(self, regions: list[str]) -> tuple[Cells, dict[str, _Column]]:
        """A column for each region."""
        path, count = self.table.path, len(self.table.cells)
        if not (name := _named_variable(self.table)):
            raise InputError(
                f"{path} does not name its variable. Add a line such as `#Variable: tas` above the header."
            )
        attributes = {
            "units": self.stated.get("units", ""),
            "long_name": self.stated.get("variable_longname", name),
        }
        rows, cells = np.tile(np.arange(count), len(regions)), np.arange(len(regions)).repeat(count)
        column = _Column(name, attributes, rows, cells, regions)
        names = [region.upper() for region in regions]
        _, _, area, land = np.array([AR6_REGIONS[region] for region in names]).T
        shares = {"land only": land, "sea only": 1 - land}
        if (surface := self.stated.get("area", "").lower()) in shares:
            attributes["surface"], area = surface, area * shares[surface]
        return named_regions(names, path, area=area * 1e12), {name: column}

    def _long_form(self, headings: list[str], cells: np.ndarray) -> Iterator[tuple[str, _Column]]:
        if "variable" in self.keys and "value" in self.keys:
            for name, rows in self.table.cells.groupby(self.keys["variable"], sort=False).indices.items():
                attributes = {"units": self._constant(self.keys.get("units"), rows)}
                yield str(name), _Column(str(name), attributes, rows, cells[rows], [self.keys["value"]])
            return
        rows = np.arange(len(cells))
        for heading in headings:
            name, units = split_heading(heading)
            units = units or self.table.units.get(heading, "")
            if len(headings) == 1:
                units = units or self._constant(self.keys.get("units"), rows) or self.stated.get("units", "")
            attributes = {"units": units}
            for ending, key in _COMPANIONS.items():
                if text := self._constant(self.table.find([column_key(name) + ending]), rows):
                    attributes[key] = text
            yield name, _Column(name, attributes, rows, cells, [heading])

    def _constant(self, heading: str | None, rows: np.ndarray) -> str:
        """What a column says in all of these rows that are not blank."""
        if heading is None:
            return ""
        filled = self.table.labels(heading).iloc[rows].loc[lambda text: text != ""]
        if filled.nunique() > 1:
            problem = (
                f"differs from the {filled.iloc[0]!r} above it. Give each kind of row a file of its own."
            )
            self.table.refuse(heading, filled != filled.iloc[0], problem)
        return "" if filled.empty else str(filled.iloc[0])

    def _calendar(self, rows: np.ndarray) -> str:
        if "calendar" not in self.keys:
            return ""
        named = self.table.cells[self.keys["calendar"]].iloc[rows[:1]]
        if (unknown := ~named.map(calendar_name).isin(CALENDARS)).any():
            self.table.refuse(self.keys["calendar"], unknown, f"is not one of {', '.join(CALENDARS)}.")
        return calendar_name(named.iloc[0])

    def _runs(self, variables: list[str], slots: np.ndarray) -> tuple[list[RunId], np.ndarray]:
        """The runs in order of appearance, and each row's. `slots` numbers each row's date and place."""
        model, _, member = self.stated.get("model", "").rpartition("_")
        attributes = {"model": model, "member": member} if re.match(r"r\d+i", member) else self.stated
        stated = identify(
            {**attributes, "scenario": self.stated.get("experiment", "")}, self.table.path, variables
        )
        labels = pd.DataFrame(
            {
                key: self.table.labels(self.keys[key]) if key in self.keys else text
                for key, text in stated._asdict().items()
            },
            self.table.cells.index,
        )
        labels = self._told_apart(labels, slots)
        distinct = labels.drop_duplicates().itertuples(index=False)
        runs = [
            as_assumed(RunId(model, plain_scenario(scenario), member), self.table.path)
            for model, scenario, member in distinct
        ]
        return runs, labels.groupby(list(labels), sort=False).ngroup().to_numpy()

    def _told_apart(self, labels: pd.DataFrame, slots: np.ndarray) -> pd.DataFrame:
        """Where rows share a run, date and place, any other column of labels that parts them names runs."""
        known = labels.assign(slot=slots, variable=self.table.cells.get(self.keys.get("variable"), ""))
        label_names = {name for key in RunId._fields for name in _HEADINGS[key]}
        for heading in self.table.cells.columns.difference(list(self.keys.values()), sort=False):
            if not (repeats := known.duplicated().sum()):
                break
            if self.table.is_numeric(heading) and column_key(heading) not in label_names:
                continue
            text = self.table.labels(heading)
            # A note on a row or two makes no run.
            if known.assign(text=text).duplicated().sum() < repeats and text.value_counts().min() > 1:
                key = next((key for key in ("model", "scenario") if not labels[key].any()), "member")
                notify(f"In {self.table.path.name}, the column {heading} tells runs apart, as their {key}.")
                known[key] = labels[key] = (labels[key] + "_" + text).str.strip("_")
        return labels

    def _pieces(
        self,
        choice: naming.Choice,
        column: _Column,
        cells: Cells,
        timing: Timing,
        steps: np.ndarray,
        runs: list[RunId],
        run_numbers: np.ndarray,
    ) -> list[FilePiece]:
        """`steps` and `run_numbers` give the record of `timing`, and the run, of each row of the table."""
        values = np.column_stack([self.table.numbers(heading) for heading in column.headings])
        values = values[column.rows, column.cells if len(column.headings) > 1 else 0]
        records = run_numbers[column.rows] * len(timing.start) + steps[column.rows]
        order = self._without_repeats(column, records * len(cells) + column.cells, values)
        records, places, values = records[order], column.cells[order], values[order].astype(np.float32)
        edges = np.searchsorted(records, np.arange(len(runs) + 1) * len(timing.start))
        held, sources, timings = [], [], []
        for number in np.flatnonzero(np.diff(edges)):
            rows = slice(edges[number], edges[number + 1])
            starts = np.searchsorted(
                records[rows], number * len(timing.start) + np.arange(len(timing.start) + 1)
            )
            absent = np.where(np.diff(starts) > 0, 0, np.nan)
            held.append(runs[number])
            sources.append(RecordSource(HeldRecords(values[rows], places[rows], starts, len(cells))))
            calendar = self._calendar(column.rows[order[rows]]) or timing.calendar
            timings.append(
                replace(timing, start=timing.start + absent, end=timing.end + absent, calendar=calendar)
            )
        path = self.table.path
        field = StoredField(
            path,
            choice,
            column.attributes,
            timing,
            cells,
            sources,
            anomaly=naming.anomaly_base(choice.stored, column.attributes, self.stated),
            file_anomaly=column.file_anomaly,
            prepared=is_prepared_table(self.table),
            confirmed="units" in assumed(path, choice.stored),
        )
        sources, attributes = convert(field)
        hint = "_".join(name_words(path.stem, [column.heading, *self.table.cells.columns]))
        return [
            FilePiece(
                path,
                run,
                choice.name,
                attributes,
                run_timing,
                cells,
                source,
                name_hint=hint,
                folder=path.parent,
                parent=parent_run(run, {}),
                facts=self.facts,
            )
            for run, run_timing, source in zip(held, timings, sources, strict=True)
        ]

    def _without_repeats(self, column: _Column, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The order that sorts the values by slot. A repeated row does no harm, and a blank gives way."""
        order = np.lexsort((np.isnan(values), slots))
        repeated = np.append(False, np.diff(slots[order]) == 0)
        clashing = repeated & (np.abs(np.diff(values[order], prepend=0)) > 0)
        if clashing.any():
            lines = self.table.cells.index[column.rows[order[clashing.argmax() - np.array([1, 0])]]]
            raise InputError(
                f"{self.table.path}, lines {lines[0]} and {lines[1]}: two values of {column.heading} for "
                "one run, date and place. Remove one, or tell them apart with columns called model, "
                "scenario, member, month, region, or lat and lon. Or say what a column holds: "
                f"{how_to_assume('COLUMN:standard_name=realization', 'COLUMN:standard_name=region')}."
            )
        return order[~repeated]
