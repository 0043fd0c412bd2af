"""All that a fitted indicator knows, how it is learned, and its form on disk."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from climsignal.indicator.checks.detection import Noise, as_noise, unforced_part
from climsignal.indicator.checks.intervals import date_bands
from climsignal.indicator.classes import class_centres
from climsignal.indicator.committee import Committee
from climsignal.indicator.folds import NEVER_HELD_OUT, Grouping, Split, group_names, plan_split
from climsignal.indicator.inputs.alignment import Aligner
from climsignal.indicator.inputs.climate import Climate
from climsignal.indicator.inputs.layout import Field, Layout, Maps
from climsignal.indicator.inputs.selection import Selection, check_explained
from climsignal.indicator.networks import Networks
from climsignal.indicator.settings import IndicatorSettings
from climsignal.indicator.training.recipes import train
from climsignal.indicator.training.stack import TrainingMaps
from climsignal.learning.saved import SavedModel
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells

# Held-out runs whose variability is kept for the detection null.
_NOISE_RUNS = 40
# Intervals calibrated on fewer runs than this miss much of the spread between models.
_AMPLE_RUNS = 8


@dataclass(frozen=True)
class Lesson:
    """What the networks were shown. It is not saved."""

    maps: Maps  # As the networks read them, over the years trained on
    present: np.ndarray  # (run, year)
    means: np.ndarray  # (run, year, field): area means, from before any removal
    training: TrainingMaps
    split: Split
    observations: list[Maps]  # Aligned
    seconds: float


@dataclass(frozen=True)
class Trained:
    settings: IndicatorSettings  # With every choice filled in
    layout: Layout
    climate: Climate
    committee: Committee
    bands: np.ndarray  # (fold + 1, 2, year). The last serves all networks together
    noise: list[tuple[int, Tensor]]  # For some held-out runs: their fold, and (network, year, unit) drives
    grouping: Grouping
    fold_of_group: dict[str, int]  # Of every group trained on
    synthetic: bool

    @property
    def years(self) -> np.ndarray:
        assert self.settings.years
        return np.arange(self.settings.years[0], self.settings.years[1] + 1)

    @property
    def scenario(self) -> str:
        """As part of a sentence."""
        return f"the scenario {self.settings.scenario}" if self.settings.scenario else "the training runs"

    @property
    def aligner(self) -> Aligner:
        return Aligner(self.settings, self.layout, self.climate)

    @property
    def even_share(self) -> np.ndarray:
        """(feature,): each cell's relevance if no place mattered more. Only the default weights by area."""
        share = self.layout.area_share
        return share if self.settings.recipe == "default" else np.full_like(share, 1 / len(share))

    @property
    def noises(self) -> list[Noise]:
        return [Noise(self.committee.only(fold), [drive]) for fold, drive in self.noise]

    def folds_of(self, maps: Maps) -> list[int | None]:
        """Each run's fold, `NEVER_HELD_OUT` if all networks learned from its group, or None if none did."""
        return [self.fold_of_group.get(group) for group in group_names(maps.labels, self.grouping)]

    def judges(self, fold: int | None) -> Committee:
        """The networks that never saw `fold`, or all of them."""
        return self.committee if fold in (None, NEVER_HELD_OUT) else self.committee.only(fold)

    def to_saved(self) -> SavedModel:
        weights = {f"climate.{name}": tensor for name, tensor in vars(self.climate).items()}
        for number, fold in enumerate(self.committee.folds):
            weights |= {f"fold{number}.{name}": tensor for name, tensor in fold.tensors().items()}
        weights |= {f"noise.{number}": drive for number, (_, drive) in enumerate(self.noise)}
        used = self.layout.cells.unstack(self.layout.used, ["field"])
        fields = self.layout.cells.grid.assign(used=used, bands=(("fold", "edge", "band_year"), self.bands))
        settings = {
            "choices": self.settings.model_dump(),
            "fields": [list(field) for field in self.layout.fields],
            "noise_folds": [fold for fold, _ in self.noise],
            "grouping": self.grouping,
            "fold_of_group": self.fold_of_group,
            "synthetic": self.synthetic,
        }
        return SavedModel(settings, weights, fields)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> "Trained":
        def part(prefix: str) -> dict[str, Any]:
            pairs = ((key.partition("."), tensor) for key, tensor in saved.weights.items())
            return {name: tensor for (head, _, name), tensor in pairs if head == prefix}

        settings, cells = IndicatorSettings(**saved.settings["choices"]), Cells.of(saved.fields)
        assert settings.years
        fields = tuple(Field(*field) for field in saved.settings["fields"])
        bands = saved.fields["bands"].values
        folds = tuple(Networks.of(part(f"fold{number}")) for number in range(len(bands) - 1))
        return cls(
            settings,
            Layout(cells, fields, cells.stack(saved.fields["used"]).astype(bool)),
            Climate(**part("climate")),
            Committee(folds, class_centres(*settings.years)),
            bands,
            [(fold, saved.weights[f"noise.{n}"]) for n, fold in enumerate(saved.settings["noise_folds"])],
            saved.settings["grouping"],
            saved.settings["fold_of_group"],
            saved.settings["synthetic"],
        )


