"""One self-contained HTML page: the finding, then sections of figures and tables."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from climsignal.report.style import render_png

REPORT_FILE = "report.html"
_FIGURE_DPI, _FRAME_DPI = 200, 100
_SYNTHETIC_STAMP = "Synthetic data"


@dataclass(frozen=True)
class Block:
    """One piece of a page. `kind` says how the template draws it."""

    kind: str
    text: str
    name: str = ""
    images: Mapping[str, bytes] = field(default_factory=dict)
    rows: Sequence[Sequence[str]] = ()


@dataclass
class Report:
    """All text is escaped on the page. With `synthetic`, the page and each figure say so."""

    title: str
    finding: str
    synthetic: bool = False
    blocks: list[Block] = field(default_factory=list)

    def section(self, heading: str, *paragraphs: str) -> None:
        self.blocks.append(Block("heading", heading))
        self.paragraphs(*paragraphs)

    def paragraphs(self, *paragraphs: str) -> None:
        self.blocks.extend(Block("paragraph", text) for text in paragraphs if text)

    def bullets(self, lead: str, items: Iterable[str]) -> None:
        self.blocks.append(Block("bullets", lead, rows=[list(items)]))

    def link(self, text: str, folder: str) -> None:
        """Point to the report in a subfolder."""
        self.blocks.append(Block("link", text, f"{folder}/{REPORT_FILE}"))

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Add a figure, which is also saved as `figures/<name>.png`."""
        self.blocks.append(Block("figure", caption, name, {"": self._render(figure, _FIGURE_DPI)}))

    def slider(self, name: str, frames: Iterable[tuple[str, Figure]], caption: str) -> None:
        """Add (label, figure) frames under a slider. Each is drawn at once, so a figure may be reused."""
        images = {label: self._render(figure, _FRAME_DPI) for label, figure in frames}
        self.blocks.append(Block("slider", caption, name, images))

    def table(self, table: pd.DataFrame, caption: str, name: str = "") -> None:
        """Add the columns of `table`, without its index."""
        rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
        self.blocks.append(Block("table", caption, name, rows=[list(map(str, table.columns)), *rows]))

    def borrow(self, other: "Report", *names: str) -> None:
        """Repeat named figures or tables of another report. They are numbered, as names may recur."""
        named = {block.name: block for block in other.blocks}
        self.blocks.extend(replace(named[name], name=f"{len(self.blocks)}-{name}") for name in names)

    def write(self, folder: Path, notices: Sequence[str], record: Mapping[str, Any]) -> None:
        (folder / "figures").mkdir(parents=True, exist_ok=True)
        for block in self.blocks:
            if block.kind == "figure":
                file_name = "".join(c if c.isalnum() or c in "-_" else "_" for c in block.name)
                (folder / "figures" / f"{file_name}.png").write_bytes(block.images[""])
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("climsignal.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        environment.filters["png"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
        page = environment.get_template("page.html").render(
            report=self, notices=notices, record=json.dumps(record, indent=2, ensure_ascii=False)
        )
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")

    def _render(self, figure: Figure, dpi: int) -> bytes:
        if self.synthetic:
            # As a super-label it gets room of its own in the layout, and covers nothing.
            label = figure.get_supxlabel().removesuffix(_SYNTHETIC_STAMP).strip()
            figure.supxlabel(f"{label}\n{_SYNTHETIC_STAMP}".strip(), fontsize=9)
        return render_png(figure, dpi)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
    return str(value)
