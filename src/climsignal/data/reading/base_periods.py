"""Hold the declared base period of anomalies against their values.

xarray keeps attributes through `x - x.sel(...).mean("time")`, so a declared base may be out of date.
"""

import numpy as np
import xarray as xr
from scipy.spatial.distance import pdist

from climsignal.data.assumptions import how_to_assume
from climsignal.data.facts import VariableFacts
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_SAMPLED_CELLS, _COMPARED_CELLS, _SAMPLED_RUNS = 1000, 64, 8


def checked_base(data: xr.Dataset, name: str, declared: str, emulated: bool) -> str:
    """The base period of a variable of an ensemble: as `declared`, unless the values show another.

    Years over which every cell averages zero are the base. Failing those, some run's area mean must be
    near zero over the declared years. An emulator's need not, since its base is that of its training.
    """
    base = VariableFacts(declared).base
    if base is None:
        return declared
    space = data["area"].dims
    stride = max(1, int((data["area"].size / _SAMPLED_CELLS) ** (1 / len(space))))
    sample = data[name].isel(dict.fromkeys(space, slice(None, None, stride)))
    within = (base[0] <= data["year"].values) & (data["year"].values <= base[1])
    if within.any() and _is_zero(_yearly_sums(sample.isel(simulation=0, time=within))[1]):
        return declared
    offsets = []
    for run in range(min(1 if emulated else _SAMPLED_RUNS, data.sizes["simulation"])):
        years, sums, means = _yearly_sums(sample.isel(simulation=run))
        if not run and (found := _zero_years(years, sums)):
            notify(f"{name} is labelled as anomalies from {declared}, but they are from {found}.")
            return found
        means = means[(base[0] <= years) & (years <= base[1])]
        if len(means) >= max(3, 0.8 * (base[1] - base[0] + 1)):
            if emulated or abs(means.mean()) <= means.std(ddof=1) * max(1, 4 / len(means) ** 0.5) + 1e-4:
                return declared
            offsets.append(means.mean())
    if offsets:
        raise InputError(
            f"{name} is labelled as anomalies from {declared}, but averages {offsets[0]:.2g} over those "
            "years. Arithmetic keeps attributes that no longer hold. Name its base period: "
            f"{how_to_assume(f'{name}:anomaly=FIRST:LAST', f'{name}:anomaly=unknown', f'{name}:anomaly=no')}."
        )
    return declared


def _yearly_sums(run: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The years that have values, each cell's sum in them, (year, cell), and their area means."""
    values = run.values.reshape(run.sizes["time"], -1).astype(float)
    years, firsts = np.unique(run["year"].values, return_index=True)
    sums, counts = (
        np.add.reduceat(item, firsts) for item in (np.nan_to_num(values), np.isfinite(values) * 1)
    )
    area = np.nan_to_num(run["area"].values.ravel())
    held = counts @ area > 0
    return years[held], sums[held], sums[held] @ area / (counts[held] @ area)


def _tolerance(sums: np.ndarray) -> float:
    """As a share of what chance leaves of a sum. The fewer the cells, the likelier a zero by chance."""
    cells = len(np.unique(np.abs(sums).sum(axis=0)))
    return 0.02 if cells >= 30 else 1e-4 if cells >= 3 else 0.0


def _is_zero(sums: np.ndarray) -> bool:
    left = np.linalg.norm(sums.sum(axis=0))
    return bool(len(sums) and left <= max(_tolerance(sums), 1e-4) * np.linalg.norm(sums))


def _zero_years(years: np.ndarray, sums: np.ndarray) -> str:
    """`FIRST:LAST` of the years over which every cell sums to zero, or the empty text."""
    sums = sums[:, sums.any(axis=0)]
    sums = sums[:, :: max(1, sums.shape[1] // _COMPARED_CELLS)]
    if not sums.size:
        return ""
    first, stop = np.triu_indices(len(years) + 1, 1)
    left = pdist(np.vstack([np.zeros(sums.shape[1]), sums.cumsum(axis=0)]))
    shares = left / np.linalg.norm(sums) / np.sqrt((stop - first) / len(years))
    best = shares.argmin()
    return f"{years[first[best]]}:{years[stop[best] - 1]}" if shares[best] < _tolerance(sums) else ""
