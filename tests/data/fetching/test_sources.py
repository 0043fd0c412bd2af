"""Each source in its own layout, fetched and then read as a user would."""

import gzip
import json

import cftime
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import climsignal
from climsignal.data.fetching import Selection, fetch, transfer
from climsignal.data.fetching.single_files import SCENARIOS
from climsignal.data.forcing import read_forcing
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices

ATLAS = "raw.githubusercontent.com/IPCC-WG1/Atlas/main"
TABLES = f"{ATLAS}/datasets-aggregated-regionally/data"
GOOGLE = "storage.googleapis.com/cmip6"
ARISE = "ncar-cesm2-arise.s3.us-east-2.amazonaws.com"
BERKELEY = "berkeley-earth-temperature.s3.us-west-1.amazonaws.com/Global/Gridded/Land_and_Ocean_LatLong1.nc"
GISTEMP = "data.giss.nasa.gov/pub/gistemp/gistemp1200_GHCNv4_ERSSTv5.nc.gz"
GPCP = "downloads.psl.noaa.gov/Datasets/gpcp/precip.mon.mean.nc"
AR6 = "raw.githubusercontent.com/chrisroadmap/ar6/main/data_output"
RCMIP = "zenodo.org/records/4589756/files/rcmip-concentrations-annual-means-v5-1-0.csv"


