import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from climsignal.sphere import areas
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import EARTH_RADIUS_M, regular_grid


def areas_from_centres(lat, lon):
    return areas.rectilinear_areas(areas.latitude_bounds(lat), areas.longitude_bounds(lon))


@given(st.integers(3, 60), st.integers(2, 60), st.floats(-360, 360), st.booleans(), st.booleans())
def test_any_global_grid_fills_the_sphere(rows, columns, first_lon, descending, rows_on_poles):
    lat = np.linspace(-90, 90, rows) if rows_on_poles else regular_grid(rows, 1)["lat"].values
    lon = first_lon + np.arange(columns) * 360 / columns
    order = slice(None, None, -1 if descending else 1)
    assert areas_from_centres(lat[order], lon[order]).sum() == pytest.approx(SPHERE_AREA_M2)


def test_a_row_on_a_pole_is_half_as_high():
    bounds = areas.latitude_bounds(np.array([90, 45, 0, -45, -90]))
    np.testing.assert_allclose(bounds[[0, 1, -1]], [[67.5, 90], [22.5, 67.5], [-90, -67.5]])


def test_a_regional_grid_keeps_its_extent():
    np.testing.assert_allclose(areas.latitude_bounds(np.array([40, 42, 46])), [[39, 41], [41, 44], [44, 48]])


@pytest.mark.parametrize(
    "lon", [[-10, -5, 0, 5], [350, 355, 0, 5], [0, 5, 350, 355], [175, -180, -175], [3, 8]]
)
def test_a_regional_grid_may_cross_either_seam(lon):
    np.testing.assert_allclose(areas.longitude_bounds(np.array(lon)), np.add.outer(lon, [-2.5, 2.5]))


def test_bounds_that_straddle_the_seam_are_narrow():
    spans = areas.longitude_spans(np.array([[359, 1], [3, 1], [179, -179]]))
    np.testing.assert_allclose(spans, [[-1, 1], [1, 3], [-181, -179]])


def test_gaussian_areas_are_the_files_own_weights(shared_data):
    with xr.open_dataset(shared_data / "wild" / "T2m.nc", decode_times=False) as file:
        rows = areas_from_centres(file["lat"].values, file["lon"].values).sum(axis=1)
        np.testing.assert_allclose(2 * rows / SPHERE_AREA_M2, file["gwgt"], rtol=1e-5)


@given(st.floats(-80, 80), st.floats(-180, 360), st.booleans())
def test_polygon_areas_agree_with_proj(lat, lon, clockwise):
    order = slice(None, None, -1 if clockwise else 1)
    lats, lons = (lat + np.array([-3, -2, 0, 4, 3]))[order], (lon + np.array([-4, 5, 1, 3, -2]))[order]
    expected, _ = Geod(a=EARTH_RADIUS_M, b=EARTH_RADIUS_M).polygon_area_perimeter(lons, lats)
    assert areas.polygon_areas(lats, lons) == pytest.approx(abs(expected), rel=1e-8)


@pytest.mark.parametrize("last", [90, np.nan])
def test_a_padded_triangle_is_an_octant(last):
    assert areas.polygon_areas([0, 0, 90, last], [0, 90, 0, 0]) == pytest.approx(SPHERE_AREA_M2 / 8)


def test_curvilinear_centres_give_the_areas_of_a_rotated_grid():
    grid = regular_grid(45, 90)
    lat, lon = np.radians(np.meshgrid(grid["lat"], grid["lon"], indexing="ij"))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    found = areas.curvilinear_areas(np.degrees(np.arcsin(x)), np.degrees(np.arctan2(z, y)))
    np.testing.assert_allclose(found, grid["area"], rtol=0.005)


def test_icon_areas_from_corners_and_from_centres_agree(shared_data):
    with xr.open_dataset(next((shared_data / "wild").glob("tas_Amon_ICON*")), decode_times=False) as file:
        true = areas.polygon_areas(file["latitude_bnds"].values, file["longitude_bnds"].values)
        found = areas.unstructured_areas(file["latitude"].values, file["longitude"].values)
    assert true.sum() == pytest.approx(SPHERE_AREA_M2)
    # The part of the sphere nearest to a centre is a hexagon, not ICON's triangle, so single cells differ.
    assert np.abs(found / true - 1).mean() < 0.02
    assert found.sum() == pytest.approx(SPHERE_AREA_M2)


def test_the_rim_of_a_regional_mesh_does_not_take_in_the_rest_of_the_globe():
    lat, lon = np.meshgrid(np.arange(30.5, 50), np.arange(-9.5, 20), indexing="ij")
    true = areas_from_centres(lat[:, 0], lon[0]).ravel()
    np.testing.assert_allclose(areas.unstructured_areas(lat.ravel(), lon.ravel()), true, rtol=0.05)


def test_lone_and_repeated_points_have_positive_areas():
    assert areas.unstructured_areas([10], [20])[0] > 0
    first, again, other = areas.unstructured_areas([10, 10, 30], [20, 380, 20])
    assert first == again == other / 2
