"""xarray keeps an anomaly's base period, and its units, through arithmetic that changes them."""

import numpy as np
import pytest

from climsignal import InputError
from climsignal.data.preparing import prepare
from climsignal.data.reading import open_ensemble


@pytest.fixture(scope="module")
def gistemp(shared_data):
    return open_ensemble(shared_data / "observed" / "gistemp_regions.nc").load()


@pytest.fixture(scope="module")
def rain(shared_data):
    return open_ensemble(min((shared_data / "cesm2").glob("*ssp585*")), "pr")["pr"].load()


def from_base(data, first, last):
    return data - data.sel(time=slice(str(first), str(last))).mean("time")


@pytest.mark.parametrize("base", [(1951, 1980), (1961, 1990), (1981, 2010), (2009, 2018)])
@pytest.mark.parametrize("form", ["dataset", "array", "lazy", "file", "cut"])
def test_a_new_base_is_found_from_the_values(gistemp, files, base, form):
    moved = from_base(gistemp, *base)
    given = {
        "dataset": lambda: moved,
        "array": lambda: moved["tas"],
        "lazy": moved.chunk,
        "file": lambda: files.save(moved),
        "cut": lambda: moved.sel(time=slice(str(base[0]), None)),
    }[form]()
    assert open_ensemble(given)["tas"].attrs["anomaly"] == "{}:{}".format(*base)


def test_a_lone_series_that_contradicts_its_base_is_refused(gistemp):
    series = gistemp["tas"].weighted(gistemp["area"]).mean("region")
    assert open_ensemble(series)["tas"].attrs["anomaly"] == "1951:1980"
    with pytest.raises(InputError, match=r"averages -0.4.*--assume tas:anomaly=FIRST:LAST"):
        open_ensemble(moved := from_base(series, 1981, 2010))
    assert open_ensemble(moved, assume="tas:anomaly=1981:2010")["tas"].attrs["anomaly"] == "1981:2010"
    with pytest.raises(InputError, match="labelled as anomalies from 1951:1980"):
        open_ensemble(gistemp + 0.3)


def test_members_may_differ_from_the_base_of_their_ensemble(shared_data):
    runs = open_ensemble(shared_data / "maps" / "pcm_all-forcings.nc").isel(lon=slice(0, None, 8)).load()
    anomalies = runs["tas"] - runs["tas"].sel(time=slice("1900", "1929")).mean(["time", "simulation"])
    assert open_ensemble(anomalies.assign_attrs(anomaly="1900:1929"))["tas"].attrs["anomaly"] == "1900:1929"


def labels(data):
    return " ".join(ax.get_ylabel() for ax in data.climsignal.plot("series").axes)


def test_a_percentage_is_neither_read_nor_drawn_as_millimetres(rain):
    annual = prepare(rain, annual=True)["pr"]
    early = annual.isel(time=slice(20)).mean("time")
    percent = 100 * (annual / early - 1)
    with pytest.raises(InputError, match="may be percent"):
        open_ensemble(percent)
    series = annual.weighted(annual["area"]).mean(["lat", "lon"])
    for doubtful in (100 * (series / series[:, :20].mean() - 1), 100 * series / series.mean()):
        assert "Precipitation" in (drawn := labels(doubtful)) and "mm" not in drawn
    assert "mm" in labels(series)
    assert np.isfinite(open_ensemble(annual - early)["pr"]).all()
