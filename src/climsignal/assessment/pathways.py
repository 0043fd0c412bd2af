"""Open each pathway of a study: its sources on one grid, their base, and its intervention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment.control import has_gradients
from climsignal.assessment.indices import TEMPERATURE, Index
from climsignal.assessment.inputs import StudyInputs, at
from climsignal.assessment.simulation import EmulatorScenario, Simulation, SyntheticScenario
from climsignal.assessment.sources import Anchor, Runs, Source
from climsignal.assessment.study.intervention import ARISE_LATITUDES, INJECTION, Channel, Controller
from climsignal.assessment.study.reading import known_name, suggestion
from climsignal.assessment.study.study import Pathway, Study
from climsignal.assessment.study.values import format_span
from climsignal.data.assessed import ASSESSED_WARMING, PREINDUSTRIAL
from climsignal.data.facts import Facts, VariableFacts, require_comparable
from climsignal.data.families import family_weights
from climsignal.data.forcing import scenario_key
from climsignal.data.preparing import land_fraction
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import matching_cells, regrid
from climsignal.stats.low_discrepancy import spread_over
from climsignal.synthetic.earth import SyntheticEarth

if TYPE_CHECKING:
    from climsignal.emulator.emulator import Emulator

MEMBERS_IN_FULL = 200
"""Of each emulated climate model, charts, maps and dates use this many members."""
MEMBERS_BY_REGION = 1000
"""The results for each region of `each` use this many. All members are judged on every goal."""
_LEAST_DEPTH, _LEAST_RATE = 0.005, 0.1
_WHAT_WOULD = (
    'For zonal means, use emulator = "builtin:sai". For maps, get runs with injection by '
    "`climsignal fetch arise`, and fit an emulator on them."
)


@dataclass(frozen=True, eq=False)
class OpenPathway:
    """A pathway with its data: one source of runs, or a simulation for each climate model."""

    pathway: Pathway
    sources: Sequence[Source]
    facts: Facts
    model_weights: Mapping[str, float]
    origin: Any = None
    """The emulator or synthetic Earth, if there is one."""
    forcing: pd.DataFrame | None = None
    baselines: Sequence[Source] = ()
    """For each source, where its base years come from, if its own are missing or already changed."""
    anchors: Mapping[str, Anchor] = field(default_factory=dict)
    """By climate model, where the warming since 1850–1900 is known."""

    @property
    def name(self) -> str:
        return self.pathway.name

    @property
    def cells(self) -> Cells:
        return self.sources[0].cells

    @property
    def emulator(self) -> "Emulator | None":
        return None if isinstance(self.origin, SyntheticEarth) else self.origin

    @property
    def simulations(self) -> list[Simulation]:
        return [source for source in self.sources if isinstance(source, Simulation)]

    @property
    def channels(self) -> list[Channel]:
        """Those of its intervention, and then those of its forcing table."""
        added = self.pathway.intervention.channels if self.pathway.intervention else ()
        return [*added, *dict.fromkeys(c for source in self.simulations for c in source.scenario.tabled)]

    @property
    def caveats(self) -> list[str]:
        """What its response to injection rests on, beyond the emulator's training runs."""
        found = (text for source in self.simulations for text in source.scenario.caveats(self.channels))
        return list(dict.fromkeys(found))

    @property
    def size(self) -> int:
        return sum(len(source.members) for source in self.sources)

    @cached_property
    def attributes(self) -> dict[str, Mapping[str, Any]]:
        """Of each variable that any of its climate models has."""
        return {name: about for source in self.sources for name, about in source.attributes.items()}

    @property
    def members_in_full(self) -> int:
        """Runs from files may be of many models, so all of them are kept."""
        return MEMBERS_IN_FULL if self.origin else self.size

    @property
    def has_observed_anchor(self) -> bool:
        return any(anchor.span != PREINDUSTRIAL for anchor in self.anchors.values())

    def preindustrial(self, members: np.ndarray, models: np.ndarray) -> np.ndarray:
        """(member,): the global mean temperature of 1850–1900, or NaN."""
        found = np.full(len(members), np.nan)
        for name in self.anchors.keys() & set(models):
            found[models == name] = self.anchors[name].preindustrial(members[models == name])
        return found

    @property
    def land(self) -> np.ndarray | None:
        """The land fraction that came with its runs, or that its emulator was fitted with."""
        if isinstance(first := self.sources[0], Runs) and "sftlf" in first.runs:
            return land_fraction(first.runs)
        return self.emulator.layout.land if self.emulator and self.emulator.layout.land.any() else None

    def require(self, variable: str, user: str) -> None:
        """Refuse a variable that no climate model has, and name the models that `user` must do without."""
        if variable not in self.attributes:
            raise InputError(
                f'"{self.name}" has no variable {variable}. {suggestion(variable, self.attributes)}'
            )
        if lacking := [
            name
            for source in self.sources
            if variable not in source.attributes
            for name in source.model_sizes
        ]:
            notify(
                f'"{user}" is judged without {", ".join(lacking)}, of which the emulator has no {variable}.'
            )
        if self.origin is None and self.facts.emulated and variable not in dict(self.facts.emulator_error):
            raise InputError(
                f'The runs of "{self.name}" come from an emulator, and do not say how large its error in '
                f"{variable} is. Name the emulator, its forcing and its scenario in this pathway "
                "instead of files."
            )

    def require_steps(self, index: Index) -> None:
        held = self.sources[0].season
        if held and (index.needs_months or held.upper() != index.season.upper()):
            remedy = "Use an emulator fitted on" if self.origin else "Give"
            example = ', such as "builtin:sai"' if self.origin else ""
            raise InputError(
                f'"{self.name}" has {held} means, which cannot give {index}. {remedy} monthly runs{example}.'
            )


