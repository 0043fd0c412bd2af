"""From a scenario's schedule to the features that the response is regressed on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.data.forcing_series import stands_alone
from climsignal.data.stepping import with_inputs
from climsignal.emulator.drivers.aerosol import RunAerosol, Schedules, rates_until
from climsignal.emulator.drivers.depth import DEPTH_COLUMNS, SHAPES
from climsignal.emulator.drivers.history import History
from climsignal.emulator.drivers.injection import (
    INJECTION_COLUMNS,
    AerosolStage,
    injection_altitude,
    injection_latitude,
    source_count,
    source_rates,
    takes_injection,
    three_model_stage,
    to_sources,
)
from climsignal.emulator.drivers.plausibility import check_plausible
from climsignal.emulator.drivers.predictors import GMT, Predictors, linear_inputs
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.standard import Completed, completed, standard_history
from climsignal.emulator.drivers.table import ForcingTable, table_name
from climsignal.emulator.drivers.warming import WarmingBase, warming_above
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import Run, Stretch
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.years import MONTHS, steps_per_year
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.stats.impulse_response import impulse_response

# In years: from the land's response within weeks to the deep ocean's over centuries.
TIMESCALES = (0.1, 1.0, 4.0, 16.0, 64.0, 256.0)
# The global mean temperature acts at once. Its lags tell a warming climate from one that has settled.
_GMT_TIMESCALES = (0.01, 16.0, 64.0)
_BORROWED_STAGE = (
    "The training runs do not tie optical depth to injection, so Tg SO₂ become depth through the aerosol "
    "stage that was fitted to CESM2-WACCM-MA, UKESM1 and GISS."
)


class DriverState(NamedTuple):
    """What a driver carries from one year to the next."""

    responses: np.ndarray
    """(variant, predictor, timescale)."""
    burden: np.ndarray
    """(variant, month, source): the injected sulphur of the last twelve months."""
    is_level: bool = False


@dataclass(frozen=True, eq=False)
class Driver(Part):
    """Each predictor F passes through an impulse response for each timescale τ: τ dx/dt = F − x.

    A weighted sum of these features x solves an energy balance model (Geoffroy et al. 2013). They are
    stepped by month, from balance with the first year, and averaged over each of the emulator's steps.
    An injection first passes through the aerosol stage, and adds to the table's optical depth.
    """

    columns: tuple[str, ...]
    """Those of a schedule. If the driver takes injection, they end with one for each source."""
    steps_per_year: int
    mixing: Predictors
    history: History | None
    """None in a built-in emulator, which knows the standard scenarios."""
    timescales: np.ndarray = axes("timescale")
    aerosol: RunAerosol | None = None
    stage: AerosolStage | None = None
    """None if the training runs had no injection in Tg."""
    base: WarmingBase | None = None
    warnings: tuple[str, ...] = ()
    """What the fit assumed, which is repeated wherever the emulator's results go."""

    @classmethod
    def fit(
        cls,
        stretches: Sequence[Stretch],
        ensemble: xr.Dataset,
        table: ForcingTable,
        settings: EmulatorSettings,
    ) -> tuple[Self, list[Run]]:
        """The driver, and the training runs with their schedules and features."""
        columns, base, history = settings.inputs, None, History.none()
        columns += INJECTION_COLUMNS if settings.driver != "time" and "aod" in columns else ()
        names = {one: table_name(settings.scenario_map, one.scenario) for one in stretches}
        with collect_notices() as assumed:
            if settings.driver == GMT:
                base, table = WarmingBase.fit(names, ensemble, table, settings.base or PREINDUSTRIAL)
        for name in set(names.values()) if settings.driver != "time" else ():
            table.check_injections(name, columns)
        if columns:
            read = [table.schedule(name, columns, one.member) for one, name in names.items()]
            history = History.fit(read, min(one.first_year for one in stretches))
        schedules = _training_schedules(names, table, columns, history)
        aerosol, stage = None, None
        with collect_notices() as more:
            rates = np.concatenate([rates_until(one, own) for one, own in schedules.items()])
            if settings.aerosol:
                aerosol, schedules, stage = RunAerosol.fit(schedules, ensemble, settings.aerosol)
            if rates.any():
                if stage is None:
                    notify(_BORROWED_STAGE)
                stage = (stage or three_model_stage()).within(rates)
        inputs = np.concatenate(
            [own.between(one.first_year, one.last_year)[0] for one, own in schedules.items()]
        )
        mixing = Predictors.plain(columns)
        if settings.driver != "time":
            mixing = Predictors.fit(
                settings.inputs, inputs[:, : len(settings.inputs)], assumes_stage=stage is None
            )
        timescales, steps = np.array(_GMT_TIMESCALES if base else TIMESCALES), steps_per_year(ensemble)
        driver = cls(columns, steps, mixing, history, timescales, aerosol, stage, base, (*assumed, *more))
        runs = driver._runs(schedules)
        return replace(driver, base=base and base.with_lags(runs)), runs

    def attach(
        self,
        stretches: Sequence[Stretch],
        ensemble: xr.Dataset,
        table: ForcingTable,
        settings: EmulatorSettings,
    ) -> list[Run]:
        """Other runs, with their schedules and features."""
        names = {one: table_name(settings.scenario_map, one.scenario) for one in stretches}
        table = self.base.table_of(names, ensemble, table) if self.base else table
        schedules: Schedules = {}
        for name in dict.fromkeys(names.values()):
            own, runs = self._completed(table, name).table, {one: name for one in names if names[one] == name}
            self._check_columns(own, name, min(one.first_year for one in stretches))
            schedules |= _training_schedules(runs, own, self.columns, self._history)
            for one in runs if self.columns else ():
                self._history.check_baseline(own.schedule(name, self.columns, one.member))
        schedules = {one: schedules[one] for one in stretches}
        if self.aerosol and settings.aerosol:
            schedules = self.aerosol.attach(schedules, ensemble, table, settings.aerosol)
        return self._runs(schedules)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The names along the `predictor` axis of the features."""
        return self.mixing.names

    @property
    def takes_injection(self) -> bool:
        return takes_injection(self.columns)

    @property
    def takes_altitude(self) -> bool:
        """And whether the season counts. Neither does in a model of format 1 or 2."""
        return source_count(self.columns) == len(INJECTION_COLUMNS)

    def schedule(self, table: ForcingTable, scenario: str, first_year: int) -> Schedule:
        """A scenario's inputs for a run from `first_year`, with a variant for each member in the table."""
        table, _, infers_aerosol = self._completed(table, scenario)
        if self.base:
            table = warming_above(self.base.years, table, scenario)
        self._check_columns(table, scenario, first_year)
        schedule = _schedule(
            table, scenario, self.columns, self._history, first_year, table.members(scenario)
        )
        self._check_plausible(schedule)
        for caveat in self._caveats(source_rates(schedule.inputs, self.columns)):
            notify(caveat)
        if self.columns:
            self._history.check_baseline(table.schedule(scenario, self.columns, table.members(scenario)[0]))
        return replace(schedule, infers_aerosol=infers_aerosol)

    def check_run(self, table: ForcingTable, scenario: str) -> None:
        if self.aerosol:
            self.aerosol.check_run(table, scenario)

    def inputs(
        self, schedule: Schedule, year: int, members: int, given: Mapping[str, ArrayLike], years: int = 1
    ) -> np.ndarray:
        """(member or 1, month, column) of `years` from `year`, with `given` in place of the table's columns.

        An injection between two sources is shared out, and added to theirs.
        """
        tabled, named = (
            schedule.between(year, year + years - 1),
            {column.lower(): values for column, values in given.items()},
        )
        others = [
            c
            for c in named
            if c not in self.columns and self.takes_injection and injection_latitude(c) is not None
        ]
        padded = np.concatenate([tabled, np.zeros((*tabled.shape[:2], len(others)))], -1)
        inputs, between = np.split(
            with_inputs(padded, (*self.columns, *others), named, members, year), [len(self.columns)], -1
        )
        if others:
            source_rates(inputs, self.columns)[...] += between @ to_sources(
                others, source_count(self.columns)
            )
        self._check_plausible(replace(schedule, first_year=year, inputs=inputs))
        return inputs

    def spin_up(self, schedule: Schedule, year: int) -> DriverState:
        """The state at the start of `year`."""
        first = schedule.between(schedule.first_year, schedule.first_year)
        clean = np.zeros_like(source_rates(first, self.columns))
        values = linear_inputs(first, self.columns)
        if self.mixing.by_agent and not stands_alone(schedule.scenario):
            # Aerosol in the table's first year starts then, as an injection does.
            values[..., np.isin(self.columns, DEPTH_COLUMNS)] = 0
        balance = self.mixing(values).mean(1)
        state = DriverState(
            np.repeat(balance[..., None], len(self.timescales), axis=-1), clean, schedule.is_level
        )
        if year == schedule.first_year or not self.columns or schedule.is_level:
            return state
        return self.advance(state, schedule.between(schedule.first_year, year - 1))[1]

    def advance(self, state: DriverState, inputs: np.ndarray) -> tuple[np.ndarray, DriverState]:
        """Through whole years of (variant, month, column) `inputs`: the features, and the state after them.

        Features are (variant, year, step, predictor, timescale).
        """
        values, burden, injected = linear_inputs(inputs, self.columns), state.burden, None
        values = np.broadcast_to(values, (max(len(values), len(state.responses)), *values.shape[1:]))
        if (rates := source_rates(values, self.columns)).any() or burden.any():
            if self.stage is None and not burden.any():
                notify(_BORROWED_STAGE)
            burdens = self._stage.burden(rates, burden)
            burden, injected = burdens[:, -MONTHS:].copy(), self._stage.effective_depth(burdens)
        forcing, steps = self.mixing(values, injected), self.steps_per_year
        monthly = np.zeros((*forcing.shape, len(self.timescales)))
        for index, years in enumerate(self.timescales if self.columns else ()):
            before = state.responses[..., index]
            monthly[..., index] = impulse_response(
                forcing, years, steps_per_year=MONTHS, before=before, axis=1
            )
        if state.is_level and self.base and self.base.lags is not None:
            monthly = self.base.at_level(forcing)
        shape = (len(forcing), forcing.shape[1] // MONTHS, steps, MONTHS // steps, *monthly.shape[2:])
        return monthly.reshape(shape).mean(3), state._replace(responses=monthly[:, -1].copy(), burden=burden)

    def features(self, schedule: Schedule, years: range) -> np.ndarray:
        """(variant, year, step, predictor, timescale)."""
        return self.advance(self.spin_up(schedule, years[0]), schedule.between(years[0], years[-1]))[0]

    def beyond(self, inputs: np.ndarray) -> np.ndarray:
        """(variant, year): whether `inputs` inject further out, or more, than was learned."""
        if not self.takes_injection:
            return np.zeros((len(inputs), inputs.shape[1] // MONTHS), bool)
        return self._stage.beyond(source_rates(inputs, self.columns))

    def annual_injection(
        self, schedule: Schedule, years: tuple[int, int]
    ) -> dict[tuple[float, float | None], np.ndarray]:
        """(variant, year) rates of the sources in use, by latitude and any altitude below the usual."""
        if not (count := source_count(self.columns)):
            return {}
        rates = source_rates(schedule.between(*years), self.columns)
        annual = rates.reshape(len(rates), -1, MONTHS, count).mean(2).transpose(2, 0, 1)
        return {
            (injection_latitude(column) or 0.0, injection_altitude(column)): series
            for column, series in zip(self.columns[-count:], annual, strict=True)
            if series.any()
        }

    def caveats(self, columns: Sequence[str]) -> list[str]:
        """What the response to these injection columns rests on, beyond the training runs."""
        return self._caveats(to_sources(columns, source_count(self.columns)))

    def _caveats(self, rates: np.ndarray) -> list[str]:
        used = np.asarray(rates.any(tuple(range(rates.ndim - 1))))
        return self._stage.caveats(used) if used.any() else []

    def zonal_depth(self, schedule: Schedule, years: range) -> np.ndarray:
        """(variant, month, band): optical depth above the background, tabled or injected."""
        if not self.takes_injection:
            raise InputError("This emulator has no aerosol. Fit it on injection runs, or use builtin:sai.")
        inputs = schedule.between(years[0], years[-1])
        if self.stage is None and source_rates(inputs, self.columns).any():
            notify(_BORROWED_STAGE)
        shapes = np.equal.outer(self.columns, DEPTH_COLUMNS) @ SHAPES
        burden = self._stage.burden(
            source_rates(inputs, self.columns), self.spin_up(schedule, years[0]).burden
        )
        return inputs @ shapes + self._stage.zonal_depth(burden)

    @property
    def _stage(self) -> AerosolStage:
        return self.stage or three_model_stage(source_count(self.columns))

    @cached_property
    def _history(self) -> History:
        return self.history or standard_history(self.columns)

    def _completed(self, given: ForcingTable, scenario: str) -> Completed:
        whole = Completed(given) if self.history else completed(given, scenario, self.columns)
        if whole.notice:
            notify(whole.notice)
        return whole

    def _runs(self, schedules: Schedules) -> list[Run]:
        for schedule in set(schedules.values()):
            self._check_plausible(schedule)
        features = cache(self.features)
        return [Run.of(one, own, features(own, one.years)[0]) for one, own in schedules.items()]

    def _check_columns(self, table: ForcingTable, scenario: str, since: int) -> None:
        if self.takes_injection or self.mixing.by_agent:
            table.check_injections(scenario, self.columns)
        for column in table.aerosol_columns_in_use([scenario], since):
            if column not in self.columns and not (self.takes_injection and column not in DEPTH_COLUMNS):
                raise InputError(
                    f"{scenario} has aerosol in the column {column}, which this emulator was not trained on, "
                    "so nothing was learned about it. Train on injection runs, or use builtin:sai."
                )

    def _check_plausible(self, schedule: Schedule) -> None:
        check_plausible(schedule, self.aerosol.lowest_depth if self.aerosol else 0, self.mixing.by_agent)


def _schedule(
    table: ForcingTable,
    scenario: str,
    columns: tuple[str, ...],
    history: History,
    first_year: int,
    members: Sequence[str | None],
) -> Schedule:
    if not columns:
        return Schedule(scenario, (), first_year, np.zeros((1, 0, 0)))
    return history.before([table.schedule(scenario, columns, one) for one in members], first_year)


def _training_schedules(
    names: Mapping[Stretch, str], table: ForcingTable, columns: tuple[str, ...], history: History
) -> Schedules:
    """Runs that the table does not tell apart share one."""
    shared = cache(lambda name, year, member: _schedule(table, name, columns, history, year, [member]))
    by_member = "member" in table.frame
    schedules = {
        one: shared(name, one.first_year, one.member if by_member else None) for one, name in names.items()
    }
    for one, schedule in schedules.items():
        schedule.months(one.first_year, one.last_year)
    return schedules
