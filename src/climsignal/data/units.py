"""Units as files and tables spell them, converted by pint."""

import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from climsignal.runtime.errors import InputError

if TYPE_CHECKING:
    import pint

_DEFINITIONS = (
    "person = count = _ = people = inhabitant = capita",
    "ppb = 1e-9 = _ = ppbv",
    "@alias ppm = ppmv",
    "@alias month = mon = mo",
    "@alias year = y",
    "@alias day = dy",
    "@alias meter = gpm",
)
# Molar masses in g/mol. Each of these holds one atom of sulphur.
_SULPHUR = {"SO2": 64.066, "S": 32.065, "SO4": 96.06, "H2SO4": 98.079}
_SPECIES = re.compile(r"(?<=[gt])[\s_(-]*(?:of\s+)?((?i:H2SO4|SO2|SO4|sul(?:ph|f)ur)|S(?![a-z^*\d-]))\)?")
_DEGREES = r"(?:deg(?:ree)?s?|°|o)?[\s_.]*"
# Habits of the field that pint does not know or reads otherwise: to it C is the coulomb, and kt the knot.
_SPELLINGS = (
    (rf"(?i)^{_DEGREES}(c|cel[sc]ius|centigrade)(\s*degrees?)?$", "degC"),
    (rf"(?i)^{_DEGREES}f(ahrenheit)?$", "degF"),
    (rf"(?i)^{_DEGREES}k(elvins?)?$", "K"),
    (r"(?i)^(frac(tion)?|\(?0\s*-\s*1\)?|unitless|none)$", "1"),
    (r"(?i)percentage", "percent"),
    (r"(?i)of water( equivalent)?|water equivalent|w\.e\.|h2o", ""),
    (r"\bkt\b", "kilotonne"),
    (r"\b(mt|MT|tons?)\b", "ambiguous"),
    (r"(?i)\s+per\s+", "/"),
    (r"(?i)\b(?:square|sq\.?)\s*([a-z]+)", r"\g<1>2"),
    (r"^\s*/", "1/"),
    (r"[_·{}]|\.(?!\d)", " "),
    (r"(?i)^(kg|w)(?=m)", r"\1 "),
    (r"^([cm]?m)(?=(s|hr?|d|day|mon|month|yr|year)[*^]*-1)", r"\1 "),
    (r"(?<=[A-Za-z)])(?:\s*(?:\^|\*\*)\s*)?(?:\((-?\d)\)|(-?\d))(?![\d.])", r"^\1\2 "),
    (r"(?<=\d)(?=[A-Za-z])(?!e-?\d)", " "),
    (r"/([^/()]+)", r"/(\1)"),  # kg/m2 s is a flux, and mm/3hr a rate.
)
# Only a unit takes a power, of one digit, so that pint is never asked for an enormous number.
_EXPRESSION = re.compile(r"(?:[\w\s%/().-]|\*(?!\s*\*)|(?<=[A-Za-z])\^-?\d(?![\w.]))+")
_HEADING = re.compile(r"(.*?\S)\s*[(\[]\s*(.*?)\s*[)\]]\s*", re.DOTALL)


class Conversion(NamedTuple):
    """`value * scale + offset` is in the new units. A difference or an anomaly takes `scale` alone."""

    scale: float
    offset: float = 0.0


# What most files need, which spares most commands the 0.2 s that pint takes to load.
USUAL = {
    ("degC", "K"): Conversion(1.0, 273.15),
    ("kg m-2 s-1", "mm/day"): Conversion(86_400.0),
    ("mm day-1", "mm/day"): Conversion(1.0),
    ("m/s", "mm/day"): Conversion(86_400_000.0),
    ("%", "1"): Conversion(0.01),
    ("fraction", "1"): Conversion(1.0),
}


