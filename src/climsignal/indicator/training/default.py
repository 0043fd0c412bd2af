"""The default recipe: Adam on mixtures of the training runs, seen through their leading patterns.

After one projection of the maps, its cost is the same for any grid and any number of runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from climsignal.indicator.components import leading_patterns
from climsignal.indicator.folds import Split
from climsignal.indicator.inputs.climate import inverse_noise
from climsignal.indicator.networks import Head, Networks
from climsignal.indicator.smoothing import smooth_years
from climsignal.indicator.training.stack import (
    Parameters,
    TrainingMaps,
    backpropagate,
    head_of_fold,
    head_shapes,
)
from climsignal.runtime.progress import track

UNITS, BATCH, STEPS = 32, 128, 1500
_RATE, _WARM_UP_STEPS, _WEIGHT_DECAY, _MOMENTA = 0.01, 30, 0.01, (0.9, 0.999)
# Patterns kept, and the most maps that are used to find them.
_COMPONENTS, _COMPONENT_MAPS = 64, 1024
# The length of a typical input, and the noise added to each component as a share of a departure's length.
_INPUT_LENGTH, _NOISE = 8.0, 0.07
_NOISE_MAPS = 4096
_NEARBY_YEARS = 25
# A model that was not trained on strays farther from the training runs' mean than they do.
_WIDENING = 1.15


@dataclass(frozen=True)
class _Projection:
    centre: Tensor  # (feature,)
    gain: Tensor  # (feature,)
    patterns: Tensor  # (feature, component), orthonormal
    inputs: Tensor  # (run, year, component)

    def networks(self, first: Tensor, head: Head) -> Networks:
        """On the CPU, with (network, component, unit) first-layer weights turned back onto the grid."""
        weights = torch.einsum("fc,ncu->fnu", self.patterns, first)
        return Networks(self.centre.cpu(), self.gain.cpu(), weights.cpu().contiguous(), head)


def train_default(maps: TrainingMaps, split: Split, seed: int, device: torch.device) -> list[Networks]:
    """One `Networks` for each fold. Each network draws only on the runs that `split` gives it."""
    random = np.random.default_rng(seed)
    labels = maps.memberships().to(device)
    projections = list(_project(maps, split.pools, device, random))
    first, head = _descend([each.inputs for each in projections], split.learns_from, labels, random)
    return [
        projection.networks(weights, head_of_fold(head, split.sizes, fold))
        for fold, (projection, weights) in enumerate(zip(projections, first.split(split.sizes), strict=True))
    ]


def train_shuffled(maps: TrainingMaps, networks: int, seed: int, device: torch.device) -> Networks:
    random = np.random.default_rng([seed, 1])
    labels = maps.memberships().to(device)
    runs = np.arange(len(maps.values))
    (projection,) = _project(maps, [runs], device, random)
    inputs = [projection.inputs[runs[:, None], maps.shuffled_years(random)] for _ in range(networks)]
    first, head = _descend(inputs, [np.ones((1, len(runs)), bool)] * networks, labels, random)
    return projection.networks(first, head_of_fold(head, [networks], 0))


def _descend(
    inputs_of_fold: list[Tensor], learns_from: list[np.ndarray], labels: Tensor, random: np.random.Generator
) -> tuple[Tensor, Head]:
    """First-layer weights, (network, component, unit), and the rest."""
    mixer = _Mixer(inputs_of_fold, learns_from, random)
    networks, components = sum(map(len, learns_from)), inputs_of_fold[0].shape[2]
    shapes = [(networks, components, UNITS), *head_shapes(networks, UNITS, labels.shape[1])]
    initial = [random.standard_normal(shape) / np.sqrt(shape[1]) for shape in shapes]
    for bias in initial[1::2]:
        bias[:] = 0
    parameters = Parameters(initial, labels.device)
    first, head = parameters.values[0], Head(*parameters.values[1:])
    first_gradient, gradients = parameters.gradients[0], Head(*parameters.gradients[1:])
    optimiser = _AdamW(parameters)
    for step in track(range(STEPS), "Training networks"):
        inputs, years = mixer.draw()
        active = head.activations(torch.bmm(inputs, first))
        # The gradient of cross-entropy. Adam has no need of the batch size.
        error = active.logits.softmax(-1).sub_(labels[years])
        torch.bmm(inputs.mT, backpropagate(head, active, error, gradients), out=first_gradient)
        optimiser.step(_RATE * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / STEPS))
    return first, head


def _project(
    maps: TrainingMaps, pools: list[np.ndarray], device: torch.device, random: np.random.Generator
) -> Iterator[_Projection]:
    """For each pool of runs, scale cells by their year-to-year noise and area, and keep the leading patterns.

    The patterns are found without a look at the years. Else they would tell a network something of
    the runs that it leaves out, and the intervals that those runs calibrate would be too narrow.
    """
    values = maps.values.to(device)
    _, years, features = values.shape
    means = values.mean(1)
    jitter = torch.stack([run.diff(dim=0).square_().mean(0) for run in values])
    components = min(features, _COMPONENTS, years * min(map(len, pools)))
    for pool in pools:
        centre = means[pool].mean(0)
        gain = maps.area_share.to(device).sqrt() * inverse_noise(jitter[pool].mean(0), maps.field_sizes)
        if components == features:
            patterns = torch.eye(features, device=device)
        else:
            rows = random.permutation((pool[:, None] * years + np.arange(years)).ravel())[:_COMPONENT_MAPS]
            patterns = leading_patterns(
                values.flatten(0, 1)[rows].sub_(centre).mul_(gain), components, random
            )
        reading = gain[:, None] * patterns
        inputs = values @ reading - centre @ reading
        stretch = _INPUT_LENGTH / inputs[pool].square().sum(-1).mean().sqrt()
        yield _Projection(centre, gain * stretch, patterns, inputs * stretch)


class _Mixer:
    """Draws maps like those of runs that were not made.

    Each is the training runs' smooth mean for its year, plus cos θ times one run's departure in that
    year, plus sin θ times any run's departure in a year nearby, plus white noise. That keeps the
    spread between runs, while leaving no single run to be learned by heart.
    """

    def __init__(
        self, inputs: list[Tensor], runs_of_fold: list[np.ndarray], random: np.random.Generator
    ) -> None:
        self._random, self._device = random, inputs[0].device
        runs, self._years, components = inputs[0].shape
        folds = np.repeat(range(len(inputs)), [len(each) for each in runs_of_fold])
        learns_from = np.concatenate(runs_of_fold)
        means, spreads = [], []
        for fold, chosen in zip(folds, learns_from, strict=True):
            own = inputs[fold][np.flatnonzero(chosen)]
            means.append(smooth_years(own.mean(0)))
            spreads.append(smooth_years((own - means[-1]).norm(dim=-1).mean(0)[:, None])[:, 0])
        noise = inputs[0].new_tensor(random.standard_normal((_NOISE_MAPS, components)))
        # A batch is a weighted sum of five rows of this table for each of its maps.
        self._table = torch.cat([*(maps.flatten(0, 1) for maps in inputs), *means, noise])
        self._noise_size = _NOISE * torch.stack(spreads).cpu().numpy()
        self._counts = learns_from.sum(1, keepdims=True)
        self._run_starts = (folds[:, None] * runs + np.argsort(~learns_from, kind="stable")) * self._years
        self._mean_starts = (len(inputs) * runs + np.arange(len(folds))[:, None]) * self._years

    def draw(self) -> tuple[Tensor, Tensor]:
        """Inputs, (network, batch, component), and the numbers of their years, (batch,)."""
        random, networks = self._random, len(self._counts)
        year = random.integers(self._years, size=BATCH)
        nearby = (year + random.integers(-_NEARBY_YEARS, _NEARBY_YEARS + 1, BATCH)).clip(0, self._years - 1)
        picks = (random.random((2, networks, BATCH)) * self._counts).astype(int)
        one, other = (np.take_along_axis(self._run_starts, pick, 1) for pick in picks)
        angle = random.uniform(0, np.pi / 2, BATCH)
        own, borrowed = _WIDENING * np.cos(angle), _WIDENING * np.sin(angle)
        terms = [
            (one + year, own),
            (other + nearby, borrowed),
            (self._mean_starts + year, 1 - own),
            (self._mean_starts + nearby, -borrowed),
            (len(self._table) - 1 - random.integers(_NOISE_MAPS, size=BATCH), self._noise_size[:, year]),
        ]
        rows = np.empty((networks, BATCH, len(terms)), np.int64)
        weights = np.empty(rows.shape, np.float32)
        for term, (row, weight) in enumerate(terms):
            rows[..., term], weights[..., term] = row, weight
        bags, shares = (torch.from_numpy(array).flatten(0, 1).to(self._device) for array in (rows, weights))
        inputs = embedding_bag(bags, self._table, mode="sum", per_sample_weights=shares)
        return inputs.unflatten(0, (networks, BATCH)), torch.from_numpy(year).to(self._device)


class _AdamW:
    """torch.optim's, on one flat buffer. Importing that one takes as long as a small fit."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self._steps = parameters, 0
        self._mean, self._square = torch.zeros_like(parameters.flat), torch.zeros_like(parameters.flat)

    def step(self, rate: float) -> None:
        self._steps += 1
        values, gradient = self._parameters.flat, self._parameters.flat_gradient
        first, second = _MOMENTA
        # The small constant keeps the moments of dead units out of the slow subnormal range.
        self._mean.lerp_(gradient.add_(1e-15), 1 - first)
        self._square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        size = (self._square / (1 - second**self._steps)).sqrt_().add_(1e-8)
        values.mul_(1 - rate * _WEIGHT_DECAY).addcdiv_(
            self._mean, size, value=-rate / (1 - first**self._steps)
        )
