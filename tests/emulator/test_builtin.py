from itertools import product

import numpy as np
import pandas as pd
import pytest

from benchmarks.injection import warming
from climsignal import Emulator, InputError, open_ensemble, read_forcing
from climsignal.emulator.builtin import coefficients, emulators
from climsignal.emulator.builtin.ssp_fit import fit_ssp_curves
from climsignal.emulator.drivers.driver import TIMESCALES
from climsignal.emulator.drivers.injection import SITES, three_model_stage
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.ssp_curves import SspCurves
from climsignal.emulator.drivers.standard import COLUMNS, standard_history, standard_table
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.response.cmip6 import cmip6_responses
from climsignal.emulator.store import BUILTIN_FOLDER


@pytest.fixture(scope="module")
def cmip6():
    return Emulator.load("builtin:cmip6")


@pytest.fixture(scope="module")
def sai():
    return Emulator.load("builtin:sai")


def late_mean(runs):
    return runs["tas"].sel(time=slice("2080", "2099")).mean("time").set_index(simulation="model")


def test_they_are_small_and_hold_no_runs_or_tables(cmip6, sai):
    files = set(BUILTIN_FOLDER.rglob("*.*")) - set(BUILTIN_FOLDER.glob("world/*"))  # That has its own limit.
    assert sum(path.stat().st_size for path in files if path.suffix != ".pyc") < 3e6
    for model in (*cmip6.models, *sai.models):
        assert model.record.area_means is model.driver.history is model.driver.aerosol is None


def test_cmip6_runs_without_a_table_and_follows_the_real_runs(cli, tmp_path, shared_data):
    options = ["--scenario", "SSP2-4.5", "--years", "2080:2099", "--members", 1, "--out", tmp_path / "x.nc"]
    assert cli("emulator", "run", "builtin:cmip6", *options).code == 0
    real = open_ensemble(shared_data / "cmip6/tas_regions.nc")
    miss = late_mean(open_ensemble(tmp_path / "x.nc")) - late_mean(
        real.isel(simulation=real["scenario"] == "ssp245")
    )
    assert miss.sizes["simulation"] > 30 and np.sqrt((miss**2).weighted(real["area"]).mean()) < 0.2


def test_the_standard_scenarios_are_a_fit_and_not_the_table(shared_data):
    table, curves = read_forcing(shared_data / coefficients.FORCING), SspCurves.read()
    fitted = standard_table().frame.merge(table, on=["scenario", "year"])
    assert sum(np.size(values) for values in vars(curves).values()) < 0.05 * len(fitted) * len(COLUMNS)
    assert np.corrcoef(np.diff(fitted[["erf_solar_wm2_x", "erf_solar_wm2_y"]].T))[0, 1] < 0.2
    refitted = fit_ssp_curves(table, cmip6_responses().global_mean.mean(0)[: len(TIMESCALES)])
    np.testing.assert_allclose(refitted.forcing(), curves.forcing(), atol=0.03)


@pytest.mark.parametrize("scenario", ["ssp119", "ssp370", "ssp534-over", "ssp585"])
def test_the_standard_scenario_is_within_the_error_of_what_the_table_gives(cmip6, shared_data, scenario):
    own, tabled = (
        cmip6.forced_response(table, scenario, (1850, 2300), climate_models=["MIROC6", "CanESM5"])
        for table in (None, shared_data / coefficients.FORCING)
    )
    miss = own["tas"] - tabled["tas"]
    assert (abs(miss) < tabled["tas_error"]).all()
    century = miss.weighted(own["area"]).mean("region").sel(time=slice("2015", "2100"))
    assert np.sqrt((century**2).mean()) < 0.012


def test_an_unknown_scenario_needs_a_table(cmip6):
    with pytest.raises(InputError, match=r"no scenario 'rcp85'.*ssp119"):
        cmip6.run(None, "rcp85", (2015, 2020))


def test_the_assessed_ssps_pass_the_baseline_check_from_any_year_and_under_any_name(shared_data):
    table = ForcingTable(read_forcing(shared_data / coefficients.FORCING))
    history = standard_history(COLUMNS)
    for scenario in SspCurves.read().scenarios.tolist():
        whole = table.schedule(scenario, COLUMNS, None)
        for name, year in product((scenario, "mine"), range(1750, 2101, 5)):
            history.check_baseline(Schedule(name, COLUMNS, year, whole.between(year, year + 99)))
    with pytest.raises(InputError, match="different baselines"):
        history.check_baseline(Schedule("mine", COLUMNS, 1850, whole.between(1850, 2100) - [0.3, 0, 0, 0]))


def test_sai_cools_as_the_real_steps_do(sai, shared_data):
    table = read_forcing(shared_data / "sai/runs/injection.csv")
    cooled, control = (sai.forced_response(table, name, (2037, 2044)) for name in ("inj15N", "ssp245"))
    change = cooled["tas"].values - control["tas"].values
    ours = np.average(change.mean((1, 3)), 1, cooled["area"].values.ravel())
    for path, emulated in zip(sorted(shared_data.glob(coefficients.STEP_RUNS)), ours, strict=True):
        real = open_ensemble(path).sel(time=slice("2037", "2044"))
        means = real["tas"].weighted(real["area"]).mean(["time", "lat", "lon"]).values
        assert emulated == pytest.approx(means[4] - means[0], rel=0.2)


def test_giss_warms_as_its_cmip6_runs_do(sai):
    assert 1.3 < warming(sai)["GISS-E2-1-G-modal"] < 1.65


