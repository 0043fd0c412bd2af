"""An intervention: one or more actors, who inject on a schedule or as a controller chooses each year."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from climsignal.assessment.study.values import KEYWORD, LAST_YEAR, Table, Text, Uncertain, Year
from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.data.preparing import season_months
from climsignal.runtime.errors import InputError

# Five times the peak after Pinatubo is 0.75. Anything past this is in other units, such as Tg a year.
DEEPEST_AEROSOL = 3.0
# GLENS ended near 50 Tg SO₂ a year. Anything past this is in other units.
GREATEST_RATE = 200.0
ARISE_LATITUDES = ("30S", "15S", "15N", "30N")
INJECTION = "injection_"
TABLE = "table"
METRICS = ("global_mean", "north_south", "equator_pole")

_YEAR_SETTINGS = ("start", "ramp_years", "pause", "pause_years", "stop", "phase_out_years")
_USUAL_MOST_RATE, _USUAL_MOST_DEPTH = 60.0, 1.0
_NORTHERN_SEASONS = {"winter": "DJF", "spring": "MAM", "summer": "JJA", "autumn": "SON", "fall": "SON"}
_ALL_YEAR = tuple(range(12))
_NO_YEARS = Uncertain[int](between=(0, 0))
_ZERO = Uncertain[float](between=(0, 0))


def legendre(sine: np.ndarray) -> np.ndarray:
    """The shapes in latitude of the three aerosol columns and of the three metrics, (3, ...)."""
    return np.stack([np.ones_like(sine), sine, (3 * sine**2 - 1) / 2])


# (3, latitude): aerosol columns times this is the depth, on latitudes enough to find its least value.
DEPTH_PROFILES = legendre(np.linspace(-1, 1, 201))


def latitude_name(given: Any) -> str:
    """`-30`, `"30°s"` and `"30S"` are all `30S`, as in a forcing table's column `injection_30S`."""
    text = str(given).strip().upper().replace("EQUATOR", "0").replace("−", "-")
    found = re.fullmatch(r"([-+]?\d+(?:\.\d+)?)\s*°?\s*([NS]?)", text)
    if not found or abs(degrees := float(found[1])) > 90 or (found[2] and degrees < 0):
        raise ValueError(f'{given} is not a latitude. Write it as "30S", "0N" or "15N".')
    return f"{abs(degrees):g}{'S' if degrees < 0 or (degrees and found[2] == 'S') else 'N'}"


def latitude_degrees(name: str) -> float:
    return float(name[:-1]) * (-1 if name.endswith("S") else 1)


def _by_latitude(given: Any) -> Any:
    """A table by latitude, from south to north."""
    if not isinstance(given, dict) or not given:
        raise ValueError("Give a number for each latitude, such as { 30S = 5, 30N = 5 }.")
    named = {latitude_name(key): value for key, value in given.items()}
    if len(named) < len(given):
        raise ValueError("A latitude is given twice. Keep one of them.")
    return {name: named[name] for name in sorted(named, key=latitude_degrees)}


def _as_shares(given: Any) -> Any:
    given = [given] if isinstance(given, str | int | float) else given
    return _by_latitude(dict.fromkeys(map(str, given), 1.0) if isinstance(given, list | tuple) else given)


Rates = Annotated[dict[str, Uncertain[float]], BeforeValidator(_by_latitude)]
Shares = Annotated[dict[str, Annotated[float, Field(gt=0)]], BeforeValidator(_as_shares)]


def _is_by_year(given: Any) -> str:
    return "<years>" if isinstance(given, dict) and "between" not in given else "<number>"


def _in_order_of_years(levels: dict[int, float]) -> dict[int, float]:
    if not levels:
        raise ValueError("Give a level for one or more years, such as { 2035 = 1.5, 2100 = 1 }.")
    return dict(sorted(levels.items()))


Level = Annotated[
    Annotated[Uncertain[float], Tag("<number>")]
    | Annotated[dict[Year, float], AfterValidator(_in_order_of_years), Tag("<years>")],
    Discriminator(_is_by_year),
]


