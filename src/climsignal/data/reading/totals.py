"""Precipitation given as an amount, such as mm, with no period in its units."""

import re

import numpy as np

from climsignal.data.assumptions import how_to_assume
from climsignal.data.periods import season_months
from climsignal.data.reading.plausibility import SAMPLED_VALUES, StoredField
from climsignal.data.reading.timing import DAYS_A_MONTH, Timing
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_FEWEST_RISES = 10
# In mm/day, over a fifth of the globe or more.
_MOST_WIDE_RAIN = 7


def amount_scale(field: StoredField, units: str, millimetres: float) -> float | np.ndarray:
    """What turns the field's values, each unit of which is `millimetres`, into mm/day."""
    timing, name = field.timing, field.choice.stored
    if not field.anomaly and _is_running_total(field):
        raise InputError(
            f"{field.path}: {name} only grows until it is reset, as ERA5-Land's running totals do. "
            f"Give the monthly means, or each step's own amount in the units {units}/step. If it is that "
            f"already, say so: {how_to_assume(f'{name}:units={units}/step')}."
        )
    methods = re.findall(r"time\w*: (\w+)", str(field.attributes.get("cell_methods", "")))
    summed = timing.summed or methods[-1:] == ["sum"]
    if millimetres == 1000 and not summed:
        hourly = timing.frequency == "submonthly" and np.median(timing.days) < 0.9
        if hourly and field.is_wide and field.mean(field.sample[1]) * millimetres * 24 > _MOST_WIDE_RAIN:
            raise field.refuse(
                f"which as ERA5's metres an hour is too much rain. It may be {units}/step or {units}/day."
            )
        if hourly and not field.is_wide and np.median(timing.days) > 1.5 / 24:
            raise field.refuse(
                f"in steps of several hours. It may be ERA5's {units}/h, or each step's total, {units}/step."
            )
        notify(
            f"{name} is in metres, and is read as ERA5 means it: metres {'an hour' if hourly else 'a day'}."
        )
        return millimetres * (24 if hourly else 1)
    if timing.mean_of == "months":
        notify(f"{name} is in {units} and was averaged over months, so it is read as {units} a month.")
        return millimetres / days_a_month(timing)
    periods = f"{units}/day, {units}/month or {units}/year"
    if timing.mean_of:
        raise field.refuse(
            f"but its history or its name says that the file holds means, and not of which totals: {periods}."
        )
    rows, values = field.sample
    as_total = field.mean(values * millimetres / timing.days[rows, None])
    if not field.anomaly and as_total < _surely_a_total(field, summed):
        raise field.refuse(
            f"which names no period. As the total over each step it averages {as_total:.2g} mm/day, but it "
            f"may be a mean of daily or monthly totals: {periods}, or {units}/step for totals."
        )
    notify(f"{name} is in {units}, and is read as the total over each time step.")
    return millimetres / timing.days


def _surely_a_total(field: StoredField, summed: bool) -> float:
    """In mm/day. A smaller total may as well be a mean of the totals of shorter steps.

    A mean by xarray keeps its input's cell methods and description. So the first vouch for a dry place only
    with time bounds, and the second only if it names the step's own period.
    """
    timing = field.timing
    if timing.frequency not in ("monthly", "annual") or timing.summed:
        return 0
    text = f"{field.choice.stored} {field.attributes.get('long_name', '')}".lower()
    period = "monthly" if timing.frequency == "monthly" else "seasonal" if timing.season else "annual|yearly"
    described = re.search(period, text) and not re.search(r"mean|average|daily", text)
    if not field.is_wide and (described or (summed and timing.bounded)):
        return 0
    months = len(season_months(timing.season)) if timing.season else 12
    if timing.frequency == "monthly" or months == 1:
        return 0.4
    if months == 12:
        return 1.0
    return 1.6 if field.is_wide else np.inf


def days_a_month(timing: Timing) -> float | np.ndarray:
    if timing.frequency == "annual":
        return timing.days / (len(season_months(timing.season)) if timing.season else 12)
    return timing.days if timing.frequency == "monthly" else DAYS_A_MONTH


def _is_running_total(field: StoredField) -> bool:
    """Whether values rise or stay, but at the steps where the sum starts again from zero.

    Those come once or twice a day, or else each month or year, or never.
    """
    count = min(len(field.timing.start), max(9, 64 * SAMPLED_VALUES // len(field.cells)), 24 * 31)
    values = field.sources[0](np.arange(count))
    changes = np.diff(values, axis=0)
    slack = 1e-4 * np.fmax.reduce(np.abs(values), axis=None)  # Packing makes equal values differ.
    rises, falls = (changes > slack).sum(axis=1), (changes < -slack).sum(axis=1)
    growing = (rises > 0) & (falls <= 0.02 * rises)
    resets = falls > 0.02 * rises
    a_day = round(1 / np.nanmedian(field.timing.days))
    if a_day >= 2 and len(changes) >= 2 * a_day:
        hours = len(np.unique(np.flatnonzero(resets) % a_day))
        return bool(hours <= min(2, a_day // 2) and rises[growing].sum() >= 2 * _FEWEST_RISES)
    # Month lengths and seasons make a few steps rise together, but not ten of each eleven.
    return bool(growing.sum() >= _FEWEST_RISES and growing.sum() >= 10 * resets.sum())
