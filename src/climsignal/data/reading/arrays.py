"""Pieces from a NetCDF file, a Zarr store or an xarray object."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from climsignal.data.assumptions import assumed, how_to_assume
from climsignal.data.facts import Facts
from climsignal.data.reading import naming
from climsignal.data.reading.grids import nowhere
from climsignal.data.reading.hdf5 import direct_records
from climsignal.data.reading.records import (
    Contents,
    FilePiece,
    RecordSource,
    StackedRecords,
    batches,
    filled_records,
)
from climsignal.data.reading.runs import (
    RUN_DIMS,
    Position,
    RunId,
    RunLabels,
    cesm_case,
    is_run_file,
    name_words,
    parent_run,
    qualifier,
)
from climsignal.data.reading.space import Space, find_spaces
from climsignal.data.reading.stores import (
    SmallVariable,
    Store,
    StoredRecords,
    attribute,
    is_cf_axis,
    is_prepared,
)
from climsignal.data.reading.time_axis import TimeAxis, find_time_axes
from climsignal.data.reading.timing import Timing, calendar_name
from climsignal.data.reading.values import StoredField, convert
from climsignal.data.reading.yearly import SURFACE_TEMPERATURES, without_part_years
from climsignal.data.variables import VARIABLES, canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# ERA5 keeps its final and its preliminary months in two layers.
_VERSION_DIMS = {"expver"}
_PRESSURE_UNITS = ("pa", "hpa", "mb", "mbar", "millibar", "millibars")
_SMALL_VALUES = 2**22


def read_arrays(store: Store, wanted: naming.Wanted | None, one_of_several: bool) -> Contents:
    """Unless asked for by name, variables on a coarser time axis than the finest are left out."""
    store = _with_assumptions(store)
    dataset, path = store.dataset, store.path
    axes = find_time_axes(dataset, path)
    spaces = find_spaces(dataset, {dim for axis in axes for dim in axis.dims}, path)
    file, found = _File(store, axes, spaces, RunLabels(store)), Contents()
    places = file.places(found.unreadable, wanted or {})
    if not places and not found.unreadable and not one_of_several:
        raise InputError(
            f"{path} holds no climate data: nothing in it lies on a time axis or on latitudes and "
            f"longitudes. Its variables are: {', '.join(file.names[:40]) or 'none'}. Leave it out."
        )
    known_as = naming.meanings({name: file.described(name) for name in places})
    found.present = naming.listed(known_as)
    choices = naming.choose(known_as, wanted)
    steps = {
        item: places[item.stored][0].timing.frequency for item in choices if item.name not in naming.STATIC
    }
    if wanted is None and (coarser := [item for item in steps if steps[item] != next(iter(steps.values()))]):
        names = ", ".join(item.stored for item in coarser)
        notify(f"{path.name} has {names} on another time axis. Each is read only if asked for by name.")
        choices = [item for item in choices if item not in coarser]
    for choice in choices:
        try:
            found.pieces += file.pieces(choice, *places[choice.stored])
        except InputError as problem:
            if choice.name not in naming.STATIC or choice.asked or wanted == {}:
                raise
            notify(f"{choice.stored} is left out. {problem}")
    return found


def _with_assumptions(store: Store) -> Store:
    given = {name: stated for name in store.dataset.variables if (stated := assumed(store.path, str(name)))}
    if not (overall := assumed(store.path)) and not given:
        return store
    dataset = store.dataset.copy().assign_attrs(overall)
    for name, stated in given.items():
        attributes = dataset.variables[name].attrs
        if {"valid_min", "valid_max"} & set(stated):
            attributes.pop("valid_range", None)
        attributes.update(stated)
    return replace(store, dataset=dataset)


@dataclass(frozen=True, eq=False)
class _File:
    store: Store
    axes: list[TimeAxis]
    spaces: list[Space]
    labels: RunLabels

    @property
    def dataset(self) -> xr.Dataset:
        return self.store.dataset

    @property
    def path(self) -> Path:
        return self.store.path

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.dataset.variables))

    def places(
        self, unreadable: dict[str, str], wanted: Collection[str]
    ) -> dict[str, tuple[TimeAxis, Space]]:
        """The time axis and the space of each field, with those on the finest axis first.

        Series with no place count if asked for, or if the file has no cells.
        """
        found = {}
        for name, variable in zip(self.names, self.dataset.variables.values(), strict=True):
            if name in self._coordinates or variable.dtype.kind not in "iuf":
                continue
            dims = set(variable.dims)
            time = next((axis for axis in self.axes if dims >= set(axis.dims) > set()), self.axes[0])
            space = next((space for space in self.spaces if dims >= set(space.dims)), None)
            known = {*time.dims, *self.labels.dims, *_VERSION_DIMS, *(space.dims if space else ())}
            others = [str(dim) for dim, size in variable.sizes.items() if size > 1 and dim not in known]
            timed = dims >= set(time.dims) > set()
            if others or (timed and time.problem):
                if (space or timed) and not naming.AUXILIARY.fullmatch(name):
                    unreadable[name] = self._unknown_dimension(others[0]) if others else time.problem
            elif space and (timed or not time.dims or self._is_static(name)):
                if variable.ndim or name in naming.STATIC or not time.dims:
                    found[name] = time, space
            elif timed and time.timing.frequency != "undated" and (name in wanted or not self.spaces):
                found[name] = time, Space(nowhere(self.path), ())
        return dict(sorted(found.items(), key=lambda item: self.axes.index(item[1][0])))

    def _is_static(self, name: str) -> bool:
        return naming.meanings({name: self.described(name)})[name] in naming.STATIC

    def _unknown_dimension(self, dim: str) -> str:
        if dim in ("rlat", "rlon"):
            return f"{self.path} has a rotated grid and no pole. Keep the variable that `grid_mapping` names."
        if dim == "step":
            return f"{self.path} has forecast steps and no dates for them. Keep the coordinate `valid_time`."
        roles = how_to_assume(f"{dim}:standard_name=realization", f"{dim}:standard_name=region")
        return (
            f"In {self.path} it has the dimension {dim}, which is not time, an ensemble or a place. Select "
            f"one level, add the latitudes and longitudes, or say what it is: {roles}."
        )

    @cached_property
    def _coordinates(self) -> set[str]:
        named = (
            attribute(variable, key).split()
            for variable in self.dataset.variables.values()
            for key in ("coordinates", "bounds", "climatology", "grid_mapping")
        )
        places = {
            str(name)
            for name, variable in self.dataset.variables.items()
            if canonical_name(str(name)) not in VARIABLES
            and (
                any(is_cf_axis(variable, axis) for axis in ("latitude", "longitude", "time"))
                or attribute(variable, "units").startswith("radian")
            )
        }
        listed = {*itertools.chain(*named), *attribute(self.dataset, "coordinates").split()}
        dates = {"time", "year", "month", "day", "date", "datesec", "lat", "lon", "latitude", "longitude"}
        return {*map(str, self.dataset.sizes), *(listed - set(naming.STATIC)), *places, *dates, *RUN_DIMS}

    def described(self, name: str) -> dict[str, object]:
        """A variable's attributes, and whether it lies on a pressure level."""
        variable = self.dataset.variables[name]
        axes = map(self.dataset.variables.get, (*variable.dims, *attribute(variable, "coordinates").split()))
        aloft = any(axis is not None and attribute(axis, "units").lower() in _PRESSURE_UNITS for axis in axes)
        return {**variable.attrs, **({naming.ALOFT: True} if aloft else {})}

    def pieces(self, choice: naming.Choice, time: TimeAxis, space: Space) -> Iterator[FilePiece]:
        variable = self.dataset.variables[choice.stored]
        if not variable.size:
            raise InputError(f"{self.path}: {choice.stored} has no values. Check the selection that made it.")
        if choice.name in naming.STATIC:
            time = TimeAxis(time.dims, Timing.of_steps("undated", np.zeros(1)))
        positions, sources = self._runs_held(choice, time, space)
        timing = _dated_by_its_own_records(time, sources[0], space).timing
        field = within_valid_range(self._field(choice, timing, space, sources), variable)
        sources, attributes = convert(field)
        if choice.name not in naming.STATIC and (surface := self._surface(variable)):
            attributes.setdefault("surface", surface)
        if "anomaly" in attributes and (addend := self._climatology(field, space)):
            sources = [replace(source, addend=addend) for source in sources]
            del attributes["anomaly"]
        if timing.undeclared and choice.meaning in SURFACE_TEMPERATURES:
            timing = without_part_years(timing, sources[0], space.cells, self.path)
        store, attrs = self.store, self.dataset.attrs
        hint = name_words(
            store.group if store.has_siblings else f"{self.path.stem}/{store.group}", self.names
        )
        # A group's or a case's name tells the run, whichever folder the file is in.
        folder = None if store.group or cesm_case(attrs, self.path) else self.path.parent
        qualified, together = qualifier(attrs, self.path, self.names), _stored_together(variable, time)
        for position, source, run in zip(positions, sources, self._runs(positions), strict=True):
            calendar = calendar_name(self.labels.text("calendar", position) or timing.calendar)
            outside, facts = self._extrapolated(position, time, timing), self._facts
            if outside and facts.extrapolated_from is None:
                facts = replace(facts, extrapolated_from=min(outside))
            yield FilePiece(
                self.path,
                run,
                choice.name,
                attributes,
                replace(timing, calendar=calendar),
                space.cells,
                source,
                label=self.labels.text("simulation", position) or self._label,
                name_hint="_".join(hint),
                folder=folder,
                facts=facts,
                extrapolated=outside,
                parent=parent_run(run, attrs),
                qualifier=qualified,
                stored_together=together,
            )

    def _runs_held(
        self, choice: naming.Choice, time: TimeAxis, space: Space
    ) -> tuple[list[Position], list[RecordSource]]:
        """Where each run lies in the variable, and its records."""
        variable = self.dataset.variables[choice.stored]
        dims = [str(dim) for dim in variable.dims if dim in self.labels.dims and dim not in space.dims]
        sizes = [1 if choice.name in naming.STATIC else variable.sizes[dim] for dim in dims]
        positions = [dict(zip(dims, index, strict=True)) for index in np.ndindex(*sizes)]
        small = len(positions) > 1 and variable.size <= _SMALL_VALUES
        stored = SmallVariable(variable, self._handle) if small else variable
        sources = [self._source(choice.stored, stored, position, time.dims, space) for position in positions]
        if len(positions) > 1 and dims != ["simulation"]:
            # A cube of models, scenarios and members has room for runs that were never made.
            count = len(time.timing.start)
            if held := [run for run, source in enumerate(sources) if _has_values(source, count, space)]:
                return [positions[run] for run in held], [sources[run] for run in held]
        return positions, sources

    def _field(
        self, choice: naming.Choice, timing: Timing, space: Space, sources: list[RecordSource]
    ) -> StoredField:
        variable = self.dataset.variables[choice.stored]
        return StoredField(
            self.path,
            choice,
            variable.attrs,
            timing,
            space.cells,
            sources,
            anomaly=naming.anomaly_base(choice.stored, variable.attrs, self.dataset.attrs),
            file_anomaly="" if choice.name in naming.STATIC else self._file_anomaly,
            prepared=is_prepared(self.dataset) or is_run_file(self.dataset.attrs),
            confirmed="units" in assumed(self.path, choice.stored),
            lazy=bool(variable.chunks),
        )

    def _runs(self, positions: list[Position]) -> list[RunId]:
        runs = [self.labels.run(position) for position in positions]
        if len(set(runs)) < len(runs):
            return [run._replace(member=f"{run.member}#{number}") for number, run in enumerate(runs, 1)]
        return runs

    @cached_property
    def _file_anomaly(self) -> str:
        variables = self.dataset.variables
        fields = {name: variables[name].attrs for name in self.names if name not in self._coordinates}
        return naming.file_anomaly_base(f"{self.path.stem} {self.store.group}", self.dataset.attrs, fields)

    def _surface(self, variable: xr.Variable) -> str:
        """By CF's cell methods; and all that CESM's land model writes is of the land."""
        if where := re.search(r"mean where (land|sea)\b(?! over)", attribute(variable, "cell_methods")):
            return f"{where[1]} only"
        from_clm = re.search(r"\.(clm2|elm)\.h", self.path.name) or "landfrac" in self.names
        return "land only" if from_clm else ""

    @cached_property
    def _facts(self) -> Facts:
        return Facts.of(self.dataset)

    @cached_property
    def _label(self) -> str:
        return attribute(self.dataset, "simulation") if is_run_file(self.dataset.attrs) else ""

    @cached_property
    def _flags(self) -> xr.Variable | None:
        flags = self.dataset.variables.get("extrapolated")
        return None if flags is None else flags.compute()

    def _extrapolated(self, position: Position, time: TimeAxis, timing: Timing) -> frozenset[int] | None:
        if listed := attribute(self.dataset, "extrapolated_years"):
            return frozenset(int(year) for year in listed.split() if year.isdecimal())
        flags = self._flags
        if (
            flags is None
            or set(flags.dims) - set(position) != set(time.dims)
            or timing.frequency == "undated"
        ):
            return None
        marked = timing.start[flags.isel(position, missing_dims="ignore").values.ravel() > 0]
        return frozenset((marked[np.isfinite(marked)] // 12).astype(int).tolist())

    @cached_property
    def _handle(self) -> tuple | None:
        return None if self.store.close is None else (self.path, self.store.close)

    def _source(
        self,
        name: str,
        stored: xr.Variable | SmallVariable,
        position: Position,
        time_dims: tuple[str, ...],
        space: Space,
    ) -> RecordSource:
        variable = self.dataset.variables[name]
        timed = [dim for dim in time_dims if dim in variable.dims]
        dim, inner = timed[0] if timed else None, timed[1:]
        if inner:
            places = (position | {inner[0]: layer} for layer in range(variable.sizes[inner[0]]))
            return RecordSource(
                StackedRecords(tuple(self._source(name, stored, at, (str(dim),), space) for at in places))
            )
        dims = (dim, *space.dims)
        single = {str(key): 0 for key, size in variable.sizes.items() if size == 1 and key not in dims}
        position = single | position
        if self._handle is None and stored is variable:
            stored, position = variable.isel(position), {}  # A task then carries only one run.
        records = StoredRecords(self._handle, stored, dim, space.dims, position)
        if self._handle is None or stored is not variable:
            return RecordSource(records, space.kept)
        inside = f"{self.store.group}/{name}"
        return RecordSource(direct_records(records, self.path, inside, variable, position, dims), space.kept)

    def _climatology(self, field: StoredField, space: Space) -> tuple[RecordSource, np.ndarray] | None:
        """Berkeley Earth stores anomalies beside the mean of each month, or day, of the year."""
        normals = self.dataset.variables.get("climatology")
        if normals is None or field.choice.meaning not in ("tas", "tasmax", "tasmin"):
            return None
        if normals.ndim != len(space.dims) + 1 or not set(space.dims) < set(normals.dims):
            return None
        (dim,) = set(map(str, normals.dims)) - set(space.dims)
        count = normals.sizes[dim]
        if (field.timing.frequency, count) not in (("monthly", 12), ("submonthly", 365)):
            return None
        stored = replace(
            field,
            choice=replace(field.choice, stored="climatology"),
            attributes={"units": field.units, **normals.attrs},
            anomaly="",
            timing=Timing.of_steps("undated", np.arange(count)),
            sources=[self._source("climatology", normals, {}, (dim,), space)],
        )
        return convert(stored)[0][0], field.timing.place_in_year(count)


def _stored_together(variable: xr.Variable, time: TimeAxis) -> int:
    if len(time.dims) != 1 or time.dims[0] not in variable.dims:
        return 1
    if variable.chunks:
        return max(variable.chunksizes[time.dims[0]])
    return int(variable.encoding.get("preferred_chunks", {}).get(time.dims[0], 1))


def _has_values(source: RecordSource, count: int, space: Space) -> bool:
    """Most runs show it in their first or last record."""
    rows = np.arange(count)
    tries = itertools.chain([rows[:1], rows[-1:]], (rows[some] for some in batches(count, len(space.cells))))
    return any(np.isfinite(source(some)).any() for some in tries)


def _dated_by_its_own_records(time: TimeAxis, source: RecordSource, space: Space) -> TimeAxis:
    """Merging variables that are stamped differently, as ERA5's are, pads each with empty records."""
    starts = time.timing.start
    if time.stamped is None:
        return time
    if len(np.unique(starts)) == len(starts):
        middle = np.arange(len(starts))[len(starts) // 2 - 1 :][:4]
        if time.timing.frequency != "submonthly" or np.isfinite(source(middle)).any(axis=1).all():
            return time
    return time.of_records(filled_records(source, len(starts), len(space.cells)))


def within_valid_range(field: StoredField, variable: xr.Variable) -> StoredField:
    """`field` with values outside its `valid_range` missing, as CF section 2.5.1 has it."""
    bounds = _declared_range(variable, naming.quantity_of(field.choice) == "fraction")
    if bounds is None:
        return field
    values = field.sample[1][np.isfinite(field.sample[1])]
    outside = values[(values < bounds[0]) | (values > bounds[1])]
    name = field.name
    # Flags take a few values. Many outside the range are data, and the range is out of date.
    if len(np.unique(outside)) > 16 and outside.size > 0.05 * values.size:
        if outside.size < values.size:
            raise InputError(
                f"{field.path}: {outside.size / values.size:.0%} of {name} lies outside its valid range, "
                f"{bounds[0]:.4g} to {bounds[1]:.4g}, which may be in other units. Give the right one, "
                f"or none: {how_to_assume(f'{name}:valid_range=LOW,HIGH', f'{name}:valid_range=none')}."
            )
        notify(f"No value of {name} in {field.path.name} is in its valid range, which is therefore ignored.")
        return field
    return replace(field, sources=[replace(source, valid_range=bounds) for source in field.sources])


def _declared_range(variable: xr.Variable, is_fraction: bool) -> tuple[float, float] | None:
    """The range in unpacked values, widened a little for rounding."""
    attributes, encoding = variable.attrs, variable.encoding
    # Sea-ice products keep flags, such as 251 for the pole, above the percentages.
    flags = np.ravel(attributes.get("flag_values", []))
    below_flags = (
        int(flags.min()) - 1 if flags.dtype.kind in "iu" and flags.min() > 100 and is_fraction else None
    )
    given = attributes.get(
        "valid_range", [attributes.get("valid_min"), attributes.get("valid_max", below_flags)]
    )
    ends = (
        given.replace(",", " ").split() if isinstance(given, str) else list(np.ravel(np.array(given, object)))
    )
    try:
        low, high = (np.nan if end is None else float(end) for end in ends)
    except ValueError:
        return None
    if np.isnan([low, high]).all():
        return None
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.kind == "i" and str(encoding.get("_Unsigned")).lower() == "true":
        low, high = (end % 256**stored.itemsize for end in (low, high))
    # CF gives the range in packed values. NOAA's files give floats, which are unpacked ones.
    packed = stored.kind == "f" or all(isinstance(end, int | np.integer | None) for end in ends)
    scale, offset = (
        float(np.squeeze(encoding.get("scale_factor", 1))),
        float(np.squeeze(encoding.get("add_offset", 0))),
    )
    if packed:
        low, high = [end * scale + offset for end in (low, high)][:: 1 if scale > 0 else -1]
    slack = abs(scale) / 2 if stored.kind in "iu" else 1e-6 * np.nanmax(np.abs([low, high]))
    return float(np.nan_to_num(low - slack, nan=-np.inf)), float(np.nan_to_num(high + slack, nan=np.inf))
