"""Large-scale modes of variability: leading EOFs, stepped by a linear inverse model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import block_diag, csr_array, diags_array, vstack
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.parameters import Part, axes
from climsignal.sphere.mesh import fibonacci_sphere, nearest_node, pooling_matrix
from climsignal.stats.eof import covariance_factor, leading_eofs, whitening
from climsignal.stats.impulse_response import impulse_response
from climsignal.stats.lim import fit_lim, with_running_means

_MOST_MODES, _STEPS_A_MODE = 48, 50
_NODES = 300
# EOFs are those of running means over this many years, which puts the lasting patterns first.
_SMOOTHING_YEARS = 0.29
# Running means of the modes stand in for what the surface does not show, such as the ocean's heat.
_MEMORY_YEARS = {"monthly": (1 / 3, 1.0, 3.0), "annual": (1.5, 8.0)}


def pooling(layout: Layout, spread: np.ndarray) -> csr_array:
    """(summary, place): area means about mesh nodes, then each variable's global mean.

    `spread` is (variable, cell), and makes the global means those of the physical values.
    """
    positions = layout.cells.positions
    nodes = nearest_node(fibonacci_sphere(_NODES), np.nan_to_num(positions))
    # A region without a centroid is pooled with no other.
    nodes = np.where(np.isfinite(positions).all(1), nodes, _NODES + np.arange(len(nodes)))
    clusters = np.unique(nodes, return_inverse=True)[1]
    regional = [
        diags_array(np.sqrt(np.bincount(clusters, area))) @ pooling_matrix(clusters, area)
        for area in layout.weights
    ]
    physical = layout.weights * spread
    physical /= physical.sum(1, keepdims=True) + 1e-30
    pool = csr_array(vstack([block_diag(regional), block_diag(list(physical[:, None]))]), dtype=np.float32)
    pool.resize(pool.shape[0], pool.shape[1] + 1)  # The last place is not a cell.
    return pool


@dataclass(frozen=True, eq=False)
class Modes(Part):
    """The global means and the leading EOFs, whitened, with the `LinearInverseModel` that steps them.

    The modes and their shortest running means are the indices: the part of the state that has maps.
    """

    projection: Tensor = axes("summary mode", bits=10)
    transitions: Tensor = axes("step state next_state", bits=14)
    noise: Tensor = axes("step draw mode", bits=10)
    gain: Tensor = axes("mode state")
    stationary: Tensor = axes("state_draw state", bits=10)
    """Gives a state at the end of a year from standard normal draws."""

    @classmethod
    def fit(
        cls, pooled: Sequence[np.ndarray], variables: int, steps_per_year: int
    ) -> tuple["Modes", list[Tensor], Tensor]:
        """From (step, summary) series. Also their (step, year, index) values, and each step's covariance."""
        projection = _projection(pooled, variables, steps_per_year)
        series, count = [one @ projection for one in pooled], 2 * projection.shape[1]
        timescales = _MEMORY_YEARS["monthly" if steps_per_year > 1 else "annual"]
        lim = fit_lim(series, timescales, steps_per_year)
        modes = cls.of(
            projection=projection,
            transitions=lim.transitions,
            noise=lim.noise,
            gain=lim.gain,
            stationary=covariance_factor(lim.covariances[-1]).copy(),
        )
        indices = (torch.tensor(with_running_means(one, timescales[:1], steps_per_year)) for one in series)
        by_step = [one.float().unflatten(0, (-1, steps_per_year)).transpose(0, 1) for one in indices]
        return modes, by_step, torch.tensor(lim.covariances[:, :count, :count]).float()

    def __len__(self) -> int:
        return len(self.gain)

    def indices(self, state: Tensor) -> Tensor:
        return state[..., : 2 * len(self)]

    def advance(self, state: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """A year from (member, state) and (step, member, mode): the last state, and the indices."""
        pushes, indices = draws @ self.noise @ self.gain, []
        for push, transition in zip(pushes, self.transitions, strict=True):
            state = torch.addmm(push, state, transition)
            indices.append(self.indices(state))
        return state, torch.stack(indices)


def _projection(pooled: Sequence[np.ndarray], variables: int, steps_per_year: int) -> np.ndarray:
    steps = sum(map(len, pooled))
    covariance = np.asarray(sum(series.T @ series for series in pooled), float) / steps
    smooth = (
        impulse_response(series[:, :-variables], _SMOOTHING_YEARS, steps_per_year=steps_per_year).astype(
            np.float32
        )
        for series in pooled
    )
    count = int(np.clip(steps // _STEPS_A_MODE, 2, _MOST_MODES))
    eofs = leading_eofs(np.asarray(sum(series.T @ series for series in smooth)), count)
    basis = block_diag([eofs, np.eye(variables)]).toarray()
    return basis @ whitening(basis.T @ covariance @ basis)
