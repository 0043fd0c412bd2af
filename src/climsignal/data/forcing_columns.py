"""What a forcing table's columns are called, and the units that each is brought to."""

import re

import pandas as pd

from climsignal.data.tables import TextTable, column_key
from climsignal.data.units import conversion, split_heading
from climsignal.runtime.errors import InputError

GMT = "gmt"
RATE, FORCING = "Tg SO2/yr", "W m-2"
MISSING_CODES = (-999, -999.9, -999.99, -9999, -99.99, -99999)

_UNITS_OF_NAME = {
    r"injection.*": RATE,
    GMT: "K",
    r"aod(_.*)?": "1",
    r"co2(_ppmv?)?": "ppm",
    r"e?rf(_.*)?|.*_(e?rf|forcing|w_?m_?2)": FORCING,
}
_RATE_IN_NAME = re.compile(
    r"(injection.*?)_(tg|mt|kt|gg|kg)_?(so2|s)?(?:(?:_per_|_|/)(yr|year|a|month|mon|day))?"
)
_MASSES = {"tg": "Tg", "mt": "Tg", "kt": "Gg", "gg": "Gg", "kg": "kg"}
_MASS_IN_WORDS = re.compile(
    r"\b(?:teragram|mega-?ton(?:ne)?|million (?:metric )?ton(?:ne)?)s?\b", re.IGNORECASE
)
_WARMING_IN_NAME = re.compile(r"gmt_(k|c|degc|°c|degf|°f)")
_BASE = re.compile(
    r"[\s,]*\b(?:above|since|from|rel(?:\.|ative)? to|w\.?r\.?t\.?|vs\.?)\s*"
    r"(?:(\d{4})\s*[-–:]\s*(\d{4})|\d{4}|pre-?industrial)$",
    re.IGNORECASE,
)
_BASE_IN_TEXT = re.compile(
    r"\b(?:above|relative to|w\.?r\.?t\.?|base(?:line| period)?|reference period)[:=\s]+(?:the )?"
    r"(\d{4})\s*[-–]\s*(\d{4})",
    re.IGNORECASE,
)
_NO_UNITS = re.compile(r"-*|n/?a|dimensionless|(at )?\d+ ?nm", re.IGNORECASE)
_SULPHUR_IN_TEXT = re.compile(
    r"\b(?:Tg|Mt|kt|Gg)[ (]*(?:of )?(?:SO[2₂]|S|sul(?:ph|f)ur(?! di))?\b\)?(?: ?(?:/|per|a) ?[a-z]+)?"
)
# Words of a column that holds an injection or its aerosol, however it is spelled.
_LIKE_AEROSOL = re.compile(
    r"inj|(?<![a-z])(so[24₂]|sul(ph|f)[a-z]*|sai|srm|tg(s|so2)?|s?aod[a-z]*|equator[a-z]*|optical)(?![a-z])"
    r"|^eq$|^(lat_?)?\d+(\.\d+)?°?_?[ns]$"
)

_AGENTS = ("anthropogenic", "aerosol", "co2", "ch4", "volcanic", "solar")
_IAMC_FORCING = re.compile(
    r"(?:effective_radiative_)?forcing(?:\|(?:anthropogenic|natural|basket)(?=\|))?(?:\|(\w+?)s?)?"
)
_IAMC_CO2 = ("atmospheric_concentrations|co2", "concentration|co2")
_IAMC_WARMING = re.compile(
    r"surface_(air_)?temperature(_change|_\(gsat\))?|temperature\|global_mean|global_mean_temperature"
)


def variable_name(variable: str) -> str:
    """`Effective Radiative Forcing|Anthropogenic|Aerosols` is `erf_aerosol_wm2`. Others keep their words."""
    key = column_key(variable)
    if (forcing := _IAMC_FORCING.fullmatch(key)) and forcing[1] in (None, *_AGENTS):
        return f"erf_{forcing[1] or 'total'}_wm2"
    if _IAMC_WARMING.fullmatch(key):
        return GMT
    return "co2_ppm" if key in _IAMC_CO2 else key.replace("|", "_")


