import numpy as np
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.data.reading import open_ensemble, open_static


@pytest.mark.parametrize(
    ("name", "unit", "stored", "known_as", "expected"),
    [
        ("TREFHT", "Kelvin", 290, "tas", 290),
        ("tas", "degrees Celcius", 15, "tas", 288.15),
        ("t2m", "°C", 15, "tas", 288.15),
        ("tas", "degF", 59, "tas", 288.15),
        ("tas", "", 15, "tas", 288.15),
        ("pr", "kg m-2 s-1", 2 / 86400, "pr", 2),
        ("prate", "Kg/m^2/s", 2 / 86400, "pr", 2),
        ("mtpr", "kg m**-2 s**-1", 2 / 86400, "pr", 2),
        ("PRECT", "m s-1", 2e-3 / 86400, "pr", 2),
        ("PRECT", "", 2e-3 / 86400, "pr", 2),
        ("precip", "mm d-1", 2, "pr", 2),
        ("precipitation", "mm/hr", 0.1, "pr", 2.4),
        ("tp", "m", 0.002, "pr", 2),
        ("pre", "mm/month", 62, "pr", [2, 62 / 29]),
        ("precip", "mm", 62, "pr", [2, 62 / 29]),
        ("pr", "mm per year", 730.5, "pr", 2),
        ("siconc", "%", 40, "siconc", 0.4),
        ("ICEFRAC", "fraction", 0.4, "ICEFRAC", 0.4),
        ("SNOWHLND", "mm", 40, "SNOWHLND", 0.04),
        ("AODVISstdn", "kg", 0.1, "AODVISstdn", 0.1),
        ("psl", "Pa", 101_000, "psl", 101_000),
    ],
)
def test_conversion(files, name, unit, stored, known_as, expected):
    ensemble = files.open(files.monthly(2000, 2, name=name, unit=unit, values=stored))
    np.testing.assert_allclose(files.series(ensemble, known_as), expected, rtol=1e-6)
    assert ensemble[known_as].dtype == np.float32


def test_monthly_totals_follow_the_files_calendar(files):
    data = files.monthly(2000, 2, "360_day", name="pr", unit="mm/month", values=60)
    np.testing.assert_allclose(files.series(files.open(data), "pr"), 2, rtol=1e-6)


def test_hourly_metres_are_an_hours_total_unless_they_only_grow(files):
    hours = np.arange(31 * 24)
    rain = np.random.default_rng(0).exponential(1e-4, (31, 24))
    ensemble = files.open(files.maps(hours, "hours since 2000-01-01", rain.ravel(), "tp", "m"))
    np.testing.assert_allclose(files.series(ensemble, "pr"), rain.sum() * 1000 / 31, rtol=1e-5)
    with pytest.raises(InputError, match="running totals"):
        files.open(files.maps(hours, "hours since 2000-01-01", rain.cumsum(1).ravel(), "tp", "m"), "land.nc")


@pytest.mark.parametrize(
    ("name", "unit", "stored", "message"),
    [
        ("pr", "mm/day", 0.0028, "too small.*look like m/day"),
        ("pr", "kg m-2 s-1", 3e-8, "too small.*look like m/s"),
        ("pr", "mm/day", 3e-5, "look like kg m-2 s-1"),
        ("pr", "kg m-2 s-1", 3, "look like mm/day"),
        ("pr", "mm/day", 90, "look like mm/month"),
        ("pr", "mm/day", 37, "monthly totals"),
        ("pr", "mm/day", 0.00012, r"look like m/h\."),
        ("pr", "buckets", 3, "not a unit of precipitation"),
        ("tas", "K", 15, "look like degC"),
        ("tas", "degC", 288, "look like K"),
        ("tas", "K", 28_800, "packed"),
        ("tas", "W m-2", 288, "not a unit of temperature"),
        ("ICEFRAC", "1", 80, "look like percent"),
        ("siconc", "%", 0.9, "look like fractions"),
    ],
)
def test_a_magnitude_that_cannot_be_true_is_refused(files, name, unit, stored, message):
    with pytest.raises(InputError, match=rf"data\.nc: {name} .*{message}"):
        files.open(files.monthly(name=name, unit=unit, values=stored))


