"""Draw every pathway in batches, here or on a cluster, and keep what is done in case of a kill."""

import json
import math
import sys
import time
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from climsignal.assessment import pathways
from climsignal.assessment.indices import EVERY_STEP
from climsignal.assessment.members import POOLED, WITH_ERRORS, Variant, summarise_members
from climsignal.assessment.pathways import OpenPathway
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.study.goal import COUNTS
from climsignal.assessment.study.intervention import METRICS
from climsignal.assessment.study.values import span_length
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_memory
from climsignal.runtime.threads import Result, Task, map_forked, map_threads, one_thread
from climsignal.stats.low_discrepancy import evenly

REPLICATES = 200
"""Draws of each emulator's error. They give its size to within 5 %."""
REPLICATES_OF_MONTHS = 60
"""The same where an index must be worked out again for each, to within 9 %."""
SECONDS_BETWEEN_SAVES = 5.0
MOST_IN_A_BATCH, _FEW_CELLS = 200, 100
# The fields that a batch holds, and those of one year, which should stay in cache.
_VALUES_IN_A_BATCH, _VALUES_IN_A_YEAR, _FEWEST_FOR_CACHE = 32_000_000, 1_000_000, 25
# Four numbers while members are drawn, but a row of a table when they are written out.
_BYTES_A_VERDICT = 100


OBSERVED_ERROR_K = 0.1
"""One standard deviation of observed warming since 1850–1900: AR6 gives 0.67 to 0.98 K at 90 %."""
_IN_FULL = ("full", "errors")
_BY_GOAL = ("place", "goal_cell")


class Part(NamedTuple):
    """Members of one source of which the same things are kept."""

    pathway: int
    source: int
    kind: str
    """`errors`, or members in `full`, by `region`, or by `goal` alone. `pooled` is for sums of maps."""


class Batch(NamedTuple):
    parts: list[Part]
    """They share their members."""
    members: np.ndarray
    replicates: np.ndarray
    """The members' positions, which number the draws for any part of `errors`."""


Tally = dict[Part, list[xr.Dataset]]


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of one pathway's members."""

    opened: OpenPathway
    values: dict[str, xr.DataArray]
    """Those of `members.measure`, on `member`, with its `model` and `world`. Most are of the first few."""
    errors: dict[str, xr.DataArray]
    """On (model, replicate): how far each draw of the emulator's error moves those."""
    means: dict[str, xr.DataArray]
    """The `POOLED` maps, with the climate models weighted."""
    offsets: dict[str, xr.DataArray]
    """Like `errors`: what the error of an observed warming since 1850–1900 adds to them."""

    def sample(self, name: str, with_offset: bool = True, **labels: str) -> MemberSample:
        """One of the `values` with its errors, at these labels of its dimensions."""

        def chosen(array: xr.DataArray) -> np.ndarray:
            masks = {dim: array[dim].values == label for dim, label in labels.items()}
            return array.isel({dim: m if dim in _BY_GOAL else m.argmax() for dim, m in masks.items()}).values

        about, weights = self.values[name], self.opened.model_weights
        values, kinds = chosen(about), (self.errors, self.offsets) if with_offset else (self.errors,)
        errors = [chosen(kind[name]) for kind in kinds if name in kind]
        summed = sum(errors[1:], errors[0]) if errors else np.empty((len(weights), 0, *values.shape[1:]))
        models = pd.Index(weights).get_indexer(about["model"].values)
        return MemberSample(values, models, weights, summed, about["world"].values)


def samples(
    outcomes: list[Outcome], name: str, with_offset: bool = True, **labels: str
) -> list[MemberSample]:
    return [outcome.sample(name, with_offset, **labels) for outcome in outcomes]


