"""Joined runs as one lazy ensemble."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from climsignal.data.axes import annual_axis, monthly_axis, simulation_axis
from climsignal.data.facts import UNDECLARED, Facts
from climsignal.data.periods import annual_mean, is_undeclared, require_same_months, with_months
from climsignal.data.reading.base_periods import checked_base
from climsignal.data.reading.joining import Runs
from climsignal.data.reading.records import FilePiece, RunSeries, StepReader
from climsignal.data.reading.runs import RunId
from climsignal.data.variables import VARIABLES
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells
from climsignal.sphere.overlap import has_named_regions, is_rectilinear
from climsignal.sphere.regrid import regrid

Step = Callable[[xr.Dataset], xr.Dataset]

READ_PREFIX = "read"
# Large enough that opening a file costs little beside reading it, and small enough to stream.
_CHUNK_BYTES = 16 * 2**20
_MOST_CHUNK_BYTES = 128 * 2**20
_RUNS_NAMED = 5
_MUST_AGREE = ("units", "anomaly", "global_mean_removed")


def assemble(runs: Runs, static: Sequence[FilePiece], each: Step | None = None) -> xr.Dataset:
    """`each` is applied to the runs on each native grid, before the grids are brought together."""
    every = [piece for variables in runs.values() for series in variables.values() for piece in series.pieces]
    attributes = _variable_attributes(runs)
    _check_seasons(every)
    groups: dict[tuple[Cells, bool], Runs] = defaultdict(lambda: defaultdict(dict))
    for run, variables in runs.items():
        for name, series in variables.items():
            groups[series.cells, series.annual][run][name] = series
    labels = _labels(runs)
    parts = [_ensemble(group, labels, attributes, static) for group in groups.values()]
    examples = [next(iter(next(iter(group.values())).values())).pieces[0] for group in groups.values()]
    require_same_months({str(piece.path): part for piece, part in zip(examples, parts, strict=True)})
    facts = Facts.joined(piece.facts for piece in every)
    for part in parts if every[0].timing.frequency != "undated" else ():
        for key, field in part.data_vars.variables.items():
            if "anomaly" in field.attrs and "time" in field.dims:
                field.attrs["anomaly"] = checked_base(part, str(key), field.attrs["anomaly"], facts.emulated)
    if each is not None:
        parts = [each(part) for part in parts]
    ensemble = (
        parts[0]
        if len(parts) == 1
        else _combined(_made_alike(parts, examples), list(groups.values()), labels)
    )
    if any(piece.extrapolated is not None for piece in every):
        ensemble = ensemble.assign_coords(extrapolated=_extrapolated(runs, ensemble["year"].values))
    return facts.onto(with_months(ensemble, UNDECLARED) if any(map(is_undeclared, parts)) else ensemble)


def _extrapolated(runs: Runs, years: np.ndarray) -> xr.Variable:
    marked = (
        [year for series in held.values() for piece in series.pieces for year in piece.extrapolated or ()]
        for held in runs.values()
    )
    flags = [np.isin(years, listed) for listed in marked]
    return xr.Variable(("simulation", "time"), flags, {"long_name": "Outside what training covered"})


def static_fields(pieces: Sequence[FilePiece], cells: Cells) -> dict[str, xr.Variable]:
    """Relief and land fraction on `cells`."""
    here = [piece for piece in pieces if piece.cells is cells]
    fields = {
        name: _fullest([piece for piece in here if piece.variable == name])
        for name in sorted({piece.variable for piece in here})
    }
    if are_spoilt(fields):
        notify(f"Arithmetic has changed {' and '.join(fields)}, or they are blank. They are left out.")
        return {}
    return fields


def are_spoilt(static: Mapping[str, xr.Variable]) -> bool:
    """Arithmetic on a whole dataset changes its relief and land fraction too."""
    land = static.get("sftlf")
    blank = bool(static) and all(field.size > 20 and not field.fillna(0).any() for field in static.values())
    return blank or (land is not None and bool(land.min() < -1e-3 or land.max() > 1.001))


def _fullest(pieces: Sequence[FilePiece]) -> xr.Variable:
    """The first whole map, or else the fullest. Land models leave the sea blank, or relief zero."""
    best, most = pieces[0], 0
    for piece in pieces:
        values = piece.read(np.zeros(1, int))
        if (filled := np.isfinite(values).sum() * np.nan_to_num(values).any()) > most:
            best, most = piece, filled
        if most == values.size:
            break
    values = np.nan_to_num(best.read(np.zeros(1, int)))
    return xr.Variable(best.cells.dims, values.reshape(best.cells.shape), dict(best.attributes))


def _variable_attributes(runs: Runs) -> dict[str, dict[str, str]]:
    first: dict[str, FilePiece] = {}
    for variables in runs.values():
        for name, series in variables.items():
            for piece in series.pieces:
                model = first.setdefault(name, piece)
                # A table's areas are those of its surface. On a grid, any file may say it for all.
                for key in (*_MUST_AGREE, "surface") if has_named_regions(piece.cells) else _MUST_AGREE:
                    expected, other = (item.attributes.get(key, "") for item in (model, piece))
                    if expected.replace(" ", "") != other.replace(" ", ""):
                        raise InputError(
                            f"{name} differs in its `{key}` between {model.path} ({expected or 'none'}) and "
                            f"{piece.path} ({other or 'none'}). Read the two separately."
                        )
    for name in first:
        if lacking := [str(run) for run, variables in runs.items() if name not in variables]:
            more = f" and {len(lacking) - _RUNS_NAMED} more" if len(lacking) > _RUNS_NAMED else ""
            notify(f"No file holds {name} for {', '.join(lacking[:_RUNS_NAMED])}{more}. It is missing there.")
    described = {name: {"long_name": VARIABLES[name].long_name} for name in first if name in VARIABLES}
    return {name: {**piece.attributes, **described.get(name, {})} for name, piece in first.items()}


def _check_seasons(pieces: Sequence[FilePiece]) -> None:
    examples = {piece.timing.season: piece for piece in pieces}
    if len(examples) > 1:
        held = " and ".join(f"{piece.path} ({season or 'no season'})" for season, piece in examples.items())
        raise InputError(
            f"{held} cover different parts of the year. Read them separately. If one does not name its "
            "season: --assume season=INITIALS."
        )


def _labels(runs: Runs) -> dict[RunId, str]:
    """The files' own names for their simulations, if every run has a distinct one."""
    given = {run: next(iter(variables.values())).pieces[-1].label for run, variables in runs.items()}
    if len(set(given.values()) - {""}) == len(runs) and not all(
        label.isdecimal() for label in given.values()
    ):
        return given
    return {
        run: "_".join(filter(None, run)) or next(iter(runs[run].values())).pieces[0].name_hint or "run"
        for run in runs
    }


