"""Fit an emulator and report on it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from climsignal.emulator.drivers.aerosol import TRAINING_FORCING
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.overview import overview, training_forcing
from climsignal.learning.distributed import is_main_process
from climsignal.report.emulator import fit_report
from climsignal.report.page import Report
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import check_target, staged
from climsignal.workflows.emulator_inputs import TrainingInputs, input_paths, read_training_inputs
from climsignal.workflows.results import write_results


def fit_files(
    emulator: Emulator,
    files: Sequence[str],
    forcing: Path | None,
    static: Path | None,
    out: Path,
    overwrite: bool = False,
) -> Report | None:
    """Under `torchrun` only the main process writes, and the others return None."""
    check_target(out, overwrite, input_paths(files, forcing, static), kind="emulator")
    with collect_notices() as notices:
        inputs = read_training_inputs(files, forcing, static)
    if not is_main_process():
        emulator.fit(inputs.runs, inputs.forcing, inputs.static)
        return None
    return fit_ensemble(emulator, inputs, out, overwrite, notices)


def fit_ensemble(
    emulator: Emulator,
    inputs: TrainingInputs,
    out: Path,
    overwrite: bool = False,
    earlier_notices: Sequence[str] = (),
) -> Report:
    with (
        staged(out, overwrite, inputs.paths, resumable=True, kind="emulator") as draft,
        collect_notices() as notices,
    ):
        emulator.fit(inputs.runs, inputs.forcing, inputs.static, work=draft.parent / "checkpoints")
        results = overview(emulator)
        report = fit_report(results)
        each = {model.name: _summary(model.summary) for model in emulator.models}
        metrics: dict[str, Any] = {"held_out": emulator.held_out, "skill": emulator.skill}
        metrics |= {"climate_models": each} if len(each) > 1 else each[emulator.model.name]
        record = provenance(emulator.settings.model_dump(), inputs.paths)
        emulator.write(draft)
        if emulator.settings.aerosol:
            training_forcing(emulator).to_csv(draft / TRAINING_FORCING, index=False, float_format="%.7g")
        write_results(draft, report, results, metrics, record, [*earlier_notices, *notices])
    return report


def _summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    training = {key: value for key, value in summary.get("training", {}).items() if key != "curves"}
    return {"held_out": summary["held_out"], "skill": summary["skill"], "training": training}
