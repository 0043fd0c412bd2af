"""What the user says of files that leave it open: attributes set on reading, with the files unchanged."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatch
from pathlib import Path

from climsignal.data.variables import canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?"
_TEXT = (".+", "any text")
_NUMERIC = (_NUMBER, "a number")
# The attributes that reading heeds, each with the pattern of its values and that pattern in words.
VARIABLE_KEYS = {
    **dict.fromkeys(("units", "standard_name", "long_name", "cell_methods", "calendar", "axis"), _TEXT),
    **dict.fromkeys(("bounds", "coordinates", "grid_mapping", "grid_mapping_name", "compress"), _TEXT),
    **dict.fromkeys(("valid_min", "valid_max", "missing_value", "_FillValue"), _NUMERIC),
    "anomaly": (r"\d{1,4} *[:\-–] *\d{1,4}|unknown|yes|no|none|false", "FIRST:LAST, unknown or no"),
    "valid_range": (rf"{_NUMBER}[, ]+{_NUMBER}|none", "LOW,HIGH or none"),
    "positive": ("up|down", "up or down"),
    "global_mean_removed": ("yes|no", "yes or no"),
    "surface": ("(land|sea) only", "'land only' or 'sea only'"),
}
FILE_KEYS = {
    **dict.fromkeys(("model", "scenario", "member", "parent_experiment_id", "parent_variant_label"), _TEXT),
    **dict.fromkeys(("season", "calendar", "variable"), _TEXT),
    "frequency": ("yr", "yr"),
    "repeats": ("first|last", "first or last"),
}
_CMIP_NAMES = {"source_id": "model", "experiment_id": "scenario", "variant_label": "member"}
# These concern only data with one step a year, or with repeats, and count as used when those ask.
_ON_REQUEST = ("season", "frequency", "repeats")
_FORM = re.compile(r"(?:(?P<variable>[^:=]+):)? *(?P<key>\w+) *=(?P<value>.+?)(?: in (?P<files>.+))?")


@dataclass(eq=False)
class _Assumption:
    text: str
    variable: str
    key: str
    value: str
    files: str
    used: bool = False


_current: ContextVar[tuple[_Assumption, ...]] = ContextVar("assumptions", default=())


@contextmanager
def assuming(texts: str | Iterable[str] | None, inherit: bool = True) -> Iterator[None]:
    """Files opened inside the block get these attributes: `[VARIABLE:]ATTRIBUTE=VALUE[ in PATTERN]`.

    Unless `inherit`, the assumptions of enclosing blocks are set aside. One that applies to nothing is
    refused when the block ends.
    """
    added = tuple(map(_parsed, [texts] if isinstance(texts, str) else texts or ()))
    token = _current.set((_current.get() if inherit else ()) + added)
    try:
        yield
    finally:
        _current.reset(token)
    require_used(added)


def require_used(assumptions: Iterable[_Assumption] | None = None) -> None:
    """Refuse an assumption that has applied to nothing. A command calls it once it has read all its data."""
    for item in _current.get() if assumptions is None else assumptions:
        if not item.used and item.key != "repeats":
            lacking = "data with one step a year" if item.key in _ON_REQUEST else "file or variable"
            raise InputError(
                f"The assumption {item.text!r} matches no {lacking}, so the data were read without it. "
                "Correct it, with names as the files spell them, or leave it out."
            )


def _parsed(text: str) -> _Assumption:
    match = _FORM.fullmatch(text.strip())
    if not match or not match["value"].strip():
        raise InputError(
            f"Cannot assume {text!r}. Write ATTRIBUTE=VALUE or VARIABLE:ATTRIBUTE=VALUE, as in season=JJA "
            "or pr:units=mm/month, and add ' in PATTERN' if it holds for some files only."
        )
    variable, value = canonical_name(match["variable"] or "").lower(), match["value"].strip()
    key = _CMIP_NAMES.get(match["key"], match["key"])
    keys = VARIABLE_KEYS if variable else FILE_KEYS
    if key not in keys:
        if key in VARIABLE_KEYS:
            remedy = f"Name the variable: VARIABLE:{key}={value}."
        elif key in FILE_KEYS:
            remedy = f"It holds for a whole file: write {key}={value}."
        elif close := get_close_matches(key.lower(), [*VARIABLE_KEYS, *FILE_KEYS], 1, 0.75):
            remedy = f"Did you mean {close[0]}?"
        else:
            remedy = f"Choose from {', '.join(keys)}."
        raise InputError(f"Cannot assume {text!r}: it would change nothing. {remedy}")
    pattern, in_words = keys[key]
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        raise InputError(f"Cannot assume {text!r}: {key} must be {in_words}.")
    value = value if keys[key] is _TEXT else value.lower()
    return _Assumption(text, variable, key, value, (match["files"] or "*").strip())


def assumed(path: Path, variable: str = "", key: str = "") -> dict[str, str]:
    """The attributes given for this file as a whole, or for one of its variables; or only `key`."""
    found = {}
    for item in _current.get():
        asked = item.key == key if key else item.key not in _ON_REQUEST
        if asked and item.variable == canonical_name(variable).lower() and _matches(path, item.files):
            found[item.key], item.used = item.value, True
            notify(f"Assumed, as asked: {item.text}.")
    return found


def _matches(path: Path, pattern: str) -> bool:
    return fnmatch(f"/{path}", f"*/{pattern}")


def how_to_assume(*choices: str) -> str:
    """The end of a refusal."""
    quoted = (f'"{choice}"' if " " in choice else choice for choice in choices)
    return " or ".join(f"--assume {choice}" for choice in quoted)
