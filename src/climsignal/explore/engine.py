"""One emulator behind any number of pages: what it offers, the study for some choices, and its views."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pandas as pd
import xarray as xr
from pydantic import ValidationError

from climsignal.assessment.previews import Previews
from climsignal.assessment.regions import is_coarse
from climsignal.assessment.study.intervention import Controller
from climsignal.assessment.study.reading import known_name, parse_study
from climsignal.assessment.study.region import NAMED_BOXES, describe_box
from climsignal.assessment.study.study import Pathway
from climsignal.data.countries import country_codes, find_country
from climsignal.data.facts import VariableFacts
from climsignal.data.forcing import TableLike, as_forcing
from climsignal.data.variables import VARIABLES
from climsignal.emulator.drivers.predictors import GMT, known_inputs
from climsignal.emulator.drivers.standard import standard_table
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.store import BUILTIN_PREFIX
from climsignal.explore.choices import PERIOD_YEARS, PINNED, WITH, WITHOUT, Choices, PathwayChoices, Table
from climsignal.report.names import scenario_name, variable_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, logger
from climsignal.sphere.overlap import covers_globe, has_named_regions, is_rectilinear

Result = TypeVar("Result")

MOST_TABLE_BYTES = 10 * 2**20
_MOST_TABLES = 20
_USUAL_YEARS, _USUAL_START, _USUAL_STOP = (2005, 2099), 2035, 2070
_SEASONS = {
    "annual": "Whole year",
    "DJF": "Dec–Feb",
    "MAM": "Mar–May",
    "JJA": "Jun–Aug",
    "SON": "Sep–Nov",
    "JJAS": "Jun–Sep",
}
_BANDS = ((66, 90), (30, 60), (0, 30), (-30, 0), (-60, -30), (-90, -66))
_GLOBE, _LAND = "The whole area", "All land"
# A target is out of reach if most controllers are at their limit for so many years, and miss it by so much.
_YEARS_AT_LIMIT, _MISS_K = 5, 0.2
_WORKER = "climsignal-explorer"

# The page shows these notices. The terminal would get them again at every change of a control.
logger.addFilter(lambda record: not str(record.threadName).startswith(_WORKER))


class Offer:
    """What can be chosen for an emulator."""

    period_years = PERIOD_YEARS

    def __init__(self, emulator: Emulator, title: str, years: tuple[int, int] | None) -> None:
        self.title = f"{title} (synthetic data)" if emulator.synthetic else title
        self.cells, self.synthetic = emulator.cells, emulator.synthetic
        self.is_builtin = emulator.knows_scenarios
        self.years = years or (max(_USUAL_YEARS[0], emulator.training_years[0]), _USUAL_YEARS[1])
        first, last = self.years
        if last - first + 1 < 2 * PERIOD_YEARS:
            raise InputError(
                f"{first}–{last} is too short for a base and a later period. "
                f"Give --years with {2 * PERIOD_YEARS} or more."
            )
        self.base = first, first + PERIOD_YEARS - 1
        self.period_starts = self.base[1] + 1, last + 1 - PERIOD_YEARS
        self.attributes = emulator.layout.attributes
        self.variables = {name: variable_name(name) for name in emulator.layout.variables}
        self.seasons = _SEASONS if emulator.steps_per_year == 12 else {"annual": "Each year's value"}
        self.injections = {"target": "By target", "rate": "By rate", "none": "None"}
        if not all(model.driver.takes_injection for model in emulator.models):
            self.injections = {"none": "None: it has no aerosol"}
        cells = self.cells
        self.has_countries = is_rectilinear(cells) and covers_globe(cells) and not is_coarse(cells)
        # Each as a study's `region`.
        self.places: dict[str, Any] = {"The globe" if covers_globe(cells) else _GLOBE: "global"}
        if self.has_countries:
            self.places = (
                {_LAND: "land"}
                | self.places
                | {name: name for name in sorted([*country_codes(), *NAMED_BOXES])}
            )
        if has_named_regions(cells):
            self.places |= {name: {"name": name} for name in cells.grid["region"].values.tolist()}
        elif covers_globe(cells) and len(cells) > 1 and not self.has_countries:
            self.places |= {describe_box(*band): {"south": band[0], "north": band[1]} for band in _BANDS}

    @property
    def defaults(self) -> dict[str, Any]:
        start = min(max(_USUAL_START, self.base[1] + 1), self.years[1] - 1)
        return {
            "injection": next(iter(self.injections)),
            "start": start,
            "stop": min(max(_USUAL_STOP, start + 1), self.years[1]),
            "variable": "tas" if "tas" in self.variables else next(iter(self.variables)),
            "period": self.period_starts[1],
            "place": next(iter(self.places)),
        }

    def place_named(self, name: str) -> str:
        if not name.strip():
            return next(iter(self.places))
        if self.has_countries and name.casefold() not in map(str.casefold, self.places):
            return find_country(name)
        return known_name(name, list(self.places), "There is no place called")

    def is_rain(self, variable: str) -> bool:
        return variable in VARIABLES and VARIABLES[variable].quantity == "precipitation"

    def in_percent(self, variable: str) -> bool:
        is_absolute = VariableFacts.from_attributes(self.attributes[variable]) == VariableFacts()
        return self.is_rain(variable) and is_absolute


@dataclass(frozen=True, eq=False)
class View:
    """A study, and its results from the members so far."""

    offer: Offer
    choices: Choices
    study: dict[str, Any]
    """Its tables are called by their keys."""
    tables: dict[str, Table]
    results: xr.Dataset
    notices: list[str]

    @property
    def pathways(self) -> list[str]:
        """Without injection, then with it if there is any, then the pinned one if there is one."""
        return [pathway["name"] for pathway in self.study["pathway"]]

    @property
    def chosen(self) -> str:
        return WITH if WITH in self.pathways else self.pathways[0]

    @property
    def reference(self) -> str:
        return self.study["reference"]


class Engine:
    """All work is done in one thread, a short step at a time, so pages take turns and can be interrupted."""

    def __init__(
        self,
        model: str | Path | Emulator,
        forcing: TableLike | None,
        years: tuple[int, int] | None,
        device: str,
    ) -> None:
        emulator = model if isinstance(model, Emulator) else Emulator.load(model, device=device)
        is_saved = not isinstance(model, Emulator) and not emulator.name.startswith(BUILTIN_PREFIX)
        self._emulator = str(Path(str(model)).resolve()) if is_saved else emulator.name
        self.offer = Offer(emulator, Path(self._emulator).name, years)
        self._tables: dict[str, Table] = {}
        self._given: dict[str, Any] = {self._emulator: emulator}
        self._previews = Previews(self._given, device)
        self._has_first_views = emulator.members_hold_error
        self._takes_warming_alone = emulator.settings.driver == GMT
        self._worker = ThreadPoolExecutor(1, _WORKER)
        self._scenarios: dict[str, str] = {}
        if forcing is not None:
            file = str(Path(forcing).resolve()) if isinstance(forcing, str | Path) else "forcing.csv"
            self._scenarios = self._keep(Table(file, as_forcing(forcing).copy())).scenarios
        self._lasting = set(self._tables)
        usual = next(iter(self._scenarios), "ssp245" if self.offer.is_builtin else "")
        if self.offer.is_builtin:
            standard = sorted(name for name in standard_table().frame["scenario"].unique() if "ssp" in name)
            self._scenarios |= {name: scenario_name(name) for name in standard}
        self._defaults = self.offer.defaults | {"scenario": usual}
        if len(emulator.models) > 1:
            self._defaults["members"] = 20
        if self._has_first_views and usual:  # The page takes about as long to load as this takes.
            self._worker.submit(next, filter(None, self._views(self.read(""))))

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._worker.submit(work, *arguments))

    def read(self, query: str) -> Choices:
        choices = Choices.read(query, self._defaults)
        known_name(choices.variable, list(self.offer.variables), "This emulator has no variable")
        for pathway in filter(None, (choices, self._pinned(choices))):
            self._source(pathway.scenario)
        return choices.model_copy(update={"place": self.offer.place_named(choices.place)})

    def scenarios(self, choices: Choices) -> dict[str, str]:
        """Labels by value. An upload is offered only to the page whose address names it."""
        table, _ = self._source(choices.scenario)
        return self._scenarios | (table.scenarios if table else {})

    def upload(self, name: str, content: bytes) -> Table:
        # The reader takes the format, and any missing scenario, from the file's name.
        safe = re.sub(r"[^\w.+ ()-]", "_", name).lstrip(". ")[-60:] or "table.csv"
        with TemporaryDirectory() as folder:
            (path := Path(folder) / safe).write_bytes(content)
            try:
                frame: pd.DataFrame = as_forcing(path)
            except InputError as problem:
                raise InputError(str(problem).replace(str(path), safe)) from None
        return self._keep(Table(safe, frame))

    async def views(self, choices: Choices) -> AsyncIterator[View | None]:
        """From ever more members, with None between them wherever the caller may give up."""
        steps = self._views(choices)
        while (view := await self.call(partial(next, steps, False))) is not False:
            yield view if isinstance(view, View) else None

    async def prepare(self, choices: Choices) -> None:
        """Draw the first members for the other variable, which would take longer than a change should."""
        for other in {"tas", "pr"} - {choices.variable} if self._has_first_views else ():
            with suppress(InputError):
                async for view in self.views(choices.model_copy(update={"variable": other})):
                    if view:
                        break

    def _views(self, choices: Choices) -> Iterator[View | None]:
        study, tables = self.study(choices)
        steps, lasting = self._previews.results(parse_study(study)), list[str]()
        while True:
            with collect_notices() as notices:
                results = next(steps, False)
            if results is False:
                return
            if isinstance(results, xr.Dataset):  # What is said of these members gives way to the next view's.
                _require_reachable(results, choices)
                yield View(
                    self.offer, choices, study, tables, results, list(dict.fromkeys(lasting + notices))
                )
            else:
                lasting += notices
                yield None

    def study(self, choices: Choices) -> tuple[dict[str, Any], dict[str, Table]]:
        """The tables of its file, and the user's tables that it names."""
        offer, tables, pinned = self.offer, {}, self._pinned(choices)

        def pathway(name: str, chosen: PathwayChoices, intervention: dict[str, Any]) -> dict[str, Any]:
            table, scenario = self._source(chosen.scenario)
            keys = {"name": name, "emulator": self._emulator, "scenario": scenario, **intervention}
            if table:
                has_forcing = known_inputs(list(table.frame)) and not self._takes_warming_alone
                key = keys["warming" if GMT in table.frame and not has_forcing else "forcing"] = table.key
                tables[key] = table
            try:
                Pathway.model_validate(keys)
            except ValidationError as problem:
                mistake = problem.errors()[0]
                raise InputError(str(mistake.get("ctx", {}).get("error", mistake["msg"]))) from None
            return keys

        if not choices.scenario:
            raise InputError("This emulator needs a scenario. Upload a table, or start with --forcing.")
        table, scenario = self._source(choices.scenario)
        pathways = [pathway("Table alone" if table and table.has_aerosol(scenario) else WITHOUT, choices, {})]
        if intervention := choices.intervention():
            pathways.append(pathway(WITH, choices, intervention))
        if pinned:
            pathways.append(pathway(PINNED, pinned, pinned.intervention()))
        period = [choices.period, choices.period + PERIOD_YEARS - 1]
        test = {"threshold": "change", "fails_above": 1}
        if offer.in_percent(choices.variable):
            test = {"threshold": "percent_change", "fails_below": -5}
        goals = [
            {
                "name": f"{offer.variables[choices.variable]}: {choices.place}",
                "variable": choices.variable,
                "region": offer.places[choices.place],
                "season": choices.season,
                "period": period,
                **test,
            }
        ]
        if offer.is_builtin:
            limit = {"threshold": "above_preindustrial", "fails_above": 2}
            goals.append({"name": "Global warming", "variable": "tas", "period": period, **limit})
        return {
            "title": f"{scenario_name(scenario)}: {choices.place}",
            "years": list(offer.years),
            "base": list(offer.base),
            "compare": period,
            "reference": PINNED if pinned and choices.against == "pinned" else pathways[0]["name"],
            "members": choices.members,
            "confidence": 0.9,
            "levels": [],
            "pathway": pathways,
            "goal": goals,
        }, tables

    def _pinned(self, choices: Choices) -> PathwayChoices | None:
        return PathwayChoices.read(choices.pinned, self._defaults) if choices.pinned else None

    def _source(self, scenario: str) -> tuple[Table | None, str]:
        key, has_table, name = scenario.partition("/")
        if not has_table:
            if scenario and scenario not in self._scenarios:
                raise InputError(f'No scenario is called "{scenario}". Choose one, or upload a table.')
            return None, scenario
        if key not in self._tables:
            raise InputError("An uploaded table is kept only while the explorer runs. Upload it again.")
        return self._tables[key], name

    def _keep(self, table: Table) -> Table:
        self._tables[table.key], self._given[table.key] = table, table.frame
        if len(self._tables) > _MOST_TABLES:
            oldest = next(key for key in self._tables if key not in self._lasting)
            del self._tables[oldest], self._given[oldest]
        return table


def cause_of(problem: BaseException) -> str:
    """Its message, without its place in a study that the user has not seen."""
    return cause_of(problem.__cause__) if isinstance(problem.__cause__, InputError) else str(problem)


def _require_reachable(results: xr.Dataset, choices: Choices) -> None:
    if choices.injection == "target":
        rates, most = (
            results["injection"].sel(pathway=WITH, quantile=0.5),
            Controller.model_fields["most_rate"].default,
        )
        misses = results["control_miss"].sel(pathway=WITH, metric="global_mean")
        limited = (rates >= 0.999 * most) & (misses > _MISS_K)
        if limited.sum() >= _YEARS_AT_LIMIT:
            raise InputError(
                f"{choices.target:g} K is out of reach: from {limited.idxmax().item()}, most members would "
                f"need over {most:g} Tg SO₂ a year. Raise the target, "
                "or choose another scenario, season, altitude or latitudes."
            )
