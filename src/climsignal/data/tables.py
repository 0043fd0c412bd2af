"""Text tables as people and spreadsheets save them. Whatever could be read two ways is refused."""

import calendar
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from climsignal.runtime.errors import InputError

# What the columns that say when and which run may be called, as `column_key` spells them.
HEADINGS = {
    "year": ("year", "years", "yr", "timebounds", "timebound", "timepoints"),
    "month": ("month", "months", "mon", "mo"),
    "date": ("date", "time", "valid_time", "datetime", "year_month", "yyyymm"),
    "model": ("model", "source_id", "model_id", "gcm"),
    "scenario": ("scenario", "experiment", "experiment_id", "ssp", "case"),
    "member": (
        "member",
        "ensemble_member",
        "member_id",
        "variant_label",
        "realization",
        "ensemble",
        "run",
        "run_id",
        "config",
    ),
}

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—", "***")
MONTH_NAMES = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
} | {"sept": 9}
_GROUPED = {
    ".": r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?",
    ",": r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?",
}
_CLOCK = re.compile(r"[T ]+(\d{1,2}):(\d\d)(?::\d\d(?:[.,]\d+)?)?\s*([ap]m)?\s*(?:Z|UTC|[+-]00:?00)?$", re.I)


def column_key(heading: str) -> str:
    """`Ensemble member` and `ensemble_member` are one column."""
    return re.sub(r"[\s_\-]+", "_", heading.strip().lower())


