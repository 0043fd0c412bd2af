"""What a user may choose about an indicator."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from climsignal.data.variables import canonical_name

Recipe = Literal["default", "barnes2020"]
Years = tuple[int, int]

MOST_NETWORKS = 1000


class IndicatorSettings(BaseModel):
    """`None` leaves a choice to the data; docs/indicator.md gives the rules."""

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

    @field_validator("years", "base")
    @classmethod
    def _in_order(cls, span: Years | None) -> Years | None:
        if span and span[0] > span[1]:
            raise ValueError("the first year must not be after the last")
        return span

    @model_validator(mode="after")
    def _epochs_suit_the_recipe(self) -> Self:
        if self.epochs and self.recipe != "barnes2020":
            raise ValueError("--epochs belongs to --recipe barnes2020")
        return self


def span_text(span: Years) -> str:
    return f"{span[0]}–{span[1]}"
