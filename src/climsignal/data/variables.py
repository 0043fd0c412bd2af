"""The variables that climsignal knows: their units, their bounds and their other names."""

from dataclasses import dataclass
from typing import Literal

Quantity = Literal["temperature", "precipitation", "evaporation", "fraction", "length", "number"]

UNITS: dict[Quantity, str] = {
    "temperature": "K",
    "precipitation": "mm/day",
    "evaporation": "mm/day",
    "fraction": "1",
    "length": "m",
    "number": "1",
}


@dataclass(frozen=True)
class Variable:
    """`lower` and `upper` are physical bounds of absolute values, in `units`; anomalies have none."""

    long_name: str
    quantity: Quantity
    lower: float | None = None
    upper: float | None = None
    aliases: tuple[str, ...] = ()
    standard_name: str = ""

    @property
    def units(self) -> str:
        return UNITS[self.quantity]


VARIABLES: dict[str, Variable] = {
    "tas": Variable(
        "Near-surface air temperature",
        "temperature",
        aliases=("TREFHT", "t2m", "2t", "T_2M", "temp2", "tmp2m", "tas_mean", "tempanomaly", "tem"),
        standard_name="air_temperature",
    ),
    "TSA": Variable("Air temperature at 2 m over land", "temperature", standard_name="air_temperature"),
    "TS": Variable(
        "Surface (skin) temperature", "temperature", aliases=("skt",), standard_name="surface_temperature"
    ),
    "tasmax": Variable(
        "Daily maximum air temperature",
        "temperature",
        aliases=("TREFHTMX", "tmx", "tmax"),
        standard_name="air_temperature",
    ),
    "tasmin": Variable(
        "Daily minimum air temperature",
        "temperature",
        aliases=("TREFHTMN", "tmn", "tmin"),
        standard_name="air_temperature",
    ),
    "tos": Variable(
        "Sea surface temperature", "temperature", aliases=("sst",), standard_name="sea_surface_temperature"
    ),
    "pr": Variable(
        "Precipitation",
        "precipitation",
        lower=0,
        aliases=(
            *("PRECT", "tp", "pre", "precip", "precipitation", "prcp", "prate", "rr"),
            *("PRECTOT", "TOT_PREC", "mtpr", "avg_tprate"),
        ),
        standard_name="lwe_precipitation_rate",
    ),
    "PRECC": Variable(
        "Convective precipitation",
        "precipitation",
        lower=0,
        aliases=("prc",),
        standard_name="lwe_convective_precipitation_rate",
    ),
    "PRECL": Variable(
        "Large-scale precipitation",
        "precipitation",
        lower=0,
        standard_name="lwe_stratiform_precipitation_rate",
    ),
    "ICEFRAC": Variable(
        "Fraction of the surface covered by sea ice", "fraction", 0, 1, standard_name="sea_ice_area_fraction"
    ),
    "siconc": Variable(
        "Sea-ice concentration",
        "fraction",
        0,
        1,
        aliases=("siconca", "sic", "aice"),
        standard_name="sea_ice_area_fraction",
    ),
    "snc": Variable("Snow cover", "fraction", 0, 1, standard_name="surface_snow_area_fraction"),
    "SNOWHLND": Variable(
        "Snow depth on land, as water",
        "length",
        lower=0,
        standard_name="lwe_thickness_of_surface_snow_amount",
    ),
    "ALTMAX": Variable(
        "Greatest active-layer thickness of the year",
        "length",
        lower=0,
        standard_name="permafrost_active_layer_thickness",
    ),
    "AODVIS": Variable(
        "Aerosol optical depth of the whole column",
        "number",
        lower=0,
        standard_name="atmosphere_optical_thickness_due_to_ambient_aerosol_particles",
    ),
    "AODVISstdn": Variable(
        "Stratospheric aerosol optical depth",
        "number",
        lower=0,
        standard_name="stratosphere_optical_thickness_due_to_ambient_aerosol_particles",
    ),
    "orog": Variable(
        "Surface altitude",
        "length",
        aliases=("PHIS", "HSURF", "topo", "elevation", "altitude"),
        standard_name="surface_altitude",
    ),
    "sftlf": Variable(
        "Land fraction",
        "fraction",
        0,
        1,
        aliases=("LANDFRAC", "lsm", "land_mask", "FR_LAND", "land_frac", "land_fraction"),
        standard_name="land_area_fraction",
    ),
}

# Variables that are built by addition where a run has only the parts.
SUMS: dict[str, tuple[str, ...]] = {"pr": ("PRECC", "PRECL")}

_SPELLINGS = {
    spelling.lower(): name for name, variable in VARIABLES.items() for spelling in (name, *variable.aliases)
}


def canonical_name(name: str) -> str:
    """`TREFHT`, `t2m` and `tas_anomaly` are `tas`, in any letter case. Unknown names pass unchanged."""
    key = name.strip().lower()
    return _SPELLINGS.get(key.removesuffix("_anomaly").removesuffix("_anom"), name.strip())