def _values(level: Uncertain[float] | dict[int, float] | None) -> tuple[float, ...]:
    return () if level is None else tuple(level.values()) if isinstance(level, dict) else level.between


def _known_season(season: str) -> str | None:
    if season.lower() in ("annual", "ann", "year", "all year"):
        return None
    if season.lower() in _NORTHERN_SEASONS:
        return season.lower()
    try:
        return season.title() if len(season_months(season)) == 1 else season.upper()
    except InputError as problem:
        raise ValueError(f'{problem} "spring" and the like are each hemisphere\'s own.') from None


class Channel(NamedTuple):
    """What one actor adds to one column of the forcing. Its amount for a year is a mean over all months."""

    column: str
    months: tuple[int, ...] = _ALL_YEAR
    """Those into which the amount is packed, with January as 0."""
    actor: str = ""
    """Empty for the first of a pathway, and `TABLE` for its forcing table."""
    is_pulse: bool = False

    def __str__(self) -> str:
        """Its label in results."""
        months = "" if self.months == _ALL_YEAR else f"months {[month + 1 for month in self.months]}"
        return " ".join(filter(None, [self.column, months, self.actor, "pulse" if self.is_pulse else ""]))

    @property
    def latitude(self) -> str | None:
        """None for optical depth."""
        return self.column.split("_")[1] if self.column.startswith(INJECTION) else None

    @property
    def by_month(self) -> np.ndarray:
        return np.array([12 / len(self.months) if month in self.months else 0.0 for month in _ALL_YEAR])


class Actor(Table):
    """A `schedule` and a `controller` both take these keys.

    Any number but the limits, shares, altitude and month may be a range, as `{ between = [2060, 2080] }`,
    from which each member draws evenly.

    Attributes
    ----------
    start
        The first year. Required.
    ramp_years
        The years taken to reach full strength: 0, or 5 for a controller.
    pause, pause_years
        The first year of a gap, and its length.
    stop, phase_out_years
        The first year with less, and the years over which it then falls evenly: 0.
    season
        The months into which each year's Tg are packed, as `"MAM"` or `"Apr"`. `"spring"`, `"summer"`,
        `"autumn"` and `"winter"` are each hemisphere's own, and the north's on the equator.
    altitude
        In km: 12.3 to 22, and within 30° of the equator 20 to 22. By default, about 21.
    """

    start: Uncertain[int]
    ramp_years: Uncertain[int] = _NO_YEARS
    pause: Uncertain[int] | None = None
    pause_years: Uncertain[int] | None = None
    stop: Uncertain[int] | None = None
    phase_out_years: Uncertain[int] = _NO_YEARS
    season: Annotated[Text, AfterValidator(_known_season)] | None = None
    altitude: float | None = None

    @model_validator(mode="after")
    def _in_order(self) -> "Actor":
        for name, setting in self.settings.items():
            if name in _YEAR_SETTINGS and not 0 <= setting.low <= setting.high <= LAST_YEAR:
                raise ValueError(f"{name} must be from 0 to {LAST_YEAR}.")
        if (self.pause is None) != (self.pause_years is None):
            raise ValueError("A pause needs both pause, its first year, and pause_years, its length.")
        if self.phase_out_years.high and self.stop is None:
            raise ValueError("A phase-out needs stop, the year in which it begins.")
        for name, year in (("pause", self.pause), ("stop", self.stop)):
            if year is not None and year.low <= self.start.high:
                raise ValueError(f"{name} must come after start. Move it after {self.start.high}.")
        return self

    def _check_delivery(self) -> None:
        if (self.season or self.altitude is not None) and not self.places:
            raise ValueError(
                "season and altitude are for Tg at latitudes, not for depth. Give the latitudes."
            )
        if self.altitude is not None:
            from climsignal.emulator.drivers.injection import altitude_fault  # It brings PyTorch.

            for place in self.places:
                if fault := altitude_fault(latitude_degrees(place), self.altitude):
                    raise ValueError(f"altitude at {place}: {fault}")

    @property
    def settings(self) -> dict[str, Uncertain]:
        """Everything that members may draw, by name."""
        return {name: setting for name, setting in self if isinstance(setting, Uncertain)}

    @property
    def places(self) -> tuple[str, ...]:
        """Its latitudes, of which there are none if it sets optical depth."""
        raise NotImplementedError

    @property
    def channels(self) -> tuple[Channel, ...]:
        height = "" if self.altitude is None else f"_{self.altitude:g}km"
        rates = tuple(Channel(f"{INJECTION}{place}{height}", self._months(place)) for place in self.places)
        return rates or tuple(map(Channel, AEROSOL_COLUMNS))

    def _months(self, place: str) -> tuple[int, ...]:
        if self.season is None:
            return _ALL_YEAR
        later = 6 if self.season in _NORTHERN_SEASONS and place.endswith("S") else 0
        months = season_months(_NORTHERN_SEASONS.get(self.season, self.season))
        return tuple(sorted((month + later) % 12 for month in months))

    def describe(self) -> str:
        parts = [] if self.altitude is None else [f"at {self.altitude:g} km"]
        if self.season:
            parts.append(f"in {'local ' if self.season in _NORTHERN_SEASONS else ''}{self.season}")
        parts.append(f"from {self.start}")
        if self.ramp_years.high:
            parts.append(f"ramped in over {self.ramp_years} years")
        if self.pause:
            parts.append(f"paused in {self.pause} for {self.pause_years} years")
        if self.stop and self.phase_out_years.high:
            parts.append(f"phased out from {self.stop} over {self.phase_out_years} years")
        elif self.stop:
            parts.append(f"stopped at once in {self.stop}")
        return ", ".join(parts)


