"""Sort pieces into runs, and join each variable's records into months or years."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from climsignal.data.assumptions import assumed, how_to_assume
from climsignal.data.reading.records import (
    FilePiece,
    RunSeries,
    Segment,
    batches,
    filled_records,
    span_labels,
)
from climsignal.data.reading.runs import RunId, in_folder
from climsignal.data.reading.timing import step_label
from climsignal.data.variables import SUMS
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# A month may lack one day of its daily or hourly records, as where a leap day was dropped.
_LEAST_SHARE_OF_MONTH = 0.96
_TOUCHING = 2e-4
# Files that were packed into 16 bits, each on its own scale, differ by up to this share of their range.
_PACKING = 1e-4

Held = dict[str, list[FilePiece]]
Runs = dict[RunId, dict[str, RunSeries]]
_VERSION = re.compile(r"(?<![a-zA-Z0-9])[vd]((?:19|20)\d{6}(?![a-zA-Z0-9])|(?<=/v)\d\d?(?=/))")


def join(pieces: Sequence[FilePiece], wanted: Collection[str] | None) -> Runs:
    """Each run's variables, after those of the runs that it continues.

    A historical run that any scenario continues is no run of its own.
    """
    runs: dict[RunId, Held] = defaultdict(lambda: defaultdict(list))
    for piece in _newest_versions(_named_by_path(_named_by_folder(_qualified(pieces)))):
        runs[piece.run][piece.variable].append(piece)
    parents = {run: parent for run in runs if (parent := _parent(run, runs)) is not None}
    histories = {parent for parent in parents.values() if parent.scenario in ("historical", "esm-hist")}

    def whole(run: RunId, descendants: tuple[RunId, ...] = ()) -> Held:
        held, parent = runs[run], parents.get(run)
        if parent is None or parent in descendants:
            return held
        past = whole(parent, (*descendants, run))
        return {
            name: _spliced(past.get(name, []), held.get(name, []), parent not in histories)
            for name in dict.fromkeys([*held, *(past if parent in histories else ())])
        }

    return {
        run: _with_sums(
            run, {name: _series(run, name, held) for name, held in whole(run).items()}, wanted or ()
        )
        for run in runs
        if run not in histories
    }


def _parent(run: RunId, runs: Mapping[RunId, Held]) -> RunId | None:
    """The same member comes before the one that the file names, for many files name the first by mistake."""
    stated = next((piece.parent for held in runs[run].values() for piece in held if piece.parent), None)
    branches = (
        [run._replace(scenario=stated.scenario), run._replace(scenario=stated.scenario, member=stated.member)]
        if stated
        else []
    )
    return next((parent for parent in (*branches, run.history) if parent in runs), None)


def _spliced(past: list[FilePiece], future: list[FilePiece], branches: bool) -> list[FilePiece]:
    """A file with a scenario dimension pads each scenario with empty years, which must hide nothing."""
    shared = {(piece.path, piece.name_hint) for piece in past}
    shared &= {(piece.path, piece.name_hint) for piece in future}
    past, future = (
        [
            _without_empty_records(piece) if (piece.path, piece.name_hint) in shared else piece
            for piece in part
        ]
        for part in (past, future)
    )
    if branches:  # The parent scenario goes its own way from there.
        start = min(piece.span[0] for piece in future)
        past = [piece.only(piece.timing.start < start) for piece in past if piece.span[0] < start]
        if past:
            branch, parent = future[0].run.scenario, past[-1].run.scenario
            notify(f"{branch} branches from another scenario, so the earlier years of {parent} go before it.")
    return past + future


def _without_empty_records(piece: FilePiece) -> FilePiece:
    filled = filled_records(piece.read, len(piece.timing.start), len(piece.cells))
    filled &= np.isfinite(piece.timing.start)
    return piece.only(filled) if filled.any() else piece


@dataclass(frozen=True, eq=False)
class _Claim:
    """The records of a piece that count, in order of time."""

    piece: FilePiece
    rows: np.ndarray

    @property
    def start(self) -> np.ndarray:
        return self.piece.timing.start[self.rows]

    @property
    def end(self) -> np.ndarray:
        return self.piece.timing.end[self.rows]


def _series(run: RunId, name: str, pieces: list[FilePiece]) -> RunSeries:
    pieces = _of_one_frequency(run, name, pieces)
    first = pieces[0]
    for piece in pieces:
        if piece.cells is not first.cells:
            raise InputError(
                f"{first.path} and {piece.path} both hold {name} of {run}, on different grids. "
                "Give one of them, or first run `climsignal prepare --grid DEGREES` on each by itself."
            )
    claims = _without_overlaps(run, name, [_claim(piece) for piece in pieces])
    if first.timing.frequency == "submonthly":
        parts = _averaged_into_months(run, name, claims)
    else:
        length = 12 if first.timing.frequency == "annual" else 1
        parts = [
            Segment(claim.piece.read, claim.rows, (claim.start // length).astype(int)) for claim in claims
        ]
    series = RunSeries((tuple(parts),), tuple(pieces))
    steps = series.steps
    if len(gaps := np.setdiff1d(np.arange(steps[0], steps[-1]), steps, assume_unique=True)):
        notify(f"{name} of {run} has a gap, which is left missing: {span_labels(gaps, series.annual)}.")
    return series


def _of_one_frequency(run: RunId, name: str, pieces: list[FilePiece]) -> list[FilePiece]:
    kinds = {piece.timing.frequency: piece for piece in pieces}
    if len(kinds) == 1:
        return pieces
    best = next(kinds[kind] for kind in ("monthly", "submonthly") if kind in kinds)
    kept = [piece for piece in pieces if piece.timing.frequency == best.timing.frequency]
    first, last = min(piece.span[0] for piece in kept), max(piece.span[1] for piece in kept)
    for piece in pieces:
        if piece.span[0] < first - 1 or piece.span[1] > last + 1:
            raise InputError(
                f"{name} of {run} is {piece.timing.frequency} in {piece.path} and {best.timing.frequency} in "
                f"{best.path}. Give one kind, or make both annual with `climsignal prepare --annual`."
            )
    notify(f"{name} of {run} is given at several frequencies. The {best.timing.frequency} files are read.")
    return kept


def _claim(piece: FilePiece) -> _Claim:
    start = piece.timing.start
    usable = np.flatnonzero(np.isfinite(start))[::-1]
    rows = usable[np.unique(start[usable], return_index=True)[1]]
    if len(rows) < len(usable):
        doubled = np.setdiff1d(usable, rows)
        if len(doubled) > max(12, len(rows) // 2) or (len(rows) == 1 and len(doubled) > 1):
            raise InputError(
                f"{piece.path} holds {_when(piece, start[doubled[:1]])} and other steps more than once. "
                "If it stacks several runs along time, give each a file of its own."
            )
        used = rows[np.searchsorted(start[rows], start[doubled])]
        pairs = zip(doubled[:, None], used[:, None], strict=True)
        differs = np.array([not _same_values(piece, row, piece, twin) for row, twin in pairs])
        if not differs.any():
            notify(f"{piece.path.name} holds {_when(piece, start[doubled])} twice, with the same values.")
        elif (choice := _choice_of_repeats(piece)) == "first":
            usable = usable[::-1]
            rows = usable[np.unique(start[usable], return_index=True)[1]]
        elif choice != "last":
            raise InputError(
                f"{piece.path} holds {_when(piece, start[doubled[differs]])} twice, with different values. "
                f"Say which record is right: {how_to_assume('repeats=last', 'repeats=first')}."
            )
    return _Claim(piece, rows)


def _choice_of_repeats(piece: FilePiece) -> str:
    return assumed(piece.path, key="repeats").get("repeats", "")


def _when(piece: FilePiece, starts: np.ndarray) -> str:
    annual = piece.timing.frequency == "annual"
    return span_labels(np.unique(starts // (12 if annual else 1)).astype(int), annual)


def _without_overlaps(run: RunId, name: str, claims: list[_Claim]) -> list[_Claim]:
    """Where a scenario and its history hold a step, the one that starts later wins. One run's must agree."""
    claims = sorted(claims, key=lambda claim: claim.piece.span)
    kept: list[_Claim] = []
    reaching: list[int] = []
    for claim in claims:
        rest, begins = claim, claim.piece.span[0]
        reaching = [
            index for index in reaching if len(kept[index].rows) and kept[index].end[-1] > begins + _TOUCHING
        ]
        for index in reaching:
            if len(rest.rows):
                kept[index], rest = _settled(run, name, kept[index], rest)
        reaching.append(len(kept))
        kept.append(rest)
    return [claim for claim in kept if len(claim.rows)]


