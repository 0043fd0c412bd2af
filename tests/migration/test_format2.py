"""Models saved by commit eed170f open whole, and give the answers that they gave then."""

import tarfile
from functools import cache

import numpy as np
import pytest
import torch
import xarray as xr

from climsignal import Emulator, Indicator, InputError
from climsignal.runtime.notices import collect_notices
from tests.migration.format2 import ARCHIVE, CASES, NETWORKS, RECIPES, emulator_answers, indicator_answers

STATISTICAL = [case for case in CASES if case not in NETWORKS]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format2")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=["as saved", "saved again"])
def compare(request, saved):
    """Gives (name, today's answer, the recorded one) for those answers of a case that start with `kinds`."""

    @cache
    def answers(case):
        emulator = Emulator.load(saved / case, "cpu")
        if request.param == "saved again":
            emulator.save(saved / f"{case}-again")
            emulator = Emulator.load(saved / f"{case}-again", "cpu")
        return emulator_answers(emulator, case, saved)

    def pairs(case, kinds):
        recorded = np.load(saved / f"{case}.npz")
        names = [name for name in recorded if name.startswith(kinds)]
        assert names
        return [(name, answers(case)[name], recorded[name]) for name in names]

    return pairs


def assert_same(name, found, expected, share):
    expected = expected.astype(float)
    tolerance = share * (np.nanmax(expected) - np.nanmin(expected))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", STATISTICAL)
def test_the_forced_response_and_its_error_are_the_same(compare, case):
    for answer in compare(case, ("forced", "error", "extrapolated")):
        assert_same(*answer, share=1e-4)


@pytest.mark.parametrize("case", STATISTICAL)
def test_the_spread_of_members_is_the_same(compare, case):
    for name, found, expected in compare(case, "spread"):
        varying = expected > 0.1 * np.nanmax(expected)
        ratios = found[varying] / expected[varying]  # 400 members give a spread to 3.5 %.
        assert ratios.mean() == pytest.approx(1, abs=0.06), name
        assert np.abs(ratios - 1).max() < 0.25, name


@pytest.mark.parametrize("case", STATISTICAL)
def test_the_members_of_a_seed_are_the_same(compare, case):
    for answer in compare(case, "members"):
        assert_same(*answer, share=1e-4)


@pytest.mark.parametrize("case", NETWORKS)
def test_the_papers_networks_give_the_same_fields(compare, case):
    for answer in compare(case, "mean"):  # The mean of `fcnn` is over draws of its dropout.
        assert_same(*answer, share=1e-4 if case == "gcnn" else 0.01)


def test_a_gcnn_saved_without_noise_is_its_own_mean_and_says_so(saved):
    emulator, table = Emulator.load(saved / "gcnn", "cpu"), saved / "forcing.csv"
    with collect_notices() as notices:
        members = emulator.step(emulator.start(table, "high", 2040, 2))["tas"]
    expected = emulator.step_expected(emulator.start(table, "high", 2040))["tas"]
    assert (members == expected).all() and "members are all the same" in str(notices)
    with pytest.raises(InputError, match="Fit it again"):
        emulator.forced_response(table, "high", (2040, 2041))


def test_related_climate_models_share_a_weight(saved):
    assert Emulator.load(saved / "many").model_weights == {"Mild-1": 0.25, "Mild-2": 0.25, "Hot": 0.5}


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_indicator_gives_the_same_dates(saved, recipe):
    indicator = Indicator.load(saved / f"indicator-{recipe}")
    found = indicator_answers(indicator, xr.load_dataset(saved / "runs.nc"))
    expected = np.load(saved / f"indicator-{recipe}.npz")
    assert np.ptp(expected["predicted_year"]) > 20
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=0.01, err_msg=name)


@pytest.mark.parametrize("case", NETWORKS)
def test_fields_do_not_depend_on_whether_the_processor_has_bfloat16(saved, monkeypatch, case):
    def answers(has_bfloat16):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
        return emulator_answers(Emulator.load(saved / case, "cpu"), case, saved)

    np.testing.assert_equal(answers(True), answers(False))
