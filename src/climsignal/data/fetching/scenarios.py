"""One forcing table for the SSPs and RCPs: AR6's effective radiative forcing, and RCMIP's CO₂."""

from pathlib import Path

import pandas as pd

from climsignal.data.fetching.transfer import Item, Remote
from climsignal.runtime.notices import notify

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
