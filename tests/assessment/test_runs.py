"""Studies of runs with planted values, whose answers are known in closed form."""

import json

import numpy as np
import pytest
import xarray as xr

from climsignal import Assessment, InputError, assess
from climsignal.runtime.notices import collect_notices


def warming(member, year, month, lat, lon):
    return 280 + (0.02 + 0.01 * member) * (year - 2015)


def steady(member, year, month, lat, lon):
    return 280 + 0.01 * member


def test_members_are_counted_and_compared(study, planted):
    given = {"a": planted(warming, 4), "b": planted(steady, 5)}
    results = assess(study({"files": "a"}, {"files": "b"}, goals=[{"fails_above": 1.1}]), given).sel(
        goal="g0"
    )
    np.testing.assert_allclose(
        results["margin"][0, :4], 32.5 * np.array([0.02, 0.03, 0.04, 0.05]) - 1.1, atol=1e-4
    )
    assert results["failures"].values.tolist() == [2, 0]
    assert results["judged"].values.tolist() == [4, 5]
    assert results["chance_high"][1] == pytest.approx(1 - 0.025 ** (1 / 5))
    assert results["risk_ratio"][1] == 0
    assert results["warming"].values == pytest.approx([0.035 * 27.5, 0], abs=1e-4)


def test_regions_and_seasons_weigh_area_and_days(study, planted, tmp_path):
    ring = [[-45, 30], [0, 30], [0, 60], [-45, 60], [-45, 30]]
    feature = {"properties": {"name": "Patch"}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    (tmp_path / "regions.geojson").write_text(json.dumps({"features": [feature]}))
    runs = planted(
        lambda member, year, month, lat, lon: (
            280 + 8 * (lat > 30) + 4 * (lon > 315) + (month == 12) * (year - 2000)
        )
    )
    level = {"threshold": "absolute", "fails_above": 300, "period": [2050, 2050]}
    goals = [
        {**level, "season": "JJA"},
        {**level, "season": "jul", "region": {"south": 0, "west": -45, "east": 45}},
        {**level, "season": "JJA", "region": "patch"},
        {**level, "season": "DJF", "region": "patch"},
    ]
    results = assess(
        study({"files": "a"}, goals=goals, regions=str(tmp_path / "regions.geojson")), {"a": runs}
    )
    np.testing.assert_allclose(results["statistic"][0, 0], [282.5, 286, 292, 292 + 49 * 31 / 90], atol=1e-3)


def test_land_comes_from_the_static_file_and_masked_cells_are_left_out(study, planted):
    runs = planted(lambda member, year, month, lat, lon: (280 + 10 * (lon > 180)).where(lon > 90))
    static = runs[["lat_bnds", "lon_bnds"]].assign(sftlf=(runs["lon"] > 180) + 0 * runs["area"])
    goals = [{"threshold": "absolute", "fails_above": 300, "region": r} for r in ("land", "sea", "global")]
    results = assess(study({"files": "a"}, goals=goals, static="s"), {"a": runs, "s": static})
    np.testing.assert_allclose(results["statistic"][0, 0], [290, 280, 280 + 10 * 4 / 6], atol=1e-3)


def test_late_starters_are_measured_from_their_parents_and_short_runs_are_not_judged(study, planted):
    control = planted(
        lambda member, year, *_: (280.0 + member + 0 * year).where((member < 2) | (year < 2031)),
        3,
        scenario="control",
    )
    feedback = planted(lambda *_: 285, 3, (2020, 2059), "feedback").isel(simulation=[2, 0, 1])
    runs = xr.concat([control, feedback], "simulation", join="outer", coords="minimal", compat="override")
    runs = runs.assign_coords(year=control["year"], month=control["month"])
    pathways = [{"files": "runs", "scenario": name} for name in ("control", "feedback")]
    with collect_notices() as notices:
        results = assess(study(*pathways), {"runs": runs}).sel(goal="g0")
    np.testing.assert_allclose(results["threshold"][1], [283, 281, 282], atol=1e-3)
    assert results["judged"].values.tolist() == [2, 3]
    assert any("measured from a run of the reference" in notice for notice in notices)
    assert any('2 of the 3 runs of "p0"' in notice for notice in notices)


def test_better_off_means_nearer_to_the_base_on_either_side(study, planted):
    def changed(north, south, seed):
        noise = xr.DataArray(
            np.random.default_rng(seed).normal(0, 0.01, (6, 6, 8)), dims=["simulation", "lat", "lon"]
        )
        return planted(
            lambda member, year, month, lat, lon: (
                280 + (year > 2030) * (noise + xr.where(lat > 30, north, xr.where(lat < 0, south, 1)))
            ),
            6,
        )

    given = {"a": changed(1, 1, 0), "b": changed(-2, -0.5, 1)}
    given["s"] = given["a"][["lat_bnds", "lon_bnds"]].assign(sftlf=1 + 0 * given["a"]["area"])
    results = assess(study({"files": "a"}, {"files": "b"}, static="s"), given).sel(
        pathway="p1", field="annual temperature"
    )
    np.testing.assert_allclose(results["harm"].mean("lon"), [-0.5, -0.5, -0.5, 0, 1, 1], atol=0.01)
    assert (results["better_off"].item(), results["worse_off"].item()) == pytest.approx(
        (0.5, 0.25), abs=0.035
    )


def test_runs_on_another_grid_are_averaged_onto_the_references(study, planted):
    """Of the four fine cells in the coarse one of 30–60°N and 0–45°E, the north-eastern is 8 K warmer."""
    fine = planted(
        lambda m, y, _, lat, lon: 280 + 8 * (abs(lat - 52.5) + abs(lon - 33.75) < 1), grid=(12, 16)
    )
    boxes = [{"south": 30, "north": 60, "west": west, "east": west + 45} for west in (0, 45)]
    goals = [{"threshold": "absolute", "fails_above": 300, "region": box} for box in boxes]
    results = assess(study({"files": "a"}, {"files": "b"}, goals=goals), {"a": planted(steady), "b": fine})
    south, middle, north = np.sin(np.radians([30, 45, 60]))
    expected = [280 + 8 * (north - middle) / (north - south) / 2, 280]
    np.testing.assert_allclose(results["statistic"][1, 0], expected, atol=1e-3)


def test_a_stop_in_real_runs_gives_its_warming_rate(study, planted):
    given = {
        "a": planted(warming, 1),
        "b": planted(lambda member, year, *_: 280 + 0.1 * (year - 2044).clip(min=0)),
    }
    results = assess(study({"files": "a"}, {"files": "b", "start": 2030, "stop": 2045}), given).sel(
        pathway="p1"
    )
    np.testing.assert_allclose(results["rate_after_stop"], 1, atol=1e-3)
    np.testing.assert_allclose(results["reference_rate_after_stop"], 0.2, atol=1e-3)


def test_a_running_trend_is_drawn_beside_its_threshold(study, planted):
    runs = planted(lambda member, year, *_: 280 + 0.01 * (year - 2015) ** 2)
    goal = {"statistic": "trend", "window": 5, "threshold": "absolute", "fails_above": 3}
    results = assess(study({"files": "a"}, goals=[goal]), {"a": runs}).squeeze()
    assert results["series"].sel(quantile=0.5, year=2040) == pytest.approx(5, abs=1e-3)
    assert results["series_threshold"].sel(side="above") == 3


def notices_of(tables, given):
    with collect_notices() as notices:
        return assess(tables, given), " ".join(notices)


def test_pathways_are_compared_over_one_area_and_a_part_is_not_called_the_globe(study, planted):
    whole = planted(lambda member, year, month, lat, lon: 280 + 10 * (lat > 30))
    north, level = whole.sel(lat=slice(30, 90)), {"threshold": "absolute", "fails_above": 285}
    for given in ({"a": whole, "b": north}, {"a": north, "b": north}):
        results, notices = notices_of(study({"files": "a"}, {"files": "b"}, goals=[level]), given)
        np.testing.assert_allclose(results["statistic"], 290, atol=1e-3)
        assert "Only 25% of that region has values" in results["goal_description"].item()
        assert "25% of the globe" in notices


def test_a_box_over_regional_means_names_the_regions_and_unlike_models_are_pointed_out(study, shared_data):
    pathways = [{"files": str(shared_data / "cmip5" / f"tas_{name}.nc")} for name in ("rcp85", "rcp26")]
    goals = [{"region": {"south": 35, "north": 42, "west": 0, "east": 30}}, {"region": "MED"}, {}]
    results, notices = notices_of(study(*pathways, goals=goals), {})
    np.testing.assert_array_equal(results["margin"].sel(goal="g0"), results["margin"].sel(goal="g1"))
    assert "0° to 30°E is MED" in notices and "Only one side has ACCESS1-0" in notices
    assert "is judged on the" not in notices


def test_likely_slips_in_a_threshold_or_a_base_are_pointed_out(study, planted):
    runs = planted(steady)
    runs["pr"] = (runs["tas"] / 140).assign_attrs(units="mm/day")
    rain = {"variable": "pr", "fails_above": None}
    slips = [
        {**rain, "threshold": "percent_change", "fails_below": 5},
        {**rain, "threshold": "absolute", "fails_below": 50},
    ]
    given = {"a": runs, "b": runs.assign(tas=(runs["tas"] - 0.5).assign_attrs(units="K"))}
    _, notices = notices_of(study({"files": "a"}, {"files": "b"}, goals=slips), given)
    assert "write fails_below = -5" in notices and "mm a month" in notices
    assert '"p1" is already 0.5 K cooler' in notices
    meant = [{**slips[0], "fails_below": -5}, {**slips[1], "fails_below": 1.7}]
    assert not notices_of(study({"files": "a"}, {"files": "a"}, goals=meant), given)[1]


def test_one_run_does_not_show_that_nobody_is_better_off(study, planted):
    given = {"a": planted(warming), "b": planted(steady, 1), "c": planted(steady)}
    results = assess(study(*({"files": name} for name in given)), given)
    np.testing.assert_allclose(results["better_off"][1:, 0], [np.nan, 1])


@pytest.mark.parametrize(
    ("pathway", "goal", "message"),
    [
        (
            {},
            {"variable": "tass"},
            r'\[\[goal\]\] 1 \("g0"\), variable: "p0" has no variable tass. Did you mean tas\?',
        ),
        ({}, {"region": {"south": 70}}, r'\("g0"\), region: "p0" has no value of tas over 70°N to 90°N'),
        ({}, {"region": "Atlantis"}, 'Sahel.*add regions = "FILE.geojson"'),
        ({}, {"period": [2050, 2069]}, r'No run of "p0" has annual temperature for all of 2050–2069'),
        ({}, {"threshold": "absolute", "fails_above": 30}, "never near 30.*Add 273.15"),
        ({}, {"variable": "pr", "threshold": "absolute", "fails_above": 3e-5}, "Multiply .* by 86400"),
        ({"scenario": "other"}, {}, r"\[\[pathway\]\] 1 .*no scenario other. Choose from: planted"),
        ({}, {}, "compare .*No run of .* 2050–2069"),
        ({"start": 2050, "stop": 2040}, {}, r'\("p0"\): stop must come after start'),
        ({"start": 2020}, {}, "starts in 2020, within a base period"),
    ],
)
def test_mistakes_are_refused_with_place_and_remedy(study, planted, monkeypatch, pathway, goal, message):
    monkeypatch.delattr("climsignal.assessment.assessing.draw_all")
    runs = planted(lambda member, year, month, lat, lon: (280 + 0 * lat).where(lat < 60))
    runs["pr"] = (runs["tas"] / 100).assign_attrs(units="mm/day")
    with pytest.raises(InputError, match=message):
        assess(study({"files": "a", **pathway}, goals=[goal], years=[2015, 2069]), {"a": runs})


def test_a_study_in_python_takes_paths_and_several_objects(planted, tmp_path):
    runs = planted(warming)
    runs.to_netcdf(tmp_path / "runs.nc")
    goal = {"name": "G", "variable": "tas", "period": [2030, 2039], "threshold": "change", "fails_above": 1}

    def effect(given=None, **source):
        tables = {"years": [2015, 2039], "base": [2015, 2024], "reference": "A", "goal": [goal]}
        return assess(tables | {"pathway": [{"name": "A", **source}]}, given)["effect"].item()

    halves = {"one": runs.isel(simulation=[0]), "rest": runs.isel(simulation=slice(1, None))}
    assert effect(halves, files=["one", "rest"]) == pytest.approx(effect(files=tmp_path / "runs.nc"))
    with pytest.raises(InputError, match="pass the Dataset as given="):
        effect(emulator=runs, scenario="high")
    with pytest.raises(InputError, match="Name it as files"):
        effect(halves, emulator="one", scenario="high")


def test_a_study_says_what_it_holds_before_it_runs(study, planted):
    text = repr(Assessment(study({"files": "runs"}), {"runs": planted(warming)}))
    assert "pathways: p0" in text and "members: 3, on 48 cells" in text
