"""The runs and records that a user gives, and what their scenarios' names say of their forcing."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely
import xarray as xr

from climsignal.data.outlines import read_outlines
from climsignal.data.reading import RunsLike, as_ensemble
from climsignal.indicator.settings import Years, listed
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

Outlines = Mapping[str, shapely.Geometry]
RegionsLike = str | Path | Outlines

# The SSPs part in 2015, and they and the RCPs hardly differ until about 2030.
LAST_SHARED_YEAR, LAST_SIMILAR_YEAR = 2015, 2030
_NATURAL_ONLY = re.compile(r"(^|[^a-z]|hist|historical)nat(ural)?(only)?($|[^a-z])", re.IGNORECASE)
# The other experiments of DAMIP, AerChemMIP and the DECK that lack some of the forcings that happened.
_SOME_FORCINGS = re.compile(
    r"(hist(orical)?|ssp\d+|rcp\d+)[\W_]*(ghg|aer|co2|sol|volc|strato3|totalo3|lu|nolu|misc|ant|pi|1950)"
    r"|(ghgs?|aer|aerosols?|co2|solar|volcanic|ozone|anthro[a-z]*)[\W_]*only|abrupt|1pct",
    re.IGNORECASE,
)
_ALL_FORCINGS = re.compile(r"historical|ssp\W?\d|rcp\W?\d|all[\W_]*forcing", re.IGNORECASE)
_UNFORCED = re.compile(r"pi-?control", re.IGNORECASE)


def as_runs(runs: RunsLike, variables: Sequence[str] = ()) -> xr.Dataset:
    """One ensemble. If it comes from files, its `file` attribute names them for messages."""
    given = runs if isinstance(runs, list | tuple) else [runs]
    # A dataset may hold a season's means under a name of their own, such as `tas_DJF`.
    data = as_ensemble(runs, None if isinstance(runs, xr.Dataset) else list(variables) or None)
    files = [str(each) for each in given if isinstance(each, str | Path)]
    return data.assign_attrs(file=listed(files)) if files else data


def as_records(observations: RunsLike, variables: Sequence[str]) -> list[xr.Dataset]:
    """An ensemble for each item of a list, as their grids and zeros may differ.

    A lone record is known by its file.
    """
    records = []
    for given in observations if isinstance(observations, list | tuple) else [observations]:
        data = as_runs(given, variables)
        lone = isinstance(given, str | Path) and data.sizes["simulation"] == 1
        records.append(data.assign_coords(simulation=[Path(str(given)).stem]) if lone else data)
    return records


def as_outlines(regions: RegionsLike | None) -> Outlines | None:
    return read_outlines(regions) if isinstance(regions, str | Path) else regions


def is_natural_only(scenario: str) -> bool:
    """`hist-nat`, `historicalNat`, `ssp245-nat` and `natural-only` are."""
    return bool(_NATURAL_ONLY.search(scenario))


def is_unforced(scenario: str) -> bool:
    return bool(_UNFORCED.search(scenario))


def lacks_forcings(scenario: str) -> bool:
    """Whether the name says that some are left out, as `hist-nat`, `hist-GHG` and `piControl` do."""
    return is_natural_only(scenario) or is_unforced(scenario) or bool(_SOME_FORCINGS.search(scenario))


def has_human_forcing(scenario: str) -> bool:
    """Whether the name says so."""
    return not is_natural_only(scenario) and any(p.search(scenario) for p in (_SOME_FORCINGS, _ALL_FORCINGS))


def shares_forcing(scenario: str, trained_on: str, period: Years, is_base: bool) -> bool:
    """Whether a run's climate in `period` may be taken for the training runs'. In the base it is the zero."""
    if _plain(scenario) == _plain(trained_on):
        return True
    if not is_base and (is_natural_only(scenario) or is_unforced(scenario)):
        return False
    return period[0] <= LAST_SHARED_YEAR or period[1] <= LAST_SIMILAR_YEAR


def one_scenario(runs: xr.Dataset, wanted: str | None) -> tuple[np.ndarray, str]:
    """The numbers of the runs that follow one scenario, and its name."""
    labels = runs["scenario"].values if "scenario" in runs.coords else ""
    scenarios = np.broadcast_to(labels, runs.sizes.get("simulation", 1)).astype(str)
    held = sorted(set(scenarios.tolist()))
    if held == [""]:
        return np.arange(len(scenarios)), wanted or ""
    listed = ", ".join(name or "(unnamed)" for name in held)
    if wanted is None:
        complete = [name for name in held if not lacks_forcings(name)] or held
        candidates = [name for name in complete if name != "historical"] or complete
        if len(candidates) > 1:
            raise InputError(
                f"The runs follow several scenarios ({listed}), and a year means something only within "
                "one. Choose it with --scenario."
            )
        if partial := [name for name in held if name not in complete]:
            notify(f"Left out the runs of {', '.join(partial)}, which lack some forcings.")
        if len(complete) > 1:
            notify(f"Left out the historical runs that do not go on into {candidates[0]}.")
    else:
        candidates = [name for name in held if _plain(name) == _plain(wanted)]
        if not candidates:
            raise InputError(f"No run follows the scenario {wanted}. The runs follow {listed}.")
    return np.flatnonzero(np.isin(scenarios, candidates)), candidates[0]


def _plain(scenario: str) -> str:
    """`RCP8.5` is `rcp85`."""
    return "".join(filter(str.isalnum, scenario.lower()))
