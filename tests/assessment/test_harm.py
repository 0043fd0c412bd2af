"""Verdicts, summaries and maps of people that must not hide harm."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import Emulator, InputError, assess
from climsignal.assessment.population import Population
from climsignal.data.assumptions import assuming
from climsignal.report.assessment import numbers, tables
from climsignal.report.assessment.story import assessment_report
from climsignal.sphere.cells import Cells, regular_grid

DROUGHT = {
    "variable": "pr",
    "index": "spi",
    "threshold": "absolute",
    "fails_above": None,
    "fails_below": -1.5,
}
COUNTED = {**DROUGHT, "period": [2045, 2059], "statistic": "count", "tolerated": 5}
LONG_BASE = {"base": [2015, 2044]}
NORTH = 0.25
"""The share of the globe north of 30°N."""


@pytest.fixture(scope="module")
def drying(planted):
    """North of 30°N, nine tenths of the rain is lost from 2045 on."""
    runs = planted(lambda member, year, month, lat, lon: 1 - 0.9 * (lat > 30) * (year > 2044), 2)
    noise = np.random.default_rng(0).gamma(9, 1 / 3, runs["tas"].shape)
    return runs.assign(pr=(runs["tas"] * noise).assign_attrs(units="mm/day")).drop_vars("tas")


def test_a_drought_index_is_tested_in_each_cell_and_regions_are_counted(study, drying):
    goals = [{**COUNTED, "tolerated": 3}, {**COUNTED, "each": "latitude"}]
    goals.append({**goals[1], "tolerated_regions": 2})
    results = assess(study({"files": "a"}, goals=goals, **LONG_BASE), {"a": drying})
    text, results = assessment_report(results).finding, results.isel(pathway=0)
    # All 15 years in the north, and elsewhere about the 7 % that an SPI of -1.5 stands for.
    assert results["effect"][0] == pytest.approx(15 * (NORTH + (1 - NORTH) * 0.07), abs=0.5)
    assert results["effect"].values[1:].tolist() == [2, 2]
    assert results["chance"].values.tolist() == [1, 1, 0]
    assert "g1. Regions that fail, of 6\n  p0: 2" in text


@pytest.mark.parametrize("case", ["dry July", "one wet July", "gap in the base", "gap in the period"])
@pytest.mark.parametrize("index", [{"step": "month", "scale": 1, "tolerated": 60}, {"scale": 12}])
def test_a_dry_month_or_a_missing_one_does_not_take_a_cell_out(study, drying, case, index):
    north, july, year = drying["lat"] > 30, drying["month"] == 7, drying["year"]
    where, value = {
        "dry July": (july, 0),
        "one wet July": (july & (year != 2020), 0),
        "gap in the base": (july & (year == 2020), np.nan),
        "gap in the period": (july & (year == 2059), np.nan),
    }[case]
    runs = drying.assign(pr=drying["pr"].where(~(north & where), value))
    goal = {**COUNTED, **index, "tolerated_share": 10} | ({} if "step" in index else {"tolerated": 9})
    results = assess(study({"files": "a"}, goals=[goal], **LONG_BASE), {"a": runs})
    np.testing.assert_allclose(results["statistic"], 100 * NORTH, atol=1e-3)


def test_a_sorted_warming_table_is_sampled_evenly_and_its_bracket_spans_it(study, earth, forcing):
    runs = earth.simulate(forcing, "high", (2015, 2089), 2, variables=["tas"], annual=True).runs
    model = Emulator(device="cpu", model="linear", driver="gmt", base=(2015, 2029)).fit(runs)
    years, warmings = np.arange(2015, 2060), np.linspace(0.5, 1.5, 301)
    ramp = (years - 2022) / 32.5
    table = pd.concat(
        pd.DataFrame({"scenario": "high", "member": f"m{at:03}", "year": years, "gmt": warming * ramp})
        for at, warming in enumerate(warmings)
    )
    keys = study({}, goals=[{"fails_above": 0.95}], members=60, base_warming=1.0)
    results = assess(keys, {"model": model, "forcing": table}).squeeze()
    assert results["chance"] == pytest.approx(0.55, abs=0.1)
    assert [results["effect_low"], results["effect_high"]] == pytest.approx([0.525, 1.475], abs=0.12)
    drawn = warmings[results["member_number"].values.astype(int)]
    assert np.corrcoef(drawn, results["margin"])[0, 1] > 0.9


@pytest.mark.parametrize(("members", "least_found"), [(20, 0.95), (3, 0)])
def test_a_planted_harm_is_found_or_called_unclear(study, planted, members, least_found):
    """One interannual standard deviation more warming north of 30°N, and none elsewhere."""

    def runs(seed, extra):
        shape = (members, 45, 1, 6, 8)
        noise = np.random.default_rng(seed).standard_normal(shape).repeat(12, 2).reshape(members, -1, 6, 8)
        noise = xr.DataArray(noise, dims=["simulation", "time", "lat", "lon"])
        return planted(
            lambda m, year, _, lat, lon: 280 + noise + (year > 2035) * (1 + extra * (lat > 30)), members
        )

    given = {"a": runs(0, 0), "b": runs(1, 1)}
    given["s"] = given["a"][["lat_bnds", "lon_bnds"]].assign(sftlf=1 + 0 * given["a"]["area"])
    results = assess(study({"files": "a"}, {"files": "b"}, static="s"), given)
    shares = results.sel(pathway="p1").squeeze()
    assert shares["harm_is_clear"][4:].mean() >= least_found and shares["harm_is_clear"][:4].mean() < 0.05
    assert shares["worse_off"] + shares["unclear_worse"] == pytest.approx(NORTH, abs=0.06)
    assert sum(
        shares[name] for name in ("better_off", "worse_off", "unclear", "unnoticeable")
    ) == pytest.approx(1)
    assert "Unclear" in tables.burden_table(results)


def test_the_summary_tells_every_pathway_and_each_chances_interval(study, planted):
    given = {"a": planted(lambda member, year, *_: 280 + 0.01 * member, 8)}
    text = assessment_report(assess(study(*[{"files": "a"}] * 7), given)).finding
    assert re.search(r"p6: .*, fails 0 % \(0–37\)", text) and "a chance of up to 37 %" in text


def test_agreement_is_given_for_the_result_and_for_the_difference(study, planted):
    def runs(*changes):
        change = xr.DataArray(list(changes), dims="simulation")
        labels = {"model": ("simulation", ["CESM2", "MIROC6"])}
        return planted(lambda member, year, *_: 280 + change * (year > 2035), 2).assign_coords(labels)

    results = assess(study({"files": "a"}, {"files": "b"}), {"a": runs(2, 2), "b": runs(1, 2.5)})
    row = tables.effect_table(results).iloc[1].str.replace("\N{NO-BREAK SPACE}", " ")
    assert row.iloc[[2, 4]].tolist() == ["100 %", "50 %"] and row.index[3] == "Minus the reference"


def test_a_level_passed_before_the_study_has_no_year_and_no_map(study, planted):
    runs = planted(lambda member, year, *_: 280 + 0.04 * (year - 2015))
    results = assess(study({"files": "a"}, levels=[1.5, 2.9], base_warming=2), {"a": runs})
    before, later = numbers.csv_tables(results)["warming_levels.csv"].to_dict("records")
    assert np.isnan(before["year_50"]) and (before["chance_already_passed"], before["already_passed_by"]) == (
        1,
        2024,
    )
    assert later["year_50"] in (2044, 2045) and later["chance_already_passed"] == 0
    assert results["level_change"].sel(level=1.5).isnull().all()


def test_the_error_of_observed_warming_is_in_the_intervals_but_not_in_a_difference(study, planted):
    runs = planted(lambda member, year, *_: 280 + (0.7 + 1e-4 * member) * (year > 2030), 30)
    goals = [{"threshold": "above_preindustrial", "fails_above": 2}, {}]
    results = assess(study({"files": "a"}, {"files": "a"}, goals=goals), {"a": runs}).isel(pathway=1)
    assert results["effect"][0] == pytest.approx(1.94, abs=0.01) and results["chance"][0] == 0
    assert (results["effect_high"] - results["effect"]).values == pytest.approx([0.196, 0], abs=0.01)
    assert results["chance_high"][0] > 0.9 > 0.15 > results["chance_high"][1]
    assert results["effect_difference_high"][0] < 0.01


@pytest.mark.parametrize(
    ("case", "expected", "assume"),
    [
        ("spi-dry-month", 17.68, []),
        ("spei-pet-units", -0.946, []),
        ("spei-pet-sign", -0.946, ["pev:positive=down"]),
        ("population-xy", 289.783, []),
        ("population-density-as-counts", 289.783, ["Band1:units=km-2"]),
    ],
)
def test_recorded_cases_give_their_right_values(shared_data, case, expected, assume):
    path = shared_data / "cases" / case / "study.toml"
    with assuming(assume):
        assert assess(path)["statistic"].item() == pytest.approx(expected, abs=0.006)
    if assume:
        with pytest.raises(InputError, match="assum"):
            assess(path)


@pytest.fixture(scope="module")
def felt(study, planted):
    """The temperature that a map's people meet: 290 K north of 30°N, and 280 K elsewhere."""
    runs = planted(lambda member, year, month, lat, lon: 280 + 10 * (lat > 30), 1)

    def find(people, **keys):
        goal = {"threshold": "absolute", "fails_above": 285, "weights": "people", **keys}
        return assess(study({"files": "a"}, goals=[goal], population="p"), {"a": runs, "p": people})

    return find


