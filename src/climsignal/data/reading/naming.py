"""Recognise a file's variables by their names and descriptions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from climsignal.data.variables import SUMS, VARIABLES, Quantity, canonical_name

STATIC = ("orog", "sftlf")

Wanted = Mapping[str, str]
"""The variables asked for: each one's name in the ensemble, and the user's spelling of it."""

ALOFT = "on_a_pressure_level"

# Bookkeeping that lies beside the data, which is read only if asked for by name.
AUXILIARY = re.compile(
    r"stn|maea?|coverage|n_months|extrapolated|climatology|s|numgauges|err|gw|gwgt|weights?"
    r"|\w+_(?:error|err|unc|flag|qf|count|bnds|bounds?)|\w*mask|(?:cell_|t|u)?area\w*",
    re.I,
)
_STANDARD_NAMES = {
    "air_temperature": "tas",
    "precipitation_flux": "pr",
    "precipitation_amount": "pr",
    "lwe_precipitation_rate": "pr",
    "lwe_thickness_of_precipitation_amount": "pr",
    "sea_surface_temperature": "tos",
    "sea_ice_area_fraction": "siconc",
    "surface_altitude": "orog",
    "surface_geopotential": "orog",
    "land_area_fraction": "sftlf",
    "land_binary_mask": "sftlf",
}
# Tried in order on the long name, before the standard name, which is more often copied without thought.
_DESCRIPTIONS = {
    r"\b(?:max|min|range|dew|wet|potential|virtual|variance|deviation|error|uncertain|tendency|days)": "",
    r"\b(?:number|soil|ground|canopy|urban|rural|convective|large|snow|mbar|hpa|millibar|trend|ratio)": "",
    r"\b(?:sst|tropos|stratos|apparent|differen|at \d{3})|^(?!.*\bland).*\bocean temp": "",
    r"\b(?:liquid|solid|frozen|stratiform|index|intensity|highest|fraction|probab|percentile)": "",
    r"^(?!.*\bair\b).*sea.surface temp": "tos",
    r"temp\w* anom|(?=.*temp).*(?:\b(?:2|1\.5)[ -]?m(?:et\w+)?\b|near.surface|\bair\b)": "tas",
    r"precipitation": "pr",
}
_POTENTIAL_EVAPORATION = re.compile(
    r"^(pet|pev|pevap|potevap|evspsblpot|et[o0]|etref) |(potential|reference)[ _](crop[ _])?evap", re.I
)
_UPPER_AIR = re.compile(r"ta\d*|t\d{3,4}|ta_.*", re.I)
_DESCRIBING = ("long_name", "standard_name", "description", "title", "var_desc", "units")
_TITLES = ("title", "Title", "TITLE", "long_name", "summary", "description")
_ANOMALY = re.compile(r"anom|departure|(?<![a-z])(?:relative to|w\.?r\.?t\.?)\D{0,20}\d{4}", re.I)
_OPENS_WITH_ANOMALY = re.compile(r"\W*(\w+\W+){0,3}anomal", re.I)
_BASE_PERIOD = re.compile(
    r"(?:relative to|respect to|w\.?r\.?t\.?|base|reference|climatolog|anomal\w+ from)"
    r"\D{0,40}(\d{4})\D{1,12}(\d{4})",
    re.I,
)
_KNOWN_BASE_PERIODS = {
    "gistemp": "1951:1980",
    "berkeley earth": "1951:1980",
    "hadcrut": "1961:1990",
    "crutem": "1961:1990",
}


@dataclass(frozen=True)
class Choice:
    """The file's `stored` variable becomes the ensemble's `name`. `meaning` is in VARIABLES, or empty."""

    stored: str
    name: str
    meaning: str
    asked: bool = False
    """The user named it."""


def wanted_names(variables: str | Sequence[str] | None) -> Wanted | None:
    names = [variables] if isinstance(variables, str) else variables or ()
    return {canonical_name(name): name.strip() for name in names} or None


def only_name(wanted: Wanted | None) -> str | None:
    return next(iter(wanted)) if wanted and len(wanted) == 1 else None


def meanings(attributes: Mapping[str, Mapping[str, object]]) -> dict[str, str]:
    """For each of a file's variables, the known variable that it is, or else its own name."""
    known_as = {name: canonical_name(name) for name in attributes}
    taken = set(known_as.values())
    for name, known in known_as.items():
        if known not in VARIABLES and not AUXILIARY.fullmatch(name) and not _UPPER_AIR.fullmatch(name):
            guess = _guess(attributes[name])
            known_as[name] = guess if guess and guess not in taken else name
    # Of several with one meaning, that of the very name comes first, and then the first with an alias.
    for known in set(known_as.values()):
        rivals = [name for name in known_as if known_as[name] == known]
        first = known if known in rivals else next((n for n in rivals if canonical_name(n) == known), None)
        if len(rivals) > 1:
            known_as |= {name: name for name in rivals if name != first}
    return known_as


