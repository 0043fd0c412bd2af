"""Where members come from: one protocol for files of runs, emulators and the synthetic Earth.

A source gives its members' *fields*: a Dataset on (member, year, cell), with a variable for each `Diagnostic`
that is NaN where a cell is masked or a member lacks the year. Beside them lie `extrapolated(member, year)`,
`injected(member, column, year)` and, under a controller, the `target(member)` of the global mean.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import dask
import numpy as np
import pandas as pd
import scipy
import xarray as xr

from climsignal.assessment import control
from climsignal.assessment.indices import ANNUAL, EVERY_STEP, TEMPERATURE, Diagnostic
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import span_length
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.preparing import annual_mean, seasonal_mean
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.stats.low_discrepancy import evenly

if TYPE_CHECKING:
    pass

Span = tuple[int, int]
Diagnostics = Sequence[Diagnostic]

# A cell's gaps are filled if they are under this share of its record, from this many years around them.
_MOST_MISSING, _FILLING_YEARS = 0.1, 11


class Request(NamedTuple):
    members: np.ndarray
    """Their numbers."""
    diagnostics: Diagnostics
    span: Span
    cells: np.ndarray | None = None
    """The numbers of those that are wanted, if not all are."""
    replicates: np.ndarray | None = None
    """For each member, the number of a draw of the forced response's error that is added to it."""


class Source(Protocol):
    """Runs from files, or the members of one climate model's emulator. `members` are their numbers."""

    @property
    def cells(self) -> Cells: ...

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        """Of each variable that it has."""

    @property
    def season(self) -> str | None:
        """The season that each year's one value is the mean of. None for monthly data."""

    @property
    def members(self) -> np.ndarray: ...

    @property
    def model_sizes(self) -> Mapping[str, int]:
        """The number of members of each climate model."""

    @property
    def has_errors(self) -> bool:
        """Whether its forced response has an error that all members share."""

    def labels(self, members: np.ndarray) -> dict[str, np.ndarray]:
        """Each member's `model`, and its `world`, within which members share their forced response."""

    def valid(self, diagnostic: Diagnostic, year: int) -> np.ndarray:
        """(cell,): where any member has a value in that year or the one before."""

    def covering(self, diagnostic: Diagnostic, span: Span) -> np.ndarray:
        """(member,), or one for all: which have both the first and the last year of `span`."""

    def draw(self, request: Request) -> xr.Dataset:
        """The members' fields."""

    def global_mean(self, span: Span, model: str, members: np.ndarray) -> np.ndarray:
        """(member or 1,): the forced temperature of `span` with no intervention. NaN if it is unknown."""


class Anchor(NamedTuple):
    """A period whose `warming` since 1850–1900 is known, and which so gives that period's temperature."""

    source: Source
    model: str
    span: Span
    warming: float

    def preindustrial(self, members: np.ndarray) -> np.ndarray:
        return self.source.global_mean(self.span, self.model, members) - self.warming


def as_fields(
    source: Source, request: Request, values: Mapping[Diagnostic, np.ndarray], extrapolated: np.ndarray
) -> xr.Dataset:
    """From (member, year, step, cell) `values`."""
    members, _, span, cells, _ = request
    cells = np.arange(len(source.cells)) if cells is None else cells
    fields: dict[str, tuple] = {"extrapolated": (("member", "year"), extrapolated)}
    for diagnostic, maps in values.items():
        units = {"units": source.attributes.get(diagnostic.variable, {}).get("units", "")}
        if maps.shape[2] > 1:
            fields[str(diagnostic)] = ("member", "year", "month", "cell"), maps, units
        else:
            fields[str(diagnostic)] = ("member", "year", "cell"), maps[:, :, 0], units
    coords = {"member": members, "year": np.arange(span[0], span[1] + 1), "cell": cells}
    return xr.Dataset(fields, coords | {"lat": ("cell", source.cells.lat[cells])})


