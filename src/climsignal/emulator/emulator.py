"""An emulator of one climate model or of many: fit it to their runs, then draw members of any scenario."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data import reading
from climsignal.data.facts import Facts
from climsignal.data.families import family_weights
from climsignal.data.forcing import TableLike
from climsignal.data.stepping import Inputs
from climsignal.emulator.constraint import ModelWarming, constrain
from climsignal.emulator.drivers.depth import BANDS, DEPTH_COLUMNS
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.climate import ForcedClimate
from climsignal.emulator.model import ClimateModel, Fields
from climsignal.emulator.networks.difference import feedback_minus_control
from climsignal.emulator.sampling import RunPlan, RunRequest, naming
from climsignal.emulator.settings import make_settings
from climsignal.emulator.state import State
from climsignal.emulator.store import BUILTIN_PREFIX, read_models, write_models
from climsignal.emulator.training_data import (
    RunSet,
    aligned_set,
    by_climate_model,
    complete_settings,
    training_set,
)
from climsignal.emulator.variability.copula import Copula
from climsignal.emulator.years import MONTHS, step_name, time_axis
from climsignal.learning.device import choose_device
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.writing import staged
from climsignal.sphere.cells import Cells

Names = str | Sequence[str]


class Emulator:
    """Learns each climate model from its annual or monthly runs, and draws members from forcing alone.

    Parameters
    ----------
    model
        `default` shapes each cell's distribution with a graph network, and `linear` does not. The network is
        trained on monthly data of 64 cells or more, on bounded annual data of 256 or more, or if `width` or
        `epochs` is given. `gcnn` and `fcnn` are the networks of the paper.
    inputs
        Columns of the forcing table that drive it. By default, those that it knows.
    driver
        `forcing`, or `gmt` to be driven by the global mean temperature. `time` is the paper's setting, of
        one scenario, which `gcnn` takes if it is fitted without a table.
    base
        For `gmt`: the first and last year from which warming is measured.
    variables
        Those to emulate. By default, all but aerosol depth.
    aerosol
        The variable of the runs that holds each member's aerosol depth. `AODVISstdn` is read unasked.
        `AODVIS` includes dust, so it counts only as feedback runs minus their controls' 11-year mean.
        That depth is saved as `training-forcing.csv`.
    scenario_map
        The forcing table's name for each of the runs' scenarios, where the two differ.
    width, epochs, max_minutes
        The network's size, and the bounds on its training. For `default`, 48 wide and 5 epochs.
    layer
        For `gcnn`: the type of graph convolution.
    dropout, difference
        For `fcnn`: the share of units dropped, and whether to learn injection runs minus their controls.
    seed
        Of the network's training. Members take their own in `run`.
    device
        `auto`, `cpu` or `cuda`.

    Examples
    --------
    >>> emulator = Emulator.load("builtin:cmip6")
    >>> members = emulator.run(None, "ssp370", (2015, 2099), members=12, climate_models="MIROC6")
    """

    _models: tuple[ClimateModel, ...] = ()
    _builtin = ""

    def __init__(
        self,
        *,
        model: str = "default",
        inputs: Names = (),
        driver: Literal["forcing", "gmt", "time"] = "forcing",
        base: tuple[int, int] | None = None,
        variables: Names | None = None,
        aerosol: str | None = None,
        scenario_map: Mapping[str, str] | None = None,
        width: int | None = None,
        epochs: int | None = None,
        max_minutes: float | None = None,
        layer: str | None = None,
        dropout: float | None = None,
        difference: bool = False,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.settings = make_settings(
            model,
            inputs=as_names(inputs),
            driver=driver,
            base=base,
            variables=as_names(variables) or None,
            aerosol=aerosol,
            scenario_map=scenario_map,
            seed=seed,
            width=width,
            epochs=epochs,
            max_minutes=max_minutes,
            layer=layer,
            dropout=dropout,
            difference=difference,
        )
        self.device = choose_device(device)
        self._asked = self.settings

    def fit(
        self,
        runs: reading.RunsLike,
        forcing: TableLike | None = None,
        static: reading.RunsLike | None = None,
        work: Path | None = None,
    ) -> Self:
        """Learn each climate model in `runs`.

        One member of each scenario with three is held out; failing that one of two, or every fifth stretch of
        years. It chooses the epoch and gives the scores. The statistics are then fitted to all runs.

        Parameters
        ----------
        runs
            Files, or an xarray object, with ten whole years of which three are in a row. Years given twice
            count once. A cell that is ever missing is masked throughout.
        forcing
            The table of what drove them. Scenarios with one forcing but different climates are refused.
        static
            Surface altitude and land fraction, for the network.
        work
            A folder in which training resumes after a kill.
        """
        runs, table, models = reading.as_ensemble(runs), ForcingTable.read(forcing), []
        ground = None if static is None else reading.open_static(static)
        with collect_notices():  # So that each is given once, and not for every climate model.
            Facts.of(runs).announce("The training runs")
            settings = complete_settings(self._asked, runs, table)
            groups = by_climate_model(runs, settings)
            for index, (name, (its_runs, its_settings)) in enumerate(groups.items()):
                folder = work / str(index) if work and len(groups) > 1 else work
                with naming(name, len(groups)):
                    data = training_set(its_runs, table, its_settings, ground)
                    data = feedback_minus_control(data) if settings.subtracts_controls else data
                    models.append(ClimateModel.fit(data, its_settings, self.device, folder))
        return self._hold(models)

    def run(
        self,
        forcing: TableLike | float | None,
        scenario: str,
        years: tuple[int, int],
        members: int = 1,
        seed: int = 0,
        *,
        hold_forcing: int | None = None,
        initial: reading.RunsLike | None = None,
        paired: bool = False,
        with_error: bool = False,
        climate_models: Names | None = None,
    ) -> xr.Dataset:
        """Draw members of a scenario, as an ensemble with `extrapolated(simulation, time)`.

        That marks the years whose forcing, its rate or its history lies outside the training runs, and
        `extrapolated_from` is the first. `emulator_error` is the area mean of `NAME_error` for annual means
        in the worst year, averaged over models. `emulator` is its kind or built-in name, and `warnings` says
        what the fit assumed.

        Parameters
        ----------
        forcing
            A table of forcing or of warming, a warming level in K, or None for a built-in's own scenarios.
        scenario
            Its name in the table.
        years
            The first and the last, up to 20,000.
        members
            How many of each climate model, up to 100,000. They take a table's members in turn, or are spread
            over them if fewer.
        seed
            With the climate model, the scenario and a member's number, it fixes that member's random numbers.
            Give each run of one scenario its own seed, even if their years differ.
        hold_forcing
            Keep that year's forcing from then on.
        initial
            A run from whose state the members set out.
        paired
            Members of one seed and number share their internal variability across scenarios.
        with_error
            Give each member its own draw of the forced response's error, as `builtin:world` always does.
        climate_models
            Use these alone.
        """
        request = RunRequest(scenario, years, members, seed, hold_forcing, paired, with_error)
        return self.select(climate_models).plan(forcing, request, initial).in_memory()

    def forced_response(
        self,
        forcing: TableLike | float | None,
        scenario: str,
        years: tuple[int, int],
        *,
        hold_forcing: int | None = None,
        climate_models: Names | None = None,
    ) -> xr.Dataset:
        """One simulation for each climate model: the mean of endless members.

        `NAME_error` is one standard deviation of the error of that response, internal variability apart.
        Where the table gives members rows of their own, it is the response to the mean of their predictors.

        Parameters
        ----------
        forcing, scenario, years, hold_forcing, climate_models
            As for `run`.
        """
        request = RunRequest(scenario, years, hold_forcing=hold_forcing, noise_free=True)
        return self.select(climate_models).plan(forcing, request).in_memory()

    def optical_depth(self, forcing: TableLike | None, scenario: str, years: tuple[int, int]) -> xr.DataArray:
        """The monthly zonal stratospheric optical depth that drives each climate model, above its background.

        Where the table gives members rows of their own, it is their mean.

        Parameters
        ----------
        forcing, scenario, years
            As for `run`.
        """
        table, span = self._table(forcing, scenario), RunRequest(scenario, years).span
        drivers = [model.taking(table.frame).driver for model in self.models]
        depths = [d.zonal_depth(d.schedule(table, scenario, span[0]), span).mean(0) for d in drivers]
        coordinates = {"model": list(self.climate_models), **time_axis(span, MONTHS), "lat": BANDS}
        return xr.DataArray(depths, coordinates, ("model", "time", "lat"), "aod", {"units": "1"})

    def plan(
        self, forcing: TableLike | float | None, request: RunRequest, initial: reading.RunsLike | None = None
    ) -> RunPlan:
        """A run that has been checked in full, and is yet to be drawn.

        Parameters
        ----------
        forcing, initial
            As for `run`.
        request
            The rest of `run`'s arguments.
        """
        start = None if initial is None else reading.as_ensemble(initial)
        return RunPlan.of(
            self.models, self._table(forcing, request.scenario), request, start, self.name, self.device
        )

    def start(
        self,
        forcing: TableLike | Schedule | float | None,
        scenario: str,
        first_year: int,
        members: int | Sequence[int] = 1,
        seed: int = 0,
        replicates: Sequence[int] | None = None,
        *,
        initial: np.ndarray | None = None,
        paired: bool = False,
        beside: State | None = None,
    ) -> State:
        """Members of one climate model, ready to step a year at a time.

        Parameters
        ----------
        forcing, scenario, seed, paired
            As for `run`. `forcing` may also be what `schedule` gave.
        first_year
            The first to be stepped.
        members
            Their count, or their numbers from zero.
        replicates
            For each member, the number of its draw of the forced response's error. `run` uses its own.
        initial
            (step, variable, cell): whole years that end just before `first_year`.
        beside
            The same paired members under another forcing. Stepped in turn, the two share the work of drawing.
        """
        schedule = forcing if isinstance(forcing, Schedule) else self.schedule(forcing, scenario, first_year)
        numbers = range(members) if isinstance(members, int) else members
        return self.model.taking(schedule.columns).start(
            schedule, first_year, numbers, seed, replicates, initial=initial, paired=paired, beside=beside
        )

    def step(
        self, state: State, inputs: Inputs | None = None, *, years: int = 1, about: Inputs | None = None
    ) -> Fields:
        """Advance the members, and return each variable as (member, step, cell), NaN where masked.

        Parameters
        ----------
        state
            From `start`.
        inputs
            Replaces columns of the table: by a number, (member,) or (member, month).
        years
            How many to advance by.
        about
            Inputs that all members stay near, such as a controller's without internal variability. A network
            is then run once, on these, and each member adds the linear response to its departure from them,
            and its draw of the error along them.
        """
        return self.model.taking(state.schedule.columns).step(state, inputs, years, about)

    def step_expected(
        self, state: State, inputs: Inputs | None = None, *, years: int = 1, about: Inputs | None = None
    ) -> Fields:
        """Like `step`, without internal variability. Members whose response is the same share one row.

        Parameters
        ----------
        state, inputs, years, about
            As for `step`.
        """
        return self.model.taking(state.schedule.columns).expected(state, inputs, years, about)

    def step_means(
        self,
        state: State,
        weights: np.ndarray,
        inputs: Inputs | None = None,
        years: int = 1,
        mean_world: bool = False,
    ) -> np.ndarray:
        """For `builtin:world`: `step_expected`'s `tas` times `weights` as (member, step, place), far faster.

        Parameters
        ----------
        state, inputs, years
            As for `step`.
        weights
            (cell, place).
        mean_world
            Give every member the mean of all worlds' responses, in place of its own.
        """
        if not self.members_hold_error:
            raise InputError("Only builtin:world has a shortcut to means. Average what step_expected gives.")
        return self.model.taking(state.schedule.columns).expected_means(
            state, weights, inputs, years, mean_world
        )

    def step_one_ahead(self, state: State, truth: np.ndarray) -> Fields:
        """Advance a year, and return each variable's expected (step, cell), given the truth a step before.

        Parameters
        ----------
        state
            One member, from `start`. It ends the year on the truth.
        truth
            The year's real (step, variable, cell).
        """
        return self.model.taking(state.schedule.columns).step_one_ahead(state, truth)

    def schedule(self, forcing: TableLike | float | None, scenario: str, first_year: int) -> Schedule:
        """A scenario's inputs, month by month.

        Parameters
        ----------
        forcing, scenario, first_year
            As for `start`.
        """
        table = self._table(forcing, scenario)
        return self.model.taking(table.frame).driver.schedule(table, scenario, first_year)

    def check_inputs(self, schedule: Schedule, years: tuple[int, int]) -> np.ndarray:
        """Refuse what was not learned about; else mark the (variant, year) pairs that extrapolate.

        Parameters
        ----------
        schedule
            From `schedule`.
        years
            The first and the last.
        """
        return self.model.taking(schedule.columns).check_inputs(schedule, range(years[0], years[1] + 1))

    def align(
        self, runs: reading.RunsLike, forcing: TableLike | None, scenario_map: Mapping[str, str] | None = None
    ) -> RunSet:
        """Other runs on this emulator's cells, each with the schedule to emulate it by.

        Parameters
        ----------
        runs, forcing
            As for `fit`.
        scenario_map
            The table's names for their scenarios, beside those given in the fit.
        """
        names = {**self.settings.scenario_map, **(scenario_map or {})}
        settings = self.settings.model_copy(update={"scenario_map": names})
        data = aligned_set(
            reading.as_ensemble(runs), ForcingTable.read(forcing), settings, self.layout, self.model.driver
        )
        return feedback_minus_control(data) if settings.subtracts_controls else data

    def constrain(
        self,
        record: reading.RunsLike,
        forcing: TableLike | None = None,
        scenario: str | None = None,
        *,
        variables: str | None = None,
    ) -> Self:
        """An emulator of the same climate models, whose warming agrees with an observed record.

        Each model keeps its weight, patterns and variability. Its global mean response becomes one member of
        the posterior, so only all of them together are a projection. It takes five families or more.

        Parameters
        ----------
        record
            Of global mean temperature, as `attribute` takes it.
        forcing
            A table from 1850, best to 2100. A built-in emulator needs none.
        scenario
            The table's scenario that happened. By default its only one, or else ssp245 or rcp45.
        variables
            The record's variable or column, if that is unclear.

        Examples
        --------
        >>> Emulator.load("builtin:cmip6").constrain("HadCRUT5.csv").run(None, "ssp245", (2015, 2100))
        """
        warming = ModelWarming.of(self.models, self.model_weights, forcing, scenario)
        return copy(self)._hold(constrain(warming, record, variables))

    def select(self, names: Names | None) -> Self:
        """The emulator of some climate models alone.

        Parameters
        ----------
        names
            Those to keep, in any letter case. None keeps all.
        """
        known = {model.name.casefold(): model for model in self.models}
        for name in (name for name in as_names(names) if name.casefold() not in known):
            held = ", ".join(model.name or "an unnamed one" for model in self.models)
            raise InputError(f"This emulator has no climate model {name}. Choose from {held}.")
        chosen = [known[name] for name in dict.fromkeys(map(str.casefold, as_names(names)))]
        return copy(self)._hold(chosen) if chosen else self

    def subset(self, variables: Names | None = None, cells: Sequence[int] | np.ndarray | None = None) -> Self:
        """An emulator of one climate model that draws the same values for a part of the fields, faster.

        Parameters
        ----------
        variables
            Their names. By default, all.
        cells
            Their numbers. By default, all.
        """
        names = as_names(variables) or self.layout.variables
        for name in set(names) - set(self.layout.variables):
            raise InputError(f"This emulator has no {name}. It has {', '.join(self.layout.variables)}.")
        numbers = None if cells is None else np.arange(len(self.cells))[np.asarray(cells)]
        return copy(self)._hold([self.model.subset(list(map(self.layout.variables.index, names)), numbers)])

    def linear_baseline(self) -> Self:
        """The same emulator with its network switched off."""
        return copy(self)._hold([_without_network(model) for model in self.models])

    def without_run_values(self) -> Self:
        """Without the runs' area means, so `evaluate` knows them by label. Networks keep their residuals."""
        return copy(self)._hold([replace(m, record=replace(m.record, area_means=None)) for m in self.models])

    @property
    def name(self) -> str:
        return self._builtin or f"climsignal {self.settings.model} emulator"

    @property
    def models(self) -> tuple[ClimateModel, ...]:
        if not self._models:
            raise InputError("This emulator is not fitted yet. Call fit, or Emulator.load.")
        return self._models

    @property
    def model(self) -> ClimateModel:
        """The only climate model."""
        if len(self.models) > 1:
            raise InputError(
                f"This needs one climate model, not {len(self.models)}. Choose it with `select`."
            )
        return self.models[0]

    @property
    def climate_models(self) -> tuple[str, ...]:
        return tuple(model.name for model in self.models)

    @property
    def model_weights(self) -> dict[str, float]:
        """They sum to one. Related climate models share the weight of one."""
        return dict(zip(self.climate_models, self._weights, strict=True))

    @property
    def knows_scenarios(self) -> bool:
        """Whether it runs the standard scenarios with no table, as one made from a built-in does."""
        return bool(self._builtin) or all(model.driver.history is None for model in self.models)

    @property
    def members_hold_error(self) -> bool:
        """Whether each member has its own draw of the error unasked, so that their spread is all of it."""
        return all(model.response.members_hold_error for model in self.models)

    @property
    def layout(self) -> Layout:
        """With every variable and cell that any of the climate models has."""
        return self._layout if self._models else self.model.layout

    @property
    def cells(self) -> Cells:
        return self.layout.cells

    @property
    def steps_per_year(self) -> int:
        return self.layout.steps_per_year

    @property
    def facts(self) -> Facts:
        return Facts.joined(model.facts for model in self.models)

    @property
    def synthetic(self) -> bool:
        return self.facts.synthetic

    @property
    def training_years(self) -> tuple[int, int]:
        years = np.concatenate([model.record.years for model in self.models])
        return int(years.min()), int(years.max())

    @property
    def parameters(self) -> dict[str, xr.Dataset]:
        """The fitted parts of one climate model, by paths such as `variability/modes`."""
        climate, copula = _statistical_parts(self.model)
        parts = {"driver": self.model.driver, **climate.parts, "variability": copula.fitted}
        return {path: inner.parameters for name, part in parts.items() for path, inner in part.walk(name)}

    @property
    def skill(self) -> dict[str, dict[str, float]]:
        """Each variable's scores on the data that `held_out` describes, as a mean over the climate models."""
        scores = pd.concat(pd.DataFrame(model.summary["skill"], dtype=float) for model in self.models)
        return scores.groupby(level=0, sort=False).mean().to_dict()

    @property
    def held_out(self) -> str:
        if len(self.models) > 1:
            return f"members or scattered years of each of {len(self.models)} climate models"
        return self.model.summary["held_out"]

    def __repr__(self) -> str:
        if not self._models:
            return f"<Emulator: {self.settings.model}, not fitted>"
        names, scenarios = (
            self.climate_models,
            dict.fromkeys(s for m in self.models for s in m.record.scenarios),
        )
        learned = f"{len(names)} climate models" if len(names) > 3 else ", ".join(names) or "an unnamed model"
        learned += " (synthetic)" if self.synthetic else ""
        first, last = self.training_years
        space = " × ".join(
            f"{size} {dim}" for dim, size in zip(self.cells.dims, self.cells.shape, strict=True)
        )
        return (
            f"<Emulator: {self.settings.model}, of {learned}\n"
            f"  {step_name(self.steps_per_year)} {', '.join(self.layout.variables)} on {space}\n"
            f"  driven by {inputs_in_words(self.settings.inputs) or 'the date'}\n"
            f"  fitted on {', '.join(scenarios) or 'unnamed runs'}, {first}–{last}>"
        )

    def _hold(self, models: Sequence[ClimateModel]) -> Self:
        self._models = tuple(models)
        self._weights = tuple(family_weights(self.climate_models).values())
        self._layout = Layout.union([model.layout for model in models])
        inputs = tuple(dict.fromkeys(name for model in models for name in model.settings.inputs))
        self.settings = models[0].settings.model_copy(
            update={"inputs": inputs, "variables": self.layout.variables}
        )
        return self

    @classmethod
    def combine(cls, emulators: Sequence[Emulator]) -> Self:
        """One emulator from several that were fitted apart, on the same cells and steps.

        Parameters
        ----------
        emulators
            No two may hold the same climate model.
        """
        models = [model for emulator in emulators for model in emulator.models]
        if len({model.name for model in models}) < len(models):
            raise InputError("Emulators can be combined only if no two hold the same climate model.")
        return cls(device=emulators[0].device.type, model=models[0].settings.model)._hold(models)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the emulator, whole or not at all.

        Parameters
        ----------
        folder
            Where to.
        overwrite
            Whether to replace an emulator that is there.
        """
        with staged(folder, overwrite, kind="emulator") as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the model's files beside others.

        Parameters
        ----------
        folder
            One that the caller has staged.
        """
        write_models(folder, self.settings, self.models)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        """Open a saved emulator. This runs no code.

        Parameters
        ----------
        folder
            That of a fit, or `builtin:NAME`.
        device
            `auto`, `cpu` or `cuda`.
        """
        emulator = cls(device=device)
        emulator._hold(read_models(folder, emulator.device))
        emulator._builtin = str(folder) if str(folder).startswith(BUILTIN_PREFIX) else ""
        emulator._asked = emulator.settings
        return emulator

    def _table(self, given: TableLike | float | None, scenario: str) -> ForcingTable:
        return ForcingTable.read(given, scenario, is_warming=self.settings.driver == "gmt")


def _without_network(model: ClimateModel) -> ClimateModel:
    skill = {
        name: {score: scores.get(f"{score}_linear", value) for score, value in scores.items()}
        for name, scores in model.summary["skill"].items()
    }
    return replace(
        model,
        settings=make_settings(**model.settings.model_dump() | {"model": "linear"}),
        response=_statistical_parts(model)[0].without_network(),
        summary={"held_out": model.summary["held_out"], "skill": skill},
    )


def _statistical_parts(model: ClimateModel) -> tuple[ForcedClimate, Copula]:
    if not (isinstance(model.response, ForcedClimate) and isinstance(model.variability, Copula)):
        raise InputError(f"This is for the default and linear models, not for {model.settings.model}.")
    return model.response, model.variability


def inputs_in_words(inputs: Iterable[str]) -> str:
    return ", ".join(
        dict.fromkeys("aerosol depth or injection" if name in DEPTH_COLUMNS else name for name in inputs)
    )


def as_names(given: Names | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)
