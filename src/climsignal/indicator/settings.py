"""What a user may choose about an indicator."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from climsignal.data.variables import canonical_name
from climsignal.runtime.arguments import year_pair
from climsignal.runtime.errors import InputError

Recipe = Literal["default", "barnes2020"]
Years = tuple[int, int]

MOST_NETWORKS = 1000
_LAST_YEAR = 9999
_NAMES_LISTED = 4


class IndicatorSettings(BaseModel):
    """`None` leaves a choice to the data; `Indicator` gives the rules."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    variables: tuple[str, ...] = ()
    years: Years | None = None
    scenario: str | None = None
    seasons: tuple[str, ...] = ()
    base: Years | None = None
    remove_global_mean: bool = False
    recipe: Recipe = "default"
    networks: int = Field(21, ge=1, le=MOST_NETWORKS)
    folds: int | None = Field(None, ge=2)
    split: Literal["family", "model"] = "family"
    epochs: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0)

    @field_validator("variables")
    @classmethod
    def _canonical(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(canonical_name, names)))

    @field_validator("seasons")
    @classmethod
    def _upper_case(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip().upper() for name in names))

    @model_validator(mode="after")
    def _epochs_suit_the_recipe(self) -> Self:
        if self.epochs and self.recipe != "barnes2020":
            raise ValueError("--epochs belongs to --recipe barnes2020")
        return self


def make_settings(**choices: Any) -> IndicatorSettings:
    """A single name may stand for a list."""
    for key in ("variables", "seasons"):
        choices[key] = [choices[key]] if isinstance(choices[key], str) else choices[key]
    try:
        settings = IndicatorSettings.model_validate(choices)
    except ValidationError as problem:
        faults = (": ".join([*(f"--{key}" for key in e["loc"][:1]), e["msg"]]) for e in problem.errors())
        raise InputError(f"Bad setting. {'; '.join(faults)}.") from None
    checked_span(settings.years, "--years")
    checked_span(settings.base, "--base")
    return settings


def checked_span(span: Years | None, option: str) -> Years | None:
    span = None if span is None else year_pair(span, option.removeprefix("--"))
    if span is not None and not 0 <= span[0] <= span[1] <= _LAST_YEAR:
        raise InputError(
            f"{option} must be a first and a last year, in order and no later than {_LAST_YEAR}."
        )
    return span


def span_text(span: Years) -> str:
    return f"{span[0]}–{span[1]}"


def listed(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
