import pytest
import xarray as xr

from climsignal import Emulator, SyntheticEarth
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.scenarios import TRAINING_SCENARIOS, synthetic_forcing


@pytest.fixture(scope="session")
def table():
    return synthetic_forcing()


@pytest.fixture(scope="session")
def planet():
    return SyntheticEarth(regular_grid(10, 12), cooling=None)


@pytest.fixture(scope="session")
def trained(planet, table):
    """The default emulator of all six variables, from as many members as GLENS has."""
    runs = [planet.simulate(table, scenario, (2015, 2099), 20).runs for scenario in TRAINING_SCENARIOS]
    emulator = Emulator(inputs=["erf_total_wm2"], epochs=8)
    return emulator.fit(xr.concat(runs, "simulation"), table, planet.static)
