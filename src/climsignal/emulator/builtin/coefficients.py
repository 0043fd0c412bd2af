"""What every fit may lean on: the aerosol stage, the priors and the standard scenarios."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar
from scipy.special import expit

from climsignal.data.forcing import read_forcing
from climsignal.data.reading import open_ensemble
from climsignal.emulator.builtin.ssp_fit import fit_ssp_curves
from climsignal.emulator.drivers import injection, standard
from climsignal.emulator.drivers.aerosol import rates_until, read_depths
from climsignal.emulator.drivers.altitude import AltitudeCurve
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS
from climsignal.emulator.drivers.driver import TIMESCALES
from climsignal.emulator.drivers.injection import (
    SITE_COLUMNS,
    SITES,
    AerosolStage,
    to_sources,
    with_altitudes,
)
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.response import cmip6, zonal
from climsignal.emulator.response.area_mean import fit_area_mean
from climsignal.emulator.response.patterns import LocalRegression
from climsignal.emulator.response.prior import energy_balance_prior
from climsignal.emulator.response.regression import Regression
from climsignal.emulator.runs import FieldReader
from climsignal.emulator.settings import LinearSettings
from climsignal.emulator.training_data import (
    RunSet,
    Sample,
    by_climate_model,
    choose_cells,
    complete_settings,
    scan,
    training_set,
)
from climsignal.emulator.years import MONTHS
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regrid import regrid

STEP_RUNS = "sai/runs/*_steps_zonal.nc"
ALTITUDE_RUNS = "sai/runs/ukesm1_altitude.csv"
MEAN_MAPS = (
    ("UKESM1-0-LL", "sai/maps/ukesm1_arise.nc", ("arise", "ssp245", "baseline")),
    ("NorESM1-M", "sai/maps/noresm1_g1.nc", ("G1", "abrupt4xCO2", "piControl")),
)
"""Each with its scenarios: the cooled one, the warming that it offsets, and the base of both."""
INJECTION, FORCING, REGIONS = "sai/runs/injection.csv", "static/forcing_by_agent.csv", "cmip6/tas_regions.nc"
# No run with zonal depth injects past 30°. At 60° and beyond, the aerosol is taken to stay poleward of about
# 35°, and to give this share of the mean depth from 30°, which carries on the fall from the equator to there.
_POLAR_EDGE, _POLAR_EDGE_WIDTH, _POLAR_SHARE = 35.0, 8.0, 0.7
# The northern months of the seasonal runs. The southern injection comes half a year later.
_MONTHS_OF = {
    "Spring": (3, 4, 5),
    "Summer": (6, 7, 8),
    "Autumn": (9, 10, 11),
    "Winter": (12, 1, 2),
    "Jan-Jun/Jul-Dec": range(1, 7),
    "Mar-Aug/Sep-Feb": range(3, 9),
    "all year": range(1, 13),
}
_SMOOTHING_BANDS = 1.5
# Each model's own runs are followed closely, since the mean over models removes their noise.
_LOOSER, _DISCREPANCY = 10.0, 0.03


def mean_stage(step_runs: Iterable[xr.Dataset], forcing: pd.DataFrame) -> AerosolStage:
    """From each climate model's steps between 30°S and 30°N, with its control.

    Saved models that have no stage of their own borrow this one, so a change here changes their results.
    """
    table, stages = ForcingTable(forcing), []
    blank = AerosolStage(np.zeros((MONTHS, len(SITES), len(BANDS))))
    for runs in step_runs:
        depths = read_depths(scan(FieldReader(runs, ["aod"]))[0], runs, "aod")
        rates = {
            run: rates_until(run, table.schedule(run.scenario, SITE_COLUMNS, run.member)) for run in depths
        }
        background = np.median(np.concatenate([depths[run] for run in depths if not rates[run].any()]), 0)
        steps = [run for run in depths if rates[run].any()]
        seen = [(depths[run] - background).reshape(-1, len(BANDS)) for run in steps]
        stages.append(AerosolStage.fit([rates[run] for run in steps], seen, blank, alike_degrees=60))
    kernel = np.mean([stage.kernel for stage in stages], 0)
    for sign in (-1, 1):
        last = kernel[:, 30 * sign == SITES]
        polar = expit((sign * BANDS - _POLAR_EDGE) / _POLAR_EDGE_WIDTH)
        polar = polar / (polar @ BAND_WEIGHTS) * _POLAR_SHARE * (last @ BAND_WEIGHTS)[..., None]
        kernel[:, sign * SITES >= 60], kernel[:, sign * SITES == 45] = polar, (polar + last) / 2
    return AerosolStage(kernel, round(float(np.mean([stage.lifetime for stage in stages])), 2))


def depth_curve(runs: pd.DataFrame) -> AltitudeCurve:
    """From those of UKESM1's altitude runs that last all year: their depth, and then their forcing."""
    latitudes, altitudes, depths, forcings = runs.dropna(subset="aod")[
        ["latitude", "altitude_km", "aod", "direct_forcing_wm2"]
    ].values.T
    curve = AltitudeCurve.fit(latitudes, altitudes, depths)
    design = np.column_stack([np.log(curve.retained(latitudes, altitudes)), np.ones(len(depths)), latitudes])
    return replace(curve, dimming_exponent=round(np.linalg.lstsq(design, np.log(-forcings))[0][0], 2))


