import json
import shutil

import numpy as np
import pyproj
import pytest
import shapefile
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from climsignal import prepare
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.regions import box, outline_area, wrapped


def ring(west, east, south=-5, north=5):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": rings}


def collection(*features):
    return {
        "type": "FeatureCollection",
        "features": [
            {"type": "Feature", "properties": about, "geometry": shape} for about, shape in features
        ],
    }


@pytest.fixture
def read(tmp_path):
    def run(content, encoding="utf-8"):
        path = tmp_path / "mine.geojson"
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        path.write_text(text, encoding=encoding)
        return read_outlines(path)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_come_from_the_usual_properties(read, encoding):
    content = collection(({"NAME": "Niño 3"}, polygon(ring(0, 9))), ({"Name": 7}, polygon(ring(9, 20))))
    assert list(read(content, encoding)) == ["Niño 3", "7"]


def test_nameless_regions_still_get_names(read):
    assert list(read(collection((None, polygon(ring(0, 9))), ({}, polygon(ring(9, 20)))))) == [
        "region1",
        "region2",
    ]
    assert list(read(polygon(ring(0, 9)))) == ["mine"]


def test_features_with_one_name_are_one_region(read):
    halves = collection(({"name": "a"}, polygon(ring(160, 180))), ({"name": "a"}, polygon(ring(-180, -150))))
    assert read(halves)["a"].equals(box(-5, 5, 160, -150))


@pytest.mark.parametrize("edges", [(160, 210), (160, -150), (-200, -150)])
def test_every_way_to_cross_the_dateline_gives_one_outline(read, edges):
    with collect_notices() as notices:
        assert read(polygon(ring(*edges)))["mine"].equals(box(-5, 5, 160, -150))
    assert bool(notices) == (edges == (160, -150))


@pytest.mark.parametrize("edges", [(-180, 180), (0, 360)])
def test_a_band_round_the_globe_stays_whole(read, edges):
    assert read(polygon(ring(*edges)))["mine"].area == 3600


def test_holes_and_crossed_sides(read):
    assert read(polygon(ring(0, 10), ring(2, 4, 0, 1)))["mine"].area == 98
    assert read(polygon([[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]]))["mine"].area == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is not GeoJSON"),
        ("[1, 2]", "no GeoJSON features"),
        (collection(), "no GeoJSON features"),
        (collection(({"name": "a"}, None)), "region a: the geometry cannot be read"),
        ({"type": "Point", "coordinates": [0, 0]}, "Point has no area"),
        (polygon(ring(4e5, 5e5, 4e6, 5e6)), "WGS 84"),
        (polygon(ring(-5, 5, 100, 120)), "in that order"),
        (polygon(ring(120, -80)), "either way round"),
        (polygon(ring(160, -180)), "either way round"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"mine.geojson.*{cause}"):
        read(content)


def test_a_box_that_stops_just_short_of_the_maps_edges_is_a_belt(read):
    assert read(polygon(ring(-179.9, 179.9)))["mine"].area == pytest.approx(3598)


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("corner-on-dateline", {"flipped": 295.519, "across": 279.954}),
        ("polar-outline", {"basin": 266.873}),
        ("outline-names-lost", {"Northland": 284.390, "Southland": 284.070}),
    ],
)
def test_means_over_outlines_that_were_misread(shared_data, case, right):
    folder = shared_data / "cases" / case
    means = prepare(folder / "run.nc", annual=True, regions=folder / "regions.geojson")["tas"]
    assert means.isel(simulation=0, time=0).to_series().to_dict() == pytest.approx(right, abs=0.03)


