"""Which year each pathway looks like, where it differs from that year, and when it shows in one run."""

import numpy as np
import xarray as xr

from climsignal.assessment.dating import FEWEST_DATED_YEARS, Dating
from climsignal.assessment.detection import FALSE_RATE, FEWEST_FOR_EMPIRICAL_NULL, detection_steps
from climsignal.assessment.monte_carlo import Outcome, samples
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.variables import QUANTILES, spread
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.study.study import Study
from climsignal.data.preparing import land_fraction
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import region_weights

TELLING_YEARS = 10
# Name: surface, south, north, west, east. A cell belongs to the first that holds its centre.
_ZONES = {
    "Arctic": ("all", 60, 90, 0, 360),
    "Antarctic": ("all", -90, -60, 0, 360),
    "North America": ("land", 12, 60, 190, 330),
    "South America": ("land", -60, 12, 270, 330),
    "Europe": ("land", 36, 60, 330, 50),
    "Africa and Arabia": ("land", -60, 36, 330, 60),
    "Australasia": ("land", -60, -10, 60, 190),
    "Asia": ("land", -10, 60, 50, 190),
    "Southern oceans": ("all", -60, -25, 0, 360),
    "North Pacific": ("all", 25, 60, 100, 260),
    "North Atlantic": ("all", 25, 60, 260, 100),
    "Indian Ocean": ("all", -25, 25, 30, 120),
    "Tropical Pacific": ("all", -25, 25, 120, 280),
    "Tropical Atlantic": ("all", -25, 25, 280, 30),
}


