"""The climate of `builtin:world`: the observed one, changed by each member's own draw of the response."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from climsignal.emulator.drivers.depth import BANDS
from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.distributions import RainTotal
from climsignal.emulator.parameters import EVERY, Index, Part, axes
from climsignal.emulator.response.assessed import VARIABLES, Amplitudes, AssessedResponse, Draws
from climsignal.emulator.response.zonal import at_latitudes
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.emulator.variability.copula import Copula
from climsignal.emulator.variability.model import InternalVariability
from climsignal.emulator.years import MONTHS, step_shares
from climsignal.runtime.errors import InputError
from climsignal.runtime.slicing import slices
from climsignal.stats.harmonics import harmonics
from climsignal.stats.quantiles import POINTS, WEIGHTS

# Rain follows its pattern in a straight line until it has lost most of itself, and then nears zero.
_SHARPNESS = 10.0
_VALUES_A_GROUP = 2**18
_DRAWS_FOR_MOMENTS = 256


@dataclass(frozen=True, eq=False)
class ObservedClimate(Part):
    """Harmonics of the annual cycle: of temperature, and of the square root of rain."""

    harmonics: Tensor = axes("term variable cell", bits=13)

    def monthly(self) -> Tensor:
        """(month, variable, cell)."""
        waves = self.harmonics.new_tensor(harmonics(MONTHS)[: len(self.harmonics)].T)
        temperature, root = torch.tensordot(waves, self.harmonics, 1).unbind(1)
        return torch.stack([temperature, root.square()], 1)


@dataclass(frozen=True, eq=False)
class RelativeMarginals(Part):
    """For a standard normal z, temperature is μ + spread z, and rain is μ max(level + slope z, 0)³.

    A normal cube root is close to a gamma distribution (Wilson and Hilferty 1931). Its mean here is μ.
    """

    spread: Tensor = axes("step cell", bits=8)
    level: Tensor = axes("step cell", bits=10)
    slope: Tensor = axes("step cell", bits=10)


class _Members:
    """Their draws, and the maps of those once they are needed."""

    def __init__(self, response: AssessedResponse, draws: Draws) -> None:
        self.draws, self._patterns = draws, response.patterns

    @cached_property
    def warming_patterns(self) -> Tensor:
        return self._patterns.drawn(self.draws.pattern)

    @cached_property
    def cooling_patterns(self) -> Tensor:
        return self._patterns.of_cooling(self.draws)

    @cached_property
    def tropospheric_patterns(self) -> Tensor:
        return torch.tensordot(self.draws.tropospheric, self._patterns.eofs, 1)[:, None]


class WorldClimate:
    """A `MarginalClimate` in which every member is one plausible world."""

    has_network, members_hold_error = False, True

    def __init__(
        self,
        layout: Layout,
        observed: ObservedClimate,
        response: AssessedResponse,
        marginals: RelativeMarginals,
        device: torch.device,
    ) -> None:
        self.layout, self.device = layout, device
        self.parts = {"observed": observed, "response": response, "marginals": marginals}
        self.cells: Index = EVERY  # Those that are worked out,
        self._given: Index = EVERY  # and those of them that are returned.
        self._variables: Sequence[str] = VARIABLES
        self._response, self._marginals = response.to(device), marginals.to(device)
        self._climate = observed.monthly().to(device)
        self._from_bands = self._climate.new_tensor(at_latitudes(np.eye(len(BANDS)), layout.cells.lat))
        self._rain_weights = self._climate.new_tensor(layout.weights[1])

    def saved(self) -> dict[str, Any]:
        self._require_whole()
        return {name: part.state() for name, part in self.parts.items()}

    @property
    def spread(self) -> np.ndarray:
        rain = 3 * self._climate[:, 1] * self._marginals.slope
        return torch.stack([self._marginals.spread, rain], 1).mean(0).cpu().numpy()

    def subset(self, variables: Sequence[int], cells: np.ndarray) -> Self:
        self._require_whole()
        part, chosen = copy(self), torch.as_tensor(cells, device=self.device)
        part._variables = [VARIABLES[index] for index in variables]
        if "pr" in part._variables:  # Rain is scaled to its global total, which takes every cell.
            part._given = EVERY if np.array_equal(cells, np.arange(len(self.layout.cells))) else chosen
            return part
        part.cells, part._response = chosen, self._response.subset(chosen)
        part._marginals = self._marginals.subset(chosen)
        part._climate, part._from_bands = self._climate[..., chosen], self._from_bands[:, chosen]
        return part

    def start(self, state: State) -> _Members:
        numbers = state.members if state.replicates is None else state.replicates
        return _Members(self._response, self._response.draws(numbers, state.seed))

    def prepare(self, state: State, years: Sequence[ForcingYear]) -> None:
        """Members share no distributions."""

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        if state is None:
            return torch.stack([self._mean_of_worlds(year.features) for year in years], 1)[..., self._given]
        fields = self._climate.new_empty(len(state.members), len(years), *self._shape)
        for index, year in enumerate(years):
            amplitudes = self._response.amplitudes(year.features, state.response.draws)
            for rows in self._groups(len(fields)):
                self._fill(fields[rows, index], state.response, amplitudes, rows)
        return fields[..., self._given]

    def temperature_means(self, state: State | None, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`mean`'s temperature times (cell, place) `weights`, from (row, month, ...) features of whole years.

        Temperature is linear in its patterns, so they are averaged first.
        """
        if self._given is not EVERY:
            raise InputError("Means over some cells need a subset of tas alone, or one of all cells.")
        shares, response = self._climate.new_tensor(weights), self._response
        averaged = replace(response.global_mean, departures=response.global_mean.departures @ shares)
        members = None if state is None else state.response
        amplitudes = replace(response, global_mean=averaged).amplitudes(features, members and members.draws)
        by_year: list[Any] = [
            None if values is None else values.unflatten(1, (-1, MONTHS)) for values in amplitudes
        ]
        warming, tropospheric, departures, _, zonal_cooling, _ = by_year
        usual = response.patterns.moments(annual=False)[0][None]
        means = departures + warming * (
            (members.warming_patterns if members else usual)[:, None, :, 0] @ shares
        )
        if members:
            means += tropospheric * (members.tropospheric_patterns[:, None, :, 0] @ shares)
        if zonal_cooling is not None:
            pattern = (members.cooling_patterns if members else usual)[:, :, 0]
            by_band = (pattern[:, :, None] * shares.T) @ self._from_bands.T
            means += torch.einsum("rymb,rmpb->rymp", zonal_cooling, by_band)
        observed = self._climate[:, 0].cpu().numpy() @ weights
        return (observed + means.cpu().numpy()).reshape(len(means), -1, weights.shape[1])

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> Tensor:
        """The standard deviation of the worlds' responses. It is small in the observed climate's years."""
        shares = step_shares(MONTHS)
        features = [
            np.einsum("m,rm...->r...", shares, y.features)[:, None] if annual else y.features for y in years
        ]
        spread = torch.stack([self._moments(one, annual)[1].sqrt_() for one in features])
        rain = self._climate[:, 1]
        spread[:, :, 1] *= rain.new_tensor(shares) @ rain if annual else rain
        return spread[:, :, self._indices][..., self._given]

    def at(self, places: Tensor, state: State, forcing: ForcingYear) -> Tensor:
        normal, totals = places[..., :-1].unflatten(-1, self._shape[1:]), places[..., -1]
        amplitudes = self._response.amplitudes(forcing.features, state.response.draws)
        fields = self._climate.new_empty(normal.shape)
        for rows in self._groups(len(fields)):
            self._fill(fields[rows], state.response, amplitudes, rows)
            if "pr" not in self._variables:
                self._vary(fields[rows], normal[rows])
                continue
            rain = RainTotal(self._variables.index("pr"), self._rain_weights)
            expected = fields[rows, :, rain.variable] @ rain.weights
            rain.impose(self._vary(fields[rows], normal[rows]), expected + totals[rows])
        return fields[..., self._given]

    def normal_scores(self, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        self._require_whole()
        mean, marginals = self._mean_of_worlds(forcing.features[:1])[0], self._marginals
        seen = mean.new_tensor(truth)
        temperature = (seen[:, 0] - mean[:, 0]) / marginals.spread
        rain = ((seen[:, 1] / mean[:, 1]) ** (1 / 3) - marginals.level) / marginals.slope
        total = (seen[:, 1] - mean[:, 1]).nan_to_num() @ self._rain_weights
        return torch.column_stack([torch.cat([temperature, rain], 1).nan_to_num().clamp(-5, 5), total])

    def mean_given(self, forcing: ForcingYear, centre: Tensor, spread: Tensor) -> Tensor:
        mean = self._mean_of_worlds(forcing.features[:1]).repeat(len(POINTS), 1, 1, 1)
        normal = (centre + POINTS.to(mean)[:, None, None] * spread)[..., :-1].unflatten(-1, self._shape[1:])
        return torch.tensordot(WEIGHTS.to(mean), self._vary(mean, normal), 1)

    def _fill(self, fields: Tensor, members: _Members, amplitudes: Amplitudes, rows: slice) -> None:
        """Write these members' (member, month, variable, cell) forced response."""
        warming, tropospheric, departures, cooling, zonal_cooling, zonal_rain = amplitudes
        for field, index in zip(fields.unbind(2), self._indices, strict=True):
            is_rain, pattern = VARIABLES[index] == "pr", members.warming_patterns[rows, :, index]
            base = (
                field.new_ones(())
                if is_rain
                else self._climate[:, index] + departures[rows if len(departures) > 1 else 0]
            )
            torch.addcmul(base, warming[rows], pattern, out=field)
            field.addcmul_(tropospheric[rows], members.tropospheric_patterns[rows, :, index])
            if cooling is not None and zonal_cooling is not None and zonal_rain is not None:
                size = cooling[rows] if is_rain else zonal_cooling[rows] @ self._from_bands
                field.addcmul_(size, members.cooling_patterns[rows, :, index])
                if is_rain:
                    field += zonal_rain[rows] @ self._from_bands
            if is_rain:
                torch.mul(softplus(field, _SHARPNESS), self._climate[:, index], out=field)

    def _vary(self, mean: Tensor, normal: Tensor) -> Tensor:
        """Add internal variability to `mean`, in place."""
        marginals = self._marginals
        for name, field, scores in zip(self._variables, mean.unbind(2), normal.unbind(2), strict=True):
            if name == "pr":
                field *= torch.addcmul(marginals.level, marginals.slope, scores).relu_().pow_(3)
            else:
                field.addcmul_(marginals.spread, scores)
        return mean

    def _mean_of_worlds(self, features: np.ndarray) -> Tensor:
        """(row, month, variable, cell). Rain's bend is that of a normal variable which is cut at zero."""
        rows = []
        for row in features:
            change, variance = self._moments(row[None], annual=False)
            share, spread = 1 + change[:, 1], (variance[:, 1] + (math.pi / _SHARPNESS) ** 2 / 3).sqrt()
            density = (-0.5 * (share / spread) ** 2).exp() / math.sqrt(2 * math.pi)
            share = (share * torch.special.ndtr(share / spread) + spread * density).clamp(min=1e-6)
            rows.append(torch.stack([self._climate[:, 0] + change[:, 0], self._climate[:, 1] * share], 1))
        return torch.stack(rows)[:, :, self._indices]

    def _moments(self, features: np.ndarray, annual: bool) -> tuple[Tensor, Tensor]:
        """The (step, variable, cell) mean and variance of the change, for one row of features."""
        patterns, middle = self._response.patterns, self._response.amplitudes(features, None)
        (pattern, pattern_variance), correlation = patterns.moments(annual), patterns.correlation
        drawn = self._response.amplitudes(features, self._draws_for_moments)
        means, variances = [], []
        for index, name in enumerate(VARIABLES):
            (usual_b, usual_z), (b, z) = middle.stratospheric(name), drawn.stratospheric(name)
            net, extra = drawn.warming + b - middle.warming - usual_b, z - usual_z
            squares = (drawn.warming + correlation * b) ** 2 + (1 - correlation**2) * b**2
            net_net, net_extra, extra_extra, size = (
                self._on_cells(product.mean(0))
                for product in (net * net, net * extra, extra * extra, squares)
            )
            mean = pattern[:, index]
            means.append(self._on_cells((middle.warming + usual_b)[0]) * mean + self._on_cells(usual_z[0]))
            variances.append(
                net_net * mean**2 + 2 * net_extra * mean + extra_extra + size * pattern_variance[:, index]
            )
        means[0] += middle.departures[0]
        tropospheric = middle.tropospheric[0, ..., None] ** 2 * patterns.moments(annual=True)[1]
        return torch.stack(means, 1), (torch.stack(variances, 1) + tropospheric).clamp_(min=0)

    def _on_cells(self, values: Tensor) -> Tensor:
        return values if values.shape[-1] == 1 else values @ self._from_bands

    @cached_property
    def _draws_for_moments(self) -> Draws:
        return self._response.draws(range(_DRAWS_FOR_MOMENTS), 0)

    @property
    def _indices(self) -> list[int]:
        return [VARIABLES.index(name) for name in self._variables]

    @property
    def _shape(self) -> tuple[int, int, int]:
        return MONTHS, len(self._variables), self._climate.shape[-1]

    def _groups(self, count: int) -> list[slice]:
        """Of members, few enough to stay in cache."""
        size = count if self.device.type == "cuda" else _VALUES_A_GROUP // math.prod(self._shape)
        return list(slices(count, max(size, 1)))

    def _require_whole(self) -> None:
        if self._variables is not VARIABLES:
            raise InputError(
                "A subset of an emulator can only draw members. Use the whole emulator for this."
            )


def fit(*arguments: Any) -> NoReturn:
    raise InputError("builtin:world is not fitted to your runs. For those, use --model default.")


def restore(
    layout: Layout,
    settings: EmulatorSettings,
    summary: dict[str, Any],
    saved: dict[str, Any],
    device: torch.device,
) -> Parts:
    climate = WorldClimate(
        layout,
        ObservedClimate.restore(saved["observed"]),
        AssessedResponse.restore(saved["response"]),
        RelativeMarginals.restore(saved["marginals"]),
        device,
    )
    return climate, Copula(InternalVariability.restore(saved["variability"]), device)
