"""`python -m benchmarks.paper_full_size`: train gcnn at the paper's size on the synthetic Earth, and run it.

It prints the skill on held-out years, the time of a step, and a line for each year of the free run.
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from climsignal.emulator.networks.fitting import TrainingData

from climsignal.emulator.networks.gcnn import GcnnEngine
from climsignal.emulator.settings import GcnnSettings
from climsignal.emulator.state import ForcingYear, State
from climsignal.emulator.training_data import complete_settings, training_set
from climsignal.learning.device import choose_device
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

FIRST_YEAR, LAST_YEAR = 2020, 2099


def main(
    steps: int = 200,
    rows: int = 192,
    device: str = "auto",
    work: Annotated[Path | None, typer.Option(help="A folder for checkpoints.")] = None,
) -> None:
    earth = SyntheticEarth(regular_grid(rows, rows * 3 // 2), cooling=None)
    runs = earth.simulate(synthetic_forcing(), "high", (FIRST_YEAR, LAST_YEAR)).runs
    settings = complete_settings(GcnnSettings(), runs, None)
    data = training_set(runs, None, settings, earth.static)
    started = time.process_time()
    engine = GcnnEngine.fit(data, settings, choose_device(device), work, steps)
    months = len(TrainingData.of(data).training.epoch(np.random.default_rng(0)))
    print(pd.DataFrame(engine.summary["skill"]).to_string(), engine.summary["held_out"], sep="\n")
    print(f"{steps} steps, of {months} an epoch, with the scaling and validation:", end=" ")
    print(f"{time.process_time() - started:.0f} CPU seconds", engine.summary["training"], flush=True)

    layout, typical = data.layout, engine.scaling.typical_spread.cpu().numpy()[:, 0]
    print("Year, CPU seconds, then RMS departure from the scaling in typical anomalies:", *layout.variables)
    schedule = data.runs[0].schedule
    state = State(FIRST_YEAR, [0], 0, "", None, schedule, data.driver.spin_up(schedule, FIRST_YEAR))
    state.response, started = engine.start(state), time.process_time()
    for year in range(FIRST_YEAR, LAST_YEAR + 1):
        fields = engine.step(state, ForcingYear(year, np.empty((1, 12, 0)), np.empty((1, 12, 0, 0))))
        departure = fields[0].cpu().numpy() - engine.scaling_alone(year)
        size = np.sqrt(layout.area_mean(departure**2).mean(0)) / typical
        print(year, f"{time.process_time() - started:.0f}", *(f"{one:.3f}" for one in size), flush=True)


if __name__ == "__main__":
    typer.run(main)