class InjectionSchedule(Actor):
    """A `schedule` adds a fixed `injection` or `depth`, or one `pulse`. Several actors are a list of them.

    Attributes
    ----------
    injection
        Tg SO₂ a year at full strength, by latitude, as `{ 30S = 5, 15N = 2 }`.
    depth, north_south, equator_pole
        Global mean optical depth at full strength, and its first and second Legendre terms.
    pulse, month
        Tg SO₂ by latitude, in that month of the year `start`, as from an eruption. No controller foresees it,
        and it is not counted as injection.
    """

    injection: Rates | None = None
    depth: Uncertain[float] | None = None
    north_south: Uncertain[float] = _ZERO
    equator_pole: Uncertain[float] = _ZERO
    pulse: Rates | None = None
    month: int | None = Field(None, ge=1, le=12)

    @model_validator(mode="after")
    def _is_possible(self) -> "InjectionSchedule":
        if [self.injection, self.depth, self.pulse].count(None) != 2:
            raise ValueError(
                "Give either injection, in Tg SO₂ a year, such as { 30S = 5, 30N = 5 }, an optical depth, or "
                "a pulse. For more than one, make schedule a list."
            )
        if (self.pulse is None) != (self.month is None):
            raise ValueError("A pulse needs both pulse, in Tg by latitude, and month, from 1 to 12.")
        if self.pulse and (self.season or self.pause or self.stop or self.ramp_years.high):
            raise ValueError("A pulse lasts one month. Remove its season, ramp, pause or stop.")
        self._check_delivery()
        if self.depth is None:
            rates = self.strengths.values()
            if any(self.north_south.between + self.equator_pole.between):
                raise ValueError("north_south and equator_pole shape a depth. Remove them.")
            if min(rate.low for rate in rates) < 0 or sum(rate.high for rate in rates) > GREATEST_RATE:
                raise ValueError(
                    f"{'pulse is in Tg SO₂' if self.pulse else 'injection is in Tg SO₂ a year'}, from 0 to "
                    f"{GREATEST_RATE:g} in all. "
                    "Pinatubo put in about 15 Tg."
                )
            return self
        if not 0 <= self.depth.low <= self.depth.high <= DEEPEST_AEROSOL:
            raise ValueError(
                f"depth is an optical depth, from 0 to {DEEPEST_AEROSOL:g}, not a mass. Pinatubo's was 0.15. "
                "For Tg SO₂ a year, write injection = { 30S = 5, 30N = 5 }."
            )
        corners = np.array(list(product(*(column.between for column in self.strengths.values()))))
        if (corners @ DEPTH_PROFILES).min() < -1e-9:
            raise ValueError(
                "The aerosol depth would be negative at some latitudes. "
                "Raise depth, or bring north_south and equator_pole nearer to zero."
            )
        return self

    @property
    def strengths(self) -> dict[str, Uncertain[float]]:
        """By setting, in the order of `channels`."""
        if self.depth is None:
            return {INJECTION + name: rate for name, rate in (self.injection or self.pulse or {}).items()}
        return {"depth": self.depth, "north_south": self.north_south, "equator_pole": self.equator_pole}

    @property
    def settings(self) -> dict[str, Uncertain]:
        return super().settings | self.strengths

    @property
    def places(self) -> tuple[str, ...]:
        return tuple(self.injection or self.pulse or ())

    @property
    def channels(self) -> tuple[Channel, ...]:
        if self.month is None:
            return super().channels
        return tuple(Channel(each.column, (self.month - 1,), is_pulse=True) for each in super().channels)

    def describe(self) -> str:
        rates = ", ".join(
            f"{rate} at {_place(name)}" for name, rate in (self.injection or self.pulse or {}).items()
        )
        if self.pulse:
            height = "" if self.altitude is None else f", at {self.altitude:g} km"
            return f"a pulse in Tg SO₂ of {rates}{height}, in month {self.month} of {self.start}"
        if self.injection:
            return f"injection in Tg SO₂ a year of {rates}, {super().describe()}"
        tilts = (("north-south", self.north_south), ("equator-to-pole", self.equator_pole))
        shape = "".join(f", {name} term {tilt}" for name, tilt in tilts if any(tilt.between))
        return f"aerosol of depth {self.depth}{shape}, {super().describe()}"


