import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import Emulator, InputError, assess
from climsignal.assessment import monte_carlo, pathways
from climsignal.assessment.assessing import Assessment
from climsignal.report.assessment.story import assessment_report

CONTROLLED = {"controller": {"start": 2030, "stop": {"between": [2044, 2048]}}}


@pytest.fixture(scope="module")
def given(emulator, forcing):
    return {"model": emulator, "forcing": forcing}


def test_a_schedule_gives_what_the_same_aerosol_gives_from_a_table(study, given, emulator, forcing):
    table = forcing[forcing["scenario"] == "high"]
    depth = 0.2 * ((table["year"] - 2029) / 4).clip(0, 1)
    runs = emulator.run(
        table.assign(aod=depth, aod_north_south=depth / 4), "high", (2015, 2059), 3, seed=7, paired=True
    )
    scheduled = {"schedule": {"start": 2030, "ramp_years": 4, "depth": 0.2, "north_south": 0.05}}
    goals = [{}, {"variable": "PRECT", "season": "NDJFM", "region": "land", "statistic": "extreme"}]
    results = assess(
        study(scheduled, {"files": "runs"}, goals=goals, members=3, seed=7),
        {**given, "runs": runs},
    )
    np.testing.assert_allclose(results["margin"][0], results["margin"][1], atol=1e-3)


def test_a_member_depends_on_the_seed_and_not_on_its_batch(study, given, monkeypatch):
    whole = assess(study(CONTROLLED), given)
    assert (assess(study(CONTROLLED, seed=1), given)["margin"] != whole["margin"]).all()
    monkeypatch.setattr(monte_carlo, "MOST_IN_A_BATCH", 5)
    parts = assess(study(CONTROLLED), given)
    xr.testing.assert_allclose(
        parts[["margin", "change", "aerosol"]], whole[["margin", "change", "aerosol"]], atol=1e-3
    )


def test_only_four_numbers_a_goal_are_kept_of_later_members(study, given, monkeypatch):
    monkeypatch.setattr(pathways, "MEMBERS_IN_FULL", 5)
    monkeypatch.setattr(pathways, "MEMBERS_BY_REGION", 8)
    sizes = []
    for members in (10, 50):
        plan = Assessment(study({}, goals=[{"each": "latitude"}], members=members), given).plan
        (kept,) = monte_carlo.draw_all(plan, None, None)
        sizes.append(
            sum(array.size for part in (kept.values, kept.errors, kept.means) for array in part.values())
        )
    assert sizes[1] - sizes[0] == 4 * 40


def test_intervals_carry_the_doubt_about_the_fit_and_hold_the_true_chance(study, given, earth):
    truth = assess(study({}, members=400), {**given, "model": earth}).squeeze()
    even_odds = 1 + truth["margin"].median().item()
    ours = assess(study({}, members=400, goals=[{"fails_above": even_odds}]), given).squeeze()
    assert ours["chance_low"] < ours["sampling_low"] - 0.03
    assert ours["chance_high"] > ours["sampling_high"] + 0.03
    assert ours["chance_low"] < 0.5 < ours["chance_high"]
    assert truth["chance_low"] == truth["sampling_low"]


def test_a_base_that_overlaps_the_injection_is_taken_without_it(study, given):
    results = assess(study({}, {"schedule": {"start": 2020, "depth": 0.2}}), given)
    np.testing.assert_allclose(results["threshold"][1], results["threshold"][0], atol=1e-4)


def test_injection_in_a_forcing_table_is_kept_out_of_the_base_too(study, given, forcing):
    table = forcing[forcing["scenario"] == "high"]
    injected = table.assign(scenario="injected", aod=0.2 * (table["year"] >= 2020))
    tables = study({}, {"scenario": "injected"}, {"schedule": {"start": 2020, "depth": 0.2}}, members=3)
    results = assess(tables, {**given, "forcing": pd.concat([table, injected])})
    np.testing.assert_allclose(results["margin"][1], results["margin"][2], atol=1e-3)


def test_nobody_is_better_off_by_a_difference_too_small_to_notice_however_certain(study, given):
    faint = {"schedule": {"start": 2030, "depth": 0.006}}
    goals = [{}, {"variable": "pr"}]
    results = assess(
        study({}, faint, {}, {"schedule": {"start": 2030, "depth": 0.2}}, goals=goals, members=8), given
    )
    assert results["effect_difference_high"].sel(pathway="p1", goal="g0") < 0
    assert results["better_off"].sel(pathway="p1", field="annual temperature") < 0.01
    assert results["better_off"].sel(pathway="p3", field="annual temperature") > 0.5
    assert not results["harm_is_clear"].sel(pathway="p2").any()
    # With no change to speak of, which side of zero the reference lies on is luck.
    still = study({}, {"schedule": {"start": 2025, "depth": 0.006}}, members=8)
    still["compare"], still["base"] = [2024, 2025], [2023, 2026]
    assert assess(still, given)["harm_is_clear"].mean() < 0.05


def test_the_finding_is_a_plain_story_that_owns_up_to_a_missed_target(study, given):
    steered = [{"controller": {"start": 2030, "most_depth": most}} for most in (1, 0.01)]
    goals = [{"fails_above": 0.6}, {"fails_above": 0.7}]
    report = assessment_report(assess(study({}, *steered, goals=goals), given))
    assert report.answer == (
        "Of the 2 goals, 2 fail more often than not under “p0” and “p2”, and none under “p1”. "
        "Against “p0”, the risk falls for “g0” and “g1” under “p1”."
    )
    assert re.search(
        r"g0. Annual temperature over the globe, 2050–2059 against 2015–2029\n"
        r"  p0: \+1\.\d+ K \(\+\S+ to \+\S+\), fails 100 % \(74–100\)\n"
        r"  p1: .*, ▼ fails 0 % \(0–26\)\n",
        report.finding,
    )
    (missed,) = (text for text in report.cautions if "misses its target" in text)
    assert "“p2”" in missed and "too warm" in missed


