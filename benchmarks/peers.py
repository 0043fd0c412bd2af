"""climsignal beside MESMER on CESM2's `tas`, for CPU time and skill: `make bench-peers`.

Both learn from ssp126 and ssp585, and are given the same forced global mean of ssp370. Each step is a whole
process on one thread, from reading its files to writing its result.
"""

import argparse
import json
import os
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import CHECKOUT, DATA, command, compile_source, print_header, print_row, process

FOLDER = CHECKOUT / "out" / "peers"
TRAINING, HELD_OUT = (sorted(DATA.glob(f"cesm2/*{name}*")) for name in ("ssp[15]", "ssp370"))
MEMBERS, GROUPS, GROUP = (500, 100), 4, 12
TARGETS = {"fit": "9×", "500 members": "50×"}
SCORECARD = runpy.run_path(str(DATA.parent / "scorecard.py"))
RANGES = {name: limits for name, limits in SCORECARD["RANGES"].items() if "pr" not in name.split("_")}
_PYTHON_FIT = """
import sys
from climsignal import Emulator
Emulator(variables="tas", driver="gmt", base=(2015, 2034)).fit(sys.argv[1:]).save("saved", overwrite=True)
"""


def run_mesmer(python: Path) -> dict[str, float]:
    def step(name: str, *words: str | Path) -> float:
        script = Path(__file__).with_name("mesmer_side.py")
        return process(
            [python.absolute(), script, name, "mesmer.pickle", *words], FOLDER, one_thread=True
        ).cpu

    fit = step("fit", *TRAINING)
    step("warming", "warming.csv", *HELD_OUT)
    return {"fit": fit} | {f"{n} members": step("run", "warming.csv", str(n), "MESMER.nc") for n in MEMBERS}


def run_climsignal() -> dict[str, float]:
    compile_source()
    files = shlex.join(map(str, TRAINING))
    steps = {
        "fit with report": f"emulator fit {files} --var tas --driver gmt --base 2015:2034 --out model",
    } | {
        f"{count} members": "emulator run model --warming warming.csv --scenario ssp370 --years 2015:2099 "
        f"--members {count} --out climsignal.nc"
        for count in MEMBERS
    }
    fit = process([sys.executable, "-c", _PYTHON_FIT, *TRAINING], FOLDER, one_thread=True).cpu
    return {"fit": fit} | {
        name: command(FOLDER, f"{words} --overwrite", one_thread=True).cpu for name, words in steps.items()
    }


def skill(path: Path) -> list[dict[str, float]]:
    """The scorecard's temperature figures for each group of members."""
    grid = SCORECARD["read"](HELD_OUT[0])
    area = np.repeat(np.ptp(np.sin(np.radians(grid["lat_bnds"].values)), axis=1), grid.sizes["lon"])
    lat, lon = (axis.ravel() for axis in np.meshgrid(grid["lat"], grid["lon"], indexing="ij"))
    nino34 = (abs(lat) < 5) & (lon > 190) & (lon < 240)
    real, cards = SCORECARD["members"](HELD_OUT), []
    with xr.open_dataset(path) as drawn:
        for first in range(0, GROUPS * GROUP, GROUP):
            tas = drawn["tas"].isel(simulation=slice(first, first + GROUP)).load()
            tas = tas.sel(lat=grid["lat"], lon=grid["lon"], method="nearest", tolerance=0.01)
            # The scorecard insists on two variables. The second one's figures are dropped.
            fields = SCORECARD["fields"](xr.Dataset({"tas": tas, "pr": tas}))
            figures = SCORECARD["score"](fields, real, area / area.sum(), nino34)
            cards.append({name: figures[name] for name in RANGES})
    return cards


def report(theirs: dict, ours: dict) -> None:
    print(f"Load averages as each ended: MESMER {theirs['load']:.1f}, climsignal {ours['load']:.1f}")
    print_header("CPU seconds", "MESMER", "climsignal", "Ratio", "Target")
    for name, seconds in ours["cpu"].items():
        peer = theirs["cpu"][name.removesuffix(" with report")]
        print_row(name, f"{peer:.0f}", f"{seconds:.1f}", f"{peer / seconds:.1f}×", TARGETS.get(name, ""))
    cards = [pd.DataFrame(side["skill"]) for side in (theirs, ours)]
    print_header(f"Mean of {GROUPS} groups of {GROUP} members", "MESMER", "climsignal", "Range")
    for name, (low, high) in RANGES.items():
        print_row(name, *(f"{card[name].mean():.3f}" for card in cards), f"{low} to {high}")
    inside = [sum(card[name].between(*limits) for name, limits in RANGES.items()) for card in cards]
    print_row("In range, by group", *(", ".join(map(str, count)) for count in inside), len(RANGES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mesmer", type=Path, default=CHECKOUT / ".venv/mesmer/bin/python", help="Its Python."
    )
    parser.add_argument("--only", choices=["MESMER", "climsignal"], help="Keep the other's last figures.")
    options = parser.parse_args()
    sides = {"MESMER": lambda: run_mesmer(options.mesmer), "climsignal": run_climsignal}
    kept = {name: FOLDER / f"{name}.json" for name in sides}
    if options.only == "climsignal" and not kept["MESMER"].exists():
        parser.error("MESMER has not been run yet. Leave out --only.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in [options.only] if options.only else sides:
        figures, members = {"cpu": sides[name](), "load": os.getloadavg()[0]}, FOLDER / f"{name}.nc"
        print(name, figures, flush=True)
        kept[name].write_text(json.dumps(figures | {"skill": skill(members)}), encoding="utf-8")
        members.unlink()
    if all(path.exists() for path in kept.values()):
        report(*(json.loads(path.read_text(encoding="utf-8")) for path in kept.values()))


if __name__ == "__main__":
    main()
