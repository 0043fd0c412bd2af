import re
import subprocess
import sys

from climsignal import Emulator, open_ensemble, read_forcing
from climsignal.data.output import write_dataset
from climsignal.data.reading import open_static


def test_an_unseen_scenario_against_the_independent_scorecard(shared_data, tmp_path):
    training = sorted(shared_data.glob("cesm2/*ssp[15]*"))
    forcing = read_forcing(shared_data / "static/forcing_annual.csv")
    static = open_static(shared_data / "static/orog_sftlf_24x36.nc")
    emulator = Emulator(inputs=["erf_total_wm2"]).fit(open_ensemble(training), forcing, static)

    def outside(model):
        path = tmp_path / f"{model.settings.model}.nc"
        write_dataset(model.run(forcing, "ssp370", (2015, 2099), members=12), path)
        command = [sys.executable, shared_data.parent / "scorecard.py", path, "--training", *training]
        card = subprocess.run(
            [*command, "--held-out", *shared_data.glob("cesm2/*ssp370*")], capture_output=True
        )
        assert b"of 18 figures" in card.stdout, card.stderr
        return set(re.findall(r"(\w+) .* OUTSIDE", card.stdout.decode()))

    default, linear = outside(emulator), outside(emulator.linear_baseline())
    # docs/emulator.md explains why the late maps of this scenario are out of reach.
    assert default <= {"tas_late_map_rmse", "pr_late_map_rmse"}
    assert len(default) <= len(linear) <= 4
