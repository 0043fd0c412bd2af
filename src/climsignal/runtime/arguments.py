"""Checks of arguments that Python callers give, which the command line parses for itself."""

import numpy as np
from numpy.typing import ArrayLike

from climsignal.runtime.errors import InputError


def year_pair(span: ArrayLike, name: str) -> tuple[int, int]:
    """A slice or a range is refused: its end may or may not be meant to count."""
    years = np.asarray(span)
    is_pair = years.shape == (2,) and years.dtype.kind in "iuf" and not isinstance(span, range)
    if not (is_pair and np.isfinite(years).all() and (years % 1 == 0).all()):
        raise InputError(f"`{name}` is {span!r}. Give two whole years, first and last, such as (1961, 1990).")
    return int(years[0]), int(years[1])
