"""Names and colours that stay the same from figure to figure."""

import xarray as xr

from climsignal.report.names import variable_label
from climsignal.report.style import COLOURS

UNITLESS = "unitless"


def names(result: xr.Dataset, dim: str) -> list[str]:
    return result[dim].values.tolist()


def units_of(result: xr.Dataset, variable: str) -> str:
    units = str(result["units"].sel(variable=variable).item())
    return UNITLESS if units == "1" else units


def with_units(result: xr.Dataset, variable: str, lead: str = "") -> str:
    return variable_label(variable, result["units"].sel(variable=variable).item(), lead)


def main_variable(result: xr.Dataset) -> str:
    """Temperature, or else the first."""
    variables = names(result, "variable")
    return "tas" if "tas" in variables else variables[0]


def step_word(result: xr.Dataset) -> str:
    return "month" if is_monthly(result) else "year"


def is_monthly(result: xr.Dataset) -> bool:
    return "monthly_sd" in result


def colours(result: xr.Dataset) -> dict[str, str]:
    """Black for the runs, and a colour for each emulator."""
    return dict(zip(names(result, "source"), ("black", *COLOURS), strict=False))


def in_words(name: str) -> str:
    """The runs are called simulated, since they may be synthetic."""
    return {"real": "simulated", "unet_alone": "U-Net alone"}.get(name, name.replace("_", " "))
