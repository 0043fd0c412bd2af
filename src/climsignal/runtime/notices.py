"""Tell the user what was decided for them, on the terminal and again in the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("climsignal")
_listeners: list[list[str]] = []


def notify(message: str) -> None:
    """Say something that affects how a result must be read, such as a run left out."""
    if not any(message in heard for heard in _listeners):
        logger.warning(message)
    for heard in _listeners:
        if message not in heard:
            heard.append(message)


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """A list that gains each distinct notice given inside the block."""
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()
