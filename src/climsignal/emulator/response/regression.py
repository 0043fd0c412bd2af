"""Fit the forced response: first the warming, then each variable's maps and its area mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from climsignal.data.facts import VariableFacts
from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.data.variables import VARIABLES
from climsignal.emulator.drivers.depth import CLEAN_STRATOSPHERE, DEPTH_COLUMNS
from climsignal.emulator.drivers.predictors import DEPTH_PREDICTORS
from climsignal.emulator.response.area_mean import AnnualSeries, fit_area_mean
from climsignal.emulator.response.cmip6 import cmip6_responses, covers_globe
from climsignal.emulator.response.patterns import Harmonic, LocalRegression, Moments, Pattern, unbiasing
from climsignal.emulator.response.prior import Prior, WarmingPrior
from climsignal.emulator.response.zonal import at_latitudes, rain_departures, temperature_departures
from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet, Sample
from climsignal.stats.bayesian import Gaussian, covariance_root

_MOST_SEASONAL_PATTERNS, _MOST_ANNUAL_PATTERNS = 48, 16
# An annual pattern is dropped if it would change a cell by less than this share of its noise.
_NEGLIGIBLE = 0.004
_FLAT_PATTERN_YEARS = 1.0


class VariableFit(NamedTuple):
    patterns: list[Pattern]
    climate: np.ndarray
    """(step, cell)."""
    harmonics: list[Harmonic]
    area_mean: Gaussian
    scale: float
    """The size of the area mean's response to 1 K."""
    scaling: np.ndarray
    """(cell,): the change for each K of warming."""
    profile: np.ndarray
    """(cell,): how a change in the area mean is shared out."""
    residuals: np.ndarray
    """(decade, cell) of the annual mean, without their area mean."""


