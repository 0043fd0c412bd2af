import json

import numpy as np
import pytest
import xarray as xr

from climsignal.data.preparing import without_global_mean
from climsignal.indicator.indicator import Indicator
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.files import write_glens_like
from climsignal.synthetic.scenarios import synthetic_forcing
from climsignal.workflows.indicator import fit_and_report


@pytest.fixture(autouse=True)
def small_reports(monkeypatch):
    monkeypatch.setattr("climsignal.indicator.analysis.NULL_NETWORKS", 2)
    monkeypatch.setattr("climsignal.report.page._FIGURE_DPI", 50)
    monkeypatch.setattr("climsignal.report.indicator.pages._MOST_FRAMES", 2)
    monkeypatch.setattr("climsignal.report.indicator.pages._COMPOSITES_SHOWN", 2)


def read(folder):
    return json.loads((folder / "metrics.json").read_text()), xr.load_dataset(folder / "results.nc")


def test_cmip5_is_dated_within_ten_years_and_the_model_dates_berkeley_earth(cli, shared_data, tmp_path):
    model, observed = tmp_path / "model", shared_data / "observed"
    fitted = cli(
        *("indicator", "fit", shared_data / "cmip5/tas_rcp85.nc", "--var", "tas", "--years", "1920:2099"),
        *("--folds", 4, "--split", "model", "--obs", observed / "gistemp_regions.nc"),
        *("--explain", 1997, "--out", model),
    )
    assert fitted.code == 0
    assert "Left out BNU-ESM_r1i1p1, which does not cover 1920–2099: it starts in 1950" in fitted.err
    metrics, results = read(model)
    errors = abs(results["predicted_year"] - results["year"])
    assert errors.sizes == {"simulation": 28, "time": 180}
    assert metrics["test_mae_years"] == pytest.approx(errors.mean().item())
    assert all(era["test_mae_years"] <= 1.05 * era["global_mean_mae_years"] for era in metrics["eras"])
    assert metrics["test_mae_years"] <= 9.8 < metrics["global_mean_mae_years"] < metrics["ridge_mae_years"]
    assert 0.85 <= metrics["interval90_coverage"] <= 0.95
    assert [0.8 <= era["interval90_coverage"] <= 0.97 for era in metrics["eras"]] == [True] * 3
    assert metrics["obs_correlation"] >= 0.93
    assert 0.75 <= metrics["obs_slope"] <= 1.25
    assert metrics["networks"] == 21
    assert 'type="range"' in (model / "report.html").read_text()

    applied = cli(
        *("indicator", "apply", model, observed / "BEST_regridded_annual_1979-2022.nc", "--explain", 2015),
        *("--regions", shared_data / "static/ar6_regions.geojson", "--out", tmp_path / "berkeley"),
    )
    assert applied.code == 0
    metrics, results = read(tmp_path / "berkeley")
    assert metrics["obs_correlation"] > 0.85
    assert results["case_lrp"].sum() == pytest.approx(1, abs=1e-3)
    assert "assumed, not found" in (tmp_path / "berkeley/report.html").read_text()


def test_raw_monthly_glens_files_need_no_preparation(cli, tmp_path):
    earth = SyntheticEarth(regular_grid(8, 12), cooling=None)
    files = write_glens_like(tmp_path, earth, (2079, 2079, 2079, 2030), (2079,), variables=["TSA", "pr"])
    fit = ("indicator", "fit", files.runs, "--var", "TSA,PRECT", "--season", "DJF", "--networks", 3)
    refused = cli(*fit, "--out", tmp_path / "model")
    assert (refused.code, "--scenario" in refused.err, (tmp_path / "model").exists()) == (2, True, False)
    assert cli(*fit, "--scenario", "control", "--out", tmp_path / "model").code == 0
    metrics, results = read(tmp_path / "model")
    assert results["field"].values.tolist() == ["TSA_DJF", "pr_DJF"]
    assert (metrics["held_out_runs"], metrics["test_mae_years"] < 7) == (3, True)

    feedback = sorted(files.runs.glob("*feedback*"))
    reference = ("--reference", files.runs / "*control*", "--period", "2011:2030")
    assert (
        cli("indicator", "apply", tmp_path / "model", *feedback, *reference, "--out", tmp_path / "sai").code
        == 0
    )
    assert read(tmp_path / "sai")[1]["predicted_year"][0, -10:].mean() < 2055


def test_a_lone_run_shows_no_skill(short_run, tmp_path):
    report = fit_and_report(
        Indicator(recipe="barnes2020", networks=2, epochs=50), short_run, tmp_path / "out"
    )
    metrics, results = read(tmp_path / "out")
    assert "skill is not measured" in report.finding
    assert (metrics["test_mae_years"], metrics["interval90_coverage"], metrics["synthetic"]) == (
        None,
        None,
        True,
    )
    assert not results["held_out"].any()
    assert np.isnan(results["detection_year"]).all()


@pytest.fixture
def short_run():
    earth = SyntheticEarth(regular_grid(6, 9))
    return earth.simulate(synthetic_forcing(), "high", (2000, 2059), variables=["tas"], annual=True).runs


@pytest.mark.parametrize(
    ("observed", "explain", "message"),
    [
        (slice(50, 55), (), "has only 5 years"),
        (slice(40), (2050,), "no map of 2050 to explain. Choose from 2000 to 2039"),
        (None, (1997,), "no map of 1997 to explain. Choose from 2000 to 2059"),
    ],
)
def test_what_would_fail_the_analysis_is_refused_before_training(
    short_run, monkeypatch, tmp_path, observed, explain, message
):
    monkeypatch.setattr("climsignal.indicator.trained.train", lambda *_: pytest.fail("It trained."))
    observations = [short_run.isel(time=observed)] if observed else []
    with pytest.raises(InputError, match=message):
        fit_and_report(Indicator(), short_run, tmp_path / "out", observations, explain=explain)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda run: run.rename(tas="TS"), "tas"),
        (lambda run: run.where(run["lat"] > 0), "lacks over a tenth"),
        (without_global_mean, "removed from the control"),
    ],
)
def test_a_bad_control_is_refused_before_training(short_run, monkeypatch, tmp_path, spoil, message):
    monkeypatch.setattr("climsignal.indicator.trained.train", lambda *_: pytest.fail("It trained."))
    with pytest.raises(InputError, match=message):
        fit_and_report(Indicator(), short_run, tmp_path / "out", control=spoil(short_run))


def test_absurd_years_are_refused(cli, tmp_path):
    done = cli("indicator", "fit", tmp_path / "any.nc", "--years", "1:999999999", "--out", tmp_path / "out")
    assert (done.code, "--years" in done.err) == (2, True)


def test_a_year_that_the_runs_lack_is_refused_before_their_maps_are_read(short_run, monkeypatch):
    indicator = Indicator(recipe="barnes2020", networks=1, epochs=1).fit(short_run)
    monkeypatch.setattr(
        "climsignal.indicator.inputs.layout.FeatureLayout.read", lambda *_: pytest.fail("It read.")
    )
    with pytest.raises(InputError, match="no map of 2090 to explain"):
        indicator.apply(short_run, explain=[2050, 2090])
