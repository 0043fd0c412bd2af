import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.networks.difference import feedback_minus_control
from climsignal.emulator.networks.perceptron import Perceptron, ThinnedNetwork
from climsignal.runtime.errors import InputError

GREENHOUSE = ["erf_total_wm2"]


def small(**settings):
    return Emulator(device="cpu", **{"model": "fcnn", "width": 32, "epochs": 1, **settings})


def global_mean(field):
    return field.weighted(field["area"]).mean().item()


@pytest.fixture(scope="module")
def injection(simulate):
    years = (2035, 2064)
    return simulate(("high", years, 2), ("sai-steps", years, 2), variables=["tas", "pr"])


@pytest.fixture(scope="module")
def of_differences(injection, forcing):
    return small(difference=True, inputs=GREENHOUSE).fit(injection, forcing)


def test_a_thinned_network_is_the_network_with_those_units_dropped_and_frozen_statistics():
    torch.manual_seed(0)
    network, rows = Perceptron(6, 2, 20, 0.3), torch.randn(50, 6)
    for _ in range(30):
        network(3 * torch.randn(50, 6) + 1, reference=40)
    masks, expected = network.eval().masks(seed=1, member=5), rows
    for hidden, norm, mask in zip(network.maps, network.norms, torch.tensor(masks).float(), strict=False):
        expected = torch.nn.BatchNorm1d.forward(norm, hidden(expected).relu()) * mask
    thinned = ThinnedNetwork(network, masks, torch.float32)
    torch.testing.assert_close(thinned(rows), network.maps[-1](expected))
    torch.testing.assert_close(thinned(rows[:1]), thinned(rows)[:1])


@given(st.floats(0.05, 0.9), st.integers(0, 2**32 - 1), st.integers(0, 3))
def test_forty_eight_masks_drop_the_stated_share_and_keep_each_units_mean(dropped, seed, group):
    network = Perceptron(1, 1, 10, dropped)
    masks = np.stack([network.masks(seed, 48 * group + member) for member in range(48)])
    np.testing.assert_allclose(masks.mean(0), 1)
    assert np.abs((masks == 0).mean(0) - dropped).max() <= 1 / 48 + 1e-9


def test_it_has_the_papers_size_by_default(simulate):
    runs = simulate(("high", (2020, 2020), 2), variables=["tas"]).isel(lat=[0], lon=[0, 1])
    network = Emulator(device="cpu", model="fcnn", max_minutes=1e-9).fit(runs).model.response.network
    assert [layer.out_features for layer in network.maps] == [1000] * 4 + [1] and network.dropped == 0.3


def test_a_change_common_to_all_cells_is_kept_from_the_first_batch(simulate):
    runs = simulate(("high", (2020, 2039), 2), variables=["tas"])
    runs["tas"] = (280 + 0 * runs["tas"] + 0.5 * (runs["year"] - 2020)).astype("float32")
    drawn = small(dropout=0, max_minutes=1e-9).fit(runs).run(None, "high", (2020, 2039))["tas"]
    assert global_mean(drawn[:, -60:]) - global_mean(drawn[:, :60]) == pytest.approx(7.5, rel=0.1)


def test_it_recovers_the_synthetic_cooling(of_differences, earth, forcing):
    drawn = of_differences.run(forcing, "sai-steps", (2040, 2044), members=48)
    cooled, control = (earth.simulate(forcing, name, (2040, 2044)).forced for name in ("sai-steps", "high"))
    truth = global_mean(cooled["tas"]) - global_mean(control["tas"])
    assert truth < -1 and global_mean(drawn["tas"]) == pytest.approx(truth, rel=0.25)
    assert drawn["pr"].attrs["anomaly"] == "control" and drawn["pr"].min() < 0


def test_members_are_dropout_samples_fixed_by_seed_and_number(of_differences, forcing):
    def year(members, seed=0):
        return of_differences.step(of_differences.start(forcing, "sai-steps", 2040, members, seed))["tas"]

    all_48 = year(range(48))
    np.testing.assert_allclose(year([7])[0], all_48[7], atol=1e-6)
    assert all_48.std(0).min() > 0 and (year([7], seed=1)[0] != all_48[7]).any()


def test_its_mean_is_that_of_the_members_by_every_route(of_differences, forcing):
    def start(members=1):
        return of_differences.start(forcing, "sai-steps", 2040, members)

    expected, members = (
        of_differences.step_expected(start())["tas"][0],
        of_differences.step(start(192))["tas"],
    )
    ahead = of_differences.step_one_ahead(start(), np.zeros((12, 2, 96)))["tas"]
    forced = of_differences.forced_response(forcing, "sai-steps", (2040, 2041))["tas"][0, :12]
    np.testing.assert_allclose([ahead, forced.values.reshape(12, -1)], [expected] * 2, atol=1e-5)
    assert expected.mean() < -0.5
    assert np.mean(((members.mean(0) - expected) / members.std(0)) ** 2) < 1.3 / 192
    part = of_differences.subset("tas", [5, 3])
    drawn = part.step(part.start(forcing, "sai-steps", 2040, [9]))["tas"]
    np.testing.assert_allclose(drawn[0], members[9][:, [5, 3]], atol=1e-6)


