"""Carry out a study, and write its report, results and tables."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import xarray as xr

from climsignal.assessment.assessing import Assessment, StudyLike
from climsignal.data.assumptions import require_used
from climsignal.data.output import write_csv
from climsignal.report.assessment import numbers
from climsignal.report.assessment.story import assessment_report
from climsignal.report.page import Report
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import check_target, staged
from climsignal.workflows.results import write_results

_PATHWAY_METRICS = ("members", "warming", "injection_rate", "rate_after_stop", "looks_like", "detection_year")


def assess_study(
    study: StudyLike,
    out: str | Path,
    given: Mapping[str, Any] | None = None,
    seed: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Report:
    """`assess`, with its report and results written to a folder. Called again after a kill, it resumes.

    Parameters
    ----------
    study, given, scheduler, device
        As for `assess`.
    out
        The folder.
    seed
        Replaces the study's.
    overwrite
        Whether to replace an earlier result.
    """
    own_file = [] if isinstance(study, Mapping) else [Path(study)]
    check_target(out, overwrite, own_file, kind="assessment")
    with collect_notices() as notices:
        assessment = Assessment(study, given, device, seed)
        require_used()
        inputs = [*own_file, *assessment.inputs.paths]
        with staged(out, overwrite, inputs, resumable=True, kind="assessment") as draft:
            results = assessment.run(scheduler, draft.parent)
            report = assessment_report(results, assessment.outlines)
            record = provenance(assessment.study.model_dump(exclude_none=True), inputs)
            write_results(draft, report, results, _metrics(results), record, notices)
            for name, table in numbers.csv_tables(results).items():
                write_csv(table, draft / name)
    return report


def write_synthetic_study(folder: Path) -> Path:
    """The demo's study, for a `folder` that holds `emulator/`, `indicator/` and `forcing.csv`."""
    return _copy_study("synthetic-study.toml", folder / "study.toml")


def write_injection_study(folder: Path) -> Path:
    """A study on `builtin:sai`, which needs no other file."""
    return _copy_study("injection-study.toml", folder / "injection-study.toml")


def _copy_study(name: str, path: Path) -> Path:
    path.write_bytes(files("climsignal.assessment").joinpath(name).read_bytes())
    return path


def _metrics(results: xr.Dataset) -> dict[str, Any]:
    """Of a spread over members, the median."""
    pathways = results[[name for name in _PATHWAY_METRICS if name in results]]
    pathways = pathways.sel(quantile=0.5, drop=True) if "quantile" in pathways.dims else pathways
    if "control_miss" in results:
        pathways["control_miss"] = results["control_miss"].sel(metric="global_mean", drop=True).mean("year")
    return {
        "reference": results.attrs["reference"],
        "confidence": results.attrs["confidence"],
        "risks": numbers.risk_numbers(results).to_dict("records"),
        "pathways": pathways.to_dataframe().to_dict("index"),
    }