@pytest.fixture
def people():
    counts = xr.zeros_like(regular_grid(18, 36)["area"]).reset_coords(drop=True).rename("population")
    counts.loc[45, 15], counts.loc[5, 15] = 1e6, 3e6
    return counts.assign_attrs(units="people")


@pytest.mark.parametrize("fill", [9.96921e36, 1e20, -9999, np.nan])
def test_fill_values_are_not_people(felt, people, fill):
    filled = people.where((people["lon"] != 195) | (people["lat"] < 40), fill)
    assert felt(filled)["statistic"].item() == pytest.approx(282.5)


@pytest.mark.parametrize("fill", [4294967295, 99999999])
def test_what_may_be_a_fill_value_is_refused(felt, people, fill):
    with pytest.raises(InputError, match=r"looks like a fill value.*_FillValue"):
        felt(people.where(people["lon"] != 195, fill))


@pytest.mark.parametrize("cut", [True, False])
def test_a_map_of_africa_is_not_the_globe(felt, people, cut):
    africa = people.where((abs(people["lat"]) < 40) & (people["lon"] < 60), drop=cut)
    label = felt(africa)["effect_label"].item()
    assert "over the globe" not in label and "over the map of people alone (2" in label
    assert felt(africa, region={"south": 0, "north": 10, "west": 10, "east": 20})["statistic"].item() == 280
    assert felt(africa, weights="area")["people_affected"].isnull().all()
    assert felt(africa, each="country")["place_name"].size < 10


