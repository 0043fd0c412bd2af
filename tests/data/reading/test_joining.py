from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.data.reading import open_ensemble
from climsignal.data.reading.runs import identify

CMIP5 = {"model_id": "M", "experiment_id": "rcp45", "realization": 2}
CMIP6 = {"source_id": "M", "experiment_id": "ssp585", "variant_label": "r1i1p1f1"}
TAIL = ".cam.h0.TREFHT.202001-202912.nc"


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("tas_Amon_EC-Earth3-Veg_ssp245_r10i1p1f2_gr_201501-201512.nc", {}, "EC-Earth3-Veg ssp245 r10i1p1f2"),
        ("renamed.nc", CMIP5, "M rcp45 r2i1p1"),
        ("tas_historical-ssp370.nc", CMIP6 | {"experiment_id": "historical"}, "M ssp370 r1i1p1f1"),
        ("b.e15.B5505C5WCCML45BGCR.f09_g16.feedback.017" + TAIL, {}, "CESM1-WACCM feedback 017"),
        ("x.nc", {"case_id": "b.e15.B5505C5WCCML45BGCR.f09_g16.control.001"}, "CESM1-WACCM control 001"),
        (
            "b.e21.BW.f09_g17.SSP245-TSMLT-GAUSS-DEFAULT.006" + TAIL,
            {},
            "CESM2-WACCM SSP245-TSMLT-GAUSS-DEFAULT 006",
        ),
        ("b.e21.BWSSP245cmip6.f09_g17.CMIP6-SSP2-4.5-WACCM.006" + TAIL, {}, "CESM2-WACCM ssp245 006"),
        ("b.e11.B20TRC5CNBDRD.f09_g16.101" + TAIL, {}, "CESM1 historical 101"),
        ("b.e11.BRCP85C5CNBDRD.f09_g16.101" + TAIL, {}, "CESM1 rcp85 101"),
        ("b.e21.BSSP370smbb.f09_g17.LE2-1011.001" + TAIL, {}, "CESM2 ssp370 LE2-1011.001"),
        ("UKESM1_SSP2-4.5_r2i1p1f2_tas_annual.nc", {}, "UKESM1 ssp245 r2i1p1f2"),
        ("WACCM_SAI-phaseout_002_ICEFRAC_205501-206912.nc", {}, "WACCM SAI-phaseout 002"),
        ("MERRA2_100.tavgM_2d_slv_Nx.198001.nc", {}, "  "),
    ],
)
def test_runs_are_named_by_metadata_and_file_names(name, attributes, expected):
    assert " ".join(identify(attributes, Path(name), [])) == expected


def cmip(files, scenario, year, count, value, member=1, model="M", **options):
    data = files.monthly(year, count, values=value, **options)
    return files.save(data, f"tas_Amon_{model}_{scenario}_r{member}i1p1f1_gn_{year}.nc")


def test_history_is_spliced_onto_each_scenario_of_its_own_member(files):
    for scenario, year, value, member in [
        ("historical", 2014, 280, 1),
        ("historical", 2014, 281, 2),
        ("ssp126", 2015, 282, 1),
        ("ssp585", 2015, 283, 1),
        ("piControl", 2015, 284, 1),
    ]:
        cmip(files, scenario, year, 12, value, member)
    ensemble = open_ensemble(files.folder)
    assert ensemble["scenario"].values.tolist() == ["historical", "piControl", "ssp126", "ssp585"]
    expected = [[281, np.nan], [np.nan, 284], [280, 282], [280, 283]]
    np.testing.assert_array_equal(ensemble["tas"].values[:, [0, -1], 0, 0], expected)


@pytest.mark.parametrize("order", [1, -1])
def test_slices_that_differ_in_one_month_are_refused_until_the_user_chooses(files, order):
    paths = [cmip(files, "ssp585", 2015, 13, 280), cmip(files, "ssp585", 2016, 12, 290)][::order]
    with pytest.raises(InputError, match="for 2016-01, but their values differ"):
        open_ensemble(paths)
    assert files.series(open_ensemble(paths, assume="repeats=last")).tolist() == [280] * 12 + [290] * 12
    assert files.series(open_ensemble(paths, assume="repeats=first")).tolist() == [280] * 13 + [290] * 11


