"""Where a goal applies."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from climsignal.assessment.study.values import KEYWORD, Table, Text
from climsignal.sphere.regions import box

_SURFACES = {"global": "all", "globe": "all", "land": "land", "sea": "sea", "ocean": "sea"}
COUNTRIES = "countries"
"""Stands for the built-in countries wherever a file of outlines is named."""
NAMED_BOXES = {
    "Arctic": ("all", 66, 90, 0, 360),
    "Antarctic": ("all", -90, -66, 0, 360),
    "Sahel": ("land", 10, 20, -20, 40),
    "West African monsoon": ("land", 5, 20, -20, 20),
    "South Asian monsoon": ("land", 5, 30, 70, 95),
    "East Asian monsoon": ("land", 20, 40, 105, 135),
    "North American monsoon": ("land", 18, 35, -115, -100),
    "South American monsoon": ("land", -25, -5, -65, -40),
    "Southern African monsoon": ("land", -25, -10, 15, 40),
    "Australian monsoon": ("land", -20, -10, 120, 150),
}
"""Surface, south, north, west and east. They are our own round boxes, and reports give their edges."""


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):.4g}°{sides[angle > 0] if angle else ''}"


def describe_box(south: float, north: float, west: float = 0, east: float = 360) -> str:
    text = f"{_degrees(south, 'SN')} to {_degrees(north, 'SN')}"
    return text if east - west == 360 else f"{text}, {_degrees(west, 'WE')} to {_degrees(east, 'WE')}"


class Region(Table):
    """A goal's `region` may be a table of these keys.

    Attributes
    ----------
    south, north, west, east
        A box, in degrees.
    name
        A region of the data or of the study's `regions`. Without those, a country by name or ISO code, or a
        built-in box: `Arctic`, `Antarctic`, `Sahel`, or the `West African`, `South Asian`, `East Asian`,
        `North American`, `South American`, `Southern African` or `Australian` `monsoon`.
    geojson
        A file of outlines, of which all are taken unless one is named.
    surface
        `all`, `land` or `sea`.
    """

    south: float = -90
    north: float = 90
    west: float = 0
    east: float = 360
    name: Text | None = None
    geojson: Text | None = None
    surface: Annotated[Literal["all", "land", "sea"], KEYWORD] = "all"

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        if isinstance(given, str):
            word = given.strip().lower()
            return {"surface": _SURFACES[word]} if word in _SURFACES else {"name": given}
        if not isinstance(given, dict | Region):
            raise ValueError(
                'Write "global", "land", "sea", a region\'s name, or a box such as '
                "{ south = 10, north = 20, west = -20, east = 40 }."
            )
        return given

    @model_validator(mode="after")
    def _one_shape(self) -> "Region":
        box(*self.edges)
        if self.is_box and (self.name or self.geojson):
            raise ValueError("This gives both a box and an outline. Keep one of them.")
        return self

    @property
    def edges(self) -> tuple[float, float, float, float]:
        return self.south, self.north, self.west, self.east

    @property
    def is_box(self) -> bool:
        return self.edges != (-90, 90, 0, 360)

    @property
    def has_outline(self) -> bool:
        return bool(self.name or self.geojson or self.is_box)

    def __str__(self) -> str:
        place = self.name or self.geojson
        if self.is_box:
            place = describe_box(*self.edges)
        return self.on_surface(place)

    def on_surface(self, place: str | None) -> str:
        if self.surface == "all":
            return place or "the globe"
        return f"{self.surface} in {place}" if place else self.surface
