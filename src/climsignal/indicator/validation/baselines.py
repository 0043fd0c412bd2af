"""Simpler ways to date a map: its global mean, ridge regression, and the paper's linear regression."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from climsignal.indicator.folds import FoldPlan
from climsignal.indicator.training.barnes2020 import BATCH, standardise
from climsignal.indicator.training.delayed import Nesterov
from climsignal.indicator.training.stack import TrainingMaps
from climsignal.stats.eof import eof_subspace

PAPER_PENALTIES = (0.0, 0.1)
_PAPER_RATE, _PAPER_MOMENTUM, _PAPER_EPOCHS = 0.001, 0.9, 1000
# Regressions work on this many leading components, which is exact for as many maps or cells or fewer.
_RIDGE_COMPONENTS, _PAPER_COMPONENTS = 384, 1024
_RIDGE_PENALTIES = torch.logspace(-3, 3, 13, dtype=torch.float64)
_INNER_PARTS = 4


def global_mean_dates(means: np.ndarray, years: np.ndarray, split: FoldPlan) -> np.ndarray:
    """(run, year): the median year of the training maps nearest in their (run, year, field) area means."""
    dates = np.full(means.shape[:2], np.nan, np.float32)
    for fold, pool in enumerate(split.pools):
        held, known = split.fold_of_run == fold, means[pool].reshape(-1, means.shape[2])
        noise = np.diff(means[pool], axis=1).std((0, 1))
        weight = np.divide(1, noise, out=np.zeros_like(noise), where=noise > 0)
        nearest = KDTree(known * weight).query(means[held] * weight, round(2 * math.sqrt(len(known))))[1]
        dates[held] = np.median(np.tile(years, len(pool))[nearest], -1)
    return dates


def ridge_dates(maps: TrainingMaps, split: FoldPlan, groups: np.ndarray, seed: int) -> np.ndarray:
    """(run, year): held-out dates, with the penalty chosen by cross-validation inside each fold's pool."""
    dates = np.full(maps.values.shape[:2], np.nan, np.float32)
    years = torch.from_numpy(maps.years).double().expand(dates.shape)
    for fold, pool in enumerate(split.pools):
        held = split.fold_of_run == fold
        if not held.any():
            continue
        scores, _ = _scores(maps, pool, _RIDGE_COMPONENTS, seed)
        inputs, targets = scores[pool].flatten(0, 1), years[pool].flatten()
        group = np.unique(groups[pool], return_inverse=True)[1]
        # A lone group is cut into runs of five years instead.
        part = (group[:, None] + (maps.years // 5) * (group.max() == 0)).ravel() % _INNER_PARTS
        errors = sum(
            (_ridge(inputs[part != p], targets[part != p], inputs[part == p]) - targets[part == p])
            .abs()
            .sum(1)
            for p in np.unique(part)
        )
        best = _ridge(inputs, targets, scores[held].flatten(0, 1))[torch.as_tensor(errors).argmin()]
        dates[held] = best.view(-1, len(maps.years)).numpy()
    return dates


def _ridge(inputs: Tensor, targets: Tensor, new: Tensor) -> Tensor:
    """(penalty, new map)."""
    variances, axes, pull = _moments(inputs, targets)
    weights = (pull / (variances + _RIDGE_PENALTIES[:, None])) @ axes.T
    return weights @ (new - inputs.mean(0)).T + targets.mean()


def paper_regression(maps: TrainingMaps, pool: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Section 5, for each of `PAPER_PENALTIES`: (penalty, run, year) dates and (penalty, feature) weights.

    The weights are in years for each standard deviation of the cell.
    """
    scores, patterns = _scores(maps, pool, _PAPER_COMPONENTS, seed)
    inputs, years = scores[pool].flatten(0, 1), torch.from_numpy(maps.years).double().repeat(len(pool))
    steps = _PAPER_EPOCHS * math.ceil(len(inputs) / BATCH)
    weights = torch.stack([descend_linear(inputs, years, penalty, steps) for penalty in PAPER_PENALTIES])
    dates = torch.einsum("ryc,pc->pry", scores, weights) + years.mean()
    return dates.float().numpy(), (weights.float() @ patterns.T).numpy()


def descend_linear(inputs: Tensor, targets: Tensor, penalty: float, steps: int) -> Tensor:
    """The weights after `steps` of gradient descent from zero, on mean squared error + penalty·Σw².

    Along each principal axis the descent is a linear recurrence, so its end has a closed form. The
    paper's rate is lowered where the steepest axis would make it diverge.
    """
    variances, axes, pull = _moments(inputs, targets)
    curvatures = (variances + penalty).clamp(min=1e-9)
    rate = min(_PAPER_RATE, 0.5 / float(curvatures.max()))
    step = np.stack([Nesterov(rate, _PAPER_MOMENTUM, each).transition for each in curvatures.tolist()])
    remaining = torch.from_numpy(np.linalg.matrix_power(step, steps)[:, 0, 0].copy())
    return axes @ (pull / curvatures * (1 - remaining))


def _moments(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The variances and axes of (map, component), and its covariance with `targets` along each axis."""
    centred = inputs - inputs.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return variances.clamp(min=0), axes, (targets - targets.mean()) @ centred @ axes / len(centred)


def _scores(maps: TrainingMaps, pool: np.ndarray, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """All maps, standardised by the pool, on its leading patterns: (run, year, component), and those."""
    inputs = maps.values[pool].flatten(0, 1)
    centre, gain = standardise(inputs)
    if inputs.shape[1] <= count:
        patterns = torch.eye(inputs.shape[1])
    else:
        random = np.random.default_rng(seed)
        sample = inputs[random.permutation(len(inputs))[: 4 * count]].numpy()
        patterns = torch.from_numpy(eof_subspace(sample, count, random))
    return torch.stack([((run - centre) * gain) @ patterns for run in maps.values]).double(), patterns
