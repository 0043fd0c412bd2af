"""The user's wishes for figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

# Two columns and one column of most journals: 180 and 89 mm.
PAGE_INCHES, COLUMN_INCHES = 7.09, 3.5


@dataclass(frozen=True)
class FigureOptions:
    """`axes` are the user's own. They take the panels of a figure in order, from `first_panel`.

    `stacked` puts panels under each other, for a narrow screen.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    vector: str = "pdf"
    width: float = PAGE_INCHES
    axes: Sequence[Any] = ()
    first_panel: int = 0
    stacked: bool = False


_current: ContextVar[FigureOptions] = ContextVar("figure_options")


def current_options() -> FigureOptions:
    return _current.get(FigureOptions())


@contextmanager
def figure_options(**changes: Any) -> Iterator[None]:
    token = _current.set(replace(current_options(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
