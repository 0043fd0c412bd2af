"""Line, bar and scatter figures of one scenario's evaluation."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from climsignal.emulator.scoring.behaviour import NINO34
from climsignal.report.evaluation.labels import (
    colours,
    in_words,
    is_monthly,
    main_variable,
    names,
    step_word,
    units_of,
    with_units,
)
from climsignal.report.names import variable_name
from climsignal.report.style import COLOURS, GREY, add_legend, grid_figure, new_figure


def _panels(result: xr.Dataset, height: float = 2.8, sharey: bool = False) -> tuple[Figure, dict[str, Any]]:
    """A figure, and each variable's axes."""
    variables = names(result, "variable")
    figure, axes = grid_figure(len(variables), 2 if len(variables) == 4 else 3, height, sharey=sharey)
    return figure, dict(zip(variables, axes, strict=True))


def _line(result: xr.Dataset, source: str) -> dict[str, Any]:
    """A baseline is dashed, so that the emulator shows where the two agree."""
    dashes = "-" if source in ("real", result.attrs["model"]) else (0, (2, 2))
    return {"color": colours(result)[source], "linestyle": dashes, "label": in_words(source)}


def area_means(result: xr.Dataset) -> Figure:
    figure, panels = _panels(result)
    years, outside = result["year"].values, result["extrapolated"].values
    for variable, ax in panels.items():
        for source, colour in colours(result).items():
            means = result["annual_mean"].sel(source=source, index=variable).dropna("run", how="all").values
            if source == "real":
                dots = "." if np.isfinite(means).sum(1).min() < 3 else ""
                ax.plot(
                    years, means.T, dots + "-", color=colour, linewidth=0.6, zorder=3, label=in_words(source)
                )
            else:
                ax.fill_between(years, means.min(0), means.max(0), color=colour, alpha=0.2, linewidth=0)
                ax.plot(years, means.mean(0), **_line(result, source))
        if outside.any():
            ax.broken_barh(
                [(year - 0.5, 1) for year in years[outside]],
                (0, 1),
                transform=ax.get_xaxis_transform(),
                color="#E2E2E2",
                zorder=0,
                label="outside training",
            )
        ax.set(xlabel="Year", ylabel=with_units(result, variable))
        ax.locator_params(axis="x", nbins=5, integer=True)
    return add_legend(figure, panels.values())


def rank_histograms(result: xr.Dataset) -> Figure:
    figure, panels = _panels(result, 2.5)
    count = result.sizes["rank"]
    for variable, ax in panels.items():
        shares = 100 * result["rank_histogram"].sel(variable=variable).fillna(0)
        for name in names(result, "emulator"):
            edges, colour = np.arange(count + 1) + 0.5, colours(result)[name]
            ax.stairs(shares.sel(emulator=name), edges, baseline=None, color=colour, lw=1.6, label=name)
        ax.axhline(100 / count, color=GREY, linestyle="--", linewidth=1, label="calibrated")
        top = max(1.1 * float(shares.max()), 150 / count)
        ax.set(
            title=variable_name(variable),
            xlabel="Rank of the simulated value",
            ylabel="Share of cases (%)",
            ylim=(0, top),
        )
        ax.locator_params(axis="x", integer=True)
    return add_legend(figure, panels.values())


def spread_against_skill(result: xr.Dataset) -> Figure:
    figure, panels = _panels(result)
    for variable, ax in panels.items():
        for order, name in enumerate(names(result, "emulator")):
            maps = result[["spread_map", "skill_map"]].sel(variable=variable, emulator=name)
            spread, skill = (field.values.ravel() for field in maps.values())
            ax.plot(spread, skill, ".", color=colours(result)[name], ms=2.5, zorder=3 - order / 2, label=name)
        units = units_of(result, variable)
        _diagonal(ax)
        ax.set(title=variable_name(variable), xlabel=f"Spread ({units})", ylabel=f"RMS error ({units})")
    return add_legend(figure, panels.values(), markerscale=4)


