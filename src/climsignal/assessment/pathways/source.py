"""What every kind of pathway provides: one map a year of each feature, for a batch of members."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from climsignal.assessment.study.goal import Feature
from climsignal.sphere.cells import Cells

TEMPERATURE = Feature("tas")


class Year(NamedTuple):
    maps: dict[Feature, np.ndarray]
    """(member, cell), NaN where a cell is masked or a member lacks the year."""
    aerosol: np.ndarray
    """(member, 3): what the study itself injected."""
    extrapolated: np.ndarray
    """(member,): whether an emulator was outside what its training covered."""


class Source(Protocol):
    @property
    def cells(self) -> Cells: ...

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        """Of each variable: `units`, `long_name` and, for anomalies, `anomaly`."""

    @property
    def synthetic(self) -> bool: ...

    @property
    def size(self) -> int:
        """The number of members."""

    @property
    def batch_size(self) -> int: ...

    def valid(self, feature: Feature, year: int) -> np.ndarray:
        """(cell,): where any member has a value in that year."""

    def years(
        self, members: Sequence[int], features: Sequence[Feature], span: tuple[int, int]
    ) -> Iterator[Year]:
        """Each year of `span`, which starts in the study's first year."""
