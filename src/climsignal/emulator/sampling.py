"""A run of an emulator: checked in full before it starts, then drawn in pieces of bounded size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array
import numpy as np
import torch
import xarray as xr

from climsignal.data.axes import simulation_axis
from climsignal.data.facts import Facts
from climsignal.data.output import open_for_writing
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.layout import Layout
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.runs import FieldReader
from climsignal.emulator.training_data import check_prepared_alike
from climsignal.emulator.years import LAST_YEAR, time_axis, year_spans
from climsignal.learning.device import batch_size
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import available_cores, require_disk, require_memory
from climsignal.runtime.slicing import slices
from climsignal.runtime.threads import map_threads
from climsignal.sphere.regrid import regrid
from climsignal.stats.low_discrepancy import spread_over

MOST_MEMBERS = 100_000
_PIECE_BYTES, _MOST_STEPS_A_PIECE = 2**25, 240
# Members times steps a year in a batch, and how many copies of their fields a step holds at once.
_MOST_IN_A_BATCH, _COPIES = 1536, 6
# A year of a batch. On a fine grid each batch finds the distributions anew, so it must hold several members.
_BATCH_BYTES = _LAZY_CHUNK_BYTES = 2**27


@contextmanager
def naming(climate_model: str, among: int) -> Iterator[None]:
    """Say which of several climate models a refusal is about."""
    try:
        yield
    except InputError as refusal:
        if among == 1:
            raise
        raise InputError(f"For {climate_model}: {refusal.args[0]}") from refusal


@dataclass(frozen=True)
class RunRequest:
    """`members` counts for each climate model."""

    scenario: str
    years: tuple[int, int]
    members: int = 1
    seed: int = 0
    hold_forcing: int | None = None
    paired: bool = False
    with_error: bool = False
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
    """Positions among that model's members."""


_Turn = tuple[Iterator[Piece], AbstractContextManager[Any]]


def _next_piece(turn: _Turn) -> Piece:
    pieces, lock = turn
    with lock:
        return next(pieces)


