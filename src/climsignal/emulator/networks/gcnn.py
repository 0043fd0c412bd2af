"""The paper's graph network: next month's fields from this month's, the date, latitude and altitude."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.engine import PaperEngine, Shuffled
from climsignal.emulator.networks.fitting import TrainingData, seeded
from climsignal.emulator.networks.frozen import FrozenUNet
from climsignal.emulator.networks.layers import PAPER_LAYER, layer_name, layer_type
from climsignal.emulator.networks.months import Month
from climsignal.emulator.networks.scaling import TERMS
from climsignal.emulator.networks.scope import TrainingScope
from climsignal.emulator.networks.unet import (
    PAPER_WIDTH,
    GraphUNet,
    Pyramid,
    default_width,
    training_bytes,
    weight_bytes,
)
from climsignal.emulator.settings import GcnnSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.emulator.training_data import RunSet
from climsignal.learning.device import require_device_memory
from climsignal.learning.distributed import join_processes
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# At the paper's width. Adam moves a layer's output in proportion to its fan-in, so narrower ones take more.
_LEARNING_RATE = 8e-4
# Untrained layers damp their input, so the last map must grow large. This lets it, in fewer steps.
_OUTPUT_GAIN = 8
_AVERAGED_STEPS = 100


@dataclass
class GcnnState:
    members: int
    before: Tensor
    """(variable, cell) in the last month stepped."""
    network: Callable[[Tensor], Tensor]
    shuffled: Shuffled = None


class GcnnEngine(PaperEngine[GcnnSettings]):
    """zₜ = UNet(month, t, latitude, altitude, zₜ₋₁) for standardised anomalies z (see `Scaling`).

    Section 2.2 of *Graph Convolutional Neural Networks as Surrogate Models for Climate Simulation*. It is
    deterministic and has no forcing input: it knows the one scenario that it was trained on.
    """

    shuffled_inputs = ("month", "latitude", "altitude", "time")

    def _build(self, layout: Layout) -> None:
        settings, summary = self.settings, self.summary
        pyramid, variables = Pyramid.of(layout.cells), len(layout.variables)
        self.width = settings.width or summary.get("width", PAPER_WIDTH)
        needed = (
            2 * weight_bytes(self.width) if "training" in summary else training_bytes(pyramid, self.width)
        )
        require_device_memory(self.device, needed, "This gcnn", "Choose a smaller --width.")
        inputs = len(self.shuffled_inputs) + variables
        with seeded(settings.seed):
            self.network = GraphUNet(pyramid, inputs, variables, self.width, layer_type(settings.layer))
        # Training then sets out from the scaling alone, and never keeps weights that validate worse.
        for parameter in self.network.head.parameters():
            torch.nn.init.zeros_(parameter)
        self.parts["network"] = self.network
        # A run with no initial state sets out from this trend of the training Decembers.
        self.parts.register_buffer("december", torch.zeros(TERMS, *layout.valid.shape))
        altitude = layout.altitude / np.abs(layout.altitude).max(initial=1)
        self.places = self._tensor(np.column_stack([layout.cells.lat / 90, altitude]))

    @classmethod
    def fit(
        cls,
        data: RunSet,
        settings: GcnnSettings,
        device: torch.device,
        work: Path | None,
        steps: int | None = None,
    ) -> Self:
        """`steps` asks for that many batches in place of epochs."""
        if len(scenarios := sorted({run.scenario for run in data.runs})) > 1:
            raise InputError(
                f"gcnn has no forcing input, so it learns one scenario, but the runs hold "
                f"{' and '.join(scenarios)}. Give the files of one, or use --model default."
            )
        if not data.layout.altitude.any():
            notify("gcnn takes altitude as an input, but none was given. Add it with --static.")
        join_processes(device)
        # Aerosol read from the runs differs by member, and no table repeats it.
        unseen = [c for c in settings.inputs if not (settings.aerosol and c in AEROSOL_COLUMNS)]
        summary = {
            "scope": asdict(TrainingScope.of("gcnn", data.runs, unseen)),
            "width": settings.width or default_width(data.layout.cells),
        }
        engine = cls(data.layout, settings, summary, device)
        engine._learn(TrainingData.of(data), work, steps)
        return engine

    def start(self, state: State) -> GcnnState:
        self.scope.check_scenario(state.schedule.scenario)
        self.scope.note_if_outside(state.year)
        if state.replicates is not None:
            raise InputError(
                "gcnn has no noise and no forcing input, so it gives no risks. Use --model default."
            )
        if len(state.members) > 1:
            notify("gcnn has no noise, so its members are all the same. They show no variability or risk.")
        december = self.scaling.polynomial(self.parts.get_buffer("december"), state.year - 1)
        before = self.scaling.bounded(december)
        return GcnnState(len(state.members), before, self._fast_network())

    @torch.no_grad()
    def step(self, state: State, forcing: ForcingYear) -> Tensor:
        memory = state.response
        self.scope.check_year(forcing, self.settings.inputs)
        months = []
        for month in range(12):
            memory.before = self._next(memory.network, forcing.year, month, self.places, memory.before)
            months.append(memory.before)
        return _finite(torch.stack(months), forcing.year).repeat(memory.members, 1, 1, 1)

    @torch.no_grad()
    def forecast(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        memory = state.response
        self.scope.check_year(forcing, self.settings.inputs)
        dates, places = self._dates(forcing.year, memory.shuffled), self._places(memory.shuffled)
        months = []
        for year, month, true in zip(*dates, self._tensor(truth), strict=True):
            months.append(self._next(memory.network, int(year), int(month), places, memory.before))
            memory.before = true
        return _finite(torch.stack(months), forcing.year)

    def follow(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> None:
        if forcing.year == state.year - 1:
            given = self._tensor(truth[-1])
            state.response.before = torch.where(given.isfinite(), given, state.response.before)

    @property
    def _name(self) -> str:
        return f"gcnn with {layer_name(self.settings.layer)} layers"

    def _places(self, shuffled: Shuffled) -> Tensor:
        places, names = self.places.clone(), ("latitude", "altitude")
        if shuffled and shuffled[0] in names:
            column = names.index(shuffled[0])
            places[:, column] = self.places[shuffled[1].permutation(len(places)), column]
        return places

    def _learn(self, data: TrainingData, work: Path | None, steps: int | None) -> None:
        self.scaling.fit(data.training.data)
        self.parts.get_buffer("december").copy_(self.scaling.coefficients[11])

        def inputs(month: Month) -> tuple[int, int, Tensor, Tensor]:
            return month.year, month.month, self.places, self._tensor(month.before)

        def loss(month: Month) -> Tensor:
            outputs = _OUTPUT_GAIN * self.network(self._features(*inputs(month)))[0]
            return self.scaling.loss(outputs, self._tensor(month.fields), month.year, month.month)

        rate = _LEARNING_RATE * PAPER_WIDTH / max(self.width, 16)
        log = data.train(self.network, loss, rate, self.settings, self.device, work, steps, _AVERAGED_STEPS)
        with torch.no_grad():
            for parameter in self.network.head.parameters():
                parameter.mul_(_OUTPUT_GAIN)
            network = self._fast_network()
            self._record(data, log, [self._next(network, *inputs(month)) for month in data.validation])

    def _fast_network(self) -> Callable[[Tensor], Tensor]:
        if layer_name(self.settings.layer) == PAPER_LAYER:
            return FrozenUNet(self.network, 1, self.dtype)
        return self.network

    def _features(self, year: int, month: int, places: Tensor, before: Tensor) -> Tensor:
        clock = self._tensor(self.scope.clock(year, month)).expand(len(places), 2)
        anomalies = self.scaling.inputs(before, *divmod(12 * year + month - 1, 12))
        return torch.cat([clock, places, anomalies], dim=1)[None]

    def _next(
        self, network: Callable[[Tensor], Tensor], year: int, month: int, places: Tensor, before: Tensor
    ) -> Tensor:
        return self.scaling.physical(network(self._features(year, month, places, before))[0], year, month)


def _finite(fields: Tensor, year: int) -> Tensor:
    if fields.isnan().any():
        raise InputError(
            f"This gcnn overflowed in {year}. Train it with another --seed, or use --model default."
        )
    return fields


def fit(
    data: RunSet, settings: GcnnSettings, device: torch.device, work: Path | None
) -> tuple[Parts, dict[str, Any]]:
    engine = GcnnEngine.fit(data, settings, device, work)
    return (engine, engine), engine.summary


def restore(*saved: Any) -> Parts:
    engine = GcnnEngine.restore(*saved)
    return engine, engine
