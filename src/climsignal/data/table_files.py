"""Find the header and the rows of a text table, however it was saved."""

import csv
import io
import itertools
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ftfy
import numpy as np
import pandas as pd

from climsignal.data.tables import HEADINGS, TextTable, column_key
from climsignal.runtime.errors import InputError
from climsignal.runtime.resources import require_memory

_TIME_HEADINGS = {*HEADINGS["year"], *HEADINGS["date"]}
_TIME_UNITS = re.compile(r"(?:(?<=^year)|(?<=^time)|(?<=^date))\s*[(\[].*[)\]]$", re.I)
_YEAR_HEADING = re.compile(r"[XY]?(\d{4})(?:\.[05]0*|-0[17]-0[12](?:[ T][\d:]*)?)?", re.I)
_LABELS_OF_WIDE_TABLES = {"variable", "region", "country", *HEADINGS["scenario"], *HEADINGS["model"]}
# A spreadsheet's errors, such as #N/A and #REF!, are no comments.
_COMMENT = re.compile(r'[ "]*#(?!N/A|[A-Z/0]+[!?])')
_NO_NAME = re.compile(r"|unnamed: ?0|index|x|\.\.\.1", re.I)
_YEAR_OR_DATE = re.compile(r"[12]\d{3}(?!\d)")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_LINES_SEARCHED_FOR_HEADER = 200
_BYTES_IN_MEMORY_PER_BYTE = 15


def read_table(source: str | os.PathLike[str] | pd.DataFrame) -> TextTable:
    """Read a table that has years or dates, whatever its separator, title rows and blank rows.

    One with a column for each year comes back with a row for each, under `year` and `value`.
    """
    if isinstance(source, pd.DataFrame):
        path = Path(source.attrs.get("source", "The DataFrame"))
        dated = any(source.index.names) or isinstance(source.index, pd.DatetimeIndex | pd.PeriodIndex)
        text = source.to_csv(index=dated or not _has_time([str(name) for name in source.columns]))
    else:
        path = Path(source)
        text = _read_text(path)
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, headings = _find_header(path, lines)
    cells = _cells(path, lines, start, headings, separator)
    preamble = [" ".join(filter(None, _split(line, separator))) for line in lines[:start]]
    if not _TIME_HEADINGS & set(map(column_key, cells.columns)):
        return TextTable(path, preamble, _melted(path, cells), separator, {}, wide=True)
    if len(cells) > 1 and _is_row_of_units(cells.iloc[0]):
        return TextTable(path, preamble, cells.iloc[1:], separator, cells.iloc[0].str.strip("()[]").to_dict())
    return TextTable(path, preamble, cells, separator, {})


