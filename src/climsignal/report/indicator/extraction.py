"""The report of `indicator extract`, and its figures."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from climsignal.data.facts import Facts
from climsignal.report.indicator.attribution import add_bars, add_series, number, with_intervals
from climsignal.report.maps import Atlas, MapPanel
from climsignal.report.names import listed, scenario_name, variable_label, variable_name, with_units
from climsignal.report.page import Report
from climsignal.report.scales import change_colours
from climsignal.report.style import COLOURS, GREY, add_legend, grid_figure, new_figure
from climsignal.sphere.cells import Cells

_RECORDS_SHOWN, _RECORDS_NAMED, _LEVEL = 4, 3, 0.05
_TRUTHS = {
    "members": "Each held-out member is compared with the mean of its model's other held-out members. The "
    "variability left in that mean is allowed for in every score.",
    "smoothed": "Too few models have several members, so a stand-in serves as the truth: each held-out run, "
    "smoothed over 31 years. Its own variability, reversed in time, is added to that to make records. The "
    "stand-in keeps some slow internal variability and lacks volcanic cooling, so the scores are rough.",
}
_SCORES = {
    "trend_rmse_over_raw": "Trend error, as a share of the record's",
    "normalised_rmse": "Normalised RMSE",
    "pattern_correlation": "Pattern correlation",
    "amplitude_ratio": "Amplitude ratio",
    "annual_rmse_over_raw": "Annual error, as a share of the record's",
}
_QUANTITIES = {
    "annual": "Single years, each place",
    "trend": "Trend, each place",
    "mean_annual": "Single years, area mean",
    "mean_trend": "Trend, area mean",
}
METHOD_NAMES = {
    "climsignal": "This estimate",
    "raw": "The record itself",
    "global_mean_regression": "Regression on the global mean",
    "signal_to_noise_patterns": "Signal-to-noise-maximising patterns",
}
_RECORDS_LABELLED = 12


def extraction_report(results: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    if "simulation" not in results.dims:
        by_record = [
            name
            for name in results.data_vars
            if not {"estimator", "quantity", "held_out"} & set(results[name].dims)
        ]
        results = results.drop_vars([*by_record, "simulation"]).merge(
            results[by_record].expand_dims("simulation")
        )
    about, count = results.attrs, results.sizes["simulation"]
    report = Report("The forced part of each record", answer(results), Facts.of(results).synthetic)
    shown, cells = results.isel(simulation=slice(_RECORDS_SHOWN)), Cells.of(results)
    caption = "The area mean of each record, and its forced part."
    if count > _RECORDS_SHOWN:
        caption += f" The figures show the first {_RECORDS_SHOWN} records; results.nc has all."
    report.figure("series", partial(series_figure, shown), caption)
    report.caution("The intervals do not include errors of observation.", _residuals(results))
    scenario = f" under {scenario_name(about['training_scenario'])}" if about["training_scenario"] else ""
    models = "one model" if about["training_models"] == 1 else f"{about['training_models']} models"
    report.section(
        "Forced response and internal variability",
        f"{about['training_runs']} runs of {models}{scenario} show which patterns are forced and which are "
        "internal. Each record keeps its own amplitude, and as much of its own pattern as stands out from "
        "internal variability.",
    )
    if len(cells) > 1:
        report.figure(
            "trends",
            lambda: Atlas(cells, outlines).figure(trend_panels(shown), 3),
            f"The trend of {about['trend_period']}, its forced part, and the rest. Dots mark where the 90% "
            "interval of the forced trend includes zero.",
        )
    table = {
        "Record": results["simulation"].values,
        "Trend": results["mean_raw_trend"].values,
        "Forced part (90% interval)": with_intervals(results, "mean_forced_trend"),
        "Internal variability": results["mean_internal_trend"].values,
    }
    caption = f"Area-mean trends of {about['trend_period']}, in {trend_units(results)}."
    report.table(pd.DataFrame(table), caption, "records")
    if "forcing" in results.dims:
        _attribution(report, results)
    if "estimator" in results.dims:
        _skill(report, results)
    return report


def _attribution(report: Report, results: xr.Dataset) -> None:
    report.section(
        "Human and natural forcing",
        "Optimal fingerprinting scales the runs' responses to human and to natural forcing to fit each "
        "record. A response is detected if its 90% interval lies above zero, a one-sided test at 5%. "
        "It has the size that the models give it if the interval includes one. A residual p-value under 0.05 "
        "means that the record varies more than the runs do, or in another pattern; the intervals are "
        "widened in proportion.",
    )
    if "agent" in results.dims:  # A results.nc of an earlier version has none.
        caption = "The observed change of the area mean, and the part of each cause, with its 90% interval."
        add_bars(report, results, "Change", caption)
        add_series(report, results, "Change")
    caption = "Scaling factors with their 90% intervals."
    report.figure("scaling-factors", partial(scaling_figure, results), caption)
    human, natural = (results.sel(forcing=forcing) for forcing in ("human", "natural"))
    table = {
        "Record": results["simulation"].values,
        "Years": results["attribution_period"].values,
        "Human factor": with_intervals(human, "scaling_factor"),
        "Natural factor": with_intervals(natural, "scaling_factor"),
        "Human trend": with_intervals(human, "attributed_trend"),
        "Natural trend": with_intervals(natural, "attributed_trend"),
        "Residual p-value": [
            f"{p:.3f}" if p >= 0.001 else "< 0.001" if p >= 0 else "–"
            for p in results["residual_p_value"].values
        ],
    }
    caption = f"Trends are of the area mean in {results.attrs['trend_period']}, in {trend_units(results)}."
    report.table(pd.DataFrame(table), caption, "attribution")


def _skill(report: Report, results: xr.Dataset) -> None:
    one_model = int(results.attrs["training_models"]) == 1
    report.section(
        "Skill on held-out runs",
        "As in ForceSMIP, the method is tried on runs whose forced response is known. It is fitted anew "
        f"without {'some members' if one_model else 'each model'}, on the years and places of the record "
        f"{results.attrs['scored_for']}. {_TRUTHS[results.attrs['scored_against']]}",
    )
    if one_model:
        report.caution(
            "All runs are of one model, so the scores flatter the skill on another, or on observations."
        )
    report.figure("skill", partial(skill_figure, results), "The error of each method, over all places.")
    table: dict[str, Any] = {"Method": [METHOD_NAMES[method] for method in results["estimator"].values]}
    table |= {title: results[name].values for name, title in _SCORES.items()}
    caption = "The middle three compare maps of the trend with the true one. The correlation is uncentred."
    report.table(pd.DataFrame(table), caption, "skill")
    each = pd.DataFrame(results["held_out_trend_rmse_over_raw"].to_pandas()).drop(columns="raw")
    each = each.rename(columns=METHOD_NAMES).rename_axis("Held out").reset_index()
    each.insert(1, "Members", results["held_out_members"].values)
    report.table(each, "Trend error as a share of the record's. With few members it is noisy.", "held-out")
    coverage = {
        _QUANTITIES[name]: [f"{share:.0%}"] for name, share in results["coverage"].to_series().items()
    }
    caption = "How often the 90% intervals hold the truth. Each ensemble's are calibrated on the others."
    report.table(pd.DataFrame(coverage), caption, "coverage")


def answer(results: xr.Dataset) -> str:
    """The forced trend, its causes, and the method's skill."""
    about, units, count = results.attrs, trend_units(results), results.sizes["simulation"]
    name = f"{about['season']} {variable_name(stem(results), capital=False)}".strip()
    if count > _RECORDS_NAMED:
        raw, forced = (results[f"mean_{part}_trend"].values for part in ("raw", "forced"))
        trends = (
            f"{number(raw.min())} to {number(raw.max())} {units} in the {count} records, of which "
            f"{number(forced.min())} to {number(forced.max())} is forced"
        )
    else:
        parts = with_intervals(results, "mean_forced_trend", "90% interval: ")
        trends = "; by ".join(
            f"{number(raw)} {units} in {record}, of which {part} is forced"
            for raw, record, part in zip(
                results["mean_raw_trend"].values, results["simulation"].values, parts, strict=True
            )
        )
    trend = f"In {about['trend_period']} the area mean of {name} changes by {trends}."
    return " ".join(filter(None, [trend, _causes(results), _skill_finding(results)]))