def _settled(run: RunId, name: str, earlier: _Claim, later: _Claim) -> tuple[_Claim, _Claim]:
    middle = (earlier.start + earlier.end) / 2
    rival = (np.searchsorted(later.start, middle, side="right") - 1).clip(min=0)
    lost = (later.start[rival] <= middle) & (middle < later.end[rival])
    if not lost.any():
        return earlier, later
    old, new, when = earlier.piece, later.piece, _when(earlier.piece, middle[lost])
    if old.run != new.run:
        notify(
            f"{old.path.name} and {new.path.name} overlap in {when}. The second starts later, and is used."
        )
    elif _same_values(old, earlier.rows[lost], new, later.rows[rival[lost]]):
        notify(f"{old.path} and {new.path} overlap in {when} with the same values, which count once.")
    elif _choice_of_repeats(new) == "first":
        return earlier, _Claim(new, np.delete(later.rows, rival[lost]))
    elif _is_seam(earlier, later, lost):
        notify(f"{old.path.name} ends with {when}, and {new.path.name} restarts from it. The second is used.")
    elif _choice_of_repeats(new) != "last":
        raise InputError(
            f"{old.path} and {new.path} both claim to be {name} of {run} for {when}, but their values "
            f"differ. Leave one out; choose with {how_to_assume('repeats=last', 'repeats=first')} (a restart "
            f"is the last); or, if they are two runs, name one: --assume 'member=NAME in {new.path.name}'."
        )
    return _Claim(old, earlier.rows[~lost]), later


