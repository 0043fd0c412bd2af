"""`Emulator.constrain` against left-out climate models."""

import numpy as np
import pytest
import xarray as xr

from benchmarks.attribution import projection_errors, projection_scores
from climsignal import Emulator, InputError, SyntheticEarth, assess, attribute, synthetic_forcing
from climsignal.data.facts import Facts
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.models import MODELS, SyntheticModel

TABLE = synthetic_forcing().query("scenario == 'high' and year <= 2100")
LATE = (2081, 2100)


def simulate(years, model, annual=True):
    earth = SyntheticEarth(regular_grid(4, 6), cooling=None)
    return earth.simulate(TABLE, "high", years, 1, model, ["tas", "pr"], annual)


def mean(runs, name="tas"):
    return runs[name].weighted(runs["area"]).mean(["time", "lat", "lon"]).values


def warming(emulator, name="tas"):
    late, early = (
        mean(emulator.forced_response(TABLE, "high", years), name) for years in (LATE, (1850, 1900))
    )
    return late - early


@pytest.fixture(scope="module")
def plain():
    return Emulator(inputs="erf_total_wm2").fit(simulate((1850, 2100), list(MODELS)).runs, TABLE)


@pytest.fixture(scope="module")
def mild():
    return simulate((1850, 2100), SyntheticModel("Observed", 2.3))


@pytest.fixture(scope="module")
def constrained(plain, mild):
    return plain.constrain(mild.runs.isel(time=slice(190)), TABLE)


def test_projections_move_to_the_truth_and_narrow(plain, constrained, mild):
    truth = mean(mild.forced.isel(time=slice(-20, None))) - mean(mild.forced.isel(time=slice(51)))
    before, after = warming(plain), warming(constrained)
    assert abs(after.mean() - truth) < 0.4 * abs(before.mean() - truth)
    assert 0.1 * before.std() < after.std() < 0.7 * before.std()
    assert constrained.model_weights == plain.model_weights


def test_rain_follows_the_warming_and_the_preindustrial_climate_stays(plain, constrained):
    per_kelvin = [warming(each, "pr") / warming(each) for each in (plain, constrained)]
    np.testing.assert_allclose(*per_kelvin, rtol=0.1)
    early = [
        each.forced_response(TABLE, "high", (1850, 1900))["tas"].mean("time") for each in (plain, constrained)
    ]
    np.testing.assert_allclose(*early, atol=1e-3)


def test_it_saves_loads_and_keeps_each_members_variability(plain, constrained, tmp_path):
    constrained.save(tmp_path / "model")
    loaded = Emulator.load(tmp_path / "model")
    members = loaded.run(TABLE, "high", LATE, 2)
    xr.testing.assert_equal(members, constrained.run(TABLE, "high", LATE, 2))
    assert "constrained by the record" in " ".join(Facts.of(members).warnings)
    departures = [
        each.run(TABLE, "high", LATE)["tas"].values - each.forced_response(TABLE, "high", LATE)["tas"].values
        for each in (plain, loaded)
    ]
    np.testing.assert_allclose(*departures, atol=1e-3)
    with pytest.raises(InputError, match="count twice"):
        loaded.constrain(members.isel(simulation=[0]), TABLE)
    with pytest.raises(InputError, match="count twice"):
        attribute(simulate((1950, 2020), SyntheticModel("Observed")).runs, emulator=loaded, forcing=TABLE)


def test_a_monthly_emulator_is_constrained_like_an_annual_one(constrained, mild):
    runs = simulate((1950, 2100), list(MODELS), annual=False).runs
    monthly = (
        Emulator(inputs="erf_total_wm2").fit(runs, TABLE).constrain(mild.runs.isel(time=slice(190)), TABLE)
    )
    assert warming(monthly).mean() == pytest.approx(warming(constrained).mean(), abs=0.15)


def test_one_record_and_several_families_are_needed(plain, mild):
    with pytest.raises(InputError, match="2 records"):
        plain.constrain(simulate((1950, 2020), list(MODELS)[:2]).runs, TABLE)
    with pytest.raises(InputError, match="5 families"):
        plain.select(plain.climate_models[:3]).constrain(mild.runs, TABLE)


def test_real_models_that_are_left_out_are_projected_better(shared_data):
    errors = projection_errors(shared_data, 1, ["ssp245"], draws=4)
    scores = projection_scores(errors, "model").loc["ssp245"]
    assert len(errors) >= 40 and scores["ratio"] <= 0.8 and 0.85 <= scores["members_hold"] <= 0.95


def test_a_study_constrains_its_pathways_or_takes_a_saved_emulator(shared_data, tmp_path):
    record, few = shared_data / "warming/igcc_observed.csv", Emulator.load("builtin:cmip6")
    few = few.select(few.climate_models[::4])
    few.constrain(record).save(tmp_path / "saved")
    sources = {
        "plain": {"emulator": "few"},
        "key": {"emulator": "few", "constrain": str(record)},
        "saved": {"emulator": str(tmp_path / "saved")},
    }
    study = {
        "years": [2015, 2060],
        "base": [2015, 2024],
        "reference": "plain",
        "members": 6,
        "pathway": [{"name": name, "scenario": "ssp245", **keys} for name, keys in sources.items()],
        "goal": [
            {
                "name": "Warming",
                "variable": "tas",
                "period": [2041, 2060],
                "threshold": "change",
                "fails_above": 1.0,
            }
        ],
    }
    margins = assess(study, {"few": few})["margin"]
    np.testing.assert_allclose(margins.sel(pathway="key"), margins.sel(pathway="saved"), atol=1e-4)
    assert margins.sel(pathway="key").std() < 0.9 * margins.sel(pathway="plain").std()
