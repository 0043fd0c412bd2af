"""Choose each member's aerosol, a year at a time.

Aerosol is (member, 3): the columns `aod`, `aod_north_south` and `aod_equator_pole`. Temperature
metrics are (member, 3) too: the area means of temperature times the same three Legendre polynomials,
as in GLENS.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from climsignal.assessment.pathways.timing import Settings, is_paused, ramp, remaining
from climsignal.assessment.study.intervention import DEPTH_PROFILES, Controller

# Planning three years ahead, and believing a fifth of each year's surprise, keeps the controller from
# chasing El Niño while it still learns an error in its model within a decade.
_HORIZON_YEARS = 3
_LEARNING_RATE = 0.2


class Policy(Protocol):
    def wanted(self, year: int) -> np.ndarray:
        """The aerosol for `year`, were there no pause and no stop."""

    def observe(self, year: int, aerosol: np.ndarray, metrics: np.ndarray) -> None:
        """Learn what was injected in `year`, and the temperature that followed."""


class Injection:
    """A policy under its pause and its stop. A phase-out shrinks the last depth wanted before it."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self.policy, self._settings = policy, settings
        self._last = np.zeros((len(settings["start"]), 3))

    def aerosol(self, year: int) -> np.ndarray:
        share = remaining(self._settings, year)[:, None]
        self._last = np.where(share == 1, self.policy.wanted(year), self._last)
        return self._last * share * ~is_paused(self._settings, year)[:, None]


@dataclass(frozen=True)
class FixedSchedule:
    settings: Settings

    def wanted(self, year: int) -> np.ndarray:
        columns = [self.settings[name] for name in ("depth", "north_south", "equator_pole")]
        return np.column_stack(columns) * ramp(self.settings, year)[:, None]

    def observe(self, year: int, aerosol: np.ndarray, metrics: np.ndarray) -> None:
        """A schedule takes no notice."""


@dataclass(frozen=True)
class Outlook:
    """What a controller expects, from the noise-free response."""

    first_year: int
    unchecked: np.ndarray
    """(year, metric) with no injection."""
    base: np.ndarray
    """(metric,) in the base years, without their weather, as the mean of a large ensemble gives it."""
    step_response: np.ndarray
    """(years since, metric, column): the change under a lasting unit of each aerosol column."""


class Feedback:
    """Internal-model control: plan with the outlook, and correct it by what each member then does.

    The plan is the feed-forward term. The correction is a running mean of observed minus expected
    temperature, and so acts as the integral term. Because it is taken against the aerosol really
    injected, a pause or a limit winds nothing up.
    """

    def __init__(self, controller: Controller, settings: Settings, outlook: Outlook) -> None:
        self._controller, self._settings, self._outlook = controller, settings, outlook
        members = len(settings["start"])
        self._target = outlook.base + settings["warming"][:, None] * np.array([1, 0, 0])
        self._pulse_response = np.diff(outlook.step_response, axis=0, prepend=0)
        self._expected = np.tile(outlook.unchecked, (members, 1, 1))
        self._surprise = np.zeros((members, 3))

    def wanted(self, year: int) -> np.ndarray:
        now = year - self._outlook.first_year
        unchecked = self._outlook.unchecked[now : now + _HORIZON_YEARS]
        # The target moves from the unchecked climate to its own value during the ramp.
        progress = np.stack([ramp(self._settings, year + lead) for lead in range(len(unchecked))], axis=1)
        aim = unchecked + progress[..., None] * (self._target[:, None] - unchecked)
        foreseen = self._expected[:, now : now + _HORIZON_YEARS] + self._surprise[:, None]
        needed = (aim - foreseen).mean(axis=1)
        response = self._outlook.step_response[: len(unchecked)].mean(axis=0)
        aerosol = feasible_aerosol(needed, response, self._controller.held, self._controller.most_depth)
        return aerosol * (progress[:, :1] > 0)

    def observe(self, year: int, aerosol: np.ndarray, metrics: np.ndarray) -> None:
        now = year - self._outlook.first_year
        ahead = self._expected[:, now:]
        ahead += np.einsum("lic,mc->mli", self._pulse_response[: ahead.shape[1]], aerosol)
        self._surprise += _LEARNING_RATE * (metrics - ahead[:, 0] - self._surprise)


def feasible_aerosol(needed: np.ndarray, response: np.ndarray, held: list[int], most: float) -> np.ndarray:
    """Aerosol that changes the `held` metrics by `needed`, as far as a depth that is nowhere negative can.

    The global mean comes first. Even aerosol and the full answer both meet it, and so does any blend
    of them; the blend taken is the nearest to the full answer that is possible.
    """
    even, full = np.zeros_like(needed), np.zeros_like(needed)
    even[:, 0] = (needed[:, 0] / response[0, 0]).clip(min=0)
    full[:, held] = needed[:, held] @ np.linalg.inv(response[np.ix_(held, held)]).T
    deficit = (-(full @ DEPTH_PROFILES).min(axis=1, keepdims=True)).clip(min=0)
    reach = even[:, :1] + deficit
    blend = np.divide(even[:, :1], reach, out=np.zeros_like(reach), where=reach > 0)
    aerosol = even + blend * (full - even)
    return aerosol * most / aerosol[:, :1].clip(min=most)
