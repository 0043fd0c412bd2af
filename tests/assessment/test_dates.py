import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import Indicator, InputError, assess
from climsignal.report.assessment.story import assessment_report


@pytest.fixture(scope="module")
def history(earth, forcing):
    return earth.simulate(forcing, "high", (1960, 2099), 6, variables=["tas"]).runs


@pytest.fixture(scope="module")
def indicator(history):
    return Indicator(networks=4, device="cpu").fit(history)


@pytest.fixture(scope="module")
def dated(study, earth, forcing, indicator):
    renamed = forcing[forcing["scenario"] == "high"].assign(scenario="other weather")
    pathways = [{}, {"controller": {"start": 2030}}, {"scenario": "other weather"}]
    tables = study(*pathways, years=[2015, 2079], members=120, indicator="indicator")
    return assess(tables, {"model": earth, "forcing": pd.concat([forcing, renamed]), "indicator": indicator})


def test_the_reference_looks_its_age_and_a_held_climate_like_its_base(dated):
    assert dated["looks_like"].sel(quantile=0.5).values == pytest.approx([2069.5, 2022, 2069.5], abs=5)


def test_injection_is_told_apart_soon_and_other_weather_seldom(dated):
    assert 2032 <= dated["detection_year"].sel(pathway="p1", quantile=0.5) <= 2045
    assert dated["detected"].sel(pathway="p1", year=2079) == 1
    assert dated["detected"].sel(pathway="p2", year=2079) < 0.12
    assert dated["detection_year"].sel(pathway="p2", quantile=0.5) == np.inf


def test_the_regions_add_up_to_the_gap_in_dates(dated):
    year = dated["detection_year"].sel(pathway="p1", quantile=0.5).item()
    dates = dated["date"].sel(quantile=0.5, year=slice(year, year + 9)).mean("year")
    assert dated["date_shift"].sel(pathway="p1").sum() == pytest.approx((dates[1] - dates[0]).item(), rel=0.2)


def test_the_report_tells_the_dates(dated):
    report = assessment_report(dated)
    assert f"like the year {dated['looks_like'][1, 2].item():.0f} of the scenario “high”" in " ".join(
        block.text for block in report.blocks
    )
    assert any("from the reference is never detected" in block.text for block in report.blocks)
    assert {"dates", "telling-regions", "look-alike"} <= {block.name for block in report.blocks}


def test_a_planted_cooling_in_late_runs_is_found_where_it_is(study, history):
    seasonal = Indicator(seasons=["DJF", "JJA"], networks=4, device="cpu").fit(history)
    arctic = (history["lat"] > 67) * (history["year"] >= 2040)
    cooled = history.assign(tas=(history["tas"] - 8 * arctic).assign_attrs(units="K"))
    given = {"a": history.isel(simulation=[0, 1, 2]), "indicator": seasonal}
    given["b"] = cooled.isel(simulation=[3, 4, 5], time=history["year"].values >= 2035)
    results = assess(study({"files": "a"}, {"files": "b"}, indicator="indicator"), given).sel(pathway="p1")
    assert 2040 <= results["detection_year"].sel(quantile=0.5) <= 2044
    assert results["date_shift"].idxmin() == "Arctic"
    left = results["dated_unexplained"].mean(["dated_field", "dated_lon"])
    assert left[-1] < -5
    assert abs(left[:-1]).max() < 2


def test_each_model_is_measured_from_its_own_climate(study, history, indicator):
    runs = history.isel(simulation=[0, 1, 2]).assign_coords(model=("simulation", ["A", "B", "C"]))
    biased = runs.assign(
        tas=(runs["tas"] + xr.DataArray([-3, 0, 4], dims="simulation")).assign_attrs(units="K")
    )
    tables = study({"files": "a"}, {"files": "b"}, indicator="indicator")
    plain, mixed = (
        assess(tables, {"a": r.isel(simulation=[0, 1]), "b": r, "indicator": indicator})
        for r in (runs, biased)
    )
    np.testing.assert_allclose(mixed["date"], plain["date"], atol=0.1)
    np.testing.assert_allclose(mixed["date"][1], mixed["date"][0], atol=0.1)


def test_a_base_that_the_indicator_does_not_know_is_refused(study, earth, forcing, indicator):
    tables = study({}, years=[1900, 2059], base=[1900, 1929], indicator="indicator")
    with pytest.raises(InputError, match="indicator: It was trained on 1960–2099"):
        assess(tables, {"model": earth, "forcing": forcing, "indicator": indicator})
