"""Attribute the warming in observed records to its causes, with no runs but an emulator's."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.data.axes import annual_axis
from climsignal.data.facts import Facts
from climsignal.data.forcing import TableLike
from climsignal.data.reading import RunsLike
from climsignal.data.temperature_record import TemperatureRecord, read_records
from climsignal.emulator.constraint import SIGNALS, ModelWarming
from climsignal.emulator.emulator import Emulator
from climsignal.indicator.attributed import Attributed, attributed_dataset, last_decade
from climsignal.indicator.settings import Years, checked_span, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.threads import one_thread

AGENTS = {"human": (1, 1, 0), "greenhouse": (1, 0, 0), "aerosol": (0, 1, 0), "natural": (0, 0, 1)}
"""Each agent as a sum of `SIGNALS`."""
# The human signal may take any size that the record calls for, or the models would show it in every record.
_SCALING = 3.0 * np.array(AGENTS["human"])


@one_thread()
def attribute(
    records: RunsLike,
    *,
    variables: str | None = None,
    period: Years | None = None,
    emulator: str | Path | Emulator = "builtin:cmip6",
    forcing: TableLike | None = None,
    scenario: str | None = None,
) -> xr.Dataset:
    """The global warming from all human causes, greenhouse gases, aerosol and natural causes.

    The climate models' responses to each agent are conditioned on the record. Observed records blend sea
    surface with air temperature, and the results are in the record's own measure.

    Parameters
    ----------
    records
        Global mean series or grids with gaps, of 30 years or more, as paths or xarray objects. Each is
        treated alone. A grid must lately cover 60 % of the globe, and years under 10 % are left out. Columns
        named `Realization N`, or members that share their yearly changes, are one record's realisations, and
        give its error of observation. Confidence limits are not used.
    variables
        The one variable or column that holds the temperature, if that is unclear.
    period
        The first and last year of the headline. By default, each record's last ten.
    emulator
        Of five or more families of climate models, with aerosol and natural forcing among its inputs.
    forcing
        Its forcing table, from 1850. A built-in emulator needs none.
    scenario
        The table's scenario that happened. By default its only one, or else ssp245 or rcp45.

    Returns
    -------
    xarray.Dataset
        `attributed(simulation, agent, time)` in K above 1850–1900, with its 90 % interval in
        `attributed_lower` and `_upper`, and the record on the same zero as `observed`. `period_attributed`
        and `period_observed` are their means over `period`. `greenhouse` is all human forcing but aerosol.
        Unless `observes_base`, the zero of `observed` is modelled.

    Examples
    --------
    >>> attribute("HadCRUT5.csv", period=(2010, 2019))["period_attributed"].sel(agent="human")
    """
    period, read = checked_span(period, "--period"), read_records(records, variables)
    emulator = emulator if isinstance(emulator, Emulator) else Emulator.load(emulator, "cpu")
    warming = ModelWarming.of(emulator.models, emulator.model_weights, forcing, scenario)
    read = [warming.covered(record) for record in read]
    means = warming.global_means()[..., warming.years <= max(record.years[-1] for record in read)]
    _require_agents(warming, means)
    found, details = zip(
        *(_attribute(warming, means[:, :-1], record, period) for record in read), strict=True
    )
    years = warming.years[: means.shape[-1]]
    results = attributed_dataset(found, list(AGENTS), years, "K")
    for name, (text, units) in _DETAILS.items():
        results[name] = "simulation", [each[name] for each in details], {"long_name": text, **units}
    synthetic = emulator.synthetic or any(record.facts.synthetic for record in read)
    about = {
        "prior": emulator.name,
        "climate_models": len(warming.models),
        "families": len(set(warming.families)),
        "scenario": warming.scenario,
    }
    coordinates = {"simulation": [record.name for record in read], **annual_axis(years)}
    return results.assign_coords(coordinates).assign_attrs(about | Facts(synthetic).attributes())


_DETAILS: dict[str, tuple[str, dict[str, str]]] = {
    "first_year": ("First year of the record", {}),
    "last_year": ("Last year of the record", {}),
    "observes_base": ("The record covers 1850–1900. If not, the zero of `observed` is modelled", {}),
    "realisations": ("Realisations that give the error of observation", {}),
    "fast_variability": ("Standard deviation of the fast AR(1) part of the residual", {"units": "K"}),
    "slow_variability": ("Standard deviation of the slow AR(1) part of the residual", {"units": "K"}),
}


def _attribute(
    warming: ModelWarming, means: np.ndarray, record: TemperatureRecord, period: Years | None
) -> tuple[Attributed, dict[str, Any]]:
    """`means` are the (model, signal, year) global means."""
    first, last = record.years[[0, -1]].tolist()
    period, years = period or last_decade(record.years), warming.years[warming.years <= last]
    if period[0] < years[0] or period[1] > last:
        raise InputError(
            f"--period {span_text(period)} must lie within {span_text((years[0], last))}, as {record.name} "
            "and the forcing reach no further."
        )
    signals, means = warming.as_observed(record)[:, :-1], means[..., : len(years)]
    posterior = warming.posterior(record, signals, _SCALING)
    within = (period[0] <= years) & (years <= period[1])
    columns = np.concatenate([means, means[..., within].mean(-1, keepdims=True)], -1)
    targets = np.einsum("msy,as->msay", columns, np.array(list(AGENTS.values())))
    best = posterior.mean(targets)
    reach = ndtri(0.95) * posterior.standard_deviation(targets) * warming.inflation(posterior, targets)

    base = record.years <= PREINDUSTRIAL[1]
    if observes_base := bool(base.sum() > 0.9 * (PREINDUSTRIAL[1] - PREINDUSTRIAL[0])):
        zero = record.values[base].mean()
    else:
        forced = posterior.mean(means)[record.years - years[0]]
        zero = posterior.offset(record.values - forced)
    observed = np.full(len(years), np.nan)
    observed[record.years - years[0]] = record.values - zero
    details = {
        "first_year": first,
        "last_year": last,
        "observes_base": observes_base,
        "realisations": record.realisations,
        "fast_variability": posterior.variability.fast_sd,
        "slow_variability": posterior.variability.slow_sd,
    }
    bounds = np.array([best, best - reach, best + reach])
    return Attributed(years, PREINDUSTRIAL, period, observed, bounds[..., :-1], bounds[..., -1]), details


def _require_agents(warming: ModelWarming, means: np.ndarray) -> None:
    for model in warming.models:
        for signal, predictors in SIGNALS.items():
            if predictors[0] not in model.driver.predictors:
                raise InputError(
                    f"{model.name} has no {signal} forcing among its inputs. Fit the emulator with "
                    "a table of erf_total_wm2, erf_aerosol_wm2, erf_volcanic_wm2 and erf_solar_wm2."
                )
    if np.abs(means[:, -1]).max() > 1e-3:
        raise InputError(
            "An input other than greenhouse, aerosol and natural forcing changes during the record, and "
            "belongs to no agent. Fit the emulator without it, or hold it constant in the table."
        )
