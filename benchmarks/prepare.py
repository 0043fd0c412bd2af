"""Monthly 192×288 files to one file of annual 4° maps, against xarray with xarray-regrid."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
import xarray_regrid  # noqa: F401  (adds the `regrid` accessor)

from benchmarks.harness import Comparison, measure, of_memory_peak
from climsignal.workflows.preparing import prepare_files

LAT, LON = np.linspace(-90, 90, 192), np.arange(288) * 1.25
MEMBERS, FIRST_YEARS, YEARS_A_FILE = 3, (2020, 2060), 40
CMIP_FILL = {"_FillValue": np.float32(1e20), "missing_value": np.float32(1e20)}
STORAGE = {"uncompressed": {}, "deflated": {"zlib": True, "complevel": 1, "shuffle": True}}


def write_runs(folder: Path, storage: dict) -> None:
    """CMIP-style files of a made-up field: smooth, with a seasonal cycle, a trend and noise in each cell."""
    folder.mkdir()
    lat, lon = np.radians(LAT)[:, None], np.radians(LON)
    climate = (250 + 50 * np.cos(lat) + 5 * np.cos(lat) * np.sin(3 * lon)).astype("f4")
    noise = np.random.default_rng(0).normal(0, 0.5, (12 * YEARS_A_FILE, 192, 288)).astype("f4")
    for member in range(1, MEMBERS + 1):
        for first in FIRST_YEARS:
            time = xr.date_range(f"{first}-01-01", periods=len(noise), freq="MS", calendar="noleap")
            years = first - 2020 + np.arange(len(noise))[:, None, None] / 12
            signal = (10 * np.sin(2 * np.pi * years) * np.sin(lat) + 0.03 * years + member).astype("f4")
            label = f"r{member}i1p1f1"
            xr.Dataset(
                {"tas": (("time", "lat", "lon"), climate + signal + noise, {"units": "K"})},
                {
                    "time": time.shift(15, "D"),
                    "lat": ("lat", LAT, {"units": "degrees_north"}),
                    "lon": ("lon", LON, {"units": "degrees_east"}),
                },
                {"source_id": "M", "experiment_id": "ssp585", "variant_label": label},
            ).to_netcdf(
                folder / f"tas_Amon_M_ssp585_{label}_gn_{first}01-{first + YEARS_A_FILE - 1}12.nc",
                encoding={"tas": {**storage, "chunksizes": (1, 192, 288), **CMIP_FILL}},
            )


def by_resampling(tas: xr.DataArray) -> xr.DataArray:
    """Day-weighted years as xarray's users take them: right on any calendar, from any first month."""
    days = tas["time"].dt.days_in_month.astype("f4")
    return (tas * days).resample(time="YS").sum(skipna=False) / days.resample(time="YS").sum()


def by_twelves(tas: xr.DataArray) -> xr.DataArray:
    """The fastest way that we found in xarray. It holds only for whole no-leap years, as these are."""
    shares = (tas["time"].dt.days_in_month / 365).astype("f4")
    return (tas * shares).coarsen(time=12).reduce(np.sum)


BASELINES = {"`resample`": by_resampling, "`coarsen`, tuned to these files": by_twelves}


def with_xarray(folder: Path, out: Path, annual_mean: Callable[[xr.DataArray], xr.DataArray]) -> None:
    """Lazy, in chunks of whole years, with the time mean first so that a twelfth of the maps is regridded."""
    members = [sorted(folder.glob(f"*_r{member}i*")) for member in range(1, MEMBERS + 1)]
    target = xr.Dataset(coords={"lat": np.arange(-88.0, 90, 4), "lon": np.arange(2.0, 360, 4)})
    with xr.open_mfdataset(
        members,
        combine="nested",
        concat_dim=["member", "time"],
        chunks={"time": 120},
        data_vars=["tas"],
        coords="minimal",
        compat="override",
        join="override",
    ) as runs:
        annual = annual_mean(runs["tas"]).rename("tas")
        annual.regrid.conservative(target, latitude_coord="lat").drop_encoding().to_netcdf(out)


def agreement(our_file: Path, their_file: Path) -> str:
    apart = np.abs(xr.load_dataset(our_file)["tas"].values - xr.load_dataset(their_file)["tas"].values)
    summary = f"{apart.mean():.1g} K on average, {apart.max():.1g} K at most"
    # xarray-regrid only approximates the area of a row that the new grid cuts.
    if not (apart.mean() < 0.01 and apart.max() < 0.1):
        raise AssertionError(f"The results differ by {summary}")
    return summary


def compare(folder: Path, storage: str) -> Iterator[Comparison]:
    runs, our_file, their_file = folder / "runs", folder / "ours.nc", folder / "theirs.nc"
    write_runs(runs, STORAGE[storage])
    months = 12 * YEARS_A_FILE * len(FIRST_YEARS)
    ours = measure(lambda: prepare_files(runs, our_file, annual=True, grid=4, overwrite=True), repeats=5)
    for name, annual_mean in BASELINES.items():
        baseline = measure(partial(with_xarray, runs, their_file, annual_mean), repeats=5)
        yield Comparison(
            f"`prepare`, {MEMBERS} × {months} {storage} months at 192×288 to annual 4°, against {name}",
            ours,
            baseline,
            target=2,
            agreement=agreement(our_file, their_file),
            throughput=of_memory_peak(4 * MEMBERS * months * LAT.size * LON.size, ours.seconds),
        )


def run() -> list[Comparison]:
    comparisons: list[Comparison] = []
    for storage in STORAGE:
        with tempfile.TemporaryDirectory() as folder:
            comparisons += compare(Path(folder), storage)
    return comparisons