def conversion(units: str, target: str) -> Conversion | None:
    """From `units` to `target`, or None if `units` are unknown or measure something else.

    A month is a twelfth of 365.25 days. A kilogram of water on a square metre is a millimetre. If `target`
    names a compound of sulphur, as in `Tg SO2/yr`, a mass of S, SO4 or H2SO4 is converted to it.
    """
    if units.strip() == target:
        return Conversion(1.0)
    if (units, target) in USUAL:
        return USUAL[units, target]
    units, target = (unicodedata.normalize("NFKC", text.replace("º", "°")) for text in (units, target))
    ratio = 1.0
    if wanted := _SPECIES.search(target):
        given = _SPECIES.search(units) or wanted
        mass, other = (_SULPHUR.get(found[1].upper(), _SULPHUR["S"]) for found in (wanted, given))
        units, target, ratio = _SPECIES.sub(" ", units, 1), _SPECIES.sub(" ", target, 1), mass / other
    for spelling in (units, units.lower(), units.upper().replace("M", "m")):
        if found := _linear(spelling, target):
            return Conversion(found.scale * ratio, found.offset)
    return None


def convert(values: Any, units: str, target: str, *, what: str, difference: bool = False) -> Any:
    """`values` in the units `target`.

    Parameters
    ----------
    values
        A number or an array of any kind.
    units, target
        As `conversion` reads them.
    what
        Names the values in the `InputError` that is raised if they cannot be converted.
    difference
        The values are changes or anomalies, so that 1 °C is 1 K.
    """
    found = conversion(units, target)
    if found is None:
        raise InputError(f"{what} is in {units!r}, which cannot be converted to {target}. Give it in those.")
    return values * found.scale + (0.0 if difference else found.offset)


def period_of(units: str) -> str:
    """`month` or `year` for a rate over one of those, whose length is the calendar's. Else empty."""
    if units == "mm/day" or (units, "mm/day") in USUAL:
        return ""
    for spelling in (units, units.lower()):
        if (quantity := _parsed(unicodedata.normalize("NFKC", spelling))) is not None:
            for name, power in quantity.unit_items():
                if name in ("month", "year") and power == -1:
                    return name
    return ""


def split_heading(heading: str) -> tuple[str, str]:
    """A column's name and its units, which may be empty: `gmt (K)` and `gmt [K]` give `gmt` and `K`."""
    match = _HEADING.fullmatch(heading.strip())
    return (match[1], match[2]) if match else (heading.strip(), "")


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    registry: pint.UnitRegistry = pint.UnitRegistry()
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


@cache
def _parsed(text: str) -> Any:
    text = text.strip().replace("−", "-")
    if len(text) > 100:
        return None
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text.strip())
    if not _EXPRESSION.fullmatch(text):
        return None
    registry = _registry()
    try:
        quantity: Any = registry.Quantity(registry.parse_expression(text))
        return quantity if 0 < float(quantity.magnitude) < 1e30 else None
    except Exception:  # pint's parser lets out errors of Python's tokenizer and arithmetic besides its own.
        return None


@cache
def _linear(units: str, target: str) -> Conversion | None:
    given, wanted = _parsed(units), _parsed(target)
    if given is None or wanted is None:
        return None
    registry = _registry()
    if given.check("[temperature]") and wanted.check("[temperature]") and len(list(given.unit_items())) == 1:
        zero, one = (registry.Quantity(x * given.magnitude, given.units).m_as(wanted.units) for x in (0, 1))
        return Conversion(_rounded((one - zero) / wanted.magnitude), _rounded(zero / wanted.magnitude))
    try:
        ratio = given / wanted
        if ratio.check("[density]") and not wanted.dimensionality["[mass]"]:
            ratio = ratio / registry.Quantity(1000, "kg/m**3")
        return Conversion(_rounded(ratio.m_as(""))) if ratio.dimensionless else None
    except (TypeError, ArithmeticError):  # pint's errors of dimension and offset are TypeErrors.
        return None


def _rounded(factor: float) -> float:
    """So that m/s to mm/day is exactly 86,400,000, and K to K exactly 1."""
    return float(f"{factor:.12g}")
