import numpy as np
import pytest

import climsignal
from climsignal.data.countries import country_at, country_codes, country_map, country_shares, find_country
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import region_weights


def test_shares_match_the_exact_overlap_on_a_turned_and_flipped_grid(shared_data):
    grid = regular_grid(48, 72).drop_vars(["lat_bnds", "lon_bnds"]).isel(lat=slice(None, None, -1))
    cells = Cells(grid.assign_coords(lon=grid["lon"] - 182.5))
    outlines = read_outlines(shared_data / "static" / "countries.geojson")
    shares = country_shares(cells)
    assert shares["country"].values.tolist() == list(outlines)
    exact = [region_weights(cells, outline) / cells.area for outline in outlines.values()]
    np.testing.assert_allclose(cells.stack(shares), exact, atol=0.002)


def test_the_word_countries_gives_the_means_that_the_outlines_give(shared_data):
    run = climsignal.open_ensemble(sorted((shared_data / "cesm2").glob("*.nc"))[0]).isel(time=slice(12))
    built_in, exact = (
        climsignal.prepare(run, variables=["tas"], regions=regions)
        for regions in ("countries", shared_data / "static" / "countries.geojson")
    )
    np.testing.assert_allclose(built_in["tas"], exact["tas"], atol=0.2)
    assert abs(built_in["tas"] - exact["tas"]).mean() < 0.01
    np.testing.assert_allclose(built_in["area"], exact["area"], rtol=0.002, atol=3e8)  # Half a fine cell.


@pytest.mark.parametrize(
    ("lat", "lon", "name"),
    [(48.8, 2.3, "France"), (-29.5, 28.2, "Lesotho"), (67, -177, "Russia"), (-90, 0, "Antarctica")],
)
def test_a_point_is_in_its_country(lat, lon, name):
    assert country_at(lat, lon) == name
    assert list(country_codes())[country_map().sel(lat=lat, lon=lon % 360, method="nearest").item()] == name


def test_the_open_sea_is_in_no_country():
    assert country_at(0, -140) is None
    assert country_map().sel(lat=0, lon=220, method="nearest") == -1


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("United States of America", ["USA", "us", "U.S.A.", "the United States"]),
        ("United Kingdom", ["UK", "gb", "GBR"]),
        ("Côte d'Ivoire", ["ivory coast", "Cote d’Ivoire"]),
        ("Dem. Rep. Congo", ["DRC", "Democratic Republic of Congo"]),
        ("Congo", ["Republic of the Congo"]),
        ("Bosnia and Herz.", ["Bosnia & Herzegovina"]),
        ("S. Sudan", ["South Sudan", "SSD"]),
        ("Turkey", ["Türkiye"]),
        ("Swaziland", ["Eswatini"]),
        ("Norway", ["NO"]),
    ],
)
def test_a_country_is_found_by_any_of_its_names(name, others):
    assert {find_country(other) for other in others} == {name}


def test_every_country_is_found_by_its_own_name_and_code():
    assert all(find_country(name) == find_country(code) == name for name, code in country_codes().items())


@pytest.mark.parametrize(
    ("name", "advice"), [("Indai", '"India"'), ("Korea", '"South Korea"'), ("Singapore", "Give a box")]
)
def test_a_miss_says_what_to_do(name, advice):
    with pytest.raises(InputError, match=advice):
        find_country(name)
