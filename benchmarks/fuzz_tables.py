"""Feed damaged tables to every reader of tables. Nothing but `InputError` may come out.

python -m benchmarks.fuzz_tables [CPU_MINUTES]
"""

import logging
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from climsignal import InputError, open_ensemble
from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.drivers.warming import warming_above

SAMPLES = [
    "scenario,year,erf_total_wm2,aod\nhistorical,2013,2.2,0\nhistorical,2014,2.3,0\nssp245,2015,2.4,0.1",
    "scenario,member,year,injection_30N (Tg S/yr),notes\nssp245,1,2035,6,a\n"
    "ssp245,1,2036,6,\nssp245,,2035,0,",
    "year,month,injection_60N_13km,units\n" + "\n".join(f"2035,{month},1,Tg/month" for month in range(1, 13)),
    "date,gmt\n,K above 1995-2014\n2020-07-01,0.4\n2021-07-01,0.5",
    "timebounds,scenario,config,layer,temperature\n2020,ssp245,a,0,1.2\n"
    "2020,ssp245,a,1,0.6\n2021,ssp245,a,0,1.3",
    "timebounds,1234,2451\n2020.0,1.2,1.3\n2021.0,1.3,1.4",
    "Model,Scenario,Region,Variable,Unit,2020,2025\nA,ssp245,World,Effective Radiative Forcing,W/m^2,2.8,3\n"
    "A,ssp245,World,AR6 climate diagnostics|Surface Temperature (GSAT)|FaIRv1.6.2|Median,K,1.2,1.4",
    "climate_model,quantile,scenario,variable,year,value\nMAGICC7,0.5,ssp245,Surface Temperature,2020,1.2\n"
    "FaIR,0.95,ssp245,Surface Temperature,2020,1.5",
    "scenario,member,year,month,lat,lon,tas (K)\na,1,2020,1,45,0,280\n"
    "a,1,2020,2,45,0,281\na,1,2020,1,50,0,279",
    "year,region,pr,pr_units\n2020,MED,1.5,mm/day\n2021,MED,1.4,mm/day\n2020,SAS,3,mm/day\n2021,SAS,3,mm/day",
]
WORDS = """
year month day date member scenario variable value unit model region layer timebounds lat lon area
gmt aod co2 total injection_0N injection_eq gmt(K) co2(ppb) erf[mW/m2] quantile input season
0 1 -1 13 0.5 1e308 -1e400 nan inf -999 9999 10000 2015.5 99999999999999999999 1,5 1.234,5 ٢٠٢٠ ²
2020-13 2020-02-30 01/02/2020 0000-01 Jan off #N/A # " | () historical piControl ssp534-over
"""
ODD_CELLS = [*WORDS.split(), "", " ", "Tg S", "K above 2020-1990", "m^9^9", "0/0", "a\nb", "\0"]
CELLS = (
    st.sampled_from(ODD_CELLS) | st.text(max_size=6) | st.floats().map(str) | st.integers(0, 2300).map(str)
)


@st.composite
def damaged_tables(draw: st.DrawFn) -> bytes:
    rows = [line.split(",") for line in draw(st.sampled_from(SAMPLES)).split("\n")]
    for _ in range(draw(st.integers(0, 4))):
        row = draw(st.integers(0, len(rows) - 1))
        column, cell = draw(st.integers(0, len(rows[0]) - 1)), draw(CELLS)
        match draw(st.sampled_from(["cell", "cell", "heading", "column", "add", "drop", "repeat", "delete"])):
            case "cell":
                rows[row][column] = cell
            case "heading":
                rows[0][column] = cell
            case "column":
                for cells in rows[1:]:
                    cells[column] = cell
            case "add":
                rows = [[*rows[0], draw(CELLS)], *([*cells, cell] for cells in rows[1:])]
            case "drop" if len(rows[0]) > 1:
                rows = [cells[:column] + cells[column + 1 :] for cells in rows]
            case "repeat":
                rows.append(list(rows[row]))
            case "delete" if len(rows) > 1:
                del rows[row]
    text = "\n".join(map(draw(st.sampled_from([",", ",", ",", ";", "\t", " "])).join, rows))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16", "cp1252"])), "replace")
    if draw(st.integers(0, 9)) == 9:
        cut = draw(st.integers(0, len(content)))
        return content[:cut] + draw(st.binary(max_size=4)) + content[cut + draw(st.integers(0, 200)) :]
    return content


def read_every_way(path: Path) -> int:
    """The number of readers that accept the table."""
    accepted = 0
    for read in (_as_runs, _as_forcing, _as_warming):
        with suppress(InputError), np.errstate(all="ignore"):
            read(path)
            accepted += 1
    return accepted


def _as_runs(path: Path) -> None:
    open_ensemble(path).load()


def _as_forcing(path: Path) -> None:
    table = ForcingTable.read(path, "ssp245")
    _driver().schedule(table, "ssp245", int(table.frame["year"].max()))


def _as_warming(path: Path) -> None:
    table = warming_above(PREINDUSTRIAL, ForcingTable.read(path, "ssp245", is_warming=True), "ssp245")
    table.annual("ssp245", "gmt")


@cache
def _driver():
    from climsignal import Emulator

    return Emulator.load("builtin:sai").models[0].driver


def main(minutes: float = 10) -> None:
    logging.disable()
    counts, faults = Counter(), {}

    @settings(max_examples=500, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(damaged_tables())
    def attempt(content: bytes) -> None:
        path.write_bytes(content)
        try:
            counts["accepted" if read_every_way(path) else "refused"] += 1
        except Exception as fault:
            frames = [
                frame for frame in traceback.extract_tb(fault.__traceback__) if "climsignal" in frame.filename
            ]
            place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
            if faults.setdefault(place, content) is content:
                print(place, repr(fault)[:200], content, flush=True)

    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "table.csv"), time.process_time()
        while time.process_time() - start < 60 * minutes:
            seed(counts["batches"])(attempt)()
            counts["batches"] += 1
            print(
                f"{time.process_time() - start:.0f} CPU s: {counts['accepted']:,} tables accepted, "
                f"{counts['refused']:,} refused, {len(faults)} faults",
                flush=True,
            )
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
