"""Gridded records for runs that are means over regions."""

import numpy as np
import pytest

from climsignal import Emulator, Indicator, InputError, box, extract, prepare, read_outlines
from climsignal.data.countries import country_codes
from climsignal.indicator.inputs.runs import one_scenario
from climsignal.synthetic.models import MODELS

BOXES = {
    f"{south} {west}": box(south, south + 60, west, west + 120)
    for south in (-90, -30, 30)
    for west in (0, 120, 240)
}


@pytest.fixture(scope="module")
def maps(simulate):
    return simulate((1950, 2030), list(MODELS)[:3])


def test_outlines_are_saved_with_an_indicator_which_then_dates_grids(maps, observed, brief, tmp_path):
    runs, means = prepare(maps, regions=BOXES), prepare(observed, regions=BOXES)
    Indicator(networks=3).fit(runs, observed, regions=BOXES).save(tmp_path / "with")
    Indicator(networks=3).fit(runs).save(tmp_path / "without")
    expected = Indicator.load(tmp_path / "without").predict(means)["predicted_year"]
    for indicator in (Indicator.load(tmp_path / "with"), Indicator.load(tmp_path / "without", BOXES)):
        np.testing.assert_allclose(indicator.predict(observed)["predicted_year"], expected, atol=0.02)
    with pytest.raises(InputError, match="Give the outlines as --regions"):
        Indicator.load(tmp_path / "without").predict(observed)


def test_countries_need_no_outlines(maps, observed, brief):
    outlines = {
        country_codes()[name]: read_outlines("countries")[name] for name in ("Brazil", "China", "Chad")
    }
    indicator = Indicator(networks=3).fit(prepare(maps, regions=outlines))
    dates = (
        indicator.predict(each)["predicted_year"] for each in (observed, prepare(observed, regions=outlines))
    )
    by_name = prepare(observed, regions=outlines).assign_coords(region=["Brazil", "China", "Chad"])
    for each in dates:
        np.testing.assert_allclose(each, indicator.predict(by_name)["predicted_year"], atol=0.02)


def test_members_of_the_world_emulator_differ_in_their_forced_response():
    members = Emulator.load("builtin:world").run(None, "ssp585", (1990, 2020), 4)[["tas"]]
    runs = prepare(members, annual=True, grid=20).load()
    found = extract(runs.isel(simulation=slice(3)), runs.isel(simulation=[3]))
    assert (found.attrs["training_models"], found.attrs["scored_against"]) == (3, "smoothed")


def test_natural_only_runs_are_not_chosen_over_historical_ones(maps):
    numbers, name = one_scenario(
        maps.assign_coords(scenario=("simulation", ["hist-nat", "historical", "hist-GHG"])), None
    )
    assert (numbers.tolist(), name) == ([1], "historical")
