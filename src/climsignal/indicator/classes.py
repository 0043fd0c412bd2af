"""Years as fuzzy decade classes, and back (Barnes et al. 2020, figure 2)."""

import torch
from torch import Tensor

CLASS_WIDTH_YEARS = 10
_SPARE_CLASSES = 2


def class_centres(first_year: int, last_year: int) -> Tensor:
    """The middle of each decade trained on, and of two more on each side: 1905 to 2115 for 1920–2099."""
    decades = torch.arange(
        first_year // CLASS_WIDTH_YEARS - _SPARE_CLASSES, last_year // CLASS_WIDTH_YEARS + _SPARE_CLASSES + 1
    )
    return (decades + 0.5) * CLASS_WIDTH_YEARS


def encode_years(years: Tensor, centres: Tensor) -> Tensor:
    """Triangular class memberships, (..., class); each row sums to one.

    The membership-weighted mean of `centres` is the year: 1984 is 0.1 of 1975 and 0.9 of 1985.
    """
    return (1 - (years[..., None] - centres).abs() / CLASS_WIDTH_YEARS).clamp(min=0)


def decode_years(probabilities: Tensor, centres: Tensor) -> Tensor:
    """The paper's decoding of (..., class) probabilities, which undoes `encode_years`."""
    return centres[0] + probabilities @ (centres - centres[0])
