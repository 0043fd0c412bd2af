import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.data.output import write_dataset
from climsignal.data.preparing import prepare
from climsignal.data.reading import open_ensemble, summarise

UNITS = "days since 2001-01-01"
FIRSTS = pd.date_range("2001", periods=49, freq="MS")
EDGES = (FIRSTS - FIRSTS[0]).days.to_numpy(float)
STAMPS = {"first": EDGES[:-1], "middle": EDGES[:-1] + np.diff(EDGES) / 2, "last": EDGES[1:] - 1}
YEAR, JJA, JJ = range(12), range(5, 8), range(5, 7)


def by_cdo(files, command, months, stamped="first", bounded=False, years=4, **options):
    """As CDO 2.5 puts together these months of each year, of rain that falls at 1 mm a day."""
    groups = [[m for m in 12 * year + np.array(months) if 0 <= m < 48] for year in range(years)]
    stamps, statistic = STAMPS[stamped], np.sum if "sum" in command else np.mean
    bounds = [(EDGES[g[0]], EDGES[g[-1] + 1]) if bounded else stamps[[g[0], g[-1]]] for g in groups]
    attributes = {"history": f"Fri Jan 01 04:51:11 2021: cdo {command} in.nc out.nc"}
    attributes |= {"frequency": "year"} if command.startswith("year") else {}
    rain = {"values": [statistic(np.diff(EDGES)[g]) for g in groups], "name": "pr", "unit": "mm"}
    times = [np.median(stamps[g]) for g in groups]
    return files.maps(times, UNITS, bounds=np.array(bounds), **rain | attributes | options)


def warmth(files, *arguments, **options):
    return by_cdo(files, *arguments, **{"values": 280, "name": "tas", "unit": "K"} | options)


@pytest.mark.parametrize("stamped", STAMPS)
@pytest.mark.parametrize("statistic", ["mean", "sum"])
@pytest.mark.parametrize(
    ("command", "months", "season"),
    [
        ("year{}", YEAR, "ANN"),
        ("timsel{},12", YEAR, "ANN"),
        ("year{} -selmon,1/12", YEAR, "ANN"),
        ("year{} -selseason,JJA", JJA, "JJA"),
        ("year{} -selmon,6,7", JJ, "JJ"),
        ("selmon,7 -seas{}", JJA, "JJA"),
        ("seas{} -selseason,DJF", range(-1, 2), "DJF"),
    ],
)
def test_cdos_bounds_from_stamps_are_read_rightly_or_asked_about(
    files, stamped, statistic, command, months, season
):
    unit, winter = "mm/step" if statistic == "sum" else "mm/month", season == "DJF"
    path = files.save(by_cdo(files, command.format(statistic), months, stamped, years=4 + winter, unit=unit))
    try:
        ensemble = open_ensemble(path)
    except InputError as refusal:
        assert "--assume season=INITIALS" in str(refusal) and command != "year{}"
        ensemble = open_ensemble(path, assume=f"season={season}")
    assert files.dates(ensemble) == ("2002" if winter else "2001", "2004")
    assert ensemble.attrs == ({} if season == "ANN" else {"season": season})
    np.testing.assert_allclose(files.series(ensemble, "pr"), 1, rtol=1e-6)


def test_one_whole_winter_between_two_parts(files):
    bounds = np.array([[0, 59], [334, 424], [699, 730]])
    ensemble = files.open(files.maps(bounds.mean(1), UNITS, bounds=bounds))
    assert (files.dates(ensemble), ensemble.attrs["season"]) == (("2002", "2002"), "DJF")


@pytest.mark.parametrize(
    ("command", "months", "stamped", "season"),
    [
        ("yearmean -selseason,JJA", JJA, "middle", "JJA"),
        ("yearmean", YEAR, "middle", None),
        ("remapcon,r6x6", JJA, "middle", "JJA"),
    ],
)
def test_true_bounds_gain_no_month(files, command, months, stamped, season):
    assert files.open(warmth(files, command, months, stamped, bounded=True)).attrs.get("season") == season


@pytest.mark.parametrize(("months", "bounded"), [(JJA, False), (JJ, True)])
def test_bounds_that_may_be_either_are_refused_until_the_season_is_named(files, months, bounded):
    data = warmth(files, "yearmean", months, bounded=bounded)
    with pytest.raises(InputError, match=r"from June to July.*season=INITIALS"):
        files.open(data)
    for season in ("JJ", "JJA"):
        assert files.open(data.assign_attrs(season=season), f"{season}.nc").attrs["season"] == season


