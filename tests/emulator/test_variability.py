import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.sparse import csr_array

from climsignal.emulator.variability.anomalies import Series
from climsignal.emulator.variability.copula import Realisations
from climsignal.emulator.variability.model import InternalVariability, innovation_factor


@pytest.mark.parametrize(("places", "years"), [(40, 600), (400, 200), (400, 600)])
def test_the_factor_keeps_the_innovations_correlations(places, years):
    """Each of the three ways to it, on ten blocks of places that are correlated by 0.5 within."""
    random, block = np.random.default_rng(0), np.arange(places) % 10
    values = random.standard_normal((years, places)) + random.standard_normal((years, 10))[:, block]
    (factor,) = innovation_factor([torch.tensor(values[None]).float()], torch.ones(1, places), years).numpy()
    standard = factor / np.linalg.norm(factor, axis=0)
    found, together = standard.T @ standard, block[:, None] == block
    assert found[together & ~np.eye(places, dtype=bool)].mean() == pytest.approx(0.5, abs=0.04)
    assert np.sqrt(np.mean(found[~together] ** 2)) < 0.12 and len(factor) <= 256


def test_a_place_that_follows_a_modes_changes_has_no_slow_variability(tmp_path):
    """Such changes cancel over a decade, though month by month they go with the mode itself."""
    random = np.random.default_rng(0)
    modes = lfilter([0.6], [1, -0.8], random.standard_normal((12_000, 2)), axis=0)
    change = modes[:, 0] - lfilter([0.25], [1, -0.75], modes[:, 0])
    places = np.column_stack([modes, change / change.std(), random.standard_normal(12_000)])
    np.save(tmp_path / "run.npy", places.reshape(1000, 12, 4))
    pool = csr_array(np.eye(2, 4, dtype=np.float32))
    weather = Realisations(
        InternalVariability.fit([Series(False, [tmp_path / "run.npy"])], pool, 1, 12), 0, range(400)
    )
    drawn = torch.cat([weather.advance() for _ in range(10)])[..., 2]
    assert drawn.std().item() == pytest.approx(1, abs=0.03)
    assert drawn.mean(0).std().item() == pytest.approx(places[:, 2].reshape(-1, 120).mean(1).std(), rel=0.3)
