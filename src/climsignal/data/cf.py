"""What the CF conventions ask a written file to say of itself and of its variables."""

from typing import Any

import cftime
import numpy as np
import xarray as xr

from climsignal import __version__
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.periods import is_undeclared, season_months
from climsignal.data.variables import VARIABLES

TIME_UNITS = "days since 1850-01-01"
COORDINATES = {
    "lat": {"standard_name": "latitude", "long_name": "Latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "long_name": "Longitude", "units": "degrees_east"},
    "area": {"standard_name": "cell_area", "long_name": "Cell area", "units": "m2"},
}

# CF has standard names for the anomalies of these alone.
_WITH_ANOMALIES = ("air_temperature", "surface_temperature", "sea_surface_temperature")
_DAILY_EXTREMES = {"tasmax": "maximum", "tasmin": "minimum"}


def file_attributes(data: xr.Dataset) -> dict[str, Any]:
    """The dataset's own attributes, with a title and a line of history, and no claim that it inherited."""
    facts = Facts.of(data)
    yearly = "Yearly" if is_undeclared(data) else "Annual"
    period = data.attrs.get("season") or ("Monthly" if "month" in data.coords else yearly)
    origin = "drawn by an emulator" if facts.emulated else "prepared by climsignal"
    title = f"{period} {', '.join(map(str, data.data_vars))}, {origin}"
    if facts.synthetic:
        title += " (synthetic)"
    line = f"written by climsignal {__version__}"  # With no date, so that a job gives the same file twice.
    history = "\n".join(filter(None, [line, data.attrs.get("history")]))
    kept = {key: value for key, value in data.attrs.items() if key != "Conventions"}
    return {"title": title, "source": f"climsignal {__version__}", **kept, "history": history}


def field_attributes(field: xr.DataArray) -> dict[str, Any]:
    name, attributes = str(field.name), dict(field.attrs)
    attributes.setdefault("long_name", name)
    anomalous = bool(VariableFacts.of(field).anomaly)
    if known := VARIABLES.get(name):
        attributes.pop("standard_name", None)
        if known.standard_name and (not anomalous or known.standard_name in _WITH_ANOMALIES):
            attributes["standard_name"] = (
                f"{known.standard_name}_anomaly" if anomalous else known.standard_name
            )
        if known.quantity == "temperature":
            attributes["units_metadata"] = f"temperature: {'difference' if anomalous else 'on_scale'}"
    if "time" in field.dims:
        daily = f" (comment: of each day's {_DAILY_EXTREMES[name]})" if name in _DAILY_EXTREMES else ""
        attributes["cell_methods"] = f"area: mean time: mean{daily}"
    if "area" in field.coords:
        attributes["cell_measures"] = "area: area"
    if not attributes.get("units"):
        attributes.pop("units", None)
    return attributes


def time_bounds(data: xr.Dataset, calendar: str = "noleap") -> np.ndarray:
    """The first moment of each step and the first after it, (time, 2), as dates."""
    starts, months = data["year"].values.astype(int) * 12, range(12)
    if "month" in data.coords:
        starts, months = starts + data["month"].values - 1, range(1)
    elif "season" in data.attrs:
        months = season_months(data.attrs["season"])
    edges = starts[:, None] + np.array([months.start, months.stop])
    zero = True if edges.min() < 12 else None
    dates = [
        cftime.datetime(edge // 12, edge % 12 + 1, 1, calendar=calendar, has_year_zero=zero)
        for edge in edges.ravel().tolist()
    ]
    return np.reshape(np.array(dates, object), edges.shape)
