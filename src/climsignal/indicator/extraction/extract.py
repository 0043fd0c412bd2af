"""Estimate the forced response in each of some records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.reading import RunsLike
from climsignal.data.variables import canonical_name
from climsignal.indicator.extraction import scores
from climsignal.indicator.extraction.ensembles import TrainingExperiment, experiments
from climsignal.indicator.extraction.estimates import estimates, labelled
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.inputs.runs import (
    RegionsLike,
    as_outlines,
    as_records,
    as_runs,
    has_human_forcing,
    is_natural_only,
    is_unforced,
)
from climsignal.indicator.inputs.selection import read_named
from climsignal.indicator.settings import Years, checked_span, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_FORCESMIP_START, _LEAST_TREND_YEARS, _USUAL_TREND_YEARS = 1980, 10, 20


def extract(
    runs: RunsLike,
    observations: RunsLike,
    *,
    variables: str | Sequence[str] = (),
    season: str | None = None,
    scenario: str | None = None,
    natural: RunsLike | None = None,
    years: Years | None = None,
    trend: Years | None = None,
    regions: RegionsLike | None = None,
) -> xr.Dataset:
    """Separate the forced response from internal variability in each record, year by year.

    Parameters
    ----------
    runs
        Two or more climate model runs with all forcings, monthly or annual, as paths or xarray objects.
        Runs whose scenario is natural forcing alone, such as `hist-nat`, are taken as `natural`. Scores take
        three runs. A record's own model, or a lone model's member, is left out of its training.
    observations
        The records, or a list of them. Each simulation is treated alone, on the cells of `runs`, with which
        it must share 20 years.
    variables
        The one variable to use. Needed if `runs` holds several.
    season
        Such as `"JJA"`, in place of the annual mean.
    scenario
        The scenario of `runs` to learn from. By default the record's own, or the one with most runs. It is
        needed if there are several and the record passes 2030, or to learn from runs that lack some
        forcings, such as `hist-GHG`.
    natural
        Runs with natural forcing alone. They add attribution by optimal fingerprinting.
    years
        The first and last year to use. By default, all that a record shares with the runs.
    trend
        The first and last year of the trends. By default, from 1980 to the end.
    regions
        Outlines, or a GeoJSON file of them, which bring gridded records to runs that are regional means.
        Countries need none.

    Returns
    -------
    xarray.Dataset
        `forced_NAME(simulation, time, <space>)`, measured from the same zero as the record, with its
        90 % interval in `forced_NAME_lower` and `_upper`; `raw_trend`, `forced_trend` and `internal_trend`
        for each decade; the same of the area mean, as `mean_...`; and the skill on held-out runs,
        along `estimator`. `measured_as` names that zero, and `scored_against` says whether members or
        smoothed runs were the truth. Natural-only runs add `scaling_factor`, `attributed_trend`,
        `residual_p_value`, and `attributed(simulation, agent, time)` in the variable's units, as `attribute`
        gives it, from 1850–1900 or else from the first 20 years. The scores are `trend_rmse` and
        `annual_rmse`, each with `_over_raw`, `normalised_rmse`, `pattern_correlation` and `amplitude_ratio`.
    """
    names = [variables] if isinstance(variables, str) else list(variables)
    runs = as_runs(runs, names)
    layout = FeatureLayout.of(runs, list(map(canonical_name, names)), [season.upper()] if season else [])
    if len(layout.fields) > 1:
        raise InputError("The forced response is extracted for one variable at a time. Give one --var.")
    names = [layout.fields[0].variable]
    given, natural = as_records(observations, names), None if natural is None else as_runs(natural, names)
    if not given:
        raise InputError("There is no record to extract the forced response from. Give one with --obs.")
    years, trend = checked_span(years, "--years"), checked_span(trend, "--trend")
    facts = Facts.joined(Facts.of(data) for data in (runs, *given, natural) if data is not None)
    Facts.of(runs).announce("The training runs")
    Facts.joined(map(Facts.of, given)).announce("The records")
    layout = replace(layout, used=np.ones_like(layout.used)).with_outlines(as_outlines(regions))
    each = [read_named(layout, data, years) for data in given]
    records = YearlyMaps.joined(each)
    forced, unforced = _by_forcing(layout, runs, natural, (records.years[0], records.years[-1]))
    zeros = [maps.facts[0] for maps in each for _ in maps.names]
    _require_same_mean(zeros, forced, unforced)
    planned = list(experiments(layout, forced, unforced, records, scenario))
    period = _trend_period(planned, trend)
    first, last = min(e.forced.years[0] for e in planned), max(e.forced.years[-1] for e in planned)
    records = records.select(np.arange(len(zeros)), (first, last))

    found: dict[int, dict[str, Any]] = {}
    validation: list[tuple[list[scores.HeldOutErrors], str]] = []
    for experiment in planned:
        weights = scores.trend_weights(experiment.forced.years, period)
        held_out, truth = scores.cross_validate(experiment, weights)
        validation = validation or [(held_out, truth)]
        found |= estimates(experiment, records, weights, period, scores.calibration(held_out))
    results = labelled(layout, records, [found[row] for row in range(len(zeros))], zeros)
    ((held_out, truth),), sizes = validation, planned[0].forced.sizes
    if not held_out:
        notify("There are too few runs to hold any out, so skill is not measured. Give three runs or more.")
    if len(sizes) == 1:
        notify("The runs are of one model, so the intervals assume how far its pattern is from the record's.")
    about = {
        "variable": layout.fields[0].name,
        "season": layout.fields[0].season,
        "trend_period": span_text(period),
        "training_scenario": planned[0].scenario,
        "training_runs": int(sizes.sum()),
        "training_models": len(sizes),
        "scored_against": truth,
        "scored_for": records.names[planned[0].records[0]],
    }
    parts = [results, *([scores.score_table(held_out)] if held_out else [])]
    return xr.merge(parts).assign_attrs(about | facts.attributes())


def _by_forcing(
    layout: FeatureLayout, runs: xr.Dataset, natural: xr.Dataset | None, span: Years
) -> tuple[YearlyMaps, YearlyMaps | None]:
    """The runs with all forcings, and those with natural forcing alone."""
    maps = read_named(layout, runs, span)
    alone = _labelled_natural(maps)
    if alone.all():
        if natural is not None:
            raise InputError(
                "The runs are labelled as natural forcing alone. Give runs with all forcings first, and "
                "these as --natural."
            )
        return maps, None
    forced = maps.select(np.flatnonzero(~alone)) if alone.any() else maps
    parts = [maps.select(np.flatnonzero(alone))] if alone.any() else []
    if natural is not None:
        # One file may hold both kinds of run, and be given for both.
        given = read_named(layout, natural, span)
        named = _labelled_natural(given)
        new = np.flatnonzero((named | ~named.any()) & ~_are_among(given, maps))
        parts += [given.select(new)] if len(new) else []
        if not parts:
            raise InputError("The --natural runs are the forced runs. Give runs with natural forcing alone.")
        for label in set(given.labels["scenario"].values[new].tolist()):
            if has_human_forcing(label) or is_unforced(label):
                raise InputError(
                    f"The --natural runs are labelled {label}. Give runs with natural forcing alone, such as "
                    "hist-nat."
                )
    return forced, YearlyMaps.joined(parts) if parts else None


def _labelled_natural(maps: YearlyMaps) -> np.ndarray:
    return np.array([is_natural_only(name) for name in maps.labels["scenario"].values])


def _are_among(maps: YearlyMaps, others: YearlyMaps) -> np.ndarray:
    """For each run, whether one of `others` has the same values."""
    known = {hash(run.tobytes()) for run in others.values}
    return np.array([hash(run.tobytes()) in known for run in maps.values])


def _require_same_mean(records: list[VariableFacts], *runs: YearlyMaps | None) -> None:
    every = [*records, *(maps.facts[0] for maps in runs if maps)]
    if len({facts.global_mean_removed for facts in every}) > 1:
        raise InputError(
            "The global mean was removed from some of the runs and records, and not from others. "
            "Prepare them all alike."
        )


def _trend_period(planned: list[TrainingExperiment], asked: Years | None) -> Years:
    """One for all records, so that they can be compared."""
    first, last = max(e.forced.years[0] for e in planned), min(e.forced.years[-1] for e in planned)
    if last - first + 1 < _LEAST_TREND_YEARS:
        raise InputError("The records share too few years for a common trend. Give them one at a time.")
    if asked is None:
        return int(_FORCESMIP_START if first < _FORCESMIP_START <= last - _USUAL_TREND_YEARS else first), int(
            last
        )
    if asked[0] < first or asked[1] > last or asked[1] - asked[0] + 1 < _LEAST_TREND_YEARS:
        raise InputError(
            f"--trend {span_text(asked)} must be {_LEAST_TREND_YEARS} years or more within "
            f"{span_text((first, last))}, which the records and the runs share."
        )
    return asked
