import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import box, region_cells, region_weights

GRID = Cells(regular_grid(12, 18))


def box_area(south, north, width):
    return SPHERE_AREA_M2 * np.ptp(np.sin(np.radians([south, north]))) / 2 * width / 360


@given(
    st.floats(-90, 60), st.floats(1, 30), st.floats(-180, 180), st.floats(1, 359), st.sampled_from([0, -190])
)
def test_a_box_has_its_exact_area_in_either_longitude_range(south, height, west, width, shift):
    grid = GRID.grid.assign_coords(lon=GRID.grid["lon"] + shift)
    grid = grid.assign_coords(lon_bnds=grid["lon_bnds"].variable + shift)
    weights = region_weights(Cells(grid), box(south, south + height, west, (west + width) % 360))
    assert weights.sum() == pytest.approx(box_area(south, south + height, width), rel=1e-6)


def test_a_box_across_the_dateline_lies_in_the_pacific():
    weights = region_weights(GRID, box(-5, 5, 160, -150))
    assert set(GRID.lon[weights > 0]) == {170, 190, 210}
    np.testing.assert_allclose(weights, region_weights(GRID, box(-5, 5, 160, 210)))


@pytest.mark.parametrize("span", [(0, 360), (-180, 180)])
def test_the_whole_globe_weighs_each_cell_by_its_area(span):
    np.testing.assert_allclose(region_weights(GRID, box(-90, 90, *span)), GRID.area)


def test_a_slanted_side_is_straight_in_longitude_and_latitude():
    weights = region_weights(GRID, shapely.Polygon([(0, 0), (90, 0), (90, 90)]))
    assert weights.sum() == pytest.approx(SPHERE_AREA_M2 / (4 * np.pi), rel=1e-5)  # ∫ sin λ dλ = 1


def test_unstructured_cells_count_by_their_part_inside():
    cells = Cells(regular_grid(36, 72))
    flat = xr.Dataset(coords={name: ("cell", getattr(cells, name)) for name in ("lat", "lon", "area")})
    weights = region_weights(Cells(flat), box(-12, 12, 168, -168))
    assert weights.sum() == pytest.approx(box_area(-12, 12, 24), rel=0.02)


@pytest.mark.parametrize("edges", [(10, -10, 0, 5), (0, 100, 0, 5), (0, 10, 5, 5), (0, 10, 0, np.nan)])
def test_an_impossible_box_is_refused(edges):
    with pytest.raises(InputError, match="A box cannot"):
        box(*edges)


def test_ar6_regions_have_their_known_areas_and_longitudes(shared_data):
    regions = region_cells(read_outlines(shared_data / "static" / "ar6_regions.geojson"))
    with xr.open_dataset(shared_data / "cmip5" / "tas_rcp85.nc") as file:
        assert list(regions.grid["region"].values) == list(file["region"].values)
        np.testing.assert_allclose(regions.area / 1e6, file["area"], rtol=0.03)
        assert np.abs((regions.lon - file["lon"] + 180) % 360 - 180).median() < 0.1


def test_a_region_is_placed_at_its_centre_across_the_dateline_and_round_a_pole():
    regions = region_cells({"Pacific": box(-5, 5, 160, -140), "Arctic": box(60, 90, 0, 360)})
    np.testing.assert_allclose([*regions.lat, regions.lon[0]], [0, 90, -170], atol=1e-6)
