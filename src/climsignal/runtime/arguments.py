"""Checks of arguments that Python callers give, which the command line parses for itself."""

import numpy as np

from climsignal.runtime.errors import InputError


def require_year_pair(span: object, name: str) -> None:
    """None passes. A slice or a range does not: its end may or may not be meant to count."""
    is_pair = isinstance(span, tuple | list | np.ndarray) and np.shape(span) == (2,)
    if span is not None and not (is_pair and np.asarray(span).dtype.kind in "iu"):
        raise InputError(f"`{name}` is {span!r}. Give the first and last year, such as (1961, 1990).")
