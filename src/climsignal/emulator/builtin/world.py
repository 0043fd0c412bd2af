"""Fit `builtin:world`. It rests on the CMIP6 prior, the zonal prior and `builtin:sai`, so it comes last."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy import stats
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from climsignal.data.assessed import ASSESSED_WARMING, PREINDUSTRIAL
from climsignal.data.countries import country_shares
from climsignal.data.families import family_weights, model_family
from climsignal.data.reading import open_ensemble
from climsignal.emulator import statistical
from climsignal.emulator.builtin.coefficients import MEAN_MAPS
from climsignal.emulator.builtin.emulators import injection_table
from climsignal.emulator.builtin.world_patterns import fit_observed, fit_patterns, population_weights
from climsignal.emulator.drivers.coverage import Coverage
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS, DEPTH_COLUMNS
from climsignal.emulator.drivers.driver import TIMESCALES, Driver
from climsignal.emulator.drivers.history import History
from climsignal.emulator.drivers.injection import (
    INJECTION_COLUMNS,
    SITE_COLUMNS,
    SITES,
    source_rates,
    three_model_stage,
)
from climsignal.emulator.drivers.predictors import AGENTS, DEPTH_PREDICTORS, GMT, TROPOSPHERIC, Predictors
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.drivers.standard import COLUMNS
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.drivers.warming import WarmingBase
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.climate import ForcedClimate
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.record import TrainingRecord
from climsignal.emulator.response.assessed import (
    VARIABLES,
    WARMING_DIRECTIONS,
    AssessedResponse,
    GlobalResponse,
    ZonalDepartures,
)
from climsignal.emulator.response.cmip6 import cmip6_responses
from climsignal.emulator.response.zonal import at_latitudes, zonal_fits
from climsignal.emulator.settings import DefaultSettings, WorldSettings
from climsignal.emulator.store import BUILTIN_FOLDER, write_models
from climsignal.emulator.training_data import RunSet, complete_settings, training_set
from climsignal.emulator.variability.copula import Copula
from climsignal.emulator.world import RelativeMarginals, WorldClimate
from climsignal.emulator.years import MONTHS
from climsignal.stats.eof import covariance_factor
from climsignal.stats.ridge import ridge_regression

FITTED_SSPS, TESTED_SSPS = ("ssp126", "ssp245", "ssp585"), ("ssp119", "ssp370")
YEARS, OBSERVED_YEARS, RECENT = range(1850, 2101), (1991, 2020), (1995, 2014)
CALIBRATION_YEARS, _TRUST_IN_RECORDS = (1950, 1984), 0.7
_PERIODS = ((2021, 2040), (2041, 2060), (2061, 2080), (2081, 2100))
# In K: how closely the mean is held to each assessed value, and the error of observed warming to 1995–2014.
_MISFIT, _RECENT_ERROR = 0.02, 0.1
_SEASONS_OF_INNOVATIONS, _MOST_VARIATION = 4, 3.0
# Of the cooling's pattern with the warming's. The remainder is then 1.14 times the spread among models, where
# ARISE in UKESM1 and G1 in NorESM1 give 0.7 to 1.3.
_CORRELATION = 0.35
# The error of tropospheric aerosol's pattern, over that of the warming's. With it, 90 % intervals hold in
# SSP1-2.6 too, for left-out models of the IPCC Atlas.
_TROPOSPHERIC_SPREAD = 2.5
# Three models say little about a spread, so the part that is not the climate's sensitivity is at least this.
_LEAST_EFFICACY_SPREAD = 0.15
_EXPERIMENTS, _EXPERIMENT_YEARS = 60, range(2030, 2100)
_KNOWN_WARMING = (-0.5, 5.5)
_CPU = torch.device("cpu")


def write_world(data: Path) -> None:
    runs, table = open_ensemble(data / "world/cesm2"), ForcingTable(injection_table(data))
    settings = complete_settings(DefaultSettings(inputs=COLUMNS[:1], variables=VARIABLES), runs, table)
    cesm2 = training_set(runs, table, settings, None)
    (climate, _), _ = statistical.fit(cesm2, settings, _CPU, None)
    assert isinstance(climate, ForcedClimate)
    variability = Copula(statistical.fit_variability(cesm2, climate, None, _SEASONS_OF_INNOVATIONS), _CPU)
    rain = fit_observed(data, cesm2.layout.cells).monthly()[:, 1].numpy()
    model = fit_world(data, cesm2.layout, _fit_marginals(cesm2, climate, rain), variability)
    marginals = _fit_marginals(cesm2, climate, rain, _toward_observed_rain(data, model))
    model = fit_world(data, cesm2.layout, marginals, variability)
    write_models(BUILTIN_FOLDER / "world", model.settings, [model])


def fit_world(
    data: Path,
    layout: Layout,
    marginals: RelativeMarginals,
    variability: Copula,
    without: str = "",
    sai: Emulator | None = None,
) -> ClimateModel:
    """The family of the climate model `without` is left out of the maps and of the mean zonal departures."""
    observed, injections = fit_observed(data, layout.cells), _injections(data)
    patterns = fit_patterns(data, layout.cells, observed.monthly()[:, 1].numpy(), without)
    patterns = replace(patterns, correlation=_CORRELATION)
    forced, warmed = (_driver(inputs, injections) for inputs in (COLUMNS, (GMT,)))
    schedules = {
        name: forced.schedule(ForcingTable(None), name, YEARS[0]) for name in FITTED_SSPS + TESTED_SSPS
    }
    agents = {
        name: _of(forced, AGENTS, forced.features(schedule, YEARS)[0].mean(1))
        for name, schedule in schedules.items()
    }
    mean, root, skew = _fit_warming(data, agents)
    centre, past = (_mean_of(agents["ssp245"], years) for years in (OBSERVED_YEARS, PREINDUSTRIAL))
    late = _mean_of(agents["ssp245"], _PERIODS[-1]) - _mean_of(agents["ssp245"], RECENT)
    coolings, by_latitude = _emulate_sai(
        sai or Emulator.load("builtin:sai", "cpu"), forced, schedules["ssp245"]
    )
    usual = _of(forced, _depth_predictors(forced), _injected(forced, injections).mean(0))
    cooling = _efficacies(coolings, usual, sensitivity_spread=late @ root[0] / (late @ mean))
    zonal_pattern = at_latitudes(np.eye(len(BANDS)), layout.cells.lat) @ (
        patterns.mean[:, 0].mean(0).numpy() * layout.weights[0]
    )
    zonal = _fit_zonal(data, by_latitude, zonal_pattern, without)

    def model(driver: Driver, response: GlobalResponse) -> ClimateModel:
        climate = WorldClimate(layout, observed, AssessedResponse(response, patterns, zonal), marginals, _CPU)
        inputs = driver.columns[: -len(INJECTION_COLUMNS)]
        settings = WorldSettings(
            inputs=inputs, variables=VARIABLES, driver="gmt" if driver.base else "forcing"
        )
        years = np.tile(YEARS, len(schedules))
        record = TrainingRecord(
            "world", np.full(len(years), ""), np.repeat(list(schedules), len(YEARS)), years
        )
        summary = {"skill": {}, "held_out": "the scenarios, families and injections of its validation page"}
        coverage = _coverage(driver, list(schedules.values()), injections)
        return ClimateModel(settings, layout, driver, climate, variability, coverage, record, summary)

    # A table's own warming takes the place of the assessed one, for the coolest world as for the warmest.
    level = np.eye(len(warmed.timescales))[0]
    nowhere, recent = np.zeros((len(level), len(layout.cells))), (centre - past) @ mean
    by_warming = model(
        warmed,
        _global_response(warmed, [GMT], recent * level, level, 0 * level[None], cooling, skew, nowhere),
    )
    departures = cmip6_responses().prior(without, layout.cells, layout.weights[0])[1]
    response = _global_response(forced, AGENTS, centre, mean, root, cooling, skew, departures)
    return replace(model(forced, response), by_warming=by_warming)


def _injections(data: Path) -> list[Schedule]:
    """Those of the real runs."""
    table, columns = ForcingTable(injection_table(data)), (*DEPTH_COLUMNS, *INJECTION_COLUMNS)
    names = [name for name in table.frame["scenario"].unique() if table.aerosol_columns_in_use([name])]
    return [table.schedule(name, columns, table.members(name)[0]) for name in names]


def _driver(inputs: tuple[str, ...], injections: list[Schedule]) -> Driver:
    rates = np.concatenate([source_rates(one.inputs[0], one.columns) for one in injections])
    columns, stage = (*inputs, *DEPTH_COLUMNS), three_model_stage().within(rates)
    mixing = Predictors.fit(columns, np.zeros((1, len(columns))), assumes_stage=False)
    columns += INJECTION_COLUMNS
    if inputs != (GMT,):
        return Driver(columns, MONTHS, mixing, None, np.array(TIMESCALES), stage=stage)
    timescales, base = np.array([0.01, *TIMESCALES]), WarmingBase(PREINDUSTRIAL, None)
    return Driver(columns, MONTHS, mixing, History.none(), timescales, stage=stage, base=base)


def _of(driver: Driver, predictors: Sequence[str], features: np.ndarray) -> np.ndarray:
    """(..., feature) of these predictors, from (..., predictor, timescale)."""
    chosen = features[..., [driver.predictors.index(name) for name in predictors], :]
    return chosen.reshape(*features.shape[:-2], -1)


def _mean_of(annual: np.ndarray, period: tuple[int, int]) -> np.ndarray:
    return annual[period[0] - YEARS[0] : period[1] + 1 - YEARS[0]].mean(0)


def _fit_warming(data: Path, features: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, float]:
    """The CMIP6 models' coefficients, moved as little as meets AR6's medians, and narrowed to its range.

    `features` is each SSP's (year, feature). Returns the mean, the (direction, feature) root and the skew.
    """
    cmip6, assessed = cmip6_responses(), pd.read_csv(data / "warming/ar6_assessed.csv", index_col=[1, 0])
    weights = np.array([*family_weights(cmip6.models.tolist()).values()])
    prior = weights @ cmip6.global_mean
    covariance = np.cov(cmip6.global_mean.T, aweights=weights) + cmip6.unresolved
    usual, cases = features["ssp245"], [(name, period) for name in FITTED_SSPS for period in _PERIODS]
    future = np.array([_mean_of(features[n], period) - _mean_of(usual, RECENT) for n, period in cases])
    low, median, high = assessed.loc[[(name, period[0]) for name, period in cases]].to_numpy().T
    periods = [RECENT, (2015, 2024)]
    past = np.array([_mean_of(usual, period) - _mean_of(usual, PREINDUSTRIAL) for period in periods])

    design, targets = (
        np.vstack([future, past]),
        [*median, *(ASSESSED_WARMING[period][0] for period in periods)],
    )
    gain = (
        covariance
        @ design.T
        @ np.linalg.inv(design @ covariance @ design.T + _MISFIT**2 * np.eye(len(design)))
    )
    middle = prior + gain @ (targets - design @ prior)

    seen = covariance @ past[0]
    covariance = covariance - np.outer(seen, seen) / (past[0] @ seen + _RECENT_ERROR**2)
    late = future[cases.index(("ssp245", _PERIODS[-1]))]
    sensitivity = covariance @ late / np.sqrt(late @ covariance @ late)
    root = np.vstack([sensitivity, covariance_factor(covariance - np.outer(sensitivity, sensitivity), 0.999)])

    def bounds(size: float, skew: float) -> np.ndarray:
        """The 5 and 95 % bounds less the median, with all of the spread as skewed as its first direction."""
        deviates = np.expm1(skew * stats.norm.ppf([[0.05], [0.95]])) / _lognormal_spread(skew)
        return size * deviates * np.linalg.norm(future @ root.T, axis=1)

    size, skew = least_squares(lambda p: (bounds(*p) - [low - median, high - median]).ravel(), [0.8, 0.1]).x
    mean = middle + size * sensitivity * np.expm1(skew**2 / 2) / _lognormal_spread(skew)
    return mean, size * root[:WARMING_DIRECTIONS], float(skew)


def _lognormal_spread(skew: float) -> float:
    return np.exp(skew**2 / 2) * np.sqrt(np.expm1(skew**2))


def _emulate_sai(
    sai: Emulator, driver: Driver, control: Schedule
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each model's (model, feature of depth) global mean, and by name its (shape, band) zonal departures.

    Each has its own aerosol stage. So it is run through made-up injections, and its response is regressed on
    this driver's features. A departure is a share of the model's own pattern of warming.
    """
    random, years = np.random.default_rng(0), _EXPERIMENT_YEARS
    decades = (len(years) // 10, _EXPERIMENTS)
    sites = random.dirichlet(np.cos(np.radians(SITES)) ** 2 / 2 + 0.05, decades)
    rates = (sites * random.uniform(-8, 30, (*decades, 1)).clip(min=0)).repeat(10 * MONTHS, 0)
    # A third inject in one season, and a third in rare pulses, which alone show the fast response.
    months, starts = np.arange(len(rates))[:, None], random.integers(5 * MONTHS, size=_EXPERIMENTS // 3)
    rates[:, 1::3] *= 4 * ((months + starts) % MONTHS < 3)[..., None]
    rates[:, 2::3] *= MONTHS * ((months + starts) % (5 * MONTHS) == 0)[..., None]
    inputs = control.between(years[0], years[-1]).repeat(_EXPERIMENTS, 0)
    inputs[..., -len(SITE_COLUMNS) :] = rates.swapaxes(0, 1)
    features = np.concatenate(driver.advance(driver.spin_up(control, years[0]), inputs)[0])
    design = np.concatenate(_of(driver, _depth_predictors(driver), features))
    depths = _of(driver, DEPTH_COLUMNS, features.mean(1)).reshape(len(features), len(DEPTH_COLUMNS), -1)
    coolings, departures = [], {}
    for name in sai.climate_models:
        model = sai.select(name)
        cooled, unchecked = (
            model.step_expected(model.start(None, "ssp245", years[0], _EXPERIMENTS), given, years=len(years))[
                "tas"
            ]
            for given in (dict(zip(SITE_COLUMNS, rates.T, strict=True)), None)
        )
        change = (cooled - unchecked).reshape(-1, MONTHS, len(BANDS))
        products = design.T @ (change @ BAND_WEIGHTS).reshape(-1, 1)
        coolings.append(ridge_regression(design.T @ design, products, np.full(len(products), 1e-3))[:, 0])
        warming, annual = unchecked[0, -MONTHS:].mean(0) - unchecked[0, :MONTHS].mean(0), change.mean(1)
        excess = annual * (warming @ BAND_WEIGHTS) / warming - (annual @ BAND_WEIGHTS)[:, None]
        as_even = depths @ coolings[-1][: len(TIMESCALES)]
        departures[name] = gaussian_filter1d(np.linalg.lstsq(as_even, excess)[0], 1, mode="nearest")
    return np.array(coolings), departures


def _efficacies(
    coolings: np.ndarray, usual: np.ndarray, sensitivity_spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """`GlobalResponse.coolings` and `efficacy_spread`. Efficacy is the cooling by the `usual` features."""
    sizes = coolings @ usual / (coolings.mean(0) @ usual)
    rest = np.sqrt(max(np.var(np.log(sizes), ddof=1) - sensitivity_spread**2, _LEAST_EFFICACY_SPREAD**2))
    return coolings / sizes[:, None], np.array([sensitivity_spread, rest])


def _depth_predictors(driver: Driver) -> list[str]:
    return [name for name in driver.predictors if name in DEPTH_PREDICTORS]


def _global_response(
    driver: Driver,
    predictors: Sequence[str],
    centre: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    cooling: tuple[np.ndarray, np.ndarray],
    skew: float,
    departures: np.ndarray,
) -> GlobalResponse:
    """`cooling` is from `_efficacies`, on the features of depth. The rest are on those of `predictors`."""
    count = len(driver.predictors) * len(driver.timescales)
    each = np.eye(count).reshape(count, len(driver.predictors), -1)
    warming, slow = _of(driver, predictors, each).T, each[..., -len(TIMESCALES) :]
    aerosol = _of(driver, _depth_predictors(driver), slow).T
    is_tropospheric = each[:, np.equal(driver.predictors, TROPOSPHERIC)].sum((1, 2))
    return GlobalResponse.of(
        centre=centre @ warming,
        mean=mean @ warming,
        root=root @ warming,
        coolings=cooling[0] @ aerosol,
        efficacy_spread=cooling[1],
        is_stratospheric=aerosol.sum(0),
        tropospheric=_TROPOSPHERIC_SPREAD * is_tropospheric * (mean @ warming),
        departures=warming.T @ departures,
        depths=_of(driver, DEPTH_COLUMNS, slow).reshape(count, len(DEPTH_COLUMNS), -1),
        skew=skew,
    )


def _fit_zonal(
    data: Path, temperatures: Mapping[str, np.ndarray], pattern: np.ndarray, without: str
) -> ZonalDepartures:
    """The directions are the models' temperature, their rain, and the drying.

    `pattern` is each band's share of the global warming, with which the global mean is left as it is.
    """
    shares = {model: fit - (fit @ pattern)[:, None] for model, fit in temperatures.items()}
    drying = {model: _drying(data / path, scenarios) for model, path, scenarios in MEAN_MAPS}

    def terms(fits: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        values, count = np.array([*fits.values()]), len(fits)
        kept = [model_family(model) != model_family(without) for model in fits]
        return values[kept].mean(0), (values - values.mean(0)) * np.sqrt((1 + 1 / count) / (count - 1))

    parts = [terms(shares), terms(zonal_fits("pr")), terms(drying)]
    ends = np.cumsum([len(directions) for _, directions in parts])
    temperature, by_feature, loss = (
        np.concatenate(
            [mean[None], np.tensordot(np.eye(ends[-1])[:, end - len(directions) : end], directions, 1)]
        )
        for (mean, directions), end in zip(parts, ends, strict=True)
    )
    return ZonalDepartures.of(
        temperature=temperature,
        rain=by_feature.reshape(len(loss), len(DEPTH_COLUMNS), len(TIMESCALES), -1),
        drying=loss,
    )


def _drying(path: Path, scenarios: tuple[str, str, str]) -> float:
    maps = xr.load_dataset(path).sel(scenario=list(scenarios))
    maps = maps.sel(season="ANN") if "season" in maps.dims else maps
    means = maps.weighted(xr.ufuncs.cos(xr.ufuncs.radians(maps["lat"]))).mean(["lat", "lon"])
    (cooled, warmed, base), temperature = means["pr"].values, means["tas"].values
    cooling, warming = temperature[0] - temperature[1], temperature[1] - temperature[2]
    return ((cooled - warmed) / cooling - (warmed - base) / warming) / base


def _injected(driver: Driver, injections: list[Schedule]) -> np.ndarray:
    """The (year, predictor, timescale) features of all the real injections, with no other forcing."""
    features = []
    for injection in injections:
        inputs = np.pad(injection.inputs, [(0, 0), (0, 0), (len(driver.columns) - len(injection.columns), 0)])
        schedule = replace(injection, columns=driver.columns, inputs=inputs)
        features.append(driver.features(schedule, range(2015, injection.last_year + 1))[0].mean(1))
    return np.concatenate(features)


def _coverage(driver: Driver, scenarios: list[Schedule], injections: list[Schedule]) -> Coverage:
    """The SSPs to 2100, or any path of warming in their range, each with any of the real injections."""
    injected, random = _injected(driver, injections), np.random.default_rng(0)
    depth = np.isin(driver.predictors, DEPTH_PREDICTORS)[:, None]
    if driver.base:
        clean = random.uniform(*_KNOWN_WARMING, (2000, *injected.shape[1:])) * ~depth
    else:
        clean = np.concatenate([driver.features(one, YEARS)[0].mean(1) for one in scenarios])
    mixed = np.where(depth, *(random.choice(one, 20_000) for one in (injected, clean)))
    return Coverage.of_years(np.concatenate([clean, mixed]), driver.predictors, by_agent=True)


def _fit_marginals(
    cesm2: RunSet, climate: ForcedClimate, observed: np.ndarray, factors: np.ndarray | float = 1.0
) -> RelativeMarginals:
    """Rain keeps CESM2's coefficient of variation, moved along its usual relation to the mean."""
    spread, mean = climate.marginals.spread.numpy(), climate.forced.climate[:, 1].numpy().clip(min=1e-3)
    variation, wet = (spread[:, 1] / mean).clip(0.02, _MOST_VARIATION), mean > 0.1
    exponent = np.polyfit(np.log(mean[wet]), np.log(variation[wet]), 1)[0]
    variation *= factors * (observed.clip(min=0.1) / mean.clip(min=0.1)) ** exponent
    # Tabulate the mean and the variation of max(cos θ + z sin θ, 0)³.
    angles, normal = np.linspace(0.003, np.pi / 2, 400), stats.norm.ppf(np.linspace(0, 1, 20_001)[1::2])
    cubes = (np.cos(angles)[:, None] + np.outer(np.sin(angles), normal)).clip(min=0) ** 3
    angle = np.interp(variation.clip(max=_MOST_VARIATION), stats.variation(cubes, 1), angles)
    scale = np.interp(angle, angles, cubes.mean(1)) ** (-1 / 3)
    return RelativeMarginals.of(spread=spread[:, 0], level=scale * np.cos(angle), slope=scale * np.sin(angle))


def _toward_observed_rain(data: Path, model: ClimateModel) -> np.ndarray:
    """(cell,) factors that take each country's variation of annual rain most of the way to the observed."""
    cells, (first, last) = model.layout.cells, CALIBRATION_YEARS
    shares, weights = country_shares(cells), population_weights(data, cells)
    state = model.start(model.driver.schedule(ForcingTable(None), "ssp245", first), first, range(20))
    drawn = np.stack([model.step(state)["pr"].mean(1) @ weights.T for _ in range(first, last + 1)], 1)
    observed = xr.load_dataset(data / "world/countries_monthly.nc")["pr"].reindex(
        country=shares["code"].values
    )
    annual = observed.sel(time=slice(str(first), str(last))).groupby("time.year").mean(skipna=False)
    ratios = stats.variation(annual.transpose("year", "country"), ddof=1) / stats.variation(
        drawn, 1, ddof=1
    ).mean(0)
    known, inside = np.isfinite(ratios) & (ratios > 0), cells.stack(shares)
    logs = np.log(ratios[known].clip(0.5, 2)) @ inside[known] / inside.sum(0).clip(min=0.25)
    return np.exp(_TRUST_IN_RECORDS * logs)
