"""The steps of `climsignal prepare`, in the order that keeps each of them right."""

from collections.abc import Mapping
from typing import Literal

import shapely
import xarray as xr

from climsignal.data.preparing.departures import anomalies, without_global_mean
from climsignal.data.preparing.periods import annual_mean, seasonal_mean
from climsignal.data.preparing.places import common_grid, keep_only, regional_means
from climsignal.runtime.errors import InputError
from climsignal.sphere.regrid import LEAST_COVERAGE, regrid


def prepare(
    data: xr.Dataset,
    *,
    annual: bool = False,
    season: str | None = None,
    base: tuple[int, int] | None = None,
    remove_global_mean: bool = False,
    only: Literal["land", "sea"] | None = None,
    grid: float | None = None,
    regions: Mapping[str, shapely.Geometry] | None = None,
    least_coverage: float = LEAST_COVERAGE,
) -> xr.Dataset:
    """An ensemble with the chosen steps applied, lazily, in the order of the arguments.

    Anomalies, the global mean and the mask are taken on the data's own cells. So the mean removed is
    that of the whole globe, and a mean over land holds no sea. `grid` is a cell size in degrees.
    """
    if annual and season is not None:
        raise InputError("Choose one of --annual and --season.")
    if grid is not None and regions is not None:
        raise InputError("Choose either --grid or means over regions (--regions, --box).")
    if not 0 <= least_coverage <= 1:
        raise InputError(f"--least-coverage {least_coverage:g} is not a share. Give a number from 0 to 1.")
    if annual:
        data = annual_mean(data)
    if season is not None:
        data = seasonal_mean(data, season)
    if base is not None:
        data = anomalies(data, base)
    if remove_global_mean:
        data = without_global_mean(data)
    if only is not None:
        data = keep_only(data, only)
    if grid is not None:
        data = regrid(data, common_grid(grid), least_coverage)
    if regions is not None:
        data = regional_means(data, regions)
    return data
