"""Fuzz `--assume` and the reader of data tables. Nothing but `InputError` may come out of either.

    python -m benchmarks.fuzz_reader [CPU_MINUTES_EACH]

tests/data/test_fuzz.py runs a few seeded examples of each.
"""

import logging
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from climsignal.data.assumptions import FILE_KEYS, VARIABLE_KEYS
from climsignal.data.reading import open_ensemble, summarise
from climsignal.runtime.errors import InputError

_MONTHS = "Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec"
_TABLES = (
    "year,tas (K)\n2000,280\n2001,281\n2002,282.5\n",
    "scenario,member,year,month,pr (mm/month)\na,1,2000,1,62\na,1,2000,2,58\nb,1,2000,1,31\n",
    "date,lat,lon,area,TSA\n2000-01-15,0,0,1,280\n2000-01-15,0,10,1,281\n2000-01-15,10,0,2,282\n",
    "date,variable,value,units\n2001-01,pr,2,mm/day\n2001-01,tas,9,degC\n2001-02,pet,2,mm/day\n",
    "#Variable: tas\n#Units: degC\n#Model: M_r1i1p1\n"
    "#Area: land only\ndate,NEU,MED\n2015-01,2,9\n2015-02,3,\n",
    f"Year,{_MONTHS},J-D,D-N\n1880{',-.18' * 13},***\n1881{',.2' * 14}\n",
    "model,region,variable,unit,2000,2001,2002\nM,World,tas,K,287,288,289\nM,Asia,tas,K,280,281,282\n",
    "year,season,country,calendar,tas,tas_anomaly_base\n"
    + "".join(f"{2000 + n},JJA,x,noleap,{n - 1},2000:2002\n" for n in range(4)),
    "year,month,day,hour,tp (m),sftlf\n" + "".join(f"2001,2,{day},0,0.002,1\n" for day in range(1, 29)),
)
_NUMBERS = (
    "",
    "0",
    "-1",
    "1",
    "12",
    "13",
    "90",
    "360",
    "2000",
    "2000.5",
    "99999",
    "-999",
    "1e39",
    "1e-300",
    "NA",
)
_DATES = (
    "2000-01",
    "2000-02-30",
    "0000-01-01",
    "9999-12-31",
    "2000-01-15 06:00",
    "2000-01-15 00:01",
    "1/2/2000",
)
_HEADINGS = (
    *("year", "month", "day", "hour", "date", "time", "season", "season_declared", "calendar", "lat", "lon"),
    *(
        "area",
        "region",
        "station",
        "model",
        "member",
        "variable",
        "value",
        "units",
        "tas",
        "pr",
        "pr (mm)",
        "Jan",
    ),
    *("tas_units", "pet (mm)", "orog", "siconc", "PRECC", "PRECL", "NEU", "warnings", "extrapolated_from"),
)
_VALUES = (
    *(
        "K",
        "degC",
        "m",
        "mm",
        "mm/step",
        "m/h",
        "%",
        "days since 2000-01-01",
        "months since 0",
        "yyyymm",
        "years",
    ),
    *(
        "JJA",
        "DJF",
        "ANN",
        "Sep",
        "yr",
        "noleap",
        "360_day",
        "1961:1990",
        "2001:2000",
        "2000:2001",
        "no",
        "0,1",
    ),
    *(
        "latitude",
        "longitude",
        "time",
        "region",
        "realization",
        "air_temperature",
        "lat",
        "lat lon",
        "tas",
        "T",
    ),
    *("time: sum", "degrees_north", "down", "last", "land only", "rotated_latitude_longitude", "radians"),
)
_words = st.sampled_from((*_NUMBERS, *_DATES, *_HEADINGS, *_VALUES))
_texts = st.one_of(_words, _words, _words, st.text(max_size=8))


