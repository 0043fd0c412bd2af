"""The paper's networks as formats 1 and 2 saved them. Such a gcnn has no noise and no memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.frozen import FastUNet
from climsignal.emulator.networks.layers import build_unet
from climsignal.emulator.networks.scaling import Scaling
from climsignal.emulator.networks.subset import SubsetResponse, SubsetVariability
from climsignal.emulator.networks.trend import Trend, clock
from climsignal.emulator.networks.unet import PAPER_WIDTH, place_features
from climsignal.emulator.settings import GcnnSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# The paper's stand-in for missing ALTMAX: the depth that its land model reports without permafrost.
_ALTMAX_FILL_M = 35.1776


def is_format2(saved: dict[str, Any]) -> bool:
    return "scaling.spread" in saved


def upgraded(layout: Layout, summary: dict[str, Any], saved: dict[str, Tensor]) -> dict[str, Any]:
    """The trend, the scaling and the network as they are saved now, and `limit`, where inputs saturate."""
    low, high, spread, shape = (
        saved["scaling.low"],
        saved["scaling.high"],
        saved["scaling.spread"],
        layout.valid.shape,
    )
    if "scaling.mean" in saved:  # Format 1 had one mean and spread for all cells and months.
        mean = saved["scaling.mean"]
        coefficients, limit = (
            mean.expand(12, 1, *shape),
            torch.maximum(high - mean, mean - low).clamp(min=1e-30),
        )
    else:
        coefficients = saved["scaling.coefficients"]
        limit = saved["scaling.saturation"] * spread + saved["scaling.least_range"]
    spread, scope = spread.expand(12, *shape), summary["scope"]
    bounds, shares = torch.from_numpy(layout.bounds[..., None]), torch.from_numpy(layout.weights)
    return {
        "trend": Trend(
            scope["first_year"], scope["last_year"], coefficients, torch.stack([low, high])
        ).state(),
        "scaling": Scaling(spread, torch.ones_like(spread), bounds, shares).state(),
        "network": {key.removeprefix("network."): saved[key] for key in saved if key.startswith("network.")},
        "limit": limit.expand(12, *shape),
    }


@dataclass
class _Last:
    fields: Tensor
    """(variable, cell) in the last month stepped."""
    network: FastUNet


class FreeRun:
    """The `Response` of such a gcnn: its U-Net, stepped on from its own fields."""

    has_network = members_hold_error = False

    def __init__(
        self,
        layout: Layout,
        settings: GcnnSettings,
        summary: dict[str, Any],
        saved: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        parts, self._saved, self._names = upgraded(layout, summary, saved), saved, layout.variables
        self._trend, self._december = Trend.restore(parts["trend"]).to(device), saved["december"].to(device)
        self._spread, self._limit = parts["scaling"]["spread"].to(device), parts["limit"].to(device)
        width = settings.width or summary.get("width", PAPER_WIDTH)
        self._network = build_unet(layout, settings, width, 4 + len(self._names), device)
        self._network.load_state_dict(parts["network"])
        self._places = place_features(layout.cells, layout.altitude).to(device)
        self._valid = torch.tensor(layout.valid, device=device)
        # Zero kelvin is no temperature, so there the mean stands in.
        fills = [
            np.nan if about.get("units") == "K" or "anomaly" in about else _ALTMAX_FILL_M * (name == "ALTMAX")
            for name, about in layout.attributes.items()
        ]
        self._fills = self._spread.new_tensor(fills)[:, None]

    def start(self, state: State) -> _Last:
        self._trend.start(state)
        if len(state.members) > 1:
            notify("This gcnn was saved without noise, so its members are all the same. Fit it again.")
        december = self._trend.polynomial(self._december, state.year - 1)
        return _Last(self._trend.bounded(december), FastUNet(self._network))

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        if state is None:
            raise InputError("This gcnn was saved without a forced response. Fit it again.")
        return torch.stack([self.step(state.response, year.year) for year in years])[None]

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return self._saved

    def step(self, last: _Last, year: int, truth: Tensor | None = None) -> Tensor:
        """(month, variable, cell), each from the month before: of `truth`, or else its own."""
        trend, months = self._trend, []
        for month in range(12):
            mean = trend.at(*divmod(12 * year + month - 1, 12))
            inputs = ((self._filled(last.fields, mean) - mean) / self._limit[month - 1]).clamp(-1, 1)
            dates = inputs.new_tensor(clock(trend.span, year, month)).expand(len(self._places), 2)
            outputs = last.network(torch.cat([dates, self._places, inputs.T], 1)[None])[0]
            months.append(trend.bounded(torch.addcmul(trend.at(year, month), outputs.T, self._spread[month])))
            last.fields = months[-1] if truth is None else truth[month]
        return torch.stack(months)

    def _filled(self, fields: Tensor, mean: Tensor) -> Tensor:
        """The paper's filling: TSA from TREFHT, ALTMAX by a constant, and the rest by zero."""
        present = self._valid & fields.isfinite()
        filled = torch.where(present, fields, torch.where(self._fills.isnan(), mean, self._fills))
        if {"TSA", "tas"} <= set(self._names):
            land, air = self._names.index("TSA"), self._names.index("tas")
            filled[land] = torch.where(present[land], filled[land], filled[air])
        return filled


class NoVariability:
    def begin(self, state: State, beside: State | None) -> None:
        return None

    def draw(self, response: FreeRun, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        return (
            response.step(state.response, year.year).repeat(len(state.members), 1, 1, 1) for year in years
        )

    def follow(self, response: FreeRun, state: State, forcing: ForcingYear, truth: np.ndarray) -> None:
        if forcing.year == state.year - 1:
            given = state.response.fields.new_tensor(truth[-1])
            state.response.fields = torch.where(given.isfinite(), given, state.response.fields)

    def forecast(self, response: FreeRun, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        return response.step(state.response, forcing.year, state.response.fields.new_tensor(truth))

    def subset(self, response: FreeRun, variables: Sequence[int], cells: np.ndarray) -> Parts:
        return SubsetResponse(response, variables, cells), SubsetVariability(response, variables, cells, self)

    def saved(self) -> dict[str, Any]:
        return {}
