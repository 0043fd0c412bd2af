from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, signal, stats

from climsignal.data.forcing_series import monthly_forcing
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.climate import SURFACE_VARIABLES
from climsignal.synthetic.cryosphere import Ramp
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.models import MODELS
from climsignal.synthetic.planted import PLANTED_COOLING, Box, PatternError
from climsignal.synthetic.scenarios import INPUTS, TRAINING_SCENARIOS, synthetic_forcing

FORCING = synthetic_forcing()


@pytest.fixture(scope="module")
def earth():
    return SyntheticEarth(regular_grid(12, 18), cooling=None)


def constant(years, **values):
    return pd.DataFrame({"scenario": "step", "year": range(1, years + 1), "erf_total_wm2": 0.0} | values)


def area_mean(field):
    return field.weighted(field["area"]).mean(("lat", "lon"))


def change(earth, table, variable="tas", model="Alder-1"):
    """Forced annual change from the unforced climate, (time, lat, lon)."""
    forced, rest = (
        earth.simulate(one, "step", (1, len(one)), model=model, variables=[variable], annual=True).forced
        for one in (table, constant(1))
    )
    return forced[variable][0] - rest[variable].values[0, 0]


def test_forced_response_is_the_mean_of_many_members(earth):
    runs, forced = earth.simulate(FORCING, "sai-termination", (2070, 2070), members=3000)
    for name in SURFACE_VARIABLES:
        values, truth = runs[name].values.astype(float), forced[name].values[0]
        # Where few members leave a bound, their mean is far from normal.
        varied = ((values > values.min(0)) & (values < values.max(0))).mean(0) > 0.05
        scores = (values.mean(0) - truth)[varied] / stats.sem(values[:, varied])
        assert varied.sum() > 100
        assert 0.75 < np.sqrt(np.mean(scores**2)) < 1.25, name
        assert np.nanmax(np.abs(values.mean(0) - truth)[~varied], initial=0) < 2e-3 * np.nanmax(truth)


@given(st.floats(240, 300), st.floats(0.2, 8), st.sampled_from([Ramp(272, 263), Ramp(270, 278, 39)]))
def test_ramp_mean_matches_quadrature(mean, deviation, ramp):
    kelvin = np.linspace(mean - 9 * deviation, mean + 9 * deviation, 20001)
    expected = integrate.trapezoid(ramp.value(kelvin) * stats.norm.pdf(kelvin, mean, deviation), kelvin)
    assert ramp.mean(np.array(mean), np.array(deviation)) == pytest.approx(expected, abs=1e-5)


def test_a_member_does_not_depend_on_its_company(earth):
    together = earth.simulate(FORCING, "high", (1850, 1852), members=4).runs
    alone = earth.simulate(FORCING, "high", (1850, 1852), members=[2], variables=["PRECT"]).runs
    np.testing.assert_array_equal(alone["pr"][0], together["pr"][2])
    assert alone["member"].item() == "r3"


def test_seeds_scenarios_and_models_share_no_variability(earth):
    def variability(world, scenario="high", model="Alder-1"):
        runs, forced = world.simulate(FORCING, scenario, (1850, 1869), model=model, variables=["tas"])
        return (runs["tas"].values - forced["tas"].values).ravel()

    other_seed = SyntheticEarth(earth.cells.grid, seed=1)
    series = [
        variability(earth),
        variability(other_seed),
        variability(earth, "overshoot"),
        variability(earth, model="Elm"),
    ]
    assert np.abs(np.corrcoef(series) - np.eye(4)).max() < 0.05


def test_stepping_gives_each_member_its_own_forcing(earth):
    shaded = FORCING.assign(aod=np.where(FORCING["year"] >= 1860, 0.3, 0))
    tables = (FORCING, shaded)
    inputs = np.stack([monthly_forcing(table, "high", list(INPUTS)).values for table in tables])
    state = earth.start(FORCING, "high", 1860, members=2)
    years = [earth.step(state, inputs[:, month : month + 12]) for month in (120, 132)]
    assert state.year == 1862
    for member, table in enumerate(tables):
        run = earth.simulate(table, "high", (1860, 1861), [member]).runs
        for name in SURFACE_VARIABLES:
            stepped = np.concatenate([year[name][member] for year in years])
            np.testing.assert_allclose(stepped, earth.cells.stack(run[name])[0], rtol=1e-5, atol=1e-3)


