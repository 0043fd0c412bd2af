"""A scenario's inputs, month by month whatever the emulator's own step."""

from dataclasses import dataclass, replace

import numpy as np

from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Schedule:
    """`inputs` is (variant, month, column) from January of `first_year`, in the table's units.

    There is one variant, unless the table gives members rows of their own.
    """

    scenario: str
    columns: tuple[str, ...]
    first_year: int
    inputs: np.ndarray
    is_level: bool = False
    """Whether it is a warming level, which has no history."""
    infers_aerosol: bool = False
    """Whether its tropospheric aerosol was borrowed from a scenario that it may not resemble."""

    @property
    def last_year(self) -> int:
        return self.first_year + self.inputs.shape[1] // MONTHS - 1

    def months(self, first_year: int, last_year: int) -> slice:
        if self.columns and (first_year < self.first_year or last_year > self.last_year):
            is_early = first_year < self.first_year
            remedy = "start later" if is_early else "add --hold-forcing YEAR to run on at constant forcing"
            raise InputError(
                f"The forcing table covers {self.first_year}–{self.last_year} for {self.scenario}, but "
                f"{first_year if is_early else last_year} is needed. Extend the table, or {remedy}."
            )
        return slice(MONTHS * (first_year - self.first_year), MONTHS * (last_year + 1 - self.first_year))

    def between(self, first_year: int, last_year: int) -> np.ndarray:
        """(variant, month, column) for these years, both included."""
        if not self.columns:
            return np.zeros((1, MONTHS * (last_year - first_year + 1), 0))
        return self.inputs[:, self.months(first_year, last_year)]

    def held(self, year: int, until: int) -> "Schedule":
        """This schedule with the twelve months of `year` repeated from then on."""
        repeats = np.tile(self.between(year, year), (1, max(until - year, 0), 1))
        return replace(self, inputs=np.concatenate([self.between(self.first_year, year), repeats], axis=1))
