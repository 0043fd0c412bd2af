"""What the page's controls say, as its address holds it, and the study that this stands for."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlencode

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from climsignal.assessment.study.intervention import ARISE_LATITUDES
from climsignal.data.forcing_columns import is_like_aerosol
from climsignal.report.names import scenario_name
from climsignal.runtime.errors import InputError

LATITUDES = ("60S", "45S", "30S", "15S", "0N", "15N", "30N", "45N", "60N")
PERIOD_YEARS = 20
WITHOUT, WITH, PINNED = "No injection", "With injection", "Pinned"


def _as_latitudes(given: Any) -> Any:
    return given.replace(",", " ").split() if isinstance(given, str) else given


class PathwayChoices(BaseModel):
    """The bounds are those of the sliders."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    scenario: str
    """A built-in's own, or a table's key and its name there, as in `1a2b3c4d/mine`."""
    injection: Literal["target", "rate", "none"] = "target"
    target: float = Field(1.5, ge=0, le=4)
    rate: float = Field(10, ge=0, le=50)
    start: int
    latitudes: Annotated[tuple[str, ...], BeforeValidator(_as_latitudes)] = ARISE_LATITUDES
    injection_season: Literal["annual", "DJF", "MAM", "JJA", "SON"] = "annual"
    altitude: Literal["usual", "19", "17", "15", "13"] = "usual"
    end: Literal["never", "stop"] = "never"
    stop: int
    phase_out: int = Field(0, ge=0, le=40)

    @classmethod
    def read(cls, query: str, defaults: Mapping[str, Any]) -> Self:
        """From the query of an address, which may leave any out."""
        known = {name: value for name, value in defaults.items() if name in cls.model_fields}
        try:
            return cls.model_validate(known | dict(parse_qsl(query, keep_blank_values=True)))
        except ValidationError as problem:
            mistake = problem.errors()[0]
            raise InputError(
                f"The address cannot set {mistake['loc'][0]} to {mistake['input']}. {mistake['msg']}."
            ) from None

    @property
    def query(self) -> str:
        return urlencode(self.model_dump() | {"latitudes": ",".join(self.latitudes)}, safe=",/")

    def intervention(self) -> dict[str, Any]:
        """As the keys of a study's pathway."""
        if self.injection == "none":
            return {}
        if not self.latitudes:
            raise InputError("There is nowhere to inject. Choose a latitude.")
        keys: dict[str, Any] = {"start": self.start}
        if self.end == "stop":
            if self.stop <= self.start:
                raise InputError(f"The stop must come after the start. Move it past {self.start}.")
            keys |= {"stop": self.stop, "phase_out_years": self.phase_out}
        if self.injection_season != "annual":
            keys["season"] = self.injection_season
        if self.altitude != "usual":
            keys["altitude"] = int(self.altitude)
        if self.injection == "target":
            return {"controller": {"target": self.target, "latitudes": list(self.latitudes), **keys}}
        rates = dict.fromkeys(self.latitudes, self.rate / len(self.latitudes))
        return {"schedule": {"injection": rates, **keys}}


class Choices(PathwayChoices):
    variable: str
    season: Literal["annual", "DJF", "MAM", "JJA", "SON", "JJAS"] = "annual"
    period: int
    """Its first year."""
    place: str
    members: Annotated[Literal[20, 50, 100], BeforeValidator(int)] = 50
    pinned: str = ""
    """The query of other `PathwayChoices`."""
    against: Literal["none", "pinned"] = "none"
    """The pathway that differences are taken from."""


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table of forcing or of warming."""

    file: str
    """What a study calls it."""
    frame: pd.DataFrame

    def __post_init__(self) -> None:
        self.frame.attrs["source"] = self.file

    @property
    def key(self) -> str:
        content = pd.util.hash_pandas_object(self.frame).to_numpy().tobytes()
        return hashlib.sha256(content + repr([self.file, *self.frame]).encode()).hexdigest()[:12]

    @property
    def scenarios(self) -> dict[str, str]:
        """Each one's label, by its value in `PathwayChoices`."""
        names, key = list(self.frame["scenario"].unique()), self.key
        later = [name for name in names if name != "historical"] or names
        return {f"{key}/{name}": f"{scenario_name(name)} ({self.file})" for name in later}

    def has_aerosol(self, scenario: str) -> bool:
        rows = self.frame[self.frame["scenario"] == scenario]
        return any(rows[column].fillna(0).any() for column in rows if is_like_aerosol(column))
