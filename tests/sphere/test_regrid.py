import numpy as np
import pytest
import xarray as xr
import xarray_regrid  # noqa: F401  (adds the `regrid` accessor)
from hypothesis import given
from hypothesis import strategies as st

from climsignal.runtime.errors import InputError
from climsignal.sphere import areas
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import box, region_cells
from climsignal.sphere.regrid import regrid

COARSE = Cells(regular_grid(18, 36))


def rectilinear(lat, lon):
    area = areas.rectilinear_areas(areas.latitude_bounds(lat), areas.longitude_bounds(lon))
    return xr.Dataset(coords={"lat": lat, "lon": lon, "area": (("lat", "lon"), area)})


def scattered(dims, lat, lon, area):
    return xr.Dataset(coords={"lat": (dims, lat), "lon": (dims, lon), "area": (dims, area)})


def curvilinear():
    grid = regular_grid(60, 120)
    lat, lon = np.radians(np.meshgrid(grid["lat"], grid["lon"], indexing="ij"))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    return scattered(("y", "x"), np.degrees(np.arcsin(x)), np.degrees(np.arctan2(z, y)), grid["area"].values)


def unstructured(count=6000):
    lat = np.degrees(np.arcsin(np.linspace(-1, 1, 2 * count + 1)[1::2]))
    lon = np.arange(count) * 137.50776405 % 360
    return scattered("cell", lat, lon, areas.unstructured_areas(lat, lon))


SOURCES = {
    "rows on the poles": lambda: rectilinear(np.linspace(-90, 90, 64), np.arange(96) * 3.75),
    "north first, from the dateline": lambda: rectilinear(
        np.arange(88.5, -90, -3), np.arange(-180, 180, 3.0)
    ),
    "curvilinear": curvilinear,
    "unstructured": unstructured,
}


def with_field(grid, values):
    cells = Cells.of(grid)
    return grid.assign(tas=cells.unstack(np.asarray(values, dtype=float), ["time"], {"units": "K"}).variable)


def smooth(cells):
    x, y, z = cells.positions.T
    return [280 + 20 * z + 10 * x + 5 * x * y]


def area_mean(data):
    return data["tas"].weighted(data["area"]).mean(data["area"].dims).values


@pytest.fixture(params=SOURCES)
def source(request):
    return SOURCES[request.param]()


@pytest.mark.parametrize("shape", [(9, 18), (90, 180)])
def test_constants_means_and_shapes_are_kept(source, shape):
    cells, target = Cells.of(source), Cells(regular_grid(*shape))
    noise = np.random.default_rng(0).normal(size=len(cells))
    data = with_field(source, [np.full(len(cells), 3.0), noise, *smooth(cells)])
    result = regrid(data, target)
    np.testing.assert_allclose(result["tas"][0], 3, rtol=1e-9)
    np.testing.assert_allclose(area_mean(result), area_mean(data), atol=2e-4)
    np.testing.assert_allclose(target.stack(result["tas"])[2], smooth(target)[0], atol=1.0)
    assert result["tas"].attrs == {"units": "K"}


def test_missing_cells_never_count_as_zero(source):
    cells = Cells.of(source)
    result = regrid(with_field(source, [np.where(cells.lat > 3, 7.0, np.nan)]), COARSE)["tas"]
    np.testing.assert_allclose(result.sel(lat=slice(10, 90)), 7)
    assert result.sel(lat=slice(-90, 0)).isnull().all()
    assert (np.isclose(result, 7) | result.isnull()).all()


def test_lazy_data_stay_lazy_and_give_the_same(source):
    data = with_field(source, 3 * smooth(Cells.of(source)))
    lazy = regrid(data.chunk(dict.fromkeys(data["tas"].dims, 2000) | {"time": 2}), COARSE)
    assert lazy["tas"].chunks == ((2, 1), (18,), (36,))
    xr.testing.assert_allclose(lazy.compute(), regrid(data, COARSE))


@given(st.integers(2, 30), st.integers(2, 40), st.floats(-180, 180), st.integers(1, 20), st.integers(1, 30))
def test_the_area_mean_is_exact_between_any_two_global_grids(rows, columns, start, new_rows, new_columns):
    grid = rectilinear(np.linspace(90, -90, rows), start + np.arange(columns) * 360 / columns)
    data = with_field(grid, np.random.default_rng(1).normal(size=(1, rows * columns)))
    result = regrid(data, Cells(regular_grid(new_rows, new_columns)))
    np.testing.assert_allclose(area_mean(result), area_mean(data), atol=1e-7)


