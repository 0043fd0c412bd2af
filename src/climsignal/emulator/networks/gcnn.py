"""The paper's graph network as internal variability: next month's anomalies from this month's.

Section 2.2 of *Graph Convolutional Neural Networks as Surrogate Models for Climate Simulation*, with
noise and memory added. The mean is the emulator's forced response, or a `Trend` if the driver is time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator import statistical
from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.climate import ForcedClimate
from climsignal.emulator.marginals.model import Marginals
from climsignal.emulator.networks.format2 import FreeRun, NoVariability, is_format2
from climsignal.emulator.networks.frozen import FastUNet
from climsignal.emulator.networks.layers import build_unet, layer_name
from climsignal.emulator.networks.memory import Hindcast, Memory, SlowModes
from climsignal.emulator.networks.scaling import (
    SATURATION,
    YEAR,
    Residuals,
    Scaling,
    member_generators,
    residual_years,
    with_means,
)
from climsignal.emulator.networks.scope import TrainingScope
from climsignal.emulator.networks.subset import SubsetResponse, SubsetVariability
from climsignal.emulator.networks.training import SCALING_ALONE, Month, TrainingData, split
from climsignal.emulator.networks.trend import MONTHS, Trend, clock
from climsignal.emulator.networks.unet import (
    PAPER_WIDTH,
    Pyramid,
    default_width,
    place_features,
    training_bytes,
)
from climsignal.emulator.settings import GcnnSettings
from climsignal.emulator.state import ForcingYear, Parts, Response, State
from climsignal.emulator.training_data import RunSet
from climsignal.emulator.variability.copula import Reader
from climsignal.learning.device import require_device_memory
from climsignal.learning.distributed import join_processes
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

# At the paper's width. Adam moves a layer's output in proportion to its fan-in, so narrower ones take more.
_LEARNING_RATE = 8e-4
# Untrained layers damp their input, so the last map must grow large. This lets it, in fewer steps.
_OUTPUT_GAIN = 8
_AVERAGED_STEPS = 100
# Where a cell hardly varies, its input saturates at this share of the variable's typical anomaly.
_LEAST_SHARE = 0.1
_UNET_ALONE = "unet_alone"


class OneStep:
    """ẑₜ = UNet(month, t, latitude, altitude, zₜ₋₁), for standardised anomalies z (see `Scaling`).

    The time t is an input only if it is the driver. Otherwise z is stationary, and knows no scenario.
    """

    def __init__(
        self, layout: Layout, settings: GcnnSettings, summary: dict[str, Any], scaling: Scaling
    ) -> None:
        self.scaling, self.names, device = scaling, layout.variables, scaling.spread.device
        scope = summary.get("scope")
        self.span = scope and (scope["first_year"], scope["last_year"])
        self.places = place_features(layout.cells, layout.altitude).to(device)
        inputs = (4 if self.span else 3) + len(self.names)
        self.network = build_unet(layout, settings, summary["width"], inputs, device)

    def features(self, before: Tensor, year: ArrayLike, month: Any, places: Tensor | None = None) -> Tensor:
        """(row, cell, input), from (row, variable, cell) anomalies in the month before each date."""
        spread = self.scaling.spread[np.subtract(month, 1)]
        # Each FiLM layer multiplies its input by itself, so an unbounded downpour would overflow.
        limit = SATURATION * spread + _LEAST_SHARE * self.scaling.typical_spread
        inputs = (before * (spread / limit)).clamp_(-1, 1)
        if {"TSA", "tas"} <= set(self.names):  # The paper's other fillings are constants, with no anomaly.
            land, air = self.names.index("TSA"), self.names.index("tas")
            inputs[:, land] = torch.where(spread[..., land, :] > 0, inputs[:, land], inputs[:, air])
        dates = clock(self.span or (0, 0), year, month)[..., None, : 2 if self.span else 1]
        shared = inputs.new_tensor(dates), self.places if places is None else places
        return torch.cat([*(part.expand(len(inputs), len(self.places), -1) for part in shared), inputs.mT], 2)

    def features_of(self, month: Month) -> Tensor:
        before = self.scaling.standardise(month.before, month.mean_before, month.month - 1)
        return self.features(before[None], month.year, month.month)


@dataclass(frozen=True, eq=False)
class UNetVariability:
    """zₜ is the U-Net's forecast, corrected by the memory of the slow modes, plus a training residual."""

    unet: OneStep
    memory: Memory
    residuals: Residuals

    ablations = (_UNET_ALONE, SCALING_ALONE)

    @property
    def shuffled_inputs(self) -> tuple[str, ...]:
        return (
            ("month", "latitude", "altitude", "time") if self.unet.span else ("month", "latitude", "altitude")
        )

    def spoil(self, state: State, name: str, generator: np.random.Generator) -> None:
        state.variability = state.variability or self.begin(state, None)
        state.variability.realisations.spoiled = name, generator

    def begin(self, state: State, beside: State | None) -> Reader:
        return Reader(_Realisations(self, state)) if beside is None else beside.variability.beside()

    def draw(self, response: Response, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        for year in years:
            mean = response.mean(state, [year])[:, 0]
            yield self.unet.scaling.physical(state.variability.next_year(), mean, YEAR)

    @torch.no_grad()
    def follow(self, response: Response, state: State, forcing: ForcingYear, truth: np.ndarray) -> Any:
        """Returns the response, the anomalies of the month before each, and the modes expected from those."""
        mean = response.mean(None, [forcing])[0, 0]
        anomalies = self.unet.scaling.standardise(mean.new_tensor(truth), mean, YEAR)
        return mean, *state.variability.realisations.follow(anomalies, forcing.year)

    def forecast(self, response: Response, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        mean, before, expected = self.follow(response, state, forcing, truth)
        realisations = state.variability.realisations
        name, generator = realisations.spoiled
        years, months, places = np.full(12, forcing.year), MONTHS, self.unet.places.clone()
        if name == SCALING_ALONE:
            return mean
        if name in ("latitude", "altitude"):
            column = places[:, int(name == "altitude")]
            column.copy_(column[generator.permutation(len(column))])
        # The response gets a shuffled date too, since it holds most of the date's effect.
        if name == "month":
            mean = mean[months := generator.integers(0, 12, 12)]
        if name == "time" and self.unet.span:
            years = generator.integers(*self.unet.span, 12, endpoint=True)
            mean = response.mean(None, [replace(forcing, year=year) for year in years])[0, MONTHS, MONTHS]
        guess = realisations.network(self.unet.features(before, years, months, places)).mT
        guess = guess if name == _UNET_ALONE else self.memory.forecast(guess, before, expected, YEAR)
        return self.unet.scaling.physical(guess, mean, months)

    def subset(self, response: Response, variables: Sequence[int], cells: np.ndarray) -> Parts:
        whole = response, variables, cells
        forced = isinstance(response, ForcedClimate) and response.subset(variables, cells)
        return forced or SubsetResponse(*whole), SubsetVariability(*whole, self)

    def saved(self) -> dict[str, Any]:
        parts = {"scaling": self.unet.scaling, "memory": self.memory, "residuals": self.residuals}
        return {"network": self.unet.network.state_dict()} | {name: p.state() for name, p in parts.items()}


class _Realisations:
    """A batch of members' anomalies. Each member has a generator of its own."""

    def __init__(self, variability: UNetVariability, state: State) -> None:
        self._variability, self._slow = variability, variability.memory.slow
        self._generators, self._year = member_generators(state), state.year
        self.network = FastUNet(variability.unet.network)
        self.spoiled: tuple[str, Any] = "", None
        self._modes = self._slow.rest
        self._anomalies = torch.zeros_like(self._slow.spread[:1])
        self._has_past = False

    def advance(self) -> Tensor:
        """The next year's (member, month, variable, cell)."""
        if not self._has_past:
            # The slow modes set out from their stationary distribution, and the rest settles within a year.
            factor = self._slow.modes.stationary
            draws = np.stack([generator.standard_normal(len(factor)) for generator in self._generators])
            self._modes = factor.new_tensor(draws) @ factor
            self._step(self._year - 1)
            self._has_past = True
        self._year += 1
        return self._step(self._year - 1)

    def _step(self, year: int) -> Tensor:
        unet, memory, slow = self._variability.unet, self._variability.memory, self._slow
        drawn = self._variability.residuals.draw(self._generators)
        for month, anomalies in enumerate(drawn.unbind(1)):
            guess = self.network(unet.features(self._anomalies, year, month)).mT
            forecast = memory.forecast(guess, self._anomalies, slow.expect(self._modes, month), month)
            noise = memory.rescaled(anomalies, unet.scaling.noise_factor(forecast, month), month)
            torch.add(forecast, noise, out=anomalies)
            self._modes = slow.advance(self._modes, slow.project(anomalies, month), month)
            self._anomalies = anomalies
        return drawn

    def follow(self, anomalies: Tensor, year: int) -> tuple[Tensor, Tensor]:
        """Take on a real (month, variable, cell) year."""
        before = torch.cat([self._anomalies[:1], anomalies[:-1]])
        self._modes, expected = self._slow.follow(self._modes[:1], self._slow.project(anomalies, YEAR))
        self._anomalies, self._year, self._has_past = anomalies[-1:], year + 1, True
        return before, expected


def train_unet(
    data: RunSet, settings: GcnnSettings, device: torch.device, work: Path | None, steps: int | None = None
) -> tuple[OneStep, dict[str, Any]]:
    """The paper's training, scored on years held out. `steps` asks for batches in place of epochs."""
    join_processes(device)
    width = settings.width or default_width(data.layout.cells)
    needed = training_bytes(Pyramid.of(data.layout.cells), width)
    require_device_memory(device, needed, "This gcnn", "Choose a smaller --width.")
    summary = {"width": width} | _scope(data, settings)
    if not data.layout.altitude.any():
        notify("gcnn takes altitude as an input, but none was given. Add it with --static.")
    training, held = split(data)
    response = _fit_response(training, summary, device)
    months, scaling = TrainingData.of(training, held, response), Scaling.fit(training, response, device)
    unet = OneStep(data.layout, settings, summary, scaling)
    network = unet.network
    # Training then sets out from the response alone, and never keeps weights that validate worse.
    for parameter in network.head.parameters():
        torch.nn.init.zeros_(parameter)

    def loss(month: Month) -> Tensor:
        guess = _OUTPUT_GAIN * network(unet.features_of(month))[0].T
        return scaling.mean_square(guess * scaling.sigma(month.mean, month.month) - month.anomalies).mean()

    rate = _LEARNING_RATE * PAPER_WIDTH / max(width, 16)
    log = months.train(network, loss, rate, settings, device, work, steps, _AVERAGED_STEPS)
    with torch.no_grad():
        for parameter in network.head.parameters():
            parameter.mul_(_OUTPUT_GAIN)
        fast = FastUNet(network)
        guesses = (
            scaling.physical(fast(unet.features_of(m))[0].T, m.mean, m.month) for m in months.validation
        )
        return unet, summary | months.summary(f"gcnn with {layer_name(settings.layer)} layers", log, guesses)


def _scope(data: RunSet, settings: GcnnSettings) -> dict[str, Any]:
    """The summary's entry for a gcnn that is driven by time."""
    if settings.driver != "time":
        statistical.check_size(data)
        return {}
    if len(scenarios := sorted({run.scenario for run in data.runs})) > 1:
        raise InputError(
            f"Driven by time, gcnn learns one scenario, but the runs hold {' and '.join(scenarios)}. "
            "Give their --forcing, or the files of one."
        )
    # Aerosol read from the runs differs by member, and no table repeats it.
    unseen = [name for name in settings.inputs if not (settings.aerosol and name in AEROSOL_COLUMNS)]
    return {"scope": asdict(TrainingScope.of("gcnn", data.runs, unseen))}


def _fit_response(data: RunSet, summary: dict[str, Any], device: torch.device) -> Response:
    if scope := summary.get("scope"):
        return Trend.fit(data, (scope["first_year"], scope["last_year"])).to(device)
    # With no spread of its own, its mean is the linear response within the bounds.
    marginals = Marginals.of(spread=np.zeros((12, *data.layout.valid.shape)))
    return ForcedClimate(data.layout, *statistical.fit_response(data), marginals, device)


def fit(
    data: RunSet, settings: GcnnSettings, device: torch.device, work: Path | None
) -> tuple[Parts, dict[str, Any]]:
    """Train the U-Net with some years held out, then fit the statistics on all of them."""
    years = residual_years(data, skipped=1)
    unet, summary = train_unet(data, settings, device, work)
    response = _fit_response(data, summary, device)
    with torch.no_grad():
        unet.scaling = scaling = Scaling.fit(data, response, device)
        slow, expected = SlowModes.fit(data, response, scaling)
        network, hindcasts = FastUNet(unet.network), []
        for run, year in track(years, "Collecting residuals"):
            blocks = with_means(data, run.part(year - 1, year), response)
            anomalies = torch.cat([scaling.standardise(*block, YEAR) for block in blocks]).flatten(0, 1)[11:]
            guess = network(unet.features(anomalies[:-1], year, MONTHS)).mT
            hindcasts.append(Hindcast(anomalies.half(), guess.half(), expected[run][year - run.first_year]))
        memory = Memory.fit(slow, hindcasts)

        def residual(year: Hindcast) -> Tensor:
            forecast = memory.hindcast(year)
            return memory.rescaled(
                year.anomalies[1:] - forecast, 1 / scaling.noise_factor(forecast, YEAR), YEAR
            )

        return (response, UNetVariability(unet, memory, Residuals.fit(map(residual, hindcasts)))), summary


def restore(
    layout: Layout,
    settings: GcnnSettings,
    summary: dict[str, Any],
    saved: dict[str, Any],
    device: torch.device,
) -> Parts:
    if is_format2(saved):
        return FreeRun(layout, settings, summary, saved, device), NoVariability()
    unet = OneStep(layout, settings, summary, Scaling.restore(saved["scaling"]).to(device))
    unet.network.load_state_dict(saved["network"])
    memory, residuals = Memory.restore(saved["memory"]), Residuals.restore(saved["residuals"])
    variability = UNetVariability(unet, memory.to(device), residuals.to(device))
    if "trend" in saved:
        return Trend.restore(saved["trend"]).to(device), variability
    return ForcedClimate.restore(layout, saved, device), variability
