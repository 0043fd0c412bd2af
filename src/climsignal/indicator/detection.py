"""The year from which a record's dates stay later than internal variability allows."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr

from climsignal.indicator.folds import NEVER_HELD_OUT
from climsignal.indicator.inputs.alignment import REFERENCE_YEARS, covers
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.series import detrended
from climsignal.indicator.settings import IndicatorSettings, Years, listed, span_text
from climsignal.indicator.trained import TrainedIndicator
from climsignal.indicator.validation import unforced
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_EACH_MAP = ("simulation", "time")
_LEAST_REFERENCE_YEARS, _LEAST_YEARS_AFTER = 10, 5
_LEAST_CONTROL_AREA = 0.9


def detect(
    trained: TrainedIndicator,
    maps: YearlyMaps,
    present: np.ndarray,
    control: YearlyMaps | None,
    seed: int,
    since: Years | None = None,
) -> xr.Dataset:
    """Each run's `detection_year` and `detection_reference`, with `date_shift` and its threshold.

    The test is one-sided, at 5 %, and is made on the last year. The detection year is the first after the
    reference period from which the shift stays above its threshold.
    """
    shifts, thresholds = np.full((2, *present.shape), np.nan, np.float32)
    found, references = np.full(len(present), np.nan), [""] * len(present)
    noises, source = _null(trained, control, int(present.sum(1).max()))
    check_since(since, trained.climate.span)
    periods = _reference_periods(trained, [maps.years[held] for held in present], since)
    known: dict[tuple[Years, bytes], np.ndarray] = {}
    short, learned = [], []
    for run, (has, fold, period) in enumerate(zip(present, trained.folds_of(maps), periods, strict=True)):
        # Networks remember a training run's variability, so its dates advance without forcing.
        if fold == NEVER_HELD_OUT:
            learned.append(maps.names[run])
            continue
        if not noises or period is None:
            short.append(maps.names[run])
            continue
        held = has & (maps.years >= period[0])
        years, values, key = maps.years[held], maps.values[run, held], (period, held.tobytes())
        in_reference = years <= period[1]
        climate = torch.from_numpy(trained.climate.over(years[in_reference]))
        if key not in known:
            known[key] = unforced.null_threshold(noises, climate, years, in_reference, seed)
        values += climate.numpy() - values[in_reference].mean(0, dtype=float)
        networks = trained.networks_without(fold)
        dates = networks.date(torch.from_numpy(values)).numpy()
        # Early dates can drag down the reference's mean. A map no later than its mean map has not left it.
        floor = networks.date(climate[None]).item() - dates[in_reference].mean()
        shift, threshold = unforced.trailing_shift(dates, years, in_reference), np.maximum(known[key], floor)
        shifts[run, held], thresholds[run, held] = shift, threshold
        found[run], references[run] = unforced.emergence(shift, threshold, years), span_text(period)
    if noises and learned:
        notify(f"Detection is not tested for {listed(learned)}: no networks held that group of runs out.")
    if noises and short:
        wanted = f"the reference period {span_text(since)}" if since else "a reference period"
        notify(f"Detection is not tested for {listed(short)}: too few years to hold {wanted} and follow it.")
    year = "Year after the reference period from which dates stay later than without forcing (one-sided, 5 %)"
    variables = {
        "date_shift": (_EACH_MAP, shifts, {"long_name": "Ten-year mean date less the reference's (years)"}),
        "date_shift_threshold": (_EACH_MAP, thresholds, {"long_name": "95th percentile without forcing"}),
        "detection_year": ("simulation", found, {"long_name": year, "null": source}),
        "detection_reference": ("simulation", references, {"long_name": "Reference period of the detection"}),
    }
    return xr.Dataset(variables, maps.coords)


def check_since(since: Years | None, known: Years) -> None:
    if since and not (known[0] <= since[0] and since[0] + _LEAST_REFERENCE_YEARS - 1 <= since[1] <= known[1]):
        raise InputError(
            f"--since must be {_LEAST_REFERENCE_YEARS} years or more within the training runs' "
            f"{span_text(known)}, and is {span_text(since)}."
        )


def _reference_periods(
    trained: TrainedIndicator, records: list[np.ndarray], since: Years | None
) -> list[Years | None]:
    """For records with these years: one period for all that can be tested, or failing that each one's own.

    That is the base period, or else the first 20 years that they share.
    """
    first, last = trained.climate.span

    def common(some: list[np.ndarray]) -> Years | None:
        if not all(map(len, some)):
            return None
        start = int(max([first, *(years[0] for years in some)]))
        for period in [since] if since else [trained.settings.base, (start, start + REFERENCE_YEARS - 1)]:
            if period and period[1] <= last and all(_can_test(years, period) for years in some):
                return period
        return None

    each = [common([years]) for years in records]
    shared = common([years for years, period in zip(records, each, strict=True) if period])
    return [period and (shared or period) for period in each]


def _can_test(years: np.ndarray, period: Years) -> bool:
    return covers(years, period) and (years > period[1]).sum() >= _LEAST_YEARS_AFTER


def check_control(control: YearlyMaps, layout: FeatureLayout, settings: IndicatorSettings) -> None:
    """Refuse a control that could not serve as the null."""
    if any(facts.global_mean_removed for facts in control.facts) and not settings.remove_global_mean:
        raise InputError("The global mean was removed from the control. Give its whole fields.")
    for values, held in zip(control.values, control.present, strict=True):
        if layout.area_share[np.isfinite(values[held]).all(0)].sum() < _LEAST_CONTROL_AREA:
            raise InputError("The control lacks over a tenth of the indicator's area. Give one that has it.")


def _null(
    trained: TrainedIndicator, control: YearlyMaps | None, record_years: int
) -> tuple[Sequence[unforced.UnforcedSample], str]:
    if control is not None:
        present, needed = control.present, max(unforced.LEAST_CONTROL_YEARS, record_years)
        usable = np.flatnonzero(present.sum(1) >= 3 * unforced.WINDOW_YEARS)
        if present[usable].sum() >= needed:
            return [_control_sample(trained, control.values[r, present[r]]) for r in usable], "control run"
        notify(
            f"The control has {present.sum()} years, and the null for a record of {record_years} needs "
            f"{needed}. The training runs' own variability serves instead."
        )
    if not trained.noise:
        notify("With one training run and no long --control there is no null, so detection is not tested.")
    return trained.noises, "training runs"


def _control_sample(trained: TrainedIndicator, values: np.ndarray) -> unforced.UnforcedSample:
    """The control without its mean and its drift."""
    whole, anomalies = np.isfinite(values).all(0), np.zeros_like(values)
    anomalies[:, whole] = detrended(values[:, whole])
    if trained.settings.remove_global_mean:
        anomalies = trained.layout.without_means(anomalies)
    return unforced.unforced_sample(trained.ensemble, torch.from_numpy(anomalies))