def _is_seam(earlier: _Claim, later: _Claim, lost: np.ndarray) -> bool:
    """Whether two files share one month at their join, which differs no more than from year to year.

    HadGEM2-ES's scenarios were extended so, from December 2099.
    """
    months = earlier.rows[np.isin(earlier.start, earlier.start[-1] - 12 * np.arange(4))]
    if earlier.piece.timing.frequency != "monthly" or lost[:-1].any() or len(months) < 3:
        return False
    maps = np.vstack([earlier.piece.read(months), later.piece.read(later.rows[:1])])
    changes = np.square(np.nan_to_num(np.diff(maps, axis=0))).mean(1)
    return bool(later.start[0] == earlier.start[-1] and 0 < changes[-1] <= 4 * changes[:-1].max())


def _same_values(piece: FilePiece, rows: np.ndarray, other: FilePiece, other_rows: np.ndarray) -> bool:
    for some in batches(len(rows), len(piece.cells)):
        values, others = piece.read(rows[some]), other.read(other_rows[some])
        spread = np.nan_to_num(np.fmax.reduce(values, axis=None) - np.fmin.reduce(values, axis=None))
        if not np.allclose(values, others, rtol=1e-6, atol=_PACKING * spread, equal_nan=True):
            return False
    return True


def _averaged_into_months(run: RunId, name: str, claims: list[_Claim]) -> list[Segment]:
    """Each record counts in a month by the time that it spends there. Part months are left out."""
    parts = []
    for claim in claims:
        month = np.floor(claim.start)
        within = np.minimum(claim.end, month + 1) - claim.start
        shares = np.column_stack([within, claim.end - claim.start - within]).ravel()
        months = np.column_stack([month, month + 1]).ravel().astype(int)
        counted = shares > 1e-5
        parts.append(
            Segment(claim.piece.read, claim.rows.repeat(2)[counted], months[counted], shares[counted])
        )
    months, position = np.unique(np.concatenate([part.steps for part in parts]), return_inverse=True)
    covered = np.bincount(
        position, np.concatenate([part.shares for part in parts if part.shares is not None])
    )
    whole = covered >= _LEAST_SHARE_OF_MONTH
    if not whole.any():
        raise InputError(
            f"{claims[0].piece.path} covers no whole month, and at most {covered.max():.0%} of one "
            f"({step_label(months[covered.argmax()], False)}). Give daily or hourly data for whole months."
        )
    notify("Daily or hourly records are averaged into months.")
    if len(partial := months[~whole & (covered > 0.01)]):
        notify(f"{name} of {run} covers only part of {span_labels(partial, False)}, which is left out.")
    if len(short := months[whole & (covered < 0.99)]):
        notify(
            f"{name} of {run} lacks up to a day of {span_labels(short, False)}. The other days are averaged."
        )
    scaled = (
        part.scaled(np.where(whole, 1 / covered, 0)[np.searchsorted(months, part.steps)]) for part in parts
    )
    return [part for part in scaled if len(part.rows)]


