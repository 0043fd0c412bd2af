"""The page's charts and maps. A view changes only their data, which is what a browser redraws fastest."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import bokeh.models
import numpy as np
import shapely
from bokeh.palettes import BrBG11, RdBu11, interp_palette

from climsignal.data.countries import country_outlines
from climsignal.explore import wording
from climsignal.explore.choices import PINNED, WITH, WITHOUT
from climsignal.explore.engine import Offer, View
from climsignal.report import canvas
from climsignal.sphere.overlap import has_named_regions

models: Any = bokeh.models  # Its type stubs refuse calls that its documentation gives.

CHARTS = ("warming", "injection", "place")
_MAPS = 3
_SHADES = 17  # Odd, so that zero has a shade of its own.
_PIXELS_A_DOT, _DOT_LENGTH = 6, 0.003
_OUTLINE_DEGREES = 0.25
_INK, _FAINT, _GRID = "#1c2530", "#566370", "#e6eaee"
_LINES = ("low", "median", "high", "solid", "dotted")


def palette(view: View) -> list[str]:
    colours = BrBG11[::-1] if view.offer.is_rain(view.choices.variable) else RdBu11
    return list(interp_palette(colours, _SHADES))


@lru_cache(maxsize=4)
class Geography:
    """Where an emulator's cells and the countries fall on the map."""

    def __init__(self, offer: Offer) -> None:
        cells, outlines = offer.cells, country_outlines()
        self.projection = projection = canvas.projection_for(cells)
        self.pixels = canvas.cell_of_each_pixel(cells, projection, outlines)[::2, ::2]
        left, right, bottom, top = projection.extent
        step = _PIXELS_A_DOT
        rows, columns = np.nonzero(self.pixels[step // 2 :: step, step // 2 :: step] >= 0)
        rows, columns = rows * step + step // 2, columns * step + step // 2
        # Regions with no outline are symbols at their centres.
        self.symbols = np.setdiff1d(np.arange(len(cells) if has_named_regions(cells) else 0), self.pixels)
        self.symbol_x, self.symbol_y = projection.forward(cells.lat[self.symbols], cells.lon[self.symbols])
        self.dot_cells = np.r_[self.pixels[rows, columns], self.symbols]
        self.dot_x = np.r_[left + (columns + 0.5) * (right - left) / self.pixels.shape[1], self.symbol_x]
        self.dot_y = np.r_[bottom + (rows + 0.5) * (top - bottom) / len(self.pixels), self.symbol_y]
        self._dot = np.array([-0.5, 0.5, np.nan]) * _DOT_LENGTH * (right - left)
        parts, owners = shapely.get_parts(
            shapely.simplify(list(outlines.values()), _OUTLINE_DEGREES), return_index=True
        )
        order = np.argsort(-shapely.area(parts))
        rings = shapely.segmentize(shapely.get_exterior_ring(parts[order]), 3)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        corners = np.split(
            np.array(projection.forward(points[:, 1], points[:, 0]), np.float32),
            np.flatnonzero(np.diff(ring)) + 1,
            axis=1,
        )
        self.names = np.array(list(outlines))[owners[order]].tolist()
        self.xs, self.ys = ([np.ascontiguousarray(one[axis]) for one in corners] for axis in (0, 1))

    def dots(self, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x and y of one broken line through the (cell,) `marked`, which is drawn faster than markers."""
        x, y = (values[marked[self.dot_cells], None] for values in (self.dot_x, self.dot_y))
        return (x + self._dot).ravel().astype(np.float32), (y + 0 * self._dot).ravel().astype(np.float32)


class Plots:
    def __init__(self, offer: Offer) -> None:
        self._offer, self._geography = offer, Geography(offer)
        geography, empty = self._geography, np.zeros(0)
        columns = ["year", *(f"{chart}_{line}" for chart in CHARTS for line in _LINES)]
        self._nothing: dict[str, Any] = dict.fromkeys(columns, empty)
        self._series = {name: models.ColumnDataSource(self._nothing) for name in (WITHOUT, PINNED, WITH)}
        self._periods = [
            models.BoxAnnotation(fill_color=_INK, fill_alpha=0.06, line_alpha=0, visible=False)
            for _ in CHARTS
        ]
        self.countries = models.ColumnDataSource(
            {"xs": geography.xs, "ys": geography.ys, "name": geography.names},
            syncable=False,
            name="countries",
        )
        self._chosen = models.ColumnDataSource({"xs": [], "ys": []})
        self._place = ""
        self._maps = models.ColumnDataSource(
            {f"{part}{n}": [] for part in ("image", "x", "y") for n in range(_MAPS)}
        )
        self._symbols = models.ColumnDataSource({name: [] for name in ("x", "y", *map(str, range(_MAPS)))})
        # An image holds each pixel's shade, and one more for no value.
        self._colours = models.LinearColorMapper(palette=["white"], low=-0.5, high=_SHADES - 0.5)
        self._colours.high_color = "#00000000"
        self.roots = [*map(self._chart, CHARTS, self._periods), *map(self._map, range(_MAPS))]

    def show(self, view: View, series: Mapping[str, wording.Series], maps: list[wording.Map]) -> None:
        self._show_series(view, series)
        geography, limit, cells = self._geography, wording.scale_limit(maps), self._offer.cells
        data, symbols = dict[str, Any](), {}
        for number in range(_MAPS):
            shown = maps[min(number, len(maps) - 1)]
            shades = np.floor((cells.stack(shown.values) / limit + 1) / 2 * _SHADES).clip(0, _SHADES - 1)
            shades = np.append(np.nan_to_num(shades, nan=_SHADES), _SHADES).astype(np.uint8)
            x, y = geography.dots(cells.stack(shown.unclear))
            data |= {f"image{number}": [shades[geography.pixels]], f"x{number}": [x], f"y{number}": [y]}
            symbols[str(number)] = shades[geography.symbols]
        self._colours.palette = palette(view)
        _update(self._maps, data)
        if len(geography.symbols):
            self._symbols.data = {"x": geography.symbol_x, "y": geography.symbol_y, **symbols}
        if view.choices.place != self._place:
            self._place = view.choices.place
            rings = [number for number, name in enumerate(geography.names) if name == self._place]
            self._chosen.data = {
                "xs": [geography.xs[n] for n in rings],
                "ys": [geography.ys[n] for n in rings],
            }

    def _show_series(self, view: View, series: Mapping[str, wording.Series]) -> None:
        years = view.results["year"].values
        for role, source in self._series.items():
            pathway = view.pathways[0] if role == WITHOUT else role
            if pathway not in view.pathways:
                _update(source, self._nothing)
                continue
            data: dict[str, Any] = {"year": years}
            outside = wording.is_extrapolated(view, pathway)
            touching = np.convolve(outside, [1, 1, 1], "same") > 0
            for chart in CHARTS:
                low = median = high = np.full(len(years), np.nan)
                if chart in series and pathway in series[chart].quantiles["pathway"]:
                    low, median, high = series[chart].quantiles.sel(pathway=pathway).values
                solid, dotted = np.where(outside, np.nan, median), np.where(touching, median, np.nan)
                lines = zip(_LINES, (low, median, high, solid, dotted), strict=True)
                data |= {f"{chart}_{name}": values for name, values in lines}
            first = wording.first_own_year(view, pathway) - years[0]
            _update(source, {name: values[first:] for name, values in data.items()})
        for box in self._periods:
            box.update(left=view.study["compare"][0], right=view.study["compare"][1], visible=True)

    def _chart(self, name: str, period: models.BoxAnnotation) -> models.Plot:
        plot = _plot(name, models.Range1d(*self._offer.years), models.DataRange1d(range_padding=0.06))
        plot.update(min_border_left=34, min_border_right=14, min_border_top=6)
        style: dict[str, Any] = {"minor_tick_line_color": None, "major_label_text_color": _FAINT}
        style |= {
            "major_label_text_font_size": "12px",
            "major_tick_line_color": None,
            "axis_line_color": None,
        }
        across, up = (
            models.LinearAxis(ticker=models.BasicTicker(desired_num_ticks=5), **style) for _ in "xy"
        )
        plot.add_layout(across, "below")
        plot.add_layout(up, "left")
        plot.add_layout(models.Grid(dimension=1, axis=up, grid_line_color=_GRID))
        plot.add_layout(period)
        medians = []
        for role, source in self._series.items():
            band = {"y1": f"{name}_low", "y2": f"{name}_high", "fill_color": wording.colour(role)}
            plot.add_glyph(source, models.VArea(x="year", fill_alpha=0.17, **band))
        for role, source in self._series.items():
            line: dict[str, Any] = {"x": "year", "line_color": wording.colour(role), "line_width": 2}
            plot.add_glyph(source, models.Line(y=f"{name}_solid", **line))
            plot.add_glyph(source, models.Line(y=f"{name}_dotted", line_dash=[3, 2], **line))
            medians.append(plot.add_glyph(source, models.Line(x="year", y=f"{name}_median", line_alpha=0)))
        low, median, high = (f"@{name}_{line}{{0.0[0]}}" for line in _LINES[:3])
        plot.add_tools(
            models.HoverTool(
                renderers=medians, mode="vline", tooltips=f"@year: <b>{median}</b> ({low} to {high})"
            )
        )
        return plot

    def _map(self, number: int) -> models.Plot:
        projection, column = self._geography.projection, str(number)
        left, right, bottom, top = projection.extent
        margin = 0.004 * (right - left)
        plot = _plot(
            f"map{number}",
            models.Range1d(left - margin, right + margin),
            models.Range1d(bottom - margin, top + margin),
        )
        place = {"x": left, "y": bottom, "dw": right - left, "dh": top - bottom}
        plot.add_glyph(self._maps, models.Image(image=f"image{number}", color_mapper=self._colours, **place))
        edge = models.ColumnDataSource(dict(zip("xy", projection.border.T.copy(), strict=True)))
        plot.add_glyph(edge, models.Line(x="x", y="y", line_color=_FAINT, line_width=0.6))
        # An overlay is not painted again when the data beneath it change.
        outlines = models.Patches(xs="xs", ys="ys", fill_color=None, line_color=_INK, line_width=0.35)
        countries = plot.add_glyph(
            self.countries, outlines, nonselection_glyph=None, selection_glyph=None, level="overlay"
        )
        fill = {"field": column, "transform": self._colours}
        plot.add_glyph(self._symbols, models.Scatter(x="x", y="y", size=13, fill_color=fill, line_width=0.4))
        plot.add_glyph(self._maps, models.MultiLine(xs=f"x{number}", ys=f"y{number}", line_color="#333"))
        plot.add_glyph(self._chosen, models.MultiLine(xs="xs", ys="ys", line_color="black", line_width=1.6))
        if self._offer.has_countries:
            hover = models.HoverTool(renderers=[countries], tooltips="@name", point_policy="follow_mouse")
            plot.add_tools(hover, models.TapTool(renderers=[countries], mode="replace"))
        return plot


def _plot(name: str, x: models.Range, y: models.Range) -> models.Plot:
    return models.Plot(
        name=name,
        x_range=x,
        y_range=y,
        sizing_mode="stretch_both",
        toolbar_location=None,
        outline_line_color=None,
        min_border=0,
        context_menu=None,
    )


def _update(source: models.ColumnDataSource, data: dict[str, Any]) -> None:
    """Bokeh would send data that hold a NaN again, changed or not."""
    if not all(np.array_equal(source.data[name], values, equal_nan=True) for name, values in data.items()):
        source.data = data
