import numpy as np
import pytest
import torch
import xarray as xr

from climsignal import Emulator
from climsignal.emulator.networks.scaling import Scaling
from climsignal.emulator.networks.trend import Trend

YEARS = np.arange(2020, 2080)


def fitted(data):
    trend = Trend.fit(data, (data.runs[0].first_year, data.runs[0].last_year))
    return trend, Scaling.fit(data, trend, torch.device("cpu"))


def planted(runs, warming):
    """A seasonal cycle, a parabola in time, and noise that is twice as strong in the first half year."""

    def mean(year, month):
        return 280 + 10 * np.cos(month) + warming * ((year - 2020) / 60) ** 2

    noise = np.random.default_rng(0).standard_normal(runs["tas"].shape)
    spread = xr.where(runs["month"] <= 6, 2.0, 1.0)
    values = runs["tas"].copy(data=noise) * spread + mean(runs["year"], runs["month"] - 1)
    return runs.assign(tas=runs["tas"].copy(data=values.values.astype("float32"))), mean


@pytest.fixture(scope="module")
def runs(simulate):
    return simulate(("high", (2020, 2079), 2), variables=["tas"])


@pytest.mark.parametrize(("warming", "terms_kept"), [(8, 3), (0, 1.3)])
def test_it_recovers_a_planted_mean_and_spread_and_leaves_out_trends_of_noise(
    runs, gather, warming, terms_kept
):
    given, truth = planted(runs, warming)
    (trend, scaling), months = fitted(gather(given)), np.arange(12)
    errors = [trend.at(year, months).numpy() - truth(year, months)[:, None, None] for year in YEARS]
    # Least squares leaves a variance of σ² terms / samples.
    assert np.mean(np.square(errors)) < 1.1 * 2.5 * terms_kept / 120
    np.testing.assert_allclose(scaling.spread.mean((1, 2)), [2] * 6 + [1] * 6, rtol=0.04)


def test_a_trend_too_faint_for_any_cell_is_kept_in_the_area_mean(runs, gather):
    data = gather(planted(runs, 0.5)[0])
    trend, months = fitted(data)[0], np.arange(12)
    early, late = (data.layout.area_mean(trend.at(year, months).numpy()).mean() for year in (2025, 2075))
    assert late - early == pytest.approx(0.5 * (55**2 - 5**2) / 60**2, abs=0.05)


@pytest.fixture(scope="module")
def bounded(simulate, gather):
    data = gather(simulate(("high", (2020, 2029), 1), variables=["ICEFRAC", "pr"]))
    return data, *fitted(data)


def test_a_cell_that_never_varies_stays_put_whatever_the_network_gives(bounded):
    data, trend, scaling = bounded
    never, mean = (data.read(data.runs[0], 2020, 2029)[:, 0] == 0).all(0), trend.at(2025, 0)
    assert never.any() and (scaling.physical(torch.full((2, 96), 5.0), mean, 0)[0, never] == 0).all()
    assert (scaling.standardise(torch.ones(2, 96), mean, 0)[0, never] == 0).all()


def test_the_cut_at_a_bound_leaves_the_area_mean_alone(bounded):
    data, trend, scaling = bounded
    mean, anomalies = trend.bounded(trend.at(2025, 0)), torch.tensor(np.tile([-4.0, 4], (2, 48))).float()
    uncut, fields = mean + anomalies * scaling.sigma(mean, 0), scaling.physical(anomalies, mean, 0)
    assert uncut[1].min() < 0 <= fields.min() and fields[0].max() <= 1
    rain, expected = (data.layout.area_mean(one.numpy())[1] for one in (fields, uncut))
    assert rain == pytest.approx(expected, rel=1e-5)


def test_the_response_to_injection_is_not_taken_for_a_trend(simulate, forcing):
    runs = simulate(*((name, (2030, 2039), 1) for name in ("high", "sai-steps")), variables=["tas"])
    emulator = Emulator(device="cpu", model="fcnn", width=2, dropout=0, max_minutes=1e-9, inputs=["aod"])
    trend = emulator.fit(runs, forcing).model.response.trend
    np.testing.assert_array_equal(trend.at(2030, 0), trend.at(2039, 0))
