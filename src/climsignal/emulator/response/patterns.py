"""One variable's maps: pattern scaling, and the departures from it that the prior and the runs support.

For each harmonic of the year and each cell, the coefficients B on the features have the prior

    B ~ N(D, σ² (κ b bᵀ + Λ))

where b gives the forced warming, σ² is the cell's noise, κ is large, and D and Λ are the prior's departures
from pattern scaling. Noise can outweigh that prior in the annual cycle, and wherever the runs set its size.
Those fits are then shrunk by their singular values (Gavish and Donoho 2017).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from climsignal.emulator.training_data import RunSet, Sample, block_years
from climsignal.stats.bayesian import posterior_root, relevance
from climsignal.stats.harmonics import harmonics, terms_by_order
from climsignal.stats.shrinkage import Noise

# In years times (W m⁻²)²: directions through the features that vary less are dropped, and the rest are
# steadied.
_LEAST_VARIANCE, _RIDGE = 0.003, 0.1
_MOST_DECADES = 32


@dataclass(frozen=True, eq=False)
class Moments:
    """XᵀX and Xᵀy for centred features X, for each harmonic of the year of y, in the features' own units."""

    centres: np.ndarray
    """(step, feature)."""
    gram: np.ndarray
    climate: np.ndarray
    """(step, variable, cell)."""
    varies: np.ndarray
    directions: np.ndarray
    """(feature, direction), which times `products` is Xᵀy."""
    products: np.ndarray
    """(term, direction, variable, cell)."""
    decade_features: np.ndarray
    decade_fields: np.ndarray
    """(decade, variable, cell) sums of annual anomalies, scaled so that white noise keeps its variance.

    Past the first few, decades are added to earlier ones with random signs.
    """

    @classmethod
    def of(cls, data: RunSet, gains: np.ndarray) -> Self:
        """`gains` bring the features to like sizes."""
        raw = np.concatenate([run.features for run in data.runs])
        raw = raw.reshape(*raw.shape[:2], -1)
        centres = raw.mean(0).astype(np.float32)
        scaled = ((raw - centres) * gains).transpose(1, 0, 2)
        variances, directions = np.linalg.eigh((scaled.mT @ scaled).mean(0))
        variances, directions = (
            variances[variances > _LEAST_VARIANCE],
            directions[:, variances > _LEAST_VARIANCE],
        )
        # Features differ a little with the step of the year. Each step is solved with its own, and put on the
        # mean.
        grams = (scaled @ directions).mT @ (scaled @ directions) + _RIDGE * np.eye(len(variances))
        solvers = gains[:, None] * directions @ np.linalg.solve(grams, np.diag(variances + _RIDGE))
        shape = (len(centres), *data.layout.valid.shape)
        totals, varies = np.zeros(shape), np.zeros(shape, bool)
        products = np.zeros((len(centres), len(variances), *shape[1:]), np.float32)
        summing, done = _decade_sums(data.year_count), 0
        decades = np.zeros((len(summing), *shape[1:]), np.float32)
        first = data.runs[0]
        origin = np.nan_to_num(data.read(first, first.first_year, first.first_year))
        for features, fields in data.with_features("Fitting the forced response"):
            fields -= origin  # Sums of small numbers keep their digits.
            totals += fields.sum(0)
            varies |= fields.any(0)
            decades += np.tensordot(summing[:, done : done + len(fields)], fields.mean(1), 1)
            done += len(fields)
            centred = features.reshape(*features.shape[:2], -1) - centres
            for step, weights in enumerate((centred.transpose(1, 0, 2) @ solvers).astype(np.float32)):
                products[step] += np.tensordot(weights.T, fields[:, step], 1)
        waves = harmonics(len(centres)).astype(np.float32)
        for direction in range(len(variances)):
            products[:, direction] = np.tensordot(waves, products[:, direction], 1)
        directions /= gains[:, None]
        climate = (origin + totals / data.year_count).astype(np.float32)
        decades -= np.multiply.outer(summing.sum(1), totals.mean(0) / data.year_count)
        gram, decade_features = directions * variances @ directions.T, summing @ (raw - centres).mean(1)
        return cls(centres, gram, climate, varies, directions, products, decade_features, decades)


def _decade_sums(years: int) -> np.ndarray:
    """(decade, year). Short records have shorter decades, so that there are enough."""
    decade = np.arange(years) // block_years(years)
    signs = np.random.default_rng(0).choice([-1, 1], decade[-1] + 1)[decade]
    sums = np.eye(_MOST_DECADES)[decade % _MOST_DECADES].T[: decade[-1] + 1] * signs
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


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
    """(term, feature, cell): D of the first few terms, on the scale of `harmonics`."""
    shrinks_annual: bool = True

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
        if self.departures is not None and terms[-1] < len(self.departures):
            expected = self.departures[terms]
            products = products - gram @ expected
            values = values - (features @ expected[..., cells]).transpose(1, 0, 2)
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
        kept = np.ones_like(kept) if terms == [0] and not (self.blocks and self.shrinks_annual) else kept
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