def _causes(results: xr.Dataset) -> str:
    if "forcing" not in results.dims or results["scaling_factor"].isnull().all():
        return ""
    human, natural = (results["scaling_factor_lower"] > 0).sum("simulation").values
    if (count := results.sizes["simulation"]) > 1:
        return (
            f"The response to human forcing is detected in {human} of the {count} records, and that to "
            f"natural forcing in {natural}."
        )
    human, natural = ("detected" if found else "not detected" for found in (human, natural))
    text = f"The response to human forcing is {human}, and that to natural forcing is {natural}"
    if "agent" not in results.dims:
        return f"{text}."
    human, natural = (with_intervals(results.sel(agent=a), "period_attributed")[0] for a in results["agent"])
    change = f"change from {results['base'].item()} to {results['period'].item()}"
    change = with_units(change, results["attributed"].attrs.get("units", ""))
    return f"{text}; of the {change}, they give {human} and {natural}."


def _residuals(results: xr.Dataset) -> str:
    if "forcing" not in results.dims:
        return ""
    names = results["simulation"].values[results["residual_p_value"].values < _LEVEL]
    if not names.size:
        return ""
    which = listed(names.tolist()) if len(names) <= _RECORDS_NAMED else f"{len(names)} records"
    return f"In {which} the residual is larger than the runs' internal variability: they fit imperfectly."