def test_its_spread_covers_a_held_out_run(of_differences, forcing, simulate):
    years = (2045, 2054)
    cooled, control = (
        simulate((name, years, [7]), variables=["tas", "pr"]) for name in ("sai-steps", "high")
    )
    drawn = of_differences.run(forcing, "sai-steps", years, members=39)
    for name in ("tas", "pr"):
        ranks = (drawn[name].values < cooled[name].values - control[name].values).sum(0)
        # Between the second and the second last of 39 lie 90 % of further members.
        assert ((ranks >= 2) & (ranks <= 37)).mean() == pytest.approx(0.9, abs=0.04), name


def test_dropout_that_spreads_further_than_the_error_is_narrowed(simulate, forcing):
    runs = simulate(("high", (2035, 2054), 2), ("sai-steps", (2035, 2054), 1), variables=["tas"])
    depth = forcing.query("scenario == 'sai-steps'").groupby("year")["aod"].mean()[runs["year"].values].values
    cooling = 20 * np.multiply.outer([0, 0, 1], depth)[..., None, None]
    runs["tas"] = runs["tas"].copy(data=(280 - cooling + 0 * runs["tas"].values).astype("float32"))
    emulator = small(width=16, dropout=0.5, epochs=2).fit(runs, forcing)
    assert emulator.model.variability.calibration.dropout_factor < 1
    members = emulator.run(forcing, "high", (2040, 2041), 48)["tas"].values
    errors = [members.mean(0) - 280]
    cooled = emulator.run(forcing, "sai-steps", (2035, 2054), 48)["tas"].values
    errors.append(cooled.mean(0) - runs["tas"].values[2])
    spread = np.sqrt((members.var(0).mean() * 2 + cooled.var(0).mean()) / 3)
    error = np.sqrt((np.mean(errors[0] ** 2) * 2 + np.mean(errors[1] ** 2)) / 3)
    assert spread == pytest.approx(error, rel=0.4)


def test_a_saved_copy_runs_alike(of_differences, forcing, tmp_path):
    of_differences.save(tmp_path / "model")
    copies = (of_differences, Emulator.load(tmp_path / "model", "cpu"))
    xr.testing.assert_identical(*(one.run(forcing, "sai-steps", (2040, 2040), 2) for one in copies))


def test_it_refuses_a_greenhouse_pathway_that_it_has_not_seen(of_differences, forcing):
    with pytest.raises(InputError, match="erf_total_wm2 is not what this fcnn"):
        of_differences.run(forcing, "overshoot", (2050, 2050))


def test_scenarios_must_differ_in_an_input_which_it_then_takes(simulate, forcing):
    runs = simulate(("high", (2090, 2099), 2), ("overshoot", (2090, 2099), 1), variables=["tas"])
    with pytest.raises(InputError, match="No input tells high from overshoot"):
        small().fit(runs, forcing)
    emulator = small(inputs=GREENHOUSE, dropout=0, epochs=2).fit(runs, forcing)
    warm, cool = (
        global_mean(emulator.run(forcing, name, (2090, 2099))["tas"]) for name in ("high", "overshoot")
    )
    assert warm - cool == pytest.approx(global_mean(runs["tas"][:2]) - global_mean(runs["tas"][2:]), rel=0.3)


def test_differences_pair_members_while_the_control_lasts_and_then_take_the_controls_mean(simulate, gather):
    wanted = ("high", (2028, 2031), [0]), ("high", (2028, 2034), [1, 2]), ("sai-steps", (2030, 2036), [0])
    runs = simulate(*wanted, ("overshoot", (2028, 2036), [0]), variables=["tas"])
    data = feedback_minus_control(gather(runs, inputs=GREENHOUSE))
    assert [(run.scenario, run.first_year, run.last_year) for run in data.runs] == [("sai-steps", 2030, 2034)]
    tas = runs["tas"].values.reshape(5, 9 * 12, 1, -1)
    expected = np.concatenate([tas[3, 24:48] - tas[0, 24:48], tas[3, 48:84] - tas[1:3, 48:84].mean(0)])
    np.testing.assert_allclose(data.read(data.runs[0], 2030, 2034), expected, atol=1e-4)


def test_differences_need_injection_runs_and_controls(injection, forcing):
    with pytest.raises(InputError, match="needs injection runs"):
        small(difference=True).fit(injection.isel(simulation=[0, 1]), forcing)
    with pytest.raises(InputError, match="needs controls for sai-steps"):
        small(difference=True).fit(injection.isel(simulation=[2, 3]), forcing)
    with pytest.raises(InputError, match=r"difference.*fcnn only"):
        Emulator(model="gcnn", difference=True)
