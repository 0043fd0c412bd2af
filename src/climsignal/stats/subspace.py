"""The leading EOFs of a large matrix, by randomised subspace iteration (Halko et al. 2011)."""

import numpy as np

_OVERSAMPLING, _ITERATIONS = 10, 2


def randomised_eofs(samples: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal (count, cell) rows, by falling variance, of (sample, cell) anomalies.

    The cost is linear in both sizes. The result is the same on every call, and is exact where
    `count` comes within ten of the rank.
    """
    width = min(count + _OVERSAMPLING, *samples.shape)
    scores = np.random.default_rng(0).standard_normal((len(samples), width)).astype(samples.dtype)
    for _ in range(_ITERATIONS):
        scores = np.linalg.qr(samples @ (samples.T @ scores))[0]
    return np.linalg.svd(samples.T @ scores, full_matrices=False)[0].T[:count]
