"""Models saved by commit 56a2768 open whole, and give the answers that they gave then."""

import tarfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import Emulator, Indicator
from tests.migration.format1 import ARCHIVE, RECIPES, SCENARIOS, emulator_answers, indicator_answers


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("model", SCENARIOS)
def test_an_emulator_gives_the_same_response_and_spread(saved, tmp_path, model, saved_again):
    emulator = Emulator.load(saved / model, "cpu")
    if saved_again:
        emulator.save(tmp_path / "model")
        emulator = Emulator.load(tmp_path / "model", "cpu")
    found = emulator_answers(emulator, pd.read_csv(saved / "forcing.csv"))
    for name, expected in np.load(saved / f"{model}.npz").items():
        if "spread" in name:  # Other weather is drawn: 400 members give a spread to 3.5 %.
            ratios = found[name][expected > 0.1 * expected.max()] / expected[expected > 0.1 * expected.max()]
            assert ratios.mean() == pytest.approx(1, abs=0.06), name
            assert np.abs(ratios - 1).max() < 0.25, name
        else:
            share = 0.02 if name.startswith("mean") else 1e-5
            tolerance = share * np.ptp(expected.astype(float))
            np.testing.assert_allclose(found[name], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_indicator_gives_the_same_dates(saved, recipe):
    indicator = Indicator.load(saved / f"indicator-{recipe}")
    found = indicator_answers(indicator, xr.load_dataset(saved / "runs.nc"))
    expected = np.load(saved / f"indicator-{recipe}.npz")
    assert np.ptp(expected["predicted_year"]) > 20
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=0.01, err_msg=name)


def test_an_emulator_of_depth_takes_teragrams_and_has_an_error(saved):
    emulator, name = Emulator.load(saved / "default", "cpu"), SCENARIOS["default"]
    table, last = pd.read_csv(saved / "forcing.csv").query("scenario == @name"), emulator.training_years[1]
    table, since = table.assign(**dict.fromkeys(table.filter(like="aod"), 0.0)), table["year"] > last - 5
    control, cooled = (
        emulator.forced_response(table.assign(injection_0N=rate * since), name, (last, last))
        for rate in (0, 8)
    )
    assert 0.1 < (control["tas"] - cooled["tas"]).mean() < 3
    assert 0 < cooled["tas_error"].mean() < 3