def test_slices_that_were_packed_on_different_scales_agree(files):
    data = files.monthly(count=24, bounded=False, **CMIP6)
    data["tas"] += np.random.default_rng(0).uniform(-40, 20, data["tas"].shape)
    for name, months, step in (("a.nc", slice(0, 13), 0.002), ("b.nc", slice(12, 24), 0.0023)):
        packing = {"dtype": "i2", "scale_factor": step, "add_offset": 280, "_FillValue": -32768}
        files.save(data.isel(time=months), name, encoding={"tas": packing})
    np.testing.assert_allclose(open_ensemble(files.folder)["tas"][0], data["tas"], atol=0.002)


def test_two_claims_to_one_run_must_agree(files, told):
    paths = [files.save(files.monthly(values=280, **CMIP6), name) for name in ("a.nc", "b.nc")]
    assert open_ensemble(paths).sizes["simulation"] == 1
    assert "same values" in told()
    files.save(files.monthly(values=[280] * 11 + [280.1], **CMIP6), "b.nc")
    with pytest.raises(InputError, match=r"a\.nc and .*b\.nc both claim"):
        open_ensemble(paths)


def test_a_gap_is_missing_and_told(files, told):
    ensemble = open_ensemble([cmip(files, "ssp585", 2015, 11, 280), cmip(files, "ssp585", 2017, 1, 290)])
    assert np.flatnonzero(np.isnan(files.series(ensemble))).tolist() == list(range(11, 24))
    assert "gap, which is left missing: 2015-12 to 2016-12" in told()


def test_a_step_held_twice_in_one_file(files, told):
    data = files.monthly(count=30)
    assert files.series(files.open(data.isel(time=[2, 0, 1, 1]))).tolist() == [280, 281, 282]
    assert "2000-02 twice" in told()
    with pytest.raises(InputError, match="stacks several runs"):
        files.open(xr.concat([data, data], "time"), "stacked.nc")


@pytest.mark.parametrize("pattern", ["{run}_{name}.nc", "{run}/{name}.nc", "{name}/{run}.nc"])
def test_unlabelled_files_of_the_same_years_are_separate_runs(files, pattern):
    for run, value in (("cool", 2), ("warm", 3)):
        files.save(files.monthly(values=280 + value), pattern.format(run=run, name="tas"))
        files.save(files.monthly(values=value, name="pr", unit="mm/day"), pattern.format(run=run, name="pr"))
    first = open_ensemble(files.folder).isel(time=0, lat=0, lon=0)
    assert first["scenario"].values.tolist() == ["cool", "warm"]
    assert (first["tas"].values.tolist(), first["pr"].values.tolist()) == ([282, 283], [2, 3])


def test_unlabelled_files_in_sequence_are_one_run(files):
    files.save(files.monthly(2000, 13, values=280), "early.nc")
    files.save(files.monthly(2001, 12), "late.nc")
    assert dict(open_ensemble(files.folder)["tas"].sizes) == {"simulation": 1, "time": 24, "lat": 6, "lon": 6}


def test_ensemble_dimensions_with_a_padded_history(files):
    data = files.monthly(2014, 24, values=280, source_id="M")
    offsets = xr.DataArray(
        [[0, 1], [2, 3]], {"scenario": ["historical", "SSP5-8.5"], "member_id": ["a", "b"]}
    )
    covered = xr.DataArray(np.eye(2).repeat(12, axis=1) > 0, dims=("scenario", "time"))
    data["tas"] = (data["tas"] + offsets).where(covered).assign_attrs(units="K")
    ensemble = files.open(data)
    assert files.runs(ensemble) == [("M", "ssp585", "a"), ("M", "ssp585", "b")]
    assert ensemble["tas"].values[:, [0, -1], 0, 0].tolist() == [[280, 282], [281, 283]]


def test_era5_versions_are_merged_and_its_members_kept(files):
    data = files.monthly(count=4, name="t2m").expand_dims(expver=[1, 5], number=[0, 1, 2])
    data["t2m"] = data["t2m"].where(xr.DataArray([[1, 1, 1, 0], [0, 0, 0, 1]], dims=("expver", "time")) > 0)
    ensemble = files.open(data)
    assert ensemble["member"].values.tolist() == ["0", "1", "2"]
    assert files.series(ensemble, run=2).tolist() == [280, 281, 282, 283]


def test_precipitation_is_the_sum_of_its_parts_where_both_are_there(files, told):
    convective = files.save(files.monthly(count=3, name="PRECC", unit="mm/day", values=1), "c.nc")
    with pytest.raises(InputError, match=r"Present: PRECC\. pr is PRECC \+ PRECL"):
        open_ensemble(convective, "PRECT")
    files.save(files.monthly(count=2, name="PRECL", unit="mm/day", values=2), "l.nc")
    ensemble = open_ensemble(files.folder)
    assert (list(ensemble), files.series(ensemble, "pr").tolist()) == (["pr"], [3, 3])
    assert "only one of PRECC and PRECL for 2000-03" in told()
    assert list(open_ensemble(files.folder, ["PRECL", "pr"])) == ["PRECL", "pr"]