def _guess(attributes: Mapping[str, object]) -> str:
    if (
        re.search(r"time: (max|min|var|standard)", str(attributes.get("cell_methods", "")))
        or ALOFT in attributes
    ):
        return ""
    description = str(attributes.get("long_name", "")).lower().replace("_", " ")
    described = (name for pattern, name in _DESCRIPTIONS.items() if re.search(pattern, description))
    standard = str(attributes.get("standard_name", "")).removesuffix("_anomaly")
    return next(described, _STANDARD_NAMES.get(standard, ""))


def choose(known_as: Mapping[str, str], wanted: Wanted | None) -> list[Choice]:
    """The variables to read. One that is asked for by the file's own name keeps that name."""
    if wanted is None:
        return [
            Choice(stored, name, name if name in VARIABLES else "")
            for stored, name in known_as.items()
            if name in VARIABLES or not AUXILIARY.fullmatch(stored)
        ]
    if not wanted and "orog" not in known_as.values():
        # In a file of static fields, ERA5's geopotential is that of the surface.
        known_as = {stored: "orog" if stored == "z" else known for stored, known in known_as.items()}
    parts = [part for name in wanted if name not in known_as.values() for part in SUMS.get(name, ())]
    chosen = []
    for name in dict.fromkeys([*wanted, *parts, *STATIC]):
        spelled = [stored for stored in known_as if stored == wanted.get(name) and name in VARIABLES]
        if spelled:
            chosen.append(Choice(spelled[0], name, name, True))
            continue
        matches = [stored for stored, known in known_as.items() if known == name]
        matches = matches or [stored for stored in known_as if stored.lower() == name.lower()]
        for stored in matches[:1]:
            meaning = known_as[stored] if known_as[stored] in VARIABLES else ""
            chosen.append(Choice(stored, name, meaning, name in wanted))
    return chosen


def listed(known_as: Mapping[str, str]) -> list[str]:
    """The variables as a message names them."""
    return [
        choice.name if choice.name == choice.stored else f"{choice.name} ({choice.stored})"
        for choice in choose(known_as, None)
    ]


def quantity_of(choice: Choice) -> Quantity | None:
    """Also for such names as `tas_arctic`."""
    name = choice.meaning or canonical_name(choice.stored.partition("_")[0])
    if name in VARIABLES and (
        choice.meaning or not re.search(r"std|sd|var|trend|diff|err|unc", choice.stored)
    ):
        return VARIABLES[name].quantity
    return None


def is_potential_evaporation(stored: str, attributes: Mapping[str, object]) -> bool:
    """It keeps the file's name for it, since a study names it and models have no common one."""
    described = " ".join(str(attributes.get(key, "")) for key in ("long_name", "standard_name"))
    return bool(_POTENTIAL_EVAPORATION.search(f"{stored} {described}"))


def anomaly_base(stored: str, attributes: Mapping[str, object], file_attributes: Mapping[str, object]) -> str:
    """The base period of a variable that says it holds anomalies, `unknown`, or the empty text."""
    if "anomaly" in attributes:
        return _stated_base(str(attributes["anomaly"]))
    return _base_period(attributes, file_attributes) if _says_anomaly(stored, attributes) else ""


def file_anomaly_base(
    name: str, file_attributes: Mapping[str, object], variables: Mapping[str, Mapping[str, object]]
) -> str:
    """The same for a file whose name or title says so. If any variable does, the title is about that one."""
    titles = [name, *(str(file_attributes.get(key, "")) for key in _TITLES)]
    comments = [str(holder.get("comment", "")) for holder in (file_attributes, *variables.values())]
    titles += filter(_OPENS_WITH_ANOMALY.match, comments[: 2 if len(variables) == 1 else 1])
    if not _ANOMALY.search(" ".join(titles)) or any(map(_says_anomaly, variables, variables.values())):
        return ""
    return _base_period({"name": name.replace("_", " "), "titles": ". ".join(titles)}, file_attributes)


def _says_anomaly(stored: str, attributes: Mapping[str, object]) -> bool:
    words = " ".join([stored, *(str(attributes.get(key, "")) for key in _DESCRIBING)])
    return bool(_ANOMALY.search(words)) or "difference" in str(attributes.get("units_metadata", ""))


def _stated_base(text: str) -> str:
    if years := re.fullmatch(r"\s*(\d{1,4})\s*[:\-–]\s*(\d{1,4})\s*", text):
        return f"{int(years[1])}:{int(years[2])}"
    return "" if text.strip().lower() in ("", "no", "none", "false") else "unknown"


def _base_period(attributes: Mapping[str, object], file_attributes: Mapping[str, object]) -> str:
    for holder in (attributes, file_attributes):
        for key, value in holder.items():
            if key != "history" and (found := _BASE_PERIOD.search(f"{key} {value}")):
                first, last = int(found[1]), int(found[2])
                if 0 <= last - first <= 150:
                    return f"{first}:{last}"
    source = " ".join(str(file_attributes.get(key, "")) for key in ("title", "source", "institution")).lower()
    return next((period for key, period in _KNOWN_BASE_PERIODS.items() if key in source), "unknown")
