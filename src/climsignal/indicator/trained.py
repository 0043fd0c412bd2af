"""All that a fitted indicator knows, how it is learned, and its form on disk."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
import torch
import xarray as xr
from torch import Tensor

from climsignal.data.facts import Facts
from climsignal.indicator.folds import NEVER_HELD_OUT, FoldPlan, Grouping, group_names, plan_split
from climsignal.indicator.inputs.alignment import Aligner
from climsignal.indicator.inputs.climate import MeanClimate
from climsignal.indicator.inputs.layout import FeatureLayout, InputField, YearlyMaps
from climsignal.indicator.inputs.selection import BASE_YEARS, USUAL_BASE, TrainingSelection, check_explained
from climsignal.indicator.networks import NetworkEnsemble, Networks, class_centres
from climsignal.indicator.series import internal_variability
from climsignal.indicator.settings import IndicatorSettings, Years, span_text
from climsignal.indicator.training import barnes2020, default
from climsignal.indicator.training.stack import TrainingMaps
from climsignal.indicator.validation.intervals import date_bands, offset_errors
from climsignal.indicator.validation.unforced import UnforcedSample, unforced_sample
from climsignal.learning.saved import SavedModel
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells

# Held-out runs whose variability is kept for the detection null.
_NOISE_RUNS = 40
# Intervals calibrated on fewer runs than this miss much of the spread between models.
_AMPLE_RUNS = 8


@dataclass(frozen=True)
class FitData:
    """What the networks were shown, and what is asked of the analysis. It is not saved."""

    maps: YearlyMaps  # As the networks read them, over the years trained on
    present: np.ndarray  # (run, year)
    means: np.ndarray  # (run, year, field): area means, from before any removal
    training: TrainingMaps
    split: FoldPlan
    observations: list[YearlyMaps]  # Aligned
    seconds: float
    control: YearlyMaps | None = None
    explain: Sequence[int] = ()
    since: Years | None = None


@dataclass(frozen=True)
class TrainedIndicator:
    settings: IndicatorSettings  # With every choice filled in
    layout: FeatureLayout
    climate: MeanClimate
    ensemble: NetworkEnsemble
    bands: np.ndarray  # (fold + 1, 2, year). The last serves all networks together
    offset_errors: np.ndarray  # (year,): see `intervals.offset_errors`
    noise: list[tuple[int, Tensor]]  # Of some held-out runs: the fold, and (network, year, unit) variability
    grouping: Grouping
    fold_of_group: dict[str, int]  # Of every group trained on
    facts: Facts  # Of the training runs

    @property
    def years(self) -> np.ndarray:
        assert self.settings.years
        return np.arange(self.settings.years[0], self.settings.years[1] + 1)

    @property
    def scenario(self) -> str:
        """As part of a sentence."""
        return f"the scenario {self.settings.scenario}" if self.settings.scenario else "the training runs"

    @property
    def summary(self) -> str:
        """What was fitted on what."""
        settings, cells = self.settings, self.layout.cells
        space = " × ".join(f"{size} {dim}" for dim, size in zip(cells.dims, cells.shape, strict=True))
        zero = f"anomalies from {span_text(settings.base)}" if settings.base else "absolute values"
        zero += ", global mean removed" if settings.remove_global_mean else ""
        label = " (synthetic)" if self.facts.synthetic else ""
        groups = {"family": "model families", "model": "models", "member": "members"}[self.grouping]
        return (
            f"{settings.recipe}, {len(self.ensemble)} networks{label}\n"
            f"  {', '.join(field.name for field in self.layout.fields)} on {space}, as {zero}\n"
            f"  fitted on {len(self.fold_of_group)} {groups} of {settings.scenario or 'one scenario'}, "
            f"{self.years[0]}–{self.years[-1]}"
        )

    @property
    def baseline_period(self) -> Years:
        """The years whose mean map in the training runs is the zero of anomalies and integrated gradients."""
        first, last = self.climate.span
        usual = first <= USUAL_BASE[0] and USUAL_BASE[1] <= last
        return self.settings.base or (USUAL_BASE if usual else (first, min(first + BASE_YEARS - 1, last)))

    @property
    def baseline_map(self) -> np.ndarray:
        return self.climate.during(self.baseline_period)

    @property
    def aligner(self) -> Aligner:
        return Aligner(self.settings, self.layout, self.climate)

    @property
    def even_share(self) -> np.ndarray:
        """(feature,): each cell's relevance if no place mattered more. Only the default weights by area."""
        share = self.layout.area_share
        return share if self.settings.recipe == "default" else np.full_like(share, 1 / len(share))

    @property
    def noises(self) -> list[UnforcedSample]:
        return [
            UnforcedSample(self.ensemble.only(fold), [preactivation]) for fold, preactivation in self.noise
        ]

    def folds_of(self, maps: YearlyMaps) -> list[int | None]:
        """Each run's fold, `NEVER_HELD_OUT` if all networks learned from its group, or None if none did."""
        return [self.fold_of_group.get(group) for group in group_names(maps.labels, self.grouping)]

    def is_other_model(self, maps: YearlyMaps) -> np.ndarray:
        """For each run, whether it is of another model than an indicator that knows only one."""
        known = {group.rpartition(" ")[0] for group in self.fold_of_group}
        return (self.grouping == "member") & ~np.isin(maps.labels["model"].values, list(known))

    def networks_without(self, fold: int | None) -> NetworkEnsemble:
        """The networks that never saw `fold`, or all of them."""
        return self.ensemble if fold in (None, NEVER_HELD_OUT) else self.ensemble.only(fold)

    def to_saved(self) -> SavedModel:
        weights = {f"climate.{name}": tensor for name, tensor in vars(self.climate).items()}
        for number, fold in enumerate(self.ensemble.folds):
            weights |= {f"fold{number}.{name}": tensor for name, tensor in fold.tensors().items()}
        weights |= {f"noise.{number}": preactivation for number, (_, preactivation) in enumerate(self.noise)}
        used = self.layout.cells.unstack(self.layout.used, ["field"])
        fields = self.layout.cells.grid.assign(used=used, bands=(("fold", "edge", "band_year"), self.bands))
        fields["offset_errors"] = "band_year", self.offset_errors
        if self.layout.surface is not None:
            fields["surface"] = self.layout.cells.unstack(self.layout.surface, ["field"])
        settings = {
            "choices": self.settings.model_dump(),
            "fields": [list(field) for field in self.layout.fields],
            "noise_folds": [fold for fold, _ in self.noise],
            "grouping": self.grouping,
            "fold_of_group": self.fold_of_group,
            "facts": self.facts.attributes(),
            "outlines": {name: shape.wkb_hex for name, shape in (self.layout.outlines or {}).items()},
        }
        return SavedModel(settings, weights, fields)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> "TrainedIndicator":
        def part(prefix: str) -> dict[str, Any]:
            pairs = ((key.partition("."), tensor) for key, tensor in saved.weights.items())
            return {name: tensor for (head, _, name), tensor in pairs if head == prefix}

        settings, cells = IndicatorSettings(**saved.settings["choices"]), Cells.of(saved.fields)
        assert settings.years
        fields = tuple(InputField(*field) for field in saved.settings["fields"])
        bands = saved.fields["bands"].values
        folds = tuple(Networks.of(part(f"fold{number}")) for number in range(len(bands) - 1))
        if "facts" in saved.settings:
            offsets = saved.fields["offset_errors"].values
            facts = Facts.from_attributes(saved.settings["facts"])
        else:
            # Format 1 kept no held-out errors. The half-width of a band is their upper bound.
            offsets, facts = np.ptp(bands[-1], axis=0) / 2, Facts(saved.settings["synthetic"])
        surface = cells.stack(saved.fields["surface"]) if "surface" in saved.fields else None
        outlines = {name: shapely.from_wkb(wkb) for name, wkb in saved.settings.get("outlines", {}).items()}
        return cls(
            settings,
            FeatureLayout(cells, fields, cells.stack(saved.fields["used"]).astype(bool), surface, outlines),
            MeanClimate(**part("climate")),
            NetworkEnsemble(folds, class_centres(*settings.years)),
            bands,
            offsets,
            [(fold, saved.weights[f"noise.{n}"]) for n, fold in enumerate(saved.settings["noise_folds"])],
            saved.settings["grouping"],
            saved.settings["fold_of_group"],
            facts,
        )


