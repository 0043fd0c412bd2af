"""A few smooth curves that drive the built-in emulators through the standard SSPs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

COEFFICIENTS = Path(__file__).parents[1] / "builtin" / "ssp-curves.npz"
YEARS = np.arange(1750, 2301)
AGENTS = ("greenhouse", "tropospheric_aerosol", "volcanic", "solar")


@dataclass(frozen=True)
class SspCurves:
    """F(t) = Σₖ cₖ hₖ(t) for each scenario and agent, in W m⁻², with hat functions hₖ between `knots`.

    Volcanic forcing adds a pulse for each large eruption. The coefficients are fitted to the warming that the
    agent causes, so F is not the assessed forcing: it lacks the solar cycle and all else that averages out.
    """

    scenarios: np.ndarray
    knots: np.ndarray
    coefficients: np.ndarray
    """(scenario, knot, agent)."""
    onsets: np.ndarray
    sizes: np.ndarray
    """Of each eruption, in W m⁻² years."""
    lifetime: float

    @classmethod
    def read(cls) -> Self:
        with np.load(COEFFICIENTS) as saved:
            return cls(**saved)

    def write(self) -> None:
        np.savez_compressed(COEFFICIENTS, **vars(self))

    def forcing(self) -> np.ndarray:
        """(scenario, year, agent) in `YEARS`."""
        forcing = hats(self.knots) @ self.coefficients
        forcing[..., AGENTS.index("volcanic")] += pulses(self.onsets, self.lifetime) @ self.sizes
        return forcing


def hats(knots: np.ndarray) -> np.ndarray:
    """(year, knot): the basis of linear splines."""
    return np.column_stack([np.interp(YEARS, knots, unit) for unit in np.eye(len(knots))])


def pulses(onsets: np.ndarray, lifetime: float) -> np.ndarray:
    """(year, eruption): annual means of t exp(−t/τ) / τ², for t years since the onset. Each sums to one."""
    age = (np.append(YEARS, YEARS[-1] + 1)[:, None] - onsets).clip(min=0) / lifetime
    return -np.diff((1 + age) * np.exp(-age), axis=0)