def test_january_to_december_with_no_history_is_not_taken_for_eleven_months(files):
    data = warmth(files, "", YEAR, history="")
    with pytest.raises(InputError, match=r"from January to November.*season=ANN"):
        files.open(data)
    assert not files.open(data.assign_attrs(frequency="yr"), "b.nc").attrs


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(("command", "months"), [("selseason,DJF", [0, 1, 11]), ("selmon,7", [6])])
def test_some_months_of_a_calendar_year_are_not_a_year(files, bounded, command, months):
    with pytest.raises(InputError, match=r"season=INITIALS.*not join December"):
        files.open(warmth(files, f"yearmean -{command}", months, bounded=bounded))


def test_means_of_cesms_stamps_may_be_a_month_early(files):
    with pytest.raises(InputError, match="a month late"):
        files.open(warmth(files, "yearmean", YEAR, name="TREFHT"))


def test_cdos_frequency_does_not_make_a_season_annual(files):
    with pytest.raises(InputError, match="selection of months"):
        files.open(warmth(files, "yearmean -selseason,JJA", JJA).drop_vars("time_bnds"))


@pytest.mark.parametrize(("command", "bounded"), [("yearmean", True), ("yearmean", False)])
def test_a_mean_of_unknown_totals_needs_units_with_a_period(files, command, bounded):
    with pytest.raises(InputError, match=r"names no period.*mm/month"):
        files.open(by_cdo(files, command, YEAR, bounded=bounded))
    labelled = files.open(by_cdo(files, command, YEAR, bounded=bounded, unit="mm/month"), "b.nc")
    np.testing.assert_allclose(files.series(labelled, "pr"), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "history"),
    [
        ("era5_monthly_t2m_annual-mean.nc", ""),
        ("air.mon.mean.annavg.nc", ""),
        ("era5_monthly_annmean.nc", ""),
        ("era5_monthly_yearmean.nc", ""),
        ("era5_monthly.nc", "ncra -O --mro -d time,,,12,12 in.nc out.nc"),
        ("era5_monthly.nc", "cdo yearmean in.nc out.nc"),
    ],
)
def test_annual_means_stamped_in_mid_june_are_known_by_name_or_history(files, name, history):
    data = files.maps(166.5 + 365 * np.arange(3), UNITS, history=history)
    assert files.dates(files.open(data, name)) == ("2001", "2003")


def test_a_leap_year_tells_averaged_stamps_from_junes(files):
    stamps = STAMPS["first"].reshape(4, 12).mean(1)
    assert files.dates(files.open(files.maps(stamps, UNITS, frequency="mon"))) == ("2001", "2004")
    with pytest.raises(InputError, match="stamped in June"):
        files.open(files.maps(STAMPS["middle"][5::12], UNITS, frequency="mon"), "b.nc")


@pytest.mark.parametrize(
    "history", ["cdo monmean a.nc b.nc", "cdo copy yearmean.nc b.nc", "ncra --mro -d time,4,,12,3 a.nc b.nc"]
)
def test_other_commands_do_not_make_junes_annual(files, history):
    with pytest.raises(InputError, match=r"stamped in June|selection of months"):
        files.open(files.maps(STAMPS["middle"][5::12], UNITS, frequency="mon", history=history))


@pytest.mark.parametrize(
    "selection",
    ["selmon,1", "selmonth,6/8", "selseas,JJAS", "select,name=tas,month=6,7", "select,season=JJA"],
)
def test_ways_of_selecting_months(files, selection):
    with pytest.raises(InputError, match="selection of months"):
        files.open(files.maps(365.0 * np.arange(3), UNITS, history=f"cdo yearmean -{selection} a.nc b.nc"))


@pytest.fixture
def months(shared_data):
    path = min((shared_data / "cesm2").glob("*ssp585*"))
    return open_ensemble(path, "tas").isel(simulation=[0], time=slice(96)).load()


