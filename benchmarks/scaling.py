"""`python -m benchmarks.scaling`: time and peak memory of whole commands at 1× and 10× the size.

With `--full-size` it instead fits and runs the default emulator on GLENS's grid with six variables.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.emulator import SCENARIOS, write_training_runs
from benchmarks.gcnn import GRID

BASE = {"grid": (48, 72), "years": 13, "members": 2, "slices": 1}
TENFOLD = {
    "1×": {},
    "10× cells": {"grid": (152, 228)},
    "10× years": {"years": 130},
    "10× members": {"members": 20},
    "10× files": {"slices": 10},
}
# Reports its own peak: a child's `ru_maxrss` starts from that of the process that forked it.
_MEASURED = """
import atexit, pathlib, re, sys
from climsignal.cli.main import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", status.read_text())[1]))
main(sys.argv[1:])
"""


def command(folder: Path, words: str) -> str:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURED, *words.split()], cwd=folder, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return f"{time.perf_counter() - started:.0f} s, {int(done.stdout.split()[-1]) / 2**20:.2f} GiB"


def fit_and_run(folder: Path, years: int, members: int) -> list[str]:
    forcing = "--forcing forcing.csv"
    scenario = f"--scenario {SCENARIOS[1]} --years 2020:{2019 + years} --members {members}"
    return [
        command(folder, f"emulator fit runs {forcing} --inputs erf_total_wm2 --epochs 2 --out model"),
        command(folder, f"emulator run model {forcing} {scenario} --out run.nc"),
    ]


def tenfold() -> None:
    print("| Size | `prepare --annual` | `emulator fit` | `emulator run` |\n|---|---|---|---|")
    for name, change in TENFOLD.items():
        size = BASE | change
        with TemporaryDirectory() as folder:
            write_training_runs(Path(folder), **size, variables=("tas", "pr"))
            cells = [command(Path(folder), "prepare runs --annual --out annual.nc")]
            cells += fit_and_run(Path(folder), size["years"], 10 * size["members"])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def full_size() -> None:
    with TemporaryDirectory() as folder:
        write_training_runs(Path(folder), GRID)
        fit, run = fit_and_run(Path(folder), 80, 4)
    print(f"Fit on 200 years: {fit}. Four members of 80 years: {run}.")


if __name__ == "__main__":
    full_size() if "--full-size" in sys.argv else tenfold()
