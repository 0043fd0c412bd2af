"""Lay samples of members out as variables of the results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.sample import Estimate, MemberSample

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
FEWEST_FOR_BANDS = 20
"""Fewer members do not mark out a twentieth, so each is kept and drawn alone."""

Variables = dict[str, tuple]


def spread(
    name: str, samples: Sequence[MemberSample], dims: Sequence[str] = (), **attributes: Any
) -> Variables:
    """`name` as quantiles over each pathway's members, and `name_runs` for pathways of few members."""
    found: Variables = {
        name: (
            ("pathway", "quantile", *dims),
            [sample.quantiles(QUANTILES) for sample in samples],
            attributes,
        )
    }
    if any(len(sample.values) < FEWEST_FOR_BANDS for sample in samples):
        runs = [
            sample.values if len(sample.values) < FEWEST_FOR_BANDS else sample.values[:0]
            for sample in samples
        ]
        found[f"{name}_runs"] = ("pathway", "run", *dims), padded(runs, FEWEST_FOR_BANDS - 1), attributes
    return found


def with_limits(
    name: str, dims: Sequence[str], estimates: Sequence[Estimate | np.ndarray] | np.ndarray, **attributes: Any
) -> Variables:
    """`name`, `name_low` and `name_high` from one estimate for each pathway."""
    value, low, high = np.array(estimates, float).swapaxes(0, 1)
    dims = ("pathway", *dims)
    return {name: (dims, value, attributes), f"{name}_low": (dims, low), f"{name}_high": (dims, high)}


def model_names(plan: StudyPlan) -> list[str]:
    """Those that results are split by: none, unless a pathway has several."""
    if all(len(opened.model_weights) == 1 for opened in plan.pathways):
        return []
    return list(dict.fromkeys(name for opened in plan.pathways for name in opened.model_weights))


def by_model(
    plan: StudyPlan, samples: Sequence[MemberSample], find: Callable[[MemberSample], Any]
) -> np.ndarray:
    """(pathway, ..., model), and NaN where a pathway lacks the model."""
    names = model_names(plan)
    found = [
        {name: np.array(find(sample.only([name])), float) for name in sample.model_weights}
        for sample in samples
    ]
    absent = np.nan * next(iter(found[0].values()))
    return np.array([np.stack([by_name.get(name, absent) for name in names], axis=-1) for by_name in found])


def mean_with_limits(
    plan: StudyPlan, name: str, samples: Sequence[MemberSample], dims: Sequence[str] = (), **attributes: Any
) -> Variables:
    """The mean with its interval and, where there are several climate models, each one's as `model_name`."""
    confidence = plan.study.confidence
    found = with_limits(name, dims, [sample.interval(confidence) for sample in samples], **attributes)
    if model_names(plan):
        by_name = by_model(plan, samples, lambda sample: sample.interval(confidence))
        found |= with_limits(f"model_{name}", (*dims, "model"), by_name, **attributes)
    return found


def padded(rows: Sequence[np.ndarray], length: int | None = None) -> np.ndarray:
    """Stack each pathway's (member, ...) values, with NaN for members that it does not have."""
    stacked = np.full((len(rows), length or max(map(len, rows)), *rows[0].shape[1:]), np.nan, np.float32)
    for into, values in zip(stacked, rows, strict=True):
        into[: len(values)] = values
    return stacked
