"""The response of a model that is driven by time: each cell's climatology and trend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.state import ForcingYear, State
from climsignal.emulator.training_data import RunSet
from climsignal.runtime.errors import InputError

MONTHS = np.arange(12)
# The years that each term needs, from the level on. In fewer, a high one would follow decadal variability.
_YEARS_FOR_TERMS = (1, 6, 9, 40, 80)
# Fields may pass the training range by this share of it.
_REACH = 0.25


@dataclass(frozen=True, eq=False)
class Trend(Part):
    """μ = Σₖ cₖ Pₖ(t) in each cell and calendar month, in Legendre polynomials of the year. A `Response`."""

    has_network = members_hold_error = False

    first_year: int
    last_year: int
    coefficients: Tensor = axes("step term variable cell")
    limits: Tensor = axes("side variable one")

    @classmethod
    def fit(cls, data: RunSet, span: tuple[int, int], level_only: bool = False) -> Self:
        """Least squares in one pass over the runs, with the trends shrunk by `james_stein`."""
        years, layout = np.concatenate([run.years for run in data.runs]), data.layout
        terms = 1 if level_only else int(np.searchsorted(_YEARS_FOR_TERMS, len(set(years)), "right"))
        # With orthonormal predictors, each coefficient's error has the variance of the residuals.
        to_orthonormal = np.linalg.inv(np.linalg.qr(_basis(span, years, terms), mode="r"))
        shape = (12, *layout.valid.shape)
        projections, squares = np.zeros((terms, *shape)), np.zeros(shape)
        low, high = np.full(shape[1], np.inf), np.full(shape[1], -np.inf)
        for run in data.runs:
            for first, last, block in data.blocks(run):
                low = np.minimum(low, np.nanmin(block, axis=(0, 2)))
                high = np.maximum(high, np.nanmax(block, axis=(0, 2)))
                values = np.nan_to_num(block).astype(float).reshape(-1, *shape)
                predictors = _basis(span, np.arange(first, last + 1), terms) @ to_orthonormal
                projections += np.tensordot(predictors.T, values, 1)
                squares += np.einsum("y...,y...->...", values, values)
        variance = np.maximum(squares - np.square(projections).sum(0), 0) / max(len(years) - terms, 1)
        projections[1:] = james_stein(projections[1:], variance, layout.weights)
        reach = _REACH * (high - low)
        return cls.of(
            first_year=span[0],
            last_year=span[1],
            coefficients=np.tensordot(to_orthonormal, projections, 1).swapaxes(0, 1),
            limits=np.clip([low - reach, high + reach], *layout.bounds)[..., None],
        )

    def start(self, state: State) -> None:
        if state.replicates is not None:
            raise InputError(
                "A model that is driven by time has no estimate of its response's error. Fit --model gcnn "
                "or default with --forcing."
            )

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        return self.bounded(torch.stack([self.at(year.year, MONTHS) for year in years]))[None]

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return {"trend": self.state()}

    def at(self, year: ArrayLike, month: int | np.ndarray) -> Tensor:
        """(..., variable, cell) before bounds, for a year and a month from 0 that broadcast to the dots."""
        return self.polynomial(self.coefficients[month], year)

    def polynomial(self, coefficients: Tensor, year: ArrayLike) -> Tensor:
        """Σₖ cₖ Pₖ(t) of (..., term, variable, cell) coefficients."""
        basis = _basis(self.span, year, coefficients.shape[-3])
        return (coefficients * coefficients.new_tensor(basis)[..., None, None]).sum(-3)

    def bounded(self, fields: Tensor) -> Tensor:
        return fields.clamp(self.limits[0], self.limits[1])

    @property
    def span(self) -> tuple[int, int]:
        return self.first_year, self.last_year


def clock(span: tuple[int, int], year: ArrayLike, month: ArrayLike) -> np.ndarray:
    """(..., 2): the month, and year + month/12 within `span`, each from -1 to 1."""
    first, last = span
    years_in = np.clip(year, first, last) - first + np.divide(month, 12)
    shares = np.broadcast_arrays(np.divide(month, 11), years_in / (last + 1 - first))
    return (2 * np.stack(shares, axis=-1) - 1).astype(np.float32)


def _basis(span: tuple[int, int], year: ArrayLike, terms: int) -> np.ndarray:
    time = clock(span, year, 11)[..., 1].astype(float)
    return legvander(time, terms - 1).reshape(*time.shape, terms)


def james_stein(estimates: np.ndarray, variance: np.ndarray, area_shares: np.ndarray) -> np.ndarray:
    """Shrink (term, month, variable, cell) estimates, whose errors have this `variance`, toward zero.

    Each is multiplied by max(0, 1 − Σσ²/Σc²), summed over the months: the positive-part rule of James and
    Stein (1961). A trend that is only internal variability is thus left out. Area means are known far better
    than cells, so what they lose is handed back, in proportion to each cell's variance.
    """
    power = np.square(estimates).sum(1, keepdims=True)
    shrunk = estimates * np.maximum(power - variance.sum(0), 0) / np.where(power > 0, power, 1)
    lost, total = np.vecdot(estimates - shrunk, area_shares), np.vecdot(variance, area_shares)
    return shrunk + (lost / np.where(total > 0, total, 1))[..., None] * variance
