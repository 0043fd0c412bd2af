"""One pass over the runs, for the sums that a regression of every cell on the features needs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from climsignal.emulator.training_data import RunSet, block_years
from climsignal.stats.harmonics import harmonics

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
