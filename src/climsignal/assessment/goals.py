"""Judge an index against a goal, and catch thresholds that cannot be meant.

Every failure is one continuous margin past zero, so that an error in the forced response can move it.
"Three years in a row above x" is: the highest of all three-year minima is above x. "More than n years
above x" is: the (n + 1)th highest year is above x. Plain arrays are (member, year, step, column), where a
column is a cell or a region's mean.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from climsignal.assessment.indices import by_step
from climsignal.assessment.study.goal import COUNTS, Goal
from climsignal.assessment.study.region import Region
from climsignal.data.facts import VariableFacts
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.slicing import slices

# A yearly or seasonal mean is never outside these, so such a threshold is in other units.
_POSSIBLE = {
    "temperature": (150, 350, "Add 273.15 to a threshold in °C"),
    "precipitation": (0, 100, "Divide a threshold in mm a year by 365"),
    "fraction": (0, 1, "Write 15 % as 0.15"),
}
# As a flux in kg m-2 s-1 this is 43 mm/day. In mm/day it is less than a model resolves.
_LEAST_RAIN = 5e-4
_FAR_FROM_RAIN = 10
_VALUES_IN_CACHE = 2**18


class Verdicts(NamedTuple):
    """Each is (member, column), and NaN for a member that lacks a needed year."""

    statistic: np.ndarray
    threshold: np.ndarray
    margin: np.ndarray
    """How far the deciding value is past the threshold. The goal fails where this is positive."""
    effect: np.ndarray
    """What is reported first: the change from the base, or else the trend, count or share itself."""


def margins(
    goal: Goal, index: xr.DataArray, base: xr.DataArray, weights: xr.DataArray, in_full: bool = False
) -> xr.Dataset:
    """Each member's `Verdicts`, and its `place_margin` and `place_effect` in each region of `each`.

    `base` is the index in the base years or, on `member` alone, the global mean of 1850–1900. `weights` is
    (cell, place), with the whole region first. `in_full` adds `cell_margin`, the yearly `series` and its
    `series_threshold`.
    """
    is_global, shares = "cell" not in base.dims, weights.values
    first = int(index["year"][0])
    period = slice(goal.period[0] - first, goal.period[1] + 1 - first)
    cells = _in_cells(index, weights)
    base_cells = base.values.reshape(-1, 1, 1, 1) if is_global else _in_cells(base, weights)
    by_cell = None
    if goal.is_local or (in_full and not is_global):
        by_cell = judge(goal, cells[:, period], base_cells)
    # A test in each cell needs the whole region's mean for a chart at most.
    averaged = shares[:, :1] if goal.is_local else shares
    means = regional_means(cells, averaged)
    base_means = base_cells if is_global else regional_means(base_cells, averaged)
    if by_cell and goal.is_local:
        by_place = _averaged(goal, by_cell, shares)
    else:
        by_place = judge(goal, means[:, period], base_means)
    whole = (
        _failing_regions(goal, by_place) if goal.each else Verdicts(*(values[:, 0] for values in by_place))
    )
    found: dict[str, Any] = {name: ("member", values) for name, values in whole._asdict().items()}
    found["place_margin"] = ("member", "place"), by_place.margin[:, 1:]
    found["place_effect"] = ("member", "place"), by_place.effect[:, 1:]
    coords = {"member": index["member"].variable}
    if not in_full:
        return xr.Dataset(found, coords)
    series, lines = _yearly_series(goal, means[..., :1], base_means[..., :1])
    if goal.charts_share:
        if goal.is_local:
            past = regional_means(np.heaviside(_excess(goal, cells, base_cells), 0).mean(axis=2), averaged)
        else:
            past = np.heaviside(_excess(goal, means, base_means)[..., 1:], 0).mean(axis=2)
        series = 100 * past.mean(axis=-1)
    found["series"] = ("member", "year"), series
    found["series_threshold"] = ("member", "side"), np.nan * lines if goal.is_local or goal.each else lines
    found["cell_margin"] = ("member", "goal_cell"), by_cell.margin if by_cell else np.empty((len(cells), 0))
    return xr.Dataset(found, coords | {"year": index["year"].variable})


def _in_cells(index: xr.DataArray, weights: xr.DataArray) -> np.ndarray:
    if index.sizes["cell"] == weights.sizes["cell"]:
        return by_step(index)
    # Unlike `sel`, `take` keeps each map together in memory.
    return by_step(index).take(index.get_index("cell").get_indexer(weights["cell"].values), axis=-1)


def judge(goal: Goal, period: np.ndarray, base: np.ndarray) -> Verdicts:
    """Of two thresholds, a member reports the nearer to failing."""
    if goal.statistic in COUNTS:
        return _counted(goal, _excess(goal, period, base))
    sides = []
    for sign, given in goal.limits.items():
        limit = threshold(goal, given, base)
        level = np.broadcast_to(limit.mean(axis=(1, 2)), (len(period), period.shape[-1]))
        margin = _worst_window(goal, sign * (period - limit))
        margin = margin - sign * level if goal.statistic == "trend" else margin
        sides.append(np.stack([level + sign * margin, level, margin]))
    statistic, level, margin = np.where(sides[0][2] >= sides[-1][2], sides[0], sides[-1])
    if goal.statistic == "trend":
        return Verdicts(statistic, level, margin, statistic)
    return Verdicts(statistic, level, margin, change(goal, period.mean(axis=(1, 2)), base.mean(axis=(1, 2))))


def _averaged(goal: Goal, by_cell: Verdicts, weights: np.ndarray) -> Verdicts:
    """From the verdicts of cells to those of places: the share that fails, or the mean statistic."""
    if goal.tolerated_share is not None:
        share = 100 * regional_means(np.heaviside(by_cell.margin, 0), weights)
        tolerated = np.full_like(share, goal.tolerated_share)
        return Verdicts(share, tolerated, share - tolerated, share)
    # Rounded, so that a count which is just tolerated in every cell does not fail.
    means = Verdicts(*(regional_means(values.astype(float), weights).round(9) for values in by_cell))
    return means._replace(margin=means.statistic - means.threshold) if goal.statistic in COUNTS else means


def _failing_regions(goal: Goal, by_place: Verdicts) -> Verdicts:
    """A goal over `each` counts the regions that fail. Its margin is that of the first one too many."""
    margin = by_place.margin[:, 1:]
    count = np.where(np.isnan(margin).all(axis=1), np.nan, (margin > 0).sum(axis=1))
    deciding = -np.sort(-margin, axis=1)[:, goal.tolerated_regions]
    return Verdicts(count, np.full_like(count, goal.tolerated_regions), deciding, count)


def threshold(goal: Goal, limit: float, base: np.ndarray) -> np.ndarray:
    """(member, 1, step, place), so each calendar month has its own.

    A percentile takes Weibull's plotting position k / (n + 1), which is the chance that a new value
    from an unchanged climate falls below the kth of n, whatever the distribution.
    """
    if goal.threshold == "absolute":
        return np.full((1, 1, 1, 1), limit, base.dtype)
    if goal.threshold == "percentile":
        position, ordered = limit / 100 * (base.shape[1] + 1) - 1, np.sort(base, axis=1)
        below = min(max(int(position), 0), base.shape[1] - 2)
        lower, upper = ordered[:, below : below + 1], ordered[:, below + 1 : below + 2]
        return lower + (position - below) * (upper - lower) + 0 * ordered[:, -1:]  # NaN sorts last.
    mean = base.mean(axis=1, keepdims=True)
    if goal.threshold == "standard_deviations":
        return mean + limit * base.std(axis=1, ddof=1, keepdims=True)
    return mean + (limit / 100 * np.abs(mean) if goal.threshold == "percent_change" else limit)


def change(goal: Goal, values: np.ndarray, base: np.ndarray) -> np.ndarray:
    if goal.threshold == "percent_change":
        return 100 * (values - base) / np.where(base != 0, np.abs(base), np.nan)
    return values - base


def _yearly_series(goal: Goal, values: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One place's (member, year) series in the goal's terms, and its (member, 2) lower and upper limit."""
    lines = np.full((len(values), 2), np.nan)
    if goal.step == "month":
        return np.heaviside(_excess(goal, values, base), 0).sum(axis=(2, 3)), lines
    series, usual = values[:, :, 0, 0], base.mean(axis=1)[:, 0]
    if goal.statistic == "trend" and not goal.window:
        return series, lines
    for sign, limit in goal.limits.items():
        level = threshold(goal, limit, base)[:, 0, 0]
        lines[:, int(sign > 0), None] = level if goal.threshold == "absolute" else change(goal, level, usual)
    if goal.statistic == "trend" and goal.window:
        trends = trend_per_decade(sliding_window_view(series, goal.window, axis=-1))
        return np.pad(
            trends, [(0, 0), ((goal.window - 1) // 2, goal.window // 2)], constant_values=np.nan
        ), lines
    return series if goal.threshold == "absolute" else change(goal, series, usual), lines


def trend_per_decade(series: np.ndarray) -> np.ndarray:
    """The least-squares slope along the last axis, whose steps are years."""
    years = np.arange(series.shape[-1]) - (series.shape[-1] - 1) / 2
    return np.einsum("...y,y->...", series, 10 * years / (years @ years))


def regional_means(maps: np.ndarray, weights: np.ndarray, least_cover: float = 0.8) -> np.ndarray:
    """(..., cell) by (cell, place), over the cells that have values; NaN where too few have."""
    flat = maps.reshape(-1, maps.shape[-1])
    # Single precision would lose the last digits of a temperature in K, so one map is taken out first.
    first, single = np.nan_to_num(flat[:1]), weights.astype(flat.dtype)
    pieces = slices(len(flat) or 1, max(_VALUES_IN_CACHE // flat.shape[1], 32))
    means = np.concatenate([(flat[rows] - first) @ single for rows in pieces]) + first @ weights
    if (gaps := np.isnan(means).any(axis=1)).any():
        present = np.isfinite(flat[gaps])
        cover = present @ np.abs(weights) / np.abs(weights).sum(axis=0).clip(min=1e-30)
        means[gaps] = (
            np.where(present, flat[gaps], 0) @ weights / np.where(cover >= least_cover, cover, np.nan)
        )
    return means.reshape(*maps.shape[:-1], weights.shape[1])


def _excess(goal: Goal, values: np.ndarray, base: np.ndarray) -> np.ndarray:
    """How far each value is past the nearer threshold."""
    sides = [sign * (values - threshold(goal, limit, base)) for sign, limit in goal.limits.items()]
    return np.maximum(sides[0], sides[-1])


def _in_sequence(goal: Goal, excess: np.ndarray) -> np.ndarray:
    """(member, time, place). No spell runs on from one season's months to the next year's."""
    if goal.step == "month" and excess.shape[2] < 12:
        excess = np.pad(excess, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=-np.inf)
    return excess.reshape(len(excess), -1, excess.shape[-1])


def _worst_window(goal: Goal, excess: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(_in_sequence(goal, excess), goal.window_steps, axis=1)
    if goal.statistic == "trend":
        return trend_per_decade(windows).max(axis=1)
    in_a_row = goal.statistic in ("consecutive", "spell")
    return (windows.min(axis=-1) if in_a_row else windows.mean(axis=-1)).max(axis=1)


def _counted(goal: Goal, excess: np.ndarray) -> Verdicts:
    sequence = _in_sequence(goal, excess)
    so_far = np.cumsum(sequence > 0, axis=1, dtype=np.int32)
    if goal.statistic == "count":
        number, margin = (
            so_far[:, -1],
            np.partition(sequence, -goal.window_steps, axis=1)[:, -goal.window_steps],
        )
    else:
        before_spell = np.maximum.accumulate(np.where(sequence > 0, 0, so_far), axis=1)
        number, margin = (so_far - before_spell).max(axis=1), _worst_window(goal, excess)
    number, margin = np.where(np.isnan(sequence).any(axis=1), np.nan, [number, margin])
    return Verdicts(number, np.full_like(number, goal.tolerated), margin, number)


def check_threshold(goal: Goal, attributes: Mapping[str, Any]) -> None:
    """`attributes` are those of the goal's variable."""
    if goal.threshold in ("change", "percent_change", "standard_deviations") and len(goal.limits) == 1:
        ((sign, limit),) = goal.limits.items()
        if sign * limit < 0:
            key, move = ("fails_above", "rise") if sign > 0 else ("fails_below", "fall")
            notify(
                f'"{goal.name}" fails even if nothing changes. If it should fail on a {move} of '
                f"{abs(limit):g}, write {key} = {-limit:g}."
            )
    facts = VariableFacts.from_attributes(attributes)
    if facts.global_mean_removed and goal.region == Region() and not (goal.each or goal.tolerated_share):
        raise InputError(
            f"The global mean of {goal.variable} was removed, so it is zero in every year. "
            "Prepare the runs without --remove-global-mean, or choose a region."
        )
    if facts.anomaly or facts.global_mean_removed:
        if goal.threshold == "percent_change":
            raise InputError(
                f'{goal.variable} holds anomalies, which have no percent. Set threshold = "change".'
            )
        if is_level(goal):
            notify(f'{goal.variable} holds {facts}, so the threshold of "{goal.name}" is read as one.')
    elif is_level(goal) and goal.watched.quantity in _POSSIBLE:
        least, most, remedy = _POSSIBLE[goal.watched.quantity]
        for limit in goal.limits.values():
            if is_flux := goal.watched.quantity == "precipitation" and 0 < limit < _LEAST_RAIN:
                remedy = "Multiply a threshold in kg m-2 s-1 by 86400"
            if is_flux or not least <= limit <= most:
                raise InputError(
                    f"The mean of {goal.variable} is never near {limit:g}, as its unit is "
                    f"{attributes['units']}. "
                    f'{remedy} or, for a change since the base period, set threshold = "change".'
                )


def check_against_reference(goal: Goal, usual: float) -> None:
    """Rain in mm a month is a possible number of mm/day, so only the `usual` statistic gives it away."""
    if is_level(goal) and goal.watched.quantity == "precipitation" and goal.tolerated is None:
        for limit in goal.limits.values():
            if not (goal.is_local or goal.each) and limit > _FAR_FROM_RAIN * usual > 0:
                notify(
                    f'The threshold of "{goal.name}", {limit:g} mm/day, is far above the reference\'s '
                    f"{usual:.2g} mm/day. Divide a threshold in mm a month by 30."
                )


def is_level(goal: Goal) -> bool:
    return goal.threshold == "absolute" and goal.statistic != "trend" and goal.index == "mean"
