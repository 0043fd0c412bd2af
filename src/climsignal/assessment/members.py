"""From a batch of members to what the results need of them: source -> index -> goal -> margins."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from climsignal.assessment import goals
from climsignal.assessment.control import has_gradients, metric_weights
from climsignal.assessment.indices import TEMPERATURE, Index, first_windows, window_means
from climsignal.assessment.pathways import OpenPathway
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.simulation import Simulation, drawing_together, finished
from climsignal.assessment.sources import Request
from climsignal.assessment.study.intervention import METRICS
from climsignal.assessment.study.values import span_length

DECADE = 10
POOLED = ("variability", "level_change", "dated_maps")
"""Maps of which only the mean over members is kept."""
WITH_ERRORS = (
    *("margin", "effect", "place_margin", "place_effect", "cell_margin", "series"),
    *("injected", "temperature", "base_temperature", "warming", "change"),
)
_FEWEST_FOR_VARIABILITY = 5


class Fields(NamedTuple):
    """Members through the study's years, and the same without intervention as far as the last base year.

    They are one object unless the pathway has baselines.
    """

    run: xr.Dataset
    base: xr.Dataset


class Variant(NamedTuple):
    """One of the ways in which the same members are drawn."""

    opened: OpenPathway
    source: int
    replicates: np.ndarray | None = None
    """For each member, a draw of the forced response's error, which a controller then has to answer."""


def draw(plan: StudyPlan, variants: Sequence[Variant], members: np.ndarray, in_full: bool) -> list[Fields]:
    """Without `in_full`, only what the goals need."""
    return finished(drawing(plan, variants, members, in_full, {}))


def drawing(
    plan: StudyPlan, variants: Sequence[Variant], members: np.ndarray, in_full: bool, begun: dict[Any, Any]
) -> Generator[None, None, list[Fields]]:
    """`draw`, with a pause after each step. `begun` is as for `Scenario.start`."""
    cells = None if in_full or len(plan.goal_cells) == len(plan.cells) else plan.goal_cells
    wanted = [
        (
            opened.sources[number],
            Request(members, plan.diagnostics(in_full), plan.study.years, cells, replicates),
        )
        for opened, number, replicates in variants
    ]
    runs = yield from drawing_together(wanted, begun)
    found = []
    for (opened, number, _), (source, request), run in zip(variants, wanted, runs, strict=True):
        run = run.assign_coords(model=("member", source.labels(members)["model"]))
        run["preindustrial"] = "member", opened.preindustrial(members, run["model"].values)
        if in_full and isinstance(source, Simulation) and source.scenario.tabled:
            run = run.drop_dims("column").assign(injected=source.with_table(run))
        early = request._replace(span=plan.study.early_years)
        found.append(Fields(run, opened.baselines[number].draw(early) if opened.baselines else run))
    return found


def summarise_members(
    plan: StudyPlan, variants: Sequence[Variant], members: np.ndarray, in_full: bool
) -> list[xr.Dataset]:
    found = []
    for variant, fields in zip(variants, draw(plan, variants, members, in_full), strict=True):
        rows = measure(plan, fields, in_full, pooled=variant.replicates is None)
        if variant.replicates is not None:
            rows = rows[[name for name in WITH_ERRORS if name in rows]]
        elif plan.dating and in_full:
            rows = rows.assign(plan.dating.of_members(fields.run))
        found.append(rows)
    return found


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
    columns = np.searchsorted(fields.run["cell"].values, cells)
    run = fields.run[names].isel(cell=columns)
    return Fields(run, run if fields.base is fields.run else fields.base[names].isel(cell=columns))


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
        found["target"] = run.variables["target"] - base[:, :1]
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
