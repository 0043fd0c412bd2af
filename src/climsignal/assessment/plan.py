"""Turn a study into sources and weights, and refuse now whatever would fail later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np

from climsignal.assessment.dater import Dater
from climsignal.assessment.inputs import Inputs, at
from climsignal.assessment.pathways.courses import Course, plan_courses
from climsignal.assessment.pathways.emulated import metric_weights
from climsignal.assessment.pathways.runs import RunSource
from climsignal.assessment.pathways.source import TEMPERATURE, Source
from climsignal.assessment.places import WHOLE_REGION, area_inside
from climsignal.assessment.study.goal import Feature, Goal
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import format_span
from climsignal.assessment.thresholds import check_threshold
from climsignal.data.preparing import land_fraction
from climsignal.data.reading import open_static
from climsignal.indicator.indicator import Indicator
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regrid import regrid


@dataclass(frozen=True, eq=False)
class Plan:
    """A track is one yearly regional mean: first each goal's, then the three temperature metrics."""

    study: Study
    courses: Sequence[Course]
    tracks: Sequence[Feature]
    weights: np.ndarray
    """(cell, track); zero where any pathway's variable is masked."""
    covers: Sequence[float]
    """The share of each goal's region that has weight."""
    land: np.ndarray | None
    dater: Dater | None

    @property
    def cells(self) -> Cells:
        return self.courses[0].source.cells

    @property
    def reference(self) -> Course:
        return self.courses[self.study.reference_position]

    @property
    def mapped(self) -> list[Feature]:
        return list(dict.fromkeys(self.tracks))

    @property
    def has_temperature(self) -> bool:
        return len(self.tracks) > len(self.study.goal)

    @property
    def synthetic(self) -> bool:
        dated = self.dater is not None and self.dater.indicator.synthetic
        return dated or any(course.source.synthetic for course in self.courses)

    def units(self, feature: Feature) -> str:
        return self.reference.source.attributes[feature.variable].get("units", "")

    def are_twins(self, position: int) -> bool:
        """Whether member i here shares its weather and its model with member i of the reference."""
        model = self.courses[position].model
        return model is not None and model is self.reference.model


def make_plan(study: Study, inputs: Inputs, device: str) -> Plan:
    indicator = None
    if study.indicator:
        with at("indicator"):
            indicator = inputs.get(study.indicator, Indicator.load)
    dated = Dater.features_of(indicator) if indicator else []
    courses = plan_courses(study, inputs, device, dated)
    cells = courses[0].source.cells
    land = cache(partial(_land, study, courses, inputs))

    tracks, weights, covers = [goal.feature for goal in study.goal], [], []
    for goal in study.goal:
        with at(study.place(goal)):
            for course in courses:
                check_threshold(goal, course.source.attributes[goal.variable])
                _check_years(course, course.source, goal.feature, goal.period)
                if goal.threshold != "absolute":
                    _check_years(course, course.baseline or course.source, goal.feature, study.base_of(goal))
        with at(f"{study.place(goal)}, region"):
            area, reach = area_inside(goal.region, cells, land, inputs, study.regions)
            common = _where_all_have_values(area, goal, courses)
        weights.append(common / common.sum())
        covers.append(reach * common.sum() / area.sum())
        if covers[-1] < WHOLE_REGION:
            notify(
                f'"{goal.name}" is judged on the {covers[-1]:.0%} of {goal.region} where every pathway has '
                f"values of {goal.variable}."
            )
    with at("compare (the years that maps show, by default the study's last 20)"):
        for course, feature in product(courses, dict.fromkeys([*tracks, *dated])):
            _check_years(course, course.source, feature, study.whole_seasons(feature, study.compared))
    if all(_covers_the_globe(course.source, study.compared[1]) for course in courses):
        tracks += [TEMPERATURE] * 3
        weights.extend(metric_weights(cells).T)
    known_land = None if has_named_regions(cells) else land()
    plan = Plan(study, courses, tracks, np.transpose(weights), covers, known_land, None)
    if indicator is None:
        return plan
    with at("indicator"):
        return replace(plan, dater=Dater.prepare(indicator, study, courses, inputs))


def _land(study: Study, courses: Sequence[Course], inputs: Inputs) -> np.ndarray:
    cells = courses[0].source.cells
    if study.static:
        with at("static"):
            static = inputs.get(study.static, open_static)
            if "sftlf" not in static:
                raise InputError(f"{study.static} holds no land fraction. Give a file with sftlf.")
            return land_fraction(regrid(static, cells))
    for course in courses:
        if course.emulator and course.emulator.layout.land.any():
            return course.emulator.layout.land
    return land_fraction(cells)


def _where_all_have_values(area: np.ndarray, goal: Goal, courses: Sequence[Course]) -> np.ndarray:
    """Pathways are compared over one area, whatever each has beyond it."""
    for course in courses:
        area = area * course.source.valid(goal.feature, goal.period[1])
        if not area.sum() > 0:
            raise InputError(
                f'"{course.pathway.name}" has no value of {goal.variable} over {goal.region}. '
                "Choose a region, or a surface, where every pathway has."
            )
    return area


def _covers_the_globe(source: Source, year: int) -> bool:
    # Named regions may overlap, or leave gaps, whatever their areas add up to.
    if "tas" not in source.attributes or has_named_regions(source.cells):
        return False
    if isinstance(source, RunSource) and TEMPERATURE not in source.yearly:
        return False
    return bool(
        source.valid(TEMPERATURE, year).all() and np.nansum(source.cells.area) > 0.99 * SPHERE_AREA_M2
    )


def _check_years(course: Course, source: Source, feature: Feature, span: tuple[int, int]) -> None:
    if isinstance(source, RunSource) and not source.covering(feature, span).any():
        raise InputError(
            f'No run of "{course.pathway.name}" has {feature} for all of {format_span(span)}. '
            "Choose years that its runs cover, or add the files for these."
        )
