"""Fit an indicator, apply one, or extract a forced response: read, compute, save and report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from climsignal.data.reading import RunsLike, expand_paths
from climsignal.indicator.extraction.extract import extract
from climsignal.indicator.indicator import Indicator
from climsignal.indicator.inputs.runs import as_outlines
from climsignal.indicator.settings import Years
from climsignal.indicator.validation.scores import extraction_metrics, fit_metrics, run_metrics
from climsignal.report.indicator.extraction import extraction_report
from climsignal.report.indicator.pages import apply_report, fit_report
from climsignal.report.page import Report
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import staged
from climsignal.workflows.results import write_results


def fit_and_report(
    indicator: Indicator,
    runs: RunsLike,
    out: str | Path,
    observations: Sequence[RunsLike] = (),
    control: RunsLike | None = None,
    regions: str | Path | None = None,
    explain: Sequence[int] = (),
    overwrite: bool = False,
    since: Years | None = None,
) -> Report:
    """Fit `indicator`, and write the model, its analyses and their report to the folder `out`."""
    inputs = _inputs([*(runs if isinstance(runs, list | tuple) else [runs]), *observations, control], regions)
    with staged(out, overwrite, inputs, kind="indicator") as draft, collect_notices() as notices:
        outlines = as_outlines(regions)
        indicator.fit(runs, list(observations), explain, control=control, since=since, regions=outlines)
        results = indicator.analyse(regions=outlines)
        report = fit_report(results, outlines or indicator.trained.layout.outlines)
        indicator.write(draft)
        settings = indicator.trained.settings.model_dump() | {"device": indicator.device.type}
        write_results(draft, report, results, fit_metrics(results), provenance(settings, inputs), notices)
    return report


@dataclass(frozen=True)
class ApplyOptions:
    """The options of `climsignal indicator apply`."""

    control: str | Path | None = None
    explain: Sequence[int] = ()
    target: int | None = None
    reference: str | Path | None = None
    period: tuple[int, int] | None = None
    regions: str | Path | None = None
    seed: int | None = None
    since: Years | None = None


def apply_files(
    model: str | Path,
    files: Sequence[str | Path],
    out: str | Path,
    job: ApplyOptions,
    overwrite: bool = False,
) -> Report:
    if job.target is not None and not job.explain:
        raise InputError("--target is the date sought for an explained map. Add --explain YEAR.")
    inputs = [Path(model), *_inputs([*files, job.control, job.reference], job.regions)]
    with staged(out, overwrite, inputs, kind="indicator application") as draft, collect_notices() as notices:
        outlines = as_outlines(job.regions)
        indicator = Indicator.load(model, outlines)
        results = indicator.apply(
            list(files),
            job.control,
            job.explain,
            job.target,
            job.reference,
            job.period,
            job.seed,
            since=job.since,
        )
        each = run_metrics(results)
        metrics = {"runs": each, "networks": results.attrs["networks"]}
        if len(each) == 1:
            metrics |= {"obs_correlation": each[0]["correlation"], "obs_slope": each[0]["slope"]}
        report = apply_report(results, outlines or indicator.trained.layout.outlines)
        record = provenance({**vars(job), "model": indicator.trained.settings.model_dump()}, inputs)
        write_results(draft, report, results, metrics, record, notices)
    return report


def extract_files(
    files: Sequence[str],
    observations: Sequence[str],
    natural: Sequence[str],
    regions: Path | None,
    out: Path,
    overwrite: bool = False,
    **choices: Any,
) -> Report:
    """`choices` are those of `extract`."""
    inputs = _inputs([*files, *observations, *natural], regions)
    with staged(out, overwrite, inputs, kind="forced response") as draft, collect_notices() as notices:
        outlines = as_outlines(regions)
        results = extract(files, observations, natural=natural or None, regions=outlines, **choices)
        report = extraction_report(results, outlines)
        write_results(
            draft, report, results, extraction_metrics(results), provenance(choices, inputs), notices
        )
    return report


def _inputs(data: Sequence[Any], regions: str | Path | None) -> list[Path]:
    """The files among them."""
    paths = [path for path in data if isinstance(path, str | Path)]
    return [*(expand_paths(paths) if paths else []), *([Path(regions)] if regions else [])]
