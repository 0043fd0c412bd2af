import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.data.reading import open_ensemble

ATLAS = """#Experiment: {scenario}
#Model: ACCESS-CM2_r1i1p1f1
#Variable: pr
#Units: mm/day
"date","NEU","MED","world"
"{year}-12",2.5,NA,3
"""


def test_atlas_tables_are_spliced_and_placed(files):
    files.save(ATLAS.format(scenario="historical", year=2014), "a.csv")
    files.save(ATLAS.format(scenario="ssp585", year=2015).replace("-12", "-01").replace(",", ";"), "b.csv")
    ensemble = open_ensemble(files.folder)
    assert files.runs(ensemble) == [("ACCESS-CM2", "ssp585", "r1i1p1f1")]
    assert (files.dates(ensemble), ensemble["region"].values.tolist()) == (
        ("2014-12", "2015-01"),
        ["NEU", "MED"],
    )
    np.testing.assert_array_equal(ensemble["pr"][0], [[2.5, np.nan]] * 2)
    assert ensemble["lat"].values.round(-1).tolist() == [60, 40]


def test_land_only_tables_weigh_regions_by_their_land_and_mix_with_no_others(files):
    text = "#Variable: tas\n#Units: K\n#Model: {}_r1i1p1\n#Area: {}\ndate,WSB,SPO\n2015-01,260,300\n"
    land = files.open(text.format("A", "land only"), "a.csv")
    assert float(land["tas"].weighted(land["area"]).mean()) == pytest.approx(260, abs=1)
    files.save(text.format("B", "land and sea"), "b.csv")
    with pytest.raises(InputError, match="differs in its `surface`"):
        open_ensemble(files.folder)


def test_an_atlas_table_that_lost_its_header_lines_is_known_by_its_path(files):
    ensemble = files.open("date,NEU\n2015-01,5\n", "CMIP6_tas_landsea/CMIP6_CanESM5_ssp126_r1i1p1f1.csv")
    assert (files.runs(ensemble), ensemble["tas"].values.item()) == (
        [("CanESM5", "ssp126", "r1i1p1f1")],
        pytest.approx(278.15),
    )
    with pytest.raises(InputError, match="does not name its variable"):
        files.open("date,NEU\n2015-01,5\n", "other/x.csv")


def test_raw_cesm_output_dumped_as_rows_reads_like_its_netcdf(files):
    data = files.monthly(2020, 12, "noleap", stamp=1, name="TSA")
    data["TSA"] += np.arange(36).reshape(6, 6)
    path = files.save(data)
    rows = xr.load_dataset(path).to_dataframe().sample(frac=1, random_state=0)
    from_table, from_netcdf = files.open(rows.to_csv(), "dump.csv"), open_ensemble(path)
    assert (list(from_table), files.dates(from_table)) == (["TSA"], ("2020-01", "2020-12"))
    np.testing.assert_array_equal(from_table["TSA"], from_netcdf["TSA"])


def test_land_only_rows_keep_the_grid_and_its_cell_sizes(files):
    lat, lon = np.meshgrid([-15.0, -5, 5, 35, 45], [0.0, 10, 20, 100], indexing="ij")
    rows = pd.DataFrame(
        {"Year": 2020, "Latitude": lat.ravel(), "Longitude": lon.ravel(), "TSA": 280, "altitude": 9}
    )
    ensemble = files.open(rows.to_csv(), "land.csv")
    assert ensemble["lat"].values.tolist() == list(range(-15, 46, 10))
    assert (np.ptp(ensemble["lon_bnds"].values, axis=1) == 10).all()
    assert (int(ensemble["TSA"].count()), ensemble["orog"].dims) == (20, ("lat", "lon"))


def test_stations_are_not_taken_for_a_grid(files):
    text = "year,lat,lon,tas\n2000,51.5,-0.1,284\n2000,48.9,2.3,285\n2000,40.4,-3.7,288\n"
    assert files.open(text, "stations.csv")["tas"].values.tolist() == [[[284, 285, 288]]]


