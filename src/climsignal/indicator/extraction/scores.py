"""Skill on held-out members against their ensemble mean, as ForceSMIP measures it (Wills et al. 2026)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.special import ndtri

from climsignal.indicator.extraction.ensembles import MEMBERS_USED, ForcedRuns, TrainingExperiment
from climsignal.indicator.extraction.response import ForcedResponsePrior, ResponsePosterior
from climsignal.indicator.series import running_line
from climsignal.runtime.threads import map_threads
from climsignal.stats.eof import randomised_eofs

METHODS = ("climsignal", "raw", "global_mean_regression", "signal_to_noise_patterns")
QUANTITIES = ("annual", "trend", "mean_annual", "mean_trend")
"""What has an interval: each year's value and the trend, in each cell and in the area mean."""
NORMAL_90 = float(ndtri(0.95))
_MOST_FOLDS, _FOLDS_AT_ONCE = 8, 2
_STAND_IN_YEARS = 31
# Fewer held-out models than this can show that intervals are too narrow, but not that they are too wide.
_MODELS_TO_NARROW, _MOST_NARROWING = 5, 0.7
_EOFS, _MAPS_FOR_EOFS = 50, 1000
_INDEX_SMOOTHING_YEARS = 21


class HeldOutEnsemble(NamedTuple):
    """Members of one model, each with the mean of the others as its truth."""

    name: str
    members: np.ndarray  # (member, year, cell)
    truths: np.ndarray  # (member, year, cell)
    truth_noise: float  # The internal variance in a truth, as a share of that in member − truth


def held_out_ensemble(name: str, members: np.ndarray) -> HeldOutEnsemble:
    others = (members.sum(0, dtype=float) - members[:MEMBERS_USED]) / (len(members) - 1)
    return HeldOutEnsemble(name, members[:MEMBERS_USED].astype(float), others, 1 / len(members))


def trend_weights(years: np.ndarray, period: tuple[int, int]) -> np.ndarray:
    """(year,): the weights whose sum with a series is its least-squares trend for each decade."""
    inside = (period[0] <= years) & (years <= period[1])
    centred = (years - years[inside].mean()) * inside
    return 10 * centred / (centred @ centred)


def quantities(values: np.ndarray, area: np.ndarray, trend: np.ndarray) -> list[np.ndarray]:
    """`QUANTITIES` of (..., year, cell) values. Each ends in the axes (year or 1, cell or 1)."""
    means = values @ area[:, None]
    return [values, trend[None] @ values, means, trend[None] @ means]


def errors_of(posteriors: tuple[ResponsePosterior, ResponsePosterior], trend: np.ndarray) -> list[np.ndarray]:
    """One SD of the error of each of `QUANTITIES`, shaped as by `quantities`."""
    return [each.error(weights) for each in posteriors for weights in (None, trend[None])]


@dataclass(frozen=True)
class HeldOutErrors:
    """Of one held-out ensemble."""

    name: str
    members: int
    moments: np.ndarray  # (method, 5): as in `skill`
    errors: list[np.ndarray]  # For each of `QUANTITIES`: (member, year or 1, cell or 1), in posterior SDs
    noise: list[np.ndarray]  # The variance of the truth, in the same units
    area: np.ndarray

    @classmethod
    def of(
        cls,
        held: HeldOutEnsemble,
        prior: ForcedResponsePrior,
        patterns: Callable[[np.ndarray], np.ndarray],
        area: np.ndarray,
        trend: np.ndarray,
    ) -> "HeldOutErrors":
        posteriors = [prior.update(member, area) for member in held.members]
        estimates = [
            np.stack([cells.mean for cells, _ in posteriors]),
            held.members,
            np.stack([regression_on_global_mean(member, area) for member in held.members]),
            np.stack([patterns(member) for member in held.members]),
        ]
        truths = quantities(held.truths, area, trend)
        raw = quantities(held.members - held.truths, area, trend)
        noise = [held.truth_noise * np.square(each).mean((0, 1)) for each in raw]
        moments = []
        for estimate in estimates:
            slope = trend[None] @ estimate
            products = (
                np.square(slope - truths[1]) - noise[1],
                np.square(estimate - held.truths) - noise[0],
                np.square(slope),
                slope * truths[1],
                np.square(truths[1]) - noise[1],
            )
            moments.append([each.mean((0, 1)) @ area for each in products])
        spreads = [np.stack(each) for each in zip(*(errors_of(p, trend) for p in posteriors), strict=True)]
        found = quantities(estimates[0], area, trend)
        return cls(
            held.name,
            len(held.members),
            np.array(moments),
            [((f - t) / s).astype(np.float32) for f, t, s in zip(found, truths, spreads, strict=True)],
            [(n / np.square(s)).astype(np.float32) for n, s in zip(noise, spreads, strict=True)],
            area,
        )

    def _mean(self, values: np.ndarray) -> float:
        means = values.mean((0, 1))
        return float(means @ self.area if len(means) > 1 else means[0])

    @property
    def variance_ratios(self) -> list[float]:
        """For each of `QUANTITIES`, the squared error over the posterior variance."""
        return [self._mean(e**2 - n) for e, n in zip(self.errors, self.noise, strict=True)]

    def coverage(self, factors: np.ndarray) -> list[float]:
        """How often each 90 % interval, scaled by its factor, holds the truth, allowing for its noise."""
        each = zip(self.errors, self.noise, factors, strict=True)
        return [self._mean(e**2 <= NORMAL_90**2 * (factor**2 + n)) for e, n, factor in each]