def open_pathways(study: Study, inputs: StudyInputs, device: str) -> list[OpenPathway]:
    """With no intervention yet."""

    def load(path: Path) -> "Emulator":
        from climsignal.emulator.emulator import Emulator  # A study of real runs needs no PyTorch.

        return Emulator.load(path, device=device)

    opened: list[OpenPathway] = []
    for pathway in study.pathway:
        with at(study.place(pathway)):
            if pathway.files:
                opened.append(_from_files(pathway, study, inputs))
            else:
                origin = inputs.get(str(pathway.emulator), load)
                if pathway.constrain:  # Once each, or pathways would differ by their constraints.
                    if (key := (id(origin), "constrained by", pathway.constrain)) not in inputs.prepared:
                        inputs.prepared[key] = _constrained(origin, pathway, inputs)
                    origin = inputs.prepared[key]
                opened.append(_emulated(pathway, study, inputs, origin))
    cells = next((pathway for pathway in opened if pathway.origin), opened[study.reference_position]).cells
    variants = [s.scenario.variants for found in opened for s in found.sources if isinstance(s, Simulation)]
    members = member_numbers(study.members, max(variants, default=1))
    for position, found in enumerate(opened):
        with at(study.place(found.pathway)):
            sources = [replace(s, members=members) if isinstance(s, Simulation) else s for s in found.sources]
            opened[position] = _on_grid(replace(found, sources=sources), cells)
    return opened


def member_numbers(count: int, variants: int) -> np.ndarray:
    """Member n takes member n of a table, which may be sorted, so the numbers are spread over all of it."""
    numbers = spread_over(count, variants)
    return np.concatenate([np.sort(part) for part in np.split(numbers, [MEMBERS_IN_FULL, MEMBERS_BY_REGION])])


def _from_files(pathway: Pathway, study: Study, inputs: StudyInputs) -> OpenPathway:
    runs = _one_scenario(inputs.runs(pathway.files), pathway.scenario)
    models = _chosen_models(pathway, list(pd.unique(runs["model"].values)))
    runs, facts = runs.isel(simulation=np.isin(runs["model"].values, models)), Facts.of(runs)
    facts.announce(f'The runs of "{pathway.name}"')
    return OpenPathway(pathway, [Runs(runs, study)], facts, family_weights(map(str, models)))


