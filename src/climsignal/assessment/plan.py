"""Turn a study into sources and weights, and refuse now whatever would fail later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from climsignal.assessment.dating import Dating
from climsignal.assessment.goals import check_threshold, is_level
from climsignal.assessment.indices import ANNUAL, TEMPERATURE, Diagnostic, Index
from climsignal.assessment.inputs import StudyInputs, at
from climsignal.assessment.pathways import (
    OpenPathway,
    open_pathways,
    require_same_zero,
    with_anchors,
    with_baselines,
    with_intervention,
)
from climsignal.assessment.regions import RESOLVED, WHOLE_REGION, GoalRegions, RegionFinder, is_coarse
from climsignal.assessment.sources import Runs, Source
from climsignal.assessment.study.goal import Goal
from climsignal.assessment.study.intervention import Channel
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import format_span
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.periods import require_same_months
from climsignal.data.preparing import land_fraction
from climsignal.data.units import convert
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import regrid


@dataclass(frozen=True, eq=False)
class StudyPlan:
    study: Study
    pathways: Sequence[OpenPathway]
    regions: Sequence[GoalRegions]
    """For each goal."""
    land: np.ndarray | None
    has_temperature: bool
    """Whether every pathway gives the global mean temperature."""
    preindustrial_note: str
    dating: Dating | None = None

    @property
    def cells(self) -> Cells:
        return self.pathways[0].cells

    @property
    def reference(self) -> OpenPathway:
        return self.pathways[self.study.reference_position]

    @property
    def synthetic(self) -> bool:
        dated = self.dating is not None and self.dating.indicator.synthetic
        return dated or Facts.joined(opened.facts for opened in self.pathways).synthetic

    @property
    def splits_uncertainty(self) -> bool:
        models = {tuple(opened.model_weights) if opened.origin else () for opened in self.pathways}
        is_long = self.study.years[1] - self.study.base[1] >= 10
        return self.has_temperature and is_long and len(models) == 1 and len(models.pop()) > 1

    @cached_property
    def mapped(self) -> dict[Index, tuple[int, int]]:
        """The indices whose change is mapped, each with the base of its first goal."""
        first = {str(goal.watched): goal for goal in reversed(self.study.goal)}
        return {goal.watched: self.study.base_of(goal) for goal in self.study.goal if goal in first.values()}

    @cached_property
    def channels(self) -> list[Channel]:
        """Those of every pathway."""
        return list(dict.fromkeys(channel for opened in self.pathways for channel in opened.channels))

    @cached_property
    def columns(self) -> list[str]:
        """Their labels."""
        return list(map(str, self.channels))

    @cached_property
    def goal_cells(self) -> np.ndarray:
        return np.unique(np.concatenate([regions.cells for regions in self.regions]))

    def cells_of(self, index: Index) -> np.ndarray:
        """Those of the goals that watch it."""
        pairs = zip(self.study.goal, self.regions, strict=True)
        return np.unique(np.concatenate([regions.cells for goal, regions in pairs if goal.watched == index]))

    def diagnostics(self, in_full: bool) -> list[Diagnostic]:
        """Those of the goals, and with `in_full` also those of the charts and the dates."""
        needed = [diagnostic for goal in self.study.goal for diagnostic in goal.watched.diagnostics]
        if in_full and self.has_temperature:
            needed.append(TEMPERATURE)
        if in_full and self.dating:
            needed += self.dating.diagnostics
        return list(dict.fromkeys(needed))

    def units(self, index: Index) -> str:
        return index.units(self.reference.attributes[index.variable].get("units", ""))

    def are_paired(self, position: int) -> bool:
        """Whether its members share their internal variability and emulator with the reference's."""
        origin = self.pathways[position].origin
        return origin is not None and origin is self.reference.origin


