"""Every analysis of a fit, or of new runs, gathered in one dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
import torch
import xarray as xr

from climsignal.indicator.checks import baselines
from climsignal.indicator.checks.scores import by_chance, correlation_and_slope, held_out_scores, score_runs
from climsignal.indicator.checks.signal import signal_maps
from climsignal.indicator.committee import Committee
from climsignal.indicator.dating import date_maps, detect
from climsignal.indicator.explaining.cases import baseline_period, explain_years
from climsignal.indicator.explaining.composites import ACCURATE_YEARS, composites, relevance_percentiles
from climsignal.indicator.explaining.faithfulness import faithfulness
from climsignal.indicator.folds import group_names
from climsignal.indicator.inputs.alignment import listed
from climsignal.indicator.inputs.layout import Maps
from climsignal.indicator.settings import span_text
from climsignal.indicator.trained import Lesson, Trained
from climsignal.indicator.training.recipes import train_on_shuffled_years
from climsignal.runtime.notices import notify

# Relevance that passes all of these networks' does so by chance once in twenty.
NULL_NETWORKS = 19
_PAPER_CASES = (1985, 1997, 2015)
_EACH_MAP = ("simulation", "time")


def analyse_runs(
    trained: Trained, maps: Maps, present: np.ndarray, control: Maps | None, seed: int | None = None
) -> xr.Dataset:
    """Dates, scores and detection for each run."""
    dated = date_maps(trained, maps, present)
    if (strange := dated["out_of_range"].values).any():
        names, years = np.array(maps.names)[strange.any(1)].tolist(), maps.years[strange.any(0)]
        notify(
            f"Some maps of {listed(names)} are unlike any in training ({strange.sum()} in all, the first in "
            f"{years[0]}). They are flagged out_of_range, and their dates should not be trusted."
        )
    if present[:, ~np.isin(maps.years, trained.years)].any():
        notify(
            f"Years outside those trained on, {trained.years[0]}–{trained.years[-1]}, are dated but not "
            "scored: a date cannot pass the ends of that span by much."
        )
    if trained.grouping == "member" and trained.noise and None in trained.folds_of(maps):
        notify(
            "The intervals come from members of one model. They leave out differences between models, "
            "and are too narrow for another model or for observations."
        )
    seed = trained.settings.seed if seed is None else seed
    parts = [dated, score_runs(dated, trained.years), detect(trained, maps, present, control, seed)]
    return xr.merge(parts, compat="override", join="exact").assign_attrs(_description(trained))


def explained(trained: Trained, maps: Maps, years: Sequence[int], target: float | None = None) -> xr.Dataset:
    """`explain_years`, with names that can stand beside the composites."""
    cases = explain_years(trained, maps, years, target)
    return cases.rename({name: f"case_{name}" for name in cases.data_vars if "case" in cases[name].dims})


def analyse_fit(
    trained: Trained,
    lesson: Lesson,
    device: torch.device,
    control: Maps | None,
    outlines: Mapping[str, shapely.Geometry] | None,
    explain: Sequence[int],
) -> xr.Dataset:
    maps, layout = lesson.maps, trained.layout
    parts = [analyse_runs(trained, maps, lesson.present, control), _baselines(trained, lesson)]
    if lesson.observations:
        observed = _together(lesson.observations)
        parts.append(_observed(trained, observed, control))
        held = observed.years[observed.present[0] & np.isin(observed.years, trained.years)].tolist()
        if years := explain or [year for year in _PAPER_CASES if year in held] or held[-1:]:
            cases = observed if explain else observed.select(np.array([0]), (min(years), max(held)))
            parts.append(explained(trained, cases, years))
    elif explain:
        parts.append(explained(trained, maps.select(np.array([0]), (maps.years[0], maps.years[-1])), explain))
    seen = np.stack([trained.committee.date(run).numpy() for run in lesson.training.values])
    accurate = lesson.present & (abs(seen - maps.years) <= ACCURATE_YEARS)
    null = train_on_shuffled_years(lesson.training, NULL_NETWORKS, trained.settings, device)
    parts += [
        composites(trained, maps, accurate, Committee((null,), trained.committee.centres)),
        relevance_percentiles(trained, maps, accurate, outlines),
        faithfulness(trained, maps, lesson.split.fold_of_run),
        signal_maps(layout, maps),
    ]
    results = xr.merge([*parts, layout.cells.grid], compat="override", join="exact")
    return results.assign(
        training_year=(_EACH_MAP, seen, {"long_name": "Date from all networks, most of which saw the run"}),
        fold=("simulation", lesson.split.fold_of_run, {"long_name": "Fold that holds the run out, or -1"}),
    ).assign_attrs(train_seconds=lesson.seconds, null_networks=NULL_NETWORKS)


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
    keys = (*scores, "detection_year", "held_out", "offset_assumed")
    table = results[[prefix + key for key in keys]].reset_coords(drop=True).to_pandas()
    table.columns = list(keys)
    table["maps_out_of_range"] = results[f"{prefix}out_of_range"].values.sum(1)
    return table.rename_axis("name").reset_index().to_dict("records")


def _description(trained: Trained) -> dict[str, Any]:
    settings = trained.settings
    return {
        "recipe": settings.recipe,
        "networks": len(trained.committee),
        "folds": len(trained.committee.folds),
        "held_out_by": trained.grouping,
        "trained_years": trained.years[[0, -1]],
        "input_fields": ", ".join(field.name for field in trained.layout.fields),
        "base_period": span_text(settings.base) if settings.base else "",
        "baseline_period": span_text(baseline_period(trained)),
        "global_mean": "removed" if settings.remove_global_mean else "kept",
    }


def _baselines(trained: Trained, lesson: Lesson) -> xr.Dataset:
    split, seed = lesson.split, trained.settings.seed
    ridge = baselines.ridge_dates(
        lesson.training, split, np.array(group_names(lesson.maps.labels, split.grouping)), seed
    )
    by_mean = baselines.global_mean_dates(lesson.means, lesson.maps.years, split)
    dates, weights = baselines.paper_regression(lesson.training, split.pools[0], seed)
    variables = {
        "ridge_year": (_EACH_MAP, ridge, {"long_name": "Held-out date by ridge regression"}),
        "global_mean_year": (_EACH_MAP, by_mean, {"long_name": "Held-out date by the global mean alone"}),
        "regression_year": (("penalty", *_EACH_MAP), dates, {"long_name": "Fitted outside fold 0"}),
        "regression_coefficient": trained.layout.unstack(weights, ["penalty"], units="years per deviation"),
    }
    return xr.Dataset(variables, {"penalty": list(baselines.PAPER_PENALTIES)})


def _together(records: Sequence[Maps]) -> Maps:
    """Aligned records on one axis of years, each under a name of its own."""
    years = np.arange(min(r.years[0] for r in records), max(r.years[-1] for r in records) + 1)
    padding = [((0, 0), (r.years[0] - years[0], years[-1] - r.years[-1]), (0, 0)) for r in records]
    values = [np.pad(r.values, pad, constant_values=np.nan) for r, pad in zip(records, padding, strict=True)]
    labels = xr.concat([record.labels for record in records], "simulation")
    names = list(map(str, labels["simulation"].values))
    names = [f"{name} ({n + 1})" if names.count(name) > 1 else name for n, name in enumerate(names)]
    labels = labels.assign_coords(simulation=names)
    return replace(records[0], values=np.concatenate(values), years=years, labels=labels)


def _observed(trained: Trained, maps: Maps, control: Maps | None) -> xr.Dataset:
    """Like `analyse_runs`, on (observation, observed_time), with each network's scores (figure 5)."""
    present = maps.present
    results = analyse_runs(trained, maps, present, control).drop_vars(["model", "scenario", "member"])
    each, chance = [], []
    for values, scored in zip(maps.values, present & np.isin(maps.years, trained.years), strict=True):
        dates = trained.committee.decode(trained.committee.each(torch.from_numpy(values[scored])))
        each.append(correlation_and_slope(dates.numpy(), maps.years[scored]))
        chance.append(by_chance(maps.years[scored], trained.settings.seed))
    for row, name in enumerate(("correlation", "slope")):
        results[f"network_{name}"] = ("simulation", "network"), np.array(each)[:, row]
        results[f"shuffled_{name}"] = ("simulation", "shuffle"), np.array(chance)[:, row]
    names = {name: f"observed_{name}" for name in (*results.data_vars, "time", "year")}
    return results.rename(names | {"simulation": "observation"})
