"""How far dates move without forcing: the null distribution for detection.

The statistic in year t is the mean date of the last ten years, counting only those after the reference
period, less the mean date in that period. Its null comes from surrogate records: the reference climate plus
phase-randomised internal variability (Theiler et al. 1992), measured from the same years and dated alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from climsignal.indicator.networks import NetworkEnsemble

FALSE_RATE, WINDOW_YEARS = 0.05, 10
LEAST_CONTROL_YEARS = 150
_SURROGATES, _SURROGATES_AT_ONCE = 1000, 50


class UnforcedSample(NamedTuple):
    """Unforced variability of one run as the `ensemble` sees it: for each fold, (network, year, unit)."""

    ensemble: NetworkEnsemble
    preactivations: Sequence[Tensor]


def unforced_sample(ensemble: NetworkEnsemble, departures: Tensor) -> UnforcedSample:
    """From (year, feature) departures with mean zero."""
    return UnforcedSample(ensemble, [fold.preactivation(departures + fold.centre) for fold in ensemble.folds])


def trailing_shift(dates: np.ndarray, years: np.ndarray, in_reference: np.ndarray) -> np.ndarray:
    """The statistic for (..., year) dates. It is NaN until the reference period has ended."""
    after, age = years > years[in_reference][-1], years - years[:, None]
    windows = after[:, None] & (age >= 0) & (age < WINDOW_YEARS)
    shifts = dates - dates[..., in_reference].mean(-1, keepdims=True)
    return shifts @ windows / np.where(after, windows.sum(0), np.nan)


def null_threshold(
    noises: Sequence[UnforcedSample], climate: Tensor, years: np.ndarray, in_reference: np.ndarray, seed: int
) -> np.ndarray:
    """(year,): the shift that an unforced record with these years passes once in twenty.

    `climate`, (feature,), is the mean map over the years where `in_reference` is true.
    """
    random, dates = np.random.default_rng(seed), []
    each = -(-_SURROGATES // len(noises))
    steps = torch.from_numpy(years - years[0])
    for ensemble, preactivations in noises:
        held = preactivations[0].shape[1]
        # Padding keeps the end of a surrogate from wrapping round to its start.
        length = fft.next_fast_len(held + int(steps[-1]) + 1, real=True)
        spectra = [
            torch.fft.rfft(preactivation, length, 1) * (length / held) ** 0.5
            for preactivation in preactivations
        ]
        levels = [fold.preactivation(climate[None]) for fold in ensemble.folds]
        for count in np.diff([*range(0, each, _SURROGATES_AT_ONCE), each]):
            angles = torch.from_numpy(random.random((count, length // 2 + 1, 1), np.float32)) * 2 * torch.pi
            turns = torch.polar(torch.ones_like(angles), angles)
            total = torch.zeros(())
            for fold, spectrum, level in zip(ensemble.folds, spectra, levels, strict=True):
                noise = torch.fft.irfft(spectrum[:, None] * turns, length, 2)[:, :, steps]
                noise -= noise[:, :, in_reference].mean(2, keepdim=True)
                total = total + fold.probabilities(noise.flatten(1, 2) + level).sum(0)
            dates.append(ensemble.decode(total / len(ensemble)).view(count, -1).numpy())
    return np.quantile(trailing_shift(np.concatenate(dates), years, in_reference), 1 - FALSE_RATE, 0)


def emergence(shift: np.ndarray, threshold: np.ndarray, years: np.ndarray) -> float:
    """The first year from which `shift` stays above `threshold` to the end, or NaN."""
    inside = np.flatnonzero(~(shift > threshold))
    return np.nan if inside[-1] == len(years) - 1 else float(years[inside[-1] + 1])