def name_and_units(heading: str) -> tuple[str, str]:
    """The input that a heading names, and any units that it states: `GMT (K)` gives `gmt` and `K`.

    A column of unknown meaning keeps its units in its name, so that it is never matched with other units.
    """
    text, units = split_heading(heading)
    key = column_key(text).rstrip("_") if units else column_key(heading)
    if (rate := _RATE_IN_NAME.fullmatch(key)) and not units:
        period = f"/{rate[4]}" if rate[4] else ""
        return rate[1], f"{_MASSES[rate[2]]} {(rate[3] or 'so2').upper()}{period}"
    if (warming := _WARMING_IN_NAME.fullmatch(key)) and not units:
        return GMT, warming[1]
    if not units:
        return key, ""
    if target_units(key) != FORCING and conversion(_BASE.sub("", units), FORCING):
        name = variable_name(key)
        return (name if target_units(name) == FORCING else f"erf_{key}_wm2"), units
    if target_units(key):
        return ("co2_ppm" if key == "co2" else key), units
    return column_key(heading), ""


def target_units(name: str) -> str:
    """The units in which an input is used, or nothing if its name does not say what it is."""
    return next((units for pattern, units in _UNITS_OF_NAME.items() if re.fullmatch(pattern, name)), "")


def is_like_aerosol(name: str) -> bool:
    """Whether a column seems to hold an injection or stratospheric aerosol, and not forcing or emissions."""
    is_other = target_units(name) == FORCING or ("emis" in name and not re.search("inj|strat", name))
    return bool(_LIKE_AEROSOL.search(name)) and not is_other


def stated_base(units: str) -> tuple[int, int] | None:
    """The years of `K above 1995–2014`."""
    found = _BASE.search(units)
    return (int(found[1]), int(found[2])) if found and found[1] else None


def base_in_title(table: TextTable) -> tuple[int, int] | None:
    """The years of a line such as `# Warming relative to 1995-2014` above the header."""
    found = _BASE_IN_TEXT.search(" ".join(table.preamble))
    return (int(found[1]), int(found[2])) if found else None


def unit_scale(name: str, units: str, monthly: bool) -> float | None:
    """What brings an input from `units` to its own. NaN if they state nothing; None if they do not fit."""
    units, target = _MASS_IN_WORDS.sub("Tg", _BASE.sub("", units)).strip(), target_units(name)
    if _NO_UNITS.fullmatch(units):
        return float("nan")
    if target == RATE and (mass := re.match(r"(?i)tg|gg|kt", units)):  # Headings come in any case.
        units = _MASSES[mass[0].lower()] + re.sub(
            r"(?<![a-z])s(o2)?\b", lambda s: s[0].upper(), units[2:].lower()
        )
    found = conversion(units, target) if target else None
    if target == RATE and not (found or monthly):
        found = conversion(f"{units}/yr", RATE)  # The mass of a row that is a year.
    if not found and (not target or name == "co2"):
        found = conversion(units, FORCING)
    return found.scale if found else None if target else float("nan")


def unit_scales(table: TextTable, name: str, stated: list[pd.Series], monthly: bool) -> pd.Series:
    """The factor for each row of an input, from each place where the table states that row's units."""
    factors = []
    for units in stated:
        scales = {text: unit_scale(name, text, monthly) for text in units.unique()}
        for text in (text for text, scale in scales.items() if scale is None):
            raise InputError(
                f"{table.path} gives {name} in {text!r}, which cannot be converted to {target_units(name)}. "
                "State those units, or others that measure the same."
            )
        factors.append(units.map(scales).astype(float))
    every = pd.concat(factors, axis=1)
    if (clashing := every.max(axis=1) > 1.001 * every.min(axis=1)).any():
        both = " and ".join(repr(text) for units in stated if (text := units[clashing.idxmax()]))
        raise InputError(f"{table.path} gives the units of {name} as {both}. Keep the one that is right.")
    if target_units(name) == RATE and every.isna().all(axis=None):
        _check_title(table, name)
    return every.max(axis=1).fillna(1.0)


def _check_title(table: TextTable, name: str) -> None:
    for units in _SULPHUR_IN_TEXT.findall(_MASS_IN_WORDS.sub("Tg", " ".join(table.preamble))):
        if abs((unit_scale(name, units.replace(" a ", "/"), False) or 1) - 1) > 0.001:
            raise InputError(
                f"{table.path} speaks of {units.strip()} above its header, but {name} states no units, and "
                f"would be read as {RATE}. State them in its heading, as in `{name} (Tg S/yr)`."
            )


def input_values(table: TextTable, heading: str) -> pd.Series:
    """A column's numbers, with NaN for blanks and for the codes that mark a missing value."""
    values = table.numbers(heading, "Write a number, and 0 where there is none.")
    return values.mask(values.isin(MISSING_CODES))
