"""Each record's forced response, trends and scaling factors, as labelled arrays."""

from typing import Any

import numpy as np
import xarray as xr

from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.data.facts import VariableFacts
from climsignal.data.variables import VARIABLES
from climsignal.indicator.attributed import EDGES, Attributed, attributed_dataset, last_decade
from climsignal.indicator.extraction import scores
from climsignal.indicator.extraction.ensembles import TrainingExperiment
from climsignal.indicator.extraction.fingerprinting import FORCINGS, Fingerprints, ScalingFactors
from climsignal.indicator.extraction.response import ForcedResponsePrior, ResponsePosterior
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.settings import Years, span_text
from climsignal.runtime.progress import track

_FILLING_ROUNDS = 6
_EDGES = {"": 0, "_lower": -scores.NORMAL_90, "_upper": scores.NORMAL_90}
_BASE_YEARS = 20


def estimates(
    experiment: TrainingExperiment, records: YearlyMaps, trend: np.ndarray, period: Years, factors: np.ndarray
) -> dict[int, dict[str, Any]]:
    """For each record, its arrays on the years of `records` and on all features, by name."""
    forced, natural, area = experiment.forced, experiment.natural, experiment.area
    prior = ForcedResponsePrior.fit(forced, natural)
    fingerprints = natural and Fingerprints.fit(forced, natural, area)
    rows, found = np.isin(records.years, forced.years), {}
    for record in track(experiment.records, "Extracting the forced response"):
        given = records.values[record][np.ix_(rows, experiment.cells)].astype(float)
        values, posteriors = _filled(prior, given, area)
        bests = scores.quantities(posteriors[0].mean, area, trend)
        errors, raws = scores.errors_of(posteriors, trend), scores.quantities(values, area, trend)
        raws[0], raws[2][np.isnan(given).all(1)] = given, np.nan
        arrays: dict[str, Any] = {}
        for name, raw, best, error, factor in zip(
            scores.QUANTITIES, raws, bests, errors, factors, strict=True
        ):
            each = {"raw": raw} | {f"forced{edge}": best + z * factor * error for edge, z in _EDGES.items()}
            for part, array in each.items():
                arrays[f"{name}.{part}"] = _spread(array, name, rows, experiment.cells)
        if fingerprints:
            arrays |= _attribution(fingerprints, values, forced.years, area, period)
        found[record] = arrays
    return found


def _filled(
    prior: ForcedResponsePrior, record: np.ndarray, area: np.ndarray
) -> tuple[np.ndarray, tuple[ResponsePosterior, ResponsePosterior]]:
    """The record with each gap given its own forced estimate, and that estimate."""
    gaps = np.isnan(record)
    values = np.where(gaps, np.nanmean(record, 0), record)
    for _ in range(_FILLING_ROUNDS * gaps.any()):
        values = np.where(gaps, prior.update(values, area)[0].mean, record)
    return values, prior.update(values, area)


