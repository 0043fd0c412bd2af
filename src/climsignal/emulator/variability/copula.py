"""Members as standard normal variability, mapped through each cell's marginal distribution."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self
from zlib import crc32

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.parameters import Index
from climsignal.emulator.state import ForcingYear, Response, State
from climsignal.emulator.variability.model import InternalVariability
from climsignal.emulator.variability.modes import pooling

# Fewer random numbers than this cost less than the call that draws them.
_DRAWN_AT_ONCE = 2000


class MarginalClimate(Response, Protocol):
    """A response that maps normal scores to fields, and back. See `ForcedClimate`."""

    layout: Layout
    cells: Index

    @property
    def spread(self) -> np.ndarray: ...

    def subset(self, variables: Sequence[int], cells: np.ndarray) -> Self: ...

    def prepare(self, state: State, years: Sequence[ForcingYear]) -> None: ...

    def at(self, places: Tensor, state: State, forcing: ForcingYear) -> Tensor: ...

    def normal_scores(self, forcing: ForcingYear, truth: np.ndarray) -> Tensor: ...

    def mean_given(self, forcing: ForcingYear, centre: Tensor, spread: Tensor) -> Tensor: ...


class Copula:
    """The `Variability` that `InternalVariability` describes."""

    def __init__(self, fitted: InternalVariability, device: torch.device) -> None:
        self.fitted, self._on_device, self._device = fitted, fitted.to(device), device
        self._pool: csr_array | None = None

    def saved(self) -> dict[str, Any]:
        return {"variability": self.fitted.state()}

    def begin(self, state: State, beside: State | None) -> "Reader":
        if beside is None:
            return Reader(Realisations(self._on_device, state.seed, state.members, state.stream))
        return beside.variability.beside()

    def draw(self, response: MarginalClimate, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        if len(years) > 1:
            response.prepare(state, years)
        for year in years:
            yield response.at(state.variability.next_year().transpose(0, 1), state, year)

    @torch.no_grad()
    def follow(self, response: MarginalClimate, state: State, forcing: ForcingYear, truth: np.ndarray) -> Any:
        """Returns each step's (step, place) normal scores as foreseen from the step before."""
        normal = response.normal_scores(forcing, truth)
        if self._pool is None:
            self._pool = pooling(response.layout, response.spread)
        return state.variability.realisations.follow(normal, self._pool)

    def forecast(
        self, response: MarginalClimate, state: State, forcing: ForcingYear, truth: np.ndarray
    ) -> Tensor:
        centre = self.follow(response, state, forcing, truth)
        return response.mean_given(forcing, centre, self._on_device.forecast_error)

    def subset(
        self, response: MarginalClimate, variables: Sequence[int], cells: np.ndarray
    ) -> tuple[MarginalClimate, "Copula"]:
        part, valid = response.subset(variables, cells), response.layout.valid
        places = torch.arange(valid.size, device=self._device).view(valid.shape)[list(variables)][
            :, part.cells
        ]
        places = torch.cat([places.ravel(), places.new_tensor([valid.size])])
        return part, Copula(self._on_device.along("place", places), self._device)


class YearByYear(Protocol):
    def advance(self) -> Tensor: ...


class Reader:
    """Gives the years of `Realisations` in order. Several may read the same, which are then drawn once."""

    def __init__(self, realisations: YearByYear, queues: list[deque[Tensor]] | None = None) -> None:
        self.realisations, self._unread = realisations, deque[Tensor]()
        self._queues = [] if queues is None else queues
        self._queues.append(self._unread)

    def beside(self) -> "Reader":
        other = Reader(self.realisations, self._queues)
        other._unread.extend(self._unread)
        return other

    def next_year(self) -> Tensor:
        if not self._unread:
            year = self.realisations.advance()
            for queue in self._queues:
                queue.append(year)
        return self._unread.popleft()


class Realisations:
    """Each member has a generator of its own, fixed by `seed`, `stream` and its number alone."""

    def __init__(
        self, variability: InternalVariability, seed: int, members: Sequence[int], stream: str = ""
    ) -> None:
        self._variability, self._modes, key = variability, variability.modes, crc32(stream.encode())
        self._generators = [np.random.default_rng([key, seed, member]) for member in members]
        self._ahead: deque[Tensor] = deque()
        size = len(self._modes.stationary)
        draws = self._draw(size + variability.innovations.shape[1])
        self._state = draws[:, :size] @ self._modes.stationary
        local = draws[:, size:] @ variability.innovations[-1] * variability.innovation_scale[-1]
        self._local = local / (1 - variability.ar1_coefficient.mean(0) ** 2).sqrt()

    def __len__(self) -> int:
        return len(self._generators)

    def advance(self) -> Tensor:
        """The next year's standard normal values, (step, member, place)."""
        variability, count = self._variability, len(self._modes)
        if not self._ahead:
            steps, size = len(variability.gains), count + variability.innovations.shape[1]
            years = min(-(-_DRAWN_AT_ONCE // (steps * size)), 100)
            self._ahead.extend(self._draw(years, steps, size).permute(1, 2, 0, 3))
        draws = self._ahead.popleft()
        self._state, indices = self._modes.advance(self._state, draws[..., :count])
        year, local = variability.local_innovations(draws[..., count:]), self._local
        for innovation, coefficient in zip(year, variability.ar1_coefficient, strict=True):
            local = innovation.addcmul_(coefficient, local)
        self._local = local.clone()
        return variability.add_maps(year, indices).mul_(variability.gains[:, None])

    def follow(self, values: Tensor, pool: csr_array) -> Tensor:
        """Take on a real year's (step, place) values, and return each step's forecast from the one before."""
        modes, variability = self._modes, self._variability
        pooled = torch.from_numpy((pool @ values.cpu().numpy().T).T).to(values)
        state, foreseen, seen = self._state[0], [], []
        for observed, transition in zip(pooled @ modes.projection, modes.transitions, strict=True):
            state = state @ transition
            foreseen.append(modes.indices(state))
            state = state + (observed - state[: len(modes)]) @ modes.gain
            seen.append(modes.indices(state))
        local = variability.add_maps(values[:, None].clone(), -torch.stack(seen)[:, None])[:, 0]
        carried = variability.ar1_coefficient * torch.cat([self._local[:1], local[:-1]])
        self._state, self._local = state.expand(len(self), -1), local[-1].expand(len(self), -1)
        return variability.add_maps(carried[:, None], torch.stack(foreseen)[:, None])[:, 0]

    def _draw(self, *shape: int) -> Tensor:
        draws = np.empty((len(self), *shape), np.float32)
        for generator, row in zip(self._generators, draws, strict=True):
            generator.standard_normal(dtype=np.float32, out=row)
        return torch.from_numpy(draws).to(self._modes.stationary.device)
