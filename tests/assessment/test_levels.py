"""Warming levels, many climate models, and what is known about the data, on runs with planted values."""

import numpy as np
import pytest
import xarray as xr

from climsignal import InputError, assess, prepare
from climsignal.data.facts import Facts
from climsignal.report.assessment.tables import level_table
from climsignal.runtime.notices import collect_notices


def steady_warming(member, year, month, lat, lon):
    return 280 + 0.04 * (year - 1990).clip(min=0)


def of_models(runs, *names):
    return runs.assign_coords(model=("simulation", list(names)))


@pytest.mark.parametrize(
    ("first_year", "keys", "in_2019", "words"),
    [
        (1850, {}, 1.18, "own 1850–1900"),
        (2015, {}, 1.24, "observed 1.24 K in 2015–2024"),
        (1990, {}, 0.85 + 0.6, "observed 0.85 K in 1995–2014"),
        (2015, {"base_warming": 1.0}, 0.9, "taken as 1 K"),
    ],
)
def test_levels_are_passed_in_the_middle_of_the_first_twenty_years_above(
    study, planted, first_year, keys, in_2019, words
):
    """`in_2019` is the warming at 2019.5, from which it goes on at 0.04 K a year."""
    runs = planted(steady_warming, 2, (first_year, 2059), grid=(2, 2))
    goals = [{}, {"threshold": "above_preindustrial", "fails_above": 2}]
    results = assess(study({"files": "a"}, goals=goals, levels=[1.995, 4], **keys), {"a": runs}).isel(
        pathway=0
    )
    assert words in results.attrs["preindustrial"]
    year = np.ceil(2019 + (1.995 - in_2019) / 0.04)
    assert results["level_year"].sel(quantile=0.5).values.tolist() == [year, np.inf]
    assert results["level_chance"].values.tolist() == [1, 0]
    np.testing.assert_allclose(
        results["level_change"].sel(level=1.995), 0.04 * (year + 0.5 - 2022), atol=1e-3
    )
    assert results["level_series"].sel(level=1.995, goal="g1", quantile=0.5) == pytest.approx(
        2.015, abs=0.021
    )
    assert results["effect"].values == pytest.approx([1.3, in_2019 + 1.4], abs=1e-3)


def test_a_run_that_starts_above_a_level_is_not_said_to_pass_it_then(study, planted):
    given = {"a": planted(steady_warming), "b": planted(steady_warming, years=(2035, 2059))}
    table = level_table(assess(study({"files": "a"}, {"files": "b"}, levels=[1.5]), given))
    assert table["Year"].str.replace("\N{NO-BREAK SPACE}", " ").tolist() == ["2026 (≤2024 to 2030)", "≤2044"]


def test_a_level_that_cannot_be_known_is_refused(study, planted):
    goals = [{"threshold": "above_preindustrial", "fails_above": 2}]
    with pytest.raises(InputError, match="base_warming"):
        assess(
            study({"files": "a"}, goals=goals, years=[2030, 2059], base=[2030, 2039]),
            {"a": planted(steady_warming, years=(2030, 2059))},
        )


def test_families_of_models_count_once_and_are_compared_where_both_pathways_have_them(study, planted):
    def warming(*rates):
        rate = xr.DataArray(list(rates), dims="simulation")
        return planted(lambda member, year, *_: 280 + rate * (year >= 2040), len(rates))

    given = {
        "a": of_models(warming(2, 2, 4, -0.5), "CESM2", "CESM2", "NorESM2", "MIROC6"),
        "b": of_models(warming(1.5, -1), "CESM2", "MIROC6"),
    }
    results = assess(study({"files": "a"}, {"files": "b"}), given).sel(goal="g0")
    assert results["chance"].values.tolist() == [0.5, 0.5] and results["failures"][0] == 3
    assert results["effect"][0] == pytest.approx((3 - 0.5) / 2) and results["effect_agreement"][0] == 0.5
    assert [results[f"effect_{end}"][0].item() for end in ("low", "high")] == pytest.approx(
        [-0.5, 4], abs=1e-3
    )
    assert results["effect_difference"][1] == pytest.approx(-0.5)
    np.testing.assert_allclose(results["model_effect"], [[2, 4, -0.5], [1.5, np.nan, -1]], atol=1e-4)
    alone = assess(study({"files": "a", "climate_models": "noresm2"}), given)
    assert alone["effect"].item() == pytest.approx(4) and "model" not in alone.dims


def test_a_file_whose_global_mean_was_removed_gives_no_warming(study, planted):
    runs = planted(lambda member, year, month, lat, lon: 280 + (0.02 + 0.02 * (lat > 60)) * (year - 2015))
    given = {"a": prepare(runs, remove_global_mean=True), "b": runs}
    with pytest.raises(InputError, match="global mean of tas was removed"):
        assess(study({"files": "a"}), given)
    arctic = [{"region": {"south": 60}}]
    results = assess(study({"files": "a"}, goals=arctic), given)
    assert "warming" not in results and "relative to the global mean" in results["effect_label"].item()
    with pytest.raises(InputError, match="cannot be compared"):
        assess(study({"files": "a"}, {"files": "b"}, goals=arctic), given)


def test_anomalies_from_different_periods_are_compared_only_as_changes(study, planted):
    runs = planted(steady_warming)
    given = {"a": prepare(runs, base=(2015, 2024)), "b": prepare(runs, base=(2040, 2049))}
    with pytest.raises(InputError, match=r"from 2015–2024, and .* from 2040–2049"):
        assess(study({"files": "a"}, {"files": "b"}, goals=[{"threshold": "absolute"}]), given)
    with collect_notices() as notices:
        results = assess(study({"files": "a"}, {"files": "b"}), given)
    np.testing.assert_allclose(results["effect"], 1.3, atol=1e-3)
    np.testing.assert_allclose(results["global_warming"][0], results["global_warming"][1], atol=1e-3)
    assert not notices


def test_an_emulators_file_keeps_its_error_its_extrapolation_and_its_warnings(study, planted):
    runs = planted(lambda member, year, *_: 280 + (1.2 + 0.001 * member) * (year >= 2040), 30)
    facts = Facts(False, "model", 2055, ("Injection was learned as ssp245.",), (("tas", 0.3),))
    with collect_notices() as notices:
        real, drawn = (
            assess(study({"files": "a"}), {"a": a}).squeeze()
            for a in (runs, runs.assign_attrs(facts.attributes()))
        )
    assert real["chance_low"] > 0.85 and drawn["chance_low"] < 0.1
    assert drawn["effect_high"] - drawn["effect"] == pytest.approx(0.6, rel=0.15)
    assert drawn["emulated"] and drawn["goal_extrapolated"] == 0.5 and facts.warnings[0] in notices
    with pytest.raises(InputError, match="Name the emulator"):
        assess(study({"files": "a"}), {"a": runs.assign_attrs(source="climsignal default emulator")})


@pytest.mark.parametrize("goal", [{"season": "JJA"}, {"index": "degree_months", "above": 290}])
def test_annual_means_give_no_season_and_no_months(study, planted, goal):
    with pytest.raises(InputError, match=r"has annual means, which cannot give .* monthly runs"):
        assess(study({"files": "a"}, goals=[goal]), {"a": prepare(planted(steady_warming), annual=True)})