@pytest.mark.parametrize(("rain", "doubt"), [(0.003, "that dry"), (30, "that wet")])
def test_unusual_rain_is_believed_once_its_units_are_confirmed(files, rain, doubt):
    files.lon, files.lat = np.array([30.0, 31]), np.array([23.0, 24])
    path = files.save(files.monthly(name="pr", unit="mm/day", values=rain))
    with pytest.raises(InputError, match=f"{doubt}.*--assume pr:units=mm/day"):
        open_ensemble(path)
    confirmed = open_ensemble(path, assume="pr:units=mm/day").load()
    for again in (confirmed, confirmed["pr"], files.save(confirmed, "again.nc")):
        assert files.series(open_ensemble(again), "pr")[0] == pytest.approx(rain)


def test_a_rate_that_was_summed_is_refused_however_dry(files):
    data = files.monthly(name="pr", unit="mm/day", values=6.2).isel(lat=[3], lon=[0])
    data["pr"].attrs["cell_methods"] = "time: sum"
    with pytest.raises(InputError, match=r"summed over time.*pr:units=mm/step"):
        open_ensemble(path := files.save(data))
    assert files.series(open_ensemble(path, assume="pr:units=mm/step"), "pr")[0] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("name", "description", "unit", "stored"),
    [
        ("pet", "", "mm/month", 93),
        ("PET", "", "mm", 93),
        ("evspsblpot", "", "kg m-2 s-1", 3 / 86400),
        ("demand", "Reference evapotranspiration", "inches per day", 3 / 25.4),
        ("pev", "Potential evaporation", "m", 0.003),
    ],
)
def test_potential_evaporation_is_converted_and_its_sign_is_not_guessed(
    files, name, description, unit, stored
):
    data = files.monthly(count=1, name=name, unit=unit, values=stored)
    data[name].attrs["long_name"] = description
    ensemble = files.open(data)
    assert (files.series(ensemble, name)[0], ensemble[name].attrs["units"]) == (pytest.approx(3), "mm/day")
    path = files.save(data.assign({name: -data[name]}), "down.nc")
    for given in (path, open_ensemble(path)):
        with pytest.raises(InputError, match=f"--assume {name}:positive=down"):
            open_ensemble(given, name)
    assert files.series(open_ensemble(path, assume=f"{name}:positive=down"), name) == pytest.approx(3)


@pytest.mark.parametrize("fill", [-999, -9999, 1e20, 9.96921e36])
def test_undeclared_fill_values_are_missing(files, fill):
    ensemble = files.open(files.monthly(count=3, unit="degC", values=[20, fill, 20]))
    assert np.isnan(files.series(ensemble)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("name", "described", "attributes", "base"),
    [
        ("tempanomaly", "Surface temperature anomaly", {"title": "GISTEMP Surface Temperature"}, "1951:1980"),
        (
            "tas_mean",
            "blended air_temperature_anomaly",
            {"comment": "relative to a 1961-1990 mean"},
            "1961:1990",
        ),
        ("anom", "Global temperature anomalies", {"climatology": "based on 1971-2000"}, "1971:2000"),
        ("air", "Air temperature anomaly", {"title": "Anomalies 1900-2020"}, "unknown"),
        ("tas", "Temperature", {}, "unknown"),
    ],
)
def test_anomalies_are_marked_and_not_offset(files, name, described, attributes, base):
    data = files.monthly(name=name, unit="degC", values=0.5, **attributes)
    data[name].attrs["long_name"] = described
    tas = files.open(data, variables="tas")["tas"]
    assert (tas.attrs["anomaly"], tas.attrs["units"], float(tas.max())) == (base, "K", 0.5)


