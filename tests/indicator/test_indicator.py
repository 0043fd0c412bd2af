import json
import pickle

import numpy as np
import pytest
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.data.reading import open_ensemble
from climsignal.indicator.extraction.extract import extract
from climsignal.indicator.indicator import Indicator
from climsignal.indicator.validation.scores import fit_metrics
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices


def test_a_saved_or_pickled_indicator_gives_the_same_results(indicator, observed, tmp_path):
    indicator.save(tmp_path / "model")
    for copy in (Indicator.load(tmp_path / "model"), pickle.loads(pickle.dumps(indicator))):
        xr.testing.assert_allclose(
            copy.apply(observed, explain=[2000]), indicator.apply(observed, explain=[2000]), atol=1e-4
        )


def test_a_damaged_model_is_refused(indicator, tmp_path):
    indicator.save(tmp_path / "model")
    header = json.loads((tmp_path / "model/model.json").read_text())
    del header["settings"]["fields"]
    (tmp_path / "model/model.json").write_text(json.dumps(header))
    with pytest.raises(InputError, match="damaged"):
        Indicator.load(tmp_path / "model")


def test_the_seed_fixes_the_result(runs, observed, brief):
    first, again, other = (Indicator(networks=2, seed=seed).fit(runs).predict(observed) for seed in (1, 1, 2))
    xr.testing.assert_identical(first, again)
    assert not np.allclose(first["predicted_year"], other["predicted_year"], rtol=0, atol=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "barnes2020", "epochs": 2}], ids=["default", "barnes2020"]
)
def test_a_folds_networks_and_intervals_owe_nothing_to_its_runs(runs, brief, options):
    spoiled = runs.copy(deep=True)
    spoiled["tas"][::2] = 2 * runs["tas"].values[::2, ::-1] - 265
    fits = (
        Indicator(networks=4, folds=2, split="model", device="cpu", **options).fit(r) for r in (runs, spoiled)
    )
    one, other = (fit.predict(runs)[["predicted_year", "earliest_year", "latest_year"]] for fit in fits)
    xr.testing.assert_allclose(one.isel(simulation=[0, 2]), other.isel(simulation=[0, 2]), rtol=0, atol=0.01)
    assert abs(one["predicted_year"][1] - other["predicted_year"][1]).mean() > 0.1


def test_contributions_add_up_to_the_difference_of_two_dates(indicator):
    start, end = indicator.forced_map(2040), indicator.forced_map(2070.5)
    assert indicator.attribute(end, start)["tas"].sum() == pytest.approx(30.5, abs=4)


def test_it_beats_both_baselines_on_the_synthetic_earth(results):
    metrics = fit_metrics(results)
    assert metrics["test_mae_years"] < min(metrics["ridge_mae_years"], metrics["global_mean_mae_years"])
    assert 0.85 < metrics["interval90_coverage"] < 0.95


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"networks": 0}, "networks"),
        ({"epochs": 5}, "barnes2020"),
        ({"years": (1, 999999999)}, "years.*9999"),
        ({"base": (1990, 1961)}, "base.*in order"),
    ],
)
def test_bad_settings_are_named(options, text):
    with pytest.raises(InputError, match=text):
        Indicator(**options)


def test_it_takes_plain_xarray_objects_and_paths(indicator, observed, tmp_path):
    expected = indicator.predict(observed)["predicted_year"].values
    plain = observed["tas"].isel(simulation=0, drop=True).swap_dims(time="year").drop_vars(["time", "area"])
    plain.to_netcdf(tmp_path / "plain.nc")
    for given in (plain, tmp_path / "plain.nc"):
        np.testing.assert_allclose(indicator.predict(given)["predicted_year"], expected, atol=0.05)


def test_its_repr_says_what_was_fitted_on_what(indicator):
    assert repr(Indicator()) == "<Indicator: default, not fitted>"
    assert all(
        text in repr(indicator) for text in ("tas on 12 lat × 18 lon", "of high, 1920–2099", "synthetic")
    )


