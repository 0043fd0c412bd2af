"""A goal: one statistic of one index over a region, and the threshold past which it fails."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from climsignal.assessment.indices import ANNUAL, STANDARDISED_LIMIT, Index, months_of
from climsignal.assessment.study.region import COUNTRIES, Region
from climsignal.assessment.study.values import (
    KEYWORD,
    Span,
    Table,
    Text,
    as_keyword,
    format_span,
    span_length,
)
from climsignal.data.preparing import season_months
from climsignal.data.variables import canonical_name

FEWEST_TREND_YEARS = 3
COUNTS = ("count", "spell")

_USUAL_VARIABLES = {"spi": "pr", "spei": "pr", "degree_months": "tas"}
_USUAL_BANDS = (-90.0, -60.0, -30.0, 0.0, 30.0, 60.0, 90.0)
_EACH = {"latitude": _USUAL_BANDS, "region": "region", "country": COUNTRIES, "countrie": COUNTRIES}
_POSSIBLE_K = (150, 350)


def _known_season(season: str) -> str:
    if season.lower() in (ANNUAL, "ann", "year"):
        return ANNUAL
    return season.title() if len(season_months(season.upper())) == 1 else season.upper()


def _regions_or_bands(given: Any) -> Any:
    if given is None:
        return None
    if isinstance(given, str) and given.strip():
        word = given.strip().lower().removesuffix("s")
        return _EACH.get(word, given.strip())
    numbers = isinstance(given, list | tuple) and all(type(edge) in (int, float) for edge in given)
    if not numbers or len(given) < 2 or not all(-90 <= a < b <= 90 for a, b in pairwise(given)):
        raise ValueError(
            'Write "country", "region", a GeoJSON file, "latitude", or the edges of latitude bands from '
            "south to north, such as [-90, -23, 23, 90]."
        )
    return tuple(given)


VariableName = Annotated[Text, AfterValidator(canonical_name)]
Threshold = Literal[
    "absolute", "change", "percent_change", "standard_deviations", "percentile", "above_preindustrial"
]


class Goal(Table):
    """Each `[[goal]]` table, of which there may be 200, gives one verdict for each member.

    Attributes
    ----------
    name, period
        Required.
    variable
        Any of the runs'. By default `pr` for SPI and SPEI, and `tas` for degree months.
    index
        `mean`, the default, `spi`, `spei` or `degree_months`.
    scale, pet
        The months that SPI or SPEI accumulate, by default the season's; and a variable of potential
        evapotranspiration, if SPEI is not to take it from `tas`.
    above, below
        The level of degree months, in K.
    season
        Initials of months, as `"JJAS"`, or one month, as `"Sep"`. DJF belongs to its January's year.
    step
        `year`, the default, or `month` to judge each month against its own calendar month.
    region
        `"global"`, the default, `"land"`, `"sea"`, a name, or a table.
    each
        Judge each of these within `region`, and count those that fail: `"country"`; `"region"`, those of
        the study's `regions` or of the data; a file of outlines; `"latitude"`, for bands of 30°; or the
        edges of bands, as `[-90, -23, 23, 90]`.
    weights
        `area`, the default, or `people`.
    statistic
        `mean`, the default; `extreme`; `trend`, a decade; `consecutive`, for `window` steps in a row past the
        threshold; the `count` of steps past it; or their longest `spell`.
    window
        The steps in a row for `consecutive`, or of the running mean or trend for `extreme` or `trend`.
    threshold
        `absolute` or `above_preindustrial`; or, from the base, `change`, `percent_change`,
        `standard_deviations` or `percentile`. Required.
    fails_above, fails_below
        One or both, in K, mm/day, m or fractions, or as `threshold` says. A fall is negative.
    tolerated
        For `count` and `spell`: the most steps past the threshold that are no failure.
    tolerated_share
        Test each cell, and fail if over this percentage of the area or the people fails.
    tolerated_regions
        The most regions of `each` that may fail: 0.
    base
        This goal's own base period.
    """

    name: Text
    variable: VariableName
    index: Annotated[Literal["mean", "spi", "spei", "degree_months"], KEYWORD] = "mean"
    scale: int | None = Field(None, ge=1, le=72)
    pet: VariableName | None = None
    above: float | None = None
    below: float | None = None
    region: Region = Region()
    each: Annotated[str | tuple[float, ...] | None, BeforeValidator(_regions_or_bands)] = None
    weights: Annotated[Literal["area", "people"], KEYWORD] = "area"
    season: Annotated[Text, AfterValidator(_known_season)] = ANNUAL
    step: Annotated[Literal["year", "month"], KEYWORD] = "year"
    period: Span
    statistic: Annotated[Literal["mean", "extreme", "trend", "consecutive", "count", "spell"], KEYWORD] = (
        "mean"
    )
    window: int | None = Field(None, ge=1)
    threshold: Annotated[Threshold, KEYWORD]
    fails_above: float | None = None
    fails_below: float | None = None
    tolerated: int | None = Field(None, ge=0)
    tolerated_share: float | None = Field(None, ge=0, lt=100)
    tolerated_regions: int = Field(0, ge=0)
    base: Span | None = None

    @model_validator(mode="before")
    @classmethod
    def _variable_from_index(cls, given: Any) -> Any:
        if isinstance(given, dict) and (usual := _USUAL_VARIABLES.get(as_keyword(str(given.get("index"))))):
            return {"variable": usual, **given}
        return given

    @model_validator(mode="after")
    def _index_is_whole(self) -> "Goal":
        keys = {"scale": ("spi", "spei"), "pet": ("spei",), "above": ("degree_months",)}
        for key, kinds in (keys | {"below": keys["above"]}).items():
            if getattr(self, key) is not None and self.index not in kinds:
                raise ValueError(f"{key} belongs to the index {' or '.join(kinds)}. Set index, or remove it.")
        if self.index == "degree_months":
            given = [level for level in (self.above, self.below) if level is not None]
            if len(given) != 1 or not _POSSIBLE_K[0] <= given[0] <= _POSSIBLE_K[1]:
                raise ValueError("Degree months need one of above and below, in K: 25 °C is above = 298.15.")
            if self.step == "month":
                raise ValueError("Degree months are summed over each season. Remove step.")
        if self.watched.is_standardised and self.threshold == "percent_change":
            raise ValueError(f'{self.index.upper()} is zero on average. Set threshold = "absolute".')
        if self.watched.is_standardised and self.threshold == "absolute":
            for limit in self.limits.values():
                if abs(limit) >= STANDARDISED_LIMIT:
                    raise ValueError(f"{self.index.upper()} never passes {limit:g}. Severe drought is -1.5.")
        return self

    @model_validator(mode="after")
    def _thresholds_make_sense(self) -> "Goal":
        if not self.limits:
            raise ValueError("This goal cannot fail. Add fails_above, fails_below or both.")
        if len(self.limits) == 2 and self.limits[-1] >= self.limits[1]:
            raise ValueError("This goal always fails. Make fails_below less than fails_above.")
        if self.threshold == "percentile" and not all(q == 0 or 1 <= q <= 100 for q in self.limits.values()):
            raise ValueError("A percentile is from 1 to 99. Write the 95th as 95.")
        if self.threshold == "absolute" and self.base and not self.watched.is_standardised:
            raise ValueError('An absolute threshold has no base. Remove it, or set threshold = "change".')
        if self.statistic == "trend" and self.threshold != "absolute":
            raise ValueError('A trend is judged in units per decade. Set threshold = "absolute".')
        if self.tolerated_share and self.tolerated_share < 1:
            raise ValueError("tolerated_share is in percent: 0, or 1 or more. Write a quarter as 25.")
        if self.tolerated_regions and not self.each:
            raise ValueError("tolerated_regions counts the regions of each. Add each, or remove it.")
        is_global_mean = self.watched == Index("tas") and self.region == Region() and self.weights == "area"
        is_local = self.each or self.tolerated_share is not None
        if self.threshold == "above_preindustrial" and (is_local or not is_global_mean):
            raise ValueError(
                "Only the annual global mean of tas is known above 1850–1900. For anything else, set "
                'threshold = "change", with base = [1850, 1900] if the runs reach back so far.'
            )
        return self

    @model_validator(mode="after")
    def _window_fits(self) -> "Goal":
        steps = f"{self.step}s"
        if self.statistic == "consecutive" and self.window is None:
            raise ValueError(f"Say how many {steps} in a row make a failure, such as window = 3.")
        if self.statistic == "mean" and self.window is not None:
            raise ValueError('A mean has no window. For the worst running mean, set statistic = "extreme".')
        if (self.statistic in COUNTS) != (self.tolerated is not None) or (
            self.statistic in COUNTS and self.window
        ):
            raise ValueError(
                f'statistic = "count" or "spell" goes with tolerated, the most {steps} that are no failure, '
                "and has no window."
            )
        if self.step == "month" and self.statistic in ("mean", "trend"):
            raise ValueError(f"A {self.statistic} is taken of years. Remove step, or count the months.")
        months = len(months_of(self.season)) if self.step == "month" else 1
        in_one_season = self.step == "month" and months < 12 and self.statistic != "count"
        if self.window_steps > months * (1 if in_one_season else span_length(self.period)):
            key, span = "window" if self.window else "tolerated", "season" if in_one_season else "period"
            raise ValueError(f"The {key} is longer than the {span}. Shorten one or lengthen the other.")
        if self.statistic == "trend" and self.window_steps < FEWEST_TREND_YEARS:
            raise ValueError(f"A trend needs {FEWEST_TREND_YEARS} years or more. Lengthen it.")
        return self

    @property
    def watched(self) -> Index:
        scale = (self.scale or len(months_of(self.season))) if self.index in ("spi", "spei") else 1
        monthly = self.step == "month"
        return Index(self.variable, self.season, self.index, monthly, scale, self.above, self.below, self.pet)

    @property
    def limits(self) -> dict[int, float]:
        """The user's thresholds by direction: 1 fails above, -1 fails below."""
        sides = {1: self.fails_above, -1: self.fails_below}
        return {sign: limit for sign, limit in sides.items() if limit is not None}

    @property
    def window_steps(self) -> int:
        """The fewest years or months that make a failure."""
        if self.tolerated is not None:
            return self.tolerated + 1
        return self.window or (1 if self.statistic == "extreme" else span_length(self.period))

    @property
    def is_local(self) -> bool:
        """Whether each cell is tested, and the verdicts then averaged. A mean of SPI is not an SPI."""
        return self.tolerated_share is not None or self.watched.is_standardised

    @property
    def charts_share(self) -> bool:
        """Whether its chart shows how much is past the threshold, which a mean would hide."""
        return bool(self.is_local or self.each) and self.statistic != "trend"

    @property
    def needs_base(self) -> bool:
        return self.threshold not in ("absolute", "above_preindustrial") or self.watched.is_standardised

    def describe(self, units: str, base: tuple[int, int], place: str) -> str:
        """The failure, in a sentence. `place` is what was really averaged."""
        past, opening = self.describe_limits(units, base), "Fails if"
        if self.each:
            regions = f"more than {self.tolerated_regions}" if self.tolerated_regions else "any"
            opening, place = f"Fails if {regions} of {place} fail. One does if", "it"
        subject = f"{self.watched} over {place}"
        if self.tolerated_share is not None:
            share = f"over {self.tolerated_share:g} % of the {self.weights} of {place}"
            opening, subject = f"{opening}, for {share},", f"local {self.watched}"
        elif self.is_local:
            opening = f"{opening}, on average over the {self.weights} of {place},"
            subject = f"local {self.watched}"
        elif self.weights == "people":
            subject += ", weighted by people,"
        if self.statistic == "trend":
            return f"{opening} the trend of {subject} {self.describe_when()} is {past} a decade."
        return f"{opening} {subject} is {past}, {self.describe_when()}."

    def describe_when(self) -> str:
        period, count, step = format_span(self.period), self.window_steps, self.step
        return {
            "mean": f"on average over {period}",
            "trend": f"over any {count} years of {period}" if self.window else f"over {period}",
            "extreme": f"in any {step if count == 1 else f'{count}-{step} mean'} of {period}",
            "consecutive": f"for {count} {step}s in a row in {period}",
            "count": f"in more than {count - 1} {step}s of {period}",
            "spell": f"for more than {count - 1} {step}s in a row in {period}",
        }[self.statistic]

    def describe_limits(self, units: str, base: tuple[int, int]) -> str:
        return " or ".join(self._describe_limit(sign, units, format_span(base)) for sign in self.limits)

    def _describe_limit(self, sign: int, units: str, base: str) -> str:
        limit, side = self.limits[sign], "above" if sign > 0 else "below"
        unit = "" if units in ("", "1") else f" {units}"
        if self.threshold == "absolute":
            return f"{side} {'−' if limit < 0 else ''}{abs(limit):g}{unit}"
        if self.threshold == "above_preindustrial":
            return f"{'more' if sign > 0 else 'less'} than {limit:g} K above 1850–1900"
        if self.threshold == "percentile":
            return f"{side} percentile {limit:g} of {base}"
        step = {"change": unit, "percent_change": " %", "standard_deviations": " standard deviations"}
        offset = f" {'+' if limit > 0 else '−'} {abs(limit):g}{step[self.threshold]}" if limit else ""
        return f"{side} its {base} mean{offset}"
