"""The sections of the two reports."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.report.indicator import charts, panels, wording
from climsignal.report.maps import Atlas
from climsignal.report.page import Report
from climsignal.sphere.cells import Cells

Outlines = Mapping[str, Any] | None

_RECORDS_SHOWN, _CASES_SHOWN, _COMPOSITES_SHOWN, _MOST_FRAMES = 4, 6, 6, 18
# A composite of fewer maps is not drawn at all.
_LEAST_SAMPLE = 3
_METHODS = {
    "lrp": "LRP α1β0, winning class",
    "lrp_all_classes": "LRP α1β0, all classes",
    "lrp_epsilon": "LRP-ε",
    "integrated_gradients": "Integrated gradients",
}
_DETECTION = (
    "A record is detected when the mean date of its last ten years has moved further from that of its base "
    "period than in 95% of unforced records, so one unforced record in twenty is detected falsely. The year "
    "given is the one from which it stays beyond. The unforced records have the spectrum of the {null}, and "
    "are rebased as the data are. Detection does not say which forcing is the cause."
)


def fit_report(results: xr.Dataset, metrics: Mapping[str, Any], outlines: Outlines = None) -> Report:
    finding = wording.fit_finding(results, metrics)
    report = Report("Where forced change shows, and since when", finding, "synthetic" in results.attrs)
    atlas = Atlas(Cells.of(results), outlines)
    _skill(report, results, metrics)
    if (observed := charts.observed_part(results)) is not None:
        report.section("Observations", _DETECTION.format(null=observed["detection_year"].attrs["null"]))
        shown = observed.isel(simulation=slice(_RECORDS_SHOWN))
        report.figure(
            "observations", charts.records_figure(shown), "Dates of the observed maps, and detection."
        )
        report.figure(
            "networks",
            charts.networks_figure(shown),
            "Each network's scores on the observations. Shuffled years ignore autocorrelation, so they "
            "understate chance; rely on the detection test above.",
        )
    _patterns(report, results, atlas)
    _cases(report, results, atlas)
    _simpler_views(report, results, atlas)
    report.section(
        "Each run", "" if observed else _DETECTION.format(null=results["detection_year"].attrs["null"])
    )
    table = wording.runs_table(metrics["runs"], results["date_shift"])
    report.table(table, "A run is scored only by networks that never saw it.", "runs")
    return report


def apply_report(results: xr.Dataset, runs: Sequence[Mapping[str, Any]], outlines: Outlines = None) -> Report:
    report = Report(
        "The dates of these maps", wording.apply_finding(results, runs), "synthetic" in results.attrs
    )
    report.section("Dates and detection", _DETECTION.format(null=results["detection_year"].attrs["null"]))
    caption = "Dates with their intervals, and detection."
    if len(runs) > _RECORDS_SHOWN:
        report.figure("dating", charts.all_runs_figure(results), "The date of every map.")
        caption += f" These are the first {_RECORDS_SHOWN} runs; results.nc has all."
    report.figure("records", charts.records_figure(results.isel(simulation=slice(_RECORDS_SHOWN))), caption)
    table = wording.runs_table(runs, results["date_shift"])
    report.table(table, "Dates against true years, within the years trained on.", "runs")
    if "case" in results.dims:
        _cases(report, results, Atlas(Cells.of(results), outlines))
    return report


def _fields(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    return ((str(name), results.sel(field=name)) for name in results["field"].values)


def _skill(report: Report, results: xr.Dataset, metrics: Mapping[str, Any]) -> None:
    about = results.attrs
    easier = (
        " Each run is measured from its own base period, which removes its bias. That is an easier task "
        "than dating absolute values, as Barnes et al. (2020) do."
    )
    report.section(
        "How well maps are dated",
        f"{about['networks']} networks of the recipe {about['recipe']} read {wording.task(results)} from "
        f"{results.sizes['simulation']} runs." + (easier if about["base_period"] else ""),
    )
    report.figure(
        "dating",
        charts.dating_figure(results, metrics["eras"]),
        "A held-out run is dated by networks that never saw its fold. Grey dates come from all networks, and "
        "are no measure of skill.",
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
        "is mostly weather: it is marked, and gets no dots. Relevance marks reliable indicators of the year, "
        "not the largest change.",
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
        f"Dots: {panels.AGREEMENT:.0%} of the networks give more than an even share, and relevance exceeds "
        f"that of all {results.attrs['null_networks']} networks trained on shuffled years."
    )
    for name, field in _fields(results):
        shown = panels.relevance_panels(field, _spaced(best, _COMPOSITES_SHOWN))
        report.figure(
            f"relevance-{name}",
            atlas.figure(shown, 3),
            f"Where {name} tells the year, by layer-wise relevance propagation (LRP α1β0). {dots}",
        )
        steps = _spaced(years, max(_COMPOSITES_SHOWN, _MOST_FRAMES // results.sizes["field"]))
        pairs = zip(panels.forced_panels(field, steps), panels.relevance_panels(field, steps), strict=True)
        report.slider(
            f"years-{name}",
            ((str(year), atlas.figure(pair)) for year, pair in zip(steps, pairs, strict=True)),
            f"Slide through the years: the runs' mean change in {name} since "
            f"{results.attrs['baseline_period']}, and its relevance.",
        )
        signed = _spaced(best, 4)[-3:]
        report.figure(
            f"signed-{name}",
            atlas.figure(panels.signed_panels(field, signed), len(signed)),
            f"Signed attributions for {name}: red speaks for the date's decade (top) or for a later date "
            "(bottom). They are totals for each cell, so large cells stand out. Integrated gradients "
            f"start from the training runs' mean map of {results.attrs['baseline_period']}. Dots: "
            f"{panels.AGREEMENT:.0%} of the networks agree on the sign.",
        )
    if results.sizes["place"]:
        report.figure(
            "places",
            charts.places_figure(results),
            f"A region's rank in relevance. Circles rest on fewer than {charts.THIN_SAMPLE} maps.",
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
        f"The first {_CASES_SHOWN} maps are drawn; results.nc has all."
        * (results.sizes["case"] > _CASES_SHOWN),
    )
    shown = results.isel(case=slice(_CASES_SHOWN))
    report.figure(
        "classes", charts.classes_figure(shown), "Probability of each decade. Dotted: the true year."
    )
    for number in range(shown.sizes["case"]):
        for name, case in _fields(shown.isel(case=number)):
            outcome = "converged" if case["case_converged"] else "did not converge"
            report.figure(
                f"case-{number + 1}-{name}",
                atlas.figure(panels.case_panels(case), 3),
                f"{charts.case_name(case)}, {name}. The optimisation toward "
                f"{case['case_target_year'].item():.0f} {outcome}.",
            )


def _simpler_views(report: Report, results: xr.Dataset, atlas: Atlas) -> None:
    report.section("Linear regression, and signal to noise")
    report.figure(
        "regression",
        charts.regression_figure(results),
        "Linear regression by gradient descent, without and with a ridge penalty, on the first fold.",
    )
    for name, field in _fields(results):
        figure = atlas.figure(panels.coefficient_panels(field))
        report.figure(f"coefficients-{name}", figure, f"The regression's coefficients for {name}.")
        signals = panels.signal_panels(field)
        report.figure(
            f"signal-{name}",
            atlas.figure(signals, len(signals) // results.sizes["period"]),
            f"Change in {name} since {results['signal'].attrs['since']}; that over the year-to-year "
            "deviation of those first years; and, given three models or members, that over their range.",
        )
