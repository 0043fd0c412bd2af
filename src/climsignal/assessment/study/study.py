"""A whole study: pathways, goals and scope."""

import math
from collections import Counter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from climsignal.assessment.indices import Index
from climsignal.assessment.study.goal import Goal
from climsignal.assessment.study.intervention import (
    Actor,
    Controller,
    InjectionSchedule,
    Intervention,
    Shares,
)
from climsignal.assessment.study.values import (
    Span,
    Table,
    Text,
    Texts,
    Year,
    covers,
    format_span,
    span_length,
)

MOST_MEMBERS = 1_000_000
MOST_PATHWAYS, MOST_GOALS = 30, 200
MOST_SEARCHED_LATITUDES, MOST_SCHEDULES = 9, 20
FEWEST_BASE_YEARS_FOR_SPREAD = 10
_DEFAULT_COMPARED_YEARS = 20


class StudyScope(Table):
    """The features, events and processes that the study includes and leaves out."""

    included: Texts = ()
    excluded: Texts = ()


def _as_tables(given: Any) -> Any:
    return () if given is None else given if isinstance(given, list | tuple) else [given]


class Pathway(Table):
    """Each `[[pathway]]` table, of which there may be 30, has a `name`, and `files` or an `emulator`.

    Attributes
    ----------
    files
        Runs: paths, folders or patterns. They are averaged onto the emulator's grid, or else the reference's.
    emulator
        A saved emulator that is driven by forcing or warming, or a built-in, such as `builtin:world`.
    forcing, warming
        A forcing table; or global warming, as a table or a level in K. A built-in needs neither for the SSPs.
    scenario
        A name in that table, or among the runs.
    climate_models
        Those to use. By default all.
    constrain
        A record of global temperature that constrains an emulator of many climate models. Give it to every
        pathway that is compared.
    schedule, controller
        An emulator's injection, added to the table's.
    start, stop
        When injection began and ended in the runs or in the table.
    """

    name: Text
    files: Texts = ()
    emulator: Text | None = None
    forcing: Text | None = None
    warming: Text | float | None = None
    scenario: Text | None = None
    climate_models: Texts = ()
    constrain: Text | None = None
    schedule: Annotated[tuple[InjectionSchedule, ...], BeforeValidator(_as_tables)] = Field(
        (), max_length=MOST_SCHEDULES
    )
    controller: Controller | None = None
    start: Year | None = None
    stop: Year | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "Pathway":
        if bool(self.files) == bool(self.emulator):
            raise ValueError("Give either files, for real runs, or emulator, for a saved emulator.")
        if self.files and (self.forcing or self.warming is not None or self.intervention):
            raise ValueError(
                "Real runs cannot be given forcing, a schedule or a controller. Use an emulator."
            )
        if self.forcing and self.warming is not None:
            raise ValueError("This has both forcing and warming. Keep one of them.")
        if self.files and self.constrain:
            raise ValueError("Real runs cannot be constrained. Use an emulator.")
        if self.emulator and not self.scenario:
            raise ValueError('An emulator needs scenario, such as "ssp245" or a name in its forcing table.')
        if self.intervention and (self.start is not None or self.stop is not None):
            raise ValueError("Move start and stop into this pathway's schedule or controller.")
        if self.start is not None and self.stop is not None and self.stop <= self.start:
            raise ValueError(f"stop must come after start. Move it after {self.start}.")
        return self

    @property
    def intervention(self) -> Intervention | None:
        return Intervention(self.controller, self.schedule) if self.controller or self.schedule else None

    @property
    def earliest_start(self) -> int | None:
        return min((actor.start.low for actor in self._actors), default=self.start)

    @property
    def earliest_stop(self) -> int | None:
        return min((actor.stop.low for actor in self._actors if actor.stop), default=self.stop)

    @property
    def _actors(self) -> list[Actor]:
        return list(self.intervention.actors.values()) if self.intervention else []

    def describe(self) -> str:
        if self.files:
            return f"Runs from {', '.join(self.files)}" + (f" ({self.scenario})" if self.scenario else "")
        added = f", plus {self.intervention.describe()}" if self.intervention else ""
        constrained = f", constrained by {self.constrain}" if self.constrain else ""
        return f"Emulated scenario “{self.scenario}”{constrained}{added}"


