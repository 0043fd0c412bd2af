"""The sections of an evaluation's page, and their captions."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from climsignal.emulator.scoring import overall
from climsignal.report.evaluation import charts, panels, tables
from climsignal.report.evaluation.finding import MOST_SHOWN, answer, cautions
from climsignal.report.evaluation.labels import is_monthly, main_variable, names, step_word, with_units
from climsignal.report.maps import Atlas, MapPanel
from climsignal.report.names import scenario_name
from climsignal.report.page import Report

_ANOMALIES = {
    "members": "Internal variability is each member's departure from the mean of the members.",
    "years": "With too few runs, a cell's internal variability is each step's change from a year before, "
    "divided by √2, and an index's is its departure from a smooth trend. Emulated members are treated alike.",
}
_ONE_STEP = (
    "One step ahead, given the simulated steps before. Persistence keeps the last step's departure from "
    "climatology. These errors can lie below the noise floor, and say little about a long run."
)
_PARTS = {
    "unet_alone": "The U-Net alone is the paper's network, with no memory beyond a month.",
    "scaling_alone": "Scaling alone is the mean climate, with no network.",
}


def evaluation_report(result: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    """The page for a result of `scoring.evaluate`.

    The figures and tables of the first scenario have plain names, such as `area-means`; later ones add
    their number, as in `area-means-2`.
    """
    pooled = overall(result)
    title = f"Evaluation of the {result.attrs['model']} emulator"
    report = Report(title, answer(result, pooled), result.attrs.get("synthetic") == "yes")
    report.caution(*cautions(result, pooled))
    atlas, many = Atlas(result, outlines), result.sizes["scenario"] > MOST_SHOWN
    scenarios = [
        _Scenario(report, result, atlas, index) for index in range(1 if many else result.sizes["scenario"])
    ]
    scenarios[0].area_means()
    _scores(report, pooled)
    if many:
        main = main_variable(result)
        caption = f"{with_units(result, main)}, running freely. The figures are of the first row."
        report.table(tables.by_scenario(result, main), caption, "scores-by-scenario")
    for scenario in scenarios:
        if result.sizes["scenario"] > 1:
            scenario.scores()
        scenario.forced_response()
        scenario.calibration()
        scenario.variability()
        scenario.values()
        scenario.inputs()
    return report


def _scores(report: Report, pooled: xr.Dataset) -> None:
    parts = [words for name, words in _PARTS.items() if name in pooled["predictor"]]
    report.section(
        "Scores",
        "Means are by area, over the cells where a variable has values. Lower is better, but for spread over "
        "skill, which should be 1. The noise floor is what a perfect emulator would score, as the "
        "simulated members' differences show it: internal variability that no forcing predicts.",
    )
    report.table(
        tables.scores(pooled, tables.ENSEMBLE_SCORES),
        f"The {pooled.attrs['members']} members as an ensemble, running freely. CRPS is the fair continuous "
        "ranked probability score, in the variable's units.",
        "ensemble-scores",
    )
    report.table(
        tables.scores(pooled.sel(mode="free"), tables.PAPER_ERRORS),
        "Running freely, from forcing alone: mean and largest absolute error (MAE, MaxAE), and the same "
        "relative to the simulated value where that is not zero (MARE, MaxARE). Climatology is the mean "
        "for the time of year over the other years that are scored.",
        "free-errors",
    )
    report.table(
        tables.scores(pooled.sel(mode="one_step"), tables.PAPER_ERRORS),
        " ".join([_ONE_STEP, *parts]),
        "one-step-errors",
    )


class _Scenario:
    def __init__(self, report: Report, result: xr.Dataset, atlas: Atlas, index: int) -> None:
        self._is_alone, result = result.sizes["scenario"] == 1, result.isel(scenario=index)
        scored = result["annual_mean"].sel(source="real").notnull().any(["run", "index"]).values
        first, last = np.flatnonzero(scored)[[0, -1]]
        # One of several climate models may lack a variable.
        present = result["late_map"].sel(source="real").notnull().any(result["area"].dims).values
        self._result = result.isel(year=slice(first, last + 1), variable=present)
        self._report, self._atlas, self._suffix = report, atlas, f"-{index + 1}" if index else ""
        self._model = result.attrs["model"]
        self._steps = "monthly" if is_monthly(result) else "annual"

    def _text(self, key: str) -> str:
        return str(self._result[key].item())

    def _section(self, heading: str, *paragraphs: str) -> None:
        named = f"{scenario_name(self._text('scenario'))}: {heading}"
        self._report.section(heading.capitalize() if self._is_alone else named, *paragraphs)

    def _figure(self, name: str, draw: Callable[[xr.Dataset], Figure], caption: str) -> None:
        self._report.figure(name + self._suffix, partial(draw, self._result), caption)

    def _table(self, name: str, table: pd.DataFrame, caption: str) -> None:
        self._report.table(table, caption, name + self._suffix)

    def _maps(self, name: str, maps: Callable[[xr.Dataset], Iterable[MapPanel]], caption: str) -> None:
        def draw(result: xr.Dataset) -> Figure:
            drawn = list(maps(result))
            return self._atlas.figure(drawn, len(drawn) // result.sizes["variable"])

        if self._result["area"].size > 1:
            self._figure(name, draw, caption)

    def scores(self) -> None:
        result = self._result
        errors = {mode: result["mae"].sel(mode=mode, drop=True) for mode in names(result, "mode")}
        columns = {"free": "MAE, running freely", "one_step": "MAE, one step ahead"} | tables.ENSEMBLE_SCORES
        self._section("scores")
        self._table("scenario-scores", tables.scores(result.assign(errors), columns), "This scenario alone.")

    def area_means(self) -> None:
        caption = (
            f"{scenario_name(self._text('scenario'))}: annual area means of each simulated run, and the mean "
            "and range of the emulated members."
        )
        self._figure("area-means", charts.area_means, caption)

    def forced_response(self) -> None:
        result, early, late = self._result, self._text("early_years"), self._text("late_years")
        if early or self._suffix:
            self._section("forced response")
        if self._suffix:  # The first scenario's opens the page.
            self.area_means()
        if early:
            caption = f"Change from {early} to {late}, and the error of the mean map of {late}."
            self._maps("forced-response", panels.forced_response, caption)
            caption = "Root-mean-square size of those maps. The noise floor is what variability leaves."
            self._table("forced-response-errors", tables.forced_response(result), caption)

    def calibration(self) -> None:
        self._section("spread")
        self._figure(
            "rank-histograms",
            charts.rank_histograms,
            "Where the simulated value falls among the members. A U means too little spread, a dome too "
            "much, and a slope a bias. Cases in which every value is the same are left out.",
        )
        self._figure(
            "spread-skill",
            charts.spread_against_skill,
            "Each dot is a cell: the spread of the members against the error of their mean. Above the line, "
            "the emulator is too sure of itself.",
        )

    def variability(self) -> None:
        result = self._result
        if result["annual_sd"].isnull().all():
            return
        self._section("variability", _ANOMALIES[self._text("variability_from")])
        caption = "Internal variability. SD is standard deviation; those of cells are averaged by area."
        self._table("variability", tables.variability(result), caption)
        caption = (
            f"The runs' SD of {self._steps} anomalies, and the emulated SD's error. Grey cells hardly vary."
        )
        self._maps("variability-maps", panels.variability, caption)
        if result["spectrum"].sel(source="real").notnull().any():
            self._figure(
                "spectra",
                charts.spectra,
                f"Power spectra and autocorrelations of {self._steps} internal variability.",
            )
        if len(indices := tables.el_nino_and_rain(result)):
            self._table("indices", indices, "Over all members and years. Shares and percentiles are by area.")
        if "pair" in result.dims and result.sizes["variable"] > 1:
            self._table(
                "correlations",
                tables.correlations(result),
                "Correlation between two variables' anomalies in a cell, averaged by area, and the "
                "root-mean-square error of its map.",
            )

    def values(self) -> None:
        result, model = self._result, self._model
        year = int(result["year"][-1])
        date = f"January {year}" if is_monthly(result) else year
        self._section(f"single {step_word(result)}s")
        self._maps(
            "january",
            panels.january,
            f"{date}, running freely: the mean of the "
            f"{model} emulator's members, their standard deviation, and that mean minus one simulated run.",
        )
        caption = f"The runs' values against the {model} emulator's, in cells and times drawn by area."
        self._figure("scatter", charts.scatter, caption)
        if "rain" in result.dims and "pr" in result["variable"]:
            self._figure(
                "rain-histogram",
                charts.rain_histogram,
                "Precipitation above 0.1 mm/day in the runs and the emulated members; the log "
                "scale shows the tails. A best guess is rightly narrower than either.",
            )

    def inputs(self) -> None:
        if "input" in self._result.dims and self._result["mae_with_input"].notnull().any():
            self._section("importance of the inputs")
            self._figure(
                "importance",
                charts.importance,
                f"The error of the {self._model} emulator in a sample of years, when one input is withheld. "
                "A forcing input is held at its value before the runs, and scored running freely. Other "
                "inputs are shuffled, and scored one step ahead. Inputs that change nothing are left out.",
            )
