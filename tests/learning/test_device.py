"""The GPU paths, under CUDA's rules simulated on a CPU."""

import numpy as np
import pytest
import torch

from climsignal import Emulator
from climsignal.learning.device import batch_size, choose_device, mixed_precision
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing
from tests.learning.simulated_cuda import simulated_cuda

CUDA = torch.device("cuda")
EARTH, FORCING = SyntheticEarth(regular_grid(4, 6), cooling=None), synthetic_forcing().query("year >= 2000")


@pytest.fixture
def gpu():
    with simulated_cuda() as simulated:
        yield simulated


def simulate(years):
    return EARTH.simulate(FORCING, "high", (2020, 2019 + years), 2, variables=["tas", "pr", "TSA"]).runs


def test_the_simulation_keeps_cudas_rules(gpu):
    there = torch.ones(2, 2).to(choose_device())
    with pytest.raises(RuntimeError, match="same device"):
        there[0] + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(2 * there)
    with mixed_precision(there.device):
        assert (there @ there).dtype == torch.bfloat16
    assert there.cpu().numpy().sum() == 4


def test_a_card_without_kernels_is_passed_over_with_a_note_or_refused_if_asked_for(gpu):
    gpu.failure = RuntimeError("CUDA error: no kernel image is available\nSearch for it")
    with collect_notices() as notices:
        assert choose_device("auto").type == "cpu"
    assert notices[0].endswith("(CUDA error: no kernel image is available), so the CPU is used.")
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


def test_batches_and_networks_must_fit_the_free_memory(gpu):
    gpu.free_bytes = 1000
    assert [batch_size(CUDA, size, most=64) for size in (1, 50, 5000)] == [64, 10, 1]
    assert batch_size(torch.device("cpu"), 5000, most=64) == 64
    with pytest.raises(InputError, match="on the GPU, which has 1000 bytes free"):
        Emulator(model="gcnn").fit(simulate(2))


@pytest.mark.parametrize(
    ("settings", "years"),
    [
        ({"model": "gcnn", "width": 4, "inputs": ["erf_total_wm2"], "max_minutes": 1e-9}, 6),
        ({"model": "gcnn", "width": 4, "driver": "time"}, 2),
        ({"model": "gcnn", "width": 4, "driver": "time", "layer": "MFConv"}, 2),
        ({"model": "fcnn", "width": 8}, 2),
        ({"model": "default", "width": 4, "inputs": ["erf_total_wm2"], "max_minutes": 1e-9}, 12),
    ],
    ids=["gcnn", "paper", "MFConv", "fcnn", "default"],
)
def test_an_emulator_trains_and_runs_on_the_device_as_it_does_on_a_cpu(tmp_path, settings, years):
    def answers(emulator):
        drawn = emulator.step(emulator.start(FORCING, "high", 2020, range(2)))
        truth = np.stack([values[0] for values in drawn.values()], axis=1)
        return drawn["tas"][0], emulator.step_one_ahead(emulator.start(FORCING, "high", 2020), truth)["tas"]

    runs = simulate(years)
    with simulated_cuda():
        emulator = Emulator(epochs=1, **settings).fit(runs, FORCING, EARTH.static)
        assert emulator.device.type == "cuda"
        assert np.isfinite(emulator.model.summary["training"]["curves"][-1]["training_loss"])
        emulator.save(tmp_path / "model")
        found = answers(Emulator.load(tmp_path / "model"))
    np.testing.assert_allclose(found, answers(Emulator.load(tmp_path / "model", "cpu")), atol=0.05)


def test_a_full_gpu_is_named_as_such_when_a_model_is_loaded(tmp_path, monkeypatch):
    Emulator(device="cpu", model="fcnn", width=2, dropout=0, epochs=1).fit(simulate(1)).save(
        tmp_path / "model"
    )

    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.nn.Module, "to", full)
    with simulated_cuda(), pytest.raises(InputError, match="The GPU ran out of memory"):
        Emulator.load(tmp_path / "model")
