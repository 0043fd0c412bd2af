"""From a study to its results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr
from dask.base import tokenize

from climsignal import __version__
from climsignal.assessment.inputs import StudyInputs, at
from climsignal.assessment.monte_carlo import SavedWork, check_size, draw_all
from climsignal.assessment.plan import make_plan
from climsignal.assessment.results import (
    dates,
    description,
    emulators,
    levels,
    maps,
    risks,
    series,
)
from climsignal.assessment.search import search_strategies, searched_pathway
from climsignal.assessment.study.reading import parse_study, read_study
from climsignal.data.outlines import read_outlines
from climsignal.runtime.notices import collect_notices
from climsignal.sphere.overlap import has_named_regions

StudyLike = str | Path | Mapping[str, Any]


class Assessment:
    """A study that has been read and checked, with everything that it names. No member is drawn yet.

    Parameters
    ----------
    study, given, device
        As for `assess`.
    seed
        Replaces the study's.
    """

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
        self.inputs = StudyInputs(folder, given or {})
        with at(self._origin):
            self.plan = make_plan(self.study, self.inputs, device)
            check_size(self.plan)
            with at("search"):
                self._searched = searched_pathway(self.plan, self.study.search) if self.study.search else None

    @property
    def outlines(self) -> Mapping[str, Any] | None:
        """The study's `regions`, for drawing data that are means over them."""
        if not self.study.regions or not has_named_regions(self.plan.cells):
            return None
        return self.inputs.get(self.study.regions, read_outlines)

    def run(self, scheduler: str | None = None, work: Path | None = None) -> xr.Dataset:
        """Draw the members, and return what `assess` does.

        Parameters
        ----------
        scheduler, work
            As for `assess`.
        """
        saved = None
        if work is not None:
            saved = SavedWork(
                Path(work), tokenize(__version__, self.study.model_dump_json(), self.inputs.stamp())
            )
        plan, outcomes = self.plan, draw_all(self.plan, scheduler, saved)
        with at(self._origin):
            parts = [
                description.find(plan),
                *(part.find(plan, outcomes) for part in (risks, series, levels, maps, dates)),
            ]
            if self._searched:
                parts.append(search_strategies(plan, self._searched, outcomes))
        results = _merged(parts)
        return _merged([results, emulators.find(plan, outcomes, results)])

    def __repr__(self) -> str:
        members = ", ".join(f"{opened.size:,}" for opened in self.plan.pathways)
        return f"{self.study!r}\n  members: {members}, on {len(self.plan.cells):,} cells"


def assess(
    study: StudyLike,
    given: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    work: Path | None = None,
) -> xr.Dataset:
    """Carry out a study, and return what its `results.nc` would hold.

    Parameters
    ----------
    study
        A TOML file, or a dict of the same tables.
    given
        Objects that stand in for the files that the study names: an `Emulator` or a `SyntheticEarth`, a
        forcing table, runs, a map of people, an `Indicator`.
    scheduler
        The address of a Dask cluster to draw the members on.
    device
        `auto`, `cpu` or `cuda`.
    work
        A folder from which a study that was killed goes on.

    Returns
    -------
    xarray.Dataset
        Goals use every member. Of each emulated climate model, regions use 1000, and charts, maps, levels and
        dates 200. Intervals end in `_low` and `_high`.

        - `effect`: the change, trend, count or share, or the number of `each` that fail, in `effect_units`.
          `effect_difference` is that minus the reference's.
        - `chance`, `risk_ratio`, `risk_difference`: of failure. `sampling_*` leave out shared errors.
        - `place_*`, `model_*`, `effect_agreement`: by region and by climate model.
        - `statistic`, `threshold`, `margin`: by member. A positive margin fails. `member_number` is the
          number in `emulator run --paired`.
        - `series`, `temperature`, `global_warming`, `injection`, `aerosol`, `date`: yearly quantiles.
          `*_runs` holds the members if there are under 20.
        - `warming`, `injection_rate`, `injection_mass`, `mean_rate_after_stop`: of each pathway.
          `control_miss` is the ensemble mean minus its target, and `rate_after_stop` each member's trend.
        - `cell_chance`, `cell_risk_ratio`, `cell_risk_is_clear`, `area_affected`, `people_affected`: each
          goal, cell by cell.
        - `change`, `change_difference`, `harm`: maps, each with `_is_clear`. `better_off`, `worse_off` and
          `unclear` are shares of land.
        - `level_year`, `level_chance`, `level_series`, `level_change`: at each warming level. The year is −∞
          if it is passed from the start.
        - `spread_variance`, `spread_variance_map`: of decadal warming, by pathway, model and variability.
        - `looks_like`, `detection_year`, `date_shift`, `dated_*`: from the indicator.
        - `strategy_*`, `confirmed_*`, `extrapolated`, `skill`, `proposal_*`: of emulated pathways.
    """
    with collect_notices():  # So that each is given once.
        return Assessment(study, given, device).run(scheduler, work)


def _merged(parts: list[xr.Dataset]) -> xr.Dataset:
    return xr.merge(parts, compat="override", join="exact", combine_attrs="no_conflicts")
