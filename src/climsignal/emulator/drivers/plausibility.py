"""Refuse inputs that no climate could have, as come from wrong units or a wrong sign."""

from functools import cache

import numpy as np

from climsignal.emulator.drivers.depth import CLEAN_STRATOSPHERE
from climsignal.emulator.drivers.injection import INJECTION_COLUMNS
from climsignal.emulator.drivers.predictors import GMT, roles
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError

# The limits are on annual means, and lie beyond the strongest published experiments.
_FORCING = (-20.0, 40.0, "That is read as forcing in W m⁻². State its units, or rename the column.")
_WARMING = (-15.0, 30.0, "That is warming in K above the base period. Subtract the base period's mean.")
_MOST_RATE, _MOST_DEPTH = 200.0, 3.0
"""In Tg SO₂ a year at all latitudes together, and mean optical depth."""
_RATE = (
    f"That is read as Tg SO₂ a year, from 0 to {_MOST_RATE:g}; no model has been run with more. State other "
    "units in the heading, as in `injection_30N (kt S/yr)`."
)


def check_plausible(schedule: Schedule, lowest_depth: float, forcing_in_wm2: bool) -> None:
    """`lowest_depth` is the least that the training runs had."""
    inputs, columns, least = schedule.inputs, schedule.columns, lowest_depth - CLEAN_STRATOSPHERE
    if not columns:
        return
    by_year = inputs.reshape(len(inputs), -1, MONTHS, len(columns))
    means = np.full(MONTHS, 1 / MONTHS) @ by_year
    limits, injected = _limits(columns, forcing_in_wm2)

    def require(name: str, values: np.ndarray, low: float, high: float, meaning: str) -> None:
        if (wrong := (values < low) | (values > high * (1 + 1e-6))).any():
            place = tuple(np.argwhere(wrong)[0])
            raise InputError(
                f"The forcing of {schedule.scenario} has {name} of {values[place]:.4g} in "
                f"{schedule.first_year + place[1]}. {meaning}"
            )

    for index, limit in limits.items():
        require(columns[index], means[..., index], *limit)
    if "aod" in columns:
        depth = f"That is depth above a clean background, from {least:.2g} up. Check its sign and units."
        require("an aod", by_year[..., columns.index("aod")], least, np.inf, depth)
        require("an aod", means[..., columns.index("aod")], least, _MOST_DEPTH, depth)
    if ((by_year < 0) & injected).any():
        require("an injection", by_year[..., injected], 0, np.inf, _RATE)
    require("an injection", means[..., injected].sum(-1), 0, _MOST_RATE, _RATE)


@cache
def _limits(columns: tuple[str, ...], forcing_in_wm2: bool) -> tuple[dict[int, tuple], np.ndarray]:
    """Those of warming and forcing by column number, and which columns are injections."""
    forcing = [name for name, role in roles(columns).items() if forcing_in_wm2 and role != "concentration"]
    limits = {GMT: _WARMING} | dict.fromkeys(forcing, _FORCING)
    by_number = {index: limits[name] for index, name in enumerate(columns) if name in limits}
    return by_number, np.isin(columns, INJECTION_COLUMNS)
