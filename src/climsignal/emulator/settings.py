"""What a user chooses about an emulator. Saved with it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationInfo, field_validator

ModelName = Literal["default", "linear", "gcnn", "fcnn"]
MODEL_OF_OPTION = {"layer": "gcnn", "dropout": "fcnn", "difference": "fcnn"}
DROPOUT_SAMPLES = 48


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
    layer: str = "FiLMConv"
    """gcnn only: the type of graph convolution."""
    dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.3
    """fcnn only: the share of units dropped, in training and in each member."""
    difference: bool = False
    """fcnn only: learn injection runs minus their controls, and not the fields themselves."""

    @field_validator("layer", "dropout", "difference")
    @classmethod
    def _suits_the_model(cls, value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if value != cls.model_fields[name].default and info.data.get("model") != MODEL_OF_OPTION[name]:
            raise ValueError(f"it applies to --model {MODEL_OF_OPTION[name]} only")
        return value

    @property
    def fewest_members(self) -> int:
        """How many members make one prediction: fcnn's is the mean of its dropout samples."""
        return DROPOUT_SAMPLES if self.model == "fcnn" and self.dropout else 1

    @property
    def responds_to_forcing(self) -> bool:
        """Whether the model can run scenarios other than its own, with members fit for risk studies."""
        return self.model in ("default", "linear")
