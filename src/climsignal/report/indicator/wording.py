"""An indicator's findings in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_GROUPS = {"family": "model families", "model": "models", "member": "members"}
_RUNS_NAMED = 3


def task(results: xr.Dataset) -> str:
    """What the networks read."""
    about = results.attrs
    form = f"anomalies from {about['base_period']}" if about["base_period"] else "absolute values"
    removed = ", global mean removed" if about["global_mean"] == "removed" else ""
    return f"{about['input_fields']} ({form}{removed})"


def fit_finding(results: xr.Dataset, metrics: Mapping[str, Any]) -> str:
    about = results.attrs
    first, last = about["trained_years"]
    subject = f"From one map of {task(results)}, the networks tell the year of {about['training_scenario']}"
    if not metrics["held_out_runs"]:
        skill = f"{subject}. There are too few runs to hold any out, so their skill is not measured."
    else:
        skill = (
            f"{subject} with a mean error of {metrics['test_mae_years']:.1f} years on held-out "
            f"{_GROUPS[about['held_out_by']]}, {first}–{last}. The global mean alone errs by "
            f"{metrics['global_mean_mae_years']:.1f} years, and ridge regression by "
            f"{metrics['ridge_mae_years']:.1f}."
        )
    if np.isfinite(metrics["interval90_coverage"]):
        skill += f" The 90% intervals hold the true year for {metrics['interval90_coverage']:.0%} of maps."
    observed = (
        _record(record, results["observed_date_shift"][row])
        for row, record in enumerate(metrics["observations"])
    )
    return "\n".join([skill, *observed])


def apply_finding(results: xr.Dataset, runs: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"Maps of {task(results)} are dated as years of {results.attrs['training_scenario']}."]
    if len(runs) > _RUNS_NAMED:
        table = pd.DataFrame(runs)
        slopes, found = table["slope"].dropna(), table["detection_year"].dropna()
        if len(slopes):
            lines.append(
                f"The dates of the {len(runs)} runs advance by {_range(slopes, '.2f')} years a year."
            )
        if tested := int(results["date_shift"].notnull().any("time").sum()):
            lines.append(
                f"{len(found)} of the {tested} runs tested leave unforced variability for good"
                + (f", from {_range(found, '.0f')}." if len(found) else ".")
            )
    else:
        for row, run in enumerate(runs):
            dated = results.isel(simulation=row).dropna("time", subset=["predicted_year"])
            if dated.sizes["time"]:
                lines.append(f"{_record(run, dated['date_shift'])} {_last_date(dated.isel(time=-1))}")
    if strange := int(results["out_of_range"].sum()):
        lines.append(f"Maps unlike any in training, whose dates should not be trusted: {strange}.")
    return "\n".join(lines)


def _range(values: pd.Series, style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (values.min(), values.max())))


def _last_date(last: xr.Dataset) -> str:
    earliest, latest = last["earliest_year"].item(), last["latest_year"].item()
    interval = f" (90%: {earliest:.0f}–{latest:.0f})" if np.isfinite(earliest) else ""
    return f"Its {last['year'].item()} is dated {last['predicted_year'].item():.0f}{interval}."


def _record(record: Mapping[str, Any], shift: xr.DataArray) -> str:
    text = f"{record['name']} has too few years within those trained on to be scored."
    if np.isfinite(record["correlation"]):
        text = (
            f"The dates of {record['name']} follow the true year with a correlation of "
            f"{record['correlation']:.2f} and a slope of {record['slope']:.2f}."
        )
        if not record["held_out"]:
            text = f"{record['name']} was trained on, so its dates are no test of skill."
    if np.isfinite(record["detection_year"]):
        return f"{text} It stays outside unforced variability from {record['detection_year']:.0f}."
    return f"{text} It does not end outside unforced variability." if shift.notnull().any() else text


def runs_table(runs: Sequence[Mapping[str, Any]], shifts: xr.DataArray) -> pd.DataFrame:
    """Scores are left blank for a run that the networks learned from."""
    table = pd.DataFrame(runs)
    scores = {
        "mean_absolute_error": "Mean absolute error (years)",
        "mean_error": "Mean error (years)",
        "slope": "Slope",
        "correlation": "Correlation",
    }
    tested = shifts.notnull().any(shifts.dims[1:]).values
    detected = [
        f"{year:.0f}" if np.isfinite(year) else "no" if was else "not tested"
        for year, was in zip(table["detection_year"], tested, strict=True)
    ]
    return pd.DataFrame(
        {
            "Run": table["name"],
            **{title: table[key].where(table["held_out"]) for key, title in scores.items()},
            "Detected from": detected,
            "Maps unlike training": table["maps_out_of_range"],
        }
    )
