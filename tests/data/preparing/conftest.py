import numpy as np
import pytest

from climsignal.data.axes import monthly_axis, simulation_axis
from climsignal.sphere.cells import regular_grid


@pytest.fixture(scope="session")
def monthly():
    """Make an ensemble of noise about 280 K, with one run for each calendar."""

    def make(first=2000 * 12, steps=48, calendars=("noleap", "noleap"), shape=(6, 12)):
        runs = [("M", "ssp245", f"r{number + 1}") for number in range(len(calendars))]
        data = regular_grid(*shape).assign_coords(monthly_axis(first + np.arange(steps)))
        data = data.assign_coords(simulation_axis(runs)).assign_coords(
            calendar=("simulation", list(calendars))
        )
        values = np.random.default_rng(0).normal(280, 5, (len(runs), steps, *shape)).astype("float32")
        return data.assign(tas=(("simulation", "time", "lat", "lon"), values, {"units": "K"}))

    return make
