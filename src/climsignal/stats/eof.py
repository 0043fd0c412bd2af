"""Empirical orthogonal functions (EOFs): the eigenvectors of a covariance matrix (Lorenz 1956)."""

import numpy as np
from scipy.linalg import eigh, qr

_OVERSAMPLING, _ITERATIONS = 10, 2


def leading_eofs(covariance: np.ndarray, count: int) -> np.ndarray:
    """(place, EOF): the `count` orthonormal patterns with the most variance, in rising order."""
    size = len(covariance)
    return eigh(covariance, subset_by_index=(size - min(count, size), size - 1))[1]


def whitening(covariance: np.ndarray) -> np.ndarray:
    """W with WᵀCW = I: principal components of unit variance. EOFs without variance are dropped."""
    variances, eofs = np.linalg.eigh(covariance)
    kept = variances > 1e-7 * variances[-1]
    return eofs[:, kept] / np.sqrt(variances[kept])


def covariance_factor(covariances: np.ndarray, share: float = 1.0) -> np.ndarray:
    """(..., EOF, place) F with FᵀF ≈ C, so that standard normal row vectors z give zF the covariance C.

    The rows are EOFs times their standard deviations: the fewest that hold `share` of each variance.
    """
    variances, eofs = np.linalg.eigh(covariances)
    variances, eofs = variances[..., ::-1].clip(min=0), eofs[..., ::-1]
    short = variances.cumsum(-1) < share * variances.sum(-1, keepdims=True)
    count = variances.shape[-1] if share == 1 else short.sum(-1).max() + 1
    return (eofs * np.sqrt(variances)[..., None, :]).swapaxes(-1, -2)[..., :count, :]


def symmetric_root(covariance: np.ndarray) -> np.ndarray:
    """R = Rᵀ with R R = C. It depends on no choice of EOFs, so like covariances can share their draws."""
    variances, eofs = np.linalg.eigh(covariance)
    return eofs * np.sqrt(variances.clip(min=0)) @ eofs.T


def randomised_eofs(samples: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal (count, place) rows, by falling variance, of (sample, place) anomalies.

    The cost is linear in both sizes. The result is the same on every call, and is exact where
    `count` comes within ten of the rank.
    """
    width = min(count + _OVERSAMPLING, *samples.shape)
    scores = np.random.default_rng(0).standard_normal((len(samples), width)).astype(samples.dtype)
    patterns = _subspace_iteration(samples, scores, _ITERATIONS)
    return np.linalg.svd(patterns, full_matrices=False)[0].T[:count]


def eof_subspace(samples: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Orthonormal (place, `count` or fewer) columns that roughly span the leading EOFs, in no order.

    It is quicker than `randomised_eofs`, and exact when `count` is at least the number of samples.
    """
    patterns = samples.T
    if count < len(samples):
        patterns = _subspace_iteration(samples, random.standard_normal((len(samples), count), np.float32), 1)
    return qr(patterns, mode="economic", check_finite=False)[0]


def _subspace_iteration(samples: np.ndarray, scores: np.ndarray, iterations: int) -> np.ndarray:
    """From random (sample, width) `scores`, patterns near the leading EOFs (Halko et al. 2011)."""
    for _ in range(iterations):
        scores = qr(samples @ (samples.T @ scores), mode="economic", check_finite=False)[0]
    return samples.T @ scores
