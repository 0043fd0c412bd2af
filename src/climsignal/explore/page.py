"""One open page: it hears its controls, and shows each view that the engine then gives."""

import asyncio
import logging
import math
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

import jinja2
from bokeh.core.properties import AnyRef, Dict, String
from bokeh.document import Document
from bokeh.model import DataModel
from bokeh.models import CustomJS

from climsignal.assessment.results.maps import AGREEMENT
from climsignal.assessment.study.study import Pathway
from climsignal.explore import wording
from climsignal.explore.choices import LATITUDES, PINNED, Choices
from climsignal.explore.engine import MOST_TABLE_BYTES, Engine, View, cause_of
from climsignal.explore.plots import Plots, palette
from climsignal.report.names import scenario_name
from climsignal.runtime.errors import InputError

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("climsignal.explore"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
# Drawing more members at once would take the processor from the browser.
_SECONDS_TO_PAINT = 0.2
_OPTIONS = {
    "latitudes": {name: "0°" if name == "0N" else name for name in LATITUDES},
    "injection_seasons": {"annual": "All year", "DJF": "Dec–Feb", "MAM": "Mar–May"}
    | {"JJA": "Jun–Aug", "SON": "Sep–Nov"},
    "altitudes": {"usual": "About 21 km"} | {str(km): f"{km} km, at 45° or 60°" for km in (19, 17, 15, 13)},
    "members": {20: "20", 50: "50", 100: "100"},
    "most_bytes": MOST_TABLE_BYTES,
    "bounds": {
        name: (field.metadata[0].ge, field.metadata[1].le)
        for name, field in Choices.model_fields.items()
        if name in ("target", "rate", "phase_out")
    },
}


class Exchange(DataModel):
    """What the page's script and Python tell each other."""

    request = Dict(String, AnyRef)
    reply = Dict(String, AnyRef)


class Page:
    def __init__(self, engine: Engine, document: Document) -> None:
        self._engine, self._document, self._plots = engine, document, Plots(engine.offer)
        self._exchange: Any = Exchange(name="exchange")
        self._number = 0
        self._shown: Choices | None = None
        self._task: asyncio.Task | None = None
        context: Any = document.session_context
        query, message = urlencode(context.request.arguments, doseq=True), ""
        try:
            choices = engine.read(query)
        except InputError as problem:
            choices, message = engine.read(""), f"{problem} The page shows the usual choices instead."
        document.template = _TEMPLATES.get_template("page.html")
        document.template_variables.update(
            _OPTIONS,
            offer=engine.offer,
            choices=choices.model_dump(),
            scenarios=engine.scenarios(choices),
            message=message,
        )
        for root in (*self._plots.roots, self._exchange):
            document.add_root(root)
        script = _TEMPLATES.get_template("page.js").render()
        models = {"exchange": self._exchange, "countries": self._plots.countries}
        document.js_on_event("document_ready", CustomJS(args=models, code=script))
        self._exchange.on_change("request", self._asked)

    def _asked(self, attr: str, old: Any, new: dict[str, Any]) -> None:
        if self._task:
            self._task.cancel()
        self._number = new["number"]
        self._task = asyncio.create_task(self._answer(str(new["query"]), self._number))

    async def _answer(self, query: str, number: int) -> None:
        last = self._shown
        try:
            choices = self._engine.read(query)
            await self._draw(choices, number, "")
            return await self._engine.prepare(choices)
        except InputError as problem:
            message = cause_of(problem)
        except Exception:
            logging.getLogger(__name__).exception("The explorer could not draw %s", query)
            message = "This could not be drawn. The terminal says why."
        reply = {"number": number, "state": "refused", "message": message}
        self._document.add_next_tick_callback(partial(self._exchange.update, reply=reply))
        if last:  # It may still lack members.
            with suppress(InputError):
                await self._draw(last, number, "refused")
        return None

    async def _draw(self, choices: Choices, number: int, state: str) -> None:
        async for view in self._engine.views(choices):
            if view:
                shown = asyncio.Event()
                self._document.add_next_tick_callback(partial(self._show, view, number, state, shown))
                await shown.wait()
                await asyncio.sleep(_SECONDS_TO_PAINT)

    def _show(self, view: View, number: int, state: str, shown: asyncio.Event) -> None:
        shown.set()
        if number != self._number:
            return
        self._shown = view.choices
        series, maps = wording.all_series(view), wording.maps(view)
        self._plots.show(view, series, maps)
        drawn, wanted = int(view.results["members"].min()), view.choices.members
        text: Any = _TEMPLATES.get_template("parts.html").make_module(
            {"period": wording.period(view), "colour": wording.colour, "figures": _figures, "view": view}
        )
        parts = {
            f"{name}-text": text.numbers(name, series.get(name)) for name in ("warming", "injection", "place")
        }
        parts |= {f"map-{number}-text": text.caption(one) for number, one in enumerate(maps)}
        parts["scale-text"] = text.scale(palette(view), wording.scale_limit(maps), wording.scale_label(view))
        parts["notes-text"] = text.notes(_pinned(view), AGREEMENT)
        parts["progress"] = text.progress(drawn, wanted)
        self._exchange.reply = {
            "number": number,
            "state": state or ("partial" if drawn < wanted else "complete"),
            "parts": {name: str(html) for name, html in parts.items()},
            "address": view.choices.query,
            "maps": len(maps),
        }


def _pinned(view: View) -> str:
    if PINNED not in view.pathways:
        return ""
    return scenario_name(Pathway.model_validate(view.study["pathway"][-1]).describe())


def _figures(numbers: list[wording.Number], signed: bool) -> list[list[str]]:
    """Each value with its limits, to the decimal place at which the largest has two figures."""
    sizes = [abs(number.value) for number in numbers if math.isfinite(number.value)]
    decimals = min(max(1 - math.floor(math.log10(max(sizes, default=1) or 1)), 0), 6)
    form = f"{'+' if signed else ''}z.{decimals}f"
    return [[format(value, form).replace("-", "−") for value in number[2:5]] for number in numbers]
