import cftime
import numpy as np
import pytest
import xarray as xr

from climsignal.data.reading import open_ensemble
from climsignal.runtime.notices import collect_notices


class Files:
    """Writes small files as other programs do. Each map is uniform, so that its value identifies it."""

    lat = np.arange(-75.0, 90, 30)
    lon = np.arange(0.0, 360, 60)

    def __init__(self, folder):
        self.folder = folder

    def maps(self, times, units, values=None, name="tas", unit="K", calendar=None, bounds=None, **attributes):
        values = 280 + np.arange(len(times)) % 20 if values is None else values
        uniform = np.broadcast_to(values, len(times))[:, None, None] * np.ones((len(self.lat), len(self.lon)))
        data = xr.Dataset(
            {name: (("time", "lat", "lon"), uniform, {"units": unit} if unit else {})},
            {"time": ("time", np.asarray(times), {"units": units}), "lat": self.lat, "lon": self.lon},
            attributes,
        )
        if calendar:
            data["time"].attrs["calendar"] = calendar
        if bounds is not None:
            data["time_bnds"] = (("time", "bnds"), bounds)
            data["time"].attrs["bounds"] = "time_bnds"
        return data

    def monthly(self, year=2000, count=12, calendar="standard", stamp=0.5, bounded=True, **options):
        """From January of `year`, stamped this far through each month."""
        units = f"days since {year:04d}-01-01"
        firsts = [cftime.datetime(year + n // 12, n % 12 + 1, 1, calendar=calendar) for n in range(count + 1)]
        edges = cftime.date2num(firsts, units, calendar).astype(float)
        bounds = np.column_stack([edges[:-1], edges[1:]]) if bounded else None
        return self.maps(
            edges[:-1] + stamp * np.diff(edges), units, calendar=calendar, bounds=bounds, **options
        )

    def save(self, data, name="data.nc", **options):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(data, encoding="utf-8") if isinstance(data, str) else data.to_netcdf(path, **options)
        return path

    def open(self, data, name="data.nc", variables=None):
        return open_ensemble(self.save(data, name), variables)

    @staticmethod
    def dates(ensemble):
        """The first and the last step, as `inspect` writes them."""
        months = (
            [f"-{month:02d}" for month in ensemble["month"].values] if "month" in ensemble.coords else [""]
        )
        return tuple(f"{ensemble['year'].values[end]:04d}{months[end]}" for end in (0, -1))

    @staticmethod
    def series(ensemble, name="tas", run=0):
        return ensemble[name].values[run].reshape(ensemble.sizes["time"], -1)[:, 0]

    @staticmethod
    def runs(ensemble):
        return list(
            zip(*(ensemble[key].values.tolist() for key in ("model", "scenario", "member")), strict=True)
        )


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def told():
    """A function that gives all notices so far, as one text."""
    with collect_notices() as heard:
        yield lambda: "\n".join(heard)
