"""The maps of one scenario's evaluation: a row for each variable."""

from collections.abc import Iterator

import xarray as xr

from climsignal.report.evaluation.labels import is_monthly, names, units_of, with_units
from climsignal.report.maps import MapPanel
from climsignal.report.scales import amount_colours, change_colours


def forced_response(result: xr.Dataset) -> Iterator[MapPanel]:
    """The simulated change, the emulated change, and each emulator's error in the late years."""
    for variable in names(result, "variable"):
        colours = change_colours(variable)
        change, late = (result[name].sel(variable=variable) for name in ("change_map", "late_map"))
        for source in names(result, "source")[:2]:
            yield MapPanel(
                change.sel(source=source),
                _source(source),
                with_units(result, variable, f"Change from {result['early_years'].item()} in"),
                colours,
            )
        for name in names(result, "emulator"):
            error = late.sel(source=name) - late.sel(source="real")
            yield MapPanel(
                error,
                f"{_model(name)} minus simulated",
                with_units(result, variable, "Error in late"),
                colours,
            )


def variability(result: xr.Dataset) -> Iterator[MapPanel]:
    for variable in names(result, "variable"):
        spread = result["monthly_sd_map" if is_monthly(result) else "annual_sd_map"].sel(variable=variable)
        real = spread.sel(source="real")
        yield MapPanel(real, "Simulated", with_units(result, variable, "SD of"), "amount")
        for name in names(result, "emulator"):
            excess = 100 * (spread.sel(source=name) / real.where(real > 0.01 * real.mean()) - 1)
            yield MapPanel(excess, _source(name), "Excess of SD (%)", "change", (-50, 50))


def january(result: xr.Dataset) -> Iterator[MapPanel]:
    for variable in names(result, "variable"):
        label = with_units(result, variable)
        prediction, uncertainty, error = (
            result[f"january_{part}"].isel(emulator=0).sel(variable=variable)
            for part in ("prediction", "uncertainty", "error")
        )
        signed = prediction.min() < 0 < prediction.max()
        colours = change_colours(variable) if signed else amount_colours(variable, units_of(result, variable))
        yield MapPanel(prediction, "Ensemble mean", label, colours)
        yield MapPanel(uncertainty, "Spread", with_units(result, variable, "SD of"), "amount")
        yield MapPanel(error, "Error", with_units(result, variable, "Error in"), change_colours(variable))


def _source(name: str) -> str:
    return "Simulated" if name == "real" else f"{_model(name)} emulator"


def _model(name: str) -> str:
    """`gcnn` and `fcnn` are initials."""
    return name.upper() if name.endswith("cnn") else name.capitalize()
