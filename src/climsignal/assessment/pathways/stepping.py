"""An emulator of one climate model, or the synthetic Earth, under one scenario."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from climsignal.data.stepping import SteppedMembers, tabled_column
from climsignal.data.variables import VARIABLES
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells
from climsignal.stats.eof import symmetric_root

if TYPE_CHECKING:
    from climsignal.emulator.emulator import Emulator
    from climsignal.synthetic.earth import SyntheticEarth

Year = tuple[dict[str, np.ndarray], np.ndarray]
"""Each variable's (member or 1, step, cell), and whether each member lay outside training."""
Step = Callable[[Mapping[str, np.ndarray]], Year]
"""Takes the (member or 1,) values to add to each column of the forcing this year."""

_VALUES_AT_ONCE, _YEARS_AT_ONCE = 1_000_000, 30


def is_linear(variables: Iterable[str]) -> bool:
    """Small changes of temperature and rain pass an emulator's network all but unchanged. Ice does not."""
    return all(
        name in VARIABLES and VARIABLES[name].quantity in ("temperature", "precipitation")
        for name in variables
    )


def _next(years: Iterator[Year], added: Mapping[str, np.ndarray]) -> Year:
    return next(years)


def _step(
    advance: Callable[..., dict[str, np.ndarray]], state: SteppedMembers, added: Mapping[str, np.ndarray]
) -> Year:
    inputs = {}
    for column, values in added.items():
        if values.any():
            # One row for all members lets the forced response be worked out once.
            inputs[column.lower()] = (values if np.ptp(values) else values[:1])[:, None] + state.tabled(
                column.lower()
            )
    return advance(state, inputs), state.extrapolated[-1]


