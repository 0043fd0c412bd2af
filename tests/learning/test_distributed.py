import pytest

from climsignal import Emulator
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing


@pytest.mark.parametrize("model", ["gcnn", "fcnn"])
def test_two_processes_share_each_epoch_and_write_one_model(tmp_path, two_processes, model):
    earth = SyntheticEarth(regular_grid(6, 8), cooling=None)
    runs = earth.simulate(synthetic_forcing(), "high", (2020, 2023), 2, variables=["tas"]).runs
    runs.to_netcdf(tmp_path / "runs.nc")
    options = ["--model", model, "--width", 32, "--epochs", 3, "--device", "cpu", "--out", tmp_path / "model"]
    two_processes("-m", "climsignal", "emulator", "fit", tmp_path / "runs.nc", *options)
    log = Emulator.load(tmp_path / "model", "cpu").model.summary["training"]
    assert log["steps"] == 3 * 41  # Half of the 81 months that are not held out.
    assert log["best_validation_loss"] < log["curves"][0]["validation_loss"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "runs.nc"]
