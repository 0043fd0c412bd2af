"""Errors, coverage, correlations and slopes of dates against true years, as in `metrics.json`."""

from typing import Any

import numpy as np
import xarray as xr

from climsignal.indicator.attributed import attributed_metrics

ERA_YEARS = 60
_SHUFFLES, _LEAST_YEARS = 2000, 3


def correlation_and_slope(dates: np.ndarray, years: np.ndarray) -> np.ndarray:
    """(2, ...) for (..., year) dates without gaps. NaN for too few years."""
    if len(years) < _LEAST_YEARS:
        return np.full((2, *dates.shape[:-1]), np.nan)
    truth, dates = years - years.mean(), dates - dates.mean(-1, keepdims=True, dtype=float)
    spread = np.linalg.norm(dates, axis=-1) * np.linalg.norm(truth)
    return np.stack([dates @ truth / np.where(spread > 0, spread, np.nan), dates @ truth / (truth @ truth)])


def by_chance(years: np.ndarray, seed: int) -> np.ndarray:
    """(2, shuffle): correlations and slopes of shuffled years, the paper's reference in figure 5."""
    shuffled = np.random.default_rng(seed).permuted(np.tile(years, (_SHUFFLES, 1)), axis=1)
    return correlation_and_slope(shuffled, years)


def score_runs(dated: xr.Dataset, trained_years: np.ndarray) -> xr.Dataset:
    """Each run's `correlation`, `slope`, `mean_error` and `mean_absolute_error`, in the years trained on.

    They are NaN for a run that was not held out.
    """
    years, scores = dated["year"].values, []
    for dates in dated["predicted_year"].where(dated["held_out"]).values:
        kept = np.isfinite(dates) & np.isin(years, trained_years)
        errors = dates[kept] - years[kept]
        scores.append([*correlation_and_slope(dates[kept], years[kept]), _mean(errors), _mean(abs(errors))])
    names = ("correlation", "slope", "mean_error", "mean_absolute_error")
    return xr.Dataset({n: ("simulation", row) for n, row in zip(names, np.transpose(scores), strict=True)})


def held_out_scores(results: xr.Dataset) -> dict[str, Any]:
    """Scores over the held-out runs of a fit, overall and by era. They are NaN if there are none."""
    held, years = results.isel(simulation=results["held_out"].values), results["year"].values
    starts = years[: max(len(years) - ERA_YEARS // 2, 1) : ERA_YEARS]
    eras = zip(starts, [*(starts[1:] - 1), years[-1]], strict=True)
    return {
        **_errors(held),
        "middle_year_mae_years": _mean(abs(years - np.median(years))),
        "test_slope": _mean(held["slope"].values),
        "held_out_runs": held.sizes["simulation"],
        "eras": [
            {"first": first, "last": last, **_errors(held.isel(time=(first <= years) & (years <= last)))}
            for first, last in eras
        ],
    }


def _errors(held: xr.Dataset) -> dict[str, float]:
    years, dated = held["year"].values, held["predicted_year"].notnull().values
    earliest, latest = held["earliest_year"].values, held["latest_year"].values
    bounded = np.isfinite(earliest)
    columns = {"test": "predicted_year", "ridge": "ridge_year", "global_mean": "global_mean_year"}
    return {
        **{f"{key}_mae_years": _mean(abs(held[name].values - years)[dated]) for key, name in columns.items()},
        "interval90_coverage": _mean(((earliest <= years) & (years <= latest))[bounded]),
        "interval90_width_years": _mean((latest - earliest)[bounded]),
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=float)) if values.size else np.nan


def fit_metrics(results: xr.Dataset) -> dict[str, Any]:
    """The headline numbers of `Indicator.analyse`."""
    observed = run_metrics(results, "observed_") if "observation" in results.dims else []
    faithful = results[["faithfulness", "faithfulness_of_random_map"]].reset_coords(drop=True).to_pandas()
    return {
        **held_out_scores(results),
        "obs_correlation": observed[0]["correlation"] if observed else None,
        "obs_slope": observed[0]["slope"] if observed else None,
        "observations": observed,
        **{key: results.attrs[key] for key in ("networks", "null_networks", "train_seconds")},
        "faithfulness": faithful.to_dict("index"),
        "runs": run_metrics(results),
    }


def run_metrics(results: xr.Dataset, prefix: str = "") -> list[dict[str, Any]]:
    """One record for each run, or with `prefix="observed_"` for each set of observations."""
    scores = ("correlation", "slope", "mean_error", "mean_absolute_error")
    keys = (*scores, "detection_year", "detection_reference", "held_out", "offset_assumed")
    table = results[[prefix + key for key in keys]].reset_coords(drop=True).to_pandas()
    table.columns = list(keys)
    table["maps_out_of_range"] = results[f"{prefix}out_of_range"].values.sum(1)
    return table.rename_axis("name").reset_index().to_dict("records")


def extraction_metrics(results: xr.Dataset) -> dict[str, Any]:
    """Of `extract`: each record's area-mean trends and scaling factors, and each method's skill."""
    plain = results.reset_coords(drop=True)

    def table(*dims: str) -> xr.Dataset:
        return plain[[name for name, values in plain.items() if values.dims == dims]]

    records = table("simulation").to_dataframe()
    for forcing in results["forcing"].values if "forcing" in results.dims else ():
        factors = table("simulation", "forcing").sel(forcing=forcing, drop=True).to_dataframe()
        records = records.join(factors.add_prefix(f"{forcing}_"))
    scored = "estimator" in results.dims
    keys = ("variable", "trend_period", "training_scenario", "training_runs", "training_models")
    return {
        **{key: results.attrs[key] for key in (*keys, "scored_against")},
        "records": records.rename_axis("name").reset_index().to_dict("records"),
        "attribution": attributed_metrics(results) if "agent" in results.dims else None,
        "skill": table("estimator").to_dataframe().to_dict("index") if scored else None,
        "interval90_coverage": plain["coverage"].to_series().to_dict() if scored else None,
    }
