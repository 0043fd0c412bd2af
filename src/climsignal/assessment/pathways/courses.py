"""Open each pathway of a study, on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from climsignal.assessment.inputs import Inputs, at
from climsignal.assessment.pathways.emulated import EmulatedSource
from climsignal.assessment.pathways.runs import RunSource, one_scenario
from climsignal.assessment.pathways.source import TEMPERATURE, Source
from climsignal.assessment.pathways.worlds import EmulatorWorld, SyntheticWorld
from climsignal.assessment.study.goal import Feature
from climsignal.assessment.study.reading import suggestion
from climsignal.assessment.study.study import Pathway, Study
from climsignal.assessment.study.values import format_span
from climsignal.data.forcing import read_forcing, scenario_key
from climsignal.emulator.emulator import Emulator
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import matching_cells, regrid
from climsignal.synthetic.earth import SyntheticEarth

_LEAST_INJECTION = 0.005


@dataclass(frozen=True, eq=False)
class Course:
    pathway: Pathway
    source: Source
    model: Any = None
    """The emulator or synthetic Earth, if there is one."""
    baseline: Source | None = None
    """Where the members' base years come from, if their own are missing or already changed."""
    tabled_depth: pd.Series | None = None
    """By year, the aerosol that an emulator's forcing table holds."""

    @property
    def emulator(self) -> Emulator | None:
        return self.model if isinstance(self.model, Emulator) else None


def plan_courses(study: Study, inputs: Inputs, device: str, dated: Sequence[Feature]) -> list[Course]:
    """`dated` is what an indicator needs, beside the goals' features."""
    load = partial(Emulator.load, device=device)
    courses = []
    for pathway in study.pathway:
        with at(study.place(pathway)):
            courses.append(
                _from_files(pathway, inputs) if pathway.files else _emulated(pathway, study, inputs, load)
            )
        _check_variables(courses[-1], study, dated)
    emulated = [course for course in courses if course.model]
    cells = (emulated[0] if emulated else courses[study.reference_position]).source.cells
    features = list(dict.fromkeys([*(goal.feature for goal in study.goal), *dated]))
    for position, course in enumerate(courses):
        with at(study.place(course.pathway)):
            courses[position] = _on_grid(course, cells, features)
    _notify_of_other_models(courses, courses[study.reference_position])
    with_bases = []
    for course in courses:
        with at(study.place(course.pathway)):
            with_bases.append(
                replace(course, baseline=_baseline(course, courses[study.reference_position], study))
            )
    return with_bases


def last_base_year(study: Study) -> int:
    return max(study.base[1], *(study.base_of(goal)[1] for goal in study.goal))


def _from_files(pathway: Pathway, inputs: Inputs) -> Course:
    return Course(pathway, RunSource(one_scenario(inputs.runs(pathway.files), pathway.scenario)))


def _emulated(pathway: Pathway, study: Study, inputs: Inputs, load: partial[Emulator]) -> Course:
    model = inputs.get(str(pathway.emulator), load)
    forcing = inputs.get(str(pathway.forcing), read_forcing)
    kind = SyntheticWorld if isinstance(model, SyntheticEarth) else EmulatorWorld
    world = kind(model, forcing, str(pathway.scenario), study.years, study.seed)
    source = EmulatedSource(world, study.members, study.seed, study.base)
    if intervention := pathway.schedule or pathway.controller:
        source = source.under(intervention, study.years)
    rows = forcing[forcing["scenario"].map(scenario_key) == scenario_key(str(pathway.scenario))]
    depth = rows.reindex(columns=["year", "aod"]).groupby("year")["aod"].mean().fillna(0)
    return Course(pathway, source, model, tabled_depth=depth)


def _check_variables(course: Course, study: Study, dated: Sequence[Feature]) -> None:
    needs = {f"{study.place(goal)}, variable": [goal.feature] for goal in study.goal} | {"indicator": dated}
    for place, features in needs.items():
        for variable, _ in features:
            if variable not in course.source.attributes:
                remedy = suggestion(variable, course.source.attributes)
                raise InputError(f'{place}: "{course.pathway.name}" has no variable {variable}. {remedy}')


def _on_grid(course: Course, cells: Cells, features: Sequence[Feature]) -> Course:
    source, own = course.source, course.source.cells
    matches = matching_cells(own, cells)
    if not isinstance(source, RunSource):
        if matches is None or matches.tolist() != list(range(len(own))):
            raise InputError("This emulator's grid is not that of the first. Fit both on the same grid.")
        return course
    if matches is None:
        notify(f'The runs of "{course.pathway.name}" were averaged onto the study\'s {len(cells):,} cells.')
    if "tas" in source.attributes and "season" not in source.runs.attrs:
        features = list(dict.fromkeys([*features, TEMPERATURE]))
    return replace(course, source=RunSource(regrid(source.runs, cells)).with_features(features))


def _notify_of_other_models(courses: Sequence[Course], reference: Course) -> None:
    usual = _model_names(reference)
    for course in courses:
        if usual and (own := _model_names(course)) and own != usual:
            notify(
                f'"{course.pathway.name}" and the reference do not come from the same climate models, so a '
                f"risk ratio also compares models. Only one side has {', '.join(sorted(own ^ usual))}."
            )


def _model_names(course: Course) -> set[str]:
    return set(course.source.runs["model"].values) - {""} if isinstance(course.source, RunSource) else set()


def _baseline(course: Course, reference: Course, study: Study) -> Source | None:
    source, start = course.source, course.pathway.earliest_start
    overlaps = start is not None and start <= last_base_year(study)
    if isinstance(reference.source, EmulatedSource) and _injects_from_its_table(course, reference, study):
        notify(
            f'The scenario of "{course.pathway.name}" has more aerosol than the reference\'s before the base '
            "period ends, so each member is measured from the same member of the reference."
        )
        return replace(reference.source, intervention=None, outlook=None)
    if isinstance(source, EmulatedSource) and source.intervention:
        return replace(source, intervention=None, outlook=None) if overlaps else None
    lacking = isinstance(source, RunSource) and not _with_base(source, study).any()
    if not overlaps and not lacking:
        return None
    parent, base = reference.source, format_span(study.base)
    cause = f"has no run that covers {base}" if lacking else f"starts in {start}, within a base period"
    if (
        course is not reference
        and isinstance(source, RunSource)
        and isinstance(parent, RunSource)
        and (usable := _with_base(parent, study)).any()
    ):
        notify(f'"{course.pathway.name}" {cause}, so each run is measured from a run of the reference.')
        return parent.only(np.flatnonzero(usable)).parents_of(source)
    raise InputError(f"This pathway {cause}. Choose a base that it covers before any intervention.")


def _injects_from_its_table(course: Course, reference: Course, study: Study) -> bool:
    """Whether it does so by the end of the base years. Eruptions that both scenarios have do not count."""
    if course.tabled_depth is None or reference.tabled_depth is None or course.model is not reference.model:
        return False
    added = course.tabled_depth - reference.tabled_depth
    return bool((added.loc[: last_base_year(study)] > _LEAST_INJECTION).any())


def _with_base(source: RunSource, study: Study) -> np.ndarray:
    feature = study.goal[0].feature
    return source.covering(feature, study.whole_seasons(feature, study.base))
