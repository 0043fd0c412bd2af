"""What a report says must be what its numbers support."""

import re

import numpy as np
import pytest
import xarray as xr

from climsignal.data.reading import open_ensemble
from climsignal.indicator.indicator import Indicator
from climsignal.indicator.validation.scores import fit_metrics
from climsignal.report.indicator import pages, panels, wording
from climsignal.runtime.notices import collect_notices


def finding(results):
    return pages.apply_report(results).finding


def fit_finding(results):
    answer, cautions = wording.fit_finding(results, fit_metrics(results))
    return " ".join([answer, *cautions])


@pytest.fixture(scope="module")
def early(simulate):
    """Trained on one model, to 2030."""
    return Indicator(networks=4).fit(simulate((1940, 2030), members=4))


def test_a_date_that_levels_off_is_said_to_be_open(early, simulate):
    results = early.apply(simulate((1951, 2045), members=[9]))
    years, later = results["year"].values, results["may_be_later"].values[0]
    assert (later | results["out_of_range"].values[0])[years > 2030].all()
    assert later[(years > 2025) & (years <= 2035)].all()
    assert not later[years < 2005].any()
    assert " or later" in finding(results).split("Its map of 2045 is dated")[1].split(")")[0]
    assert "true years 1951–2030" in finding(results)


def test_intervals_from_one_model_are_widened_for_another(shared_data):
    runs = open_ensemble(shared_data / "cmip6/tas_countries_members.nc").load()
    runs = runs.isel(simulation=(runs["scenario"] == "ssp245").values)
    own = (runs["model"] == "MIROC6").values
    fitted, others = Indicator(networks=5).fit(runs.isel(simulation=own)), runs.isel(simulation=~own)
    with collect_notices() as notices:
        dated = fitted.apply(others)
    relabelled = others.assign_coords(
        model=("simulation", ["MIROC6"] * 31), member=("simulation", others["simulation"].values)
    )
    assert coverage(fitted.predict(relabelled)) < 0.85 < coverage(dated) < 0.97
    assert any("members of one model" in notice for notice in notices)


def coverage(dated):
    return ((dated["earliest_year"] <= dated["year"]) & (dated["year"] <= dated["latest_year"])).mean().item()


def test_the_headline_says_where_a_baseline_wins(results):
    assert "does better" not in fit_finding(results.assign(**baselines(results, 50)))
    late = results.assign(**baselines(results, xr.where(results["year"] < 2040, 50, 0)))
    assert "In 2040–2099 the global mean alone does better: 0.0" in fit_finding(late)


def baselines(results, error):
    dates = 0 * results["predicted_year"] + results["year"]
    return {"global_mean_year": dates + error, "ridge_year": dates + 50}


def test_a_detection_year_comes_with_its_reference_and_the_side_of_the_test(indicator, observed):
    assert re.search(
        r"Relative to 1961–1990, change is detected from 1991, the first year tested \(one-sided",
        finding(indicator.apply(observed)),
    )


def test_an_assumed_offset_is_in_the_finding(indicator, observed):
    assert "assumed" not in finding(indicator.apply(observed))
    assert "assumed, not found" in finding(indicator.apply(observed.isel(time=slice(-40, None))))


def test_networks_without_skill_say_so(results, simulate, monkeypatch, brief):
    monkeypatch.setattr("climsignal.indicator.analysis.NULL_NETWORKS", 1)
    runs = simulate((1951, 2030), members=2, scenario="unforced", cooling=None)
    unforced = Indicator(networks=2).fit(runs).analyse()
    assert fit_metrics(unforced)["middle_year_mae_years"] == 20
    assert "no forced change" in fit_finding(unforced)
    assert unforced["signal_over_range"].isnull().all()
    forced = fit_finding(results)
    assert "no forced change" not in forced
    assert "year in the scenario high" in forced


def test_a_thin_composite_is_marked_and_dotted_throughout(results):
    field = results.sel(field="tas")
    years = field["composite_year"].values[[field["composite_count"].values.argmax()]]
    thin = field.assign(composite_count=np.minimum(field["composite_count"], 4))
    assert not panels.signed_panels(field, years)[0].stipple.all()
    for panel in (*panels.relevance_panels(thin, years), *panels.signed_panels(thin, years)):
        assert "only 4 maps" in panel.title
        assert panel.stipple.all()
