"""Scaling factors of the human and natural responses, by optimal fingerprinting."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special
from scipy.ndimage import gaussian_filter1d

from climsignal.indicator.extraction.ensembles import ForcedRuns
from climsignal.indicator.series import cosine_basis
from climsignal.stats.eof import randomised_eofs

FORCINGS = ("human", "natural")
_EOFS, _SHORTEST_PERIOD = 3, 6
_SPECTRUM_SMOOTHING = 2.0  # In wavenumbers


class ScalingFactors(NamedTuple):
    """Each array is on `FORCINGS`. An interval that the data do not close is infinite."""

    best: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    residual_p_value: float


@dataclass(frozen=True)
class Fingerprints:
    """y = Σᵢ βᵢ·(xᵢ − νᵢ) + ε, solved by total least squares (Allen and Stott 2003).

    x are the ensemble-mean responses to human (all less natural) and natural forcing, ν the variability
    left in them, and ε the record's. All are reduced to the runs' leading EOFs and to periods of six
    years or more, and whitened by the runs' internal variability.
    """

    years: np.ndarray
    reduction: np.ndarray  # (cell, component)
    amplitudes: np.ndarray  # (wavenumber, component): the SD of internal variability
    responses: np.ndarray  # (forcing, year, cell)
    sampling: np.ndarray  # (forcing, forcing): the covariance of ν, as a share of ε's
    samples: int  # Independent runs' worth of variability
    natural_departures: np.ndarray  # (run, year, cell): natural-only runs less their mean
    mean_noise: np.ndarray  # (sample, year): the internal variability of the area mean

    @classmethod
    def fit(cls, forced: ForcedRuns, natural: ForcedRuns, area: np.ndarray) -> Self:
        forced = forced.during(natural.years)
        # Otherwise the difference of the two means would hold a difference between models.
        if (shared := np.intersect1d(forced.models, natural.models)).size:
            paired = [each.take(np.isin(each.models, shared)) for each in (forced, natural)]
        else:
            paired = [forced, natural]
        means = np.stack([each.mean - each.mean.mean(0) for each in paired])
        noise = np.concatenate([forced.variability, natural.variability])
        weights = np.sqrt(area)
        pooled = (noise[:: -(-len(noise) // 20)] + means[0]).reshape(-1, len(area)) * weights
        reduction = (randomised_eofs(pooled, min(_EOFS, int((area > 0).sum()))) * weights).T
        scores = noise @ reduction
        reduction = reduction @ np.linalg.eigh(np.einsum("rti,rtj->ij", scores, scores))[1]
        spectra = np.square(cosine_basis(len(natural.years)) @ (noise @ reduction)).mean(0)
        amplitudes = np.sqrt(gaussian_filter1d(spectra, _SPECTRUM_SMOOTHING, axis=0))
        every, alone = (each.sampling_variance for each in paired)
        return cls(
            natural.years,
            reduction,
            amplitudes[: 2 * len(natural.years) // _SHORTEST_PERIOD],
            np.stack([means[0] - means[1], means[1]]),
            np.array([[every + alone, -alone], [-alone, alone]]),
            max(len(noise) - sum(int((each.sizes > 1).sum()) for each in (forced, natural)), 1),
            natural.values - natural.mean,
            noise @ area,
        )

    def _whitened(self, values: np.ndarray) -> np.ndarray:
        cosines = cosine_basis(len(self.years))[: len(self.amplitudes)] @ (values @ self.reduction)
        return (cosines / self.amplitudes).reshape(*values.shape[:-2], -1)

    def scaling_factors(self, record: np.ndarray) -> ScalingFactors:
        """For a (year, cell) record, with 90 % intervals.

        With v = (−β, 1), the misfit is vᵀ·M·v / vᵀ·S·v, where M holds the products of (x, y) and S their
        noise. Its least value is χ² if the residual is internal variability, and the β within a
        critical value of that form an ellipse. The ellipse is widened where the residual is too large, or
        where natural-only runs, whose responses differ by model, scatter more than that variability.
        """
        signals = self._whitened(self.responses)
        columns = np.vstack([signals, self._whitened(record - record.mean(0))])
        products, noise = columns @ columns.T, linalg.block_diag(self.sampling, 1)
        misfits, vectors = linalg.eigh(products, noise)
        freedom, spectral = signals.shape[1] - 2, self.samples * 2 * np.sqrt(np.pi) * _SPECTRUM_SMOOTHING
        # Dividing by an estimated spectrum inflates the variance of new noise by ν / (ν − 2).
        ratio = misfits[0] / freedom * (spectral - 2) / spectral
        p_value = float(special.fdtrc(freedom, self.samples * freedom, ratio))
        along = self._whitened(self.natural_departures) @ signals[0] / np.linalg.norm(signals[0])
        scatter = np.square(along).sum() / max(len(along) - 1, 1)
        critical = special.stdtrit(spectral / 2, 0.95) ** 2 * max(1, misfits[0] / freedom, scatter)
        conic, best = products - (misfits[0] + critical) * noise, -vectors[:2, 0] / vectors[2, 0]
        if np.linalg.eigvalsh(conic[:2, :2])[0] <= 0:
            return ScalingFactors(best, np.full(2, -np.inf), np.full(2, np.inf), p_value)
        inverse = np.linalg.inv(conic[:2, :2])
        centre = inverse @ conic[:2, 2]
        reach = np.sqrt((centre @ conic[:2, 2] - conic[2, 2]) * inverse.diagonal())
        return ScalingFactors(best, centre - reach, centre + reach, p_value)
