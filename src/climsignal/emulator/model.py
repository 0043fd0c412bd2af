"""The emulator of one climate model: forcing -> driver -> response -> variability -> fields."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from climsignal.data.facts import Facts
from climsignal.data.forcing import scenario_key
from climsignal.data.stepping import Inputs
from climsignal.emulator.drivers.coverage import Coverage
from climsignal.emulator.drivers.driver import Driver
from climsignal.emulator.drivers.predictors import GMT, known_inputs
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.scope import TrainingScope
from climsignal.emulator.record import TrainingRecord
from climsignal.emulator.runs import Run
from climsignal.emulator.settings import EmulatorSettings, make_settings
from climsignal.emulator.state import ForcingYear, Response, State, Variability
from climsignal.emulator.training_data import RunSet, check_learnable
from climsignal.learning.device import explain_out_of_memory
from climsignal.learning.distributed import join_processes
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

Fields = dict[str, np.ndarray]
"""Each variable as (member, step, cell), NaN where it is masked."""


@dataclass(frozen=True, eq=False)
class ClimateModel:
    """Every member is drawn by `start` and `step`. The kinds of model differ only in their parts."""

    settings: EmulatorSettings
    layout: Layout
    driver: Driver
    response: Response
    variability: Variability
    coverage: Coverage
    record: TrainingRecord
    summary: dict[str, Any] = field(default_factory=dict)
    """JSON-ready. `training` is a `TrainingLog` as a dict, if there was a network. `skill` maps each
    variable to named scores on held-out data, and `held_out` says in words what that data was."""
    facts: Facts = field(default_factory=Facts)
    training_runs: Sequence[Run] = ()
    """Not saved."""
    by_warming: "ClimateModel | None" = None
    """The same climate driven by the global mean temperature, if it takes that as well as forcing."""

    @classmethod
    @explain_out_of_memory()
    def fit(cls, data: RunSet, settings: EmulatorSettings, device: torch.device, work: Path | None) -> Self:
        """`work` is a folder for checkpoints that outlives a kill."""
        coverage = Coverage.fit(data)
        warnings = () if settings.driver == "time" else check_learnable(data, coverage.constant)
        join_processes(device)
        (response, variability), summary = settings.kind.fit(data, settings, device, work)
        known = Facts.joined(
            [Facts.of(data.reader.ensemble), Facts(warnings=(*data.driver.warnings, *warnings))]
        )
        facts, record = Facts(known.synthetic, warnings=known.warnings), TrainingRecord.fit(data)
        return cls(
            settings,
            data.layout,
            data.driver,
            response,
            variability,
            coverage,
            record,
            summary,
            facts,
            data.runs,
        )

    def saved(self) -> dict[str, Any]:
        """All that `restore` needs but the cells."""
        return {
            "settings": self.settings.model_dump(),
            "facts": self.facts.attributes(),
            "summary": self.summary,
            "by_warming": self.by_warming and self.by_warming.saved(),
            "parts": self.response.saved() | self.variability.saved(),
            **{name: getattr(self, name).state() for name in ("layout", "driver", "coverage", "record")},
        }

    @classmethod
    @explain_out_of_memory()
    def restore(cls, saved: dict[str, Any], cells: Cells, device: torch.device) -> Self:
        settings, layout = make_settings(**saved["settings"]), Layout(cells, **saved["layout"])
        response, variability = settings.kind.restore(
            layout, settings, saved["summary"], saved["parts"], device
        )
        return cls(
            settings,
            layout,
            Driver.restore(saved["driver"]),
            response,
            variability,
            Coverage.restore(saved["coverage"]),
            TrainingRecord.restore(saved["record"]),
            saved["summary"],
            Facts.from_attributes(saved["facts"]),
            by_warming=cls.restore(saved["by_warming"], cells, device) if saved.get("by_warming") else None,
        )

    @property
    def name(self) -> str:
        return self.record.climate_model

    def taking(self, columns: Collection[str]) -> "ClimateModel":
        """The model that these columns of a table or a schedule drive."""
        return (
            self.by_warming
            if self.by_warming and GMT in columns and not known_inputs(list(columns))
            else self
        )

    def subset(self, variables: Sequence[int], cells: np.ndarray | None) -> "ClimateModel":
        numbers = np.arange(len(self.layout.cells)) if cells is None else cells
        response, variability = self.variability.subset(self.response, variables, numbers)
        return replace(
            self,
            layout=self.layout.subset(variables, cells),
            response=response,
            variability=variability,
            by_warming=self.by_warming and self.by_warming.subset(variables, cells),
        )

    def check_inputs(self, schedule: Schedule, years: range) -> np.ndarray:
        """Refuse what was not learned about; else mark the (variant, year) pairs that extrapolate."""
        inputs = schedule.between(years[0], years[-1])
        return self._outside(inputs, self.driver.features(schedule, years), schedule, years)

    @explain_out_of_memory()
    def start(
        self,
        schedule: Schedule,
        first_year: int,
        members: Sequence[int],
        seed: int = 0,
        replicates: Sequence[int] | None = None,
        *,
        initial: np.ndarray | None = None,
        paired: bool = False,
        beside: State | None = None,
    ) -> State:
        """See `Emulator.start`."""
        if (variants := len(schedule.inputs)) > 1:
            schedule = replace(schedule, inputs=schedule.inputs[np.asarray(members) % variants])
        stream = f"{self.name}/{'' if paired else scenario_key(schedule.scenario)}"
        driver = self.driver.spin_up(schedule, first_year)
        state = State(first_year, members, seed, stream, replicates, schedule, driver)
        state.response = self.response.start(state)
        if beside is not None:
            alike = (beside.year, list(beside.members), beside.seed, beside.stream)
            if initial is not None or alike != (first_year, list(members), seed, stream):
                raise InputError(
                    "Members beside others must be paired, with the same year, numbers and seed."
                )
            state.variability = self.variability.begin(state, self._begun(beside))
        if initial is not None:
            years = range(first_year - len(initial) // self.layout.steps_per_year, first_year)
            features = self.driver.features(replace(schedule, inputs=schedule.inputs[:1]), years)[0]
            for year, truth in zip(
                ForcingYear.series(years, features), np.split(initial, len(years)), strict=True
            ):
                self.variability.follow(self.response, self._begun(state), year, truth)
        return state

    @explain_out_of_memory()
    @torch.no_grad()
    def step(
        self, state: State, inputs: Inputs | None = None, years: int = 1, about: Inputs | None = None
    ) -> Fields:
        """See `Emulator.step`."""
        drawn = self.variability.draw(
            self.response, self._begun(state), self._advance(state, inputs, years, about)
        )
        if years == 1:
            return self._by_variable(next(drawn))
        (variables, cells), steps = self.layout.valid.shape, self.layout.steps_per_year
        # Each year is copied while it is still in cache, into the order in which files are written.
        fields = np.empty((variables, len(state.members), years * steps, cells), np.float32)
        for first, year in zip(range(0, years * steps, steps), drawn, strict=True):
            for series, values in zip(fields, self._by_variable(year).values(), strict=True):
                series[:, first : first + steps] = values
        return dict(zip(self.layout.variables, fields, strict=True))

    @explain_out_of_memory()
    @torch.no_grad()
    def expected(
        self, state: State, inputs: Inputs | None = None, years: int = 1, about: Inputs | None = None
    ) -> Fields:
        """Like `step`, without internal variability."""
        mean = self.response.mean(state, self._advance(state, inputs, years, about))
        return self._by_variable(mean.flatten(1, 2))

    @torch.no_grad()
    def expected_means(
        self, state: State, weights: np.ndarray, inputs: Inputs | None, years: int, mean_world: bool
    ) -> np.ndarray:
        """See `Emulator.step_means`."""
        response: Any = self.response
        features = np.concatenate([year.features for year in self._advance(state, inputs, years, None)], 1)
        return response.temperature_means(None if mean_world else state, features, weights)

    @explain_out_of_memory()
    @torch.no_grad()
    def step_one_ahead(self, state: State, truth: np.ndarray) -> Fields:
        (forcing,) = self._advance(state, None, 1, None)
        return self._by_variable(self.variability.forecast(self.response, self._begun(state), forcing, truth))

    @explain_out_of_memory()
    @torch.no_grad()
    def forced(self, years: Sequence[int], features: np.ndarray, schedule: Schedule | None = None) -> Fields:
        """The forced response as (year, step, cell), from the driver's features of that schedule."""
        return self._by_variable(self.response.mean(None, ForcingYear.series(years, features, schedule))[0])

    @explain_out_of_memory()
    @torch.no_grad()
    def forced_error(
        self, years: Sequence[int], features: np.ndarray, annual: bool = False, infers_aerosol: bool = False
    ) -> Fields:
        """One standard deviation of the error of `forced`, or of its annual mean. Empty if it is unknown."""
        error = self.response.error(ForcingYear.series(years, features), annual, infers_aerosol)
        return {} if error is None else self._by_variable(error)

    def _begun(self, state: State) -> State:
        """The variability is set up when first needed, since `expected` has no use for it."""
        if state.variability is None:
            state.variability = self.variability.begin(state, None)
        return state

    def _advance(
        self, state: State, given: Inputs | None, count: int, about: Inputs | None
    ) -> list[ForcingYear]:
        years, inputs = range(state.year, state.year + count), self._inputs(state, given, count)
        features, driver = self.driver.advance(state.driver, inputs)
        outside = self._outside(inputs, features, state.schedule, years)
        path, along = None, None
        if about is not None and (self.response.has_network or state.replicates is not None):
            path, along = self.driver.advance(state.about or state.driver, self._inputs(state, about, count))
        state.extrapolated += list(np.broadcast_to(outside, (len(state.members), count)).T)
        state.year, state.driver, state.about = years.stop, driver, along
        by_year = np.split(np.broadcast_to(inputs, (len(features), *inputs.shape[1:])), count, axis=1)
        return [
            ForcingYear(year, by_year[index], features[:, index], None if path is None else path[:, index])
            for index, year in enumerate(years)
        ]

    def _inputs(self, state: State, given: Inputs | None, count: int) -> np.ndarray:
        """(member or 1, month, column) of the next `count` years, with `given` in place of the table's."""
        if not given:
            return state.schedule.between(state.year, state.year + count - 1)
        return self.driver.inputs(state.schedule, state.year, len(state.members), given, count)

    def _outside(
        self, inputs: np.ndarray, features: np.ndarray, schedule: Schedule, years: range
    ) -> np.ndarray:
        annual = features.mean(2)
        self.coverage.check(annual, schedule.scenario)
        outside = self.coverage.outside(annual) | self.driver.beyond(inputs)
        if self.settings.driver == "time":
            outside |= TrainingScope(**self.summary["scope"]).outside(schedule, inputs, years)
        return outside

    def _by_variable(self, fields: Tensor) -> Fields:
        if not self.layout.valid.all():
            fields += torch.where(torch.from_numpy(self.layout.valid).to(fields.device), 0.0, torch.nan)
        if fields.is_cuda:
            # Page-locked memory is recycled, and takes the copy several times faster.
            fields = torch.empty(fields.shape, pin_memory=True).copy_(fields)
        values = fields.numpy()
        return {name: values[..., index, :] for index, name in enumerate(self.layout.variables)}
