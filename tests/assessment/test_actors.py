"""Seasons, altitudes, moving targets, several actors and tabled injection, on `builtin:sai`."""

import numpy as np
import pandas as pd
import pytest

from climsignal import Emulator, InputError, assess
from climsignal.assessment.study.reading import parse_study
from climsignal.report.assessment.numbers import proposed_aerosol
from climsignal.report.assessment.story import assessment_report

SAI = {"emulator": "builtin:sai", "forcing": None, "scenario": "ssp245", "climate_models": "UKESM1-0-LL"}
HOLD = {"start": 2030, "latitudes": ["15S", "15N"]}


@pytest.fixture(scope="module")
def run(study):
    sai = Emulator.load("builtin:sai")

    def assessed(*pathways, table=None, **settings):
        tables = study(*(SAI | pathway for pathway in ({}, *pathways)), **{"members": 8} | settings)
        return assess(tables, {"builtin:sai": sai, "table": table})

    return assessed


def mean_of(results, name, pathway, **labels):
    return results[f"{name}_runs"].sel(pathway=pathway, **labels).mean("run")


def test_seasons_altitudes_and_pulses_are_those_of_a_table(run):
    schedules = [
        {"start": 2030, "injection": {"60S": 3, "60N": 6}, "season": "spring", "altitude": 13},
        {"start": 2040, "injection": {"60N": 2}, "season": "DJF", "altitude": 13},
        {"start": 2052, "pulse": {"15N": 10}, "month": 6},
    ]
    year, month = np.divmod(np.arange(2015 * 12, 2060 * 12), 12)
    table = pd.DataFrame(
        {
            "scenario": "ssp245",
            "year": year,
            "month": month + 1,
            "injection_60S_13km": 12 * (year >= 2030) * np.isin(month, (8, 9, 10)),
            "injection_60N_13km": 24 * (year >= 2030) * np.isin(month, (2, 3, 4))
            + 8 * (year >= 2040) * np.isin(month, (11, 0, 1)),
            "injection_15N": 120 * (year == 2052) * (month == 5),
        }
    )
    results = run({"schedule": schedules}, {"forcing": "table"}, table=table)
    np.testing.assert_allclose(results["margin"][1], results["margin"][2], atol=1e-3)
    assert results["injection_mass"][1] == pytest.approx(9 * 30 + 2 * 20)
    proposed = proposed_aerosol(results).query("scenario == 'p1'")
    np.testing.assert_allclose(proposed[table.columns[1:]], table[table.columns[1:]], rtol=1e-6)
    for pathway in ("p1", "p2"):
        assert "assumed" in results["pathway_caveats"].sel(pathway=pathway).item()
    assert "rest on UKESM1 alone" in assessment_report(results).finding
    assert not results["pathway_caveats"][0].item()


def test_a_controller_follows_another_pathway_or_a_table_of_years(run):
    results = run(
        {"scenario": "ssp585", "controller": HOLD | {"follow": "p0"}},
        {"controller": HOLD | {"warming": {"2040": 0.3, "2060": -0.3}}},
        {"scenario": "ssp585", "controller": HOLD | {"follow": "p2", "warming": 0.5}},
        {"scenario": "ssp585"},
        compare=[2045, 2054],
        members=19,
    )
    usual, follower, moving, above, unchecked = results["warming"].values
    assert follower == pytest.approx(usual, abs=0.06) and unchecked > usual + 0.3
    assert moving == pytest.approx(0, abs=0.08) and above == pytest.approx(moving + 0.5, abs=0.08)
    course = mean_of(results, "temperature", "p2", metric="global_mean").sel(year=slice(2040, None))
    assert np.polyfit(course["year"], course, 1)[0] == pytest.approx(-0.03, abs=0.007)
    assert abs(results["control_miss"].sel(metric="global_mean").mean("year")[1:4]).max() < 0.06


def test_a_controller_answers_another_actor_and_an_eruption(run):
    other = {"start": 2040, "injection": {"15S": 2, "15N": 2}}
    eruption = {"start": 2050, "pulse": {"0N": 20}, "month": 1}
    results = run(*({"controller": HOLD, "schedule": beside} for beside in ([], other, eruption)))
    alone, shared, struck = (mean_of(results, "injection", name) for name in ("p1", "p2", "p3"))
    assert abs(results["warming"][2]) < 0.05
    assert shared.sel(year=slice(2048, None)).mean() == pytest.approx(
        alone.sel(year=slice(2048, None)).mean().item(), abs=0.6
    )
    np.testing.assert_allclose(
        struck.sel(year=slice(None, 2050)), alone.sel(year=slice(None, 2050)), atol=1e-3
    )
    assert struck.sel(year=2052) < alone.sel(year=2052) - 1