@dataclass(frozen=True, eq=False)
class Regression:
    """What `ForcedResponse` and `ResponseError` are both made from."""

    data: RunSet
    sample: Sample

    @cached_property
    def prior(self) -> Prior:
        driver = self.data.driver
        return (WarmingPrior if driver.base else Prior)(driver.predictors, driver.timescales)

    @cached_property
    def gains(self) -> np.ndarray:
        return self.prior.wm2.repeat(len(self.prior.timescales))

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.data, self.gains)

    @cached_property
    def temperature_index(self) -> int | None:
        """The variable whose area mean is a warming, if there is one."""
        layout = self.data.layout
        for index in sorted(
            range(len(layout.variables)), key=lambda index: index != layout.temperature_index
        ):
            name = layout.variables[index]
            removed = VariableFacts.from_attributes(layout.attributes[name]).global_mean_removed
            if _is_temperature(name) and not removed:
                return index
        return None

    @cached_property
    def _cmip6(self) -> tuple[Gaussian, np.ndarray]:
        layout = self.data.layout
        return cmip6_responses().prior(
            self.data.climate_model, layout.cells, layout.weights[self.temperature_index or 0]
        )

    @cached_property
    def is_global(self) -> bool:
        layout = self.data.layout
        return self.temperature_index is None or (
            layout.variables[self.temperature_index] == "tas"
            and covers_globe(layout.cells, layout.weights[self.temperature_index])
        )

    @cached_property
    def warming(self) -> Gaussian:
        """Of the coefficients on the centred features, and a constant."""
        prior = self.prior.temperature(self._cmip6[0], self.is_global)
        if self.temperature_index is None:
            return Gaussian(np.append(prior.mean, 0), block_diag(prior.covariance, 0))
        further = [self._series(run, 0) for run in self.data.global_runs]
        series = [*self.series(self.temperature_index), *further]
        found = fit_area_mean(series, prior)
        if (wider := self.prior.widened(prior.mean, found.mean[:-1])) is not self.prior:
            found = fit_area_mean(series, wider.temperature(self._cmip6[0], self.is_global))
        return found

    def series(self, variable: int) -> list[AnnualSeries]:
        return [self._series(run, variable) for run in self.data.runs]

    def _series(self, run: Run, variable: int) -> AnnualSeries:
        annual, is_depth = run.features.mean(1), np.isin(self.prior.predictors, DEPTH_PREDICTORS)
        return AnnualSeries(
            run.scenario,
            np.array(run.years),
            annual.reshape(len(annual), -1) - self.moments.centres.mean(0),
            run.yearly_means[..., variable].mean(1, dtype=float),
            (annual[:, ~is_depth] @ self.prior.kernel).sum(1),
            bool(np.abs(annual[:, is_depth]).max(initial=0) > CLEAN_STRATOSPHERE),
        )

    @cached_property
    def variables(self) -> list[VariableFit]:
        return [self._variable(index) for index in range(len(self.data.layout.variables))]

    def _expected(self, index: int) -> tuple[np.ndarray, list[Pattern]]:
        """The departures from pattern scaling that other climate models show.

        They are the annual mean's (feature, cell) coefficients, and patterns of the annual cycle.
        """
        layout, moments = self.data.layout, self.moments
        name, annual = layout.variables[index], np.zeros((len(self.gains), len(layout.cells)))
        seasonal: list[Pattern] = []
        if index == self.temperature_index:
            annual += self.prior.from_agents @ self._cmip6[1]
        if self.prior.from_depths.any() and _is_temperature(name):
            maps = self._aerosol_maps(index)
            annual += self._cooling.T @ maps[0] / np.sqrt(len(moments.centres))
            seasonal = [
                Pattern(np.inf, term, self._cooling[shape], maps[term, shape])
                for term in range(1, len(maps))
                for shape in range(len(AEROSOL_COLUMNS))
            ]
        elif self.prior.from_depths.any() and name == "pr" and np.isfinite(layout.bounds[0, index]):
            rain = at_latitudes(rain_departures(self.data.climate_model), layout.cells.lat)
            annual += self.prior.from_depths @ rain * moments.climate[:, index].mean(0)
        return annual * moments.varies[:, index].any(0), seasonal

    @cached_property
    def _cooling(self) -> np.ndarray:
        """(shape, feature): the warming's coefficients on even depth, put on the features of each shape."""
        by_shape = self.prior.from_depths.T.reshape(len(DEPTH_COLUMNS), -1, len(self.gains))
        return by_shape[0] @ self.warming.mean[:-1] @ by_shape

    def _aerosol_maps(self, index: int) -> np.ndarray:
        """(term, shape, cell): shares of each cell's pattern, in the annual mean and the first harmonic.

        What amplifies the warming, such as sea ice in winter, amplifies a departure from it too.
        """
        moments, area = self.moments, self.data.layout.weights[index]
        shares = at_latitudes(temperature_departures(self.data.climate_model), self.data.layout.cells.lat)
        blends = self.warming.mean[:-1, None] + self._cooling.T @ shares
        seen = (moments.directions.T @ blends * moments.products[:3, :, index]).sum(1)
        # Where the runs hardly warm or cool, the pattern is taken to be flat.
        seen[0] += _FLAT_PATTERN_YEARS * np.sqrt(len(moments.centres))
        patterns = seen / ((blends * (moments.gram @ blends)).sum(0) + _FLAT_PATTERN_YEARS)
        shares = shares - (shares * patterns[0] @ area / (patterns[0] @ area))[:, None]
        return patterns[:, None] * shares * moments.varies[:, index].any(0)

    def _local_fit(self, index: int) -> tuple[np.ndarray, list[Pattern], list[Harmonic]]:
        """The annual mean's (feature, cell) coefficients, the seasonal patterns, and each harmonic's fit."""
        moments, (annual, seasonal) = self.moments, self._expected(index)
        area, per_step = self.data.layout.weights[index].astype(float), np.sqrt(len(moments.centres))
        expected = np.zeros((1 + max((one.term for one in seasonal), default=0), *annual.shape))
        expected[0] = per_step * annual
        for one in seasonal:
            expected[one.term] += np.outer(one.blend, one.map)
        is_temperature = _is_temperature(self.data.layout.variables[index])
        # Shrinking would drop how a model's cooling differs from its warming, which is small beside both.
        shrinks = not (is_temperature and self.prior.from_depths.any())
        prior = self.warming.mean[:-1], *self.prior.departures(is_temperature)
        fits = LocalRegression(moments, self.sample, index, area, *prior, expected, shrinks).fit()
        annual = sum((np.outer(one.blend, one.map) / per_step for one in fits[0].patterns), annual)
        seasonal += [one for fit in fits[1:] for one in fit.patterns]
        return annual, sorted(seasonal, key=lambda one: -one.power), fits

    def _variable(self, index: int) -> VariableFit:
        moments, warming = self.moments, self.warming.mean[:-1]
        area, per_step = self.data.layout.weights[index].astype(float), np.sqrt(len(moments.centres))
        annual, seasonal, fits = self._local_fit(index)
        seen = warming @ moments.gram
        scaling = seen @ annual / (seen @ warming + 1e-6)
        residuals = moments.decade_fields[:, index] - moments.decade_features @ annual
        residuals *= unbiasing(moments.decade_features, fits[0].root)
        noise = np.sqrt(np.mean(residuals**2, 0))
        profile = noise / (noise @ area + 1e-30)
        blends, maps = self._leading(annual, noise, area)
        area_mean, scale = self.warming, 1.0
        if index != self.temperature_index:
            series = self.series(index)
            jitter = np.sqrt(np.mean(np.concatenate([np.diff(one.values) for one in series]) ** 2) / 2)
            scale = max(abs(scaling @ area), 2 * jitter, 1e-30)
            area_mean = fit_area_mean(series, self.prior.other_area_mean(warming), scale)
        blends = np.column_stack([blends, area_mean.mean[:-1] - blends @ maps @ area])
        patterns = [
            Pattern(0, 0, per_step * blend, one)
            for blend, one in zip(blends.T, [*maps, profile], strict=True)
        ]
        climate = moments.climate[:, index]
        climate = climate + (area_mean.mean[-1] - climate.mean(0) @ area) * profile * moments.varies[:, index]
        return VariableFit(
            patterns + seasonal[:_MOST_SEASONAL_PATTERNS],
            climate,
            fits,
            area_mean,
            scale,
            scaling,
            profile,
            residuals - np.outer(residuals @ area, profile),
        )

    def _leading(
        self, annual: np.ndarray, noise: np.ndarray, area: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(feature, pattern) and (pattern, cell) factors of the annual coefficients that matter."""
        # Directions that the runs did not explore count too, since the prior speaks for them.
        size = covariance_root(self.moments.gram / self.data.year_count + np.diag(0.05 / self.gains**2))
        weighted = size.T @ annual * np.sqrt(area / (noise**2 + 0.05 * noise**2 @ area + 1e-30))
        powers, directions = np.linalg.eigh(weighted @ weighted.T)
        directions = directions[:, powers > _NEGLIGIBLE**2][:, -_MOST_ANNUAL_PATTERNS:]
        return np.linalg.solve(size.T, directions), directions.T @ size.T @ annual


def _is_temperature(name: str) -> bool:
    return name in VARIABLES and VARIABLES[name].quantity == "temperature"
