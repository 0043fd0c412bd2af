"""The simulation and time coordinates that every ensemble shares.

Steps are stamped in the middle of the month or year that they average, on the no-leap calendar
whatever the source used, so that runs of different models line up.
"""

from collections.abc import Sequence
from typing import Any

import cftime
import numpy as np

MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_MID_MONTH = (16, 15, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16)
_TIME_ATTRIBUTES = {"standard_name": "time", "axis": "T"}


def monthly_axis(months_since_zero: np.ndarray) -> dict[str, Any]:
    """`time`, `year` and `month` coordinates for steps numbered year × 12 + month - 1."""
    years, offsets = np.divmod(np.asarray(months_since_zero, dtype=int), 12)
    stamps = [cftime.DatetimeNoLeap(y, m + 1, _MID_MONTH[m]) for y, m in zip(years, offsets, strict=True)]
    return {
        "time": ("time", stamps, _TIME_ATTRIBUTES),
        "year": ("time", years),
        "month": ("time", offsets + 1),
    }


def annual_axis(years: np.ndarray) -> dict[str, Any]:
    """`time` and `year` coordinates. Annual and seasonal ensembles have no `month`."""
    years = np.asarray(years, dtype=int)
    stamps = [cftime.DatetimeNoLeap(year, 7, 2) for year in years]
    return {"time": ("time", stamps, _TIME_ATTRIBUTES), "year": ("time", years)}


def simulation_axis(runs: Sequence[tuple[str, str, str]]) -> dict[str, Any]:
    """`simulation`, `model`, `scenario` and `member` coordinates from (model, scenario, member)."""
    models, scenarios, members = (np.array(column, dtype=str) for column in zip(*runs, strict=True))
    return {
        "simulation": ("simulation", np.array(["_".join(filter(None, run)) for run in runs], dtype=str)),
        "model": ("simulation", models),
        "scenario": ("simulation", scenarios),
        "member": ("simulation", members),
    }
