"""A distribution of forced responses: of the global warming, of its patterns, and of the effect of aerosol.

A member's change from the observed climate is  A P + B Q + Z + D + E R,  in K for temperature and as a share
of the observed rain. A is its warming, and P its pattern. B is its cooling by stratospheric aerosol, which
for temperature varies with latitude, and Q the pattern of that cooling. Z is what that aerosol does to zonal
rain. D is how temperature departs from pattern scaling in the mean model, as the ocean lags or tropospheric
aerosol changes. Models disagree most on the latter: E is in proportion to its warming, and R is a random map.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.years import MONTHS
from climsignal.stats.low_discrepancy import evenly

VARIABLES = ("tas", "pr")
SEASONS = ("DJF", "MAM", "JJA", "SON")
SEASON_MEANS = np.roll(np.repeat(np.eye(len(SEASONS)), 3, axis=1), -1, axis=1) / 3
"""(season, month)."""
# A world's blend of the climate models is mostly one of them.
_BLEND_SHARPNESS = 2.0
WARMING_DIRECTIONS = 22
"""Drawn even where a table gives the warming, so that a member's other draws stay the same."""


def _smoothest_months() -> np.ndarray:
    """(month, season): the least curved annual cycle that has given seasonal means."""
    curvature = np.roll(np.eye(MONTHS), 1, 0) - 2 * np.eye(MONTHS) + np.roll(np.eye(MONTHS), -1, 0)
    system = np.block([[curvature.T @ curvature, SEASON_MEANS.T], [SEASON_MEANS, np.zeros((4, 4))]])
    return np.linalg.inv(system)[:MONTHS, MONTHS:]


TO_MONTHS = torch.tensor(_smoothest_months(), dtype=torch.float32)


class Draws(NamedTuple):
    """Each member's coefficients of the global mean, and standard normal values for the rest."""

    coefficients: Tensor
    zonal: Tensor
    pattern: Tensor
    remainder: Tensor
    tropospheric: Tensor


@dataclass(frozen=True, eq=False)
class GlobalResponse(Part):
    """The global mean's coefficients on the driver's features.

    Those of the warming are mean + ξ root. The first direction is the climate's sensitivity. Its ξ is
    lognormal, with a mean of zero and a variance of one, since the assessed range is skewed. Those of
    stratospheric aerosol are a random blend of `coolings`, times a lognormal efficacy with a mean of one, so
    that aerosol cools every world.
    """

    centre: Tensor = axes("feature")
    """The features in the years of the observed climate."""
    mean: Tensor = axes("feature")
    root: Tensor = axes("direction feature")
    coolings: Tensor = axes("model feature")
    """Each climate model's, scaled to the mean model's efficacy."""
    efficacy_spread: Tensor = axes("cause")
    """Of its logarithm: the part that goes with the climate's sensitivity, and the rest."""
    is_stratospheric: Tensor = axes("feature")
    tropospheric: Tensor = axes("feature")
    """The coefficients of E."""
    departures: Tensor = axes("feature cell", bits=7)
    """Those of D."""
    depths: Tensor = axes("feature shape timescale")
    """Picks the features of each shape of stratospheric depth. The first shape is even depth."""
    skew: float = 0.0

    def coefficients(self, normal: Tensor) -> Tensor:
        """(member, feature) from (member, `directions`) standard normal values."""
        first, others, efficacy, blend = normal.split([1, WARMING_DIRECTIONS - 1, 1, len(self.coolings)], 1)
        sensitivity = (self.skew * first - self.skew**2 / 2).expm1() / np.expm1(self.skew**2) ** 0.5
        spread = self.efficacy_spread
        size = (torch.cat([first, efficacy], 1) @ spread - spread @ spread / 2).exp()[:, None]
        warming = self.mean + torch.cat([sensitivity, others[:, : len(self.root) - 1]], 1) @ self.root
        return warming + size * (_BLEND_SHARPNESS * blend).softmax(1) @ self.coolings

    @property
    def directions(self) -> int:
        return WARMING_DIRECTIONS + 1 + len(self.coolings)

    @property
    def mean_coefficients(self) -> Tensor:
        return self.mean + self.coolings.mean(0)


