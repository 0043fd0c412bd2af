"""The covariance of internal variability, as a spectrum in time and EOFs in space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from climsignal.indicator.smoothing import cosine_basis
from climsignal.stats.subspace import randomised_eofs

_EOFS = 60
_SPECTRUM_SMOOTHING = 3.0  # In wavenumbers
# A cell's SD counts as at least this share of the field's, so that a still cell is not blown up.
_LEAST_DEVIATION = 0.01


@dataclass(frozen=True)
class SeparableNoise:
    """Cov(e(t, x), e(s, y)) = R(t, s)·σ(x)·C(x, y)·σ(y).

    R is diagonal in the cosine basis, as it nearly is for any stationary process. C is its leading EOFs
    and one variance for all other directions, as in probabilistic PCA (Tipping and Bishop 1999).
    An array along `direction` has a value for each EOF, and a last one for those other directions.
    """

    deviation: np.ndarray  # (cell,): σ
    amplitude: np.ndarray  # (wavenumber,): the square root of the spectrum, from wavenumber 1
    eofs: np.ndarray  # (eof, cell), orthonormal
    variances: np.ndarray  # (direction,)

    @classmethod
    def fit(cls, samples: np.ndarray) -> Self:
        """From (run, year, cell) internal variability."""
        deviation = np.sqrt(np.square(samples).mean((0, 1), dtype=float))
        deviation = np.maximum(deviation, _LEAST_DEVIATION * np.sqrt(np.square(deviation).mean()))
        cosines = cosine_basis(samples.shape[1]).astype(samples.dtype) @ samples
        cosines /= deviation
        amplitude = np.sqrt(gaussian_filter1d(np.square(cosines).mean((0, 2)), _SPECTRUM_SMOOTHING))
        white = np.divide(cosines, amplitude[:, None], out=cosines).reshape(-1, len(deviation))
        # Far fewer EOFs than maps, or nothing is left to show the variance of the other directions.
        eofs = randomised_eofs(white, min(_EOFS, len(white) // 3, len(deviation)))
        variances = np.square(white @ eofs.T).mean(0, dtype=float)
        rest = np.square(white).sum(dtype=float) / len(white) - variances.sum()
        others = max(rest, 0) / max(len(deviation) - len(eofs), 1)
        return cls(deviation, amplitude.astype(float), eofs.astype(float), np.append(variances, others))

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """(..., year, cell) as (..., wavenumber, cell), in which noise is white in time, of variance 1."""
        return cosine_basis(values.shape[-2]) / self.amplitude[:, None] @ values / self.deviation

    def spectrum(self, samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(wavenumber,): the variance of one sum of whitened cells, which may be redder than a cell's."""
        series = samples @ (weights / self.deviation).astype(samples.dtype)
        cosines = series @ cosine_basis(samples.shape[1]).T / self.amplitude
        return gaussian_filter1d(np.square(cosines).mean(0), _SPECTRUM_SMOOTHING)

    @cached_property
    def to_years(self) -> np.ndarray:
        """(year, wavenumber): the matrix that undoes the whitening in time."""
        return cosine_basis(len(self.amplitude) + 1).T * self.amplitude

    def filter(self, maps: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(..., cell) `maps` with each direction multiplied by its (..., direction) factor."""
        others = factors[..., -1:]
        return maps * others + (maps @ self.eofs.T * (factors[..., :-1] - others)) @ self.eofs

    def cell_variance(self, variances: np.ndarray) -> np.ndarray:
        """(..., cell): the variance in each cell of a field with these (..., direction) variances."""
        others = variances[..., -1:]
        return others + (variances[..., :-1] - others) @ np.square(self.eofs)
