import numpy as np
import pytest
import torch
import xarray as xr

from climsignal import Emulator
from climsignal.emulator.networks.scaling import Scaling
from climsignal.emulator.networks.scope import TrainingScope

YEARS = np.arange(2020, 2080)


def fitted(data):
    scaling = Scaling(data.layout, TrainingScope.of("gcnn", data.runs, []))
    scaling.fit(data)
    return scaling


def planted(runs, warming):
    """A seasonal cycle, a parabola in time, and noise that is twice as strong in the first half year."""

    def mean(year, month):
        return 280 + 10 * np.cos(month) + warming * ((year - 2020) / 60) ** 2

    noise = np.random.default_rng(0).standard_normal(runs["tas"].shape)
    spread = xr.where(runs["month"] <= 6, 2.0, 1.0)
    values = runs["tas"].copy(data=noise) * spread + mean(runs["year"], runs["month"] - 1)
    return runs.assign(tas=runs["tas"].copy(data=values.values.astype("float32"))), mean


@pytest.fixture(scope="module")
def runs(simulate):
    return simulate(("high", (2020, 2079), 2), variables=["tas"])


@pytest.mark.parametrize(("warming", "terms_kept"), [(8, 3), (0, 1.3)])
def test_it_recovers_a_planted_mean_and_spread_and_leaves_out_trends_of_noise(
    runs, gather, warming, terms_kept
):
    given, truth = planted(runs, warming)
    scaling, months = fitted(gather(given)), np.arange(12)
    errors = [scaling.mean(year, months).numpy() - truth(year, months)[:, None, None] for year in YEARS]
    # Least squares leaves a variance of σ² terms / samples.
    assert np.mean(np.square(errors)) < 1.1 * 2.5 * terms_kept / 120
    np.testing.assert_allclose(scaling.spread.mean((1, 2)), [2] * 6 + [1] * 6, rtol=0.04)


def test_a_cell_that_never_varies_stays_put_whatever_the_network_gives(simulate, gather):
    data = gather(simulate(("high", (2020, 2029), 1), variables=["ICEFRAC"]))
    fields, scaling = data.read(data.runs[0], 2020, 2029), fitted(data)
    never = (fields == 0).all(axis=(0, 1))
    assert never.any() and (scaling.physical(torch.full((96, 1), 5.0), 2025, 0)[0, never] == 0).all()
    assert scaling.inputs(torch.ones(1, 96), 2025, 0).abs().max() == 1


def test_the_response_to_injection_is_not_taken_for_a_trend(simulate, forcing):
    runs = simulate(*((name, (2030, 2039), 1) for name in ("high", "sai-steps")), variables=["tas"])
    emulator = Emulator(device="cpu", model="fcnn", width=2, dropout=0, max_minutes=1e-9, inputs=["aod"])
    engine = emulator.fit(runs, forcing).model.variability
    np.testing.assert_array_equal(engine.scaling_alone(2030), engine.scaling_alone(2039))
