"""Synthetic runs written as GLENS hands them out, with that archive's oddities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.climate import AEROSOL_VARIABLE, SURFACE_VARIABLES
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.scenarios import synthetic_forcing

_CASE = "b.e15.B5505C5WCCML45BGCR.f09_g16"
_CONTROL_START, _FEEDBACK_START = 2010, 2020
_TIME_UNITS = f"days since {_CONTROL_START}-01-01 00:00:00"
_MM_PER_DAY_IN_M_PER_S = 86_400_000
_LAND_FILL = np.float32(1e36)
# CESM's name: component, units and long name.
_RAW = {
    "TREFHT": ("cam", "K", "Reference height temperature"),
    "PRECC": ("cam", "m/s", "Convective precipitation rate (liq + ice)"),
    "PRECL": ("cam", "m/s", "Large-scale (stable) precipitation rate (liq + ice)"),
    "ICEFRAC": ("cam", "fraction", "Fraction of sfc area covered by sea-ice"),
    "SNOWHLND": ("cam", "m", "Water equivalent snow depth"),
    AEROSOL_VARIABLE: ("cam", "", "Stratospheric aerosol optical depth 550 nm, day night"),
    "TSA": ("clm2", "K", "2m air temperature"),
    "ALTMAX": ("clm2", "m", "maximum annual active layer thickness"),
}


@dataclass(frozen=True)
class GlensFiles:
    """`runs` is a folder; `truth` holds what each run's files mean, under keys such as `control.001`."""

    runs: Path
    forcing: Path
    static: Path
    truth: dict[str, xr.Dataset]


def write_glens_like(
    folder: str | Path,
    earth: SyntheticEarth | None = None,
    control_ends: Sequence[int] = (2099, 2099, 2099, 2030),
    feedback_ends: Sequence[int] = (2099, 2099),
    schedule: str = "sai-ramp",
    variables: Sequence[str] = (*SURFACE_VARIABLES, AEROSOL_VARIABLE),
    slice_years: int = 50,
) -> GlensFiles:
    """Write one run for each last year given, on a latitude-longitude `earth` (12×18 unless given).

    Controls start in 2010 under the `high` scenario, and feedback runs in 2020 under `schedule`.
    The forcing table calls the two `control` and `feedback`. `folder` must not hold `runs` already.
    """
    earth = earth or SyntheticEarth(regular_grid(12, 18), cooling=None)
    folder = Path(folder)
    files = GlensFiles(folder / "runs", folder / "forcing.csv", folder / "static.nc", {})
    files.runs.mkdir(parents=True)
    table = synthetic_forcing()
    cases = {"control": "high", "feedback": schedule}
    forcing = pd.concat(
        table[table["scenario"] == name].assign(scenario=case) for case, name in cases.items()
    )
    forcing.to_csv(files.forcing, index=False)
    earth.static.to_netcdf(files.static)
    for case, first, ends in (
        ("control", _CONTROL_START, control_ends),
        ("feedback", _FEEDBACK_START, feedback_ends),
    ):
        for number, last in enumerate(ends):
            label = f"{case}.{number + 1:03d}"
            run = earth.simulate(forcing, case, (first, last), [number], variables=variables).runs
            files.truth[label] = run
            for name, field in _raw_fields(run.isel(simulation=0)):
                for start in range(0, field.sizes["time"], 12 * slice_years):
                    _write_slice(
                        files.runs, label, name, field.isel(time=slice(start, start + 12 * slice_years))
                    )
    return files


def _raw_fields(run: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    for name, field in run.data_vars.items():
        if name == "pr":
            convective = 0.1 + 0.7 * np.cos(np.radians(run["lat"])) ** 2
            yield "PRECC", field * convective / _MM_PER_DAY_IN_M_PER_S
            yield "PRECL", field * (1 - convective) / _MM_PER_DAY_IN_M_PER_S
        else:
            yield "TREFHT" if name == "tas" else str(name), field


def _write_slice(folder: Path, label: str, name: str, field: xr.DataArray) -> None:
    component, units, long_name = _RAW[name]
    first, last = int(field["year"][0]), int(field["year"][-1])
    starts = [cftime.DatetimeNoLeap(n // 12, n % 12 + 1, 1) for n in range(first * 12, last * 12 + 13)]
    edges = cftime.date2num(starts, _TIME_UNITS).astype(float)
    lat, lon, bounds, fill = field["lat"].values, field["lon"].values, ("time_bnds", "nbnd"), None
    if component == "clm2":
        # CLM keeps its coordinates in single precision, and they miss CAM's in the last digit.
        lat, lon = (np.nextafter(axis.astype(np.float32), np.float32(0)) for axis in (lat, lon))
        bounds, fill = ("time_bounds", "hist_interval"), _LAND_FILL
    described = {"units": units, "long_name": long_name, "cell_methods": "time: mean"}
    data = xr.Dataset(
        {
            name: (
                ("time", "lat", "lon"),
                field.transpose("time", "lat", "lon").values.astype("f4"),
                described,
            ),
            bounds[0]: (("time", bounds[1]), np.column_stack([edges[:-1], edges[1:]])),
        },
        {
            "time": ("time", edges[1:], {"units": _TIME_UNITS, "calendar": "noleap", "bounds": bounds[0]}),
            "lat": ("lat", lat, {"units": "degrees_north", "long_name": "latitude"}),
            "lon": ("lon", lon, {"units": "degrees_east", "long_name": "longitude"}),
        },
        {"case" if component == "cam" else "case_id": f"{_CASE}.{label}", "synthetic": "yes"},
    )
    encoding = {key: {"_FillValue": fill if key == name else None} for key in data.variables}
    data.to_netcdf(folder / f"{_CASE}.{label}.{component}.h0.{name}.{first}01-{last}12.nc", encoding=encoding)
