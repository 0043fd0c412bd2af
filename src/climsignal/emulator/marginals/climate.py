"""The climate under a forcing: each cell's marginal distribution, about the forced response."""

import random
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.model import Marginals
from climsignal.emulator.parameters import EVERY, Index
from climsignal.emulator.response.error import ResponseError
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.emulator.state import ForcingYear, State
from climsignal.runtime.errors import InputError
from climsignal.runtime.slicing import slices
from climsignal.stats.quantiles import Quantiles

# Members' cells and steps that are mapped at once: few enough to stay in cache.
_VALUES_A_GROUP = {"cpu": 3 * 2**15, "cuda": 3 * 2**22}
_MOST_CACHED_BYTES, _BYTES_A_MARGINAL = 2**28, 60

Tiles = list[tuple[slice, Quantiles]]


class ForcedClimate:
    """The `Response` of the default and linear models. It also maps normal scores to fields, and back.

    A year that is linearised about a path takes the distributions of that path, and moves them by the linear
    response to each member's departure from it, and by the member's draw of the error.
    """

    members_hold_error = False

    def __init__(
        self,
        layout: Layout,
        forced: ForcedResponse,
        response_error: ResponseError,
        marginals: Marginals,
        device: torch.device,
    ) -> None:
        self.layout, self.device = layout, device
        self.forced, self.response_error, self.marginals = forced, response_error, marginals
        self.distributions = marginals.distributions(layout, forced).to(device)
        self.shape: tuple[int, ...] = layout.valid.shape
        self.variables: list[int] | slice = EVERY
        self.cells: Index = EVERY  # Those that are worked out,
        self._given: Index = EVERY  # and those of them that are returned.
        self._cache: dict[bytes, Tiles] = {}

    @classmethod
    def restore(cls, layout: Layout, saved: dict[str, Any], device: torch.device) -> Self:
        forced, error = ForcedResponse.restore(saved["response"]), ResponseError.restore(saved["error"])
        return cls(layout, forced, error, Marginals.restore(saved["marginals"]), device)

    def saved(self) -> dict[str, Any]:
        return {name: part.state() for name, part in self.parts.items()}

    @property
    def parts(self) -> dict[str, Any]:
        self._require_whole()
        return {"response": self.forced, "error": self.response_error, "marginals": self.marginals}

    @property
    def has_network(self) -> bool:
        return self.marginals.network is not None

    @property
    def spread(self) -> np.ndarray:
        """(variable, cell): the usual standard deviation of a step."""
        return self.marginals.spread.mean(0).numpy()

    def without_network(self) -> "ForcedClimate":
        self._require_whole()
        marginals = self.marginals.without_network()
        return ForcedClimate(self.layout, self.forced, self.response_error, marginals, self.device)

    def subset(self, variables: Sequence[int], cells: np.ndarray) -> Self:
        self._require_whole()
        part, rain = copy(self), self.distributions.rain
        part.cells = torch.as_tensor(cells, device=self.device)
        if rain and rain.variable in variables:  # Rain is scaled to its global total, which takes every cell.
            part.cells, part._given = torch.arange(self.shape[1], device=self.device), part.cells
        part.distributions = self.distributions.subset(part.cells).only(variables)
        part.variables, part.shape, part._cache = list(variables), (len(variables), len(part.cells)), {}
        for name in ("_error", "_linear"):
            vars(part).pop(name, None)
        return part

    def start(self, state: State) -> Tensor | None:
        """Each member's standard normal values for its draw of the error."""
        return None if state.replicates is None else self._error.weights(state.replicates)

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        weights = state.response if state else None
        if state and years[0].about is not None:
            about = [ForcingYear(y.year, y.inputs, y.about) for y in years if y.about is not None]
            departures = torch.stack([self._departure(state, year) for year in years], 1)
            return self._bounded(departures + self.mean(None, about))
        rows = len(years[0].features if weights is None else weights)
        features = np.stack([_rows(year.features, rows) for year in years], 1)
        errors = None
        if state and weights is not None:
            dates = np.tile([year.year for year in years], rows)
            errors = self._widened(state), dates, weights.repeat_interleave(len(years), 0)
        fields = torch.empty(rows * len(years), self.layout.steps_per_year, *self.shape, device=self.device)
        for some, cells, quantiles in self.distributions.tiles(np.concatenate(features), errors):
            fields[some, ..., cells] = quantiles.mean()
        return fields.unflatten(0, (rows, len(years)))[..., self._given]

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> Tensor:
        standard = self._linear.standardise(np.concatenate([year.features for year in years]))
        dates, varies = np.array([year.year for year in years]), self._linear.varies
        error = self._error.widened(infers_aerosol).standard_deviation(standard, dates, annual)
        error = error[:, :, self.variables] * (varies.amax(0, keepdim=True) if annual else varies)
        return error[..., self._given]

    def at(self, places: Tensor, state: State, forcing: ForcingYear) -> Tensor:
        """The (member, step, variable, cell) fields that (member, step, place) normal scores stand for."""
        normal, totals, rain = self._maps(places), places[..., -1].clone(), self.distributions.rain
        fields = torch.empty(normal.shape, device=self.device)
        for groups, cells, quantiles in self._tiles(state, forcing):
            expected = rain.expected(quantiles, cells) if rain else 0
            for members in groups:
                quantiles.at(normal[members, ..., cells], out=fields[members, ..., cells])
                totals[members] += expected
        if rain:
            rain.impose(fields, totals)
        fields = fields[..., self._given]
        return (
            fields if forcing.about is None else self._bounded(fields.add_(self._departure(state, forcing)))
        )

    def normal_scores(self, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        """The inverse of `at`, for one real year."""
        self._require_whole()
        return self.distributions.normal_scores(forcing.features[:1], [truth.astype(np.float32)[None]])[0, 0]

    def mean_given(self, forcing: ForcingYear, centre: Tensor, spread: Tensor) -> Tensor:
        """The expected fields, if their (step, place) normal scores have this centre and spread."""
        centre, spread = self._maps(centre), self._maps(spread)
        fields = centre.new_empty(centre.shape)
        for _, cells, quantiles in self.distributions.tiles(forcing.features[:1]):
            fields[..., cells] = quantiles.mean_given(centre[None, ..., cells], spread[..., cells])[0]
        return fields

    def prepare(self, state: State, years: Iterable[ForcingYear]) -> None:
        """Find the distributions of the years that no other thread has begun, so that threads share them."""
        for features in (year.features for year in years if state.response is None and year.about is None):
            if len(features) == 1 and features.tobytes() not in self._cache and len(self._cache) < self._room:
                self._cache[features.tobytes()] = []
                self._shared_tiles(features)

    def _tiles(
        self, state: State, forcing: ForcingYear
    ) -> Iterator[tuple[Iterable[slice], slice, Quantiles]]:
        """Groups of members, cells and their distributions. Those that members share are found once."""
        features, weights = (
            (forcing.features, state.response) if forcing.about is None else (forcing.about, None)
        )
        count = len(state.members)
        if len(features) == 1 and weights is None:
            size = max(1, _VALUES_A_GROUP[self.device.type] // self.distributions.spread[:, 0].numel())
            return ((slices(count, size), *tile) for tile in self._shared_tiles(features))
        errors = None if weights is None else (self._widened(state), np.full(count, forcing.year), weights)
        tiles = self.distributions.tiles(_rows(features, count), errors)
        return (([rows], cells, quantiles) for rows, cells, quantiles in tiles)

    def _shared_tiles(self, features: np.ndarray) -> Iterable[tuple[slice, Quantiles]]:
        """They are cached, since the next batch of members will ask for them again."""
        if cached := self._cache.get(key := features.tobytes()):
            return cached
        tiles = ((cells, quantiles) for _, cells, quantiles in self.distributions.tiles(features))
        if not self._room:
            return tiles
        if key not in self._cache and len(self._cache) >= self._room:
            # Years are asked for in a cycle, in which dropping the oldest would never give a hit.
            self._cache.pop(random.choice(list(self._cache)), None)
        self._cache[key] = (cached := list(tiles))
        return cached

    @property
    def _room(self) -> int:
        return _MOST_CACHED_BYTES // (_BYTES_A_MARGINAL * self.distributions.spread.numel())

    def _departure(self, state: State, forcing: ForcingYear) -> Tensor:
        """(member or 1, step, variable, cell): the linear change from the path in `forcing.about`."""
        assert forcing.about is not None
        linear, weights = self._linear, state.response
        path = linear.standardise(forcing.about)
        change = linear.change(linear.amplitudes(linear.standardise(forcing.features) - path))
        if weights is not None:
            error = self._widened(state)
            drawn = error.change(error.amplitudes(path, forcing.year, weights))[:, :, self.variables]
            change = torch.addcmul(change, drawn, linear.varies)
        return change[..., self._given]

    def _bounded(self, fields: Tensor) -> Tensor:
        for variable, (low, high) in enumerate(self.layout.bounds[:, self.variables].T.tolist()):
            if np.isfinite([low, high]).any():
                fields[..., variable, :].clamp_(low, high)
        return fields

    def _maps(self, places: Tensor) -> Tensor:
        return places[..., :-1].unflatten(-1, self.shape)

    def _widened(self, state: State) -> ResponseError:
        return self._error.widened(state.schedule.infers_aerosol)

    @cached_property
    def _error(self) -> ResponseError:
        return self.response_error.to(self.device).subset(self.cells)

    @cached_property
    def _linear(self) -> ForcedResponse:
        variables = torch.arange(len(self.layout.variables), device=self.device)[self.variables]
        return self.forced.to(self.device).subset(self.cells).along("variable", variables)

    def _require_whole(self) -> None:
        if self.variables != EVERY:
            raise InputError(
                "A subset of an emulator can only draw members. Use the whole emulator for this."
            )


def _rows(features: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(features, (count, *features.shape[1:]))
