"""The `Source` that steps an emulator or the synthetic Earth, under a schedule or a controller."""

from collections.abc import Generator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment import control
from climsignal.assessment.indices import ANNUAL, EVERY_STEP, TEMPERATURE, Diagnostic, window_days
from climsignal.assessment.sources import Anchor, Request, Source, Span, as_fields
from climsignal.assessment.study.intervention import (
    INJECTION,
    TABLE,
    Channel,
    Controller,
    Intervention,
    latitude_name,
)
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import span_length
from climsignal.data.stepping import SteppedMembers, Stepper
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

if TYPE_CHECKING:
    from climsignal.emulator.emulator import Emulator
    from climsignal.emulator.state import State
    from climsignal.synthetic.earth import SyntheticEarth

_VALUES_A_CALL = 2_000_000
_MOST_KEPT = 500
_FIRST = np.zeros(1, int)

Result = TypeVar("Result")
Stepping = Generator[int, None, xr.Dataset]
"""Yields each year that it is about to step, and returns the fields."""


class Scenario:
    """A model that can be stepped, and the forcing that it is stepped under. Pathways share these."""

    name = ""
    """Of its climate model."""
    cells: Cells
    steps_per_year: int
    attributes: Mapping[str, Mapping[str, Any]]
    valid: Mapping[str, np.ndarray]
    takes_depth, takes_rates, takes_seasons, learned_rates = True, False, False, False
    tabled: Mapping[Channel, np.ndarray] = {}
    """The (variant, year) Tg a year that its table injects in the study's years."""
    has_errors, members_hold_error = False, False
    variants = 1
    """The members of its table, which the model's members take in turn."""
    first_known_year = 0

    def __init__(self) -> None:
        self.kept: dict[Any, Any] = {}

    def start(
        self, request: Request, variables: tuple[str, ...], begun: dict[Any, Any]
    ) -> tuple[Stepper, SteppedMembers]:
        """The stepper may give more cells than were asked for.

        `begun` holds the same members' states in other pathways, with which this one may share its draws.
        """
        raise NotImplementedError

    def caveats(self, channels: Sequence[Channel]) -> list[str]:
        """What the response to these, and to its table, rests on beyond the training runs."""
        return []


