"""How both of the paper's networks are trained and scored: one month a batch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.scaling import mean_along
from climsignal.emulator.runs import Run
from climsignal.emulator.settings import EmulatorSettings, NetworkSettings
from climsignal.emulator.state import Response
from climsignal.emulator.training_data import RunSet
from climsignal.learning.checkpoints import Checkpoints, fingerprint
from climsignal.learning.training import Task, TrainingPlan, cosine_decay, train
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

PAPER_EPOCHS = 100
SCALING_ALONE = "scaling_alone"
_PATIENCE_EPOCHS = 10
# Validation takes a fixed sample of months: fewer on a fine grid, where each holds more cells.
_MOST_SAMPLED_MONTHS, _SAMPLED_CELLS = 96, 2**19
_WARM_UP = 0.02
_PIECE_YEARS = 3
_POOL_BYTES = 2**29

# A piece's number, and a month within it.
Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Month:
    """A run's (variable, cell) fields and the response, in one month and in the month before."""

    year: int
    month: int
    """From 0 for January."""
    inputs: np.ndarray
    """(input,), from the run's schedule."""
    fields: Tensor
    mean: Tensor
    before: Tensor
    mean_before: Tensor

    @property
    def anomalies(self) -> Tensor:
        """Zero where masked."""
        return (self.fields - self.mean).nan_to_num()


