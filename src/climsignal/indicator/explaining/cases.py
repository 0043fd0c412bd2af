"""Everything about single maps: probabilities, attributions and backward optimisation (figures 10, 11)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from climsignal.indicator.explaining.relevance import METHODS, attribute
from climsignal.indicator.inputs.alignment import covers
from climsignal.indicator.inputs.layout import YearlyMaps
from climsignal.indicator.inputs.selection import BASE_YEARS, check_explained
from climsignal.indicator.networks import NetworkEnsemble
from climsignal.indicator.series import detrended
from climsignal.indicator.settings import span_text
from climsignal.indicator.trained import TrainedIndicator
from climsignal.runtime.notices import notify

_LEAST_YEARS_FOR_DEVIATION = 10
MAP_NAMES = {
    "anomaly": "The map, less the baseline",
    "departure": "The map, less the training runs' mean map of the target year",
    "lrp": "Relevance (LRP α1β0) for the winning class; sums to one",
    "lrp_all_classes": "Relevance (LRP α1β0) summed over the classes; sums to one",
    "lrp_epsilon": "Signed relevance (LRP-ε) for the winning class's logit",
    "integrated_gradients": "Years that the cell adds to the date, from the baseline",
    "change": "Change by backward optimisation",
    "change_in_deviations": "That change, in detrended standard deviations",
    "guided_change": "Change by backward optimisation that moves cells only toward the training runs",
}
_NUMBERS = {
    "predicted_year": "Date of the map",
    "target_year": "Date sought by backward optimisation",
    "optimised_year": "Date after the change",
    "converged": "The change reaches the target",
    "guided_converged": "The guided change reaches the target",
}
TOLERANCE_YEARS = 0.5
MOST_STEPS = 400
# One step moves the date by about this many years, and the map by at most this share of a typical one.
_STEP_YEARS, _STEP_SHARE = 2.0, 0.02
# A change as large as this many typical maps no longer says anything about the first one.
_FARTHEST = 3.0


def even_share(trained: TrainedIndicator) -> xr.DataArray:
    return trained.layout.unstack(trained.even_share, long_name="Relevance if no place mattered more")


def explain_years(
    trained: TrainedIndicator, maps: YearlyMaps, years: Sequence[int], target: float | None
) -> xr.Dataset:
    """On `case`: each of `years` in each run that has it. `target` is the map's own year unless given."""
    present, cases = maps.present, []
    check_explained(years, maps.years[present.any(0)])
    for year in dict.fromkeys(years):
        runs = np.flatnonzero(present[:, maps.years == year].any(1))
        cases += [(int(run), year) for run in runs]
    found = [_explain(trained, maps, present[run], run, year, target) for run, year in cases]
    layout, period = trained.layout, span_text(trained.baseline_period)
    variables: dict[str, Any] = {
        name: layout.unstack(np.stack([each[name] for each in found]), ["case"], long_name=text)
        for name, text in MAP_NAMES.items()
    }
    variables |= {name: ("case", [f[name] for f in found], {"long_name": t}) for name, t in _NUMBERS.items()}
    variables["probability"] = (("case", "decade"), np.stack([each["probability"] for each in found]))
    variables["even_share"] = even_share(trained)
    coords = {
        **layout.cells.grid.coords,
        "case_simulation": ("case", [maps.names[run] for run, _ in cases]),
        "case_year": ("case", [year for _, year in cases]),
        "decade": trained.ensemble.centres.numpy(),
    }
    return xr.Dataset(
        variables, coords, {"baseline": f"the training runs' mean map of {period}", "baseline_period": period}
    )


