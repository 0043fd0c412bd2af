"""xarray objects are read as their files are, and our own ensembles survive what users do to them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal.data.assumptions import assuming
from climsignal.data.facts import Facts
from climsignal.data.output import write_dataset
from climsignal.data.preparing import prepare
from climsignal.data.reading import as_ensemble, open_ensemble
from climsignal.runtime.errors import InputError

RUN = {"source_id": "M", "experiment_id": "ssp585", "variant_label": "r1i1p1f1"}


@pytest.fixture
def path(files):
    values = 10 + np.arange(36) / 10
    return files.save(files.monthly(2015, 36, "360_day", values=values, name="TREFHT", unit="degC", **RUN))


@pytest.fixture
def runs(files):
    def run(member):
        data = files.monthly(2015, 36, values=280 + member + np.arange(36) / 12, member=f"r{member}")
        rain = data["tas"].copy(data=data["tas"].values - 278).assign_attrs(units="mm/day")
        land = (("lat", "lon"), np.full((6, 6), 0.5), {"units": "1"})
        return files.save(data.assign(pr=rain, sftlf=land), f"r{member}.nc")

    ensemble = open_ensemble([run(1), run(2)])
    return ensemble.assign_attrs(note="mine").assign_coords(weight=("simulation", [1, 3]))


@pytest.mark.parametrize(
    "options", [{}, {"chunks": {"time": 5}}, {"decode_cf": False}, {"decode_coords": "all"}], ids=str
)
def test_a_dataset_reads_as_its_file_does(path, options):
    with xr.open_dataset(path, **options) as data:
        xr.testing.assert_identical(open_ensemble(data).load(), open_ensemble(path).load())


def test_reading_leaves_the_users_values_alone(path):
    data = xr.load_dataset(path)
    data["TREFHT"] = data["TREFHT"].astype("float32")
    before = data.copy(deep=True)
    assert open_ensemble(data["TREFHT"])["tas"].values[0, 0, 0, 0] == pytest.approx(283.15)
    xr.testing.assert_identical(data, before)


def test_prepare_takes_the_annual_mean_of_a_plain_dataset(path, files):
    annual = prepare(xr.load_dataset(path), annual=True)
    np.testing.assert_allclose(files.series(annual), 283.15 + np.array([0.55, 1.75, 2.95]), atol=1e-4)


def test_trees_and_dictionaries_name_their_runs(files):
    past, future = (
        xr.decode_cf(files.monthly(year, values=value)) for year, value in ((2014, 280), (2015, 290))
    )
    tree = xr.DataTree.from_dict({"M/historical": past, "M/ssp585": future, "M/sai": future - 1})
    assert files.runs(open_ensemble(tree)) == [("M", "ssp585", ""), ("M", "sai", "")]
    assert files.series(open_ensemble(tree)).tolist() == [280] * 12 + [290] * 12
    catalogue = {
        f"CMIP.NCAR.M.{name}.Amon.gn": data.expand_dims(
            member_id=["r1i1p1f1", "r2i1p1f1"], dcpp_init_year=[np.nan]
        ).assign_attrs({"intake_esm_attrs:source_id": "M", "intake_esm_attrs:experiment_id": name})
        for name, data in (("historical", past), ("ssp585", future))
    }
    ensemble = open_ensemble(catalogue)
    assert files.runs(ensemble) == [("M", "ssp585", "r1i1p1f1"), ("M", "ssp585", "r2i1p1f1")]
    assert files.dates(ensemble) == ("2014-01", "2015-12")


def test_a_dataframe_is_read_as_a_table(files):
    table = pd.DataFrame({"year": [2000, 2001], "tas (degC)": [14.0, 15.0]}).set_index("year")
    assert files.series(open_ensemble(table)) == pytest.approx([287.15, 288.15])


def test_an_ensemble_of_ours_passes_unchanged(runs):
    again = as_ensemble(runs)
    xr.testing.assert_identical(again, runs)
    assert again["tas"].data is runs["tas"].data
    assert as_ensemble(runs["tas"])["tas"].data is runs["tas"].data
    assert list(as_ensemble(runs, "PRECT")) == ["pr", "sftlf"]


@pytest.mark.parametrize(
    "annual",
    [
        lambda runs: runs.resample(time="YS").mean(),
        lambda runs: runs.resample(time="YE").mean(),
        lambda runs: runs.coarsen(time=12).mean(),
        lambda runs: runs.groupby("year").mean(),
        lambda runs: runs["tas"].groupby("time.year").mean(),
    ],
)
def test_annual_means_by_xarray_are_annual(runs, files, annual):
    means = as_ensemble(annual(runs))
    assert files.dates(means) == ("2015", "2017")
    assert files.runs(means) == files.runs(runs)
    np.testing.assert_allclose(files.series(means, run=1), 282 + np.array([5.5, 17.5, 29.5]) / 12, atol=1e-4)


def test_selections_and_means_are_ensembles_again(runs, files):
    one = as_ensemble(runs["tas"].isel(simulation=1).sel(time=slice("2016", None), lat=slice(0, 90)))
    assert one["tas"].shape == (1, 24, 3, 6) and one["member"].item() == "r2" and one["weight"] == 3
    julys = as_ensemble(runs.sel(time=runs["month"] == 7))
    assert np.isfinite(files.series(julys)).sum() == 3 and files.dates(julys) == ("2015-07", "2017-07")
    mean = as_ensemble(runs.mean("simulation", keep_attrs=False))
    assert files.series(mean)[0] == 281.5 and mean["pr"].attrs["units"] == "mm/day"
    point = as_ensemble(runs.isel(lat=2, lon=2))
    series = as_ensemble(runs["tas"].weighted(runs["area"]).mean(["lat", "lon"]))
    for reduced in (point, series):
        assert files.series(reduced, run=1) == pytest.approx(files.series(runs, run=1))


def test_differences_are_known_as_anomalies(runs, told):
    anomalies = as_ensemble(runs - runs.mean("time"))
    assert [anomalies[name].attrs["anomaly"] for name in ("tas", "pr")] == ["unknown"] * 2
    assert "sftlf" not in anomalies and "Arithmetic has changed sftlf" in told()
    assert "anomaly" not in as_ensemble(anomalies["tas"] + 288)["tas"].attrs


def test_subtracting_the_freezing_point_does_not_give_anomalies(runs):
    warm = (runs["tas"] + 15).assign_attrs(units="K")
    with pytest.raises(InputError, match="--assume tas:units=degC"):
        as_ensemble(warm - 273.15)
    read = open_ensemble(warm - 273.15, assume="tas:units=degC")["tas"]
    assert "anomaly" not in read.attrs
    np.testing.assert_allclose(read, warm, atol=1e-3)


def test_regions_may_be_named_by_their_file(runs, tmp_path):
    path = tmp_path / "north.geojson"
    path.write_text(
        '{"type": "FeatureCollection", "features": [{"type": "Feature", "properties": {"name": "North"}, '
        '"geometry": {"type": "Polygon", "coordinates": [[[0, 0], [60, 0], [60, 60], [0, 60], [0, 0]]]}}]}'
    )
    assert prepare(runs, regions=str(path))["region"].values.tolist() == ["North"]


def test_objects_meet_the_checks_that_files_do(runs, path):
    with pytest.raises(InputError, match="look like degC"):
        open_ensemble(xr.load_dataset(path)["TREFHT"].assign_attrs(units="K"))
    with pytest.raises(InputError, match="look like kg m-2 s-1"):
        as_ensemble((runs["pr"] / 86400).assign_attrs(units="mm/day"))
    with pytest.raises(InputError, match="has no name"):
        as_ensemble(runs["tas"].rename(None))
    with pytest.raises(InputError, match="no variable tos"):
        as_ensemble(runs, "tos")
    with pytest.raises(InputError, match="ndarray"):
        as_ensemble(np.zeros((3, 4)))


@pytest.mark.parametrize("ending", [".nc", ".zarr", ".csv"])
def test_facts_survive_preparing_writing_and_reading(runs, tmp_path, ending):
    facts = Facts(emulator="model", extrapolated_from=2017, warnings=("Learned as ssp245, not sai.",))
    outside = (runs["year"] == 2017).broadcast_like(runs["simulation"]).variable
    emulated = runs.assign_attrs(facts.attributes()).assign_coords(extrapolated=outside)
    path = tmp_path / f"out{ending}"
    write_dataset(prepare(emulated, annual=True, base=(2015, 2016), remove_global_mean=True), path)
    read = open_ensemble(path)
    assert Facts.of(read) == facts
    assert (read["tas"].attrs["anomaly"], read["tas"].attrs["global_mean_removed"]) == ("2015:2016", "yes")
    if ending != ".csv":
        assert read["extrapolated"].values.tolist() == [[False, False, True]] * 2


def test_one_variable_of_emulated_runs_is_still_known_as_emulated(runs, tmp_path):
    facts = Facts(emulator="model", extrapolated_from=2017, emulator_error=(("tas", 0.25),))
    facts.onto(runs)["tas"].to_netcdf(tmp_path / "tas.nc")
    read = open_ensemble(tmp_path / "tas.nc")
    for one in (facts.onto(runs)["tas"], read["tas"], prepare(read, annual=True, base=(2015, 2016))["tas"]):
        assert Facts.from_attributes(as_ensemble(one).attrs) == facts
    assert not Facts.of(runs["tas"]).emulated


def test_a_file_with_strings_can_be_read_while_the_user_holds_it_open(runs, tmp_path):
    runs.to_netcdf(tmp_path / "held.nc")
    script = (
        "import sys, xarray, climsignal\n"
        "held = xarray.open_dataset(sys.argv[1])\n"
        "for _ in range(3): climsignal.open_ensemble(sys.argv[1]).load()\n"
        "xarray.open_dataset(sys.argv[1]).load()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "held.nc"], check=True)


def test_a_season_or_a_month_is_never_taken_for_a_year(runs, files):
    assert as_ensemble(prepare(runs, season="JJA")["tas"] * 1).attrs["season"] == "JJA"
    months = xr.decode_cf(files.monthly(count=36))["tas"]
    with pytest.raises(InputError, match="stamped in July"):
        as_ensemble(months.sel(time=months["time.month"] == 7))


def test_coarser_cells_get_their_own_areas(runs):
    coarse = as_ensemble(runs.coarsen(lat=2, lon=2).mean())
    assert coarse["area"].sum() == pytest.approx(runs["area"].sum().item())


@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs,
        lambda runs: runs - runs.mean("time"),
        lambda runs: runs["pr"].isel(simulation=1),
        lambda runs: runs.isel(lat=[0, 1, 4], time=runs["month"].isin([6, 7, 8])),
        lambda runs: runs["tas"],
        lambda runs: runs.coarsen(lat=2, lon=2).mean(),
        lambda runs: runs.resample(time="YS").mean(),
        lambda runs: prepare(runs, annual=True)["tas"],
        lambda runs: prepare(runs, season="DJF")["tas"],
    ],
)
def test_an_ensemble_that_was_worked_on_reads_alike_from_memory_and_from_its_file(runs, tmp_path, change):
    data = change(runs.drop_vars("weight").drop_attrs(deep=False))
    data.to_netcdf(tmp_path / "saved.nc")
    from_memory, from_file = as_ensemble(data), open_ensemble(tmp_path / "saved.nc")
    xr.testing.assert_equal(from_memory, from_file)
    assert from_memory.attrs == from_file.attrs
    assert all(from_memory[name].attrs.items() >= field.attrs.items() for name, field in from_file.items())


def test_a_commands_assumption_is_not_applied_again_to_the_ensemble(files):
    path = files.save(files.monthly(name="pr", unit="mm/day", values=62))
    with assuming("pr:units=mm/month"):
        assert files.series(as_ensemble(open_ensemble(path)["pr"]), "pr")[0] == pytest.approx(2)


def test_sums_that_kept_the_units_of_a_rate_are_refused(runs):
    for rain in (runs["pr"], runs["pr"].isel(lat=[4], lon=[0])):
        totals = (rain * rain["time"].dt.days_in_month).rename("pr")
        with pytest.raises(InputError, match="monthly totals"):
            as_ensemble(totals)
        np.testing.assert_allclose(open_ensemble(totals, assume="pr:units=mm/month")["pr"], rain, rtol=0.04)
        with pytest.raises(InputError, match=r"look like mm/12day.*annual totals"):
            as_ensemble(sums := (rain / 2).resample(time="YS").sum())
        means = open_ensemble(sums, assume="pr:units=mm/12day")["pr"]
        np.testing.assert_allclose(means, (rain / 2).resample(time="YS").mean(), rtol=1e-6)
