"""Pieces from a NetCDF file or a Zarr store."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from climsignal.data.hdf5 import direct_records
from climsignal.data.reading import naming
from climsignal.data.reading.identity import Run, cesm_case, identify, name_words, plain_scenario
from climsignal.data.reading.magnitudes import Field
from climsignal.data.reading.pieces import Contents, Piece, Source
from climsignal.data.reading.space import Space, find_spaces, nowhere
from climsignal.data.reading.stores import (
    LEAST_FILL_VALUE,
    StoredRecords,
    attribute,
    is_cf_axis,
    open_store,
    texts,
)
from climsignal.data.reading.time_axis import TimeAxis, find_time_axis
from climsignal.data.reading.timing import Timing, calendar_name
from climsignal.data.reading.units import convert
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# Dimensions and coordinates that tell runs apart, by what they say.
_RUN_LABELS = {
    "model": ("model", "source_id", "model_id", "gcm", "models"),
    "scenario": ("scenario", "experiment_id", "experiment", "ssp", "scen", "scenarios"),
    "member": (
        *("member", "member_id", "variant_label", "ensemble_member", "realization", "ensemble", "ens"),
        *("realisation", "number", "run", "members", "ens_member", "mem", "simulation", "sim"),
    ),
}
_RUN_DIMS = {name for names in _RUN_LABELS.values() for name in names}
# ERA5 keeps its final and its preliminary months in two layers.
_VERSION_DIMS = {"expver"}
_PRESSURE_UNITS = ("pa", "hpa", "mb", "mbar", "millibar", "millibars")


def read_arrays(path: Path, wanted: Sequence[str] | None) -> Contents:
    with open_store(path) as (dataset, close):
        time = find_time_axis(dataset, path, bool(cesm_case(dataset.attrs, path)))
        return _File(path, dataset, time, find_spaces(dataset, time.dim, path), close).contents(wanted)


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    dataset: xr.Dataset
    time: TimeAxis
    spaces: list[Space]
    close: Callable[[], None]

    def contents(self, wanted: Sequence[str] | None) -> Contents:
        found = Contents()
        places = self._places(found.unreadable, wanted or ())
        known_as = naming.meanings({name: self._described(name) for name in places})
        if self.time.dim is not None:
            timed = {name for name in places if self.time.dim in self.dataset.variables[name].dims}
            known_as = {
                name: known for name, known in known_as.items() if name in timed or known in naming.STATIC
            }
        if not known_as and not found.unreadable:
            raise InputError(
                f"{self.path} holds no climate data: nothing in it lies on a time axis or on latitudes and "
                f"longitudes. Its variables are: {', '.join(self._names[:40]) or 'none'}. Leave it out."
            )
        found.present = naming.listed(known_as)
        for choice in naming.choose(known_as, wanted):
            try:
                found.pieces += self._pieces(choice, places[choice.stored])
            except InputError as problem:
                if choice.name not in naming.STATIC or choice.name in (wanted or ()) or wanted == []:
                    raise
                notify(f"{choice.stored} is left out. {problem}")
        return found

    def _places(self, unreadable: dict[str, str], wanted: Sequence[str]) -> dict[str, Space]:
        """The space of each field. Series with no place count if asked for, or if the file has no cells."""
        beside_space = {self.time.dim, self.time.month_dim, *_RUN_DIMS, *_VERSION_DIMS}
        dated = self.time.timings[0].frequency != "undated"
        places, series = {}, {}
        for name, variable in self.dataset.variables.items():
            if name in self._coordinates or variable.dtype.kind not in "iuf":
                continue
            space = next((space for space in self.spaces if set(space.dims) <= set(variable.dims)), None)
            others = [
                str(dim)
                for dim, size in variable.sizes.items()
                if size > 1 and dim not in beside_space and dim not in (space.dims if space else ())
            ]
            if others:
                if (space or self.time.dim in variable.dims) and not naming.AUXILIARY.fullmatch(str(name)):
                    unreadable[str(name)] = (
                        f"In {self.path} it has the dimension {others[0]}, which is not time, an ensemble or "
                        "a place. Select one level, or add the latitudes and longitudes."
                    )
            elif space and (variable.ndim or name in naming.STATIC or self.time.dim is None):
                places[str(name)] = space
            elif dated and self.time.dim in variable.dims and (name in wanted or not self.spaces):
                series[str(name)] = Space(nowhere(self.path), ())
        return places | series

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
            if any(is_cf_axis(variable, axis) for axis in ("latitude", "longitude", "time"))
            or attribute(variable, "units").startswith("radian")
        }
        listed = {*itertools.chain(*named), *attribute(self.dataset, "coordinates").split()} - set(
            naming.STATIC
        )
        dates = {"time", "year", "month", "day", "date", "datesec", "lat", "lon", "latitude", "longitude"}
        return {*map(str, self.dataset.sizes), *listed, *places, *dates, *_RUN_DIMS}

    def _described(self, name: str) -> dict[str, object]:
        """A variable's attributes, and whether it lies on a pressure level."""
        variable = self.dataset.variables[name]
        axes = (
            self.dataset.variables.get(key)
            for key in (*variable.dims, *attribute(variable, "coordinates").split())
        )
        aloft = any(axis is not None and attribute(axis, "units").lower() in _PRESSURE_UNITS for axis in axes)
        return {**variable.attrs, **({naming.ALOFT: True} if aloft else {})}

    def _pieces(self, choice: naming.Choice, space: Space) -> list[Piece]:
        variable = self.dataset.variables[choice.stored]
        if not variable.size:
            raise InputError(f"{self.path}: {choice.stored} has no values. Check the selection that made it.")
        run_dims = [str(dim) for dim in variable.dims if dim in _RUN_DIMS and dim not in space.dims]
        positions = [
            dict(zip(run_dims, index, strict=True))
            for index in np.ndindex(*(variable.sizes[d] for d in run_dims))
        ]
        timings, hint = self.time.timings, "_".join(name_words(self.path, self._names))
        if choice.name in naming.STATIC:
            timings, positions = [Timing.of_steps("undated", np.zeros(1))], positions[:1]
        runs = [self._run(position) for position in positions]
        if len(set(runs)) < len(runs):
            runs = [run._replace(member=f"{run.member}#{number}") for number, run in enumerate(runs, 1)]
        pieces = []
        for month, timing in enumerate(timings):
            layer = {str(self.time.month_dim): month} if self.time.month_dim in variable.dims else {}
            sources = [self._run_source(choice.stored, position | layer, space) for position in positions]
            anomaly = naming.anomaly_base(choice.stored, variable.attrs, self.dataset.attrs)
            field = Field(self.path, choice, variable.attrs, anomaly, timing, space.cells, sources)
            sources, attributes = convert(field)
            if "anomaly" in attributes and (addend := self._climatology(field, space)):
                sources = [replace(source, addend=addend) for source in sources]
                del attributes["anomaly"]
            for position, source, run in zip(positions, sources, runs, strict=True):
                calendar = calendar_name(self._label(["calendar"], position) or timing.calendar)
                pieces.append(
                    Piece(
                        self.path,
                        run,
                        choice.name,
                        attributes,
                        replace(timing, calendar=calendar),
                        space.cells,
                        source,
                        label=self._label(["simulation"], position) or "",
                        name_hint=hint,
                        synthetic=attribute(self.dataset, "synthetic") == "yes",
                        stored_together=variable.encoding.get("preferred_chunks", {}).get(self.time.dim, 1),
                    )
                )
        return pieces

    def _run_source(self, name: str, position: dict[str, int], space: Space) -> Source:
        variable, dims = self.dataset.variables[name], (self.time.dim, *space.dims)
        source = self._source(variable.isel(position), self.time.dim, space)
        direct = direct_records(source.stored, self.path, name, variable, position, dims, LEAST_FILL_VALUE)
        return replace(source, stored=direct)

    def _source(self, variable: xr.Variable, record_dim: str | None, space: Space) -> Source:
        needed = {record_dim, *space.dims}
        variable = variable.isel(
            {dim: 0 for dim, size in variable.sizes.items() if size == 1 and dim not in needed}
        )
        record_dim = record_dim if record_dim in variable.dims else None
        return Source(StoredRecords(self.path, variable, record_dim, space.dims, self.close), space.kept)

    def _climatology(self, field: Field, space: Space) -> tuple[Source, np.ndarray] | None:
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
            sources=[self._source(normals, dim, space)],
        )
        return convert(stored)[0][0], field.timing.place_in_year(count)

    @cached_property
    def _names(self) -> list[str]:
        return list(map(str, self.dataset.variables))

    @cached_property
    def _labels(self) -> dict[str, xr.Variable]:
        """The file's labels of its runs, as text."""
        return {
            str(name): xr.Variable(variable.dims, np.reshape(texts(variable), variable.shape))
            for name, variable in self.dataset.variables.items()
            if name in {*_RUN_DIMS, "calendar"} and set(variable.dims) <= _RUN_DIMS
            if variable.ndim or variable.dtype.kind not in "iuf"
        }

    def _label(self, names: Sequence[str], position: dict[str, int]) -> str | None:
        for name in names:
            if (label := self._labels.get(name)) is not None and set(label.dims) <= set(position):
                return str(label.values[tuple(position[str(dim)] for dim in label.dims)])
            if name in position:
                return str(position[name] + 1)
        return None

    def _run(self, position: dict[str, int]) -> Run:
        model, scenario, member = (self._label(names, position) for names in _RUN_LABELS.values())
        stated = identify(
            self.dataset.attrs, self.path, self._names if scenario is None else None, model or ""
        )
        if member is not None and member == self._label(["simulation"], position):
            for known in filter(None, (model, scenario)):
                member = member.removeprefix(known).lstrip("_")
        return Run(
            stated.model if model is None else model,
            stated.scenario if scenario is None else plain_scenario(scenario),
            stated.member if member is None else member,
        )