Metric = Annotated[Literal["global_mean", "north_south", "equator_pole"], KEYWORD]


class Controller(Actor):
    """A `controller` chooses each year's injection so as to hold the global mean temperature.

    Attributes
    ----------
    target, warming
        The level to hold, in K above 1850–1900 or above the base period: `warming = 0`. Either may move, as
        `{ 2035 = 1.5, 2100 = 1 }`: straight from one year to the next, and level before and after.
    follow
        Another pathway, whose forced temperature takes the place of the base period's.
    hold
        `global_mean`, and optionally the gradients `north_south` and `equator_pole`, which are held as in the
        base period or as in `follow`.
    latitudes
        A list, which shares the injection equally unless a gradient is held, or shares such as
        `{ 15S = 3, 15N = 1 }`. By default 30S, 15S, 15N and 30N if the emulator learned Tg; otherwise it sets
        optical depth.
    most_rate, most_depth
        Its limit: 60 Tg SO₂ a year in all, or a mean optical depth of 1.
    """

    hold: Annotated[
        tuple[Metric, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ("global_mean",)
    warming: Level = _ZERO
    target: Level | None = None
    follow: Text | None = None
    ramp_years: Uncertain[int] = Uncertain[int](between=(5, 5))
    latitudes: Shares | None = None
    most_rate: float = Field(_USUAL_MOST_RATE, gt=0, le=GREATEST_RATE)
    most_depth: float = Field(_USUAL_MOST_DEPTH, gt=0, le=DEEPEST_AEROSOL)

    @model_validator(mode="after")
    def _has_one_aim(self) -> "Controller":
        if "global_mean" not in self.hold:
            raise ValueError('A gradient is held only beside the mean. Add "global_mean" to hold.')
        if max(map(abs, _values(self.warming))) > 20:
            raise ValueError("warming is the target's height above the base period in K, not a temperature.")
        if self.target and max(map(abs, _values(self.target))) > 20:
            raise ValueError("target is the height above 1850–1900 in K, such as 1.5, not a temperature.")
        if self.target and any(_values(self.warming)):
            raise ValueError("Give either target, above 1850–1900, or warming, above the base period.")
        if self.target and self.follow:
            raise ValueError("Give either target, above 1850–1900, or a pathway to follow.")
        self._check_delivery()
        if self.latitudes and self.limits_depth:
            raise ValueError("Injection at latitudes is limited by most_rate, in Tg SO₂ a year.")
        if self.latitudes and len(self.held) > 1:
            if len(set(self.latitudes.values())) > 1:
                raise ValueError("To hold a gradient the controller sets the shares. List latitudes alone.")
            if len(self.latitudes) < len(self.held):
                raise ValueError(f"Holding {len(self.held)} metrics needs as many latitudes. Add some.")
        return self

    @property
    def held(self) -> list[int]:
        """Positions in `METRICS`."""
        return [position for position, metric in enumerate(METRICS) if metric in self.hold]

    @property
    def limits_depth(self) -> bool:
        return self.most_depth != _USUAL_MOST_DEPTH

    @property
    def limits_rate(self) -> bool:
        return self.most_rate != _USUAL_MOST_RATE

    @property
    def places(self) -> tuple[str, ...]:
        return tuple(self.latitudes or ())

    def describe(self) -> str:
        means = f"injection at {describe_shares(self.latitudes)}" if self.latitudes else "aerosol"
        level = f"that of “{self.follow}”" if self.follow else "its base value"
        if self.target:
            level = f"{_describe_level(self.target)} above 1850–1900"
        elif any(_values(self.warming)):
            level = f"{_describe_level(self.warming)} above {level}"
        names = {1: "north-south", 2: "equator-to-pole"}
        held = " and ".join(names[position] for position in self.held[1:])
        like = "that pathway" if self.follow else "the base period"
        gradients = f", and the {held} gradient as in {like}" if held else ""
        return f"{means} that holds the global mean temperature at {level}{gradients}, {super().describe()}"


@dataclass(frozen=True)
class Intervention:
    """All the actors of a pathway. A controller comes first."""

    controller: Controller | None = None
    schedules: tuple[InjectionSchedule, ...] = ()

    @cached_property
    def actors(self) -> dict[str, Controller | InjectionSchedule]:
        """By the name that sets apart the channels and the settings of all but the first."""
        named = {f"schedule{number}": each for number, each in enumerate(self.schedules, start=1)}
        first = self.controller or named.pop("schedule1")
        return {"": first, **named}

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(c._replace(actor=name) for name, actor in self.actors.items() for c in actor.channels)

    @cached_property
    def settings(self) -> dict[str, Uncertain]:
        """Everything that members may draw, as `stop` or `schedule2.stop`."""
        return {
            setting_name(name, key): setting
            for name, actor in self.actors.items()
            for key, setting in actor.settings.items()
        }

    @property
    def sampled(self) -> list[str]:
        return [name for name, setting in self.settings.items() if setting.low != setting.high]

    def describe(self) -> str:
        return "; and ".join(actor.describe() for actor in self.actors.values())


def setting_name(actor: str, key: str) -> str:
    return f"{actor}.{key}" if actor else key


def _describe_level(level: Uncertain[float] | dict[int, float]) -> str:
    if not isinstance(level, dict):
        return f"{level} K"
    (first, early), (last, late) = min(level.items()), max(level.items())
    return f"a level that goes from {early:g} K in {first} to {late:g} K in {last}"


def describe_shares(shares: dict[str, float]) -> str:
    if len(set(shares.values())) == 1:
        return ", ".join(map(_place, shares))
    total = sum(shares.values())
    return ", ".join(f"{_place(name)} ({100 * share / total:.0f} %)" for name, share in shares.items())


def _place(latitude: str) -> str:
    return "the equator" if latitude == "0N" else f"{latitude[:-1]}°{latitude[-1]}"
