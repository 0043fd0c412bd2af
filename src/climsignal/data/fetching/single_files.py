"""The sources that are one file: observed monthly maps, the countries, and a forcing table."""

import gzip
import json
import shutil
import zlib
from pathlib import Path

import pandas as pd

from climsignal.data.fetching.transfer import NETCDF_STARTS, Item, Remote
from climsignal.runtime.notices import notify


def _unpack(work: Path) -> None:
    try:
        with gzip.open(work / "packed") as packed, (work / "whole").open("wb") as whole:
            shutil.copyfileobj(packed, whole)
    except zlib.error as cause:
        raise ValueError("the archive is damaged") from cause


# Their makers extend all of these records but the first each month.
BERKELEY: Item = Item.copy_of(
    Remote(
        "https://berkeley-earth-temperature.s3.us-west-1.amazonaws.com"
        "/Global/Gridded/Land_and_Ocean_LatLong1.nc",
        starts=NETCDF_STARTS,
    ),
    "berkeley/Land_and_Ocean_LatLong1.nc",
)
BERKELEY_HR: Item = Item.copy_of(
    Remote(
        "https://storage.googleapis.com/berkeley-earth-temperature-hr"
        "/global/gridded/Global_TAVG_Gridded_1deg.nc",
        starts=NETCDF_STARTS,
    ),
    "berkeley-hr/Global_TAVG_Gridded_1deg.nc",
)
GISTEMP: Item = Item(
    "gistemp/gistemp1200_GHCNv4_ERSSTv5.nc",
    {
        "packed": Remote(
            "https://data.giss.nasa.gov/pub/gistemp/gistemp1200_GHCNv4_ERSSTv5.nc.gz", starts=(b"\x1f\x8b",)
        )
    },
    _unpack,
)
GPCP: Item = Item.copy_of(
    Remote("https://downloads.psl.noaa.gov/Datasets/gpcp/precip.mon.mean.nc", starts=NETCDF_STARTS),
    "gpcp/precip.mon.mean.nc",
)


_NATURAL_EARTH = (
    "https://raw.githubusercontent.com/nvkelso/natural-earth-vector/v5.1.2"
    "/geojson/ne_110m_admin_0_countries.geojson"
)
# Of its many properties, the abbreviation would otherwise be taken for each country's name.
_KEPT = ("name", "adm0_a3", "continent")


def _keep_names(work: Path) -> None:
    countries = json.loads((work / "source").read_bytes())
    for feature in countries["features"]:
        feature["properties"] = {key: feature["properties"][key.upper()] for key in _KEPT}
    (work / "whole").write_text(json.dumps(countries))


COUNTRIES: Item = Item(
    "countries/countries.geojson", {"source": Remote(_NATURAL_EARTH, starts=(b"{",))}, _keep_names
)


SCENARIOS = (
    *("ssp119", "ssp126", "ssp245", "ssp370", "ssp434", "ssp460", "ssp534-over", "ssp585"),
    *("rcp26", "rcp45", "rcp60", "rcp85"),
)

_YEARS = range(1850, 2301)
_AR6 = "https://raw.githubusercontent.com/chrisroadmap/ar6/main/data_output"
_RCMIP = "https://zenodo.org/records/4589756/files/rcmip-concentrations-annual-means-v5-1-0.csv"
_ERF_COLUMNS = {
    "total": "erf_total_wm2",
    "total_anthropogenic": "erf_anthropogenic_wm2",
    "co2": "erf_co2_wm2",
    "volcanic": "erf_volcanic_wm2",
    "aerosol": "erf_aerosol_wm2",
    "solar": "erf_solar_wm2",
}


def _join_tables(work: Path) -> None:
    rcmip = pd.read_csv(work / "rcmip", usecols=["Scenario", "Region", "Variable", *map(str, _YEARS)])
    co2 = rcmip[(rcmip["Variable"] == "Atmospheric Concentrations|CO2") & (rcmip["Region"] == "World")]
    co2 = co2.set_index("Scenario").loc[lambda rows: rows.index.isin(SCENARIOS), list(map(str, _YEARS))]
    co2 = co2.astype(float).reindex(SCENARIOS)
    if gappy := list(co2.index[co2.isna().any(axis=1)]):
        notify(f"RCMIP lacks CO₂ for some or all years of {', '.join(gappy)}. Those cells are left blank.")
    tables = []
    for scenario in SCENARIOS:
        agents = pd.read_csv(work / scenario, index_col="year")
        agents["aerosol"] = agents["aerosol-radiation_interactions"] + agents["aerosol-cloud_interactions"]
        erf = agents.loc[list(_YEARS), list(_ERF_COLUMNS)]
        keys = pd.DataFrame({"scenario": scenario, "year": _YEARS, "co2_ppm": co2.loc[scenario].to_numpy()})
        tables.append(keys.join(erf.astype(float).rename(columns=_ERF_COLUMNS), on="year"))
    pd.concat(tables).round(4).to_csv(work / "whole", index=False, lineterminator="\n")


FORCING: Item = Item(
    "forcing/forcing_annual.csv",
    {
        **{name: Remote(f"{_AR6}/{name[:3].upper()}s/ERF_{name}_1750-2500.csv") for name in SCENARIOS},
        "rcmip": Remote(_RCMIP),
    },
    _join_tables,
)
