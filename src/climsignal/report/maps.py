"""Projected maps with coasts, for any grid or set of regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from climsignal.report.canvas import cell_of_each_pixel, coast_lines, outline_lines, projection_for
from climsignal.report.style import COLOUR_MAPS, WIDTH_INCHES
from climsignal.sphere.cells import Cells

_DIVERGING = ("change", "wetness")
_MISSING = "#B4B4B4"


@dataclass(frozen=True)
class MapPanel:
    """One map. `field` is on the spatial dimensions alone, or is a flat (cell,) array.

    `label` goes on the colour bar and includes the units; panels with the same label, colours and
    limits share one scale. `colours` is a key of `style.COLOUR_MAPS`; `change` and `wetness` are
    centred on zero. Cells where `stipple` is true are dotted, and `boxes` are shapely outlines.
    """

    field: xr.DataArray | np.ndarray
    title: str
    label: str
    colours: str = "change"
    limits: tuple[float, float] | None = None
    stipple: xr.DataArray | np.ndarray | None = None
    boxes: Sequence[Any] = ()


class Atlas:
    """Draws maps of one grid. Keep it for several figures: it projects the grid once."""

    def __init__(
        self, grid: xr.Dataset | xr.DataArray | Cells, outlines: Mapping[str, Any] | None = None
    ) -> None:
        self._cells = grid if isinstance(grid, Cells) else Cells.of(grid)
        self._projection = projection_for(self._cells)
        names = self._cells.grid["region"].values.tolist() if "region" in self._cells.dims else []
        self._outlines = {name: outlines[name] for name in names if outlines and name in outlines}
        self._pixels = cell_of_each_pixel(self._cells, self._projection, self._outlines)
        self._symbols = np.flatnonzero([name not in self._outlines for name in names])
        self._borders = [line for o in self._outlines.values() for line in outline_lines(o, self._projection)]

    def figure(self, panels: Sequence[MapPanel], columns: int = 2) -> Figure:
        columns = min(columns, len(panels))
        rows = -(-len(panels) // columns)
        scales: dict[Any, list[int]] = {}
        for index, panel in enumerate(panels):
            scales.setdefault((panel.label, panel.colours, panel.limits), []).append(index)
        bars = 1 if len(scales) == 1 else rows
        map_height = min(0.49 * WIDTH_INCHES / columns, 3.6)
        titles = 0.35 + 0.25 * max(panel.title.count("\n") for panel in panels)
        figure = Figure(
            figsize=(WIDTH_INCHES, rows * (map_height + titles) + 0.65 * bars), layout="constrained"
        )
        axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(panels))]
        for (label, colours, limits), members in scales.items():
            fields = [self._flat(panels[index].field) for index in members]
            norm, extend = _colour_scale(np.concatenate(fields), colours, limits)
            scale = ScalarMappable(norm, COLOUR_MAPS[colours].with_extremes(bad=_MISSING))
            for index, values in zip(members, fields, strict=True):
                self._draw(axes[index], panels[index], values, scale, size=1 / columns)
            for group in [members] if len(scales) == 1 else _runs_along_rows(members, columns):
                across = min(len(group), columns)
                bar = figure.colorbar(
                    scale,
                    ax=[axes[index] for index in group],
                    location="bottom",
                    shrink=0.85 if across == 1 and columns > 1 else 0.55,
                    aspect=40 if columns == 1 or across > 1 else 60 / columns,
                    pad=0.03,
                    extend=extend,
                )
                bar.set_label(label, fontsize=9)
                bar.ax.tick_params(labelsize=8)
                bar.ax.locator_params(nbins=6)
        return figure

    def _flat(self, field: xr.DataArray | np.ndarray) -> np.ndarray:
        values = self._cells.stack(field) if isinstance(field, xr.DataArray) else np.ravel(field)
        return values.astype(float)

    def _draw(self, ax: Any, panel: MapPanel, values: np.ndarray, scale: ScalarMappable, size: float) -> None:
        projection = self._projection
        colours = scale.to_rgba(np.ma.masked_invalid(values), bytes=True)
        image = np.vstack([colours, np.zeros(4, np.uint8)])[self._pixels]
        ax.imshow(
            image, origin="lower", extent=projection.extent, aspect=projection.aspect, interpolation="nearest"
        )
        ax.add_collection(
            LineCollection(coast_lines(projection), colors="#333333", linewidths=0.4), autolim=False
        )
        ax.add_collection(LineCollection(self._borders, colors="#777777", linewidths=0.3), autolim=False)
        boxes = [line for box in panel.boxes for line in outline_lines(box, projection)]
        ax.add_collection(LineCollection(boxes, colors="black", linewidths=1.3), autolim=False)
        x, y = projection.forward(self._cells.lat, self._cells.lon)
        if len(symbols := self._symbols):
            ax.scatter(
                x[symbols],
                y[symbols],
                260 * size**1.3,
                colours[symbols] / 255,
                edgecolors="#333333",
                linewidths=0.4,
                zorder=3,
            )
        if panel.stipple is not None:
            self._stipple(ax, self._flat(panel.stipple) > 0, x, y, size)
        ax.set_title(panel.title, fontsize=10)
        if projection.is_global:
            ax.plot(
                *projection.border.T,
                color="#333333",
                linewidth=0.6,
                clip_on=False,
                scalex=False,
                scaley=False,
            )
            ax.set_axis_off()
        else:
            ax.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)")
        ax.axis(projection.extent)

    def _stipple(self, ax: Any, marked: np.ndarray, x: np.ndarray, y: np.ndarray, size: float) -> None:
        if "region" in self._cells.dims:
            ax.scatter(x[marked], y[marked], 24 * size, "black", edgecolors="white", linewidths=0.5, zorder=4)
            return
        step = round(6 / size)
        rows, columns = np.nonzero(np.append(marked, False)[self._pixels[::step, ::step]])
        left, right, bottom, top = self._projection.extent
        height, width = self._pixels.shape
        across, up = (columns * step + 0.5) / width, (rows * step + 0.5) / height
        ax.scatter(left + across * (right - left), bottom + up * (top - bottom), 0.9, "black", linewidths=0)


def map_figure(
    panels: Sequence[MapPanel],
    grid: xr.Dataset | xr.DataArray | Cells,
    outlines: Mapping[str, Any] | None = None,
    columns: int = 2,
) -> Figure:
    """One figure of maps. Regions are filled `outlines` where given, else symbols at their centres."""
    return Atlas(grid, outlines).figure(panels, columns)


def _colour_scale(
    values: np.ndarray, colours: str, limits: tuple[float, float] | None
) -> tuple[Normalize, str]:
    """Limits that a few extreme cells do not stretch, and which ends of the bar they pass."""
    values = values[np.isfinite(values)]
    if not values.size:
        return Normalize(*(limits or (-1, 1))), "neither"
    if limits is None and colours in _DIVERGING:
        reach = np.quantile(np.abs(values), 0.99) or np.abs(values).max() or 1.0
        limits = (-reach, reach)
    elif limits is None:
        low, high = np.quantile(values, [0.01, 0.99])
        low = 0.0 if colours != "temperature" and values.min() >= 0 else low
        limits = (low, high if high > low else max(values.max(), low + 1e-6))
    below, above = values.min() < limits[0], values.max() > limits[1]
    return Normalize(*limits), ("neither", "min", "max", "both")[int(below) + 2 * int(above)]


def _runs_along_rows(indices: list[int], columns: int) -> list[list[int]]:
    """Split panel numbers into groups that stand side by side, and so can share a colour bar."""
    groups: list[list[int]] = []
    for index in indices:
        if groups and groups[-1][-1] == index - 1 and index % columns:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups
