"""Condition the climate models of an emulator on an observed record of global mean temperature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri, stdtrit

from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.data.facts import Facts
from climsignal.data.families import model_family
from climsignal.data.forcing import TableLike, scenario_key
from climsignal.data.reading import RunsLike
from climsignal.data.temperature_record import LEAST_YEARS, TemperatureRecord, read_records
from climsignal.emulator.drivers.predictors import GREENHOUSE, NATURAL, SQUARED, TROPOSPHERIC
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.marginals.climate import ForcedClimate
from climsignal.emulator.model import ClimateModel
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.threads import one_thread
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells, unit_vectors
from climsignal.stats.conditioning import EnsemblePrior, Observations, Posterior, TwoAR1

SIGNALS = {"greenhouse": (GREENHOUSE, SQUARED), "aerosol": (TROPOSPHERIC,), "natural": (NATURAL,)}
"""The predictors of each signal. One more signal follows these, for all other predictors."""
_LEAST_FAMILIES, _LAST_YEAR = 5, 2100
# Internal variability of the global mean, in K and years: its median in CMIP6's large ensembles, and the
# spread of its logarithm. The slow part also stands for what the forcing table leaves out.
_USUAL_VARIABILITY, _VARIABILITY_LOG_SD = TwoAR1(0.1, 1.0, 0.08, 20.0), TwoAR1(0.3, 0.4, 0.4, 0.3)
_MIDDLE_SCENARIOS = ("ssp245", "rcp45")
_CONSTRAINED = "The warming is constrained by the record"


@dataclass(frozen=True)
class ModelWarming:
    """Each climate model's annual temperature under each signal, from 1850 to 2100 or the table's end."""

    models: Sequence[ClimateModel]
    weights: np.ndarray
    scenario: str
    years: np.ndarray
    features: Sequence[np.ndarray]
    """For each model, (year, step, predictor, timescale)."""

    @classmethod
    def of(
        cls,
        models: Sequence[ClimateModel],
        weights: Mapping[str, float],
        forcing: TableLike | None,
        scenario: str | None,
    ) -> Self:
        _check_models(models)
        table = ForcingTable.read(forcing, scenario)
        scenario = scenario or _scenario(table)
        with collect_notices():  # So that each is given once, and not for every climate model.
            schedules = [model.driver.schedule(table, scenario, PREINDUSTRIAL[0]) for model in models]
        years = range(PREINDUSTRIAL[0], min(_LAST_YEAR, *(schedule.last_year for schedule in schedules)) + 1)
        if years[-1] < PREINDUSTRIAL[1]:
            raise InputError(
                f"The forcing table ends in {years[-1]}. Give one that reaches the record's end."
            )
        features = [
            model.driver.features(schedule, years).mean(0)
            for model, schedule in zip(models, schedules, strict=True)
        ]
        return cls(
            models, np.array([weights[model.name] for model in models]), scenario, np.array(years), features
        )

    @property
    def families(self) -> np.ndarray:
        return np.array([model_family(model.name) for model in self.models])

    def global_means(self) -> np.ndarray:
        """(model, signal, year), in K above 1850–1900."""
        means = np.array([amplitudes @ (patterns @ area) for amplitudes, patterns, area in self._responses()])
        return means - means[..., self.years <= PREINDUSTRIAL[1]].mean(-1, keepdims=True)

    def covered(self, record: TemperatureRecord) -> TemperatureRecord:
        if record.years[-1] > self.years[-1]:
            notify(f"Left out the years of {record.name} after {self.years[-1]}, where the forcing ends.")
        return record.within(self.years[0], self.years[-1])

    def as_observed(self, record: TemperatureRecord) -> np.ndarray:
        """(model, signal, year of the record): the means over the places that it observed in each year."""
        rows = np.searchsorted(self.years, record.years)
        if len(record.cells) == 1:
            return self.global_means()[..., rows]
        cells = self.models[0].layout.cells
        # Each of the models' cells counts by its area, times the share observed of the places nearest to it.
        nearest, weights = _nearest(cells, record.cells), np.zeros((len(cells), len(rows)))
        np.add.at(weights, nearest, record.weights.T)
        whole = np.bincount(nearest, np.nan_to_num(record.cells.area), len(cells))
        weights *= (np.nan_to_num(cells.area) / np.where(whole > 0, whole, 1))[:, None]
        weights /= weights.sum(0)
        means = []
        for amplitudes, patterns, _ in self._responses():
            anomalies = amplitudes[:, rows] - amplitudes[:, rows[-LEAST_YEARS:]].mean(1, keepdims=True)
            means.append(np.einsum("syp,py->sy", anomalies, patterns @ weights))
        return np.array(means)

    def posterior(self, record: TemperatureRecord, signals: np.ndarray, scaling: np.ndarray) -> Posterior:
        """`signals` are those of `as_observed`, or sums of them."""
        observed = Observations(record.years, record.values, record.error)
        prior = EnsemblePrior(signals, self.weights, scaling)
        return Posterior.fit(prior, observed, _USUAL_VARIABILITY, _VARIABILITY_LOG_SD)

    def inflation(self, posterior: Posterior, targets: np.ndarray) -> np.ndarray:
        """By leaving out each family. Families are few, so 90 % intervals are Student's, not the normal's."""
        student = stdtrit(len(set(self.families)) - 1, 0.95) / ndtri(0.95)
        return student * posterior.inflation(targets, self.families)

    def _responses(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each model's (signal, year, pattern) amplitudes, (pattern, cell) patterns and (cell,) areas."""
        responses = []
        for model, features in zip(self.models, self.features, strict=True):
            masks = np.array([np.isin(model.driver.predictors, names) for names in SIGNALS.values()])
            masks = np.vstack([masks, ~masks.any(0)]).repeat(features.shape[-1], 1)
            loadings, patterns, area = _temperature_response(model)
            each = [
                features.reshape(len(features), -1) @ (loadings * mask[:, None]).reshape(-1, len(patterns))
                for mask in masks
            ]
            responses.append((np.array(each) / len(loadings), patterns, area))
        return responses


