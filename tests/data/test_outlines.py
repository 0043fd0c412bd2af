import json

import pytest

from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.regions import box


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
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"mine.geojson.*{cause}"):
        read(content)


def test_a_box_that_stops_just_short_of_the_maps_edges_is_a_belt(read):
    assert read(polygon(ring(-179.9, 179.9)))["mine"].area == pytest.approx(3598)
