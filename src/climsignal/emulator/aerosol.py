"""Aerosol depth from the runs' own files, as a mean and two gradients."""

from collections.abc import Sequence

import numpy as np

from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

STRATOSPHERIC, WHOLE_COLUMN = "AODVISstdn", "AODVIS"
# Without injection or an eruption, stratospheric depth stays near 0.005.
_CLEAN_STRATOSPHERE = 0.02


def legendre_coefficients(depth: np.ndarray, cells: Cells) -> np.ndarray:
    """Area-weighted least squares of (month, cell) on the three aerosol shapes, as (month, 3).

    Missing cells, such as those in polar night, are left out of their month.
    """
    shapes = np.polynomial.legendre.legvander(np.sin(np.radians(cells.lat)), 2)
    weights = np.isfinite(depth) * (cells.area / cells.area.sum())
    normal = (weights @ (shapes[:, :, None] * shapes[:, None]).reshape(-1, 9)).reshape(-1, 3, 3)
    moments = (weights * np.nan_to_num(depth)) @ shapes
    coefficients = np.einsum("mij,mj->mi", np.linalg.pinv(normal, rcond=1e-4, hermitian=True), moments)
    return np.where(weights.any(1, keepdims=True), coefficients, np.nan)


def controls_and_background(
    depths: Sequence[np.ndarray], scenarios: Sequence[str], variable: str
) -> tuple[set[str], np.ndarray]:
    """The scenarios without injection, and their usual (12, 3) coefficients for each calendar month.

    `depths` holds each run's (month, 3) coefficients over whole years.
    """
    pooled = {
        name: np.concatenate([d for d, scenario in zip(depths, scenarios, strict=True) if scenario == name])
        for name in set(scenarios)
    }
    if variable != WHOLE_COLUMN:
        controls = {name for name, d in pooled.items() if np.quantile(d[:, 0], 0.8) < _CLEAN_STRATOSPHERE}
    elif len(pooled) > 1:
        controls = {min(pooled, key=lambda name: pooled[name][:, 0].mean())}
    else:
        raise InputError(
            f"{WHOLE_COLUMN} includes dust and pollution, so it can be used only as feedback minus control. "
            f"Add the control runs, or use {STRATOSPHERIC}."
        )
    if not controls:
        return controls, np.zeros((12, 3))
    clean = np.concatenate([pooled[name] for name in sorted(controls)])
    return controls, np.median(clean.reshape(-1, 12, 3), axis=0)
