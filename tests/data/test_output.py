import shutil
from types import SimpleNamespace

import dask.array
import netCDF4
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from climsignal.data import output
from climsignal.data.axes import monthly_axis, simulation_axis
from climsignal.data.output import write_csv, write_dataset
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.cells import regular_grid

DIMS = ("simulation", "time", "lat", "lon")


def ensemble(runs=2, steps=14):
    data = regular_grid(3, 4).assign_coords(monthly_axis(2000 * 12 + np.arange(steps)))
    data = data.assign_coords(simulation_axis([("M", "ssp245", f"{run:03}") for run in range(runs)]))
    values = np.random.default_rng(0).normal(280, 5, (runs, steps, 3, 4)).astype("float32")
    values[0, 1, 0, 0] = np.nan
    return data.assign(tas=(DIMS, values, {"units": "K"}), orog=(DIMS[2:], np.ones((3, 4)), {"units": "m"}))


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
@settings(max_examples=8)
@given(runs=st.integers(1, 4), chunk=st.integers(1, 14), slab=st.integers(1, 3000))
def test_any_chunks_and_slabs_write_the_same_values(tmp_path_factory, name, runs, chunk, slab):
    data, path = ensemble(runs), tmp_path_factory.mktemp("out") / name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "_SLAB_BYTES", slab)
        write_dataset(data.chunk(time=chunk), path)
    assert not [file for file in psutil.Process().open_files() if file.path == str(path)]
    with xr.open_dataset(path, decode_coords="all") as written:
        xr.testing.assert_equal(written.drop_vars("time_bnds"), data)


def test_one_variable_is_written_as_a_dataset(tmp_path):
    tas = ensemble()["tas"]
    write_dataset(tas, tmp_path / "tas.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "tas.nc")["tas"], tas)


def test_netcdf_follows_cf_and_leaves_the_dataset_alone(tmp_path):
    data = ensemble()
    write_dataset(data, tmp_path / "out.nc")
    xr.testing.assert_identical(data, ensemble())
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        time = file["time"]
        edges = netCDF4.num2date(file[time.bounds][1], time.units, time.calendar)
        assert [edge.strftime("%Y-%m-%d") for edge in edges] == ["2000-02-01", "2000-03-01"]
        assert (file["lat"].bounds, file["tas"].cell_measures) == ("lat_bnds", "area: area")


def test_a_table_has_a_row_for_each_value(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_CSV_SLAB_BYTES", 200)
    data = ensemble().drop_vars("orog").assign_attrs(synthetic="yes")
    write_dataset(data.chunk(time=3), tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv", dtype={"member": str, "tas": "float32"})
    expected = data["tas"].to_dataframe().dropna().reset_index()
    for column in ("member", "year", "month", "lat", "lon", "tas"):
        assert table[column].tolist() == expected[column].tolist()
    assert (set(table["tas_units"]), set(table["synthetic"])) == ({"K"}, {"yes"})


@pytest.mark.parametrize("name", ["out.nc", "out.csv"])
def test_a_variable_with_no_value_is_pointed_out(tmp_path, name):
    data = ensemble().assign(pr=lambda data: data["tas"] * np.nan)
    with collect_notices() as notices:
        write_dataset(data.chunk(), tmp_path / name)
    assert [notice[:28] for notice in notices] == ["Every value of pr is missing"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"=name": ["=1+1", "a, b"], "value": [-1.5, 2]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=name,value\n'=1+1,-1.5\n\"a, b\",2.0\n"


def test_what_cannot_fit_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))
    huge = xr.Dataset({"tas": (DIMS, dask.array.zeros((8, 1024, 256, 256), dtype="float32"))})
    with pytest.raises(InputError, match=r"needs about 2\.0 GiB, and that disk has 1\.0 GiB free"):
        write_dataset(huge, tmp_path / "out.nc")
    with pytest.raises(InputError, match="536,870,912 rows"):
        write_dataset(huge, tmp_path / "out.csv")
    with pytest.raises(InputError, match="does not name a format"):
        write_dataset(huge, tmp_path / "out.grib")
    assert not list(tmp_path.iterdir())


def test_the_ensemble_file_describes_itself_and_claims_no_convention(tmp_path):
    write_dataset(ensemble().assign_attrs(Conventions="CF-1.7"), tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert (file["tas"].standard_name, file["tas"].cell_methods) == (
            "air_temperature",
            "area: mean time: mean",
        )
        assert file.title.startswith("Monthly tas") and "written by climsignal" in file.history
        assert "Conventions" not in file.ncattrs()
        assert all(variable.dtype is not str for variable in file.variables.values())


@pytest.mark.parametrize("value", [None, {"a": 1}, np.datetime64("2000")])
def test_an_attribute_that_netcdf_cannot_hold_costs_no_file(tmp_path, value):
    (path := tmp_path / "kept.nc").write_text("earlier", encoding="utf-8")
    with pytest.raises(InputError, match="attribute odd"):
        write_dataset(xr.Dataset({"a": ("x", [1.0])}, attrs={"odd": value}), path)
    assert path.read_text(encoding="utf-8") == "earlier"
