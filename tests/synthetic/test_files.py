import numpy as np
import pytest
import xarray as xr

from climsignal.data.forcing import read_forcing
from climsignal.synthetic.files import write_glens_like


@pytest.fixture(scope="module")
def glens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("glens")
    return write_glens_like(folder, control_ends=(2024, 2014), feedback_ends=(2024,), slice_years=10)


def raw(glens, ending):
    return xr.load_dataset(glens.runs / f"b.e15.B5505C5WCCML45BGCR.f09_g16.{ending}.nc")


def test_january_is_stamped_as_the_first_of_february(glens):
    data = raw(glens, "control.001.cam.h0.TREFHT.202001-202412")
    assert str(data["time"].values[0]) == "2020-02-01 00:00:00"
    assert str(data["time_bnds"].values[0, 0]) == "2020-01-01 00:00:00"
    np.testing.assert_array_equal(data["TREFHT"], glens.truth["control.001"]["tas"][0, 120:])


def test_the_two_kinds_of_rain_add_up_in_metres_a_second(glens):
    parts = [
        raw(glens, f"feedback.001.cam.h0.{name}.202001-202412")[name].values for name in ("PRECC", "PRECL")
    ]
    np.testing.assert_allclose(sum(parts) * 1000 * 86400, glens.truth["feedback.001"]["pr"][0], rtol=1e-5)


def test_land_files_miss_the_air_grid_by_rounding(glens):
    air, land = (raw(glens, f"control.002.{part}.201001-201412") for part in ("cam.h0.TREFHT", "clm2.h0.TSA"))
    assert 0 < np.abs(air["lat"].values - land["lat"].values).max() < 1e-4
    assert land["TSA"].isnull().any()


def test_aerosol_in_the_files_is_that_of_the_table(glens):
    table = read_forcing(glens.forcing).set_index(["scenario", "year"])
    depth = raw(glens, "feedback.001.cam.h0.AODVISstdn.202001-202412")["AODVISstdn"]
    assert table.loc[("feedback", 2024), "aod"] > 0
    np.testing.assert_allclose(depth[-1], table.loc[("feedback", 2024), "aod"], rtol=1e-6)
