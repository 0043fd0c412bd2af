"""The default recipe: AdamW on mixtures of the training runs, projected on their area means and EOFs.

After one projection of the maps, its cost is the same for any grid and any number of runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.optim.adamw import adamw

from climsignal.indicator.folds import FoldPlan
from climsignal.indicator.inputs.climate import inverse_noise
from climsignal.indicator.networks import Head, Networks
from climsignal.indicator.series import smooth_years
from climsignal.indicator.training.stack import (
    FlatParameters,
    TrainingMaps,
    backpropagate,
    head_of_fold,
    head_shapes,
)
from climsignal.runtime.progress import track
from climsignal.runtime.threads import one_thread
from climsignal.stats.eof import eof_subspace

UNITS, BATCH, STEPS = 20, 128, 800
_RATE, _WARM_UP_STEPS = 0.02, 30
_ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}
_ADAMW |= {"fused": True, "amsgrad": False, "maximize": False}
# EOFs kept, and the most maps that are used to find them.
_COMPONENTS, _COMPONENT_MAPS = 64, 1024
_INPUT_LENGTH = 8.0
# The noise added to each component, as a share of an anomaly's length. That is shorter without area means.
_NOISE, _PATTERN_NOISE = 0.02, 0.09
_NOISE_MAPS = 4096
_NEARBY_YEARS = 25
# The area means are the surest sign of the year in a new model, so the networks get them louder.
_AREA_MEAN_GAIN = 6.0
# Sharper probabilities move the date from their mean toward their median, which has the least absolute error.
_INVERSE_TEMPERATURE = 1.4
# A model that was not trained on lies farther from the training runs' mean than they do.
_WIDENING = 1.18


@dataclass(frozen=True)
class _EofBasis:
    centre: Tensor  # (feature,)
    gain: Tensor  # (feature,)
    patterns: Tensor  # (feature, component), orthogonal; the first span the area means
    inputs: Tensor  # (run, year, component)

    def networks(self, first: Tensor, head: Head) -> Networks:
        """On the CPU, with (network, component, unit) first-layer weights turned back onto the grid."""
        weights = torch.einsum("fc,ncu->fnu", self.patterns, first)
        return Networks(self.centre.cpu(), self.gain.cpu(), weights.cpu().contiguous(), head)


def train_default(maps: TrainingMaps, split: FoldPlan, seed: int, device: torch.device) -> list[Networks]:
    """One `Networks` for each fold. Each network draws only on the runs that `split` gives it."""
    random = np.random.default_rng(seed)
    projections = list(_project(maps, split.pools, device, random))
    first, head = _descend([each.inputs for each in projections], split.training_runs, maps, random)
    return [
        projection.networks(weights, head_of_fold(head, split.sizes, fold))
        for fold, (projection, weights) in enumerate(zip(projections, first.split(split.sizes), strict=True))
    ]


def train_shuffled(maps: TrainingMaps, networks: int, seed: int, device: torch.device) -> Networks:
    random = np.random.default_rng([seed, 1])
    runs = np.arange(len(maps.values))
    (projection,) = _project(maps, [runs], device, random)
    inputs = [projection.inputs[runs[:, None], maps.shuffled_years(random)] for _ in range(networks)]
    first, head = _descend(inputs, [np.ones((1, len(runs)), bool)] * networks, maps, random)
    return projection.networks(first, head_of_fold(head, [networks], 0))


@one_thread()
def _descend(
    inputs_of_fold: list[Tensor],
    training_runs: list[np.ndarray],
    maps: TrainingMaps,
    random: np.random.Generator,
) -> tuple[Tensor, Head]:
    """First-layer weights, (network, component, unit), and the rest."""
    labels = maps.memberships().to(inputs_of_fold[0].device)
    augmentation = _Augmentation(
        inputs_of_fold, training_runs, _PATTERN_NOISE if maps.patterns_only else _NOISE, random
    )
    networks, components = sum(map(len, training_runs)), inputs_of_fold[0].shape[2]
    shapes = [(networks, components, UNITS), *head_shapes(networks, UNITS, labels.shape[1])]
    initial = [random.standard_normal(shape) / np.sqrt(shape[1]) for shape in shapes]
    for bias in initial[1::2]:
        bias[:] = 0
    parameters = FlatParameters(initial, labels.device)
    first, head = parameters.values[0], Head(*parameters.values[1:])
    first_gradient, gradients = parameters.gradients[0], Head(*parameters.gradients[1:])
    moments = [torch.zeros_like(parameters.flat)], [torch.zeros_like(parameters.flat)]
    steps = [parameters.flat.new_zeros(())]
    for step in track(range(STEPS), "Training networks"):
        inputs, years = augmentation.draw()
        active = head.activations(torch.bmm(inputs, first))
        # The gradient of cross-entropy. Adam has no need of the batch size.
        error = active.logits.softmax(-1).sub_(labels[years])
        torch.bmm(inputs.mT, backpropagate(head, active, error, gradients), out=first_gradient)
        # The small constant keeps the moments of dead units out of the slow subnormal range.
        gradient = parameters.flat_gradient.add_(1e-15)
        rate = _RATE * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / STEPS)
        # The class torch.optim.AdamW would import a compiler, which takes as long as a small fit.
        adamw([parameters.flat], [gradient], *moments, [], steps, lr=rate, **_ADAMW)
    head.output_weight.mul_(_INVERSE_TEMPERATURE)
    head.output_bias.mul_(_INVERSE_TEMPERATURE)
    return first, head


def _project(
    maps: TrainingMaps, pools: list[np.ndarray], device: torch.device, random: np.random.Generator
) -> Iterator[_EofBasis]:
    """For each pool of runs, scale cells by their year-to-year noise and area, and keep the leading EOFs.

    The EOFs are found without a look at the years. Else they would tell a network something of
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
            sample = values.flatten(0, 1)[rows].sub_(centre).mul_(gain).cpu().numpy()
            patterns = torch.from_numpy(eof_subspace(sample, components, random)).to(device)
        weights = torch.where(gain > 0, maps.area_share.to(device) / gain, 0)
        area_means = torch.block_diag(*weights.split(list(maps.field_sizes))).T
        patterns = torch.linalg.qr(torch.cat([area_means, patterns], 1)).Q[:, :components]
        patterns[:, : len(maps.field_sizes)] *= _AREA_MEAN_GAIN
        reading = gain[:, None] * patterns
        inputs = values @ reading - centre @ reading
        stretch = _INPUT_LENGTH / inputs[pool].square().sum(-1).mean().sqrt()
        yield _EofBasis(centre, gain * stretch, patterns, inputs * stretch)


