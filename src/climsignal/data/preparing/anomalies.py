"""Anomalies from a base period, and from the global mean."""

import numpy as np
import xarray as xr

from climsignal.data.facts import UNKNOWN_BASE, VariableFacts
from climsignal.data.periods import season_months
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells, mean_weights

LEAST_BASE_SHARE = 0.8


def anomalies(data: xr.Dataset, base: tuple[int, int]) -> xr.Dataset:
    """Each run minus its own mean over the `base` years, month by month for monthly data.

    A run that does not reach both the first and the last base year is left out, which takes a look
    at those two years. A cell with values in under 80 % of the base years is missing throughout.

    Parameters
    ----------
    data
        An ensemble.
    base
        The first and the last year.
    """
    return without_short_runs(minus_base_mean(data, base), runs_short_of(data, base), base)


def minus_base_mean(data: xr.Dataset, base: tuple[int, int]) -> xr.Dataset:
    """The subtraction of `anomalies` alone, with every run kept."""
    years = data["year"].values
    phases = data["month"].values - 1 if "month" in data.coords else np.zeros(len(years), dtype=int)
    return data.assign(
        {
            name: _minus_climatology(field.variable, years, phases, base)
            for name, field in data.data_vars.items()
            if "time" in field.dims
        }
    )


def runs_short_of(data: xr.Dataset, base: tuple[int, int]) -> list[str]:
    """The simulations that have no value in the first or in the last base year."""
    if "simulation" not in data.dims:
        return []
    timed = data[
        [name for name, field in data.data_vars.items() if {"simulation", "time"} <= set(field.dims)]
    ]
    years, (first, last) = data["year"].values, base
    spans = ((first <= years) & (years <= _latest_start(data, base)), years == last)
    ends = [timed.isel(time=span).notnull() for span in spans]
    held = [end.any(set(end.dims) - {"simulation"}) for end in ends]
    reaches = (held[0] & held[1]).to_dataarray().any("variable").values
    return data["simulation"].values[~reaches].tolist()


def _latest_start(data: xr.Dataset, base: tuple[int, int]) -> int:
    """A run that starts with the base period lacks its first winter, which began the year before."""
    season = data.attrs.get("season")
    return min(base[0] + bool(season and season_months(season).start < 0), base[1])


def without_short_runs(data: xr.Dataset, short: list[str], base: tuple[int, int]) -> xr.Dataset:
    first, last = base
    years, remedy = data["year"].values, "Choose another --base, or add the files for those years."
    span = f"base period {first}:{last}"
    if first > last or years.min() > _latest_start(data, base) or years.max() < last:
        raise InputError(
            f"The {span} is not within the data's years, {years.min()} to {years.max()}. {remedy}"
        )
    if not short:
        return data
    kept = ~np.isin(data["simulation"].values, short)
    if not kept.any():
        raise InputError(f"No run covers the {span}. {remedy}")
    notify(f"Left out {', '.join(data['simulation'].values[~kept])}, for not covering the {span}.")
    return data.isel(simulation=kept)


def _minus_climatology(
    field: xr.Variable, years: np.ndarray, phases: np.ndarray, base: tuple[int, int]
) -> xr.Variable:
    """`phases` numbers the steps that share a climatology: the twelve months, or all zero for annual data."""
    first, last = base
    climatologies = []
    for phase in range(phases.max() + 1):
        sample = field.isel(time=(first <= years) & (years <= last) & (phases == phase))
        count = sample.count("time")
        enough = count >= LEAST_BASE_SHARE * (last - first + 1)
        climatologies.append(sample.sum("time", dtype=float) / count.where(enough))
    climatology = xr.Variable.concat(climatologies, "phase").astype(np.result_type(field.dtype, np.float32))
    anomaly = xr.apply_ufunc(
        _subtract_by_phase,
        field,
        climatology.chunk({"phase": -1}) if field.chunks else climatology,
        xr.Variable("time", phases),
        input_core_dims=[[], ["phase"], []],
        dask="parallelized",
        output_dtypes=[climatology.dtype],
    )
    anomaly.attrs = field.attrs | VariableFacts(f"{first}:{last}").attributes()
    return anomaly


def _subtract_by_phase(values: np.ndarray, climatologies: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """The climatology is picked chunk by chunk, so that it is never spread along the whole time axis."""
    index = phases.reshape((1,) * (values.ndim - phases.ndim) + phases.shape + (1,))
    climatologies = climatologies.reshape((1,) * (index.ndim - climatologies.ndim) + climatologies.shape)
    return values - np.take_along_axis(climatologies, index, axis=-1)[..., 0]


def without_global_mean(data: xr.Dataset) -> xr.Dataset:
    """Each map minus its own area mean over valid cells.

    Parameters
    ----------
    data
        An ensemble.
    """
    cells = Cells.of(data)
    covered = np.nansum(cells.area) / SPHERE_AREA_M2
    if covered < 0.9:
        notify(f"The data cover {covered:.0%} of the globe, so the mean removed is the mean of that part.")
    centred = {}
    for name, field in data.data_vars.items():
        if {"time", *cells.dims} <= set(field.dims):
            maps, area = (
                field.variable,
                xr.Variable(cells.dims, mean_weights(data, str(name)).reshape(cells.shape)),
            )
            valid_area = (maps.notnull() * area).sum(cells.dims)
            mean = (maps * area).sum(cells.dims) / valid_area.where(valid_area > 0)
            anomaly = (maps - mean).astype(np.result_type(maps.dtype, np.float32))
            facts = VariableFacts(VariableFacts.of(field).anomaly or UNKNOWN_BASE, global_mean_removed=True)
            anomaly.attrs = field.attrs | facts.attributes()
            centred[name] = anomaly
    return data.assign(centred)