def _melted(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    years = {heading: year[1] for heading in cells.columns if (year := _YEAR_HEADING.fullmatch(heading))}
    labels = [heading for heading in cells.columns if heading not in years]
    if "value" in labels:
        raise InputError(f"{path} has `value` beside a column for each year. Rename or remove it.")
    long = cells.rename(columns=years).melt(labels, var_name="year", value_name="value", ignore_index=False)
    long = long[long["value"] != ""].sort_index(kind="stable")
    return long.set_axis(long.index.astype(str) + ", year " + long["year"].to_numpy())


def _is_row_of_units(row: pd.Series) -> bool:
    """Every row of data has a date, and so a digit in its year or date column."""
    return (
        not any(re.search(r"\d", cell) for key, cell in row.items() if column_key(str(key)) in _TIME_HEADINGS)
        and not (row.str.fullmatch(r"[+-]?\d*[.,]?\d+") & (row != "1")).any()
    )


def _read_text(path: Path) -> str:
    try:
        remedy = "Convert it to NetCDF, which is read a piece at a time."
        require_memory(path.stat().st_size * _BYTES_IN_MEMORY_PER_BYTE, f"Reading {path}", remedy)
        text, _ = ftfy.guess_bytes(path.read_bytes())
    except OSError as cause:
        raise InputError(f"Cannot read {path}: {cause.strerror}. Check the path.") from cause
    except UnicodeDecodeError as cause:
        raise InputError(f"{path} is cut off within a letter. Save or download it again.") from cause
    if "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    if not text.strip():
        raise InputError(f"{path} is empty. Save or download it again.")
    return text.removeprefix("\ufeff")


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    lines = (line.strip() for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(_rows([line[: csv.field_size_limit()]], separator), [])]


def _has_time(headings: list[str]) -> bool:
    keys = set(map(column_key, headings))
    years = [heading for heading in headings if _YEAR_HEADING.fullmatch(heading)]
    return bool(_TIME_HEADINGS & keys or (len(years) > 1 and _LABELS_OF_WIDE_TABLES & keys))


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Of the lines that name a time column, the one with most cells; a title may name one too.

    Failing that, a first column of years or dates may have no name, as pandas writes an index.
    """
    candidates = []
    for index, separator in itertools.product(
        range(min(len(lines), _LINES_SEARCHED_FOR_HEADER)), _SEPARATORS
    ):
        line = unicodedata.normalize("NFKC", lines[index])
        headings = [_TIME_UNITS.sub("", cell) for cell in _split(line.lstrip("#"), separator)]
        named = _has_time(headings)
        if not named and len(headings) > 1 and _NO_NAME.fullmatch(headings[0]) and any(headings[1:]):
            below = [_split(row, separator) for row in lines[index + 1 : index + 4] if row.strip()]
            if below and all(_YEAR_OR_DATE.match(row[0]) for row in below[-2:]):
                headings[0] = "date" if re.match(r"\d{4}[-/]", below[-1][0]) else "year"
        if (count := len(list(filter(None, headings)))) > 1 and _has_time(headings):
            rank = (separator != " ", not line.startswith("#"), named, count, -index)
            candidates.append((rank, index, separator, headings))
    if not candidates:
        raise InputError(
            f"{path} has no header row with a `year` or `date` column. "
            "Give it one row for each year or month, under a row of column names."
        )
    return max(candidates)[1:]


def _cells(path: Path, lines: list[str], start: int, headings: list[str], separator: str) -> pd.DataFrame:
    """The rows below line `start`. Unnamed columns, such as a saved row index, are dropped."""
    named = {position: heading for position, heading in enumerate(headings) if heading}
    keys = Counter(map(column_key, named.values()))
    if repeated := [key for key, count in keys.items() if count > 1]:
        raise InputError(f"{path} has two columns called {repeated[0]}. Rename or remove one.")
    header, width, numbers, flat = lines[start].rstrip("\n"), max(named) + 1, [], []
    skipped = (_COMMENT.match(line) or line.rstrip("\n") == header for line in lines[start + 1 :])
    reader = _rows(
        ("" if skip else line for line, skip in zip(lines[start + 1 :], skipped, strict=True)),
        separator,
        True,
    )
    try:
        for row in reader:
            # Most cells of a long table repeat a name, a date or a place, and can share one string.
            cells = list(map(sys.intern, map(str.strip, row)))
            if not any(cells):
                continue
            numbers.append(start + 1 + reader.line_num)
            if len(cells) < width or any(cells[width:]):
                raise InputError(
                    f"{path}, line {numbers[-1]}: the header has {width} cells and this row has "
                    f"{len(cells)}. "
                    "Look for a cut-off file, a note among the rows, or a comma inside a number."
                )
            flat += cells[:width]
    except csv.Error as cause:
        line = numbers[-1] + 1 if numbers else start + 2
        raise InputError(
            f"{path}, line {line}: a quotation mark is out of place ({cause}). Mend it."
        ) from cause
    if not numbers:
        raise InputError(f"{path} has a header but no rows. Save or download it again.")
    table = pd.DataFrame(np.array(flat, dtype=object).reshape(-1, width), numbers, dtype=str)
    return table[list(named)].rename(columns=named)
