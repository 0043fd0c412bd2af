"""A whole study: pathways, goals and scope."""

from collections import Counter
from typing import Any

from pydantic import Field, model_validator

from climsignal.assessment.study.goal import Feature, Goal
from climsignal.assessment.study.intervention import Controller, Intervention, Schedule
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
FEWEST_BASE_YEARS_FOR_SPREAD = 10
_DEFAULT_COMPARED_YEARS = 20


class Scope(Table):
    """The features, events and processes that the study includes and leaves out."""

    included: Texts = ()
    excluded: Texts = ()


class Pathway(Table):
    """Either `files` of real runs, or an `emulator` with its `forcing` and `scenario`."""

    name: Text
    files: Texts = ()
    emulator: Text | None = None
    forcing: Text | None = None
    scenario: Text | None = None
    schedule: Schedule | None = None
    controller: Controller | None = None
    start: Year | None = None
    stop: Year | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "Pathway":
        if bool(self.files) == bool(self.emulator):
            raise ValueError("Give either files, for real runs, or emulator, for a saved emulator.")
        if self.files and (self.forcing or self.intervention):
            raise ValueError(
                "Real runs cannot be given forcing, a schedule or a controller. Use an emulator."
            )
        if self.emulator and not (self.forcing and self.scenario):
            raise ValueError("An emulator needs forcing, a table, and scenario, a name in that table.")
        if self.schedule and self.controller:
            raise ValueError("This has both a schedule and a controller. Keep one of them.")
        if self.intervention and (self.start is not None or self.stop is not None):
            raise ValueError("Move start and stop into this pathway's schedule or controller.")
        if self.start is not None and self.stop is not None and self.stop <= self.start:
            raise ValueError(f"stop must come after start. Move it after {self.start}.")
        return self

    @property
    def intervention(self) -> Intervention | None:
        return self.schedule or self.controller

    @property
    def earliest_start(self) -> int | None:
        return self.intervention.start.low if self.intervention else self.start

    @property
    def earliest_stop(self) -> int | None:
        return self.intervention.stop.low if self.intervention and self.intervention.stop else self.stop

    def describe(self) -> str:
        if self.files:
            return f"Runs from {', '.join(self.files)}" + (f" ({self.scenario})" if self.scenario else "")
        added = f", plus {self.intervention.describe()}" if self.intervention else ""
        return f"Emulated scenario “{self.scenario}”{added}"


class Study(Table):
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
    indicator: Text | None = None
    scope: Scope = Scope()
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
            for key in sorted(timing.keys() & {"start", "pause", "stop"}):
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
    def _seasons_are_whole(self) -> "Study":
        for goal in self.goal:
            spans = (goal.period[0], (goal.base or self.base)[1], self.base[1], self.compared[1])
            if goal.feature.crosses_new_year and min(spans) == self.years[0]:
                raise ValueError(
                    f"{self.place(goal)}: {goal.season} of {self.years[0]} begins before the study's years. "
                    "Start the period a year later, or widen years."
                )
        return self

    @model_validator(mode="after")
    def _bases_give_a_spread(self) -> "Study":
        for goal in self.goal:
            needs_spread = goal.threshold in ("standard_deviations", "percentile")
            if needs_spread and span_length(self.base_of(goal)) < FEWEST_BASE_YEARS_FOR_SPREAD:
                raise ValueError(
                    f"{self.place(goal)}: a spread cannot be taken from {format_span(self.base_of(goal))}. "
                    f"Give a base of {FEWEST_BASE_YEARS_FOR_SPREAD} years or more."
                )
        return self

    @property
    def compared(self) -> tuple[int, int]:
        """The years that maps show."""
        first, last = self.years
        return self.compare or (max(first, last - _DEFAULT_COMPARED_YEARS + 1), last)

    @property
    def reference_position(self) -> int:
        return [pathway.name for pathway in self.pathway].index(self.reference)

    def base_of(self, goal: Goal) -> tuple[int, int]:
        return self.whole_seasons(goal.feature, goal.base or self.base)

    def whole_seasons(self, feature: Feature, span: tuple[int, int]) -> tuple[int, int]:
        """`span` without the study's first year, if that year's season began the December before."""
        return max(span[0], self.years[0] + feature.crosses_new_year), span[1]

    def steps(self, span: tuple[int, int]) -> slice:
        """Where `span` lies along an axis of the study's years."""
        return slice(span[0] - self.years[0], span[1] + 1 - self.years[0])

    def place(self, table: Goal | Pathway) -> str:
        """Where a goal or pathway is in the file, for messages."""
        kind = "goal" if isinstance(table, Goal) else "pathway"
        return table_place(kind, getattr(self, kind).index(table), table.name)


def table_place(kind: str, position: int, name: Any) -> str:
    return f"[[{kind}]] {position + 1}" + (f' ("{name}")' if name else "")
