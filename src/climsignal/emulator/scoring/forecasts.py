"""What an emulator and the simple baselines predict for a year of real runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.layout import Layout
from climsignal.emulator.runs import Run
from climsignal.emulator.scoring.trials import RealYear, Trial
from climsignal.emulator.state import State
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
    extrapolated: bool


class Forecaster:
    """Steps an emulator beside a trial's runs. Call it with each of their years in order."""

    def __init__(self, emulator: Emulator, trial: Trial, members: int, seed: int) -> None:
        self._emulator, self._trial, self._members, self._seed = emulator, trial, members, seed
        self._free: tuple[State, State] | None = None
        self._following: dict[Run, State] = {}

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
        if emulator.settings.driver != "time":
            expected = stacked(emulator.step_expected(expecting), trial.layout)
            extrapolated = bool(expecting.extrapolated[-1].any())
        else:
            expected = members.mean(0, keepdims=True)
            extrapolated = bool(drawing.extrapolated[-1].any())
        free = expected[[trial.labels.index(label) % len(expected) for label in real.labels]]
        return Forecast(members, free, self._one_step(real), extrapolated)

    def _one_step(self, real: RealYear) -> np.ndarray:
        self._following = {
            run: self._following.get(run)
            or self._emulator.start(run.schedule, run.scenario, real.year, seed=self._seed)
            for run in real.runs
        }
        steps = zip(self._following.values(), real.fields, strict=True)
        return np.stack(
            [one_step(self._emulator, state, truth, self._trial.layout) for state, truth in steps]
        )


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
