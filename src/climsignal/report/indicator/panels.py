"""The maps of an indicator's report, as panels for an `Atlas`. Each function takes one field's results."""

import numpy as np
import xarray as xr

from climsignal.data.variables import VARIABLES
from climsignal.report.indicator.charts import THIN_SAMPLE
from climsignal.report.maps import MapPanel

AGREEMENT = 0.9
_RELEVANCE = "Relevance (times an even share)"


def _change(results: xr.Dataset, values: xr.DataArray, title: str, what: str, **style: tuple) -> MapPanel:
    """A panel in the field's own units."""
    name, units = results["field"].item(), results["field_units"].item()
    known = VARIABLES.get(name) or VARIABLES.get(name.rpartition("_")[0])
    colours = "wetness" if known and known.quantity == "precipitation" else "change"
    return MapPanel(values, title, f"{what} of {name} ({units or 'no units'})", colours, style.get("limits"))


def _limits(values: xr.DataArray, signed: bool) -> tuple[float, float]:
    sizes = abs(values.values[np.isfinite(values.values)])
    reach = float(np.quantile(sizes, 0.99) if sizes.size else 0) or 1.0
    return (-reach if signed else 0.0), reach


def _ample(results: xr.Dataset) -> xr.DataArray:
    """Networks that agree on a few maps may agree only on their weather."""
    return results["composite_count"] >= THIN_SAMPLE


def _sample(results: xr.Dataset, year: int) -> str:
    count = results["composite_count"].sel(composite_year=year).item()
    return f"{year} (N = {count})" if count >= THIN_SAMPLE else f"{year} (only {count} maps)"


def relevance_panels(results: xr.Dataset, years: np.ndarray) -> list[MapPanel]:
    """Figures 6 and 8, on one scale."""
    relevance = results["lrp"] / results["even_share"]
    trusted = (results["lrp_agreement"] >= AGREEMENT) & (results["lrp_above_null"] == 1) & _ample(results)
    limits = _limits(relevance, signed=False)
    return [
        MapPanel(
            relevance.sel(composite_year=year),
            _sample(results, year),
            _RELEVANCE,
            "amount",
            limits,
            trusted.sel(composite_year=year),
        )
        for year in years
    ]


def forced_panels(results: xr.Dataset, years: np.ndarray) -> list[MapPanel]:
    forced = results["forced_change"]
    limits = _limits(forced, signed=True)
    return [
        _change(results, forced.sel(composite_year=year), f"Mean change in {year}", "Change", limits=limits)
        for year in years
    ]


def signed_panels(results: xr.Dataset, years: np.ndarray) -> list[MapPanel]:
    """A row for each signed method."""
    methods = {
        "lrp_epsilon": ("LRP-ε", "Part of the winning class's logit"),
        "integrated_gradients": ("Integrated gradients", "Years added to the date"),
    }
    return [
        MapPanel(
            results[name].sel(composite_year=year),
            f"{title}\n{_sample(results, year)}",
            label,
            limits=_limits(results[name].sel(composite_year=year), signed=True),
            stipple=((results[f"{name}_agreement"] >= AGREEMENT) & _ample(results)).sel(composite_year=year),
        )
        for name, (title, label) in methods.items()
        for year in years
    ]


def coefficient_panels(results: xr.Dataset) -> list[MapPanel]:
    """Figure 3, right."""
    return [
        MapPanel(weights, f"λ = {penalty:g}", f"Years for each standard deviation, λ = {penalty:g}")
        for penalty, weights in zip(results["penalty"].values, results["regression_coefficient"], strict=True)
    ]


def signal_panels(results: xr.Dataset) -> list[MapPanel]:
    """Figure 9: a row for each period."""
    panels, across = [], results["signal_over_range"].attrs["across"]
    for period in results["period"].values:
        maps = results.sel(period=period)
        signal = _change(
            results, maps["signal"], f"Signal, {period}", "Change", limits=_limits(maps["signal"], True)
        )
        ratios = {"signal_over_noise": "internal noise", "signal_over_range": f"the {across}' range"}
        panels += [signal] + [
            MapPanel(
                maps[name],
                f"Signal over {text}",
                f"Ratio to {text}",
                signal.colours,
                _limits(maps[name], True),
            )
            for name, text in ratios.items()
            if results[name].notnull().any()
        ]
    return panels


def case_panels(case: xr.Dataset) -> list[MapPanel]:
    """Figures 10 and 11 for one map."""
    optimised, anomaly = case["case_anomaly"] + case["case_change"], case["case_anomaly"]
    dates = (f"dated {case[f'case_{key}_year'].item():.0f}" for key in ("predicted", "optimised"))
    change = _change(case, case["case_change"], "Change by optimisation", "Change")
    guided = "Guided change" + ("" if case["case_guided_converged"] else " (not converged)")
    return [
        _change(
            case,
            anomaly,
            f"Map of {case['case_year'].item()}, {next(dates)}",
            "Anomaly",
            limits=_limits(anomaly, True),
        ),
        MapPanel(case["case_lrp"] / case["even_share"], "LRP α1β0", _RELEVANCE, "amount"),
        MapPanel(case["case_integrated_gradients"], "Integrated gradients", "Years added to the date"),
        _change(case, optimised, f"Optimised, {next(dates)}", "Anomaly", limits=_limits(anomaly, True)),
        change,
        MapPanel(
            case["case_change_in_deviations"], "The same, standardised", "Standard deviations", change.colours
        ),
        MapPanel(case["case_lrp_epsilon"], "LRP-ε", "Part of the winning class's logit"),
        _change(case, case["case_departure"], "The map less the runs' mean", "Departure"),
        _change(case, case["case_guided_change"], guided, "Guided change"),
    ]
