"""From a study to its findings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climsignal import __version__
from climsignal.assessment.drawing import Progress, check_size, draw_all
from climsignal.assessment.findings import change, dates, emulators, risks, series
from climsignal.assessment.inputs import Inputs, at
from climsignal.assessment.places import WHOLE_REGION
from climsignal.assessment.plan import Plan, make_plan
from climsignal.assessment.study.reading import parse_study, read_study
from climsignal.assessment.study.values import format_span
from climsignal.learning.checkpoints import fingerprint

StudyLike = str | Path | Mapping[str, Any]


class Assessment:
    """A study that has been read and checked, with everything that it names. No member is drawn yet."""

    def __init__(
        self,
        study: StudyLike,
        given: Mapping[str, Any] | None = None,
        device: str = "auto",
        seed: int | None = None,
    ) -> None:
        if isinstance(study, Mapping):
            self.study, self._origin, folder = parse_study(study), "The study", Path()
        else:
            self.study, self._origin, folder = read_study(study), str(study), Path(study).parent
        if seed is not None:
            self.study = parse_study({**self.study.model_dump(), "seed": seed})
        self.inputs = Inputs(folder, given or {})
        with at(self._origin):
            self.plan = make_plan(self.study, self.inputs, device)
            check_size(self.plan)

    def run(self, scheduler: str | None = None, work: Path | None = None) -> xr.Dataset:
        progress = None
        if work is not None:
            progress = Progress(
                Path(work), fingerprint(__version__, self.study.model_dump(), self.inputs.stamp())
            )
        plan, tallies = self.plan, draw_all(self.plan, scheduler, progress)
        with at(self._origin):
            results = _description(plan)
            for finding in (risks, series, change, dates):
                results = results.merge(finding.find(plan, tallies), combine_attrs="no_conflicts")
        return results.merge(emulators.find(plan, tallies, results), combine_attrs="no_conflicts")


def assess(
    study: StudyLike,
    given: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    work: Path | None = None,
) -> xr.Dataset:
    """Carry out a study: a TOML file, or a dict of the same tables. docs/assessment.md lists the results.

    `given` maps names in the study to objects that stand in for files: an `Emulator` or a
    `SyntheticEarth`, a forcing table, an ensemble, an `Indicator`. With a `work` folder, a study that
    was killed goes on from there.
    """
    return Assessment(study, given, device).run(scheduler, work)


def _described(plan: Plan, position: int) -> str:
    goal, cover = plan.study.goal[position], plan.covers[position]
    part = f" Only {cover:.0%} of that region has values." if cover < WHOLE_REGION else ""
    return goal.describe(plan.units(goal.feature), plan.study.base_of(goal)) + part


def _description(plan: Plan) -> xr.Dataset:
    study = plan.study
    fields = {
        "pathway_description": ("pathway", [pathway.describe() for pathway in study.pathway]),
        "members": ("pathway", [course.source.size for course in plan.courses]),
        "goal_description": ("goal", [_described(plan, position) for position in range(len(study.goal))]),
        "goal_first_year": ("goal", [goal.period[0] for goal in study.goal]),
        "goal_last_year": ("goal", [goal.period[1] for goal in study.goal]),
        "included": ("inclusion", np.array(study.scope.included, str)),
        "excluded": ("exclusion", np.array(study.scope.excluded, str)),
    }
    coords = {
        "pathway": [pathway.name for pathway in study.pathway],
        "goal": [goal.name for goal in study.goal],
        "year": np.arange(study.years[0], study.years[1] + 1),
    }
    attributes = {
        "title": study.title,
        "note": study.note or "",
        "reference": study.reference,
        "base": format_span(study.base),
        "compared": format_span(study.compared),
        "confidence": study.confidence,
        "synthetic": "yes" if plan.synthetic else "no",
    }
    return xr.Dataset(fields, coords, attributes)
