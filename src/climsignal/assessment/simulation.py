"""The `Source` that steps an emulator or the synthetic Earth, under a schedule or a controller."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment import control
from climsignal.assessment.indices import ANNUAL, EVERY_STEP, TEMPERATURE, Diagnostic, months_of
from climsignal.assessment.sources import Anchor, Diagnostics, Span, as_fields, difference
from climsignal.assessment.study.intervention import Controller, InjectionSchedule
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import span_length
from climsignal.data.axes import MONTH_DAYS
from climsignal.data.stepping import SteppedMembers, Stepper
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

if TYPE_CHECKING:
    from climsignal.emulator.emulator import Emulator
    from climsignal.synthetic.earth import SyntheticEarth

_VALUES_A_CALL = 2_000_000
_MOST_KEPT = 500
_TYPICAL_MEMBERS = 4
_FIRST = np.zeros(1, int)


class Scenario:
    """A model that can be stepped, and the forcing that it is stepped under. Pathways share these."""

    name = ""
    """Of its climate model."""
    cells: Cells
    steps_per_year: int
    attributes: Mapping[str, Mapping[str, Any]]
    valid: Mapping[str, np.ndarray]
    takes_depth, takes_rates, learned_rates = True, False, False
    has_errors, members_hold_error = False, False
    variants = 1
    """The members of its table, which the model's members take in turn."""
    first_known_year = 0

    def __init__(self) -> None:
        self.kept: dict[Any, Any] = {}

    def start(
        self,
        year: int,
        members: np.ndarray,
        variables: tuple[str, ...],
        cells: np.ndarray | None,
        replicates: np.ndarray | None,
    ) -> tuple[Stepper, SteppedMembers]:
        """The stepper may give more cells than were asked for."""
        raise NotImplementedError


class EmulatorScenario(Scenario):
    def __init__(
        self, emulator: "Emulator", forcing: pd.DataFrame | None, scenario: str, study: Study
    ) -> None:
        super().__init__()
        self._emulator, self._forcing, self._scenario, self._seed = emulator, forcing, scenario, study.seed
        schedule = emulator.schedule(forcing, scenario, study.years[0])
        if schedule.columns and schedule.last_year < study.years[1]:
            raise InputError(
                f"The forcing of {scenario} ends in {schedule.last_year}, and the study in "
                f"{study.years[1]}. Extend the table, or end the study's years sooner."
            )
        emulator.check_inputs(schedule, study.years)
        self._schedule, self._first_year, self.variants = schedule, study.years[0], len(schedule.inputs)
        self._subsets: dict[tuple, Emulator] = {}
        layout, driver = emulator.layout, emulator.model.driver
        (self.name,), self.first_known_year = emulator.climate_models, emulator.training_years[0]
        self.cells, self.steps_per_year, self.attributes = (
            layout.cells,
            layout.steps_per_year,
            layout.attributes,
        )
        self.valid = dict(zip(layout.variables, layout.valid, strict=True))
        self.takes_depth, self.takes_rates = "aod" in driver.columns, driver.takes_injection
        self.learned_rates = driver.stage is not None
        self.members_hold_error = emulator.members_hold_error
        self.has_errors = not self.members_hold_error

    def start(
        self,
        year: int,
        members: np.ndarray,
        variables: tuple[str, ...],
        cells: np.ndarray | None,
        replicates: np.ndarray | None,
    ) -> tuple[Stepper, SteppedMembers]:
        # A subset is kept, since it remembers the distributions that batches of members share.
        if (key := (variables, None if cells is None else cells.tobytes())) not in self._subsets:
            self._subsets[key] = self._emulator.subset(variables, cells)
        emulator, forcing = self._subsets[key], self._schedule if year >= self._first_year else self._forcing
        draws = None if replicates is None else replicates.tolist()
        state = emulator.start(
            forcing, self._scenario, year, members.tolist(), self._seed, draws, paired=True
        )
        return emulator, state


