"""The runs' internal variability as standard normal values, kept on disk for the passes that learn from it.

Where members run side by side it is their anomaly from their own mean. Residuals of the forced
response alone would hold its errors, which look like very slow variability and make members drift.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.marginals.distributions import Distributions
from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_disk

# More steps than this hardly sharpen the statistics, so further members are left out.
_ENOUGH_STEPS, _LEAST_MEMBERS = 14_400, 3
_BLOCK_BYTES = 2**26


@dataclass
class Series:
    """Consecutive years of one run. `alone` says that no other member ran beside it."""

    alone: bool
    files: list[Path] = field(default_factory=list)

    def blocks(self) -> Iterator[Tensor]:
        """(year, step, place). Short files are joined, since each block costs a pass over the modes' maps."""
        count = max(1, _BLOCK_BYTES // max(path.stat().st_size for path in self.files))
        for first in range(0, len(self.files), count):
            yield torch.cat(
                [torch.from_numpy(np.load(path)) for path in self.files[first : first + count]]
            ).float()


def write_anomalies(data: RunSet, distributions: Distributions, folder: Path) -> list[Series]:
    ensembles = _ensembles(data.runs, _ENOUGH_STEPS // data.layout.steps_per_year)
    steps = data.layout.steps_per_year * sum(len(run.years) for runs in ensembles for run in runs)
    require_disk(2 * steps * data.layout.valid.size, folder, "Fit fewer variables, or on another disk.")
    pieces = [(runs, *span) for runs in ensembles for span in _spans(data, runs)]
    series: list[Series] = []
    current: dict[int, Series] = {}
    for piece, (runs, first, last) in enumerate(track(pieces, "Separating the variability")):
        present = [run for run in runs if first in run.years]
        features = [run.part(first, last).features for run in present]
        fields = [
            data.read(run, first, last).reshape(*features[0].shape[:2], *data.layout.valid.shape)
            for run in present
        ]
        if all(np.array_equal(own, features[0]) for own in features):
            normal = distributions.normal_scores(features[0], fields)
        else:
            normal = torch.cat(
                [distributions.normal_scores(f, [own]) for f, own in zip(features, fields, strict=True)]
            )
        if not (alone := len(present) == 1):
            normal = (normal - normal.mean(0)) * (len(present) / (len(present) - 1)) ** 0.5
        for member, run in enumerate(present):
            if id(run) not in current or current[id(run)].alone != alone:
                current[id(run)] = Series(alone)
                series.append(current[id(run)])
            current[id(run)].files.append(folder / f"{piece}-{member}.npy")
            np.save(current[id(run)].files[-1], normal[member].half().cpu().numpy())
    return series


def _ensembles(runs: Sequence[Run], most_years: int) -> list[list[Run]]:
    """Each scenario's runs, longest first, and no more of them than are useful."""
    by_scenario: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: -len(run.years)):
        by_scenario.setdefault(run.scenario, []).append(run)
    members = _LEAST_MEMBERS
    while members < len(runs):
        if sum(len(run.years) for own in by_scenario.values() for run in own[: members + 1]) > most_years:
            break
        members += 1
    return [own[:members] for own in by_scenario.values()]


def _spans(data: RunSet, runs: Sequence[Run]) -> Iterator[tuple[int, int]]:
    """Blocks of years through which the same runs are present."""
    edges = sorted({year for run in runs for year in (run.first_year, run.last_year + 1)})
    for first, after in pairwise(edges):
        if count := sum(first in run.years for run in runs):
            yield from data.reader.spans(first, after - 1, count)
