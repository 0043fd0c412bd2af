"""Which runs each network may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from climsignal.data.families import model_family
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

Grouping = Literal["family", "model", "member"]

NEVER_HELD_OUT = -1
# Five folds train on 80 % of the runs, as the paper does.
_USUAL_FOLDS = 5
_LEAST_INNER_PARTS = 4


def group_names(runs: xr.Dataset, grouping: Grouping) -> list[str]:
    """For each run, the name that it shares with the runs that must stay on its side of a split."""
    models, members, names = (list(map(str, runs[key].values)) for key in ("model", "member", "simulation"))
    if grouping == "member":
        return [f"{a} {b}" if b else name for a, b, name in zip(models, members, names, strict=True)]
    return list(map(model_family, models)) if grouping == "family" else models


@dataclass(frozen=True)
class FoldPlan:
    """`training_runs[k]` is (network, run): the runs that each network of fold k trains on."""

    grouping: Grouping
    fold_of_group: dict[str, int]
    fold_of_run: np.ndarray
    training_runs: list[np.ndarray]

    @property
    def pools(self) -> list[np.ndarray]:
        """For each fold, the runs outside it: all that its networks and calibration may see."""
        return [np.flatnonzero(self.fold_of_run != fold) for fold in range(len(self.training_runs))]

    @property
    def sizes(self) -> list[int]:
        return [len(networks) for networks in self.training_runs]


def plan_split(
    runs: xr.Dataset, grouping: Grouping, folds: int | None, networks: int, calibrate: bool
) -> FoldPlan:
    """Deal groups of runs to folds, and networks to folds in turn.

    With `calibrate`, each network also leaves out a part of its fold's pool, on which its errors
    can be measured without a look at the fold.
    """
    grouping = _workable_grouping(runs, grouping)
    groups = group_names(runs, grouping)
    assigned = _assign_folds(groups, _fold_count(len(set(groups)), grouping, folds, networks), grouping)
    trained = min(max(assigned.values()) + 1, networks)
    fold_of_group = {group: fold for group, fold in assigned.items() if fold < trained and len(assigned) > 1}
    fold_of_run = np.array([fold_of_group.get(group, NEVER_HELD_OUT) for group in groups])
    training_runs = [
        _inner_split(np.array(groups), fold_of_run != fold, len(range(fold, networks, trained)), calibrate)
        for fold in range(trained)
    ]
    return FoldPlan(grouping, fold_of_group, fold_of_run, training_runs)


def _workable_grouping(runs: xr.Dataset, wanted: Grouping) -> Grouping:
    if len(set(group_names(runs, "model"))) == 1:
        return "member"
    if wanted == "family" and len(set(group_names(runs, "family"))) == 1:
        if group_names(runs, "family")[0] != "world":  # The members of builtin:world span many families.
            notify(
                "By their names all the models are of one family, so single models are held out. "
                "The held-out error says nothing of unrelated models."
            )
        return "model"
    return wanted


def _fold_count(groups: int, grouping: Grouping, folds: int | None, networks: int) -> int:
    if folds is None:
        if groups == 1:
            notify("There are too few runs to hold any out, so skill is not measured. Give two runs or more.")
        return min(_USUAL_FOLDS, groups)
    if folds > groups:
        other = ", or --split model" if grouping == "family" else ""
        raise InputError(
            f"--folds {folds} needs as many groups to hold out, and by {grouping} the usable runs form "
            f"{groups}. Give fewer folds or more runs{other}."
        )
    if networks < folds:
        raise InputError(
            f"--networks {networks} is the total over folds. Give at least {folds}, one for each."
        )
    return folds


def _assign_folds(groups: Sequence[str], folds: int, grouping: Grouping) -> dict[str, int]:
    """Models and members go round in ASCII order. Families, largest first, go to the emptiest fold."""
    names = sorted(set(groups))
    if grouping != "family":
        return {name: number % folds for number, name in enumerate(names)}
    filled, assigned = [0] * folds, {}
    for name in sorted(names, key=groups.count, reverse=True):
        assigned[name] = filled.index(min(filled))
        filled[assigned[name]] += groups.count(name)
    return assigned


def _inner_split(groups: np.ndarray, pool: np.ndarray, networks: int, calibrate: bool) -> np.ndarray:
    names = groups[pool].tolist()
    parts = min(len(set(names)), max(networks, _LEAST_INNER_PARTS))
    if not calibrate or parts == 1:
        return np.tile(pool, (networks, 1))
    part_of_group = _assign_folds(names, parts, "family")
    part_of_run = np.array([part_of_group.get(group, NEVER_HELD_OUT) for group in groups])
    # A small pool can ill spare a part, so once each part has been left out, as many networks learn from all.
    turns = parts if parts > _LEAST_INNER_PARTS else 2 * parts
    return pool & (part_of_run != np.arange(networks)[:, None] % turns)
