"""A quantity in every member of a pathway, and its mean and spread across members and climate models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

_BISECTIONS = 30
_MOST_STUDENT_TERMS = 100


class Estimate(NamedTuple):
    value: Any
    low: Any
    high: Any


@dataclass(frozen=True, eq=False)
class MemberSample:
    values: np.ndarray
    """(member, ...), NaN where a member has none."""
    models: np.ndarray
    """(member,): positions in `model_weights`."""
    model_weights: Mapping[str, float]
    errors: np.ndarray
    """(model, replicate, ...): how far each draw of an emulator's error moves all values of that model."""
    worlds: np.ndarray | None = None
    """(member,): members of one climate model share their forced response only if they share this too."""

    @classmethod
    def of_one_model(cls, values: np.ndarray, errors: Sequence[float] | np.ndarray = ()) -> Self:
        return cls(values, np.zeros(len(values), int), {"": 1.0}, np.asarray(errors, float)[None])

    def map(self, linear: Callable[[np.ndarray], np.ndarray]) -> Self:
        """With a `linear` function of the last axes applied to the values, and so to their errors."""
        return replace(self, values=linear(self.values), errors=linear(self.errors))

    def by_world(self) -> tuple[Self, np.ndarray]:
        """With each world as a climate model, and no errors; and the climate model of each.

        So the members of a warming table, or those that each hold a draw of the error, count in an
        interval just as climate models do.
        """
        if self.worlds is None or not self.worlds.any():
            return self, np.arange(len(self.model_weights))
        (models, _), groups = np.unique([self.models, self.worlds], axis=1, return_inverse=True)
        weights = np.array(list(self.model_weights.values()))[models] / np.bincount(models)[models]
        named = {f"world {number}": weight for number, weight in enumerate(weights)}
        errors = np.empty((len(models), 0, *self.values.shape[1:]))
        return type(self)(self.values, groups.ravel(), named, errors), models

    def __getitem__(self, last_axis: Any) -> Self:
        return self.map(lambda values: values[..., last_axis])

    def only(self, names: Iterable[str]) -> Self:
        """The members of these climate models, in that order."""
        positions = [list(self.model_weights).index(name) for name in names]
        rows = [np.flatnonzero(self.models == position) for position in positions]
        weights = {name: self.model_weights[name] for name in np.array(list(self.model_weights))[positions]}
        models = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        kept = np.concatenate(rows)
        worlds = None if self.worlds is None else self.worlds[kept]
        return type(self)(self.values[kept], models, weights, self.errors[positions], worlds)

    def on_shared_models(self, other: Self) -> tuple[Self, Self]:
        """Both, cut to the climate models that they share, if any, and weighted alike."""
        shared = [name for name in self.model_weights if name in other.model_weights]
        if not shared or list(self.model_weights) == list(other.model_weights):
            return self, other
        cut = self.only(shared)
        return cut, replace(other.only(shared), model_weights=cut.model_weights)

    def plus(self, other: Self, sign: int = 1) -> Self:
        """Member by member, for two pathways that share their internal variability and their emulator."""
        return replace(
            self, values=self.values + sign * other.values, errors=self.errors + sign * other.errors
        )

    def with_errors(self) -> Self:
        """Each member moved by one draw of the error, so that the members' range includes it."""
        if not (count := self.errors.shape[1]):
            return self
        rows = np.tile(np.arange(len(self.values)), -(-count * len(self.model_weights) // len(self.values)))
        rows = rows[np.argsort(self.models[rows], kind="stable")]
        values = self.values[rows] + self.errors[self.models[rows], np.arange(len(rows)) % count]
        return replace(self, values=values, models=self.models[rows], errors=self.errors[:, :0], worlds=None)

    def with_values(self, values: np.ndarray) -> Self:
        """Something else of the same members, whose error is unknown."""
        return replace(self, values=values, errors=np.empty((len(self.model_weights), 0, *values.shape[1:])))

    @cached_property
    def counts(self) -> np.ndarray:
        """(model, ...): the members that have a value."""
        return self._sums(~np.isnan(self.values))

    @cached_property
    def shares(self) -> np.ndarray:
        """(model, ...): each model's weight among those that have a value."""
        weights = np.array(list(self.model_weights.values())).reshape(-1, *[1] * (self.values.ndim - 1))
        weights = weights * (self.counts > 0)
        return weights / weights.sum(axis=0).clip(min=1e-300)

    @property
    def weights(self) -> np.ndarray:
        """(member, ...), summing to one over the members that have a value."""
        return (self.shares / self.counts.clip(min=1))[self.models] * ~np.isnan(self.values)

    @property
    def effective_size(self) -> np.ndarray:
        """The number of equally weighted members that would give as exact a mean (Kish 1965)."""
        squares = (self.shares**2 / self.counts.clip(min=1)).sum(axis=0)
        return np.round(np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0), 9)

    @cached_property
    def model_means(self) -> np.ndarray:
        return self._sums(np.nan_to_num(self.values)) / np.where(self.counts > 0, self.counts, np.nan)

    def mean(self) -> np.ndarray:
        return _weighted(self.shares, self.model_means)

    def mean_errors(self) -> np.ndarray:
        """(replicate, ...): the error of `mean`."""
        return (self.shares[:, None] * self.errors).sum(axis=0)

    def agreement(self) -> np.ndarray:
        """The weight of the climate models whose mean has the sign of the overall mean."""
        split, _ = self.by_world()
        return _weighted(split.shares, np.sign(split.model_means) == np.sign(self.mean()))

    def quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """(level, ...) over the members, by the inverse of their weighted distribution."""
        order = np.argsort(self.values, axis=0)
        ordered = np.take_along_axis(self.values, order, axis=0)
        reached = np.take_along_axis(self.weights, order, axis=0).cumsum(axis=0)
        # Where a level falls between two members, both count.
        sides = [[(reached >= level + nudge).argmax(axis=0) for level in levels] for nudge in (-1e-9, 1e-9)]
        low, high = (np.take_along_axis(ordered, np.array(side), axis=0) for side in sides)
        return (np.where(np.isposinf(high), high, low) + high) / 2

    def _world_means(self) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Each world's share and mean, and that mean's variance with its degrees of freedom."""
        split, models = self.by_world()
        squares = split._sums(np.nan_to_num(self.values - split.model_means[split.models]) ** 2)
        freedom, replicates = (split.counts - 1).clip(min=1), max(self.errors.shape[1], 1)
        error = (self.errors**2).sum(axis=1)[models] / replicates
        spread = welch((squares / freedom / split.counts.clip(min=1), freedom), (error, replicates))
        return split.shares, split.model_means, spread

    def interval(self, confidence: float, minus: Self | None = None) -> Estimate:
        """The mean, less that of an independent sample if one is given, with its interval.

        For one world this is Student's interval, widened by the emulator's error. For several it is that
        of the weighted mixture of theirs, so it also spans their differences.
        """
        shares, means, (variance, freedom) = self._world_means()
        lone, value = self.counts.sum(axis=0) < 2, self.mean()
        if minus is not None:
            weights, other, spread = minus._world_means()
            lone = lone | (minus.counts.sum(axis=0) < 2)
            if list(minus.model_weights) != list(self.model_weights) or not len(means) == len(other) == len(
                self.errors
            ):
                spread = _weighted(weights, spread[0] + (other - minus.mean()) ** 2), spread[1].sum(axis=0)
                other = minus.mean()
            means, (variance, freedom) = means - other, welch((variance, freedom), spread)
            shares = shares * ~np.isnan(means)
            shares = shares / shares.sum(axis=0).clip(min=1e-300)
            value = _weighted(shares, means)
        tail = (1 - confidence) / 2
        limits = (
            _mixture_quantile(level, shares, np.nan_to_num(means), np.sqrt(variance), freedom)
            for level in (tail, 1 - tail)
        )
        return Estimate(value, *(np.where(lone | np.isnan(value), np.nan, limit) for limit in limits))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        if (models := len(self.model_weights)) == 1:
            return values.sum(axis=0, dtype=float, keepdims=True)
        rows = np.arange(len(values))
        belongs = sparse.csr_array((np.ones(len(rows)), (self.models, rows)), (models, len(rows)))
        return (belongs @ values.reshape(len(rows), -1)).reshape(models, *values.shape[1:])


def welch(*parts: tuple[np.ndarray, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The sum of independent (variance, degrees of freedom), by the Welch–Satterthwaite equation."""
    total = sum(np.nan_to_num(variance) for variance, _ in parts)
    spread = sum(np.nan_to_num(variance) ** 2 / freedom for variance, freedom in parts)
    return np.asarray(total), np.divide(
        np.square(total), spread, out=np.ones(np.shape(total)), where=np.greater(spread, 0)
    )


def _weighted(shares: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(shares.any(axis=0), (shares * np.nan_to_num(values)).sum(axis=0), np.nan)


def _mixture_quantile(
    level: float, shares: np.ndarray, means: np.ndarray, scales: np.ndarray, freedom: np.ndarray
) -> np.ndarray:
    """Of a mixture of Student distributions along the first axis. It lies among their own quantiles."""
    deviates = special.stdtrit(freedom, level)
    low, high = (means + scales * deviates).min(axis=0), (means + scales * deviates).max(axis=0)
    distribution = partial(special.stdtr, freedom)
    if len(means) > _MOST_STUDENT_TERMS:  # Normal terms with the same quantile are far faster.
        distribution, scales = special.ndtr, scales * deviates / special.ndtri(level)
    for _ in range(_BISECTIONS if len(means) > 1 else 0):
        middle = (low + high) / 2
        below = (shares * distribution((middle - means) / scales.clip(min=1e-12))).sum(axis=0) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return high
