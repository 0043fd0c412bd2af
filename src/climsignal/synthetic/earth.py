"""A small made-up Earth that gives its true forced response beside its noisy runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.axes import MONTH_DAYS, annual_axis, monthly_axis, simulation_axis
from climsignal.data.forcing_series import monthly_forcing
from climsignal.data.preparing import land_fraction
from climsignal.data.stepping import Inputs, tabled_column, with_inputs
from climsignal.data.variables import VARIABLES, canonical_name
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError
from climsignal.runtime.resources import require_memory
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.synthetic.climate import AEROSOL_VARIABLE, SURFACE_VARIABLES, Climate, Fields
from climsignal.synthetic.energy import EnergyBalance, Heat
from climsignal.synthetic.geography import Geography
from climsignal.synthetic.models import DEFAULT_MODEL, SyntheticModel, find_model, name_key
from climsignal.synthetic.planted import PLANTED_COOLING, RegionalCooling
from climsignal.synthetic.scenarios import GREENHOUSE_COLUMN, INPUTS
from climsignal.synthetic.variability import Variability, VariabilityPatterns

_MONTH_SHARES = (MONTH_DAYS / 365).astype(np.float32)

ModelChoice = str | SyntheticModel


class SyntheticRuns(NamedTuple):
    """Two ensembles. `forced` has one simulation for each model: the expectation of its runs."""

    runs: xr.Dataset
    forced: xr.Dataset


@dataclass
class EarthState:
    """Some members of one model at the start of `year`. `SyntheticEarth.step` changes it in place."""

    year: int
    variables: tuple[str, ...]
    balance: EnergyBalance
    climate: Climate
    heat: Heat
    variability: Variability
    first_year: int
    table: np.ndarray
    """(year, month, input) from `first_year`."""
    extrapolated: list[np.ndarray] = field(default_factory=list)
    """For each year stepped, (member,): always false."""

    def tabled(self, column: str, years: int = 1) -> np.ndarray:
        """(1, month): what the table gives `column` from `year` on, or zero if it is no input."""
        return tabled_column(_tabled(self, years), INPUTS, column)


class SyntheticEarth:
    """A made-up Earth. A member is fixed by the seed, its model, scenario and number, and its first year.

    Temperature follows a monthly two-layer energy balance in each cell, with transport and ice albedo. Each
    unit of aerosol depth is −15 W m⁻², times the relative sunlight. Variability is Gaussian, with no
    feedback: a four-year Pacific oscillation, slow and fast patches, and local noise. `pr` has storm tracks
    and a tropical belt that follows the warmer hemisphere, times lognormal noise. `ICEFRAC`, `SNOWHLND`,
    `TSA` and `ALTMAX` follow from temperature, masked as in CAM and CLM; `ALTMAX` has no annual reset.

    Parameters
    ----------
    grid
        Anything with `lat`, `lon` and `area` coordinates. By default 24×36.
    seed
        Of its internal variability.
    cooling
        A planted regional cooling, by default of 22.5–52.5° N, 80–120° E in 1995–2045. No table holds it, so
        give None to test an emulator.
    """

    inputs = INPUTS
    steps_per_year = len(MONTH_DAYS)

    def __init__(
        self, grid: xr.Dataset | None = None, seed: int = 0, cooling: RegionalCooling | None = PLANTED_COOLING
    ) -> None:
        self.cells = Cells.of(regular_grid(24, 36) if grid is None else grid)
        self.seed, self.cooling = seed, cooling
        self._geography = Geography(self.cells, np.asarray(land_fraction(self.cells), dtype=float))
        self._patterns = VariabilityPatterns(self._geography)

    @property
    def static(self) -> xr.Dataset:
        """Relief `orog` (m) and land fraction `sftlf`."""
        fields = {
            "orog": self.cells.unstack(self._geography.relief, attrs={"units": "m", "long_name": "Relief"}),
            "sftlf": self.cells.unstack(
                self._geography.land, attrs={"units": "1", "long_name": "Land fraction"}
            ),
        }
        return xr.Dataset(fields, self.cells.grid.coords, {"synthetic": "yes"}).astype(np.float32)

    def start(
        self,
        forcing: pd.DataFrame,
        scenario: str,
        year: int,
        members: int | Sequence[int] = 1,
        model: ModelChoice = DEFAULT_MODEL,
        variables: Sequence[str] = SURFACE_VARIABLES,
    ) -> EarthState:
        """Members ready for January of `year`, spun up from rest in the scenario's first year.

        Parameters
        ----------
        forcing, scenario, members, model, variables
            As for `simulate`, with one model.
        year
            The first to be stepped.
        """
        chosen = find_model(model)
        first, table = _yearly_forcing(forcing, scenario, (year, year))
        balance = EnergyBalance(self._geography, chosen, self.cooling)
        heat = balance.at_rest()
        for past in range(first, year):
            balance.advance(heat, table[None, past - first], past)
        keys = [[self.seed, *name_key(chosen.name, scenario), number] for number in _numbers(members)]
        climate = Climate(self._geography, self._patterns, chosen)
        return EarthState(
            year, _known_variables(variables), balance, climate, heat, Variability.seeded(keys), first, table
        )

    def step(
        self,
        state: EarthState,
        forcing: Inputs | np.ndarray | None = None,
        *,
        about: Inputs | None = None,
        years: int = 1,
    ) -> Fields:
        """Advance the members, and return each variable as (member, month, cell).

        Parameters
        ----------
        state
            From `start`. It is changed in place.
        forcing
            Replaces columns of the table for these years, as in `Emulator.step`, or all of it as a
            (member or 1, month, input) array in the order of `inputs`.
        about
            Taken as `Emulator.step` takes it, and ignored: this Earth is exact.
        years
            How many to step.
        """
        return _joined(
            state.climate.draw(state.variables, _advance(state, inputs), inputs, state.variability)
            for inputs in _checked(state, forcing, years)
        )

    def step_expected(
        self,
        state: EarthState,
        forcing: Inputs | np.ndarray | None = None,
        *,
        about: Inputs | None = None,
        years: int = 1,
    ) -> Fields:
        """Like `step`, but the forced response alone. It has one row while the members share all forcing.

        Parameters
        ----------
        state, forcing, about, years
            As for `step`.
        """
        return _joined(
            state.climate.expect(state.variables, _advance(state, inputs), inputs)
            for inputs in _checked(state, forcing, years)
        )

    def simulate(
        self,
        forcing: pd.DataFrame,
        scenario: str,
        years: tuple[int, int],
        members: int | Sequence[int] = 1,
        model: ModelChoice | Sequence[ModelChoice] = DEFAULT_MODEL,
        variables: Sequence[str] = SURFACE_VARIABLES,
        annual: bool = False,
    ) -> SyntheticRuns:
        """Runs, and their true forced response.

        Parameters
        ----------
        forcing, scenario
            A forcing table, and a name in it.
        years
            The first and the last.
        members
            Their count, or their numbers from zero, for each model.
        model
            One or several of `MODELS`, by name or as objects.
        variables
            Those to give. `AODVISstdn` is given only if named.
        annual
            Whether to give annual means.
        """
        years = year_pair(years, "years")
        models = [find_model(one) for one in ([model] if isinstance(model, ModelChoice) else model)]
        numbers, names = _numbers(members), _known_variables(variables)
        first, table = _yearly_forcing(forcing, scenario, years)
        span = np.arange(years[0], years[1] + 1)
        shape = (len(span), 1 if annual else 12, len(self.cells))
        size = 4.0 * len(models) * (len(numbers) + 1) * len(names) * np.prod(shape)
        require_memory(size, "This synthetic ensemble", "Ask for fewer members, years or variables.")
        runs = {name: np.empty((len(models), len(numbers), *shape), np.float32) for name in names}
        forced = {name: np.empty((len(models), 1, *shape), np.float32) for name in names}
        for row, one in enumerate(models):
            state = self.start(forcing, scenario, years[0], numbers, one, names)
            for column, year in enumerate(span):
                inputs = table[None, year - first]
                warming = _advance(state, inputs)
                drawn = state.climate.draw(names, warming, inputs, state.variability)
                for store, fields in ((runs, drawn), (forced, state.climate.expect(names, warming, inputs))):
                    for name, months in fields.items():
                        store[name][row, :, column] = _MONTH_SHARES[None] @ months if annual else months
        time = annual_axis(span) if annual else monthly_axis(np.arange(span[0] * 12, span[-1] * 12 + 12))
        labels = [(one.name, scenario, f"r{number + 1}") for one in models for number in numbers]
        return SyntheticRuns(
            self._ensemble(runs, simulation_axis(labels) | time),
            self._ensemble(
                forced, simulation_axis([(one.name, scenario, "forced") for one in models]) | time
            ),
        )

    def _ensemble(self, fields: Fields, axes: dict) -> xr.Dataset:
        """From (model, member, year, month, cell) arrays."""
        arrays = {
            name: self.cells.unstack(
                values.reshape(values.shape[0] * values.shape[1], -1, len(self.cells)),
                ("simulation", "time"),
                {"units": VARIABLES[name].units, "long_name": VARIABLES[name].long_name},
            )
            for name, values in fields.items()
        }
        return xr.Dataset(arrays, self.cells.grid.coords, {"synthetic": "yes"}).assign_coords(axes)


def _tabled(state: EarthState, years: int) -> np.ndarray:
    """(1, month, input)."""
    if (row := state.year - state.first_year) + years > len(state.table):
        raise InputError(f"The forcing table ends before {state.year + years - 1}. Extend it.")
    return state.table[row : row + years].reshape(1, -1, len(INPUTS))


def _checked(state: EarthState, forcing: Inputs | np.ndarray | None, years: int) -> list[np.ndarray]:
    """Each year's (member or 1, month, input)."""
    members = len(state.variability.modes)
    if forcing is None or isinstance(forcing, Mapping):
        forcing = with_inputs(_tabled(state, years), INPUTS, forcing or {}, members, state.year)
    forcing = np.asarray(forcing, np.float32)
    if forcing.shape not in {(rows, 12 * years, len(INPUTS)) for rows in (1, members)}:
        raise InputError(
            f"The forcing must have the shape ({members} or 1, {12 * years}, {len(INPUTS)}), with the inputs "
            f"{', '.join(INPUTS)}; this has the shape {forcing.shape}."
        )
    return np.split(forcing, years, axis=1)


