"""Simpler estimates of the forced response in one (year, cell) record, as compared in ForceSMIP."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from climsignal.indicator.extraction.ensembles import ForcedRuns
from climsignal.indicator.smoothing import running_line
from climsignal.stats.subspace import randomised_eofs

_EOFS, _MAPS_FOR_EOFS = 50, 1000
_INDEX_SMOOTHING_YEARS = 21


def regression_on_global_mean(record: np.ndarray, area: np.ndarray) -> np.ndarray:
    """ȳ(x) + b(x)·g(t), where g is the record's smoothed area mean and b its regression slope."""
    anomalies = record - record.mean(0)
    index = running_line(len(record), _INDEX_SMOOTHING_YEARS) @ anomalies @ area
    index -= index.mean()
    return record.mean(0) + np.outer(index, index @ anomalies) / (index @ index or 1)


def signal_to_noise_filter(runs: ForcedRuns, area: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Projection on the signal-to-noise-maximising patterns of `runs` (Wills et al. 2020).

    Within the leading EOFs, the fingerprints u solve C̄·u = s·C·u, where C̄ is the covariance of the
    ensemble mean and C that of single runs. Those are kept whose signal fraction s is beyond what
    averaging pure noise would leave, and at least one.
    """
    weights = np.sqrt(np.maximum(area, 1e-3 * area.mean())).astype(np.float32)
    anomalies = ((runs.values - runs.values.mean(1, keepdims=True)) * weights).reshape(-1, len(area))
    sample = anomalies[np.random.default_rng(0).permutation(len(anomalies))[:_MAPS_FOR_EOFS]]
    eofs = randomised_eofs(sample, min(_EOFS, len(area), len(sample) // 4))
    scores = (anomalies @ eofs.T).astype(float)
    mean = scores.reshape(len(runs.values), len(runs.years), -1).mean(0)
    total = scores.T @ scores / len(scores)
    total += 1e-9 * total.trace() * np.eye(len(total))
    fractions, fingerprints = linalg.eigh(mean.T @ mean / len(mean), total)
    by_chance = (1 + np.sqrt(len(eofs) / len(mean))) ** 2 / len(runs.values)
    fingerprints = fingerprints[:, fractions >= min(by_chance, fractions[-1])]
    onto, back = (eofs * weights).T @ fingerprints, fingerprints.T @ total @ eofs / weights
    return lambda record: record.mean(0) + (record - record.mean(0)) @ onto @ back
