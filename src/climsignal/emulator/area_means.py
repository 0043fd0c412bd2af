"""The joint distribution of a few area means through the years, without drawing any field.

An area mean of an unbounded variable is y = Σ w μ + Σ w b z, where z is the copula's standard normal value
and b the mean slope of the cell's quantile map. That is exact without a network, and with one leaves out
only the cells' own skewness, which cancels over a large area. Since z is linear in independent normal
innovations, y is normal. One backward (adjoint) pass gives each innovation's effect on every year's y.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy import special
from torch import Tensor

from climsignal.data.axes import MONTH_DAYS
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.variability.model import InternalVariability
from climsignal.stats.quantiles import KNOTS


class AreaMean(NamedTuple):
    variable: str
    months: range
    """Counted from January, so the December before is -1. Such a mean is NaN in the first year."""
    weights: np.ndarray
    """(cell,), summing to one."""


@torch.no_grad()
def area_mean_distribution(
    emulator: Emulator, features: np.ndarray, wanted: Sequence[AreaMean]
) -> tuple[np.ndarray, np.ndarray]:
    """The (year, mean) expectation and its covariance, flattened alike, from the driver's `features`."""
    parts, layout, device = cast(Any, emulator.model), emulator.layout, emulator.device
    years, steps, count = len(features), layout.steps_per_year, len(wanted)
    shares = _step_shares(wanted, steps)
    weights = torch.zeros(count, *layout.valid.shape)
    for number, mean in enumerate(wanted):
        weights[number, layout.variables.index(mean.variable)] = torch.from_numpy(mean.weights)

    by_step, slopes = np.zeros((years, steps, count)), torch.zeros(years, steps, *layout.valid.shape)
    chances = torch.from_numpy(np.diff(special.ndtr([-np.inf, *KNOTS, np.inf]))).float()
    for rows, cells, quantiles in parts.response.distributions.to(device).tiles(features):
        own = quantiles.slopes.cpu()
        slopes[rows, ..., cells] = (
            own[:, :, 0] if own.shape[2] == 1 else torch.einsum("ysgvc,g->ysvc", own, chances)
        )
        means = quantiles.mean().cpu().nan_to_num().double()
        by_step[rows] += torch.einsum("ysvc,kvc->ysk", means, weights[..., cells].double()).numpy()
    expected = (by_step * shares[0]).sum(axis=1)
    expected[1:] += (by_step[:-1] * shares[1]).sum(axis=1)
    expected[0, shares[1].any(axis=0)] = np.nan

    slopes, weights = (
        torch.nn.functional.pad(one.flatten(-2).nan_to_num(), (0, 1)) for one in (slopes, weights)
    )
    return expected, _covariance(parts.variability.fitted, slopes, weights, torch.from_numpy(shares).float())


def _step_shares(wanted: Sequence[AreaMean], steps: int) -> np.ndarray:
    """(2, step, mean): each step's weight in the mean of its own year, and in that of the next."""
    shares = np.zeros((2, steps, len(wanted)))
    for number, mean in enumerate(wanted):
        months = np.array(mean.months if steps > 1 else [0])
        shares[(months < 0).astype(int), months % steps, number] = (
            MONTH_DAYS[months] / MONTH_DAYS[months].sum()
        )
    return shares


def _covariance(
    variability: InternalVariability, slopes: Tensor, weights: Tensor, shares: Tensor
) -> np.ndarray:
    """From (year, step, place) slopes and (mean, place) weights. It runs `Realisations.advance` backwards."""
    (years, steps, places), count, modes = slopes.shape, len(weights), variability.modes
    indices, size = 2 * len(modes), years * count
    each_index = torch.eye(indices).expand(steps, -1, -1).contiguous()
    maps = variability.add_maps(torch.zeros(steps, indices, places), each_index)
    pushes, seasons = modes.noise @ modes.gain, len(variability.innovations)
    # How each year's means depend on the present state of the modes, and of each place's AR(1) process.
    on_state, on_local = torch.zeros(size + count, pushes.shape[-1]), torch.zeros(size + count, places)
    covariance = torch.zeros(size, size, dtype=torch.float64)
    for year in reversed(range(years)):
        later, now, effects = slice(year * count, size), slice(year * count, (year + 2) * count), []
        for step in reversed(range(steps)):
            direct = (
                shares[:, step, :, None] * weights * slopes[year, step] * variability.gains[step]
            ).flatten(0, 1)
            on_local[now] += direct
            on_state[now, :indices] += direct @ maps[step].T
            innovations = variability.innovations[step * seasons // steps]
            effects += [
                (on_local[later] * variability.innovation_scale[step]) @ innovations.T,
                on_state[later] @ pushes[step].T,
            ]
            on_local[later] *= variability.ar1_coefficient[step]
            # Long-forgotten effects would become denormal numbers, which are slow.
            on_local[later] = torch.nn.functional.hardshrink(on_local[later], 1e-15)
            on_state[later] = torch.nn.functional.hardshrink(
                on_state[later] @ modes.transitions[step].T, 1e-15
            )
        if year == 0:
            spread = variability.innovation_scale[-1] / (1 - variability.ar1_coefficient.mean(0) ** 2).sqrt()
            effects += [
                (on_local[later] * spread) @ variability.innovations[-1].T,
                on_state[later] @ modes.stationary.T,
            ]
        effect = torch.cat(effects, 1).double()
        covariance[later, later] += effect @ effect.T
    return covariance.numpy()
