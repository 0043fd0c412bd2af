"""Between physical fields and what the paper's networks take and give."""

import numpy as np
import torch
from torch import Tensor, nn

from climsignal.emulator.layout import Layout
from climsignal.emulator.runs import RunSet

# The paper's stand-in for missing ALTMAX: the depth that its land model reports without permafrost.
ALTMAX_FILL_M = 35.1776
# Outputs may pass the training range by this share of it, which stops a free run from blowing up.
_REACH = 0.25


class Scaling(nn.Module):
    """One mean, spread and range for each variable. Fields are (..., variable, cell)."""

    mean: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor
    valid: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        for name in ("mean", "spread", "low", "high"):
            self.register_buffer(name, torch.zeros(len(layout.variables), 1))
        self.register_buffer("valid", torch.tensor(layout.valid), persistent=False)
        # Zero kelvin would lie a dozen spreads below any temperature, so there the mean stands in.
        fills = [
            np.nan if about.get("units") == "K" or "anomaly" in about else ALTMAX_FILL_M * (name == "ALTMAX")
            for name, about in layout.attributes.items()
        ]
        self.fills: Tensor = nn.Buffer(torch.tensor(fills, dtype=torch.float32)[:, None], persistent=False)

    def measure(self, data: RunSet) -> None:
        """Take the statistics by area, over valid cells, in one pass."""
        layout, count = self.layout, len(self.layout.variables)
        sums, low, high = np.zeros((2, count)), np.full(count, np.inf), np.full(count, -np.inf)
        for run in data.runs:
            for _, _, block in data.blocks(run):
                low = np.minimum(low, np.nanmin(block, axis=(0, 2)))
                high = np.maximum(high, np.nanmax(block, axis=(0, 2)))
                for year in np.split(block, len(block) // 12):
                    sums += [layout.area_mean(year.astype(float) ** power).sum(0) for power in (1, 2)]
        mean, square = sums / data.month_count
        spread = np.where(high > low, np.sqrt(np.abs(square - mean**2)), 1)
        reach = _REACH * (high - low)
        low, high = np.clip([low - reach, high + reach], *layout.bounds)
        measured = {"mean": mean, "spread": spread, "low": low, "high": high}
        self.load_state_dict({name: torch.tensor(values)[:, None] for name, values in measured.items()})

    def filled(self, fields: Tensor) -> Tensor:
        """The paper's filling: TSA from TREFHT, ALTMAX by a constant, and the rest by zero."""
        present = self.valid & fields.isfinite()
        filled = torch.where(present, fields, torch.where(self.fills.isnan(), self.mean, self.fills))
        if {"TSA", "tas"} <= set(names := self.layout.variables):
            land, air = names.index("TSA"), names.index("tas")
            filled[..., land, :] = torch.where(
                present[..., land, :], filled[..., land, :], filled[..., air, :]
            )
        return filled

    def standard(self, fields: Tensor) -> Tensor:
        """Filled and standardised, as (..., cell, variable)."""
        return ((self.filled(fields) - self.mean) / self.spread).mT

    def bounded(self, fields: Tensor) -> Tensor:
        """Filled and within ±1, as (..., cell, variable).

        Each FiLM layer multiplies its input by itself, so a downpour twenty spreads out would overflow.
        """
        farthest = torch.maximum(self.high - self.mean, self.mean - self.low).clamp(min=1e-30)
        return ((self.filled(fields) - self.mean) / farthest).clamp(-1, 1).mT

    def physical(self, outputs: Tensor) -> Tensor:
        """Fields within their bounds, from a network's (..., cell, variable)."""
        return torch.addcmul(self.mean, outputs.mT, self.spread).clamp(self.low, self.high)