def test_agrees_with_xarray_regrid():
    data = with_field(regular_grid(48, 96), np.random.default_rng(2).normal(size=(1, 48 * 96)))
    plain = data["tas"].drop_vars("area")
    target = xr.Dataset(coords={"lat": COARSE.grid["lat"], "lon": COARSE.grid["lon"]})
    peer = plain.regrid.conservative(target, latitude_coord="lat")
    # The peer weights a cut cell by its centre's latitude, so it is close but not exact.
    np.testing.assert_allclose(regrid(data, COARSE)["tas"], peer, atol=0.1)


@pytest.mark.parametrize(
    ("valid", "least", "kept"), [(2, 0.5, True), (1, 0.5, False), (1, 0, True), (0, 0, False)]
)
def test_a_cell_needs_its_least_coverage(valid, least, kept):
    data = with_field(regular_grid(1, 4), [[5.0] * valid + [np.nan] * (4 - valid)])
    result = regrid(data, Cells(regular_grid(1, 1)), least)["tas"].item()
    assert result == 5 if kept else np.isnan(result)


@pytest.mark.parametrize("flat", [False, True])
def test_a_regional_grid_fills_only_its_own_part(flat):
    grid = rectilinear(np.arange(30.5, 50), np.arange(-19.5, 12))
    if flat:
        cells = Cells.of(grid)
        grid = scattered("cell", cells.lat, cells.lon, cells.area)
    result = regrid(with_field(grid, [np.ones(grid["area"].size)]), COARSE)["tas"][0]
    found = result.stack(cell=["lat", "lon"]).dropna("cell")["cell"].values
    assert set(found) == {(lat, lon) for lat in (35, 45) for lon in (345, 355, 5)}


def test_data_too_small_to_fill_any_cell_are_refused():
    data = with_field(rectilinear(np.array([1.5, 2.5]), np.array([1.5, 2.5])), [np.ones(4)])
    with pytest.raises(InputError, match=r"at most 4\.0% of any cell"):
        regrid(data, COARSE)
    assert regrid(data, COARSE, least_coverage=0)["tas"].count() == 1


def test_the_same_cells_in_another_order_are_not_smoothed(source):
    cells = Cells.of(source)
    data = with_field(source, [np.arange(len(cells))])
    turned = data.isel(dict.fromkeys(cells.dims, slice(None, None, -1)))
    turned = turned.assign_coords(lon=turned["lon"].variable.to_base_variable() - 360 + 1e-5)
    xr.testing.assert_identical(regrid(turned, cells), data)


@pytest.mark.parametrize("lazy", [False, True])
def test_cells_that_differ_by_rounding_are_relabelled_without_a_copy(source, lazy):
    cells = Cells.of(source)
    rounded = source.assign_coords(
        {name: source[name].variable.to_base_variable().round(3).astype("f4") for name in ("lat", "lon")}
    )
    data = with_field(rounded, [np.arange(len(cells))])
    data = data.chunk() if lazy else data
    result = regrid(data, cells)
    xr.testing.assert_identical(result.drop_vars("tas"), cells.grid)
    if lazy:
        assert result["tas"].data.name == data["tas"].data.name
    else:
        assert np.shares_memory(result["tas"].values, data["tas"].values)


def test_a_coarse_grid_on_a_fine_grids_centres_is_still_averaged():
    data = with_field(regular_grid(3, 3), [np.eye(3).ravel()])
    assert regrid(data, Cells(regular_grid(1, 1)))["tas"].item() == pytest.approx(1 / 3)


def test_regions_match_by_name():
    north, south, tropics = box(0, 90, 0, 360), box(-90, 0, 0, 360), box(-20, 20, 0, 360)
    data = with_field(region_cells({"N": north, "S": south, "T": tropics}).grid, [[1, 2, 3]])
    assert regrid(data, region_cells({"T": tropics, "N": north}))["tas"].values.tolist() == [[3, 1]]
    with pytest.raises(InputError, match="lack the regions X"):
        regrid(data, region_cells({"X": north}))
    with pytest.raises(InputError, match="no map can be made"):
        regrid(data, COARSE)


def test_other_targets_are_refused_with_a_remedy():
    data = with_field(COARSE.grid, smooth(COARSE))
    with pytest.raises(InputError, match="prepare --grid"):
        regrid(data, Cells(unstructured(100)))
    with pytest.raises(InputError, match="prepare --regions"):
        regrid(data, region_cells({"N": box(0, 90, 0, 360)}))
