"""The sections of the reports on dates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.indicator.validation.scores import fit_metrics, run_metrics
from climsignal.report.indicator import charts, panels, wording
from climsignal.report.maps import Atlas, MapPanel
from climsignal.report.names import variable_name
from climsignal.report.page import Draw, Report
from climsignal.sphere.cells import Cells

Outlines = Mapping[str, Any] | None

_RECORDS_SHOWN, _CASES_SHOWN, _COMPOSITES_SHOWN, _MOST_FRAMES = 4, 6, 6, 10
# A composite of fewer maps is not drawn at all.
_LEAST_SAMPLE = 3
_METHODS = {
    "lrp": "LRP α1β0, winning class",
    "lrp_all_classes": "LRP α1β0, all classes",
    "lrp_epsilon": "LRP-ε",
    "integrated_gradients": "Integrated gradients",
}
_DETECTION = (
    "Change is detected when the mean date of a record's last ten years is later, relative to its reference "
    "period, than in 95% of unforced records. The test is one-sided: a move to earlier dates does not count, "
    "and one unforced record in twenty is detected falsely. The detection year is the first after the "
    "reference period from which the shift stays above that threshold, so it depends on that period. The "
    "unforced records have the spectrum of the {null}. Detection does not say which forcing is the cause."
)


def fit_report(results: xr.Dataset, outlines: Outlines = None) -> Report:
    metrics = fit_metrics(results)
    report = _report(
        "Where forced change shows, and since when", results, *wording.fit_finding(results, metrics)
    )
    atlas = Atlas(Cells.of(results), outlines)
    _skill(report, results, metrics)
    if (observed := charts.observed_part(results)) is not None:
        report.section("Observations", _DETECTION.format(null=observed["detection_year"].attrs["null"]))
        _records(report, "observations", observed)
        report.figure(
            "networks",
            partial(charts.networks_figure, observed.isel(simulation=slice(_RECORDS_SHOWN))),
            "Each network's scores on the observations. Shuffled years ignore autocorrelation, so they "
            "understate chance; rely on the detection test above.",
        )
    _patterns(report, results, atlas)
    _cases(report, results, atlas)
    _simpler_views(report, results, atlas)
    report.section(
        "Each run", "" if observed else _DETECTION.format(null=results["detection_year"].attrs["null"])
    )
    report.table(
        wording.runs_table(metrics["runs"]), "A run is scored only by networks that never saw it.", "runs"
    )
    return report


def apply_report(results: xr.Dataset, outlines: Outlines = None) -> Report:
    runs = run_metrics(results)
    report = _report("The dates of these maps", results, *wording.apply_finding(results, runs))
    method = "Dates and detection", _DETECTION.format(null=results["detection_year"].attrs["null"])
    if results.sizes["simulation"] > _RECORDS_SHOWN:
        _all_runs(report, results)
        report.section(*method)
        _records(report, "records", results)
    else:
        _records(report, "records", results)
        report.section(*method)
    report.table(wording.runs_table(runs), "Dates against true years, within the years trained on.", "runs")
    if "case" in results.dims:
        _cases(report, results, Atlas(Cells.of(results), outlines))
    return report


def records_report(results: xr.Dataset, outlines: Outlines = None) -> Report:
    """The figures of `Indicator.predict` or `Indicator.detect`."""
    report = _report("The dates of these maps", results)
    results = results if "simulation" in results.dims else results.expand_dims("simulation")
    if results.sizes["simulation"] > _RECORDS_SHOWN and "predicted_year" in results:
        _all_runs(report, results)
    _records(report, "records", results)
    return report


def explanation_report(results: xr.Dataset, outlines: Outlines = None) -> Report:
    """The figures of `Indicator.explain`."""
    report = _report("Why these maps have their dates", results)
    cases = results.rename(
        {name: f"case_{name}" for name in results.data_vars if "case" in results[name].dims}
    )
    _cases(report, cases, Atlas(Cells.of(results), outlines))
    return report


def _report(title: str, results: xr.Dataset, answer: str = "", cautions: Sequence[str] = ()) -> Report:
    return Report(title, answer, Facts.of(results).synthetic, list(cautions))


def _all_runs(report: Report, results: xr.Dataset) -> None:
    report.figure("dating", partial(charts.all_runs_figure, results), "The date of every map.")


def _records(report: Report, name: str, results: xr.Dataset) -> None:
    caption = "Each record's dates with their 90% intervals, and their shift from its reference period."
    if results.sizes["simulation"] > _RECORDS_SHOWN:
        caption += f" These are the first {_RECORDS_SHOWN}; results.nc has all."
    report.figure(
        name, partial(charts.records_figure, results.isel(simulation=slice(_RECORDS_SHOWN))), caption
    )


def _maps(atlas: Atlas, columns: int, make: Callable[..., list[MapPanel]], *arguments: Any) -> Draw:
    return lambda: atlas.figure(make(*arguments), columns)


def _fields(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    return ((str(name), results.sel(field=name)) for name in results["field"].values)


def _skill(report: Report, results: xr.Dataset, metrics: Mapping[str, Any]) -> None:
    about = results.attrs
    report.figure(
        "dating",
        partial(charts.dating_figure, results, metrics["eras"]),
        "A held-out run is dated by networks that never saw its fold. Grey dates come from all networks, and "
        "are no measure of skill.",
    )
    if about["base_period"]:
        report.caution(
            "Each run is measured from its own base period, which removes its bias. That is an easier task "
            "than dating absolute values, as Barnes et al. (2020) do."
        )
    report.section(
        "How well maps are dated",
        f"{about['networks']} networks of the recipe {about['recipe']} read "
        f"{results.sizes['simulation']} runs.",
    )
    if metrics["held_out_runs"]:
        columns = {
            "test_mae_years": "Networks",
            "global_mean_mae_years": "Global mean alone",
            "ridge_mae_years": "Ridge regression",
            "interval90_coverage": "Coverage of 90% intervals",
            "interval90_width_years": "Their mean width",
        }
        rows = {"All": metrics} | {f"{era['first']}–{era['last']}": era for era in metrics["eras"]}
        table = [
            {"Years": name} | {title: row[key] for key, title in columns.items()}
            for name, row in rows.items()
        ]
        report.table(pd.DataFrame(table), "Held-out mean absolute errors and widths, in years.", "skill")


def _spaced(years: np.ndarray, count: int) -> np.ndarray:
    return (
        years[np.unique(np.linspace(0, len(years) - 1, count).round().astype(int))] if len(years) else years
    )


def _patterns(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    report.section(
        "What the networks look at",
        "Each map averages the relevance of the N maps, within two years of the year shown, that all "
        f"networks together date to within two years. An average of fewer than {charts.THIN_SAMPLE} "
        "is mostly internal variability, and is dotted throughout. Relevance marks reliable "
        "indicators of the year, not the largest change.",
    )
    counts = results["composite_count"].values
    years, ample = (
        results["composite_year"].values[counts >= n] for n in (_LEAST_SAMPLE, charts.THIN_SAMPLE)
    )
    if not len(years):
        report.paragraphs("Too few maps were dated that accurately to average. Give more runs.")
        return
    best = ample if len(ample) >= _COMPOSITES_SHOWN else years
    dots = (
        f"Dots mark where fewer than {panels.AGREEMENT:.0%} of the networks find above-average relevance, "
        f"or where one of {results.attrs['null_networks']} networks trained on shuffled years finds as much."
    )
    for name, field in _fields(results):
        words, since = variable_name(name, capital=False), results.attrs["baseline_period"]
        report.figure(
            f"relevance-{name}",
            _maps(atlas, 3, panels.relevance_panels, field, _spaced(best, _COMPOSITES_SHOWN)),
            f"Where {words} tells the year, by layer-wise relevance propagation (LRP α1β0). {dots}",
        )
        steps = _spaced(years, max(_COMPOSITES_SHOWN, _MOST_FRAMES // results.sizes["field"]))
        report.slider(
            f"years-{name}",
            ((str(year), _maps(atlas, 2, panels.frame_panels, field, year)) for year in steps),
            f"Slide through the years: the runs' mean change in {words} since {since}, and its relevance.",
        )
        signed = _spaced(best, 4)[-3:]
        report.figure(
            f"signed-{name}",
            _maps(atlas, len(signed), panels.signed_panels, field, signed),
            f"Signed contributions of {words}. Red speaks for the date's decade (top) or for a later date "
            "(bottom). They are totals for each cell, so large cells stand out. Integrated gradients "
            f"start from the training runs' mean map of {since}. Dots mark where fewer than "
            f"{panels.AGREEMENT:.0%} of the networks agree on the sign.",
        )
    if results.sizes["place"]:
        report.figure(
            "places",
            partial(charts.places_figure, results),
            f"The percentile of a region's relevance among all places, through time. Circles "
            f"rest on fewer than {charts.THIN_SAMPLE} maps.",
        )
    table = {
        "Method": [_METHODS[name] for name in results["attribution"].values],
        "Shift without its top cells (years)": results["faithfulness"].values,
        "Without random cells (years)": results["faithfulness_of_random_map"].values,
    }
    report.table(
        pd.DataFrame(table),
        "Faithfulness: how far a date moves when 5, 10 or 20% of the cells are set to the method's "
        "baseline. Trust a method's maps only as far as its cells matter more than random ones.",
        "faithfulness",
    )


def _cases(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    if "case" not in results.dims:
        return
    report.section(
        "Single years",
        "Backward optimisation changes a map until it is given its target date. It is a counterfactual, and "
        "sees only the part of a bias that changes the date. The plain change goes where the networks are "
        "most sensitive; the guided change moves cells only toward the training runs, the oddest most. "
        "Anomalies and integrated gradients are measured from those runs' mean map of "
        f"{results.attrs['baseline_period']}.",
    )
    if results.sizes["case"] > _CASES_SHOWN:
        report.paragraphs(f"The first {_CASES_SHOWN} maps are drawn; results.nc has all.")
    shown = results.isel(case=slice(_CASES_SHOWN))
    for number in range(shown.sizes["case"]):
        for name, case in _fields(shown.isel(case=number)):
            outcome = "converged" if case["case_converged"] else "did not converge"
            report.figure(
                f"case-{number + 1}-{name}",
                _maps(atlas, 3, panels.case_panels, case),
                f"{variable_name(name)} of {charts.case_name(case)}. The optimisation toward "
                f"{case['case_target_year'].item():.0f} {outcome}.",
            )
    caption = "The probability of each decade. Dotted lines mark the true years."
    report.figure("classes", partial(charts.classes_figure, shown), caption)


def _simpler_views(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    report.section("Linear regression, and signal to noise")
    report.figure(
        "regression",
        partial(charts.regression_figure, results),
        "Linear regression by gradient descent, without and with a ridge penalty, on the first fold.",
    )
    for name, field in _fields(results):
        words, periods = variable_name(name, capital=False), results.sizes["period"]
        report.figure(
            f"coefficients-{name}",
            _maps(atlas, 2, panels.coefficient_panels, field),
            f"The regression's coefficients for {words}, without and with a ridge penalty λ.",
        )
        signals, since = panels.signal_panels(field), results["signal"].attrs["since"]
        report.figure(
            f"signal-{name}",
            partial(atlas.figure, signals, len(signals) // periods),
            f"The signal is the change in {words} since {since}. The signal-to-noise ratio divides it by the "
            f"interannual standard deviation of {since}. Given three models or members, the last column "
            "divides it by their range.",
        )