@dataclass(frozen=True)
class TextTable:
    """`cells` holds stripped text, indexed by line number.

    `preamble` is the lines above the header, and `units` what a row of units under it says, by heading.
    """

    path: Path
    preamble: list[str]
    cells: pd.DataFrame
    separator: str
    units: dict[str, str]
    wide: bool = False
    """The file has a column for each year."""

    def find(self, names: Collection[str]) -> str | None:
        """The heading of the column that goes by the earliest of `names`."""
        headings = {column_key(heading): heading for heading in self.cells.columns}
        return next((headings[name] for name in names if name in headings), None)

    def refuse(self, column: str, wrong: pd.Series, problem: str) -> NoReturn:
        """Raise an error about the first cell of `column` where `wrong` is true."""
        line = wrong.idxmax()
        raise InputError(f"{self.path}, line {line}: {self.cells[column][line]!r} under {column} {problem}")

    def labels(self, column: str) -> pd.Series:
        """Names, each in its commonest spelling where rows differ only in case or a closing full stop.

        The apostrophe that makes a spreadsheet take a cell as text is dropped.
        """
        spellings: dict[str, str] = {}
        plain = {}
        for text in self.cells[column].value_counts().index:
            name = unicodedata.normalize("NFKC", text).removeprefix("'")
            plain[text] = spellings.setdefault(name.casefold().rstrip("."), name)
        return self.cells[column].map(plain)

    def is_numeric(self, column: str) -> bool:
        """Whether most of the filled cells look like numbers."""
        some = self.cells[column].iloc[:: len(self.cells) // 1000 + 1]
        filled = some[~some.str.lower().isin(_MISSING)]
        return bool(filled.empty or filled.str.match(r"[+\-−(]?[.,]?\d").mean() > 0.5)

    def numbers(self, column: str, remedy: str = "Correct it, or leave the cell empty.") -> pd.Series:
        """Floats, NaN where a cell is blank or says that it is missing."""
        text = self.cells[column]
        joined = "".join(text.to_numpy())
        if not re.fullmatch(r"[\d.eE+\-]*", joined) or self.separator == ";":
            text = self._plain_numbers(column)
        try:
            values = text.mask(text == "", "nan").astype(float)
        except ValueError:
            values = pd.to_numeric(text, errors="coerce")
        if (wrong := ~np.isfinite(values) & (text != "")).any():
            self.refuse(column, wrong, f"is not a number. {remedy}")
        return values

    def holds_dates(self, column: str) -> bool:
        """Whether a column that is headed as years holds more, as in 1850-01."""
        return bool(self.cells[column].head(3).str.match(r"\d{4}[-/]\d\d?(?!\d)").all())

    def whole_numbers(self, column: str) -> pd.Series:
        values = self.numbers(column)
        if (wrong := (values % 1 != 0) | (values.abs() > 1e9)).any():
            self.refuse(column, wrong, "is not a whole number. Every row needs one there.")
        return values.astype(int)

    def months(self, column: str) -> pd.Series:
        """1 to 12, from numbers or English names."""
        spellings = self.cells[column].drop_duplicates()
        text = spellings.str.lower().str.replace(r"[.,]0*$", "", regex=True)
        values = pd.to_numeric(text, errors="coerce").fillna(text.map(MONTH_NAMES))
        if (wrong := ~values.isin(range(1, 13))).any():
            self.refuse(column, wrong, "is not a month. Write 1 to 12.")
        return self.cells[column].map(dict(zip(spellings, values.astype(int), strict=True)))

    def dates(self, column: str) -> pd.DataFrame:
        """`year`, `month` and fractional `day` (from 1) of each row; 0 where the dates are not that fine."""
        codes, spellings = pd.factorize(self.cells[column])
        readings = [[_parse_date(text, day_first) for text in spellings] for day_first in (True, False)]
        whole = [np.array(reading) for reading in readings if None not in reading]
        if not whole:
            closest = min(readings, key=lambda reading: reading.count(None))
            unread = pd.Series(codes == closest.index(None), self.cells.index)
            self.refuse(column, unread, "is not a date. Write dates as 2015-01 or 2015-01-31.")
        # Climate tables step by months, so a reading that puts every row on one day of the month is meant.
        monthly = [dates for dates in whole if len(np.unique(dates[:, 2])) == 1]
        first, *others = monthly or whole
        if others and (differs := (first != others[0]).any(axis=1)).any():
            problem = "could have the day or the month first. Write dates as 2015-01-31."
            self.refuse(column, pd.Series(differs[codes], self.cells.index), problem)
        return pd.DataFrame(first[codes], self.cells.index, ["year", "month", "day"])

    def _plain_numbers(self, column: str) -> pd.Series:
        """The column with decimal points and no thousands marks."""
        text = self.cells[column]
        text = text.mask(text.str.lower().isin(_MISSING), "").str.replace("[−–]", "-", regex=True)
        text = text.str.replace(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", regex=True)
        mark = self._decimal_mark(column, text)
        grouped = text.str.fullmatch(_GROUPED[mark])
        text = text.mask(grouped, text.str.replace("," if mark == "." else ".", ""))
        return text.str.replace(mark, ".")

    def _decimal_mark(self, column: str, text: pd.Series) -> str:
        """The mark that this column, or else the rest of the table, shows to be the decimal one."""
        # Only where commas are decimal marks do points group thousands, and there cells end in semicolons.
        if not text.str.contains("[.,]" if self.separator == ";" else ",").any():
            return "."
        shown = _marks_shown(text)
        if not shown:
            shown = _marks_shown(pd.Series(self.cells.head(2000).to_numpy().ravel(), dtype=str))
        if len(shown) != 1:
            problem = "could hold a decimal mark or a thousands mark. Write every number like 1234.5."
            self.refuse(column, text.str.contains("," if text.str.contains(",").any() else r"\."), problem)
        return shown[0]


def _marks_shown(text: pd.Series) -> list[str]:
    """The marks that occur where they cannot be grouping thousands."""
    return [
        mark
        for mark, other in (".,", ",.")
        if (
            text.str.fullmatch(rf"[+-]?[\d{other}]*[{mark}]\d+(?:[eE][+-]?\d+)?")
            & ~text.str.fullmatch(_GROUPED[other])
        ).any()
    ]


def _parse_date(text: str, day_first: bool) -> tuple[int, int, float] | None:
    """Dates of any calendar and any century, which rules out the parsers built on `datetime`."""
    hours = 0.0
    if clock := _CLOCK.search(text):
        hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "pm") if clock[3] else int(clock[1])
        text, hours = text[: clock.start()], hour + int(clock[2]) / 60
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)?", text):
        text = "-".join(filter(None, packed.groups()))
    words = re.findall(r"[^\s/.,\-–]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    named = [MONTH_NAMES[word] for word in words if word in MONTH_NAMES]
    digits = [word for word in words if word.isdecimal()]
    if not digits or len(named) + len(digits) != len(words) or len(words) > 3:
        return None
    if len(digits[0]) == 4:
        year, rest = int(digits[0]), [int(word) for word in digits[1:]]
    elif len(digits[-1]) == 4:
        year, rest = int(digits[-1]), [int(word) for word in digits[:-1]][:: -1 if day_first else 1]
    else:
        return None
    given = named + rest
    if not all(1 <= value <= most for value, most in zip(given, (12, 31), strict=False)):
        return None
    month, day = [*given, 0, 0][:2]
    return year, month, day + hours / 24
