"""Attribute the warming of records in files, and report it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from climsignal.attribution.warming import attribute
from climsignal.data.reading import expand_paths
from climsignal.emulator.store import model_folder
from climsignal.indicator.attributed import attributed_metrics
from climsignal.report.indicator.attribution import attribution_report
from climsignal.report.page import Report
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import staged
from climsignal.workflows.results import write_results


def attribute_files(
    files: Sequence[str], out: Path, emulator: str, forcing: Path | None, overwrite: bool, **choices: Any
) -> Report:
    """`choices` are the other arguments of `attribute`."""
    inputs = [*expand_paths(files), *([forcing] if forcing else [])]
    protected = [*inputs, model_folder(emulator)]
    with staged(out, overwrite, protected, kind="attribution") as draft, collect_notices() as notices:
        results = attribute(list(files), emulator=emulator, forcing=forcing, **choices)
        report, record = attribution_report(results), provenance(choices | {"emulator": emulator}, inputs)
        write_results(draft, report, results, {"attribution": attributed_metrics(results)}, record, notices)
    return report
