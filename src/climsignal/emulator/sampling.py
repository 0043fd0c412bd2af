"""A run of an emulator: checked in full before it starts, then drawn in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from climsignal.data.axes import simulation_axis
from climsignal.data.facts import Facts
from climsignal.emulator.climate_models import naming
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.fitted import FittedModel
from climsignal.emulator.initial import initial_fields
from climsignal.emulator.layout import Layout
from climsignal.emulator.years import LAST_YEAR, time_axis, year_spans
from climsignal.learning.device import batch_size
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError
from climsignal.runtime.limits import require_memory
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import available_cores
from climsignal.runtime.slicing import slices
from climsignal.runtime.threads import map_threads

MOST_MEMBERS = 100_000
_PIECE_BYTES, _MOST_STEPS_A_PIECE = 2**25, 240
# Members times steps a year in a batch, and how many copies of their fields a step holds at once.
_MOST_IN_A_BATCH, _COPIES = 1536, 6
# A year of a batch. On a fine grid each batch finds the distributions anew, so it must hold several members.
_BATCH_BYTES = 2**27


@dataclass(frozen=True)
class RunRequest:
    """`members` counts for each climate model."""

    scenario: str
    years: tuple[int, int]
    members: int = 1
    seed: int = 0
    hold_forcing: int | None = None
    paired: bool = False
    noise_free: bool = False
    """Whether to give the forced response and its error in place of members."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "years", year_pair(self.years, "years"))
        first, last = self.years
        if not 1 <= first <= last <= LAST_YEAR:
            raise InputError(
                f"Cannot run {first}:{last}. Give years from 1 to {LAST_YEAR}, the earlier first."
            )
        if not 1 <= self.members <= MOST_MEMBERS:
            raise InputError(f"Cannot run {self.members} members. Ask for 1 to {MOST_MEMBERS:,} at a time.")
        if self.seed < 0:
            raise InputError(f"The seed is {self.seed}. Give a whole number from zero.")

    @property
    def span(self) -> range:
        return range(self.years[0], self.years[1] + 1)


class Piece(NamedTuple):
    """Some simulations through some steps. Each field is (simulation, step, <space>)."""

    place: tuple[slice, slice]
    fields: dict[str, np.ndarray]


class MemberBatch(NamedTuple):
    model: int
    members: range


_Turn = tuple[Iterator[Piece], AbstractContextManager[Any]]


def _next_piece(turn: _Turn) -> Piece:
    pieces, lock = turn
    with lock:
        return next(pieces)


class _ModelRun(NamedTuple):
    model: FittedModel
    schedule: Schedule
    initial: np.ndarray | None
    extrapolated: np.ndarray
    """(variant, year)."""


