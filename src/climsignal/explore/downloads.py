"""A view as files: its numbers, a figure, and the study that gives them again."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from climsignal.data.output import write_csv
from climsignal.explore import wording
from climsignal.explore.engine import View
from climsignal.runtime.errors import InputError

_STUDY_OPENING = """\
# climsignal assess study.toml --out results
# It gives the explorer's numbers. Its goals' thresholds are examples: the explorer does not use them.
"""


def study_file(view: View) -> bytes:
    files = {key: table.file for key, table in view.tables.items()}
    if len(set(files.values())) < len(files):
        raise InputError("The pinned pathway has another table of the same name. Rename one, and upload it.")
    pathways = [
        {name: files[value] if name in ("forcing", "warming") else value for name, value in pathway.items()}
        for pathway in view.study["pathway"]
    ]
    uploads = "# Keep it in the folder of any table that you uploaded.\n" if files else ""
    return f"{_STUDY_OPENING}{uploads}\n{tomli_w.dumps(view.study | {'pathway': pathways})}".encode()


def numbers_file(view: View) -> bytes:
    """One long table. `low` and `high` bound 90 % of the members in a year, or a period's 90 % interval."""
    parts = []
    for series in wording.all_series(view).values():
        about = {"quantity": series.title, "units": series.units}
        parts.append(pd.DataFrame(series.numbers).assign(statistic="mean", **about))
        for pathway in series.quantiles["pathway"].values:
            low, median, high = series.quantiles.sel(pathway=pathway).values
            columns = {"years": view.results["year"].values, "value": median, "low": low, "high": high}
            outside = wording.is_extrapolated(view, pathway)
            parts.append(
                pd.DataFrame(columns).assign(
                    pathway=pathway, statistic="median", extrapolated=outside, **about
                )
            )
    cells = view.offer.cells
    places: dict[str, Any] = {"lat": cells.lat, "lon": cells.lon}
    if "region" in cells.dims:
        places["region"] = cells.grid["region"].values
    for one in wording.maps(view):
        parts.append(
            pd.DataFrame(places).assign(
                quantity=f"Map: {wording.quantity(view)}. {wording.scale_label(view)}",
                units=wording.units(view),
                pathway=one.title,
                statistic="mean",
                years=wording.period(view),
                value=cells.stack(one.values),
                unclear=cells.stack(one.unclear),
                extrapolated=one.extrapolated,
            )
        )
    order = ["quantity", "pathway", "years", *places, "statistic", "value", "low", "high", "units"]
    table = pd.concat(parts)[[*order, "unclear", "extrapolated"]].dropna(subset="value")
    table = table.astype(dict.fromkeys(("value", "low", "high"), np.float32))
    with io.BytesIO() as file:
        write_csv(table.assign(synthetic=True) if view.offer.synthetic else table, file)
        return file.getvalue()


def figure_file(view: View) -> bytes:
    # Matplotlib would slow the page's start.
    from climsignal.explore.figure import figure_png

    return figure_png(view)


DOWNLOADS: dict[str, tuple[str, Callable[[View], bytes]]] = {
    "numbers.csv": ("text/csv; charset=utf-8", numbers_file),
    "figure.png": ("image/png", figure_file),
    "study.toml": ("application/toml; charset=utf-8", study_file),
}
