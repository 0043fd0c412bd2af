"""The main results of a study in a moment from its first members, and then from ever more of them.

It is for many studies in a row that differ a little. Members are drawn and measured as `assess` does, and
kept, so that only a pathway that changed is drawn again.
"""

from collections import OrderedDict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climsignal.assessment.inputs import StudyInputs
from climsignal.assessment.members import Fields, Variant, drawing, measure
from climsignal.assessment.monte_carlo import Outcome, Part, check_size, draw_all, outcome_of, samples
from climsignal.assessment.plan import StudyPlan, make_plan
from climsignal.assessment.results import emulators, levels, maps, risks, series
from climsignal.assessment.results.variables import mean_with_limits, with_limits
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.simulation import Simulation
from climsignal.assessment.sources import Request
from climsignal.assessment.study.study import Study

# The first members number this many divided by the variables, which takes about a quarter of a second.
_FIRST_FIELDS = 4
_LATER_MEMBERS = 24
_MOST_KEPT_BYTES = 2**29
_MOST_KEPT_VARIABILITY = 2


class Previews:
    """`given` is as for `assess`. It may gain names, but a name must keep its meaning."""

    def __init__(self, given: Mapping[str, Any], device: str) -> None:
        self._inputs, self._device = StudyInputs(Path(), given), device
        self._kept: OrderedDict[tuple, tuple[Any, int]] = OrderedDict()
        self._variability: dict[tuple, dict] = {}

    def results(self, study: Study) -> Iterator[xr.Dataset | None]:
        """They are named as `assess` names them, and `members` says how many each pathway has so far.

        None comes after each short step of the work, which can be dropped or put off there.
        """
        plan = make_plan(study, self._inputs, self._device)
        check_size(plan)
        yield None
        first, sources = plan.reference.sources[0], [source for p in plan.pathways for source in p.sources]
        is_one = len(sources) == len(plan.pathways) and len({id(p.origin) for p in plan.pathways}) == 1
        if not (is_one and isinstance(first, Simulation) and not first.has_errors):
            # The first members say little until every climate model and the draws of its error are in.
            yield _summary(plan, draw_all(plan, None, None))
            return
        members = first.members[: plan.reference.members_in_full]
        count = max(_FIRST_FIELDS // len({diagnostic.variable for diagnostic in plan.diagnostics(True)}), 2)
        batches = np.split(members, range(count, len(members), _LATER_MEMBERS))
        rows: list[list[xr.Dataset]] = [[] for _ in plan.pathways]
        self._take_kept(plan, batches, rows)
        while True:
            if all(rows):
                tally = {Part(position, 0, "full"): own for position, own in enumerate(rows)}
                yield _summary(plan, [outcome_of(plan, position, tally) for position in range(len(rows))])
            if (done := min(map(len, rows))) == len(batches):
                return
            behind = [position for position, own in enumerate(rows) if len(own) == done]
            drawn = yield from self._draw(plan, behind, batches[done], keeps_variability=not done)
            for position, fields in zip(behind, drawn, strict=True):
                rows[position].append(self._measured(plan, position, batches[done], fields))
            self._take_kept(plan, batches, rows)

    def _draw(
        self, plan: StudyPlan, positions: list[int], members: np.ndarray, keeps_variability: bool
    ) -> Generator[None, None, list[Fields]]:
        begun = self._unstepped(plan, members) if keeps_variability else {}
        variants = [Variant(plan.pathways[position], 0) for position in positions]
        drawn = yield from drawing(plan, variants, members, True, dict(begun))
        for position, fields in zip(positions, drawn, strict=True):
            self._keep(_key(plan, position, members), fields, fields.run.nbytes)
        return drawn

    def _unstepped(self, plan: StudyPlan, members: np.ndarray) -> dict:
        """A state that is never stepped, and so holds all the variability that others draw beside it."""
        source, study = plan.reference.sources[0], plan.study
        assert isinstance(source, Simulation)
        needed = {diagnostic.variable for diagnostic in plan.diagnostics(True)}
        variables = tuple(name for name in source.attributes if name in needed)
        key = id(plan.reference.origin), variables, members.tobytes(), study.years[0], study.seed
        if key not in self._variability:
            begun: dict[Any, Any] = {}
            source.scenario.start(Request(members, [], study.years), variables, begun)
            self._variability = dict([*self._variability.items(), (key, begun)][-_MOST_KEPT_VARIABILITY:])
        return self._variability[key]

    def _take_kept(self, plan: StudyPlan, batches: list[np.ndarray], rows: list[list[xr.Dataset]]) -> None:
        """Add each pathway's next batches, as far as they need not be drawn."""
        for position, own in enumerate(rows):
            for members in batches[len(own) :]:
                if (measured := self._find(_key(plan, position, members, measured=True))) is None:
                    if (fields := self._find(_key(plan, position, members))) is None:
                        break
                    measured = self._measured(plan, position, members, fields)
                own.append(measured)

    def _measured(self, plan: StudyPlan, position: int, members: np.ndarray, fields: Fields) -> xr.Dataset:
        rows = measure(plan, fields, in_full=True, pooled=False)
        self._keep(_key(plan, position, members, measured=True), rows, rows.nbytes)
        return rows

    def _find(self, key: tuple) -> Any:
        if key not in self._kept:
            return None
        self._kept.move_to_end(key)
        return self._kept[key][0]

    def _keep(self, key: tuple, thing: Any, size: int) -> None:
        self._kept[key] = thing, size
        while sum(size for _, size in self._kept.values()) > _MOST_KEPT_BYTES:
            self._kept.popitem(last=False)


def _key(plan: StudyPlan, position: int, members: np.ndarray, measured: bool = False) -> tuple:
    """All that a batch's fields depend on, or what is measured of them."""
    study, opened, usual = plan.study, plan.pathways[position], plan.reference.pathway
    # The reference gives 1850–1900, which the standard scenarios share, and any baselines.
    has_table = usual.forcing or usual.warming is not None
    described = (
        opened.pathway.model_dump_json(exclude={"name"}),
        usual.model_dump_json(exclude={"name", "schedule", "controller"})
        if has_table or opened.baselines or opened.has_observed_anchor
        else usual.emulator,
        study.model_dump_json(include={"years", "base", "seed", "base_warming"}),
    )
    if not measured:
        return *described, members.tobytes(), *plan.diagnostics(True)
    return *described, members.tobytes(), study.goal, study.compared, *plan.columns


def _summary(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    study, changes = plan.study, samples(outcomes, "change")
    counts = [len(change.values) for change in changes]

    def shared(of_each: list[MemberSample]) -> list[MemberSample]:
        """The members that all pathways have so far."""
        kept = slice(min(counts))
        return [
            replace(each, values=each.values[kept], models=each.models[kept], worlds=each.worlds[kept])  # type: ignore[index]
            for each in of_each
        ]

    differences = risks.differences(plan, shared(samples(outcomes, "effect", False)))
    found = {
        **mean_with_limits(plan, "effect", samples(outcomes, "effect"), ["goal"]),
        **with_limits("effect_difference", ["goal"], differences),
        **maps.mean_changes(plan, changes),
        **maps.change_differences(plan, shared(changes)),
        "members": ("pathway", np.array(counts) // len(plan.reference.model_weights)),
    }
    coords = {
        "pathway": [pathway.name for pathway in study.pathway],
        "goal": [goal.name for goal in study.goal],
        "year": np.arange(study.years[0], study.years[1] + 1),
    }
    parts = [part(plan, outcomes) for part in (series.find, levels.find, emulators.extrapolation)]
    own = xr.Dataset(found, coords, {"climate_models": len(plan.reference.model_weights)})
    return xr.merge([own, *parts], compat="override", join="exact")