def _joined(years: Iterable[Fields]) -> Fields:
    first, *later = years
    if not later:
        return first
    return {name: np.concatenate([year[name] for year in (first, *later)], axis=1) for name in first}


def _advance(state: EarthState, forcing: np.ndarray) -> np.ndarray:
    warming = state.balance.advance(state.heat, forcing, state.year)
    state.year += 1
    state.extrapolated.append(np.zeros(len(state.variability.modes), bool))
    return warming


def _yearly_forcing(forcing: pd.DataFrame, scenario: str, years: tuple[int, int]) -> tuple[int, np.ndarray]:
    """The scenario's first year and its (year, 12, input) values. Absent aerosol columns are zero."""
    absent = {column: 0.0 for column in INPUTS if column not in forcing and column != GREENHOUSE_COLUMN}
    monthly = monthly_forcing(forcing.assign(**absent), scenario, list(INPUTS))
    first, last = int(monthly["year"][0]), int(monthly["year"][-1])
    if not first <= years[0] <= years[1] <= last:
        raise InputError(
            f"Scenario {scenario!r} runs from {first} to {last}, so it cannot give {years[0]}:{years[1]}. "
            "Choose years inside it, the earlier first."
        )
    return first, monthly.values.astype(np.float32).reshape(-1, 12, len(INPUTS))


def _numbers(members: int | Sequence[int]) -> list[int]:
    numbers = list(members if np.iterable(members) else range(members))
    if not numbers or min(numbers) < 0 or len(set(numbers)) < len(numbers):
        raise InputError("Give `members` as a count of one or more, or as distinct numbers from zero.")
    return numbers


def _known_variables(variables: Sequence[str]) -> tuple[str, ...]:
    names, known = tuple(map(canonical_name, variables)), (*SURFACE_VARIABLES, AEROSOL_VARIABLE)
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"The synthetic Earth has no {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names
