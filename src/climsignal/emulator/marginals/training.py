"""Train the network by the quantile loss of its distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.distributions import Distributions
from climsignal.emulator.marginals.features import LocalFeatures, Scales, StaticFeatures
from climsignal.emulator.marginals.local import LocalStatistics, LocalWarming, Sums
from climsignal.emulator.marginals.network import Shaper, Switches, new_network
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.emulator.settings import DefaultSettings
from climsignal.emulator.training_data import Sample
from climsignal.learning.checkpoints import Checkpoints, fingerprint
from climsignal.learning.training import Task, TrainingLog, TrainingPlan, cosine_decay, train
from climsignal.stats.quantiles import POINTS, WEIGHTS, stretches

# An epoch is a fixed number of batches, so that training costs the same on any grid.
WIDTH, EPOCHS, _BATCHES_AN_EPOCH = 48, 5, 60
_BATCH_STEPS, _BATCH_CELLS, _VALIDATION_BATCHES = 16, 256, 24
_LEARNING_RATE, _WARM_UP, _BETAS = 1.5e-2, 0.05, (0.9, 0.95)
_WEIGHT_OF_MEAN = 2.0
_FOLDS, _PATIENCE = 5, 4

# A fold, and steps and cells of the sample.
Batch = tuple[int, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Examples:
    """A sample's steps in one list. Those of each fold are predicted by its own distributions."""

    folds: Sequence[Distributions]
    fold_of_year: np.ndarray
    amplitudes: Tensor
    values: Tensor

    @classmethod
    def of(cls, sample: Sample, folds: Sequence[Distributions], fold_of_year: np.ndarray) -> "_Examples":
        response, values = folds[0].response, torch.from_numpy(sample.values).to(folds[0].device)
        amplitudes = response.amplitudes(response.standardise(sample.features))
        return cls(folds, fold_of_year, amplitudes.flatten(0, 1), values.flatten(0, 1))

    def batches(self, random: np.random.Generator, count: int) -> list[Batch]:
        fold_of_step = self.fold_of_year.repeat(len(self.folds[0].spread))
        steps = [np.flatnonzero(fold_of_step == fold) for fold in range(len(self.folds))]
        return [
            (
                fold,
                random.choice(steps[fold], _BATCH_STEPS),
                np.sort(random.permutation(self.values.shape[-1])[:_BATCH_CELLS]),
            )
            for fold in random.choice(fold_of_step, count)
        ]

    def loss(self, batch: Batch) -> Tensor:
        """Pinball loss at evenly spaced deviates, which weights the tails, and the mean's squared error."""
        fold = self.folds[batch[0]]
        device = fold.device
        steps, cells = (torch.from_numpy(index).to(device) for index in batch[1:])
        part, amplitudes = fold.subset(cells, steps % len(fold.spread)), self.amplitudes[steps][None]
        with torch.autocast(device.type, enabled=False):
            change = part.response.change(amplitudes)
        linear, shift, slopes = part.shapes(change, part.context(amplitudes))
        with torch.autocast(device.type, enabled=False):
            varies = part.spread > 0
            spread = torch.where(varies, part.spread, 1)
            truth = (self.values.index_select(0, steps)[..., cells] - linear[0]) / spread
            low, high = (part.bounds[:, None] - linear) / spread
            points = POINTS.to(device)
            quantiles = torch.einsum("ps,msvc->pmvc", stretches(points), slopes[0]) + shift
            errors = (truth - quantiles.clamp(low, high)) * varies
            levels = torch.special.ndtr(points)
            pinball = levels @ errors.mean((1, 2, 3)) + (-errors).relu().mean((1, 2, 3)).sum()
            mean_error = torch.tensordot(WEIGHTS.to(device), errors, 1)
            # A held-out year may vary where the training years hardly did; one such must not decide the loss.
            squared = torch.nn.functional.huber_loss(mean_error, torch.zeros_like(mean_error), delta=10.0)
            return pinball + _WEIGHT_OF_MEAN * squared


def train_network(
    layout: Layout,
    response: ForcedResponse,
    training: Sample,
    validation: Sample,
    settings: DefaultSettings,
    device: torch.device,
    work: Path | None,
) -> tuple[Distributions, TrainingLog]:
    """The distributions on the samples' cells, shaped by the trained network."""
    fold_of_year = training.block_sums.argmax(0) % min(_FOLDS, len(training.blocks))
    whole, *folds = (
        one.to(device) for one in _cross_fitted(layout, response, training, fold_of_year, settings)
    )
    examples = _Examples.of(training, folds, fold_of_year)
    held_out = _Examples.of(validation, [whole], np.zeros(len(validation.values), int))
    checks = held_out.batches(np.random.default_rng(0), _VALIDATION_BATCHES)
    task = Task(
        batches=lambda random: examples.batches(random, _BATCHES_AN_EPOCH),
        loss=examples.loss,
        validate=lambda: float(np.mean([held_out.loss(batch).item() for batch in checks])),
    )
    plan = TrainingPlan(
        settings.epochs or EPOCHS,
        _LEARNING_RATE,
        weight_decay=0.01,
        max_minutes=settings.max_minutes,
        schedule=lambda done: min(1, 0.1 + done / _WARM_UP) * cosine_decay(done),
        clip_norm=1.0,
        seed=settings.seed,
        averaged_steps=_BATCHES_AN_EPOCH,
        patience=_PATIENCE,
        betas=_BETAS,
    )
    identity = fingerprint(settings.model_dump(), training.values, training.features)
    checkpoints = Checkpoints(work, identity) if work else None
    assert whole.shaper
    return whole, train(whole.shaper.network, task, plan, device, checkpoints, "Training the network")


