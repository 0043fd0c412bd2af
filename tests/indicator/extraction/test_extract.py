"""The forced response against planted truth, and against a large ensemble's mean."""

import json

import numpy as np
import pytest
import xarray as xr

from climsignal import InputError, extract, open_ensemble
from climsignal.data.preparing import anomalies, without_global_mean
from climsignal.runtime.notices import collect_notices
from climsignal.synthetic.models import MODELS

YEARS, SHAPE = (1950, 2020), (8, 12)


@pytest.fixture(scope="module")
def training(simulate):
    return simulate(YEARS, list(MODELS)[:5], 3, shape=SHAPE)


@pytest.fixture(scope="module")
def records(simulate):
    return simulate(YEARS, members=30, shape=SHAPE)


@pytest.fixture(scope="module")
def found(training, records):
    return extract(training, records)


def rms(values):
    return float(np.sqrt((values**2).weighted(values["area"]).mean()))


def test_it_comes_closer_to_the_ensemble_mean_than_the_record_and_its_intervals_cover(found):
    for raw, forced, most in (("raw_trend", "forced_trend", 0.6), ("tas", "forced_tas", 0.4)):
        truth = found[raw].mean("simulation")
        assert rms(found[forced] - truth) < most * rms(found[raw] - truth)
        assert (
            0.75 < ((found[f"{forced}_lower"] <= truth) & (truth <= found[f"{forced}_upper"])).mean() < 0.995
        )
    assert found["trend_rmse"].idxmin().item() == "climsignal"
    assert found["trend_rmse"].sel(estimator="raw").item() == pytest.approx(
        rms(found["raw_trend"] - found["raw_trend"].mean("simulation")), rel=0.3
    )


def test_trends_are_least_squares_slopes_for_each_decade_and_add_up(found, records):
    recent = records["tas"].swap_dims(time="year").sel(year=slice(1980, None)).astype(float)
    slopes = 10 * recent.polyfit("year", 1)["polyfit_coefficients"].sel(degree=1)
    np.testing.assert_allclose(found["raw_trend"], slopes, atol=1e-4)
    np.testing.assert_allclose(found["forced_trend"] + found["internal_trend"], slopes, atol=1e-4)
    mean = found["forced_trend"].weighted(found["area"]).mean(["lat", "lon"])
    np.testing.assert_allclose(found["mean_forced_trend"], mean, atol=1e-4)


def test_a_record_is_treated_alone_and_keeps_its_own_zero(training, records, found):
    one = records.isel(simulation=[3])
    alone = extract(training, [one, anomalies(one, (1961, 1990))])
    np.testing.assert_allclose(alone["forced_tas"][0], found["forced_tas"][3], atol=1e-4)
    np.testing.assert_allclose(alone["forced_trend"][1], found["forced_trend"][3], atol=1e-4)
    np.testing.assert_allclose(alone["forced_tas"].mean("time"), alone["tas"].mean("time"), atol=1e-3)
    assert alone["measured_as"].values.tolist() == ["absolute values", "anomalies from 1961–1990"]


def test_a_record_with_other_forcing_is_not_given_the_training_runs_response(training, simulate, found):
    unforced = simulate(YEARS, members=5, scenario="unforced", shape=SHAPE, cooling=None)
    warming = found["mean_forced_trend"].mean()
    assert abs(extract(training, unforced)["mean_forced_trend"]).max() < 0.3 * warming
    bump = np.exp(-(((unforced["year"] - 1985) / 12) ** 2))
    planted = extract(training, unforced.assign(tas=unforced["tas"] + bump))["mean_forced_tas"]
    error = planted - planted.mean("time") - (bump - bump.mean())
    assert error.std() < 0.35 * bump.std()


def test_gaps_are_filled_and_lasting_ones_left_out(training, records, found):
    one = records.isel(simulation=[0])
    patchy = one.where((one["lat"] > -70) & ((one["lat"] < 0) | (one["year"] > 1955)) & (one["year"] != 1995))
    estimate = extract(training, patchy).isel(simulation=0)
    assert estimate["forced_tas"][:, 0].isnull().all() and estimate["forced_tas"][:, 1:].notnull().all()
    assert rms(estimate["forced_trend"] - found["forced_trend"][0]) < 0.1 * rms(found["forced_trend"])