def _forced_response(mean: Tensor) -> Tensor:
    """The smoothed (year, component) ensemble `mean`, less the variability that smoothing leaves in it.

    With few runs a network would otherwise learn that variability as a sign of the year. Singular values
    s become s − e²/s, or zero. The threshold e is the largest singular value of pure noise, which
    is the mean's fastest variability moved to the slowest periods by flipping every other year.
    """
    steps = mean.diff(dim=0, prepend=mean[:1])
    level, noise = mean.mean(0), steps.std(0).clamp(min=1e-12)
    steps[1::2] *= -1
    edge = torch.linalg.matrix_norm(smooth_years(steps / noise / 2), 2)
    left, sizes, right = torch.linalg.svd(smooth_years((mean - level) / noise), full_matrices=False)
    return level + left * (sizes - edge**2 / sizes.clamp(min=1e-12)).clamp(min=0) @ right * noise


class _Augmentation:
    """Data augmentation: draws maps like those of runs that were not made.

    Each is the training runs' smooth mean for its year, plus cos θ times one run's anomaly from it in that
    year, plus sin θ times any run's anomaly in a year nearby, plus white noise. That keeps the
    spread between runs, while leaving no single run to be learned by heart.
    """

    def __init__(
        self,
        inputs: list[Tensor],
        runs_of_fold: list[np.ndarray],
        noise_share: float,
        random: np.random.Generator,
    ) -> None:
        self._random, self._device = random, inputs[0].device
        runs, self._years, components = inputs[0].shape
        folds = np.repeat(range(len(inputs)), [len(each) for each in runs_of_fold])
        training_runs = np.concatenate(runs_of_fold)
        means, spreads = [], []
        for fold, chosen in zip(folds, training_runs, strict=True):
            seen = inputs[fold][np.flatnonzero(chosen)]
            means.append(_forced_response(seen.mean(0)))
            spreads.append(smooth_years((seen - means[-1]).norm(dim=-1).mean(0)[:, None])[:, 0])
        noise = inputs[0].new_tensor(random.standard_normal((_NOISE_MAPS, components)))
        # A batch is a weighted sum of five rows of this table for each of its maps.
        self._table = torch.cat([*(maps.flatten(0, 1) for maps in inputs), *means, noise])
        self._noise_size = noise_share * torch.stack(spreads).cpu().numpy()
        self._counts = training_runs.sum(1, keepdims=True)
        self._run_starts = (folds[:, None] * runs + np.argsort(~training_runs, kind="stable")) * self._years
        self._mean_starts = (len(inputs) * runs + np.arange(len(folds))[:, None]) * self._years

    def draw(self) -> tuple[Tensor, Tensor]:
        """Inputs, (network, batch, component), and the numbers of their years, (batch,)."""
        random, networks = self._random, len(self._counts)
        year = random.integers(self._years, size=BATCH)
        nearby = (year + random.integers(-_NEARBY_YEARS, _NEARBY_YEARS + 1, BATCH)).clip(0, self._years - 1)
        picks = (random.random((2, networks, BATCH)) * self._counts).astype(int)
        first, second = (np.take_along_axis(self._run_starts, pick, 1) for pick in picks)
        angle = random.uniform(0, np.pi / 2, BATCH)
        kept, borrowed = _WIDENING * np.cos(angle), _WIDENING * np.sin(angle)
        terms = [
            (first + year, kept),
            (second + nearby, borrowed),
            (self._mean_starts + year, 1 - kept),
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
