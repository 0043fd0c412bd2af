import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from climsignal.data.preparing import annual_mean, seasonal_mean
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "all_leap", "julian"])
def test_a_mean_of_months_is_the_mean_of_their_days(monthly, calendar):
    days = xr.date_range("1899-01-01", "1905-01-01", calendar=calendar, use_cftime=True, inclusive="left")
    daily = xr.DataArray(np.random.default_rng(0).normal(size=len(days)), {"time": days})
    data = monthly(1899 * 12, 72, ("noleap", calendar), (1, 1))
    data["tas"][1, :, 0, 0] = daily.resample(time="MS").mean().values
    np.testing.assert_allclose(
        annual_mean(data)["tas"][1, :, 0, 0], daily.groupby("time.year").mean(), atol=1e-7
    )
    winters = daily.resample(time="QS-DEC").mean()[4:-1:4]
    np.testing.assert_allclose(seasonal_mean(data, "DJF")["tas"][1, :, 0, 0], winters, atol=1e-7)


def test_winter_belongs_to_its_januarys_year(monthly):
    data = monthly(steps=36)
    data["tas"] = 0 * data["tas"] + ((data["year"] == 2000) & (data["month"] == 12))
    with collect_notices() as notices:
        winter = seasonal_mean(data, "djf")
    assert winter["year"].values.tolist() == [2001, 2002]
    np.testing.assert_allclose(winter["tas"][0, :, 0, 0], [31 / 90, 0])
    assert notices == ["Left out 2000, 2003: the data hold only part of that DJF season."]


def test_a_part_year_never_passes_as_a_year(monthly):
    data = monthly(first=2000 * 12 + 11, steps=36)
    data["tas"][1, 5, 2, 3] = np.nan
    means = annual_mean(data)
    assert means["year"].values.tolist() == [2001, 2002]
    assert np.argwhere(means["tas"].isnull().values).tolist() == [[1, 0, 2, 3]]
    assert "month" not in means.coords
    with pytest.raises(InputError, match="2000-01 to 2000-11, hold no whole year"):
        annual_mean(monthly(steps=11))


def test_a_month_absent_from_the_axis_drops_its_year(monthly):
    assert annual_mean(monthly().drop_isel(time=14))["year"].values.tolist() == [2000, 2002, 2003]


@given(
    st.integers(0, 11), st.integers(1, 60), st.sampled_from(["JFMAMJJASOND", "DJF", "JJAS", "ONDJFM", "Sep"])
)
def test_chunks_change_nothing(monthly, start, chunk, season):
    data = monthly(2000 * 12 + start, 50, ("standard", "360_day"), (2, 2))
    lazy = seasonal_mean(data.chunk(simulation=1, time=chunk), season)
    assert lazy["tas"].chunks
    xr.testing.assert_identical(lazy.compute(), seasonal_mean(data, season))


def test_one_run_and_static_fields_pass_through(monthly):
    data = monthly().assign(orog=lambda data: data["area"] * 0 + 5)
    means = annual_mean(data)
    xr.testing.assert_identical(annual_mean(data.isel(simulation=0).chunk(time=7)), means.isel(simulation=0))
    xr.testing.assert_identical(means["orog"], data["orog"])
    assert annual_mean(means) is means


@pytest.mark.parametrize("season", ["", "J", "JJX", "summer"])
def test_an_unknown_season_is_refused(monthly, season):
    with pytest.raises(InputError, match="is not a season"):
        seasonal_mean(monthly(), season)


def test_seasons_and_years_are_not_mistaken_for_each_other(monthly):
    with pytest.raises(InputError, match=r"annual means\. A mean over JJA needs monthly"):
        seasonal_mean(annual_mean(monthly()), "JJA")
    with pytest.raises(InputError, match=r"JJA means\. An annual mean needs monthly"):
        annual_mean(seasonal_mean(monthly(), "JJA"))
