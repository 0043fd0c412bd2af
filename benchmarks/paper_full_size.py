"""`python -m benchmarks.paper_full_size`: train gcnn at the paper's size on the synthetic Earth, and run it.

It prints the U-Net's skill on held-out years, and a line for each year of one member.
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from climsignal import Emulator, SyntheticEarth
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.scenarios import synthetic_forcing

FIRST_YEAR, LAST_YEAR = 2020, 2099


def main(
    minutes: float = 30,
    rows: int = 192,
    device: str = "auto",
    work: Annotated[Path | None, typer.Option(help="A folder for checkpoints.")] = None,
) -> None:
    earth = SyntheticEarth(regular_grid(rows, rows * 3 // 2), cooling=None)
    runs = earth.simulate(synthetic_forcing(), "high", (FIRST_YEAR, LAST_YEAR)).runs
    started = time.process_time()
    emulator = Emulator(model="gcnn", max_minutes=minutes, device=device).fit(runs, None, earth.static, work)
    print(pd.DataFrame(emulator.skill).to_string(), emulator.held_out, sep="\n")
    print(f"{emulator.model.summary['training']['steps']} batches; {time.process_time() - started:.0f} CPU s")

    layout = emulator.layout
    typical = np.array([scores["rmse_of_scaling_alone"] for scores in emulator.skill.values()])
    print("Year, CPU seconds, then the RMS anomaly over that of the runs:", *layout.variables)
    drawing, expecting = (emulator.start(None, "high", FIRST_YEAR) for _ in range(2))
    started = time.process_time()
    for year in range(FIRST_YEAR, LAST_YEAR + 1):
        member, mean = emulator.step(drawing), emulator.step_expected(expecting)
        anomalies = np.stack([member[name][0] - mean[name][0] for name in layout.variables], 1)
        size = np.sqrt(layout.area_mean(anomalies**2).mean(0)) / typical
        print(year, f"{time.process_time() - started:.0f}", *(f"{one:.2f}" for one in size), flush=True)


if __name__ == "__main__":
    typer.run(main)
