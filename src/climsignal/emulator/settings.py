"""What a user chooses about an emulator. Each kind of model has a class of its own."""

from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from climsignal.runtime.errors import InputError


class EmulatorSettings(BaseModel):
    """What every kind of model takes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    module: ClassVar[str] = "statistical"
    needs_months: ClassVar[bool] = False

    model: str
    inputs: tuple[str, ...] = ()
    """Columns of the forcing table."""
    driver: Literal["forcing", "gmt", "time"] = "forcing"
    """A model that is driven by `time` knows only the scenario and the years that it was trained on."""
    base: tuple[int, int] | None = None
    """For `gmt`: the years from which warming is measured."""
    aerosol: str | None = None
    """The variable of the runs that holds aerosol depth."""
    variables: tuple[str, ...] | None = None
    scenario_map: dict[str, str] = {}
    """The forcing table's name for each of the runs' scenarios, where the two differ."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @field_validator("driver")
    @classmethod
    def _check_driver(cls, driver: str) -> str:
        if driver == "time":
            raise ValueError("time drives only gcnn and fcnn")
        return driver

    def without_table(self) -> Self:
        """For a fit that is given no forcing table."""
        return self

    @property
    def kind(self) -> ModuleType:
        """The module whose `fit` and `restore` give this kind's parts. It is imported on first use."""
        return import_module(f"climsignal.emulator.{self.module}")

    @property
    def takes_aerosol(self) -> bool:
        return True

    @property
    def default_members(self) -> int:
        """How many `emulator run` draws if it is not told."""
        return 1

    @property
    def subtracts_controls(self) -> bool:
        """Whether it learns injection runs minus their controls, and not the fields themselves."""
        return False


class NetworkSettings(EmulatorSettings):
    """What every model with a network takes. None means the model's own default."""

    width: Annotated[int, Field(ge=2, le=4096)] | None = None
    epochs: PositiveInt | None = None
    max_minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


class LinearSettings(EmulatorSettings):
    model: str = "linear"


class DefaultSettings(NetworkSettings):
    model: str = "default"


DROPOUT_SAMPLES = 48


class GcnnSettings(NetworkSettings):
    module = "networks.gcnn"
    needs_months = True

    model: str = "gcnn"
    layer: str = "FiLMConv"
    """The type of graph convolution."""

    @field_validator("driver")
    @classmethod
    def _check_driver(cls, driver: str) -> str:
        return driver

    def without_table(self) -> Self:
        """The paper's setting, in which the date stands in for forcing."""
        return self.model_copy(update={"driver": "time"}) if self.driver == "forcing" else self

    @property
    def takes_aerosol(self) -> bool:
        return self.driver != "time"


class FcnnSettings(NetworkSettings):
    module = "networks.fcnn"
    needs_months = True

    driver: Literal["forcing", "gmt", "time"] = "time"
    model: str = "fcnn"
    dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.3
    """The share of units dropped, in training and in each member."""
    difference: bool = False
    """Learn injection runs minus their controls."""

    @field_validator("driver")
    @classmethod
    def _check_driver(cls, driver: str) -> str:
        if driver == "gmt":
            raise ValueError("gmt does not drive fcnn")
        return "time"

    @property
    def default_members(self) -> int:
        return DROPOUT_SAMPLES if self.dropout else 1

    @property
    def subtracts_controls(self) -> bool:
        return self.difference


class WorldSettings(EmulatorSettings):
    module = "world"

    model: str = "world"


KINDS: dict[str, type[EmulatorSettings]] = {
    "default": DefaultSettings,
    "linear": LinearSettings,
    "gcnn": GcnnSettings,
    "fcnn": FcnnSettings,
    "world": WorldSettings,
}


def make_settings(model: str = "default", **options: Any) -> EmulatorSettings:
    """The settings of `model`. None leaves an option at its default, and `linear` ignores a network's."""
    if model not in KINDS:
        raise InputError(f"Unknown model {model!r}. Choose from {', '.join(KINDS)}.")
    chosen, given = KINDS[model], {name: value for name, value in options.items() if value is not None}
    for other, kind in KINDS.items():
        for name in given.keys() & kind.model_fields.keys() - chosen.model_fields.keys():
            changed = given.pop(name) != kind.model_fields[name].default
            if changed and name not in NetworkSettings.model_fields:
                raise InputError(f"The emulator setting {name} applies to --model {other} only.")
    try:
        return chosen(**given)
    except ValidationError as problem:
        first = problem.errors()[0]
        raise InputError(f"The emulator setting {first['loc'][0]} is not usable: {first['msg']}.") from None