@dataclass(frozen=True, eq=False)
class Runs:
    """A climate model's own runs, or an emulator's, from files."""

    runs: xr.Dataset
    study: Study
    _kept: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.runs)

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        return {str(name): maps.attrs for name, maps in self.runs.data_vars.items() if "time" in maps.dims}

    @property
    def season(self) -> str | None:
        return None if "month" in self.runs.coords else self.runs.attrs.get("season", ANNUAL)

    @property
    def members(self) -> np.ndarray:
        return np.arange(self.runs.sizes["simulation"])

    @property
    def models(self) -> np.ndarray:
        return self.runs["model"].values.astype(str)

    @cached_property
    def model_sizes(self) -> Mapping[str, int]:
        return Counter(self.models.tolist())

    @property
    def has_errors(self) -> bool:
        return Facts.of(self.runs).emulated

    def only(self, numbers: Sequence[int] | np.ndarray) -> Self:
        return replace(self, runs=self.runs.isel(simulation=numbers))

    def parents_of(self, children: "Runs") -> Self:
        """For each of `children`, the run here of the same model and member, or else one of that model."""
        labels, chosen = list(zip(self.models, self.runs["member"].values, strict=True)), []
        for number, key in enumerate(zip(children.models, children.runs["member"].values, strict=True)):
            kin = np.flatnonzero((self.models == key[0]) | (len(set(self.models)) == 1))
            if not len(kin):
                raise InputError(
                    f"The reference has no run of {key[0]} to measure that model's runs from. "
                    "Add one, or leave the model out with climate_models."
                )
            chosen.append(labels.index(key) if key in labels else kin[number % len(kin)])
        return self.only(chosen)

    def labels(self, members: np.ndarray) -> dict[str, np.ndarray]:
        return {"model": self.models[members], "world": np.zeros_like(members)}

    def valid(self, diagnostic: Diagnostic, year: int) -> np.ndarray:
        return np.any([self._has_values(diagnostic, last) for last in (year, year - 1)], axis=(0, 1))

    def covering(self, diagnostic: Diagnostic, span: Span) -> np.ndarray:
        first, last = (self._has_values(diagnostic, year).any(axis=1) for year in span)
        return np.asarray(first & last)

    def draw(self, request: Request) -> xr.Dataset:
        span, (members, rows) = request.span, np.unique(request.members, return_inverse=True)
        years, cells = (
            np.arange(span[0], span[1] + 1),
            slice(None) if request.cells is None else request.cells,
        )
        read = list(dict.fromkeys(map(_as_read, request.diagnostics)))
        parts = [
            maps.isel(simulation=members, time=np.isin(maps["year"].values, years))
            for maps in map(self._maps, read)
        ]
        held = {}
        # One computation, so that diagnostics share their reading; and here, as this may be a worker.
        for diagnostic, maps in zip(read, dask.compute(*parts, scheduler="threads"), strict=True):
            steps, step = (12, maps["month"].values - 1) if "month" in maps.coords else (1, 0)
            values = np.full((len(members), len(years), steps, len(self.cells)), np.nan, np.float32)
            values[:, maps["year"].values - span[0], step] = self.cells.stack(maps)
            if _fill_gaps(values):
                notify(
                    f"A few cells lack single values of {diagnostic.variable}. Each was filled with the "
                    "cell's mean for that time of year in the years around it."
                )
            held[diagnostic] = values[..., cells][rows]
            if request.replicates is not None:
                held[diagnostic] += self._errors(diagnostic.variable, request.replicates, years)[
                    ..., None, None
                ]
        found = {
            key: held[key] if key in held else key.of(held[_as_read(key)], self.cells.lat[cells])
            for key in request.diagnostics
        }
        outside = years >= (Facts.of(self.runs).extrapolated_from or np.inf)
        return as_fields(self, request, found, np.tile(outside, (len(rows), 1)))

    def _errors(self, variable: str, replicates: np.ndarray, years: np.ndarray) -> np.ndarray:
        """An emulator's file gives one size for each variable's error, which is taken to hold everywhere.

        It grows evenly from the middle of the base to the middle of the compared years.
        """
        growth = np.interp(years, sorted([np.mean(self.study.base), np.mean(self.study.compared)]), [0, 1])
        size = dict(Facts.of(self.runs).emulator_error).get(variable, 0)
        return size * np.outer(scipy.special.ndtri(evenly(replicates)), growth)

    def global_mean(self, span: Span, model: str, members: np.ndarray) -> np.ndarray:
        if VariableFacts.of(self.runs["tas"]).base == span:
            return np.zeros(1)
        if span not in self._kept:
            maps = self._maps(TEMPERATURE)
            maps = maps.isel(time=(span[0] <= maps["year"].values) & (maps["year"].values <= span[1]))
            means = np.full(len(self.members), np.nan)
            if maps.sizes["time"] == span_length(span):
                values = self.cells.stack(maps.transpose("simulation", "time", ...))[:, :, None].astype(float)
                _fill_gaps(values)
                means = values.mean(axis=(1, 2)) @ control.metric_weights(self.cells)[:, 0]
            self._kept[span] = pd.Series(means).groupby(self.models).mean()
        return np.array([self._kept[span][model]])

    def _maps(self, diagnostic: Diagnostic) -> xr.DataArray:
        """Lazy, on (simulation, time, <space>)."""
        if diagnostic not in self._kept:
            runs = self.runs[[diagnostic.variable]]
            if diagnostic.season != EVERY_STEP:
                runs = (
                    annual_mean(runs)
                    if diagnostic.season == ANNUAL
                    else seasonal_mean(runs, diagnostic.season)
                )
            self._kept[diagnostic] = runs[diagnostic.variable].transpose("simulation", "time", ...)
        return self._kept[diagnostic]

    def _has_values(self, diagnostic: Diagnostic, year: int) -> np.ndarray:
        if (diagnostic, year) not in self._kept:
            maps = self._maps(_as_read(diagnostic))
            found = maps.isel(time=maps["year"].values == year).notnull()
            self._kept[diagnostic, year] = self.cells.stack(found.any("time"))
        return self._kept[diagnostic, year]


def _as_read(diagnostic: Diagnostic) -> Diagnostic:
    """Plain means are taken as files are read, in their own calendar."""
    return diagnostic if diagnostic.is_plain_mean else Diagnostic(diagnostic.variable, EVERY_STEP)


def _fill_gaps(values: np.ndarray) -> bool:
    """In (member, year, step, cell), so that one missing month does not take a cell out of a goal."""
    missing = np.isnan(values)
    absent = missing.all(axis=-1, keepdims=True)  # A run that lacks a whole map is not judged.
    missing &= ~absent
    counts = missing.sum(axis=(1, 2))
    member, cell = np.nonzero((counts > 0) & (counts <= _MOST_MISSING * (~absent).sum(axis=(1, 2))))
    if len(member):
        series = values[member, :, :, cell]
        total, count = (
            scipy.ndimage.convolve1d(terms.astype(float), np.ones(_FILLING_YEARS), axis=1, mode="constant")
            for terms in (np.nan_to_num(series), ~np.isnan(series))
        )
        means = total / np.where(count > 0, count, np.nan)
        values[member, :, :, cell] = np.where(missing[member, :, :, cell], means, series)
    return bool(len(member))