def maps(name, units, value, year, rows=4, month_offset=0, day=15, **attributes):
    """A year of even monthly maps."""
    months = year * 12 + month_offset + np.arange(12)
    coordinates = {
        "time": [cftime.DatetimeNoLeap(month // 12, month % 12 + 1, day) for month in months],
        "lat": ("lat", np.linspace(-90, 90, 2 * rows + 1)[1::2], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(0, 360, 60.0), {"units": "degrees_east"}),
    }
    field = ("time", "lat", "lon"), np.full((12, rows, 6), value, "f4"), {"units": units}
    return xr.Dataset({name: field}, coordinates, attributes)


@pytest.fixture
def netcdf(tmp_path):
    def as_bytes(data):
        data.to_netcdf(tmp_path / "served.nc")
        return (tmp_path / "served.nc").read_bytes()

    return as_bytes


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_real_atlas_tables_arrive_unchanged_and_are_spliced(mirror, shared_data, cli, out):
    tables = {path.name: path.read_bytes() for path in (shared_data / "cmip5" / "atlas-csv").iterdir()}
    others = {
        "CMIP5_HadGEM2-ES_r1i1p1_rcp26.csv": b"-",
        "CMIP5_Lone_r1i1p1_rcp85.csv": b"-",
        "README.md": b"-",
    }
    mirror.files |= {
        f"{TABLES}/CMIP5/CMIP5_tas_landsea/{name}": body for name, body in (tables | others).items()
    }
    outcome = cli("fetch", "atlas-cmip5", "--out", out)
    assert outcome.code == 0
    assert "Iturbide" in outcome.out and "CC BY 4.0" in outcome.out and "Left out Lone" in outcome.err
    assert {path.name: path.read_bytes() for path in (out / "atlas-cmip5" / "tas").iterdir()} == tables
    mirror.asked.clear()
    assert "0 to fetch, 2 already in place" in cli("fetch", "atlas-cmip5", "--out", out).out
    assert mirror.asked == []
    runs = climsignal.open_ensemble(out / "atlas-cmip5")
    assert (runs["scenario"].item(), runs["year"].min(), runs.sizes["region"]) == ("rcp85", 1859, 58)


def test_cmip6_atlas_tables_of_two_variables_form_one_run(mirror, cli, out):
    for variable, units, value in (("tas", "degC", 10), ("pr", "mm/day", 2)):
        for scenario, year in (("historical", 2014), ("ssp245", 2015)):
            header = f"#Project: CMIP6\n#Experiment: {scenario}\n#Model: CanESM5_r1i1p1f1\n"
            header += f'#Variable: {variable}\n#Units: {units}\n"date","NEU","MED","world"\n'
            rows = "".join(f'"{year}-{month:02}",{value},{value},{value}\n' for month in range(1, 13))
            path = f"{TABLES}/CMIP6/CMIP6_{variable}_land/CMIP6_CanESM5_{scenario}_r1i1p1f1.csv"
            mirror.files[path] = (header + rows).encode()
    command = ("fetch", "atlas-cmip6", "--var", "TREFHT,pr", "--only", "land", "--out", out, "--scenario")
    assert "Choose from: historical, ssp245." in cli(*command, "ssp119").err
    assert cli(*command, "SSP2-4.5", "--dry-run").out.count("CanESM5") == 4
    assert not (out / "atlas-cmip6-land").exists()
    assert cli(*command, "SSP2-4.5").code == 0
    runs = climsignal.open_ensemble(out / "atlas-cmip6-land")
    assert (runs["simulation"].item(), runs.sizes["time"]) == ("CanESM5_ssp245_r1i1p1f1", 24)
    np.testing.assert_allclose([runs["tas"].mean(), runs["pr"].mean()], [283.15, 2], rtol=1e-5)


def serve_stores(mirror, folder, project, stores):
    """`stores` holds (model, experiment, member, table, variable, version, dataset or None)."""
    rows = []
    for number, (model, experiment, member, table, variable, version, data) in enumerate(stores):
        prefix = f"{project.upper()}/X/{model}/{experiment}/{member}/{table}/{variable}/gn/v{version}/"
        rows.append((model, experiment, member, table, variable, "gn", f"gs://cmip6/{prefix}", version))
        if data is not None:
            store = folder / f"{number}.zarr"
            data.to_zarr(store, zarr_format=2)
            files = [path for path in store.rglob("*") if path.is_file()]
            mirror.files |= {
                f"{GOOGLE}/{prefix}{path.relative_to(store)}": path.read_bytes() for path in files
            }
    columns = ["source_id", "experiment_id", "member_id", "table_id", "variable_id", "grid_label", "zstore"]
    catalogue = pd.DataFrame(rows, columns=[*columns, "version"])
    mirror.files[f"{GOOGLE}/pangeo-{project}.csv"] = catalogue.to_csv(index=False).encode()


def test_pangeo_gives_the_first_whole_member_in_its_last_version(mirror, tmp_path, out):
    def run(experiment, year, value):
        named = {"source_id": "M", "experiment_id": experiment, "variant_label": "r2i1p1f1"}
        return "M", experiment, "r2i1p1f1", "Amon", "tas", 20200101, maps("tas", "K", value, year, **named)

    unwanted = [
        ("M", "ssp585", "r1i1p1f1", "Amon", "tas", 20200101, None),
        ("M", "ssp585", "r2i1p1f1", "Amon", "tas", 20190101, None),
        ("M", "ssp585", "r2i1p1f1", "day", "tas", 20210101, None),
        *(("M", name, "r10i1p1f1", "Amon", "tas", 20200101, None) for name in ("historical", "ssp585")),
    ]
    serve_stores(
        mirror, tmp_path, "cmip6", [*unwanted, run("historical", 2014, 287), run("ssp585", 2015, 288)]
    )
    assert len(fetch("cmip6", out)) == 2
    with pytest.raises(InputError, match=r"r10i1p1f1.*no Zarr store is there"):
        fetch("cmip6", out, Selection(members=2))
    with pytest.raises(InputError, match=r"no model 'N'\. Choose from: M"):
        fetch("cmip6", out, Selection(models=["N"]))
    runs = climsignal.open_ensemble(out / "cmip6")
    assert runs["simulation"].item() == "M_ssp585_r2i1p1f1"
    assert runs["tas"][0, :, 0, 0].values.tolist() == [287] * 12 + [288] * 12


def berkeley():
    space = ("latitude", "longitude")
    anomaly = {"units": "degree C", "long_name": "Air Surface Temperature Anomaly"}
    return xr.Dataset(
        {
            "temperature": (("time", *space), np.full((12, 4, 6), 0.5), anomaly),
            "climatology": (("month_number", *space), np.full((12, 4, 6), 14.0), {"units": "degree C"}),
        },
        {
            "time": ("time", 2005 + (np.arange(12) + 0.5) / 12, {"units": "year A.D."}),
            "latitude": ("latitude", [-67.5, -22.5, 22.5, 67.5], {"units": "degrees_north"}),
            "longitude": ("longitude", np.arange(-150.0, 180, 60), {"units": "degrees_east"}),
        },
    )


def test_the_preset_brings_the_papers_models_and_observations(mirror, tmp_path, netcdf, cli, out):
    stores = []
    for model, rows, variable in (("A", 4, "tas"), ("B", 6, "tas"), ("A", 4, "pr")):
        units, value = ("K", 280 + rows) if variable == "tas" else ("kg m-2 s-1", 3 / 86400)
        for experiment, year in (("historical", 2005), ("rcp85", 2006)):
            named = {"model_id": model, "experiment_id": experiment, "realization": 1, "project_id": "CMIP5"}
            data = maps(variable, units, value, year, rows, **named)
            stores.append((model, experiment, "r1i1p1f1", "Amon", variable, 1, data))
    serve_stores(mirror, tmp_path, "cmip5", stores)
    mirror.files |= {BERKELEY: netcdf(berkeley()), GPCP: netcdf(maps("precip", "mm/day", 2.7, 2005, day=1))}
    outcome = cli("fetch", "barnes2020", "--out", out)
    assert (outcome.code, outcome.out.count("Licence:")) == (0, 3)
    assert cli("prepare", out / "cmip5/tas", "--annual", "--grid", 4, "--out", out / "tas.nc").code == 0
    runs = climsignal.open_ensemble(out / "tas.nc")
    assert (runs["model"].values.tolist(), runs["tas"].shape) == (["A", "B"], (2, 2, 45, 90))
    np.testing.assert_allclose(runs["tas"][:, 1, 7, 7], [284, 286])
    for folder, variable, expected in (
        ("cmip5/pr", "pr", 3),
        ("berkeley", "tas", 287.65),
        ("gpcp", "pr", 2.7),
    ):
        np.testing.assert_allclose(climsignal.open_ensemble(out / folder)[variable], expected, rtol=1e-5)


def test_gistemp_is_unpacked_and_a_damaged_archive_is_not_kept(mirror, netcdf, out):
    packed = gzip.compress(netcdf(maps("tempanomaly", "K", 0.6, 2005)))
    mirror.files[GISTEMP] = packed[:-20]
    with pytest.raises(InputError, match="not laid out as expected"):
        fetch("gistemp", out)
    assert not (out / "gistemp").exists()
    mirror.files[GISTEMP] = packed
    observed = climsignal.open_ensemble(fetch("gistemp", out))["tas"]
    np.testing.assert_allclose(observed, 0.6, rtol=1e-6)
    assert "anomaly" in observed.attrs


def test_arise_brings_injection_and_control_under_cesms_names(mirror, netcdf, out):
    cases = {
        "ARISE-SAI-1.5": ("b.e21.BW.f09_g17.SSP245-TSMLT-GAUSS-DEFAULT", {"PRECT": 2, "PRECC": 9}),
        "CESM2-WACCM-SSP245": ("b.e21.BWSSP245cmip6.f09_g17.CMIP6-SSP2-4.5-WACCM", {"PRECC": 1, "PRECL": 2}),
    }
    for experiment, (name, rain) in cases.items():
        fields = [("atm", "cam", variable, "m/s", value / 86_400_000) for variable, value in rain.items()]
        fields += [("atm", "cam", "TREFHT", "K", 288), ("lnd", "clm2", "TSA", "K", 282)]
        fields += [("lnd", "clm2", "RR", "gC/m^2/s", 1e-6)]
        for component, model, variable, units, value in fields:
            body = netcdf(maps(variable, units, value, 2035, month_offset=1, day=1))
            for case in (f"{name}.{member:03}" for member in range(1, 7)):
                folder = f"{ARISE}/{experiment}/{case}/{component}/proc/tseries"
                mirror.files[f"{folder}/month_1/{case}.{model}.h0.{variable}.203501-203512.nc"] = body
                mirror.files[f"{folder}/day_1/{case}.{model}.h1.{variable}.20350101-20351231.nc"] = b"-"
    with pytest.raises(
        InputError, match=r"no monthly variable 'snow'\. Choose from: PRECC, PRECT, RR, TREFHT, TSA"
    ):
        fetch("arise", out, Selection(["snow"]))
    assert len(fetch("arise", out, Selection(["tas", "pr", "TSA"], members=2))) == 14
    runs = climsignal.open_ensemble(out / "arise")
    assert (runs.sizes["simulation"], len(set(runs["scenario"].values)), runs["month"][0]) == (4, 2, 1)
    np.testing.assert_allclose(np.sort(runs["pr"][:, 0, 0, 0]), [2, 2, 3, 3], rtol=1e-5)
    assert len(fetch("arise", out, Selection(scenarios=["SSP2-4.5"], members=6))) == 6


def test_forcing_comes_out_as_the_reference_table(mirror, shared_data, out):
    reference = read_forcing(shared_data / "static" / "forcing_annual.csv")
    names = {"erf_total_wm2": "total", "erf_anthropogenic_wm2": "total_anthropogenic"}
    names |= {"erf_co2_wm2": "co2", "erf_volcanic_wm2": "volcanic"}
    for scenario in SCENARIOS:
        rows = (
            reference[reference["scenario"] == scenario].set_index("year")[list(names)].rename(columns=names)
        )
        folder = "SSPs" if scenario.startswith("ssp") else "RCPs"
        path = f"{AR6}/{folder}/ERF_{scenario}_1750-2500.csv"
        others = {"solar": 1, "aerosol-radiation_interactions": -0.25, "aerosol-cloud_interactions": -1}
        mirror.files[path] = rows.reindex(range(1750, 2501), fill_value=0).assign(**others).to_csv().encode()
    wide = reference.pivot(index="scenario", columns="year", values="co2_ppm").rename_axis("Scenario")
    rcmip = pd.concat(
        (wide * factor).assign(Region=region, Variable=f"Atmospheric Concentrations|{gas}")
        for region, gas, factor in (
            ("World|Northern Hemisphere", "CO2", 2),
            ("World", "CO2", 1),
            ("World", "CH4", 4),
        )
    )
    mirror.files[RCMIP] = rcmip.to_csv().encode()
    pd.testing.assert_frame_equal(
        read_forcing(*fetch("forcing", out)), reference.assign(erf_aerosol_wm2=-1.25, erf_solar_wm2=1.0)
    )

    mirror.files[RCMIP] = rcmip.drop("rcp60").to_csv().encode()
    with collect_notices() as notices:
        table = read_forcing(*fetch("forcing", out, overwrite=True))
    assert set(table["scenario"][table["co2_ppm"].isna()]) == {"rcp60"}
    assert "years of rcp60" in notices[-1]


def test_the_regions_can_be_read_as_outlines(mirror, shared_data, out):
    outlines = (shared_data / "static" / "ar6_regions.geojson").read_bytes()
    mirror.files[f"{ATLAS}/reference-regions/IPCC-WGI-reference-regions-v4.geojson"] = outlines
    assert len(read_outlines(*fetch("regions", out))) == 58


def test_countries_are_known_by_name_and_not_by_abbreviation(mirror, shared_data, out):
    countries = json.loads((shared_data / "static" / "countries.geojson").read_bytes())
    for feature in countries["features"]:
        given = feature["properties"]
        feature["properties"] = {key.upper(): given[key] for key in given} | {
            "ABBREV": given["name"][:3] + "."
        }
    path = "nvkelso/natural-earth-vector/v5.1.2/geojson/ne_110m_admin_0_countries.geojson"
    mirror.files[f"raw.githubusercontent.com/{path}"] = json.dumps(countries).encode()
    outlines = read_outlines(*fetch("countries", out))
    assert len(outlines) == 177 and outlines["India"].contains(shapely.Point(77, 28))


def test_berkeleys_two_records_are_kept_apart(mirror, netcdf, out):
    newer = "storage.googleapis.com/berkeley-earth-temperature-hr/global/gridded/Global_TAVG_Gridded_1deg.nc"
    mirror.files |= dict.fromkeys([BERKELEY, newer], netcdf(berkeley()))
    fetch(["berkeley", "berkeley-hr"], out)
    np.testing.assert_allclose(climsignal.open_ensemble(out / "berkeley-hr")["tas"], 287.65, rtol=1e-5)


@pytest.mark.parametrize("fault", [403, "page", "cut"])
def test_a_bucket_that_gives_no_list_is_named(mirror, out, fault, monkeypatch):
    monkeypatch.setattr(transfer, "RETRY_WAITS_S", ())
    mirror.faults[ARISE] = [fault]
    with pytest.raises(InputError, match=r"Could not list .*ncar-cesm2-arise"):
        fetch("arise", out)
    assert not list((out / ".listings").iterdir())


def test_a_listing_that_is_not_one_is_not_kept(mirror, out):
    mirror.files[f"{GOOGLE}/pangeo-cmip6.csv"] = b"<html>Please log in</html>"
    with pytest.raises(InputError, match=r"pangeo-cmip6\.csv is not laid out as expected"):
        fetch("cmip6", out)
    assert not list((out / ".listings").iterdir())
