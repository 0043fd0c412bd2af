"""What a user chooses about an emulator. Saved with it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

ModelName = Literal["default", "linear", "gcnn", "fcnn"]


class EmulatorSettings(BaseModel):
    """None means the model's own default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: ModelName = "default"
    inputs: tuple[str, ...] = ()
    """Columns of the forcing table."""
    aerosol: str | None = None
    """The variable of the runs that holds aerosol depth."""
    variables: tuple[str, ...] | None = None
    scenario_map: dict[str, str] = {}
    """The forcing table's name for each of the runs' scenarios, where the two differ."""
    width: Annotated[int, Field(ge=2, le=4096)] | None = None
    epochs: PositiveInt | None = None
    max_minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @property
    def responds_to_forcing(self) -> bool:
        """Whether the model can run scenarios other than its own, with members fit for risk studies."""
        return self.model in ("default", "linear")
