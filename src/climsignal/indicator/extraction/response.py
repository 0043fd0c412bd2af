"""The forced response in one record: the Gaussian posterior, given a prior from climate models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from climsignal.indicator.extraction.ensembles import ForcedRuns
from climsignal.indicator.series import cosine_basis
from climsignal.stats.eof import randomised_eofs

_EOFS = 60
_SPECTRUM_SMOOTHING = 3.0  # In wavenumbers
# A cell's SD counts as at least this share of the field's, so that a still cell is not blown up.
_LEAST_DEVIATION = 0.01
# Models differ in their forced response only at periods longer than this, in years.
_SHORTEST_PERIOD = 24
# Shares of the identity in the spatial covariance of internal variability, and of differences in response.
_NOISE_SHRINKAGE, _RESPONSE_SHRINKAGE = 0.1, 0.75
# The prior SD of the amplitude of the response, as a share of the training runs'.
_AMPLITUDE_ERROR = 0.5
# Slow differences from the training runs grow with that amplitude, within these limits.
_AMPLITUDE_RANGE = (0.6, 2.0)
# The relative error of the pattern that is assumed with the weight of one more model. It is all that is
# known of it when the runs are of one model.
_PATTERN_ERROR = 0.2
# A new model lies farther from the training models than they do from each other.
_PATTERN_INFLATION = 2.0
# The fingerprint avoids uncertain parts of the pattern as if their variance were this many times as large.
_FINGERPRINT_CAUTION = 4.0
# The slow departure of the index from the training runs' shape: its possible sizes, as a share of the
# index, and how fast their prior probability falls.
_SHAPE_ERRORS, _SHAPE_TAIL = np.geomspace(0.02, 2.56, 15), 5.0
# In a single series that departure is all that can differ between models.
_LEAST_SHAPE_ERROR_OF_A_SERIES = 0.2
_LEAST_VARIANCE = 0.02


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


@dataclass(frozen=True)
class ResponsePosterior:
    """The forced response of one record, and the independent parts of its error."""

    mean: np.ndarray  # (year, cell)
    series: np.ndarray  # (year, part): the shape in time of each part
    variances: np.ndarray  # (part, cell)

    def error(self, weights: np.ndarray | None = None) -> np.ndarray:
        """One SD in each (year, cell), or in each cell of the sum over the years with these `weights`."""
        return np.sqrt(np.square(self.series if weights is None else weights @ self.series) @ self.variances)


@dataclass(frozen=True)
class ForcedResponsePrior:
    """y(t, x) = g(t)·p(x) + m(t, x) + δ(t, x) + e(t, x), with every term Gaussian.

    The multi-model mean is g₀·p + m, where p is its leading pattern. A record's own index g may be any
    multiple of g₀, and depart slowly from that. δ is the error of the pattern, which grows with g, and
    slow differences between models. e is internal variability. The posterior mean is a Wiener filter: a
    direction with prior variance s and noise variance n keeps s / (s + n) of the record's difference from
    the prior mean.

    All is held in the whitened coordinates of `noise`.
    """

    noise: SeparableNoise
    pattern: np.ndarray  # (cell,): p, of length one
    index: np.ndarray  # (wavenumber,): g₀
    natural_index: np.ndarray  # (wavenumber,): the same of natural-only runs, or zero
    remainder: np.ndarray  # (wavenumber, cell): m
    pattern_variance: float  # Of δ in a cell, for each unit of g²
    slow_variances: np.ndarray  # (wavenumber,): of the rest of δ in a cell
    fingerprint: np.ndarray  # (cell,): the weights that read g from a map with the least error
    index_spectrum: np.ndarray  # (wavenumber,): the internal variance in that reading
    sampling_variance: float  # Of the multi-model mean, as a share of one run's

    @classmethod
    def fit(cls, forced: ForcedRuns, natural: ForcedRuns | None = None) -> Self:
        """`natural` runs add their variability, and the shape of the natural response, if long enough."""
        natural = natural if natural and len(natural.years) == len(forced.years) else None
        samples = np.concatenate([runs.variability for runs in (forced, natural) if runs])
        noise = SeparableNoise.fit(samples)
        means, sizes = noise.whiten(forced.model_means), forced.sizes
        # A model's mean errs by its own response and, about as much for one member, by its variability.
        mean, slow = np.average(means, 0, 1 / (1 + 1 / sizes)), slow_wavenumbers(len(forced.years))
        sampling = float(np.mean(1 / sizes))
        pattern = np.linalg.svd(mean[:slow], full_matrices=False)[2][0]
        index_noise = sampling / len(sizes) * (pattern @ noise.filter(pattern, noise.variances))
        index = _denoised(mean @ pattern, index_noise)
        natural_index = np.zeros_like(index)
        if natural is not None:
            natural_index = _denoised(noise.whiten(natural.mean) @ pattern, index_noise)
        remainder = mean - np.outer(mean @ pattern, pattern)
        remainder[slow:] = 0
        remainder *= _signal_share(np.square(remainder).mean(1), sampling / len(sizes))[:, None]

        differences = means - mean
        differences -= (differences @ pattern)[..., None] * pattern
        power = max(index @ index, index_noise)
        patterns = index @ differences / power
        differences = differences[:, :slow] - index[:slow, None] * patterns[:, None]
        freedom, cells = len(sizes) - 1, len(pattern)
        between = max(np.square(patterns).sum() / cells - freedom * sampling / power, 0)
        slow_variances = np.zeros_like(index)
        slow_variances[:slow] = np.maximum(
            np.square(differences).sum(0).mean(1) / max(freedom, 1) - sampling, _LEAST_VARIANCE
        )
        pattern_variance = _PATTERN_INFLATION * (between + _PATTERN_ERROR**2 / cells) / (freedom + 1)
        internal, response = _covariances(noise)
        fingerprint = noise.filter(
            pattern, 1 / (internal + _FINGERPRINT_CAUTION * pattern_variance * power * response)
        )
        fingerprint /= fingerprint @ pattern
        return cls(
            noise,
            pattern,
            index,
            natural_index,
            remainder,
            pattern_variance,
            slow_variances,
            fingerprint,
            noise.spectrum(samples, fingerprint),
            sampling / len(sizes),
        )

    def update(self, record: np.ndarray, area: np.ndarray) -> tuple[ResponsePosterior, ResponsePosterior]:
        """The response in each cell of a (year, cell) record with no gaps, and in its mean by `area`.

        The record's time mean is kept, and counts as uncertain.
        """
        noise, white = self.noise, self.noise.whiten(record)
        internal, response = _covariances(noise)
        index, index_covariance = self._index(white)
        amplitude = index @ self.index / (self.index @ self.index or 1)
        prior = np.outer(index, self.pattern) + np.clip(amplitude, 0, 1) * self.remainder

        power = np.outer(index, index) + 0.1 * np.outer(self.index, self.index)
        slow = np.diag(self.slow_variances) * np.clip(amplitude, *_AMPLITUDE_RANGE) ** 2
        sizes, modes = _leading_modes(self.pattern_variance * power + slow)
        signal = sizes[:, None] * response + self.sampling_variance * internal
        kept = signal / (signal + internal)
        forced = prior + modes @ noise.filter(modes.T @ (white - prior), kept)

        index_variances, index_modes = _leading_modes(index_covariance)
        level = np.full((len(record), 1), noise.amplitude[0] / np.sqrt(len(record)))
        series = np.hstack([noise.to_years @ modes, level, noise.to_years @ index_modes])
        spatial, weights = np.vstack([kept * internal, noise.variances]), area * noise.deviation
        in_cells = np.vstack([noise.cell_variance(spatial), np.outer(index_variances, self.pattern**2)])
        in_mean = [
            *noise.filter(weights, spatial) @ weights,
            *index_variances * (self.pattern @ weights) ** 2,
        ]
        response = record.mean(0, dtype=float) + noise.to_years @ forced * noise.deviation
        return (
            ResponsePosterior(response, series, in_cells * noise.deviation**2),
            ResponsePosterior(response @ area[:, None], series, np.array(in_mean)[:, None]),
        )

    def _index(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and covariance of g, from the record's projection on the fingerprint.

        The prior is a mixture over `_SHAPE_ERRORS`, so a record under other forcing is still followed.
        """
        surprise = (white - self.remainder) @ self.fingerprint - self.index
        # A record with more variability from year to year than the runs is taken to have more at all periods.
        fast = slice(slow_wavenumbers(len(white) + 1), None)
        noise = self.index_spectrum * max(np.mean(surprise[fast] ** 2 / self.index_spectrum[fast]), 1)
        amplitudes = _AMPLITUDE_ERROR * np.stack([self.index, self.natural_index])
        shape = 1 / np.arange(1, len(surprise) + 1) ** 2
        shape *= max(self.index @ self.index, noise[0]) / shape.sum()
        sizes = _SHAPE_ERRORS[_LEAST_SHAPE_ERROR_OF_A_SERIES * (len(self.pattern) == 1) <= _SHAPE_ERRORS]
        priors = amplitudes.T @ amplitudes + np.square(sizes)[:, None, None] * np.diag(shape)
        precisions = np.linalg.inv(priors + np.diag(noise))
        evidence = (np.linalg.slogdet(precisions)[1] - precisions @ surprise @ surprise) / 2
        weights = softmax(evidence - _SHAPE_TAIL * np.log(sizes))
        gain = np.tensordot(weights, priors @ precisions, 1)
        return self.index + gain @ surprise, gain * noise


def slow_wavenumbers(years: int) -> int:
    """How many cosines of a record of that length have periods over `_SHORTEST_PERIOD`."""
    return max(2, round(2 * years / _SHORTEST_PERIOD))


def _covariances(noise: SeparableNoise) -> list[np.ndarray]:
    """The (direction,) variances of internal variability, and of differences in the forced response."""
    return [(1 - share) * noise.variances + share for share in (_NOISE_SHRINKAGE, _RESPONSE_SHRINKAGE)]


def _signal_share(power: np.ndarray, noise: float) -> np.ndarray:
    return 1 - noise / np.maximum(power, noise)


def _denoised(cosines: np.ndarray, noise: float) -> np.ndarray:
    """A Wiener filter whose signal spectrum is the series' own, smoothed, less the `noise`."""
    return cosines * _signal_share(gaussian_filter1d(np.square(cosines), 1.5), noise)


def _leading_modes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, modes = np.linalg.eigh(covariance)
    kept = variances > 1e-6 * variances[-1]
    return variances[kept], modes[:, kept]
