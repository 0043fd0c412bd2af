"""The three files that every `--out DIR` holds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from climsignal.data.assumptions import require_used
from climsignal.report.page import Report
from climsignal.runtime.provenance import as_attributes
from climsignal.runtime.writing import write_json


def write_results(
    folder: Path,
    report: Report,
    results: xr.Dataset,
    metrics: Mapping[str, Any],
    record: Mapping[str, Any],
    notices: Sequence[str],
) -> None:
    """Write `report.html`, `results.nc` and `metrics.json`, each with the provenance `record`."""
    require_used()
    folder.mkdir(exist_ok=True)
    label = {"synthetic": "yes"} if report.synthetic else {}
    results.assign_attrs(**as_attributes(record), **label).to_netcdf(folder / "results.nc")
    summary = {"finding": report.finding, "synthetic": report.synthetic, "notices": list(notices)}
    write_json(folder / "metrics.json", {**metrics, **summary, "provenance": dict(record)})
    report.write(folder, notices, record)