def test_each_actor_draws_its_own_settings(run):
    actor = {"start": {"between": [2030, 2050]}, "injection": {"15N": 1}}
    drawn = run({"schedule": [actor, actor]})["sampled"].sel(pathway="p1")
    assert drawn["setting"].values.tolist() == ["schedule2.start", "start"]
    assert (drawn[:, 0] != drawn[:, 1]).any()


def test_a_tabled_injection_is_reported_as_a_schedule_is_and_a_phase_out_by_its_steepest_decade(run):
    schedule = {"start": 2030, "injection": {"30N": 20}, "stop": 2050, "phase_out_years": 19}
    years = np.arange(2015, 2090)
    rates = (years >= 2030) * np.interp(years, [2049, 2069], [20, 0])
    table = pd.DataFrame({"scenario": "ssp245", "year": years, "injection_30N": rates})
    results = run({"schedule": schedule}, {"forcing": "table"}, table=table, years=[2015, 2089])
    for name in ("injection_mass", "injection_rate", "injection_period", "mean_rate_after_stop"):
        np.testing.assert_allclose(results[name][1], results[name][2], rtol=1e-3)
    course = mean_of(results, "temperature", "p1", metric="global_mean").to_series()
    trends = [10 * np.polyfit(range(11), course.loc[first : first + 10], 1)[0] for first in range(2049, 2069)]
    assert results["mean_rate_after_stop"][1] == pytest.approx(max(trends), abs=1e-3)
    assert results["decade_after_stop"][1] == 2050 + np.argmax(trends) and max(trends) > 1.2 * trends[0]
    assert "termination" in assessment_report(results).pictures


def test_the_search_says_what_it_cannot_tell_apart_and_confirms_on_fresh_members(run):
    rain = {"variable": "pr", "season": "JJAS", "threshold": "percent_change", "fails_above": None}
    goals = [rain | {"region": {"south": 5, "north": 20}, "fails_below": -2}]
    pathway = {"controller": {"start": 2030, "latitudes": ["15N"]}}
    search = {"pathway": "p1", "latitudes": ["15S", "15N"]}
    results = run(pathway, goals=goals, members=40, search=search)
    mixes = results.swap_dims(strategy="strategy_rate").sortby("strategy_rate")
    assert mixes["strategy_ties_least_rate"][:2].all() and not mixes["strategy_ties_least_risk"].all()
    for name in ("strategy_rate", "strategy_risk", "confirmed_risk"):
        assert ((results[f"{name}_low"] <= results[name]) & (results[name] <= results[f"{name}_high"])).all()
    usual, safest = (results.sel(confirmed=name) for name in ("as it stands", "least risk"))
    assert usual["confirmed_worst_goal"] == "g0" and safest["confirmed_risk_difference_high"] < 0
    shares = results["strategy_share"][safest["confirmed_strategy"].item()].to_series()
    again = run(
        {"controller": {"start": 2030, "latitudes": dict(shares[shares > 0])}}, goals=goals, members=40
    )
    assert safest["confirmed_risk_low"] <= again["chance"][1].mean() <= safest["confirmed_risk_high"]
    assert "is safer than the pathway as it stands" in assessment_report(results).finding


@pytest.mark.parametrize(
    ("pathway", "message"),
    [
        ({"schedule": {"start": 2030, "injection": {"60N": 5}, "altitude": 9}}, "12.3 to 22 km, not at 9"),
        ({"controller": {"start": 2030, "latitudes": "15N", "altitude": 13}}, "Within 30° of the equator"),
        ({"controller": {"start": 2030, "altitude": 13}}, "Give the latitudes"),
        ({"schedule": {"start": 2030, "depth": 0.1, "season": "MAM"}}, "not for depth"),
        ({"schedule": {"start": 2030, "injection": {"60N": 5}, "season": "MMA"}}, "not a season"),
        ({"schedule": {"start": 2030, "pulse": {"0N": 5}}}, "needs both pulse"),
        ({"schedule": {"start": 2030, "pulse": {"0N": 5}, "month": 6, "stop": 2040}}, "lasts one month"),
        (
            {"schedule": [{"start": 2030, "depth": 0.1}, {"start": 2090, "depth": 0.1}]},
            "schedule2.start: 2090",
        ),
        ({"schedule": [{"start": 2030, "dept": 0.1}]}, "schedule.dept: .*Did you mean depth"),
        ({"controller": {"start": 2030, "follow": "p1"}}, '"p1" is not a pathway.*Choose p0'),
        ({"controller": {"start": 2030, "follow": "p0", "target": 1.5}}, "either target"),
        ({"controller": {"start": 2030, "target": {"2030": 288}}}, "not a temperature"),
        ({"controller": {"start": 2030, "target": {"late": 1}}}, "controller.target.late: .*integer"),
    ],
)
def test_bad_values_are_refused(study, pathway, message):
    with pytest.raises(InputError, match=message):
        parse_study(study(SAI, SAI | pathway))
