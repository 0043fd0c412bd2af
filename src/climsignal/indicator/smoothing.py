"""The slow part of a yearly series."""

import numpy as np
import torch
from scipy.signal import savgol_filter
from torch import Tensor

_WINDOW_YEARS = 11


def smooth_years(series: Tensor) -> Tensor:
    """An 11-year running straight line through (..., year, feature), which keeps a trend at both ends."""
    weights = savgol_filter(np.eye(series.shape[-2]), _WINDOW_YEARS, 1, axis=0)
    return torch.as_tensor(weights, dtype=series.dtype, device=series.device) @ series
