"""Goals over many regions, by people, and on data that cannot resolve their region."""

import json

import numpy as np
import pytest
import shapely
import xarray as xr

from climsignal import InputError, assess
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import regular_grid

LEVEL = {"threshold": "absolute", "fails_above": 285}


def write_boxes(path, **boxes):
    features = [
        {"properties": {"name": name}, "geometry": shapely.geometry.mapping(shapely.box(*edges))}
        for name, edges in boxes.items()
    ]
    path.write_text(json.dumps({"features": features}))
    return str(path)


@pytest.fixture(scope="module")
def runs(planted):
    """290 K north of 30°N and 280 K elsewhere, in cells of 30° by 45°."""
    return planted(lambda member, year, month, lat, lon: 280 + 10 * (lat > 30))


@pytest.fixture(scope="module")
def people():
    """On a 5° grid from the north, as such files often are: 300 at 42.5°N 12.5°E, and 100 at 2.5°N."""
    axes = {"latitude": np.arange(87.5, -90, -5), "longitude": np.arange(-177.5, 180, 5)}
    counts = xr.DataArray(np.zeros((36, 72)), axes, name="pop", attrs={"units": "people"})
    counts.loc[42.5, 12.5], counts.loc[2.5, 12.5], counts.loc[-87.5, 2.5] = 300, 100, -9999
    return counts.to_dataset()


def test_each_region_has_its_own_verdict_and_people_weigh_where_they_live(study, runs, people, tmp_path):
    file = write_boxes(
        tmp_path / "r.geojson", Both=(0, 0, 45, 60), South=(0, 0, 45, 30), Empty=(90, 0, 135, 30)
    )
    goals = [
        {**LEVEL, "each": file},
        {**LEVEL, "each": file, "weights": "people"},
        {**LEVEL, "each": [-90, 30, 90]},
    ]
    goals += [{**goal, "tolerated_share": 50} for goal in goals[:2]]
    with collect_notices() as notices:
        results = assess(study({"files": "a"}, goals=goals, population="p"), {"a": runs, "p": people}).isel(
            pathway=0
        )
    chances = dict(
        zip(
            zip(results["place_goal"].values, results["place_name"].values, strict=True),
            results["place_chance"].values,
            strict=True,
        )
    )
    assert [chances["g0", name] for name in ("Both", "South", "Empty")] == [0, 0, 0]
    assert (chances["g1", "Both"], chances["g1", "South"]) == (1, 0) and ("g1", "Empty") not in chances
    assert (chances["g2", "90°S to 30°N"], chances["g2", "30°N to 90°N"]) == (0, 1)
    assert any("Empty" in notice for notice in notices)
    north = (np.sin(np.pi / 3) - 0.5) / (np.sin(np.pi / 3) + 0.5)
    assert results["effect"].values.tolist() == [0, 1, 1, 0, 1]
    assert results["chance"].values.tolist() == [0, 1, 1, 0, 1]
    both = results["place_effect"][results["place_name"] == "Both"].values
    np.testing.assert_allclose(both[2:], [100 * (np.sin(np.pi / 3) - 0.5) / np.sin(np.pi / 3), 75], atol=1e-3)
    np.testing.assert_allclose(results["area_affected"][[0, 2]], [north, 0.25], atol=1e-6)
    np.testing.assert_allclose(results["people_affected"][:3], 0.75, atol=1e-6)


def test_a_density_is_multiplied_by_area(study, runs):
    """Three times as dense north of 30°N, which is a quarter of the globe, so half of the people."""
    grid = regular_grid(18, 36)
    density = (xr.ones_like(grid["area"]) + 2 * (grid["lat"] > 30)).reset_coords(drop=True)
    given = {"a": runs, "p": density.rename("population").assign_attrs(units="km-2")}
    results = assess(study({"files": "a"}, goals=[{**LEVEL, "weights": "people"}], population="p"), given)
    np.testing.assert_allclose(results["statistic"], 285, atol=1e-3)


def test_an_outline_far_smaller_than_a_cell_is_named_for_what_was_averaged(study, runs, tmp_path):
    file = write_boxes(tmp_path / "r.geojson", Luxembourg=(5.7, 49.4, 6.5, 50.2), Large=(0, 0, 80, 55))
    goals = [{"region": "Luxembourg"}, {"region": "Large"}, {"each": "region"}]
    with collect_notices() as notices:
        results = assess(study({"files": "a"}, goals=goals, regions=file), {"a": runs})
    cell = "the one grid cell (30°N to 60°N, 0° to 45°E) around Luxembourg"
    assert cell in results["goal_description"][0].item() and cell in results["effect_label"][0].item()
    assert "over Large is" in results["goal_description"][1].item()
    assert results["place_averaged"].values.tolist() == [cell, "Large"]
    assert len(notices) == 1 and "Luxembourg is only 0.044 %" in notices[0]


@pytest.mark.parametrize(
    ("grid", "goal", "message"),
    [
        ((6, 1), {"region": "Chad"}, "zonal means, which cannot resolve Chad.*fetch arise"),
        ((6, 1), {"region": {"south": 10, "north": 20, "west": -20, "east": 40}}, "zonal means"),
        ((6, 1), {"region": "land"}, "cannot resolve land alone"),
        ((6, 1), {"each": "region"}, "cannot resolve each region"),
        ((6, 1), {"weights": "people"}, "what people experience"),
        ((1, 1), {"region": {"south": 0}}, "one global mean"),
    ],
)
def test_what_the_data_cannot_resolve_is_refused(study, planted, people, tmp_path, grid, goal, message):
    tables = study(
        {"files": "a"},
        goals=[goal],
        population="p",
        regions=write_boxes(tmp_path / "r.json", Chad=(14, 8, 24, 23)),
    )
    with pytest.raises(InputError, match=message):
        assess(tables, {"a": planted(lambda *_: 280, grid=grid), "p": people})


def test_risk_maps_find_a_planted_difference_and_little_else(study, planted):
    def noisy(seed, shift):
        noise = xr.DataArray(
            np.random.default_rng(seed).standard_normal((40, 6, 8)), dims=["simulation", "lat", "lon"]
        )
        return planted(
            lambda member, year, month, lat, lon: 280 + noise + shift * (lat > 30), 40, (2015, 2016)
        )

    goal = {"threshold": "absolute", "fails_above": 280, "period": [2016, 2016]}
    tables = study({"files": "a"}, {"files": "b"}, goals=[goal], years=[2015, 2016], base=[2015, 2015])
    given = {"a": noisy(0, 0), "b": noisy(1, 3)}
    results = assess(tables, given).sel(pathway="p1", goal="g0")
    counted = {
        name: (runs["tas"].isel(time=0) > 280).mean("simulation").values for name, runs in given.items()
    }
    np.testing.assert_allclose(results["cell_chance"], counted["b"], atol=1e-6)
    np.testing.assert_allclose(results["cell_risk_ratio"], counted["b"] / counted["a"], rtol=1e-5)
    assert results["cell_risk_is_clear"][4:].all() and results["cell_risk_is_clear"][:4].sum() <= 1