def make_plan(study: Study, inputs: StudyInputs, device: str) -> StudyPlan:
    pathways = open_pathways(study, inputs, device)
    runs = {f'"{opened.name}"': opened.sources[0] for opened in pathways}
    require_same_months({name: source.runs for name, source in runs.items() if isinstance(source, Runs)})
    for goal in study.goal:
        _check_goal(goal, study, pathways)
    reference = pathways[study.reference_position]
    for position, opened in enumerate(pathways):
        with at(study.place(opened.pathway)):
            pathways[position] = with_baselines(opened, reference, study)
            _check_models(opened, reference)
    land = cache(partial(_land, study, pathways, inputs))
    finder = RegionFinder(study, inputs, reference.cells, land, any(p.facts.emulated for p in pathways))
    regions = [_regions(goal, study, pathways, finder) for goal in study.goal]
    with at("compare (the years that maps show, by default the study's last 20)"):
        for opened in pathways:
            for index in dict.fromkeys(goal.watched for goal in study.goal):
                _check_years(opened, opened.sources, index, study.with_values(index, study.compared))

    has_temperature = all(_has_global_mean(source, study) for opened in pathways for source in opened.sources)
    pathways, note = with_anchors(pathways, study) if has_temperature else (pathways, "")
    _check_preindustrial(study, pathways, note)
    follows = [bool(pathway.controller and pathway.controller.follow) for pathway in study.pathway]
    for position in np.argsort(follows, kind="stable"):
        with at(study.place(study.pathway[position])):
            pathways[position] = with_intervention(pathways[position], pathways)
    plan = StudyPlan(
        study, pathways, regions, None if is_coarse(reference.cells) else land(), has_temperature, note
    )
    if not study.indicator:
        return plan
    with at("indicator"):
        return replace(plan, dating=Dating.prepare(study, pathways, inputs))


def _check_goal(goal: Goal, study: Study, pathways: Sequence[OpenPathway]) -> None:
    index, place = goal.watched, study.place(goal)
    for opened in pathways:
        with at(f"{place}, variable"):
            for variable, *_ in index.diagnostics:
                opened.require(variable, goal.name)
        with at(place):
            opened.require_steps(index)
            check_threshold(goal, opened.attributes[goal.variable])
            if index.pet:
                convert(1.0, opened.attributes[index.pet].get("units", ""), "mm/day", what=index.pet)
            if goal.index == "degree_months" and is_coarse(opened.cells):
                raise InputError(
                    "Degree months of a mean over a region or a latitude are not those of its "
                    "places. Use gridded runs, or an emulator fitted on them."
                )
            for variable, *_ in index.diagnostics if goal.index != "mean" else []:
                if (facts := VariableFacts.from_attributes(opened.attributes[variable])) != VariableFacts():
                    raise InputError(f"{index} needs absolute values, and {variable} holds {facts}.")
    removed = {
        VariableFacts.from_attributes(p.attributes[goal.variable]).global_mean_removed for p in pathways
    }
    with at(place):
        if is_level(goal) or len(removed) > 1:
            require_same_zero(goal.variable, pathways)
        if len(units := {str(opened.attributes[goal.variable].get("units", "")) for opened in pathways}) > 1:
            raise InputError(f"{goal.variable} is in {' and in '.join(sorted(units))}. Give it in one unit.")


