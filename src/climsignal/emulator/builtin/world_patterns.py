"""Fit the maps of `builtin:world`: the observed climate, and the distribution of the models' patterns."""

from pathlib import Path

import numpy as np
import xarray as xr

from climsignal.data.countries import country_shares
from climsignal.data.families import family_weights, model_family
from climsignal.data.reading import open_static
from climsignal.emulator.response.assessed import SEASON_MEANS, SEASONS, VARIABLES, Patterns
from climsignal.emulator.world import ObservedClimate
from climsignal.emulator.years import MONTHS
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regrid import regrid
from climsignal.stats.eof import leading_eofs
from climsignal.stats.harmonics import harmonics

_HARMONICS, _EOFS, _SEASONAL_EOFS = 3, 40, 16
# A pattern's noise falls with the square of the warming that it was regressed on, which is about this, in K.
_WARMING = {
    "ssp119": 0.3,
    "ssp126": 0.7,
    "ssp434": 1.0,
    "ssp245": 1.8,
    "ssp460": 2.0,
    "ssp370": 3.0,
    "ssp585": 3.8,
}
# Its rain opposes that of all the others.
_IMPLAUSIBLE = "FGOALS-g2"
# In mm/day: the least rain that a change is a share of, and the rain below which a place counts as dry.
_LEAST_RAIN, _DRY = 0.05, 1.0
_SHARES_A_KELVIN = (-0.25, 0.4)
_CELSIUS = 273.15


def on_cells(maps: xr.DataArray, cells: Cells) -> np.ndarray:
    """(..., cell) from maps on a regular global grid whose first column starts at 0°E."""
    grid = regular_grid(maps.sizes["lat"], maps.sizes["lon"])
    return cells.stack(regrid(grid.assign(maps=(maps.dims, maps.values)), cells)["maps"])


def population_weights(data: Path, cells: Cells) -> np.ndarray:
    """(country, cell), as the observed series by country are weighted."""
    people = xr.load_dataarray(data / "static/population_1deg.nc")
    fine = Cells(regular_grid(*people.shape))
    shares = country_shares(fine)
    # A coastal cell's people all live on its land. A country with none is weighted by area.
    density = shares.values * (
        people.values / (shares.values.sum(0) + 1e-9) / fine.grid["area"].values + 1e-15
    )
    weights = on_cells(shares.copy(data=density), cells) * cells.area
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def fit_observed(data: Path, cells: Cells) -> ObservedClimate:
    """GPCP's rain; GHCN-CAMS's temperature over land, and NCEP-DOE's elsewhere."""
    climate = xr.load_dataset(data / "world/climatology.nc")
    land = cells.stack(regrid(open_static(data / "static/orog_sftlf_1deg.nc"), cells)["sftlf"])
    stations = on_cells(climate["tas_ghcncams"] - climate["tas_ncep2"], cells)
    temperature = on_cells(climate["tas_ncep2"], cells) + _CELSIUS + land * np.nan_to_num(stations)
    rain, waves = on_cells(climate["pr_gpcp"], cells), harmonics(MONTHS, _HARMONICS)
    root = waves @ np.sqrt(rain)
    root *= np.sqrt(rain.sum(0) / np.square(root).sum(0))  # The harmonics that are left out hold some rain.
    return ObservedClimate.of(harmonics=np.stack([waves @ temperature, root], 1))


