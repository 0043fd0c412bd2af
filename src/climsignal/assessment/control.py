"""What each member injects, year by year: on a schedule, or as a feedback controller chooses.

The controller holds the three metrics of GLENS (Kravitz et al. 2017): the area means of temperature times
the first three Legendre polynomials of sin(latitude). An injection is (member, channel), either in Tg SO₂ a
year at each latitude or as the three columns of optical depth.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from climsignal.assessment.study.intervention import (
    DEPTH_PROFILES,
    METRICS,
    Actor,
    Channel,
    Controller,
    InjectionSchedule,
    Intervention,
    legendre,
    setting_name,
)
from climsignal.assessment.study.values import LAST_YEAR, Uncertain
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

# Planning three years ahead, and believing a fifth of each year's surprise, keeps the controller from
# chasing El Niño while it still learns an error in its model within a decade.
_HORIZON_YEARS = 3
_LEARNING_RATE = 0.2
# In K² years: how much planned cooling it takes to half believe the efficacy that followed, and its bounds.
_EFFICACY_PRIOR, _EFFICACIES = 1.0, (0.25, 4.0)
# Even aerosol, then that with each tilt.
_DEPTH_STEPS = np.array([[0.2, 0, 0], [0.2, 0.1, 0], [0.2, 0, 0.1]])
_RATE_STEP = 10.0
_SHARES_OF_MOST_RATE = np.geomspace(1 / 128, 1, 15)
# The global mean comes first. Of mixes that do equally well, the most even is taken.
_MEAN_WEIGHT, _EVENNESS = 30.0, 0.02


Settings = dict[str, np.ndarray]


def draw_settings(
    intervention: Intervention | Actor, members: Sequence[int] | np.ndarray, seed: int
) -> Settings:
    """Every setting as (member,). A draw depends on the seed, the setting and the member's number alone."""
    return {
        name: np.array([_draw(setting, [seed, int(member), zlib.crc32(name.encode())]) for member in members])
        for name, setting in intervention.settings.items()
    }


def settings_at(intervention: Intervention | Actor, shares: Sequence[float]) -> Settings:
    """Every setting at each of these shares of the way through its range."""
    return {
        name: np.array([_within(setting, share) for share in shares])
        for name, setting in intervention.settings.items()
    }


def settings_of(intervention: Intervention, actor: str, settings: Settings) -> Settings:
    """One actor's, by their plain names."""
    return {key: settings[setting_name(actor, key)] for key in intervention.actors[actor].settings}


def level_by_year(controller: Controller, settings: Settings, years: np.ndarray) -> np.ndarray:
    """(member or 1, year or 1): the controller's `target`, or else its `warming`."""
    key = "target" if controller.target else "warming"
    if isinstance(level := getattr(controller, key), dict):
        return np.interp(years, list(level), list(level.values()))[None]
    return settings[key][:, None]


def _draw(setting: Uncertain, key: list[int]) -> float:
    if setting.low == setting.high:
        return float(setting.low)
    return _within(setting, np.random.default_rng(key).random())


def _within(setting: Uncertain, share: float) -> float:
    if isinstance(setting.low, int):
        return float(min(setting.low + int(share * (setting.high - setting.low + 1)), setting.high))
    return setting.low + share * (setting.high - setting.low)


def ramp(settings: Settings, year: int) -> np.ndarray:
    """0 before the start, then rising to 1 in the last year of the ramp."""
    return ((year - settings["start"] + 1) / settings["ramp_years"].clip(min=1)).clip(0, 1)


def is_paused(settings: Settings, year: int) -> np.ndarray:
    since = year - settings.get("pause", np.full_like(settings["start"], np.inf))
    return (since >= 0) & (since < settings.get("pause_years", 0))


def remaining(settings: Settings, year: int) -> np.ndarray:
    """1 before the stop, then falling evenly so that the year after the phase-out is the first at 0."""
    since = year - settings.get("stop", np.full_like(settings["start"], np.inf))
    return (1 - (since + 1) / (settings["phase_out_years"] + 1)).clip(0, 1)


def at_full_strength(settings: Settings, year: int) -> np.ndarray:
    return (ramp(settings, year) * remaining(settings, year) == 1) & ~is_paused(settings, year)


class Deployment:
    """What a batch of members injects. `injection` is asked for each year in turn. Here it is none."""

    channels: tuple[Channel, ...] = ()
    target: np.ndarray | None = None
    """(member, year, metric), if a controller aims at one."""
    observes = False
    """Whether it must be told the temperature that followed."""

    def years_known(self, year: int) -> int:
        """How many years from `year` on can be decided before the next is observed."""
        return LAST_YEAR

    def injection(self, year: int) -> np.ndarray:
        """(member or 1, channel)."""
        return np.zeros((1, 0))

    def observe(self, year: int, injected: np.ndarray, metrics: np.ndarray) -> None:
        """Learn what was injected in `year`, and the (member, metric) temperature that followed."""


