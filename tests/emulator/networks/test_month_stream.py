from dataclasses import replace

import numpy as np
import pytest

from climsignal.emulator.networks import training
from climsignal.emulator.networks.training import MonthStream
from climsignal.emulator.networks.trend import Trend


@pytest.fixture(scope="module")
def dated(simulate, gather):
    """Runs of unequal length in which each value is its month's number."""
    runs = simulate(("high", (2020, 2033), [0]), ("overshoot", (2022, 2025), [1]), variables=["tas"])
    runs["tas"] = (0 * runs["tas"] + 12 * runs["year"] + runs["month"] - 1).astype("float32")
    return gather(runs)


def test_an_epoch_gives_each_month_once_and_reads_each_piece_once(dated, monkeypatch):
    monkeypatch.setattr(training, "_POOL_BYTES", 1)
    reads = []

    class Counted(type(dated)):
        def read(self, run, first_year, last_year):
            reads.append(last_year + 1 - first_year)
            return super().read(run, first_year, last_year)

    stream = MonthStream(
        Counted(dated.layout, dated.runs, dated.reader, dated.driver), Trend.fit(dated, (2020, 2033))
    )
    epoch = [stream[place] for place in stream.epoch(np.random.default_rng(0))]
    numbers = [12 * month.year + month.month for month in epoch]
    assert sorted(numbers) == sorted([*range(12 * 2020 + 1, 12 * 2034), *range(12 * 2022 + 1, 12 * 2026)])
    assert all(
        (m.fields == n).all() and (m.before == n - 1).all() for m, n in zip(epoch, numbers, strict=True)
    )
    assert len(reads) == 5 + 2 and max(reads) == 4
    assert np.mean(np.diff(numbers) == 1) < 0.1


@pytest.mark.parametrize("count", [12, 48, 1000])
def test_a_sample_spreads_over_the_calendar_and_the_years_without_repeats(dated, count):
    sample = MonthStream(replace(dated, runs=dated.runs[:1]), Trend.fit(dated, (2020, 2033))).sample(count)
    dates = [(month.year, month.month) for month in sample]
    assert len(set(dates)) == len(dates) == min(count, 14 * 12 - 1)
    assert len({month for _, month in dates}) == 12 and len({year for year, _ in dates}) >= 12
    assert all((month.before + 1 == month.fields).all() for month in sample)
