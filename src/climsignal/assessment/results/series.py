"""Year by year: what the goals watch, global temperature, the injection, and what follows a stop."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from climsignal.assessment.control import Settings, at_full_strength, draw_settings
from climsignal.assessment.goals import trend_per_decade
from climsignal.assessment.members import DECADE
from climsignal.assessment.monte_carlo import Outcome, samples
from climsignal.assessment.pathways import OpenPathway
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.variables import (
    QUANTILES,
    Variables,
    by_model,
    mean_with_limits,
    model_names,
    spread,
)
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.study.intervention import METRICS, TABLE, latitude_degrees, setting_name
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import format_span
from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.runtime.notices import notify
from climsignal.stats.partition import SOURCES, partition_variance

YEARS_AFTER_STOP = 10
_RATE_YEARS = 20
# A table's injection has stopped if it ends below this share of its peak. One of fewer years is an eruption.
_STOPPED, _FEWEST_TABLED_YEARS = 0.02, 3
# Runs from files do not say how long they take to phase out.
_LONGEST_UNKNOWN_PHASE_OUT = 20
# Internal variability moves the global mean of a base period by less than this, in K.
_SAME_BASE_K = 0.2


def find(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    study, injected = plan.study, samples(outcomes, "injected")
    found = spread("series", samples(outcomes, "series"), ["goal", "year"])
    found["series_threshold"] = (
        ("goal", "side"),
        outcomes[study.reference_position].sample("series_threshold").mean(),
    )
    found |= spread(
        "aerosol", [each.map(by_depth_column(plan).__matmul__) for each in injected], ["column", "year"]
    )
    coords = {"quantile": list(QUANTILES), "column": list(AEROSOL_COLUMNS), "side": ["below", "above"]}
    if latitudes := injection_latitudes(plan):
        coords["latitude"] = latitudes
        found |= _injection(plan, [each.map(by_latitude(plan).__matmul__) for each in injected])
    if not plan.has_temperature:
        return xr.Dataset(found, coords)
    metrics, bases = samples(outcomes, "temperature"), samples(outcomes, "base_temperature")
    _notify_of_other_bases(plan, bases)
    found |= spread(
        "temperature",
        metrics,
        ["metric", "year"],
        units="K",
        long_name=f"Change from {format_span(study.base)}",
    )
    late = [
        each.map(lambda values: values[..., 0, study.steps(study.compared)].mean(axis=-1)) for each in metrics
    ]
    found |= mean_with_limits(plan, "warming", late, units="K")
    settings = [_settings(study, outcome) for outcome in outcomes]
    misses = [_control_miss(plan, *pair) for pair in zip(outcomes, settings, strict=True)]
    found["control_miss"] = (
        ("pathway", "metric", "year"),
        misses,
        {"units": "K", "long_name": "Ensemble mean minus the controller's target"},
    )
    results = xr.Dataset(found | _termination(plan, outcomes, settings), coords | {"metric": list(METRICS)})
    return results.merge(_uncertainty(plan, outcomes)) if plan.splits_uncertainty else results


def injection_latitudes(plan: StudyPlan) -> list[str]:
    names = {channel.latitude for channel in plan.channels if channel.latitude and not channel.is_pulse}
    return sorted(names, key=latitude_degrees)


def by_latitude(plan: StudyPlan) -> np.ndarray:
    """(latitude, channel): sums the injection of all actors, without their pulses."""
    latitudes = [None if channel.is_pulse else channel.latitude for channel in plan.channels]
    return np.array(
        [[name == other for other in latitudes] for name in injection_latitudes(plan)], np.float32
    )


def by_depth_column(plan: StudyPlan) -> np.ndarray:
    """(column of optical depth, channel)."""
    return np.array([[name == each.column for each in plan.channels] for name in AEROSOL_COLUMNS], np.float32)


def injection_period(study: Study, opened: OpenPathway) -> tuple[int, int]:
    """The years whose mean rate is reported: those compared, or the last 20 before a stop that cuts them."""
    start, stop, (first, last) = opened.pathway.earliest_start, opened.pathway.earliest_stop, study.compared
    for source in opened.simulations[:1]:
        if source.scenario.tabled:
            rates = np.sum(list(source.scenario.tabled.values()), axis=0).mean(axis=0)
            begins, (ends, _) = study.years[0] + int((rates > 0).argmax()), _tabled_stop(rates)
            start = begins if start is None else min(start, begins)
            stop = study.years[0] + ends if stop is None and ends else stop
    start = start or study.years[0]
    if stop is not None and stop <= last:
        first, last = stop - _RATE_YEARS, stop - 1
    return (max(first, start), last) if start <= last else (start, study.years[1])


def _tabled_stop(rates: np.ndarray) -> tuple[int, int]:
    """The step at which yearly `rates` begin their last fall to nothing, and its length. Zeros for none."""
    (active,) = np.nonzero(rates > _STOPPED * rates.max())
    if len(active) < _FEWEST_TABLED_YEARS or active[-1] == len(rates) - 1:
        return 0, 0
    first = active[-1] + 1
    while first > 1 and rates[first - 1] < rates[first - 2]:
        first -= 1
    return int(first), int(active[-1] + 1 - first)


def _injection(plan: StudyPlan, rates: list[MemberSample]) -> Variables:
    study, units = plan.study, "Tg SO2 yr-1"
    periods = [injection_period(study, opened) for opened in plan.pathways]
    totals = [each.map(lambda values: values.sum(axis=-2)) for each in rates]
    means = [
        each[study.steps(span)].map(lambda values: values.mean(axis=-1))
        for each, span in zip(rates, periods, strict=True)
    ]
    found = spread("injection", totals, ["year"], units=units)
    found |= mean_with_limits(
        plan, "injection_rate", [each.map(lambda values: values.sum(axis=-1)) for each in means], units=units
    )
    found |= mean_with_limits(
        plan,
        "injection_mass",
        [each.map(lambda values: values.sum(axis=-1)) for each in totals],
        units="Tg SO2",
    )
    found["injection_by_latitude"] = (
        ("pathway", "latitude", "year"),
        [each.mean() for each in rates],
        {"units": units},
    )
    found["injection_period"] = ("pathway", "end"), periods, {"long_name": "The years of injection_rate"}
    if model_names(plan):
        found["model_injection"] = (
            ("pathway", "year", "model"),
            by_model(plan, totals, MemberSample.mean),
            {"units": units},
        )
    return found


def _settings(study: Study, outcome: Outcome) -> Settings:
    """Of the members that are kept in full."""
    intervention, members = outcome.opened.pathway.intervention, outcome.values["injected"]["member"].values
    return draw_settings(intervention, members, study.seed) if intervention else {}


def _notify_of_other_bases(plan: StudyPlan, bases: list[MemberSample]) -> None:
    for opened, base in zip(plan.pathways, bases, strict=True):
        shared, usual = base.on_shared_models(bases[plan.study.reference_position])
        same_zero = opened.attributes["tas"].get("anomaly") == plan.reference.attributes["tas"].get("anomaly")
        if same_zero and abs(gap := shared.mean() - usual.mean()) > _SAME_BASE_K:
            notify(
                f'"{opened.name}" is already {abs(gap):.1f} K {"warmer" if gap > 0 else "cooler"} than the '
                f"reference in {format_span(plan.study.base)}, and its changes leave that out. If it has "
                "intervened by then, give its start, or choose an earlier base."
            )


def _control_miss(plan: StudyPlan, outcome: Outcome, settings: Settings) -> np.ndarray:
    """(metric, year): how far the ensemble mean misses each held metric, in the years of full control."""
    opened, metrics, injected = outcome.opened, outcome.sample("temperature"), outcome.sample("injected")
    study, misses = plan.study, np.full(metrics.values.shape[1:], np.nan)
    if (controller := opened.pathway.controller) is None:
        return misses
    errors = metrics.values.astype(float)
    errors[:, 0] -= outcome.values["target"].values
    active = np.column_stack(
        [at_full_strength(settings, year) for year in range(study.years[0], study.years[1] + 1)]
    )
    key = "most_rate" if controller.latitudes else "most_depth"
    limited = controller.channels if controller.latitudes else controller.channels[:1]
    amount = injected.values[:, [plan.channels.index(channel) for channel in limited]].sum(axis=1)
    # A year in which most members have stopped, or are still too cool to need aerosol, is no test.
    counted = (active & (amount > 0)).mean(axis=0) >= 0.5
    means = metrics.with_values(np.where(active[:, None], errors, np.nan)).mean()
    misses[np.ix_(controller.held, counted)] = means[np.ix_(controller.held, counted)]
    if (capped := amount >= 0.999 * getattr(controller, key)).any():
        notify(
            f'The controller of "{opened.name}" reached {key} = {getattr(controller, key):g} in '
            f"{capped.any(axis=1).mean():.0%} of members, and could then cool no further."
        )
    return misses


class _Stop(NamedTuple):
    """Of one actor. Each is (member,), in steps of the study's years."""

    first: np.ndarray
    phase_out: np.ndarray


