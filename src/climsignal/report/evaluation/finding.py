"""An evaluation in plain words."""

import math

import xarray as xr

from climsignal.report.evaluation.labels import UNITLESS, in_words, is_monthly, main_variable, names, units_of
from climsignal.report.names import scenario_name, variable_name

MOST_SHOWN = 8
_FAIR_SPREAD = (0.9, 1.1)


def answer(result: xr.Dataset, pooled: xr.Dataset) -> str:
    """What was scored, the main variable's errors, and every variable's CRPS."""
    return " ".join(filter(None, (_scope(result), _errors(pooled, main_variable(result)), _crps(pooled))))


def cautions(result: xr.Dataset, pooled: xr.Dataset) -> list[str]:
    texts = [_spread(pooled), _variability(result.isel(scenario=0), main_variable(result))]
    if outside := int(result["extrapolated"].sum()):
        texts.insert(0, f"The scores include {_counted(outside, 'year')} outside what training covered.")
    return texts


def _scope(result: xr.Dataset) -> str:
    columns = (names(result, key) for key in ("scenario", "real_members", "years"))
    scored = " and ".join(
        f"{_counted(count, 'run')} of {scenario_name(scenario)} ({years})"
        for scenario, count, years in zip(*columns, strict=True)
    )
    if result.sizes["scenario"] > MOST_SHOWN:
        models = len(set(names(result, "climate_model")))
        scored = f"{int(result['real_members'].sum())} runs of {_counted(models, 'climate model')}"
    line = f"The {result.attrs['model']} emulator was scored on {scored}"
    if result.attrs["held_out"] == "yes":
        return f"{line}, held out from its training."
    return f"{line}; it was trained on these very years, so the scores are not held-out, and flatter it."


def _errors(pooled: xr.Dataset, variable: str) -> str:
    model, units = pooled.attrs["model"], units_of(pooled, variable)

    def beside(mode: str, *others: str) -> str:
        errors = pooled["mae"].sel(variable=variable, mode=mode).to_series()
        if not math.isfinite(errors[model]):
            return "not finite"
        known = errors.drop(model).reindex(["linear", "unet_alone", "scaling_alone", *others]).dropna()
        listed = ", ".join(f"{in_words(name)} {error:#.3g}" for name, error in known.items())
        size = f"{errors[model]:#.3g}" if units == UNITLESS else f"{errors[model]:#.3g} {units}"
        return f"{size} ({listed})" if listed else size

    return (
        f"Its mean absolute error in {pooled.attrs.get('time_step', 'monthly')} {_words(variable)} is "
        f"{beside('free', 'noise_floor', 'climatology')} when it "
        f"runs freely, and {beside('one_step', 'persistence')} one step ahead."
    )


def _crps(pooled: xr.Dataset) -> str:
    model = pooled.attrs["model"]

    def ratios(predictor: str) -> str:
        known = pooled["crps_over_floor"].sel(predictor=predictor).to_series().dropna()
        return ", ".join(f"{_words(variable)} {ratio:.2f}" for variable, ratio in known.items())

    if not ratios(model):
        return ""
    beside = model != "linear" and "linear" in pooled["predictor"]
    line = f"Its CRPS, where a perfect emulator scores 1: {ratios(model)}"
    return f"{line} (the linear emulator's: {ratios('linear')})." if beside else f"{line}."


def _spread(pooled: xr.Dataset) -> str:
    ratios = pooled["spread_skill"].sel(predictor=pooled.attrs["model"]).to_series().dropna()
    if ratios.empty:
        return ""
    if (ratios == 0).all():
        return "It has no spread, so it gives no risks."
    if ratios.between(*_FAIR_SPREAD).all():
        return "The spread of its members is within 10 % of its error, as it should be."
    faults = {"narrow": ratios[ratios < _FAIR_SPREAD[0]], "wide": ratios[ratios > _FAIR_SPREAD[1]]}
    return " ".join(
        f"The spread of its members is too {fault} for its error, as a ratio: "
        + ", ".join(f"{_words(variable)} {ratio:.2f}" for variable, ratio in found.items())
        + "."
        for fault, found in faults.items()
        if len(found)
    )


def _variability(result: xr.Dataset, variable: str) -> str:
    sizes = {"monthly cell values": result["monthly_sd"].sel(variable=variable)} if is_monthly(result) else {}
    sizes |= {
        "annual cell values": result["annual_sd"].sel(variable=variable),
        "the annual area mean": result["index_annual_sd"].sel(index=variable),
    }
    ratios = {
        k: float(sd.sel(source=result.attrs["model"]) / sd.sel(source="real")) for k, sd in sizes.items()
    }
    listed = ", ".join(f"{ratio:.2f} for {scale}" for scale, ratio in ratios.items() if 0 < ratio < math.inf)
    scenario = scenario_name(result["scenario"].item())
    return listed and (
        f"In {scenario}, the ratio of emulated to simulated standard deviation of "
        f"{_words(variable)} is {listed}."
    )


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _words(variable: str) -> str:
    return variable_name(variable, capital=False)
