"""Tally every pathway in batches, here or on a cluster, and keep what is done in case of a kill."""

import math
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from climsignal.assessment.plan import Plan
from climsignal.assessment.study.values import span_length
from climsignal.assessment.tally import KEPT_MEMBERS, MEMBER_GROUPS, Tally, tally_members, tally_replicates
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.limits import require_memory
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

REPLICATE_COUNT = 20
SECONDS_BETWEEN_SAVES = 5.0
# Three numbers while members are drawn, but a row of a table when they are written out.
_BYTES_A_VERDICT = 100


class Tallies(NamedTuple):
    """One of each for every pathway. `replicates` are empty where nothing was fitted."""

    members: list[Tally]
    replicates: list[Tally]


class Batch(NamedTuple):
    kind: str
    """A field of `Tallies`."""
    position: int
    numbers: range


@dataclass(frozen=True)
class Progress:
    """Tallies on disk. `fingerprint` covers the study and all that it reads."""

    folder: Path
    fingerprint: str

    @property
    def path(self) -> Path:
        return self.folder / "tallies.npz"

    def write(self, tallies: Tallies) -> None:
        arrays = {"fingerprint": np.array(self.fingerprint)}
        for key, tally in _keyed(tallies):
            arrays[f"{key}.members"] = np.array(tally.members)
            for part in ("rows", "sums"):
                arrays |= {f"{key}.{part}.{name}": values for name, values in getattr(tally, part).items()}
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "tallies.draft.npz"
        np.savez(draft, allow_pickle=False, **arrays)
        draft.replace(self.path)

    def read_into(self, tallies: Tallies) -> None:
        if not self.path.exists():
            return
        try:
            with np.load(self.path) as stored:
                arrays = dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            arrays = {}
        if arrays.get("fingerprint") != self.fingerprint:
            notify(
                f"The work kept in {self.folder} is damaged or of another study, so this one starts afresh."
            )
            return
        for key, tally in _keyed(tallies):
            tally.members = int(arrays[f"{key}.members"])
            for part in ("rows", "sums"):
                opening = f"{key}.{part}."
                found = {
                    name.removeprefix(opening): a for name, a in arrays.items() if name.startswith(opening)
                }
                setattr(tally, part, found)
        notify(f"Resumed after {sum(tally.members for tally in tallies.members):,} members.")


def check_size(plan: Plan) -> None:
    study, members = plan.study, max(course.source.size for course in plan.courses)
    years, dated = span_length(study.years), len(plan.dater.features) if plan.dater else 0
    maps = len(plan.cells) * ((REPLICATE_COUNT + 2 * MEMBER_GROUPS) * len(plan.mapped) + 2 * years * dated)
    series = 2 * min(members, KEPT_MEMBERS) * len(plan.tracks) * years
    needed = len(plan.courses) * (8 * (maps + series) + _BYTES_A_VERDICT * members * len(study.goal))
    require_memory(needed, "This study", "Ask for fewer members, goals or pathways.")


def draw_all(plan: Plan, scheduler: str | None, progress: Progress | None) -> Tallies:
    tallies = Tallies([Tally() for _ in plan.courses], [Tally() for _ in plan.courses])
    if progress:
        progress.read_into(tallies)
    batches, saved_at = list(_batches_left(plan, tallies)), time.monotonic()
    results = track(map_tasks(_tally, plan, batches, scheduler), "Drawing members", len(batches))
    for batch, tally in zip(batches, results, strict=True):
        getattr(tallies, batch.kind)[batch.position].add(tally)
        if progress and (batch is batches[-1] or time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES):
            progress.write(tallies)
            saved_at = time.monotonic()
    return tallies


def _batches_left(plan: Plan, tallies: Tallies) -> Iterator[Batch]:
    for kind in ("replicates", "members"):
        for position, course in enumerate(plan.courses):
            fitted = course.emulator is not None
            total = course.source.size if kind == "members" else REPLICATE_COUNT * fitted
            done = getattr(tallies, kind)[position].members
            count = math.ceil((total - done) / course.source.batch_size)
            edges = np.linspace(done, total, count + 1).round().astype(int).tolist()
            yield from (Batch(kind, position, range(*pair)) for pair in pairwise(edges))


def _tally(plan: Plan, batch: Batch) -> Tally:
    work = tally_members if batch.kind == "members" else tally_replicates
    return work(plan, batch.position, list(batch.numbers))


def _keyed(tallies: Tallies) -> Iterator[tuple[str, Tally]]:
    for kind, group in tallies._asdict().items():
        yield from ((f"{kind}{position}", tally) for position, tally in enumerate(group))
