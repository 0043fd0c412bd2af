"""Dates, intervals, flags and detection for aligned maps, as labelled arrays."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from scipy.signal import detrend

from climsignal.indicator.checks import detection
from climsignal.indicator.checks.intervals import interval, open_ends
from climsignal.indicator.folds import NEVER_HELD_OUT
from climsignal.indicator.inputs.alignment import listed
from climsignal.indicator.inputs.climate import unfamiliar
from climsignal.indicator.inputs.layout import Maps
from climsignal.indicator.trained import Trained
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_EACH_MAP = ("simulation", "time")


def date_maps(trained: Trained, maps: Maps, present: np.ndarray) -> xr.Dataset:
    """Each run is dated by networks that never saw its model, where there are any."""
    centres, folds = trained.committee.centres, trained.folds_of(maps)
    dates = np.full((3, *present.shape), np.nan, np.float32)
    probabilities = np.full((*present.shape, len(centres)), np.nan, np.float32)
    strange = np.zeros(present.shape, bool)
    for fold in set(folds):
        rows = present & np.array([each == fold for each in folds])[:, None]
        if not rows.any():
            continue
        judges, values = trained.judges(fold), torch.from_numpy(maps.values[rows])
        mean = judges.each(values).mean(0)
        date, bands = judges.decode(mean).numpy(), trained.bands[-1 if fold is None else fold]
        probabilities[rows], dates[:, rows] = mean.numpy(), [date, *interval(date, bands, trained.years)]
        means = None if trained.settings.remove_global_mean else trained.layout.means(values.numpy())
        strange[rows] = unfamiliar(trained.climate, values, means)
    earlier, later = open_ends(dates[0], dates[1], dates[2], trained.years)
    variables = {
        "predicted_year": (
            _EACH_MAP,
            dates[0],
            {"long_name": f"Date of the map, as a year in {trained.scenario}"},
        ),
        "earliest_year": (_EACH_MAP, dates[1], {"long_name": "Start of the date's 90 % interval"}),
        "latest_year": (_EACH_MAP, dates[2], {"long_name": "End of the date's 90 % interval"}),
        "out_of_range": (_EACH_MAP, strange, {"long_name": "The map is unlike any in training"}),
        "may_be_earlier": (_EACH_MAP, earlier, {"long_name": "The map may lie before the years trained on"}),
        "may_be_later": (_EACH_MAP, later, {"long_name": "The map may lie after the years trained on"}),
        "offset_assumed": maps.labels["offset_assumed"].variable,
        "probability": ((*_EACH_MAP, "decade"), probabilities, {"long_name": "Class probability"}),
        "held_out": (
            "simulation",
            np.array([fold != NEVER_HELD_OUT for fold in folds]),
            {"long_name": "Dated by networks that never learned from this run or its group"},
        ),
    }
    attributes = {"training_scenario": trained.settings.scenario or "", "dated_in": trained.scenario}
    attributes |= {"synthetic": "yes"} if trained.synthetic else {}
    return xr.Dataset(variables, maps.coords | {"decade": centres.numpy()}, attributes)


def detect(trained: Trained, maps: Maps, present: np.ndarray, control: Maps | None, seed: int) -> xr.Dataset:
    """For each run, `detection_year`, with the `date_shift` and the `date_shift_threshold` behind it."""
    shifts, thresholds = np.full((2, *present.shape), np.nan, np.float32)
    found = np.full(len(present), np.nan)
    noises, source = _null(trained, control, int(present.sum(1).max()))
    known: dict[bytes, np.ndarray] = {}
    short, learned = [], []
    for run, (held, fold, name) in enumerate(zip(present, trained.folds_of(maps), maps.names, strict=True)):
        years, anchored = maps.years[held], _anchored(trained, maps.years[held])
        # Networks remember a training run's weather, so its dates advance even without forcing.
        if fold == NEVER_HELD_OUT:
            learned.append(name)
            continue
        if not noises or anchored is None or anchored[-detection.WINDOW_YEARS // 2 :].any():
            short.append(name)
            continue
        climate = trained.climate.over(years[anchored])
        if held.tobytes() not in known:
            known[held.tobytes()] = detection.null_threshold(
                noises, torch.from_numpy(climate), years, anchored, seed
            )
        values = maps.values[run, held]
        values += climate - values[anchored].mean(0, dtype=float)
        judges = trained.judges(fold)
        dates = judges.date(torch.from_numpy(values)).numpy()
        # Early dates can drag down the anchor's mean date. A map no later than its mean map has not left it.
        floor = judges.date(torch.from_numpy(climate[None])).item() - dates[anchored].mean()
        shift, threshold = detection.trailing_shift(dates, anchored), np.maximum(known[held.tobytes()], floor)
        shifts[run, held], thresholds[run, held] = shift, threshold
        found[run] = detection.emergence(shift, threshold, years)
    if noises and learned:
        notify(f"Detection is not tested for {listed(learned)}: no networks held that group of runs out.")
    if noises and short:
        notify(f"Detection is not tested for {listed(short)}: too few years follow the base period.")
    variables = {
        "date_shift": (_EACH_MAP, shifts, {"long_name": "Ten-year mean date less the base period's (years)"}),
        "date_shift_threshold": (_EACH_MAP, thresholds, {"long_name": "95th percentile without forcing"}),
        "detection_year": (
            "simulation",
            found,
            {"long_name": "Year from which the run stays outside unforced variability", "null": source},
        ),
    }
    return xr.Dataset(variables, maps.coords)


def _anchored(trained: Trained, years: np.ndarray) -> np.ndarray | None:
    try:
        first, last = trained.aligner.anchor(years, "")
    except InputError:
        return None
    return (first <= years) & (years <= last)


def _null(trained: Trained, control: Maps | None, record_years: int) -> tuple[Sequence[detection.Noise], str]:
    if control is not None:
        present, needed = control.present, max(detection.LEAST_CONTROL_YEARS, record_years)
        usable = np.flatnonzero(present.sum(1) >= 3 * detection.WINDOW_YEARS)
        if present[usable].sum() >= needed:
            return [
                _control_noise(trained, control.values[run, present[run]]) for run in usable
            ], "control run"
        notify(
            f"The control has {present.sum()} years, and the null for a record of {record_years} needs "
            f"{needed}. The training runs' own variability serves instead."
        )
    if not trained.noise:
        notify("With one training run and no long --control there is no null, so detection is not tested.")
    return trained.noises, "training runs"


def _control_noise(trained: Trained, values: np.ndarray) -> detection.Noise:
    """The control without its mean and its drift."""
    whole = np.isfinite(values).all(0)
    if trained.layout.area_share[whole].sum() < 0.9:
        raise InputError("The control lacks over a tenth of the indicator's area. Give one that covers it.")
    departures = np.zeros_like(values)
    departures[:, whole] = detrend(values[:, whole].astype(float), axis=0)
    if trained.settings.remove_global_mean:
        departures = trained.layout.without_means(departures)
    return detection.as_noise(trained.committee, torch.from_numpy(departures))
