"""From a batch of members to what the results need of them: source -> index -> goal -> margins."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from climsignal.assessment import goals
from climsignal.assessment.control import has_gradients, metric_weights
from climsignal.assessment.indices import TEMPERATURE, Index, first_windows, window_means
from climsignal.assessment.pathways import OpenPathway
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.sources import shifted
from climsignal.assessment.study.intervention import METRICS
from climsignal.assessment.study.values import span_length

DECADE = 10
POOLED = ("variability", "level_change", "dated_maps")
"""Maps of which only the mean over members is kept."""
_WITH_ERRORS = (
    *("margin", "effect", "place_margin", "place_effect", "cell_margin", "series"),
    *("injected", "temperature", "base_temperature", "warming", "change"),
)
_CARRIERS, _DRAWS_PER_MEMBER = 5, 12
_FEWEST_FOR_VARIABILITY = 5


class Fields(NamedTuple):
    """Members through the study's years, and the same without intervention as far as the last base year.

    They are one object unless the pathway has baselines.
    """

    run: xr.Dataset
    base: xr.Dataset

    def shifted(
        self, rows: np.ndarray, change: xr.Dataset, base_change: xr.Dataset | None = None
    ) -> "Fields":
        run = shifted(self.run, rows, change)
        return Fields(run, run if self.base is self.run else shifted(self.base, rows, base_change))


def draw(plan: StudyPlan, opened: OpenPathway, number: int, members: np.ndarray, in_full: bool) -> Fields:
    """From source `number` of a pathway. Without `in_full`, only what the goals need."""
    study, source, diagnostics = plan.study, opened.sources[number], plan.diagnostics(in_full)
    cells = None if in_full or len(plan.goal_cells) == len(plan.cells) else plan.goal_cells
    run = source.draw(members, diagnostics, study.years, cells)
    run["preindustrial"] = "member", opened.preindustrial(members, source.labels(members)["model"])
    if not opened.baselines:
        return Fields(run, run)
    return Fields(run, opened.baselines[number].draw(members, diagnostics, study.early_years, cells))


def summarise_members(
    plan: StudyPlan, opened: OpenPathway, number: int, members: np.ndarray, in_full: bool
) -> xr.Dataset:
    fields = draw(plan, opened, number, members, in_full)
    found = measure(plan, fields, in_full)
    if plan.dating and in_full:
        found = found.assign(
            plan.dating.of_members(fields.run, opened.sources[number].labels(members)["model"])
        )
    return found


def summarise_errors(plan: StudyPlan, opened: OpenPathway, number: int, replicates: np.ndarray) -> xr.Dataset:
    """How far each draw of the forced response's error moves what is measured, controller and all.

    The error is added to the fields of a member, since an index or a count needs variability to act on.
    """
    study, source, diagnostics = plan.study, opened.sources[number], plan.diagnostics(True)
    turns = replicates // _DRAWS_PER_MEMBER % min(_CARRIERS, len(source.members))
    carriers, rows = np.unique(source.members[turns], return_inverse=True)
    fields, change = (
        draw(plan, opened, number, carriers, True),
        source.errors(replicates, diagnostics, study.years),
    )
    early = (
        opened.baselines[number].errors(replicates, diagnostics, study.early_years)
        if opened.baselines
        else None
    )
    plain = measure(plan, fields, True, pooled=False)
    moved = measure(plan, fields.shifted(rows, change, early), True, pooled=False)
    names = [name for name in _WITH_ERRORS if name in moved]
    shifts = {name: moved.variables[name] - plain.variables[name][rows] for name in names}
    return xr.Dataset(shifts, {"member": replicates})


def measure(plan: StudyPlan, fields: Fields, in_full: bool, pooled: bool = True) -> xr.Dataset:
    """Every goal's margins. `in_full` adds what charts and maps show, with or without the `POOLED` maps."""
    study, by_goal = plan.study, []
    indices: dict[tuple, tuple[xr.DataArray, xr.DataArray]] = {}

    def index_of(index: Index, base: tuple[int, int]) -> tuple[xr.DataArray, xr.DataArray]:
        if (key := (index, base if index.is_standardised else None)) not in indices:
            indices[key] = index.of(*_where_needed(plan, index, fields), slice(*base))
        return indices[key]

    for goal, regions in zip(study.goal, plan.regions, strict=True):
        values, early = index_of(goal.watched, study.base_of(goal))
        is_global = goal.threshold == "above_preindustrial"
        base = fields.run["preindustrial"] if is_global else early.sel(year=slice(*study.base_of(goal)))
        by_goal.append(goals.margins(goal, values, base, regions.weights, in_full))
    found = _joined(by_goal, "goal")
    if in_full:
        found |= _globe(plan, fields)
        levels = (
            first_windows(found["warming"].values, study.levels) if pooled and "warming" in found else None
        )
        maps = [
            _maps(plan, index, *index_of(index, base), pooled, levels) for index, base in plan.mapped.items()
        ]
        found |= _joined(maps, "field")
    single = {name: v if v.dtype == bool else v.astype(np.float32) for name, v in found.items()}
    return xr.Dataset(single, {"member": fields.run["member"].variable})


