"""One variable's maps: pattern scaling, and the departures from it that the prior and the runs support.

For each harmonic of the year and each cell, the coefficients B on the features have the prior

    B ~ N(D, σ² (κ b bᵀ + Λ))

where b gives the forced warming, σ² is the cell's noise, κ is large, and D and Λ are the prior's departures
from pattern scaling. Noise can outweigh that prior in the annual cycle, and wherever the runs set its size.
Those fits are then shrunk by their singular values (Gavish and Donoho 2017).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from climsignal.emulator.response.moments import Moments
from climsignal.emulator.training_data import Sample
from climsignal.stats.bayesian import posterior_root, relevance
from climsignal.stats.harmonics import harmonics, terms_by_order
from climsignal.stats.shrinkage import Noise

_FREE_PATTERN = 1e3
# How far the runs may shrink or widen the variance of a block of the prior.
_RELEVANCE = (0.25, 1e3)
# Quiet cells count for more, but only until their noise is this share of the mean.
_QUIET_CELLS = 0.05


class Pattern(NamedTuple):
    power: float
    term: int
    blend: np.ndarray
    """(feature,)."""
    map: np.ndarray


class Harmonic(NamedTuple):
    """The fit of one order of harmonic."""

    patterns: list[Pattern]
    root: np.ndarray
    """(feature, direction): times its transpose, the posterior covariance of B over σ²."""
    residuals: np.ndarray
    """(block, term, cell of the sample), scaled so that their mean square is σ²."""


@dataclass(frozen=True, eq=False)
class LocalRegression:
    moments: Moments
    sample: Sample
    variable: int
    area: np.ndarray
    """(cell,)."""
    warming: np.ndarray
    """(feature,): b."""
    fixed: np.ndarray
    blocks: list[np.ndarray]
    """Λ is `fixed` plus these, each of the size that makes the runs most likely."""
    departures: np.ndarray | None = None
    """(feature, cell): D of the annual mean."""

    def fit(self) -> list[Harmonic]:
        sample, moments = self.sample, self.moments
        waves, block_sums = harmonics(len(moments.centres)), sample.block_sums
        anomalies = sample.values[:, :, self.variable] - moments.climate[:, self.variable, sample.cells]
        values = waves @ np.tensordot(block_sums, anomalies, 1)
        features = np.tensordot(
            block_sums, sample.features.reshape(*anomalies.shape[:2], -1) - moments.centres, 1
        )
        orders = terms_by_order(len(waves))
        return [self._harmonic(terms, features.mean(1), values[:, terms]) for terms in orders]

    def _harmonic(self, terms: list[int], features: np.ndarray, values: np.ndarray) -> Harmonic:
        """`features` is (block, feature) and `values` is (block, term, cell of the sample)."""
        moments, cells, gram = self.moments, self.sample.cells, self.moments.gram
        products = moments.directions @ moments.products[terms, :, self.variable]
        if self.departures is not None and terms == [0]:
            expected = np.sqrt(len(moments.centres)) * self.departures
            products, values = products - gram @ expected, values - (features @ expected[:, cells])[:, None]
        seen, area = products[..., cells], self.area[cells] / self.area[cells].sum()
        fixed = self.fixed + _FREE_PATTERN * np.outer(self.warming, self.warming)
        covariance = sum(self.blocks, fixed)
        for remaining in range(2 * bool(self.blocks), -1, -1):
            root = posterior_root(gram, covariance)
            residuals = values - (features @ root @ root.T @ seen).transpose(1, 0, 2)
            residuals *= unbiasing(features, root)
            if remaining:
                noise = np.mean(residuals**2, (0, 1))
                weighted = seen * np.sqrt(area / (noise + _QUIET_CELLS * noise @ area + 1e-30))
                covariance = relevance(gram, (weighted @ weighted.mT).mean(0), fixed, self.blocks, _RELEVANCE)
        signal = root.T @ products
        directions, kept, powers = Noise(residuals, area).shrink(
            signal[..., cells], np.trace(root.T @ gram @ root)
        )
        kept = np.ones_like(kept) if terms == [0] and not self.blocks else kept
        patterns = [
            Pattern(
                powers[index], term, root @ directions[:, index], kept[index] * directions[:, index] @ own
            )
            for index in kept.nonzero()[0]
            for term, own in zip(terms, signal, strict=True)
        ]
        return Harmonic(patterns, root, residuals)


def unbiasing(features: np.ndarray, root: np.ndarray) -> float:
    """Restores the size of the residuals at (block, feature) rows, of which the fit took a share."""
    freedom = 1 + np.sum((features @ root) ** 2)
    return float(np.sqrt(1 / max(1 - freedom / len(features), 0.25)))
