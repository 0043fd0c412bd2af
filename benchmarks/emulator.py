"""The default emulator at 192×288 with six variables, writing included, against the PyTorch Geometric U-Net.

It is first fitted on 200 synthetic years, the fewest that give it its full number of modes and shocks.
That takes several minutes and 10 GB of temporary files.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from benchmarks.gcnn import GRID, baseline_timing
from benchmarks.harness import Comparison, Usage, command, measure, of_memory_peak
from climsignal.data.output import write_csv, write_dataset
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.sampling import RunRequest, write_run
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.climate import SURFACE_VARIABLES
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

SCENARIOS = ("high", "sai-steps")
TARGET = 100


def write_training_runs(
    folder: Path,
    grid: tuple[int, int],
    years: int = 50,
    members: int = 2,
    slices: int = 1,
    variables: tuple[str, ...] = SURFACE_VARIABLES,
) -> None:
    """`slices` files for each run in `folder/runs`, and `folder/forcing.csv`."""
    earth, forcing = SyntheticEarth(regular_grid(*grid), cooling=None), synthetic_forcing()
    (folder / "runs").mkdir()
    write_csv(forcing, folder / "forcing.csv")
    for scenario, member in product(SCENARIOS, range(members)):
        run = earth.simulate(forcing, scenario, (2020, 2019 + years), [member], variables=variables).runs
        for index, months in enumerate(np.array_split(np.arange(12 * years), slices)):
            part = run.isel(time=slice(months[0], months[-1] + 1))
            write_dataset(part, folder / "runs" / f"{scenario}-{member}-{index}.nc")


def fit_and_run(folder: Path, years: int, members: int) -> list[Usage]:
    forcing = "--forcing forcing.csv"
    scenario = f"--scenario {SCENARIOS[1]} --years 2020:{2019 + years} --members {members}"
    return [
        command(folder, f"emulator fit runs {forcing} --inputs erf_total_wm2 --epochs 2 --out model"),
        command(folder, f"emulator run model {forcing} {scenario} --out run.nc"),
    ]


def compare(emulator: Emulator, members: int, years: int, path: Path) -> Comparison:
    plan = emulator.plan(synthetic_forcing(), RunRequest(SCENARIOS[1], (2030, 2029 + years), members))
    timing = measure(lambda: write_run(plan, path, {}), repeats=2)
    with xr.open_dataset(path) as written:
        last = written.isel(simulation=-1, time=-1).load()
    for name, valid in zip(emulator.layout.variables, emulator.layout.valid, strict=True):
        if not np.array_equal(np.isfinite(last[name].values.ravel()), valid):
            raise AssertionError(f"{name} was not written in full")
    return Comparison(
        f"Default emulator at 192×288, six variables, per member and month, {members} at a time, written",
        timing.scaled(1 / (members * years * 12)),
        baseline_timing(),
        TARGET,
        "Different models",
        f"Writes {of_memory_peak(plan.nbytes, timing.seconds)}",
    )


def run() -> list[Comparison]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_training_runs(folder, GRID)
        fit, drawn = fit_and_run(folder, 80, 4)
        print(f"192×288: fit on 200 years, {fit}; four members of 80 years, {drawn}", file=sys.stderr)
        (folder / "run.nc").unlink()
        emulator = Emulator.load(folder / "model", "cpu")
        return [compare(emulator, members, 10, folder / "run.nc") for members in (1, 4)]
