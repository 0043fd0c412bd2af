import numpy as np
import pytest
import xarray as xr

from climsignal.data.axes import annual_axis
from climsignal.data.preparing import common_grid, keep_only, land_fraction, prepare, regional_means
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import box


def test_four_degrees_is_45_by_90():
    assert common_grid(4).shape == (45, 90)


@pytest.mark.parametrize(
    ("degrees", "cause"), [(7, "nearest grid that does is 6.9231"), (0, "cannot be made")]
)
def test_a_grid_that_does_not_fit_the_globe_is_refused(degrees, cause):
    with pytest.raises(InputError, match=cause):
        common_grid(degrees)


def test_a_regional_mean_weighs_part_cells_and_skips_missing_ones(monthly):
    data = monthly()
    data["tas"][1, :, 3, 0] = np.nan
    means = regional_means(data.chunk(time=5), {"seam": box(0, 30, -10, 30), "all": box(-90, 90, 0, 360)})[
        "tas"
    ]
    west, east = data["tas"][:, :, 3, -1], data["tas"][:, :, 3, 0]
    np.testing.assert_allclose(means.sel(region="seam"), [(west[0] + 3 * east[0]) / 4, west[1]], rtol=1e-6)
    whole = data["tas"].weighted(data["area"]).mean(["lat", "lon"])
    np.testing.assert_allclose(means.sel(region="all"), whole, rtol=1e-6)
    assert means.dims == ("simulation", "time", "region")


def test_regions_off_the_grid_are_pointed_out(monthly):
    north = monthly().isel(lat=slice(3, None))
    with collect_notices() as notices:
        regional_means(north, {"tropics": box(-30, 30, 0, 360)})
    assert "tropics (50%)" in notices[0]
    with pytest.raises(InputError, match="No cell of the data lies in south"):
        regional_means(north, {"south": box(-60, -30, 0, 360)})


@pytest.mark.parametrize("flat", [False, True])
def test_the_shipped_mask_agrees_with_a_models_land_fraction(shared_data, flat):
    cells = common_grid(1)
    with xr.open_dataset(shared_data / "static" / "orog_sftlf_1deg.nc") as file:
        model = file["sftlf"].assign_coords(lon=file["lon"] % 360).sortby(["lat", "lon"]).values.ravel() / 100
    if flat:
        cells = Cells(
            xr.Dataset(coords={name: ("cell", getattr(cells, name)) for name in ("lat", "lon", "area")})
        )
    land = land_fraction(cells)
    assert np.average(land, weights=cells.area) == pytest.approx(0.292, abs=0.005)
    assert np.average(np.abs(land - model), weights=cells.area) < 0.02


def test_the_datas_own_land_fraction_comes_first(monthly):
    data = monthly().assign(sftlf=lambda data: 0 * data["area"] + 0.6 * (data["lon"] < 90))
    land, sea = (keep_only(data, surface)["tas"] for surface in ("land", "sea"))
    assert (land.notnull() == (data["lon"] < 90)).all()
    assert (land.notnull() != sea.notnull()).all()


def test_regions_cannot_be_split_into_land_and_sea(monthly):
    with pytest.raises(InputError, match="Give gridded data"):
        keep_only(regional_means(monthly(), {"north": box(0, 90, 0, 360)}), "land")


def test_a_region_of_land_alone_has_the_area_of_its_land():
    data = regular_grid(2, 4).assign_coords(annual_axis(np.array([2000])))
    land = np.array([[1.0, 0, 0, 0], [1, 1, 1, 0]])
    data = data.assign(
        tas=(("time", "lat", "lon"), [280 + 10 * land.cumsum(0)]), sftlf=(("lat", "lon"), land)
    )
    halves = {"south": box(-90, 0, 0, 360), "north": box(0, 90, 0, 360)}
    means = prepare(data, regions=halves, only="land")["tas"]
    whole = prepare(data, regions={"all": box(-90, 90, 0, 360)}, only="land")["tas"]
    assert means.weighted(means["area"]).mean().item() == pytest.approx(whole.item()) == 292.5


def test_pieces_of_whole_years_reduce_as_the_whole_does(monthly):
    regions = {"south": box(-50, 0, 10, 200), "north": box(0, 90, 0, 360)}
    for data in (monthly(), monthly(shape=(12, 6))):
        pieces = [prepare(data.isel(time=slice(n, n + 24)), annual=True, regions=regions) for n in (0, 24)]
        whole = prepare(data, annual=True, regions=regions)["tas"]
        xr.testing.assert_allclose(xr.concat([piece["tas"] for piece in pieces], "time"), whole)
        north = prepare(data, annual=True)["tas"].sel(lat=slice(0, 90))
        expected = north.weighted(north["area"]).mean(["lat", "lon"])
        np.testing.assert_allclose(whole.sel(region="north"), expected, rtol=1e-6)