def _where_needed(plan: StudyPlan, index: Index, fields: Fields) -> Fields:
    """All but time means are worked out in their goals' cells only."""
    if index.is_time_mean or len(cells := plan.cells_of(index)) == fields.run.sizes["cell"]:
        return fields
    names = list(map(str, index.diagnostics))
    run = fields.run[names].sel(cell=cells)
    return Fields(run, run if fields.base is fields.run else fields.base[names].sel(cell=cells))


def _joined(parts: Sequence[xr.Dataset], dim: str) -> dict[Any, xr.Variable]:
    """Along a new `dim`, but for the places and cells of goals, which are put end to end."""
    joined = {}
    for name, first in parts[0].data_vars.items():
        along = next((ragged for ragged in ("place", "goal_cell") if ragged in first.dims), dim)
        stacked = xr.Variable.concat([part.variables[name] for part in parts], along)
        joined[name] = stacked.transpose("member", ...)
    return joined


def _globe(plan: StudyPlan, fields: Fields) -> dict[str, xr.Variable]:
    run, steps = fields.run, plan.study.steps(plan.study.base)
    injected = np.zeros((run.sizes["member"], len(plan.columns), run.sizes["year"]))
    if "injected" in run:
        injected[:, [plan.columns.index(column) for column in run["column"].values]] = run["injected"].values
    found = {
        "extrapolated": run.variables["extrapolated"],
        "injected": xr.Variable(("member", "column", "year"), injected),
    }
    if not plan.has_temperature:
        return found
    maps, early = run[str(TEMPERATURE)].values, fields.base[str(TEMPERATURE)].values[:, steps]
    weights = metric_weights(plan.cells)
    metrics, base = goals.regional_means(maps, weights), goals.regional_means(early, weights).mean(axis=1)
    if not has_gradients(plan.cells):
        metrics[..., 1 : len(METRICS)] = np.nan
    if plan.splits_uncertainty:
        change = maps[:, -DECADE:].mean(axis=1, dtype=float) - early.mean(axis=1, dtype=float)
        found["last_decade"] = xr.Variable(("member", "cell"), change)
    if "target" in run:
        found["target"] = run.variables["target"] - base[:, 0]
    return found | {
        "temperature": xr.Variable(("member", "metric", "year"), (metrics - base[:, None]).swapaxes(1, 2)),
        "base_temperature": xr.Variable("member", base[:, 0]),
        "warming": xr.Variable(("member", "year"), metrics[..., 0]) - run.variables["preindustrial"],
    }


def _maps(
    plan: StudyPlan,
    index: Index,
    values: xr.DataArray,
    early: xr.DataArray,
    pooled: bool,
    levels: np.ndarray | None,
) -> xr.Dataset:
    """`levels` is the (member, level) step at which each warming level's years start."""
    study, base_years = plan.study, plan.study.with_values(index, plan.study.base)
    yearly, base = (
        maps.values.mean(axis=2) if "month" in maps.dims else maps.values for maps in (values, early)
    )
    base = base[:, study.steps(base_years)]
    usual, compared = base.mean(axis=1, dtype=float), study.steps(study.with_values(index, study.compared))
    found: dict[str, tuple] = {
        "change": (("member", "cell"), yearly[:, compared].mean(axis=1, dtype=float) - usual)
    }
    if pooled:
        sample = base if span_length(base_years) >= _FEWEST_FOR_VARIABILITY else yearly[:, index.lead_years :]
        found["variability"] = ("member", "cell"), _detrended_variance(sample)
    if levels is not None:
        found["level_change"] = ("member", "level", "cell"), window_means(yearly, levels) - usual[:, None]
    maps = xr.Dataset(found, {"cell": values["cell"].variable})
    return maps if maps.sizes["cell"] == len(plan.cells) else maps.reindex(cell=np.arange(len(plan.cells)))


def _detrended_variance(maps: np.ndarray) -> np.ndarray:
    """Of (member, year, cell), from year to year."""
    years = np.arange(maps.shape[1], dtype=np.float32) - (maps.shape[1] - 1) / 2
    anomalies = maps - maps.mean(axis=1, keepdims=True)
    explained = (years @ anomalies) ** 2 / max(years @ years, 1)
    return (np.einsum("myc,myc->mc", anomalies, anomalies) - explained).clip(min=0) / max(len(years) - 2, 1)
