import json
import shutil
import tracemalloc
from types import SimpleNamespace

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal.data import output
from climsignal.data.reading import open_ensemble
from climsignal.workflows.preparing import prepare_files


def write_run(folder, model="A", member=1, years=(2000, 2003), rows=6, calendar="noleap"):
    time = xr.date_range(
        f"{years[0]}-01-01", f"{years[1]}-12-01", freq="MS", calendar=calendar, use_cftime=True
    )
    values = np.random.default_rng([rows, member]).normal(285, 3, (len(time), rows, 2 * rows)).astype("f4")
    coordinates = {
        "time": time.shift(14, "D"),
        "lat": ("lat", np.linspace(-90, 90, 2 * rows + 1)[1::2], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(2 * rows) * 180 / rows, {"units": "degrees_east"}),
    }
    named = {"source_id": model, "experiment_id": "ssp245", "variant_label": f"r{member}i1p1f1"}
    folder.mkdir(exist_ok=True)
    path = folder / f"tas_Amon_{model}_ssp245_r{member}i1p1f1_gn_{years[0]}01-{years[1]}12.nc"
    xr.Dataset({"tas": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates, named).to_netcdf(path)
    return path


@pytest.fixture
def runs(tmp_path):
    write_run(tmp_path / "runs")
    write_run(tmp_path / "runs", "B", years=(2000, 2002), calendar="360_day")
    return tmp_path / "runs"


@pytest.mark.parametrize("ending", [".nc", ".zarr", ".csv"])
@pytest.mark.parametrize(
    "steps",
    [
        {"only": "land"},
        {"annual": True, "grid": 45},
        {"season": "DJF", "base": (2001, 2002)},
        {"remove_global_mean": True, "boxes": {"=north": (0, 90, 0, 360), "seam": (-30, 30, -40, 40)}},
    ],
    ids=lambda steps: "+".join(steps),
)
def test_what_is_written_reads_back(runs, tmp_path, steps, ending):
    out = tmp_path / f"out{ending}"
    prepared = prepare_files(runs, out, **steps).compute()
    read = open_ensemble(out).compute()
    for name in (
        "simulation",
        "model",
        "scenario",
        "member",
        "year",
        *{"month", "region"} & set(prepared.coords),
    ):
        assert read[name].values.tolist() == prepared[name].values.tolist()
    for name in ("tas", "lat", "area"):
        np.testing.assert_allclose(read[name], prepared[name], rtol=1e-6, atol=1e-6)
    for key in ("units", "anomaly", "global_mean_removed"):
        assert read["tas"].attrs.get(key) == prepared["tas"].attrs.get(key)
    assert read.attrs.get("season") == steps.get("season")


@pytest.mark.parametrize("name", ["monthly.nc", "monthly.csv"])
def test_a_run_keeps_its_calendar_through_a_prepared_file(runs, tmp_path, name):
    prepare_files(runs, tmp_path / name)
    annual = prepare_files(tmp_path / name, tmp_path / "annual.nc", annual=True)["tas"]
    months = xr.load_dataset(next(runs.glob("*_B_*")))["tas"][:12]
    np.testing.assert_allclose(annual[1, 0], months.mean("time"), atol=1e-4)


def test_real_runs_agree_with_plain_xarray(shared_data, tmp_path, cli):
    path = shared_data / "cesm2" / "CESM2_ssp585_r4i1p1f1_201501-209912_24x36.nc"
    options = ("--var", "PRECT", "--annual", "--box", "globe=-90,90,0,360", "--base", "2015:2034")
    outcome = cli("prepare", path, *options, "--years", "2020:2099", "--out", tmp_path / "pr.csv")
    assert (outcome.code, "pr (simulation 1, time 80, region 1), 2020 to 2099" in outcome.out) == (0, True)
    ensemble = open_ensemble(path, "pr").isel(simulation=0).compute()
    monthly = ensemble["pr"].astype(float).weighted(ensemble["area"]).mean(["lat", "lon"])
    annual = (monthly * monthly["time"].dt.days_in_month).groupby("time.year").sum() / 365
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "pr.csv")["pr"], (annual - annual[:20].mean())[5:], atol=1e-5
    )


