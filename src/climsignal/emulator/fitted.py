"""The emulator of one climate model: its parts, and how its members are stepped."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from climsignal.data.facts import Facts
from climsignal.data.forcing import scenario_key
from climsignal.data.stepping import Inputs, tabled_column
from climsignal.emulator.checks import check_learnable
from climsignal.emulator.drivers.coverage import Coverage
from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.drivers.driver import Driver, DriverState
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.engine import Engine, ForcingYear, InitialConditions
from climsignal.emulator.kinds import KINDS, make_settings
from climsignal.emulator.layout import Layout
from climsignal.emulator.paper.difference import feedback_minus_control
from climsignal.emulator.record import TrainingRecord
from climsignal.emulator.runs import Run, RunSet
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.statistical import StatisticalEngine
from climsignal.emulator.training_data import training_set
from climsignal.emulator.years import MONTHS
from climsignal.learning.device import explain_out_of_memory
from climsignal.learning.distributed import join_processes
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.sphere.cells import Cells


@dataclass
class MemberState:
    """A batch of members between two years. `year` is the next to be stepped."""

    year: int
    members: Sequence[int]
    schedule: Schedule
    driver: DriverState
    inner: Any
    """The engine's own."""
    extrapolated: list[np.ndarray] = field(default_factory=list)
    """For each year stepped, (member,): whether its forcing lay outside what training covered."""

    def tabled(self, column: str) -> np.ndarray:
        """(member or 1, month): what the table gives `column` in `year`, or zero if it is no input."""
        return tabled_column(
            self.schedule.between(self.year, self.year), self.schedule.columns, column.lower()
        )


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Fields come back as (member, step, cell) for each variable, and are NaN where it is masked."""

    settings: EmulatorSettings
    layout: Layout
    driver: Driver
    coverage: Coverage
    record: TrainingRecord
    engine: Engine
    facts: Facts = field(default_factory=Facts)
    training_runs: Sequence[Run] = ()
    """Not saved."""

    @classmethod
    @explain_out_of_memory()
    def fit(
        cls,
        ensemble: xr.Dataset,
        table: ForcingTable,
        settings: EmulatorSettings,
        static: xr.Dataset | None,
        device: torch.device,
        work: Path | None,
    ) -> Self:
        data = training_set(ensemble, table, settings, static)
        return cls.fit_runs(
            feedback_minus_control(data) if settings.subtracts_controls else data, settings, device, work
        )

    @classmethod
    def fit_runs(
        cls, data: RunSet, settings: EmulatorSettings, device: torch.device, work: Path | None
    ) -> Self:
        coverage = Coverage.fit(data)
        with collect_notices() as warnings:
            if settings.responds_to_forcing:
                check_learnable(data)
        # A run with aerosol that was never learned is refused, and most runs have none.
        constant = [name for name in coverage.constant if name not in DEPTH_COLUMNS]
        if constant and settings.responds_to_forcing:
            notify(f"Nothing is learned about {', '.join(constant)}, which these runs hold constant.")
        join_processes(device)
        engine = KINDS[settings.model].engine.fit(data, settings, device, work)
        facts = Facts.joined(
            [Facts.of(data.reader.ensemble), Facts(warnings=(*data.driver.warnings, *warnings))]
        )
        facts = Facts(facts.synthetic, warnings=facts.warnings)
        return cls(
            settings, data.layout, data.driver, coverage, TrainingRecord.fit(data), engine, facts, data.runs
        )

    def state(self) -> dict[str, Any]:
        """All that is saved but the cells."""
        return {
            "settings": self.settings.model_dump(),
            "facts": self.facts.attributes(),
            "summary": self.engine.summary,
            "engine": dict(self.engine.weights()),
            **{name: getattr(self, name).state() for name in ("layout", "driver", "coverage", "record")},
        }

    @classmethod
    @explain_out_of_memory()
    def restore(cls, state: dict[str, Any], cells: Cells, device: torch.device) -> Self:
        settings, layout = make_settings(**state["settings"]), Layout(cells, **state["layout"])
        return cls(
            settings,
            layout,
            Driver.restore(state["driver"]),
            Coverage.restore(state["coverage"]),
            TrainingRecord.restore(state["record"]),
            KINDS[settings.model].engine.restore(layout, settings, state["summary"], state["engine"], device),
            Facts.from_attributes(state["facts"]),
        )

    @property
    def name(self) -> str:
        return self.record.climate_model

    @property
    def statistical(self) -> StatisticalEngine:
        if not self.settings.responds_to_forcing:
            raise InputError(
                f"The {self.settings.model} model has no forced response. Use default or linear."
            )
        return cast(StatisticalEngine, self.engine)

    def check_inputs(self, schedule: Schedule, years: range) -> np.ndarray:
        """Refuse what was not learned about; else mark the (variant, year) pairs that extrapolate."""
        inputs = schedule.between(years[0], years[-1])
        return self._outside(inputs, self.driver.features(schedule, years), schedule.scenario, years)

    @explain_out_of_memory()
    def start(
        self,
        schedule: Schedule,
        first_year: int,
        members: Sequence[int],
        seed: int = 0,
        replicates: Sequence[int] | None = None,
        initial: np.ndarray | None = None,
        paired: bool = False,
    ) -> MemberState:
        if (variants := len(schedule.inputs)) > 1:
            schedule = replace(schedule, inputs=schedule.inputs[np.asarray(members) % variants])
        before = None
        if initial is not None:
            years = range(first_year - len(initial) // self.layout.steps_per_year, first_year)
            before = self.driver.features(replace(schedule, inputs=schedule.inputs[:1]), years)[0]
        stream = f"{self.name}/{'' if paired else scenario_key(schedule.scenario)}"
        conditions = InitialConditions(
            schedule.scenario,
            first_year,
            members,
            seed,
            replicates,
            initial,
            before,
            stream,
            schedule.guesses_pollution,
        )
        inner = self.engine.start(conditions)
        return MemberState(first_year, members, schedule, self.driver.spin_up(schedule, first_year), inner)

    @explain_out_of_memory()
    def step(self, state: MemberState, inputs: Inputs | None = None, years: int = 1) -> dict[str, np.ndarray]:
        """Advance by `years`, of which there is one if `inputs` are given."""
        forcings = self._advance(state, inputs, years)
        each = (self.engine.step(state.inner, one) for one in forcings)
        if years == 1:
            return self._by_variable(next(each))
        if self.settings.responds_to_forcing:
            self.statistical.prepare(state.inner, forcings)
        (variables, cells), steps = self.layout.valid.shape, self.layout.steps_per_year
        # Each year is copied while it is still in cache, into the order in which files are written.
        fields = np.empty((variables, len(state.members), years * steps, cells), np.float32)
        for first, year in zip(range(0, years * steps, steps), each, strict=True):
            for own, values in zip(fields, self._by_variable(year).values(), strict=True):
                own[:, first : first + steps] = values
        return dict(zip(self.layout.variables, fields, strict=True))

    @explain_out_of_memory()
    def step_expected(self, state: MemberState, inputs: Inputs | None = None) -> dict[str, np.ndarray]:
        return self._by_variable(self.statistical.expected(state.inner, *self._advance(state, inputs)))

    @explain_out_of_memory()
    def step_one_ahead(self, state: MemberState, truth: np.ndarray) -> dict[str, np.ndarray]:
        return self._by_variable(self.engine.step_one_ahead(state.inner, self._advance(state)[0], truth))

    @explain_out_of_memory()
    def forced(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """The forced response as (year, step, cell), from the driver's features for those years."""
        years = ForcingYear(0, np.zeros((len(features), MONTHS, 0)), features)
        return self._by_variable(self.statistical.expected(None, years))

    @explain_out_of_memory()
    def forced_error(
        self, features: np.ndarray, years: ArrayLike, annual: bool = False, guesses_pollution: bool = False
    ) -> dict[str, np.ndarray]:
        """One standard deviation of the error of `forced`, or of its annual mean as a single step."""
        return self._by_variable(
            self.statistical.error(features, np.asarray(years), annual, guesses_pollution)
        )

    def _advance(self, state: MemberState, given: Inputs | None = None, count: int = 1) -> list[ForcingYear]:
        years, members = range(state.year, state.year + count), len(state.members)
        inputs = state.schedule.between(years[0], years[-1])
        if given:
            inputs = self.driver.inputs(state.schedule, state.year, members, given)
        features, after = self.driver.advance(state.driver, inputs)
        outside = self._outside(inputs, features, state.schedule.scenario, years)
        state.extrapolated += list(np.broadcast_to(outside, (members, count)).T)
        state.year, state.driver = years.stop, after
        by_year = np.split(np.broadcast_to(inputs, (len(features), *inputs.shape[1:])), count, axis=1)
        return [ForcingYear(year, by_year[index], features[:, index]) for index, year in enumerate(years)]

    def _outside(
        self, inputs: np.ndarray, features: np.ndarray, scenario: str, years: ArrayLike
    ) -> np.ndarray:
        annual, known = features.mean(2), self.record.years
        self.coverage.check(annual, scenario)
        # The paper's models take the date as an input, and know their training period alone.
        undated = np.clip(years, known.min(), known.max()) != np.asarray(years)
        undated &= not self.settings.responds_to_forcing
        return self.coverage.outside(annual) | self.driver.beyond(inputs) | undated

    def _by_variable(self, fields: torch.Tensor) -> dict[str, np.ndarray]:
        if not self.layout.valid.all():
            fields += torch.where(torch.from_numpy(self.layout.valid).to(fields.device), 0.0, torch.nan)
        if fields.is_cuda:
            # Page-locked memory is recycled, and takes the copy several times faster.
            fields = torch.empty(fields.shape, pin_memory=True).copy_(fields)
        values = fields.numpy()
        return {name: values[..., index, :] for index, name in enumerate(self.layout.variables)}
