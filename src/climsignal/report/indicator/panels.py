"""The maps of an indicator's report, as panels for an `Atlas`. Each function takes one field's results."""

import numpy as np
import xarray as xr

from climsignal.report.indicator.charts import THIN_SAMPLE
from climsignal.report.maps import MapPanel
from climsignal.report.names import with_units
from climsignal.report.scales import change_colours

AGREEMENT = 0.9
_RELEVANCE = "Relevance (1 = average for the area)"


def _change(results: xr.Dataset, values: xr.DataArray, title: str, what: str, **style: tuple) -> MapPanel:
    """A panel in the field's own units."""
    label = with_units(what, results["field_units"].item())
    return MapPanel(values, title, label, change_colours(results["field"].item()), style.get("limits"))


def _limits(values: xr.DataArray, signed: bool) -> tuple[float, float]:
    sizes = abs(values.values[np.isfinite(values.values)])
    reach = float(np.quantile(sizes, 0.99) if sizes.size else 0) or 1.0
    return (-reach if signed else 0.0), reach


def _ample(results: xr.Dataset) -> xr.DataArray:
    """Networks that agree on a few maps may agree only on their internal variability."""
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
            ~trusted.sel(composite_year=year),
        )
        for year in years
    ]


def frame_panels(results: xr.Dataset, year: int) -> list[MapPanel]:
    """One year's forced change and relevance, on the scales of all years."""
    forced = results["forced_change"]
    title, limits = f"Mean change in {year}", _limits(forced, signed=True)
    change = _change(
        results,
        forced.sel(composite_year=year),
        title,
        f"Change from {results.attrs['baseline_period']}",
        limits=limits,
    )
    return [change, *relevance_panels(results, np.array([year]))]


def signed_panels(results: xr.Dataset, years: np.ndarray) -> list[MapPanel]:
    """A row for each signed method."""
    methods = {
        "lrp_epsilon": ("LRP-ε", "Contribution to the likeliest decade's logit"),
        "integrated_gradients": ("Integrated gradients", "Years added to the date"),
    }
    return [
        MapPanel(
            results[name].sel(composite_year=year),
            f"{title}\n{_sample(results, year)}",
            label,
            limits=_limits(results[name].sel(composite_year=years), signed=True),
            stipple=~((results[f"{name}_agreement"] >= AGREEMENT) & _ample(results)).sel(composite_year=year),
        )
        for name, (title, label) in methods.items()
        for year in years
    ]


def coefficient_panels(results: xr.Dataset) -> list[MapPanel]:
    """Figure 3, right."""
    return [
        MapPanel(weights, f"λ = {penalty:g}", f"Years per standard deviation, λ = {penalty:g}")
        for penalty, weights in zip(results["penalty"].values, results["regression_coefficient"], strict=True)
    ]


def signal_panels(results: xr.Dataset) -> list[MapPanel]:
    """Figure 9: a row for each period. Each has its own scales, or the early pattern would not show."""
    panels, across = [], results["signal_over_range"].attrs["across"]
    for period in results["period"].values:
        maps = results.sel(period=period)
        signal = _change(
            results,
            maps["signal"],
            f"Signal, {period}",
            f"Change from {results['signal'].attrs['since']}",
            limits=_limits(maps["signal"], True),
        )
        ratios = {
            "signal_over_noise": "Signal-to-noise ratio",
            "signal_over_range": f"Signal / range of {across}",
        }
        panels += [signal] + [
            MapPanel(
                maps[name],
                f"{text}, {period}",
                text,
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
    label = f"Anomaly from {case.attrs['baseline_period']}"
    guided = "Guided change" + ("" if case["case_guided_converged"] else " (not converged)")
    return [
        _change(
            case,
            anomaly,
            f"Map of {case['case_year'].item()}, {next(dates)}",
            label,
            limits=_limits(anomaly, True),
        ),
        MapPanel(case["case_lrp"] / case["even_share"], "LRP α1β0", _RELEVANCE, "amount"),
        MapPanel(case["case_integrated_gradients"], "Integrated gradients", "Years added to the date"),
        _change(case, optimised, f"Optimised, {next(dates)}", label, limits=_limits(anomaly, True)),
        change,
        MapPanel(
            case["case_change_in_deviations"],
            "That change, standardised",
            "Standard deviations",
            change.colours,
        ),
        MapPanel(case["case_lrp_epsilon"], "LRP-ε", "Contribution to the likeliest decade's logit"),
        _change(case, case["case_departure"], "Map less the multi-run mean", "Difference"),
        _change(case, case["case_guided_change"], guided, "Guided change"),
    ]
