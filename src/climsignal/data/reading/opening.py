"""Open users' files or xarray objects as an ensemble, or as static fields."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.assumptions import assuming
from climsignal.data.facts import UNDECLARED, Facts
from climsignal.data.reading.arrays import read_arrays
from climsignal.data.reading.assembly import READ_PREFIX, Step, are_spoilt, assemble, static_fields
from climsignal.data.reading.base_periods import checked_base
from climsignal.data.reading.joining import Runs, join
from climsignal.data.reading.naming import (
    STATIC,
    Choice,
    Wanted,
    anomaly_base,
    choose,
    is_potential_evaporation,
    meanings,
    only_name,
    wanted_names,
)
from climsignal.data.reading.paths import TABLE_ENDINGS, expand_paths
from climsignal.data.reading.records import Contents, FilePiece, RecordSource
from climsignal.data.reading.runs import RunId
from climsignal.data.reading.space import find_spaces
from climsignal.data.reading.stores import (
    Objects,
    StoredRecords,
    as_dataset,
    is_prepared,
    memory_stores,
    open_stores,
)
from climsignal.data.reading.tabular import read_tabular
from climsignal.data.reading.timing import Timing
from climsignal.data.reading.values import StoredField, convert
from climsignal.data.table_files import read_table
from climsignal.data.variables import SUMS, VARIABLES, canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import matching_cells, regrid

_Input: TypeAlias = str | os.PathLike[str] | Objects | pd.DataFrame
RunsLike: TypeAlias = _Input | Iterable[_Input]
"""Files, folders, patterns, xarray objects, dictionaries of them or tables; alone or in a list."""

_IN_MEMORY = (xr.Dataset, xr.DataArray, xr.DataTree, Mapping, pd.DataFrame)
_ENSEMBLE = Path("The ensemble")
_VARIABLES_NAMED = 40
_CHECKS_REMEMBERED = 256
_checked: dict[Hashable, dict[str, str] | None] = {}


@dataclass(frozen=True)
class Collected:
    """Pieces with dates, pieces without (climatologies and mean maps), and relief and land fraction."""

    dated: list[FilePiece]
    undated: list[FilePiece]
    static: list[FilePiece]
    files: list[Path]


def open_ensemble(
    paths: RunsLike,
    variables: str | Sequence[str] | None = None,
    *,
    assume: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """Read runs as one lazy ensemble on (simulation, time, <space>), in K, mm/day, m and fractions.

    Parameters
    ----------
    paths
        Files, folders or patterns; a Dataset, DataArray or DataTree; a dictionary of datasets, as
        intake-esm gives; a DataFrame; or a list of these. Runs on different grids are brought to the
        coarsest.
    variables
        By any of their names; all by default. Relief and land fraction come along.
    assume
        Attributes that settle what the data leave open, such as `"pr:units=mm/month"` or
        `"season=JJA in tas_summer*.nc"`.
    """
    return as_ensemble(paths, variables, assume=assume)


def as_ensemble(
    runs: RunsLike,
    variables: str | Sequence[str] | None = None,
    each: Step | None = None,
    assume: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """What every function that takes runs calls first. It takes all that `open_ensemble` does.

    `each` is applied to the runs of each native grid before they are joined, and must keep the runs and
    the variables.
    """
    wanted = wanted_names(variables)
    if not isinstance(runs, xr.Dataset | xr.DataArray):
        with assuming(assume):
            return _read(runs, wanted, each)
    data = as_dataset(runs, only_name(wanted))
    # What was assumed of a command's files must not be applied again to the ensemble made from them.
    with assuming(assume, inherit=False):
        if not assume and (ensemble := _if_unchanged(data, wanted)) is not None:
            return ensemble if each is None else each(ensemble)
        ensemble = _read(runs, wanted, each)
    return _with_extras(ensemble, data) if is_prepared(data) else ensemble


def _read(runs: RunsLike, wanted: Wanted | None, each: Step | None) -> xr.Dataset:
    found = collect(runs, wanted)
    if not found.dated:
        path = (found.undated or found.static)[0].path
        raise InputError(
            f"{path} has no dates: it is a climatology or a fixed map, and not a series in time. "
            "Give monthly or annual data. Relief and land fraction go in --static."
        )
    ensemble = assemble(dated_runs(found, wanted), found.static, each)
    order = dict.fromkeys([*(name for name in wanted or () if name in ensemble), *ensemble])
    return xr.Dataset({name: ensemble[name].variable for name in order}, ensemble.coords, ensemble.attrs)


def _with_extras(ensemble: xr.Dataset, given: xr.Dataset) -> xr.Dataset:
    """An ensemble that is read again stays in memory, and keeps the attributes and labels that it gained."""
    if not any(field.chunks or "source" in field.encoding for field in given.data_vars.variables.values()):
        ensemble = ensemble.compute(scheduler="synchronous")
    attributes = {key: value for key, value in given.attrs.items() if key not in ("season", *UNDECLARED)}
    ensemble.attrs = attributes | ensemble.attrs
    labels = given.coords.get("simulation")
    if labels is None or not np.array_equal(np.ravel(labels), ensemble["simulation"]):
        return ensemble
    extra = {name for name, item in given.coords.items() if item.dims == labels.dims} - set(
        ensemble.variables
    )
    return ensemble.assign_coords({name: ("simulation", np.ravel(given[name])) for name in extra})


def _if_unchanged(data: xr.Dataset, wanted: Wanted | None) -> xr.Dataset | None:
    """`data` itself, if reading would only copy it. All else is read as a file is."""
    static = {name: data[name].variable for name in STATIC if name in data.data_vars}
    if (timing := _timing_of_ensemble(data)) is None or not _has_ensemble_cells(data, static):
        return None
    if data["area"].dims == ("lat", "lon"):
        grids = find_spaces(data, {"time"}, _ENSEMBLE)  # A DataArray cannot hold the edges of its cells.
        if not grids or (grid := grids[0]).kept is not None or grid.dims != ("lat", "lon"):
            return None
        data = data.drop_vars(["lat_bnds", "lon_bnds"], errors="ignore").assign_coords(grid.cells.grid.coords)
    cells = Cells.of(data)
    dims = ("simulation", "time", *cells.dims)
    mapped = {str(name): field for name, field in data.items() if field.ndim == len(dims)}
    choices = choose(meanings({name: field.attrs for name, field in mapped.items()}), wanted)
    if not choices or set(wanted or ()) - {choice.name for choice in choices} - set(STATIC):
        return None
    fields = {}
    for choice in choices:
        variable = mapped[choice.stored].variable.copy(deep=False)
        if variable.dims != dims or (attributes := _attributes_read(data, choice, timing, cells)) is None:
            return None
        variable.attrs = attributes
        fields[choice.name] = variable
    chosen = {*static, *(choice.stored for choice in choices)}
    others = {name: field.variable for name, field in data.items() if wanted is None and name not in chosen}
    fixed = {name: field.compute() for name, field in static.items()}
    return xr.Dataset(fields | others | fixed, data.coords, data.attrs)


def _timing_of_ensemble(data: xr.Dataset) -> Timing | None:
    """None unless the runs and the steps are labelled as in `axes`, with no gap and nothing to splice."""
    for dim, names in {"simulation": ("simulation", *RunId._fields), "time": ("time", "year")}.items():
        if any(name not in data.coords or data[name].dims != (dim,) for name in names) or not data.sizes[dim]:
            return None
    runs = list(map(RunId, *(data[name].values.astype(str).tolist() for name in RunId._fields)))
    if len(set(data["simulation"].values) - {""}) < len(runs) or {run.history for run in runs} & set(runs):
        return None
    dates, monthly = data["time"].values, "month" in data.coords
    if getattr(dates[0], "calendar", "") != "noleap" or data["year"].dtype.kind != "i":
        return None
    stamped = np.array([date.year * 12 + date.month - 1 for date in dates])
    steps = data["year"].values * 12 + (data["month"].values - 1 if monthly else 6)
    if not np.array_equal(stamped, steps) or (np.diff(steps) != (1 if monthly else 12)).any():
        return None
    timing = Timing.of_steps("monthly" if monthly else "annual", steps if monthly else steps // 12, "noleap")
    return replace(timing, season=data.attrs.get("season", ""))


def _has_ensemble_cells(data: xr.Dataset, static: Mapping[str, xr.Variable]) -> bool:
    if not {"area", "lat", "lon"} <= set(data.coords) or data["area"].attrs.get("units", "m2") != "m2":
        return False
    space = data["area"].dims
    others = set(data.dims) - {"bnds", *space}
    if (
        not space
        or not data["area"].size
        or others != {"simulation", "time"}
        or "time_bnds" in data.variables
    ):
        return False
    placed = space == ("lat", "lon") or data["lat"].dims == space
    return placed and all(field.dims == space for field in static.values()) and not are_spoilt(static)


def _attributes_read(data: xr.Dataset, choice: Choice, timing: Timing, cells: Cells) -> dict[Any, Any] | None:
    """A variable's attributes, as its values bear them out. None if the values need converting."""
    variable = data[choice.stored].variable
    given, token = variable.attrs, variable.data.name if variable.chunks else ""
    if choice.meaning and token.startswith(f"{READ_PREFIX}-{choice.name}-") and "anomaly" not in given:
        if given.get("units") == VARIABLES[choice.meaning].units:
            return dict(given)
    elif not choice.meaning and not is_potential_evaporation(choice.stored, given):
        return dict(given)
    # A lazy array's name stands for its values, so it need be sampled only once.
    key = (token, choice, str(given))
    if not token or key not in _checked:
        sources = [
            RecordSource(StoredRecords(None, variable.isel(simulation=run), "time", cells.dims))
            for run in range(min(4, variable.shape[0]))
        ]
        anomaly = anomaly_base(choice.stored, given, {})
        field = StoredField(
            _ENSEMBLE,
            choice,
            given,
            timing,
            cells,
            sources,
            anomaly,
            prepared=True,
            lazy=bool(token),
        )
        (source, *_), found = convert(field)
        if "anomaly" in found:
            found["anomaly"] = checked_base(data, choice.stored, found["anomaly"], Facts.of(data).emulated)
        if len(_checked) > _CHECKS_REMEMBERED:
            _checked.clear()
        _checked[key] = None if np.any(source.scale != 1) or source.offset else found
    read = _checked[key]
    return read and read | {name: value for name, value in given.items() if name not in ("units", "anomaly")}


