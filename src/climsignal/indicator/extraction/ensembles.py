"""Which runs, years and cells inform each record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from climsignal.indicator.folds import group_names
from climsignal.indicator.inputs import selection
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.inputs.runs import (
    LAST_SHARED_YEAR,
    LAST_SIMILAR_YEAR,
    is_natural_only,
    lacks_forcings,
    one_scenario,
)
from climsignal.indicator.series import internal_variability
from climsignal.indicator.settings import Years, listed, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# More members than this add little to what is known of a model's variability, or of the skill on it.
MEMBERS_USED = 10


@dataclass(frozen=True)
class ForcedRuns:
    """Runs under one forcing, with no gaps."""

    values: np.ndarray  # (run, year, cell)
    models: np.ndarray
    years: np.ndarray

    def take(self, runs: np.ndarray) -> Self:
        return replace(self, values=self.values[runs], models=self.models[runs])

    def during(self, years: np.ndarray) -> Self:
        return replace(self, values=self.values[:, np.isin(self.years, years)], years=years)

    @property
    def sizes(self) -> np.ndarray:
        return np.unique(self.models, return_counts=True)[1]

    @property
    def sampling_variance(self) -> float:
        """The internal variance left in `mean`, as a share of one run's."""
        return float(np.sum(1 / self.sizes)) / len(self.sizes) ** 2

    @cached_property
    def model_means(self) -> np.ndarray:
        return np.stack([self.values[self.models == m].mean(0, dtype=float) for m in np.unique(self.models)])

    @property
    def mean(self) -> np.ndarray:
        """(year, cell), with each model counted once."""
        return self.model_means.mean(0)

    @cached_property
    def variability(self) -> np.ndarray:
        """(sample, year, cell), of up to `MEMBERS_USED` members a model. One run alone gives none."""
        members = [np.flatnonzero(self.models == model)[:MEMBERS_USED] for model in np.unique(self.models)]
        used = np.concatenate(members) if len(self.values) > 1 else np.empty(0, int)
        return self.variability_of(used)

    def variability_of(self, runs: np.ndarray) -> np.ndarray:
        return internal_variability(self.values, self.models, runs)


@dataclass(frozen=True)
class TrainingExperiment:
    """The runs that inform some `records`, all of which have the same years and cells."""

    records: list[int]
    scenario: str
    cells: np.ndarray  # (feature,): which are used
    area: np.ndarray  # (cell,), summing to one
    forced: ForcedRuns
    natural: ForcedRuns | None

    def without(self, runs: np.ndarray) -> Self:
        """Less the forced runs where `runs` is true, and the natural-only runs of models that it empties."""
        forced, natural = self.forced.take(~runs), self.natural
        if natural is not None:
            kept = ~np.isin(natural.models, np.setdiff1d(self.forced.models, forced.models))
            natural = natural.take(kept) if kept.any() else None
        return replace(self, forced=forced, natural=natural)


def experiments(
    layout: FeatureLayout,
    runs: YearlyMaps,
    natural: YearlyMaps | None,
    records: YearlyMaps,
    scenario: str | None,
) -> Iterator[TrainingExperiment]:
    """One for each kind of record. What a record is given never depends on the other records."""
    kinds: dict[tuple[str, str | None, bytes], list[int]] = {}
    trained = {*_identities(runs), *(_identities(natural) if natural else ())}
    by_model = len(set(runs.labels["model"].values)) > 1
    labels = zip(
        _identities(records), records.labels["model"].values, records.labels["scenario"].values, strict=True
    )
    for row, ((identity, model, label), held) in enumerate(zip(labels, records.present, strict=True)):
        if not held.any():
            raise InputError(f"{records.names[row]} has no whole year on the training runs' cells.")
        chosen = scenario or _scenario_for(runs, str(label), records.years[held][-1])
        same_run = label == chosen or is_natural_only(label) or records.years[held][0] < LAST_SHARED_YEAR
        group = (model if by_model else identity) if same_run and identity in trained else None
        kinds.setdefault((chosen, group, np.packbits(np.isnan(records.values[row])).tobytes()), []).append(
            row
        )
    for (chosen, group, _), rows in kinds.items():
        if group is not None:
            names, what = listed([records.names[r] for r in rows]), f"all of {group}" if by_model else "it"
            notify(f"The runs include the record {names}, so {what} is left out of its training.")
        numbers, chosen = one_scenario(runs.labels, chosen)
        forced = _without(runs.select(numbers), group, by_model)
        alone = natural and _without(natural, group, by_model)
        if alone and lacks_forcings(chosen):
            notify(f"There is no attribution: {chosen} less natural forcing is not all human forcing.")
            alone = None
        yield _experiment(layout, forced, alone, records, rows, chosen)