def _one_scenario(runs: xr.Dataset, scenario: str | None) -> xr.Dataset:
    names = runs["scenario"].values.tolist()
    listed = ", ".join(name or "(unnamed)" for name in dict.fromkeys(names))
    if scenario is not None:
        chosen = np.array([scenario_key(name) == scenario_key(scenario) for name in names])
        if not chosen.any():
            raise InputError(f"The files hold no scenario {scenario}. Choose from: {listed}.")
        return runs.isel(simulation=chosen)
    if len(set(names)) > 1:
        raise InputError(f'The files hold several scenarios: {listed}. Choose one with scenario = "NAME".')
    return runs


def _constrained(origin: Any, pathway: Pathway, inputs: StudyInputs) -> "Emulator":
    if not hasattr(origin, "constrain"):
        raise InputError(f'"{pathway.emulator}" is no emulator of climate models. Leave out constrain.')
    record, scenario = inputs.get(str(pathway.constrain), Path), str(pathway.scenario)
    if origin.knows_scenarios or not pathway.forcing:
        return origin.constrain(record)
    return origin.constrain(record, inputs.forcing(pathway.forcing, scenario), scenario)


def _emulated(pathway: Pathway, study: Study, inputs: StudyInputs, origin: Any) -> OpenPathway:
    if isinstance(origin, xr.Dataset | xr.DataArray | xr.DataTree):
        raise InputError(f'"{pathway.emulator}" holds runs. Name it as files, and not as emulator.')
    name = str(pathway.scenario)
    forcing: Any = inputs.forcing(pathway.forcing, name) if pathway.forcing else None
    if pathway.warming is not None:
        if isinstance(origin, SyntheticEarth):
            raise InputError("The synthetic Earth takes forcing, not warming.")
        forcing = inputs.warming(pathway.warming, name)
    if forcing is None and not getattr(origin, "knows_scenarios", False):
        raise InputError('This emulator needs a table. Add forcing = "FILE.csv", or use a built-in one.')
    members = np.arange(study.members)
    if isinstance(origin, SyntheticEarth) and forcing is not None:
        truth = Simulation(SyntheticScenario(origin, forcing, name, study), study, members)
        return OpenPathway(pathway, [truth], Facts(synthetic=True), {"": 1.0}, origin, forcing)
    if origin.settings.driver == "time":
        raise InputError(
            f"The {origin.settings.model} model knows one scenario, as it is driven by time, so it gives "
            "no risks. Fit --model default, linear or gcnn with --forcing."
        )
    models, sources = _chosen_models(pathway, list(origin.climate_models)), []
    several = len(origin.climate_models) > 1
    for model in models:
        key = id(origin), model, pathway.forcing, pathway.warming, name, study.years, study.seed
        if key in inputs.prepared:
            scenario, notices = inputs.prepared[key]
            for notice in notices:  # It may have been made for an earlier study.
                notify(notice)
        else:
            emulator = origin.select(model) if several else origin
            subsets = inputs.prepared.setdefault(key[:2], {})
            with collect_notices() as notices:
                emulator.facts.announce()
                scenario = EmulatorScenario(emulator, forcing, name, study, subsets)
            inputs.prepared[key] = scenario, notices
        sources.append(Simulation(scenario, study, members))
    weights = (origin.select(models) if several else origin).model_weights
    table = forcing if isinstance(forcing, pd.DataFrame) else None
    facts = replace(origin.facts, emulator=str(pathway.emulator))
    return OpenPathway(pathway, sources, facts, {model: weights[model] for model in models}, origin, table)


def _chosen_models(pathway: Pathway, held: list[str]) -> list[str]:
    wanted = {known_name(name, held, "There is no climate model") for name in pathway.climate_models}
    return [name for name in held if name in wanted or not wanted]


def _on_grid(opened: OpenPathway, cells: Cells) -> OpenPathway:
    matches, (first, *_) = matching_cells(opened.cells, cells), opened.sources
    if not isinstance(first, Runs):
        if matches is None or matches.tolist() != list(range(len(opened.cells))):
            raise InputError("This emulator's grid is not that of the first. Fit both on the same grid.")
        return opened
    if matches is None:
        notify(f'The runs of "{opened.name}" were averaged onto the study\'s {len(cells):,} cells.')
    runs = regrid(first.runs, cells).assign_attrs(first.runs.attrs)
    return replace(opened, sources=[replace(first, runs=runs)])