@dataclass(frozen=True, eq=False)
class Patterns(Part):
    """P = mean + (1 + slope) ξ eofs + η seasonal_eofs: the change for each K of global warming.

    Q has the same distribution. Its ξ and η have this `correlation` with P's, so that an injection which
    restores the global mean leaves a remainder in each region.
    """

    mean: Tensor = axes("season variable cell", bits=10)
    eofs: Tensor = axes("eof variable cell", bits=6)
    slope: Tensor = axes("season variable cell", bits=5)
    """Of a season's departure from the annual pattern, on that pattern."""
    seasonal_eofs: Tensor = axes("seasonal_eof season variable cell", bits=4)
    correlation: float = 0.0

    def __len__(self) -> int:
        return len(self.eofs) + len(self.seasonal_eofs)

    def drawn(self, normal: Tensor) -> Tensor:
        """(member, month, variable, cell) from (member, EOF)."""
        annual, seasonal = normal.split([len(self.eofs), len(self.seasonal_eofs)], 1)
        seasons = torch.tensordot(seasonal, self.seasonal_eofs, 1).add_(self.mean)
        seasons.addcmul_(1 + self.slope, torch.tensordot(annual, self.eofs, 1)[:, None])
        return (TO_MONTHS.to(seasons) @ seasons.flatten(2)).unflatten(2, seasons.shape[2:])

    def of_cooling(self, draws: Draws) -> Tensor:
        return self.drawn(
            self.correlation * draws.pattern + (1 - self.correlation**2) ** 0.5 * draws.remainder
        )

    def moments(self, annual: bool) -> tuple[Tensor, Tensor]:
        """The (month or 1, variable, cell) mean and variance."""
        return self._moments[annual]

    @cached_property
    def _moments(self) -> list[tuple[Tensor, Tensor]]:
        moments = []
        for steps in (TO_MONTHS.to(self.mean), TO_MONTHS.to(self.mean).mean(0, keepdim=True)):
            variance = torch.tensordot(steps, 1 + self.slope, 1).square() * self.eofs.square().sum(0)
            variance += torch.einsum("ms,esvc->emvc", steps, self.seasonal_eofs).square().sum(0)
            moments.append((torch.tensordot(steps, self.mean, 1), variance))
        return moments


@dataclass(frozen=True, eq=False)
class ZonalDepartures(Part):
    """How stratospheric aerosol departs from warming reversed: a mean, then one row for each direction."""

    temperature: Tensor = axes("term shape band")
    """As a share of the cooling that the same amount of even depth would give."""
    rain: Tensor = axes("term shape timescale band")
    """As a share of the usual rain, for each feature."""
    drying: Tensor = axes("term")
    """The share of all rain that is lost for each K of cooling, beyond what as much warming would add."""


class Amplitudes(NamedTuple):
    """(member, step, band or 1). The last three are None without stratospheric aerosol."""

    warming: Tensor
    tropospheric: Tensor
    departures: Tensor
    """(member or 1, step, cell)."""
    cooling: Tensor | None = None
    zonal_cooling: Tensor | None = None
    zonal_rain: Tensor | None = None

    def stratospheric(self, variable: str) -> tuple[Tensor, Tensor]:
        """B and Z."""
        nothing = torch.zeros_like(self.warming)
        b, z = (self.cooling, self.zonal_rain) if variable == "pr" else (self.zonal_cooling, None)
        return nothing if b is None else b, nothing if z is None else z


@dataclass(frozen=True, eq=False)
class AssessedResponse(Part):
    global_mean: GlobalResponse
    patterns: Patterns
    zonal: ZonalDepartures

    def draws(self, members: Sequence[int], seed: int) -> Draws:
        """They depend on the seed and each member's number alone.

        Sensitivity follows a low-discrepancy sequence, so that the first few members already span its range.
        """
        patterns = len(self.patterns), len(self.patterns), len(self.patterns.eofs)
        sizes = self.global_mean.directions, len(self.zonal.drying) - 1, *patterns
        normal = np.array([np.random.default_rng([2, seed, n]).standard_normal(sum(sizes)) for n in members])
        normal[:, 0] = ndtri(evenly(np.array(members), np.random.default_rng([3, seed]).random()))
        warming, *others = self.zonal.drying.new_tensor(normal).split(sizes, 1)
        return Draws(self.global_mean.coefficients(warming), *others)

    def amplitudes(self, features: np.ndarray, draws: Draws | None) -> Amplitudes:
        """From (member or 1, step, predictor, timescale) features. Without `draws`, their mean."""
        response, zonal = self.global_mean, self.zonal
        x = response.mean.new_tensor(features.reshape(*features.shape[:2], -1)) - response.centre
        coefficients = (response.mean_coefficients[None] if draws is None else draws.coefficients)[..., None]
        aerosol = x * response.is_stratospheric
        others = x - aerosol
        warming = others @ coefficients
        # Members that differ in their injection alone share one map of departures.
        departures = (others[:1] if (others == others[:1]).all() else others) @ response.departures
        agents = warming, (x @ response.tropospheric)[..., None].expand_as(warming), departures
        if not aerosol.any():
            return Amplitudes(*agents)
        cooling, depths = aerosol @ coefficients, _dot(x, response.depths)
        normal = x.new_zeros(1, len(zonal.drying) - 1) if draws is None else draws.zonal
        terms = torch.nn.functional.pad(normal, (1, 0), value=1.0)
        as_even = depths @ (response.depths[:, 0].T @ coefficients)[:, None]
        shares = as_even[..., 0] @ _dot(terms, zonal.temperature)
        rain = depths.flatten(2) @ _dot(terms, zonal.rain).flatten(1, 2)
        return Amplitudes(
            *agents, cooling, cooling + shares, rain + cooling * (terms @ zonal.drying)[:, None, None]
        )


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """`tensordot` over one axis, with less overhead for a controller's many small steps."""
    return (left @ right.flatten(1)).view(*left.shape[:-1], *right.shape[1:])
