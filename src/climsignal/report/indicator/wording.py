"""An indicator's findings in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.report.indicator.charts import observed_part
from climsignal.report.names import scenario_name, variable_name

_GROUPS = {"family": "model families", "model": "models", "member": "members"}
_BASELINES = {"global_mean": "the global mean alone", "ridge": "ridge regression"}
_TEST = "one-sided test at 5%"
_RUNS_NAMED = 3
# Networks whose error is over this share of a constant guess's have learned next to nothing.
_NO_SKILL = 0.9
_ASSUMED = (
    "The offset of {} dates rests on the training runs: it is assumed, not found, and widens the intervals."
)


def task(results: xr.Dataset) -> str:
    """What the networks read."""
    about = results.attrs
    form = f"anomalies from {about['base_period']}" if about["base_period"] else "absolute values"
    removed = ", global mean removed" if about["global_mean"] == "removed" else ""
    names = " and ".join(variable_name(name, capital=False) for name in about["input_fields"].split(", "))
    return f"{names} ({form}{removed})"


def fit_finding(results: xr.Dataset, metrics: Mapping[str, Any]) -> str:
    about = results.attrs
    first, last = about["trained_years"]
    scenario = scenario_name(about["dated_in"])
    skill = f"The networks read one map of {task(results)} and give its year in {scenario}. "
    if not metrics["held_out_runs"]:
        skill += "There are too few runs to hold any out, so their skill is not measured."
    else:
        skill += (
            f"Their mean error is {metrics['test_mae_years']:.1f} years on held-out "
            f"{_GROUPS[about['held_out_by']]}, {first}–{last}. The global mean alone errs by "
            f"{metrics['global_mean_mae_years']:.1f} years, and ridge regression by "
            f"{metrics['ridge_mae_years']:.1f}."
        ) + "".join(map(_better_baseline, metrics["eras"]))
    if metrics["test_mae_years"] > _NO_SKILL * metrics["middle_year_mae_years"]:
        skill += (
            f" Always guessing the middle year errs by {metrics['middle_year_mae_years']:.1f}, so the "
            "networks have found little or no forced change. Do not read their maps as indicators."
        )
    if np.isfinite(metrics["interval90_coverage"]):
        skill += f" The 90% intervals hold the true year for {metrics['interval90_coverage']:.0%} of maps."
    if (observed := observed_part(results)) is None:
        return skill
    records = enumerate(metrics["observations"])
    return "\n".join([skill, *(_record(record, observed.isel(simulation=row)) for row, record in records)])


def _better_baseline(era: Mapping[str, Any]) -> str:
    """A sentence for an era in which a simpler method wins, as far as one decimal shows."""
    errors = {name: round(era[f"{key}_mae_years"], 1) for key, name in _BASELINES.items()}
    best, networks = min(errors, key=errors.__getitem__), round(era["test_mae_years"], 1)
    if not errors[best] < networks:
        return ""
    return f" In {era['first']}–{era['last']} {best} does better: {errors[best]} years against {networks}."


def apply_finding(results: xr.Dataset, runs: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"Maps of {task(results)} are dated as years in {scenario_name(results.attrs['dated_in'])}."]
    if len(runs) > _RUNS_NAMED:
        table = pd.DataFrame(runs)
        slopes = table["slope"].dropna()
        if len(slopes):
            lines.append(f"The dates of {len(slopes)} runs advance by {_range(slopes, '.2f')} years a year.")
        for reference, tested in table[table["detection_reference"] != ""].groupby("detection_reference"):
            found = tested["detection_year"].dropna()
            since = f", from {_range(found, '.0f')}" if len(found) else ""
            lines.append(
                f"Relative to {reference}, change is detected in {len(found)} of the {len(tested)} runs"
                f"{since} ({_TEST})."
            )
        if assumed := table["offset_assumed"].sum():
            lines.append(_ASSUMED.format(f"{assumed} runs'"))
        lines += _doubts(results)
    else:
        for row, run in enumerate(runs):
            dated = results.isel(simulation=row).dropna("time", subset=["predicted_year"])
            if dated.sizes["time"]:
                lines.append(_record(run, dated, _last_date(dated.isel(time=-1))))
    return "\n".join(lines)


def _range(values: pd.Series, style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (values.min(), values.max())))


def _last_date(last: xr.Dataset) -> str:
    earliest, latest = last["earliest_year"].item(), last["latest_year"].item()
    before = " or earlier" if last["may_be_earlier"] else ""
    after = " or later" if last["may_be_later"] else ""
    remarks = (
        [f"90% interval: {earliest:.0f}{before} to {latest:.0f}{after}"] if np.isfinite(earliest) else []
    )
    date = f"{last['predicted_year'].item():.0f}" + ("" if remarks else before + after)
    if last["out_of_range"]:
        remarks.append("unlike any in training")
    return f"Its map of {last['year'].item()} is dated {date}" + (
        f" ({'; '.join(remarks)})." if remarks else "."
    )


def _doubts(dated: xr.Dataset) -> list[str]:
    """Sentences on the maps whose dates cannot be taken as they stand."""
    total, doubts = int(dated["predicted_year"].notnull().sum()), []
    if late := int(dated["may_be_later"].sum()):
        doubts.append(
            f"Dates level off by {dated.attrs['trained_years'][1]}, the last year trained on, and {late} of "
            f"the {total} maps may lie beyond it."
        )
    if outliers := int(dated["out_of_range"].sum()):
        doubts.append(f"Maps unlike any in training, whose dates should not be trusted: {outliers}.")
    return doubts


def _record(record: Mapping[str, Any], dated: xr.Dataset, *more: str) -> str:
    years, (first, last) = dated["year"].values, dated.attrs["trained_years"]
    scored = years[dated["predicted_year"].notnull().values & (first <= years) & (years <= last)]
    if not record["held_out"]:
        lines = [f"The networks learned from {record['name']} or a related run, so it is not scored."]
    elif np.isfinite(record["correlation"]):
        lines = [
            f"Against the true years {scored[0]}–{scored[-1]}, the dates of {record['name']} have a "
            f"correlation of {record['correlation']:.2f} and a slope of {record['slope']:.2f}."
        ]
    else:
        lines = [f"{record['name']} has too few years within those trained on to be scored."]
    if reference := record["detection_reference"]:
        year = record["detection_year"]
        outcome = f"change is detected from {year:.0f}" if np.isfinite(year) else "no change is detected"
        if year == int(reference.rpartition("–")[2]) + 1:
            outcome += ", the first year tested"
        lines.append(f"Relative to {reference}, {outcome} ({_TEST}).")
    assumed = [_ASSUMED.format("its")] if record["offset_assumed"] else []
    return " ".join([*lines, *more, *assumed, *_doubts(dated)])


def runs_table(runs: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(runs)
    scores = {
        "mean_absolute_error": "Mean absolute error (years)",
        "mean_error": "Mean error (years)",
        "slope": "Slope",
        "correlation": "Correlation",
    }
    detected = [
        f"{year:.0f}" if np.isfinite(year) else "no" if reference else "not tested"
        for year, reference in zip(table["detection_year"], table["detection_reference"], strict=True)
    ]
    return pd.DataFrame(
        {
            "Run": table["name"],
            **{title: table[key] for key, title in scores.items()},
            "Offset of the dates": np.where(table["offset_assumed"], "assumed", "found"),
            "Detected from": detected,
            "Relative to": table["detection_reference"].replace("", "–"),
            "Maps unlike training": table["maps_out_of_range"],
        }
    )
