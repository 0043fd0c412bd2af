"""The report of `emulator compare`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from climsignal.report.names import scenario_name, variable_label, variable_name
from climsignal.report.page import Report
from climsignal.report.style import COLOURS, GREY, MARKERS, add_legend, new_figure

_ENDINGS = {
    "epochs": "its budget",
    "time": "the clock",
    "plateau": "no more gain",
    "divergence": "divergence",
    "": "–",
}
_LABEL_STYLE: dict[str, Any] = {"fontsize": 7, "va": "center", "bbox": {"fc": "white", "lw": 0, "pad": 1}}


def comparison_report(result: xr.Dataset, _outlines: object = None) -> Report:
    told = [
        tell(result) for dim, tell in (("model", _best_model), ("layer", _best_layer)) if dim in result.dims
    ]
    report = Report("Emulators compared", " ".join(told), result.attrs.get("synthetic") == "yes")
    if "model" in result.dims:
        headline = _headline_scenario(result)
        caption = f"Errors in {scenario_name(headline)}. Shorter is better."
        report.figure("models", partial(_model_bars, result.sel(scenario=headline)), caption)
    if "model" in result.dims:
        _add_models(report, result)
    if "layer" in result.dims:
        _add_layers(report, result)
    return report


def _best_model(result: xr.Dataset) -> str:
    scenario = _headline_scenario(result)
    first = result.sel(variable="tas") if "tas" in result["variable"].values else result.isel(variable=0)
    crps = first["crps"].sel(scenario=scenario, predictor=result["model"].values).to_series().sort_values()
    units = "" if first["units"] == "1" else f" {first['units'].item()}"
    scores = ", ".join(f"{name} {value:#.3g}{units}" for name, value in crps.items())
    floor = first["crps"].sel(scenario=scenario, predictor="noise_floor").item()
    variable = variable_name(first["variable"].item(), capital=False)
    finding = f"Running held-out {scenario_name(scenario)} freely, the CRPS of {variable} is, best first: "
    real = f"; further members of these runs would score {floor:.3g}{units}" if np.isfinite(floor) else ""
    return f"{finding}{scores}{real}."


def _headline_scenario(result: xr.Dataset) -> str:
    common, names = result.attrs["common_scenario"], result["scenario"].values.tolist()
    return common if common in names else names[0]


def _best_layer(result: xr.Dataset) -> str:
    names = result["layer"].values.tolist()
    if (result["layer_mae"] >= result["layer_mae_of_scaling_alone"]).all():
        return "No layer type did better than the scaling alone, so this budget ranks none."
    if len(names) == 1:
        return f"One layer type was tried, {names[0]}."
    finding = (
        f"Of {len(names)} layer types at an equal, small budget, {names[0]} has the lowest one-step error"
    )
    if "FiLMConv" in names[1:]:
        finding += f", and the paper's choice, FiLMConv, is number {names.index('FiLMConv') + 1}"
    finding += "."
    if result.sizes["seed"] > 1:
        scores = result["layer_score_by_seed"]
        close = int((scores.min("seed") <= scores.isel(layer=0).max()).sum()) - 1
        finding += f" Over {result.sizes['seed']} seeds, the best one's range overlaps that of {close} more."
    return finding


def _add_models(report: Report, result: xr.Dataset) -> None:
    report.section(
        "Models side by side",
        f"Held out from every model: {scenario_name(result.attrs['held_out'])}. One step ahead, "
        "a model is given the true months before; running freely, it is given the forcing alone. "
        "Errors are weighted by area.",
        "Persistence carries last month's true anomaly forward, and climatology is the calendar month's mean "
        "over the other years that are scored. The noise floor is what internal variability leaves: no free "
        "run can be expected to beat it.",
        "MAE and MaxAE are the mean and largest absolute error; MARE and MaxARE are the same, relative to "
        "the true value. CRPS scores the members as a distribution; for a model without noise it equals "
        "the MAE. Spread over skill should be 1.",
    )
    headline = _headline_scenario(result)
    for scenario in sorted(result["scenario"].values, key=lambda name: name != headline):
        report.table(
            _score_table(result.sel(scenario=scenario)),
            f"Scores in {scenario_name(scenario)}.",
            f"scores-{scenario}",
        )
    training = pd.DataFrame(
        {
            "Model": result["model"],
            "Fitted on": result["trained_on"],
            "Width": _whole(result["width"]),
            "Batches": _whole(result["steps"]),
            "Epochs": result["epochs"],
            "Seconds": result["seconds"],
            "Ended by": [_ENDINGS[reason] for reason in result["stopped_by"].values],
        }
    )
    caption = (
        "The training that each network got. Part of what a model is fitted on validates it. The paper gave "
        "gcnn a width of 64 and fcnn 1000, and each 100 epochs."
    )
    report.table(training, caption, "training")
    if (fcnn := result["training_mae"].dropna("model", how="all")).sizes["model"]:
        held = result["mae"].sel(scenario=headline, mode="one_step")
        rows = [
            (
                _with_units(result, name),
                model,
                fcnn.sel(model=model, variable=name).item(),
                held.sel(predictor=model, variable=name).item(),
            )
            for name in result["variable"].values
            for model in fcnn["model"].values
        ]
        table = pd.DataFrame(rows, columns=["Variable", "Model", "MAE in training", "MAE held out"])
        report.table(
            table,
            f"fcnn on a sample of its training months, and on held-out {scenario_name(headline)}.",
            "dropout",
        )


def _score_table(scores: xr.Dataset) -> pd.DataFrame:
    step, free = scores.sel(mode="one_step", drop=True), scores.sel(mode="free", drop=True)
    columns = {
        "MAE, one step": step["mae"],
        "MARE, one step": step["mare"],
        "MaxAE, one step": step["max_ae"],
        "MaxARE, one step": step["max_are"],
        "MAE, free": free["mae"],
        "CRPS": scores["crps"],
        "Spread / skill": scores["spread_skill"],
    }
    table = pd.DataFrame(
        {title: score.transpose("variable", "predictor").to_series() for title, score in columns.items()}
    )
    table = table.dropna(how="all").reset_index(names=["Variable", "Model"])
    return table.assign(
        Variable=[_with_units(scores, name) for name in table["Variable"]],
        Model=table["Model"].str.replace("_", " "),
    )


def _model_bars(scores: xr.Dataset) -> Figure:
    models, variables = scores["model"].values.tolist(), scores["variable"].values
    panels = [
        ("MAE, one step", scores["mae"].sel(mode="one_step"), "persistence"),
        ("MAE, running freely", scores["mae"].sel(mode="free"), "noise_floor"),
        ("CRPS, running freely", scores["crps"], "noise_floor"),
    ]
    figure, axes = new_figure(len(variables), len(panels), height=1.3 + 0.24 * len(models), sharey=True)
    for ax, (name, (title, score, baseline)) in zip(
        axes, ((v, p) for v in variables for p in panels), strict=True
    ):
        values = score.sel(variable=name)
        errors, level = values.sel(predictor=models).values, values.sel(predictor=baseline).item()
        ax.barh(models, errors, color=COLOURS[: len(models)])
        for row in np.flatnonzero(np.isfinite(errors)):
            # Past the baseline too, or its line would strike through the digits.
            end = (np.fmax(errors[row], level), row)
            ax.annotate(
                f"{errors[row]:#.3g}".rstrip("."), end, (4, 0), textcoords="offset points", **_LABEL_STYLE
            )
        ax.margins(x=0.3)
        if np.isfinite(level):
            style = ":" if baseline == "persistence" else "--"
            ax.axvline(level, color="black", linestyle=style, label=baseline.replace("_", " ").capitalize())
        ax.set(xlabel=_with_units(scores, name), title=title)
        ax.locator_params(axis="x", nbins=4)
        ax.yaxis.set_inverted(True)
        ax.grid(False, axis="y")
    return add_legend(figure, axes)


def _add_layers(report: Report, result: xr.Dataset) -> None:
    seeds = result.sizes["seed"]
    report.caution(
        "A small budget favours layers that learn quickly, and neighbours in the ranking can change places "
        "with the seed (--layer-seeds). Train the first few for longer before you choose one."
    )
    caption = (
        "Each layer type's error over that of the best, for each variable. Dotted lines show the scaling "
        "alone: the mean climate, with no network."
    )
    if seeds > 1:
        caption += f" Bars span the {seeds} seeds."
    if opens_the_page := "model" not in result.dims:
        report.figure("layers", partial(_layer_chart, result), caption)
    report.section(
        "Types of graph layer",
        f"The paper's U-Net at width {result.attrs['layer_width']}, with each type in place of every "
        "convolution. All have the same seeds, batches and learning rate, and are scored one step ahead on "
        f"{result.attrs['layer_held_out']}.",
    )
    if not opens_the_page:
        report.figure("layers", partial(_layer_chart, result), caption)
    table: dict[str, Any] = {
        "Layer": result["layer"],
        "Mean MAE / best": [f"{one:.3f}" for one in result["layer_score"].values],
    }
    if seeds > 1:
        table["SD between seeds"] = result["layer_score_by_seed"].std("seed", ddof=1)
    table |= {
        f"{_with_units(result, name)}: MAE": [
            f"{one:#.4g}" for one in result["layer_mae"].sel(variable=name).values
        ]
        for name in result["variable"].values
    }
    table |= {"Weights": _whole(result["layer_weights"]), "Batches": _whole(result["layer_steps"])}
    endings = [_ENDINGS[reason] for reason in result["layer_stopped_by"].values]
    report.table(
        pd.DataFrame(table).assign(**{"Ended by": endings}), "Layer types, best first.", "layer-scores"
    )


def _layer_chart(result: xr.Dataset) -> Figure:
    layers, variables = result["layer"].values.tolist(), result["variable"].values
    row_inches = max(0.24, 0.07 * (len(variables) + 1))
    figure, axes = new_figure(1, 2, height=1.4 + row_inches * len(layers), sharey=True)
    # Each variable has its own line within a layer's row, so that equal ratios do not hide each other.
    rows, offsets = np.arange(len(layers)), np.linspace(-0.5, 0.5, len(variables) + 2)[1:-1]
    for ax, (score, title) in zip(axes, (("mae", "Mean"), ("max_ae", "Largest")), strict=True):
        ratios = result[f"layer_relative_{score}"]
        for index, name in enumerate(variables):
            marker, places = MARKERS[index % len(MARKERS)], rows + offsets[index]
            one, colour = result.sel(variable=name), COLOURS[index % len(COLOURS)]
            ax.plot(ratios.sel(variable=name), places, marker, ms=4, color=colour, label=variable_name(name))
            by_seed = one[f"layer_relative_{score}_by_seed"]
            ax.hlines(places, by_seed.min("seed"), by_seed.max("seed"), colour, linewidth=1)
            if score == "mae" and (best := one["layer_mae"].min()) > 0:
                alone = one["layer_mae_of_scaling_alone"].mean() / best
                ax.vlines(alone, -0.5, len(layers) - 0.5, colour, ":", linewidth=1)
        ax.set_yticks(rows, layers)
        ax.grid(False, axis="y")
        for row in rows[::2]:
            ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.1, linewidth=0, zorder=0)
        ax.axvline(1, color=GREY, linewidth=1, zorder=1)
        if ratios.max() > 4:
            ax.set_xscale("log")
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5) if ratios.max() < 20 else (1, 3)))
            ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_xlabel(f"{title} absolute error / that of the best layer")
        ax.set_ylim(len(layers) - 0.5, -0.5)
    return add_legend(figure, axes)


def _with_units(result: xr.Dataset, name: str) -> str:
    return variable_label(name, result["units"].sel(variable=name).item())


def _whole(counts: xr.DataArray) -> list[str]:
    return [f"{count:,.0f}" if np.isfinite(count) else "–" for count in counts.values]