@one_thread()
def constrain(warming: ModelWarming, observed: RunsLike, variable: str | None) -> list[ClimateModel]:
    """The models, each with its global mean response replaced by one member of the posterior ensemble."""
    record, *others = read_records(observed, variable)
    if others:
        raise InputError(f"There are {len(others) + 1} records, such as {record.name}. Give one of them.")
    models, record = warming.models, warming.covered(record)
    if len({model.driver.predictors for model in models}) > 1:
        raise InputError("The climate models have different inputs. Fit them with the same --inputs.")
    signals = warming.as_observed(record).sum(1, keepdims=True)
    posterior = warming.posterior(record, signals, np.zeros(1))
    projections = warming.global_means()[..., -20:].mean(-1).sum(1, keepdims=True)
    transform = posterior.transform(float(warming.inflation(posterior, projections)))
    coefficients = np.array(
        [loadings @ (patterns @ area) for loadings, patterns, area in map(_temperature_response, models)]
    )
    changes = np.tensordot(transform - np.eye(len(models)), coefficients.mean(1), 1)
    said = Facts(warnings=(f"{_CONSTRAINED} {record.name}, {record.years[0]}–{record.years[-1]}.",))
    return [
        replace(
            model,
            response=_with_warming(model, change, features, warming.years <= PREINDUSTRIAL[1]),
            facts=Facts.joined([model.facts, Facts(record.facts.synthetic), said]),
        )
        for model, change, features in zip(models, changes, warming.features, strict=True)
    ]


