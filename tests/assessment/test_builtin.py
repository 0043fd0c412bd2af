"""Studies on the built-in emulators, and the controller against real ones."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.controller import left_out
from climsignal import (
    Emulator,
    InputError,
    assess,
    assess_study,
    open_ensemble,
    partition_uncertainty,
    read_forcing,
)
from climsignal.data.assessed import ASSESSED_PROJECTIONS
from climsignal.report.assessment.story import assessment_report

GISS = "GISS-E2-1-G-modal"
SAI = {"emulator": "builtin:sai", "forcing": None, "scenario": "ssp245", "climate_models": GISS}
CMIP6 = {"emulator": "builtin:cmip6", "forcing": None, "scenario": "ssp370"}


@pytest.fixture(scope="module")
def given():
    return {name: Emulator.load(name) for name in ("builtin:sai", "builtin:cmip6")}


def test_a_schedule_in_tg_cools_as_the_real_step_run_did(study, given, shared_data):
    """The run was trained on, so this checks the study's path to the emulator, and not its skill."""
    runs = open_ensemble(shared_data / "sai" / "runs" / "giss-modal_steps_zonal.nc", "tas")
    late = runs["tas"].isel(time=(runs["year"] >= 2040) & (runs["year"] <= 2044)).weighted(runs["area"])
    real = late.mean(["time", "lat", "lon"]).groupby("scenario").mean().to_series()
    # The one control run is averaged over more years about the same middle, to quieten its variability.
    control = runs["tas"].isel(simulation=runs["scenario"] == "ssp245", time=abs(runs["year"] - 2042) <= 10)
    real["ssp245"] = float(control.weighted(runs["area"]).mean())
    step = {**SAI, "schedule": {"start": 2035, "injection": {"15°n": 12}}}
    results = assess(study(SAI, step, goals=[{"period": [2040, 2044]}], years=[2015, 2044]), given)
    assert results["effect_difference"][1].item() == pytest.approx(real["inj15N"] - real["ssp245"], rel=0.15)
    assert results["injection_mass"].values.tolist() == [0, 120]
    giss, table = (
        given["builtin:sai"].select(GISS),
        {"scenario": "ssp245", "year": range(2035, 2045), "injection_15N": 12},
    )
    without, cooled = (
        giss.forced_response(one, "ssp245", (2040, 2044)) for one in (None, pd.DataFrame(table))
    )
    direct = np.average(
        (cooled["tas"].values - without["tas"].values).mean((0, 1, 3)), weights=cooled["area"][:, 0]
    )
    assert results["effect_difference"][1].item() == pytest.approx(direct, abs=0.005)


def test_a_searched_mix_does_what_it_does_as_a_pathway_of_its_own(study, given):
    held = {"start": 2030, "target": 1.5}
    pathways = [
        {**SAI, "controller": held | {"latitudes": mix}} for mix in (["30S", "30N"], {"30S": 1, "30N": 4})
    ]
    goals = [{}, {"region": {"south": 50}, "fails_above": 0.0}]
    results = assess(study(*pathways, goals=goals, members=40, search={"pathway": "p0"}), given)
    (row,) = np.flatnonzero(results["strategy_share"].sel(strategy_latitude="30N") == 0.8)
    searched, own = results.isel(strategy=row), results.sel(pathway="p1")
    assert searched["strategy_rate"] == pytest.approx(own["injection_rate"].item(), rel=0.05)
    assert own["effect_difference"][1] < -0.1
    np.testing.assert_allclose(searched["strategy_effect"], own["effect"], atol=0.03)
    efficient = results.where(results["strategy_is_efficient"])[["strategy_rate", "strategy_risk"]].min()
    assert efficient["strategy_rate"] == results["strategy_rate"].min()
    assert efficient["strategy_risk"] <= results["strategy_risk"].min() + 0.01


def test_latitudes_hold_the_gradients_and_a_limit_on_the_rate_binds(study, given):
    controllers = [{"latitudes": "30N"}, {"hold": ["global_mean", "north_south"]}, {"most_rate": 1}]
    results = assess(study(*({**SAI, "controller": {"start": 2030, **keys}} for keys in controllers)), given)
    tilt = results["temperature"].sel(metric="north_south", quantile=0.5, year=slice(2045, None)).mean("year")
    assert abs(tilt[1]) < 0.25 * abs(tilt[0])
    assert results["injection"].sel(pathway="p2").max() == pytest.approx(1)
    assert results["warming"][2] > 0.3 > abs(results["warming"][1])


def test_a_level_is_passed_near_the_year_of_each_models_own_run(study, given, shared_data):
    models = ["CanESM5", "MIROC6"]
    runs = {"files": str(shared_data / "cmip6" / "tas_regions.nc"), "scenario": "ssp370"}
    tables = study(
        *({**one, "climate_models": models} for one in (CMIP6, runs)), years=[2000, 2099], levels=[1.5, 2]
    )
    results = assess(tables, given)
    assert "own 1850–1900" in results.attrs["preindustrial"]
    np.testing.assert_allclose(*results["model_level_year"], atol=5)
    assert np.ptp(results["model_level_year"].sel(pathway="p0", level=2).values) > 25