def fit_indicator(
    selection: TrainingSelection, device: torch.device, facts: Facts, explain: Sequence[int]
) -> tuple[TrainedIndicator, FitData]:
    """Train on `selection`, whose maps are changed in place. The years to `explain` are only checked."""
    started = time.perf_counter()
    settings, layout, maps = selection.settings, selection.layout, selection.maps
    assert settings.years
    calibrate = settings.recipe == "default"
    split = plan_split(maps.labels, settings.split, settings.folds, settings.networks, calibrate)
    values, normals = maps.values, np.zeros_like(maps.values[:, 0])
    if settings.base:
        normals = values[:, maps.during(settings.base)].mean(1, dtype=float).astype(np.float32)
        values -= normals[:, None]
    means = layout.means(values)
    if settings.remove_global_mean:
        values = layout.without_means(values)
    first, last = np.searchsorted(maps.years, settings.years)
    rows = slice(first, last + 1)
    shown = replace(maps, values=np.ascontiguousarray(values[:, rows]), years=maps.years[rows])
    area_share = torch.from_numpy(layout.area_share)
    training = TrainingMaps(
        torch.from_numpy(shown.values), shown.years, area_share, layout.sizes, settings.remove_global_mean
    )
    seconds = time.perf_counter() - started

    # Whatever can refuse the observations comes before the training, and is no part of its time.
    normal = torch.from_numpy(normals.mean(0))
    climate = MeanClimate.of(torch.from_numpy(values), maps.years, normal, area_share, layout.sizes)
    observed = [Aligner(settings, layout, climate).align(record) for record in selection.observations]
    held = [record.years[record.present.any(0)] for record in observed] or [shown.years]
    check_explained(explain, np.concatenate(held))

    started = time.perf_counter()
    folds = train(training, split, settings, device)
    seconds += time.perf_counter() - started

    ensemble = NetworkEnsemble(tuple(folds), class_centres(*settings.years))
    groups = dict.fromkeys(group_names(maps.labels, split.grouping), NEVER_HELD_OUT)
    present = selection.present[:, rows]
    trained = TrainedIndicator(
        settings,
        layout,
        climate,
        ensemble,
        *_calibrate(ensemble, training, split, present, settings.base),
        _held_out_noise(ensemble, training, split, maps.labels),
        split.grouping,
        groups | split.fold_of_group,
        facts,
    )
    return trained, FitData(shown, present, means[:, rows], training, split, observed, seconds)