def _stops(plan: StudyPlan, outcome: Outcome, settings: Settings) -> list[_Stop]:
    pathway, injected, origin = outcome.opened.pathway, outcome.values["injected"].values, plan.study.years[0]
    stops = [
        _Stop(settings[setting_name(name, "stop")] - origin, settings[setting_name(name, "phase_out_years")])
        for name, actor in (pathway.intervention.actors.items() if pathway.intervention else ())
        if actor.stop
    ]
    if pathway.stop is not None:
        return [_Stop(*np.outer([pathway.stop - origin, _LONGEST_UNKNOWN_PHASE_OUT], np.ones(len(injected))))]
    if (tabled := injected[:, [channel.actor == TABLE for channel in plan.channels]].sum(axis=1)).any():
        stop = _Stop(*np.transpose([_tabled_stop(rates) for rates in tabled]))
        stops += [stop] if stop.first.any() else []
    return stops


def _termination(plan: StudyPlan, outcomes: list[Outcome], settings: list[Settings]) -> Variables:
    """The global trend over the steepest decade after a cut, and the reference's over the same years.

    That decade starts from the last full year of injection, or as far into a phase-out as makes the mean of
    the members steepest. Each member's own steepest would be steeper by chance.
    """
    study, metrics = plan.study, samples(outcomes, "temperature")
    rates, usual_rates, first_years = [], [], []
    for outcome, sample, drawn in zip(outcomes, metrics, settings, strict=True):
        starts = [
            stop.first + (share * stop.phase_out).round()
            for stop in _stops(plan, outcome, drawn)
            for share in np.linspace(0, 1, int(stop.phase_out.max()) + 1)
        ]
        decades = [
            first.astype(int)[:, None] + np.arange(-1, YEARS_AFTER_STOP)
            for first in starts or [np.zeros(len(sample.values))]
        ]
        cuts = [(steps[:, 0] < 0) | (steps[:, -1] >= sample.values.shape[-1]) for steps in decades]
        whole = [at for at, cut in enumerate(cuts) if cut.sum() == min(map(np.sum, cuts))]
        best = max(whole, key=lambda at: np.nan_to_num(_trends(sample, decades[at], cuts[at]).mean()))
        steps, cut = decades[best], cuts[best]
        if starts and cut.any():
            notify(
                f'{cut.sum()} members of "{outcome.opened.name}" stop too near an end of the study '
                f"to have a {YEARS_AFTER_STOP}-year warming rate."
            )
        elif best == whole[-1] < len(decades) - 1 and outcome.opened.origin:
            notify(
                f'"{outcome.opened.name}" warms fastest in the study\'s last decade, and may warm faster '
                "after it. Widen years."
            )
        rates.append(_trends(sample, steps, cut))
        usual_rates.append(_trends(metrics[study.reference_position], steps, cut))
        first_years.append(np.nan if cut.all() else study.years[0] + np.median(steps[~cut, 1]).round())
    about: dict = {"units": "K/decade", "years": YEARS_AFTER_STOP}
    found = spread("rate_after_stop", rates, **about) | spread(
        "reference_rate_after_stop", usual_rates, **about
    )
    found["decade_after_stop"] = "pathway", first_years, {"long_name": "Its first year, in the middle member"}
    return found | mean_with_limits(plan, "mean_rate_after_stop", rates, **about)