@pytest.mark.parametrize(
    "text",
    [
        "year,month,pr (mm/month)\n2001,1,62\n2001,2,56\n",
        "Year;Month;PRECT\n;;[mm/day]\n2001;Jan;2,0\n2001;Feb;2,0\n",
        "date,variable,value,units\n2001-01,pr,2,mm/day\n2001-01,tas,9,degC\n2001-02,pr,2,mm/day\n",
        "time,pr,pr_units\n2001.042,0.002,m/day\n2001.125,0.002,m/day\n",
        "scenario,date,pr (mm/day)\ncontrol,15/01/2001,2\nControl.,15/02/2001,2\ncontrol,15/01/2001,2\n",
        "date,pr (mm)\n"
        + "".join(f"{day:%Y-%m-%d},2\n" for day in pd.date_range("2001-01-01", "2001-02-28")),
    ],
    ids=["units-in-heading", "units-row", "variable-column", "decimal-years", "spellings", "daily"],
)
def test_layouts_of_one_series(files, text):
    ensemble = files.open(text, "table.csv", "pr")
    assert files.dates(ensemble) == ("2001-01", "2001-02")
    np.testing.assert_allclose(ensemble["pr"].values, [[[2], [2]]], rtol=1e-6)


def test_each_run_keeps_its_calendar(files):
    text = "model,calendar,year,month,tas\nA,360_day,2000,1,280\nB,365_day,2000,1,280\n"
    assert files.open(text, "runs.csv")["calendar"].values.tolist() == ["360_day", "noleap"]


def test_models_that_stamp_a_month_on_different_days_share_it(files):
    rows = [
        f"{model},2001-{month:02d}-{day},280"
        for model, day in (("A", 15), ("B", 16))
        for month in range(1, 7)
    ]
    ensemble = files.open("\n".join(["model,time,tas", *rows]), "models.csv")
    assert (ensemble["tas"].shape, int(ensemble["tas"].count())) == ((2, 6, 1), 12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year,kind,tas\n2000,a,280\n2000,b,281\n", "lines 2 and 3: two values of tas"),
        ("year,tas\n2000,280\n2001,warm\n", "line 3: 'warm' under tas is not a number"),
        ("year,lat,tas\n2000,5,280\n", "only one of latitude and longitude"),
        ("year,tas,tas_units\n2000,280,K\n2001,7,degC\n", "line 3: 'degC' under tas_units differs"),
        ("year,season,tas\n2000,DJF,280\n2000,JJA,290\n", "seasons DJF, JJA"),
        ("year,note\n2000,warm\n", "no column of numbers"),
        ("name,price\ntea,3\n", "no header row with a `year` or `date`"),
        ("date,pr\n2001-01,9\n2001-02,8\n", "pr has no units"),
    ],
)
def test_tables_that_cannot_be_read_one_way_are_refused(files, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        files.open(text, "table.csv")


def test_a_count_of_days_is_not_taken_for_years(files):
    with pytest.raises(InputError, match="'3681' under time is not a date"):
        files.open("time,TSA\n3681,280\n3709,281\n3740,282\n", "days.csv")


MONTHS = "Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec"


@pytest.mark.parametrize(
    ("title", "base"),
    [("Land-Ocean: Global Means", "1951:1980"), ("Anomalies relative to 2007-2016", "2007:2016")],
)
def test_gistemps_table_ends_with_its_last_month(files, title, base):
    rows = f"2023{',.5' * 18}\n2024,1.25,-.18{',***' * 16}\n"
    ensemble = files.open(f"{title}\nYear,{MONTHS},J-D,D-N,DJF,MAM,JJA,SON\n{rows}", "NH.Ts+dSST.csv")
    assert files.dates(ensemble) == ("2023-01", "2024-02")
    assert files.series(ensemble)[-3:] == pytest.approx([0.5, 1.25, -0.18])
    assert (ensemble["tas"].attrs["anomaly"], ensemble["tas"].attrs["units"]) == (base, "K")


def test_stations_with_a_column_for_each_month(files):
    days = ",31,28,31,30,31,30,31,31,30,31,30,31,365"
    text = f"#Units: mm/month\nstation,year,{MONTHS.upper()},ANN\nOslo,2001{days}\nBergen,2001{days}\n"
    rain = files.open(text, "precip.csv")["pr"]
    np.testing.assert_allclose(rain, np.ones((1, 12, 2)), rtol=1e-6)
    with pytest.raises(InputError, match="line 4, FEB: 'x' under precip is not a number"):
        files.open(text.replace("Bergen,2001,31,28", "Bergen,2001,31,x"), "precip.csv")