def test_countries_and_monsoons_need_no_file(study, planted):
    runs = planted(lambda member, year, month, lat, lon: 280 + 10 * (lat > 30), 1, grid=(18, 36))
    level = {"threshold": "absolute", "fails_above": 289}
    goals = [{**level, "region": name} for name in ("norway", "IDN", "the Sahel")] + [
        {**level, "each": "country"}
    ]
    results = assess(study({"files": "a"}, goals=goals), {"a": runs}).isel(pathway=0)
    np.testing.assert_allclose(results["statistic"][0, :3], [290, 280, 280], atol=1e-3)
    assert "land in 10°N to 20°N, 20°W to 40°E" in results["goal_description"][2].item()
    chances = dict(zip(results["place_name"].values, results["place_chance"].values, strict=True))
    assert (len(chances), chances["Poland"], chances["Kenya"]) == (177, 1, 0)


def test_a_goal_that_tolerates_all_of_its_regions_is_refused(study, drying):
    goal = {**COUNTED, "each": "latitude", "tolerated_regions": 6}
    with pytest.raises(InputError, match="cannot fail, as it has 6 regions"):
        assess(study({"files": "a"}, goals=[goal], **LONG_BASE), {"a": drying})


@pytest.mark.parametrize("fill", [9999, 65535, 999999])
def test_a_fill_value_that_cities_outnumber_is_refused(fill):
    people = np.full((18, 36), float(fill))
    people[8:14, :12] = np.random.default_rng(0).gamma(2, 1e7, (6, 12))
    grid = {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(5.0, 360, 10)}
    with pytest.raises(InputError, match=f"_FillValue={fill}"):
        Population.on(Cells(regular_grid(6, 8)), xr.DataArray(people, grid, attrs={"units": "people"}))
