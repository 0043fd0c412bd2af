import subprocess
import sys
import warnings

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from climsignal import InputError
from climsignal.report.names import scenario_name, variable_label
from climsignal.sphere.cells import regular_grid

YEARS = np.arange(2000, 2004)


@pytest.fixture
def runs():
    """Two members of model A at 0 K and one of B at 3 K, warming by 1 K a year. The zones cancel by area."""
    time = xr.date_range("2000", periods=50, freq="MS", calendar="noleap", use_cftime=True)
    labels = {"model": ("simulation", ["A", "A", "B"]), "scenario": ("simulation", ["rcp85"] * 3)}
    grid = regular_grid(3, 4).assign_coords(time=time, **labels)
    tas = xr.DataArray([0.0, 0, 3], dims="simulation") + grid["time"].dt.year - 2000
    tas = tas + xr.DataArray([10, -10, 10], dims="lat") + 0 * grid["lon"]
    return grid.assign(tas=tas.assign_attrs(units="K"), pr=(2 + tas / 10).assign_attrs(units="mm/day"))


def test_an_ensemble_plots_whole_years_by_area_with_each_model_counted_once(runs):
    figure = runs.climsignal.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_xydata().T, [YEARS, YEARS - 1998.5], atol=1e-9)
    assert figure.axes[0].get_ylabel().split() == variable_label("tas", "K").split()
    assert [text.get_text() for text in figure.legends[0].texts] == ["RCP8.5"]


def test_a_mean_is_not_drawn_through_years_that_a_run_lacks(runs):
    short = runs["tas"].where((runs["model"] == "A") | (runs["time"].dt.year < 2002))
    np.testing.assert_allclose(
        short.climsignal.plot().axes[0].lines[-1].get_ydata(), [1.5, 2.5, np.nan, np.nan]
    )


def test_every_figure_draws_after_ordinary_xarray_work(runs):
    assert list(runs.climsignal.figures) == ["series", "maps", "change"]
    tas = runs["tas"]
    variants = [tas, tas.isel(simulation=0, time=0), tas.isel(lat=0, lon=0), tas.mean(["time", "lat", "lon"])]
    variants += [tas.isel(time=slice(5), simulation=0), tas.resample(time="YS").mean().mean("lon")]
    for data in variants:
        for name in data.climsignal.figures:
            assert data.climsignal.plot(name).axes[0].has_data()


def test_a_slice_of_a_result_is_drawn_without_its_report():
    chance = ("goal", "pathway"), [[0.25, 0.75]]
    labels = {"goal": ["Warming"], "pathway": ["A", "B"], "goal_description": ("goal", [""])}
    one_goal = xr.Dataset({"chance": chance}, labels).isel(goal=0)
    assert one_goal.climsignal.plot().axes[0].lines[0].get_xdata().tolist() == [0.25, 0.75]


def test_a_study_without_its_reference_is_drawn_without_its_report():
    labels = {"goal": ["Warming"], "pathway": ["A", "B"], "goal_description": ("goal", [""])}
    results = xr.Dataset({"chance": (("goal", "pathway"), [[0.25, 0.75]])}, labels, {"reference": "A"})
    assert results.sel(pathway=["B"]).climsignal.plot().axes[0].lines[0].get_xdata().tolist() == [0.75]


def test_a_users_own_grid_is_mapped_and_averaged_by_area(runs):
    own = runs["tas"].isel(simulation=0, drop=True).drop_vars("area").rename(lat="latitude", lon="longitude")
    np.testing.assert_allclose(own.climsignal.plot().axes[0].lines[-1].get_ydata(), YEARS - 2000, atol=1e-9)
    assert list(own.mean("time").climsignal.figures) == ["maps"]
    assert own.mean("time").climsignal.plot().axes[0].has_data()


def test_a_change_map_holds_the_change(runs):
    figure = runs["tas"].climsignal.plot("change")
    assert figure.axes[0].get_title() == "RCP8.5, 2002–2003 minus 2000–2001"
    assert figure.axes[1].get_xlim()[1] == pytest.approx(2)


@pytest.mark.parametrize("name", ["series", "maps"])
def test_one_panel_goes_on_the_users_axes_in_the_users_words(runs, name):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    labels = {"pr": "Rain", "rcp85": "High"}
    assert runs.climsignal.plot(name, ax=right, panel="b", labels=labels) is figure
    assert right.has_data() and not left.has_data()
    texts = " ".join(text.get_text() for text in right.findobj(lambda artist: hasattr(artist, "get_text")))
    assert "Rain (mm day⁻¹)" in texts and "High" in texts and "emperature" not in texts


def test_a_lone_panel_is_one_column_wide_and_wrong_names_are_refused(runs):
    assert runs.climsignal.plot(panel="a").get_figwidth() == 3.5
    with pytest.raises(InputError, match="series, maps, change"):
        runs.climsignal.plot("map")
    with pytest.raises(InputError, match="It has: a, b"):
        runs.climsignal.plot(panel="c")


def test_a_letter_that_the_font_lacks_comes_from_another(runs):
    letter = "\N{MATHEMATICAL BOLD SCRIPT CAPITAL A}"  # Matplotlib ships STIX, which has it.
    with warnings.catch_warnings(action="error"):
        figure = runs.climsignal.plot(labels={"tas": letter})
    assert len(figure.axes[0].yaxis.label.get_fontfamily()) == 2


def test_scenarios_are_spelled_as_the_field_does():
    spelled = scenario_name("rcp26, ssp534-over, ssp370-lowNTCF; not ssp2450 or my_ssp245")
    assert spelled == "RCP2.6, SSP5-3.4-OS, SSP3-7.0-lowNTCF; not ssp2450 or my_ssp245"


@pytest.mark.parametrize("imports", ["climsignal, xarray", "xarray, climsignal"])
def test_the_accessor_is_there_in_either_order_without_matplotlib(imports):
    script = f"import sys, {imports}; xarray.Dataset().climsignal; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
