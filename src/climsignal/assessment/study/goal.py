"""A goal: one statistic of one variable over a region, and the threshold past which it fails."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from climsignal.assessment.study.values import KEYWORD, Span, Table, Text, format_span, span_length
from climsignal.data.preparing import season_months
from climsignal.data.variables import VARIABLES, canonical_name
from climsignal.sphere.regions import box

ANNUAL = "annual"
FEWEST_TREND_YEARS = 3

_PLAIN_NAMES = {"tas": "temperature", "pr": "precipitation"}
_SURFACES = {"global": "all", "globe": "all", "land": "land", "sea": "sea", "ocean": "sea"}


class Feature(NamedTuple):
    """One map a year."""

    variable: str
    season: str = ANNUAL

    @property
    def months(self) -> range:
        """Counted from the January of the map's year, so the December before it is -1."""
        return range(12) if self.season == ANNUAL else season_months(self.season.upper())

    @property
    def quantity(self) -> str:
        return VARIABLES[self.variable].quantity if self.variable in VARIABLES else ""

    @property
    def crosses_new_year(self) -> bool:
        return self.months.start < 0

    def __str__(self) -> str:
        return f"{self.season} {_PLAIN_NAMES.get(self.variable, self.variable)}"


def _known_season(season: str) -> str:
    if season.lower() in (ANNUAL, "ann", "year"):
        return ANNUAL
    return season.title() if len(season_months(season.upper())) == 1 else season.upper()


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):g}°{sides[angle > 0] if angle else ''}"


class Region(Table):
    """The globe, a box in degrees, or an outline by `name`; on the whole surface, or on land or sea."""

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

    def __str__(self) -> str:
        place = self.name or self.geojson
        if self.is_box:
            place = f"{_degrees(self.south, 'SN')} to {_degrees(self.north, 'SN')}"
            if (self.west, self.east) != (0, 360):
                place += f", {_degrees(self.west, 'WE')} to {_degrees(self.east, 'WE')}"
        if self.surface == "all":
            return place or "the globe"
        return f"{self.surface} in {place}" if place else self.surface


class Goal(Table):
    name: Text
    variable: Annotated[Text, AfterValidator(canonical_name)]
    region: Region = Region()
    season: Annotated[Text, AfterValidator(_known_season)] = ANNUAL
    period: Span
    statistic: Annotated[Literal["mean", "extreme", "trend", "consecutive"], KEYWORD] = "mean"
    window: int | None = Field(None, ge=1)
    threshold: Annotated[
        Literal["absolute", "change", "percent_change", "standard_deviations", "percentile"], KEYWORD
    ]
    fails_above: float | None = None
    fails_below: float | None = None
    base: Span | None = None

    @model_validator(mode="after")
    def _thresholds_make_sense(self) -> "Goal":
        if not self.limits:
            raise ValueError("This goal cannot fail. Add fails_above, fails_below or both.")
        if len(self.limits) == 2 and self.limits[-1] >= self.limits[1]:
            raise ValueError("This goal always fails. Make fails_below less than fails_above.")
        if self.threshold == "percentile" and not all(q == 0 or 1 <= q <= 100 for q in self.limits.values()):
            raise ValueError("A percentile is 0, or from 1 to 100. Write the 95th as 95.")
        if self.threshold == "absolute" and self.base:
            raise ValueError('An absolute threshold has no base. Remove it, or set threshold = "change".')
        if self.statistic == "trend" and self.threshold != "absolute":
            raise ValueError('A trend is judged in units per decade. Set threshold = "absolute".')
        return self

    @model_validator(mode="after")
    def _window_fits(self) -> "Goal":
        if self.statistic == "consecutive" and self.window is None:
            raise ValueError("Say how many years in a row make a failure, such as window = 3.")
        if self.statistic == "mean" and self.window is not None:
            raise ValueError('A mean has no window. For the worst running mean, set statistic = "extreme".')
        if self.window_years > span_length(self.period):
            raise ValueError("The window is longer than the period. Shorten one or lengthen the other.")
        if self.statistic == "trend" and self.window_years < FEWEST_TREND_YEARS:
            raise ValueError(f"A trend needs {FEWEST_TREND_YEARS} years or more. Lengthen it.")
        return self

    @property
    def feature(self) -> Feature:
        return Feature(self.variable, self.season)

    @property
    def limits(self) -> dict[int, float]:
        """The user's thresholds by direction: 1 fails above, -1 fails below."""
        sides = {1: self.fails_above, -1: self.fails_below}
        return {sign: limit for sign, limit in sides.items() if limit is not None}

    @property
    def window_years(self) -> int:
        return self.window or (1 if self.statistic == "extreme" else span_length(self.period))

    def describe(self, units: str, base: tuple[int, int]) -> str:
        """The failure, in a sentence."""
        subject = f"{self.feature} over {self.region}"
        period, years = format_span(self.period), self.window_years
        past = " or ".join(self._describe_limit(sign, units, format_span(base)) for sign in self.limits)
        if self.statistic == "trend":
            when = f"over any {years} years of {period}" if self.window else f"over {period}"
            return f"Fails if the trend of {subject} {when} is {past} a decade."
        when = {
            "mean": f"on average over {period}",
            "extreme": f"in any {'year' if years == 1 else f'{years}-year mean'} of {period}",
            "consecutive": f"for {years} years in a row in {period}",
        }[self.statistic]
        return f"Fails if {subject} is {past}, {when}."

    def _describe_limit(self, sign: int, units: str, base: str) -> str:
        limit, side = self.limits[sign], "above" if sign > 0 else "below"
        unit = "" if units in ("", "1") else f" {units}"
        if self.threshold == "absolute":
            return f"{side} {limit:g}{unit}"
        if self.threshold == "percentile":
            return f"{side} percentile {limit:g} of {base}"
        step = {"change": unit, "percent_change": " %", "standard_deviations": " standard deviations"}
        offset = f" {'+' if limit > 0 else '−'} {abs(limit):g}{step[self.threshold]}" if limit else ""
        return f"{side} its {base} mean{offset}"