def _explain(
    trained: TrainedIndicator, maps: YearlyMaps, held: np.ndarray, run: int, year: int, target: float | None
) -> dict[str, Any]:
    networks, climate = trained.networks_without(trained.folds_of(maps)[run]), trained.climate
    values = torch.from_numpy(maps.values[run, maps.years == year])
    baseline, target = torch.from_numpy(trained.baseline_map), year if target is None else target
    probability = networks.each(values).mean(0)[0]
    noise = torch.where(
        climate.scale > 0, torch.from_numpy(trained.layout.area_share).sqrt() / climate.scale, 0
    )
    typical = (noise.square() + climate.mean.var(0)).sqrt()
    expected = torch.from_numpy(climate.forced(np.array([target]))[0])
    plain, guided = (
        optimise(networks, values[0], target, typical, way) for way in (None, ForcedMapGuide(expected, noise))
    )
    if not plain.converged:
        notify(
            f"Backward optimisation of {maps.names[run]} in {year} did not converge: it reached "
            f"{plain.date:.0f}, not {target:.0f}. Its change is not a full correction."
        )
    changes = [each.change.numpy() for each in (plain, guided)]
    return {
        **{method: attribute(networks, values, method, baseline)[0].numpy() for method in METHODS},
        "anomaly": (values[0] - baseline).numpy(),
        "departure": (values[0] - expected).numpy(),
        "change": changes[0],
        "change_in_deviations": changes[0] / _deviation(trained, maps, held, run),
        "guided_change": changes[1],
        "probability": probability.numpy(),
        "predicted_year": float(networks.decode(probability)),
        "target_year": target,
        "optimised_year": plain.date,
        "converged": plain.converged,
        "guided_converged": guided.converged,
    }


def _deviation(trained: TrainedIndicator, maps: YearlyMaps, held: np.ndarray, run: int) -> np.ndarray:
    """The record's detrended standard deviation in the baseline period, or else in its first years."""
    period = trained.baseline_period
    rows = np.flatnonzero(held & maps.during(period) if covers(maps.years[held], period) else held)
    if len(rows) < _LEAST_YEARS_FOR_DEVIATION:
        return np.full(maps.values.shape[2], np.nan)
    deviation = detrended(maps.values[run, rows[:BASE_YEARS]]).std(0, ddof=2)
    return np.where(deviation > 1e-6 * deviation.max(), deviation, np.nan)


class OptimisedMap(NamedTuple):
    change: Tensor  # (feature,), in physical units
    date: float
    converged: bool


class ForcedMapGuide(NamedTuple):
    """Lets a cell move only toward `expected`, and the more freely the farther from it the cell is."""

    expected: Tensor  # (feature,)
    noise: Tensor  # (feature,)

    def steer(self, direction: Tensor, now: Tensor) -> Tensor:
        gap = torch.where(self.noise > 0, (self.expected - now) / self.noise, 0)
        return torch.where(direction * gap > 0, direction * gap.square(), 0)


def optimise(
    ensemble: NetworkEnsemble,
    start: Tensor,
    target: float,
    typical: Tensor,
    guide: ForcedMapGuide | None = None,
) -> OptimisedMap:
    """Descend the squared error of the date from `start`, (feature,), in the networks' scaled inputs.

    `typical` is a departure of ordinary size, which bounds the steps. Without a `guide` this is the
    paper's descent.
    """
    gain = torch.stack([fold.gain for fold in ensemble.folds]).mean(0)
    reach = torch.where(gain > 0, 1 / gain, 0)
    size = float((typical * gain).norm())
    moved = torch.zeros_like(start)
    for step in range(MOST_STEPS + 1):
        with torch.enable_grad():
            date = ensemble.date((start + moved.requires_grad_() * reach)[None])[0]
            (gradient,) = torch.autograd.grad(date, moved)
        moved, error = moved.detach(), target - date.item()
        downhill = gradient if error > 0 else -gradient
        direction = guide.steer(downhill, start + moved * reach) if guide else downhill
        stuck = step == MOST_STEPS or moved.norm() > _FARTHEST * size or direction.norm() == 0
        if abs(error) < TOLERANCE_YEARS or stuck:
            break
        direction = direction / direction.norm()
        length = torch.clamp(min(abs(error), _STEP_YEARS) / (direction @ downhill), max=_STEP_SHARE * size)
        moved = moved + direction * length
    return OptimisedMap(moved * reach, date.item(), abs(error) < TOLERANCE_YEARS)
