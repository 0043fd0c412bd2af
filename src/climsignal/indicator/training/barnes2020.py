"""The recipe of Barnes et al. (2020), section 4."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from climsignal.indicator.folds import FoldPlan
from climsignal.indicator.networks import Head, Networks
from climsignal.indicator.training.delayed import DelayedFirstLayers, Nesterov, holds_weights_by_map
from climsignal.indicator.training.stack import (
    FlatParameters,
    TrainingMaps,
    backpropagate,
    head_of_fold,
    head_shapes,
)
from climsignal.learning.device import has_fast_bfloat16
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_memory

UNITS, BATCH, INITIAL_SPREAD = 20, 32, 0.05
OPTIMISER = Nesterov(rate=0.01, momentum=0.9, ridge=0.01)
EPOCHS, PRECIPITATION_EPOCHS = 500, 250
BLOCK_STEPS = 12


@dataclass(frozen=True)
class DescentProblem:
    """What the networks of one fold learn from, and where they start."""

    inputs: Tensor  # (map, feature), standardised
    labels: Tensor  # (network, map, class)
    first_weight: Tensor  # (feature, network, unit)
    head: Head
    order: Iterator[Tensor]  # The numbers of the maps for each block of steps
    blocks: int


def train_barnes2020(
    maps: TrainingMaps, split: FoldPlan, epochs: int, seed: int, device: torch.device
) -> list[Networks]:
    """One `Networks` for each fold, trained on the whole of its pool."""
    _require_memory(maps, split)
    scalings, problems = [], []
    for fold, (pool, size) in enumerate(zip(split.pools, split.sizes, strict=True)):
        inputs = maps.values[pool].flatten(0, 1)
        scalings.append(standardise(inputs))
        labels = maps.memberships().repeat(len(pool), 1).expand(size, -1, -1)
        problems.append(make_problem(inputs, labels, epochs, np.random.default_rng([seed, fold])))
    trained = descend(problems, device, precision(device))
    return [Networks(*scaling, *weights) for scaling, weights in zip(scalings, trained, strict=True)]


def train_shuffled(
    maps: TrainingMaps, networks: int, epochs: int, seed: int, device: torch.device
) -> Networks:
    random = np.random.default_rng([seed, 0, 1])
    inputs = maps.values.flatten(0, 1).clone()
    scaling = standardise(inputs)
    labels = torch.stack([maps.memberships()[maps.shuffled_years(random).ravel()] for _ in range(networks)])
    (weights,) = descend([make_problem(inputs, labels, epochs, random)], device, precision(device))
    return Networks(*scaling, *weights)


def precision(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def standardise(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Give each feature of (map, feature) mean 0 and deviation 1, in place. Returns centre and gain.

    A feature that never varies has gain 0.
    """
    centre, varies = maps.mean(0), maps.amax(0) > maps.amin(0)
    spread = maps.sub_(centre).square().mean(0).sqrt()
    gain = torch.where(varies & (spread > 0), 1 / spread, 0)
    maps.mul_(gain)
    return centre, gain


def make_problem(inputs: Tensor, labels: Tensor, epochs: int, random: np.random.Generator) -> DescentProblem:
    networks, _, classes = labels.shape
    shapes = [(inputs.shape[1], networks, UNITS), *head_shapes(networks, UNITS, classes)]
    first, *head = (torch.from_numpy(random.standard_normal(s, np.float32)) * INITIAL_SPREAD for s in shapes)
    blocks = math.ceil(epochs * len(inputs) / (BATCH * BLOCK_STEPS))
    return DescentProblem(inputs, labels, first, Head(*head), _shuffled_blocks(len(inputs), random), blocks)


def _shuffled_blocks(count: int, random: np.random.Generator) -> Iterator[Tensor]:
    """One shuffled epoch after another, without end."""
    waiting = np.empty(0, int)
    while True:
        while len(waiting) < BATCH * BLOCK_STEPS:
            waiting = np.concatenate([waiting, random.permutation(count)])
        block, waiting = np.split(waiting, [BATCH * BLOCK_STEPS])
        yield torch.from_numpy(block)


def descend(
    problems: Sequence[DescentProblem], device: torch.device, dtype: torch.dtype
) -> list[tuple[Tensor, Head]]:
    """Each problem's first-layer weights and head after its own number of blocks."""
    sizes = [problem.first_weight.shape[1] for problem in problems]
    first = DelayedFirstLayers(
        [problem.inputs.to(device) for problem in problems],
        [problem.first_weight.to(device) for problem in problems],
        OPTIMISER,
        (BLOCK_STEPS, BATCH),
        dtype,
    )
    layers = zip(*(problem.head for problem in problems), strict=True)
    parameters = FlatParameters([np.concatenate(layer) for layer in layers], device)
    head, gradients = Head(*parameters.values), Head(*parameters.gradients)
    velocity = torch.zeros_like(parameters.flat)
    trained = {}
    for block in track(range(max(problem.blocks for problem in problems)), "Training networks"):
        order = [next(problem.order) for problem in problems]
        labels = torch.cat([problem.labels[:, rows] for problem, rows in zip(problems, order, strict=True)])
        rows = torch.stack(order).to(device)
        first.begin(rows)
        for step, wanted in enumerate(labels.to(device).split(BATCH, 1)):
            active = head.activations(first.preactivation(step))
            first.record(step, backpropagate(head, active, _loss_gradient(active.logits, wanted), gradients))
            OPTIMISER.step(parameters.flat, velocity, parameters.flat_gradient)
        first.end(rows)
        for fold, problem in enumerate(problems):
            if problem.blocks == block + 1:
                trained[fold] = first.weights(fold), head_of_fold(head, sizes, fold)
    return [trained[fold] for fold in range(len(problems))]


def _loss_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """Of binary cross-entropy on softmax outputs, averaged over the classes and the batch."""
    probabilities = logits.softmax(-1)
    pull = (probabilities - labels).div_(torch.rsub(probabilities, 1).clamp_(min=1e-6))
    return pull.addcmul_(probabilities, pull.sum(-1, keepdim=True), value=-1).div_(labels[0].numel())


def _require_memory(maps: TrainingMaps, split: FoldPlan) -> None:
    _, years, features = maps.values.shape
    counts = [len(pool) * years for pool in split.pools]
    values = sum(n * features + n * n * holds_weights_by_map(n, features) for n in counts)
    require_memory(
        4 * (values + 2 * maps.values.numel()),
        f"The recipe barnes2020 on {max(counts):,} maps of {features:,} values in {len(counts)} folds",
        "Use the default recipe or fewer folds, or coarsen the grid with `climsignal prepare --grid 4`.",
    )