def test_monthly_runs_beside_annual_ones_become_annual(files):
    cmip(files, "ssp585", 2015, 24, np.repeat([280, 290], 12), model="A")
    files.save(files.maps([2016, 2017], "year", 285), "tas_ann_B_ssp585_r1i1p1f1.nc")
    tas = open_ensemble(files.folder)["tas"].values[:, :, 0, 0]
    np.testing.assert_allclose(tas, [[280, 290, np.nan], [np.nan, 285, 285]], rtol=1e-6)


def test_anomalies_do_not_mix_with_absolute_values(files):
    cmip(files, "ssp585", 2015, 12, 280)
    cmip(files, "ssp585", 2015, 12, 0.5, member=2, name="tas_anomaly")
    with pytest.raises(InputError, match="differs in its `anomaly`"):
        open_ensemble(files.folder)


def test_slices_whose_coordinates_were_rounded_to_one_decimal_are_joined(files):
    files.lat, files.lon = np.linspace(-90, 90, 192), np.arange(8) * 1.25
    first = files.save(files.monthly(2000), "run_2000.nc")
    files.lat, files.lon = files.lat.round(1), files.lon.round(1)
    ensemble = open_ensemble([first, files.save(files.monthly(2001), "run_2001.nc")])
    assert ensemble["tas"].shape == (1, 24, 192, 8)


def test_the_atmospheres_relief_beats_a_land_models_blank_one(files):
    land, air = files.monthly(name="TSA"), files.monthly(name="PHIS", unit="m2/s2", values=9806.16)
    land["topo"] = xr.zeros_like(land["TSA"].isel(time=0, drop=True)).assign_attrs(units="m")
    ensemble = open_ensemble([files.save(land, "TSA.nc"), files.save(air, "PHIS.nc")])
    np.testing.assert_allclose(ensemble["orog"], 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("past", "future", "models"),
    [
        ("CanESM5", "MIROC6", ["CanESM5", "MIROC6"]),
        ("CESM2", "CESM2-WACCM", ["CESM2", "CESM2-WACCM"]),
        ("CanESM5_hist", "IITM-ESM-ssp585", ["CanESM5", "IITM-ESM"]),
        ("ours", "theirs", ["ours", "theirs"]),
        ("CESM2-hist", "CESM2-ssp585", ["CESM2"]),
        ("historical", "ssp585", [""]),
        ("2014", "2015", [""]),
    ],
)
def test_folders_part_a_scenario_from_a_history_unless_the_model_is_named(files, past, future, models):
    files.save(files.monthly(2014), f"{past}/tas_historical.nc")
    files.save(files.monthly(2015), f"{future}/tas_ssp585.nc")
    assert open_ensemble(files.folder)["model"].values.tolist() == models
    assert files.runs(open_ensemble(files.folder, assume="model=M")) == [("M", "ssp585", "")]


@pytest.mark.parametrize("ending", ["nc", "csv"])
@pytest.mark.parametrize(
    ("folders", "runs"),
    [
        (("CESM2", "CESM2-WACCM"), [("CESM2", "", ""), ("CESM2-WACCM", "", "")]),
        (("MIROC6-r1", "MIROC6-r2"), [("MIROC6", "", "r1"), ("MIROC6", "", "r2")]),
        (("ssp126", "ssp585"), [("", "ssp126", ""), ("", "ssp585", "")]),
        (("first", "second"), [("", "first", ""), ("", "second", "")]),
    ],
)
def test_unlabelled_files_in_different_folders_are_never_spliced(files, folders, runs, ending):
    for year, folder in enumerate(folders, 2014):
        data = files.monthly(year) if ending == "nc" else f"date,tas (K)\n{year}-01,280\n{year}-02,281"
        files.save(data, f"{folder}/tas.{ending}")
    assert files.runs(open_ensemble(files.folder)) == runs


def test_folders_of_decades_hold_one_run(files):
    for year, folder in ((2009, "2000s"), (2010, "2010s")):
        files.save(files.monthly(year), f"{folder}/tas.nc")
    assert files.runs(open_ensemble(files.folder)) == [("", "", "")]