class MonthStream:
    """Every month of `data` that has a month before it, with only a bounded pool of them in memory."""

    def __init__(self, data: RunSet, response: Response) -> None:
        self.data, self._response = data, response
        self._pieces = [
            (run, first, min(first + _PIECE_YEARS - 1, run.last_year))
            for run in data.runs
            for first in run.years[::_PIECE_YEARS]
        ]
        self._places = [
            [(number, month) for month in range(first == run.first_year, 12 * (last + 1 - first))]
            for number, (run, first, last) in enumerate(self._pieces)
        ]
        self._pool = max(2, _POOL_BYTES // (2 * 4 * 12 * _PIECE_YEARS * data.layout.valid.size))
        self._pooled = lru_cache(self._pool)(self._read_piece)

    def epoch(self, generator: np.random.Generator) -> list[Place]:
        """Pieces in random order, a pool at a time, and each pool's months in random order."""
        pieces, order = generator.permutation(len(self._pieces)), []
        for start in range(0, len(pieces), self._pool):
            pool = [place for piece in pieces[start : start + self._pool] for place in self._places[piece]]
            order += [pool[index] for index in generator.permutation(len(pool))]
        return order

    def __getitem__(self, place: Place) -> Month:
        run, first, _ = self._pieces[place[0]]
        return _month(run, first, place[1], self._pooled(place[0]))

    def sample(self, count: int) -> list[Month]:
        """Up to `count` months, spread over the runs, their years and the calendar."""
        years = [(run, year) for run in self.data.runs for year in run.years]
        count, sample = min(count, 12 * len(years)), []
        for index in range(count):
            # Steps of five months pass through the whole calendar, and keep neighbours in different seasons.
            (run, year), month = years[index * len(years) // count], (1 + 5 * index) % 12
            if (year, month) != (run.first_year, 0):
                sample.append(_month(run, year, month, self._read(run, year, year)))
        return sample

    def _read_piece(self, number: int) -> Tensor:
        return self._read(*self._pieces[number])

    def _read(self, run: Run, first: int, last: int) -> Tensor:
        """The fields and the response, from the December before these years. NaN if the run has none."""
        start = max(first - 1, run.first_year)
        with torch.autocast("cuda", enabled=False):  # Pieces are read in the midst of training.
            mean = mean_along(self._response, run.part(start, last)).flatten(0, 1)
        both = torch.stack([torch.from_numpy(self.data.read(run, start, last)).to(mean.device), mean])
        return both[:, 11:].clone() if start < first else pad(both, (0, 0, 0, 0, 1, 0), value=torch.nan)


def _month(run: Run, first_year: int, months_in: int, piece: Tensor) -> Month:
    year, month = first_year + months_in // 12, months_in % 12
    (before, fields), (mean_before, mean) = piece[:, months_in : months_in + 2].clone()
    return Month(year, month, run.schedule.between(year, year)[0, month], fields, mean, before, mean_before)


def warm_then_decay(done: float) -> float:
    return min(1.0, 0.1 + done / _WARM_UP) * cosine_decay(done)


def split(data: RunSet) -> tuple[RunSet, RunSet]:
    """Runs to train on, and runs to validate on."""
    training, held = data.split()
    if not held.runs:
        raise InputError("The runs are too short to hold any out. Give two members, or three years or more.")
    # Half of two members is too much to give up: hold out only scattered years of the second.
    spare, scattered = held.split()
    if scattered.runs and not {run.label for run in held.runs} & {run.label for run in training.runs}:
        return replace(training, runs=[*training.runs, *spare.runs]), scattered
    return training, held


@dataclass(frozen=True)
class TrainingData:
    """The months to train on, and a sample of those held out."""

    training: MonthStream
    validation: list[Month]
    held_out: str

    @classmethod
    def of(cls, training: RunSet, held: RunSet, response: Response) -> "TrainingData":
        count = 12 * int(np.clip(_SAMPLED_CELLS // len(held.layout.cells), 12, _MOST_SAMPLED_MONTHS) // 12)
        sample = MonthStream(held, response).sample(count)
        words = f"{len(sample)} months of {held.describe(training)}"
        return cls(MonthStream(training, response), sample, words)

    def train(
        self,
        network: nn.Module,
        loss: Callable[[Month], Tensor],
        learning_rate: float,
        settings: NetworkSettings,
        device: torch.device,
        work: Path | None,
        steps: int | None = None,
        averaged_steps: int = 1,
    ) -> dict[str, Any]:
        """Train `network`, and return its log. `steps` asks for that many batches in place of epochs."""
        stream = self.training

        def batches(generator: np.random.Generator) -> Sequence[Any]:
            places = stream.epoch(generator)
            while steps and len(places) < steps:
                places += stream.epoch(generator)
            return places[:steps]

        task = Task(
            batches,
            loss=lambda place: loss(stream[place]),
            validate=lambda: torch.stack([loss(month) for month in self.validation]).mean().item(),
        )
        plan = TrainingPlan(
            1 if steps else settings.epochs or PAPER_EPOCHS,
            learning_rate,
            max_minutes=settings.max_minutes,
            schedule=warm_then_decay,
            clip_norm=1.0,
            seed=settings.seed,
            averaged_steps=averaged_steps,
            patience=None if settings.epochs else _PATIENCE_EPOCHS,
        )
        checkpoints = Checkpoints(work, data_fingerprint(stream.data, settings)) if work else None
        return asdict(train(network, task, plan, device, checkpoints, f"Training {settings.model}"))

    def summary(self, name: str, log: dict[str, Any], predictions: Iterable[Tensor]) -> dict[str, Any]:
        """The log, and the scores of `predictions` of the validation months beside those of the response."""
        months, layout = self.validation, self.training.data.layout
        scores = skill(predictions, months, layout)
        for variable, plain in skill((month.mean for month in months), months, layout).items():
            scores[variable] |= {f"{score}_of_{SCALING_ALONE}": plain[score] for score in ("mae", "rmse")}
        if all(one["rmse"] >= one["rmse_of_scaling_alone"] for one in scores.values()):
            notify(
                f"After {log['steps']:,} batches, {name} is no better on validation data than its "
                "scaling alone: the mean climate, with no network."
            )
        return {"training": log, "skill": scores, "held_out": self.held_out}


def skill(
    predictions: Iterable[Tensor], months: Sequence[Month], layout: Layout
) -> dict[str, dict[str, float]]:
    """Each variable's errors in `months`, by area over valid cells."""
    pairs = zip(predictions, months, strict=True)
    errors = np.abs([(predicted - month.fields).cpu().numpy() for predicted, month in pairs])
    scores = {
        "mae": layout.area_mean(errors).mean(0),
        "rmse": np.sqrt(layout.area_mean(errors**2).mean(0)),
        "max_ae": np.where(layout.valid, errors, 0).max(axis=(0, 2)),
    }
    return {
        name: {score: float(values[index]) for score, values in scores.items()}
        for index, name in enumerate(layout.variables)
    }


def data_fingerprint(data: RunSet, settings: EmulatorSettings) -> str:
    """A digest that changes with the settings, the runs' values, their forcing or their cells."""
    layout, parts = data.layout, []
    for run in data.runs:
        parts += [
            run.label,
            run.first_year,
            run.area_means,
            run.schedule.between(run.first_year, run.last_year),
        ]
    return fingerprint(settings.model_dump(), layout.valid, layout.altitude, layout.cells.positions, *parts)
