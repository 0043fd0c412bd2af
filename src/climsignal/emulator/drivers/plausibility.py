"""Refuse inputs that no climate could have, as come from wrong units or a wrong sign."""

import numpy as np

from climsignal.emulator.drivers.depth import CLEAN_STRATOSPHERE
from climsignal.emulator.drivers.injection import INJECTION_COLUMNS
from climsignal.emulator.drivers.predictors import GMT, roles
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError

# Each limit is at least twice what the strongest published experiments use.
_FORCING = (-40.0, 40.0, "That is read as forcing in W m⁻². Convert it, or rename the column.")
_WARMING = (-15.0, 30.0, "That is warming in K above the base period. Subtract the base period's mean.")
_RATE = (0.0, 1000.0, "That is read as Tg SO₂ a year, which is positive for an injection.")
_MOST_DEPTH = 10.0


def check_plausible(schedule: Schedule, lowest_depth: float, forcing_in_wm2: bool) -> None:
    """`lowest_depth` is the least that the training runs had."""
    least = lowest_depth - CLEAN_STRATOSPHERE
    depth = f"That is optical depth above a clean background, from {least:.2g} up. Check its sign and units."
    limits = {GMT: _WARMING, "aod": (least, _MOST_DEPTH, depth)} | dict.fromkeys(INJECTION_COLUMNS, _RATE)
    if forcing_in_wm2:
        limits |= {
            column: _FORCING for column, role in roles(schedule.columns).items() if role != "concentration"
        }
    lows, highs = (
        np.array([limits.get(c, (-np.inf, np.inf))[side] for c in schedule.columns]) for side in (0, 1)
    )
    for variant, month, index in np.argwhere((schedule.inputs < lows) | (schedule.inputs > highs))[:1]:
        column = schedule.columns[index]
        raise InputError(
            f"The forcing of {schedule.scenario} has {'an ' * (column == 'aod')}{column} of "
            f"{schedule.inputs[variant, month, index]:.4g} in {schedule.first_year + month // MONTHS}. "
            f"{limits[column][2]}"
        )
