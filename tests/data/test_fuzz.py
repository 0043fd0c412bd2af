"""Bad tables and assumptions are read or refused. Any error but `InputError` fails these."""

import pytest
from hypothesis import given, settings

from benchmarks import fuzz_reader


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("read", "cases"),
    [(fuzz_reader.read_table, fuzz_reader.tables()), (fuzz_reader.read_assuming, fuzz_reader.assumptions)],
    ids=["tables", "assumptions"],
)
def test_nothing_but_input_errors(tmp_path, read, cases):
    @settings(max_examples=120, derandomize=True, deadline=None, database=None)
    @given(cases)
    def check(case):
        read(tmp_path, case)

    check()
