"""Years as spans, and in words."""

from collections.abc import Sequence

import numpy as np


def consecutive(years: Sequence[int] | np.ndarray) -> list[tuple[int, int]]:
    """Ascending years as (first, last) spans."""
    pieces = np.split(np.asarray(years, dtype=int), np.flatnonzero(np.diff(years) > 1) + 1)
    return [(int(piece[0]), int(piece[-1])) for piece in pieces if len(piece)]


def year_spans(years: Sequence[int] | np.ndarray) -> str:
    """Rising years as `2030–2035, 2070`."""
    return ", ".join(f"{first}–{last}" if last > first else str(first) for first, last in consecutive(years))
