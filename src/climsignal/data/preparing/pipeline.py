"""The steps of `climsignal prepare`, in the order that keeps each of them right."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import shapely
import xarray as xr

from climsignal.data.outlines import read_outlines
from climsignal.data.periods import annual_mean, is_undeclared, season_months, seasonal_mean
from climsignal.data.preparing.anomalies import (
    minus_base_mean,
    runs_short_of,
    without_global_mean,
    without_short_runs,
)
from climsignal.data.preparing.spatial import common_grid, keep_only, regional_means
from climsignal.data.reading import RunsLike, as_ensemble, open_static
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.regrid import LEAST_COVERAGE, regrid


def prepare(
    data: RunsLike,
    *,
    variables: str | Sequence[str] | None = None,
    annual: bool = False,
    season: str | None = None,
    base: tuple[int, int] | None = None,
    remove_global_mean: bool = False,
    only: Literal["land", "sea"] | None = None,
    static: RunsLike | None = None,
    grid: float | None = None,
    regions: str | Path | Mapping[str, shapely.Geometry] | None = None,
    least_coverage: float = LEAST_COVERAGE,
    years: tuple[int, int] | None = None,
) -> xr.Dataset:
    """An ensemble with the chosen steps applied, lazily, in the order of the arguments.

    Anomalies, the global mean and the mask are taken on the data's own cells. So the mean removed is
    that of the whole globe, and a mean over land holds no sea.

    Parameters
    ----------
    data
        Anything that `open_ensemble` takes. Each grid is prepared before they are joined, so that none is
        regridded twice.
    variables
        All by default.
    annual, season
        Means of whole years, or of a season such as `"DJF"` or `"Sep"`, weighted by days. A missing month
        makes its year missing. A winter has its January's year.
    base
        The first and last year of the climatology that is subtracted from each run. A run must reach both
        ends, and a cell have 80 % of the years.
    remove_global_mean
        Subtract the area mean of each map's valid cells.
    only
        Keep cells that are mostly `"land"` or `"sea"`, by `static`, else `sftlf`, else GSHHG's shorelines. A
        land model's variables keep their coastal cells, weighted by land fraction.
    static
        The model's land fraction, if the data lack it.
    grid
        The cell size in degrees to regrid to, conservatively, with edges at the poles and 0° E. Overlaps are
        exact between latitude-longitude grids, and otherwise sampled.
    regions
        Take area means over these outlines: a file, `"countries"`, or shapes by name. Valid cells count by
        their area inside, so use anomalies where the coverage changes.
    least_coverage
        With `grid`, the share of a new cell that must have data.
    years
        The first and last year to keep. The base period may lie outside them.
    """
    base = None if base is None else year_pair(base, "base")
    years = None if years is None else year_pair(years, "years")
    if annual and season is not None:
        raise InputError("Choose one of --annual and --season.")
    if grid is not None and regions is not None:
        raise InputError("Choose either --grid or means over regions (--regions, --box).")
    if not 0 <= least_coverage <= 1:
        raise InputError(f"--least-coverage {least_coverage:g} is not a share. Give a number from 0 to 1.")
    if season is not None:
        season_months(season)  # A slip is refused before any file is opened.
    target = None if grid is None else common_grid(grid)
    surface = None if static is None else open_static(static)
    outlines = read_outlines(regions) if isinstance(regions, str | Path) else regions
    short: list[str] = []

    def on_one_grid(part: xr.Dataset) -> xr.Dataset:
        if surface is not None:
            fixed = regrid(surface, Cells.of(part))
            part = part.assign({name: field.variable for name, field in fixed.items()})
        if remove_global_mean or target is not None or regions is not None:
            _note_missing_land_fraction(part)
        if annual and is_undeclared(part):
            notify("The data have one step a year already, and nothing says which months it holds.")
        if annual:
            part = annual_mean(part)
        if season is not None:
            part = seasonal_mean(part, season)
        if base is not None:
            short.extend(runs_short_of(part, base))
            part = minus_base_mean(part, base)
        if remove_global_mean:
            part = without_global_mean(part)
        if only is not None:
            part = keep_only(part, only)
        if target is not None:
            part = regrid(part, target, least_coverage)
        return part if outlines is None else regional_means(part, outlines, only)

    prepared = as_ensemble(data, variables, on_one_grid)
    if base is not None:
        prepared = without_short_runs(prepared, short, base)
    return prepared if years is None else _within(prepared, years)


def _note_missing_land_fraction(data: xr.Dataset) -> None:
    of_land = [str(name) for name, field in data.items() if field.attrs.get("surface") == "land only"]
    if of_land and "sftlf" not in data and "region" not in data.dims:
        notify(
            f"{', '.join(of_land)} is of the land alone, but has no land fraction, so coastal cells count "
            "whole. Give the model's own with --static."
        )


def _within(data: xr.Dataset, years: tuple[int, int]) -> xr.Dataset:
    (first, last), held = years, data["year"].values
    chosen, span = (first <= held) & (held <= last), f"{held.min()} to {held.max()}"
    if not chosen.any():
        raise InputError(f"The data run from {span}, and have none of {first}:{last}. Choose other --years.")
    if first < held.min() or held.max() < last:
        notify(f"The data run from {span}, so only part of {first}:{last} is given.")
    return data.isel(time=chosen)
