"""Pieces from a table."""

from collections.abc import Sequence
from pathlib import Path

from climsignal.data.reading.pieces import Contents
from climsignal.runtime.errors import InputError


def read_tabular(path: Path, wanted: Sequence[str] | None) -> Contents:
    raise InputError(f"{path} is a table, and tables are not read yet. Convert it to NetCDF.")