def test_what_is_known_of_the_runs_reaches_the_dates(runs, observed, brief, tmp_path):
    Indicator(networks=1).fit(runs.assign_attrs(Facts(warnings=("Mind this.",)).attributes())).save(
        tmp_path / "m"
    )
    emulated = observed.assign_attrs(Facts(emulator="e", extrapolated_from=2050).attributes())
    with collect_notices() as notices:
        dated = Indicator.load(tmp_path / "m").predict(emulated)
    assert Facts.of(dated) == Facts(True, "e", 2050, ("Mind this.",))
    assert "Mind this." in notices and any("from 2050" in notice for notice in notices)


def test_each_result_can_be_plotted(indicator, observed, results):
    ax = indicator.predict(observed).climsignal.plot().axes[0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), indicator.predict(observed)["predicted_year"][0])
    assert "relative to 1961–1990" in indicator.detect(observed).climsignal.plot().axes[
        0
    ].get_title().replace("\n", " ")
    assert "Map of 2000" in indicator.explain(observed, 2000).climsignal.plot().axes[0].get_title("left")
    assert "The date of each map" in results.climsignal.plot().axes[0].get_title("left")


def test_a_steady_trend_in_one_models_rain_is_dated_no_worse_than_by_ridge_regression(
    shared_data, monkeypatch
):
    monkeypatch.setattr("climsignal.indicator.analysis.NULL_NETWORKS", 1)
    runs = open_ensemble(shared_data / "cesm2/*ssp585*", ["pr"])
    metrics = fit_metrics(Indicator("pr", networks=9).fit(runs).analyse())
    assert metrics["test_mae_years"] < metrics["ridge_mae_years"]


def test_pcm_keeps_pace_only_with_all_forcings(shared_data):
    forced, natural = (
        open_ensemble(shared_data / f"maps/pcm_{k}.nc") for k in ("all-forcings", "natural-only")
    )
    indicator = Indicator("tas").fit(forced)
    slopes = [
        np.polyfit(r["year"], indicator.predict(r)["predicted_year"].T, 1)[0] for r in (forced, natural)
    ]
    assert slopes[0].mean() >= 0.8
    assert slopes[1].max() <= 0.5


def test_precipitation_is_dated_better_than_by_ridge_regression(shared_data, monkeypatch):
    monkeypatch.setattr("climsignal.indicator.analysis.NULL_NETWORKS", 1)
    runs = open_ensemble(shared_data / "cmip6-land/pr_tas_ssp585.nc", ["pr"])
    metrics = fit_metrics(Indicator("pr").fit(runs).analyse())
    assert metrics["test_mae_years"] < metrics["ridge_mae_years"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "shape"),
    [({}, (12, 18)), *(({"recipe": "barnes2020", "epochs": 30}, shape) for shape in [(6, 9), (18, 36)])],
)
def test_a_gpu_trains_as_the_cpu_does_and_its_model_loads_there(simulate, tmp_path, options, shape):
    runs = simulate((1950, 2099), members=4, shape=shape)
    on_gpu = Indicator(networks=4, device="cuda", **options).fit(runs)
    assert on_gpu.analyse()["lrp"].notnull().any()
    on_gpu.save(tmp_path / "model")
    fits = Indicator.load(tmp_path / "model"), Indicator(networks=4, device="cpu", **options).fit(runs)
    errors = [abs(fit.predict(runs)["predicted_year"] - runs["year"]).mean().item() for fit in fits]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_a_land_variable_counts_by_its_land_fraction(runs, brief, tmp_path):
    share = xr.where(runs["lat"] < 0, 0.1, 1.0) * xr.ones_like(runs["lon"])
    land = runs.assign(tas=runs["tas"].assign_attrs(surface="land only"), sftlf=share).isel(time=slice(90))
    Indicator("tas", networks=2, folds=2, device="cpu").fit(land).save(tmp_path / "model")
    layout = Indicator.load(tmp_path / "model").trained.layout
    right = land["tas"][0].weighted(land["area"] * share).mean(["lat", "lon"])
    np.testing.assert_allclose(layout.means(layout.read(land).values)[0, :, 0], right, atol=1e-3)
    found = extract(land.isel(simulation=slice(1, 4)), land.isel(simulation=[0]))
    np.testing.assert_allclose(found["mean_tas"][0], right, atol=1e-3)
