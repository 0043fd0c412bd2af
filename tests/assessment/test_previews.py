import numpy as np
import pytest
import xarray as xr

from climsignal import Emulator, assess
from climsignal.assessment.previews import Previews
from climsignal.assessment.study.reading import parse_study


@pytest.fixture(scope="module")
def given():
    return {"world": Emulator.load("builtin:world", "cpu")}


def study(members=7, scenario="ssp245", target=1.2, **goal):
    source = {"emulator": "world", "scenario": scenario}
    controller = {"start": 2030, "target": target, "latitudes": ["15S", "30N"]}
    goal = {"variable": "tas", "region": "Peru", "period": [2036, 2040], "threshold": "change", **goal}
    return {
        "years": [2020, 2040],
        "base": [2020, 2025],
        "compare": goal["period"],
        "reference": "none",
        "members": members,
        "levels": [],
        "pathway": [{"name": "none", **source}, {"name": "held", **source, "controller": controller}],
        "goal": [{"name": "goal", "fails_above": 1, **goal}],
    }


def assert_same(preview, results):
    for name in (
        "effect",
        "effect_low",
        "effect_difference",
        "series",
        "global_warming",
        "injection",
        "change",
    ):
        np.testing.assert_allclose(preview[name], results[name], atol=2e-3, err_msg=name)


def test_a_first_look_is_the_study_of_its_members(given):
    first, last = (view for view in Previews(given, "cpu").results(parse_study(study())) if view is not None)
    assert first["members"].values.tolist() == [4, 4] and last["members"].values.tolist() == [7, 7]
    assert_same(first, assess(study(4), given))


def test_nothing_that_is_kept_or_given_up_changes_a_later_study(given):
    previews = Previews(given, "cpu")
    for changes in (
        {},
        {"target": 1.0},
        {"period": [2031, 2035], "region": "Mali"},
        {"variable": "pr"},
        {"variable": "pr", "season": "DJF"},
        {"scenario": "ssp585"},
    ):
        given_up = previews.results(parse_study(study(**changes | {"target": 0.5})))
        for _ in range(6):
            next(given_up)
        *_, last = previews.results(parse_study(study(**changes)))
        assert isinstance(last, xr.Dataset)
        assert_same(last, assess(study(**changes), given))


def test_a_kept_pathway_serves_beside_another_standard_scenario(given):
    previews, other = Previews(given, "cpu"), study(4)
    list(previews.results(parse_study(other)))
    other["pathway"][0]["scenario"] = "ssp585"
    *_, last = previews.results(parse_study(other))
    assert_same(last, assess(other, given))


def test_a_sign_is_clear_where_the_worlds_agree_on_it(given):
    hot = assess(study(20, "ssp585", target=0, variable="tas"), given).isel(field=0)
    held, tropics = hot.sel(pathway="held"), {"lat": slice(-20, 20)}
    assert hot["change_is_clear"].sel(pathway="none", **tropics).mean() > 0.8
    assert (held["change_difference"].sel(tropics) < 0).all()
    assert held["change_difference_is_clear"].sel(tropics).mean() > 0.95
    # A target that is never passed needs no injection, and so makes no difference.
    idle = assess(study(20, target=9, variable="pr"), given)
    assert not idle["change_difference_is_clear"].any() and idle["change_is_clear"].mean() < 0.2