def with_baselines(opened: OpenPathway, reference: OpenPathway, study: Study) -> OpenPathway:
    """Give `opened` the sources of its base years, unless its own members have them undisturbed."""
    start, first = opened.pathway.earliest_start, opened.sources[0]
    overlaps = start is not None and start <= study.last_base_year
    if _injects_from_its_table(opened, reference, study):
        notify(
            f'The scenario of "{opened.name}" has more aerosol than the reference\'s before the base '
            "period ends, so each member is measured from the same member of the reference."
        )
        return replace(opened, baselines=[_undisturbed(source, reference) for source in opened.sources])
    if opened.pathway.intervention:
        return replace(
            opened, baselines=[_undisturbed(source, opened) for source in opened.sources if overlaps]
        )
    if not overlaps and (opened.origin or _with_base(first, study).any()):
        return opened
    cause = (
        f"starts in {start}, within a base period"
        if overlaps
        else f"has no run that covers {format_span(study.base)}"
    )
    parent = reference.sources[0]
    if not (
        opened.pathway is not reference.pathway
        and isinstance(first, Runs)
        and isinstance(parent, Runs)
        and (usable := _with_base(parent, study)).any()
    ):
        raise InputError(f"This pathway {cause}. Choose a base that it covers before any intervention.")
    for variable in {goal.variable for goal in study.goal}:
        require_same_zero(variable, [opened, reference])
    notify(f'"{opened.name}" {cause}, so each run is measured from a run of the reference.')
    return replace(opened, baselines=[parent.only(np.flatnonzero(usable)).parents_of(first)])


def require_same_zero(variable: str, pathways: Sequence[OpenPathway]) -> None:
    facts = {f'"{side.name}"': VariableFacts.from_attributes(side.attributes[variable]) for side in pathways}
    require_comparable(variable, facts)


def with_anchors(pathways: Sequence[OpenPathway], study: Study) -> tuple[list[OpenPathway], str]:
    """Find each climate model's way back to 1850–1900, and say it in a sentence.

    Pathways of one model share the reference's anchor, so that they differ by their own warming alone.
    """
    known = ASSESSED_WARMING if study.base_warming is None else {study.base: (study.base_warming, "")}

    def anchors_of(opened: OpenPathway, shared: dict[str, Anchor]) -> dict[str, Anchor]:
        anchors, start = dict(shared), None if opened.baselines else opened.pathway.start
        for source, (span, (warming, _)) in product(opened.baselines or opened.sources, known.items()):
            for model in source.model_sizes.keys() - anchors if start is None or start > span[1] else ():
                anchor = Anchor(source, model, span, warming)
                if np.isfinite(anchor.preindustrial(source.members[:1])).all():
                    anchors[model] = anchor
        return anchors

    reference = pathways[study.reference_position]
    shared = anchors_of(reference, {})
    found = [
        replace(opened, anchors=anchors_of(opened, shared if _is_same_kind(opened, reference) else {}))
        for opened in pathways
    ]
    used = sorted({anchor.span for opened in found for anchor in opened.anchors.values()})
    if not used:
        return found, ""
    if study.base_warming is not None:
        return found, f"The base period is taken as {study.base_warming:g} K above 1850–1900."
    if used == [PREINDUSTRIAL]:
        return found, "Warming is measured from each model's own 1850–1900."
    observed = " or ".join(
        f"{known[span][0]:g} K in {format_span(span)} ({known[span][1]})" for span in used if known[span][1]
    )
    counted = f"warming is counted from the observed {observed}."
    if PREINDUSTRIAL in used:
        return found, f"Where the runs do not reach back to 1850–1900, {counted}"
    return found, f"The runs do not reach back to 1850–1900, so {counted}"


def _is_same_kind(opened: OpenPathway, other: OpenPathway) -> bool:
    zeros = {VariableFacts.from_attributes(side.attributes["tas"]) for side in (opened, other)}
    return opened.origin is other.origin and len(zeros) == 1


def _undisturbed(source: Source, parent: OpenPathway) -> Source:
    for other in parent.sources:
        if isinstance(other, Simulation) and other.scenario.name in source.model_sizes:
            return other.undisturbed()
    raise InputError(
        f"The reference lacks {', '.join(source.model_sizes)}. Give both the same climate_models."
    )


