"""What files hold, as `climsignal inspect` tells it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from climsignal.data.assumptions import how_to_assume
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.periods import is_undeclared
from climsignal.data.reading.assembly import assemble
from climsignal.data.reading.joining import join
from climsignal.data.reading.naming import wanted_names
from climsignal.data.reading.opening import RunsLike, collect, dated_runs
from climsignal.data.reading.records import RunSeries
from climsignal.data.reading.timing import step_label
from climsignal.data.variables import VARIABLES
from climsignal.runtime.notices import collect_notices, notify
from climsignal.sphere.cells import Cells, mean_weights
from climsignal.sphere.overlap import has_named_regions, is_rectilinear


def summarise(paths: RunsLike, variables: str | Sequence[str] | None = None) -> dict[str, Any]:
    """A JSON-ready account of the ensemble that the files make. It reads only the first maps.

    `steps` counts the months or years that any file holds. Climatologies and fixed maps have no
    `first` or `last`.
    """
    wanted = wanted_names(variables)
    with collect_notices() as notes:
        found = collect(paths, wanted)
        if found.dated:
            runs = dated_runs(found, wanted)
            ensemble = assemble(runs, found.static)
        else:
            notify(
                "These data have no dates: they are a climatology or fixed maps, and not a series in time."
            )
            runs = join(found.undated or found.static, wanted)
            ensemble = assemble(runs, found.static if found.undated else [])
        if is_undeclared(ensemble):
            notify(
                "Nothing says which months each year's step holds. "
                f"To say so: {how_to_assume('season=ANN', 'season=INITIALS')}."
            )
        facts = Facts.of(ensemble)
        facts.announce()
    annual = "month" not in ensemble.coords
    steps = [_steps(run, annual) for run in runs.values()]
    every = np.unique(np.concatenate(steps))

    def span(held: np.ndarray) -> dict[str, Any]:
        first, last = (step_label(int(step), annual) if found.dated else None for step in held[[0, -1]])
        return {"first": first, "last": last, "steps": len(held)}

    return {
        "simulations": len(runs),
        **span(every),
        "variables": {
            str(name): _described(field, mean_weights(ensemble, str(name)))
            for name, field in ensemble.items()
            if wanted is None or name in wanted
        },
        "frequency": _frequency(ensemble) if found.dated else "undated",
        "space": _space(Cells.of(ensemble)),
        "files": len(found.files),
        "synthetic": facts.synthetic,
        "emulator": facts.emulator or None,
        "extrapolated_from": facts.extrapolated_from,
        "runs": [
            {"simulation": label, **run._asdict(), **span(held)}
            for label, run, held in zip(ensemble["simulation"].values.tolist(), runs, steps, strict=True)
        ],
        "notes": notes,
    }


def _frequency(ensemble: xr.Dataset) -> str:
    if "month" in ensemble.coords:
        return "monthly"
    return "yearly" if is_undeclared(ensemble) else ensemble.attrs.get("season", "annual")


def _steps(variables: dict[str, RunSeries], annual: bool) -> np.ndarray:
    held = [item.steps // 12 if annual and not item.annual else item.steps for item in variables.values()]
    return np.unique(np.concatenate(held))


def _space(cells: Cells) -> str:
    if has_named_regions(cells):
        return f"{len(cells)} regions" if len(cells) > 1 else "1 region"
    scattered = "curvilinear" if len(cells.dims) > 1 else "unstructured"
    kind = "latitude-longitude" if is_rectilinear(cells) else scattered
    return f"{'×'.join(map(str, cells.shape))} {kind} grid"


def _described(field: xr.DataArray, area: np.ndarray) -> dict[str, Any]:
    is_fraction = field.name in VARIABLES and VARIABLES[str(field.name)].quantity == "fraction"
    return {
        "units": "fraction" if is_fraction else field.attrs["units"],
        "first_step_mean": _first_mean(field, area),
        "long_name": field.attrs["long_name"],
        **VariableFacts.of(field).attributes(),
    }


def _first_mean(field: xr.DataArray, area: np.ndarray) -> float | None:
    """The area mean of the valid cells, in the first run and then the first step that has any."""
    lazy = field.chunk().data
    for index in np.ndindex(lazy.numblocks):
        chunk = lazy.blocks[index]
        maps = np.asarray(chunk).reshape(-1, len(area))
        for values in maps[np.isfinite(maps).any(axis=1)][:1]:
            valid = np.isfinite(values) & (area > 0)
            if valid.any():
                return float(f"{np.average(values[valid], weights=area[valid]):.7g}")
    return None
