"""The paper's fully connected network: each cell's fields from the date, its position and its aerosol.

Section 2.1 of *Graph Convolutional Neural Networks as Surrogate Models for Climate Simulation*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations, cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.difference import NO_INJECTION
from climsignal.emulator.networks.format2 import is_format2, upgraded
from climsignal.emulator.networks.operators import inference_dtype
from climsignal.emulator.networks.perceptron import LAYERS, PAPER_UNITS, Perceptron, ThinnedNetwork
from climsignal.emulator.networks.scaling import YEAR, Residuals, Scaling, member_generators, residual_years
from climsignal.emulator.networks.scope import TrainingScope, annual_inputs, tolerance
from climsignal.emulator.networks.subset import SubsetResponse, SubsetVariability
from climsignal.emulator.networks.training import SCALING_ALONE, Month, TrainingData, skill, split
from climsignal.emulator.networks.trend import MONTHS, Trend, clock
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import Run
from climsignal.emulator.settings import DROPOUT_SAMPLES, FcnnSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.emulator.training_data import RunSet
from climsignal.learning.device import require_device_memory
from climsignal.learning.distributed import join_processes
from climsignal.learning.training import seeded
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

# At the paper's width. Adam moves a layer's output in proportion to its fan-in, so narrower ones take more.
_LEARNING_RATE = 1e-3
_REFERENCE_ROWS = 256
_TYPICAL_DEPTH = 0.25
_POSITION_COLUMNS = {"latitude": [4], "longitude": [2, 3]}


@dataclass(frozen=True)
class Maps:
    """The network's (month, cell, feature) inputs, and the date of each month."""

    rows: Tensor
    years: np.ndarray
    months: np.ndarray