def _with_sums(run: RunId, series: dict[str, RunSeries], wanted: Collection[str]) -> dict[str, RunSeries]:
    """`pr` from PRECC + PRECL, where the run has both and no total."""
    for total, names in SUMS.items():
        terms = {name: series[name] for name in names if name in series}
        if len(terms) == len(names) and (total in wanted or not wanted):
            added = _sum(run, total, terms)
            given = series.setdefault(total, added)
            if len(unused := np.setdiff1d(added.steps, given.steps)):
                when = span_labels(unused, added.annual)
                notify(f"{run} has {total} itself, so its parts, which also cover {when}, are not added.")
        if total in series or wanted:
            series = {name: item for name, item in series.items() if name not in names or name in wanted}
    return series


def _sum(run: RunId, total: str, terms: dict[str, RunSeries]) -> RunSeries:
    added = RunSeries.sum_of(list(terms.values()))
    alike = all(term.cells is added.cells and term.annual == added.annual for term in terms.values())
    if not alike or not len(added.steps):
        paths = " and ".join(str(term.pieces[0].path) for term in terms.values())
        raise InputError(f"{paths} differ in grid or dates, and cannot be added to give {total}. Match them.")
    if len(lone := np.setdiff1d(np.concatenate([term.steps for term in terms.values()]), added.steps)):
        when = span_labels(lone, added.annual)
        notify(f"{run} has only one of {' and '.join(terms)} for {when}, so {total} is missing there.")
    return added


def _newest_versions(pieces: Sequence[FilePiece]) -> list[FilePiece]:
    """ESGF publishes a corrected dataset whole, under a folder such as v20200101, and may slice it anew."""
    version = cache(_version)
    datasets = defaultdict(list)
    for piece in pieces:
        datasets[piece.run, piece.variable, piece.timing.frequency].append(piece)
    superseded: set[FilePiece] = set()
    for (run, name, _), held in datasets.items():
        versions = {version(piece.path) for piece in held}
        if len(versions) > 1 and 0 not in versions:
            superseded.update(piece for piece in held if version(piece.path) != max(versions))
            older = ", ".join(f"v{number}" for number in sorted(versions)[:-1])
            notify(f"{name} of {run} is read from its newest version, v{max(versions)}, not from {older}.")
    return [piece for piece in pieces if piece not in superseded]


def _version(path: Path) -> int:
    """The date in the path, or the number of a folder such as v2; else 0."""
    return int(["0", *_VERSION.findall(path.resolve().as_posix())][-1])


