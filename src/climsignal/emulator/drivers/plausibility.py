"""Refuse inputs that no climate could have, as come from wrong units or a wrong sign."""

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
"""In Tg SO₂ a year at all latitudes together, as in Niemeier and Timmreck (2015); and mean optical depth."""
_RATE = (
    f"That is read as Tg SO₂ a year, from 0 to {_MOST_RATE:g}; no model has been run with more. State other "
    "units in the heading, as in `injection_30N (kt S/yr)`."
)


def check_plausible(schedule: Schedule, lowest_depth: float, forcing_in_wm2: bool) -> None:
    """`lowest_depth` is the least that the training runs had."""
    if not schedule.columns:
        return
    inputs, columns = schedule.inputs, schedule.columns
    by_year = inputs.reshape(len(inputs), -1, MONTHS, len(columns))
    means, least = by_year.mean(2), lowest_depth - CLEAN_STRATOSPHERE

    def require(name: str, values: np.ndarray, low: float, high: float, meaning: str) -> None:
        for variant, year in np.argwhere((values < low) | (values > high * (1 + 1e-6)))[:1]:
            raise InputError(
                f"The forcing of {schedule.scenario} has {name} of {values[variant, year]:.4g} in "
                f"{schedule.first_year + year}. {meaning}"
            )

    depth = f"That is optical depth above a clean background, from {least:.2g} up. Check its sign and units."
    known = roles(columns) if forcing_in_wm2 else {}
    for index, column in enumerate(columns):
        if column == "aod":
            require("an aod", by_year[..., index].min(2), least, np.inf, depth)
            require("an aod", means[..., index], least, _MOST_DEPTH, depth)
        elif column == GMT or known.get(column, "concentration") != "concentration":
            require(column, means[..., index], *(_WARMING if column == GMT else _FORCING))
    if (injected := np.isin(columns, INJECTION_COLUMNS)).any():
        require("an injection", by_year.min(2)[..., injected].min(-1), 0, np.inf, _RATE)
        require("an injection", means[..., injected].sum(-1), 0, _MOST_RATE, _RATE)