def _skill_finding(results: xr.Dataset) -> str:
    if "estimator" not in results.dims:
        return "There are too few runs to hold any out, so the skill is not measured."
    ratios = results["trend_rmse_over_raw"].to_series().fillna(0)
    rival = ratios.drop(["climsignal", "raw"]).idxmin()
    groups = "members of the one model" if results.attrs["training_models"] == 1 else "models"
    smoothed = results.attrs["scored_against"] == "smoothed"
    truth = ", with smoothed runs standing in for the truth," if smoothed else ""
    verdict = "does better, with" if ratios[rival] < ratios["climsignal"] else "has"
    return (
        f"On held-out {groups}{truth} the forced trends have {ratios['climsignal']:.2f} of the raw trends' "
        f"error; the better of two simpler methods, {METHOD_NAMES[rival].lower()}, {verdict} "
        f"{ratios[rival]:.2f}."
    )


def stem(results: xr.Dataset) -> str:
    """The variable's name without its season."""
    return results.attrs["variable"].removesuffix(f"_{results.attrs['season']}")


def trend_units(results: xr.Dataset) -> str:
    return results["forced_trend"].attrs["units"].replace("/decade", " per decade").removeprefix("1 ")


def trend_panels(results: xr.Dataset) -> list[MapPanel]:
    """A row for each record, all on one scale."""
    label = variable_label(
        results.attrs["variable"], trend_units(results), f"{results.attrs['trend_period']} trend in"
    )
    titles = {"raw_trend": "Trend", "forced_trend": "Forced part", "internal_trend": "Internal variability"}
    panels = []
    for row in range(results.sizes["simulation"]):
        record = results.isel(simulation=row)
        unclear = (record["forced_trend_lower"] <= 0) & (record["forced_trend_upper"] >= 0)
        for name, title in titles.items():
            dots, heading = (
                unclear if name == "forced_trend" else None,
                f"{title}\n{record['simulation'].item()}",
            )
            panels.append(MapPanel(record[name], heading, label, change_colours(stem(results)), stipple=dots))
    return panels


def series_figure(results: xr.Dataset) -> Figure:
    name, years = stem(results), results["year"].values
    figure, axes = grid_figure(results.sizes["simulation"], 2, height=3.2)
    for row, ax in enumerate(axes):
        record = results.isel(simulation=row)
        edges = (record[f"mean_forced_{name}{edge}"] for edge in ("_lower", "_upper"))
        ax.plot(years, record[f"mean_{name}"], color=GREY, linewidth=0.9, label="Record")
        ax.plot(years, record[f"mean_forced_{name}"], color=COLOURS[1], label="Forced response")
        ax.fill_between(years, *edges, color=COLOURS[1], alpha=0.25, linewidth=0, label="90% interval")
        zero, units = record["measured_as"].item(), record[name].attrs.get("units", "")
        title = record["simulation"].item() + (f", as {zero}" if zero != "absolute values" else "")
        ax.set(xlabel="Year", ylabel=variable_label(results.attrs["variable"], units), title=title)
    return add_legend(figure, axes)


def scaling_figure(results: xr.Dataset) -> Figure:
    """An interval that the data do not close runs off the axes."""
    figure, axes = new_figure(1, 2, height=3.2)
    places = np.arange(1, results.sizes["simulation"] + 1)
    for ax, forcing, colour in zip(axes, results["forcing"].values, (COLOURS[1], COLOURS[0]), strict=True):
        best, lower, upper = (
            results[f"scaling_factor{e}"].sel(forcing=forcing).values for e in ("", "_lower", "_upper")
        )
        closed = np.concatenate([[0, 1], *(each[np.isfinite(lower)] for each in (lower, upper))]).clip(-4, 6)
        low, high = closed.min() - 0.15, closed.max() + 0.15
        ax.axhline(0, color="black", linewidth=0.8)
        ax.axhline(1, color=GREY, linewidth=0.8, linestyle="--")
        ax.vlines(places, lower.clip(low), upper.clip(max=high), colour, linewidth=1.2)
        ax.plot(places, best, "o", color=colour, markersize=3)
        ax.set(title=f"{forcing.capitalize()} forcing", ylabel="Scaling factor")
        ax.set(xlim=(0.3, places[-1] + 0.7), ylim=(low, high))
        if len(places) > _RECORDS_LABELLED:
            ax.set_xlabel("Record, in the order of the table")
        else:
            slant = {"rotation": 30, "ha": "right"} if len(places) > 2 else {}
            ax.set_xticks(places, results["simulation"].values, **slant)
    return figure


def skill_figure(results: xr.Dataset) -> Figure:
    figure, (trends, years) = new_figure(1, 2, height=2.4, sharey=True)
    places, units = np.arange(results.sizes["estimator"])[::-1], results[stem(results)].attrs.get("units", "")
    colours = [COLOURS[1] if method == "climsignal" else GREY for method in results["estimator"].values]
    for ax, name, title, unit in (
        (trends, "trend_rmse", f"Trends, {results.attrs['trend_period']}", trend_units(results)),
        (years, "annual_rmse", "Single years", units),
    ):
        ax.bar_label(ax.barh(places, results[name].fillna(0), 0.6, color=colours), fmt="%.2g", padding=2)
        ax.set_yticks(places, [METHOD_NAMES[method] for method in results["estimator"].values])
        ax.set(title=title, xlabel=with_units("RMS error", unit))
        ax.margins(x=0.18)
        ax.grid(False, axis="y")
    return figure
