"""The report of `emulator fit`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from climsignal.report.maps import MapPanel, map_figure
from climsignal.report.names import listed, scenario_name, variable_label, variable_name
from climsignal.report.page import Report
from climsignal.report.scales import change_colours
from climsignal.report.style import add_legend, grid_figure, new_figure, scenario_colours
from climsignal.report.uncertainty import add_uncertainty

_SCORE_NAMES = {
    "crps": "CRPS",
    "crps_linear": "CRPS, network off",
    "crps_no_response": "CRPS, forcing ignored",
    "decadal_rmse": "Decadal RMSE",
    "decadal_rmse_linear": "Decadal RMSE, network off",
    "decadal_rmse_no_response": "Decadal RMSE, forcing ignored",
    "mae": "MAE",
    "rmse": "RMSE",
    "max_ae": "Largest error",
    "mae_of_scaling_alone": "MAE, network off",
    "rmse_of_scaling_alone": "RMSE, network off",
}


def fit_report(results: xr.Dataset, outlines: Mapping[str, Any] | None = None) -> Report:
    synthetic = results.attrs.get("synthetic") == "yes"
    report = Report(f"Emulator: the {results.attrs['model']} model", _finding(results, synthetic), synthetic)
    forced, caption = "forced_mean" in results, "Annual area means of the training runs"
    if forced:
        caption += " (thin) and the emulator's forced response (thick): the fit, not held-out skill"
    report.figure("area-means", partial(_area_means, results), f"{caption}.")
    report.caution(
        "The held-out data share their scenarios with training, and guided it. For another scenario, use "
        "climsignal emulator evaluate."
    )
    report.section("Skill on held-out data", f"Held out: {results.attrs['held_out']}.")
    if "crps" in results["score"] and "validation_loss" not in results:
        results = _without_network_scores(results)
    skill = (
        results["skill"].to_pandas().rename(index=lambda name: _SCORE_NAMES.get(name, name.replace("_", " ")))
    )
    skill.columns = [_label(results, name) for name in skill.columns]
    caption = "Area-weighted scores; lower is better."
    if "crps" in results["score"]:
        caption += (
            " CRPS scores each time step's whole distribution in each cell. Decadal RMSE compares means of "
            "up to ten years, and includes the held-out run's own variability."
        )
    report.table(pd.DataFrame(skill).rename_axis("Score").reset_index(), caption, "skill")
    if "model_skill" in results:
        each = results["model_skill"].sel(variable=results.attrs["main_variable"]).to_pandas()
        report.table(
            pd.DataFrame(each).rename(columns=_SCORE_NAMES).rename_axis("Climate model").reset_index(),
            f"The same for each climate model: {_label(results, results.attrs['main_variable'])}.",
            "skill-by-model",
        )
    if forced and results["area"].size > 1:
        caption = f"The emulated forced change in {scenario_name(results['forced_change'].attrs['period'])}."
        if "network_part" in results:
            caption += " Right: the part of it that the network adds to the linear model."
        report.section("The forced change")
        report.figure("forced-change", partial(_maps, results, outlines), caption)
    if "variance" in results:
        add_uncertainty(report, results, outlines)
    if "validation_loss" in results:
        kept = f"The weights of epoch {results.attrs['best_epoch']:.3g} validated best, and were kept."
        report.section("Training")
        report.figure("training", partial(_curves, results), kept)
    return report


def _without_network_scores(results: xr.Dataset) -> xr.Dataset:
    """Where no network is on, its being off says nothing."""
    same = (results["skill"].sel(score="crps") == results["skill"].sel(score="crps_linear")).all()
    return results.drop_sel(score=["crps_linear", "decadal_rmse_linear"]) if same else results


def _finding(results: xr.Dataset, synthetic: bool) -> str:
    names, runs = results["variable"].values, len(set(results["run_label"].values))
    years = int(results["run_mean"].isel(variable=0).count())
    learnt = listed([variable_name(name, capital=False) for name in names])
    noun = "runs" if runs > 1 else "run"
    learned = (
        f"The {results.attrs['model']} emulator learned {learnt} from {years} years of "
        f"{runs} {f'synthetic {noun}' if synthetic else noun}"
    )
    learned += f" of {results.sizes['climate_model']} climate models." if "model_skill" in results else "."
    if "crps" not in results["score"]:
        return f"{learned} Its scores on held-out data are below."
    main, inputs = results.attrs["main_variable"], results.attrs["driven_by"] or "no input, as none varied"
    skill, steps = results["skill"].sel(variable=main), results.attrs.get("time_step", "monthly")
    ours, baseline = (
        f"{float(skill.sel(score=score)):.3g} {_units(results, main)}".strip()
        for score in ("crps", "crps_no_response")
    )
    return (
        f"{learned} It responds to {inputs}. On held-out data its {steps} "
        f"{variable_name(main, capital=False)} has a CRPS of {ours}, against {baseline} if the forcing "
        "is ignored."
    )


def _units(results: xr.Dataset, name: str) -> str:
    units = str(results["units"].sel(variable=name).values)
    return "" if units == "1" else units


def _label(results: xr.Dataset, name: str, lead: str = "") -> str:
    return variable_label(name, _units(results, name), lead)


def _area_means(results: xr.Dataset) -> Figure:
    names = results["variable"].values
    figure, axes = grid_figure(len(names), height=2.9)
    colours = scenario_colours(results["run_scenario"].values)
    forced, many = "forced_mean" in results, "model_skill" in results
    for ax, name in zip(axes, names, strict=True):
        for number, (scenario, colour) in enumerate(colours.items()):
            dashes = ("-", "--", ":")[list(colours.values())[:number].count(colour) % 3]
            runs = results["run_mean"].sel(variable=name, run=results["run_scenario"] == scenario)
            lines = ax.plot(
                results["year"],
                runs.values.T,
                dashes,
                color=colour,
                linewidth=0.3 if many else 0.6,
                alpha=0.45 if forced else 1,
            )
            if forced:
                mean = results["forced_mean"].sel(variable=name, scenario=scenario)
                lines = ax.plot(results["year"], mean, dashes, color=colour, linewidth=0.8 if many else 1.8)
            lines[0].set_label(scenario or "runs")
        ax.set(xlabel="Year", ylabel=_label(results, name))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return add_legend(figure, axes)


def _maps(results: xr.Dataset, outlines: Mapping[str, Any] | None) -> Figure:
    titles = {"forced_change": "Forced change", "network_part": "Added by the network"}
    base = results["forced_change"].attrs["period"].rpartition(" minus ")[2]
    panels = [
        MapPanel(
            results[key].sel(variable=name),
            title,
            _label(results, name, f"Change from {base} in"),
            change_colours(name),
        )
        for name in results["variable"].values
        for key, title in titles.items()
        if key in results
    ]
    return map_figure(panels, results, outlines)


def _curves(results: xr.Dataset) -> Figure:
    figure, (ax,) = new_figure(height=2.8)
    ax.plot(results["epoch"], results["training_loss"], marker=".", label="Training")
    ax.plot(results["epoch"], results["validation_loss"], marker=".", label="Held out")
    ax.set(xlabel="Epoch", ylabel="Loss")
    ax.legend()
    return figure