class DropoutMean:
    """The `Response`: μ + σ MLP(year, month, position, aerosol depth), averaged over 48 dropout samples.

    μ is a `Trend`. Forcing columns other than aerosol are inputs only where the training scenarios differ in
    them. `summary["forcing_ranges"]` holds the least and greatest value of each of those.
    """

    has_network = members_hold_error = False

    def __init__(
        self, layout: Layout, settings: FcnnSettings, summary: dict[str, Any], trend: Trend, scaling: Scaling
    ) -> None:
        self.settings, self.trend, self.scaling = settings, trend, scaling
        self._ranges: dict[str, list[float]] = summary["forcing_ranges"]
        self._positions, self._shapes = layout.cells.positions, _aerosol_shapes(layout, settings)
        with seeded(settings.seed):
            sizes = 6 + len(self._ranges), len(layout.variables), settings.width or PAPER_UNITS
            self.network = Perceptron(*sizes, settings.dropout).to(scaling.spread.device).eval()

    def start(self, state: State) -> None:
        self.trend.start(state)

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        means = [self.moments(maps)[0] for maps in self.variants(years)]
        return torch.stack(means).unflatten(1, (-1, 12))

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        return self.trend.saved() | {"scaling": self.scaling.state(), "network": self.network.state_dict()}

    def rows(self, year: ArrayLike, month: ArrayLike, inputs: np.ndarray, cells: np.ndarray) -> Tensor:
        """(..., feature), from dates, (..., input) forcing and cell numbers that broadcast together."""
        depth = np.maximum((inputs * self._shapes[cells]).sum(-1, keepdims=True), 0)
        parts = [clock(self.trend.span, year, month), self._positions[cells], depth / _TYPICAL_DEPTH]
        for name, (low, high) in self._ranges.items():
            parts.append(2 * (inputs[..., [self.settings.inputs.index(name)]] - low) / (high - low) - 1)
        tensors = map(self.scaling.spread.new_tensor, parts)
        return torch.cat([part.expand(*depth.shape[:-1], -1) for part in tensors], dim=-1)

    def maps(self, years: ArrayLike, months: ArrayLike, inputs: ArrayLike) -> Maps:
        """From (month,) dates and (month, input) forcing."""
        years, months, cells = np.asarray(years), np.asarray(months), np.arange(len(self._positions))
        return Maps(
            self.rows(years[:, None], months[:, None], np.asarray(inputs)[:, None], cells), years, months
        )

    def maps_of(self, sample: Sequence[Month]) -> Maps:
        return self.maps(*zip(*((month.year, month.month, month.inputs) for month in sample), strict=True))

    def variants(self, years: Sequence[ForcingYear]) -> Iterator[Maps]:
        """These years, for each member that has forcing of its own."""
        dates = np.repeat([year.year for year in years], 12), np.tile(MONTHS, len(years))
        return (self.maps(*dates, inputs) for inputs in np.concatenate([year.inputs for year in years], 1))

    def sample(self, maps: Maps, masks: np.ndarray) -> Tensor:
        """(month, variable, cell) from the network thinned by `masks`."""
        network = ThinnedNetwork(self.network, masks, inference_dtype(maps.rows.device))
        outputs = network(maps.rows.flatten(0, 1)).view(*maps.rows.shape[:2], -1)
        mean, spread = self.trend.at(maps.years, maps.months), self.scaling.spread[maps.months]
        return self.trend.bounded(torch.addcmul(mean, outputs.mT, spread))

    def moments(self, maps: Maps) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the dropout samples."""
        count = DROPOUT_SAMPLES if self.settings.dropout else 1
        samples = (self.sample(maps, self.network.masks(self.settings.seed, n)) for n in range(count))
        first = next(samples)
        shift, square = torch.zeros_like(first), torch.zeros_like(first)
        for offset in (sample - first for sample in samples):
            shift.add_(offset, alpha=1 / count)
            square.addcmul_(offset, offset, value=1 / count)
        return first + shift, (square - shift.square()).clamp_(min=0)


@dataclass(frozen=True, eq=False)
class Calibration(Part):
    """Gives members the variance of the error on validation data.

    Dropout stands for doubt about the weights. Most of the error is internal variability, which Gal and
    Ghahramani (2016) add as a variance that is tuned on validation data. Here it is that of scaled residuals.
    """

    residuals: Residuals
    noise_factor: Tensor = axes("variable one")
    dropout_factor: Tensor = axes("variable one")
    """Below one only where dropout alone would spread too far."""


@dataclass(frozen=True, eq=False)
class DropoutSpread:
    """The `Variability`: a member is one dropout sample, with noise. One month knows nothing of the last."""

    calibration: Calibration | None
    """None without dropout, and in a model that was saved in format 1 or 2."""

    shuffled_inputs = ("month", "year", *_POSITION_COLUMNS)
    ablations = (SCALING_ALONE,)

    def spoil(self, state: State, name: str, generator: np.random.Generator) -> None:
        state.variability = _Draws([], (name, generator))

    def begin(self, state: State, beside: State | None) -> "_Draws":
        return _Draws(member_generators(state), ("", None))

    def draw(self, response: DropoutMean, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        if state.variability.is_new:
            state.variability.is_new = False
            notify(self._meaning(response))
        for year in years:
            variants = zip(cycle(response.variants([year])), state.members)
            fields = torch.stack(
                [response.sample(m, response.network.masks(state.seed, n)) for m, n in variants]
            )
            if calibration := self.calibration:
                if (calibration.dropout_factor < 1).any():
                    fields = response.mean(state, [year])[:, 0].lerp(fields, calibration.dropout_factor)
                noise = calibration.residuals.draw(state.variability.generators) * calibration.noise_factor
                fields = response.scaling.physical(noise, fields, YEAR)
            yield fields

    def follow(self, response: DropoutMean, state: State, forcing: ForcingYear, truth: np.ndarray) -> None:
        return None

    def forecast(
        self, response: DropoutMean, state: State, forcing: ForcingYear, truth: np.ndarray
    ) -> Tensor:
        """The network takes no earlier month, so `truth` is no help to it."""
        name, generator = state.variability.spoiled
        if name == SCALING_ALONE:
            return response.trend.mean(state, [forcing])[0, 0]
        # The trend gets a shuffled date too, since it holds most of the date's effect.
        years = (
            generator.integers(*response.trend.span, 12, endpoint=True)
            if name == "year"
            else [forcing.year] * 12
        )
        maps = response.maps(
            years, generator.integers(0, 12, 12) if name == "month" else MONTHS, forcing.inputs[0]
        )
        if columns := _POSITION_COLUMNS.get(name):
            maps.rows[..., columns] = maps.rows[:, generator.permutation(maps.rows.shape[1])][..., columns]
        return response.moments(maps)[0]

    def subset(self, response: DropoutMean, variables: Sequence[int], cells: np.ndarray) -> Parts:
        return SubsetResponse(response, variables, cells), SubsetVariability(response, variables, cells, self)

    def saved(self) -> dict[str, Any]:
        return {"calibration": self.calibration.state()} if self.calibration else {}

    def _meaning(self, response: DropoutMean) -> str:
        if self.calibration:
            return (
                "The spread of fcnn's members is calibrated for single months. They have no memory, so for "
                "seasons and years it is too narrow."
            )
        if response.settings.dropout:
            return "This fcnn was saved with an uncalibrated dropout spread. Fit it again to calibrate it."
        return "Without dropout, the members of an fcnn are all the same."


@dataclass
class _Draws:
    generators: list[np.random.Generator]
    spoiled: tuple[str, Any]
    is_new: bool = True


def fit(
    data: RunSet, settings: FcnnSettings, device: torch.device, work: Path | None
) -> tuple[Parts, dict[str, Any]]:
    units, layout = settings.width or PAPER_UNITS, data.layout
    join_processes(device)
    # Each layer keeps about five arrays the size of its weights, and five the size of a month.
    needed = 4.0 * LAYERS * 5 * units * (units + len(layout.cells))
    require_device_memory(device, needed, "Training this fcnn", "Choose a smaller --width.")
    ranges = _differing_forcing(data.runs)
    unseen = [name for name in settings.inputs if name not in (*AEROSOL_COLUMNS, *ranges)]
    scope = TrainingScope.of("fcnn", data.runs, unseen)
    summary: dict[str, Any] = {"scope": asdict(scope), "forcing_ranges": ranges}
    training, held = split(data)
    years = residual_years(data) if settings.dropout else []

    dates = np.concatenate([np.arange(12 * run.first_year, 12 * run.last_year + 12) for run in training.runs])
    inputs = np.concatenate([run.schedule.between(run.first_year, run.last_year)[0] for run in training.runs])
    injects = (inputs @ _aerosol_shapes(layout, settings).mean(0)).max() > NO_INJECTION
    # A trend in time would take the response to forcing, and give it to every other scenario too.
    trend = Trend.fit(training, (scope.first_year, scope.last_year), bool(ranges) or injects).to(device)
    scaling, months = Scaling.fit(training, trend, device), TrainingData.of(training, held, trend)
    response = DropoutMean(layout, settings, summary, trend, scaling)

    def loss(month: Month) -> Tensor:
        when, where = (torch.randint(len(a), (_REFERENCE_ROWS,)).numpy() for a in (dates, layout.cells))
        reference = response.rows(dates[when] // 12, dates[when] % 12, inputs[when], where)
        outputs = response.network(torch.cat([reference, response.maps_of([month]).rows[0]]), _REFERENCE_ROWS)
        errors = outputs[_REFERENCE_ROWS:].T * scaling.spread[month.month] - month.anomalies
        return scaling.mean_square(errors).mean()

    rate = _LEARNING_RATE * (PAPER_UNITS / max(units, 32)) ** 0.5
    log = months.train(response.network, loss, rate, settings, device, work)
    mean, variance = response.moments(response.maps_of(months.validation))
    seen = months.training.sample(len(months.validation))
    summary |= months.summary("fcnn", log, mean)
    summary["training_skill"] = skill(response.moments(response.maps_of(seen))[0], seen, layout)
    if not settings.dropout:
        return (response, DropoutSpread(None)), summary
    residuals = Residuals.fit(
        _residual(data, response, *year) for year in track(years, "Collecting residuals")
    )
    return (
        response,
        DropoutSpread(_calibrate(residuals, scaling, months.validation, mean, variance)),
    ), summary


def _residual(data: RunSet, response: DropoutMean, run: Run, year: int) -> Tensor:
    """About the network with no unit dropped, which is near the mean at a fraction of its cost."""
    maps = response.maps([year] * 12, MONTHS, run.schedule.between(year, year)[0])
    mean = response.sample(maps, np.ones((LAYERS, response.network.units)))
    return response.scaling.standardise(mean.new_tensor(data.read(run, year, year)), mean, YEAR)


def _calibrate(
    residuals: Residuals, scaling: Scaling, months: Sequence[Month], mean: Tensor, variance: Tensor
) -> Calibration:
    """`mean` and `variance` are those of the dropout samples in the validation `months`."""
    calendar = np.array([month.month for month in months])
    errors = (mean - torch.stack([month.fields for month in months])).nan_to_num()
    noise = torch.stack([maps.float().std(0, correction=0) for maps in residuals.maps])[calendar]
    wanted, of_dropout, of_noise = (
        scaling.mean_square(part).mean(0)
        for part in (errors, variance.sqrt(), noise * scaling.sigma(mean, calendar))
    )
    noise_factor = ((wanted - of_dropout).clamp(min=0) / of_noise).nan_to_num(0, 0).sqrt()
    return Calibration(residuals, noise_factor, (wanted / of_dropout).nan_to_num(1).clamp(max=1).sqrt())


def restore(
    layout: Layout,
    settings: FcnnSettings,
    summary: dict[str, Any],
    saved: dict[str, Any],
    device: torch.device,
) -> Parts:
    saved = upgraded(layout, summary, saved) if is_format2(saved) else saved
    trend, scaling = Trend.restore(saved["trend"]).to(device), Scaling.restore(saved["scaling"]).to(device)
    response = DropoutMean(layout, settings, summary, trend, scaling)
    response.network.load_state_dict(saved["network"])
    calibration = Calibration.restore(saved["calibration"]).to(device) if "calibration" in saved else None
    return response, DropoutSpread(calibration)


def _aerosol_shapes(layout: Layout, settings: FcnnSettings) -> np.ndarray:
    """(cell, input): the optical depth that a unit of each input gives a cell."""
    shapes = np.polynomial.legendre.legvander(layout.cells.positions[:, 2], 2)
    return shapes @ np.equal.outer(AEROSOL_COLUMNS, np.array(settings.inputs, dtype=str))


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