def inner_dates(
    ensemble: NetworkEnsemble, maps: TrainingMaps, split: FoldPlan
) -> tuple[np.ndarray, np.ndarray]:
    """Dates from networks that did not learn from the run, with NaN where there are none.

    The first is (fold, run, year), for the runs of each fold's pool. The second is (run, year), for
    each run in its own fold.
    """
    runs, years, _ = maps.values.shape
    inner = np.full((len(ensemble.folds), runs, years), np.nan, np.float32)
    for fold, training_runs in enumerate(split.training_runs):
        for run in np.flatnonzero(~training_runs.all(0)):
            unseen = ensemble.only(fold).each(maps.values[run])[~training_runs[:, run]]
            inner[fold, run] = ensemble.decode(unseen.mean(0)).numpy()
    held = np.flatnonzero(split.fold_of_run != NEVER_HELD_OUT)
    outer = np.full((runs, years), np.nan, np.float32)
    outer[held], inner[split.fold_of_run[held], held] = inner[split.fold_of_run[held], held], np.nan
    return inner, outer


def _calibrate(
    ensemble: NetworkEnsemble, maps: TrainingMaps, split: FoldPlan, present: np.ndarray, base: Years | None
) -> tuple[np.ndarray, np.ndarray]:
    """The bands of each fold and of all, and the errors of assumed offsets."""
    inner, outer = inner_dates(ensemble, maps, split)
    fewest = np.isfinite(inner[..., 0]).sum(1).min()
    if np.isfinite(outer).any() and not fewest:
        notify("Held-out runs have no intervals. Those need the default recipe, and three groups or more.")
    elif np.isfinite(outer).any() and fewest < min(_AMPLE_RUNS, min(map(len, split.pools))):
        notify("The intervals are calibrated on few runs, and may be too narrow. Give more --networks.")
    inner, outer = np.where(present, inner, np.nan), np.where(present, outer, np.nan)
    bands = np.stack([date_bands(dates, maps.years) for dates in (*inner, outer)])
    return bands, offset_errors(outer, maps.years, base)


def _held_out_noise(
    ensemble: NetworkEnsemble, maps: TrainingMaps, split: FoldPlan, labels: xr.Dataset
) -> list[tuple[int, Tensor]]:
    held, models = np.flatnonzero(split.fold_of_run != NEVER_HELD_OUT), labels["model"].values
    runs = held[:: -(-len(held) // _NOISE_RUNS) or 1]
    samples = torch.from_numpy(internal_variability(maps.values.numpy(), models, runs))
    folds = split.fold_of_run[runs].tolist()
    return [
        (f, unforced_sample(ensemble.only(f), each).preactivations[0])
        for f, each in zip(folds, samples, strict=True)
    ]


def train(
    maps: TrainingMaps, split: FoldPlan, settings: IndicatorSettings, device: torch.device
) -> list[Networks]:
    """One `Networks` for each fold."""
    if settings.recipe == "default":
        return default.train_default(maps, split, settings.seed, device)
    return barnes2020.train_barnes2020(maps, split, _epochs(settings), settings.seed, device)


def train_on_shuffled_years(
    maps: TrainingMaps, networks: int, settings: IndicatorSettings, device: torch.device
) -> Networks:
    """Networks that each learn from all runs, with each run's years in an order of that network's own."""
    if settings.recipe == "default":
        return default.train_shuffled(maps, networks, settings.seed, device)
    return barnes2020.train_shuffled(maps, networks, _epochs(settings), settings.seed, device)


def _epochs(settings: IndicatorSettings) -> int:
    return settings.epochs or (
        barnes2020.PRECIPITATION_EPOCHS if "pr" in settings.variables else barnes2020.EPOCHS
    )
