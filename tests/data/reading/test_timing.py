import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from climsignal import InputError
from climsignal.data.reading import open_ensemble
from climsignal.data.reading.timing import from_numbers

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


@given(
    calendar=st.sampled_from(CALENDARS),
    year=st.integers(1, 3000),
    unit=st.sampled_from(["days", "hours", "seconds"]),
    days=st.lists(st.integers(0, 40_000), min_size=1, max_size=20),
)
def test_elapsed_times_fall_in_the_months_that_cftime_gives(calendar, year, unit, days):
    units = f"{unit} since {year:04d}-03-01"
    values = np.array(days) * {"days": 1.0, "hours": 24.0, "seconds": 86400.0}[unit]
    expected = [date.year * 12 + date.month - 1 for date in cftime.num2date(values, units, calendar)]
    assert np.floor(from_numbers(values, units, calendar, None)).tolist() == expected


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize(("stamp", "year"), [(0, 850), (0.5, 2000), (1, 2400)])
def test_bounds_date_a_month_wherever_it_is_stamped(files, calendar, stamp, year):
    ensemble = files.open(files.monthly(year, 14, calendar, stamp))
    assert files.dates(ensemble) == (f"{year:04d}-01", f"{year + 1:04d}-02")
    assert ensemble["calendar"].item() == calendar


@pytest.mark.parametrize(
    ("times", "units", "expected"),
    [
        (np.arange(14), "months since 1780-01-31", ("1780-01", "1781-02")),
        (np.arange(14) + 0.5, "months since 1960-01-01", ("1960-01", "1961-02")),
        (np.float32(100 + np.arange(14) / 12), "years since 1850-1-1", ("1950-01", "1951-02")),
        (np.arange(3), "years since 1850-07-01", ("1850", "1852")),
        ([197911, 197912, 198001], "yyyymm", ("1979-11", "1980-01")),
        ([19791101, 19791201, 19800101], "", ("1979-11", "1980-01")),
        ([19791116.5, 19791216.5], "day as %Y%m%d.%f", ("1979-11", "1979-12")),
        (1850 + (np.arange(14) + 0.5) / 12, "year A.D.", ("1850-01", "1851-02")),
        ((1850 + np.arange(14) / 12).round(2), "decimal year", ("1850-01", "1851-02")),
        ([1979, 1980, 1981], "year A.D.", ("1979", "1981")),
        ([1979.5, 1980.5], "", ("1979", "1980")),
        ([0, 365, 730], "days since 1901-01-01", ("1901", "1903")),
        ([364, 729], "days since 1901-1-1", ("1901", "1902")),
        (np.arange(24) * 30.4375, "days since 2001-01-01", ("2001-01", "2002-12")),
        (np.array([31, 59, 90]) * 86400 - 1, "seconds since 2001-01-01", ("2001-01", "2001-03")),
        ([17067072, 17067816], "hours since 1-1-1 00:00:0.0", ("1948-01", "1948-02")),
        ([15, 45], "days since 0000-01-01", ("0000-01", "0000-02")),
        ([15, 45], "days since 1950", ("1950-01", "1950-02")),
        (["2001-11-01", "2001-12-01"], "", ("2001-11", "2001-12")),
    ],
)
def test_ways_of_writing_time(files, times, units, expected):
    ensemble = files.open(files.maps(times, units))
    assert files.dates(ensemble) == expected
    assert files.series(ensemble).tolist() == (280 + np.arange(len(times)) % 20).tolist()


@pytest.mark.parametrize(
    ("name", "variable", "calendar", "count", "first"),
    [
        ("x.nc", "TREFHT", "noleap", 13, "2000-01"),
        ("x.nc", "tas", "noleap", 12, "2000-01"),
        ("x_200001-200101.nc", "tas", "standard", 13, "2000-01"),
        ("mine.cam.h0.2000-01.nc", "TREFHT", "noleap", 1, "2000-01"),
        ("x_200002-200102.nc", "TREFHT", "noleap", 13, "2000-02"),
        ("era5.nc", "t2m", "standard", 12, "2000-02"),
    ],
)
def test_1_february_with_no_bounds_is_january_only_for_cesm(files, name, variable, calendar, count, first):
    data = files.monthly(2000, count, calendar, stamp=1, bounded=False, name=variable)
    assert files.dates(files.open(data, name))[0] == first


def test_cesm_stamps_that_a_user_has_mended_are_not_moved_again(files, told):
    data = files.monthly(2000, 24, "noleap", stamp=0, bounded=False, name="TREFHT")
    assert files.dates(files.open(data)) == ("2000-01", "2001-12")
    assert "dated as stamped" in told()
    data["time"].attrs["bounds"] = "time_bnds"
    assert files.dates(files.open(data, "cut.nc")) == ("1999-12", "2001-11")


def test_cesms_own_annual_means_end_at_their_stamps(files):
    data = files.maps([365, 730], "days since 2000-01-01", calendar="noleap", time_period_freq="year_1")
    data["time"].attrs["bounds"] = "time_bnds"
    assert files.dates(files.open(data)) == ("2000", "2001")


