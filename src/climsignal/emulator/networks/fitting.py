"""How both of the paper's networks are trained and scored: one month a batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.months import Month, MonthStream
from climsignal.emulator.settings import EmulatorSettings, NetworkSettings
from climsignal.emulator.training_data import RunSet
from climsignal.learning.checkpoints import Checkpoints, fingerprint
from climsignal.learning.training import Task, TrainingPlan, cosine_decay, train
from climsignal.runtime.errors import InputError

PAPER_EPOCHS = 100
_PATIENCE_EPOCHS = 10
# Validation takes a fixed sample of months: fewer on a fine grid, where each holds more cells.
_MOST_SAMPLED_MONTHS, _SAMPLED_CELLS = 96, 2**19
_WARM_UP = 0.02


def warm_then_decay(done: float) -> float:
    return min(1.0, 0.1 + done / _WARM_UP) * cosine_decay(done)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw first weights from `seed`, and leave the caller's random numbers alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class TrainingData:
    """The months to train on, and a sample of those held out."""

    training: MonthStream
    validation: list[Month]
    held_out: str

    @classmethod
    def of(cls, data: RunSet) -> "TrainingData":
        training, held = data.split()
        if not held.runs:
            raise InputError(
                "The runs are too short to hold any out. Give two members, or three years or more."
            )
        # Half of two members is too much to give up: hold out only scattered years of the second.
        spare, scattered = held.split()
        if scattered.runs and not {run.label for run in held.runs} & {run.label for run in training.runs}:
            training, held = replace(training, runs=[*training.runs, *spare.runs]), scattered
        count = 12 * int(np.clip(_SAMPLED_CELLS // len(data.layout.cells), 12, _MOST_SAMPLED_MONTHS) // 12)
        sample = MonthStream(held).sample(count)
        return cls(MonthStream(training), sample, f"{len(sample)} months of {held.describe(training)}")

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


def skill(
    predictions: Iterable[Tensor], months: Sequence[Month], layout: Layout
) -> dict[str, dict[str, float]]:
    """Each variable's errors in `months`, by area over valid cells."""
    pairs = zip(predictions, months, strict=True)
    errors = np.abs([predicted.cpu().numpy() - month.fields for predicted, month in pairs])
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
