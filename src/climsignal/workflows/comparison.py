"""Compare emulators and types of graph layer, and report on them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from climsignal.emulator.scoring.comparing import compare
from climsignal.report.comparison import comparison_report
from climsignal.report.page import Report
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import staged
from climsignal.workflows.emulator_inputs import input_paths, read_training_inputs
from climsignal.workflows.results import write_results


def compare_files(
    files: Sequence[str],
    forcing: Path | None,
    static: Path | None,
    out: Path,
    options: Mapping[str, Any],
    overwrite: bool = False,
) -> Report:
    """`options` are the keyword arguments of `compare`."""
    paths = input_paths(files, forcing, static)
    with (
        staged(out, overwrite, paths, resumable=True, kind="emulator comparison") as draft,
        collect_notices() as notices,
    ):
        inputs = read_training_inputs(files, forcing, static)
        result = compare(inputs.runs, inputs.forcing, inputs.static, work=draft.parent / "entries", **options)
        report = comparison_report(result)
        write_results(draft, report, result, _metrics(result), provenance(options, paths), notices)
    return report


def _metrics(result: xr.Dataset) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    if "model" in result.dims:
        metrics["held_out"] = result.attrs["held_out"]
        metrics["models"] = _nested(result.drop_dims(["model", "layer"], errors="ignore"), "predictor")
        metrics["training"] = _nested(result.drop_dims(["predictor", "layer"], errors="ignore"), "model")
    if "layer" in result.dims:
        layers = result.drop_dims(["predictor", "model"], errors="ignore")
        metrics["layers"] = _nested(
            layers.rename({n: str(n).removeprefix("layer_") for n in layers}), "layer"
        )
    return metrics


def _nested(scores: xr.Dataset, outermost: str) -> dict[str, Any]:
    """{label: {score: {further labels: value}}}."""

    def by_label(field: xr.DataArray) -> Any:
        if not field.dims:
            return field.item()
        return {part[field.dims[0]].item(): by_label(part) for part in field}

    return {
        label: {name: by_label(field.sel({outermost: label})) for name, field in scores.items()}
        for label in scores[outermost].values.tolist()
    }
