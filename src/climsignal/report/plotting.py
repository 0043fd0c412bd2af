"""One figure of any dataset, for `.climsignal.plot()`."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from climsignal.report.finishing import SYNTHETIC_STAMP, fit_labels, panel_letter, reword
from climsignal.report.options import COLUMN_INCHES, PAGE_INCHES, figure_options
from climsignal.report.page import Picture, Report
from climsignal.report.quick_look import quick_look
from climsignal.report.style import PANEL, POINTS, house_style
from climsignal.runtime.errors import InputError

# A result is known by variables and dimensions that it holds; a slice of one gets a quick look.
# The first match gives its report, as `function(results)` or `function(results, outlines)`.
REPORTS: list[tuple[set[str], str]] = [
    ({"forced_trend", "mean_forced_trend"}, "climsignal.report.indicator.extraction:extraction_report"),
    (
        {"period_attributed", "slow_variability", "agent"},
        "climsignal.report.indicator.attribution:attribution_report",
    ),
    ({"training_year", "lrp"}, "climsignal.report.indicator.pages:fit_report"),
    ({"predicted_year", "date_shift", "slope"}, "climsignal.report.indicator.pages:apply_report"),
    ({"predicted_year", "out_of_range", "may_be_later"}, "climsignal.report.indicator.pages:records_report"),
    ({"date_shift", "detection_reference"}, "climsignal.report.indicator.pages:records_report"),
    ({"guided_change", "optimised_year"}, "climsignal.report.indicator.pages:explanation_report"),
    ({"skill", "run_mean"}, "climsignal.report.emulator:fit_report"),
    ({"variance", "variance_map"}, "climsignal.report.uncertainty:uncertainty_report"),
    (
        {"annual_mean", "mae", "scenario", "variable", "predictor"},
        "climsignal.report.evaluation:evaluation_report",
    ),
    ({"mae", "trained_on"}, "climsignal.report.comparison:comparison_report"),
    ({"layer_score", "layer_mae"}, "climsignal.report.comparison:comparison_report"),
    (
        {"chance", "goal_description", "goal", "pathway"},
        "climsignal.report.assessment.story:assessment_report",
    ),
]


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as file:
            self.savefig(file, format="png", dpi=120)
            return file.getvalue()


def report_of(data: xr.Dataset | xr.DataArray, outlines: Mapping[str, Any] | None = None) -> Report:
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="values" if data.name is None or data.name in data.coords else data.name)
    held = {name for name, variable in data.variables.items() if variable.ndim or name in data.data_vars}
    if "pathway" in held and data.attrs.get("reference") not in data["pathway"].values:
        held.remove("pathway")  # Nothing can be compared with a reference that was left out.
    for needed, maker in REPORTS:
        if needed <= held:
            return resolve_name(maker)(data, outlines) if outlines else resolve_name(maker)(data)
    return quick_look(data, outlines)


def plot(
    data: xr.Dataset | xr.DataArray,
    name: str | None,
    ax: Any,
    panel: str | None,
    labels: Mapping[str, str],
    regions: str | Path | Mapping[str, Any] | None,
    width: float | None,
) -> Figure:
    if isinstance(regions, str | Path):
        from climsignal.data.outlines import read_outlines

        regions = read_outlines(regions)
    pictures = report_of(data, regions).pictures
    if not pictures:
        raise InputError("These data hold no numbers to draw.")
    if name not in (None, *pictures):
        raise InputError(f"These data have no figure {name!r}. Choose one of: {', '.join(pictures)}.")
    picture, _ = pictures[name or next(iter(pictures))]
    with figure_options(labels=labels), house_style():
        if ax is not None:
            return _on_axes(picture, list(np.ravel(ax)), panel)
        if panel is None:
            with figure_options(width=width or PAGE_INCHES):
                figure = picture.figure()
        else:
            inches = width or COLUMN_INCHES
            figure = Figure(figsize=(inches, 0.75 * inches), layout="constrained")
            _on_axes(picture, [figure.add_subplot()], panel)
        figure.__class__ = NotebookFigure
        figure.draw_without_rendering()  # Ticks are made on first use, and must take the house style.
        return figure


def _on_axes(picture: Picture, axes: Sequence[Any], panel: str | None) -> Figure:
    """Draw the figure with `axes` in the place of some panels, and bring its legend over to them."""
    letters = [panel_letter(index) for index in range(52)]
    if panel not in (None, *letters):
        raise InputError(f"A panel is named by its letter, such as 'a', not {panel!r}.")
    first = letters.index(panel or "a")
    with figure_options(axes=axes, first_panel=first):
        rest = picture.draw()
    count = sum(ax.get_gid() == PANEL for ax in rest.axes)
    if first >= count:
        raise InputError(f"This figure has no panel {panel}. It has: {', '.join(letters[:count])}.")
    axes = axes[: count - first]
    for legend in rest.legends:
        axes[0].legend(legend.legend_handles, [text.get_text() for text in legend.texts], fontsize=POINTS - 1)
    if picture.synthetic:
        axes[0].text(1, 0, SYNTHETIC_STAMP, transform=axes[0].transAxes, ha="right", va="bottom", size=6)
    reword([*axes, *(child for ax in axes for child in ax.child_axes)])
    for ax in axes:
        fit_labels(ax)
    return axes[0].get_figure(root=True)