def _regions(goal: Goal, study: Study, pathways: Sequence[OpenPathway], finder: RegionFinder) -> GoalRegions:
    """Pathways are compared over one area, whatever each has beyond it."""
    index, valid = goal.watched, np.ones(len(finder.cells), bool)
    # A variable of the land alone is a mean over each cell's land, and counts by that.
    surface = str(pathways[0].attributes[goal.variable].get("surface", "")).removesuffix(" only")
    if surface in ("land", "sea") and goal.region.surface == "all" and not is_coarse(finder.cells):
        goal = goal.model_copy(update={"region": goal.region.model_copy(update={"surface": surface})})
    for opened in pathways:
        with at(study.place(goal)):
            _check_years(opened, opened.sources, index, goal.period)
            if goal.needs_base:
                _check_years(opened, opened.baselines or opened.sources, index, study.base_of(goal))
        for source in opened.sources:
            for diagnostic in index.diagnostics:
                if diagnostic.variable in source.attributes:
                    valid &= source.valid(diagnostic, goal.period[1])
        with at(f"{study.place(goal)}, region"):
            if not (finder.places_of(goal)[0].area * valid).any():
                raise InputError(
                    f'"{opened.name}" has no value of {goal.variable} over {goal.region}. '
                    "Choose a region, or a surface, where every pathway has."
                )
    with at(f"{study.place(goal)}, region"):
        regions = finder.regions_of(goal, valid)
    if goal.each and len(regions.places) - 1 <= goal.tolerated_regions:
        raise InputError(
            f"{study.place(goal)}: This goal cannot fail, as it has {len(regions.places) - 1} regions with "
            f"values and tolerates {goal.tolerated_regions}. Choose other regions, or tolerate fewer."
        )
    if regions.cover < WHOLE_REGION:
        notify(
            f'"{goal.name}" is judged on the {regions.cover:.0%} of {goal.region} where every pathway has '
            f"values of {goal.variable}."
        )
    if (whole := regions.places[0]).resolved < RESOLVED:
        notify(
            f'"{goal.name}" is judged on {whole.averaged}. {whole.name} is only '
            f"{100 * whole.resolved:.2g} % of that, and its own climate may differ."
        )
    return regions


def _check_models(opened: OpenPathway, reference: OpenPathway) -> None:
    models, usual = (set(side.model_weights) for side in (opened, reference))
    if (
        models != usual
        and "" not in models | usual
        and not (opened.facts.emulated ^ reference.facts.emulated)
    ):
        basis = f"use the {len(models & usual)} that both have" if models & usual else "also compare models"
        notify(
            f'"{opened.name}" and the reference do not come from the same climate models, so ratios and '
            f"differences {basis}. Only one side has {', '.join(sorted(models ^ usual))}."
        )


def _check_preindustrial(study: Study, pathways: Sequence[OpenPathway], note: str) -> None:
    goals = [goal for goal in study.goal if goal.threshold == "above_preindustrial"]
    if goals and not all(opened.anchors for opened in pathways):
        raise InputError(
            f"{study.place(goals[0])}: The warming since 1850–1900 is unknown. It needs annual tas over the "
            "whole globe and, unless the runs cover 2015–2024 or earlier, base_warming: that of "
            "the base in K."
        )
    targets = any(pathway.controller and pathway.controller.target for pathway in study.pathway)
    if (goals or targets) and "observed" in note:
        notify(note)


def _land(study: Study, pathways: Sequence[OpenPathway], inputs: StudyInputs) -> np.ndarray:
    cells = pathways[0].cells
    if study.static:
        with at("static"):
            static = inputs.static(study.static)
            if "sftlf" not in static:
                raise InputError(f"{study.static} holds no land fraction. Give a file with sftlf.")
            return land_fraction(regrid(static, cells))
    for opened in pathways:
        if opened.land is not None:
            return opened.land
    if (key := ("land", cells.lat.tobytes(), cells.lon.tobytes())) not in inputs.prepared:
        inputs.prepared[key] = land_fraction(cells)
    return inputs.prepared[key]


def _has_global_mean(source: Source, study: Study) -> bool:
    if "tas" not in source.attributes or source.season not in (None, ANNUAL):
        return False
    if VariableFacts.from_attributes(source.attributes["tas"]).global_mean_removed:
        return False
    whole = abs(np.nansum(source.cells.area) / SPHERE_AREA_M2 - 1) < 0.01
    whole &= np.isfinite(source.cells.lat).all()  # Countries come with no positions or true areas.
    return bool(whole and source.valid(TEMPERATURE, study.compared[1]).all())


def _check_years(opened: OpenPathway, sources: Sequence[Source], index: Index, span: tuple[int, int]) -> None:
    if not any(source.covering(index.diagnostics[0], span).any() for source in sources):
        raise InputError(
            f'No run of "{opened.name}" has {index} for all of {format_span(span)}. '
            "Choose years that its runs cover, or add the files for these."
        )
