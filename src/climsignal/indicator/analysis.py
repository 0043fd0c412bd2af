"""Every analysis of a fit, or of new runs, gathered in one dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
import torch
import xarray as xr

from climsignal.indicator.dating import date_maps
from climsignal.indicator.detection import detect
from climsignal.indicator.explaining.cases import explain_years
from climsignal.indicator.explaining.composites import ACCURATE_YEARS, composites, relevance_percentiles
from climsignal.indicator.explaining.relevance import faithfulness
from climsignal.indicator.folds import group_names
from climsignal.indicator.inputs.layout import YearlyMaps
from climsignal.indicator.networks import NetworkEnsemble
from climsignal.indicator.settings import Years, listed, span_text
from climsignal.indicator.trained import FitData, TrainedIndicator, train_on_shuffled_years
from climsignal.indicator.validation import baselines
from climsignal.indicator.validation.scores import (
    by_chance,
    correlation_and_slope,
    score_runs,
)
from climsignal.indicator.validation.signal import signal_maps
from climsignal.runtime.notices import notify

# Relevance that passes all of these networks' does so by chance once in twenty.
NULL_NETWORKS = 19
_PAPER_CASES = (1985, 1997, 2015)
_EACH_MAP = ("simulation", "time")


def analyse_runs(
    trained: TrainedIndicator,
    maps: YearlyMaps,
    present: np.ndarray,
    control: YearlyMaps | None,
    seed: int | None = None,
    since: Years | None = None,
) -> xr.Dataset:
    """Dates, scores and detection for each run."""
    dated = date_maps(trained, maps, present)
    if (outliers := dated["out_of_range"].values).any():
        names, years = np.array(maps.names)[outliers.any(1)].tolist(), maps.years[outliers.any(0)]
        notify(
            f"Some maps of {listed(names)} are unlike any in training ({outliers.sum()} in all, the first in "
            f"{years[0]}). They are flagged out_of_range, and their dates should not be trusted."
        )
    if present[:, ~np.isin(maps.years, trained.years)].any():
        notify(
            f"Years outside those trained on, {trained.years[0]}–{trained.years[-1]}, are dated but not "
            "scored: a date cannot pass the ends of that span by much."
        )
    if trained.noise and trained.is_other_model(maps).any():
        notify(
            "The indicator learned from members of one model. For other data its intervals are widened by "
            "the usual differences between CMIP models, which is an assumption."
        )
    seed = trained.settings.seed if seed is None else seed
    parts = [dated, score_runs(dated, trained.years), detect(trained, maps, present, control, seed, since)]
    return xr.merge(parts, compat="override", join="exact").assign_attrs(_description(trained))


def explained(
    trained: TrainedIndicator, maps: YearlyMaps, years: Sequence[int], target: float | None = None
) -> xr.Dataset:
    """`explain_years`, with names that can stand beside the composites."""
    cases = explain_years(trained, maps, years, target)
    return cases.rename({name: f"case_{name}" for name in cases.data_vars if "case" in cases[name].dims})


def analyse_fit(
    trained: TrainedIndicator,
    data: FitData,
    device: torch.device,
    outlines: Mapping[str, shapely.Geometry] | None,
) -> xr.Dataset:
    control, explain, since = data.control, data.explain, data.since
    maps, layout = data.maps, trained.layout
    parts = [analyse_runs(trained, maps, data.present, control, since=since), _baselines(trained, data)]
    if data.observations:
        observed = YearlyMaps.joined(data.observations)
        parts.append(_observed(trained, observed, control, since))
        held = observed.years[observed.present[0] & np.isin(observed.years, trained.years)].tolist()
        if years := explain or [year for year in _PAPER_CASES if year in held] or held[-1:]:
            cases = observed if explain else observed.select(np.array([0]), (min(years), max(held)))
            parts.append(explained(trained, cases, years))
    elif explain:
        parts.append(explained(trained, maps.select(np.array([0]), (maps.years[0], maps.years[-1])), explain))
    seen = np.stack([trained.ensemble.date(run).numpy() for run in data.training.values])
    accurate = data.present & (abs(seen - maps.years) <= ACCURATE_YEARS)
    null = train_on_shuffled_years(data.training, NULL_NETWORKS, trained.settings, device)
    parts += [
        composites(trained, maps, accurate, NetworkEnsemble((null,), trained.ensemble.centres)),
        relevance_percentiles(trained, maps, accurate, outlines),
        faithfulness(trained, maps, data.split.fold_of_run),
        signal_maps(layout, maps),
    ]
    results = xr.merge([*parts, layout.cells.grid], compat="override", join="exact")
    return results.assign(
        training_year=(_EACH_MAP, seen, {"long_name": "Date from all networks, most of which saw the run"}),
        fold=("simulation", data.split.fold_of_run, {"long_name": "Fold that holds the run out, or -1"}),
    ).assign_attrs(train_seconds=data.seconds, null_networks=NULL_NETWORKS)


def _description(trained: TrainedIndicator) -> dict[str, Any]:
    settings = trained.settings
    return {
        "recipe": settings.recipe,
        "networks": len(trained.ensemble),
        "folds": len(trained.ensemble.folds),
        "held_out_by": trained.grouping,
        "trained_years": trained.years[[0, -1]],
        "input_fields": ", ".join(field.name for field in trained.layout.fields),
        "base_period": span_text(settings.base) if settings.base else "",
        "baseline_period": span_text(trained.baseline_period),
        "global_mean": "removed" if settings.remove_global_mean else "kept",
    }


def _baselines(trained: TrainedIndicator, data: FitData) -> xr.Dataset:
    split, seed = data.split, trained.settings.seed
    ridge = baselines.ridge_dates(
        data.training, split, np.array(group_names(data.maps.labels, split.grouping)), seed
    )
    by_mean = baselines.global_mean_dates(data.means, data.maps.years, split)
    dates, weights = baselines.paper_regression(data.training, split.pools[0], seed)
    variables = {
        "ridge_year": (_EACH_MAP, ridge, {"long_name": "Held-out date by ridge regression"}),
        "global_mean_year": (_EACH_MAP, by_mean, {"long_name": "Held-out date by the global mean alone"}),
        "regression_year": (("penalty", *_EACH_MAP), dates, {"long_name": "Fitted outside fold 0"}),
        "regression_coefficient": trained.layout.unstack(weights, ["penalty"], units="years per deviation"),
    }
    return xr.Dataset(variables, {"penalty": list(baselines.PAPER_PENALTIES)})


def _observed(
    trained: TrainedIndicator, maps: YearlyMaps, control: YearlyMaps | None, since: Years | None
) -> xr.Dataset:
    """Like `analyse_runs`, on (observation, observed_time), with each network's scores (figure 5)."""
    present = maps.present
    results = analyse_runs(trained, maps, present, control, since=since).drop_vars(
        ["model", "scenario", "member"]
    )
    each, chance = [], []
    for values, scored in zip(maps.values, present & np.isin(maps.years, trained.years), strict=True):
        dates = trained.ensemble.decode(trained.ensemble.each(torch.from_numpy(values[scored])))
        each.append(correlation_and_slope(dates.numpy(), maps.years[scored]))
        chance.append(by_chance(maps.years[scored], trained.settings.seed))
    for row, name in enumerate(("correlation", "slope")):
        results[f"network_{name}"] = ("simulation", "network"), np.array(each)[:, row]
        results[f"shuffled_{name}"] = ("simulation", "shuffle"), np.array(chance)[:, row]
    names = {name: f"observed_{name}" for name in (*results.data_vars, "time", "year")}
    return results.rename(names | {"simulation": "observation"})