@dataclass(frozen=True, eq=False)
class RunPlan:
    request: RunRequest
    runs: Sequence[_ModelRun]
    facts: Facts
    device: torch.device

    @classmethod
    def of(
        cls,
        models: Sequence[FittedModel],
        table: ForcingTable,
        request: RunRequest,
        initial: xr.Dataset | None,
        name: str,
        device: torch.device,
    ) -> "RunPlan":
        runs, facts = [], Facts.joined(model.facts for model in models)
        with collect_notices():  # So that each is given once, and not for every climate model.
            facts.announce()
            for model in models:
                with naming(model.name, len(models)):
                    runs.append(_checked(model, table, request, initial))
        outside = np.array([run.extrapolated.any(0) for run in runs])
        years = (request.years[0] + np.flatnonzero(outside.any(0))).tolist()
        if years:
            cause = "the forcing, its rate of change or its history"
            cause = cause if models[0].settings.responds_to_forcing else "the date or the forcing"
            whose = f" of {outside.any(1).sum()} of the {len(runs)} climate models" * (len(runs) > 1)
            notify(
                f"In {year_spans(years)} {cause} lies outside the training runs{whose}. These years are "
                "marked as `extrapolated`."
            )
        if len(runs[0].schedule.inputs) > 1 and request.noise_free:
            notify(f"The table gives each member of {request.scenario} its own forcing. This is their mean.")
        elif len(runs[0].schedule.inputs) > 1:
            names = list(map(str, table.members(request.scenario)[: request.members]))
            listed = ", ".join(names if len(names) < 9 else [*names[:2], "…", names[-1]])
            notify(
                f"The table gives each member of {request.scenario} its own forcing. The emulated ones take "
                f"that of {listed}{' in turn' * (request.members > 1)}."
            )
        facts = replace(facts, emulator=name, extrapolated_from=min(years, default=None))
        return cls(request, runs, replace(facts, emulator_error=_typical_errors(runs, request.span)), device)

    def on_cpu(self) -> "RunPlan":
        """For workers that may have no GPU."""
        cpu = torch.device("cpu")
        runs = [
            run._replace(model=FittedModel.restore(run.model.state(), self.layout.cells, cpu))
            for run in self.runs
        ]
        return replace(self, runs=runs, device=cpu)

    @cached_property
    def layout(self) -> Layout:
        return Layout.union([run.model.layout for run in self.runs])

    @property
    def variables(self) -> list[str]:
        return [
            f"{name}{end}"
            for name in self.layout.variables
            for end in ("", "_error")[: 1 + self.request.noise_free]
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        steps = self.layout.steps_per_year * len(self.request.span)
        return (len(self.runs) * self.request.members, steps, *self.layout.cells.shape)

    @property
    def nbytes(self) -> int:
        return self.shape[0] * len(self.request.span) * self._bytes_a_year

    @property
    def _bytes_a_year(self) -> int:
        return 4 * self.layout.steps_per_year * len(self.variables) * len(self.layout.cells)

    @cached_property
    def _batch_size(self) -> int:
        most = min(
            self.request.members,
            _MOST_IN_A_BATCH // self.layout.steps_per_year,
            _BATCH_BYTES // self._bytes_a_year,
        )
        return max(1, batch_size(self.device, _COPIES * self._bytes_a_year, most))

    @property
    def years_a_piece(self) -> int:
        fitting = _PIECE_BYTES // (self._batch_size * self._bytes_a_year)
        return max(1, min(fitting, len(self.request.span), _MOST_STEPS_A_PIECE // self.layout.steps_per_year))

    def batches(self, at_least: int = 1) -> list[MemberBatch]:
        members = range(self.request.members)
        size = min(self._batch_size, -(-self.shape[0] // at_least))
        return [
            MemberBatch(model, members[first : first + size])
            for model in range(len(self.runs))
            for first in members[::size]
        ]

    def pieces(self, batch: MemberBatch) -> Iterator[Piece]:
        (model, schedule, initial, _), request, size = (
            self.runs[batch.model],
            self.request,
            self.years_a_piece,
        )
        offset, steps = batch.model * request.members, self.layout.steps_per_year
        rows = slice(offset + batch.members.start, offset + batch.members.stop)
        if self.request.noise_free:
            features = model.driver.features(schedule, request.span).mean(0)
        else:
            state = model.start(
                schedule, request.years[0], batch.members, request.seed, None, initial, request.paired
            )
        for first in range(0, len(request.span), size):
            years = len(request.span[first : first + size])
            if self.request.noise_free:
                own, span = features[first : first + size], request.span[first : first + size]
                errors = model.forced_error(own, span, guesses_pollution=schedule.guesses_pollution)
                fields = model.forced(own) | {f"{name}_error": sd for name, sd in errors.items()}
            else:
                fields = model.step(state, years=years)
            shape = (len(batch.members), steps * years, *self.layout.cells.shape)
            lacking = np.broadcast_to(np.float32(np.nan), shape)
            yield Piece(
                (rows, slice(steps * first, steps * (first + years))),
                {name: fields.get(name, lacking).reshape(shape) for name in self.variables},
            )

    def all_pieces(self) -> Iterator[Piece]:
        """In any order. On small grids each core draws a batch of its own, while the caller stores pieces."""
        statistical = self.runs[0].model.settings.responds_to_forcing
        threaded = statistical and self.layout.is_small and self.device.type == "cpu"
        cores = available_cores() if threaded else 1
        batches, each = self.batches(at_least=cores), -(-len(self.request.span) // self.years_a_piece)

        def turns() -> Iterator[_Turn]:
            for first in range(0, len(batches), cores):
                yield from [(self.pieces(one), Lock()) for one in batches[first : first + cores]] * each

        drawn = map_threads(_next_piece, turns()) if threaded else map(_next_piece, turns())
        return track(drawn, "Drawing members", each * len(batches))

    def in_memory(self) -> xr.Dataset:
        require_memory(1.2 * self.nbytes, "This run", "Use `climsignal emulator run`, which streams to disk.")
        arrays = {name: np.empty(self.shape, np.float32) for name in self.variables}
        for piece in self.all_pieces():
            for name, values in piece.fields.items():
                arrays[name][piece.place] = values
        return self.labelled(arrays)

    def labelled(self, arrays: dict[str, Any]) -> xr.Dataset:
        """An ensemble of arrays of this plan's shape."""
        layout, numbers = self.layout, np.arange(self.request.members)
        members = ["forced"] if self.request.noise_free else [f"r{number + 1}" for number in numbers]
        labels = [(run.model.name, run.schedule.scenario, member) for run in self.runs for member in members]
        outside = np.concatenate([run.extrapolated[numbers % len(run.extrapolated)] for run in self.runs])
        coordinates: dict[Any, Any] = {
            **layout.cells.grid.coords,
            **simulation_axis(labels),
            **time_axis(self.request.span, layout.steps_per_year),
            "extrapolated": (
                ("simulation", "time"),
                outside.repeat(layout.steps_per_year, axis=1),
                {"long_name": "Outside what training covered"},
            ),
        }
        attributes = dict(layout.attributes)
        for name, own in layout.attributes.items():
            meaning = f"{own.get('long_name', name)}: one standard deviation of the forced response's error"
            attributes[f"{name}_error"] = {"units": own.get("units", "1"), "long_name": meaning}
        dims = ("simulation", "time", *layout.cells.dims)
        fields = {name: (dims, values, attributes[name]) for name, values in arrays.items()}
        source = {"source": f"climsignal {self.runs[0].model.settings.model} emulator"}
        season = {"season": layout.season} if layout.season else {}
        return self.facts.onto(xr.Dataset(fields, coordinates, source | season))


def _checked(
    model: FittedModel, table: ForcingTable, request: RunRequest, initial: xr.Dataset | None
) -> _ModelRun:
    (first, last), held = request.years, request.hold_forcing
    start = None if initial is None else initial_fields(model, initial, first)
    earliest = first - (0 if start is None else len(start) // model.layout.steps_per_year)
    if held is not None and not model.settings.responds_to_forcing:
        raise InputError(f"The {model.settings.model} model has no forcing to hold. Use default.")
    schedule = model.driver.schedule(
        table, request.scenario, earliest if held is None else min(earliest, held)
    )
    schedule = schedule if held is None else schedule.held(held, last)
    if model.settings.takes_aerosol:
        model.driver.check_run(table, request.scenario)
    outside = model.check_inputs(schedule, request.span)
    return _ModelRun(
        model, schedule, start, np.max(outside, 0, keepdims=True) if request.noise_free else outside
    )


def _typical_errors(runs: Sequence[_ModelRun], years: range) -> tuple[tuple[str, float], ...]:
    """Each variable's area mean of the annual response's error in its worst year, averaged over models."""
    errors: dict[str, list[float]] = {}
    for model, schedule, *_ in runs if runs[0].model.settings.responds_to_forcing else ():
        features = model.driver.features(schedule, years).mean(0)
        size = max(1, _PIECE_BYTES // (4 * model.layout.valid.size))
        blocks = slices(len(years), size)
        error_of = partial(model.forced_error, annual=True, guesses_pollution=schedule.guesses_pollution)
        each = (np.stack([*error_of(features[b], years[b]).values()], -2) for b in blocks)
        worst = np.max([model.layout.area_mean(block).max((0, 1)) for block in each], axis=0)
        for name, error in zip(model.layout.variables, worst, strict=True):
            errors.setdefault(name, []).append(error)
    return tuple((name, float(f"{np.mean(own):.3g}")) for name, own in sorted(errors.items()))
