"""The fitted marginal distributions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from climsignal.data.variables import VARIABLES
from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.distributions import Distributions, RainTotal
from climsignal.emulator.marginals.features import LocalFeatures, StaticFeatures
from climsignal.emulator.marginals.local import LocalStatistics, LocalWarming, Sums, residual_spread
from climsignal.emulator.marginals.network import Shaper, TrainedNetwork
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.emulator.training_data import RunSet
from climsignal.stats.ridge import ridge_regression


@dataclass(frozen=True, eq=False)
class Marginals(Part):
    """Each value is clip(μ + σ (m + g(z))), for a standard normal z and the forced response μ.

    σ is the cell's standard deviation at that step of the year. Without a network g(z) = z. With one, g is
    a rising piecewise-linear map, fitted with the shift m by quantile regression (Koenker and Bassett 1978).
    """

    spread: Tensor = axes("step variable cell", bits=9)
    linear_balance: Tensor | None = axes("term variable", default=None)
    """The part of m that keeps area means on μ, if the network is off."""
    network_balance: Tensor | None = axes("term variable", default=None)
    network: TrainedNetwork | None = None
    warming: LocalWarming | None = None
    local: LocalStatistics | None = None

    @classmethod
    def fit(
        cls, data: RunSet, response: ForcedResponse, network: TrainedNetwork | None, device: torch.device
    ) -> Self:
        blocks = data.with_features("Measuring each cell")
        if network is None:
            fitted = cls.of(spread=residual_spread(blocks, response))
        else:
            features = np.concatenate([run.features for run in data.runs])
            warming = LocalWarming.fit(features, response, data.layout.temperature_index)
            sums = Sums.of(blocks, response, warming)
            fitted = cls.of(
                spread=sums.spread, network=network, warming=warming, local=LocalStatistics.fit(sums)
            )

        def balance(marginals: Marginals) -> Tensor | None:
            return fit_balance(data, marginals.distributions(data.layout, response).to(device))

        linear = balance(fitted.without_network())
        return replace(fitted, linear_balance=linear, network_balance=balance(fitted) if network else None)

    def without_network(self) -> "Marginals":
        return Marginals(self.spread, self.linear_balance)

    def distributions(self, layout: Layout, response: ForcedResponse) -> Distributions:
        normal = replace(Distributions.normal(layout, response, self.spread), rain=RainTotal.fit(layout))
        if not (self.network and self.warming and self.local):
            return replace(normal, balance=self.linear_balance)
        static = StaticFeatures.gather(layout, response, self.network.scales)
        local = LocalFeatures.gather(static, self.warming, self.spread, self.local)
        shaper = Shaper(self.network.module(), self.network.switches, static, local)
        return replace(normal, shaper=shaper, balance=self.network_balance)


_MOST_YEARS = 200
_RIDGE_YEARS = 3.0
# Their area means are close to linear, and gain from the prior. Ice, snow and thaw bend, so with a network
# theirs are kept on the runs' own.
_LINEAR = ("temperature", "precipitation")


@torch.no_grad()
def fit_balance(data: RunSet, distributions: Distributions) -> Tensor | None:
    """(feature + 1, variable): a shift of all cells, in spreads, that follows the forcing, if needed.

    It keeps each area mean on the forced response. Clipping at a bound and training the network each leave an
    error that is too small to see in any cell, yet can be the size of a global mean's whole variability.
    """
    if distributions.shaper is None and not distributions.bounds.isfinite().any():
        return None
    features, state = np.unique(
        np.concatenate([run.features for run in data.runs]), return_inverse=True, axis=0
    )
    chosen = np.random.default_rng(0).permutation(len(features))[:_MOST_YEARS]
    real = pd.DataFrame(np.concatenate([run.yearly_means.mean(1) for run in data.runs])).groupby(state).mean()
    features, real = features[chosen], real.to_numpy()[chosen].T
    shortfalls, effects, linear = _annual_errors(distributions, features, data.layout.weights)
    bends = [
        name not in VARIABLES or VARIABLES[name].quantity not in _LINEAR for name in data.layout.variables
    ]
    shortfalls[bends] += (real - linear)[bends] if distributions.shaper else 0
    standard = distributions.response.standardise(features).mean(1).cpu().numpy()
    standard, balance = np.column_stack([standard, np.ones(len(standard))]), []
    for error, effect in zip(shortfalls, effects, strict=True):
        size = np.sqrt(np.mean(effect**2)) + 1e-30
        design = standard * (effect / size)[:, None]
        balance.append(ridge_regression(design.T @ design, design.T @ error / size, _RIDGE_YEARS))
    return torch.tensor(np.array(balance).T, dtype=torch.float32).contiguous()


def _annual_errors(distributions: Distributions, features: np.ndarray, area: np.ndarray) -> np.ndarray:
    """(3, variable, year): the mean's shortfall, the effect of shifting one spread, and the response."""
    response, weights = distributions.response, torch.from_numpy(area).to(distributions.device)
    amplitudes = response.amplitudes(response.standardise(features))
    totals = weights.new_zeros(3, len(features), len(weights))
    for rows, cells, quantiles in distributions.tiles(features):
        (low, high), own = quantiles.bounds, response.subset(cells)
        linear = own.climate + own.change(amplitudes[rows])
        effect = ((quantiles.median > low) & (quantiles.median < high)) * distributions.spread[..., cells]
        for total, field in zip(totals, (linear - quantiles.mean(), effect, linear), strict=True):
            total[rows] += (field.mean(1) * weights[:, cells]).sum(-1)
    return totals.mT.double().cpu().numpy()
