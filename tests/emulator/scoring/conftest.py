"""The synthetic Earth dressed as an emulator of itself, whose right scores are known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.emulator.drivers.coverage import Coverage
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.record import TrainingRecord
from climsignal.emulator.training_data import complete_settings, training_set
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import INPUTS, TRAINING_SCENARIOS, synthetic_forcing

VARIABLES = ("tas", "pr", "TSA", "ICEFRAC")
FIRST_YEAR = 2010
FORCING = synthetic_forcing().query(f"year >= {FIRST_YEAR}")


@dataclass
class EarthParts:
    """Its variability is `loudness` times the Earth's, and its temperature is off by `bias`."""

    earth: SyntheticEarth
    loudness: float
    bias: float

    has_network = members_hold_error = False

    def start(self, state):
        """Two copies, for the forced response and for the members, brought from rest to the first year."""
        members = [1000 * (state.seed + 1) + member for member in state.members]
        drawing = self.earth.start(FORCING, "high", FIRST_YEAR, members, variables=VARIABLES)
        past = state.schedule.between(FIRST_YEAR, state.year - 1)
        for inputs in np.split(past, state.year - FIRST_YEAR, axis=1):
            drawing.balance.advance(drawing.heat, inputs[..., : len(INPUTS)].astype(np.float32), 0)
        return replace(drawing, heat=replace(drawing.heat)), drawing

    def begin(self, state, beside):
        return {}

    def follow(self, response, state, forcing, truth):
        pass

    def mean(self, state, years):
        (forcing,) = years
        fields = self.earth.step_expected(state.response[0], forcing.inputs[..., : len(INPUTS)])
        return self._tensor(fields)[:, None]

    def draw(self, response, state, years):
        for forcing in years:
            mean = self.mean(state, [forcing])[:, 0]
            drawn = self._tensor(self.earth.step(state.response[1], forcing.inputs[..., : len(INPUTS)]))
            yield drawn if self.loudness == 1 else mean + self.loudness * (drawn - mean)

    def forecast(self, response, state, forcing, truth):
        """The forced response plus a third of last month's departure from it."""
        mean = self.mean(state, [forcing])[0, 0]
        anomalies = torch.cat([state.variability.get("last", 0 * mean[:1]), torch.from_numpy(truth) - mean])
        state.variability["last"] = anomalies[-1:]
        return mean + anomalies[:-1] / 3

    def _tensor(self, fields):
        fields = fields | {"tas": fields["tas"] + self.bias}
        return torch.from_numpy(np.stack([fields[name] for name in VARIABLES], axis=2, dtype=np.float32))


@pytest.fixture(scope="session")
def forcing():
    return FORCING


@pytest.fixture(scope="session")
def earth():
    # An odd number of rows puts cells on the equator, in the Niño 3.4 box.
    return SyntheticEarth(regular_grid(11, 18), cooling=None)


@pytest.fixture(scope="session")
def simulate(earth, forcing):
    def runs(scenario, years, members, table=forcing):
        return earth.simulate(table, scenario, years, members, variables=VARIABLES).runs

    return runs


@pytest.fixture(scope="session")
def join():
    def joined(*ensembles):
        """Runs of different years as one ensemble."""
        bare = [runs.drop_vars(["year", "month"]) for runs in ensembles]
        runs = xr.concat(bare, "simulation", coords="minimal", compat="override", join="outer")
        return runs.assign_coords(year=runs["time"].dt.year, month=runs["time"].dt.month)

    return joined


@pytest.fixture(scope="session")
def oracle(earth, forcing, simulate, join):
    """Makes emulators "trained" on member 0 of each training scenario in 2015–2079."""
    runs = join(*(simulate(name, (2015, 2079), [0]) for name in TRAINING_SCENARIOS))
    settings = complete_settings(
        Emulator(device="cpu", model="linear", inputs=INPUTS).settings, runs, forcing
    )
    data = training_set(runs, forcing, settings, None)
    coverage, record = Coverage.fit(data), TrainingRecord.fit(data)

    def make(loudness=1.0, bias=0.0):
        emulator = Emulator(device="cpu", **settings.model_dump())
        parts, facts = EarthParts(earth, loudness, bias), Facts(synthetic=True)
        return emulator._hold(
            [ClimateModel(settings, data.layout, data.driver, parts, parts, coverage, record, facts=facts)]
        )

    return make
