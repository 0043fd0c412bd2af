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


class Error(NamedTuple):
    """An error of a mean, as (part, feature, cell) whose squares add up to its variance."""

    parts: np.ndarray
    freedom: np.ndarray


class MeanChange(NamedTuple):
    """(feature, cell), with its errors from the members' weather and from the fit of an emulator."""

    mean: np.ndarray
    weather: Error
    fit: Error

    @classmethod
    def of(cls, members: Tally, replicates: Tally) -> "MeanChange":
        counts, totals = members.sums["change_count"], members.sums["change"]
        count, freedom = counts.sum(axis=0), (counts > 0).sum(axis=0) - 1
        mean = totals.sum(axis=0) / count
        weather = (totals - counts * mean) / np.sqrt(counts.clip(min=1) * count * freedom.clip(min=1))
        fit = replicates.rows.get("change", np.zeros((1, *mean.shape)))
        return cls(mean, Error(weather, freedom), Error(fit / np.sqrt(len(fit)), np.array(len(fit))))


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
    # One run has no spread, so nothing in it can be called clear or unclear.
    has_spread = np.stack([(own.weather.freedom > 0).any(axis=-1) for own in changes])
    shares[~(has_spread & has_spread[plan.study.reference_position])] = np.nan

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
    """A test that two changes are of one size, which they are if their difference or their sum is zero."""
    return np.maximum(*(_p_value_of_zero(own, reference, sign, twins) for sign in (-1, 1)))


def _p_value_of_zero(own: MeanChange, reference: MeanChange, sign: int, twins: bool) -> np.ndarray:
    """Welch's test of `own + sign * reference`. Twins share their errors, part by part."""
    errors = [own.weather, own.fit, reference.weather, reference.fit]
    if twins:
        pairs = zip(errors[:2], errors[2:], strict=True)
        errors = [Error(one.parts + sign * other.parts, one.freedom) for one, other in pairs]
    variances = [(error.parts**2).sum(axis=0) for error in errors]
    variance = sum(variances)
    freedom = variance**2 / sum(v**2 / error.freedom for v, error in zip(variances, errors, strict=True))
    return 2 * stats.t.sf(np.abs(own.mean + sign * reference.mean) / np.sqrt(variance), freedom)