class EmulatorScenario(Scenario):
    def __init__(
        self, emulator: "Emulator", forcing: Any, scenario: str, study: Study, subsets: dict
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
        self._subsets: dict[tuple, Emulator] = subsets
        layout, driver = emulator.layout, emulator.model.taking(schedule.columns).driver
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
        self.takes_seasons, self.tabled = driver.takes_altitude, {}
        for (latitude, altitude), rates in driver.annual_injection(schedule, study.years).items():
            height = f"_{altitude:g}km" if altitude else ""
            self.tabled[Channel(f"{INJECTION}{latitude_name(latitude)}{height}", actor=TABLE)] = rates

    def caveats(self, channels: Sequence[Channel]) -> list[str]:
        columns = [channel.column for channel in (*channels, *self.tabled) if channel.latitude]
        return self._emulator.model.taking(self._schedule.columns).driver.caveats(columns)

    def start(
        self, request: Request, variables: tuple[str, ...], begun: dict[Any, Any]
    ) -> tuple[Stepper, SteppedMembers]:
        members, _, (year, _), cells, replicates = request
        # A subset is kept, since it remembers the distributions that batches of members share.
        if (key := (variables, None if cells is None else cells.tobytes())) not in self._subsets:
            self._subsets[key] = self._emulator.subset(variables, cells)
        emulator, forcing = self._subsets[key], self._schedule if year >= self._first_year else self._forcing
        draws = None if replicates is None else replicates.tolist()
        state = emulator.start(
            forcing,
            self._scenario,
            year,
            members.tolist(),
            self._seed,
            draws,
            paired=True,
            beside=begun.get(key),
        )
        begun[key] = state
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
        self, request: Request, variables: tuple[str, ...], begun: dict[Any, Any]
    ) -> tuple[Stepper, SteppedMembers]:
        # Only forced responses repeat a member's number, and those do not depend on it.
        members, year = request.members, request.span[0]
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
    intervention: Intervention | None = None
    anchor: Anchor | None = None
    """From which a controller's `target` counts."""
    followed: "Simulation | None" = None
    """The same climate model in the pathway that a controller follows."""
    response: control.StepResponse | None = None
    shares: np.ndarray | None = None
    """(member, latitude): a mix for each member of the next request, in place of the controller's own."""
    usual: control.Deployment = field(default_factory=control.Deployment)
    """The injection with no internal variability, and with sampled settings in mid-range.

    It is left empty where each member is a world of its own, as they then share no such path."""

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

    def under(self, intervention: Intervention, anchor: Anchor | None, followed: "Simulation | None") -> Self:
        """With this intervention, which is tried at once so that an emulator refuses it now if ever."""
        years, steered = (
            self.study.years,
            replace(self, intervention=intervention, anchor=anchor, followed=followed),
        )
        if intervention.controller:
            steered = replace(steered, response=self._step_response(intervention.controller))
        # The first row is in mid-range, and the others at the ends.
        settings = control.settings_at(intervention, [0.5, 0, 1] if intervention.sampled else [0.5])
        members = _FIRST.repeat(len(settings["start"]))
        if self.scenario.members_hold_error:
            if schedules := control.scheduled(intervention, settings):
                self._metrics(members, control.Together(schedules), years, mean_world=True)
            return steered
        trial = self._forced(Request(members, [], years), steered._deployment(members, settings))
        path = trial["injected"].values[:1].swapaxes(1, 2)
        return replace(steered, usual=control.Fixed(intervention.channels, path, years[0]))

    def draw(self, request: Request) -> xr.Dataset:
        return draw_together([(self, request)])[0]

    def stepping(self, request: Request, begun: dict[Any, Any]) -> Stepping:
        intervention, members = self.intervention, request.members
        settings = control.draw_settings(intervention, members, self.study.seed) if intervention else {}
        # The one approximation: members that stay near one path share the distributions of that path.
        is_near = request.replicates is not None and not (intervention and intervention.sampled)
        about = self.usual if self.response or is_near else None
        if self.shares is not None and request.replicates is not None:
            about = None  # Along one path, all mixes would have the same error.
        return self._step(request, self._deployment(members, settings, request.replicates), about, begun)

    def forced(self, request: Request, about: control.Deployment | None = None) -> xr.Dataset:
        """Fields with no internal variability, and with sampled settings in mid-range."""
        deployment = self.usual
        is_usual = (
            self.shares is None
            and request.replicates is None
            and not self.labels(request.members)["world"].any()
        )
        if self.intervention and (self.scenario.members_hold_error or (self.response and not is_usual)):
            settings = control.settings_at(self.intervention, [0.5] * len(request.members))
            deployment = self._deployment(request.members, settings, request.replicates)
        return self._forced(request, deployment, about or self.usual)

    def with_table(self, run: xr.Dataset) -> xr.DataArray:
        """What was `injected` in a `run` of the study's years, and beside it what the table injects."""
        turns = run["member"].values % self.scenario.variants
        tabled = [rates[turns, None] for rates in self.scenario.tabled.values()]
        labels = [*run["column"].values, *map(str, self.scenario.tabled)]
        values = np.concatenate([run["injected"].values, *tabled], axis=1)
        return xr.DataArray(values, {"column": np.array(labels, str)}, run["injected"].dims)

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
            metrics = self._metrics(members, control.Deployment(), span, replicates)
            if len(kept) < _MOST_KEPT:
                kept[key] = metrics
        return metrics

    def _step_response(self, controller: Controller) -> control.StepResponse:
        """One for all members, since a controller would not know the climate that it is in."""

        def metrics_under(steps: np.ndarray) -> np.ndarray:
            if (key := (controller.channels, steps.tobytes())) not in self.scenario.kept:
                members, lasting = _FIRST.repeat(len(steps)), control.Fixed(controller.channels, steps)
                self.scenario.kept[key] = self._metrics(members, lasting, self.study.years, mean_world=True)
            return self.scenario.kept[key]

        return control.StepResponse.measure(controller, metrics_under)

    def _deployment(
        self, members: np.ndarray, settings: control.Settings, replicates: np.ndarray | None = None
    ) -> control.Deployment:
        if (intervention := self.intervention) is None:
            return control.Deployment()
        actors: list[control.Deployment] = [*control.scheduled(intervention, settings)]
        if (controller := intervention.controller) and self.response:
            unchecked = self._unchecked(self.study.years, members)
            # It plans around what others will inject, but meets a pulse unwarned.
            if foreseen := [each for each in control.scheduled(intervention, settings) if not each.is_pulse]:
                unchecked = self._metrics(members, control.Together(foreseen), self.study.years)
            settings = control.settings_of(intervention, "", settings)
            target = self._target(controller, settings, members, replicates)
            loop = control.FeedbackLoop(
                controller, settings, self.response, unchecked, target, self.study.years[0], self.shares
            )
            actors.insert(0, loop)
        return control.Together(actors, intervention.channels)

    def _target(
        self,
        controller: Controller,
        settings: control.Settings,
        members: np.ndarray,
        replicates: np.ndarray | None,
    ) -> np.ndarray:
        """(member, year, metric). A draw of the error moves it, though the controller plans without that."""
        study, years = self.study, np.arange(self.study.years[0], self.study.years[1] + 1)
        if (followed := self.followed) is None:
            base = self._unchecked(study.years, members)[:, study.steps(study.base)]
            base = base if replicates is None else self._unchecked(study.base, members, replicates)
            base = base.mean(axis=1, keepdims=True)
        elif followed.intervention is None:
            base = followed._unchecked(study.years, members, replicates)
        else:
            fields = followed.forced(Request(members, [TEMPERATURE], study.years, None, replicates))
            base = fields[str(TEMPERATURE)].values @ control.metric_weights(self.cells)
        target = base + np.zeros((len(members), len(years), 1))
        if controller.target and self.anchor:
            target[..., 0] = self.anchor.preindustrial(members)[:, None]
        target[..., 0] += control.level_by_year(controller, settings, years)
        return target

    def _metrics(
        self,
        members: np.ndarray,
        deployment: control.Deployment,
        span: Span,
        replicates: np.ndarray | None = None,
        mean_world: bool = False,
    ) -> np.ndarray:
        """The forced (member, year, metric) temperature under a deployment that observes nothing."""
        request, weights = (
            Request(members, [TEMPERATURE], span, None, replicates),
            control.metric_weights(self.cells),
        )
        if not self.scenario.members_hold_error:
            about = control.Deployment() if deployment.channels or replicates is not None else None
            return self._forced(request, deployment, about)[str(TEMPERATURE)].values @ weights
        (emulator, state), years = self.scenario.start(request, ("tas",), {}), span_length(span)
        inputs = _inputs(state, deployment.channels, _injections(deployment, span[0], years))
        months = cast("Emulator", emulator).step_means(
            cast("State", state), weights, inputs, years, mean_world
        )
        days = window_days(range(11, 12), 12, self.scenario.steps_per_year)[0, 0]
        annual = days / days.sum() @ months.reshape(len(months), years, len(days), -1)
        return np.broadcast_to(annual, (len(members), *annual.shape[1:]))

    def _forced(
        self, request: Request, deployment: control.Deployment, about: control.Deployment | None = None
    ) -> xr.Dataset:
        return finished(self._step(request, deployment, about, {}, expected=True))

    def _step(
        self,
        request: Request,
        deployment: control.Deployment,
        about: control.Deployment | None,
        begun: dict[Any, Any],
        expected: bool = False,
    ) -> Stepping:
        """Through the years, as many at a time as the deployment can decide in advance."""
        members, diagnostics, span, cells, _ = request
        needed = {key.variable for key in diagnostics} | ({"tas"} if deployment.observes else set())
        variables = tuple(name for name in self.attributes if name in needed) or tuple(self.attributes)[:1]
        # A controller looks at the whole globe.
        stepper, state = self.scenario.start(
            request._replace(cells=None) if deployment.observes else request, variables, begun
        )
        step, steps = stepper.step_expected if expected else stepper.step, self.scenario.steps_per_year
        lat, years = self.cells.lat if cells is None else self.cells.lat[cells], span_length(span)
        found = {
            key: np.zeros(
                (len(members), years, steps if key.season == EVERY_STEP else 1, len(lat)), np.float32
            )
            for key in diagnostics
        }
        injected = np.zeros((len(members), len(deployment.channels), years))
        weights, days = control.metric_weights(self.cells), window_days(range(11, 12), 12, steps)[0, 0]
        at_once = max(1, _VALUES_A_CALL // (len(members) * steps * len(variables) * len(self.cells)))
        while (year := state.year) <= span[1]:
            yield year
            count, first = min(at_once, deployment.years_known(year), span[1] + 1 - year), year - span[0]
            injected[..., first : first + count] = added = _injections(deployment, year, count)
            inputs, shared = _inputs(state, deployment.channels, added), None
            if about is not None:
                shared = _inputs(state, about.channels, _injections(about, year, count))
            fields = step(state, inputs, about=shared, years=count)
            fields = {name: maps.reshape(len(maps), count, steps, -1) for name, maps in fields.items()}
            if deployment.observes:
                metrics = days / days.sum() @ fields["tas"] @ weights
                for number in range(count):
                    deployment.observe(year + number, added[..., number], metrics[:, number])
            for key, into in found.items():
                if (maps := fields.get(key.variable)) is None:
                    into[:, first : first + count] = np.nan
                else:
                    key.add(into, first, maps if maps.shape[-1] == len(lat) else maps[..., cells], lat)
        result = as_fields(self, request, found, np.transpose(state.extrapolated))
        extras: dict[str, tuple] = {"injected": (("member", "column", "year"), injected)}
        if deployment.target is not None:
            extras["target"] = ("member", "year"), deployment.target[:, :years, 0]
        return result.assign(extras).assign_coords(column=np.array(list(map(str, deployment.channels)), str))


def draw_together(wanted: Sequence[tuple[Source, Request]]) -> list[xr.Dataset]:
    """Simulations must be of the same members of one emulator, whose variability is then drawn once."""
    return finished(drawing_together(wanted, {}))


def drawing_together(
    wanted: Sequence[tuple[Source, Request]], begun: dict[Any, Any]
) -> Generator[None, None, list[xr.Dataset]]:
    """`draw_together`, with a pause after each step. `begun` is as for `Scenario.start`."""
    steppings = [
        source.stepping(request, begun) for source, request in wanted if isinstance(source, Simulation)
    ]
    if not steppings:
        return [source.draw(request) for source, request in wanted]
    # The one that is furthest behind goes next, so that few shared years wait in memory.
    years, fields = dict(enumerate(map(next, steppings))), {}
    while years:
        yield
        number = min(years, key=years.__getitem__)
        try:
            years[number] = next(steppings[number])
        except StopIteration as end:
            fields[number] = end.value
            del years[number]
    return [fields[number] for number in range(len(steppings))]


def finished(work: Generator[Any, None, Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


def _injections(deployment: control.Deployment, year: int, count: int) -> np.ndarray:
    """(member or 1, column, year)."""
    return np.stack([deployment.injection(year + number) for number in range(count)], axis=-1)


def _inputs(state: SteppedMembers, channels: Sequence[Channel], added: np.ndarray) -> dict[str, np.ndarray]:
    """The table's (member or 1, month) columns, plus the (member, channel, year) amounts that are `added`."""
    # One row for all members lets the forced response be worked out once.
    added = added[:1] if (added == added[:1]).all() else added
    inputs: dict[str, np.ndarray] = {}
    for channel, amounts in zip(channels, added.swapaxes(0, 1), strict=True):
        if amounts.any():
            column, monthly = (
                channel.column.lower(),
                (amounts[..., None] * channel.by_month).reshape(len(amounts), -1),
            )
            inputs[column] = monthly + inputs.get(column, state.tabled(column, amounts.shape[1]))
    return inputs