def _with_warming(
    model: ClimateModel, coefficients: np.ndarray, features: np.ndarray, base: np.ndarray
) -> ForcedClimate:
    """Adds warming of (feature,) `coefficients`, which is zero in the `base` years.

    It has the pattern of the model's response to greenhouse gases, in every variable.
    """
    climate = _climate(model)
    forced, layout = climate.forced.to(torch.device("cpu")), model.layout
    greenhouse = features * np.isin(model.driver.predictors, SIGNALS["greenhouse"])[:, None]
    first, last = forced.change(forced.amplitudes(forced.standardise(greenhouse[[0, -1]]))).mean(1).numpy()
    temperature = layout.variables.index("tas")
    pattern = torch.from_numpy((last - first) / ((last - first)[temperature] @ layout.weights[temperature]))
    loading = torch.from_numpy(coefficients).float() / forced.gains
    level = (forced.standardise(features[base]) @ loading).mean(0)
    loadings = loading[:, None, None].expand(*forced.loadings.shape[:-1], 1)
    forced = replace(
        forced,
        loadings=torch.cat([forced.loadings, loadings], -1),
        patterns=torch.cat([forced.patterns, pattern[:, None]], 1),
        climate=forced.climate - level[:, None, None] * pattern * forced.varies,
    )
    return ForcedClimate(layout, forced, climate.response_error, climate.marginals, climate.device)


def _temperature_response(model: ClimateModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(step, feature, pattern) loadings on the driver's features, (pattern, cell) patterns, and areas."""
    forced, index = _climate(model).forced.to(torch.device("cpu")), model.layout.variables.index("tas")
    loadings = forced.loadings[:, :, index] * forced.gains[:, None]
    patterns = forced.patterns[index] * forced.varies[:, index].amax(0)
    return loadings.double().numpy(), patterns.double().numpy(), model.layout.weights[index]


def _climate(model: ClimateModel) -> ForcedClimate:
    if not isinstance(model.response, ForcedClimate) or GREENHOUSE not in model.driver.predictors:
        raise InputError(
            "Only a default or linear emulator that is driven by forcing can be held against a record. "
            "Fit one with --forcing, or use builtin:cmip6."
        )
    return model.response


def _check_models(models: Sequence[ClimateModel]) -> None:
    families = {model_family(model.name) for model in models}
    if len(families) < _LEAST_FAMILIES:
        raise InputError(
            f"It takes {_LEAST_FAMILIES} families of climate models to tell how responses differ, and this "
            f"emulator has {len(families)}. Fit it on more, or use builtin:cmip6."
        )
    for model in models:
        layout = _climate(model).layout
        area = (
            layout.cells.area[layout.valid[layout.variables.index("tas")]]
            if "tas" in layout.variables
            else []
        )
        if layout.season or np.nansum(area) < 0.9 * 4 * np.pi * EARTH_RADIUS_M**2:
            raise InputError(
                f"The emulator of {model.name} lacks tas over the whole globe and the whole year, so it "
                "gives no global mean temperature. Fit it on that, or use builtin:cmip6."
            )
        if any(warning.startswith(_CONSTRAINED) for warning in model.facts.warnings):
            raise InputError(
                "This emulator is already constrained, so observations would count twice. "
                "Use the one that it was made from."
            )


def _scenario(table: ForcingTable) -> str:
    """That which continues the historical forcing up to today."""
    held = table.frame["scenario"].unique().tolist() if table.given else _MIDDLE_SCENARIOS[:1]
    futures = [name for name in held if scenario_key(name) != "historical"] or held
    middle = [name for key in _MIDDLE_SCENARIOS for name in futures if scenario_key(name) == key]
    if len(futures) > 1 and not middle:
        raise InputError(
            f"The forcing table holds {', '.join(futures)}. Name the one that happened with --scenario."
        )
    return (middle or futures)[0]


def _nearest(cells: Cells, places: Cells) -> np.ndarray:
    """For each of `places`, the number of the nearest of `cells`; by latitude alone, if either is zonal."""
    from scipy.spatial import KDTree

    has_longitude = all(np.ptp(np.nan_to_num(each.lon)) for each in (cells, places))
    points, queries = (np.nan_to_num(unit_vectors(c.lat, c.lon * has_longitude)) for c in (cells, places))
    return KDTree(points).query(queries)[1]
