"""The year from which a record stays outside unforced variability.

The statistic is the mean date of the last ten years, less the mean date in the record's anchor
period. The null is the same statistic for made-up unforced records: the anchor period's climate
plus noise with the spectrum of real runs, rebased over the same years and dated by the networks.
A record is detected if its last value is above 95 % of the null's, which is 5 % false per record.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from climsignal.indicator.committee import Committee

FALSE_RATE, WINDOW_YEARS = 0.05, 10
LEAST_CONTROL_YEARS = 150
_SURROGATES, _SURROGATES_AT_ONCE = 1000, 50
# Between models, differences slower than this are taken for differences in forced response.
_SLOWEST_NOISE_YEARS = 80


class Noise(NamedTuple):
    """Unforced variability of one run as the `committee` sees it: for each fold, (network, year, unit)."""

    committee: Committee
    drives: Sequence[Tensor]


def unforced_part(values: Tensor, models: np.ndarray, run: int) -> Tensor:
    """(year, feature): one of (run, year, feature) without its forced change. Needs two runs or more."""
    siblings = np.flatnonzero(models == models[run])
    peers = siblings if len(siblings) > 1 else np.arange(len(values))
    weights = values.new_zeros(len(values)).index_fill_(0, torch.from_numpy(peers), 1 / len(peers))
    departure = (values[run] - torch.tensordot(weights, values, 1)) * (len(peers) / (len(peers) - 1)) ** 0.5
    departure -= departure.mean(0)
    if len(siblings) > 1:
        return departure
    # The slowest cosines hold the model's own response, so the next slowest stand in for them.
    cosines = fft.dct(departure.numpy(), axis=0, norm="ortho")
    slow = max(2, round(2 * len(cosines) / _SLOWEST_NOISE_YEARS))
    cosines[1 : 1 + slow] = cosines[1 + slow : 1 + 2 * slow]
    return torch.from_numpy(fft.idct(cosines, axis=0, norm="ortho"))


def as_noise(committee: Committee, departures: Tensor) -> Noise:
    """From (year, feature) departures with mean zero."""
    return Noise(committee, [fold.drive(departures + fold.centre) for fold in committee.folds])


def trailing_shift(dates: np.ndarray, anchored: np.ndarray) -> np.ndarray:
    """For (..., year) dates, the mean of each year's window less the mean where `anchored`."""
    shifts = dates - dates[..., anchored].mean(-1, keepdims=True)
    means = np.lib.stride_tricks.sliding_window_view(shifts, WINDOW_YEARS, -1).mean(-1)
    return np.concatenate([np.full_like(shifts[..., : WINDOW_YEARS - 1], np.nan), means], -1)


def null_threshold(
    noises: Sequence[Noise], climate: Tensor, years: np.ndarray, anchored: np.ndarray, seed: int
) -> np.ndarray:
    """(year,): the shift that an unforced record with these years passes once in twenty.

    `climate`, (feature,), is the mean map over the years where `anchored` is true.
    """
    random, dates = np.random.default_rng(seed), []
    each = -(-_SURROGATES // len(noises))
    steps = torch.from_numpy(years - years[0])
    for committee, drives in noises:
        held = drives[0].shape[1]
        # Padding keeps the end of a surrogate from wrapping round to its start.
        length = fft.next_fast_len(held + int(steps[-1]) + 1, real=True)
        spectra = [torch.fft.rfft(drive, length, 1) * (length / held) ** 0.5 for drive in drives]
        levels = [fold.drive(climate[None]) for fold in committee.folds]
        for count in np.diff([*range(0, each, _SURROGATES_AT_ONCE), each]):
            angles = torch.from_numpy(random.random((count, length // 2 + 1, 1), np.float32)) * 2 * torch.pi
            turns = torch.polar(torch.ones_like(angles), angles)
            total = torch.zeros(())
            for fold, spectrum, level in zip(committee.folds, spectra, levels, strict=True):
                noise = torch.fft.irfft(spectrum[:, None] * turns, length, 2)[:, :, steps]
                noise -= noise[:, :, anchored].mean(2, keepdim=True)
                total = total + fold.probabilities(noise.flatten(1, 2) + level).sum(0)
            dates.append(committee.decode(total / len(committee)).view(count, -1).numpy())
    return np.quantile(trailing_shift(np.concatenate(dates), anchored), 1 - FALSE_RATE, 0)


def emergence(shift: np.ndarray, threshold: np.ndarray, years: np.ndarray) -> float:
    """The first year from which `shift` stays above `threshold` to the end, or NaN."""
    inside = np.flatnonzero(~(shift > threshold))
    return np.nan if inside[-1] == len(years) - 1 else float(years[inside[-1] + 1])
