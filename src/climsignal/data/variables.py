"""The variables that climsignal knows: their units, their bounds and their other names."""

from dataclasses import dataclass
from typing import Literal

Quantity = Literal["temperature", "precipitation", "fraction", "length", "number"]

UNITS: dict[Quantity, str] = {
    "temperature": "K",
    "precipitation": "mm/day",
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

    @property
    def units(self) -> str:
        return UNITS[self.quantity]


VARIABLES: dict[str, Variable] = {
    "tas": Variable(
        "Near-surface air temperature",
        "temperature",
        aliases=("TREFHT", "t2m", "2t", "T_2M", "temp2", "tmp2m", "tas_mean", "tempanomaly", "tem"),
    ),
    "TSA": Variable("Air temperature at 2 m over land", "temperature"),
    "TS": Variable("Surface (skin) temperature", "temperature", aliases=("skt",)),
    "tasmax": Variable("Daily maximum air temperature", "temperature", aliases=("TREFHTMX", "tmx", "tmax")),
    "tasmin": Variable("Daily minimum air temperature", "temperature", aliases=("TREFHTMN", "tmn", "tmin")),
    "tos": Variable("Sea surface temperature", "temperature", aliases=("sst",)),
    "pr": Variable(
        "Precipitation",
        "precipitation",
        lower=0,
        aliases=(
            *("PRECT", "tp", "pre", "precip", "precipitation", "prcp", "prate", "rr"),
            *("PRECTOT", "TOT_PREC", "mtpr", "avg_tprate"),
        ),
    ),
    "PRECC": Variable("Convective precipitation", "precipitation", lower=0, aliases=("prc",)),
    "PRECL": Variable("Large-scale precipitation", "precipitation", lower=0),
    "ICEFRAC": Variable("Fraction of the surface covered by sea ice", "fraction", 0, 1),
    "siconc": Variable("Sea-ice concentration", "fraction", 0, 1, aliases=("siconca", "sic", "aice")),
    "snc": Variable("Snow cover", "fraction", 0, 1),
    "SNOWHLND": Variable("Snow depth on land, as water", "length", lower=0),
    "ALTMAX": Variable("Greatest active-layer thickness of the year", "length", lower=0),
    "AODVIS": Variable("Aerosol optical depth of the whole column", "number", lower=0),
    "AODVISstdn": Variable("Stratospheric aerosol optical depth", "number", lower=0),
    "orog": Variable(
        "Surface altitude", "length", aliases=("PHIS", "HSURF", "topo", "elevation", "altitude")
    ),
    "sftlf": Variable("Land fraction", "fraction", 0, 1, aliases=("LANDFRAC", "lsm", "land_mask", "FR_LAND")),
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
