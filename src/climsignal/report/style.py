"""The look of every figure. Matplotlib's global settings are changed only while one is drawn."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from climsignal.report.names import scenario_name
from climsignal.report.options import current_options

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness; then Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
MARKERS = "osD^vPX*hp"
# Places in COLOURS: blue for low forcing and red for high, as in the IPCC's reports.
_SCENARIO_COLOURS = {
    **{"historical": 6, "SSP1-1.9": 5, "SSP1-2.6": 0, "SSP2-4.5": 4, "SSP3-7.0": 1, "SSP5-8.5": 7},
    **{"SSP4-3.4": 2, "SSP4-6.0": 8, "SSP5-3.4-OS": 3, "RCP2.6": 0, "RCP4.5": 5, "RCP6.0": 4, "RCP8.5": 1},
}
_ALIKE = {0: 5, 5: 0, 1: 4, 4: 1}
GREY = "#8C8C8C"
COLOUR_MAPS: dict[str, Colormap] = {
    "change": matplotlib.colormaps["RdBu_r"],
    "wetness": matplotlib.colormaps["BrBG"],
    "amount": matplotlib.colormaps["YlOrBr"],
    "rain": matplotlib.colormaps["YlGnBu"],
    "temperature": matplotlib.colormaps["inferno"],
}
POINTS = 8
PANEL = "panel"  # The gid of axes that get a letter.

# Heights are asked for at this width, and shrink with it.
_NOMINAL_INCHES = 9.0
_SETTINGS: Any = {
    "font.size": POINTS,
    "axes.titlesize": POINTS,
    "xtick.labelsize": POINTS - 1,
    "ytick.labelsize": POINTS - 1,
    "legend.fontsize": POINTS,
    "legend.frameon": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "axes.formatter.useoffset": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "text.usetex": False,
    "pdf.compression": 3,
    "svg.fonttype": "none",  # Text stays editable.
    "svg.hashsalt": "climsignal",
}


def house_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_SETTINGS)


def scenario_colours(names: Iterable[str], in_order: bool = False) -> dict[str, str]:
    """A colour for each name, which no other has unless there are more names than colours.

    An SSP or RCP has a fixed colour. Any other name picks its own, so that it too keeps it from figure to
    figure, unless that one is taken; with `in_order`, it takes the first that is free.
    """
    names = list(dict.fromkeys(map(str, names)))
    fixed = {name: _SCENARIO_COLOURS.get(scenario_name(name)) for name in names}
    places: dict[str, int] = {}
    for name in sorted(names if in_order else sorted(names), key=lambda name: fixed[name] is None):
        if (wanted := fixed[name]) is None:
            wanted = 0 if in_order else zlib.crc32(name.encode())
        choices = [(wanted + step) % len(COLOURS) for step in range(len(COLOURS))]
        taken = list(places.values())
        alike = [_ALIKE.get(place) for place in fixed.values() if place is not None and fixed[name] is None]
        places[name] = min(
            (taken.count(place), place in alike, step, place) for step, place in enumerate(choices)
        )[-1]
    return {name: COLOURS[places[name]] for name in names}


def new_figure(
    rows: int = 1, columns: int = 1, height: float = 3.4, sharex: bool = False, sharey: bool = False
) -> tuple[Figure, list[Any]]:
    """A page-wide figure and its axes as a flat list. `height` is that of a row, in ninths of the width.

    Draw on the axes returned, not on `figure.axes`: some may be the user's own, in another figure.
    """
    width = current_options().width
    if current_options().stacked and columns > 1:
        rows, columns, height = rows * columns, 1, 0.75 * height
    figure = Figure(figsize=(width, height * rows * max(width / _NOMINAL_INCHES, 0.8)), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False)
    axes = as_panels(list(np.ravel(grid)))
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


def grid_figure(
    count: int, columns: int = 2, height: float = 2.8, **shared: bool
) -> tuple[Figure, list[Any]]:
    """`new_figure` with exactly `count` panels, in rows of at most `columns`."""
    figure, axes = new_figure(-(-count // columns), min(count, columns), height, **shared)
    for unused in axes[count:]:
        if unused.figure is figure:
            unused.remove()
    return figure, axes[:count]


def as_panels(axes: list[Any]) -> list[Any]:
    """Mark `axes` for lettering, and put the user's own axes in their places."""
    for ax in axes:
        ax.set_gid(PANEL)
    options = current_options()
    for index, own in zip(range(options.first_panel, len(axes)), options.axes, strict=False):
        axes[index] = own
    return axes


def add_legend(figure: Figure, axes: Iterable[Any], **style: Any) -> Figure:
    """One legend above the figure, of everything labelled in `axes`, with each label once."""
    entries = {name: line for ax in axes for line, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    return legend_above(figure, entries, **style)


def legend_above(figure: Figure, entries: Mapping[str, Any], **style: Any) -> Figure:
    """A legend of {label: handle}, in as many columns as fit."""
    if entries:
        letters = current_options().width * 72 / (0.55 * POINTS)
        columns = max(1, int(letters // (max(map(len, entries)) + 7)))
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns, **style)
    return figure
