"""Small files laid out as well-known sources lay theirs out."""

import numpy as np
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.data.reading import open_ensemble

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def test_cam_history_files_of_one_month_each(files):
    for month in range(3):
        data = files.monthly(2020, 3, "noleap", stamp=1, name="TREFHT").isel(time=[month])
        data["T"] = data["TREFHT"].expand_dims(lev=[500.0, 900.0], axis=1)
        data["LANDFRAC"] = (data["TREFHT"] * 0 + 0.25).assign_attrs(units="fraction")
        data["date"], data["co2vmr"] = ("time", [20200201 + 100 * month]), ("time", [4e-4])
        files.save(data, f"my.case.cam.h0.2020-{month + 1:02d}.nc")
    ensemble = open_ensemble(files.folder)
    assert (list(ensemble), files.series(ensemble).tolist()) == (["tas", "sftlf"], [280, 281, 282])
    assert (files.dates(ensemble), ensemble["sftlf"].dims) == (("2020-01", "2020-03"), ("lat", "lon"))
    assert open_ensemble(files.folder, "co2vmr")["co2vmr"].shape == (1, 3, 1)


def test_clm_opens_with_a_record_of_its_first_time_step(files):
    bounds = np.array([[-0.0208, 0], [0, 31], [31, 59]])
    data = files.maps(
        bounds[:, 1], "days since 2010-01-01", [250, 280, 281], "TSA", calendar="noleap", bounds=bounds
    )
    data["landfrac"] = (("lat", "lon"), np.where(np.eye(6), 1, np.nan))
    ensemble = files.open(data)
    assert (files.dates(ensemble), files.series(ensemble, "TSA").tolist()) == (
        ("2010-01", "2010-02"),
        [280, 281],
    )
    np.testing.assert_array_equal(ensemble["sftlf"], np.eye(6))


def test_sea_ice_and_air_of_one_run_on_two_grids(files):
    case = "b.e21.BSSP370.f09_g17.001"
    air = files.monthly(2020, 2, "noleap", stamp=1, name="TREFHT")
    files.save(air, f"{case}.cam.h0.TREFHT.202001-202002.nc")
    lon, lat = np.meshgrid(np.arange(5, 360, 10.0), np.arange(-85, 90, 10.0))
    ice = air.drop_dims(["lat", "lon"]).assign(
        aice=(("time", "nj", "ni"), np.stack([80.0 * (lat > 60)] * 2), {"units": "%"}),
        ULAT=(("nj", "ni"), lat + 5, NORTH),
        ULON=(("nj", "ni"), lon + 5, EAST),
        TLAT=(("nj", "ni"), lat, NORTH),
        TLON=(("nj", "ni"), lon, EAST),
    )
    files.save(ice, f"{case}.cice.h.aice.202001-202002.nc")
    ensemble = open_ensemble(files.folder)
    assert (files.runs(ensemble), files.series(ensemble).tolist()) == (
        [("CESM2", "ssp370", "001")],
        [280, 281],
    )
    np.testing.assert_allclose(
        ensemble["siconc"].mean(["simulation", "time", "lon"]), [0] * 5 + [0.8], atol=0.02
    )


def test_a_rotated_grid_is_placed_by_its_true_coordinates(files):
    data = files.monthly(count=2).rename(lat="rlat", lon="rlon")
    data["rlat"].attrs.update(standard_name="grid_latitude", units="degrees")
    lon, lat = np.meshgrid(np.arange(6.0), 50 + np.arange(6.0))
    data = data.assign_coords(lat=(("rlat", "rlon"), lat, NORTH), lon=(("rlat", "rlon"), lon, EAST))
    ensemble = files.open(data)
    np.testing.assert_allclose(ensemble["area"], 111_195.0**2 * np.cos(np.radians(lat)), rtol=0.01)


def test_era5_from_grib_is_dated_by_its_valid_time(files):
    data = files.monthly(2000, 3, stamp=0, bounded=False, name="tp", unit="m", values=0.002)
    data["valid_time"] = ("time", data["time"].values + 0.25, data["time"].attrs)
    data["time"] = data["time"].copy(data=data["time"].values - 0.25)
    assert files.dates(files.open(data)) == ("2000-01", "2000-03")


def test_gpcp_comes_as_a_file_for_each_month(files):
    data = files.monthly(1979, 3, stamp=0, name="precip", unit="mm/day", values=[1, 2, 3])
    data["precip_error"] = data["precip"] / 10
    for month in range(3):
        files.save(data.isel(time=[month]), f"gpcp_v02r03_monthly_d1979{month + 1:02d}_c20170616.nc")
    ensemble = open_ensemble(files.folder)
    assert (list(ensemble), ensemble["pr"].values[:, :, 0, 0].tolist()) == (["pr"], [[1, 2, 3]])


def test_ncep_is_packed_and_its_long_term_mean_is_a_climatology(files):
    data = files.monthly(1948, stamp=0, bounded=False, name="air", unit="degC", values=[np.nan] + [10] * 11)
    data["air"].attrs.update(long_name="Monthly Mean Air Temperature", valid_range=[-2000.0, 2000.0])
    data["air"].encoding.update(dtype="int16", scale_factor=0.01, add_offset=100, _FillValue=32766)
    np.testing.assert_allclose(files.series(files.open(data))[:2], [np.nan, 283.15])
    data["time"].attrs["climatology"] = "climatology_bounds"
    with pytest.raises(InputError, match="climatology"):
        files.open(data, "air.mon.ltm.nc")


