"""The forced global mean temperature as a driver, as in MESMER (Beusch et al. 2020)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NoReturn, Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from climsignal.data.assessed import ASSESSED_WARMING, PREINDUSTRIAL
from climsignal.data.forcing_series import stands_alone
from climsignal.emulator.drivers.predictors import GMT
from climsignal.emulator.drivers.table import HOTTEST_START, ForcingTable
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.runs import FieldReader, Run, Stretch
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import GLOBAL_AREA_M2, SPHERE_AREA_M2

# With one member this halves a cycle of 40 years. More members are smoothed less.
_STIFFNESS = (40 / (2 * np.pi)) ** 4
_LEAST_YEARS = 5
# In K: how far from zero the median member may be over 1850–1900, or over a later base, during which the
# world warms fast; and how far any member may be.
_OFF_PREINDUSTRIAL, _OFF_LATER_BASE, _MEMBER_OFF_BASE = 0.1, 0.25, 0.4
# In K. Climate models are this close to the observed warming; the usual later bases are 0.6 to 0.9 K from it.
_OFF_OBSERVED = 0.4
# In K: what even the coolest scenario adds from 2020 to 2030.
_SURE_TO_COME = 0.15
# Observed warming above 1850–1900, to about a tenth of a degree.
_OBSERVED = {1900: 0.0, 1940: 0.25, 1970: 0.28, 1985: 0.5, 2005: 0.85, 2020: 1.24}
_USUAL_BASES = ((1951, 1980), (1961, 1990), (1971, 2000), (1901, 2000))

Scenarios = Mapping[Stretch, str]
"""Each run's scenario, as a table would name it."""


@dataclass(frozen=True, eq=False)
class WarmingBase(Part):
    """gmt = T − `temperature`, for the forced global mean temperature T."""

    years: tuple[int, int]
    temperature: float | None
    """None if the training runs' gmt came from a table."""
    lags: np.ndarray | None = axes("slope_or_intercept predictor timescale", default=None)
    """Each lagged feature of the training runs, as a line in its predictor."""

    @classmethod
    def fit(
        cls, runs: Scenarios, ensemble: xr.Dataset, table: ForcingTable, years: tuple[int, int]
    ) -> tuple[Self, ForcingTable]:
        """With it comes the table of the runs' gmt, which is found from their tas unless `table` has it."""
        if GMT in table.frame:
            return cls(years, None), warming_above(years, table, *sorted(set(runs.values())))
        forced = forced_global_mean(runs, ensemble)
        base = cls(years, _base_temperature(forced, years))
        return base, base._table(forced)

    def with_lags(self, runs: Sequence[Run]) -> Self:
        features = np.concatenate([run.features.mean(1) for run in runs]).transpose(1, 0, 2)
        centred = features - features.mean(1, keepdims=True)
        slopes = (centred * centred[..., :1]).sum(1) / ((centred[..., :1] ** 2).sum(1) + 1e-12)
        return replace(
            self, lags=np.stack([slopes, (features - slopes[:, None] * features[..., :1]).mean(1)])
        )

    def at_level(self, predictors: np.ndarray) -> np.ndarray:
        """(..., predictor, timescale) features of a warming level, as the training runs had in passing it."""
        assert self.lags is not None
        return predictors[..., None] * self.lags[0] + self.lags[1]

    def table_of(self, runs: Scenarios, ensemble: xr.Dataset, table: ForcingTable) -> ForcingTable:
        """For other runs of the same climate model."""
        if GMT in table.frame or self.temperature is None:
            return warming_above(self.years, table, *sorted(set(runs.values())))
        notify("The emulator is given these runs' own smoothed global mean, so that part is not tested.")
        return self._table(forced_global_mean(runs, ensemble))

    def _table(self, forced: pd.DataFrame) -> ForcingTable:
        return ForcingTable(forced.assign(**{GMT: forced[GMT] - self.temperature}))


