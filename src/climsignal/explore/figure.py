"""A view as one figure, in the style of the reports."""

from typing import Any

import numpy as np

from climsignal.assessment.study.study import Pathway
from climsignal.data.countries import country_outlines
from climsignal.explore import wording
from climsignal.explore.engine import View
from climsignal.report.finishing import finish, render, wrapped
from climsignal.report.maps import DOTS_KEY, MapPanel, map_figure
from climsignal.report.names import with_units
from climsignal.report.options import figure_options
from climsignal.report.style import POINTS, add_legend, house_style, new_figure

_INCHES, _DPI = 10.0, 170


def figure_png(view: View) -> bytes:
    series, maps = wording.all_series(view), wording.maps(view)
    with house_style(), figure_options(width=_INCHES):
        figure, axes = new_figure(2, 3, height=2.5)
        for ax, one in zip(axes, series.values(), strict=False):
            _chart(ax, view, one)
        limit, outlines = wording.scale_limit(maps), country_outlines()
        colours = "wetness" if view.offer.is_rain(view.choices.variable) else "change"
        label = with_units("Change", wording.units(view))
        boxes = [outlines[view.choices.place]] if view.choices.place in outlines else []
        panels = [
            MapPanel(one.values, one.title, label, colours, (-limit, limit), one.unclear, boxes)
            for one in maps
        ]
        with figure_options(axes=axes[3:]):
            map_figure(panels, view.offer.cells, outlines if view.offer.has_countries else None, columns=3)
        for unused in [*axes[len(series) : 3], *axes[3 + len(maps) :]]:
            unused.remove()
        add_legend(figure, axes[: len(series)])
        figure.supxlabel(wrapped(_caption(view), _INCHES), fontsize=POINTS - 1)
        return render(finish(figure, view.offer.synthetic), ["png"], _DPI)["png"]


def _chart(ax: Any, view: View, series: wording.Series) -> None:
    for pathway in series.quantiles["pathway"].values:
        shown = series.quantiles.sel(pathway=pathway, year=slice(wording.first_own_year(view, pathway), None))
        years, (low, median, high) = shown["year"].values, shown.values
        colour, outside = wording.colour(pathway), wording.is_extrapolated(view, pathway)[-len(years) :]
        ax.fill_between(years, low, high, color=colour, alpha=0.17, linewidth=0)
        ax.plot(years, median, color=colour, linestyle=(0, (2, 1)))
        ax.plot(years, np.where(outside, np.nan, median), color=colour, label=pathway)
    ax.set(title=series.title, ylabel=series.units, xlim=view.offer.years)


def _caption(view: View) -> str:
    pathways = [f"{one['name']}: {Pathway.model_validate(one).describe()}." for one in view.study["pathway"]]
    return (
        f"{view.offer.title}, {view.choices.members} members: medians, dotted where the emulator "
        f"extrapolates, and 5 to 95 %. Maps: {wording.quantity(view)}. {wording.scale_label(view)}. "
        f"{DOTS_KEY}. {' '.join(pathways)}"
    )
