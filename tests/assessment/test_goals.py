import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climsignal.assessment.goals import judge
from climsignal.assessment.study.goal import Goal


def goal(**keys):
    return Goal(**{"name": "g", "variable": "tas", "period": (2000, 2009), "threshold": "absolute", **keys})


@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([1, -1]))
def test_consecutive_years_agree_with_counting(seed, window, sign):
    series = np.random.default_rng(seed).standard_normal((30, 10))
    side = {"fails_above" if sign > 0 else "fails_below": 0.1}
    margins = judge(goal(statistic="consecutive", window=window, **side), series, series).margin
    counted = ["x" * window in "".join("x" if sign * (v - 0.1) > 0 else " " for v in row) for row in series]
    assert list(margins > 0) == counted


@given(st.integers(0, 10**6))
def test_trends_and_extremes_agree_with_numpy(seed):
    series = np.random.default_rng(seed).standard_normal((4, 10))
    slopes = [10 * np.polyfit(range(5), series[:, at : at + 5].T, 1)[0] for at in range(6)]
    steepest = judge(goal(statistic="trend", window=5, fails_above=0), series, series).statistic
    np.testing.assert_allclose(steepest, np.max(slopes, axis=0))
    lowest = judge(goal(statistic="extreme", fails_below=0), series, series).statistic
    np.testing.assert_allclose(lowest, series.min(axis=1))


@pytest.mark.parametrize(
    ("kind", "limit", "expected"),
    [
        ("absolute", 7, 7),
        ("change", 2, 6),
        ("percent_change", -25, 3),
        ("standard_deviations", 1.5, 7),
        ("percentile", 75, 5),
    ],
)
def test_thresholds_come_from_the_base(kind, limit, expected):
    verdicts = judge(goal(threshold=kind, fails_above=limit), np.full((1, 10), 5.5), np.array([[2.0, 4, 6]]))
    assert verdicts.threshold[0] == pytest.approx(expected)
    assert verdicts.margin[0] == pytest.approx(5.5 - expected)


def test_a_band_fails_on_either_side_and_a_missing_year_gives_no_verdict():
    series = np.array([[-3.0], [0], [3], [0]]).repeat(10, axis=1)
    series[3, 4] = np.nan
    margins = judge(goal(fails_below=-1, fails_above=2), series, series).margin
    np.testing.assert_allclose(margins, [2, -1, 1, np.nan])