class StrategySearch(Table):
    """The table `[search]` tries every mix of latitudes.

    Attributes
    ----------
    pathway
        The name of a pathway with a controller. Required.
    latitudes
        From 2 to 9 of them.
    """

    pathway: Text
    latitudes: Annotated[Shares, Field(min_length=2, max_length=MOST_SEARCHED_LATITUDES)] | None = None


class Study(Table):
    """These keys stand above the first table.

    Attributes
    ----------
    years, base
        The years that are run or read, and those that changes are measured from. Required.
    reference
        The pathway that the others are compared with. Required.
    compare
        The years of the maps, the injection rate and the look-alike dates. By default the last 20.
    members
        For each climate model of each emulated pathway: 200, and at most 1,000,000.
    seed, confidence
        0 and 0.95. `--seed` replaces the first.
    regions
        A file of outlines that goals may name, in place of the built-in countries and boxes.
    population
        A NetCDF map of people, whose units say whether it holds counts or a density.
    static
        A file with the land fraction `sftlf`. By default the runs', the emulator's, or that of shorelines.
    levels
        Warming levels in K above 1850–1900: 1.5, 2, 3 and 4.
    base_warming
        The base period's warming since 1850–1900, in K. By default from the runs, or as observed.
    indicator
        A saved indicator, to date the pathways.
    title, note, scope
        Printed in the report. `[scope]` has the lists `included` and `excluded`.
    """

    title: Text = "Assessment"
    note: Text | None = None
    years: Span
    base: Span
    compare: Span | None = None
    reference: Text
    members: int = Field(200, ge=2, le=MOST_MEMBERS)
    seed: int = Field(0, ge=0, lt=2**32)
    confidence: float = Field(0.95, ge=0.5, le=0.999)
    regions: Text | None = None
    static: Text | None = None
    population: Text | None = None
    indicator: Text | None = None
    levels: tuple[Annotated[float, Field(gt=0, le=20)], ...] = Field((1.5, 2.0, 3.0, 4.0), max_length=12)
    base_warming: float | None = Field(None, ge=-2, le=20)
    scope: StudyScope = StudyScope()
    search: StrategySearch | None = None
    pathway: tuple[Pathway, ...] = Field(min_length=1, max_length=MOST_PATHWAYS)
    goal: tuple[Goal, ...] = Field(min_length=1, max_length=MOST_GOALS)

    @model_validator(mode="after")
    def _names_are_clear(self) -> "Study":
        for kind, tables in (("pathway", self.pathway), ("goal", self.goal)):
            name, count = Counter(table.name for table in tables).most_common(1)[0]
            if count > 1:
                raise ValueError(f'{count} of the [[{kind}]] tables are named "{name}". Rename all but one.')
        names = [pathway.name for pathway in self.pathway]
        if self.reference not in names:
            raise ValueError(
                f'reference: no pathway is named "{self.reference}". Choose {" or ".join(names)}.'
            )
        return self

    @model_validator(mode="after")
    def _periods_lie_in_the_run(self) -> "Study":
        spans = {"base": self.base, "compare": self.compared}
        for goal in self.goal:
            spans[f"{self.place(goal)}, period"] = goal.period
            spans[f"{self.place(goal)}, base"] = goal.base or self.base
        for pathway in self.pathway:
            timing = pathway.intervention.settings if pathway.intervention else {}
            for key in (key for key in timing if key.split(".")[-1] in ("start", "pause", "stop")):
                spans[f"{self.place(pathway)}, {key}"] = timing[key].between
            for key, year in (("start", pathway.start), ("stop", pathway.stop)):
                if year is not None:
                    spans[f"{self.place(pathway)}, {key}"] = (year, year)
        for place, span in spans.items():
            if not covers(self.years, span):
                raise ValueError(
                    f"{place}: {format_span(span)} is outside the study's years, {format_span(self.years)}. "
                    "Move it inside them, or widen years."
                )
        return self

    @model_validator(mode="after")
    def _goals_can_be_judged(self) -> "Study":
        for goal in self.goal:
            if problem := self._problem_with(goal):
                raise ValueError(f"{self.place(goal)}: {problem}")
        return self

    def _problem_with(self, goal: Goal) -> str:
        starts = (goal.period[0], (goal.base or self.base)[1], self.base[1], self.compared[1])
        if min(starts) < self.years[0] + goal.watched.lead_years:
            what = goal.watched if goal.watched.is_standardised else goal.season
            return (
                f"{what} of {min(starts)} begins before the study's years. "
                "Start the period later, or widen years."
            )
        if goal.weights == "people" and not self.population:
            return 'weights = "people" needs a map of them. Add population = "FILE.nc" above the first table.'
        base, years = format_span(self.base_of(goal)), span_length(self.base_of(goal))
        needs_spread = goal.threshold in ("standard_deviations", "percentile") or goal.watched.is_standardised
        if needs_spread and years < FEWEST_BASE_YEARS_FOR_SPREAD:
            return (
                f"a spread cannot be taken from {base}. "
                f"Give a base of {FEWEST_BASE_YEARS_FOR_SPREAD} years or more."
            )
        rarest = min(min(limit, 100 - limit) for limit in goal.limits.values())
        if goal.threshold == "percentile" and rarest * (years + 1) < 100 - 1e-9:
            longer = (
                f"Give a base of {math.ceil(100 / rarest - 1)} years or more, or use" if rarest else "Use"
            )
            lowest = math.ceil(1000 / (years + 1)) / 10
            return (
                f"the {years} years of {base} give percentiles from {lowest:g} to {100 - lowest:g} only, "
                f"as 1 new year in {years + 1} passes their record. {longer} threshold = "
                '"standard_deviations".'
            )
        return ""

    @model_validator(mode="after")
    def _followed_pathways_exist(self) -> "Study":
        follows = {each.name: each.controller.follow if each.controller else None for each in self.pathway}
        for pathway in self.pathway:
            choices = [p.name for p in self.pathway if p.emulator == pathway.emulator and not follows[p.name]]
            if follows[pathway.name] not in (None, *choices):
                remedy = f"Choose {' or '.join(choices)}." if choices else "Add one."
                raise ValueError(
                    f'{self.place(pathway)}, controller.follow: "{follows[pathway.name]}" is not a pathway '
                    f"of the same emulator that follows no other. {remedy}"
                )
        return self

    @model_validator(mode="after")
    def _search_has_a_controller(self) -> "Study":
        controlled = [pathway.name for pathway in self.pathway if pathway.controller]
        if self.search and self.search.pathway not in controlled:
            remedy = f"Choose {' or '.join(controlled)}." if controlled else "Add one."
            raise ValueError(
                f'search: no pathway with a controller is named "{self.search.pathway}". {remedy}'
            )
        return self

    def __repr__(self) -> str:
        pathways, goals = (", ".join(table.name for table in tables) for tables in (self.pathway, self.goal))
        return (
            f"Study “{self.title}”, {format_span(self.years)}, base {format_span(self.base)}\n"
            f"  pathways: {pathways}\n  goals: {goals}"
        )

    __str__ = __repr__

    @property
    def compared(self) -> tuple[int, int]:
        """The years that maps show."""
        first, last = self.years
        return self.compare or (max(first, last - _DEFAULT_COMPARED_YEARS + 1), last)

    @property
    def reference_position(self) -> int:
        return [pathway.name for pathway in self.pathway].index(self.reference)

    @property
    def last_base_year(self) -> int:
        return max(self.base[1], *(self.base_of(goal)[1] for goal in self.goal))

    @property
    def early_years(self) -> tuple[int, int]:
        """From the first to the end of the last base period."""
        return self.years[0], self.last_base_year

    def base_of(self, goal: Goal) -> tuple[int, int]:
        return self.with_values(goal.watched, goal.base or self.base)

    def with_values(self, index: Index, span: tuple[int, int]) -> tuple[int, int]:
        """`span` without the years in which `index` reaches back before the study's first."""
        return max(span[0], self.years[0] + index.lead_years), span[1]

    def steps(self, span: tuple[int, int]) -> slice:
        """Where `span` lies along an axis of the study's years."""
        return slice(span[0] - self.years[0], span[1] + 1 - self.years[0])

    def place(self, table: Goal | Pathway) -> str:
        """Where a goal or pathway is in the file, for messages."""
        kind = "goal" if isinstance(table, Goal) else "pathway"
        return table_place(kind, [one.name for one in getattr(self, kind)].index(table.name), table.name)


def table_place(kind: str, position: int, name: Any) -> str:
    return f"[[{kind}]] {position + 1}" + (f' ("{name}")' if name else "")