def _spread(array: np.ndarray, quantity: str, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """One of `QUANTITIES` among all years and cells, without the axes that it lacks."""
    absent = np.ones(1, bool)
    axes = rows if quantity.endswith("annual") else absent, absent if quantity.startswith("mean") else cells
    spread = np.full([len(axis) for axis in axes], np.nan, np.float32)
    spread[np.ix_(*axes)] = array
    return spread.squeeze(tuple(number for number, axis in enumerate(axes) if axis is absent))


def _attribution(
    fingerprints: Fingerprints, record: np.ndarray, years: np.ndarray, area: np.ndarray, period: Years
) -> dict[str, Any]:
    """The scaling factors, and the area-mean trend that they attribute to each forcing."""
    record = record[np.isin(years, fingerprints.years)]
    factors = fingerprints.scaling_factors(record)
    first, last = fingerprints.years[[0, -1]]
    trends = np.full(len(FORCINGS), np.nan)
    if first <= period[0] and period[1] <= last:
        trends = fingerprints.responses @ area @ scores.trend_weights(fingerprints.years, period)
    ends = np.sort([factors.lower * trends, factors.upper * trends], 0)
    return {
        **{f"scaling_factor{edge}": values for edge, values in zip(_EDGES, factors[:3], strict=True)},
        **{
            f"attributed_trend{edge}": v
            for edge, v in zip(_EDGES, (factors.best * trends, *ends), strict=True)
        },
        "residual_p_value": factors.residual_p_value,
        "attribution_period": span_text((first, last)),
        "attributed": _attributed_change(fingerprints, factors, record @ area, area),
    }


def _attributed_change(
    fingerprints: Fingerprints, factors: ScalingFactors, observed: np.ndarray, area: np.ndarray
) -> Attributed:
    """The scaled responses' area means, from 1850–1900 or else from the first years.

    Their intervals add the internal variability that is left in the responses to that of the factors.
    """
    years, period = fingerprints.years, last_decade(fingerprints.years)
    base = int(years[0]), int(years[0]) + min(_BASE_YEARS, len(years) // 2) - 1
    if years[0] <= PREINDUSTRIAL[0] and PREINDUSTRIAL[1] < period[0]:
        base = PREINDUSTRIAL
    in_base, in_period = (
        ((first <= years) & (years <= last)) / (last - first + 1) for first, last in (base, period)
    )
    changes = np.vstack([np.eye(len(years)), in_period]) - in_base
    responses = fingerprints.responses @ area @ changes.T
    variances = np.outer(
        fingerprints.sampling.diagonal(), np.square(fingerprints.mean_noise @ changes.T).mean(0)
    )
    best, sampling = (
        factors.best[:, None] * responses,
        scores.NORMAL_90 * factors.best[:, None] * np.sqrt(variances),
    )
    with np.errstate(invalid="ignore"):
        lower, upper = np.sort([factors.lower[:, None] * responses, factors.upper[:, None] * responses], 0)
    bounds = np.array(
        [best, best - np.hypot(best - lower, sampling), best + np.hypot(upper - best, sampling)]
    )
    return Attributed(years, base, period, observed - observed @ in_base, bounds[..., :-1], bounds[..., -1])


def labelled(
    layout: FeatureLayout, records: YearlyMaps, found: list[dict[str, Any]], zeros: list[VariableFacts]
) -> xr.Dataset:
    """The arrays of `estimates` for all `records`, whose values are measured from `zeros`."""
    field, known = layout.fields[0], VARIABLES.get(layout.fields[0].variable)
    units = {"units": field.units} if field.units else {}
    level = units | (zeros[0].attributes() if len(set(zeros)) == 1 else {})
    slope = {"units": f"{field.units or 1}/decade"}
    title = known.long_name if known else field.variable
    variables: dict[str, Any] = {}

    def add(name: str, key: str, text: str) -> None:
        values, annual = np.stack([each[key] for each in found]), "annual" in key
        if annual and known and "forced" in key:
            absolute = np.array([zero == VariableFacts() for zero in zeros])
            bounds = (
                -np.inf if known.lower is None else known.lower,
                np.inf if known.upper is None else known.upper,
            )
            values[absolute] = values[absolute].clip(*bounds)
        dims, about = ("simulation", "time")[: 1 + annual], {"long_name": text} | (level if annual else slope)
        mean = key.startswith("mean")
        variables[name] = (dims, values, about) if mean else layout.cells.unstack(values, dims, about)

    for prefix, where in (("", ""), ("mean_", " in the area mean")):
        add(f"{prefix}{field.variable}", f"{prefix}annual.raw", f"{title}{where}")
        add(f"{prefix}raw_trend", f"{prefix}trend.raw", f"Trend of the record{where}")
        for edge, text in EDGES.items():
            name = f"{prefix}forced_{field.variable}{edge}"
            add(name, f"{prefix}annual.forced{edge}", f"{title}: forced response{where}{text}")
            add(f"{prefix}forced_trend{edge}", f"{prefix}trend.forced{edge}", f"Forced trend{where}{text}")
    results = xr.Dataset(variables, records.coords | dict(layout.cells.grid.coords))
    for prefix in ("", "mean_"):
        rest = results[f"{prefix}raw_trend"] - results[f"{prefix}forced_trend"]
        results[f"{prefix}internal_trend"] = rest.assign_attrs(
            long_name="Trend less the forced trend", **slope
        )
    results["measured_as"] = "simulation", list(map(str, zeros))
    if not any("attributed" in each for each in found):
        return results
    changes = attributed_dataset(
        [each.get("attributed") for each in found], FORCINGS, records.years, field.units
    )
    return results.assign(_scaling_factors(found, slope)).assign(changes.data_vars)


def _scaling_factors(found: list[dict[str, Any]], slope: dict[str, str]) -> dict[str, Any]:
    absent, texts = (
        np.full(len(FORCINGS), np.nan),
        {
            "scaling_factor": ("Factor by which the runs' response best fits the record", {"units": "1"}),
            "attributed_trend": ("Area-mean trend attributed to the forcing", slope),
        },
    )
    variables: dict[str, Any] = {
        f"{name}{edge}": (
            ("simulation", "forcing"),
            [each.get(f"{name}{edge}", absent) for each in found],
            {"long_name": text + more} | units,
        )
        for name, (text, units) in texts.items()
        for edge, more in EDGES.items()
    }
    return variables | {
        "forcing": ("forcing", list(FORCINGS)),
        "residual_p_value": (
            "simulation",
            [each.get("residual_p_value", np.nan) for each in found],
            {"long_name": "Chance that internal variability leaves so large a residual"},
        ),
        "attribution_period": ("simulation", [each.get("attribution_period", "") for each in found]),
    }
