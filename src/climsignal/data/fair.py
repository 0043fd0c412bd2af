"""The output of the simple climate model FaIR, which gives its state at each New Year."""

from pathlib import Path

import pandas as pd
import xarray as xr

from climsignal.data.forcing_columns import GMT
from climsignal.runtime.errors import InputError

TIMEBOUNDS = ("timebounds", "timebound")
_SPECIES = {
    "erf_aerosol_wm2": ["Aerosol-radiation interactions", "Aerosol-cloud interactions"],
    "erf_volcanic_wm2": ["Volcanic"],
    "erf_solar_wm2": ["Solar"],
}
_ADVICE = "Give what FAIR.to_netcdf writes, FAIR.temperature, or a CSV table."


def read_fair(source: Path | xr.Dataset | xr.DataArray, scenario: str, is_warming: bool) -> pd.DataFrame:
    """Its temperature and forcing as a forcing table. With `is_warming`, a lone array is its temperature."""
    if not isinstance(source, Path):
        return _as_table(source, "The xarray object", scenario, is_warming)
    try:
        with xr.open_dataset(source, decode_times=False, engine="netcdf4") as stored:
            return _as_table(stored, str(source), scenario, is_warming)
    except OSError as cause:
        raise InputError(f"Cannot read {source}: {cause.strerror or cause}. {_ADVICE}") from cause


def _as_table(given: xr.Dataset | xr.DataArray, source: str, scenario: str, is_warming: bool) -> pd.DataFrame:
    arrays = dict(given.data_vars) if isinstance(given, xr.Dataset) else {given.name: given}
    names = {"temperature": GMT, GMT: GMT, "forcing_sum": "erf_total_wm2"}
    inputs = {names[str(name)]: array for name, array in arrays.items() if name in names}
    if not inputs and len(arrays) == 1 and (is_warming or "layer" in given.coords):
        inputs[GMT] = next(iter(arrays.values()))
    if (by_species := arrays.get("forcing")) is not None and "specie" in by_species.indexes:
        for name, species in _SPECIES.items():
            if set(species) <= set(by_species["specie"].values):
                inputs[name] = by_species.sel(specie=species).sum("specie", skipna=False)
    data = xr.Dataset(inputs)
    if "layer" in data.coords and 0 not in data["layer"].values:
        raise InputError(f"{source} lacks layer 0, the surface. {_ADVICE}")
    data = data.sel(layer=0, drop=True) if "layer" in data.dims else data
    time = next((name for name in TIMEBOUNDS if name in data.indexes), None)
    if time is None or not set(data.dims) <= {time, "scenario", "config"}:
        raise InputError(f"{source} is not FaIR's output, on timebounds, scenario and config. {_ADVICE}")
    rows = data.to_dataframe().reset_index().rename(columns={time: "year", "config": "member"})
    if not (rows["year"].dtype.kind in "if" and rows["year"].isin(range(10_000)).all()):
        raise InputError(
            f"{source} has timebounds that are not whole years. Run FaIR with a step of one year."
        )
    labels = {"scenario": scenario} | {
        key: rows[key].astype(str) for key in ("scenario", "member") if key in rows
    }
    table = rows.assign(**labels, year=rows["year"].astype(int))[[*labels, "year", *inputs]]
    table.attrs["source"] = source
    return annual_means(table)


def annual_means(bounds: pd.DataFrame) -> pd.DataFrame:
    """A year's mean lies midway between two New Years. The last stands for the year that it opens."""
    labels = [key for key in ("scenario", "member") if key in bounds]
    inputs = bounds.columns.difference([*labels, "year", "month"])
    bounds = bounds.drop_duplicates()
    series = bounds.sort_values("year", kind="stable").groupby(labels)
    following = series[[*inputs, "year"]].shift(-1).reindex(bounds.index)
    is_followed = following["year"] == bounds["year"] + 1
    means = bounds.assign(
        **bounds[inputs].mask(is_followed, (bounds[inputs] + following[inputs]) / 2, axis=0)
    )
    means.attrs["simple_model"] = True
    return means.reset_index(drop=True)