def _identities(maps: YearlyMaps) -> list[str]:
    """A run is the same in the historical years of every scenario, but not under natural forcing alone."""
    natural = map(is_natural_only, maps.labels["scenario"].values)
    return [f"{name} {n}" for name, n in zip(group_names(maps.labels, "member"), natural, strict=True)]


def _without(maps: YearlyMaps, group: str | None, by_model: bool) -> YearlyMaps:
    names = group_names(maps.labels, "model") if by_model else _identities(maps)
    return maps if group is None else maps.select(np.flatnonzero(np.array(names) != group))


def _scenario_for(runs: YearlyMaps, label: str, last_year: int) -> str:
    """The record's own, or else the one with most runs, for as long as the choice does not matter."""
    reaching = runs.present[:, runs.years <= last_year].sum(1)
    worth: Counter[str] = Counter()
    for name, years in zip(runs.labels["scenario"].values.tolist(), reaching, strict=True):
        if name == label or not lacks_forcings(name):
            worth[name] += years
    if not worth:
        names = listed(sorted(set(runs.labels["scenario"].values.tolist())))
        raise InputError(
            f"By their labels the runs ({names}) lack some of the forcings, so they do not show the record's "
            "forced response. Give runs with all forcings, and those with natural forcing alone as "
            "--natural. If the record had only these forcings too, name them with --scenario."
        )
    futures = [name for name, _ in worth.most_common() if name != "historical"] or ["historical"]
    if label in futures or len(futures) == 1:
        return label if label in futures else futures[0]
    if min(last_year, runs.years[-1]) > LAST_SIMILAR_YEAR:
        raise InputError(
            f"The runs follow several scenarios ({', '.join(sorted(futures))}), which differ by the end of "
            "the record. Choose its own with --scenario."
        )
    notify(f"Of the runs' scenarios, {futures[0]} is used: it has the most runs. --scenario chooses another.")
    return futures[0]


def _experiment(
    layout: FeatureLayout,
    runs: YearlyMaps,
    natural: YearlyMaps | None,
    records: YearlyMaps,
    rows: list[int],
    scenario: str,
) -> TrainingExperiment:
    record = records.select(np.array(rows[:1]))
    held = record.years[record.present[0]]
    covering = _covering(runs, (held[0], held[-1]))
    if covering is None or len(covering.values) < 2:
        raise InputError(
            f"{record.names[0]} covers {span_text((held[0], held[-1]))}, and needs two training runs or more "
            f"that share {selection.LEAST_YEARS} of those years. Give more runs, or longer ones."
        )
    span = int(covering.years[0]), int(covering.years[-1])
    if span != (held[0], held[-1]):
        names = listed([records.names[row] for row in rows])
        notify(f"The forced response of {names} is estimated in {span_text(span)}: the runs cover no more.")
    cells = selection.common_features(layout, covering, [record.select(np.array([0]), span)])
    if natural is not None and (natural := _covering(natural, span)) is None:
        notify(f"There is no attribution: no natural-only run has enough of the years {span_text(span)}.")
    if natural is not None:
        cells &= np.isfinite(natural.values).all((0, 1))

    def on_cells(maps: YearlyMaps) -> ForcedRuns:
        return ForcedRuns(maps.values.compress(cells, -1), maps.labels["model"].values, maps.years)

    area = layout.area_share[cells].astype(float)
    return TrainingExperiment(
        rows,
        scenario,
        cells,
        area / area.sum(),
        on_cells(covering),
        None if natural is None else on_cells(natural),
    )


def _covering(maps: YearlyMaps, span: Years) -> YearlyMaps | None:
    """The runs that cover the most of `span`, over those years, or None if they are too few years."""
    maps = maps.select(np.arange(len(maps.values)), span)
    if not maps.values.size or (present := maps.present).sum(1).max() < selection.LEAST_YEARS:
        return None
    span = selection.training_years(maps, present, None)
    kept = selection.runs_that_cover(maps, present, span, "")
    kept = selection.distinct_runs(maps, kept, span)
    present, maps = present[np.ix_(kept, maps.during(span))], maps.select(kept, span)
    selection.fill_missing_years(maps, present)
    return maps
