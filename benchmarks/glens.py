"""`python -m benchmarks.glens FOLDER`: fit the default emulator to a synthetic ensemble of GLENS's size.

That is 2221 years of six monthly variables at 192×288. FOLDER needs 50 GB, and keeps the runs.
"""

from pathlib import Path

import typer

from benchmarks.gcnn import GRID
from benchmarks.harness import command
from climsignal.data.output import write_csv, write_dataset
from climsignal.runtime.writing import staged
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

# Tilmes et al. (2018): twenty controls, of which three go on past 2030, and twenty runs with injection.
RUNS = [("high", member, (2010, 2097 if member < 3 else 2030)) for member in range(20)]
RUNS += [("sai-ramp", member, (2020, 2099)) for member in range(20)]


def write_runs(folder: Path) -> None:
    earth, forcing = SyntheticEarth(regular_grid(*GRID), cooling=None), synthetic_forcing()
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    write_csv(forcing, folder / "forcing.csv")
    for scenario, member, years in RUNS:
        if not (path := folder / "runs" / f"{scenario}-{member}.nc").exists():
            with staged(path, kind="runs") as draft:
                write_dataset(earth.simulate(forcing, scenario, years, [member]).runs, draft)


def main(folder: Path) -> None:
    write_runs(folder)
    run = "--scenario sai-ramp --years 2020:2099 --members 4 --out run.nc"
    for words in ("emulator fit runs --out model", f"emulator run model {run}"):
        used = command(folder, f"{words} --forcing forcing.csv --overwrite")
        print(f"{words}: {used}, {used.cpu:.0f} CPU seconds", flush=True)
    for name in ("runs", "model"):
        print(f"{name}: {sum(path.stat().st_size for path in (folder / name).rglob('*')) / 1e6:,.0f} MB")


if __name__ == "__main__":
    typer.run(main)
