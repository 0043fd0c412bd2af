"""Fuzz the study parser: `python -m benchmarks.fuzz_study [CPU MINUTES]`. Only `InputError` may come out."""

import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from climsignal import InputError
from climsignal.assessment.study.reading import parse_study, read_study
from climsignal.assessment.study.study import Study

ROOT = Path(__file__).parents[1]
TEXTS = [path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("[eb]*/*-study.toml"))]
_TABLES = [Study.model_json_schema(), *Study.model_json_schema()["$defs"].values()]
KEYS = st.sampled_from(
    sorted({key for table in _TABLES for key in table.get("properties", ())} | {"30N", "0"})
)
_WORDS = (
    "spi spei degree_months month trend count spell extreme consecutive percentile absolute people "
    "country latitude"
)
SCALARS = st.one_of(
    st.sampled_from(
        [*_WORDS.split(), "DJF", "Sep", "30S", "2030-2040", "north_south", "", "٣٠N", "1" * 5000]
    ),
    st.sampled_from([0, 1, -1, 3, 12, 100, 0.5, 298.15, 2015, 2035, 2099, 10**400]),
    st.integers(),
    st.floats(),
    st.text(max_size=8),
    st.booleans(),
    st.dates(),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


def _tables(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _tables(inner)


def _use(study: Study) -> None:
    """What is read must also be fit to describe, and to be read again."""
    for pathway in study.pathway:
        pathway.describe()
    for goal in study.goal:
        goal.describe("K", study.base_of(goal), str(goal.region))
    assert parse_study(study.model_dump()) == study


def edited_tables(data: st.DataObject) -> None:
    content = tomllib.loads(data.draw(st.sampled_from(TEXTS)))
    for _ in range(data.draw(st.integers(1, 3))):
        tables = list(_tables(content))
        table = tables[data.draw(st.integers(0, len(tables) - 1))]
        key = data.draw(KEYS | st.sampled_from(list(table) or ["name"]))
        if data.draw(st.integers(0, 5)):
            table[key] = data.draw(SCALARS | VALUES)
        else:
            table.pop(key, None)
    try:
        study = parse_study(content)
    except InputError:
        return
    _use(study)


def edited_bytes(data: st.DataObject) -> None:
    content = data.draw(st.sampled_from(TEXTS)).encode()
    first = data.draw(st.integers(0, len(content)))
    inserted = data.draw(
        st.binary(max_size=4) | SCALARS.map(lambda value: str(value).encode(errors="replace"))
    )
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        path = Path(folder) / "study.toml"
        path.write_bytes(content[:first] + inserted + content[first + data.draw(st.integers(0, 6)) :])
        read_study(path)


if __name__ == "__main__":
    seconds, rounds = 60 * float(sys.argv[1] if len(sys.argv) > 1 else 10), 0
    many = settings(max_examples=1000, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    while time.process_time() < seconds:
        for check in (edited_tables, edited_bytes):
            many(given(st.data())(check))()
        rounds += 1
        print(
            f"{2000 * rounds:,} studies in {time.process_time():.0f} CPU s, and only InputError", flush=True
        )