def dated_runs(found: Collected, wanted: Wanted | None) -> Runs:
    for path in dict.fromkeys(piece.path for piece in found.undated):
        notify(f"{path.name} has no dates, and is left out.")
    runs = {run: variables for run, variables in join(found.dated, wanted).items() if variables}
    held = {name for variables in runs.values() for name in variables} | {
        piece.variable for piece in found.static
    }
    if absent := [name for name in wanted or () if name not in held]:
        files = list(dict.fromkeys(piece.path for piece in found.dated))
        raise InputError(
            f"No run in {named_files(files)} has {absent[0]} with dates, or all of its parts. Add its files."
        )
    return runs


def open_static(paths: RunsLike) -> xr.Dataset:
    """Relief `orog` (m) and land fraction `sftlf`, whichever the data have, on the grid of the first.

    Parameters
    ----------
    paths
        Anything that `open_ensemble` takes.
    """
    found = collect(paths, wanted={})
    cells = found.static[0].cells
    static = xr.Dataset(coords=cells.grid.copy(deep=True).coords)
    for other in dict.fromkeys(piece.cells for piece in found.static):
        fields = regrid(xr.Dataset(static_fields(found.static, other), other.grid.coords), cells)
        static = static.assign({name: field.variable for name, field in fields.items() if name not in static})
    return static