@pytest.mark.filterwarnings("ignore:Variable time has datetime type")
def test_annual_means_made_by_xarray_keep_their_years(files):
    source = xr.load_dataset(files.save(files.monthly(2000, 36, "noleap", name="TREFHT")))
    annual = source.resample(time="YS").mean(keep_attrs=True)
    assert files.dates(files.open(annual, "annual.nc")) == ("2000", "2002")


@pytest.mark.parametrize("within_year", [(0, 365), (15, 350), (181, 350), (166, 197)])
def test_annual_means_with_sound_or_spoilt_bounds(files, within_year):
    years = 365 * np.arange(3)
    data = files.maps(
        years + 181, "days since 2001-01-01", calendar="noleap", bounds=years[:, None] + within_year
    )
    ensemble = files.open(data)
    assert files.dates(ensemble) == ("2001", "2003")
    assert "season" not in ensemble.attrs


def test_winters_are_a_season_dated_by_their_january(files):
    bounds = 365 * np.arange(3)[:, None] + [334, 424]
    ensemble = files.open(
        files.maps(bounds.mean(1), "days since 2000-01-01", calendar="noleap", bounds=bounds)
    )
    assert (files.dates(ensemble), ensemble.attrs["season"]) == (("2001", "2003"), "DJF")


def test_a_part_year_is_left_out(files, told):
    bounds = np.array([[0, 365], [365, 730], [730, 790]])
    ensemble = files.open(files.maps(bounds.mean(1), "days since 2001-01-01", bounds=bounds))
    assert files.dates(ensemble) == ("2001", "2002")
    assert "only part" in told()


@pytest.mark.parametrize(("hours", "offset"), [(24, 0), (24, 12), (6, 0), (3, 1.5), (1, 0)])
def test_days_and_hours_are_averaged_into_whole_months(files, told, hours, offset):
    times = np.arange(0, 24 * 100, hours) + offset
    values = np.random.default_rng(0).normal(280, 5, len(times))
    path = files.save(files.maps(times, "hours since 2004-01-01", values))
    expected = xr.load_dataset(path)["tas"][:, 0, 0].resample(time="MS").mean()[:3]
    np.testing.assert_allclose(files.series(open_ensemble(path)), expected, atol=1e-4)
    assert "only part of 2004-04" in told()


def test_a_month_of_days_may_be_split_between_files(files):
    values = 270.0 + np.arange(59)
    files.save(files.maps(np.arange(40), "days since 2001-01-01", values[:40]), "a.nc")
    files.save(files.maps(np.arange(19), "days since 2001-02-10", values[40:]), "b.nc")
    np.testing.assert_allclose(files.series(open_ensemble(files.folder)), [285, 314.5])


def test_a_missing_day_never_counts_as_zero(files):
    values = np.where(np.arange(59) == 40, np.nan, 280)
    np.testing.assert_allclose(
        files.series(files.open(files.maps(np.arange(59), "days since 2001-01-01", values))), [280, np.nan]
    )


def test_cesm_days_end_at_their_stamps(files):
    data = files.maps(
        np.arange(1, 60), "days since 2001-01-01", 270 + np.arange(59), "TREFHT", calendar="noleap"
    )
    data["time"].attrs["bounds"] = "time_bnds"
    np.testing.assert_allclose(files.series(files.open(data)), [285, 314.5])


def test_years_and_months_as_two_dimensions(files):
    values = 250.0 + np.arange(24).reshape(2, 12)
    field = (("year", "month", "lat", "lon"), values[..., None, None] * np.ones((6, 6)), {"units": "K"})
    axes = {"year": [1990, 1991], "month": np.arange(1, 13), "lat": files.lat, "lon": files.lon}
    ensemble = files.open(xr.Dataset({"tas": field}, axes))
    assert files.dates(ensemble) == ("1990-01", "1991-12")
    assert files.series(ensemble).tolist() == values.ravel().tolist()


def test_years_and_months_beside_a_bare_index(files):
    data = files.maps([0, 1, 2], "").assign(year=("time", [1990, 1990, 1991]), month=("time", [11, 12, 1]))
    data["time"].attrs.clear()
    assert files.dates(files.open(data)) == ("1990-11", "1991-01")


@pytest.mark.parametrize(
    ("times", "units", "message"),
    [
        (np.arange(1, 13), "months", "climatology"),
        ([15, 45, 74], "days", "no starting date"),
        ([5, 6, 7], "", "no starting date"),
        ([15, 9.97e36], "days since 2000-01-01", "no date"),
        ([15, 1e15], "days since 2000-01-01", "not dates"),
        ([15, 45], "fortnights since 2000-01-01", "not dates"),
        ([200013, 200014], "yyyymm", "not yyyymm"),
        (45 + 91 * np.arange(8), "days since 2000-01-01", "steps of about 3 months"),
        (np.arange(10), "days since 2000-01-01", "no whole month"),
        (np.array([]), "days since 2000-01-01", "no time steps"),
    ],
)
def test_times_that_cannot_be_used_are_refused(files, times, units, message):
    with pytest.raises(InputError, match=rf"data\.nc.*{message}"):
        files.open(files.maps(times, units))