@dataclass(eq=False)
class EmulatedScenario:
    emulator: "Emulator"
    forcing: pd.DataFrame | None
    scenario: str
    years: tuple[int, int]
    seed: int

    def __post_init__(self) -> None:
        self._schedule = self.emulator.schedule(self.forcing, self.scenario, self.years[0])
        if self._schedule.columns and self._schedule.last_year < self.years[1]:
            raise InputError(
                f"The forcing of {self.scenario} ends in {self._schedule.last_year}, and the study in "
                f"{self.years[1]}. Extend the table, or end the study's years sooner."
            )
        self.extrapolated = self.emulator.check_inputs(self._schedule, self.years)
        self.varies_by_member = len(self._schedule.inputs) > 1
        layout = self.emulator.layout
        self.cells: Cells = layout.cells
        self.steps_per_year, driver = layout.steps_per_year, self.emulator.model.driver
        self.takes_depth, self.takes_rates = "aod" in driver.columns, driver.takes_injection
        self.learned_rates = driver.stage is not None
        self.attributes: Mapping[str, Mapping[str, Any]] = layout.attributes
        self.valid = dict(zip(layout.variables, layout.valid, strict=True))
        self.first_known_year = self.emulator.training_years[0]
        self.has_network = self.emulator.settings.model == "default"
        self._subsets: dict[tuple, Emulator] = {}
        self._area_means: tuple[np.ndarray, np.ndarray] | None = None

    def members(self, numbers: Sequence[int], variables: Sequence[str], cells: np.ndarray | None) -> Step:
        emulator = self._subset(variables, cells)
        return partial(_step, emulator.step, self._start(emulator, numbers))

    def undisturbed_members(
        self, numbers: Sequence[int], variables: Sequence[str], cells: np.ndarray | None
    ) -> Step:
        """The same where nothing will be added, so that several years can be drawn at once."""
        emulator = self._subset(variables, cells)
        state, steps = self._start(emulator, numbers), self.steps_per_year

        def years() -> Iterator[Year]:
            at_once = max(1, _VALUES_AT_ONCE // (len(numbers) * steps * emulator.layout.valid.size))
            while (count := min(at_once, self.years[1] + 1 - state.year)) > 0:
                fields = emulator.model.step(state, years=count)
                for number, outside in enumerate(state.extrapolated[-count:]):
                    yield (
                        {name: own[:, number * steps : (number + 1) * steps] for name, own in fields.items()},
                        outside,
                    )

        return partial(_next, years())

    def forced(self, count: int, variables: Sequence[str], replicates: Sequence[int] | None = None) -> Step:
        """For differences between forced responses."""
        emulator = self._subset(variables, linear=is_linear(variables))
        return partial(_step, emulator.step_expected, self._start(emulator, [0] * count, replicates))

    def along(
        self,
        path: Mapping[str, np.ndarray],
        variables: Sequence[str],
        span: tuple[int, int],
        replicates: Sequence[int] = (),
        linear: bool = False,
    ) -> Step:
        """The forced response to a (year,) `path` of injection, plus each replicate's linear error.

        What the replicates share is worked out once, and for all years together.
        """
        model, years = self._subset(variables, linear=linear).model, range(span[0], span[1] + 1)
        schedule = (
            self._schedule
            if span[0] == self.years[0]
            else self.emulator.schedule(self.forcing, self.scenario, span[0])
        )
        schedule = replace(schedule, inputs=schedule.inputs[:1])
        inputs = np.array(schedule.between(*span))
        for number, own in enumerate(np.split(inputs, len(years), axis=1) if path else ()):
            if added := {c.lower(): values[number] for c, values in path.items() if values[number]}:
                given = {c: value + tabled_column(own, schedule.columns, c) for c, value in added.items()}
                own[:] = model.driver.inputs(schedule, years[number], 1, given)
        features = model.driver.advance(model.driver.spin_up(schedule, span[0]), inputs)[0][0]
        forced, order = model.forced(years, features), self.emulator.layout.variables

        def each() -> Iterator[Year]:
            errors = self._errors(features, years, replicates) if replicates else repeat(None)
            for number, error in zip(range(len(years)), errors, strict=False):
                fields = {name: values[number, None] for name, values in forced.items()}
                if error is not None:
                    fields = {name: own + error[:, :, order.index(name)] for name, own in fields.items()}
                yield fields, np.zeros(1, bool)

        return partial(_next, each())

    def area_means(self, wanted: Sequence[tuple[str, range, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """The (year, mean) expectation of the study's area means, and a root of their covariance."""
        from climsignal.emulator.area_means import AreaMean, area_mean_distribution

        if self._area_means is None:
            years = range(self.years[0], self.years[1] + 1)
            features = self.emulator.model.driver.features(self._schedule, years)[0]
            expected, covariance = area_mean_distribution(
                self.emulator, features, [AreaMean(*one) for one in wanted]
            )
            self._area_means = expected, symmetric_root(covariance)
        return self._area_means

    def _errors(self, features: np.ndarray, years: range, replicates: Sequence[int]) -> Iterator[np.ndarray]:
        """Each year's (replicate, step, variable, cell) error of the linear response."""
        from torch import vmap

        parts = self.emulator.model.response.parts  # type: ignore[attr-defined]
        error = parts["error"].widened(self._schedule.infers_aerosol)
        standard, weights = parts["response"].standardise(features), error.weights(replicates)[:, None]
        for first in range(0, len(years), _YEARS_AT_ONCE):
            some = slice(first, first + _YEARS_AT_ONCE)
            amplitudes = vmap(partial(error.amplitudes, standard[some], np.array(years[some])))(weights)
            for own in amplitudes.unbind(1):
                yield error.change(own).mul_(parts["response"].varies).cpu().numpy()

    def _start(
        self, emulator: "Emulator", numbers: Sequence[int], replicates: Sequence[int] | None = None
    ) -> Any:
        return emulator.start(
            self._schedule, self.scenario, self.years[0], numbers, self.seed, replicates, paired=True
        )

    def _subset(
        self, variables: Sequence[str], cells: np.ndarray | None = None, linear: bool = False
    ) -> "Emulator":
        """Kept, since each remembers the marginal distributions that batches of members share."""
        linear &= self.has_network
        if (
            key := (tuple(variables), None if cells is None else cells.tobytes(), linear)
        ) not in self._subsets:
            self._subsets[key] = (self.emulator.linear_baseline() if linear else self.emulator).subset(
                variables, cells
            )
        return self._subsets[key]


@dataclass(eq=False)
class SyntheticScenario:
    """The truth that an emulator of the synthetic Earth can be held against."""

    earth: "SyntheticEarth"
    forcing: pd.DataFrame
    scenario: str
    years: tuple[int, int]
    seed: int

    def __post_init__(self) -> None:
        self.earth = copy(self.earth)
        self.earth.seed = self.seed
        self.cells, self.steps_per_year = self.earth.cells, self.earth.steps_per_year
        self.takes_depth, self.takes_rates, self.learned_rates = True, False, False
        example = self.earth.simulate(self.forcing, self.scenario, (self.years[1],) * 2, annual=True).forced
        self.attributes: Mapping[str, Mapping[str, Any]] = {
            str(name): example[name].attrs for name in example
        }
        self.valid = {name: np.isfinite(self.cells.stack(example[name])[0, 0]) for name in self.attributes}
        self.first_known_year, self.has_network = 0, False
        self.extrapolated = np.zeros((1, self.years[1] + 1 - self.years[0]), bool)

    def members(self, numbers: Sequence[int], variables: Sequence[str], cells: np.ndarray | None) -> Step:
        def advance(*arguments: Any) -> dict[str, np.ndarray]:
            fields = self.earth.step(*arguments)
            return fields if cells is None else {name: values[..., cells] for name, values in fields.items()}

        return partial(_step, advance, self._start(numbers, variables, self.years[0]))

    undisturbed_members = members

    def forced(self, count: int, variables: Sequence[str], replicates: Sequence[int] | None = None) -> Step:
        return partial(_step, self.earth.step_expected, self._start(range(count), variables, self.years[0]))

    def along(
        self,
        path: Mapping[str, np.ndarray],
        variables: Sequence[str],
        span: tuple[int, int],
        replicates: Sequence[int] = (),
        linear: bool = False,
    ) -> Step:
        """It has no error, and so only this path."""
        state = self._start([0], variables, span[0])
        additions = (
            {c: values[[number]] for c, values in path.items()} for number in range(span[1] + 1 - span[0])
        )
        return partial(_next, map(partial(_step, self.earth.step_expected, state), additions))

    def _start(self, members: Sequence[int], variables: Sequence[str], year: int) -> SteppedMembers:
        return self.earth.start(self.forcing, self.scenario, year, members, variables=variables)