def _trends(metrics: MemberSample, steps: np.ndarray, cut: np.ndarray) -> MemberSample:
    """Each member's global trend over the `steps` of one stop, taken in turn."""
    turns = np.arange(len(metrics.values)) % len(steps)
    steps = steps.clip(0, metrics.values.shape[-1] - 1)
    trends = trend_per_decade(np.take_along_axis(metrics.values[:, 0], steps[turns], axis=1))
    errors = trend_per_decade(metrics.errors[:, :, 0][..., np.median(steps, axis=0).astype(int)])
    return replace(metrics, values=np.where(cut[turns], np.nan, trends), errors=errors)


def _uncertainty(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    """The spread of warming, split among pathways, climate models and internal variability."""
    years = plan.study.years[1] + 1 - plan.study.years[0]
    decades = (np.tri(years) - np.tri(years, k=-DECADE)).T / DECADE
    decades[:, : DECADE - 1] = np.nan
    series = [
        each.map(lambda values: values[..., 0, :] @ decades) for each in samples(outcomes, "temperature")
    ]
    about = {
        "units": "K2",
        "variable": "tas",
        "base": "{}:{}".format(*plan.study.base),
        "climate_models": len(plan.reference.model_weights),
        "scenarios": ", ".join(opened.name for opened in plan.pathways),
    }
    fields = {
        "spread_variance": (("source", "year"), _partition(series), about),
        "spread_variance_map": plan.cells.unstack(_partition(samples(outcomes, "last_decade")), ["source"]),
    }
    return xr.Dataset(fields, {"source": list(SOURCES)})


def _partition(samples: list[MemberSample]) -> np.ndarray:
    internal = [
        each.with_values((each.values - each.model_means[each.models]) ** 2).model_means
        * each.counts
        / (each.counts - 1).clip(min=1)
        for each in samples
    ]
    weights = np.array(list(samples[0].model_weights.values()))
    return partition_variance(
        np.array([each.model_means for each in samples]), np.mean(internal, axis=0), weights
    )
