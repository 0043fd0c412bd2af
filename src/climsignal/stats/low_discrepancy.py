"""Samples of which any first few are evenly spread: the additive sequence of the golden ratio."""

import numpy as np

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def evenly(numbers: np.ndarray, offset: float = 0.5) -> np.ndarray:
    """The levels between 0 and 1 that have these numbers in the sequence."""
    return (offset + _GOLDEN_RATIO * numbers) % 1


def spread_over(count: int, size: int) -> np.ndarray:
    """`count` distinct numbers from zero, whose remainders by `size` are evenly spread."""
    rounds, turn = np.divmod(np.arange(count), size)
    return rounds * size + evenly(np.arange(size)).argsort().argsort()[turn]