def _injects_from_its_table(opened: OpenPathway, reference: OpenPathway, study: Study) -> bool:
    """Whether it does so by the end of the base years. Eruptions that both scenarios have do not count."""
    if opened.origin is None or opened.origin is not reference.origin or opened.forcing is None:
        return False
    aerosol, usual = (_aerosol(side) for side in (opened, reference))
    added = aerosol.sub(usual.reindex_like(aerosol).fillna(0)).loc[: study.last_base_year]
    return any((added[name] > (_LEAST_DEPTH if name == "aod" else _LEAST_RATE)).any() for name in added)


def _aerosol(opened: OpenPathway) -> pd.DataFrame:
    """By year, the optical depth and the injection that a pathway's own forcing table holds."""
    if (table := opened.forcing) is None:
        return pd.DataFrame()
    rows = table[table["scenario"].map(scenario_key) == scenario_key(str(opened.pathway.scenario))]
    return rows.groupby("year")[[c for c in table if c == "aod" or str(c).startswith(INJECTION)]].mean()


def _with_base(source: Source, study: Study) -> np.ndarray:
    index = study.goal[0].watched
    return source.covering(index.diagnostics[0], study.with_values(index, study.base))


def with_intervention(opened: OpenPathway, pathways: Sequence[OpenPathway]) -> OpenPathway:
    """Among the `pathways`, one that its controller follows must already have its own."""
    pathway, sources = opened.pathway, opened.simulations
    if (controller := pathway.controller) is not None:
        learned_rates = (
            all(source.scenario.learned_rates for source in sources) and not controller.limits_depth
        )
        if not controller.latitudes and (controller.limits_rate or learned_rates):
            keys = controller.model_dump(exclude_none=True) | {"latitudes": ARISE_LATITUDES}
            controller = Controller.model_validate(keys)
            pathway = pathway.model_copy(update={"controller": controller})
        for source in sources:
            _check_controllable(controller, source, opened)
    if (intervention := pathway.intervention) is None:
        return opened
    for source, actor in product(sources, intervention.actors.values()):
        if not source.scenario.takes_depth:
            where = f" in {source.scenario.name}" if len(sources) > 1 else ""
            raise InputError(f"This emulator was not trained on aod or on injection{where}. {_WHAT_WOULD}")
        if actor.places and not source.scenario.takes_rates:
            raise InputError(
                f"This model takes optical depth, not Tg. Give depth, or no latitudes. {_WHAT_WOULD}"
            )
        if actor.season and not source.scenario.takes_seasons:
            raise InputError("This emulator was saved without the effect of season. Fit it again.")
    steered = [
        source.under(
            intervention, opened.anchors.get(source.scenario.name), _followed(source, controller, pathways)
        )
        for source in sources
    ]
    return replace(opened, pathway=pathway, sources=steered)


def _followed(
    source: Simulation, controller: Controller | None, pathways: Sequence[OpenPathway]
) -> Simulation | None:
    if controller is None or controller.follow is None:
        return None
    (leader,) = (opened for opened in pathways if opened.name == controller.follow)
    for other in leader.simulations:
        if other.scenario.name == source.scenario.name:
            return other
    raise InputError(f'"{leader.name}" lacks {source.scenario.name}. Give both the same climate_models.')


def _check_controllable(controller: Controller, source: Simulation, opened: OpenPathway) -> None:
    cells = source.cells
    if (
        "tas" not in source.attributes
        or VariableFacts.from_attributes(source.attributes["tas"]).global_mean_removed
        or np.nansum(cells.area * source.valid(TEMPERATURE, 0)) < 0.98 * SPHERE_AREA_M2
    ):
        raise InputError(
            "A controller needs tas over the whole globe, with its global mean. Fit the emulator on that."
        )
    if len(controller.held) > 1 and not has_gradients(cells):
        raise InputError(f"This emulator has no gradients. Hold the global mean alone. {_WHAT_WOULD}")
    if controller.target and source.scenario.name not in opened.anchors:
        raise InputError(
            "The warming since 1850–1900 is unknown, as the runs cover no period for which it is assessed. "
            "Add base_warming, that of the base period in K, above the first table."
        )
