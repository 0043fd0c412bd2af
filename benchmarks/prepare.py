"""Monthly 192×288 files to one file of annual 4° maps, against xarray with xarray-regrid."""

import tempfile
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


def with_xarray(folder: Path, out: Path) -> None:
    """Lazy, in chunks of whole years, with the time mean first so that a twelfth of the maps is regridded.

    The files are on the no-leap calendar with no gaps, so one row of weights serves every year.
    """
    members = [sorted(folder.glob(f"*_r{member}i*")) for member in range(1, MEMBERS + 1)]
    tas = xr.open_mfdataset(
        members,
        combine="nested",
        concat_dim=["member", "time"],
        chunks={"time": 120},
        data_vars=["tas"],
        coords="minimal",
        compat="override",
        join="override",
    )["tas"]
    shares = (tas["time"].dt.days_in_month / 365).astype("f4")
    annual = (tas * shares).coarsen(time=12).reduce(np.sum).rename("tas")
    target = xr.Dataset(coords={"lat": np.arange(-88.0, 90, 4), "lon": np.arange(2.0, 360, 4)})
    annual.regrid.conservative(target, latitude_coord="lat").drop_encoding().to_netcdf(out)


def compare(folder: Path, name: str) -> Comparison:
    runs, our_file, their_file = folder / "runs", folder / "ours.nc", folder / "theirs.nc"
    write_runs(runs, STORAGE[name])
    ours = measure(lambda: prepare_files(runs, our_file, annual=True, grid=4, overwrite=True), repeats=3)
    baseline = measure(lambda: with_xarray(runs, their_file), repeats=3)
    apart = np.abs(xr.load_dataset(our_file)["tas"].values - xr.load_dataset(their_file)["tas"].values)
    # xarray-regrid weights a source row by its centre's latitude, which tells most at the poles.
    if not (apart.mean() < 0.01 and apart.max() < 0.5):
        raise AssertionError(
            f"The results differ by {apart.mean():.3g} K on average, {apart.max():.3g} K at most"
        )
    months = 12 * YEARS_A_FILE * len(FIRST_YEARS)
    return Comparison(
        f"`prepare`, {MEMBERS} runs × {months} months at 192×288 to annual 4°, {name} files",
        ours,
        baseline,
        target=2,
        agreement=f"{apart.mean():.1g} K on average, {apart.max():.1g} K at most",
        throughput=of_memory_peak(4 * MEMBERS * months * LAT.size * LON.size, ours.seconds),
    )


def run() -> list[Comparison]:
    comparisons = []
    for name in STORAGE:
        with tempfile.TemporaryDirectory() as folder:
            comparisons.append(compare(Path(folder), name))
    return comparisons
