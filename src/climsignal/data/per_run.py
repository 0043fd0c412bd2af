"""Write one CMIP-style NetCDF file for each run, which keeps to CF and which CDO reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cftime
import netCDF4
import numpy as np
import xarray as xr

from climsignal.data import cf
from climsignal.sphere.cells import Cells

_FILL_VALUE = np.float32(1e20)
_LEAST_CHUNK_VALUES = 2**12
_VARIABLES_IN_NAME = 4


class RunFiles:
    """The files of the runs of `outline`, whose values on the time axis are given later, in any order."""

    def __init__(self, outline: xr.Dataset, folder: Path, compress: bool = False) -> None:
        self.outline, self.folder, self.compress = outline, folder, compress
        self.cells = Cells.of(outline)
        self.timed = [str(name) for name, field in outline.items() if "time" in field.dims]
        self._first_steps: dict[int, int] = {}
        self._attributes = cf.file_attributes(outline)
        self._fields = {str(name): cf.field_attributes(field) for name, field in outline.items()}
        self._static = {
            str(name): field.variable.compute() for name, field in outline.items() if name not in self.timed
        }
        self._days = cache(
            lambda calendar: cftime.date2num(cf.time_bounds(outline, calendar), cf.TIME_UNITS, calendar)
        )
        folder.mkdir(exist_ok=True)

    def __getitem__(self, name: str) -> "_Array":
        return _Array(self, name)

    def write(self, run: int, step: int, fields: Mapping[str, np.ndarray]) -> None:
        """Store (time, *space) values from `step`. A file starts where `start` says, or else at step 0."""
        self.start(run, 0)
        with netCDF4.Dataset(self._draft(run), "a") as file:
            for name, values in fields.items():
                first = step - self._first_steps[run]
                file[name].set_auto_maskandscale(False)
                file[name][first : first + len(values)] = np.where(np.isnan(values), _FILL_VALUE, values)

    def write_held(self, run: int, step: int, fields: Mapping[str, np.ndarray]) -> None:
        """Like `write`, in order of time, leaving out the empty steps before and after the run."""
        filled = [np.isfinite(values).reshape(len(values), -1).any(axis=1) for values in fields.values()]
        if len(held := np.flatnonzero(np.any(filled, axis=0))):
            first, stop = int(held[0]), int(held[-1]) + 1
            self.start(run, step + first)
            self.write(run, step + first, {name: values[first:stop] for name, values in fields.items()})

    def start(self, run: int, step: int) -> None:
        if run not in self._first_steps:
            self._first_steps[run] = step
            with netCDF4.Dataset(self._draft(run), "w") as file:
                file.setncatts(self._run_attributes(run))
                self._add_axes(file, run)
                self._add_fields(file)

    def finish(self) -> None:
        """Date the steps that were written, and name each file by them."""
        for run, first in self._first_steps.items():
            with netCDF4.Dataset(self._draft(run), "a") as file:
                steps = slice(first, first + len(file.dimensions["time"]))
                bounds = self._days(file["time"].calendar)[steps]
                file["time_bnds"][:], file["time"][:] = bounds, bounds.mean(axis=1)
            path = self.folder / self._name(run, steps)
            self._draft(run).rename(path.with_stem(f"{path.stem}_{run + 1}") if path.exists() else path)

    def _draft(self, run: int) -> Path:
        return self.folder / f"{run}.nc"

    def _label(self, run: int, name: str) -> str:
        return str(self.outline[name].values[run]) if name in self.outline.coords else ""

    def _name(self, run: int, steps: slice) -> str:
        ends = self.outline["time"].values[steps][[0, -1]]
        monthly = "month" in self.outline.coords
        words = [
            "-".join(self.timed[:_VARIABLES_IN_NAME]),
            "mon" if monthly else self.outline.attrs.get("season", "yr"),
            *(self._label(run, name)[:60] or "unknown" for name in ("model", "scenario", "member")),
            "gn",
            "-".join(f"{date.year:04d}{date.month:02d}" if monthly else f"{date.year:04d}" for date in ends),
        ]
        return "_".join(re.sub(r"(?:[^\w.-]|_)+", "-", word) for word in words) + ".nc"

    def _run_attributes(self, run: int) -> dict[str, Any]:
        names = {"source_id": "model", "experiment_id": "scenario", "variant_label": "member"}
        labels = {key: self._label(run, name) for key, name in (names | {"simulation": "simulation"}).items()}
        attributes = self._attributes | {key: text for key, text in labels.items() if text}
        attributes |= {
            "Conventions": "CF-1.11",
            "frequency": "mon" if "month" in self.outline.coords else "yr",
        }
        if "extrapolated" in self.outline.coords:
            years = self.outline["year"].values[self.outline["extrapolated"].values[run]]
            attributes["extrapolated_years"] = " ".join(map(str, np.unique(years))) or "none"
        return attributes

    def _add_axes(self, file: netCDF4.Dataset, run: int) -> None:
        grid = self.cells.grid
        for dim, size in {"time": None, **grid.sizes, "bnds": 2}.items():
            file.createDimension(str(dim), size)
        calendar = self._label(run, "calendar") or "noleap"
        time = {"standard_name": "time", "long_name": "Time", "axis": "T", "units": cf.TIME_UNITS}
        time |= {"calendar": calendar, "bounds": "time_bnds"}
        if calendar in ("standard", "proleptic_gregorian", "julian"):
            time["units_metadata"] = "leap_seconds: none"
        file.createVariable("time", "f8", ("time",), chunksizes=(512,)).setncatts(time)
        file.createVariable("time_bnds", "f8", ("time", "bnds"), chunksizes=(512, 2))
        for name in ("lat", "lon", "lat_bnds", "lon_bnds", "area"):
            if name in grid.coords:
                values = np.ma.masked_invalid(grid[name].values)
                fill = float(_FILL_VALUE) if values.mask.any() else None
                variable = file.createVariable(name, "f8", tuple(map(str, grid[name].dims)), fill_value=fill)
                variable.setncatts(cf.COORDINATES.get(name, {}))
                if f"{name}_bnds" in grid.coords:
                    variable.setncatts({"bounds": f"{name}_bnds", "axis": "Y" if name == "lat" else "X"})
                variable[:] = values
        if "region" in grid.coords:
            # CF wants numbers in a variable that has its dimension's name.
            names = np.char.encode(grid["region"].values.astype(str), "utf-8")
            file.createDimension("name_length", names.itemsize)
            labels = file.createVariable("region_label", "S1", ("region", "name_length"))
            labels[:] = names[:, None].view("S1")
            labels.setncatts({"long_name": "Region", "_Encoding": "utf-8"})

    def _add_fields(self, file: netCDF4.Dataset) -> None:
        chunk = (
            max(1, min(self.outline.sizes["time"], _LEAST_CHUNK_VALUES // len(self.cells))),
            *self.cells.shape,
        )
        places = {} if self.cells.dims == ("lat", "lon") else {"coordinates": "lat lon"}
        file["area"].setncatts(places)
        if "region_label" in file.variables:
            places = {"coordinates": "lat lon region_label"}
        for name, attributes in self._fields.items():
            timed = name in self.timed
            variable = file.createVariable(
                name,
                "f4",
                ("time",) * timed + self.cells.dims,
                fill_value=_FILL_VALUE,
                zlib=self.compress,
                complevel=1,
                chunksizes=chunk if timed else None,
            )
            variable.setncatts(attributes | places)
            if not timed:
                variable[:] = np.ma.masked_invalid(self._static[name].transpose(*self.cells.dims).values)


@dataclass(frozen=True)
class _Array:
    """One variable of all the files, to be filled as an array on (simulation, time, *space) is."""

    files: RunFiles
    name: str

    def __setitem__(self, place: tuple[slice, ...], values: np.ndarray) -> None:
        runs = range(self.files.outline.sizes["simulation"])[place[0]]
        for run, own in zip(runs, values, strict=True):
            self.files.write(run, place[1].start or 0, {self.name: own})
