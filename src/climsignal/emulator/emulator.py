"""An emulator of one climate model or of many: fit it to their runs, then draw members of any scenario."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import xarray as xr

from climsignal.data import reading
from climsignal.data.facts import Facts
from climsignal.data.forcing import TableLike, as_forcing
from climsignal.data.stepping import Inputs
from climsignal.emulator.climate_models import by_climate_model, naming
from climsignal.emulator.collection import FittedModels, Names, as_names
from climsignal.emulator.drivers.depth import BANDS
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable, WarmingLevel
from climsignal.emulator.fitted import FittedModel, MemberState
from climsignal.emulator.kinds import make_settings
from climsignal.emulator.paper.difference import feedback_minus_control
from climsignal.emulator.runs import RunSet
from climsignal.emulator.sampling import RunPlan, RunRequest
from climsignal.emulator.saving import BUILTIN_PREFIX, read_models, write_models
from climsignal.emulator.training_data import aligned_set, complete_settings
from climsignal.emulator.years import MONTHS, time_axis
from climsignal.learning.device import choose_device
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.writing import staged


class Emulator(FittedModels):
    """Learns each climate model from its annual or monthly runs, and draws members from forcing alone.

    Parameters
    ----------
    model
        `default` shapes each cell's distribution with a graph network where that can gain, and `linear`
        never does. `gcnn` and `fcnn` are the networks of the paper.
    inputs
        Columns of the forcing table that drive it. By default, those that it knows.
    driver
        `forcing`, or `gmt` to be driven by the global mean temperature.
    base
        For `gmt`: the first and last year from which warming is measured.
    variables
        Those to emulate. By default, all but aerosol depth.
    aerosol
        The variable of the runs that holds each member's aerosol depth.
    scenario_map
        The forcing table's name for each of the runs' scenarios, where the two differ.
    width, epochs, max_minutes
        The network's size, and the bounds on its training.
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

    def __init__(
        self,
        *,
        model: str = "default",
        inputs: Names = (),
        driver: Literal["forcing", "gmt"] = "forcing",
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
            **{
                "inputs": as_names(inputs),
                "driver": driver,
                "base": base,
                "variables": as_names(variables) or None,
            },
            **{"aerosol": aerosol, "scenario_map": scenario_map, "seed": seed},
            **{"width": width, "epochs": epochs, "max_minutes": max_minutes},
            **{"layer": layer, "dropout": dropout, "difference": difference},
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
        """Learn each climate model in `runs`. With a `work` folder, training resumes there after a kill."""
        runs, table, models = reading.as_ensemble(runs), _table(forcing), []
        ground = None if static is None else reading.open_static(static)
        with collect_notices():  # So that each is given once, and not for every climate model.
            Facts.of(runs).announce("The training runs")
            settings = complete_settings(self._asked, runs, table)
            groups = by_climate_model(runs, settings)
            for index, (name, (own_runs, own_settings)) in enumerate(groups.items()):
                folder = work / str(index) if work and len(groups) > 1 else work
                with naming(name, len(groups)):
                    models.append(FittedModel.fit(own_runs, table, own_settings, ground, self.device, folder))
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
        climate_models: Names | None = None,
    ) -> xr.Dataset:
        """`members` of each climate model through `years`, with `extrapolated(simulation, time)`.

        Each scenario has weather of its own, unless `paired`: then members of one seed and number share it.
        `hold_forcing` keeps that year's forcing from then on. `initial` is a run to take the weather from.
        """
        request = RunRequest(scenario, years, members, seed, hold_forcing, paired)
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
        """
        request = RunRequest(scenario, years, hold_forcing=hold_forcing, noise_free=True)
        return self.select(climate_models).plan(forcing, request).in_memory()

    def optical_depth(self, forcing: TableLike | None, scenario: str, years: tuple[int, int]) -> xr.DataArray:
        """The monthly zonal stratospheric optical depth that drives each climate model, above its background.

        Where the table gives members rows of their own, it is their mean.
        """
        table, span = _table(forcing, scenario), RunRequest(scenario, years).span
        drivers = [model.driver for model in self.models]
        depths = [one.zonal_depth(one.schedule(table, scenario, span[0]), span).mean(0) for one in drivers]
        coordinates = {"model": list(self.climate_models), **time_axis(span, MONTHS), "lat": BANDS}
        return xr.DataArray(depths, coordinates, ("model", "time", "lat"), "aod", {"units": "1"})

    def plan(
        self, forcing: TableLike | float | None, request: RunRequest, initial: reading.RunsLike | None = None
    ) -> RunPlan:
        """A run that has been checked in full, and is yet to be drawn."""
        start = None if initial is None else reading.as_ensemble(initial)
        return RunPlan.of(
            self.models, _table(forcing, request.scenario), request, start, self.name, self.device
        )

    def start(
        self,
        forcing: TableLike | Schedule | None,
        scenario: str,
        first_year: int,
        members: int | Sequence[int] = 1,
        seed: int = 0,
        replicates: Sequence[int] | None = None,
        *,
        initial: np.ndarray | None = None,
        paired: bool = False,
    ) -> MemberState:
        """Members of one climate model, by count or by number, ready to step `first_year`.

        `replicates` gives each member one draw of the forced response's error, by any number from zero.
        `initial` is (step, variable, cell): whole years that end just before `first_year`.
        """
        schedule = forcing if isinstance(forcing, Schedule) else self.schedule(forcing, scenario, first_year)
        numbers = range(members) if isinstance(members, int) else members
        return self.fitted.start(schedule, first_year, numbers, seed, replicates, initial, paired)

    def step(self, state: MemberState, inputs: Inputs | None = None) -> dict[str, np.ndarray]:
        """Advance a year, and return each variable as (member, step, cell), NaN where masked.

        `inputs` replaces columns of the table for this year: by a number, (member,) or (member, month).
        """
        return self.fitted.step(state, inputs)

    def step_expected(self, state: MemberState, inputs: Inputs | None = None) -> dict[str, np.ndarray]:
        """Like `step`, but the forced response. Members that share forcing and replicate share a row."""
        return self.fitted.step_expected(state, inputs)

    def step_one_ahead(self, state: MemberState, truth: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable's expected (step, cell), given the (step, variable, cell) `truth` a step before."""
        return self.fitted.step_one_ahead(state, truth)

    def schedule(self, forcing: TableLike | None, scenario: str, first_year: int) -> Schedule:
        """A scenario's inputs, for a run from `first_year`."""
        return self.fitted.driver.schedule(_table(forcing, scenario), scenario, first_year)

    def check_inputs(self, schedule: Schedule, years: tuple[int, int]) -> np.ndarray:
        """Refuse what was not learned about; else mark the (variant, year) pairs that extrapolate."""
        return self.fitted.check_inputs(schedule, range(years[0], years[1] + 1))

    def align(
        self, runs: reading.RunsLike, forcing: TableLike | None, scenario_map: Mapping[str, str] | None = None
    ) -> RunSet:
        """Other runs on this emulator's cells, each with the schedule to emulate it by."""
        names = {**self.settings.scenario_map, **(scenario_map or {})}
        settings = self.settings.model_copy(update={"scenario_map": names})
        data = aligned_set(
            reading.as_ensemble(runs), _table(forcing), settings, self.layout, self.fitted.driver
        )
        return feedback_minus_control(data) if settings.subtracts_controls else data

    @classmethod
    def combine(cls, emulators: Sequence[Emulator]) -> Self:
        """One emulator from several that were fitted apart, on the same cells and steps."""
        models = [model for emulator in emulators for model in emulator.models]
        if len({model.name for model in models}) < len(models):
            raise InputError("Emulators can be combined only if no two hold the same climate model.")
        return cls(device=emulators[0].device.type, model=models[0].settings.model)._hold(models)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        with staged(folder, overwrite, kind="emulator") as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the model's files into a folder that the caller has staged."""
        write_models(folder, self.settings, self.models)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        """From the folder of a fit, or `builtin:NAME`."""
        emulator = cls(device=device)
        emulator._hold(read_models(folder, emulator.device))
        emulator._builtin = str(folder) if str(folder).startswith(BUILTIN_PREFIX) else ""
        emulator._asked = emulator.settings
        return emulator


def _table(given: TableLike | float | None, scenario: str | None = None) -> ForcingTable:
    if isinstance(given, int | float):
        return WarmingLevel(float(given))
    return ForcingTable(None if given is None else as_forcing(given, scenario))