@st.composite
def tables(draw: st.DrawFn) -> str:
    """A sound table with a few cells, columns or rows changed."""
    rows = [line.split(",") for line in draw(st.sampled_from(_TABLES)).splitlines()]
    header = next(number for number, row in enumerate(rows) if len(row) > 1)
    for _ in range(draw(st.integers(0, 4))):
        row = draw(st.integers(0, len(rows) - 1))
        column = draw(st.integers(0, len(rows[row]) - 1))
        change = draw(st.sampled_from(["cell", "cell", "heading", "column", "new column", "repeat", "cut"]))
        if change == "cell":
            rows[row][column] = draw(_texts)
        elif change == "heading":
            rows[header][column % len(rows[header])] = draw(st.sampled_from(_HEADINGS))
        elif change == "column":
            text = draw(_texts)
            for cells in rows[header + 1 :]:
                cells[column % len(cells)] = text
        elif change == "new column":
            heading, text = draw(st.sampled_from(_HEADINGS)), draw(_texts)
            for number, cells in enumerate(rows[header:]):
                cells.append(text if number else heading)
        elif change == "repeat":
            rows.append(list(rows[row]))
        else:
            del rows[max(row, header + 1) + 1 :]
    return "\n".join(map(draw(st.sampled_from([",", ",", ";", "\t"])).join, rows))


_names = st.sampled_from(["tas", "pr", "time", "lat", "lon", "draw", "year"])
_assumption = st.one_of(
    st.builds("{}:{}={}".format, _names, st.sampled_from(sorted(VARIABLE_KEYS)), _texts),
    st.builds("{}:{}={}".format, _names, st.sampled_from(["units", "standard_name"]), _texts),
    st.builds(
        "{}={}{}".format, st.sampled_from(sorted(FILE_KEYS)), _texts, st.sampled_from(["", " in *", " in ["])
    ),
    st.text(max_size=20),
)
assumptions = st.tuples(st.lists(_assumption, min_size=1, max_size=2), st.integers(0, 3))


def read_table(folder: Path, text: str) -> None:
    (path := folder / "table.csv").write_text(text, encoding="utf-8", errors="replace")
    with suppress(InputError):
        summarise(path)


def read_assuming(folder: Path, case: tuple[list[str], int]) -> None:
    texts, kind = case
    (path := folder / "table.csv").write_text("year,draw,lat,lon,tas (K),pr (mm)\n2000,1,5,5,280,900\n")
    days = np.arange(3) * (365 if kind == 1 else 30.4) + (182 if kind == 1 else 15)
    ones = np.ones((3, 1, 2, 2))
    fields = {"tas": (280 * ones, "K"), "pr": (2 * ones, "mm/day")}
    data = xr.Dataset(
        {
            name: (("time", "draw", "lat", "lon"), values, {"units": units})
            for name, (values, units) in fields.items()
        },
        {
            "time": ("time", days, {"units": "days since 2000-01-01"}),
            "lat": [0, 9],
            "lon": [0, 9],
            "draw": [1],
        },
    )
    with suppress(InputError):
        open_ensemble(path if kind == 3 else data, assume=texts).load(scheduler="synchronous")


def fuzz(read: Callable, strategy: st.SearchStrategy, minutes: float) -> int:
    """Print each distinct fault once, and return how many there were."""
    faults: set[tuple] = set()
    count, stop = 0, time.process_time() + 60 * minutes

    @settings(
        max_examples=300,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def batch(case: object) -> None:
        nonlocal count
        count += 1
        try:
            read(Path(folder), case)
        except Exception as fault:
            frames = [
                item for item in traceback.extract_tb(fault.__traceback__) if "climsignal" in item.filename
            ]
            if (place := (type(fault), Path(frames[-1].filename).name, frames[-1].lineno)) not in faults:
                faults.add(place)
                print(f"{place[1]}:{place[2]} {fault!r:.150}\n    {case!r:.400}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        while time.process_time() < stop:
            batch()
    print(f"{read.__name__}: {count:,} examples in {minutes:g} CPU minutes, {len(faults)} faults", flush=True)
    return len(faults)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    minutes = float(sys.argv[1]) if sys.argv[1:] else 10
    sys.exit(fuzz(read_table, tables(), minutes) + fuzz(read_assuming, assumptions, minutes) > 0)
