"""Keep apart files that claim one run but are not, and leave out superseded versions of a dataset."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from climsignal.data.assumptions import how_to_assume
from climsignal.data.families import is_model_name
from climsignal.data.reading.identity import RunId, leading_name
from climsignal.data.reading.pieces import FilePiece
from climsignal.runtime.notices import notify

_VERSION = re.compile(r"(?<![a-zA-Z0-9])[vd]((?:19|20)\d{6}(?![a-zA-Z0-9])|(?<=/v)\d\d?(?=/))")


def told_apart(pieces: Sequence[FilePiece]) -> list[FilePiece]:
    return _named_by_path(_models_by_folder(_qualified(pieces)))


def newest_versions(pieces: Sequence[FilePiece]) -> list[FilePiece]:
    """ESGF publishes a corrected dataset whole, under a folder such as v20200101, and may slice it anew."""
    version = cache(_version)
    datasets = defaultdict(list)
    for piece in pieces:
        datasets[piece.run, piece.variable, piece.timing.frequency].append(piece)
    superseded: set[FilePiece] = set()
    for (run, name, _), own in datasets.items():
        versions = {version(piece.path) for piece in own}
        if len(versions) > 1 and 0 not in versions:
            superseded.update(piece for piece in own if version(piece.path) != max(versions))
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


def _models_by_folder(pieces: Sequence[FilePiece]) -> Sequence[FilePiece]:
    """Files that name no model, in the folders of different ones, must not be joined or taken as members."""
    models = _model_folders({piece.path.parent for piece in pieces if not piece.run.model})
    if not models:
        return pieces
    notify(
        f"Some files name no climate model, so their folders do: {', '.join(sorted(set(models.values())))}. "
        f"If they are of one model, say so: {how_to_assume('model=NAME')}."
    )
    return [
        piece if piece.run.model else replace(piece, run=piece.run._replace(model=models[piece.path.parent]))
        for piece in pieces
    ]


def _model_folders(folders: Collection[Path]) -> dict[Path, str]:
    """From the deepest level with two known models, or with one beside folders that start differently.

    `CESM2-past` and `CESM2-future` start alike, and may be one model.
    """
    paths = [folder.resolve().parts for folder in folders]
    for level in reversed(range(min(map(len, paths), default=0))):
        names = [leading_name(path[level]) for path in paths]
        starts = {re.split(r"[\W_]", name.lower())[0]: is_model_name(name) for name in names}
        are_siblings = len({path[:level] for path in paths}) == 1
        if all(names) and len(starts) > 1 and sum(starts.values()) >= (1 if are_siblings else 2):
            return dict(zip(folders, names, strict=True))
    return {}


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
