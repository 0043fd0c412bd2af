"""The job behind `emulator evaluate`: read, score, report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.assumptions import require_used
from climsignal.data.forcing import read_forcing
from climsignal.data.reading import open_ensemble
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.scoring import evaluate, overall
from climsignal.emulator.store import model_folder
from climsignal.report.evaluation import evaluation_report
from climsignal.report.page import Report
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import staged
from climsignal.workflows.emulator_inputs import input_paths
from climsignal.workflows.results import write_results

# Results along these dimensions alone are small enough for metrics.json.
_NAMED_DIMS = ("predictor", "emulator", "source", "variable", "index", "pair", "input", "mode", "season")


def evaluate_files(
    model: Path,
    files: Sequence[str],
    forcing: Path | None,
    out: Path,
    scenario_map: Mapping[str, str] | None = None,
    members: int = 12,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    climate_models: Sequence[str] = (),
) -> Report:
    inputs = input_paths(files, forcing, model_folder(model))
    with staged(out, overwrite, inputs, kind="emulator evaluation") as draft, collect_notices() as notices:
        emulator = Emulator.load(model, device).select(climate_models)
        table = read_forcing(forcing) if forcing else None
        runs = open_ensemble(files)
        require_used()
        result = evaluate(emulator, runs, table, members, seed, scenario_map)
        return _write(draft, result, emulator, notices, inputs, scenario_map)


def evaluate_ensemble(
    emulator: Emulator,
    runs: xr.Dataset,
    forcing: pd.DataFrame | None,
    out: Path,
    members: int = 12,
    seed: int = 0,
    overwrite: bool = False,
) -> Report:
    """The same job on runs in memory."""
    with staged(out, overwrite, kind="emulator evaluation") as draft, collect_notices() as notices:
        return _write(draft, evaluate(emulator, runs, forcing, members, seed), emulator, notices, (), None)


def _write(
    folder: Path,
    result: xr.Dataset,
    emulator: Emulator,
    notices: Sequence[str],
    inputs: Sequence[Path],
    scenario_map: Mapping[str, str] | None,
) -> Report:
    report = evaluation_report(result)
    settings = {key: result.attrs[key] for key in ("members", "seed")}
    settings |= {"scenario_map": scenario_map or {}, "emulator": emulator.settings.model_dump()}
    write_results(folder, report, result, _metrics(result), provenance(settings, inputs), notices)
    return report


def _metrics(result: xr.Dataset) -> dict[str, Any]:
    scenarios = {}
    for name in result["scenario"].values.tolist():
        one = result.sel(scenario=name)
        scenarios[name] = _figures(one) | {
            "extrapolated_years": one["year"].values[one["extrapolated"].values]
        }
    return {
        "model": result.attrs["model"],
        "held_out": result.attrs["held_out"] == "yes",
        "members": result.attrs["members"],
        "units": _nested(result["units"]),
        **_figures(overall(result)),
        "scenarios": scenarios,
    }


def _figures(scores: xr.Dataset) -> dict[str, Any]:
    small = {str(name): field for name, field in scores.items() if set(field.dims) <= set(_NAMED_DIMS)}
    return {
        name: _nested(field.transpose(*_NAMED_DIMS, missing_dims="ignore")) for name, field in small.items()
    }


def _nested(field: xr.DataArray) -> Any:
    def branch(values: np.ndarray, dims: Sequence[Any]) -> Any:
        if not dims:
            return values
        return {key: branch(part, dims[1:]) for key, part in zip(field[dims[0]].values, values, strict=True)}

    return branch(field.values, field.dims)