def _ensemble(
    runs: Runs,
    labels: Mapping[RunId, str],
    attributes: Mapping[str, Mapping[str, str]],
    static: Sequence[FilePiece],
) -> xr.Dataset:
    every = [series for variables in runs.values() for series in variables.values()]
    cells, annual, timing = every[0].cells, every[0].annual, every[0].pieces[0].timing
    first, stop = min(int(item.steps[0]) for item in every), max(int(item.steps[-1]) for item in every) + 1
    together = max(
        min(piece.stored_together, len(piece.timing.start)) if piece.timing.frequency != "submonthly" else 1
        for item in every
        for piece in item.pieces
    )
    edges = _chunk_edges(first, stop, len(cells), 1 if annual else 12, together)
    calendars = {
        run: next(iter(variables.values())).pieces[-1].timing.calendar for run, variables in runs.items()
    }
    coordinates: dict[Any, Any] = {
        **_run_axis({run: labels[run] for run in runs}, calendars),
        **(annual_axis if annual else monthly_axis)(np.arange(first, stop)),
        **cells.grid.copy(deep=True).variables,
    }
    dims = ("simulation", "time", *cells.dims)
    if taken := set(attributes) & {*coordinates, *dims, "bnds", "month"}:
        path = every[0].pieces[0].path
        raise InputError(f"{path} has a variable called {min(taken)}, as a coordinate is. Rename it.")
    fields = {
        name: xr.Variable(
            dims, _lazy(name, [variables.get(name) for variables in runs.values()], edges, cells), dict(about)
        )
        for name, about in attributes.items()
        if any(name in variables for variables in runs.values())
    }
    fixed = static_fields(static, cells)
    if "sftlf" in fixed:
        for name, field in fields.items():
            series = next(held[name] for held in runs.values() if name in held)
            if "surface" not in field.attrs and (
                surface := _surface_by_mask(series, fixed["sftlf"].values.ravel())
            ):
                field.attrs["surface"] = surface
    ensemble = xr.Dataset(fields | fixed, coordinates)
    if any(piece.timing.undeclared for series in every for piece in series.pieces):
        return with_months(ensemble, UNDECLARED)
    return with_months(ensemble, {"season": timing.season}) if timing.season else ensemble


def _surface_by_mask(series: RunSeries, land: np.ndarray) -> str:
    """A variable that is missing just where a cell has no land is a mean over land; likewise the sea."""
    first = series.terms[0][0]
    valid = np.isfinite(first.read(first.rows[:1])[0])
    for surface, share in (("land only", land), ("sea only", 1 - land)):
        none, little = share < 1e-6, (share >= 1e-6) & (share < 0.5)
        if none.any() and little.any() and not valid[none].any() and valid[little].mean() > 0.5:
            return surface
    return ""