def test_a_cmip_folder_with_its_fixed_fields_and_two_frequencies(files, told):
    run = "M_ssp585_r1i1p1f1_gn"
    files.save(files.monthly(2015, 2, values=280), f"tas_Amon_{run}_201501-201502.nc")
    files.save(files.maps(np.arange(59), "days since 2015-01-01", 290), f"tas_day_{run}_20150101-20150228.nc")
    for name, unit in (("areacella", "m2"), ("sftlf", "%")):
        fixed = files.monthly(name=name, unit=unit, values=50, bounded=False).isel(time=0, drop=True)
        files.save(fixed, f"{name}_fx_{run}.nc")
    ensemble = open_ensemble(files.folder)
    assert (list(ensemble), files.series(ensemble).tolist()) == (["tas", "sftlf"], [280, 280])
    assert "The monthly files are read" in told()


def test_files_that_xarray_joined_have_time_in_their_bounds(files):
    data = files.monthly(count=2).assign(lat_bnds=(("lat", "bnds"), files.lat[:, None] + [-1, 1]))
    data["region"] = (("lat", "lon"), np.eye(6))
    joined = xr.concat([data.isel(time=[0]), data.isel(time=[1])], "time", data_vars=["lat_bnds"])
    ensemble = files.open(joined)
    assert list(ensemble) == ["tas"]
    np.testing.assert_array_equal(ensemble["lat_bnds"], data["lat_bnds"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
def test_a_cloud_store_with_members(files, version):
    data = files.monthly(source_id="M", experiment_id="ssp245").expand_dims(
        member_id=["r1i1p1f1", "r2i1p1f1"]
    )
    data["pr"] = (data["tas"] * 1e-7).assign_attrs(units="kg m-2 s-1")
    data.to_zarr(files.folder / "store.zarr", zarr_format=version)
    ensemble = open_ensemble(files.folder)
    assert (list(ensemble), files.runs(ensemble)[1]) == (["pr", "tas"], ("M", "ssp245", "r2i1p1f1"))
    assert files.series(ensemble, run=1).tolist() == list(range(280, 292))


def test_an_unknown_calendar_is_refused(files):
    with pytest.raises(InputError, match="calendar 'martian'"):
        files.open(files.maps([0, 1], "months since 2000-01-01", calendar="martian"))


def forecasts(files, hourly, steps):
    """As cfgrib lays out ERA5's forecasts, which start every `steps` hours from 31 December."""
    starts, step = np.arange(len(hourly) // steps) * steps, np.arange(1, steps + 1)
    rain = hourly.reshape(-1, steps, 1, 1) * np.ones((2, 2))
    since = {"units": "hours since 1999-12-31"}
    coordinates = {
        "time": ("time", starts, {**since, "standard_name": "forecast_reference_time"}),
        "step": ("step", step, {"units": "hours", "standard_name": "forecast_period"}),
        "valid_time": (("time", "step"), starts[:, None] + step, since),
    }
    field = (("time", "step", "lat", "lon"), rain, {"units": "m"})
    return xr.Dataset({"tp": field}, coordinates | {"lat": [40.0, 41], "lon": [0.0, 1]})


@pytest.mark.parametrize("in_memory", [False, True])
def test_forecast_steps_are_one_series_of_hours(files, in_memory):
    hourly = np.random.default_rng(0).exponential(1e-4, 62 * 24)
    path = files.save(forecasts(files, hourly, 12))
    ensemble = open_ensemble(xr.load_dataset(path, decode_timedelta=True) if in_memory else path)
    months = [hourly[23 : 23 + 744].mean(), hourly[23 + 744 : 23 + 744 + 696].mean()]
    np.testing.assert_allclose(files.series(ensemble, "pr"), np.multiply(months, 24_000), rtol=1e-5)
    with pytest.raises(InputError, match="running totals"):
        files.open(forecasts(files, hourly.reshape(-1, 24).cumsum(1).ravel(), 24), "land.nc")


@pytest.mark.parametrize(("offset", "count"), [(0.25, 12), (14, 12), (0.25, 3)])
def test_variables_that_were_merged_with_different_stamps(files, offset, count):
    heat = files.monthly(stamp=0, bounded=False, name="t2m")
    rain = files.monthly(count=count, stamp=0, bounded=False, name="tp", unit="m", values=0.002)
    merged = xr.merge([heat, rain.assign_coords(time=rain["time"] + offset)], join="outer")
    merged["time"].attrs = heat["time"].attrs
    ensemble = files.open(merged)
    assert files.series(ensemble).tolist() == list(range(280, 292))
    np.testing.assert_allclose(files.series(ensemble, "pr"), [2] * count + [np.nan] * (12 - count), rtol=1e-6)


def test_monthly_streams_that_cfgrib_put_on_two_steps(files):
    data = files.monthly(stamp=0, bounded=False, name="t2m")
    data["tp"] = (data["t2m"] * 0 + 0.002).assign_attrs(units="m")
    step = xr.DataArray([0, 12], {"step": [0, 12]})
    data = data.assign(t2m=data["t2m"].where(step == 0), tp=data["tp"].where(step == 12))
    data.coords["valid_time"] = (data["time"] + step / 24).assign_attrs(data["time"].attrs)
    ensemble = files.open(data)
    assert files.series(ensemble).tolist() == list(range(280, 292))
    np.testing.assert_allclose(files.series(ensemble, "pr"), [2] * 12, rtol=1e-6)
