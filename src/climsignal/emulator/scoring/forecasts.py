"""What an emulator and the baselines predict for a year of real runs, and how much each input matters."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
import xarray as xr

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.layout import Layout
from climsignal.emulator.runs import Run
from climsignal.emulator.scoring.trials import RealYear, Trial
from climsignal.emulator.state import State
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track


@dataclass(frozen=True)
class Forecast:
    """Arrays are (member or run, step, variable, cell), and zero where masked."""

    members: np.ndarray
    """Drawn from forcing alone."""
    free: np.ndarray
    """For each real run, the best guess from forcing alone."""
    one_step: np.ndarray
    """For each real run, the best guess given its months before."""
    ablated: dict[str, np.ndarray]
    """The same from some parts of the emulator alone."""
    extrapolated: bool


class Forecaster:
    """Steps an emulator beside a trial's runs. Call it with each of their years in order."""

    def __init__(self, emulator: Emulator, trial: Trial, members: int, seed: int) -> None:
        self._emulator, self._trial, self._members, self._seed = emulator, trial, members, seed
        self._free: tuple[State, State] | None = None
        variability = emulator.model.variability
        ablations = variability.ablations if isinstance(variability, Spoilable) else ()
        self._following: dict[str, dict[Run, State]] = {name: {} for name in ("", *ablations)}

    def __call__(self, real: RealYear) -> Forecast:
        emulator, trial = self._emulator, self._trial
        if self._free is None or self._free[0].year != real.year:
            counts = (self._members, len(trial.schedule.inputs))
            drawing, expecting = (
                emulator.start(trial.schedule, trial.scenario, real.year, range(n), self._seed)
                for n in counts
            )
            self._free = drawing, expecting
        drawing, expecting = self._free
        members = stacked(emulator.step(drawing), trial.layout)
        expected = stacked(emulator.step_expected(expecting), trial.layout)
        free = expected[[trial.labels.index(label) % len(expected) for label in real.labels]]
        ablated = {name: self._one_step(real, name) for name in self._following if name}
        return Forecast(
            members, free, self._one_step(real, ""), ablated, bool(expecting.extrapolated[-1].any())
        )

    def _one_step(self, real: RealYear, ablation: str) -> np.ndarray:
        emulator, known = self._emulator, self._following[ablation]

        def start(run: Run) -> State:
            state = emulator.start(run.schedule, run.scenario, real.year, seed=self._seed)
            return spoiled(emulator, state, ablation, np.random.default_rng(self._seed))

        states = self._following[ablation] = {run: known.get(run) or start(run) for run in real.runs}
        steps = zip(states.values(), real.fields, strict=True)
        return np.stack([one_step(emulator, state, truth, self._trial.layout) for state, truth in steps])


@runtime_checkable
class Spoilable(Protocol):
    """A variability whose one-step forecast can be made to do without an input, or without a part."""

    shuffled_inputs: tuple[str, ...]
    ablations: tuple[str, ...]

    def spoil(self, state: State, name: str, generator: np.random.Generator) -> None: ...


def spoiled(emulator: Emulator, state: State, name: str, generator: np.random.Generator) -> State:
    if name and isinstance(variability := emulator.model.variability, Spoilable):
        variability.spoil(state, name, generator)
    return state


def one_step(emulator: Emulator, state: State, truth: np.ndarray, layout: Layout) -> np.ndarray:
    return stacked(emulator.step_one_ahead(state, masked(truth, layout)), layout)


def stacked(fields: Mapping[str, np.ndarray], layout: Layout) -> np.ndarray:
    """An emulator's output as (..., variable, cell), zero where masked."""
    values = np.stack([fields[name] for name in layout.variables], axis=-2)
    np.copyto(values, 0, where=~layout.valid)
    return values


def masked(fields: np.ndarray, layout: Layout) -> np.ndarray:
    """(..., variable, cell) in float32, NaN where masked."""
    return np.where(layout.valid, fields, np.nan).astype(np.float32, copy=False)


