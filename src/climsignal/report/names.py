"""What variables and scenarios are called in figures and sentences."""

import re
from collections.abc import Sequence

from climsignal.data.variables import VARIABLES

_OTHER_VARIABLES = {
    "aod": "Stratospheric aerosol optical depth",
    "gmt": "Global mean temperature",
    "T1": "Interhemispheric temperature gradient",
    "T2": "Equator-to-pole temperature gradient",
}
_SCENARIO = re.compile(r"(?<![\w.-])(?:rcp(\d)(\d)|ssp(\d)(\d)(\d)(-over)?)(?![^\W_])", re.IGNORECASE)
_UNITS = {"mm/day": "mm day⁻¹", "1": "", "degC": "°C"}


def variable_name(name: str, capital: bool = True) -> str:
    """`tas` is "Near-surface air temperature", and `tas_DJF` adds ", DJF". Unknown names pass unchanged."""
    name = str(name)
    stem, _, season = name.rpartition("_")
    if stem in VARIABLES and season.isupper():
        return f"{variable_name(stem, capital)}, {season}"
    words = VARIABLES[name].long_name if name in VARIABLES else _OTHER_VARIABLES.get(name)
    if words is None:
        return name
    return words if capital else words[0].lower() + words[1:]


def variable_label(name: str, units: str = "", lead: str = "") -> str:
    """For an axis or a colour bar: "Change in precipitation (mm day⁻¹)", where `lead` is "Change in"."""
    return with_units(f"{lead} {variable_name(name, capital=not lead)}".strip(), units)


def with_units(words: str, units: str) -> str:
    shown = _UNITS.get(str(units), str(units))
    return f"{words} ({shown})" if shown else words


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def scenario_name(text: str) -> str:
    """`rcp85` is "RCP8.5" and `ssp245` is "SSP2-4.5", wherever they stand in `text`."""

    def spelled(match: re.Match[str]) -> str:
        if match[1]:
            return f"RCP{match[1]}.{match[2]}"
        return f"SSP{match[3]}-{match[4]}.{match[5]}{'-OS' if match[6] else ''}"

    return _SCENARIO.sub(spelled, str(text))