def cross_validate(experiment: TrainingExperiment, trend: np.ndarray) -> tuple[list[HeldOutErrors], str]:
    """The errors of each held-out ensemble, and what served as the truth: `members`, `smoothed` or none."""
    runs = experiment.forced
    folds = list(_folds(runs))
    with_members = [fold for fold in folds if any(len(rows) > 1 for _, rows in fold)]
    real = 2 * len(with_members) >= min(len(folds), 4)

    def score(fold: list[tuple[str, np.ndarray]]) -> list[HeldOutErrors]:
        unseen = np.isin(np.arange(len(runs.values)), np.concatenate([rows for _, rows in fold]))
        if (~unseen).sum() < 2:
            return []
        training = experiment.without(unseen)
        prior = ForcedResponsePrior.fit(training.forced, training.natural)
        patterns = signal_to_noise_filter(training.forced, training.area)
        ensembles = (
            held_out_ensemble(name, runs.values[rows]) if real else _stand_in(name, runs, rows[0])
            for name, rows in fold
            if not real or len(rows) > 1
        )
        return [HeldOutErrors.of(held, prior, patterns, training.area, trend) for held in ensembles]

    found = list(chain.from_iterable(map_threads(score, with_members if real else folds, _FOLDS_AT_ONCE)))
    return found, "" if not found else "members" if real else "smoothed"


def _folds(runs: ForcedRuns) -> Iterator[list[tuple[str, np.ndarray]]]:
    """Whole models. One model is cut in two, as members that it learned from would flatter it as a truth."""
    models, rows = np.unique(runs.models).tolist(), np.arange(len(runs.models))
    if len(models) > 1:
        for fold in range(min(len(models), _MOST_FOLDS)):
            yield [(model, rows[runs.models == model]) for model in models[fold::_MOST_FOLDS]]
    else:
        for number, part in enumerate(np.array_split(rows, 2 if len(rows) > 3 else len(rows))):
            yield [(f"{models[0]} part {number + 1}".strip(), part)]


def _stand_in(name: str, runs: ForcedRuns, run: int) -> HeldOutEnsemble:
    """The smoothed run as the truth, and two members: that, plus and minus its variability in reverse."""
    truth = running_line(len(runs.years), _STAND_IN_YEARS) @ runs.values[run]
    noise = runs.variability_of(np.array([run]))[0, ::-1]
    return HeldOutEnsemble(name, np.stack([truth + noise, truth - noise]), np.stack([truth, truth]), 0.0)


def calibration(held_out: list[HeldOutErrors]) -> np.ndarray:
    """For each of `QUANTITIES`, the factor that brings the posterior SD to the held-out RMS error."""
    if not held_out:
        return np.ones(len(QUANTITIES))
    least = _MOST_NARROWING if len(held_out) >= _MODELS_TO_NARROW else 1.0
    return np.sqrt(np.maximum(np.mean([each.variance_ratios for each in held_out], 0), least**2))


def skill(moments: np.ndarray) -> dict[str, np.ndarray]:
    """Scores from (..., method, 5) area means of: the squared errors of trends and of annual values, and
    estimate², estimate × truth and truth² of trends. The truth's own noise has been taken out of each.
    """
    trend, annual, estimated, product, true = np.moveaxis(moments, -1, 0)
    trend, annual, estimated, true = (
        np.sqrt(np.where(m > 0, m, np.nan)) for m in (trend, annual, estimated, true)
    )
    raw = METHODS.index("raw")
    return {
        "trend_rmse": trend,
        "trend_rmse_over_raw": trend / trend[..., raw, None],
        "normalised_rmse": trend / true,
        "pattern_correlation": np.clip(product / (estimated * true), -1, 1),
        "amplitude_ratio": estimated / true,
        "annual_rmse": annual,
        "annual_rmse_over_raw": annual / annual[..., raw, None],
    }


def score_table(held_out: list[HeldOutErrors]) -> xr.Dataset:
    """`skill` on `estimator` with each ensemble counted once, and `coverage` on `quantity`.

    Each ensemble's intervals are calibrated on the others.
    """
    moments = np.stack([each.moments for each in held_out])
    coverage = [each.coverage(calibration([o for o in held_out if o is not each])) for each in held_out]
    by_model = skill(moments)["trend_rmse_over_raw"]
    variables = {name: ("estimator", values) for name, values in skill(moments.mean(0)).items()}
    return xr.Dataset(
        variables,
        {
            "estimator": list(METHODS),
            "quantity": list(QUANTITIES),
            "held_out": [each.name for each in held_out],
        },
    ).assign(
        coverage=("quantity", np.mean(coverage, 0)),
        held_out_trend_rmse_over_raw=(("held_out", "estimator"), by_model),
        held_out_coverage=(("held_out", "quantity"), coverage),
        held_out_members=("held_out", [each.members for each in held_out]),
    )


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
