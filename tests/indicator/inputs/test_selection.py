import numpy as np
import pytest

from climsignal.indicator.inputs.selection import select
from climsignal.indicator.settings import IndicatorSettings
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices


def chosen(runs, observations=(), **settings):
    with collect_notices() as notices:
        return select(runs, IndicatorSettings(**settings), observations), " ".join(notices)


def test_short_runs_are_left_out_and_a_lost_year_is_not(runs):
    runs = runs.copy(deep=True)
    runs["tas"][0, :30], runs["tas"][1, 110:], runs["tas"][2, 85] = np.nan, np.nan, np.nan
    selection, notices = chosen(runs, years=(1920, 2099))
    assert selection.maps.names == list(runs["simulation"].values[2:])
    assert np.argwhere(~selection.present).tolist() == [[0, 85]]
    assert np.isfinite(selection.maps.values).all()
    for text in ("it starts in 1950", "it ends in 2029", "lacks 2005"):
        assert text in notices


def test_a_few_long_runs_beat_many_short_ones(runs):
    runs = runs.isel(time=slice(90, None)).copy(deep=True)
    runs["tas"][3:, 21:] = np.nan
    selection, _ = chosen(runs)
    assert (selection.settings.years, selection.settings.base) == ((2010, 2099), (2010, 2039))
    assert len(selection.maps.names) == 3


def test_the_usual_base_may_lie_before_the_years_trained_on(runs):
    assert chosen(runs, years=(2000, 2099))[0].settings.base == (1961, 1990)


def test_one_scenario_is_trained_on(runs):
    mixed = runs.assign_coords(scenario=("simulation", ["rcp85"] * 6 + ["rcp26"] * 4))
    with pytest.raises(InputError, match=r"several scenarios \(rcp26, rcp85\)"):
        chosen(mixed)
    selection, _ = chosen(mixed, scenario="RCP8.5")
    assert (selection.settings.scenario, len(selection.maps.names)) == ("rcp85", 6)


def test_lasting_gaps_in_observations_are_masked_and_short_ones_are_not(runs, observed):
    patchy = observed.where((observed["lat"] > -60) & ((observed["lat"] < 60) | (observed["year"] > 1955)))
    selection, notices = chosen(runs, [patchy])
    assert np.array_equal(selection.layout.used[0], selection.layout.cells.lat > -60)
    assert "lasting gaps over 6.7%" in notices
    mean = runs["tas"][0, 0].where(runs["lat"] > -60).weighted(runs["area"]).mean()
    assert selection.layout.means(selection.maps.values)[0, 0, 0] == pytest.approx(mean.item(), abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"years": (2090, 2099)}, "at least 20 years"),
        ({"years": (2200, 2300)}, "--years"),
        ({"base": (1850, 1900)}, "base period 1850–1900"),
        ({"scenario": "ssp585"}, "The runs follow high"),
        ({"variables": ("pr",)}, "they hold tas"),
        ({"seasons": ("JJA",)}, "needs monthly data"),
    ],
)
def test_impossible_choices_are_refused(runs, settings, text):
    with pytest.raises(InputError, match=text):
        chosen(runs, **settings)


def test_an_input_that_never_changes_is_refused(runs):
    with pytest.raises(InputError, match="never changes"):
        chosen(runs * 0)


def test_a_job_too_large_for_memory_is_refused_before_it_is_read(runs):
    huge = runs.isel(simulation=0, drop=True)[["tas"]].chunk().expand_dims(simulation=50_000_000)
    with pytest.raises(InputError, match="GiB of memory"):
        chosen(huge)