def test_months_are_those_of_the_files_own_time_zone(files):
    data = files.monthly(stamp=0, bounded=False)
    data["time"].attrs["units"] += " 00:00:00 +10:00"
    assert files.dates(files.open(data)) == ("2000-01", "2000-12")


def test_bounds_guessed_around_the_first_of_each_month_are_ignored(files):
    data = files.monthly(count=24, stamp=0)
    data["time_bnds"][:] = data["time"].values[:, None] + [-15.2, 15.2]
    np.testing.assert_array_equal(files.series(files.open(data)), data["tas"][:, 0, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"stamp": 1, "calendar": "noleap", "source": "CAM"},
        {"stamp": 1, "calendar": "standard", "name": "TREFHT"},
        {"stamp": 0, "calendar": "noleap", "name": "TREFHT"},
    ],
)
def test_cesm_without_bounds_is_dated_though_it_stops_within_a_year(files, options):
    assert files.dates(files.open(files.monthly(count=18, bounded=False, **options))) == (
        "2000-01",
        "2001-06",
    )


def test_cesm_days_and_years_without_bounds_end_at_their_stamps(files):
    cesm = {"units": "days since 2000-01-01", "name": "TREFHT", "calendar": "noleap"}
    days = files.maps(np.arange(1, 366), values=np.where(np.arange(365) < 31, 270, 300), **cesm)
    assert files.series(files.open(days))[:2] == pytest.approx([270, 300])
    years = files.maps(np.arange(1, 11) * 365, **cesm)
    assert files.dates(files.open(years, "run.cam.h0.TREFHT.2000-2009.nc")) == ("2000", "2009")


def once_a_year(files, day, **attributes):
    return files.maps(day + 365 * np.arange(4), "days since 2001-01-01", calendar="noleap", **attributes)


@pytest.mark.parametrize(
    ("day", "attributes", "month"),
    [
        (15.5, {}, "January"),
        (30, {}, "January"),
        (59, {}, "March"),
        (349.5, {}, "December"),
        (166, {"frequency": "mon"}, "June"),
        (196.5, {"table_id": "Amon"}, "July"),
    ],
)
def test_one_month_of_each_year_does_not_pass_as_annual_means(files, day, attributes, month):
    with pytest.raises(InputError, match=rf"data\.nc has one step a year, stamped in {month}.*bounds"):
        files.open(once_a_year(files, day, **attributes))
    declared = once_a_year(files, day, **attributes | {"frequency": "yr"})
    assert files.dates(files.open(declared, "tas_day_mean.nc")) == ("2001", "2004")


@pytest.mark.parametrize("day", [0, 181.25, 182.5, 364])
@pytest.mark.parametrize("attributes", [{}, {"frequency": "mon"}])
def test_yearly_means_may_keep_the_attributes_of_their_months(files, day, attributes):
    ensemble = files.open(once_a_year(files, day, **attributes))
    assert (files.dates(ensemble), ensemble.attrs) == (("2001", "2004"), {"season_declared": "no"})


def test_annual_stamps_may_drift_through_january(files):
    data = files.maps(365.25 * np.arange(100), "days since 2001-01-01", calendar="noleap")
    assert files.dates(files.open(data)) == ("2001", "2100")


def test_decimal_years_tell_januaries_from_years(files):
    assert files.dates(files.open(files.maps([1979.5, 1980.5], "year", frequency="mon"))) == ("1979", "1980")
    with pytest.raises(InputError, match="stamped in January"):
        files.open(files.maps([1979.042, 1980.042], "year A.D."), "b.nc")


@pytest.mark.parametrize("month", [7, ("year", [7, 7])])
def test_a_month_named_beside_the_years_is_that_month(files, month):
    data = files.maps([1990, 1991], "").rename(time="year").assign_coords(month=month)
    assert files.dates(files.open(data)) == ("1990-07", "1991-07")
    with pytest.raises(InputError, match="not 1 to 12"):
        files.open(data.assign_coords(month="Jul"), "b.nc")


def test_a_table_of_januaries_is_told_how_to_say_so(files):
    with pytest.raises(InputError, match=r"stamped in January.*`month`"):
        files.open("date,tas (K)\n2001-01-16,280\n2002-01-16,281\n", "data.csv")


@pytest.mark.parametrize(("season", "days"), [("JAN", 31), ("Feb", 28), ("DJF", 90)])
def test_a_seasons_total_rain_is_spread_over_its_own_days(files, season, days):
    data = once_a_year(files, 15, values=2.0 * days, name="pr", unit="mm", season=season)
    np.testing.assert_allclose(files.series(files.open(data), "pr"), 2, rtol=1e-6)