def test_berkeley_earths_climatology_is_added_month_by_month(files):
    data = files.maps(1850 + (np.arange(3, 27) + 0.5) / 12, "year A.D.", 0.5, "temperature", "degree C")
    data["temperature"].attrs["long_name"] = "Air Surface Temperature Anomaly"
    normals = 10.0 + np.arange(12)[:, None, None] * np.ones((6, 6))
    data["climatology"] = (("month_number", "lat", "lon"), normals, {"units": "degree C"})
    data["land_mask"] = (("lat", "lon"), np.eye(6), {"units": "none"})
    ensemble = files.open(data)
    np.testing.assert_allclose(files.series(ensemble), 283.65 + np.arange(3, 27) % 12, rtol=1e-6)
    assert "anomaly" not in ensemble["tas"].attrs
    np.testing.assert_array_equal(ensemble["sftlf"], np.eye(6))


@pytest.mark.parametrize(
    ("name", "attributes", "known_as"),
    [
        ("fld_s03i236", {"standard_name": "air_temperature"}, "tas"),
        ("tmp", {"long_name": "near-surface temperature"}, "tas"),
        ("T", {"long_name": "Temperature (2m)"}, "tas"),
        ("d2m", {"long_name": "2 metre dewpoint temperature"}, "d2m"),
        ("tx", {"standard_name": "air_temperature", "cell_methods": "time: maximum"}, "tx"),
        ("ta850", {"standard_name": "air_temperature"}, "ta850"),
        ("TSA", {"long_name": "2m air temperature"}, "TSA"),
    ],
)
def test_variables_are_recognised_by_description_and_answer_to_their_own_name(
    files, name, attributes, known_as
):
    data = files.monthly(name=name)
    data[name].attrs.update(attributes)
    assert list(files.open(data)) == [known_as]
    assert list(files.open(data, variables=name)) == [name]


def test_a_pressure_level_is_not_the_surface(files):
    data = files.monthly(name="air").expand_dims(level=[500.0, 850.0])
    data["air"].attrs["long_name"] = "Monthly mean air temperature"
    data["level"].attrs["units"] = "millibar"
    assert list(files.open(data.isel(level=[0]))) == ["air"]
    with pytest.raises(InputError, match=r"dimension level.*Select one level"):
        files.open(data, "levels.nc", "air")


@pytest.mark.parametrize(("name", "unit"), [("PHIS", "m2/s2"), ("z", "m**2 s**-2")])
def test_static_fields_come_from_geopotential_and_percent(files, name, unit):
    relief = files.save(files.monthly(name=name, unit=unit, values=9806.16), "relief.nc")
    land = xr.Dataset(
        {"sftlf": (("lat", "lon"), 50 * np.eye(6), {"units": "%"})}, {"lat": files.lat, "lon": files.lon}
    )
    static = open_static([relief, files.save(land, "land.nc")])
    np.testing.assert_allclose(static["orog"], np.full((6, 6), 1000), rtol=1e-6)
    np.testing.assert_allclose(static["sftlf"], np.eye(6) / 2)


def test_a_file_with_no_static_field_says_what_it_has(files):
    with pytest.raises(InputError, match=r"no relief.*Present: tas"):
        open_static(files.save(files.monthly()))


@pytest.mark.parametrize(
    ("lat", "lon", "unit", "stored", "message"),
    [
        (16, 106, "mm/day", 0.005, "too small"),
        (35, -85, "kg m-2 s-1", 4e-8, "look like m/s"),
        (46, 8, "mm", 3, "may be a mean of daily"),
        (46, 8, "m", 0.0002, "averaged or summed"),
        (46, 8, "m", 0.01, "averaged or summed"),
    ],
)
def test_rain_that_its_region_cannot_have_is_refused(files, lat, lon, unit, stored, message):
    files.lat, files.lon = lat + np.arange(2.0), lon + np.arange(2.0)
    with pytest.raises(InputError, match=message):
        files.open(files.monthly(name="pr", unit=unit, values=stored))


def test_metres_in_a_regions_months_are_read_only_where_one_period_fits(files):
    files.lat, files.lon = 46 + np.arange(2.0), 8 + np.arange(2.0)
    for number, (metres, kind, rain) in enumerate([(0.002, "", 2), (0.062, "accum", 2), (0.01, "avgad", 10)]):
        data = files.monthly(count=1, name="tp", unit="m", values=metres)
        data["tp"].attrs["GRIB_stepType"] = kind
        assert files.series(files.open(data, f"{number}.nc"), "pr") == pytest.approx(rain)