def last_year(stage: AerosolStage, run: pd.Series) -> tuple[float, float]:
    """The global mean depth and effective depth of one of the altitude runs, once it has settled."""
    north = np.isin(np.arange(1, MONTHS + 1), _MONTHS_OF[run["season"]])
    rates = 6 * np.column_stack([north, np.roll(north, MONTHS // 2)]) / north.mean()
    columns = [f"injection_{run['latitude']}{side}_{run['altitude_km']}km" for side in "ns"]
    burden = stage.burden(np.tile(rates, (6, 1)) @ to_sources(columns, curve=stage.altitudes))
    depth, effective = stage.zonal_depth(burden) @ BAND_WEIGHTS, stage.effective_depth(burden)[:, 0]
    return depth[-MONTHS:].mean(), effective[-MONTHS:].mean()


def altitude_curve(stage: AerosolStage, runs: pd.DataFrame) -> AltitudeCurve:
    """The delay is that which best tells the polar runs' seasons apart."""
    curve, seasonal = depth_curve(runs), runs.query("season != 'all year' and latitude > 60")

    def misfit(delay: float) -> float:
        trial = with_altitudes(stage, replace(curve, delay_months=delay))
        ours = [last_year(trial, run)[1] for _, run in seasonal.iterrows()]
        return np.log(-seasonal["clear_sky_surface_sunlight_wm2"] / ours).var()

    return replace(curve, delay_months=round(minimize_scalar(misfit, bounds=(0, 3)).x, 1))


def write_aerosol_stage(data: Path) -> None:
    stage = mean_stage(map(open_ensemble, sorted(data.glob(STEP_RUNS))), read_forcing(data / INJECTION))
    curve = altitude_curve(stage, pd.read_csv(data / ALTITUDE_RUNS))
    np.savez_compressed(
        injection.COEFFICIENTS,
        kernel=stage.kernel.astype(np.float16),
        lifetime=stage.lifetime,
        curve=curve.coefficients,
        curve_scalars=[curve.dimming_exponent, curve.delay_months],
    )


def write_cmip6_prior(data: Path) -> None:
    runs, table = open_ensemble(data / REGIONS).load(), ForcingTable(read_forcing(data / FORCING))
    groups = by_climate_model(runs, LinearSettings(inputs=standard.COLUMNS, variables=("tas",)))
    fits = [_without_prior(training_set(own, table, settings, None)) for own, settings in groups.values()]
    means, covariances, patterns, departures = map(np.array, zip(*fits, strict=True))
    cells = Cells.of(runs)
    places = runs["region"].values.astype(str), cells.lat, cells.lon, cells.area
    responses = cmip6.Cmip6Responses(
        np.array(list(groups)), *places, means, covariances.mean(0), patterns, departures
    )
    responses.write(cmip6.COEFFICIENTS)


def _without_prior(runs: RunSet) -> tuple[np.ndarray, ...]:
    """One model's global mean and its covariance, its pattern, and its departures from pattern scaling."""
    regression = Regression(runs, Sample.draw(runs, choose_cells(runs.layout)))
    warming = fit_area_mean(regression.series(0), energy_balance_prior(), discrepancy=_DISCREPANCY)
    return (
        warming.mean[:-1],
        warming.covariance[:-1, :-1],
        *_departures(regression, 0, warming.mean[:-1], _LOOSER),
    )


def _departures(
    regression: Regression, variable: int, warming: np.ndarray, looser: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pattern, and the (feature, cell) departures from it, which have no area mean. None are expected."""
    moments, area = regression.moments, regression.data.layout.weights[variable]
    fixed, blocks = regression.prior.departures(regression.data.layout.variables[variable] == "tas")
    local = LocalRegression(moments, regression.sample, variable, area, warming, looser * fixed, blocks)
    annual = sum(np.outer(one.blend, one.map) for one in local.fit()[0].patterns) / np.sqrt(
        len(moments.centres)
    )
    seen = warming @ moments.gram
    pattern = seen @ annual / (seen @ warming)
    departures = annual - np.outer(warming, pattern)
    return pattern + 1 - pattern @ area, departures - (departures @ area)[:, None]


def zonal_steps(path: Path, forcing: pd.DataFrame) -> tuple[RunSet, LinearSettings]:
    """One model's steps and control, on the latitudes of the aerosol's bands."""
    runs, table = (
        regrid(open_ensemble(path), Cells(regular_grid(len(BANDS), 1))).load(),
        ForcingTable(forcing),
    )
    settings = complete_settings(LinearSettings(), runs, table)
    return training_set(runs, table, settings, None), settings


def write_zonal_prior(data: Path) -> None:
    fits = {
        f"tas {model}": _even_shares(xr.load_dataset(data / path), names) for model, path, names in MEAN_MAPS
    }
    for path in sorted(data.glob(STEP_RUNS)):
        runs = zonal_steps(path, read_forcing(data / INJECTION))[0]
        if "pr" in runs.layout.variables:
            regression = Regression(runs, Sample.draw(runs, choose_cells(runs.layout)))
            index = runs.layout.variables.index("pr")
            departures = _departures(regression, index, regression.warming.mean[:-1], 1)[1]
            usual = regression.moments.climate[:, index].mean(0)
            fits[f"pr {runs.climate_model}"] = regression.prior.from_depths.T @ departures / usual
    np.savez_compressed(
        zonal.COEFFICIENTS, allow_pickle=False, **{key: fit.astype(np.float32) for key, fit in fits.items()}
    )


def _even_shares(maps: xr.Dataset, scenarios: tuple[str, str, str]) -> np.ndarray:
    """(band,): by what share an experiment's cooling exceeds the warming that it offsets, for each K."""
    annual = maps["tas"].sel(season="ANN") if "season" in maps.dims else maps["tas"]
    cooled, warmed, base = annual.sel(scenario=list(scenarios)).mean("lon").interp(lat=BANDS).values
    cooling, warming = (
        gaussian_filter1d(change / (change @ BAND_WEIGHTS), _SMOOTHING_BANDS)
        for change in (cooled - warmed, warmed - base)
    )
    return cooling / warming - 1


def write_standard_scenarios(data: Path) -> None:
    weights = cmip6.cmip6_responses().global_mean.mean(0)[: len(TIMESCALES)]
    fit_ssp_curves(read_forcing(data / FORCING), weights).write()
