"""The maps of one scenario's evaluation: a row for each variable."""

from collections.abc import Iterator

import xarray as xr

from climsignal.data.variables import VARIABLES
from climsignal.report.evaluation.labels import in_words, names, units_of, with_units
from climsignal.report.maps import MapPanel


def _is_rain(variable: str) -> bool:
    return variable in VARIABLES and VARIABLES[variable].quantity == "precipitation"


def _diverging(variable: str) -> str:
    return "wetness" if _is_rain(variable) else "change"


def forced_response(result: xr.Dataset) -> Iterator[MapPanel]:
    """The simulated change, the emulated change, and each emulator's error in the late years."""
    for variable in names(result, "variable"):
        label, colours = with_units(result, variable), _diverging(variable)
        change, late = (result[name].sel(variable=variable) for name in ("change_map", "late_map"))
        for source in names(result, "source")[:2]:
            yield MapPanel(
                change.sel(source=source), f"{variable}: {in_words(source)}", f"Change in {label}", colours
            )
        for name in names(result, "emulator"):
            error = late.sel(source=name) - late.sel(source="real")
            yield MapPanel(error, f"{name} minus simulated", f"Error in late {label}", colours)


def variability(result: xr.Dataset) -> Iterator[MapPanel]:
    for variable in names(result, "variable"):
        spread = result["monthly_sd_map"].sel(variable=variable)
        real = spread.sel(source="real")
        yield MapPanel(real, f"{variable}: simulated", f"SD of {with_units(result, variable)}", "amount")
        for name in names(result, "emulator"):
            excess = 100 * (spread.sel(source=name) / real.where(real > 0.01 * real.mean()) - 1)
            yield MapPanel(excess, f"{variable}: {name}", "Excess of SD (%)", "change", (-50, 50))


def january(result: xr.Dataset) -> Iterator[MapPanel]:
    for variable in names(result, "variable"):
        label = with_units(result, variable)
        prediction, uncertainty, error = (
            result[f"january_{part}"].isel(emulator=0).sel(variable=variable)
            for part in ("prediction", "uncertainty", "error")
        )
        amounts = (
            "rain" if _is_rain(variable) else "temperature" if units_of(result, variable) == "K" else "amount"
        )
        signed = prediction.min() < 0 < prediction.max()
        yield MapPanel(
            prediction, f"{variable}: prediction", label, _diverging(variable) if signed else amounts
        )
        yield MapPanel(uncertainty, "Uncertainty", f"SD of {label}", "amount")
        yield MapPanel(error, "Error", f"Error in {label}", _diverging(variable))
