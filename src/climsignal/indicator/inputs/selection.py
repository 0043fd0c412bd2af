"""Choose the scenario, years, base period, runs and cells to train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.inputs.runs import Outlines, one_scenario
from climsignal.indicator.settings import IndicatorSettings, Years, listed, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

USUAL_BASE, BASE_YEARS = (1961, 1990), 30
LEAST_YEARS = 20
# A run may lack this share of its years, as when a month was lost between two files.
_MISSING_YEARS = 0.03
# A cell that observations lack in more than this share of their years has a lasting gap.
LASTING_GAP = 0.15
# Two runs are one if their changes from year to year differ by less than this share of their variance.
_SAME_RUN, _FEATURES_COMPARED = 0.003, 100


@dataclass(frozen=True)
class TrainingSelection:
    """`maps` has no gaps, and spans both `settings.years` and the base period.

    `settings` has every choice filled in. `present`, (run, year), is false for a map that the run
    lacks, which is then a copy of its nearest.
    """

    settings: IndicatorSettings
    layout: FeatureLayout
    maps: YearlyMaps
    present: np.ndarray
    observations: list[YearlyMaps]


def select(
    runs: xr.Dataset,
    settings: IndicatorSettings,
    observations: Sequence[xr.Dataset],
    outlines: Outlines | None = None,
) -> TrainingSelection:
    numbers, scenario = one_scenario(runs, settings.scenario)
    runs = runs.isel(simulation=numbers) if "simulation" in runs.dims else runs
    layout = FeatureLayout.of(runs, settings.variables, settings.seasons).with_outlines(outlines)
    observed = [read_named(layout, data) for data in observations]
    maps = layout.read(runs, settings.years and _hull(settings.years, settings.base or USUAL_BASE))
    present = np.all([np.isfinite(maps.values[..., part]).any(-1) for part in layout.parts], 0)
    if not present.any():
        asked = f" within {span_text(settings.years)}" if settings.years else ""
        raise InputError(f"No run has a whole year of every input{asked}. Check --years and --var.")
    years = training_years(maps, present, settings.years)
    base = settings.base
    if not base and (settings.recipe == "default" or any(facts.anomaly for facts in maps.facts)):
        usual = _covering(maps, present, _hull(years, USUAL_BASE))[_covering(maps, present, years)].all()
        base = USUAL_BASE if usual else (years[0], min(years[0] + BASE_YEARS - 1, years[1]))
    span = _hull(years, base or years)
    kept = runs_that_cover(maps, present, span, f" with the base period {span_text(base)}" if base else "")
    kept = distinct_runs(maps, kept, span)
    maps, present = maps.select(kept, span), present[np.ix_(kept, maps.during(span))]
    fill_missing_years(maps, present)
    features = common_features(layout, maps, observed)
    chosen = {
        "variables": tuple(dict.fromkeys(field.variable for field in layout.fields)),
        "years": years,
        "base": base,
        "scenario": scenario,
        "remove_global_mean": settings.remove_global_mean
        or any(facts.global_mean_removed for facts in maps.facts),
    }
    if not features.all():
        maps, *observed = (replace(m, values=m.values.compress(features, -1)) for m in (maps, *observed))
    return TrainingSelection(
        settings.model_copy(update=chosen), layout.keeping(features), maps, present, observed
    )


def read_named(layout: FeatureLayout, data: xr.Dataset, span: Years | None = None) -> YearlyMaps:
    """`layout.read`, with errors that name the dataset's `file` attribute."""
    try:
        return layout.read(data, span)
    except InputError as problem:
        raise InputError(f"{data.attrs['file']}: {problem}" if "file" in data.attrs else problem) from None


def check_explained(years: Sequence[int], held: np.ndarray) -> None:
    """Refuse `years` to explain that are not among those `held`."""
    for year in years:
        if year not in held:
            raise InputError(
                f"There is no map of {year} to explain. Choose from {held.min()} to {held.max()}."
            )


def _hull(span: Years, other: Years) -> Years:
    return min(span[0], other[0]), max(span[1], other[1])


def _covering(maps: YearlyMaps, present: np.ndarray, span: Years) -> np.ndarray:
    length = span[1] - span[0] + 1
    return length - present[:, maps.during(span)].sum(1) <= _MISSING_YEARS * length