def warming_above(base: tuple[int, int], table: ForcingTable, *scenarios: str) -> ForcingTable:
    """`table` with these scenarios' gmt measured from the years `base`, or else a refusal.

    Values move only where the table says that its zero is another: in its units, as `K above 1995-2014`, or
    by being the output of a simple climate model, which counts from its own first year.
    """
    if GMT not in table.frame or table.frame.empty:
        return table
    rebased, notices = _rebased(base, table, scenarios)
    for notice in notices:
        notify(notice)
    return rebased


@lru_cache(maxsize=8)
def _rebased(
    base: tuple[int, int], table: ForcingTable, scenarios: tuple[str, ...]
) -> tuple[ForcingTable, list[str]]:
    frame, (first, last), moved = table.frame, base, {}
    stated, is_modelled = frame.attrs.get("base"), frame.attrs.get("simple_model")
    for scenario in scenarios:
        warming = table.annual(scenario, GMT)
        within = warming.reindex(range(first, last + 1))
        if stands_alone(scenario):  # Its years are not the calendar's.
            _check_zero(warming, base, scenario, is_stated=True)
        elif within.notna().all(axis=None) and (stated != base if stated else is_modelled):
            moved[scenario] = within.mean()
        elif stated and stated != base:
            if not {stated, base} <= set(ASSESSED_WARMING):
                raise InputError(
                    f"The table's gmt is above {stated[0]}–{stated[1]}, and the emulator's above "
                    f"{first}–{last}. Add the warming between the two, or give rows for {first}–{last}."
                )
            moved[scenario] = pd.Series(
                ASSESSED_WARMING[base][0] - ASSESSED_WARMING[stated][0], warming.columns
            )
        else:
            _check_zero(warming, base, scenario, is_stated=bool(stated))
    if not moved:
        return table, []
    notices = [
        f"The gmt of {scenario} is measured from {first}–{last}, which adds {-zero.median():.2f} K."
        for scenario, zero in moved.items()
    ]
    return table.less(GMT, moved), notices


def _check_zero(warming: pd.DataFrame, base: tuple[int, int], scenario: str, is_stated: bool) -> None:
    """Refuse (year, member) `warming` whose values show that it is not measured from `base`."""
    median, period = warming.median(axis=1), f"{base[0]}–{base[1]}"
    within, is_level = warming.loc[base[0] : base[1]], (warming.max() == warming.min()).all()

    def refuse(evidence: str) -> NoReturn:
        raise InputError(
            f"gmt is warming above the base period, {period}, but {scenario} {evidence}. Measure it from "
            "those years, or state its base in the heading, as `gmt (K above 1995-2014)`."
        )

    if (start := warming.bfill().iloc[0].max()) > HOTTEST_START:
        refuse(f"starts at {start:.4g}, like an absolute temperature")
    if is_level or stands_alone(scenario):
        return
    if len(within) > 0.9 * (base[1] - base[0]):
        means = within.mean()
        if abs(means.median()) > (_OFF_LATER_BASE if base[0] > 1900 else _OFF_PREINDUSTRIAL):
            refuse(f"averages {means.median():.2f} K over those years")
        if means.abs().max() > _MEMBER_OFF_BASE:
            refuse(f"has a member that averages {means.iloc[means.abs().argmax()]:.2f} K over those years")
        return
    if is_stated or base[0] < PREINDUSTRIAL[0] or base[1] > 2030 or median.index[-1] < 1950:
        return
    for first, last in _USUAL_BASES if base == PREINDUSTRIAL else ():
        if abs(median.reindex(range(first, last + 1)).mean(skipna=False)) < 0.02:
            refuse(f"averages zero over {first}–{last}")
    recent = median.loc[1995:2024]
    if len(recent) < 5:  # Of a later table only the start: ten years of warming would hide another base.
        recent = median.iloc[:3] if median.index[-1] > 2024 else median.iloc[-10:]
    expected = _observed(recent.index) - _observed(range(base[0], base[1] + 1))
    # A later base lowers the values. Only where the emulator's own is late can an earlier one raise them.
    most = expected + _OFF_OBSERVED + 0.05 * max(recent.index[-1] - 2020, 0) if base[0] > 1900 else np.inf
    least = expected - _OFF_OBSERVED + np.interp(recent.index[0], (2020, 2030), (0, _SURE_TO_COME))
    if not least <= recent.mean() <= most:
        refuse(
            f"averages {recent.mean():.2f} K in {recent.index[0]}–{recent.index[-1]}, where the observed "
            f"warming {'had passed' if recent.index[0] > 2020 else 'was about'} {expected:.1f} K"
        )