def test_the_spread_is_split_as_the_emulator_itself_splits_it(study, given):
    models, scenarios = ["CanESM5", "MIROC6", "MRI-ESM2-0"], ["ssp126", "ssp585"]
    pathways = [{**CMIP6, "scenario": name, "climate_models": models} for name in scenarios]
    results = assess(study(*pathways, members=200), given)
    direct = partition_uncertainty(
        given["builtin:cmip6"].select(models), None, scenarios, 2059, base=(2015, 2029)
    )
    np.testing.assert_allclose(results["spread_variance"][:2, -1], direct["variance"][:2, -1], rtol=0.1)
    assert 0.5 < results["spread_variance"][2, -1] / direct["variance"][2, -1] < 2.5
    assert "uncertainty-maps" in assessment_report(results).pictures


@pytest.mark.parametrize(
    ("pathway", "goal", "message"),
    [
        (CMIP6, {"season": "JJA"}, "annual means.*builtin:sai"),
        (CMIP6, {"region": {"south": 36, "north": 39, "west": 10, "east": 20}}, "small part of MED"),
        ({**CMIP6, "controller": {"start": 2035}}, {}, "builtin:sai.*fetch arise"),
        ({**SAI, "climate_models": "UKESM"}, {}, "no climate model.*UKESM1-0-LL"),
        (SAI, {"region": "land"}, "zonal means"),
        (SAI, {"index": "degree_months", "above": 298}, "not those of its places"),
    ],
)
def test_what_a_built_in_cannot_do_is_refused_with_what_would(study, given, pathway, goal, message):
    with pytest.raises(InputError, match=message):
        assess(study({"climate_models": "MIROC6", **pathway}, goals=[goal]), given)


def test_the_controller_needs_what_a_real_one_did_that_the_emulator_never_saw(shared_data):
    folder = shared_data / "sai" / "runs"
    runs = open_ensemble(folder / "cesm2-waccm-ma_global.nc", "tas").load()
    assert abs(left_out("pair30", runs, read_forcing(folder / "injection.csv"), members=10)["Miss (%)"]) <= 20


def test_a_faithful_built_in_stands_beside_the_assessed_warming(study, given, shared_data):
    table = pd.read_csv(shared_data / "warming" / "ar6_assessed.csv", index_col=[0, 1]) + 0.85
    for (first, _), scenarios in ASSESSED_PROJECTIONS.items():
        for name, levels in scenarios.items():
            np.testing.assert_allclose(levels, table.loc[first, name], atol=0.05)
    text = assessment_report(assess(study({**CMIP6, "climate_models": "CanESM5"}), given)).finding
    assert re.search(
        r"warm by 3\.\d K .* in 2041–2059, where IPCC AR6 assesses 2\.1 K \(1\.8 to 2\.6\)", text
    )


WORLD = {"emulator": "builtin:world", "forcing": None, "scenario": "ssp245"}


def test_each_world_counts_from_its_own_preindustrial_and_draws_no_second_error(study):
    goal = {"threshold": "above_preindustrial", "fails_above": 2, "period": [2040, 2049]}
    held = {**WORLD, "controller": {"start": 2025, "target": 1.4}}
    results = assess(study(WORLD, held, goals=[goal], years=[2015, 2049], base=[2015, 2024], members=6))
    free, steered = results["effect_high"].values[:, 0] - results["effect_low"].values[:, 0]
    warming = results["margin"].values[..., 0] + 2
    assert free == pytest.approx(np.ptp(warming[0]), abs=1e-3) and steered < free
    assert warming[1].mean() == pytest.approx(1.4, abs=0.06)
    assert (results["chance_high"] == results["sampling_high"]).all()


def test_a_pathway_may_be_a_table_of_warming(study):
    years = np.arange(1850, 2040)
    table = pd.DataFrame({"year": years, "temperature": 0.02 * (years - 1950).clip(min=0)})
    goal = {"threshold": "above_preindustrial", "fails_above": 2, "period": [2020, 2039]}
    tables = study(
        {**WORLD, "warming": "table", "scenario": "ramp"}, goals=[goal], years=[2015, 2039], members=4
    )
    assert assess(tables, {"table": table})["effect"].item() == pytest.approx(1.59, abs=0.08)


def test_a_search_over_several_models_is_written_out(study, given, tmp_path):
    held = {**SAI, "climate_models": [GISS, "UKESM1-0-LL"], "controller": {"start": 2030, "target": 1.5}}
    search = {"pathway": "p0", "latitudes": ["30S", "30N"]}
    tables = study(held, goals=[{"period": [2035, 2044]}], years=[2015, 2044], members=4, search=search)
    report = assess_study(tables, tmp_path / "out", given)
    assert len(pd.read_csv(tmp_path / "out" / "strategies.csv")) == 21
    assert set(pd.read_csv(tmp_path / "out" / "models.csv")["model"]) == {GISS, "UKESM1-0-LL"}
    assert "mixes of latitudes" in report.finding