def training_years(maps: YearlyMaps, present: np.ndarray, asked: Years | None) -> Years:
    """The span asked for, as far as any run reaches. Else a long span that many runs cover."""
    ends = np.array([maps.years[held][[0, -1]] for held in present if held.any()]).tolist()
    firsts, lasts = zip(*ends, strict=True)
    if asked:
        years = max(asked[0], min(firsts)), min(asked[1], max(lasts))
        if years != asked:
            notify(f"The runs reach only {span_text(years)} of the years asked for, {span_text(asked)}.")
    else:

        def worth(span: Years) -> tuple[bool, int]:
            runs, length = sum(a <= span[0] and span[1] <= b for a, b in ends), span[1] - span[0] + 1
            return runs > 1 and length >= LEAST_YEARS, runs * max(length, 0) ** 2

        years = max(((first, last) for first in set(firsts) for last in set(lasts)), key=worth)
    if years[1] - years[0] + 1 < LEAST_YEARS:
        raise InputError(
            f"An indicator needs at least {LEAST_YEARS} years to learn from, and the runs give "
            f"{max(years[1] - years[0] + 1, 0)}. Give longer runs, or wider --years."
        )
    return years


def runs_that_cover(maps: YearlyMaps, present: np.ndarray, span: Years, purpose: str) -> np.ndarray:
    covers = _covering(maps, present, span) & (maps.years[0] <= span[0]) & (span[1] <= maps.years[-1])
    if not covers.any():
        raise InputError(f"No run covers {span_text(span)}{purpose}. Choose other --years or another --base.")
    left_out: dict[str, list[str]] = {}
    for name, held, kept in zip(maps.names, present, covers, strict=True):
        years, lacking = maps.years[held], maps.years[~held & maps.during(span)]
        if not kept:
            reason = "it lacks an input in those years"
            if years.size:
                reason = f"it starts in {years[0]}" if years[0] > span[0] else f"it ends in {years[-1]}"
            if years.size and years[0] <= span[0] and years[-1] >= span[1]:
                reason = f"it lacks {len(lacking)} of those years"
            left_out.setdefault(reason, []).append(name)
        elif lacking.size:
            notify(
                f"{name} lacks {', '.join(map(str, lacking))}. Its nearest year stands in during training, "
                "and is not scored."
            )
    for reason, names in left_out.items():
        which = "which does" if len(names) == 1 else "each of which does"
        notify(f"Left out {listed(names)}, {which} not cover {span_text(span)}: {reason}.")
    return np.flatnonzero(covers)


def distinct_runs(maps: YearlyMaps, runs: np.ndarray, span: Years) -> np.ndarray:
    """`runs` without those that repeat an earlier one, under any name and from any zero."""
    years, every = np.flatnonzero(maps.during(span)), max(maps.values.shape[-1] // _FEATURES_COMPARED, 1)
    sample = maps.values[..., ::every][np.ix_(runs, years)].astype(float)
    changes = np.nan_to_num(np.diff(sample, axis=1)).reshape(len(runs), -1)
    products = changes @ changes.T
    sizes = products.diagonal()[:, None] + products.diagonal()
    repeats = np.tril(sizes - 2 * products < _SAME_RUN * sizes, -1)
    for row in np.flatnonzero(repeats.any(1)):
        name, first = (maps.names[runs[index]] for index in (row, repeats[row].argmax()))
        notify(f"{name} repeats the values of {first}, so it counts once.")
    return runs[~repeats.any(1)]


def fill_missing_years(maps: YearlyMaps, present: np.ndarray) -> None:
    for run, year in np.argwhere(~present):
        held = np.flatnonzero(present[run])
        maps.values[run, year] = maps.values[run, held[np.abs(held - year).argmin()]]


def common_features(layout: FeatureLayout, maps: YearlyMaps, observed: Sequence[YearlyMaps]) -> np.ndarray:
    """The features that every run always has, and every set of observations nearly always."""
    features = np.all([np.isfinite(run).all(0) for run in maps.values], 0)
    patchy = ~features & np.isfinite(maps.values[:, 0]).any(0)
    if patchy.any():
        notify(f"{layout.area_share[patchy].sum():.1%} of the area is left out, as some maps lack it.")
    for record in observed:
        held = record.values[record.present]
        if not len(held):
            raise InputError(f"{listed(record.names)} has no whole year on the training runs' cells.")
        gaps = features & (np.isnan(held).mean(0) > LASTING_GAP)
        if gaps.any():
            notify(
                f"{listed(record.names)} has lasting gaps over {layout.area_share[gaps].sum():.1%} of the "
                "area. Training and the global mean leave out those cells."
            )
        features &= ~gaps
    for field, part in zip(layout.fields, layout.parts, strict=True):
        if not features[part].any():
            raise InputError(
                f"No cell has {field.name} in every run and in the observations. Give data that overlap."
            )
        if not any(np.ptp(run[:, part], axis=0)[features[part]].any() for run in maps.values):
            raise InputError(
                f"{field.name} never changes in these runs, so it tells no year. Choose another --var."
            )
    return features