def _observed(years: Sequence[int]) -> float:
    return float(np.interp(years, list(_OBSERVED), list(_OBSERVED.values())).mean())


def forced_global_mean(runs: Scenarios, ensemble: xr.Dataset) -> pd.DataFrame:
    """`scenario`, `year` and `gmt` in the runs' own K: a smoothing spline through each ensemble mean.

    A scenario is smoothed together with the years that other runs give before it, such as the historical
    ones.
    """
    if "tas" not in ensemble.data_vars:
        raise InputError(
            "--driver gmt needs tas in the runs. Add it, or give their gmt in the --forcing table."
        )
    reader = FieldReader(ensemble, ["tas"])
    every = pd.concat([_global_mean(run, reader).assign(scenario=name) for run, name in runs.items()])
    lineage, frames = every[~every["scenario"].map(stands_alone)], []
    for scenario, rows in every.groupby("scenario"):
        earlier = lineage[(lineage["year"] < rows["year"].min()) & (not stands_alone(str(scenario)))]
        means = pd.concat([earlier, rows]).groupby("year")[GMT].agg(["mean", "count"])
        years = np.arange(rows["year"].min(), rows["year"].max() + 1)
        if len(means) < _LEAST_YEARS:
            raise InputError(
                f"{scenario} is too short to tell its forced warming. Give {_LEAST_YEARS} years or more."
            )
        spline = scipy.interpolate.make_smoothing_spline(
            means.index, means["mean"], means["count"], _STIFFNESS
        )
        frames.append(pd.DataFrame({"scenario": scenario, "year": years, GMT: spline(years)}))
    return pd.concat(frames, ignore_index=True)


def _base_temperature(forced: pd.DataFrame, base: tuple[int, int]) -> float:
    lineage = forced[~forced["scenario"].map(stands_alone)]
    control = forced[forced["scenario"].str.contains("pi-?control|pre-?ind", case=False)]
    # A control is preindustrial whatever its years are called, and an experiment beside it is not.
    if len(control) and base == PREINDUSTRIAL and not lineage["year"].between(*base).any():
        notify(f"gmt is measured from the mean of {control['scenario'].iloc[0]}.")
        return float(control[GMT].mean())
    by_year = next(rows for rows in (lineage, control, forced) if len(rows)).groupby("year")[GMT].mean()
    for (first, last), (warming, source) in (
        ASSESSED_WARMING if base == PREINDUSTRIAL else {base: (0, "")}
    ).items():
        if len(within := by_year.loc[first:last]) >= (last - first + 1) * (1 if warming else 0.5):
            if warming:
                notify(
                    f"The runs do not reach back to 1850–1900, so their {first}–{last} is taken to be "
                    f"{warming} K warmer, as observed ({source}). To measure gmt from years of the runs, "
                    "fit with --base."
                )
            return float(within.mean()) - warming
    raise InputError(
        f"The runs cover {by_year.index[0]}–{by_year.index[-1]}, and so not the base period "
        f"{base[0]}–{base[1]}. Choose years that they do cover with --base, and measure gmt from those."
    )


def _global_mean(run: Stretch, reader: FieldReader) -> pd.DataFrame:
    area, means = reader.cells.area, []
    for span in reader.spans(run.first_year, run.last_year):
        fields = reader.read(run.label, *span)[:, 0]
        covered = np.isfinite(fields) @ area
        if covered.min() < GLOBAL_AREA_M2:
            raise InputError(
                f"tas covers {covered.min() / SPHERE_AREA_M2:.0%} of the globe in {run.label}, so it gives "
                "no global mean. Give the runs' gmt in the --forcing table."
            )
        means.append((np.nan_to_num(fields) @ area / covered).reshape(-1, reader.steps_per_year).mean(1))
    return pd.DataFrame({"year": run.years, GMT: np.concatenate(means)})
