"""An intervention: aerosol on a fixed schedule, or chosen each year by a controller."""

from itertools import product
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from climsignal.assessment.study.values import KEYWORD, LAST_YEAR, Table, Uncertain

# Five times the peak after Pinatubo is 0.75. Anything past this is in other units, such as Tg a year.
DEEPEST_AEROSOL = 3.0
METRICS = ("global_mean", "north_south", "equator_pole")

_YEAR_SETTINGS = ("start", "ramp_years", "pause", "pause_years", "stop", "phase_out_years")
_NO_YEARS = Uncertain[int](between=(0, 0))
_ZERO = Uncertain[float](between=(0, 0))


def legendre(sine: np.ndarray) -> np.ndarray:
    """The shapes in latitude of the three aerosol columns and of the three metrics, (3, ...)."""
    return np.stack([np.ones_like(sine), sine, (3 * sine**2 - 1) / 2])


# (3, latitude): aerosol columns times this is the depth, on latitudes enough to find its least value.
DEPTH_PROFILES = legendre(np.linspace(-1, 1, 201))


class Intervention(Table):
    """When aerosol is injected. `stop` is the first year with less; `pause` the first of a gap."""

    start: Uncertain[int]
    ramp_years: Uncertain[int] = _NO_YEARS
    pause: Uncertain[int] | None = None
    pause_years: Uncertain[int] | None = None
    stop: Uncertain[int] | None = None
    phase_out_years: Uncertain[int] = _NO_YEARS

    @model_validator(mode="after")
    def _in_order(self) -> "Intervention":
        for name, setting in self.settings.items():
            if name in _YEAR_SETTINGS and not 0 <= setting.low <= setting.high <= LAST_YEAR:
                raise ValueError(f"{name} must be from 0 to {LAST_YEAR}.")
        if (self.pause is None) != (self.pause_years is None):
            raise ValueError("A pause needs both pause, its first year, and pause_years, its length.")
        if self.phase_out_years.high and self.stop is None:
            raise ValueError("A phase-out needs stop, the year in which it begins.")
        for name, year in (("pause", self.pause), ("stop", self.stop)):
            if year is not None and year.low <= self.start.high:
                raise ValueError(f"{name} must come after start. Move it after {self.start.high}.")
        return self

    @property
    def settings(self) -> dict[str, Uncertain]:
        """Everything that members may draw, by name."""
        return {name: setting for name, setting in self if isinstance(setting, Uncertain)}

    @property
    def sampled(self) -> list[str]:
        return [name for name, setting in self.settings.items() if setting.low != setting.high]

    def describe(self) -> str:
        parts = [f"from {self.start}"]
        if self.ramp_years.high:
            parts.append(f"ramped in over {self.ramp_years} years")
        if self.pause:
            parts.append(f"paused in {self.pause} for {self.pause_years} years")
        if self.stop and self.phase_out_years.high:
            parts.append(f"phased out from {self.stop} over {self.phase_out_years} years")
        elif self.stop:
            parts.append(f"stopped at once in {self.stop}")
        return ", ".join(parts)


class Schedule(Intervention):
    """The three aerosol columns at full strength."""

    depth: Uncertain[float]
    north_south: Uncertain[float] = _ZERO
    equator_pole: Uncertain[float] = _ZERO

    @model_validator(mode="after")
    def _depth_is_possible(self) -> "Schedule":
        if not 0 <= self.depth.low <= self.depth.high <= DEEPEST_AEROSOL:
            raise ValueError(
                f"depth is an optical depth, from 0 to {DEEPEST_AEROSOL:g}, not a mass. Pinatubo's was 0.15."
            )
        corners = np.array(list(product(*(column.between for column in self.columns))))
        if (corners @ DEPTH_PROFILES).min() < -1e-9:
            raise ValueError(
                "The aerosol depth would be negative at some latitudes. "
                "Raise depth, or bring north_south and equator_pole nearer to zero."
            )
        return self

    @property
    def columns(self) -> tuple[Uncertain[float], ...]:
        return self.depth, self.north_south, self.equator_pole

    @property
    def extremes(self) -> list["Schedule"]:
        """With all three columns at the low ends of their ranges, and at the high ends."""
        names = ("depth", "north_south", "equator_pole")
        return [
            self.model_copy(
                update={n: Uncertain[float](between=(v, v)) for n, v in zip(names, ends, strict=True)}
            )
            for ends in dict.fromkeys(zip(*(column.between for column in self.columns), strict=True))
        ]

    def describe(self) -> str:
        tilts = (("north-south", self.north_south), ("equator-to-pole", self.equator_pole))
        shape = "".join(f", {name} term {tilt}" for name, tilt in tilts if any(tilt.between))
        return f"aerosol of depth {self.depth}{shape}, {super().describe()}"


Metric = Annotated[Literal["global_mean", "north_south", "equator_pole"], KEYWORD]


class Controller(Intervention):
    """Holds temperature metrics at their base-period values; the global mean at that plus `warming`."""

    hold: Annotated[
        tuple[Metric, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ("global_mean",)
    warming: Uncertain[float] = _ZERO
    ramp_years: Uncertain[int] = Uncertain[int](between=(5, 5))
    most_depth: float = Field(1.0, gt=0, le=DEEPEST_AEROSOL)

    @model_validator(mode="after")
    def _holds_the_mean(self) -> "Controller":
        if "global_mean" not in self.hold:
            raise ValueError('A gradient is held only beside the mean. Add "global_mean" to hold.')
        if max(map(abs, self.warming.between)) > 20:
            raise ValueError("warming is the target's height above the base period in K, not a temperature.")
        return self

    @property
    def held(self) -> list[int]:
        """Positions in `METRICS`, which are also those of the aerosol columns that are moved."""
        return [position for position, metric in enumerate(METRICS) if metric in self.hold]

    def describe(self) -> str:
        names = ("global mean", "north-south gradient", "equator-to-pole gradient")
        held = ", ".join(names[position] for position in self.held)
        offset = f" (the mean at {self.warming} K above it)" if any(self.warming.between) else ""
        return f"aerosol that holds temperature ({held}) at its base value{offset}, {super().describe()}"