def find(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    if (dating := plan.dating) is None:
        return xr.Dataset()
    study, members = plan.study, samples(outcomes, "date")
    compared, reference = study.steps(study.compared), study.reference_position
    late = [sample.map(lambda dates: dates[..., compared].mean(axis=-1)) for sample in members]
    found = [_detection(study, position, members) for position in range(len(members))]
    detected = np.array([np.quantile(years, QUANTILES, method="inverted_cdf") for years in found])
    middle, regions, cells = QUANTILES.index(0.5), _regions(dating), dating.indicator.cells
    shifts = np.full((len(members), len(cells)), np.nan)
    left = np.full((len(members), len(dating.indices), len(cells)), np.nan)
    for position in range(len(members)):
        if np.isfinite(year := detected[position, middle]):
            steps = study.steps((int(year), int(year) + TELLING_YEARS - 1))
            shifts[position] = dating.attribute(
                *(_mean_maps(outcomes, at, steps) for at in (position, reference))
            )
        if np.isfinite(year := late[position].quantiles([0.5])[0]):
            left[position] = dating.unexplained(_mean_maps(outcomes, position, compared), year)
    years = np.arange(study.years[0], study.years[1] + 1)
    fields = {
        **spread("date", members, ["year"]),
        **spread("looks_like", late, long_name="Mean date of the compared years"),
        "unfamiliar": ("pathway", [_unfamiliar_share(outcomes, at, compared) for at in range(len(members))]),
        "detection_year": (("pathway", "quantile"), detected, {"long_name": "Infinite if never detected"}),
        "detected": (
            ("pathway", "year"),
            [
                np.where(np.isnan(sample).any(), np.nan, (sample[:, None] <= years).mean(axis=0))
                for sample in found
            ],
        ),
        "date_shift": (
            ("pathway", "zone"),
            shifts @ np.transpose(list(regions.values())),
            {"units": "years", "years": TELLING_YEARS},
        ),
    }
    attributes = {
        "indicator_scenario": dating.indicator.scenario,
        "indicator_first_year": dating.indicator.years[0],
        "indicator_last_year": dating.indicator.years[1],
        "false_rate": FALSE_RATE,
    }
    return xr.Dataset(fields, {"zone": list(regions)}, attributes).merge(_on_dated_axes(dating, left, shifts))


def _detection(study: Study, position: int, members: list[MemberSample]) -> np.ndarray:
    """(member,): the year of its detection, or infinity. NaN where there is no test."""
    if position == study.reference_position:
        return np.full(1, np.nan)
    pathway, years = study.pathway[position], np.arange(study.years[0], study.years[1] + 1)
    dates_here, usual = (members[at].values for at in (position, study.reference_position))
    years_here, usual_years = (years[np.isfinite(dates).any(axis=0)] for dates in (dates_here, usual))
    held = (usual_years[0] <= years) & (years <= min(years_here[-1], usual_years[-1]))
    step = max(pathway.earliest_start or study.base[1] + 1, years_here[0], usual_years[0]) - usual_years[0]
    dates_here, usual = dates_here[:, held], usual[:, held]
    dates_here, usual = (
        dates_here[np.isfinite(dates_here[:, step:]).all(axis=1)],
        usual[np.isfinite(usual).all(axis=1)],
    )
    if not len(dates_here) or not len(usual) or usual.shape[1] < max(FEWEST_DATED_YEARS, step + 1):
        notify(f'"{pathway.name}" and the reference share too few unbroken years for detection.')
        return np.full(1, np.nan)
    if len(usual) < FEWEST_FOR_EMPIRICAL_NULL:
        notify(
            f"With {len(usual)} reference runs, the limit of detection comes from red noise "
            "fitted to them, and its false rate is approximate."
        )
    return usual_years[0] + detection_steps(dates_here, usual, step)


def _unfamiliar_share(outcomes: list[Outcome], position: int, steps: slice) -> float:
    dated = np.isfinite(outcomes[position].sample("date").values[:, steps])
    return outcomes[position].sample("unfamiliar").values[:, steps][dated].sum() / max(dated.sum(), 1)


def _mean_maps(outcomes: list[Outcome], position: int, steps: slice) -> np.ndarray:
    maps = outcomes[position].means["dated_maps"].isel(year=steps)
    return maps.mean("year").values


def _regions(dating: Dating) -> dict[str, np.ndarray]:
    """The share of each of the indicator's cells that lies in each region."""
    cells = dating.indicator.cells
    if has_named_regions(cells):
        return dict(zip(cells.grid["region"].values.tolist(), np.eye(len(cells)), strict=True))
    if dating.outlines:
        return {
            name: np.nan_to_num(region_weights(cells, o) / cells.area) for name, o in dating.outlines.items()
        }
    return _broad_zones(cells, land_fraction(cells))


def _on_dated_axes(dating: Dating, left: np.ndarray, shifts: np.ndarray) -> xr.Dataset:
    """The indicator's cells need not be the study's, so these maps get coordinates of their own."""
    cells, fields = dating.indicator.cells, dating.indicator.fields
    results = cells.grid.assign(
        unexplained=cells.unstack(left, ("pathway", "field"), {"long_name": "Minus its look-alike year"}),
        shift=cells.unstack(1e12 * shifts / cells.area, ("pathway",), {"units": "years per million km2"}),
        field_units=("field", [field.units for field in fields]),
        field_quantity=("field", [index.quantity for index in dating.indices]),
    ).assign_coords(field=[str(index) for index in dating.indices])
    return results.rename(
        {name: f"dated_{name}" for name in {*results.variables, *results.dims} - {"pathway"}}
    )


def _broad_zones(cells: Cells, land: np.ndarray) -> dict[str, np.ndarray]:
    """Each zone's (cell,) mask of ones and zeros. Together they hold every cell once."""
    free, zones = np.ones(len(cells), bool), {}
    for name, (surface, south, north, west, east) in _ZONES.items():
        inside = (
            (south <= cells.lat)
            & (cells.lat <= north)
            & ((cells.lon - west) % 360 <= ((east - west) % 360 or 360))
        )
        inside &= free & ((land >= 0.5) | (surface == "all"))
        zones[name], free = inside.astype(float), free & ~inside
    return zones
