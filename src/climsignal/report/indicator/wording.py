"""An indicator's findings in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.report.indicator.charts import observed_part
from climsignal.report.names import listed, scenario_name, variable_name

_GROUPS = {"family": "model families", "model": "models", "member": "members"}
_BASELINES = {"global_mean": "the global mean alone", "ridge": "ridge regression"}
_TEST = "one-sided test at 5%"
_RUNS_NAMED, _MOST_SENTENCES = 3, 3
# Networks whose error is over this share of a constant guess's have learned next to nothing.
_NO_SKILL = 0.9
_ASSUMED = (
    "The offset of the dates of {} rests on the training runs: it is assumed, not found, and widens the "
    "intervals."
)


def task(results: xr.Dataset) -> str:
    """What the networks read."""
    about = results.attrs
    form = f"anomalies from {about['base_period']}" if about["base_period"] else "absolute values"
    removed = ", global mean removed" if about["global_mean"] == "removed" else ""
    names = " and ".join(variable_name(name, capital=False) for name in about["input_fields"].split(", "))
    return f"{names} ({form}{removed})"


def fit_finding(results: xr.Dataset, metrics: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The answer, and what to keep in mind beside it."""
    about = results.attrs
    first, last = about["trained_years"]
    reads = (
        f"From one map of {task(results)}, the networks give its year in {scenario_name(about['dated_in'])}"
    )
    cautions: list[str] = []
    if metrics["held_out_runs"]:
        told = [
            f"{reads} with a mean error of {metrics['test_mae_years']:.1f} years on held-out "
            f"{_GROUPS[about['held_out_by']]}, {first}–{last}; the global mean alone errs by "
            f"{metrics['global_mean_mae_years']:.1f} years, and ridge regression by "
            f"{metrics['ridge_mae_years']:.1f}."
        ]
        cautions += map(_better_baseline, metrics["eras"])
    else:
        told = [f"{reads}, but there are too few runs to hold any out, so their skill is not measured."]
    if metrics["test_mae_years"] > _NO_SKILL * metrics["middle_year_mae_years"]:
        told.append(
            f"Always guessing the middle year errs by {metrics['middle_year_mae_years']:.1f}, so the "
            "networks have found little or no forced change: do not read their maps as indicators."
        )
    if np.isfinite(metrics["interval90_coverage"]):
        cautions.append(
            f"The 90% intervals hold the true year for {metrics['interval90_coverage']:.0%} of maps."
        )
    if (observed := observed_part(results)) is not None:
        told += _records(metrics["observations"], observed)
        cautions += _cautions(metrics["observations"], observed)
    return _answer(told, cautions)


def _answer(told: Sequence[str], cautions: Sequence[str]) -> tuple[str, list[str]]:
    """Sentences beyond those that an answer has room for stand beside it."""
    return " ".join(told[:_MOST_SENTENCES]), [*told[_MOST_SENTENCES:], *filter(None, cautions)]


def _better_baseline(era: Mapping[str, Any]) -> str:
    """A sentence for an era in which a simpler method wins, as far as one decimal shows."""
    errors = {name: round(era[f"{key}_mae_years"], 1) for key, name in _BASELINES.items()}
    best, networks = min(errors, key=errors.__getitem__), round(era["test_mae_years"], 1)
    if not errors[best] < networks:
        return ""
    return f"In {era['first']}–{era['last']} {best} does better: {errors[best]} years against {networks}."


def apply_finding(results: xr.Dataset, runs: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """The answer, and what to keep in mind beside it."""
    told = _records(runs, results)
    if len(runs) == 1 and (dated := _dated(results, 0)).sizes["time"]:
        told.append(_last_date(dated.isel(time=-1)))
    scale = f"Maps of {task(results)} are dated as years in {scenario_name(results.attrs['dated_in'])}."
    return _answer([scale, *told], _cautions(runs, results))


def _dated(results: xr.Dataset, row: int) -> xr.Dataset:
    return results.isel(simulation=row).dropna("time", subset=["predicted_year"])


def _records(runs: Sequence[Mapping[str, Any]], results: xr.Dataset) -> list[str]:
    """A sentence for each of a few records, or a summary of many."""
    if len(runs) <= _RUNS_NAMED:
        dated = [_dated(results, row) for row in range(len(runs))]
        return [_record(run, maps) for run, maps in zip(runs, dated, strict=True) if maps.sizes["time"]]
    table, told = pd.DataFrame(runs), []
    if len(slopes := table["slope"].dropna()):
        told.append(f"The dates of {len(slopes)} runs advance by {_range(slopes, '.2f')} years a year.")
    for reference, tested in table[table["detection_reference"] != ""].groupby("detection_reference"):
        found = tested["detection_year"].dropna()
        since = f", from {_range(found, '.0f')}" if len(found) else ""
        told.append(
            f"Relative to {reference}, change is detected in {len(found)} of the {len(tested)} runs"
            f"{since} ({_TEST})."
        )
    return told


def _cautions(runs: Sequence[Mapping[str, Any]], results: xr.Dataset) -> list[str]:
    assumed = [run["name"] for run in runs if run["offset_assumed"]]
    whose = listed(assumed) if 0 < len(assumed) <= _RUNS_NAMED else f"{len(assumed)} runs"
    return [_ASSUMED.format(whose) if assumed else "", *_doubts(results)]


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


def _record(record: Mapping[str, Any], dated: xr.Dataset) -> str:
    years, (first, last) = dated["year"].values, dated.attrs["trained_years"]
    scored = years[(first <= years) & (years <= last)]
    if not record["held_out"]:
        score = "the networks learned from it or a related run, so it is not scored"
    elif np.isfinite(record["correlation"]):
        score = (
            f"against the true years {scored[0]}–{scored[-1]}, its dates have a correlation of "
            f"{record['correlation']:.2f} and a slope of {record['slope']:.2f}"
        )
    else:
        score = "too few of its years are among those trained on to be scored"
    if not (reference := record["detection_reference"]):
        return f"For {record['name']}, {score}."
    year = record["detection_year"]
    outcome = f"change is detected from {year:.0f}" if np.isfinite(year) else "no change is detected"
    if year == int(reference.rpartition("–")[2]) + 1:
        outcome += ", the first year tested"
    return f"Relative to {reference}, {outcome} ({_TEST}) in {record['name']}; {score}."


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
