"""Draw every pathway in batches, here or on a cluster, and keep what is done in case of a kill."""

import json
import math
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator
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
from climsignal.assessment.members import POOLED, summarise_errors, summarise_members
from climsignal.assessment.pathways import OpenPathway
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.sources import evenly
from climsignal.assessment.study.goal import COUNTS
from climsignal.assessment.study.intervention import METRICS
from climsignal.assessment.study.values import span_length
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_memory
from climsignal.runtime.threads import map_threads

REPLICATES = 200
"""Draws of each emulator's error. They give its size to within 5 %."""
REPLICATES_OF_MONTHS = 60
"""The same where monthly fields must be judged again for each, to within 9 %."""
SECONDS_BETWEEN_SAVES = 5.0
MOST_IN_A_BATCH = 200
_VALUES_IN_A_BATCH = 8_000_000
# Four numbers while members are drawn, but a row of a table when they are written out.
_BYTES_A_VERDICT = 100


OBSERVED_ERROR_K = 0.1
"""One standard deviation of observed warming since 1850–1900: AR6 gives 0.67 to 0.98 K at 90 %."""
_BY_GOAL = ("place", "goal_cell")


class Part(NamedTuple):
    """Members of one source of which the same things are kept."""

    pathway: int
    source: int
    kind: str
    """`errors`, or members in `full`, by `region`, or by `goal` alone. `pooled` is for sums of maps."""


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
        results = map_threads(partial(_summarise, plan), batches)
    due = time.monotonic() + SECONDS_BETWEEN_SAVES
    for batch, (rows, sums) in zip(batches, track(results, "Drawing members", len(batches)), strict=True):
        tally.setdefault(batch[0], []).append(rows)
        if sums:
            pooled = Part(batch[0].pathway, 0, "pooled")
            tally[pooled] = [tally[pooled][0] + sums if pooled in tally else sums]
        if saved and (batch is batches[-1] or time.monotonic() >= due):
            now = time.monotonic()
            saved.write(tally)
            # Saving large maps must stay a small part of the work.
            due = now + SECONDS_BETWEEN_SAVES * max(1, 4 * (time.monotonic() - now))
    return [_outcome(plan, position, tally) for position in range(len(plan.pathways))]


def batch_size(plan: StudyPlan, in_full: bool) -> int:
    """As many members as keep a batch's fields, and the work on them, within a fixed size."""
    steps = sum(8 if diagnostic.season == EVERY_STEP else 1 for diagnostic in plan.diagnostics(in_full))
    values = steps * span_length(plan.study.years) * len(plan.cells)
    return int(np.clip(_VALUES_IN_A_BATCH // values, 1, MOST_IN_A_BATCH))


def _done(tally: Tally, part: Part) -> int:
    return sum(batch.sizes.get("member", 0) for batch in tally.get(part, ()))


def _batches_left(plan: StudyPlan, tally: Tally) -> Iterator[tuple[Part, np.ndarray]]:
    is_monthly = any(diagnostic.season == EVERY_STEP for diagnostic in plan.diagnostics(False))
    replicates = np.arange(min(REPLICATES, REPLICATES_OF_MONTHS) if is_monthly else REPLICATES)
    for position, opened in enumerate(plan.pathways):
        ends = [opened.members_in_full, max(opened.members_in_full, pathways.MEMBERS_BY_REGION)]
        for number, source in enumerate(opened.sources):
            parts = dict(zip(("full", "region", "goal"), np.split(source.members, ends), strict=True))
            for kind, numbers in (parts | ({"errors": replicates} if source.has_errors else {})).items():
                part = Part(position, number, kind)
                if len(left := numbers[_done(tally, part) :]):
                    count = math.ceil(len(left) / batch_size(plan, kind in ("full", "errors")))
                    yield from ((part, some) for some in np.array_split(left, count))


def _summarise(plan: StudyPlan, batch: tuple[Part, np.ndarray]) -> tuple[xr.Dataset, xr.Dataset]:
    """What is kept of each member, and the weighted sums of the maps that are pooled."""
    (position, number, kind), members = batch
    opened, sums = plan.pathways[position], {}
    if kind == "errors":
        return summarise_errors(plan, opened, number, members), xr.Dataset()
    rows, source = summarise_members(plan, opened, number, members, kind == "full"), opened.sources[number]
    if kind == "goal":
        return rows.drop_dims("place"), xr.Dataset()
    models = source.labels(members)["model"]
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


def _outcome(plan: StudyPlan, position: int, tally: Tally) -> Outcome:
    opened, coords = plan.pathways[position], _coordinates(plan)

    def labelled(values: xr.Variable, extra: dict[str, Any]) -> xr.DataArray:
        return xr.DataArray(values, {dim: coords[dim] for dim in values.dims if dim in coords} | extra)

    batches, by_model = [], []
    for number, source in enumerate(opened.sources):
        for kind in ("full", "region", "goal"):
            for batch in tally.get(Part(position, number, kind), ()):
                labels = source.labels(batch["member"].values)
                batches.append(batch.assign({name: ("member", values) for name, values in labels.items()}))
        by_model += [tally.get(Part(position, number, "errors"), [])] * len(source.model_sizes)
    values, errors = {}, {}
    for name in map(str, batches[0].drop_vars(["model", "world"]).data_vars):
        holding = [batch for batch in batches if name in batch.variables]
        coordinates = {label: _concatenated(holding, label) for label in ("member", "model", "world")}
        values[name] = labelled(_concatenated(holding, name), coordinates)
        if all(draws and name in draws[0] for draws in by_model):
            shifts = np.nan_to_num([_concatenated(draws, name).values for draws in by_model])
            errors[name] = labelled(xr.Variable(("model", "replicate", *values[name].dims[1:]), shifts), {})
    (sums,) = tally[Part(position, 0, "pooled")]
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
