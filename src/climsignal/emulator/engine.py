"""What each kind of emulator provides. `Emulator` adds tables, labels, masks, checks and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from climsignal.emulator.layout import Layout
from climsignal.emulator.runs import RunSet


@dataclass(frozen=True)
class InitialConditions:
    """How a batch of members sets out. A member's values depend on `seed` and its own number alone."""

    scenario: str
    """The forcing table's name."""
    first_year: int
    members: Sequence[int]
    seed: int
    replicates: Sequence[int] | None = None
    """For each member, a bootstrap replicate of the forced response."""
    initial: np.ndarray | None = None
    """(step, variable, cell): up to three years that end just before `first_year`."""
    initial_features: np.ndarray | None = None
    """(year, step, predictor, timescale) in those years."""
    stream: str = ""
    """Members of one seed and number share their weather only if they share this too."""
    guesses_pollution: bool = False


@dataclass(frozen=True)
class ForcingYear:
    """One year of forcing. The first axis is the members, or has length one if they all share it."""

    year: int
    inputs: np.ndarray
    """(member, month, column), in the order of `settings.inputs`."""
    features: np.ndarray
    """(member, step, predictor, timescale), from the driver."""


class Engine(Protocol):
    """Fields are float32 in physical units, within `layout.bounds`. Masked cells may hold anything."""

    summary: dict[str, Any]
    """JSON-ready. `training` is a `TrainingLog` as a dict, if there was a network. `skill` maps each
    variable to named scores on held-out data, and `held_out` says in words what that data was."""

    @classmethod
    def fit(cls, data: RunSet, settings: Any, device: torch.device, work: Path | None) -> Self:
        """`settings` is of this kind's own class. `work` is a folder for checkpoints that outlives a kill."""

    @classmethod
    def restore(
        cls,
        layout: Layout,
        settings: Any,
        summary: dict[str, Any],
        weights: dict[str, Any],
        device: torch.device,
    ) -> Self: ...

    def weights(self) -> dict[str, Any]:
        """All that `restore` needs: tensors, or dictionaries of tensors and JSON values."""

    def start(self, conditions: InitialConditions) -> Any:
        """The state before the first step. Refuses, with `InputError`, a run that it cannot make."""

    def step(self, state: Any, forcing: ForcingYear) -> Tensor:
        """Advance `state` by a year, and return (member, step, variable, cell)."""

    def step_one_ahead(self, state: Any, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        """The expected (step, variable, cell), each step given `truth` up to the step before it.

        `state` holds one member, and ends the year on the truth.
        """
