"""The indices against xclim 1.0.1, whose values `python -m benchmarks.indices` prints, and against SciPy."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from climsignal.assessment.indices import Index, by_step, spei, spi, top_of_atmosphere_sunlight

LAT = np.array([40.0])
XCLIM = [
    ("spi", 1, [-0.35, 0.674, 0.344, 0.168]),
    ("spi", 12, [-0.124, -0.01, -0.017, -0.21]),
    ("spei", 3, [-2.481, -1.513, -0.332, -0.028]),
    ("spei", 12, [-0.401, -0.28, -0.376, -0.576]),
]


def series():
    """Forty years of monthly rain (mm/day) and temperature (K), as (member, year, month, cell)."""
    random, months = np.random.RandomState(0), np.arange(12)[:, None]
    rain = random.gamma(3, 0.7 + 0.4 * np.sin(months / 2), (1, 40, 12, 1))
    warming = 0.05 * np.arange(40)[:, None, None]
    return rain, 286 - 9 * np.cos(np.pi * months / 6) + warming + random.standard_normal(rain.shape)


def computed(index):
    dims, coords = ("member", "year", "month", "cell"), {"member": [0], "year": range(40), "cell": [0]}
    values = dict(zip(("pr", "tas"), series(), strict=True))
    fields = xr.Dataset(
        {str(key): (dims, key.of(values[key.variable], LAT)) for key in index.diagnostics}, coords
    )
    fields = fields.assign_coords(lat=("cell", LAT))
    return by_step(index.of(fields, fields, slice(index.lead_years, 29))[0])[0, :, :, 0]


@pytest.mark.parametrize(("kind", "scale", "expected"), XCLIM)
def test_the_last_four_months_agree_with_xclim(kind, scale, expected):
    index = Index("pr", kind=kind, monthly=True, scale=scale)
    assert computed(index)[-1, -4:] == pytest.approx(expected, abs=0.01 if kind == "spi" else 0.04)


def test_a_season_is_read_at_its_end_and_has_no_value_before_the_run():
    monthly = computed(Index("pr", kind="spi", monthly=True, scale=3))
    winter = computed(Index("pr", "DJF", "spi", scale=3))
    np.testing.assert_allclose(winter[:, 0], monthly[:, 1], atol=1e-5)
    assert np.isnan(monthly[0]).tolist() == [True] * 2 + [False] * 10


@given(st.integers(0, 10**6))
def test_spi_is_the_deviate_of_a_fitted_gamma_with_dry_years_apart(seed):
    random = np.random.default_rng(seed)
    base, later = random.gamma(4, 50, 30) * (np.arange(30) >= 3), np.append(0, random.gamma(4, 50, 9))
    wet = stats.gamma(*stats.gamma.fit(base[3:], floc=0))
    expected = stats.norm.ppf(0.1 + 0.9 * wet.cdf(later)).clip(-3.09, 3.09)
    assert spi(*(one.reshape(1, -1, 1, 1) for one in (later, base))).ravel() == pytest.approx(
        expected, abs=5e-3
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_spei_of_a_log_logistic_climate_is_its_normal_deviate(sign):
    truth, levels = stats.fisk(6, -300, 250), (np.arange(20_000) + 0.5) / 20_000
    later, base = (sign * truth.ppf(p).reshape(1, -1, 1, 1) for p in ([0.02, 0.5, 0.9], levels))
    assert spei(later, base).ravel() == pytest.approx(sign * stats.norm.ppf([0.02, 0.5, 0.9]), abs=0.01)


def test_sunlight_adds_up_to_a_quarter_of_the_solar_constant():
    sunlight = top_of_atmosphere_sunlight(np.degrees(np.arcsin(np.linspace(-0.995, 0.995, 200))))
    assert sunlight.mean() / 0.0864 == pytest.approx(1367 / 4, rel=0.003)
    assert sunlight[11, -1] == 0 and sunlight[11, 0] == sunlight.max()


def test_degree_months_are_summed_over_the_season():
    _, temperature = series()
    hot = computed(Index("tas", "JJA", "degree_months", above=294))
    np.testing.assert_allclose(hot[:, 0], np.maximum(temperature[0, :, 5:8, 0] - 294, 0).sum(axis=1))
    cold = computed(Index("tas", kind="degree_months", below=280))
    np.testing.assert_allclose(cold[:, 0], np.maximum(280 - temperature[0, :, :, 0], 0).sum(axis=1))