def learn(
    selection: Selection, device: torch.device, synthetic: bool, explain: Sequence[int]
) -> tuple[Trained, Lesson]:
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
    training = TrainingMaps(torch.from_numpy(shown.values), shown.years, area_share, layout.sizes)
    seconds = time.perf_counter() - started

    # Whatever can refuse the observations comes before the training, and is no part of its time.
    normal = torch.from_numpy(normals.mean(0))
    climate = Climate.of(torch.from_numpy(values), maps.years, normal, area_share, layout.sizes)
    observed = [Aligner(settings, layout, climate).align(record) for record in selection.observations]
    held = [record.years[record.present.any(0)] for record in observed] or [shown.years]
    check_explained(explain, np.concatenate(held))

    started = time.perf_counter()
    folds = train(training, split, settings, device)
    seconds += time.perf_counter() - started

    committee = Committee(tuple(folds), class_centres(*settings.years))
    groups = dict.fromkeys(group_names(maps.labels, split.grouping), NEVER_HELD_OUT)
    present = selection.present[:, rows]
    trained = Trained(
        settings,
        layout,
        climate,
        committee,
        _calibrate(committee, training, split, present),
        _held_out_noise(committee, training, split, maps.labels),
        split.grouping,
        groups | split.fold_of_group,
        synthetic,
    )
    return trained, Lesson(shown, present, means[:, rows], training, split, observed, seconds)


def inner_dates(committee: Committee, maps: TrainingMaps, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Dates from networks that did not learn from the run, with NaN where there are none.

    The first is (fold, run, year), for the runs of each fold's pool. The second is (run, year), for
    each run in its own fold.
    """
    runs, years, _ = maps.values.shape
    inner = np.full((len(committee.folds), runs, years), np.nan, np.float32)
    for fold, learns_from in enumerate(split.learns_from):
        for run in np.flatnonzero(~learns_from.all(0)):
            unseen = committee.only(fold).each(maps.values[run])[~learns_from[:, run]]
            inner[fold, run] = committee.decode(unseen.mean(0)).numpy()
    held = np.flatnonzero(split.fold_of_run != NEVER_HELD_OUT)
    outer = np.full((runs, years), np.nan, np.float32)
    outer[held], inner[split.fold_of_run[held], held] = inner[split.fold_of_run[held], held], np.nan
    return inner, outer


def _calibrate(committee: Committee, maps: TrainingMaps, split: Split, present: np.ndarray) -> np.ndarray:
    inner, outer = inner_dates(committee, maps, split)
    fewest = np.isfinite(inner[..., 0]).sum(1).min()
    if np.isfinite(outer).any() and not fewest:
        notify("Held-out runs have no intervals. Those need the default recipe, and three groups or more.")
    elif np.isfinite(outer).any() and fewest < min(_AMPLE_RUNS, min(map(len, split.pools))):
        notify("The intervals are calibrated on few runs, and may be too narrow. Give more --networks.")
    return np.stack([date_bands(np.where(present, dates, np.nan), maps.years) for dates in (*inner, outer)])


def _held_out_noise(
    committee: Committee, maps: TrainingMaps, split: Split, labels: xr.Dataset
) -> list[tuple[int, Tensor]]:
    held, models = np.flatnonzero(split.fold_of_run != NEVER_HELD_OUT), labels["model"].values
    noise = []
    for run in held[:: -(-len(held) // _NOISE_RUNS) or 1]:
        fold = int(split.fold_of_run[run])
        noise.append(
            (fold, as_noise(committee.only(fold), unforced_part(maps.values, models, run)).drives[0])
        )
    return noise
