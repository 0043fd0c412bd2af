import pytest
from hypothesis import given, settings

from benchmarks.fuzz_tables import SAMPLES, damaged_tables, read_every_way


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_the_samples_are_tables_before_they_are_damaged(tmp_path, sample):
    (tmp_path / "table.csv").write_text(sample, encoding="utf-8")
    assert read_every_way(tmp_path / "table.csv")


@given(content=damaged_tables())
@settings(max_examples=100)
def test_a_damaged_table_lets_out_nothing_but_an_input_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "damaged.csv").write_bytes(content)
    read_every_way(path)