class Baselines:
    """Climatology and persistence. A year's climatology is the mean of the trial's other years."""

    def __init__(self, trial: Trial) -> None:
        self._bounds, self._count = trial.layout.bounds[..., None], sum(trial.counts.values())
        self._total = np.zeros((trial.layout.steps_per_year, *trial.layout.valid.shape))
        self._decembers: dict[Run, np.ndarray] = {}
        magnitude = np.zeros(trial.layout.valid.shape)
        for real in track(trial.stream(), f"Climatology of {trial.scenario}", len(trial.years)):
            for fields in real.fields:
                self._total += fields
                magnitude += np.abs(fields).mean(0)
        self.magnitude = trial.layout.area_mean(magnitude / self._count)
        """(variable,) mean absolute value."""

    def __call__(self, real: RealYear) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each run's climatology and persistence, (step, variable, cell). Call it with each year in order."""
        before, self._decembers = (
            self._decembers,
            dict(zip(real.runs, real.fields[:, -1].copy(), strict=True)),
        )
        for run, truth in zip(real.runs, real.fields, strict=True) if self._count > 1 else ():
            climatology = ((self._total - truth) / (self._count - 1)).astype(np.float32)
            previous = np.concatenate([before.get(run, climatology[-1])[None], truth[:-1]])
            yield climatology, np.clip(climatology + previous - np.roll(climatology, 1, 0), *self._bounds)


PAST_STATE = "previous months"
_SAMPLED_YEARS = 8
_OVERFLOW = "The network overflows when its input {!r} is spoiled, so that importance is blank."


@dataclass(frozen=True)
class _Sample:
    """One year of one run. `fields` is (2, step, variable, cell): the year before, and the year itself."""

    run: Run
    year: int
    fields: np.ndarray


def input_importance(emulator: Emulator, trial: Trial, seed: int) -> xr.Dataset:
    """MAE(input, variable) with each input spoiled in turn, and with none, over a sample of years.

    A forcing column is held at its value before the run, and scored running freely. Past months come from
    another year, a network's other inputs are shuffled, and both are scored one step ahead.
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
    layout, run, variability = trial.layout, sample.run, emulator.model.variability
    start = partial(emulator.start, scenario=run.scenario, first_year=sample.year)

    def error(forecast: np.ndarray) -> np.ndarray:
        return layout.area_mean(np.abs(forecast - sample.fields[1]).mean(0))

    def ahead(fields: np.ndarray, shuffled: str = "") -> np.ndarray:
        state = spoiled(emulator, start(run.schedule, initial=masked(fields[0], layout)), shuffled, rng)
        return error(one_step(emulator, state, fields[1], layout))

    def freely(inputs: np.ndarray) -> np.ndarray:
        return error(stacked(emulator.step_expected(start(replace(run.schedule, inputs=inputs))), layout)[0])

    def or_blank(score: Callable[[], np.ndarray], reason: str) -> np.ndarray:
        try:
            return score()
        except InputError:
            notify(reason)
            return np.full(len(layout.variables), np.nan)

    schedule, intact = run.schedule, freely(run.schedule.inputs)
    before = max(trial.years[0] - 1, schedule.first_year)
    for index, column in enumerate(schedule.columns):
        held = schedule.inputs.copy()
        held[..., index] = schedule.held(before, schedule.last_year).inputs[..., index]
        refusal = f"{column} has no importance of its own: it moved with other inputs in training."
        unchanged = (held == schedule.inputs).all()
        yield column, intact if unchanged else or_blank(partial(freely, held), refusal), intact
    intact = ahead(sample.fields)
    for name in variability.shuffled_inputs if isinstance(variability, Spoilable) else ():
        yield name, or_blank(partial(ahead, sample.fields, name), _OVERFLOW.format(name)), intact
    yield PAST_STATE, or_blank(partial(ahead, other.fields), _OVERFLOW.format(PAST_STATE)), intact