@dataclass(frozen=True)
class SavedWork:
    """The tally on disk. `fingerprint` covers the study and all that it reads."""

    folder: Path
    fingerprint: str

    @property
    def path(self) -> Path:
        return self.folder / "summaries.npz"

    def write(self, tally: Tally) -> None:
        arrays = {"fingerprint": np.array(self.fingerprint)}
        for part, batches in tally.items():
            for name in batches[0].variables:
                values = _concatenated(batches, name)
                arrays[json.dumps([part, name, values.dims])] = values.values
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "summaries.draft.npz"
        np.savez(draft, allow_pickle=False, **arrays)
        draft.replace(self.path)

    def read(self) -> Tally:
        if not self.path.exists():
            return {}
        try:
            with np.load(self.path) as stored:
                arrays = dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            arrays = {}
        if arrays.pop("fingerprint", None) != self.fingerprint:
            notify(
                f"The work kept in {self.folder} is damaged or of another study, so this one starts afresh."
            )
            return {}
        parts: dict[Part, dict] = defaultdict(dict)
        for key, values in arrays.items():
            part, name, dims = json.loads(key)
            parts[Part(*part)][name] = dims, values
        tally = {part: [xr.Dataset(variables)] for part, variables in parts.items()}
        notify(
            f"Resumed after {sum(_done(tally, part) for part in tally if part.kind != 'errors'):,} members."
        )
        return tally


def check_size(plan: StudyPlan) -> None:
    study, needed = plan.study, 0
    places = sum(len(regions.places) for regions in plan.regions)
    maps = len(plan.mapped) * len(plan.cells) + sum(len(regions.cells) for regions in plan.regions)
    in_full = maps + span_length(study.years) * (len(study.goal) + len(plan.columns) + 5)
    for opened in plan.pathways:
        for source in opened.sources:
            kept = min(len(source.members), opened.members_in_full) + REPLICATES * source.has_errors
            needed += 12 * (
                kept * in_full + 2 * places * min(len(source.members), pathways.MEMBERS_BY_REGION)
            )
            needed += _BYTES_A_VERDICT * len(source.members) * len(study.goal)
    require_memory(needed, "This study", "Ask for fewer members, goals or pathways.")


def draw_all(plan: StudyPlan, scheduler: str | None, saved: SavedWork | None) -> list[Outcome]:
    tally = saved.read() if saved else {}
    batches = list(_batches_left(plan, tally))
    if scheduler:
        results = map_tasks(_summarise, plan, batches, scheduler)
    else:
        results = map_cores(plan, partial(_summarise, plan), batches)
    due = time.monotonic() + SECONDS_BETWEEN_SAVES
    for batch, found in zip(batches, track(results, "Drawing members", len(batches)), strict=True):
        for part, (rows, sums) in zip(batch.parts, found, strict=True):
            tally.setdefault(part, []).append(rows)
            if sums:
                pooled = Part(part.pathway, 0, "pooled")
                tally[pooled] = [tally[pooled][0] + sums if pooled in tally else sums]
        if saved and (batch is batches[-1] or time.monotonic() >= due):
            now = time.monotonic()
            saved.write(tally)
            # Saving large maps must stay a small part of the work.
            due = now + SECONDS_BETWEEN_SAVES * max(1, 4 * (time.monotonic() - now))
    return [outcome_of(plan, position, tally) for position in range(len(plan.pathways))]