def test_stepping_without_variability_gives_the_forced_response(earth):
    forced = earth.simulate(FORCING, "sai-steps", (2025, 2025)).forced
    months = monthly_forcing(FORCING, "sai-steps", list(INPUTS))
    inputs = months.values[None, months["year"].values == 2025]
    for name, fields in earth.step_expected(earth.start(FORCING, "sai-steps", 2025, 3), inputs).items():
        np.testing.assert_allclose(fields, earth.cells.stack(forced[name]), rtol=1e-6)


@given(st.floats(-5, 15), st.floats(0, 1), st.floats(-1, 1), st.floats(-1, 1))
def test_masks_and_bounds_hold_under_any_forcing(earth, greenhouse, depth, tilt, polar):
    table = constant(5, erf_total_wm2=greenhouse, aod=depth, aod_north_south=tilt, aod_equator_pole=polar)
    land = earth.static["sftlf"].values
    for data in earth.simulate(table, "step", (5, 5), 2, variables=[*SURFACE_VARIABLES, "AODVISstdn"]):
        for name, field in data.items():
            assert field.dtype == np.float32
            assert (np.isnan(field.values) == ((land == 0) & (name in ("TSA", "ALTMAX")))).all()
            assert field.min() >= 0
        assert (data["ICEFRAC"].values <= 1 - land + 1e-6).all()
        assert (data["SNOWHLND"].values[..., land == 0] == 0).all()


@pytest.mark.parametrize("model", ["Larch", "Rowan"])
def test_warming_is_fast_then_slow_and_ends_near_the_sensitivity(earth, model):
    warming = area_mean(change(earth, constant(800, erf_total_wm2=3.7), model=model)).values
    assert warming[-1] == pytest.approx(MODELS[model].sensitivity, rel=0.1)
    assert 0.45 < warming[14] / warming[-1] < 0.8
    assert (np.diff(warming[:300]) > 0).all()


def test_land_and_the_arctic_warm_most(earth):
    warming = change(earth, constant(50, erf_total_wm2=3.7))[-1]
    land = earth.static["sftlf"]
    assert area_mean(warming.where(warming["lat"] > 65)) > 1.5 * area_mean(warming)
    assert area_mean(warming.where(land > 0.8)) > 1.3 * area_mean(warming.where(land < 0.2))


def test_ice_loss_is_not_proportional_to_forcing(earth):
    weak, strong = (
        change(earth, constant(30, erf_total_wm2=erf), "ICEFRAC")[-1].values for erf in (2.0, 10.0)
    )
    best_scaling = weak * (weak * strong).sum() / (weak**2).sum()
    assert np.linalg.norm(strong - best_scaling) > 0.15 * np.linalg.norm(strong)


def test_the_rain_belt_leaves_the_shaded_hemisphere(earth):
    rain = change(earth, constant(15, aod=0.2, aod_north_south=0.2), "pr")[-1].mean("lon")
    assert rain.sel(lat=7.5) < -0.2 and rain.sel(lat=-7.5) > 0.2


def test_el_nino_oscillates_and_rain_is_skewed(earth):
    runs, forced = earth.simulate(FORCING, "unforced", (1850, 2149), variables=["tas", "pr"])
    index = (runs["tas"][0] - forced["tas"][0]).sel(lat=7.5, lon=230).values
    frequency, power = signal.welch(index, fs=12, nperseg=480)
    assert 3 < 1 / frequency[power.argmax()] < 5.5
    assert np.corrcoef(index[24:], index[:-24])[0, 1] < -0.1
    assert stats.skew(runs["pr"].values[0, ::12]).min() > 0.3


def test_the_planted_cooling_keeps_to_its_box_and_decades(earth):
    hazy, clear = (
        earth.cells.stack(
            world.simulate(FORCING, "high", (1990, 2060), variables=["tas"], annual=True).forced["tas"]
        )[0]
        for world in (SyntheticEarth(earth.cells.grid), earth)
    )
    cooling, inside = clear - hazy, PLANTED_COOLING.box.contains(earth.cells)
    assert cooling[30, inside].min() > max(2, 5 * cooling[30, ~inside].max())
    assert (cooling[:6] == 0).all() and np.abs(cooling[60:]).max() < 0.05