def test_a_record_among_the_runs_is_kept_out_of_its_own_training(training):
    with collect_notices() as notices:
        inside = extract(training, training.isel(simulation=[0]))
    outside = extract(training.isel(simulation=slice(3, None)), training.isel(simulation=[0]))
    xr.testing.assert_allclose(inside["forced_tas"], outside["forced_tas"])
    assert "left out" in notices[0]


def test_with_one_member_a_model_the_report_names_the_stand_in(training, records, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("climsignal.report.page._FIGURE_DPI", 40)
    training.isel(simulation=slice(None, None, 3)).to_netcdf(tmp_path / "runs.nc")
    files = [tmp_path / f"{name}.nc" for name in "ab"]
    for row, file in enumerate(files):
        records.isel(simulation=[row]).to_netcdf(file)
    done = cli(
        "indicator", "extract", tmp_path / "runs.nc", "--var", "tas", "--obs", *files, "--out", tmp_path / "x"
    )
    assert (done.code, "smoothed runs standing in for the truth" in done.out) == (0, True)
    results, metrics = (
        xr.load_dataset(tmp_path / "x/results.nc"),
        json.loads((tmp_path / "x/metrics.json").read_text()),
    )
    assert results["forced_tas"].sizes == {"simulation": 2, "time": 71, "lat": 8, "lon": 12}
    assert (metrics["training_runs"], [record["name"] for record in metrics["records"]]) == (5, ["a", "b"])
    assert metrics["skill"]["climsignal"]["trend_rmse_over_raw"] < 1
    line = results.isel(simulation=1).climsignal.plot("series").axes[0].lines[1]
    np.testing.assert_allclose(line.get_ydata(), results["mean_forced_tas"][1])


@pytest.mark.parametrize(
    ("runs", "change", "options", "text"),
    [
        ([0], lambda record: record, {}, "two training runs"),
        ([0, 3], lambda record: record.isel(time=slice(12)), {}, "20 of those years"),
        ([0, 3], lambda record: record, {"years": (2030, 2090)}, "no year within"),
        ([0, 3], lambda record: record, {"trend": (1900, 2000)}, "within 1950–2020"),
        ([0, 3], without_global_mean, {}, "global mean was removed"),
    ],
)
def test_what_cannot_be_estimated_is_refused(training, records, runs, change, options, text):
    with pytest.raises(InputError, match=text):
        extract(training.isel(simulation=runs), change(records.isel(simulation=[0])), **options)


def test_miroc6_trends_and_attribution_from_the_other_eight_models(shared_data):
    runs = open_ensemble(shared_data / "cmip6/tas_countries_members.nc").load()
    own = (runs["model"] == "MIROC6").values
    found = extract(runs.isel(simulation=~own), runs.isel(simulation=own))
    forced, natural = (found.isel(simulation=(found["scenario"] == s).values) for s in ("ssp245", "hist-nat"))
    truth = (forced["raw_trend"].sum("simulation") - forced["raw_trend"]) / 49
    assert rms(forced["forced_trend"] - truth) <= 0.62 * rms(forced["raw_trend"] - truth)
    assert (forced["scaling_factor_lower"].sel(forcing="human") > 0).all()
    assert (natural["scaling_factor_lower"].sel(forcing="human") > 0).mean() <= 0.05


def test_a_file_with_both_forcings_may_be_given_as_the_natural_runs_too(shared_data):
    every = open_ensemble(shared_data / "cmip6" / "tas_countries_members.nc").isel(region=slice(0, None, 8))
    runs = every.isel(simulation=np.flatnonzero(every["model"] == "IPSL-CM6A-LR")).load()
    record = every.isel(simulation=[-1]).load()
    once, twice = extract(runs, record), extract(runs, record, natural=runs)
    np.testing.assert_array_equal(twice["scaling_factor_upper"], once["scaling_factor_upper"])
    forced = runs.isel(simulation=np.flatnonzero(runs["scenario"] != "hist-nat"))
    apart = extract(forced, record, natural=runs)
    np.testing.assert_array_equal(apart["scaling_factor"], once["scaling_factor"])
    with pytest.raises(InputError, match="are the forced runs"):
        extract(forced, record, natural=forced)


def labelled(runs, scenario):
    names = [f"{name} {scenario}" for name in runs["simulation"].values]
    return runs.assign_coords(simulation=names, scenario=("simulation", [scenario] * len(names)))


@pytest.mark.parametrize("label", ["hist-nat", "natural-only", "hist-GHG", "historicalMisc", "abrupt-4xCO2"])
def test_runs_that_lack_some_forcings_are_not_taken_for_the_forced_ones(training, records, found, label):
    record, partial = (
        records.isel(simulation=[0]),
        labelled(training.isel(time=slice(None, None, -1)).assign_coords(training["time"].coords), label),
    )
    with pytest.raises(InputError, match="lack some of the forcings"):
        extract(partial, record)
    more = xr.concat([partial, training.isel(simulation=slice(12))], "simulation")
    assert extract(more, record).attrs["training_scenario"] == "high"
    assert extract(partial, record, scenario=label).attrs["training_scenario"] == label


def test_runs_with_human_forcing_are_not_taken_for_natural_ones(training, records):
    forced, others, record = (
        training.isel(simulation=slice(6)),
        training.isel(simulation=slice(6, 9)),
        records.isel(simulation=[0]),
    )
    with pytest.raises(InputError, match="labelled hist-aer"):
        extract(forced, record, natural=labelled(others, "hist-aer"))
    with pytest.raises(InputError, match="labelled as natural forcing alone"):
        extract(labelled(others, "hist-nat"), record, natural=forced, scenario="hist-nat")


def test_a_run_given_twice_counts_once(training, records):
    runs, record = training.isel(simulation=[0, 3, 6]), records.isel(simulation=[0])
    copy = runs.isel(simulation=[0]).assign_coords(simulation=["copy"], member=("simulation", ["r9"]))
    twice = xr.concat([runs, copy.assign(tas=copy["tas"].round(2))], "simulation")
    with collect_notices() as notices:
        found = extract(twice, record)
    xr.testing.assert_allclose(found["forced_tas"], extract(runs, record)["forced_tas"])
    assert "counts once" in notices[0]
    with pytest.raises(InputError, match="two training runs"):
        extract(twice.isel(simulation=[0, 3]), record)


def test_attributed_changes_are_in_kelvin_and_hold_a_planted_truth(simulate):
    def runs(scenario, members, model=None):
        plain = simulate(YEARS, model, members, scenario, SHAPE, cooling=None)
        return plain.assign(tas=plain["tas"] + 0.4 * np.sin((plain["year"] - 1950) / 5))

    forced, natural = (
        runs("high", 6, next(iter(MODELS))),
        labelled(runs("unforced", 6, next(iter(MODELS))), "hist-nat"),
    )
    found = extract(forced, runs("high", range(10, 30), next(iter(MODELS))), natural=natural)
    years = found["year"].values
    wave = 0.4 * np.sin((years - 1950) / 5)
    wave = wave[-10:].mean() - wave[:20].mean()
    truth = xr.DataArray([found["period_observed"].mean() - wave, wave], {"agent": ["human", "natural"]})
    assert (found["base"][0], found["period"][0], found["attributed"].units) == (
        "1950–1969",
        "2011–2020",
        "K",
    )
    np.testing.assert_allclose(found["period_attributed"].mean("simulation"), truth, atol=0.05)
    assert (
        (found["period_attributed_lower"] < truth) & (truth < found["period_attributed_upper"])
    ).mean() > 0.8
    bars = found.isel(simulation=0).climsignal.plot("attribution").axes[0].patches
    np.testing.assert_allclose([bar.get_height() for bar in bars[1:]], found["period_attributed"][0])
