"""The training runs' mean climate in each year, and how far single maps lie from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from climsignal.indicator.networks import in_batches
from climsignal.indicator.series import smooth_years
from climsignal.indicator.settings import Years

# A cell's noise counts as at least this share of its field's, so that a still cell is not blown up.
_LEAST_NOISE = 0.1
# A map is out of range when it lies this many times as far from the mean as any training map of its era.
_DISTANCE_MARGIN, _ERA_YEARS = 1.3, 41


def inverse_noise(variance: Tensor, field_sizes: Sequence[int]) -> Tensor:
    """One over each feature's deviation, or zero for a feature that never varies."""
    floors = [_LEAST_NOISE**2 * field.mean().expand_as(field) for field in variance.split(list(field_sizes))]
    return torch.where(variance > 0, torch.maximum(variance, torch.cat(floors)).rsqrt(), 0)


@dataclass(frozen=True)
class MeanClimate:
    """All in physical units. `mean` is measured from `normal`, which is zero for absolute values."""

    years: Tensor
    mean: Tensor  # (year, feature)
    normal: Tensor  # (feature,): the runs' mean in the base period
    scale: Tensor  # (feature,): weights a difference by area, and by the inverse of the noise
    farthest: Tensor  # (year,): how far a map in range may lie from that year's forced map
    mean_range: Tensor  # (2, field): the bounds of the area means of a map in range

    @classmethod
    def of(
        cls, values: Tensor, years: np.ndarray, normal: Tensor, area_share: Tensor, sizes: Sequence[int]
    ) -> "MeanClimate":
        """From (run, year, feature) values that are measured from each run's own normal."""
        variance = torch.stack([run.diff(dim=0).square_().mean(0) / 2 for run in values]).mean(0)
        scale = area_share.sqrt() * inverse_noise(variance, sizes)
        mean = values.mean(0)
        year, distance = _nearest(values.flatten(0, 1), smooth_years(mean), scale)
        farthest = torch.zeros(len(years)).scatter_reduce(0, year, distance, "amax").numpy()
        farthest = maximum_filter1d(farthest, _ERA_YEARS)
        farthest[farthest == 0] = farthest.max()
        means = _area_means(values, area_share, sizes)
        margin = 2 * means.diff(dim=1).std((0, 1))
        mean_range = torch.stack([means.amin((0, 1)) - margin, means.amax((0, 1)) + margin])
        return cls(
            torch.tensor(years), mean, normal, scale, torch.tensor(farthest) * _DISTANCE_MARGIN, mean_range
        )

    @property
    def span(self) -> Years:
        return int(self.years[0]), int(self.years[-1])

    def during(self, span: Years) -> np.ndarray:
        """(feature,): the mean over those years."""
        return self.over(np.arange(span[0], span[1] + 1))

    def over(self, years: np.ndarray) -> np.ndarray:
        return self.mean[years - self.span[0]].double().mean(0).float().numpy()

    def forced(self, years: np.ndarray) -> np.ndarray:
        """(year, feature): the smooth mean, held level beyond the runs' ends."""
        smooth = smooth_years(self.mean).numpy()
        place = np.clip(np.asarray(years, float) - self.span[0], 0, len(smooth) - 1)
        before = np.minimum(place.astype(int), len(smooth) - 2)
        onward = (place - before)[:, None].astype(np.float32)
        return smooth[before] + onward * (smooth[before + 1] - smooth[before])


def _area_means(values: Tensor, area_share: Tensor, sizes: Sequence[int]) -> Tensor:
    fields = zip(values.split(list(sizes), -1), area_share.split(list(sizes)), strict=True)
    return torch.stack([field @ share * len(sizes) for field, share in fields], -1)


def _nearest(maps: Tensor, forced: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (map, feature), the number of the closest forced map, and the distance to it."""
    centre = forced.mean(0)
    forced = (forced - centre) * scale
    distances = torch.cat([torch.cdist((some - centre).mul_(scale), forced) for some in in_batches(maps)])
    distance, year = distances.min(1)
    return year, distance


def out_of_range(climate: MeanClimate, maps: Tensor, means: np.ndarray | None) -> np.ndarray:
    """Whether each of (map, feature) is unlike all in training. `means` are its area means, if they count."""
    year, distance = _nearest(maps, smooth_years(climate.mean), climate.scale)
    distant = (distance > climate.farthest[year]).numpy()
    if means is None:
        return distant
    low, high = climate.mean_range.numpy()
    return distant | ((means < low) | (means > high)).any(-1)


def fill_gaps(climate: MeanClimate, maps: np.ndarray) -> np.ndarray:
    """(map, feature) with its NaN filled from the forced map that best fits each map's other cells.

    The map's true year plays no part, so the filling cannot give the date away.
    """
    smooth, scale = smooth_years(climate.mean).numpy(), climate.scale.numpy()
    centre, held = smooth.mean(0), np.isfinite(maps)
    forced, scaled = (smooth - centre) * scale, np.where(held, (maps - centre) * scale, 0)
    misfit = held.astype(np.float32) @ np.square(forced).T - 2 * scaled @ forced.T
    return np.where(held, maps, smooth[misfit.argmin(1)])
