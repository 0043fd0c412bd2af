"""The default emulator against the synthetic Earth, whose forced response is known."""

import numpy as np
import pytest
import xarray as xr

from benchmarks.skill import response_errors
from climsignal import Emulator, InputError


def annual(ensemble, name):
    return ensemble[name].values.reshape(ensemble.sizes["simulation"], -1, 12, ensemble["area"].size).mean(2)


def rms(values, area):
    return np.sqrt(np.average(np.nan_to_num(values**2).reshape(-1, area.size).mean(0), weights=area))


def test_an_unseen_termination_is_recovered_and_the_network_helps_with_ice(trained, planet):
    errors, linear = (response_errors(one, planet) for one in (trained, trained.linear_baseline()))
    assert len(errors) == 6 and errors.max() < 0.1, errors
    assert errors["ICEFRAC"] < linear["ICEFRAC"]


def test_every_part_shows_its_parameters_by_name(trained):
    parts = trained.parameters
    assert {"driver", "response", "marginals", "marginals/local", "variability/modes"} <= set(parts)
    assert dict(parts["marginals"]["spread"].sizes) == {"step": 12, "variable": 6, "cell": 120}


def test_the_network_is_never_worse_than_linear_on_validation_data(trained):
    assert all(scores["crps"] <= scores["crps_linear"] for scores in trained.skill.values())
    assert trained.skill["ICEFRAC"]["crps"] < 0.97 * trained.skill["ICEFRAC"]["crps_linear"]


def test_a_subset_draws_the_same_values(trained, table):
    def year(emulator):
        return emulator.step(emulator.start(table, "high", 2050, 2, replicates=[0, 1]), {"aod": [0, 0.1]})

    whole, cells = year(trained), [5, 60, 119]
    for names in (["ICEFRAC", "tas"], ["pr"]):
        for name, values in zip(names, year(trained.subset(names, cells)).values(), strict=True):
            np.testing.assert_allclose(values, whole[name][..., cells], atol=1e-3)


def test_bounds_and_masks_hold_far_outside_training(trained, planet, table):
    hot = table.assign(
        erf_total_wm2=np.where(table["year"].between(2050, 2099), 4, 1) * table["erf_total_wm2"]
    )
    run = trained.run(hot, "sai-steps", (2080, 2099), members=3)
    assert run["extrapolated"].all()
    assert min(run[name].min() for name in ("pr", "ICEFRAC", "SNOWHLND", "ALTMAX")) >= 0
    assert run["ICEFRAC"].max() <= 1 and np.isfinite(run["tas"]).all()
    land = planet.static["sftlf"]
    assert (run["TSA"].notnull() == (land > 0)).all()
    assert run["ICEFRAC"].where(land == 1, 0).max() < 1e-9 and run["SNOWHLND"].where(land == 0, 0).max() == 0


def test_a_thousand_years_at_constant_forcing_do_not_drift(trained, table):
    run = trained.run(table, "high", (2015, 3014), members=2, hold_forcing=2060)
    means = annual(run, "tas") @ trained.layout.weights[0]
    assert all(np.isfinite(run[name]).all() for name in ("tas", "pr", "ICEFRAC"))
    forced = annual(trained.forced_response(table, "high", (2015, 3014), hold_forcing=2060), "tas")
    forced = forced @ trained.layout.weights[0]
    assert abs(forced[0, -1] - forced[0, -100]) < 0.04
    means -= forced
    assert abs(means[:, 400:700].mean() - means[:, 700:].mean()) < 0.04
    assert 0.8 < means[:, 700:].std() / means[:, 400:700].std() < 1.25


@pytest.mark.parametrize("name", ["tas", "pr", "ICEFRAC"])
def test_members_vary_as_the_earth_does(trained, planet, table, name):
    ours, truth = (
        trained.run(table, "high", (2030, 2069), 24),
        planet.simulate(table, "high", (2030, 2069), 24).runs,
    )
    area = planet.cells.area

    def sizes(run):
        weather = (run[name] - run[name].mean("simulation")).to_dataset()
        monthly = weather[name].values.reshape(24, -1, area.size)
        return np.array([rms(monthly, area), rms(annual(weather, name), area), (monthly @ area).std()])

    np.testing.assert_allclose(sizes(ours) / sizes(truth), 1, atol=0.12)


def test_a_member_depends_on_its_seed_and_number_alone(trained, table):
    def year(members, seed=0, **options):
        state = trained.start(table, "high", 2040, members, seed, **options)
        trained.step(state)
        return trained.step(state)["pr"]

    together = year(range(40))
    np.testing.assert_allclose(year([37])[0], together[37], atol=1e-3)
    assert np.abs(year([37], seed=1)[0] - together[37]).mean() > 0.1
    np.testing.assert_allclose(year([3, 4], replicates=[7, 2])[1], year([4], replicates=[2])[0], atol=1e-3)


def test_each_member_can_have_its_own_forcing(trained, table):
    def year(members, depth):
        return trained.step(trained.start(table, "high", 2050, members, replicates=members), {"aod": depth})[
            "tas"
        ]

    both = year([0, 1], [0.0, 0.3])
    np.testing.assert_allclose(both[1], year([1], 0.3)[0], atol=1e-3)
    assert both[1].mean() < year([1], 0.0).mean() - 0.3


