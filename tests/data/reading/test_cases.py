"""Kinds of file that give a plausible wrong number unless CF's rules, or the user, are heeded."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal.data.forcing import read_forcing
from climsignal.data.outlines import read_outlines
from climsignal.data.preparing import prepare
from climsignal.data.reading import open_ensemble, summarise
from climsignal.runtime.errors import InputError
from climsignal.sphere.regions import box

GLOBE = {"globe": box(-90, 90, 0, 360)}


@pytest.mark.parametrize(
    ("path", "variable", "mean", "first", "runs"),
    [
        ("cordex6-driver-ignored/mixed", "tas", 280, "2013-01", 2),
        ("cordex6-driver-ignored/both_drivers", "tas", 280, "2013-01", 2),
        ("cru-anomalies-as-absolute", "TAveGl", -0.359, "1856-01", 1),
        ("clm-landfrac", "TSA", 283.333, "2000-01", 1),
        ("boulder-monthly-hidden", "pr", 0.18845, "1897-01", 1),
        ("cmip-versions-interleaved", "tas", 287, "2001-01", 1),
        ("sparse-ensemble-cube", "tas", 286.723, "1850", 344 + 38),
        ("valid-range-flags", "siconc", 0.5, "2000-01", 1),
        ("gathered-land-points", "tas", 280.343, "2000-01", 1),
        ("nemo-time-centered", "tos", 301.002, "2015-01", 1),
        ("global-temp-csv", "Mean", -0.6746, "1850-01", 2),
        ("rotated-pole", "tas", 276.319, "2006-01", 1),
        ("groups", "tas", 287.997, "2050-01", 2),
        ("cfgrib-step", "pr", 3, "2022-01", 1),
        ("era5-merged-streams", "tas", 287.468, "2022-01", 1),
        ("era5-merged-streams", "pr", 2.804, "2022-01", 1),
        ("gistemp-table", "tas", -0.18, "1880-01", 1),
    ],
)
def test_the_shared_cases(shared_data, path, variable, mean, first, runs):
    summary = summarise(shared_data / "cases" / path)
    assert summary["variables"][variable]["first_step_mean"] == pytest.approx(mean, abs=6e-4)
    assert (summary["first"], summary["simulations"]) == (first, runs)


def test_the_shared_cases_that_need_more_than_a_mean(shared_data):
    cases = shared_data / "cases"
    for name, problem in (
        ("era5land-6hourly", "running totals"),
        ("conflicting-repeats", "200112.nc holds 2000-11 twice"),
        ("mean-of-totals", "--assume pre:units"),
        ("monthly-sums-as-rate", "monthly totals"),
    ):
        with pytest.raises(InputError, match=problem):
            open_ensemble(cases / name)
    rain = open_ensemble(cases / "mean-of-totals", assume="pre:units=mm/month")["pr"][0, 0]
    assert rain.weighted(rain["area"]).mean().values == pytest.approx(2.956, abs=1e-3)
    sums = summarise(open_ensemble(cases / "monthly-sums-as-rate", assume="pr:units=mm/month"))
    assert sums["variables"]["pr"]["first_step_mean"] == pytest.approx(0.964, abs=1e-3)
    steps = [
        summarise(cases / name)["steps"] for name in ("cfgrib-step", "era5-merged-streams", "gistemp-table")
    ]
    assert steps == [1, 24, 120]
    assert summarise(cases / "season-in-name")["frequency"] == "JJA"
    assert [run["steps"] for run in summarise(cases / "ssp534-over-gap")["runs"]] == [540, 540]
    assert len(read_outlines(cases / "ne-states-merged" / "states5.geojson")) == 5
    assert read_forcing(cases / "igcc-erf-table" / "ERF.csv")["total"][0] == pytest.approx(0.30127)
    wide = read_forcing(cases / "iamc-wide-forcing" / "forcing.csv")
    assert wide.iloc[[0, -1]].to_numpy().tolist() == [["ssp585", 2015, 2.0], ["ssp585", 2074, 6.72]]


@pytest.mark.parametrize(
    "name",
    [
        "tas_EUR-11_{}_{}_r1i1p1_SMHI-RCA4_v1_mon.nc",
        "tas_EUR-12_{}_{}_r1i1p1f1_INST_RCM_v1-r1_mon.nc",
        "tas_{}_RCM_{}_r1i1p1.nc",
    ],
)
def test_a_history_is_spliced_only_onto_its_own_drivers_scenario(files, name):
    files.save(files.monthly(2014), name.format("GCM-A", "historical"))
    files.save(files.monthly(2015), name.format("GCM-B", "ssp370"))
    assert open_ensemble(files.folder)["scenario"].values.tolist() == ["historical", "ssp370"]


def test_a_branch_takes_its_parents_years_up_to_its_own(files):
    def save(scenario, year, count, value, **attributes):
        labels = {"source_id": "M", "experiment_id": scenario, "variant_label": "r1i1p1f1"}
        files.save(files.monthly(year, count, values=value, **labels | attributes), f"{scenario}.nc")

    save("historical", 2014, 12, 280)
    save("ssp245", 2015, 36, 281)
    save(
        "sai",
        2016,
        12,
        282,
        parent_experiment_id="ssp245",
        parent_variant_label="r1i1p1f1",
        variant_label="r2i1p1f1",
    )
    ensemble = open_ensemble(files.folder)
    assert ensemble["scenario"].values.tolist() == ["sai", "ssp245"]
    np.testing.assert_array_equal(files.series(ensemble)[::12], [280, 281, 282, np.nan])


def test_files_that_disagree_for_years_are_refused_until_the_user_chooses(files):
    labels = {"source_id": "M", "experiment_id": "ssp245", "variant_label": "r1i1p1f1"}
    files.save(files.monthly(2015, 48, values=280, **labels), "a.nc")
    files.save(files.monthly(2016, 48, values=290, **labels), "b.nc")
    with pytest.raises(InputError, match="values differ"):
        open_ensemble(files.folder)
    assert files.series(open_ensemble(files.folder, assume="repeats=last"))[12] == 290
    assert open_ensemble(files.folder, assume="member=r2 in b.nc").sizes["simulation"] == 2


def test_a_record_that_is_repeated_with_other_values_is_chosen_by_the_user(files):
    path = files.save(files.maps([15, 45, 45, 75], "days since 2000-01-01", [280, 281, 291, 282]))
    for choice, value in (("first", 281), ("last", 291)):
        assert files.series(open_ensemble(path, assume=f"repeats={choice}")).tolist() == [280, value, 282]


def test_any_label_that_parts_a_tables_rows_is_heeded(files):
    rows = [f"{year},{name},{value}" for name, value in (("a", 280), ("b", 290)) for year in (2000, 2001)]
    by_run = files.open("\n".join(["year,forcing set,tas", *rows]), "runs.csv")
    assert by_run["tas"].values[:, 0, 0].tolist() == [280, 290]
    by_place = files.open("\n".join(["year,country,tas", *rows]), "places.csv")
    assert by_place["tas"].sel(region="b").values.tolist() == [[290, 290]]
    cities = files.open("year,city,state,tas\n2000,Portland,OR,285\n2001,Portland,ME,281", "cities.csv")
    assert cities["region"].values.tolist() == ["OR, Portland", "ME, Portland"]


def test_countries_are_named_regions_with_or_without_centroids(shared_data):
    ensemble = open_ensemble(shared_data / "cmip6" / "tas_countries_members.nc")
    assert ensemble["region"].values[3] == "AND" and np.ptp(ensemble["area"].values) == 0


def test_an_unknown_dimension_is_named_by_the_user(files):
    path = files.save(files.monthly(bounded=False).expand_dims(draw=[1, 2]))
    with pytest.raises(InputError, match="--assume draw:standard_name=realization"):
        open_ensemble(path)
    assert open_ensemble(path, assume="draw:standard_name=realization")["member"].values.tolist() == [
        "1",
        "2",
    ]


def test_namesakes_in_other_countries_are_other_regions(tmp_path):
    features = [
        {
            "properties": {"name": "Amazonas", "admin": country},
            "geometry": box(0, 9, west, west + 9).__geo_interface__,
        }
        for country, west in (("Brazil", 0), ("Peru", 20))
    ]
    (tmp_path / "states.geojson").write_text(json.dumps({"features": features}))
    assert list(read_outlines(tmp_path / "states.geojson")) == ["Amazonas (Brazil)", "Amazonas (Peru)"]


def test_anomalies_that_only_a_name_or_a_title_declares(files):
    local = files.monthly(values=np.linspace(-2, 3, 12), unit="degC").isel(lat=[1], lon=[1])
    assert "anomaly" not in files.open(local)["tas"].attrs
    assert files.open(local, "tas_anom.nc")["tas"].attrs["anomaly"] == "unknown"
    titled = local.assign_attrs(title="Temperature anomalies with respect to 1961-1990")
    assert files.open(titled, "titled.nc")["tas"].attrs["anomaly"] == "1961:1990"
    table = files.open("Anomalies, base 1951-1980\nyear,region,tas (degC)\n2000,x,2.5\n2001,x,3", "t.csv")
    assert (files.series(table)[0], table["tas"].attrs["anomaly"]) == (2.5, "1951:1980")
    path = files.save(titled.assign(tas=(local["tas"] + 14).assign_attrs(units="degC")), "warm.nc")
    with pytest.raises(InputError, match="speaks of anomalies"):
        open_ensemble(path)
    assert files.series(open_ensemble(path, assume="tas:anomaly=no"))[0] == pytest.approx(285.15)


def test_a_land_variable_counts_by_its_share_of_each_cell(files):
    data = files.monthly(values=280, name="mrsos", unit="kg m-2")
    data["mrsos"][:, :3], data["mrsos"].attrs["cell_methods"] = 300, "area: mean where land time: mean"
    land = xr.where(data["lat"] < 0, 10.0, 100.0).broadcast_like(data["mrsos"][0])
    static = land.assign_attrs(units="%").rename("sftlf").drop_vars("time", errors="ignore")
    for steps in ({"regions": GLOBE}, {"regions": GLOBE, "only": "land"}, {"grid": 180}):
        means = prepare(files.save(data), static=static, **steps)
        assert files.series(means, "mrsos")[0] == pytest.approx((300 * 0.1 + 280) / 1.1)


@pytest.mark.parametrize(
    ("hours", "reset", "unit"),
    [(1, 24, "m"), (3, 24, "m"), (6, 12, "m"), (24, 720, "mm"), (24, 9999, "kg m-2")],
)
def test_running_totals_are_refused_and_the_amounts_behind_them_are_not(files, hours, reset, unit):
    times = np.arange(0, 31 * 24, hours)
    amounts = np.random.default_rng(0).gamma(2, 1.5 * hours / 24, len(times)) / (1000 if unit == "m" else 1)
    running = pd.Series(amounts).groupby(times // reset).cumsum().to_numpy()
    with pytest.raises(InputError, match="running totals"):
        files.open(files.maps(times, "hours since 2000-01-01", running, "tp", unit))
    plain = files.open(files.maps(times, "hours since 2000-01-01", amounts, "tp", f"{unit}/step"), "plain.nc")
    assert files.series(plain, "pr")[0] == pytest.approx(3, rel=0.25)
    local = files.maps(times, "hours since 2000-01-01", amounts, "tp", unit).isel(lat=[1])
    if unit == "m" and hours > 1:
        with pytest.raises(InputError, match="m/h or --assume tp:units=m/step"):
            files.open(local, "local.nc")
    else:
        assert files.series(files.open(local, "local.nc"), "pr")[0] == pytest.approx(3, rel=0.25)


def test_a_monthly_mean_of_daily_totals_is_not_a_monthly_total(files):
    path = files.save(files.monthly(values=7, name="rr", unit="mm").isel(lat=[2], lon=[2]))
    with pytest.raises(InputError, match="mean of daily or monthly totals"):
        open_ensemble(path)
    assert files.series(open_ensemble(path, assume="rr:units=mm/step"), "pr")[0] == pytest.approx(7 / 31)


def test_each_variable_is_dated_by_its_own_time_axis(files):
    later = files.monthly(2001, name="pr", unit="mm/day", values=3, bounded=False).rename(time="time1")
    ensemble = files.open(files.monthly(2000).merge(later))
    assert files.dates(ensemble) == ("2000-01", "2001-12")
    assert np.isfinite(files.series(ensemble, "pr")).tolist() == [False] * 12 + [True] * 12


def test_seasons_that_xarray_made(files):
    months = xr.decode_cf(files.monthly(2000, 36, bounded=False, values=250 + np.arange(36)))
    winters = months.resample(time="QS-DEC").mean().isel(time=[4, 8])
    path = files.save(winters, "tas_DJF.nc")
    with pytest.raises(InputError, match="--assume"):
        open_ensemble(path)
    ensemble = open_ensemble(path, assume="season=DJF")
    assert (ensemble["year"].values.tolist(), files.series(ensemble).tolist()) == ([2001, 2002], [262, 274])
    mixed = months.sel(time=months["time.season"] == "DJF").groupby("time.year").mean()
    with pytest.raises(InputError, match="name or description says DJF"):
        files.open(mixed, "t_djf.nc")
    assert files.open("year,tas\n2000,290\n2001,291", "tas_JJAS.csv").attrs["season"] == "JJAS"


@pytest.mark.parametrize(
    ("attributes", "encoding"),
    [
        ({"valid_max": 320.0}, {}),
        (
            {"valid_range": np.array([-5000, 5000], "i2")},
            {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280},
        ),
        (
            {"valid_range": np.array([230, 330], "f4")},
            {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280},
        ),
    ],
)
def test_values_outside_the_valid_range_are_missing(files, attributes, encoding):
    data = files.monthly(count=3, values=[280, 350, 282])
    data["tas"].attrs.update(attributes)
    data["tas"].encoding.update(encoding, _FillValue=-32768)
    np.testing.assert_allclose(files.series(files.open(data)), [280, np.nan, 282], atol=0.01)


def test_a_valid_range_in_other_units_is_not_trusted(files):
    data = files.monthly(count=24, name="pr", unit="mm/day", values=np.linspace(0, 6, 24))
    data["pr"].attrs["valid_range"] = [-0.02, 0.03]
    with pytest.raises(InputError, match="valid_range=none"):
        open_ensemble(path := files.save(data))
    assert files.series(open_ensemble(path, assume="pr:valid_range=none"), "pr")[-1] == 6


def test_a_projected_grid_is_placed_by_its_grid_mapping(files):
    data = files.monthly().rename(lat="y", lon="x")
    across = np.arange(-250.0, 300, 100)
    data = data.assign_coords({axis: (axis, across, {"units": "km"}) for axis in "yx"})
    mapping = {"grid_mapping_name": "lambert_azimuthal_equal_area", "earth_radius": 6_371_000}
    mapping |= {"latitude_of_projection_origin": 52, "longitude_of_projection_origin": 10}
    data["crs"], data["tas"].attrs["grid_mapping"] = ((), 0, mapping), "crs"
    ensemble = files.open(data)
    np.testing.assert_allclose(ensemble["area"], 1e10, rtol=1e-3)
    assert (ensemble["lat"].mean(), ensemble["lon"].mean()) == pytest.approx((52, 10), abs=0.2)


@pytest.mark.parametrize("name", ["tree.nc", "tree.zarr"])
def test_groups_inherit_their_axes_and_attributes(files, name):
    data = files.monthly(source_id="M")
    fields = data[["tas"]].drop_vars(["time", "lat", "lon"]).drop_attrs(deep=False)
    tree = xr.DataTree.from_dict(
        {"/": data.drop_vars("tas"), "ssp126/r1i1p1f1": fields, "sai/r2i1p1f1": fields}
    )
    tree.to_netcdf(files.folder / name) if name.endswith("nc") else tree.to_zarr(
        files.folder / name, consolidated=False
    )
    ensemble = open_ensemble(files.folder / name)
    assert sorted(files.runs(ensemble)) == [("M", "sai", "r2i1p1f1"), ("M", "ssp126", "r1i1p1f1")]
    assert files.series(ensemble, run=1)[:2].tolist() == [280, 281]


def test_a_fault_of_ours_is_not_called_damage(files, monkeypatch):
    path = files.save(files.monthly())
    monkeypatch.setattr(xr, "open_dataset", lambda store: None)
    with pytest.raises(TypeError):
        open_ensemble(path)


def test_a_variable_that_is_missing_only_at_sea_is_of_the_land(files):
    data = files.monthly(values=280)
    share = xr.DataArray([0, 0.1, 0.1, 1, 1, 0], dims="lat") * xr.ones_like(data["lon"])
    data["tas"] = data["tas"].where(share == 1, 300).where(share > 0)
    means = prepare(files.save(data.assign(land_fraction=share)), regions=GLOBE)
    assert files.series(means)[0] == pytest.approx((300 * 0.1 + 280) / 1.1)


def test_numbered_versions_and_rotated_axes_under_plain_names(files):
    name = "tas_Amon_M_historical_r1i1p1_200001-200012.nc"
    paths = [files.save(files.monthly(values=280 + number), f"v{number}/{name}") for number in (10, 2)]
    assert files.series(open_ensemble(paths))[0] == 290
    files.lat = files.lon = np.array([-1.0, 0, 1])
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162}
    rotated = files.monthly().assign(
        pole=((), 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole})
    )
    centre = files.open(rotated).isel(y=1, x=1)
    assert (centre["lat"], centre["lon"]) == pytest.approx((50.75, 18))


def test_a_mean_does_not_become_a_total_by_the_cell_methods_that_it_inherits(files):
    months = xr.decode_cf(files.monthly(count=24, bounded=False, values=60, name="pr", unit="mm"))
    months["pr"].attrs.update(cell_methods="time: sum", long_name="Monthly precipitation")
    local = months.isel(lat=[4], lon=[0])
    with pytest.raises(InputError, match="mean of daily or monthly totals"):
        files.open(local.resample(time="YS").mean(keep_attrs=True))
    local["pr"][:] = 6.2
    assert files.series(files.open(local, "dry.nc"), "pr")[0] == pytest.approx(0.2)


@pytest.mark.parametrize(("hours", "metres"), [(6, 0.00075), (6, 0.000125), (24, 0.003), (24, 0.000125)])
def test_era5s_metres_in_longer_steps_are_told_apart_only_by_the_earths_rain(files, hours, metres):
    steps = files.maps(np.arange(0, 31 * 24, hours), "hours since 2000-01-01", metres, "tp", "m")
    assert files.series(files.open(steps), "pr")[0] == pytest.approx(3)
    path = files.save(steps.isel(lat=[4], lon=[0]), "local.nc")
    with pytest.raises(InputError, match="--assume tp:units=m/h or --assume tp:units=m/step"):
        open_ensemble(path)
    units = "m/h" if metres == 0.000125 else "m/step"
    assert files.series(open_ensemble(path, assume=f"tp:units={units}"), "pr")[0] == pytest.approx(3)


def test_anomalies_that_a_comment_declares_or_that_are_large(files):
    local = files.monthly(values=0.5, unit="degC").isel(lat=[1], lon=[1])
    local["tas"].attrs["comment"] = "Anomalies from 1961-1990"
    assert files.open(local)["tas"].attrs["anomaly"] == "1961:1990"
    late = files.monthly(values=7, unit="degC", title="Temperature anomalies")
    assert files.series(files.open(late, "late.nc"))[0] == 7


def test_outlines_that_only_another_kind_of_name_tells_apart(tmp_path):
    features = [
        {
            "properties": {"region": "East", "shapeName": name},
            "geometry": box(0, 9, w, w + 9).__geo_interface__,
        }
        for name, w in (("A", 0), ("B", 20))
    ]
    (tmp_path / "parts.geojson").write_text(json.dumps({"features": features}))
    assert list(read_outlines(tmp_path / "parts.geojson")) == ["East (A)", "East (B)"]


def test_a_record_that_does_not_name_its_variable_is_told_how_to(files):
    path = files.save("Time,Anomaly (deg C)\n2000,0.3\n2001,0.5", "record.csv")
    with pytest.raises(InputError, match="NAME:standard_name=air_temperature"):
        open_ensemble(path, "tas")
    assert files.series(open_ensemble(path, "tas", assume="Anomaly:standard_name=air_temperature"))[1] == 0.5