def by_year(months, keep, way):
    """As a file of plain arrays, or as an ensemble of ours."""
    kept = months.isel(time=np.flatnonzero(keep))
    if way == "ensemble":
        return kept.resample(time="YS").mean()
    return kept["tas"].isel(simulation=0).reset_coords(drop=True).groupby("time.year").mean(keep_attrs=True)


@pytest.mark.parametrize("way", ["file", "ensemble"])
@pytest.mark.parametrize(("season", "chosen"), [("JJA", [6, 7, 8]), ("DJF", [1, 2, 12])])
def test_a_season_that_nothing_names_is_refused(months, way, season, chosen):
    means = by_year(months, months["month"].isin(chosen), way)
    with pytest.raises(InputError, match=f"as in {season}"):
        open_ensemble(means)
    assert open_ensemble(means, assume=f"season={season}").attrs["season"] == season


@pytest.mark.parametrize("way", ["file", "ensemble"])
@pytest.mark.parametrize(
    ("first", "stop", "years"),
    [(0, 96, [2015, 2022]), (0, 85, [2015, 2021]), (0, 90, [2015, 2021]), (6, 96, [2016, 2022])],
)
def test_part_years_at_either_end_are_left_out(months, way, first, stop, years):
    means = by_year(months, np.isin(np.arange(96), range(first, stop)), way)
    assert open_ensemble(means)["year"].values[[0, -1]].tolist() == years
    assert open_ensemble(means, assume="season=ANN").sizes["time"] == 8


@pytest.mark.parametrize(
    ("name", "season"),
    [
        ("tasJJA.nc", "JJA"),
        ("tas_JJAmean.nc", "JJA"),
        ("tas_MAM1979-2020.nc", "MAM"),
        ("tas_ond.nc", "OND"),
        ("tas_15Jan2020.nc", None),
        ("tas_Jason.nc", None),
        ("rain_fall.nc", None),
        ("tas_HadGEM2-AO_ssp585.nc", None),
    ],
)
def test_seasons_in_names(files, name, season):
    assert files.open(files.maps([2000, 2001], "year"), name).attrs.get("season") == season


@pytest.mark.parametrize(
    ("name", "title"),
    [("jja/t.nc", ""), ("t_ndjfm.nc", ""), ("t_May.nc", ""), ("t_fall.nc", ""), ("t.nc", "Summer mean")],
)
def test_names_that_leave_the_months_open_are_refused(files, name, title):
    with pytest.raises(InputError, match="season=INITIALS"):
        files.open(files.maps([2000, 2001], "year", title=title), name)


def test_summers_that_xarray_stamped_with_their_first_day(files):
    months = xr.decode_cf(files.monthly(2000, 36, bounded=False))
    with pytest.raises(InputError, match="stamped in June"):
        files.open(months.resample(time="QS-DEC").mean().isel(time=[2, 6, 10]))


@pytest.mark.parametrize("ending", [".nc", ".csv"])
@pytest.mark.parametrize(
    "mean", [lambda x: x.groupby("time.year").mean(), lambda x: x.resample(time="YS").mean()]
)
def test_a_summer_mean_by_xarray_is_not_called_annual(files, mean, ending):
    monthly = xr.decode_cf(files.monthly(2000, 36, bounded=False, member="r1"))
    summers = mean(monthly.sel(time=monthly["time.season"] == "JJA")).assign_attrs(member="r2")
    write_dataset(prepare(summers, base=(2000, 2001)), path := files.folder / f"out_yearly{ending}")
    for given in (summers, files.save(summers, "tas_yearly.nc"), path, open_ensemble(summers)["tas"]):
        assert summarise(given)["frequency"] == "yearly"
    assert summarise(open_ensemble(path, assume="season=JJA"))["frequency"] == "JJA"
    assert summarise(open_ensemble(path, assume="season=ANN")["tas"])["frequency"] == "annual"
    with pytest.raises(InputError, match=r"cannot be matched with the months.*season=ANN"):
        open_ensemble([monthly, summers])
    with pytest.raises(InputError, match="--assume season=JJA"):
        prepare(summers, season="JJA")


def test_bounds_that_xarray_averaged_over_a_summer_are_not_julys(files):
    bounds = 365 * np.arange(3)[:, None] + [181.3, 212]
    ensemble = files.open(files.maps(365 * np.arange(3), UNITS, bounds=bounds, calendar="noleap"))
    assert summarise(ensemble)["frequency"] == "yearly"