def test_knowing_last_month_beats_the_forced_response(trained, planet, table):
    data = trained.align(planet.simulate(table, "high", (2040, 2059), [50]).runs, table)
    following, blind = (trained.start(table, "high", 2040) for _ in range(2))
    errors = []
    for year in range(2040, 2060):
        truth = data.read(data.runs[0], year, year)
        guesses = trained.step_one_ahead(following, truth)["tas"], trained.step_expected(blind)["tas"][0]
        errors.append([rms(guess - truth[:, 0], planet.cells.area) ** 2 for guess in guesses])
    one_step, forced = np.mean(errors[1:], 0)
    assert one_step < 0.92 * forced


def test_the_coefficients_error_is_what_refits_on_new_runs_miss_the_truth_by(planet, table, monkeypatch):
    """This Earth follows its table alone, so the error of form, sized for real models, is left out."""
    for sizes in ("_FLOORS", "_GROWTHS"):
        monkeypatch.setattr(f"climsignal.emulator.response.error.{sizes}", (0, 0, 0))

    def late_map(emulator, **options):
        state = emulator.start(table, "high", 2080, **options)
        return emulator.step_expected(state)["tas"].mean(1)

    fits = [
        Emulator(model="linear", inputs=["erf_total_wm2"]).fit(
            planet.simulate(table, "high", (2000, 2099), [2 * i, 2 * i + 1], variables=["tas"]).runs, table
        )
        for i in range(10)
    ]
    truth = planet.step_expected(planet.start(table, "high", 2080, variables=["tas"]))["tas"].mean(1)
    refits = np.square([late_map(fit) - truth for fit in fits])
    replicates = np.mean([late_map(fit, members=range(50), replicates=range(50)).var(0) for fit in fits], 0)
    assert 0.75 < np.sqrt(replicates.mean() / refits.mean()) < 1.5


def test_one_member_a_scenario_is_enough(planet, table):
    runs = [planet.simulate(table, s, (2000, 2099), variables=["tas"]).runs for s in ("high", "overshoot")]
    emulator = Emulator(model="linear", inputs=["co2_ppm"]).fit(xr.concat(runs, "simulation"), table)
    assert "scattered years" in emulator.held_out
    ours = annual(emulator.run(table, "high", (2020, 2079), 20), "tas")
    truth = annual(planet.simulate(table, "high", (2020, 2079), 20, variables=["tas"]).runs, "tas")
    assert rms(ours.mean(0) - truth.mean(0), planet.cells.area) < 0.25
    assert 0.85 < ours.std(0).mean() / truth.std(0).mean() < 1.15


def test_members_linearised_about_a_path_stay_near_their_exact_values(trained, table, planet):
    """Depths a fifth off the path, as a controller's are. The error is held against their effect."""

    def decade(depths, about=None):
        state = trained.start(table, "high", 2050, 2, paired=True)
        return trained.step(state, {"aod": depths}, years=10, about=about)

    path, exact, near = decade(0.2), decade([0.16, 0.24]), decade([0.16, 0.24], {"aod": 0.2})
    for name, share in {"tas": 0.1, "pr": 0.6, "ICEFRAC": 0.8}.items():
        effect, error = ((fields[name] - exact[name]).mean(1) for fields in (path, near))
        assert 0 < rms(error, planet.cells.area) < share * rms(effect, planet.cells.area), name
    assert np.nanmin(near["ICEFRAC"]) >= 0 and np.nanmax(near["ICEFRAC"]) <= 1 and near["pr"].min() >= 0
    np.testing.assert_allclose(decade(0.2, {"aod": 0.2})["tas"], path["tas"], atol=1e-4)


@pytest.mark.parametrize("about", [None, {"aod": 0.1}])
@pytest.mark.parametrize("method", ["step", "step_expected"])
def test_several_years_at_once_equal_one_at_a_time(trained, table, method, about):
    depths = np.random.default_rng(0).uniform(0, 0.2, (2, 36))
    together, apart = (trained.start(table, "high", 2050, [4, 9], replicates=[1, 0]) for _ in range(2))
    step = getattr(trained, method)
    years = [step(apart, {"aod": year}, about=about) for year in np.split(depths, 3, axis=1)]
    for name, values in step(together, {"aod": depths}, years=3, about=about).items():
        np.testing.assert_allclose(values, np.concatenate([year[name] for year in years], 1), atol=1e-3)


def test_members_beside_others_are_those_that_they_would_be_alone(trained, table):
    first = trained.start(table, "high", 2050, 3, paired=True)
    beside = trained.start(table, "overshoot", 2050, 3, paired=True, beside=first)
    alone = trained.start(table, "overshoot", 2050, 3, paired=True)
    for years in (2, 1):
        trained.step(first, years=years)
        np.testing.assert_equal(trained.step(beside, years=years), trained.step(alone, years=years))
    with pytest.raises(InputError, match="must be paired"):
        trained.start(table, "overshoot", 2053, 3, beside=first)


def test_members_with_their_own_error_spread_by_that_error(trained, table):
    emulator, years = trained.linear_baseline().subset("tas"), (2095, 2095)
    plain, drawn = (emulator.run(table, "high", years, 400, with_error=flag)["tas"] for flag in (False, True))
    stated = emulator.forced_response(table, "high", years)["tas_error"][0]
    np.testing.assert_allclose((drawn - plain).std("simulation"), stated, rtol=0.2)
