"""Open each pathway of a study, on one grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment.indices import Index
from climsignal.assessment.inputs import StudyInputs, at
from climsignal.assessment.pathways.emulated import EmulatedEnsemble
from climsignal.assessment.pathways.ensemble import Ensemble
from climsignal.assessment.pathways.runs import RunEnsemble, one_scenario
from climsignal.assessment.pathways.stepping import EmulatedScenario, SyntheticScenario
from climsignal.assessment.study.reading import known_name, suggestion
from climsignal.assessment.study.study import Pathway, Study
from climsignal.data.facts import Facts
from climsignal.data.families import family_weights
from climsignal.data.preparing import land_fraction
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import matching_cells, regrid
from climsignal.synthetic.earth import SyntheticEarth

if TYPE_CHECKING:
    from climsignal.emulator.emulator import Emulator


@dataclass(frozen=True, eq=False)
class OpenPathway:
    """A pathway with its data: one ensemble of runs, or an emulated one for each climate model."""

    pathway: Pathway
    ensembles: Sequence[Ensemble]
    facts: Facts
    origin: Any = None
    """The emulator or synthetic Earth, if there is one."""
    forcing: pd.DataFrame | None = None
    baselines: Sequence[Ensemble] = ()
    """For each ensemble, where its base years come from, if its own are missing or already changed."""
    preindustrial: Mapping[str, float] = field(default_factory=dict)
    """By climate model, the global mean temperature of 1850–1900."""

    @property
    def name(self) -> str:
        return self.pathway.name

    @property
    def cells(self) -> Cells:
        return self.ensembles[0].cells

    @property
    def emulator(self) -> "Emulator | None":
        return None if isinstance(self.origin, SyntheticEarth) else self.origin

    @property
    def size(self) -> int:
        return sum(ensemble.size for ensemble in self.ensembles)

    @cached_property
    def attributes(self) -> dict[str, Mapping[str, Any]]:
        """Of each variable that any of its climate models has."""
        return {name: own for ensemble in self.ensembles for name, own in ensemble.attributes.items()}

    @cached_property
    def model_weights(self) -> dict[str, float]:
        """Each family of climate models counts once, however many models and runs it has."""
        return family_weights(name for one in self.ensembles for name in one.model_sizes)

    def base_ensemble(self, number: int) -> Ensemble:
        return (self.baselines or self.ensembles)[number]

    @property
    def land(self) -> np.ndarray | None:
        """The land fraction that came with its runs, or that its emulator was fitted with."""
        if isinstance(first := self.ensembles[0], RunEnsemble) and "sftlf" in first.runs:
            return land_fraction(first.runs)
        return self.emulator.layout.land if self.emulator and self.emulator.layout.land.any() else None

    def require(self, variable: str, user: str) -> None:
        """Refuse a variable that no climate model has, and name the models that `user` must do without."""
        if variable not in self.attributes:
            raise InputError(
                f'"{self.name}" has no variable {variable}. {suggestion(variable, self.attributes)}'
            )
        if lacking := [one.models[0] for one in self.ensembles if variable not in one.attributes]:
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
        held = self.ensembles[0].season
        if held and (index.needs_months or held.upper() != index.season.upper()):
            source = "Use an emulator fitted on" if self.origin else "Give"
            raise InputError(
                f'"{self.name}" has {held} means, which cannot give {index}. {source} monthly runs'
                + (', such as "builtin:sai".' if self.origin else ".")
            )


def open_pathways(study: Study, inputs: StudyInputs, device: str) -> list[OpenPathway]:
    """With no intervention yet."""

    def load(path: Path) -> "Emulator":
        from climsignal.emulator.emulator import Emulator  # A study of real runs needs no PyTorch.

        return Emulator.load(path, device=device)

    opened = []
    for pathway in study.pathway:
        with at(study.place(pathway)):
            if pathway.files:
                opened.append(_from_files(pathway, study, inputs))
            else:
                opened.append(_emulated(pathway, study, inputs, inputs.get(str(pathway.emulator), load)))
    cells = next((one for one in opened if one.origin), opened[study.reference_position]).cells
    for position, one in enumerate(opened):
        with at(study.place(one.pathway)):
            opened[position] = _on_grid(one, cells)
    return opened


def _from_files(pathway: Pathway, study: Study, inputs: StudyInputs) -> OpenPathway:
    runs = one_scenario(inputs.runs(pathway.files), pathway.scenario)
    models = _chosen_models(pathway, list(pd.unique(runs["model"].values)))
    runs, facts = runs.isel(simulation=np.isin(runs["model"].values, models)), Facts.of(runs)
    facts.announce(f'The runs of "{pathway.name}"')
    return OpenPathway(pathway, [RunEnsemble(runs, study)], facts)


def _emulated(pathway: Pathway, study: Study, inputs: StudyInputs, origin: Any) -> OpenPathway:
    if isinstance(origin, xr.Dataset | xr.DataArray | xr.DataTree):
        raise InputError(f'"{pathway.emulator}" holds runs. Name it as files, and not as emulator.')
    scenario, forcing = (
        str(pathway.scenario),
        inputs.forcing(pathway.forcing, str(pathway.scenario)) if pathway.forcing else None,
    )
    if forcing is None and not str(getattr(origin, "name", "")).startswith("builtin:"):
        raise InputError('This emulator needs a table. Add forcing = "FILE.csv", or use a built-in one.')
    if isinstance(origin, SyntheticEarth) and forcing is not None:
        truth = SyntheticScenario(origin, forcing, scenario, study.years, study.seed)
        return OpenPathway(
            pathway, [EmulatedEnsemble(truth, "", study, False)], Facts(synthetic=True), origin, forcing
        )
    if origin.settings.driver == "time":
        raise InputError(
            f"The {origin.settings.model} model knows one scenario and has no weather of its own, so "
            "it gives no risks. Fit with --model default or --model linear."
        )
    names, ensembles = _chosen_models(pathway, list(origin.climate_models)), []
    for name in names:
        own = origin.select(name) if len(origin.climate_models) > 1 else origin
        own.facts.announce()
        stepped = EmulatedScenario(own, forcing, scenario, study.years, study.seed)
        ensembles.append(EmulatedEnsemble(stepped, name, study, True))
    return OpenPathway(
        pathway, ensembles, replace(origin.facts, emulator=str(pathway.emulator)), origin, forcing
    )


def _chosen_models(pathway: Pathway, held: list[str]) -> list[str]:
    wanted = {known_name(name, held, "There is no climate model") for name in pathway.climate_models}
    return [name for name in held if name in wanted or not wanted]


def _on_grid(opened: OpenPathway, cells: Cells) -> OpenPathway:
    matches, (first, *_) = matching_cells(opened.cells, cells), opened.ensembles
    if not isinstance(first, RunEnsemble):
        if matches is None or matches.tolist() != list(range(len(opened.cells))):
            raise InputError("This emulator's grid is not that of the first. Fit both on the same grid.")
        return opened
    if matches is None:
        notify(f'The runs of "{opened.name}" were averaged onto the study\'s {len(cells):,} cells.')
    runs = regrid(first.runs, cells).assign_attrs(first.runs.attrs)
    return replace(opened, ensembles=[replace(first, runs=runs)])
