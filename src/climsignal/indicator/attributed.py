"""Changes that are attributed to causes, in the one form that `attribute` and `extract` give."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from climsignal.indicator.settings import Years, span_text

EDGES = {"": "", "_lower": ", 5th percentile", "_upper": ", 95th percentile"}
"""The suffix of a best estimate and of each end of its interval, with that of its long name."""


class Attributed(NamedTuple):
    """One record's changes from `base`."""

    years: np.ndarray
    base: Years
    period: Years
    observed: np.ndarray
    """(year,), NaN where the record has none."""
    annual: np.ndarray
    """(edge, agent, year)."""
    in_period: np.ndarray
    """(edge, agent)."""


def last_decade(years: np.ndarray) -> Years:
    return int(years[-1]) - 9, int(years[-1])


def attributed_dataset(
    records: Sequence[Attributed | None], agents: Sequence[str], years: np.ndarray, units: str
) -> xr.Dataset:
    """Along `simulation`, `agent` and `time`, which has these `years`. What a record lacks is NaN."""
    observed = np.full((len(records), len(years)), np.nan)
    annual = np.full((len(EDGES), len(records), len(agents), len(years)), np.nan)
    in_period, period_observed = annual[..., 0].copy(), observed[:, 0].copy()
    for row, record in enumerate(records):
        if record is not None:
            columns = np.searchsorted(years, record.years)
            observed[row, columns], in_period[:, row] = record.observed, record.in_period
            annual[:, row][..., columns] = record.annual
            period_observed[row] = observed[
                row, (record.period[0] <= years) & (years <= record.period[1])
            ].mean()

    def about(text: str) -> dict[str, str]:
        return {"long_name": text, "units": units} if units else {"long_name": text}

    results = xr.Dataset(coords={"agent": list(agents)})
    for (edge, text), series, means in zip(EDGES.items(), annual, in_period, strict=True):
        title = f"Change from the base that is attributed to the agent{text}"
        results[f"attributed{edge}"] = ("simulation", "agent", "time"), series, about(title)
        results[f"period_attributed{edge}"] = ("simulation", "agent"), means, about(f"{title}, in the period")
    return results.assign(
        observed=(("simulation", "time"), observed, about("Observed change from the base")),
        period_observed=(
            "simulation",
            period_observed,
            about("Observed change from the base, in the period"),
        ),
        base=("simulation", [span_text(record.base) if record else "" for record in records]),
        period=("simulation", [span_text(record.period) if record else "" for record in records]),
    )


def attributed_metrics(results: xr.Dataset) -> list[dict[str, Any]]:
    """For `metrics.json`: each record's changes in its period."""
    plain = results.reset_coords(drop=True)
    table = (
        plain[["base", "period", "period_observed"]]
        .to_dataframe()
        .rename(columns={"period_observed": "observed"})
    )
    for agent, edge in product(results["agent"].values, EDGES):
        table[f"{agent}{edge}"] = plain[f"period_attributed{edge}"].sel(agent=agent).values
    return table.rename_axis("name").reset_index().to_dict("records")