def spectra(result: xr.Dataset) -> Figure:
    """The area mean of the main variable, and Niño 3.4 where there is one."""
    main = main_variable(result)
    shown = {main: (f"Area-mean {variable_name(main, capital=False)}", units_of(result, main))}
    shown |= {NINO34: ("Niño 3.4", "K")} if NINO34 in names(result, "index") else {}
    figure, axes = new_figure(len(shown), 2, 2.8)
    for (index, (title, units)), left, right in zip(shown.items(), axes[::2], axes[1::2], strict=True):
        for source in names(result, "source"):
            power, memory = (
                result[n].sel(source=source, index=index) for n in ("spectrum", "autocorrelation")
            )
            if (power > 0).any():
                left.loglog(1 / power["frequency"], power, **_line(result, source))
            right.plot(memory["lag"], memory, **_line(result, source))
        periods = [0.25, 0.5, 1, 2, 5, 10, 20] if is_monthly(result) else [2, 5, 10, 20, 40]
        left.set_xticks(periods, map(str, periods))
        left.minorticks_off()
        left.set(title=title, xlabel="Period (years)", ylabel=f"Power (({units})² years)".replace("(K)", "K"))
        right.axhline(0, color=GREY, linewidth=0.8)
        lags = result["lag"].values[:: 12 if is_monthly(result) else 2]
        right.set(title=title, xlabel=f"Lag ({step_word(result)}s)", ylabel="Autocorrelation", xticks=lags)
    return add_legend(figure, axes)


def scatter(result: xr.Dataset) -> Figure:
    figure, panels = _panels(result, 3.0)
    modes = (("sample_free", "running freely", COLOURS[4]), ("sample_one_step", "one step ahead", COLOURS[0]))
    for variable, ax in panels.items():
        sample = (
            result[["sample_real", "sample_free", "sample_one_step"]].isel(emulator=0).sel(variable=variable)
        )
        for key, label, colour in modes:
            ax.plot(sample["sample_real"], sample[key], ".", color=colour, markersize=2.5, label=label)
        _diagonal(ax)
        units = units_of(result, variable)
        ax.set(title=variable_name(variable), xlabel=f"Simulated ({units})", ylabel=f"Emulated ({units})")
    return add_legend(figure, panels.values(), markerscale=4)


def rain_histogram(result: xr.Dataset) -> Figure:
    figure, axes = new_figure(1, 2, 3.2)
    edges = result["rain"].values[1:]
    for ax, scale in zip(axes, ("linear", "log"), strict=True):
        for source, colour in colours(result).items():
            shares = 100 * result["rain_histogram"].sel(source=source).values[1:-1]
            ax.stairs(shares, edges, baseline=None, color=colour, linewidth=1.4, label=in_words(source))
        ahead = 100 * result["one_step_rain_histogram"].isel(emulator=0).values[1:-1]
        label = f"{result.attrs['model']}, best guess one step ahead"
        ax.stairs(ahead, edges, baseline=None, color=COLOURS[0], linestyle=":", linewidth=1.4, label=label)
        ax.set(
            xscale="log", yscale=scale, xlabel="Precipitation (mm/day)", ylabel="Share of area and time (%)"
        )
        ax.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    return add_legend(figure, axes)


def importance(result: xr.Dataset) -> Figure:
    idle = (result["mae_without_input"] == result["mae_with_input"]).all("variable")
    result = result if idle.all() else result.isel(input=~idle.values)
    inputs = names(result, "input")
    figure, panels = _panels(result, 1.5 + 0.24 * len(inputs), sharey=True)
    rows = np.arange(len(inputs))
    for variable, ax in panels.items():
        spoiled, intact = (result[n].sel(variable=variable) for n in ("mae_without_input", "mae_with_input"))
        ax.barh(rows, spoiled, 0.7, color=COLOURS[5], label="without this input")
        ax.plot(intact, rows, "|", color="black", markersize=10, markeredgewidth=2, label="with all inputs")
        for row in rows[spoiled.isnull().values]:
            ax.text(0.98, row, "not scored", ha="right", va="center", transform=ax.get_yaxis_transform())
        ax.set_yticks(rows, inputs)
        ax.set(
            title=variable_name(variable),
            xlabel=f"MAE ({units_of(result, variable)})",
            ylim=(len(rows) - 0.5, -0.5),
        )
        ax.locator_params(axis="x", nbins=4)
    return add_legend(figure, panels.values())


def _diagonal(ax: Any) -> None:
    limits = (*ax.get_xlim(), *ax.get_ylim())
    ends = (min(limits), max(limits))
    ax.plot(ends, ends, color="black", linewidth=0.7, zorder=4)
    ax.set(xlim=ends, ylim=ends)
    ax.locator_params(nbins=5)
