"""When each global warming level is passed, and what the goals watch at that level."""

import numpy as np
import xarray as xr

from climsignal.assessment.indices import MIDDLE, first_windows, window_means
from climsignal.assessment.monte_carlo import Outcome, samples
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.variables import QUANTILES, by_model, model_names, spread
from climsignal.assessment.sample import MemberSample


def find(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    if not any(opened.anchors for opened in plan.pathways):
        return xr.Dataset()
    study, warming = plan.study, samples(outcomes, "warming")
    found = spread("global_warming", warming, ["year"], units="K", long_name="Above 1850–1900")
    if model_names(plan):
        found["model_global_warming"] = (
            ("pathway", "year", "model"),
            by_model(plan, warming, MemberSample.mean),
        )
    attributes = {"preindustrial": plan.preindustrial_note}
    if not study.levels:
        return xr.Dataset(found, attrs=attributes)
    years, effects = [], []
    for member_warming, series in zip(warming, samples(outcomes, "series"), strict=True):
        member_warming, series = member_warming.with_errors(), series.with_errors()
        starts = first_windows(member_warming.values, study.levels)
        years.append(member_warming.with_values(study.years[0] + MIDDLE + starts))
        effects.append(series.with_values(window_means(series.values.swapaxes(1, 2), starts)))
    earliest = [
        study.years[0] + MIDDLE + int(np.median(np.isfinite(sample.values).argmax(axis=1)))
        for sample in warming
    ]
    found["earliest_level_year"] = (
        "pathway",
        earliest,
        {"long_name": "Middle of the first 20 years"},
    )
    dims = ("pathway", "quantile", "level")
    about = {
        "long_name": "Middle of the first 20 years above the level; inf if never, -inf if from the start"
    }
    found["level_year"] = dims, [np.floor(sample.quantiles(QUANTILES)) for sample in years], about
    for name, counted, meaning in (
        ("level_chance", lambda year: year < np.inf, "Share of members that pass the level"),
        ("level_passed_before", np.isneginf, "Share of members that are past it in their first 20 years"),
    ):
        shares = [
            sample.with_values(np.where(np.isnan(sample.values), np.nan, counted(sample.values)))
            for sample in years
        ]
        found[name] = ("pathway", "level"), [sample.mean() for sample in shares], {"long_name": meaning}
    found["level_series"] = (*dims, "goal"), [sample.quantiles(QUANTILES) for sample in effects]
    if model_names(plan):
        medians = by_model(plan, years, lambda sample: np.floor(sample.quantiles([0.5])[0]))
        found["model_level_year"] = ("pathway", "level", "model"), medians
    maps = np.array(
        [outcomes[position].means["level_change"].values for position in range(len(warming))], np.float32
    )
    results = xr.Dataset(found, {"level": ("level", list(study.levels), {"units": "K"})}, attributes)
    return results.assign(level_change=plan.cells.unstack(maps, ("pathway", "field", "level")))