class Fixed(Deployment):
    """The same (row, channel) rates in every year, or (row, year, channel) rates from `first_year`."""

    def __init__(self, channels: tuple[Channel, ...], rates: np.ndarray, first_year: int = 0) -> None:
        self.channels, self._rates, self._first_year = channels, rates, first_year

    def injection(self, year: int) -> np.ndarray:
        return self._rates if self._rates.ndim == 2 else self._rates[:, year - self._first_year]


class Interruptible(Deployment):
    """What is `wanted`, but for a pause and a stop. A phase-out shrinks the last injection before it."""

    def __init__(self, actor: Actor, settings: Settings) -> None:
        self.channels, self._settings = actor.channels, settings
        self._last = np.zeros((len(settings["start"]), len(self.channels)))

    def wanted(self, year: int) -> np.ndarray:
        raise NotImplementedError

    def injection(self, year: int) -> np.ndarray:
        share = remaining(self._settings, year)[:, None]
        if (share == 1).any():
            np.copyto(self._last, self.wanted(year), where=share == 1)
        return self._last * share * ~is_paused(self._settings, year)[:, None]


class Scheduled(Interruptible):
    def __init__(self, schedule: InjectionSchedule, settings: Settings) -> None:
        super().__init__(schedule, settings)
        self._full = np.column_stack([settings[name] for name in schedule.strengths])
        self.is_pulse = schedule.pulse is not None

    def wanted(self, year: int) -> np.ndarray:
        strength = self._settings["start"] == year if self.is_pulse else ramp(self._settings, year)
        return self._full * strength[:, None]


def scheduled(intervention: Intervention, settings: Settings) -> list[Scheduled]:
    return [
        Scheduled(actor, settings_of(intervention, name, settings))
        for name, actor in intervention.actors.items()
        if isinstance(actor, InjectionSchedule)
    ]


class Together(Deployment):
    """Several actors, whose channels are put end to end."""

    def __init__(self, actors: Sequence[Deployment], channels: tuple[Channel, ...] = ()) -> None:
        self.channels = channels or tuple(channel for actor in actors for channel in actor.channels)
        self._actors = actors
        self.observes, self.target = actors[0].observes, actors[0].target

    def years_known(self, year: int) -> int:
        return min(actor.years_known(year) for actor in self._actors)

    def injection(self, year: int) -> np.ndarray:
        return np.hstack([actor.injection(year) for actor in self._actors])

    def observe(self, year: int, injected: np.ndarray, metrics: np.ndarray) -> None:
        """Only the first can be a controller."""
        self._actors[0].observe(year, injected[:, : len(self._actors[0].channels)], metrics)


def has_gradients(cells: Cells) -> bool:
    return len(np.unique(cells.lat)) >= len(METRICS)


def metric_weights(cells: Cells) -> np.ndarray:
    """(cell, 3): temperature times this is the global mean and the two gradients."""
    area = np.nan_to_num(cells.area)
    return (legendre(np.sin(np.radians(np.nan_to_num(cells.lat)))) * area / area.sum()).T


@dataclass(frozen=True)
class StepResponse:
    """The controller's model of the climate: a saturation of the total rate, then a linear response."""

    response: np.ndarray
    """(years since, metric, column): the change under a lasting unit of each column."""
    totals: np.ndarray | None = None
    effective: np.ndarray | None = None
    """For each of the `totals` in Tg a year, the rate that would cool as much if cooling were linear."""

    @classmethod
    def measure(cls, controller: Controller, metrics_under: Callable[[np.ndarray], np.ndarray]) -> Self:
        """`metrics_under` gives the forced (step, year, metric) under lasting (step, column) injection."""
        count, held = len(controller.channels), controller.held
        if controller.latitudes:
            size = min(_RATE_STEP, controller.most_rate)
            totals = np.unique([size, *(controller.most_rate * _SHARES_OF_MOST_RATE)])
            steps = np.vstack([size * np.eye(count), np.outer(totals, np.full(count, 1 / count))])
        else:
            steps = _DEPTH_STEPS[held]
        without, *changed = metrics_under(np.vstack([np.zeros(count), steps]))
        changes = np.array(changed) - without
        if controller.latitudes:
            response, cooling = changes[:count].transpose(1, 2, 0) / size, changes[count:, :, 0].mean(axis=1)
            effective = np.maximum.accumulate(size * cooling / cooling[totals == size].clip(max=-1e-9))
            model, early = cls(response, np.append(0, totals), np.append(0, effective)), response[:3, 0]
        else:
            response = np.einsum("syi,cs->yic", changes, np.linalg.pinv(steps))
            model, early = cls(response), response[:3, held, held]
        if (early.mean(axis=0) >= 0).any():
            raise InputError(
                "In this emulator aerosol does not cool where it is put, so it cannot be steered. "
                "Fit it on runs with more varied aerosol, or hold fewer metrics."
            )
        return model

    def as_effective(self, rates: np.ndarray) -> np.ndarray:
        return rates if self.totals is None else _rescaled(rates, self.totals, self.effective)

    def as_rates(self, effective: np.ndarray) -> np.ndarray:
        """The inverse, which goes no higher than the greatest total."""
        return _rescaled(effective, self.effective, self.totals)


