"""The protocol of a model that is stepped a year at a time: an emulator, or the synthetic Earth."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from climsignal.runtime.errors import InputError

Inputs = Mapping[str, ArrayLike]
"""Values that replace columns of the table for the years stepped: a number, (member,) or (member, month)."""


class SteppedMembers(Protocol):
    """A batch of members between two years."""

    year: int
    """The next to be stepped."""
    extrapolated: list[np.ndarray]
    """For each year stepped, (member,): whether its forcing lay outside what the model knows."""

    def tabled(self, column: str, years: int = 1) -> np.ndarray:
        """(member or 1, month): what the table gives `column` from `year` on, or zero if it is no input."""


class Stepper(Protocol):
    def step(
        self, state: Any, inputs: Inputs | None = None, /, *, about: Inputs | None = None, years: int = 1
    ) -> dict[str, np.ndarray]:
        """Advance by `years`, and return each variable as (member, step, cell), NaN where masked.

        `about` is one row of inputs, about which a model may take the members' own as a small change.
        """

    def step_expected(
        self, state: Any, inputs: Inputs | None = None, /, *, about: Inputs | None = None, years: int = 1
    ) -> dict[str, np.ndarray]:
        """The same without internal variability. Members that share their forcing share one row."""


def with_inputs(
    tabled: np.ndarray, columns: Sequence[str], given: Inputs, members: int, year: int
) -> np.ndarray:
    """The (member or 1, month, column) inputs, with those `given` in place of the `tabled` ones."""
    inputs, months = tabled, tabled.shape[1]
    for column, numbers in given.items():
        values = np.asarray(numbers, dtype=float)
        if not np.isfinite(values).all():
            raise InputError(f"The values given for {column} in {year} are not all finite.")
        values = values.reshape(*values.shape, *[1] * (2 - values.ndim))
        if values.ndim > 2 or len(values) not in (1, members) or values.shape[-1] not in (1, months):
            raise InputError(
                f"Give {column} as a number, or in the shape ({members},) or ({members}, {months})."
            )
        if column in columns:
            inputs = np.array(np.broadcast_to(inputs, (max(len(inputs), len(values)), *inputs.shape[1:])))
            inputs[..., columns.index(column)] = values
        elif values.any():
            raise InputError(f"This emulator was not trained on {column}. It takes {', '.join(columns)}.")
    return inputs


def tabled_column(inputs: np.ndarray, columns: Sequence[str], column: str) -> np.ndarray:
    """One column of (..., column) `inputs`, or zeros."""
    return inputs[..., columns.index(column)] if column in columns else np.zeros(inputs.shape[:-1])