@given(
    shape=st.sampled_from(["blob", "sector", "cap"]),
    seed=st.integers(0, 1000),
    west=st.sampled_from([-180, 0]),
    pole=st.sampled_from([-1, 1]),
    winding=st.sampled_from([-1, 1]),
    edge=st.sampled_from([0, 360]),
)
@settings(max_examples=300)
def test_an_outline_means_the_same_wherever_the_map_is_cut(
    tmp_path_factory, shape, seed, west, pole, winding, edge
):
    random = np.random.default_rng(seed)
    if shape == "blob":
        angles, radii = np.sort(random.uniform(0, 2 * np.pi, 8)), random.uniform(5, 30, 8)
        corners = whole = np.c_[west + 5 * np.round(radii * np.cos(angles) / 5), radii * np.sin(angles)]
    elif shape == "sector":
        lon = west + 10 * np.arange(random.integers(-15, 0), random.integers(1, 15))
        corners = whole = np.r_[np.c_[lon, random.uniform(60, 80, len(lon))], [[lon[-1], 90], [lon[0], 90]]]
    else:
        corners = np.c_[np.arange(0, 360, 30) + random.choice([0, 5]), random.uniform(60, 80, 12)]
        start = corners[0]
        whole = np.r_[corners, [[start[0] + 360, start[1]], [start[0] + 360, 90], [start[0], 90]]]
    assume(shapely.Polygon(whole).is_valid)
    lon = (corners[:, 0] - west) % 360
    given = np.c_[west + np.where(lon == 0, edge, lon), pole * corners[:, 1]][::winding]
    (path := tmp_path_factory.getbasetemp() / "cut.geojson").write_text(json.dumps(polygon(given.tolist())))
    right = wrapped(shapely.Polygon(whole * [1, pole]))
    assert (read_outlines(path)["cut"] ^ right).area < 1e-3


def test_a_ring_with_corners_on_both_sides_of_the_dateline_is_not_a_belt(read):
    lons = [170, 180, -180, -170]
    corners = [[lon, -5] for lon in lons] + [[lon, 5] for lon in lons[::-1]]
    assert read(polygon(corners))["mine"].equals(box(-5, 5, 170, -170))


def write_shapefile(path, rings, crs=None, encoding="utf-8"):
    with shapefile.Writer(path, encoding=encoding) as writer:
        writer.field("ABBREV", "C")
        writer.field("NAME", "C")
        for name, corners in rings.items():
            writer.poly([corners])
            writer.record(name[:3], name)
    path.with_suffix(".cpg").write_text(encoding)
    if crs:
        path.with_suffix(".prj").write_text(pyproj.CRS(crs).to_wkt("WKT1_ESRI"))


@pytest.mark.parametrize("encoding", ["utf-8", "1252"])
def test_a_shapefile_reads_whole_or_zipped(tmp_path, encoding):
    rings = {"Niño": ring(160, -150)[::-1], "Sahel": ring(-15, 30, 10, 20)[::-1]}
    write_shapefile(tmp_path / "shapes" / "a.b.shp", rings, "EPSG:4326", encoding)
    zipped = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "shapes")
    for path in (tmp_path / "shapes" / "a.b.shp", zipped):
        outlines = read_outlines(path)
        assert outlines["Niño"].equals(box(-5, 5, 160, -150)) and outlines["Sahel"].equals(
            box(10, 20, -15, 30)
        )


def test_a_projected_square_round_the_pole_keeps_its_area(tmp_path):
    write_shapefile(tmp_path / "a.shp", {"Arctic": ring(-1e6, 1e6, -1e6, 1e6)[::-1]}, "EPSG:6931")
    assert outline_area(read_outlines(tmp_path / "a.shp")["Arctic"]) == pytest.approx(4e12, rel=0.01)


@pytest.mark.parametrize(
    ("part", "message"), [("dbf", "needs a.dbf"), ("shp", "not a whole"), ("prj", "WGS 84")]
)
def test_a_broken_shapefile_is_refused(tmp_path, part, message):
    write_shapefile(path := tmp_path / "a.shp", {"a": ring(-1e6, 1e6, -1e6, 1e6)[::-1]}, "EPSG:6931")
    path.write_bytes(path.read_bytes()[:130]) if part == "shp" else path.with_suffix(f".{part}").unlink()
    with pytest.raises(InputError, match=message):
        read_outlines(path)
