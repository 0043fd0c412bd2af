"""Which runs each network may learn from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

Grouping = Literal["family", "model", "member"]

NEVER_HELD_OUT = -1
# Five folds train on 80 % of the runs, as the paper does.
_USUAL_FOLDS = 5
_LEAST_INNER_PARTS = 4
# Models of different names that share an atmosphere. Other families are known by their first word.
_LINEAGES = {
    "cesm": ("ccsm", "noresm", "norcpm", "taiesm", "fio", "bnu", "ciesm"),
    "hadgem": ("hadcm", "ukesm", "access", "kace"),
    "mpi": ("echam", "awi", "nesm", "cams"),
    "inm": ("inmcm",),
    "canesm": ("cancm",),
    "gfdl": ("kiost",),
}
_FAMILY_OF_WORD = {word: family for family, words in _LINEAGES.items() for word in words}


def model_family(model: str) -> str:
    """`GFDL-CM3` and `GFDL-ESM2M` are `gfdl`; `CCSM4` and `NorESM1-M` are `cesm`."""
    word = re.split(r"[^a-z]", model.lower())[0] or model
    return _FAMILY_OF_WORD.get(word, word)


def group_names(runs: xr.Dataset, grouping: Grouping) -> list[str]:
    """For each run, the name that it shares with the runs that must stay on its side of a split."""
    models, members, names = (list(map(str, runs[key].values)) for key in ("model", "member", "simulation"))
    if grouping == "member":
        return [f"{a} {b}" if b else name for a, b, name in zip(models, members, names, strict=True)]
    return list(map(model_family, models)) if grouping == "family" else models


@dataclass(frozen=True)
class Split:
    """`learns_from[k]` is (network, run): the runs that each network of fold k trains on."""

    grouping: Grouping
    fold_of_group: dict[str, int]
    fold_of_run: np.ndarray
    learns_from: list[np.ndarray]

    @property
    def pools(self) -> list[np.ndarray]:
        """For each fold, the runs outside it: all that its networks and calibration may see."""
        return [np.flatnonzero(self.fold_of_run != fold) for fold in range(len(self.learns_from))]

    @property
    def sizes(self) -> list[int]:
        return [len(networks) for networks in self.learns_from]


def plan_split(
    runs: xr.Dataset, grouping: Grouping, folds: int | None, networks: int, calibrate: bool
) -> Split:
    """Deal groups of runs to folds, and networks to folds in turn.

    With `calibrate`, each network also leaves out a part of its fold's pool, on which its errors
    can be measured without a look at the fold.
    """
    grouping = _workable_grouping(runs, grouping)
    groups = group_names(runs, grouping)
    dealt = _deal(groups, _fold_count(len(set(groups)), grouping, folds, networks), grouping)
    trained = min(max(dealt.values()) + 1, networks)
    fold_of_group = {group: fold for group, fold in dealt.items() if fold < trained and len(dealt) > 1}
    fold_of_run = np.array([fold_of_group.get(group, NEVER_HELD_OUT) for group in groups])
    learns_from = [
        _inner_split(np.array(groups), fold_of_run != fold, len(range(fold, networks, trained)), calibrate)
        for fold in range(trained)
    ]
    return Split(grouping, fold_of_group, fold_of_run, learns_from)


def _workable_grouping(runs: xr.Dataset, wanted: Grouping) -> Grouping:
    if len(set(group_names(runs, "model"))) == 1:
        return "member"
    if wanted == "family" and len(set(group_names(runs, "family"))) == 1:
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


def _deal(groups: Sequence[str], folds: int, grouping: Grouping) -> dict[str, int]:
    """Models and members go round in ASCII order. Families, largest first, go to the emptiest fold."""
    names = sorted(set(groups))
    if grouping != "family":
        return {name: number % folds for number, name in enumerate(names)}
    filled, dealt = [0] * folds, {}
    for name in sorted(names, key=groups.count, reverse=True):
        dealt[name] = filled.index(min(filled))
        filled[dealt[name]] += groups.count(name)
    return dealt


def _inner_split(groups: np.ndarray, pool: np.ndarray, networks: int, calibrate: bool) -> np.ndarray:
    names = groups[pool].tolist()
    parts = min(len(set(names)), max(networks, _LEAST_INNER_PARTS))
    if not calibrate or parts == 1:
        return np.tile(pool, (networks, 1))
    part_of_group = _deal(names, parts, "family")
    part_of_run = np.array([part_of_group.get(group, NEVER_HELD_OUT) for group in groups])
    # A small pool can ill spare a part, so once each part has been left out, as many networks learn from all.
    turns = parts if parts > _LEAST_INNER_PARTS else 2 * parts
    return pool & (part_of_run != np.arange(networks)[:, None] % turns)