def collect(runs: RunsLike, wanted: Wanted | None) -> Collected:
    """`wanted` is None for every variable. Static fields always come along, so it may be empty."""
    pieces: list[FilePiece] = []
    present: dict[str, None] = {}
    unreadable: dict[str, str] = {}
    read = list(_contents(runs, wanted))
    for path, contents in read:
        pieces += contents.pieces
        present |= dict.fromkeys(contents.present)
        unreadable |= {canonical_name(name).lower(): why for name, why in contents.unreadable.items()}
        if not contents.present and wanted is None:
            reasons = [f"{name} cannot be read. {why}" for name, why in contents.unreadable.items()]
            problem = reasons[0] if reasons else f"{path} holds only areas, masks or other bookkeeping."
            if len(read) == 1:
                raise InputError(problem)
            notify(f"{problem} It is left out.")
    files = list(dict.fromkeys(path for path, _ in read))
    _require(wanted, {piece.variable for piece in pieces}, files, list(present), unreadable)
    pieces = _on_shared_grids(pieces)
    fields = [piece for piece in pieces if piece.variable not in STATIC]
    return Collected(
        [piece for piece in fields if piece.timing.frequency != "undated"],
        [piece for piece in fields if piece.timing.frequency == "undated"],
        [piece for piece in pieces if piece.variable in STATIC],
        files,
    )