class SyntheticScenario(Scenario):
    """The truth that an emulator of the synthetic Earth can be held against."""

    def __init__(self, earth: "SyntheticEarth", forcing: pd.DataFrame, scenario: str, study: Study) -> None:
        super().__init__()
        self._earth, self._forcing, self._scenario = copy(earth), forcing, scenario
        self._earth.seed, self.cells, self.steps_per_year = study.seed, earth.cells, earth.steps_per_year
        example = earth.simulate(forcing, scenario, (study.years[1],) * 2, annual=True).forced
        self.attributes = {str(name): example[name].attrs for name in example}
        self.valid = {name: np.isfinite(self.cells.stack(example[name])[0, 0]) for name in self.attributes}

    def start(
        self,
        year: int,
        members: np.ndarray,
        variables: tuple[str, ...],
        cells: np.ndarray | None,
        replicates: np.ndarray | None,
    ) -> tuple[Stepper, SteppedMembers]:
        # Only forced responses repeat a member's number, and those do not depend on it.
        numbers = members.tolist() if len(set(members)) == len(members) else len(members)
        return self._earth, self._earth.start(
            self._forcing, self._scenario, year, numbers, variables=variables
        )


@dataclass(frozen=True, eq=False)
class Simulation:
    """Members that are stepped as they are needed, under a schedule or a controller if there is one."""

    scenario: Scenario
    study: Study
    members: np.ndarray
    intervention: InjectionSchedule | Controller | None = None
    anchor: Anchor | None = None
    """From which a controller's `target` counts."""
    response: control.StepResponse | None = None
    usual: control.Deployment = field(default_factory=control.Deployment)
    """The injection with no internal variability, and with sampled settings in mid-range."""

    @property
    def cells(self) -> Cells:
        return self.scenario.cells

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.scenario.attributes

    @property
    def season(self) -> str | None:
        return None if self.scenario.steps_per_year == 12 else ANNUAL

    @property
    def model_sizes(self) -> Mapping[str, int]:
        return {self.scenario.name: len(self.members)}

    @property
    def has_errors(self) -> bool:
        return self.scenario.has_errors

    def labels(self, members: np.ndarray) -> dict[str, np.ndarray]:
        world = members if self.scenario.members_hold_error else members % self.scenario.variants
        return {"model": np.full(len(members), self.scenario.name), "world": world}

    def valid(self, diagnostic: Diagnostic, year: int) -> np.ndarray:
        return self.scenario.valid[diagnostic.variable]

    def covering(self, diagnostic: Diagnostic, span: Span) -> np.ndarray:
        return np.array([diagnostic.variable in self.attributes])

    def undisturbed(self) -> Self:
        return type(self)(self.scenario, self.study, self.members)

    def under(self, intervention: InjectionSchedule | Controller, anchor: Anchor | None) -> Self:
        """With this intervention, which is tried at once so that an emulator refuses it now if ever."""
        years, steered = self.study.years, replace(self, intervention=intervention, anchor=anchor)
        if isinstance(intervention, Controller):
            steered = replace(steered, response=self._step_response(intervention))
        # The first row is in mid-range, and the others at the ends.
        settings = control.settings_at(intervention, [0.5, 0, 1] if intervention.sampled else [0.5])
        members = _FIRST.repeat(len(settings["start"]))
        trial = self._run(members, [], years, steered._deployment(members, settings), expected=True)
        path = trial["injected"].values[:1].swapaxes(1, 2)
        return replace(steered, usual=control.Fixed(intervention.columns, path, years[0]))

    def draw(
        self, members: np.ndarray, diagnostics: Diagnostics, span: Span, cells: np.ndarray | None = None
    ) -> xr.Dataset:
        settings = (
            control.draw_settings(self.intervention, members, self.study.seed) if self.intervention else {}
        )
        # The one approximation: a network shapes the distributions once for all controlled members.
        about = self.usual if self.response and self.scenario.variants == 1 else None
        return self._run(members, diagnostics, span, self._deployment(members, settings), about, cells)

    def forced(
        self,
        diagnostics: Diagnostics,
        span: Span,
        members: np.ndarray = _FIRST,
        shares: np.ndarray | None = None,
        replicates: np.ndarray | None = None,
        about: control.Deployment | None = None,
    ) -> xr.Dataset:
        """Fields with no internal variability, and with sampled settings in mid-range.

        Each member may have its own (member, latitude) `shares` for the controller, or draw of the error.
        """
        deployment = self.usual
        if self.response and (members is not _FIRST or shares is not None) and self.intervention:
            settings = control.settings_at(self.intervention, [0.5] * len(members))
            deployment = self._deployment(members, settings, shares, replicates)
        about = about or self.usual
        return self._run(members, diagnostics, span, deployment, about, None, replicates, expected=True)

    def errors(self, replicates: np.ndarray, diagnostics: Diagnostics, span: Span) -> xr.Dataset:
        key = (self.usual, tuple(diagnostics), span)
        if key not in self.scenario.kept:
            self.scenario.kept[key] = self.forced(diagnostics, span)
        central = self.scenario.kept[key]
        moved = self.forced(diagnostics, span, _FIRST.repeat(len(replicates)), replicates=replicates)
        return difference(moved, central, [*map(str, diagnostics), "injected"])

    def global_mean(self, span: Span, model: str, members: np.ndarray) -> np.ndarray:
        if span[0] < self.scenario.first_known_year and span != self.study.base:
            return np.full(1, np.nan)
        try:
            return self._unchecked(span, members)[..., 0].mean(axis=1)
        except InputError:  # The forcing table does not reach those years.
            return np.full(1, np.nan)

    def _unchecked(self, span: Span, members: np.ndarray, replicates: np.ndarray | None = None) -> np.ndarray:
        """The forced (member or 1, year, metric) temperature with no intervention."""
        if replicates is None and not self.labels(members)["world"].any():
            members = _FIRST
        key, kept = (
            (span, members.tobytes(), None if replicates is None else replicates.tobytes()),
            self.scenario.kept,
        )
        if (metrics := kept.get(key)) is None:
            about = None if replicates is None else control.Deployment()
            fields = self._run(
                members, [TEMPERATURE], span, control.Deployment(), about, None, replicates, True
            )
            metrics = fields[str(TEMPERATURE)].values @ control.metric_weights(self.cells)
            if len(kept) < _MOST_KEPT:
                kept[key] = metrics
        return metrics

    def _step_response(self, controller: Controller) -> control.StepResponse:
        """One for all members, since a controller would not know the climate that it is in."""
        typical = range(_TYPICAL_MEMBERS if self.scenario.members_hold_error else 1)

        def metrics_under(steps: np.ndarray) -> np.ndarray:
            if (key := (controller.columns, steps.tobytes())) not in self.scenario.kept:
                members = np.repeat(typical, len(steps))
                lasting = control.Fixed(controller.columns, np.tile(steps, (len(typical), 1)))
                fields = self._run(
                    members, [TEMPERATURE], self.study.years, lasting, control.Deployment(), expected=True
                )
                metrics = fields[str(TEMPERATURE)].values @ control.metric_weights(self.cells)
                self.scenario.kept[key] = metrics.reshape(len(typical), len(steps), -1, 3).mean(axis=0)
            return self.scenario.kept[key]

        return control.StepResponse.measure(controller, metrics_under)

    def _deployment(
        self,
        members: np.ndarray,
        settings: control.Settings,
        shares: np.ndarray | None = None,
        replicates: np.ndarray | None = None,
    ) -> control.Deployment:
        study, intervention = self.study, self.intervention
        if isinstance(intervention, InjectionSchedule):
            return control.Scheduled(intervention, settings)
        if intervention is None or self.response is None:
            return control.Deployment()
        unchecked = self._unchecked(study.years, members)
        # Each draw of the error is held at its own base, though the controller plans with the fitted climate.
        base = unchecked[:, study.steps(study.base)]
        base = base if replicates is None else self._unchecked(study.base, members, replicates)
        target = base.mean(axis=1) + np.outer(settings["warming"], [1, 0, 0])
        if intervention.target and self.anchor:
            target[:, 0] = self.anchor.preindustrial(members) + settings["target"]
        return control.FeedbackLoop(
            intervention, settings, self.response, unchecked, target, study.years[0], shares
        )

    def _run(
        self,
        members: np.ndarray,
        diagnostics: Diagnostics,
        span: Span,
        deployment: control.Deployment,
        about: control.Deployment | None = None,
        cells: np.ndarray | None = None,
        replicates: np.ndarray | None = None,
        expected: bool = False,
    ) -> xr.Dataset:
        """Step through `span`, as many years at a time as the deployment can decide in advance."""
        needed = {key.variable for key in diagnostics} | ({"tas"} if deployment.observes else set())
        variables = tuple(name for name in self.attributes if name in needed) or tuple(self.attributes)[:1]
        drawn = None if deployment.observes else cells  # A controller looks at the whole globe.
        stepper, state = self.scenario.start(span[0], members, variables, drawn, replicates)
        step, steps = stepper.step_expected if expected else stepper.step, self.scenario.steps_per_year
        size, years = len(self.cells if cells is None else cells), span_length(span)
        # One year more, for the start of a season that ends after the last.
        found = {
            key: np.zeros(
                (len(members), years + 1, steps if key.season == EVERY_STEP else 1, size), np.float32
            )
            for key in diagnostics
        }
        injected, weights = (
            np.zeros((len(members), len(deployment.columns), years)),
            control.metric_weights(self.cells),
        )
        at_once = max(1, _VALUES_A_CALL // (len(members) * steps * len(variables) * len(self.cells)))
        while (year := state.year) <= span[1]:
            count = min(at_once, deployment.years_known(year), span[1] + 1 - year)
            now = slice(year - span[0], year - span[0] + count)
            injected[..., now] = added = _injections(deployment, year, count)
            inputs, shared = _inputs(state, deployment.columns, added), None
            if about is not None:
                shared = _inputs(state, about.columns, _injections(about, year, count))
                shared = {column: values[:1] for column, values in shared.items()}
            fields = step(state, inputs, about=shared, years=count)
            fields = {name: maps.reshape(len(maps), count, steps, -1) for name, maps in fields.items()}
            if deployment.observes:
                metrics = _season_weights(ANNUAL, steps)[0] @ fields["tas"] @ weights
                for number in range(count):
                    deployment.observe(year + number, added[..., number], metrics[:, number])
            for key, into in found.items():
                maps = fields.get(key.variable, np.full((1, count, steps, size), np.nan))
                _record(into, now, key.season, maps if maps.shape[-1] == size else maps[..., cells])
        maps_of = {key: values[:, :years] for key, values in found.items()}
        result = as_fields(self, members, span, cells, maps_of, np.transpose(state.extrapolated))
        extras: dict[str, tuple] = {"injected": (("member", "column", "year"), injected)}
        if isinstance(deployment, control.FeedbackLoop):
            extras["target"] = "member", deployment.target[:, 0]
        return result.assign(extras).assign_coords(column=np.array(deployment.columns, str))


def _injections(deployment: control.Deployment, year: int, count: int) -> np.ndarray:
    """(member or 1, column, year)."""
    return np.stack([deployment.injection(year + number) for number in range(count)], axis=-1)


def _inputs(state: SteppedMembers, columns: Sequence[str], added: np.ndarray) -> dict[str, np.ndarray]:
    """The table's (member or 1, month) columns, plus what is `added` to them."""
    # One row for all members lets the forced response be worked out once.
    added = added[:1] if (added == added[:1]).all() else added
    return {
        column.lower(): values.repeat(12, axis=1) + state.tabled(column.lower(), values.shape[1])
        for column, values in zip(columns, added.swapaxes(0, 1), strict=True)
        if values.any()
    }


@cache
def _season_weights(season: str, steps: int) -> np.ndarray:
    """(2, step): each step's weight in the season of its own year, and in that of the next."""
    months, weights = np.array(months_of(season) if steps > 1 else [0]), np.zeros((2, steps), np.float32)
    weights[(months < 0).astype(int), months] = MONTH_DAYS[months] / MONTH_DAYS[months].sum()
    return weights


def _record(into: np.ndarray, years: slice, season: str, maps: np.ndarray) -> None:
    """Keep (member or 1, year, step, cell) `maps`, or their mean over a season."""
    if season == EVERY_STEP:
        into[:, years] = maps
        return
    this_year, next_year = _season_weights(season, maps.shape[2])
    into[:, years, 0] += this_year @ maps
    if next_year.any():
        into[:, years.start + 1 : years.stop + 1, 0] += next_year @ maps
        into[:, 0] = np.nan
