"""The first-order impulse response, also known as an exponential running mean."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dtbtrs

# Up to this, one product of matrices is faster than the recursion.
_FEW_STEPS = 12


def impulse_response(
    forcing: np.ndarray, timescale: float, *, steps_per_year: int, before: ArrayLike = 0.0, axis: int = 0
) -> np.ndarray:
    """x at the end of each step of `forcing` along `axis`, where τ dx/dt = F − x, with τ in years.

    `before` is x at the start. A sum of these solves an energy balance model with as many layers
    (Geoffroy et al. 2013).
    """
    decay = np.exp(-1 / (timescale * steps_per_year))
    if 0 < (steps := forcing.shape[axis]) <= _FEW_STEPS:
        lags = np.arange(steps) - np.arange(steps)[:, None]
        found = np.tensordot(forcing, np.triu((1 - decay) * decay ** np.abs(lags)), (axis, 0))
        found += np.multiply.outer(before, decay ** np.arange(1, steps + 1))
        return np.moveaxis(found, -1, axis)
    added = np.multiply(np.moveaxis(forcing, axis, -1), 1 - decay, dtype=float, order="C")
    added[..., 0] += decay * np.asarray(before)
    if added.size:
        # x(t) − decay x(t−1) = added(t) is a bidiagonal system. scipy.signal's filter is slow to import.
        band = np.full((2, added.shape[-1]), -decay, order="F")  # Its diagonal is taken as ones.
        columns = added.reshape(-1, added.shape[-1]).T
        added = dtbtrs(band, columns, "L", diag="U", overwrite_b=True)[0].T.reshape(added.shape)
    return np.moveaxis(added, -1, axis)
