"""The `default` and `linear` models at work: standard normal variability, mapped through each marginal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from climsignal.emulator.engine import ForcingYear, InitialConditions
from climsignal.emulator.fitting import StatisticalModel
from climsignal.emulator.layout import Layout
from climsignal.emulator.parameters import EVERY, Index
from climsignal.emulator.response.error import ResponseError
from climsignal.emulator.runs import RunSet
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.variability.modes import pooling
from climsignal.emulator.variability.realisations import Realisations
from climsignal.runtime.errors import InputError
from climsignal.runtime.slicing import slices
from climsignal.runtime.threads import one_thread
from climsignal.stats.quantiles import Quantiles

# Members' cells and steps that are mapped at once: few enough to stay in cache.
_VALUES_A_GROUP = {"cpu": 3 * 2**15, "cuda": 3 * 2**22}
_MOST_KEPT_BYTES, _BYTES_A_MARGINAL = 2**28, 60


@dataclass
class _Members:
    conditions: InitialConditions
    realisations: Realisations | None = None
    """Made when first needed, since the forced response has no use for them."""
    replicates: np.ndarray | None = None
    """Each member's row of `weights`."""
    weights: Tensor | None = None


class StatisticalEngine:
    def __init__(
        self, layout: Layout, model: StatisticalModel, summary: dict[str, Any], device: torch.device
    ) -> None:
        self.model, self.summary, self._layout, self._device = model, summary, layout, device
        self._distributions = model.marginals.distributions(layout, model.response).to(device)
        self._variability, self._shape = model.variability.to(device), layout.valid.shape
        self._cells: Index = EVERY  # Those that are worked out,
        self._given: Index = EVERY  # and those of them that are returned.
        self._shared: dict[int, tuple[np.ndarray, list[tuple[slice, Quantiles]]]] = {}

    @classmethod
    def fit(cls, data: RunSet, settings: EmulatorSettings, device: torch.device, work: Path | None) -> Self:
        with one_thread() if data.layout.is_small else nullcontext():
            return cls(data.layout, *StatisticalModel.fit(data, settings, device, work), device)

    @classmethod
    def restore(
        cls,
        layout: Layout,
        settings: EmulatorSettings,
        summary: dict[str, Any],
        weights: dict[str, Any],
        device: torch.device,
    ) -> Self:
        return cls(layout, StatisticalModel.restore(weights), summary, device)

    def weights(self) -> dict[str, Any]:
        self._require_whole()
        return self.model.state()

    def without_network(self) -> "StatisticalEngine":
        self._require_whole()
        skill = {
            name: {score: scores.get(f"{score}_linear", value) for score, value in scores.items()}
            for name, scores in self.summary["skill"].items()
        }
        model = replace(self.model, marginals=self.model.marginals.without_network())
        return StatisticalEngine(
            self._layout, model, {"held_out": self.summary["held_out"], "skill": skill}, self._device
        )

    def subset(self, variables: Sequence[int], cells: np.ndarray) -> "StatisticalEngine":
        """Gives the same values for these variables and cells, and spares the work on the others."""
        self._require_whole()
        engine, rain, count = copy(self), self._distributions.rain, self._shape[1]
        rain = rain if rain and rain.variable in variables else None
        chosen = torch.as_tensor(cells, device=self._device)
        # Rain is scaled to its global total, which takes every cell.
        engine._cells, engine._given = (
            (torch.arange(count, device=self._device), chosen) if rain else (chosen, EVERY)
        )
        places = (count * chosen.new_tensor(variables)[:, None] + engine._cells).ravel()
        engine._variability = self._variability.along(
            "place", torch.cat([places, places.new_tensor([self._layout.valid.size])])
        )
        engine._distributions, engine._shared = self._distributions.subset(engine._cells).only(variables), {}
        engine._shape = (len(variables), len(engine._cells))
        vars(engine).pop("_error", None)
        return engine

    @torch.no_grad()
    def start(self, conditions: InitialConditions) -> _Members:
        state = _Members(conditions)
        if conditions.initial is not None and conditions.initial_features is not None:
            years = np.split(conditions.initial, len(conditions.initial_features))
            for features, fields in zip(conditions.initial_features, years, strict=True):
                self._follow(state, features[None], fields)
        if conditions.replicates is not None:
            distinct, state.replicates = np.unique(conditions.replicates, return_inverse=True)
            state.weights = self._error.weights(distinct.tolist())
        return state

    @torch.no_grad()
    def prepare(self, state: _Members, years: Iterable[ForcingYear]) -> None:
        """Find the distributions of the years that no other thread has begun, so that threads share them."""
        for one in years if state.weights is None else ():
            if len(one.features) == 1 and one.year not in self._shared and self._has_room():
                self._shared[one.year] = np.empty(0), []
                self._shared_tiles(one)

    @torch.no_grad()
    def step(self, state: _Members, forcing: ForcingYear) -> Tensor:
        places, rain = self._realisations(state).advance().transpose(0, 1), self._distributions.rain
        normal, totals = self._maps(places), places[..., -1]
        fields = torch.empty(normal.shape, device=self._device)
        for groups, cells, quantiles in self._tiles(state, forcing, len(fields)):
            expected = rain.expected(quantiles, cells) if rain else None
            for members in groups:
                if isinstance(members, slice):
                    quantiles.at(normal[members, ..., cells], out=fields[members, ..., cells])
                else:
                    fields[members, ..., cells] = quantiles.at(normal[members, ..., cells])
                if expected is not None:
                    totals[members] += expected
        if rain:
            rain.impose(fields, totals)
        return fields[..., self._given]

    @torch.no_grad()
    def expected(self, state: _Members | None, forcing: ForcingYear) -> Tensor:
        """The mean of endless members, for each row of the features or each replicate in `state`."""
        count = len(forcing.features if state is None or state.replicates is None else state.replicates)
        fields = torch.empty(count, self._layout.steps_per_year, *self._shape, device=self._device)
        for groups, cells, quantiles in self._tiles(state, forcing, count):
            mean = quantiles.mean()
            for members in groups:
                fields[members, ..., cells] = mean
        return fields[..., self._given]

    @torch.no_grad()
    def error(self, features: np.ndarray, years: np.ndarray, annual: bool, guesses_pollution: bool) -> Tensor:
        """One standard deviation of the error of `expected`, or of its annual mean as a single step."""
        response, variables = self._distributions.response, self._distributions.variables or EVERY
        varies = self.model.response.varies.to(self._device)[:, variables][..., self._cells]
        own = self._error.widened(guesses_pollution)
        error = own.standard_deviation(response.standardise(features), years, annual)[:, :, variables]
        error *= varies.amax(0, keepdim=True) if annual else varies
        return error[..., self._given]

    @torch.no_grad()
    def step_one_ahead(self, state: _Members, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        centre = self._maps(self._follow(state, forcing.features[:1], truth))
        spread, fields = self._maps(self._variability.forecast_error), centre.new_empty(centre.shape)
        for _, cells, quantiles in self._distributions.tiles(forcing.features[:1]):
            fields[..., cells] = quantiles.mean_given(centre[None, ..., cells], spread[..., cells])[0]
        return fields

    def _realisations(self, state: _Members) -> Realisations:
        if state.realisations is None:
            own = state.conditions
            state.realisations = Realisations(self._variability, own.seed, own.members, own.stream)
        return state.realisations

    def _follow(self, state: _Members, features: np.ndarray, truth: np.ndarray) -> Tensor:
        self._require_whole()
        normal = self._distributions.normal_scores(features, [np.asarray(truth, np.float32)[None]])
        return self._realisations(state).follow(normal[0, 0], self._pool)

    def _maps(self, places: Tensor) -> Tensor:
        return places[..., :-1].unflatten(-1, self._shape)

    def _tiles(
        self, state: _Members | None, forcing: ForcingYear, count: int
    ) -> Iterator[tuple[Sequence[slice | Tensor], slice, Quantiles]]:
        """Groups of members, cells and their distributions. A forced state that is shared is found once."""
        tiles, weights = self._distributions.tiles, state.weights if state else None
        error = self._error.widened(bool(state and state.conditions.guesses_pollution))
        if len(features := forcing.features) > 1:
            own = (error, forcing.year, weights[state.replicates]) if state and weights is not None else None
            yield from (([rows], cells, quantiles) for rows, cells, quantiles in tiles(features, own))
        elif state is None or weights is None:
            size = max(1, _VALUES_A_GROUP[self._device.type] // self._distributions.spread[:, 0].numel())
            groups = slices(count, size)
            yield from ((groups, cells, quantiles) for cells, quantiles in self._shared_tiles(forcing))
        else:
            features = np.broadcast_to(features, (len(weights), *features.shape[1:]))
            for rows, cells, quantiles in tiles(features, (error, forcing.year, weights)):
                if np.all(state.replicates == np.arange(count)):
                    yield [rows], cells, quantiles
                    continue
                for row in range(len(quantiles.median)):
                    members = torch.from_numpy(np.flatnonzero(state.replicates == rows.start + row))
                    yield [members.to(self._device)], cells, quantiles.row(row)

    def _shared_tiles(self, forcing: ForcingYear) -> Iterable[tuple[slice, Quantiles]]:
        """Each year's latest are kept while there is room, since the next batch of members will ask again."""
        features, kept = self._shared.get(forcing.year, (np.empty(0), []))
        if np.array_equal(features, forcing.features):
            return kept
        tiles = ((cells, quantiles) for _, cells, quantiles in self._distributions.tiles(forcing.features))
        if forcing.year not in self._shared and not self._has_room():
            return tiles
        self._shared[forcing.year] = forcing.features.copy(), (kept := list(tiles))
        return kept

    def _has_room(self) -> bool:
        return len(self._shared) < _MOST_KEPT_BYTES // (
            _BYTES_A_MARGINAL * self._distributions.spread.numel()
        )

    def _require_whole(self) -> None:
        if self._distributions.variables is not None:
            raise InputError(
                "A subset of an emulator can only draw members. Use the whole emulator for this."
            )

    @cached_property
    def _error(self) -> ResponseError:
        return self.model.error.to(self._device).subset(self._cells)

    @cached_property
    def _pool(self) -> csr_array:
        return pooling(self._layout, self.model.marginals.spread.mean(0).numpy())