def test_a_pattern_error_scales_warming_inside_its_box_only(earth):
    box = Box(-20, 20, 340, 40)
    observed = replace(MODELS["Elm"], pattern_error=PatternError(box, 0.25))
    table = constant(10, erf_total_wm2=5.0)
    wrong, right = (earth.cells.stack(change(earth, table, model=model))[-1] for model in (observed, "Elm"))
    assert box.contains(earth.cells).sum() == 6
    np.testing.assert_allclose(wrong / right, np.where(box.contains(earth.cells), 0.25, 1), atol=1e-3)


def test_models_differ_in_bias_and_relatives_differ_least(earth):
    forced = earth.simulate(FORCING, "unforced", (1850, 1850), model=list(MODELS), annual=True).forced
    maps = forced["tas"][:, 0].swap_dims(simulation="model")
    offsets = area_mean(maps) - area_mean(maps.sel(model="Alder-1"))
    np.testing.assert_allclose(offsets, [model.bias for model in MODELS.values()], atol=1e-3)
    distance = (maps - maps.sel(model="Alder-1")).std(("lat", "lon"))
    assert distance.sel(model="Alder-2") < 0.6 * distance[2:].min()


def test_annual_means_weigh_months_by_their_days(earth):
    monthly, annual = (
        earth.simulate(FORCING, "high", (1850, 1850), annual=flag).runs for flag in (False, True)
    )
    expected = monthly["tas"].weighted(monthly["time"].dt.days_in_month).mean("time")
    np.testing.assert_allclose(annual["tas"][:, 0], expected, atol=2e-4)
    assert "month" not in annual.coords


def test_it_runs_on_unstructured_cells(earth):
    cells = earth.cells
    grid = xr.Dataset(coords={name: ("ncol", getattr(cells, name)) for name in ("lat", "lon", "area")})
    runs = SyntheticEarth(grid).simulate(FORCING, "high", (1850, 1850)).runs
    assert runs["tas"].dims == ("simulation", "time", "ncol") and runs.attrs["synthetic"] == "yes"
    assert 285 < runs["tas"].weighted(runs["area"]).mean() < 290


def test_training_schedules_separate_the_inputs_and_keep_depth_positive():
    rows = FORCING[FORCING["scenario"].isin(TRAINING_SCENARIOS) & FORCING["year"].between(2020, 2099)]
    assert np.linalg.eigvalsh(rows[list(INPUTS)].corr()).min() > 0.3
    depth = np.polynomial.legendre.legval(np.linspace(-1, 1, 41), FORCING[list(INPUTS[1:])].values.T)
    assert depth.min() >= 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"years": (1800, 1900)}, "runs from 1850 to 2150"),
        ({"years": (1900, 1890)}, "the earlier first"),
        ({"model": "Oak"}, "Choose from Alder-1"),
        ({"variables": ["wind"]}, "has no 'wind'"),
        ({"members": 0}, "one or more"),
        ({"members": 10**6}, "GiB of memory"),
    ],
)
def test_mistakes_are_named(earth, mistake, message):
    with pytest.raises(InputError, match=message):
        earth.simulate(FORCING, "high", **({"years": (1850, 2100)} | mistake))


def test_a_year_of_forcing_must_fit_the_members(earth):
    with pytest.raises(InputError, match=r"\(3 or 1, 12, 4\)"):
        earth.step(earth.start(FORCING, "high", 1850, members=3), np.zeros((2, 12, 4)))


def test_it_is_stepped_by_named_inputs_as_an_emulator_is():
    earth, table = SyntheticEarth(regular_grid(4, 6), cooling=None), synthetic_forcing()
    tabled, given = (earth.start(table, name, 2020, 2) for name in ("sai-ramp", "high"))
    for _ in range(10):
        depth = tabled.tabled("aod")
        np.testing.assert_allclose(
            earth.step_expected(given, {"aod": depth})["tas"], earth.step_expected(tabled)["tas"]
        )
    assert depth.min() > 0.04 and not np.any(given.extrapolated)
