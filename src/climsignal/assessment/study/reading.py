"""Read a study, and say of each mistake where it is and how to mend it."""

import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from climsignal.assessment.study.study import Study, table_place
from climsignal.runtime.errors import InputError

MOST_STUDY_BYTES = 2**20
_MOST_MISTAKES_SHOWN = 10
_UNWRITTEN_KEYS = ("between", "<number>", "<years>", "[key]")


def read_study(path: str | Path) -> Study:
    try:
        if Path(path).stat().st_size > MOST_STUDY_BYTES:
            raise InputError(
                f"{path} is too large to be a study. Give the short TOML file that describes it."
            )
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as cause:
        raise InputError(f"Cannot read {path}: {cause.strerror}. Give a study's TOML file.") from cause
    except UnicodeDecodeError as cause:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from cause
    except (ValueError, RecursionError) as cause:  # Python itself refuses a number of endless digits.
        raise InputError(
            f"{path} is not valid TOML: {cause}. Put text in straight quotes, write decimals with a point, "
            "years as [2080, 2099], and paths with forward slashes."
        ) from cause
    return parse_study(content, str(path))


def parse_study(content: Mapping[str, Any], origin: str = "The study") -> Study:
    """Validate the tables of a study. `origin` opens the message of any error."""
    try:
        return Study.model_validate(dict(content))
    except ValidationError as problem:
        mistakes = _mistakes(problem.errors(), content)[:_MOST_MISTAKES_SHOWN]
        raise InputError("\n".join(f"{origin}: {mistake}" for mistake in mistakes)) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among `choices`."""
    spellings = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), spellings, n=1, cutoff=0.7):
        return f"Did you mean {spellings[close[0]]}?"
    return f"Choose from: {', '.join(spellings.values())}."


def known_name(name: str, names: list[str], complaint: str) -> str:
    """`name` as `names` spell it, in whatever case it was given."""
    for known in sorted(names, key=lambda known: known != name):
        if known.casefold() == name.casefold():
            return known
    raise InputError(f'{complaint} "{name}". {suggestion(name, names)}')


def _mistakes(errors: list[Any], content: Mapping[str, Any]) -> list[str]:
    unknown = {
        error["loc"]: _unknown_key(error["loc"]) for error in errors if error["type"] == "extra_forbidden"
    }
    lines = []
    for error in errors:
        path, kind = error["loc"], error["type"]
        if kind == "extra_forbidden":
            text = unknown[path]
        elif kind == "missing":
            # A misspelt key is also a missing one, and one message says both.
            if any(other[:-1] == path[:-1] and f"mean {path[-1]}?" in unknown[other] for other in unknown):
                continue
            text = f"this is missing. {_what_to_add(path)}"
        elif kind == "too_short" and any(other["loc"][:-1][: len(path)] == path for other in errors):
            continue  # The list is short only because its faulty tables were not counted.
        elif kind == "tuple_type" and path in (("goal",), ("pathway",)):
            text = f"head each table [[{path[0]}]], with double brackets."
        elif kind == "value_error":
            text = str(error["ctx"]["error"])
        else:
            shown = f", not {error['input']!r}" if isinstance(error["input"], str | int | float) else ""
            text = f"{error['msg'].replace('Input should', 'this must')}{shown}."
        lines.append(f"{_place(path, content)}: {text}" if path else text)
    return list(dict.fromkeys(lines))


def _unknown_key(path: tuple[Any, ...]) -> str:
    key = path[-1]
    if len(path) > 1 and key in Study.model_fields:
        return "this key belongs to the whole study. Move it above the first table."
    return f"this key is unknown. {suggestion(key, _table_at(path[:-1]).model_fields)}"


def _what_to_add(path: tuple[Any, ...]) -> str:
    if path in (("goal",), ("pathway",)):
        return f"Add a [[{path[0]}]] table."
    field = _table_at(path[:-1]).model_fields.get(path[-1])
    choices = [choice for choice in get_args(field.annotation if field else None) if isinstance(choice, str)]
    return f"Add it, as one of: {', '.join(choices)}." if choices else "Add it."


def _table_at(path: tuple[Any, ...]) -> type[BaseModel]:
    """The innermost kind of table on the way to `path`."""
    table: type[BaseModel] = Study
    for key in path:
        if key in table.model_fields:
            annotation = table.model_fields[key].annotation
            kinds = [kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields")]
            table = kinds[0] if kinds else table  # type: ignore[assignment]
    return table


def _place(path: tuple[Any, ...], content: Mapping[str, Any]) -> str:
    keys = [key for key in path if isinstance(key, str) and key not in _UNWRITTEN_KEYS]
    if len(path) > 1 and path[0] in ("goal", "pathway") and isinstance(path[1], int):
        table = content[path[0]][path[1]]
        heading = table_place(path[0], path[1], table.get("name") if isinstance(table, Mapping) else None)
        return f"{heading}, {'.'.join(keys[1:])}" if keys[1:] else heading
    return ".".join(keys)
