"""The cyclostationary AR(1) process: x(t) = φ(s) x(t−1) + σ(s) ε(t), where s is the step of the year.

Arrays are (step, ...). With one step a year it is the ordinary AR(1) (von Storch and Zwiers 1999).
"""

import numpy as np

_MOST_NEGATIVE = -0.5


def fit_ar1(
    variance: np.ndarray, lagged: np.ndarray, variance_before: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """φ and σ², from the means of x(t)², x(t) x(t−1) and x(t−1)².

    φ is the Yule–Walker estimate, pooled with the neighbouring steps and kept at or below `limit`.
    """
    coefficient = pooled_with_neighbours(lagged) / (pooled_with_neighbours(variance_before) + 1e-9)
    coefficient = coefficient.clip(_MOST_NEGATIVE, limit)
    return coefficient, np.maximum(variance - coefficient**2 * variance_before, (1 - limit**2) * variance)


def stationary_variance(coefficient: np.ndarray, innovation_variance: np.ndarray) -> np.ndarray:
    """The variance at each step, once the start is forgotten."""
    from_rest = np.zeros_like(innovation_variance)
    for step, (phi, added) in enumerate(zip(coefficient, innovation_variance, strict=True)):
        from_rest[step] = phi**2 * from_rest[step - 1] + added
    kept = np.cumprod(coefficient**2, axis=0)
    return from_rest + kept * from_rest[-1] / (1 - kept[-1])


def pooled_with_neighbours(values: np.ndarray) -> np.ndarray:
    """A 1-2-1 mean around the year."""
    return (2 * values + np.roll(values, 1, 0) + np.roll(values, -1, 0)) / 4