class _ModelRun(NamedTuple):
    model: ClimateModel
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
        models: Sequence[ClimateModel],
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
                    runs.append(_checked(model.taking(table.frame), table, request, initial))
        outside = np.array([run.extrapolated.any(0) for run in runs])
        years = (request.years[0] + np.flatnonzero(outside.any(0))).tolist()
        if years:
            is_dated = models[0].settings.driver == "time"
            cause = (
                "the date or the forcing" if is_dated else "the forcing, its rate of change or its history"
            )
            whose = f" of {outside.any(1).sum()} of the {len(runs)} climate models" if len(runs) > 1 else ""
            notify(
                f"In {year_spans(years)} {cause} lies outside the training runs{whose}. These years are "
                "marked as `extrapolated`."
            )
        if len(runs[0].schedule.inputs) > 1 and request.noise_free:
            notify(f"The table gives each member of {request.scenario} its own forcing. This is their mean.")
        elif len(runs[0].schedule.inputs) > 1:
            rows = table.members(request.scenario)
            names = [str(rows[n % len(rows)]) for n in _numbers(request, runs)[: len(rows)]]
            listed = ", ".join(names if len(names) < 9 else [*names[:2], "…", names[-1]])
            listed += " in turn" if request.members > 1 else ""
            notify(
                f"The table gives each member of {request.scenario} its own forcing. The emulated ones take "
                f"that of {listed}."
            )
        facts = replace(facts, emulator=name, extrapolated_from=min(years, default=None))
        return cls(request, runs, replace(facts, emulator_error=_typical_errors(runs, request.span)), device)

    def on_cpu(self) -> "RunPlan":
        """For workers that may have no GPU."""
        cpu = torch.device("cpu")
        runs = [
            run._replace(model=ClimateModel.restore(run.model.saved(), self.layout.cells, cpu))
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
            numbers = _numbers(request, self.runs)[batch.members].tolist()
            replicates = numbers if request.with_error else None
            state = model.start(
                schedule,
                request.years[0],
                numbers,
                request.seed,
                replicates,
                initial=initial,
                paired=request.paired,
            )
        for first in range(0, len(request.span), size):
            years = len(request.span[first : first + size])
            if self.request.noise_free:
                span, some = request.span[first : first + size], features[first : first + size]
                errors = model.forced_error(span, some, infers_aerosol=schedule.infers_aerosol)
                fields = model.forced(span, some, schedule) | {
                    f"{name}_error": sd for name, sd in errors.items()
                }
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
        threaded = self.layout.is_small and self.device.type == "cpu"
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

    def lazy(self) -> xr.Dataset:
        """A Dask ensemble, of which each chunk is some members through all the years."""
        member_bytes = self.nbytes // self.shape[0]
        require_memory(_COPIES * member_bytes, "Reducing these members", "Ask for fewer years at a time.")
        plan, chunks = dask.delayed(self, traverse=False, name=f"plan-{uuid4()}"), []
        for batch in self.batches(at_least=max(available_cores(), -(-self.nbytes // _LAZY_CHUNK_BYTES))):
            chunks.append(
                (
                    dask.delayed(RunPlan._whole)(plan, batch.model, batch.members),
                    (len(batch.members), *self.shape[1:]),
                )
            )
        arrays = {
            name: [dask.array.from_delayed(fields[name], shape, np.float32) for fields, shape in chunks]
            for name in self.variables
        }
        return self.labelled({name: dask.array.concatenate(parts) for name, parts in arrays.items()})

    def _whole(self, model: int, members: range) -> dict[str, np.ndarray]:
        arrays = {name: np.empty((len(members), *self.shape[1:]), np.float32) for name in self.variables}
        for piece in self.pieces(MemberBatch(model, members)):
            for name, values in piece.fields.items():
                arrays[name][:, piece.place[1]] = values
        return arrays

    def labelled(self, arrays: dict[str, Any]) -> xr.Dataset:
        """An ensemble of arrays of this plan's shape."""
        layout, numbers = self.layout, _numbers(self.request, self.runs)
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
        for name, about in layout.attributes.items():
            meaning = f"{about.get('long_name', name)}: one standard deviation of the forced response's error"
            attributes[f"{name}_error"] = {"units": about.get("units", "1"), "long_name": meaning}
        dims = ("simulation", "time", *layout.cells.dims)
        fields = {name: (dims, values, attributes[name]) for name, values in arrays.items()}
        source = {"source": f"climsignal {self.runs[0].model.settings.model} emulator"}
        season = {"season": layout.season} if layout.season else {}
        return self.facts.onto(xr.Dataset(fields, coordinates, source | season))


def _numbers(request: RunRequest, runs: Sequence[_ModelRun]) -> np.ndarray:
    """Member n takes member n of a table. That may be sorted, so fewer members are spread over all of it."""
    variants = len(runs[0].extrapolated)
    return (
        np.sort(spread_over(request.members, variants))
        if request.members < variants
        else np.arange(request.members)
    )


def _checked(
    model: ClimateModel, table: ForcingTable, request: RunRequest, initial: xr.Dataset | None
) -> _ModelRun:
    (first, last), held = request.years, request.hold_forcing
    start = None if initial is None else initial_fields(model, initial, first)
    earliest = first - (0 if start is None else len(start) // model.layout.steps_per_year)
    if held is not None and model.settings.driver == "time":
        raise InputError("A model that is driven by time has no forcing to hold. Fit one with --forcing.")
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
    for model, schedule, *_ in runs:
        features = model.driver.features(schedule, years).mean(0)
        size = max(1, _PIECE_BYTES // (4 * model.layout.valid.size))
        worst: dict[str, float] = {}
        for block in slices(len(years), size):
            fields = model.forced_error(years[block], features[block], True, schedule.infers_aerosol)
            for (name, error), weights in zip(fields.items(), model.layout.weights, strict=False):
                worst[name] = max(worst.get(name, 0), (np.nan_to_num(error) @ weights).max())
        for name, value in worst.items():
            errors.setdefault(name, []).append(value)
    return tuple((name, float(f"{np.mean(values):.3g}")) for name, values in sorted(errors.items()))


_INITIAL_YEARS = 3


def initial_fields(model: ClimateModel, run: xr.Dataset, first_year: int) -> np.ndarray:
    """(step, variable, cell) for up to three years before `first_year`; NaN in steps that `run` lacks."""
    layout = model.layout
    if absent := [name for name in layout.variables if name not in run.data_vars]:
        raise InputError(f"The initial state lacks {', '.join(absent)}. Give a run with every variable.")
    check_prepared_alike(run, layout, model.settings)
    same = run["model"].values == model.name
    labels = run["simulation"].values[same if same.any() else slice(None)]
    if len(labels) > 1:
        notify(
            f"The initial state holds {len(labels)} runs. Every member starts from the first, {labels[0]}."
        )
    wanted = (run["year"] >= first_year - _INITIAL_YEARS) & (run["year"] < first_year)
    last, monthly = run["year"] == first_year - 1, layout.steps_per_year > 1
    when = f"December {first_year - 1}" if monthly else first_year - 1
    if not (last & (run["month"] == layout.steps_per_year) if monthly else last).any():
        raise InputError(f"The initial state has no {when}. Start --years after one that it has.")
    recent = regrid(
        run[list(layout.variables)].assign_coords(run.coords).isel(time=wanted.values), layout.cells
    )
    fields = FieldReader(recent, layout.variables).read(labels[0], int(recent["year"][0]), first_year - 1)
    if not np.isfinite(fields[-1]).any(-1).all():
        raise InputError(f"{labels[0]} lacks a variable in {when}. Give another initial state.")
    return fields


# Enough tasks to keep a cluster busy, while members still share the work of the forced response.
_TASKS = 32
_LEAST_CHUNK_VALUES = 2**17

Spooled = tuple[tuple[slice, slice], Path]


def write_run(
    plan: RunPlan,
    path: Path,
    attributes: Mapping[str, str],
    compress: bool = False,
    scheduler: str | None = None,
    per_run: bool = False,
) -> None:
    """For whole or nothing, pass a staged path. Dask workers must see its folder."""
    require_disk(plan.nbytes, path, "Ask for fewer members or years, or write to another disk.")
    blank = dask.array.empty(plan.shape, dtype=np.float32, chunks=-1)
    outline = plan.labelled(dict.fromkeys(plan.variables, blank)).assign_attrs(attributes)
    chunk = (plan.layout.steps_per_year * plan.years_a_piece, *plan.shape[2:])
    chunks = (int(np.clip(_LEAST_CHUNK_VALUES // np.prod(chunk), 1, plan.request.members)), *chunk)
    with open_for_writing(outline, path, chunks, compress, per_run) as arrays:
        for piece in _from_workers(plan, path.parent, scheduler) if scheduler else plan.all_pieces():
            for name, values in piece.fields.items():
                arrays[name][piece.place] = values


def _from_workers(plan: RunPlan, folder: Path, scheduler: str) -> Iterator[Piece]:
    """A whole member may not fit in memory, so workers leave their pieces on disk for this process."""
    batches, names = plan.batches(at_least=_TASKS), plan.variables
    with TemporaryDirectory(dir=folder.resolve()) as spool:
        done = map_tasks(_spool, (plan.on_cpu(), Path(spool)), batches, scheduler)
        for pieces in track(done, "Drawing members", len(batches)):
            for place, file in pieces:
                yield Piece(place, dict(zip(names, np.load(file), strict=True)))
                file.unlink()


def _spool(job: tuple[RunPlan, Path], batch: MemberBatch) -> list[Spooled]:
    plan, folder = job
    if not folder.is_dir():
        raise InputError(
            f"A Dask worker cannot see {folder.parent}. Put --out on a disk that the workers share."
        )
    spooled = []
    for index, piece in enumerate(plan.pieces(batch)):
        spooled.append((piece.place, folder / f"{batch.model}-{batch.members.start}-{index}.npy"))
        np.save(spooled[-1][1], np.stack(list(piece.fields.values())))
    return spooled
