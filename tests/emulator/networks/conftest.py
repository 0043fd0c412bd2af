import pytest
import xarray as xr

from climsignal.emulator.settings import FcnnSettings
from climsignal.emulator.training_data import complete_settings, training_set
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing


@pytest.fixture(scope="session")
def forcing():
    return synthetic_forcing().query("year >= 2000")


@pytest.fixture(scope="session")
def earth():
    return SyntheticEarth(regular_grid(8, 12), cooling=None)


@pytest.fixture(scope="session")
def simulate(earth, forcing):
    def runs(*wanted, **options):
        """One ensemble from (scenario, years, members) triples."""
        parts = [earth.simulate(forcing, *one, **options).runs.drop_vars(["year", "month"]) for one in wanted]
        joined = xr.concat(parts, "simulation", coords="minimal", compat="override", join="outer")
        return joined.assign_coords(year=joined["time"].dt.year, month=joined["time"].dt.month)

    return runs


@pytest.fixture(scope="session")
def gather(forcing):
    def run_set(runs, **settings):
        complete = complete_settings(FcnnSettings(**settings), runs, forcing)
        return training_set(runs, forcing, complete, None)

    return run_set
