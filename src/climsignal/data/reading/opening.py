"""Open users' files as an ensemble, or as static fields."""

from collections.abc import Sequence

import xarray as xr

from climsignal.data.reading.assembly import Step, assemble, static_fields
from climsignal.data.reading.collecting import Collection, collect, named_files, wanted_names
from climsignal.data.reading.joining import Runs, join
from climsignal.data.reading.paths import Paths, expand_paths
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.regrid import regrid


def open_ensemble(
    paths: Paths, variables: str | Sequence[str] | None = None, each: Step | None = None
) -> xr.Dataset:
    """Files, folders or patterns as one lazy ensemble on (simulation, time, <space>).

    `variables` go by any of their names, and default to all. Relief and land fraction come along where
    the files have them. Runs on different grids are brought to the coarsest. `each`, if given, is first
    applied to the ensemble of each native grid; it must keep the runs and the variables.
    """
    files, wanted = expand_paths(paths), wanted_names(variables)
    found = collect(files, wanted)
    if not found.dated:
        path = (found.undated or found.static)[0].path
        raise InputError(
            f"{path} has no dates: it is a climatology or a fixed map, and not a series in time. "
            "Give monthly or annual data. Relief and land fraction go in --static."
        )
    ensemble = assemble(dated_runs(found, wanted), found.static, each)
    order = [name for name in wanted or () if name in ensemble]
    ordered = {
        name: ensemble[name].variable for name in order + [name for name in ensemble if name not in order]
    }
    return xr.Dataset(ordered, ensemble.coords, ensemble.attrs)


def dated_runs(found: Collection, wanted: Sequence[str] | None) -> Runs:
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


def open_static(paths: Paths) -> xr.Dataset:
    """Relief `orog` (m) and land fraction `sftlf`, whichever the files have, on the grid of the first."""
    files = expand_paths(paths)
    found = collect(files, wanted=[])
    cells = found.static[0].cells
    static = xr.Dataset(coords=cells.grid.copy(deep=True).coords)
    for other in dict.fromkeys(piece.cells for piece in found.static):
        fields = regrid(xr.Dataset(static_fields(found.static, other), other.grid.coords), cells)
        static = static.assign({name: field.variable for name, field in fields.items() if name not in static})
    return static
