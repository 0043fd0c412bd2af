"""Which year each pathway looks like, where it differs from that year, and when it shows in one run."""

import numpy as np
import xarray as xr

from climsignal.assessment.dater import FEWEST_DATED_YEARS, Dater
from climsignal.assessment.drawing import Tallies
from climsignal.assessment.findings.detection import FALSE_RATE, FEWEST_FOR_OWN_NULL, detection_steps
from climsignal.assessment.findings.series import QUANTILES, fan
from climsignal.assessment.findings.zones import broad_zones
from climsignal.assessment.plan import Plan
from climsignal.assessment.study.study import Study
from climsignal.assessment.tally import Tally
from climsignal.data.preparing import land_fraction
from climsignal.runtime.notices import notify
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import region_weights

TELLING_YEARS = 10


def find(plan: Plan, tallies: Tallies) -> xr.Dataset:
    if (dater := plan.dater) is None:
        return xr.Dataset()
    study, members = plan.study, tallies.members
    compared, reference = study.steps(study.compared), members[study.reference_position]
    late = np.array([fan(tally.rows["date"][:, compared].mean(axis=1)) for tally in members])
    found = [_detection(study, position, members) for position in range(len(members))]
    detected = np.array([np.quantile(years, QUANTILES, method="inverted_cdf") for years in found])
    middle, regions, cells = QUANTILES.index(0.5), _regions(dater), dater.indicator.cells
    shifts = np.full((len(members), len(cells)), np.nan)
    left = np.full((len(members), len(dater.features), len(cells)), np.nan)
    for position, tally in enumerate(members):
        if np.isfinite(year := detected[position, middle]):
            steps = study.steps((int(year), int(year) + TELLING_YEARS - 1))
            shifts[position] = dater.attribute(*(_mean_maps(one, steps) for one in (tally, reference)))
        if np.isfinite(year := late[position, middle]):
            left[position] = dater.unexplained(_mean_maps(tally, compared), year)
    years = np.arange(study.years[0], study.years[1] + 1)
    fields = {
        "date": (("pathway", "quantile", "year"), [fan(tally.rows["date"]) for tally in members]),
        "looks_like": (("pathway", "quantile"), late, {"long_name": "Mean date of the compared years"}),
        "unfamiliar": ("pathway", [_unfamiliar_share(tally, compared) for tally in members]),
        "detection_year": (("pathway", "quantile"), detected, {"long_name": "Infinite if never told apart"}),
        "detected": (
            ("pathway", "year"),
            [np.where(np.isnan(one).any(), np.nan, (one[:, None] <= years).mean(axis=0)) for one in found],
        ),
        "date_shift": (
            ("pathway", "zone"),
            shifts @ np.transpose(list(regions.values())),
            {"units": "years", "years": TELLING_YEARS},
        ),
    }
    attributes = {
        "indicator_scenario": dater.indicator.scenario,
        "indicator_first_year": dater.indicator.years[0],
        "indicator_last_year": dater.indicator.years[1],
        "false_rate": FALSE_RATE,
    }
    return xr.Dataset(fields, {"zone": list(regions)}, attributes).merge(_on_own_axes(dater, left, shifts))


def _detection(study: Study, position: int, members: list[Tally]) -> np.ndarray:
    """(member,): the year in which each is told apart, or infinity. NaN where there is no test."""
    if position == study.reference_position:
        return np.full(1, np.nan)
    pathway, years = study.pathway[position], np.arange(study.years[0], study.years[1] + 1)
    own, usual = (members[at].rows["date"] for at in (position, study.reference_position))
    own_years, usual_years = (years[np.isfinite(dates).any(axis=0)] for dates in (own, usual))
    held = (usual_years[0] <= years) & (years <= min(own_years[-1], usual_years[-1]))
    step = max(pathway.earliest_start or study.base[1] + 1, own_years[0], usual_years[0]) - usual_years[0]
    own, usual = own[:, held], usual[:, held]
    own, usual = own[np.isfinite(own[:, step:]).all(axis=1)], usual[np.isfinite(usual).all(axis=1)]
    if not len(own) or not len(usual) or usual.shape[1] < max(FEWEST_DATED_YEARS, step + 1):
        notify(f'"{pathway.name}" and the reference share too few unbroken years to be told apart by date.')
        return np.full(1, np.nan)
    if len(usual) < FEWEST_FOR_OWN_NULL:
        notify(
            f"With {len(usual)} reference runs, the limit for telling a run apart comes from red noise "
            "fitted to them, and its false rate is approximate."
        )
    return usual_years[0] + detection_steps(own, usual, step)


def _unfamiliar_share(tally: Tally, steps: slice) -> float:
    dated = np.isfinite(tally.rows["date"][:, steps])
    return tally.rows["unfamiliar"][:, steps][dated].sum() / max(dated.sum(), 1)


def _mean_maps(tally: Tally, steps: slice) -> np.ndarray:
    total, count = (tally.sums[name][:, steps].sum(axis=1) for name in ("dated_maps", "dated_count"))
    return total / np.where(count > 0, count, np.nan)


def _regions(dater: Dater) -> dict[str, np.ndarray]:
    """The share of each of the indicator's cells that lies in each region."""
    cells = dater.indicator.cells
    if has_named_regions(cells):
        return dict(zip(cells.grid["region"].values.tolist(), np.eye(len(cells)), strict=True))
    if dater.outlines:
        return {
            name: np.nan_to_num(region_weights(cells, o) / cells.area) for name, o in dater.outlines.items()
        }
    return broad_zones(cells, land_fraction(cells))


def _on_own_axes(dater: Dater, left: np.ndarray, shifts: np.ndarray) -> xr.Dataset:
    """The indicator's cells need not be the study's, so these maps get coordinates of their own."""
    cells, fields = dater.indicator.cells, dater.indicator.fields
    results = cells.grid.assign(
        unexplained=cells.unstack(left, ("pathway", "field"), {"long_name": "Minus its look-alike year"}),
        shift=cells.unstack(1e12 * shifts / cells.area, ("pathway",), {"units": "years per million km2"}),
        field_units=("field", [field.units for field in fields]),
        field_quantity=("field", [feature.quantity for feature in dater.features]),
    ).assign_coords(field=[str(feature) for feature in dater.features])
    return results.rename(
        {name: f"dated_{name}" for name in {*results.variables, *results.dims} - {"pathway"}}
    )