def _chunk_edges(
    first: int, stop: int, cell_count: int, steps_a_year: int, stored_together: int
) -> list[int]:
    """Chunks hold whole calendar years, unless a year is far too large."""
    as_stored = min(stored_together, _MOST_CHUNK_BYTES // (4 * cell_count))
    fitting = max(1, _CHUNK_BYTES // (4 * cell_count), as_stored)
    size = max(1, fitting // steps_a_year) * steps_a_year if 4 * fitting >= steps_a_year else fitting
    return [first, *(edge for edge in range(first - first % steps_a_year, stop, size) if edge > first), stop]


def _lazy(
    name: str, runs: Sequence[RunSeries | None], edges: Sequence[int], cells: Cells
) -> dask.array.Array:
    """One task for each run and chunk, which knows only its own files."""
    key = f"{READ_PREFIX}-{name}-{uuid.uuid4().hex}"
    tasks = {
        (key, row, column, *[0] * len(cells.shape)): (
            StepReader(((),), first, stop, cells.shape) if series is None else series.block(first, stop),
        )
        for row, series in enumerate(runs)
        for column, (first, stop) in enumerate(pairwise(edges))
    }
    chunks = ((1,) * len(runs), tuple(np.diff(edges).tolist()), *((size,) for size in cells.shape))
    return dask.array.Array(tasks, key, chunks, meta=np.empty((0,) * len(chunks), np.float32))


def _made_alike(parts: list[xr.Dataset], examples: Sequence[FilePiece]) -> list[xr.Dataset]:
    """Annual if any part is, and on the coarsest grid, so that no detail is made up."""
    if len({"month" in part.coords for part in parts}) > 1:
        notify("Some files are annual, so the monthly ones are averaged into years.")
        parts = [annual_mean(part) for part in parts]
    spaces = [Cells.of(part) for part in parts]
    grids = [cells for cells in spaces if is_rectilinear(cells)] or spaces
    target = min(grids, key=len)
    example = examples[spaces.index(target)]
    moved = []
    for part, cells, piece in zip(parts, spaces, examples, strict=True):
        try:
            if not has_named_regions(cells) and not _same_domain(cells, target):
                raise InputError("They cover different parts of the Earth. Read them separately.")
            moved.append(regrid(part, target))
        except InputError as problem:
            raise InputError(
                f"{piece.path} and {example.path} are on different cells. {problem}"
            ) from problem
    if any(
        cells.shape != target.shape or not np.allclose(cells.positions, target.positions, equal_nan=True)
        for cells in spaces
    ):
        size = "×".join(map(str, target.shape))
        notify(f"The files are on different cells. All are brought to the {size} of {example.path.name}.")
    return moved


def _same_domain(first: Cells, second: Cells) -> bool:
    """Judged by size and centre, loosely enough that an ocean grid counts as global."""
    sizes = [cells.area.sum() for cells in (first, second)]
    centres = [
        np.nansum(cells.positions * cells.area[:, None], axis=0) / cells.area.sum()
        for cells in (first, second)
    ]
    radius = np.sqrt(max(sizes) / np.pi) / EARTH_RADIUS_M
    return bool(min(sizes) > 0.6 * max(sizes) and np.linalg.norm(centres[0] - centres[1]) < 0.25 * radius)


def _combined(parts: list[xr.Dataset], held: Sequence[Runs], labels: Mapping[RunId, str]) -> xr.Dataset:
    """Parts on the same cells as one ensemble. `held` says which variables of which runs each part has."""
    monthly = "month" in parts[0].coords
    steps = [
        part["year"].values * 12 + part["month"].values - 1 if monthly else part["year"].values
        for part in parts
    ]
    every = np.arange(min(held[0] for held in steps), max(held[-1] for held in steps) + 1)
    rows: dict[str, dict[RunId, xr.Variable]] = defaultdict(dict)
    calendars = {}
    for part, runs, numbers in zip(parts, held, steps, strict=True):
        filled = part.drop_vars(list(part.coords)).assign_coords(time=numbers).reindex(time=every)
        for index, (run, names) in enumerate(runs.items()):
            calendars[run] = str(part["calendar"].values[index])
            for name in names:
                rows[name][run] = filled[name].variable.isel(simulation=[index])
    fields = {}
    for name, found in rows.items():
        nothing = xr.full_like(next(iter(found.values())), np.nan)
        fields[name] = xr.Variable.concat([found.get(run, nothing) for run in labels], "simulation")
    coordinates = {**_run_axis(labels, calendars), **(monthly_axis if monthly else annual_axis)(every)}
    return parts[0].drop_dims(["simulation", "time"]).assign_coords(coordinates).assign(fields)


def _run_axis(labels: Mapping[RunId, str], calendars: Mapping[RunId, str]) -> dict[str, Any]:
    return simulation_axis(list(labels)) | {
        "simulation": ("simulation", np.array(list(labels.values()), dtype=str)),
        "calendar": ("simulation", np.array([calendars[run] for run in labels], dtype=str)),
    }