def _qualified(pieces: Sequence[FilePiece]) -> list[FilePiece]:
    """Where files of one model and variable differ in their qualifier, it joins the model's name."""
    seen = defaultdict(set)
    for piece in pieces:
        seen[piece.run.model, piece.variable].add(piece.qualifier)
    split = {model for (model, _), qualifiers in seen.items() if len(qualifiers - {""}) > 1}
    return [
        replace(piece, run=piece.run._replace(model=f"{piece.qualifier}_{piece.run.model}"))
        if piece.qualifier and piece.run.model in split
        else piece
        for piece in pieces
    ]


def _named_by_folder(pieces: Sequence[FilePiece]) -> Sequence[FilePiece]:
    """Files that name no model are different runs if they are in different folders."""
    unnamed = {piece: piece.folder.resolve() for piece in pieces if piece.folder and not piece.run.model}
    if len(set(unnamed.values())) < 2:
        return pieces
    top, variables = os.path.commonpath(list(unnamed.values())), {piece.variable for piece in pieces}
    runs = {
        piece: in_folder(piece.run, folder.relative_to(top).as_posix().strip("."), variables)
        for piece, folder in unnamed.items()
    }
    if named := sorted({str(run) for piece, run in runs.items() if run != piece.run}):
        notify(
            f"Some files name no climate model, so their folders name their runs, as in {named[0]}. "
            f"To read them without regard to folders, name the model: {how_to_assume('model=NAME')}."
        )
    return [replace(piece, run=runs[piece]) if piece in runs else piece for piece in pieces]


def _named_by_path(pieces: Sequence[FilePiece]) -> list[FilePiece]:
    """Files that do not say which run they are, and cover the same years, are runs named by their paths."""
    vague: dict[RunId, list[FilePiece]] = defaultdict(list)
    for piece in pieces:
        if not all(piece.run):
            vague[piece.run].append(piece)
    renamed: dict[FilePiece, RunId] = {}
    for run, group in vague.items():
        names, folders = (
            [piece.name_hint for piece in group],
            [piece.path.resolve().parent.name for piece in group],
        )
        places = ["_".join(filter(None, pair)) for pair in zip(folders, names, strict=True)]
        example = group[0].path.name
        if _compete(group, places):
            notify(f"Files such as {example} do not say which run they are, so their paths name the runs.")
            hints = next((hints for hints in (names, folders) if _separate(group, places, hints)), places)
            blank = next(key for key in ("scenario", "member", "model") if not getattr(run, key))
            renamed |= {
                piece: run._replace(**{blank: hint}) for piece, hint in zip(group, hints, strict=True)
            }
        elif len({(piece.variable, piece.name_hint) for piece in group}) > len(
            {piece.variable for piece in group}
        ):
            notify(f"{example} and the files that follow it in time are joined as one run.")
    return [replace(piece, run=renamed[piece]) if piece in renamed else piece for piece in pieces]


def _separate(pieces: Sequence[FilePiece], places: Sequence[str], hints: Sequence[str]) -> bool:
    """Whether no files that share a hint compete."""
    groups = defaultdict(list)
    for piece, place, hint in zip(pieces, places, hints, strict=True):
        groups[hint].append((piece, place))
    return not any(_compete(*zip(*group, strict=True)) for group in groups.values())


def _compete(pieces: Sequence[FilePiece], hints: Sequence[str]) -> bool:
    """Whether differently named files share more of a variable than the seam between two slices."""
    spans = sorted((piece.variable, *piece.span, hint) for piece, hint in zip(pieces, hints, strict=True))
    reach: dict[str, tuple[float, str]] = {}
    for variable, start, end, hint in spans:
        furthest, holder = reach.get(variable, (start, hint))
        if holder != hint and min(end, furthest) - start > min(12, (end - start) / 2):
            return True
        reach[variable] = max((furthest, holder), (end, hint))
    return False
