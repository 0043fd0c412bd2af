"""Judge members against a goal, from their yearly regional means.

Every statistic is one number for each member, so a failure is that number past a threshold. Even
"three years in a row above x" is: the highest of all three-year minima is above x.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from climsignal.assessment.study.goal import Goal


class Verdicts(NamedTuple):
    """Each is (member,), in the statistic's units, and NaN for a member that lacks a needed year."""

    statistic: np.ndarray
    threshold: np.ndarray
    margin: np.ndarray
    """How far the statistic is past the threshold. The goal fails where this is positive."""


def judge(goal: Goal, period: np.ndarray, base: np.ndarray) -> Verdicts:
    """`period` and `base` are (member, year). Of two thresholds, a member reports the nearer to failing."""
    signs = np.array(list(goal.limits))[:, None]
    statistics = np.stack([_statistic(goal, period, sign) for sign in goal.limits])
    thresholds = np.stack([_threshold(goal, limit, base) for limit in goal.limits.values()])
    margins = signs * (statistics - thresholds)
    worst = margins.argmax(axis=0), np.arange(len(period))
    return Verdicts(statistics[worst], thresholds[worst], margins[worst])


def trend_per_decade(series: np.ndarray) -> np.ndarray:
    """The least-squares slope along the last axis, whose steps are years."""
    years = np.arange(series.shape[-1]) - (series.shape[-1] - 1) / 2
    return 10 * series @ years / (years @ years)


def _statistic(goal: Goal, period: np.ndarray, sign: int) -> np.ndarray:
    """The worst window: the highest if `sign` is 1, the lowest if it is -1."""
    windows = sliding_window_view(sign * period, goal.window_years, axis=-1)
    if goal.statistic == "trend":
        scores = trend_per_decade(windows)
    else:
        scores = windows.min(axis=-1) if goal.statistic == "consecutive" else windows.mean(axis=-1)
    return sign * scores.max(axis=-1)


def _threshold(goal: Goal, limit: float, base: np.ndarray) -> np.ndarray:
    if goal.threshold == "absolute":
        return np.full(len(base), limit)
    if goal.threshold == "percentile":
        return np.percentile(base, limit, axis=-1)
    mean = base.mean(axis=-1)
    if goal.threshold == "standard_deviations":
        return mean + limit * base.std(axis=-1, ddof=1)
    return mean + (limit if goal.threshold == "change" else limit / 100 * np.abs(mean))
