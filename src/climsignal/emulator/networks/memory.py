"""What gcnn adds to its U-Net: slow variability that one month does not foretell, such as El Niño's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from climsignal.emulator.networks.scaling import SATURATION, YEAR, Months, Scaling, with_means
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import Run
from climsignal.emulator.state import Response
from climsignal.emulator.training_data import RunSet
from climsignal.emulator.variability.modes import Modes, pooling
from climsignal.runtime.progress import track

_BACKFITS, _RIDGE_MONTHS = 3, 20.0


@dataclass(frozen=True, eq=False)
class SlowModes(Part):
    """The global means and leading EOFs y = (σ z) W, and the linear inverse model that steps them.

    Its state holds their running means over up to three years. It is linear and damped, so whatever it steps
    has no bias and cannot drift. Anomalies z are (row, variable, cell), and states are (row, state).
    """

    modes: Modes
    spread: Tensor = axes("step variable cell")
    weights: Tensor = axes("place mode")

    @classmethod
    def fit(cls, data: RunSet, response: Response, scaling: Scaling) -> tuple[Self, dict[Run, Tensor]]:
        """Also each run's (year, month, mode) values, as they were expected a month before."""
        annual = scaling.spread.square().mean(0).sqrt()
        spread = (scaling.spread / annual).nan_to_num()
        pool = pooling(data.layout, annual.cpu().numpy())[:, :-1]

        def pooled(fields: Tensor, mean: Tensor) -> np.ndarray:
            anomalies = (scaling.standardise(fields, mean, YEAR) * spread).flatten(2).flatten(0, 1)
            return (pool @ anomalies.cpu().numpy().T).T

        series = {
            run: np.concatenate([pooled(*block) for block in with_means(data, run, response)])
            for run in track(data.runs, "Finding modes of variability")
        }
        modes = Modes.fit(list(series.values()), len(data.layout.variables), 12)[0]
        slow = cls(modes, spread, torch.from_numpy(pool.T @ modes.projection.numpy())).to(spread.device)
        expected = {}
        for run, summaries in series.items():
            state, years = slow.rest, []
            for year in (spread.new_tensor(summaries) @ slow.modes.projection).split(12):
                state, forecasts = slow.follow(state, year)
                years.append(forecasts)
            expected[run] = torch.stack(years)
        return slow, expected

    @property
    def rest(self) -> Tensor:
        """The state when nothing is known."""
        return self.weights.new_zeros(1, self.modes.gain.shape[1])

    def project(self, anomalies: Tensor, month: Months) -> Tensor:
        return (anomalies * self.spread[month]).flatten(-2) @ self.weights

    def expect(self, state: Tensor, month: int) -> Tensor:
        """(row, mode) in `month`, from the state of the month before."""
        return state @ self.modes.transitions[month, :, : len(self.modes)]

    def advance(self, state: Tensor, values: Tensor, month: int) -> Tensor:
        """The state once the (row, mode) `values` of `month` are known."""
        state = state @ self.modes.transitions[month]
        return torch.addmm(state, values - state[:, : len(self.modes)], self.modes.gain)

    def follow(self, state: Tensor, year: Tensor) -> tuple[Tensor, Tensor]:
        """Through a (month, mode) year: the last state, and what was expected of each month."""
        expected = []
        for month, values in enumerate(year):
            expected.append(self.expect(state, month))
            state = self.advance(state, values, month)
        return state, torch.cat(expected)


class Hindcast(NamedTuple):
    """A year of a run, one step ahead. Anomalies are (month, variable, cell), in half precision."""

    anomalies: Tensor
    """From the December before."""
    guess: Tensor
    """The U-Net's."""
    expected: Tensor
    """(month, mode), by the linear inverse model."""


@dataclass(frozen=True, eq=False)
class Memory(Part):
    """Corrects the U-Net's guess g of the anomalies, as model output statistics do (Glahn and Lowry 1972).

    Each cell takes a g + b zₜ₋₁, since a U-Net that shares its weights makes deserts as persistent as the
    rest. The map then moves until its slow modes are those that the linear inverse model expects. As in
    optimal interpolation, it moves along the maps on which the U-Net's errors in those modes regress.
    """

    slow: SlowModes
    local: Tensor = axes("term variable cell")
    """a and b."""
    patterns: Tensor = axes("pattern variable cell")
    amplitudes: Tensor = axes("step mode pattern")
    """In each month, how much of each pattern moves one mode by one, and no other."""

    @classmethod
    def fit(cls, slow: SlowModes, years: Sequence[Hindcast]) -> Self:
        products = slow.weights.new_zeros(slow.weights.mT.shape)
        for errors in (year.anomalies[1:].float() - year.guess for year in years):
            products.addmm_(slow.project(errors, YEAR).T, errors.flatten(1))
        # Any basis of the regression's maps gives the same move, so the products serve as they are.
        patterns = normalize(products, dim=1).unflatten(1, slow.spread.shape[1:])
        moves = torch.stack([slow.project(patterns, month) for month in range(12)])
        local = torch.stack([torch.ones_like(patterns[0]), torch.zeros_like(patterns[0])])
        memory = cls(slow, local, patterns, torch.linalg.pinv(moves.double()).float())
        for _ in range(_BACKFITS):
            gram, right = local.new_zeros(2, *local.shape), torch.zeros_like(local)
            for year in years:
                terms = _terms(year.guess.float(), year.anomalies[:-1].float())
                gram += (terms[:, None] * terms).sum(2)
                right += (terms * (year.anomalies[1:] - memory.hindcast(year))).sum(1)
            ridge = _RIDGE_MONTHS * torch.eye(2, device=gram.device)
            change = torch.linalg.solve(gram.movedim((0, 1), (-2, -1)) + ridge, right.movedim(0, -1))
            memory = replace(memory, local=memory.local + change.movedim(-1, 0))
        return memory

    def forecast(self, guess: Tensor, before: Tensor, expected: Tensor, month: Months) -> Tensor:
        return self.with_modes((_terms(guess, before) * self.local[:, None]).sum(0), expected, month)

    def hindcast(self, year: Hindcast) -> Tensor:
        return self.forecast(year.guess.float(), year.anomalies[:-1].float(), year.expected, YEAR)

    def rescaled(self, noise: Tensor, factor: Tensor, month: Months) -> Tensor:
        """`noise` times `factor`, but with its modes as they were."""
        return self.with_modes(noise * factor, self.slow.project(noise, month), month)

    def with_modes(self, anomalies: Tensor, modes: Tensor, month: Months) -> Tensor:
        change = (modes - self.slow.project(anomalies, month))[:, None] @ self.amplitudes[month]
        return anomalies + (change[:, 0] @ self.patterns.flatten(1)).unflatten(1, self.patterns.shape[1:])


def _terms(guess: Tensor, before: Tensor) -> Tensor:
    """Both are bounded, so no cell can grow on its own."""
    return torch.stack([guess, before.clamp(-SATURATION, SATURATION)])
