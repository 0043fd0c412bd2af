"""One self-contained HTML page: the answer on its first screen, then folded sections of detail."""

import base64
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from climsignal.report.finishing import finish, render
from climsignal.report.options import current_options, figure_options
from climsignal.report.style import house_style
from climsignal.runtime.threads import map_forked

REPORT_FILE = "report.html"
# Enough for the page. Print has the vectors.
_FIGURE_DPI, _FRAME_DPI = 150, 130
_NARROW_INCHES, _NARROW_DPI = 3.8, 200

Draw = Callable[[], Figure]


@dataclass(eq=False)
class Picture:
    """A figure that is drawn only when it is asked for, and at most once for a page."""

    draw: Draw
    synthetic: bool
    is_frame: bool = False
    is_narrow: bool = False
    files: dict[str, bytes] = field(default_factory=dict)

    def figure(self) -> Figure:
        with house_style():
            return finish(self.draw(), self.synthetic)

    def render(self) -> dict[str, bytes]:
        if self.is_narrow:
            with figure_options(width=_NARROW_INCHES, stacked=True), house_style():
                return render(self.figure(), ["png"], _NARROW_DPI)
        vector = current_options().vector
        formats = ["png"] if self.is_frame or vector == "none" else ["png", vector]
        with house_style():
            return render(self.figure(), formats, _FRAME_DPI if self.is_frame else _FIGURE_DPI)


@dataclass(frozen=True)
class GridCell:
    """`lines` are estimates, each with any interval in brackets. `share` is drawn as a bar under them."""

    lines: Sequence[str]
    share: float = 0.0


@dataclass(frozen=True)
class GridRow:
    name: str
    label: str
    cells: Sequence[GridCell]
    definition: str = ""


@dataclass(frozen=True)
class Grid:
    """`colours` names the columns, in order."""

    colours: Mapping[str, str]
    rows: Sequence[GridRow]

    def __str__(self) -> str:
        lines = []
        for row in self.rows:
            lines.append(f"{row.name}. {row.label}")
            cells = zip(self.colours, row.cells, strict=True)
            lines += [f"  {column}: {', '.join(cell.lines)}" for column, cell in cells if cell.lines]
        return "\n".join(lines)


@dataclass(frozen=True)
class Block:
    """One piece of a page. `kind` says how the template draws it."""

    kind: str
    text: str
    name: str = ""
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    rows: Sequence[Sequence[str]] = ()
    grid: Grid | None = None
    narrow: Picture | None = None


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Report:
    """A page. All text is escaped on it.

    `answer` has three sentences at most. The first screen holds it, the blocks that are added before any
    section, and `cautions`: what a reader needs to avoid a wrong conclusion. With `synthetic`, the page and
    each figure say so.
    """

    title: str
    answer: str
    synthetic: bool = False
    cautions: list[str] = field(default_factory=list)
    lead: list[Block] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"{self.title}\n\n{self.finding}"

    @property
    def finding(self) -> str:
        """The first screen as plain text."""
        grids = [f"{block.grid}\n{block.text}" for block in self.lead if block.grid]
        return "\n\n".join(filter(None, [self.answer, *grids, "\n".join(self.cautions)]))

    @property
    def blocks(self) -> list[Block]:
        return [*self.lead, *(block for section in self.sections for block in section.blocks)]

    def _add(self, *blocks: Block) -> None:
        (self.sections[-1].blocks if self.sections else self.lead).extend(blocks)

    def caution(self, *texts: str) -> None:
        self.cautions.extend(text for text in dict.fromkeys(texts) if text and text not in self.cautions)

    def section(self, heading: str, *paragraphs: str) -> None:
        self.sections.append(Section(heading))
        self.paragraphs(*paragraphs)

    def grid(self, grid: Grid, caption: str) -> None:
        self._add(Block("grid", caption, "grid", grid=grid))

    def paragraphs(self, *paragraphs: str) -> None:
        self._add(*(Block("paragraph", text) for text in paragraphs if text))

    def bullets(self, lead: str, items: Iterable[str]) -> None:
        self._add(Block("bullets", lead, rows=[list(items)]))

    def link(self, text: str, folder: str) -> None:
        """Point to the report in a subfolder."""
        self._add(Block("link", text, f"{folder}/{REPORT_FILE}"))

    def figure(self, name: str, draw: Draw, caption: str) -> None:
        """Add the figure that `draw` returns. It is also saved in `figures/`, as PNG and as vectors."""
        narrow = None if self.sections else Picture(draw, self.synthetic, is_narrow=True)
        self._add(Block("figure", caption, name, {"": Picture(draw, self.synthetic)}, narrow=narrow))

    def slider(self, name: str, frames: Iterable[tuple[str, Draw]], caption: str) -> None:
        """Add (label, draw) frames under a slider."""
        pictures = {label: Picture(draw, self.synthetic, is_frame=True) for label, draw in frames}
        self._add(Block("slider", caption, name, pictures))

    @property
    def pictures(self) -> dict[str, tuple[Picture, str]]:
        """Each figure with its caption, by name. A slider's frames add their labels to its name."""
        return {
            f"{block.name}-{label}" if label else block.name: (picture, block.text)
            for block in self.blocks
            for label, picture in block.pictures.items()
        }

    def table(self, table: pd.DataFrame, caption: str, name: str = "") -> None:
        """Add the columns of `table`, without its index."""
        rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
        self._add(Block("table", caption, name, rows=[list(map(str, table.columns)), *rows]))

    def borrow(self, other: "Report", *names: str) -> None:
        """Repeat named figures or tables of another report. They are numbered, as names may recur."""
        named = {block.name: block for block in other.blocks}
        for name in names:
            self._add(replace(named[name], name=f"{len(self.blocks)}-{name}"))

    def write(self, folder: Path, notices: Sequence[str], record: Mapping[str, Any]) -> None:
        (folder / "figures").mkdir(parents=True, exist_ok=True)
        pictures = [picture for block in self.blocks for picture in (*block.pictures.values(), block.narrow)]
        waiting = [picture for picture in pictures if picture and not picture.files]
        for picture, files in zip(waiting, map_forked(Picture.render, waiting), strict=True):
            picture.files = files
        for block in self.blocks:
            for ending, content in block.pictures[""].files.items() if block.kind == "figure" else ():
                (folder / "figures" / f"{_file_name(block.name)}.{ending}").write_bytes(content)
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("climsignal.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters |= {"png": _embedded, "file_name": _file_name}
        page = environment.get_template("page.html").render(
            report=self, notices=list(notices), record=json.dumps(record, indent=2, ensure_ascii=False)
        )
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")


def _embedded(picture: Picture) -> str:
    return "data:image/png;base64," + base64.b64encode(picture.files["png"]).decode()


def _file_name(name: str) -> str:
    return "".join(c if c.isalnum() or c in "-_" else "_" for c in name)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
    return str(value)