def _rescaled(rates: np.ndarray, totals: np.ndarray | None, images: np.ndarray | None) -> np.ndarray:
    total = rates.sum(axis=-1, keepdims=True)
    return rates * np.interp(total, np.asarray(totals), np.asarray(images)) / total.clip(min=1e-12)


class FeedbackLoop(Interruptible):
    """Internal-model control: plan with the step response, and correct it by what each member then does.

    The plan is the feed-forward term. The correction is a running mean of observed minus expected
    temperature, and so acts as the integral term. Because it is taken against what was really
    injected, a pause or a limit winds nothing up. That term lags a growing error, so the step response is
    scaled by each member's efficacy: the regression of its global cooling so far on what was planned.

    `unchecked` is the forced (member or 1, year, metric) temperature if it injected nothing, from
    `first_year`, and `target` is (member, year or 1, metric). `shares` fixes each member's (member, latitude)
    mix, and then the global mean alone is held.
    """

    observes = True

    def __init__(
        self,
        controller: Controller,
        settings: Settings,
        model: StepResponse,
        unchecked: np.ndarray,
        target: np.ndarray,
        first_year: int,
        shares: np.ndarray | None = None,
    ) -> None:
        super().__init__(controller, settings)
        self._controller, self._model = controller, model
        self._first_year, self._shares = first_year, shares
        self.target = np.broadcast_to(target, (len(target), *unchecked.shape[1:]))
        if shares is None and controller.latitudes and len(controller.held) == 1:
            self._shares = np.array([list(controller.latitudes.values())])
        # The last years are planned as if the run went on, since aerosol takes time to build up.
        beyond = (0, _HORIZON_YEARS)
        self._unchecked, self._aim = (
            np.pad(path, [(0, 0), beyond, (0, 0)], "reflect", reflect_type="odd")
            for path in (unchecked, self.target)
        )
        self._pulse_response = np.pad(np.diff(model.response, axis=0, prepend=0), [beyond, (0, 0), (0, 0)])
        self._planned = np.zeros((len(target), *self._unchecked.shape[1:]))
        # Of the observed change and the planned one: recent and overall means, and products with the latter.
        self._recent, self._overall = np.zeros((2, 2, len(target), len(METRICS)))
        self._products = np.full((2, len(target), 1), _EFFICACY_PRIOR)

    def years_known(self, year: int) -> int:
        if not (remaining(self._settings, year) == 1).any():
            return LAST_YEAR
        return max(1, int(self._settings["start"].min()) - year)

    def wanted(self, year: int) -> np.ndarray:
        controller, ahead = self._controller, slice(now := year - self._first_year, now + _HORIZON_YEARS)
        if year < self._settings["start"].min():
            return np.zeros((len(self._aim), len(self.channels)))
        # The target moves from the unchecked climate to its own value during the ramp.
        progress = np.stack([ramp(self._settings, year + lead) for lead in range(_HORIZON_YEARS)], axis=1)
        change = (progress[..., None] * (self._aim[:, ahead] - self._unchecked[:, ahead])).mean(axis=1)
        efficacy, (observed, planned) = np.divide(*self._products).clip(*_EFFICACIES), self._recent
        needed = (change - observed) / efficacy - (self._planned[:, ahead].mean(axis=1) - planned)
        response = self._model.response[:_HORIZON_YEARS].mean(axis=0)
        if self._shares is not None:
            size = (needed[:, :1] / (self._shares @ response[0])[:, None]).clip(min=0)
            chosen = self._model.as_rates(size * self._shares)
        elif controller.latitudes:
            chosen = self._model.as_rates(feasible_rates(needed, response, controller.held))
        else:
            chosen = feasible_depth(needed, response, controller.held, controller.most_depth)
        return chosen * (progress[:, :1] > 0)

    def observe(self, year: int, injected: np.ndarray, metrics: np.ndarray) -> None:
        ahead = self._planned[:, (now := year - self._first_year) :]
        if injected.any():
            pulses = self._pulse_response[: ahead.shape[1]].reshape(-1, len(self.channels))
            ahead += (self._model.as_effective(injected) @ pulses.T).reshape(ahead.shape)
        changes = np.stack(np.broadcast_arrays(metrics - self._unchecked[:, now], ahead[:, 0]))
        self._recent += _LEARNING_RATE * (changes - self._recent)
        departures = changes - self._overall
        self._overall += departures / (now + 1)
        self._products += departures[..., :1] * departures[1, :, :1] * now / (now + 1)


def feasible_rates(needed: np.ndarray, response: np.ndarray, held: list[int]) -> np.ndarray:
    """The rates, none negative, that come nearest to changing the `held` metrics by `needed`."""
    count, weights = response.shape[1], np.where(np.array(held) == 0, _MEAN_WEIGHT, 1)
    system = np.vstack([weights[:, None] * response[held], _EVENNESS * response[0].mean() * np.eye(count)])
    aims = np.pad(weights * needed[:, held], [(0, 0), (0, count)])
    return np.array([scipy.optimize.nnls(system, aim)[0] if aim[0] < 0 else np.zeros(count) for aim in aims])


def feasible_depth(needed: np.ndarray, response: np.ndarray, held: list[int], most: float) -> np.ndarray:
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
