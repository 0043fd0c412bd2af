"""Maps of change, and of who is better and worse off than under the reference.

A place is better off where its mean climate stays nearer to that of the base period, on either side.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

from climsignal.assessment.drawing import Tallies
from climsignal.assessment.plan import Plan
from climsignal.assessment.tally import Tally

# Shares of the better and worse off are of the land, where people live, but for these.
_SEA_VARIABLES = ("ICEFRAC", "siconc", "tos")


class MeanChange(NamedTuple):
    """(feature, cell), and (replicate, feature, cell) errors of the change's size."""

    mean: np.ndarray
    variance: np.ndarray
    """Of the mean."""
    freedom: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, members: Tally, replicates: Tally) -> "MeanChange":
        count = members.sums["change_count"]
        mean = members.sums["change"] / count
        variance = (members.sums["change_squared"] / count - mean**2).clip(min=0) / (count - 1)
        errors = replicates.rows.get("change", np.zeros((0, *mean.shape)))
        return cls(mean, variance, count - 1, np.sign(mean) * errors)


def find(plan: Plan, tallies: Tallies) -> xr.Dataset:
    with np.errstate(divide="ignore", invalid="ignore"):  # Masked cells, and pathways of one run.
        changes = [MeanChange.of(*pair) for pair in zip(*tallies, strict=True)]
        reference = changes[plan.study.reference_position]
        harm = np.stack([np.abs(own.mean) - np.abs(reference.mean) for own in changes])
        chances = [_p_values(own, reference, plan.are_twins(at)) for at, own in enumerate(changes)]
    clear = np.zeros(harm.shape, bool)
    for index in np.ndindex(harm.shape[:2]):
        own = chances[index[0]][index[1]]
        if (tested := np.isfinite(own)).any():
            clear[index][tested] = stats.false_discovery_control(own[tested]) < 1 - plan.study.confidence

    area = np.nan_to_num(plan.cells.area) * np.isfinite(harm)
    at_sea = np.array([feature.variable in _SEA_VARIABLES for feature in plan.mapped])
    surfaces = np.full(len(at_sea), "the area")
    if plan.land is not None:
        area, surfaces = (
            area * np.where(at_sea[:, None], 1 - plan.land, plan.land),
            np.where(at_sea, "sea", "land"),
        )
    shares = np.divide(area, area.sum(-1, keepdims=True), out=np.zeros_like(area), where=area > 0)

    dims, cells = ("pathway", "field"), plan.cells
    fields = {
        "change": cells.unstack(np.stack([own.mean for own in changes]).astype(np.float32), dims),
        "harm": cells.unstack(
            harm.astype(np.float32), dims, {"long_name": "Size of the change minus that of the reference's"}
        ),
        "harm_is_clear": cells.unstack(clear, dims),
        "better_off": (dims, (shares * (clear & (harm < 0))).sum(axis=-1)),
        "worse_off": (dims, (shares * (clear & (harm > 0))).sum(axis=-1)),
        "share_of": ("field", surfaces),
        "field_units": ("field", [plan.units(feature) for feature in plan.mapped]),
        "field_quantity": ("field", [feature.quantity for feature in plan.mapped]),
    }
    return xr.Dataset(fields, {"field": [str(feature) for feature in plan.mapped], **cells.grid.coords})


def _p_values(own: MeanChange, reference: MeanChange, twins: bool) -> np.ndarray:
    """Welch's test that two changes are of one size, with the replicates as further parts of the error."""
    parts = [(side.variance, side.freedom) for side in (own, reference)]
    for errors in [own.errors - reference.errors] if twins else [own.errors, reference.errors]:
        if len(errors):
            parts.append(((errors**2).mean(axis=0), np.array(len(errors))))
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    return 2 * stats.t.sf(np.abs(np.abs(own.mean) - np.abs(reference.mean)) / np.sqrt(variance), freedom)