def _contents(runs: RunsLike, wanted: Wanted | None) -> Iterator[tuple[Path, Contents]]:
    alone = isinstance(runs, (str, *_IN_MEMORY)) or not isinstance(runs, Iterable)
    given: list = [runs] if alone else list(runs)  # type: ignore[arg-type]
    objects = [item for item in given if isinstance(item, _IN_MEMORY)]
    paths = [item for item in given if not isinstance(item, _IN_MEMORY)]
    if any(not isinstance(item, str | os.PathLike) for item in paths):
        raise InputError(
            f"Cannot read runs from a {type(runs).__name__}, which has no dates or places. "
            "Give paths, a Dataset, a DataArray, a DataTree or a dictionary of datasets."
        )
    for path in track(expand_paths(paths) if paths or not objects else [], "Reading files"):
        if path.suffix.lower() in TABLE_ENDINGS:
            yield path, read_tabular(read_table(path), wanted)
            continue
        with open_stores(path) as stores:
            found = [read_arrays(store, wanted, len(stores) > 1) for store in stores]
        yield from ((path, contents) for contents in found)
    for number, item in enumerate(objects, 1):
        if isinstance(item, pd.DataFrame):
            table = read_table(item)
            yield table.path, read_tabular(table, wanted)
            continue
        for store in memory_stores(item, only_name(wanted), number if len(objects) > 1 else None):
            yield store.path, read_arrays(store, wanted, False)


def named_files(files: Sequence[Path]) -> str:
    return str(files[0]) if len(files) == 1 else f"{files[0]} and the other {len(files) - 1:,} of the files"


def _require(
    wanted: Wanted | None,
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
        if standard := {"tas": "air_temperature", "pr": "precipitation_flux"}.get(name):
            remedy = f"Choose one of those. If one is {name}: --assume NAME:standard_name={standard}."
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


def _on_shared_grids(pieces: list[FilePiece]) -> list[FilePiece]:
    """Grids that differ only by rounding, order or longitude range become the first of them."""
    grids: list[Cells] = []
    matched: dict[Cells, tuple[Cells, np.ndarray | None]] = {}
    shared = []
    for piece in pieces:
        if piece.cells not in matched:
            matched[piece.cells] = _match(piece.cells, grids)
        cells, order = matched[piece.cells]
        shared.append(
            replace(piece, cells=cells, read=piece.read if order is None else RecordSource(piece.read, order))
        )
    return shared


def _match(cells: Cells, grids: list[Cells]) -> tuple[Cells, np.ndarray | None]:
    for grid in grids:
        if sorted(grid.shape) == sorted(cells.shape) and (order := matching_cells(cells, grid)) is not None:
            return grid, None if np.array_equal(order, np.arange(len(order))) else order
    grids.append(cells)
    return cells, None
