"""The look of every figure. Nothing here touches Matplotlib's global settings."""

import io
from typing import Any

import cmocean
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8C8C8C"
WIDTH_INCHES = 9.0
COLOUR_MAPS: dict[str, Colormap] = {
    "change": cmocean.cm.balance,
    "wetness": colormaps["BrBG"],
    "amount": cmocean.cm.amp,
    "rain": cmocean.cm.rain,
    "temperature": cmocean.cm.thermal,
}


def new_figure(
    rows: int = 1, columns: int = 1, height: float = 3.4, sharex: bool = False, sharey: bool = False
) -> tuple[Figure, list[Any]]:
    """A page-wide figure and its axes as a flat list. `height` is in inches for each row."""
    figure = Figure(figsize=(WIDTH_INCHES, height * rows), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False)))
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


def render_png(figure: Figure, dpi: int) -> bytes:
    """Draw `figure`. A dollar sign in a user's label stays a dollar sign."""
    for ax in figure.axes:
        ax.get_xticklabels()  # Tick labels hold no text until they are asked for.
        ax.get_yticklabels()
    for text in figure.findobj(Text):
        if "$" in text.get_text() and not text.get_text().startswith(r"$\mathdefault{"):
            text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi, metadata={"Software": None})
    return image.getvalue()
