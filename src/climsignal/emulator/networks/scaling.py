"""Between physical fields and the standardised anomalies that the paper's networks take and give."""

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike
from torch import Tensor, nn

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.scope import TrainingScope
from climsignal.emulator.training_data import RunSet

# The paper's stand-in for missing ALTMAX: the depth that its land model reports without permafrost.
ALTMAX_FILL_M = 35.1776
TERMS = 3
"""A level, a linear trend and a quadratic one."""
_YEARS_A_TERM = 3
# A month's variance leans toward that of the cell's whole year, as if that were so many more samples.
_PRIOR_SAMPLES = 4
# Inputs saturate at so many standard deviations, plus this share of the variable's typical one.
_SATURATION, _LEAST_SHARE = 3.0, 0.1
# Outputs may pass the training range by this share of it, which stops a free run from blowing up.
_REACH = 0.25

Months = int | np.ndarray


class Scaling(nn.Module):
    """x = μ + σ z in each cell and calendar month, with μ = Σₖ cₖ Pₖ(t) in Legendre polynomials of the year.

    The network gives z, so μ alone is the prediction without it. Fields are (..., variable, cell), a
    network's arrays are (..., cell, variable), and a year and a month from 0 broadcast to the dots.
    """

    coefficients: Tensor  # (12, term, variable, cell)
    spread: Tensor  # (12, variable, cell)
    # The rest are (variable, 1).
    typical_spread: Tensor
    saturation: Tensor
    least_range: Tensor
    low: Tensor
    high: Tensor
    valid: Tensor

    def __init__(self, layout: Layout, scope: TrainingScope) -> None:
        super().__init__()
        self.layout, self.scope = layout, scope
        self.register_buffer("coefficients", torch.zeros(12, TERMS, *layout.valid.shape))
        self.register_buffer("spread", torch.zeros(12, *layout.valid.shape))
        for name in ("typical_spread", "saturation", "least_range", "low", "high"):
            self.register_buffer(name, torch.zeros(len(layout.variables), 1))
        self.register_buffer("valid", torch.tensor(layout.valid), persistent=False)
        self.area_shares: Tensor = nn.Buffer(torch.tensor(layout.weights), persistent=False)
        # Zero kelvin is no temperature, so there the mean stands in.
        fills = [
            np.nan if about.get("units") == "K" or "anomaly" in about else ALTMAX_FILL_M * (name == "ALTMAX")
            for name, about in layout.attributes.items()
        ]
        self.fills: Tensor = nn.Buffer(torch.tensor(fills, dtype=torch.float32)[:, None], persistent=False)

    def fit(self, data: RunSet, trend: bool = True) -> None:
        """Least squares in one pass over the runs, with the trends shrunk by `james_stein`."""
        years = np.concatenate([run.years for run in data.runs])
        terms = int(np.clip(len(set(years)) // _YEARS_A_TERM, 1, TERMS if trend else 1))
        # With orthonormal predictors, each coefficient's error has the variance of the residuals.
        to_orthonormal = np.linalg.inv(np.linalg.qr(self._basis(years)[:, :terms], mode="r"))
        shape, layout = self.spread.shape, self.layout
        projections, squares = np.zeros((terms, *shape)), np.zeros(shape)
        low, high = np.full(shape[1], np.inf), np.full(shape[1], -np.inf)
        for run in data.runs:
            for first, last, block in data.blocks(run):
                low = np.minimum(low, np.nanmin(block, axis=(0, 2)))
                high = np.maximum(high, np.nanmax(block, axis=(0, 2)))
                filled = self.filled(torch.from_numpy(block).to(self.low.device), self.low.new_zeros(()))
                values = filled.cpu().numpy().astype(float).reshape(-1, *shape)
                predictors = self._basis(np.arange(first, last + 1))[:, :terms] @ to_orthonormal
                projections += np.tensordot(predictors.T, values, 1)
                squares += np.einsum("y...,y...->...", values, values)
        freedom = max(len(years) - terms, 1)
        variance = np.maximum(squares - np.square(projections).sum(0), 0) / freedom
        projections[1:] = james_stein(projections[1:], variance)
        coefficients = np.tensordot(np.pad(to_orthonormal, [(0, TERMS - terms), (0, 0)]), projections, 1)
        variance += (variance.mean(0) - variance) * _PRIOR_SAMPLES / (_PRIOR_SAMPLES + freedom)
        # A field that never varies has no unit of its own, and any will do.
        typical = np.sqrt(layout.area_mean(variance.mean(0)))
        typical = np.where(typical > 0, typical, 1)
        reach = _REACH * (high - low)
        low, high = np.clip([low - reach, high + reach], *layout.bounds)
        by_variable = {
            "typical_spread": typical,
            "saturation": np.full_like(typical, _SATURATION),
            "least_range": _LEAST_SHARE * typical,
            "low": low,
            "high": high,
        }
        fitted = {"coefficients": coefficients.swapaxes(0, 1), "spread": np.sqrt(variance)}
        fitted |= {name: values[:, None] for name, values in by_variable.items()}
        self.load_state_dict({name: torch.from_numpy(values) for name, values in fitted.items()})

    def polynomial(self, coefficients: Tensor, year: ArrayLike) -> Tensor:
        """Σₖ cₖ Pₖ(t) of (..., term, variable, cell) coefficients."""
        return (coefficients * coefficients.new_tensor(self._basis(year))[..., None, None]).sum(-3)

    def mean(self, year: ArrayLike, month: Months) -> Tensor:
        return self.polynomial(self.coefficients[month], year)

    def filled(self, fields: Tensor, mean: Tensor) -> Tensor:
        """The paper's filling: TSA from TREFHT, ALTMAX by a constant, and the rest by zero."""
        present = self.valid & fields.isfinite()
        filled = torch.where(present, fields, torch.where(self.fills.isnan(), mean, self.fills))
        if {"TSA", "tas"} <= set(names := self.layout.variables):
            land, air = names.index("TSA"), names.index("tas")
            filled[..., land, :] = torch.where(
                present[..., land, :], filled[..., land, :], filled[..., air, :]
            )
        return filled

    def inputs(self, fields: Tensor, year: ArrayLike, month: Months) -> Tensor:
        """Anomalies, filled and within ±1.

        Each FiLM layer multiplies its input by itself, so an unbounded downpour would overflow.
        """
        mean, limit = self.mean(year, month), self.saturation * self.spread[month] + self.least_range
        return ((self.filled(fields, mean) - mean) / limit).clamp(-1, 1).mT

    def physical(self, outputs: Tensor, year: ArrayLike, month: Months) -> Tensor:
        """Fields within their bounds."""
        return self.bounded(torch.addcmul(self.mean(year, month), outputs.mT, self.spread[month]))

    def bounded(self, fields: Tensor) -> Tensor:
        return fields.clamp(self.low, self.high)

    def loss(self, outputs: Tensor, fields: Tensor, year: int, month: int) -> Tensor:
        """Mean squared error by area over valid cells, in units of each variable's typical anomaly."""
        anomalies = (fields - self.mean(year, month)).nan_to_num()
        errors = (outputs.mT * self.spread[month] - anomalies) / self.typical_spread
        return (errors.square() * self.area_shares).sum(-1).mean()

    def _basis(self, year: ArrayLike) -> np.ndarray:
        time = self.scope.clock(year, 11)[..., 1].astype(float)
        return legvander(time, TERMS - 1).reshape(*time.shape, TERMS)


def james_stein(estimates: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Shrink (term, month, ...) estimates with errors of (month, ...) `variance` toward zero.

    Each is multiplied by max(0, 1 − Σσ²/Σc²), summed over the months: the positive-part rule of James and
    Stein (1961), as an empirical Bayes estimate. A trend that is only weather is thus left out.
    """
    power = np.square(estimates).sum(1, keepdims=True)
    return estimates * np.maximum(power - variance.sum(0), 0) / np.where(power > 0, power, 1)


def upgrade_format1(weights: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """Format 1 had one mean and spread for each variable: no trend, and the same in all cells and months."""
    weights, shape = dict(weights), layout.valid.shape
    mean, spread = weights.pop("scaling.mean"), weights["scaling.spread"]
    farthest = torch.maximum(weights["scaling.high"] - mean, mean - weights["scaling.low"])

    def all_terms(terms: Tensor) -> Tensor:
        return torch.cat([terms, torch.zeros(TERMS - len(terms), *shape)])

    if "december" in weights:
        weights["december"] = all_terms(weights["december"])
    return weights | {
        "scaling.coefficients": all_terms(mean.expand(1, *shape)).expand(12, -1, -1, -1),
        "scaling.spread": spread.expand(12, *shape),
        "scaling.typical_spread": spread,
        "scaling.saturation": torch.zeros_like(spread),
        "scaling.least_range": farthest.clamp(min=1e-30),
    }