def _cross_fitted(
    layout: Layout,
    response: ForcedResponse,
    sample: Sample,
    fold_of_year: np.ndarray,
    settings: DefaultSettings,
) -> list[Distributions]:
    """With the local statistics of all years, and then with those of all but each fold.

    Statistics of the very years that it predicts would teach the network to trust their noise.
    """
    cells = torch.from_numpy(sample.cells)
    on_cells = response.subset(cells)
    warming = LocalWarming.fit(sample.features, on_cells, layout.temperature_index)
    folds = (fold_of_year == fold for fold in range(fold_of_year.max() + 1))
    each = [Sums.of([(sample.features[own], sample.values[own])], on_cells, warming) for own in folds]
    chosen = [each, *(each[:fold] + each[fold + 1 :] or each for fold in range(len(each)))]
    sums = [Sums(*(torch.stack(terms).sum(0) for terms in zip(*some, strict=True))) for some in chosen]
    local = [LocalStatistics.fit(own) for own in sums]
    scales = Scales.fit(layout.valid[:, sample.cells], on_cells, sums[0].spread, local[0])
    static = StaticFeatures.gather(layout, response, scales).subset(cells)
    network = new_network(len(layout.variables), settings.width or WIDTH, settings.seed)
    # Rain's mean stays linear: its fitted curvature did not carry over to left-out years.
    names = np.array(layout.variables)[:, None]
    switches = Switches.of(shapes=np.ones(names.shape), moves_mean=names != "pr")
    return [
        replace(
            Distributions.normal(layout, on_cells, own.spread),
            shaper=Shaper(
                network, switches, static, LocalFeatures.gather(static, warming, own.spread, statistics)
            ),
        )
        for own, statistics in zip(sums, local, strict=True)
    ]


class Scores(NamedTuple):
    """Each (variable,), by area and in the variable's units."""

    crps: np.ndarray
    decadal_rmse: np.ndarray


@torch.no_grad()
def validate(
    distributions: Distributions, sample: Sample, layout: Layout
) -> tuple[Switches | None, dict[str, dict[str, float]]]:
    """What the network may do, and each variable's scores beside the linear model and no response at all.

    A variable keeps its linear mean if that is as good over decades, unless its CRPS would suffer, and is
    left to the linear model altogether if the network does not lower its CRPS.
    """
    normal = replace(distributions, shaper=None)
    flat = replace(normal.response, patterns=torch.zeros_like(normal.response.patterns))
    linear = ours = _scores(normal, sample, layout)
    switches = None
    if shaper := distributions.shaper:
        ours, moves = (
            _scores(distributions, sample, layout),
            shaper.switches.moves_mean.cpu().numpy()[:, 0] > 0,
        )
        if (doubtful := moves & (ours.decadal_rmse > linear.decadal_rmse)).any():
            still = Switches.of(shapes=shaper.switches.shapes, moves_mean=np.zeros((len(moves), 1)))
            fixed = _scores(
                replace(distributions, shaper=replace(shaper, switches=still.to(normal.device))),
                sample,
                layout,
            )
            chosen = doubtful & (fixed.decadal_rmse < ours.decadal_rmse) & (fixed.crps < linear.crps)
            ours, moves = Scores(*np.where(chosen, fixed, ours)), moves & ~chosen
        helps = ours.crps < linear.crps
        ours = Scores(*np.where(helps, ours, linear))
        switches = Switches.of(shapes=helps[:, None], moves_mean=moves[:, None])
    compared = {
        "": ours,
        "_linear": linear,
        "_no_response": _scores(replace(normal, response=flat), sample, layout),
    }
    scores = {
        f"{score}{suffix}": getattr(own, score)
        for score in Scores._fields
        for suffix, own in compared.items()
    }
    return switches, {
        name: {score: float(values[index]) for score, values in scores.items()}
        for index, name in enumerate(layout.variables)
    }


def _scores(distributions: Distributions, sample: Sample, layout: Layout) -> Scores:
    values = torch.from_numpy(sample.values).to(distributions.device)
    crps, errors = torch.zeros_like(values[0, 0]), torch.zeros_like(values[:, 0])
    points, weights = POINTS.to(values.device), WEIGHTS.to(values.device)
    for rows, cells, quantiles in distributions.tiles(sample.features):
        misses = (values[rows, ..., cells] - quantiles.median)[:, :, None] - quantiles.offsets()
        pinball = torch.special.ndtr(points)[:, None, None] * misses + (-misses).relu()
        crps[:, cells] += 2 * torch.tensordot(weights, pinball.mean(1).sum(0), 1) / len(values)
        errors[rows, :, cells] = -torch.einsum("p,rpvc->rvc", weights, misses.mean(1))
    area = layout.weights[:, sample.cells] / layout.weights[:, sample.cells].sum(1, keepdims=True)
    decades = np.tensordot(sample.block_sums**2, errors.cpu().numpy(), 1)
    return Scores((crps.cpu().numpy() * area).sum(1), np.sqrt((np.mean(decades**2, 0) * area).sum(1)))