def test_metres_in_steps_of_several_hours_need_their_period(files):
    files.lat, files.lon = 46 + np.arange(2.0), 8 + np.arange(2.0)
    data = files.maps(np.arange(3, 31 * 24, 6), "hours since 2000-01-01", 0.0005, "tp", "m")
    with pytest.raises(InputError, match="m/h or --assume tp:units=m/step"):
        files.open(data)
    for unit, expected in [("m/h", 12), ("m/step", 2)]:
        data["tp"].attrs["units"] = unit
        np.testing.assert_allclose(
            files.series(files.open(data, f"{expected}.nc"), "pr"), expected, rtol=1e-5
        )


def test_one_month_of_a_few_cells_across_the_globe_shows_too_little_rain(files):
    files.lat, files.lon = np.array([-50.0, 5, 60]), np.array([0.0, 140])
    with pytest.raises(InputError, match="too small"):
        files.open(files.monthly(count=1, name="pr", unit="mm/day", values=0.002))


@pytest.mark.parametrize(("january", "rest"), [(0, 3), (120, 5)])
def test_a_sample_that_meets_one_season_only_refuses_nothing(files, january, rest):
    files.lat, files.lon = np.array([25.0, 26]), np.array([90.0, 91])
    # With 23 years and a month, evenly spread records are all Januaries.
    values = np.where(np.arange(277) % 12 == 0, january, rest)
    ensemble = files.open(files.monthly(count=277, name="pr", unit="mm/day", values=values))
    np.testing.assert_array_equal(files.series(ensemble, "pr"), values)


@pytest.mark.parametrize(
    ("name", "unit", "true", "fill"),
    [
        ("SST", "K", 290, 0),
        ("tas", "K", 290, -888),
        ("tas", "degC", 10, 999.9),
        ("pr", "mm/day", 3, -9.99),
        ("pr", "mm/day", 3, -9.99e8),
        ("siconc", "1", 0.5, -1),
    ],
)
def test_an_impossible_value_among_possible_ones_is_missing(files, told, name, unit, true, fill):
    data = files.monthly(name=name, unit=unit, values=true)
    data[name][:, 0, :2] = fill
    (field,) = files.open(data).values()
    np.testing.assert_array_equal(field.isnull()[0], data[name] == fill)
    assert f"cannot be {fill:g}" in told()


def test_a_temperature_that_changes_its_units_on_the_way_is_refused(files):
    with pytest.raises(InputError, match=r"runs from 10 to 283.*change its units"):
        files.open(files.monthly(values=[283] * 9 + [10, 11, 12]))


@pytest.mark.parametrize(
    ("description", "unit", "stored"),
    [
        ("Solid precipitation", "mm/day", 1),
        ("Standardized Precipitation Index", "1", 1),
        ("Lower troposphere temperature anomaly", "K", 1),
        ("Ocean temperature anomaly", "K", 1),
        ("Air temperature at 850", "K", 280),
    ],
)
def test_a_related_quantity_keeps_its_own_name(files, description, unit, stored):
    data = files.monthly(name="other", unit=unit, values=stored)
    data["other"].attrs["long_name"] = description
    assert list(files.open(data)) == ["other"]


def test_the_flux_of_a_monsoon_is_believed_for_its_months_but_not_for_a_year(files):
    files.lon, files.lat = np.array([73.0, 74]), np.array([15.0, 16])
    data = files.monthly(name="pr", unit="kg m-2 s-1", values=22 / 86400)
    summer = open_ensemble(files.save(data.isel(time=[5, 6, 7]), "wet.nc"))
    for again in (summer, summer["pr"] * 1):
        assert files.series(open_ensemble(again), "pr")[0] == pytest.approx(22)
    with pytest.raises(InputError, match=r'that wet.*--assume "pr:units=kg m-2 s-1"'):
        open_ensemble(files.save(data))