def test_a_ceiling_that_is_not_yet_reached_is_not_missed(study, given):
    results = assess(study({"controller": {"start": 2030, "warming": 1.1}}), given)
    miss = results["control_miss"].sel(metric="global_mean", pathway="p0").dropna("year")
    assert miss["year"][0] > 2042
    assert abs(miss.mean()) < 0.1


def test_extrapolation_is_marked_and_proposed_for_the_full_model(study, given):
    results = assess(study({}, {"schedule": {"start": 2040, "depth": {"between": [0.9, 1.2]}}}), given)
    assert not results["extrapolated"].sel(pathway="p0").any()
    assert (results["extrapolated"].sel(pathway="p1") == (results["year"] >= 2040)).all()
    first = results.isel(proposal=0)
    assert first["proposal"] == "p1"
    drawn = results["sampled"].sel(pathway="p1", setting="depth")[first["proposal_member"].item()].item()
    assert first["proposal_aerosol"].sel(column="aod", year=2050) == pytest.approx(drawn)
    assert first["proposal_settings"] == f"high with aerosol, depth = {drawn:.4g}"


def test_the_default_model_judges_sea_ice_and_land_only_variables(study, earth, forcing):
    runs = earth.simulate(forcing, "high", (2015, 2059), 2, variables=["ICEFRAC", "TSA"]).runs
    given = {
        "model": Emulator(device="cpu", inputs=["erf_total_wm2"], epochs=1).fit(runs, forcing),
        "forcing": forcing,
    }
    ice = {
        "variable": "ICEFRAC",
        "season": "Mar",
        "region": {"south": 45},
        "threshold": "absolute",
        "fails_above": 0.5,
    }
    tables = study({}, goals=[ice, {"variable": "TSA"}], members=6)
    ours, truth = (assess(tables, {**given, "model": model}) for model in (given["model"], earth))
    for goal, tolerance in (("g0", 0.02), ("g1", 0.15)):
        means = [results["statistic"].sel(goal=goal).mean().item() for results in (ours, truth)]
        assert means[0] == pytest.approx(means[1], abs=tolerance)
    assert ours["share_of"].values.tolist() == ["sea", "land"]
    with pytest.raises(InputError, match=r"Write 15 % as 0\.15"):
        assess(study({}, goals=[{**ice, "fails_above": 15}]), given)


def test_a_study_too_large_for_memory_is_refused_at_once(study, given):
    with pytest.raises(InputError, match=r"needs about .* GiB"):
        Assessment(study(*[{}] * 30, goals=[{}] * 200, members=1_000_000), given)


def test_what_an_emulator_never_learned_is_refused_before_any_work(study, earth, forcing):
    runs = earth.simulate(forcing, "high", (2015, 2059), 2, variables=["tas"]).runs
    plain = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2"]).fit(runs, forcing)
    for pathway in (CONTROLLED, {"schedule": {"start": 2040, "depth": 0.1}}):
        with pytest.raises(InputError, match=r'\("p1"\): .* not trained on aod.*builtin:sai.*fetch arise'):
            Assessment(study({}, pathway), {"model": plain, "forcing": forcing})
    level = forcing.assign(aod_north_south=0.0, aod_equator_pole=0.0)
    runs = earth.simulate(level, "sai-steps", (2015, 2089), variables=["tas"]).runs
    even = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2", "aod"]).fit(runs, level)
    either_way = {"schedule": {"start": 2040, "depth": 0.1, "north_south": {"between": [-0.05, 0.05]}}}
    assert assess(study(either_way), {"model": even, "forcing": level})["goal_extrapolated"] > 0.5
    with pytest.raises(InputError, match="ends in 2150, and the study in 2200"):
        Assessment(study({}, years=[2015, 2200]), {"model": plain, "forcing": forcing})
    with pytest.raises(InputError, match="gcnn model knows one scenario"):
        Assessment(
            study({}), {"model": Emulator(device="cpu", model="gcnn", driver="time"), "forcing": forcing}
        )


def test_a_controller_takes_up_the_emulators_error(study, given):
    results = assess(study({}, {"controller": {"start": 2030}}, members=40), given).sel(goal="g0")
    free, held = (results["effect_high"] - results["effect_low"]).values
    assert held < 0.5 * free


def test_the_first_screen_tells_a_stop_and_says_if_the_goals_end_before_it(study, given):
    stop = {"schedule": {"start": 2025, "depth": 0.2, "stop": 2045}}
    results = assess(study({}, stop, goals=[{"fails_above": 1, "period": [2035, 2044]}]), given)
    report = assessment_report(results)
    assert "after the cut in “p1”, from 2045, global temperature changes by +" in report.answer
    assert (
        "used for “g0” end before the steepest warming" in report.finding
        and "at the end" not in report.finding
    )
    early = assessment_report(results.assign_attrs(compared="2035–2044")).finding
    assert "“g0”, and for the maps of change end before" in early and "Global warming at the end" in early
    assert results.climsignal.plot("termination").axes[0].get_xlim() == (2030, results["year"].values[-1])

    # As version 0.2 saved it.
    later = [
        "goal_regions",
        "pathway_caveats",
        "decade_after_stop",
        "unclear",
        "unclear_worse",
        "unnoticeable",
    ]
    later += ["level_passed_before", "region_effect_kind", "region_effect_label", "region_effect_units"]
    assert assessment_report(results.drop_vars(later)).pictures.keys() == report.pictures.keys()
