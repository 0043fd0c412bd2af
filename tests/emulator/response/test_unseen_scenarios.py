"""The forced response and its error, on real scenarios that were left out."""

import numpy as np
import pytest

from benchmarks import scenarios
from climsignal import Emulator, InputError, open_ensemble, read_forcing
from climsignal.emulator.response.cmip6 import cmip6_responses


@pytest.fixture(scope="module")
def forcing(shared_data):
    return read_forcing(shared_data / "static/forcing_by_agent.csv")


@pytest.fixture(scope="module")
def runs(shared_data):
    every = open_ensemble(shared_data / "cmip6/tas_regions.nc")
    return every.isel(simulation=every["model"] == "MRI-ESM2-0").load()


@pytest.fixture(scope="module")
def emulator(runs, forcing):
    return Emulator().fit(runs.isel(simulation=runs["scenario"].isin(["ssp126", "ssp245"])), forcing)


@pytest.mark.usefixtures("shared_data")
def test_a_sample_of_the_left_out_scenarios():
    """Every seventh case of the benchmark, which has the figures for all."""
    scores = scenarios.scores("regions", every=7).mean(numeric_only=True)
    assert scores["rmse"] < 0.9 * scores["baseline"]
    assert scores["variability alone"] < 0.7 and 0.85 <= scores["inside 90 %"] <= 0.95


def test_the_known_columns_are_taken_and_named(runs, forcing, caplog):
    inputs = Emulator().fit(runs, forcing).settings.inputs
    assert inputs == ("erf_total_wm2", "erf_aerosol_wm2", "erf_volcanic_wm2", "erf_solar_wm2")
    assert f"driven by {', '.join(inputs)}" in caplog.text
    with pytest.raises(InputError, match="no column of greenhouse forcing"):
        Emulator().fit(runs, forcing[["scenario", "year", "erf_ch4_wm2"]])


def test_the_prior_leaves_out_the_models_own_family(emulator):
    responses, layout = cmip6_responses(), emulator.layout
    own, sibling, stranger = (
        responses.prior(name, layout.cells, layout.weights[0])[0].mean
        for name in ("CESM2", "NorESM2-LM", "new")
    )
    assert np.array_equal(own, sibling) and not np.allclose(own, stranger)


def test_the_error_grows_with_the_distance_from_training(emulator, forcing):
    errors = [
        float(emulator.forced_response(forcing, scenario, (year, year))["tas_error"].mean())
        for scenario, year in [("ssp245", 2090), ("ssp460", 2090), ("ssp585", 2090), ("ssp585", 2200)]
    ]
    assert (np.diff(errors) > 0.02).all() and errors[2] > 2.5 * errors[0]


def test_replicates_have_the_stated_error(emulator, forcing):
    forced = emulator.forced_response(forcing, "ssp370", (2090, 2090))
    drawn = emulator.step_expected(emulator.start(forcing, "ssp370", 2090, 1000, replicates=range(1000)))[
        "tas"
    ][:, 0]
    np.testing.assert_allclose(drawn.std(0), forced["tas_error"][0, 0], rtol=0.1)
    assert (np.abs(drawn.mean(0) - forced["tas"][0, 0]) < 0.15 * forced["tas_error"][0, 0]).all()


def test_warming_goes_on_for_centuries_at_constant_forcing(emulator, forcing):
    held = emulator.forced_response(forcing, "ssp245", (2400, 2600), hold_forcing=2100)
    warming = held["tas"].weighted(held["area"]).mean("region")[0]
    assert 0.05 < warming[-1] - warming[0] < 0.5


@pytest.mark.parametrize("first_year", [1750, 1850, 2015])
def test_forcing_from_another_baseline_is_refused(emulator, forcing, first_year):
    table = forcing[forcing["year"] >= first_year]
    with pytest.raises(InputError, match="different baselines or units"):
        emulator.run(table.assign(erf_total_wm2=table["erf_total_wm2"] - 0.33), "ssp245", (2050, 2051))
    assert np.isfinite(
        emulator.run(table, "rcp45" if first_year < 2015 else "ssp370", (2050, 2051))["tas"]
    ).all()


def test_forcing_in_other_units_is_refused_but_a_meant_change_is_run(emulator, runs, forcing):
    milliwatts = forcing.assign(erf_total_wm2=1000 * forcing["erf_total_wm2"])
    for job in (
        lambda: emulator.run(milliwatts, "ssp245", (2050, 2051)),
        lambda: Emulator().fit(runs, milliwatts),
    ):
        with pytest.raises(InputError, match="W m⁻²"):
            job()
    less = forcing.assign(erf_total_wm2=forcing["erf_total_wm2"] - (forcing["year"] > 1900))
    ends = [
        emulator.forced_response(table, "ssp245", (2050, 2050))["tas"].mean() for table in (forcing, less)
    ]
    assert 0.4 < ends[0] - ends[1] < 1.2
