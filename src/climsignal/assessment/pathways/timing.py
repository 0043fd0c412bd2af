"""Each member's own settings, and how strongly they make it inject in a year."""

import zlib
from collections.abc import Sequence

import numpy as np

from climsignal.assessment.study.intervention import Intervention
from climsignal.assessment.study.values import Uncertain

Settings = dict[str, np.ndarray]


def draw_settings(intervention: Intervention, members: Sequence[int], seed: int) -> Settings:
    """Every setting as (member,). A draw depends on the seed, the setting and the member's number alone."""
    return {
        name: np.array([_draw(setting, [seed, member, zlib.crc32(name.encode())]) for member in members])
        for name, setting in intervention.settings.items()
    }


def middle_settings(intervention: Intervention, count: int) -> Settings:
    """Every setting at the middle of its range, `count` times."""
    return {name: np.full(count, _within(setting, 0.5)) for name, setting in intervention.settings.items()}


def _draw(setting: Uncertain, key: list[int]) -> float:
    if setting.low == setting.high:
        return float(setting.low)
    return _within(setting, np.random.default_rng(key).random())


def _within(setting: Uncertain, share: float) -> float:
    if isinstance(setting.low, int):
        return float(setting.low + int(share * (setting.high - setting.low + 1)))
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
