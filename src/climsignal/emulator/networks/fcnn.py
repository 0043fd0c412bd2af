"""The paper's fully connected network: each cell's fields from the date, its position and its aerosol."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations, cycle
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.difference import NO_INJECTION
from climsignal.emulator.networks.engine import PaperEngine, Shuffled
from climsignal.emulator.networks.fitting import TrainingData, seeded, skill
from climsignal.emulator.networks.months import Month
from climsignal.emulator.networks.perceptron import LAYERS, PAPER_UNITS, Perceptron, ThinnedNetwork
from climsignal.emulator.networks.scope import TrainingScope, annual_inputs, tolerance
from climsignal.emulator.runs import Run
from climsignal.emulator.settings import FcnnSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.emulator.training_data import RunSet
from climsignal.learning.device import require_device_memory
from climsignal.learning.distributed import join_processes
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# At the paper's width. Adam moves a layer's output in proportion to its fan-in, so narrower ones take more.
_LEARNING_RATE = 1e-3
_REFERENCE_ROWS = 256
_TYPICAL_DEPTH = 0.25
_COLUMNS = {"month": [0], "year": [1], "latitude": [4], "longitude": [2, 3], "aerosol depth": [5]}


@dataclass
class FcnnState:
    first_year: int
    members: Sequence[int]
    seed: int
    shuffled: Shuffled = None


class FcnnEngine(PaperEngine[FcnnSettings]):
    """z = MLP(year, month, position, aerosol depth) for standardised anomalies z (see `Scaling`).

    Section 2.1 of *Graph Convolutional Neural Networks as Surrogate Models for Climate Simulation*.
    A member is one dropout sample (Gal and Ghahramani 2016), and the prediction is the mean of 48.

    Forcing columns other than aerosol are inputs only where the training scenarios differ in them.
    `summary["forcing_ranges"]` holds the least and greatest value of each of those.
    """

    def _build(self, layout: Layout) -> None:
        settings, summary = self.settings, self.summary
        self.ranges: dict[str, list[float]] = summary["forcing_ranges"]
        self.positions = layout.cells.positions
        shapes = np.polynomial.legendre.legvander(self.positions[:, 2], 2)
        self.aerosol_shapes = shapes @ np.equal.outer(AEROSOL_COLUMNS, np.array(settings.inputs, dtype=str))
        self.columns = {**_COLUMNS, **{name: [6 + index] for index, name in enumerate(self.ranges)}}
        idle = () if self.aerosol_shapes.any() else ("aerosol depth",)
        self.shuffled_inputs = tuple(name for name in self.columns if name not in idle)
        units = settings.width or PAPER_UNITS
        with seeded(settings.seed):
            self.network = Perceptron(6 + len(self.ranges), len(layout.variables), units, settings.dropout)
        self.parts["network"] = self.network

    @classmethod
    def fit(cls, data: RunSet, settings: FcnnSettings, device: torch.device, work: Path | None) -> Self:
        units = settings.width or PAPER_UNITS
        # Each layer keeps about five arrays the size of its weights, and five the size of a month.
        needed = 4.0 * LAYERS * 5 * units * (units + len(data.layout.cells))
        join_processes(device)
        require_device_memory(device, needed, "Training this fcnn", "Choose a smaller --width.")
        ranges = _differing_forcing(data.runs)
        unseen = [name for name in settings.inputs if name not in (*AEROSOL_COLUMNS, *ranges)]
        summary = {"scope": asdict(TrainingScope.of("fcnn", data.runs, unseen)), "forcing_ranges": ranges}
        engine = cls(data.layout, settings, summary, device)
        engine._learn(TrainingData.of(data), work)
        return engine

    def start(self, state: State) -> FcnnState:
        if set(self.settings.inputs) <= set(AEROSOL_COLUMNS):
            # With no greenhouse column to compare, only its name says that a scenario is a known one.
            self.scope.check_scenario(state.schedule.scenario)
        self.scope.note_if_outside(state.year)
        if state.replicates is not None:
            raise InputError("fcnn draws no weather, so it gives no risks. Use --model default.")
        return FcnnState(state.year, state.members, state.seed)

    def step(self, state: State, forcing: ForcingYear) -> Tensor:
        memory = state.response
        self.scope.check_year(forcing, self.settings.inputs)
        if forcing.year == memory.first_year and self.settings.dropout:
            notify(
                f"An fcnn member is one dropout sample, and its prediction is the mean of "
                f"{self.settings.fewest_members}. Their spread is uncalibrated uncertainty, not weather."
            )
        elif forcing.year == memory.first_year and len(state.members) > 1:
            notify("Without dropout, the members of an fcnn are all the same.")
        dates = self._dates(forcing.year, None)
        rows = cycle([self._maps(*dates, inputs) for inputs in forcing.inputs])
        outputs = [self._draw(next(rows), state.seed, member) for member in state.members]
        return self.scaling.physical(torch.stack(outputs), *dates)

    def forecast(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        """The network takes no earlier month, so `truth` is no help to it."""
        memory = state.response
        self.scope.check_year(forcing, self.settings.inputs)
        dates = self._dates(forcing.year, memory.shuffled)
        rows = self._maps(*dates, forcing.inputs[0])
        if memory.shuffled and memory.shuffled[0] not in ("month", "year"):
            name, generator = memory.shuffled
            rows[..., self.columns[name]] = self._others(name, rows, generator)
        return self._mean(rows, *dates, state.seed)

    def _others(self, name: str, rows: Tensor, generator: np.random.Generator) -> Tensor:
        columns = self.columns[name]
        if name in ("latitude", "longitude"):
            return rows[:, generator.permutation(rows.shape[1])][..., columns]
        low, high = (0, self.summary["deepest_aerosol"] / _TYPICAL_DEPTH) if columns == [5] else (-1, 1)
        return self._tensor(generator.uniform(low, high, (12, 1, 1)))

    def _learn(self, prepared: TrainingData, work: Path | None) -> None:
        data = prepared.training.data
        dates = np.concatenate([np.arange(12 * run.first_year, 12 * run.last_year + 12) for run in data.runs])
        inputs = np.concatenate([run.schedule.between(run.first_year, run.last_year)[0] for run in data.runs])
        deepest = float((inputs @ self.aerosol_shapes.mean(0)).max())
        # A trend in time would take the response to forcing, and give it to every other scenario too.
        self.scaling.fit(data, trend=not self.ranges and deepest <= NO_INJECTION)

        def rows_of(month: Month) -> Tensor:
            return self._maps([month.year], [month.month], month.inputs[None])

        def loss(month: Month) -> Tensor:
            when, where = (torch.randint(len(a), (_REFERENCE_ROWS,)).numpy() for a in (dates, self.positions))
            reference = self._rows(dates[when] // 12, dates[when] % 12, inputs[when], where)
            outputs = self.network(torch.cat([reference, rows_of(month)[0]]), _REFERENCE_ROWS)
            fields = self._tensor(month.fields)
            return self.scaling.loss(outputs[_REFERENCE_ROWS:], fields, month.year, month.month)

        def predict(sample: Sequence[Month]) -> Tensor:
            years, months = np.array([(month.year, month.month) for month in sample]).T
            return self._mean(torch.cat(list(map(rows_of, sample))), years, months, self.settings.seed)

        rate = _LEARNING_RATE * (PAPER_UNITS / max(self.network.units, 32)) ** 0.5
        log = prepared.train(self.network, loss, rate, self.settings, self.device, work)
        self._record(prepared, log, predict(prepared.validation))
        seen = prepared.training.sample(len(prepared.validation))
        self.summary |= {
            "training_skill": skill(predict(seen), seen, data.layout),
            "deepest_aerosol": deepest,
        }

    def _rows(self, year: ArrayLike, month: ArrayLike, inputs: np.ndarray, cells: np.ndarray) -> Tensor:
        """(..., feature), from dates, (..., input) forcing and cell numbers that broadcast together."""
        depth = np.maximum((inputs * self.aerosol_shapes[cells]).sum(-1, keepdims=True), 0)
        parts = [self.scope.clock(year, month), self.positions[cells], depth / _TYPICAL_DEPTH]
        for name, (low, high) in self.ranges.items():
            parts.append(2 * (inputs[..., [self.settings.inputs.index(name)]] - low) / (high - low) - 1)
        return torch.cat([self._tensor(part).expand(*depth.shape[:-1], -1) for part in parts], dim=-1)

    def _maps(self, years: ArrayLike, months: ArrayLike, inputs: np.ndarray) -> Tensor:
        """(month, cell, feature), from (month, input)."""
        years, months = np.asarray(years)[:, None], np.asarray(months)[:, None]
        return self._rows(years, months, inputs[:, None], np.arange(len(self.positions)))

    def _draw(self, rows: Tensor, seed: int, member: int) -> Tensor:
        network = ThinnedNetwork(self.network, self.network.masks(seed, member), self.dtype)
        return network(rows.flatten(0, 1)).view(*rows.shape[:2], -1)

    def _mean(self, rows: Tensor, years: np.ndarray, months: np.ndarray, seed: int) -> Tensor:
        count, total = self.settings.fewest_members, rows.new_zeros((), dtype=torch.float64)
        for member in range(count):
            total = total + self.scaling.physical(self._draw(rows, seed, member), years, months).double()
        return (total / count).float()


def _differing_forcing(runs: Sequence[Run]) -> dict[str, list[float]]:
    """The range of each input, aerosol aside, in which runs of the same year differ."""
    annual, columns = annual_inputs(runs), runs[0].schedule.columns
    tolerances = np.array([tolerance(annual[..., index]) for index in range(len(columns))])
    differing = np.zeros(len(columns), bool)
    apart: dict[tuple[str, ...], bool] = {}
    for (one, its), (other, theirs) in combinations(zip(runs, annual, strict=True), 2):
        differs = (np.abs(its - theirs) > tolerances).any(0)
        differing |= differs
        if one.scenario != other.scenario and set(one.years) & set(other.years):
            pair = tuple(sorted([one.scenario, other.scenario]))
            apart[pair] = apart.get(pair, False) or differs.any()
    for pair in (pair for pair, told in apart.items() if not told):
        raise InputError(
            f"No input tells {' from '.join(pair)}, so fcnn would blend them. Name a forcing column in which "
            "they differ with --inputs, give their aerosol with --aerosol, or give the files of one."
        )
    return {
        name: [float(np.nanmin(annual[..., index])), float(np.nanmax(annual[..., index]))]
        for index, name in enumerate(columns)
        if differing[index] and name not in AEROSOL_COLUMNS
    }


def fit(
    data: RunSet, settings: FcnnSettings, device: torch.device, work: Path | None
) -> tuple[Parts, dict[str, Any]]:
    engine = FcnnEngine.fit(data, settings, device, work)
    return (engine, engine), engine.summary


def restore(*saved: Any) -> Parts:
    engine = FcnnEngine.restore(*saved)
    return engine, engine
