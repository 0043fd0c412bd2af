"""Each score against a closed form or a peer library."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import signal, stats

from climsignal.emulator.layout import Layout
from climsignal.emulator.scoring.behaviour import (
    RainTally,
    ResponseTally,
    VariabilityTally,
    nino34_weights,
    spectrum,
)
from climsignal.emulator.scoring.skill import ErrorTally
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.stats.scores import fair_crps, half_mean_distance, rank_counts


def layout_of(rows, columns, *variables, valid=True):
    cells = Cells.of(regular_grid(rows, columns))
    mask = np.broadcast_to(valid, (len(variables), len(cells)))
    return Layout(cells, {name: {} for name in variables}, mask, *np.zeros((2, len(cells))))


@pytest.mark.parametrize("members", [2, 12])
@pytest.mark.parametrize("miss", [0.0, 1.5])
def test_fair_crps_of_a_gaussian_is_its_closed_form_at_any_size(members, miss):
    sigma = 0.4
    drawn = np.random.default_rng(0).normal(290, sigma, (members, 200_000)).astype(np.float32)
    exact = sigma * (miss * (2 * stats.norm.cdf(miss) - 1) + 2 * stats.norm.pdf(miss) - np.pi**-0.5)
    truth = np.full((1, drawn.shape[1]), 290 + miss * sigma, np.float32)
    assert fair_crps(drawn, truth).mean() == pytest.approx(exact, rel=0.015)


@given(arrays(float, st.tuples(st.integers(2, 9), st.just(3)), elements=st.floats(-50, 50)))
def test_sorting_gives_the_mean_over_pairs(members):
    pairs = np.abs(members[:, None] - members).sum((0, 1)) / (len(members) * (len(members) - 1))
    np.testing.assert_allclose(half_mean_distance(members), pairs / 2, atol=1e-9)


def test_the_crps_of_one_member_is_its_absolute_error():
    assert fair_crps(np.array([[1.0, 5.0]]), np.array([[3.0, 4.0]])).tolist() == [[2.0, 1.0]]


def test_ranks_are_flat_when_most_values_tie_at_zero():
    rng = np.random.default_rng(1)
    values = np.maximum(rng.normal(-0.7, 1, (6, 100, 1000)), 0)
    counts = rank_counts(values[1:], values[0], np.ones(1000), rng)
    assert stats.chisquare(counts).pvalue > 0.01
    assert counts.sum() == values.any(0).sum()


def test_cells_where_all_agree_do_not_flatten_the_ranks():
    members, truth = np.zeros((3, 1, 4)), np.array([[0, 0, 0, 1.0]])
    counts = rank_counts(members, truth, np.array([0.1, 0.2, 0.3, 0.4]), np.random.default_rng(0))
    assert counts.tolist() == [0, 0, 0, 0.4]


def test_errors_go_by_area_and_pass_over_zeros_and_masks():
    # Three bands hold a quarter, a half and a quarter of the area.
    layout = layout_of(3, 1, "pr", "TSA", valid=[[True, True, True], [True, True, False]])
    tally = ErrorTally(layout, np.array([2.0, 200.0]))
    truth = np.array([[[0, 4, 1], [100, 200, 0]]], np.float32)
    tally.add(np.array([[[8, 2, 2], [103, 200, 0]]], np.float32), truth)
    tally.add(truth, truth)
    expected = {
        "mae": [(2 + 1 + 0.25) / 2, 3 / 3 / 2],
        "rmse": [((16 + 2 + 0.25) / 2) ** 0.5, (9 / 3 / 2) ** 0.5],
        "mare": [(0.5 * 0.5 + 0.25 * 1) / 0.75 / 2, 0.03 / 3 / 2],
        "max_ae": [8, 3],
        "max_are": [1, 0.03],
        "nonzero_share": [0.75, 1],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(tally.result()[name], values, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("members", "by_members"), [(2, True), (5, True), (1, False)])
def test_variability_recovers_a_planted_process_under_trend_and_seasons(members, by_members):
    layout, years, memory = layout_of(10, 20, "tas", "pr"), 60, 0.4
    noise = np.random.default_rng(2).normal(size=(members, 12 * years, 2, 200))
    noise[:, :, 1] = -0.6 * noise[:, :, 0] + 0.8 * noise[:, :, 1]
    weather = signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=1)
    months = np.arange(12 * years)[:, None, None]
    weather[:, :, 1] *= np.where((months[:, 0] + 1) % 12 < 3, 2, 1)
    fields = (280 + months / 300 + 10 * np.cos(np.pi * months / 6) + weather).astype(np.float32)
    tally = VariabilityTally(layout, by_members)
    for year, block in enumerate(np.split(fields, years, axis=1)):
        tally.add(year, range(members), block)
    found = tally.result().mean(["lat", "lon"])
    annual = np.sqrt(np.mean(memory ** np.abs(np.subtract.outer(range(12), range(12)))))
    assert found["monthly_sd_map"][0] == pytest.approx(1, abs=0.01)
    assert found["annual_sd_map"][0] == pytest.approx(annual, rel=0.04)
    assert found["lag1_map"][0] == pytest.approx(memory, abs=0.015)
    np.testing.assert_allclose(found["seasonal_sd_map"][:, 1], [2, 1, 1, 1], rtol=0.02)
    assert found["correlation_map"].item() == pytest.approx(-0.6 * 1.25 / 1.75**0.5, abs=0.01)


@pytest.mark.parametrize(("drawn", "share"), [(2, 1 / 3 + 1 / 2), (12, 1 / 3 + 1 / 12)])
def test_the_floor_of_the_late_map_is_the_standard_error_of_white_noise(drawn, share):
    years, rng = list(range(50)), np.random.default_rng(5)
    tally = ResponseTally(SimpleNamespace(layout=layout_of(80, 160, "tas"), years=years, counts=[3] * 50))
    for year in years:
        tally.add(year, "abc", rng.normal(year, 1, (3, 12, 1, 12800)))
    assert tally.late_noise(drawn) == pytest.approx((share / 240) ** 0.5, rel=0.03)
    assert tally.result()["change_map"].mean() == pytest.approx(30, abs=0.01)


def test_the_spectrum_is_welchs_and_never_spans_a_gap():
    series = np.random.default_rng(3).normal(size=(1, 1000, 1))
    series[:, 600:880] = np.nan
    frequency, power = spectrum(series)
    peer = signal.welch(series[0, :600, 0], fs=12, nperseg=240, detrend=False)
    np.testing.assert_allclose([frequency, power[:, 0]], np.array(peer)[:, 1:-1])


def test_nino34_is_its_box_or_nothing():
    layout = layout_of(36, 72, "pr", "tas")
    weights = nino34_weights(layout)
    inside = weights[1] > 0
    assert not weights[0].any() and weights.sum() == pytest.approx(1)
    assert set(layout.cells.lat[inside]) == {-2.5, 2.5}
    assert (layout.cells.lon[inside].min(), layout.cells.lon[inside].max()) == (192.5, 237.5)
    assert nino34_weights(layout_of(12, 18, "tas")) is None
    assert nino34_weights(layout_of(36, 72, "pr")) is None


def test_rain_statistics_match_a_lognormal():
    tally, rain = RainTally(layout_of(20, 40, "pr")), stats.lognorm(1.3, scale=0.9)
    tally.add(rain.rvs((40, 12, 1, 800), random_state=4))
    assert tally.result()["dry_share"] == pytest.approx(rain.cdf(0.105), rel=0.03)
    assert tally.result()["rain_p99"] == pytest.approx(rain.ppf(0.99), rel=0.03)