def test_each_grid_is_regridded_once_and_a_late_model_is_left_out(tmp_path, cli):
    folder = tmp_path / "runs"
    write_run(folder, rows=4)
    fine = write_run(folder, "B", rows=18)
    write_run(folder, "Late", years=(2002, 2004), rows=6)
    outcome = cli(
        "prepare", folder, "--annual", "--grid", 20, "--base", "2000:2001", "--out", tmp_path / "all.nc"
    )
    assert "Left out Late_ssp245_r1i1p1f1" in outcome.err
    alone = prepare_files(fine, tmp_path / "alone.nc", annual=True, grid=20, base=(2000, 2001))
    together = xr.load_dataset(tmp_path / "all.nc")
    assert together["model"].values.tolist() == ["A", "B"]
    np.testing.assert_array_equal(together["tas"][1, :4], alone["tas"][0])
    assert json.loads(together.attrs["settings"])["base"] == [2000, 2001]
    assert str(fine) in json.loads(together.attrs["inputs"])
    assert "Left out Late" in together.attrs["notices"]


def test_the_models_own_land_fraction_decides_what_is_land(runs, tmp_path):
    grid = open_ensemble(runs)["area"].reset_coords(drop=True)
    land = xr.ones_like(grid).where(grid["lon"] < 90, 0).drop_attrs(deep=False).assign_attrs(units="1")
    land.to_dataset(name="LANDFRAC").to_netcdf(tmp_path / "static.nc")
    prepared = prepare_files(runs, tmp_path / "out.nc", only="land", static=tmp_path / "static.nc")
    assert (prepared["tas"][0, 0].notnull() == land).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--var", "snow"], "Present: tas"),
        (["--annual", "--season", "JJA"], "one of --annual and --season"),
        (["--season", "summer"], "not a season"),
        (["--grid", "4", "--box", "a=0,1,0,1"], "either --grid or"),
        (["--box", "a=0,10,20"], "not a box"),
        (["--box", "a=10,0,0,20"], "south before north"),
        (["--box", "a=0,1,0,1", "--box", "a=0,2,0,2"], "Two boxes"),
        (["--base", "1961:1990"], "2000 to 2003"),
        (["--years", "1961:1990"], "have none of 1961:1990"),
        (["--regions", "absent.geojson"], "Cannot read absent.geojson"),
    ],
)
def test_bad_options_are_explained_and_write_nothing(runs, tmp_path, cli, options, message):
    outcome = cli("prepare", runs, *options, "--out", tmp_path / "out.nc")
    assert (outcome.code, list(tmp_path.iterdir())) == (2, [runs])
    assert message in outcome.err


def test_an_input_is_never_replaced(runs, tmp_path, cli):
    prepare_files(runs, tmp_path / "in.zarr")
    (tmp_path / "link.nc").symlink_to(path := next(runs.iterdir()))
    before = path.read_bytes()
    for source, out in ((runs, path), (runs, tmp_path / "link.nc"), (tmp_path / "in.zarr",) * 2):
        outcome = cli("prepare", source, "--annual", "--out", out, "--overwrite")
        assert (outcome.code, "would replace the input" in outcome.err) == (2, True)
    assert path.read_bytes() == before


def test_an_earlier_result_outlives_a_refusal_a_full_disk_and_a_failure(runs, tmp_path, cli, monkeypatch):
    out = tmp_path / "out.nc"
    prepare_files(runs, out, annual=True)
    earlier = out.read_bytes()
    assert "already exists" in cli("prepare", runs, "--out", out).err
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
        assert f"Writing {out} needs about" in cli("prepare", runs, "--out", out, "--overwrite").err
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(output, "_slabs", lambda *_: 1 / 0)
        prepare_files(runs, out, overwrite=True)
    assert (out.read_bytes(), sorted(tmp_path.glob("[!.]*"))) == (earlier, [out, runs])
    assert cli("prepare", runs, "--out", out, "--overwrite").code == 0
    assert open_ensemble(out).sizes["simulation"] == 2


def test_memory_does_not_grow_with_the_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_SLAB_BYTES", 2**21)
    paths = [write_run(tmp_path / "runs", member=member, rows=72) for member in range(1, 11)]
    peaks = []
    for count in (2, 10):
        tracemalloc.start()
        with dask.config.set(scheduler="synchronous"):
            prepare_files(paths[:count], tmp_path / f"{count}.nc", remove_global_mean=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.25 * sum(path.stat().st_size for path in paths[2:])


def test_a_cluster_that_loses_a_worker_writes_the_same_file(tmp_path, dying_cluster, cli):
    for member in range(1, 7):
        write_run(tmp_path / "runs", member=member)
    command = ("prepare", tmp_path / "runs", "--annual", "--grid", 45, "--remove-global-mean", "--out")
    assert cli(*command, tmp_path / "here.nc").code == 0
    with dying_cluster("read") as address:
        assert cli(*command, tmp_path / "there.nc", "--scheduler", address).code == 0
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "there.nc"), xr.load_dataset(tmp_path / "here.nc"))
