"""The tables of an evaluation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.emulator.scoring.behaviour import NINO34
from climsignal.report.evaluation.labels import in_words, is_monthly, names, step_word, with_units

PAPER_ERRORS = {"mae": "MAE", "mare": "MARE", "max_ae": "MaxAE", "max_are": "MaxARE", "rmse": "RMSE"}
ENSEMBLE_SCORES = {"crps": "CRPS", "crps_over_floor": "CRPS / floor", "spread_skill": "Spread / skill"}
_RATIOS = (ENSEMBLE_SCORES["crps_over_floor"], ENSEMBLE_SCORES["spread_skill"])


def _ratios(values: np.ndarray) -> list[str | None]:
    """Near 1, the third decimal tells emulators apart."""
    return [None if np.isnan(value) else f"{value:.3f}" for value in values]


def _by_variable(
    result: xr.Dataset, rows: Mapping[str, xr.DataArray], dim: str, heading: str
) -> pd.DataFrame:
    """A column for each variable, and a row for each statistic and entry of `dim` that has a value."""
    cells = [
        [label, in_words(name), *(_ratios(values) if label in _RATIOS else values)]
        for label, field in rows.items()
        for name, values in zip(names(result, dim), field.transpose(dim, ...).values, strict=True)
        if name == result.attrs["model"] or not np.isnan(values).all()
    ]
    variables = [with_units(result, name) for name in names(result, "variable")]
    return pd.DataFrame(cells, columns=[heading, dim.capitalize(), *variables])


def scores(result: xr.Dataset, labels: Mapping[str, str]) -> pd.DataFrame:
    return _by_variable(result, {label: result[key] for key, label in labels.items()}, "predictor", "Score")


def by_scenario(result: xr.Dataset, variable: str) -> pd.DataFrame:
    """One variable's main scores in each climate model and scenario."""
    model = result.attrs["model"]
    own = result.sel(variable=variable, index=variable, predictor=model, emulator=model, mode="free")
    ratio = own["annual_sd"].sel(source=model) / own["annual_sd"].sel(source="real")
    columns = {
        "MAE": own["mae"],
        "CRPS": own["crps"],
        "Late error": own["late_rmse"],
        "Annual SD ratio": ratio,
    }
    return pd.DataFrame(
        {"Runs": names(result, "scenario")} | {name: one.values for name, one in columns.items()}
    )


def forced_response(result: xr.Dataset) -> pd.DataFrame:
    columns = {"Simulated change": result["change_rms"].sel(source="real")}
    for key, heading in (("change_rmse", "Error in change"), ("late_rmse", "Late error")):
        columns |= {
            f"{heading}: {name}": result[key].sel(emulator=name) for name in names(result, "emulator")
        }
    columns["Late error: noise floor"] = result["late_rmse_floor"]
    variables = [with_units(result, name) for name in names(result, "variable")]
    return pd.DataFrame({"Variable": variables} | {heading: v.values for heading, v in columns.items()})


def variability(result: xr.Dataset) -> pd.DataFrame:
    rows = {"Monthly SD": result["monthly_sd"]} if is_monthly(result) else {}
    for name in names(result, "season") if is_monthly(result) else ():
        rows[f"Monthly SD in {name}"] = result["seasonal_sd"].sel(season=name)
    rows["Annual SD"] = result["annual_sd"]
    rows["Annual SD of the area mean"] = result["index_annual_sd"].sel(index=names(result, "variable"))
    rows[f"Correlation with the {step_word(result)} before"] = result["lag1"]
    return _by_variable(result, rows, "source", "Statistic")


def el_nino_and_rain(result: xr.Dataset) -> pd.DataFrame:
    """Empty if there is neither."""
    rows: dict[str, xr.DataArray] = {}
    if NINO34 in names(result, "index") and is_monthly(result):
        nino = result[["index_monthly_sd", "autocorrelation"]].sel(index=NINO34)
        rows["Niño 3.4: monthly SD (K)"] = nino["index_monthly_sd"]
        rows |= {
            f"Niño 3.4: autocorrelation at {n} months": nino["autocorrelation"].sel(lag=n) for n in (6, 24)
        }
    if "dry_share" in result and "pr" in result["variable"]:
        rows[f"Dry {step_word(result)}s, 0.1 mm/day or less (%)"] = 100 * result["dry_share"]
        rows["99th percentile of precipitation (mm/day)"] = result["rain_p99"]
    cells = [[label, *values.values] for label, values in rows.items()]
    return pd.DataFrame(cells, columns=["Statistic", *map(in_words, names(result, "source"))])


def correlations(result: xr.Dataset) -> pd.DataFrame:
    columns = {"Variables": result["pair"]}
    for source in names(result, "source"):
        columns[in_words(source)] = result["correlation"].sel(source=source)
    for name in names(result, "emulator"):
        columns[f"Map error: {name}"] = result["correlation_rmse"].sel(emulator=name)
    return pd.DataFrame({heading: column.values for heading, column in columns.items()})
