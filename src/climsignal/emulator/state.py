"""A batch of members between two years, and what the parts of a climate model do with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from climsignal.data.stepping import tabled_column
from climsignal.emulator.drivers.driver import DriverState
from climsignal.emulator.drivers.schedule import Schedule


@dataclass
class State:
    """`year` is the next to be stepped. A member's values depend on no other member of the batch."""

    year: int
    members: Sequence[int]
    seed: int
    stream: str
    """Members of one seed and number share their internal variability only if they share this too."""
    replicates: Sequence[int] | None
    """For each member, the number of its draw of the forced response's error."""
    schedule: Schedule
    driver: DriverState
    about: DriverState | None = None
    """The driver along the path that `step` is linearised about."""
    response: Any = None
    variability: Any = None
    """What each of these two parts carries from year to year."""
    extrapolated: list[np.ndarray] = field(default_factory=list)
    """For each year stepped, (member,): whether it lay outside what training covered."""

    def tabled(self, column: str, years: int = 1) -> np.ndarray:
        """(member or 1, month): what the table gives `column` in the next `years`, or else zero."""
        inputs = self.schedule.between(self.year, self.year + years - 1)
        return tabled_column(inputs, self.schedule.columns, column.lower())


@dataclass(frozen=True)
class ForcingYear:
    """What the driver makes of one year. The first axis is the members, or has one row for them all."""

    year: int
    inputs: np.ndarray
    """(member, month, column), in the order of the schedule's columns."""
    features: np.ndarray
    """(member, step, predictor, timescale)."""
    about: np.ndarray | None = None
    """The features of the path that the year is linearised about."""

    @classmethod
    def series(
        cls, years: Sequence[int], features: np.ndarray, schedule: Schedule | None = None
    ) -> list["ForcingYear"]:
        """From (year, step, predictor, timescale) features, with the mean of the schedule's inputs."""
        return [
            cls(
                year,
                schedule.between(year, year).mean(0)[None] if schedule else np.empty((1, 12, 0)),
                row[None],
            )
            for year, row in zip(years, features, strict=True)
        ]


class Response(Protocol):
    """The mean climate. Fields are float32 in physical units. Masked cells may hold anything."""

    @property
    def has_network(self) -> bool:
        """Whether it is costly for members with forcing of their own, and so takes `ForcingYear.about`."""

    @property
    def members_hold_error(self) -> bool:
        """Whether every member has a draw of its error, unasked."""

    def start(self, state: State) -> Any:
        """What it keeps in `state.response`. Refuses, with `InputError`, a run that it cannot make."""

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        """(member or 1, year, step, variable, cell). Without a state, the mean over its error too."""

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> Tensor | None:
        """One standard deviation of `mean`'s error, or of that of its annual mean. None if unknown."""

    def saved(self) -> dict[str, Any]:
        """Tensors, or dictionaries of tensors and JSON values."""


class Variability(Protocol):
    """How members depart from the mean climate."""

    def begin(self, state: State, beside: State | None) -> Any:
        """What it keeps in `state.variability`. It may share the draws of `beside`, which are the same."""

    def follow(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> None:
        """Set out from the end of a real (step, variable, cell) year."""

    def draw(self, response: Any, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        """Each year's (member, step, variable, cell), within the layout's bounds."""

    def forecast(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor:
        """Like `follow`, and gives the expected (step, variable, cell), given `truth` a step before."""

    def subset(
        self, response: Any, variables: Sequence[int], cells: np.ndarray
    ) -> tuple[Response, "Variability"]:
        """Both parts, giving the same values for these variables and cells alone."""

    def saved(self) -> dict[str, Any]:
        """Tensors, or dictionaries of tensors and JSON values."""


Parts = tuple[Response, Variability]