def fit_patterns(data: Path, cells: Cells, rain: np.ndarray, without: str = "") -> Patterns:
    """`rain` is the observed (month, cell). The family of the climate model `without` is left out."""
    cmip6 = xr.load_dataset(data / "world/patterns_cmip6_annual.nc")
    cmip5 = xr.load_dataset(data / "world/patterns_cmip5_seasonal.nc").drop_sel(model=_IMPLAUSIBLE)
    weights = xr.DataArray([_WARMING[name] ** 2 for name in cmip6["scenario"].values], dims="run")
    by_model = cmip6["model"]
    cmip6 = (cmip6[["tas_slope", "pr_slope"]] * weights).groupby(by_model).sum() / weights.groupby(
        by_model
    ).sum()
    cmip6, cmip5 = (
        maps.sel(model=[m for m in maps["model"].values if model_family(m) != model_family(without)])
        for maps in (cmip6, cmip5)
    )
    area, observed = cells.area / cells.area.sum(), SEASON_MEANS @ rain
    names = [*cmip6["model"].values, *cmip5["model"].values]
    cmip5 = cmip5.sel(season=list(SEASONS))
    shares, shares5 = (np.array([*family_weights(some).values()]) for some in (names, cmip5["model"].values))
    modelled = np.tensordot(shares5, on_cells(cmip5["pr_clim"], cells), 1)

    slopes5 = np.stack([on_cells(cmip5[f"{name}_slope"] / cmip5["scale"], cells) for name in VARIABLES], 2)
    slopes6 = np.stack([on_cells(cmip6[f"{name}_slope"], cells) for name in VARIABLES], 1)
    slopes6 /= (slopes6[:, 0] @ area)[:, None, None]
    annual = _relative(np.concatenate([slopes6, slopes5.mean(1)]), observed.mean(0), modelled.mean(0))
    seasonal = _relative(slopes5, observed, modelled)
    # A season's departure adds nothing to the year's rain.
    of_year = np.stack([np.full_like(observed, 1 / len(SEASONS)), observed / observed.sum(0)], 1)
    seasonal -= (seasonal * of_year).sum(1, keepdims=True)

    mean, annual5 = np.tensordot(shares, annual, 1), annual[len(slopes6) :, None]
    annual5_mean, seasonal_mean = (np.tensordot(shares5, one, 1) for one in (annual5, seasonal))
    annual5, seasonal = annual5 - annual5_mean, seasonal - seasonal_mean
    slope = np.tensordot(shares5, annual5 * seasonal, 1) / (np.tensordot(shares5, annual5**2, 1) + 1e-12)
    # A new model differs from the mean of n families by more than they do among themselves.
    families = len({model_family(name) for name in names})
    inflation = np.sqrt((families + 1) / (families - 1))
    return Patterns.of(
        mean=mean + seasonal_mean + slope * (mean - annual5_mean),
        eofs=inflation * _eofs(annual - mean, shares, area, _EOFS),
        slope=slope,
        seasonal_eofs=inflation * _eofs(seasonal - slope * annual5, shares5, area, _SEASONAL_EOFS),
    )


def _relative(slopes: np.ndarray, observed: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """(..., variable, cell) `slopes` with rain as a share of the observed.

    It keeps the models' mm/day where it is wet, and their share where it is dry, and drier than they are.
    """
    usual = observed + (modelled - observed).clip(min=0) * np.exp(-observed / _DRY)
    shares = (slopes[..., 1, :] / usual.clip(min=_LEAST_RAIN)).clip(*_SHARES_A_KELVIN)
    return np.stack([slopes[..., 0, :], shares], -2)


def _eofs(anomalies: np.ndarray, shares: np.ndarray, area: np.ndarray, count: int) -> np.ndarray:
    """(EOF, ..., variable, cell) of (model, ..., variable, cell) anomalies. Each cell keeps its variance."""
    weighted = anomalies * np.sqrt(shares).reshape(-1, *[1] * (anomalies.ndim - 1))
    variance = np.square(weighted).sum(0)
    standard = (weighted * np.sqrt(area / (variance + 1e-12))).reshape(len(weighted), -1)
    eofs = np.tensordot(leading_eofs(standard @ standard.T, count).T, weighted, 1)
    eofs *= np.sqrt(variance / (np.square(eofs).sum(0) + 1e-12))
    eofs[..., 0, :] -= (eofs[..., 0, :] @ area)[..., None]  # A pattern leaves the global mean alone.
    return eofs
