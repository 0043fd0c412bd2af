"""Projected maps with coasts, for any grid or set of regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from climsignal.data.countries import country_codes, country_outlines
from climsignal.report import canvas, profiles
from climsignal.report.finishing import wrapped
from climsignal.report.options import current_options
from climsignal.report.scales import colour_scale
from climsignal.report.style import POINTS, as_panels
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells

DOTS_KEY = "Dots: not robust"

_INK = "#333333"
# Inches. Maps are placed by arithmetic, which is several times faster than Matplotlib's layout.
_LINE, _GAP, _BAR, _BAR_TICKS, _FOOT, _AXIS = 0.135, 0.1, 0.08, 0.22, 0.18, 0.45
_TALLEST_MAP = 2.9
_DOT_SPACING = 0.04
_BORDER_DEGREES = 0.4


@dataclass(frozen=True)
class MapPanel:
    """One map. `field` is on the spatial dimensions alone, or is a flat (cell,) array.

    `label` goes on the colour bar and includes the units; panels with the same label, colours and
    limits share one scale. `colours` is a key of `style.COLOUR_MAPS`; `change` and `wetness` are
    centred on zero. `boxes` are shapely outlines. `stipple` is true where the result is *not* robust:
    not significant, or not agreed on. Dots mean that on every map.
    """

    field: xr.DataArray | np.ndarray
    title: str
    label: str
    colours: str = "change"
    limits: tuple[float, float] | None = None
    stipple: xr.DataArray | np.ndarray | None = None
    boxes: Sequence[Any] = ()


class Atlas:
    """Draws maps of one grid. Keep it for several figures: it projects the grid once.

    Zonal means are drawn as profiles, and a few regions that have no outlines as bars. Countries need no
    `outlines`. `countries` draws their borders over a grid.
    """

    def __init__(
        self,
        grid: xr.Dataset | xr.DataArray | Cells,
        outlines: Mapping[str, Any] | None = None,
        countries: bool = False,
    ) -> None:
        self._cells = grid if isinstance(grid, Cells) else Cells.of(grid)
        self._projection = canvas.projection_for(self._cells)
        names = self._cells.grid["region"].values.tolist() if "region" in self._cells.dims else []
        if names and not outlines and np.isin(names, list(country_codes())).mean() > 0.5:
            outlines = country_outlines()
        self._has_borders = countries and not names
        self._outlines = {name: outlines[name] for name in names if outlines and name in outlines}
        if names and outlines and not self._outlines:
            notify(
                f"No outline has the name of a region ({next(iter(outlines))!r}, but {names[0]!r}), "
                "so the maps show symbols."
            )
        self._symbols = np.flatnonzero([name not in self._outlines for name in names])

    @cached_property
    def _pixels(self) -> np.ndarray:
        return canvas.cell_of_each_pixel(self._cells, self._projection, self._outlines)

    @cached_property
    def _borders(self) -> np.ndarray:
        outlines = country_outlines() if self._has_borders else self._outlines
        tolerance = _BORDER_DEGREES * (self._projection.east - self._projection.west) / 360
        return self._lines(shapely.simplify(list(outlines.values()), tolerance))

    def figure(self, panels: Sequence[MapPanel], columns: int = 2) -> Figure:
        columns = 1 if current_options().stacked else min(columns, len(panels))
        fields = [self._flat(panel.field) for panel in panels]
        dotted = [
            self._flat(0 * f if p.stipple is None else p.stipple) > 0
            for p, f in zip(panels, fields, strict=True)
        ]
        scales: dict[Any, list[int]] = {}
        for index, panel in enumerate(panels):
            scales.setdefault((panel.label, panel.colours, panel.limits), []).append(index)
        if not self._outlines and profiles.suit(self._cells):
            return profiles.figure(self._cells, panels, fields, dotted, scales.values(), columns)
        groups = [run for members in scales.values() for run in _runs_along_rows(members, columns)]
        figure, axes, bars = self._lay_out(panels, columns, groups if len(scales) > 1 else [*scales.values()])
        for (label, colours, limits), members in scales.items():
            scale, extend = colour_scale(np.concatenate([fields[i] for i in members]), colours, limits)
            for index in members:
                self._draw(axes[index], panels[index], fields[index], dotted[index], scale)
            for index in bars.keys() & members:
                _colour_bar(bars[index], scale, extend, label)
            if own := [axes[index] for index in members if axes[index].figure is not figure]:
                _colour_bar(
                    own[-1].inset_axes((0.15, -0.1 - 0.2 * own[-1].axison, 0.7, 0.05)), scale, extend, label
                )
        if np.any(dotted):
            figure.text(0.99, 0.04 / figure.get_figheight(), DOTS_KEY, ha="right", fontsize=POINTS - 1)
        return figure

    def _lay_out(
        self, panels: Sequence[MapPanel], columns: int, groups: Sequence[Sequence[int]]
    ) -> tuple[Figure, list[Any], dict[int, Any]]:
        """The figure, each panel's axes, and the axes of each group's colour bar under its first panel."""
        width = current_options().width
        left, right, bottom, top = self._projection.extent
        shape = (top - bottom) * self._projection.aspect / (right - left)
        slot, axis = width / columns, 0 if self._projection.is_global else _AXIS
        across = min(slot - _GAP - axis, _TALLEST_MAP / shape)
        maps, bars, down = [], {}, 0.0
        for first in range(0, len(panels), columns):
            row = range(first, min(first + columns, len(panels)))
            down += _GAP + _LINE * max(_line_count(f"(a) {panels[i].title}", across) for i in row)
            down += across * shape
            maps += [
                ((i - first + 0.5) * slot + (axis - across) / 2, down, across, across * shape) for i in row
            ]
            down += axis
            below = 0.0
            for group in (group for group in groups if group[-1] in row):
                span = min(len(group), columns)
                length = min(0.8 * span * slot, 3.2)
                middle = (group[0] % columns + span / 2) * slot + axis / 2
                bars[group[0]] = (middle - length / 2, down + _GAP + _BAR, length, _BAR)
                label = _LINE * _line_count(panels[group[0]].label, 1.2 * length)
                below = max(below, _GAP + _BAR + _BAR_TICKS + label)
            down += below
        height = down + _FOOT
        figure = Figure(figsize=(width, height))

        def add(x: float, y: float, w: float, h: float) -> Any:
            return figure.add_axes((x / width, 1 - y / height, w / width, h / height))

        return figure, as_panels([add(*box) for box in maps]), {i: add(*box) for i, box in bars.items()}

    def _flat(self, field: xr.DataArray | np.ndarray) -> np.ndarray:
        values = self._cells.stack(field) if isinstance(field, xr.DataArray) else np.ravel(field)
        return values.astype(float)

    def _lines(self, shapes: Sequence[Any]) -> np.ndarray:
        return canvas.joined([line for one in shapes for line in canvas.outline_lines(one, self._projection)])

    def _draw(
        self, ax: Any, panel: MapPanel, values: np.ndarray, dotted: np.ndarray, scale: ScalarMappable
    ) -> None:
        projection, inches = self._projection, _inches(ax)
        colours = scale.to_rgba(np.ma.masked_invalid(values), bytes=True)
        if len(self._symbols) < len(values):
            step = 2 if inches < 2.4 else 1
            image = np.vstack([colours, np.zeros(4, np.uint8)])[self._pixels[::step, ::step]]
            ax.imshow(image, origin="lower", extent=projection.extent, interpolation="none")
        ax.set_aspect(projection.aspect)
        ax.axis(projection.extent)
        ax.plot(*canvas.coast_line(projection).T, color=_INK, linewidth=0.3)
        if self._outlines or self._has_borders:
            ax.plot(*self._borders.T, color="#777777", linewidth=0.25)
        if len(panel.boxes):
            ax.plot(*self._lines(panel.boxes).T, color="black", linewidth=1)
        x, y = projection.forward(self._cells.lat, self._cells.lon)
        if len(symbols := self._symbols):
            size = 14 * inches**1.4 * min(1, 58 / len(symbols))
            faces = colours[symbols] / 255
            ax.scatter(x[symbols], y[symbols], size, faces, edgecolors=_INK, linewidths=0.3, zorder=3)
            if (marked := symbols[dotted[symbols]]).size:
                style = {"markersize": 0.4 * size**0.5, "mec": "white", "mew": 0.3, "zorder": 4}
                ax.plot(x[marked], y[marked], "o", color="black", **style)
        if dotted.any() and len(symbols) < len(values):
            dark = colours[:, :3] @ (0.3, 0.6, 0.1) < 110
            for cells, ink in ((dotted & ~dark, "black"), (dotted & dark, "white")):
                ax.plot(*self._dots(cells, inches), "o", color=ink, markersize=0.8, markeredgewidth=0)
        # A given height spares Matplotlib from measuring the axes to place the title.
        ax.set_title(wrapped(panel.title, inches - 0.25), y=1.0, pad=4)
        if projection.is_global:
            ax.plot(*projection.border.T, color=_INK, linewidth=0.5, clip_on=False)
            ax.set_axis_off()
        else:
            ax.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)")

    def _dots(self, dotted: np.ndarray, inches: float) -> tuple[np.ndarray, np.ndarray]:
        height, width = self._pixels.shape
        left, right, bottom, top = self._projection.extent
        shape = (top - bottom) * self._projection.aspect / (right - left)
        up, across = (
            ((np.arange(count) + 0.5) / count)
            for count in (round(inches * shape / _DOT_SPACING), round(inches / _DOT_SPACING))
        )
        under = self._pixels[np.ix_((up * height).astype(int), (across * width).astype(int))]
        rows, columns = np.nonzero(np.append(dotted, False)[under])
        return left + across[columns] * (right - left), bottom + up[rows] * (top - bottom)


def map_figure(
    panels: Sequence[MapPanel],
    grid: xr.Dataset | xr.DataArray | Cells,
    outlines: Mapping[str, Any] | None = None,
    columns: int = 2,
) -> Figure:
    """One figure of maps. Regions are filled `outlines` where given, else symbols at their centres."""
    return Atlas(grid, outlines).figure(panels, columns)


def _inches(ax: Any) -> float:
    return ax.bbox.width / ax.figure.dpi


def _line_count(text: str, inches: float) -> int:
    return wrapped(text, inches).count("\n") + 1


def _colour_bar(ax: Any, scale: ScalarMappable, extend: str, label: str) -> None:
    inches = _inches(ax)
    bar = ax.figure.colorbar(scale, cax=ax, orientation="horizontal", extend=extend)
    bar.solids.set_rasterized(False)
    bar.solids.set_edgecolor("face")
    bar.set_label(wrapped(label, 1.2 * inches))
    # Whatever is placed or hidden here, Matplotlib need not measure.
    ax.xaxis.set_label_coords(0.5, -0.19 * ax.figure.dpi / ax.bbox.height)
    ax.yaxis.set_visible(False)
    ax.set_title("", y=1.0)
    ax.tick_params(axis="x", length=2, pad=2)
    ax.locator_params(axis="x", nbins=6 if inches > 2 else 4)


def _runs_along_rows(indices: list[int], columns: int) -> list[list[int]]:
    """Split panel numbers into groups that stand side by side, and so can share a colour bar."""
    groups: list[list[int]] = []
    for index in indices:
        if groups and groups[-1][-1] == index - 1 and index % columns:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups
