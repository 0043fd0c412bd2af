"""How much each input matters: the error when the emulator has to do without it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
import xarray as xr

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.runs import Run
from climsignal.emulator.scoring.forecasts import masked, one_step, stacked
from climsignal.emulator.scoring.trials import Trial
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

PAST_STATE = "previous months"
_SAMPLED_YEARS = 8
_OVERFLOW = "The network overflows when its input {!r} is spoiled, so that importance is blank."


@runtime_checkable
class Shuffling(Protocol):
    """An engine with inputs of its own, such as latitude."""

    shuffled_inputs: tuple[str, ...]

    def shuffle(self, state: object, name: str, rng: np.random.Generator) -> None: ...


@dataclass(frozen=True)
class _Sample:
    """One year of one run. `fields` is (2, step, variable, cell): the year before, and the year itself."""

    run: Run
    year: int
    fields: np.ndarray


def input_importance(emulator: Emulator, trial: Trial, seed: int) -> xr.Dataset:
    """MAE(input, variable) with each input spoiled in turn, and with none, over a sample of years.

    A forcing column is held at its value before the run, and scored running freely. Past months come from
    another year, an engine's own inputs are shuffled, and both are scored one step ahead.
    """
    candidates = sorted(((y, r) for r in trial.data.runs for y in r.years[1:]), key=lambda pair: pair[0])
    if len(candidates) < 2:
        return xr.Dataset()
    rng = np.random.default_rng(seed)
    places = np.unique(np.linspace(0, len(candidates) - 1, _SAMPLED_YEARS).round().astype(int))
    chosen = [candidates[place] for place in rng.permutation(places)]
    samples = (_Sample(run, year, trial.read(run, year - 1, year)) for year, run in [chosen[-1], *chosen])
    other, errors = next(samples), []
    for sample in track(samples, f"Inputs of {trial.scenario}", len(chosen)):
        errors.append({name: pair for name, *pair in _errors(emulator, trial, sample, other, rng)})
        other = sample
    means = np.mean([list(found.values()) for found in errors], axis=0)
    dims = ("input", "variable")
    return xr.Dataset(
        {"mae_without_input": (dims, means[:, 0]), "mae_with_input": (dims, means[:, 1])},
        {"input": list(errors[0])},
    )


def _errors(
    emulator: Emulator, trial: Trial, sample: _Sample, other: _Sample, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    layout, run, engine = trial.layout, sample.run, emulator.model.variability
    start = partial(emulator.start, scenario=run.scenario, first_year=sample.year)

    def error(forecast: np.ndarray) -> np.ndarray:
        return layout.area_mean(np.abs(forecast - sample.fields[1]).mean(0))

    def ahead(fields: np.ndarray, spoil: Callable[[object], None] | None = None) -> np.ndarray:
        state = start(run.schedule, initial=masked(fields[0], layout))
        if spoil:
            spoil(state)
        return error(one_step(emulator, state, fields[1], layout))

    def freely(inputs: np.ndarray) -> np.ndarray:
        return error(stacked(emulator.step_expected(start(replace(run.schedule, inputs=inputs))), layout)[0])

    def or_blank(score: Callable[[], np.ndarray], reason: str) -> np.ndarray:
        try:
            return score()
        except InputError:
            notify(reason)
            return np.full(len(layout.variables), np.nan)

    if emulator.settings.driver != "time":
        schedule, intact = run.schedule, freely(run.schedule.inputs)
        before = max(trial.years[0] - 1, schedule.first_year)
        for index, column in enumerate(schedule.columns):
            held = schedule.inputs.copy()
            held[..., index] = schedule.held(before, schedule.last_year).inputs[..., index]
            refusal = f"{column} has no importance of its own: it moved with other inputs in training."
            unchanged = (held == schedule.inputs).all()
            yield column, intact if unchanged else or_blank(partial(freely, held), refusal), intact
    intact = ahead(sample.fields)
    if isinstance(engine, Shuffling):
        for name in engine.shuffled_inputs:
            shuffled = partial(ahead, sample.fields, partial(engine.shuffle, name=name, rng=rng))
            yield name, or_blank(shuffled, _OVERFLOW.format(name)), intact
    yield PAST_STATE, or_blank(partial(ahead, other.fields), _OVERFLOW.format(PAST_STATE)), intact