def test_a_table_of_injections_alone_runs_on_the_standard_scenario(sai):
    one, years = sai.select("UKESM1-0-LL"), np.arange(2035, 2051)
    table = pd.DataFrame({"scenario": "SSP2-4.5", "year": years, "injection_15N": 6.0 * (years > 2040)})
    cooling = (
        one.forced_response(None, "ssp245", (2035, 2050))["tas"]
        - one.forced_response(table, "ssp245", (2035, 2050))["tas"]
    )
    assert abs(cooling.sel(time=slice(None, "2040"))).max() < 1e-3 and cooling.sel(time="2050").mean() > 0.3
    with pytest.raises(InputError, match="as in ssp245-mine"):
        one.run(table.assign(scenario="mine"), "mine", (2035, 2050))
    named = table.assign(scenario="ssp245-mine")
    mine, control = (
        one.forced_response(own, name, (2035, 2050))["tas"].values
        for own, name in [(named, "ssp245-mine"), (None, "ssp245")]
    )
    np.testing.assert_allclose(control - mine, cooling, atol=1e-3)
    with pytest.raises(InputError, match="no scenario 'ssp245'"):
        one.run(named, "ssp245", (2035, 2050))


class TestATableThatLacksColumns:
    @pytest.fixture
    def agents(self):
        return standard_table().frame.query("scenario == 'ssp245' and year <= 2050")

    @pytest.fixture
    def run(self, cmip6):
        one = cmip6.select("MIROC6")
        return lambda table, name: one.forced_response(table, name, (2014, 2050))["tas"].values

    def test_runs_under_any_name_for_its_total(self, run, agents):
        keys, expected = agents[["year"]].assign(scenario="mine"), run(None, "ssp245")
        natural = agents["erf_volcanic_wm2"] + agents["erf_solar_wm2"]
        split = keys.assign(scenario=np.where(keys["year"] < 2015, "historical", "mine"))
        for table in (
            split.assign(erf=agents["erf_total_wm2"]),
            keys.assign(erf_anthropogenic_wm2=agents["erf_total_wm2"] - natural),
        ):
            np.testing.assert_allclose(run(table, "mine"), expected, atol=1e-3)

    def test_keeps_the_greenhouse_gases_when_tropospheric_aerosol_ends(self, run, agents):
        removed = agents["erf_aerosol_wm2"] * (agents["year"] >= 2030)
        clean = agents.assign(
            **{name: agents[name] - removed for name in ("erf_total_wm2", "erf_aerosol_wm2")}
        )
        short = clean[["scenario", "year", "erf_aerosol_wm2"]]
        np.testing.assert_allclose(run(short, "ssp245"), run(clean, "ssp245"), atol=1e-3)

    def test_has_an_error_that_covers_its_guess_at_tropospheric_aerosol(self, cmip6, shared_data):
        table, one = read_forcing(shared_data / coefficients.FORCING), cmip6.select("MIROC6")
        total = table.query("scenario == 'ssp370'")[["scenario", "year", "erf_total_wm2"]]
        mine = total.assign(scenario="mine")
        known, named, guessed = (
            one.forced_response(own, name, (2060, 2060)).isel(simulation=0, time=0)
            for own, name in [(table, "ssp370"), (total, "ssp370"), (mine, "mine")]
        )
        np.testing.assert_allclose(named["tas_error"], known["tas_error"], rtol=0.03)
        needed = known["tas_error"] ** 2 + (guessed["tas"] - known["tas"]) ** 2
        assert 0.8 < (guessed["tas_error"] ** 2).mean() / needed.mean() < 3
        drawn = one.step_expected(one.start(mine, "mine", 2060, [0] * 2000, replicates=range(2000)))["tas"]
        np.testing.assert_allclose(drawn.std(0)[0], guessed["tas_error"], rtol=0.1)

    def test_gives_an_idealised_experiment_no_eruptions(self, run, agents):
        control = agents[["year"]].assign(scenario="piControl", erf_total_wm2=0.0)
        assert np.ptp(run(control, "piControl"), axis=1).max() < 1e-4

    @pytest.mark.parametrize("column", ["co2_ppm", "w_m2"])
    def test_is_refused_and_not_replaced_by_the_standard_scenario(self, run, agents, column):
        with pytest.raises(InputError, match="erf_total_wm2, which the table lacks"):
            run(agents[["scenario", "year"]].assign(**{column: 400.0}), "ssp245")


def test_the_historical_years_need_no_table(cmip6):
    one = cmip6.select("MIROC6")
    past, ssp = (
        one.forced_response(None, name, (1990, 2014))["tas"].values for name in ("historical", "ssp126")
    )
    np.testing.assert_allclose(past, ssp, atol=1e-3)


def test_they_are_what_the_code_now_fits(cmip6, sai, shared_data):
    """If this fails, run `make builtin`."""
    runs, forcing = open_ensemble(shared_data / coefficients.REGIONS), shared_data / coefficients.FORCING
    refitted = Emulator().fit(runs.isel(simulation=runs["model"] == "CanESM5"), forcing)
    new, old = (
        one.forced_response(forcing, "ssp460", (2090, 2090)) for one in (refitted, cmip6.select("CanESM5"))
    )
    np.testing.assert_allclose(
        new[["tas", "tas_error"]].to_array(), old[["tas", "tas_error"]].to_array(), atol=0.005
    )
    steps, table = (
        [open_ensemble(path) for path in sorted(shared_data.glob(coefficients.STEP_RUNS))],
        emulators.injection_table(shared_data),
    )
    np.testing.assert_allclose(
        coefficients.mean_stage(steps, table).kernel, three_model_stage(len(SITES)).kernel, atol=1e-4
    )


@pytest.mark.parametrize("warming", [2.0, pd.DataFrame({"scenario": ["ssp245"], "year": 2050, "gmt": 2.0})])
def test_warming_is_refused(cmip6, warming):
    with pytest.raises(InputError, match="not by warming"):
        cmip6.run(warming, "ssp245", (2050, 2050))
