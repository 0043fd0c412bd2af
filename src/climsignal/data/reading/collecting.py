"""Read many files' metadata into pieces that share their grids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from climsignal.data.reading.arrays import read_arrays
from climsignal.data.reading.naming import STATIC
from climsignal.data.reading.paths import TABLE_ENDINGS
from climsignal.data.reading.pieces import Piece, Source
from climsignal.data.reading.tabular import read_tabular
from climsignal.data.variables import SUMS, canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import matching_cells

_VARIABLES_NAMED = 40


@dataclass(frozen=True)
class Collection:
    """Pieces with dates, pieces without (climatologies and mean maps), and relief and land fraction."""

    dated: list[Piece]
    undated: list[Piece]
    static: list[Piece]


def wanted_names(variables: str | Sequence[str] | None) -> list[str] | None:
    names = [variables] if isinstance(variables, str) else variables or ()
    return list(dict.fromkeys(map(canonical_name, names))) or None


def collect(files: Sequence[Path], wanted: Sequence[str] | None) -> Collection:
    """`wanted` is None for every variable. Static fields always come along, so it may be empty."""
    pieces: list[Piece] = []
    present: dict[str, None] = {}
    unreadable: dict[str, str] = {}
    for path in track(files, "Reading files"):
        contents = (read_tabular if path.suffix.lower() in TABLE_ENDINGS else read_arrays)(path, wanted)
        pieces += contents.pieces
        present |= dict.fromkeys(contents.present)
        unreadable |= {canonical_name(name).lower(): why for name, why in contents.unreadable.items()}
        if not contents.present and wanted is None:
            reasons = [f"{name} cannot be read. {why}" for name, why in contents.unreadable.items()]
            problem = reasons[0] if reasons else f"{path} holds only areas, masks or other bookkeeping."
            if len(files) == 1:
                raise InputError(problem)
            notify(f"{problem} The file is left out.")
    _require(wanted, {piece.variable for piece in pieces}, files, list(present), unreadable)
    pieces = _on_shared_grids(pieces)
    fields = [piece for piece in pieces if piece.variable not in STATIC]
    return Collection(
        [piece for piece in fields if piece.timing.frequency != "undated"],
        [piece for piece in fields if piece.timing.frequency == "undated"],
        [piece for piece in pieces if piece.variable in STATIC],
    )


def named_files(files: Sequence[Path]) -> str:
    return str(files[0]) if len(files) == 1 else f"{files[0]} and the other {len(files) - 1:,} of the files"


def _require(
    wanted: Sequence[str] | None,
    found: set[str],
    files: Sequence[Path],
    present: list[str],
    unreadable: dict[str, str],
) -> None:
    listing = ", ".join(present[:_VARIABLES_NAMED]) or "none"
    listing += f" and {len(present) - _VARIABLES_NAMED} more" if len(present) > _VARIABLES_NAMED else ""
    for name in wanted or ():
        if name in found or (name in SUMS and found >= set(SUMS[name])):
            continue
        if name.lower() in unreadable:
            raise InputError(f"{name} cannot be read. {unreadable[name.lower()]}")
        remedy = "Choose one of those."
        if found & set(SUMS.get(name, ())):
            remedy = f"{name} is {' + '.join(SUMS[name])}: give the files of both."
        raise InputError(f"There is no variable {name} in {named_files(files)}. Present: {listing}. {remedy}")
    if not found and wanted is not None:
        raise InputError(
            f"There is no relief (orog, PHIS) or land fraction (sftlf, LANDFRAC) in {named_files(files)}. "
            f"Present: {listing}. Give a file that has one or both."
        )
    if not found:
        raise InputError(f"There is no climate variable in {named_files(files)}. Check the paths.")


def _on_shared_grids(pieces: list[Piece]) -> list[Piece]:
    """Grids that differ only by rounding, order or longitude range become the first of them."""
    grids: list[Cells] = []
    matched: dict[Cells, tuple[Cells, np.ndarray | None]] = {}
    shared = []
    for piece in pieces:
        if piece.cells not in matched:
            matched[piece.cells] = _match(piece.cells, grids)
        cells, order = matched[piece.cells]
        shared.append(
            replace(piece, cells=cells, read=piece.read if order is None else Source(piece.read, order))
        )
    return shared


def _match(cells: Cells, grids: list[Cells]) -> tuple[Cells, np.ndarray | None]:
    for grid in grids:
        if sorted(grid.shape) == sorted(cells.shape) and (order := matching_cells(cells, grid)) is not None:
            return grid, None if np.array_equal(order, np.arange(len(order))) else order
    grids.append(cells)
    return cells, None