def map_cores(plan: StudyPlan, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """In threads, or in processes where fields are so small that Python itself is most of the work."""
    torch = sys.modules.get("torch")
    # Neither open files nor a GPU can be shared with a copy of the process.
    can_fork = all(opened.origin for opened in plan.pathways) and not (torch and torch.cuda.is_initialized())
    with one_thread():
        yield from (map_forked if can_fork and len(plan.cells) <= _FEW_CELLS else map_threads)(work, tasks)


def batch_size(plan: StudyPlan, in_full: bool, pathways: int = 1) -> int:
    """As many members as keep a batch's fields, and the work on them, within a fixed size."""
    diagnostics, cells = plan.diagnostics(in_full), len(plan.cells)
    steps = [1 if diagnostic.season != EVERY_STEP else 12 for diagnostic in diagnostics]
    variables = len({diagnostic.variable for diagnostic in diagnostics})
    # Files are read month by month for all but plain means, and an index needs copies of its fields.
    working = 3 * max(steps) if all(opened.origin for opened in plan.pathways) else 24
    fitting = _VALUES_IN_A_BATCH // (
        (pathways * sum(steps) + working) * span_length(plan.study.years) * cells
    )
    in_cache = max(_VALUES_IN_A_YEAR // (12 * variables * cells), _FEWEST_FOR_CACHE)
    return max(1, min(fitting, in_cache, MOST_IN_A_BATCH))


def _done(tally: Tally, part: Part) -> int:
    return sum(batch.sizes.get("member", 0) for batch in tally.get(part, ()))


def _batches_left(plan: StudyPlan, tally: Tally) -> Iterator[Batch]:
    groups: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for position, opened in enumerate(plan.pathways):
        for number, source in enumerate(opened.sources):
            key = (id(opened.origin), *source.model_sizes) if opened.origin else position
            groups[key].append((position, number))
    are_means = all(goal.watched.is_time_mean for goal in plan.study.goal)
    replicates = REPLICATES if are_means else min(REPLICATES, REPLICATES_OF_MONTHS)
    for group in groups.values():
        opened = plan.pathways[group[0][0]]
        source, in_full = opened.sources[group[0][1]], opened.members_in_full
        full, region, goal = np.split(source.members, [in_full, max(in_full, pathways.MEMBERS_BY_REGION)])
        stages = [(["full"], full), (["region"], region), (["goal"], goal)]
        if source.has_errors and len(full) >= replicates:
            stages.insert(0, (["errors", "full"], full[:replicates]))
        elif source.has_errors:
            stages.append((["errors"], np.resize(full, replicates)))
        planned = Counter(
            {kind: _done(tally, Part(*group[0], kind)) for kinds, _ in stages for kind in kinds}
        )
        for kinds, members in stages:
            parts = [Part(position, number, kind) for position, number in group for kind in kinds]
            if len(left := np.arange(planned[kinds[0]], len(members))):
                planned.update(dict.fromkeys(kinds, len(left)))
                count = math.ceil(len(left) / batch_size(plan, kinds[0] in _IN_FULL, len(parts)))
                yield from (Batch(parts, members[rows], rows) for rows in np.array_split(left, count))


def _summarise(plan: StudyPlan, batch: Batch) -> list[tuple[xr.Dataset, xr.Dataset]]:
    """For each part: what is kept of each member, and the weighted sums of the maps that are pooled."""
    variants = [
        Variant(plan.pathways[position], number, batch.replicates if kind == "errors" else None)
        for position, number, kind in batch.parts
    ]
    found = summarise_members(plan, variants, batch.members, batch.parts[0].kind in _IN_FULL)
    return [
        _kept(rows, plan.pathways[part.pathway], part.source, part.kind)
        for rows, part in zip(found, batch.parts, strict=True)
    ]


def _kept(rows: xr.Dataset, opened: OpenPathway, number: int, kind: str) -> tuple[xr.Dataset, xr.Dataset]:
    source, sums = opened.sources[number], {}
    if kind == "goal":
        return rows.drop_dims("place"), xr.Dataset()
    models = source.labels(rows["member"].values)["model"]
    weights = np.array([opened.model_weights[name] / source.model_sizes[name] for name in models], np.float32)
    for name in (name for name in POOLED if name in rows):
        maps = rows.variables[name]
        present = np.isfinite(maps.values)
        totals = [np.tensordot(weights, terms, 1) for terms in (np.where(present, maps.values, 0), present)]
        sums[name] = ("total_or_weight", *maps.dims[1:]), np.array(totals, float)
    return rows.drop_vars(list(sums)), xr.Dataset(sums)


def _concatenated(batches: list[xr.Dataset], name: Any) -> xr.Variable:
    parts = [batch.variables[name].to_base_variable() for batch in batches if name in batch.variables]
    return xr.Variable.concat(parts, "member") if len(parts) > 1 else parts[0]


def _shifts(tally: Tally, position: int, number: int) -> dict[str, np.ndarray]:
    """(replicate, ...): what each draw of the error did to the member that carried it."""
    plain, moved = (tally.get(Part(position, number, kind), []) for kind in ("full", "errors"))
    shifts = {}
    for name in (name for name in WITH_ERRORS if moved and name in moved[0]):
        without, with_error = _concatenated(plain, name).values, _concatenated(moved, name).values
        shifts[name] = np.nan_to_num(with_error - without[np.arange(len(with_error)) % len(without)])
    return shifts


def outcome_of(plan: StudyPlan, position: int, tally: Tally) -> Outcome:
    opened, coords = plan.pathways[position], _coordinates(plan)

    def labelled(values: xr.Variable, extra: dict[str, Any]) -> xr.DataArray:
        return xr.DataArray(values, {dim: coords[dim] for dim in values.dims if dim in coords} | extra)

    batches, by_model = [], []
    for number, source in enumerate(opened.sources):
        for kind in ("full", "region", "goal"):
            for batch in tally.get(Part(position, number, kind), ()):
                labels = source.labels(batch["member"].values)
                batches.append(batch.assign({name: ("member", values) for name, values in labels.items()}))
        by_model += [_shifts(tally, position, number)] * len(source.model_sizes)
    values, errors = {}, {}
    for name in map(str, batches[0].drop_vars(["model", "world"]).data_vars):
        holding = [batch for batch in batches if name in batch.variables]
        coordinates = {label: _concatenated(holding, label) for label in ("member", "model", "world")}
        values[name] = labelled(_concatenated(holding, name), coordinates)
        if name in by_model[0]:
            shifts = np.array([draws[name] for draws in by_model])
            errors[name] = labelled(xr.Variable(("model", "replicate", *values[name].dims[1:]), shifts), {})
    (sums,) = tally.get(Part(position, 0, "pooled"), [xr.Dataset()])
    means = {
        str(name): labelled(total / weight.where(weight > 0), {})
        for name, (total, weight) in sums.variables.items()
    }
    is_observed = opened.has_observed_anchor and plan.study.base_warming is None
    count = errors["margin"].sizes["replicate"] if errors else REPLICATES
    offsets = _offsets(plan, values, len(opened.model_weights), count) if is_observed else {}
    return Outcome(opened, values, errors, means, offsets)


def _offsets(
    plan: StudyPlan, values: dict[str, xr.DataArray], models: int, count: int
) -> dict[str, xr.DataArray]:
    """All that counts from 1850–1900 moves with the observed warming, in every member and pathway alike."""
    deviates = special.ndtri((evenly(np.arange(count)).argsort().argsort() + 0.5) / count)
    error = xr.DataArray(np.tile(OBSERVED_ERROR_K * deviates, (models, 1)), dims=("model", "replicate"))
    goals, labels = plan.study.goal, {"goal": values["margin"]["goal"].values}
    counted = xr.DataArray([goal.threshold == "above_preindustrial" for goal in goals], labels)
    moves = {"warming": xr.DataArray(1), "series": counted}
    if counted.any():
        moves["margin"] = counted * [max(goal.limits) for goal in goals]
        moves["effect"] = counted * [goal.statistic not in COUNTS for goal in goals]
    return {
        name: error
        * (move * xr.ones_like(values[name].isel(member=0, drop=True))).transpose(*values[name].dims[1:])
        for name, move in moves.items()
    }


def _coordinates(plan: StudyPlan) -> dict[Any, Any]:
    """A `place` or a `goal_cell` is labelled with its goal, so that selecting a goal gives all of them."""
    study = plan.study
    names = np.array([goal.name for goal in study.goal], object)
    mapped = [goal.threshold != "above_preindustrial" for goal in study.goal]
    return {
        "goal": names,
        "place": names.repeat([len(regions.places) - 1 for regions in plan.regions]),
        "goal_cell": names.repeat(np.multiply(mapped, [len(regions.cells) for regions in plan.regions])),
        "year": np.arange(study.years[0], study.years[1] + 1),
        "column": np.array(plan.columns, str),
        "metric": list(METRICS),
        "field": list(map(str, plan.mapped)),
    }
