"""Which months a file with one step a year holds. Times are in months since year 0, as in `timing`.

A declared season comes first, then time bounds, then the file's name. Where none of them tells, the months
stay undeclared. Stamps, a tool's history and the values themselves only ever lead to a refusal.
"""

import re
from calendar import month_name
from dataclasses import replace
from pathlib import Path

import numpy as np

from climsignal.data.assumptions import assumed, how_to_assume
from climsignal.data.periods import season_months
from climsignal.data.reading.records import RecordSource
from climsignal.data.reading.timing import TimeHints, Timing, neither_months_nor_years, whole_records
from climsignal.data.tables import MONTH_NAMES
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions

SURFACE_TEMPERATURES = ("tas", "TS", "tasmax", "tasmin")

_INITIALS = "JFMAMJJASOND"
_SEASON_WORDS = {"summer", "winter", "spring", "autumn", "monsoon"}
_GLUED = re.compile(r"(?<=[a-z\d])(?=[A-Z]{3})|(?<=[A-Z]{3})(?=[a-z])|(?<=[A-Za-z])(?=\d{4}|mean|avg)")
_DATE = re.compile(rf"(?:{'|'.join(MONTH_NAMES)})\d{{4}}", re.I)
# A folder or a title is about more than the file, so only plain statements count there.
_SEASON_IN_TITLE = re.compile(
    r"(?<![A-Za-z])(?:DJF|MAM|JJAS?|SON)(?![A-Za-z])|^(?:djf|jjas?)(?= |$)"
    r"|(?i:\b(?:summer|winter|spring|autumn)(?= \(|[ -](?:mean|average|temp|precip|rain)))"
)
_ANNUAL = re.compile(r"(?<![a-z])(ann(ual)?|yr|year(mon)?(?=mean|avg))(mean|avg|ave)?(?![a-z])", re.I)
# What CDO and NCO leave in `history`. The lookarounds keep file names, such as t_yearmean.nc, out.
_AVERAGED = re.compile(r"(?<!\S)-?((yearmon|year|seas|timsel|tim)(mean|avg|sum|min|max)|ncra)(?![^\s,])")
_SELECTED = re.compile(
    r"\bsel(mon|seas)\w*,|\bselect,\S*(month|season)=|\bsplit(mon|seas)\s|time,\d*,\d*,12,(?!12)"
)
_ASK = f"Say which months each step holds: {how_to_assume('season=INITIALS', 'season=ANN')}."
_WINTER = (
    "A winter must have the year of its January, and not join December to the January and February before it."
)


def yearly_timing(
    stamps: np.ndarray, bounds: np.ndarray | None, calendar: str, hints: TimeHints, numbered: bool = False
) -> Timing:
    """Steps a year apart. If `numbered`, the stamps only name their years, and say nothing of months."""
    season = _declared_season(hints)
    if season is None and hints.undeclared:
        return replace(Timing.of_steps("annual", stamps // 12, calendar), undeclared=True)
    if bounds is not None and _are_sound(bounds, stamps):
        return _from_bounds(bounds, season, calendar, hints)
    season = _named_season(hints) if season is None else season
    years = stamps // 12
    if season and not numbered and (opening := season_months(season).start) < 0:
        years += stamps % 12 >= 12 + opening  # xarray stamps a winter with its first month.
    elif (stamps % 12 == 0).all() and not numbered and _end_at_their_stamps(years, hints):
        notify("CESM stamps a year's mean with the next 1 January, so such files are dated a year earlier.")
        years, season = years - 1, season or ""
    if season is None:
        labelled, selected = _is_labelled_annual(hints), _SELECTED.search(hints.history)
        if selected:
            raise InputError(f"The history of {hints.path} shows a selection of months. {_ASK} {_WINTER}")
        if not numbered and not labelled:
            _check_stamps(stamps % 12, hints)
        if labelled or _ANNUAL.search(f"{hints.title} {hints.description}"):
            season = ""
    return replace(Timing.of_steps("annual", years, calendar), season=season or "", undeclared=season is None)


def _declared_season(hints: TimeHints) -> str | None:
    """Its initials in capitals, the empty text for the whole year, or None."""
    given = assumed(hints.path, key="season") | assumed(hints.path, key="frequency")
    season = given.get("season", "ANN" if given else hints.season).strip().upper()
    if season in ("ALL", "ANN", "ANNUAL", "YEAR") or (not season and hints.whole_years):
        return ""
    if season:
        season_months(season)
    return season or None


def _is_labelled_annual(hints: TimeHints) -> bool:
    return hints.frequency == "annual" or bool(_ANNUAL.search(hints.path.stem))


def _named_season(hints: TimeHints) -> str | None:
    """The season that the file's name, title or description gives, as `tas_JJA.nc` does.

    One that spans the new year is refused, because a mean by calendar year mixes two winters.
    """
    path = hints.path
    name = _GLUED.sub(" ", _DATE.sub(" ", path.stem))  # A date such as 15Jan2020 says when it was made.
    described = " ".join([name, *_SEASON_IN_TITLE.findall(hints.title), hints.description])
    words = re.findall(r"[A-Za-z]+(?![A-Za-z\d])", described)
    found = {
        word.upper()
        for word in words
        if word.lower() in _SEASON_WORDS
        or (3 <= len(word) <= 7 and word.upper() in 2 * _INITIALS and not word.istitle())
        or (word.lower() == "fall" and re.search(r"(?<!rain.)(?<!snow.)fall", name, re.I))
        or (word.lower() in MONTH_NAMES and not word.isupper() and (word != "may" or word in name))
    }
    if {"annual", "ann"} & {word.lower() for word in words}:
        found = {word for word in found if word in 2 * _INITIALS}
    if found >= {"JAN", "DEC"}:
        return None
    if len(found) == 1 and (season := min(found)) in _INITIALS:
        notify(f"{path.name} is read as {season} means, as its name or description says.")
        return season
    if found or _SEASON_IN_TITLE.search(path.parent.name):
        sign = f"name or description says {' and '.join(sorted(found))}" if found else "folder names a season"
        raise InputError(f"{path} has one step a year, and its {sign}. {_ASK} {_WINTER}")
    return None


def _are_sound(bounds: np.ndarray, stamps: np.ndarray) -> bool:
    """Tools that make annual means may average the bounds too, or run them from the stamp to December."""
    width = np.median(np.ptp(bounds, axis=1))
    off_centre = np.median(np.abs(bounds.mean(axis=1) - stamps))
    if width > 10.5 or np.abs(bounds - bounds.round()).max() < 0.1:
        return bool(width > 0 and off_centre < (13 if width > 10.5 else width / 2 + 0.05))
    return bool(width >= 1.5 and off_centre <= width / 3)


def _from_bounds(bounds: np.ndarray, season: str | None, calendar: str, hints: TimeHints) -> Timing:
    widths = np.ptp(bounds, axis=1)
    # The first and the last winter are often cut short.
    width = float(np.median(widths[1:-1]) if len(widths) > 2 else widths.max())
    if width > 13:
        raise neither_months_nor_years(hints.path, width)
    start, end = bounds[np.abs(widths - width).argmin()]
    first = int(np.floor(start + 0.1))  # Bounds may lie within their months, or a little outside.
    count = int(np.ceil(end - 0.1)) - first
    whole = whole_records(bounds, width - 0.5, hints.path)
    if season is None and count == 1 and not _AVERAGED.search(hints.history):
        return Timing.of_steps("monthly", np.where(whole, bounds.mean(axis=1) // 1, np.nan), calendar)
    if season is None:
        spanned = _spanned_season(first, count, hints)
        season = spanned or _named_season(hints) or spanned
    if season is None:
        opening, closing = (month_name[month % 12 + 1] for month in (first, first + count - 1))
        raise InputError(
            f"{hints.path} has time bounds from {opening} to {closing}, "
            "which may not be the months in each step: where its input has no bounds, CDO writes the first "
            f"and last stamp instead, and CESM's stamps are a month late. {_ASK} {_WINTER}"
        )
    if not season and first % 12 and count >= 12:
        notify(
            f"{hints.path.name}: its years start in month {first % 12 + 1}, and are dated by their middle."
        )
    years = ((bounds[:, 0] - season_months(season).start) / 12).round() if season else bounds.mean(1) // 12
    timing = Timing.of_steps("annual", np.where(whole, years, np.nan), calendar)
    return replace(timing, season=season, bounded=True)


def _spanned_season(first: int, count: int, hints: TimeHints) -> str | None:
    """The months between the bounds, unless those may be the first and last stamp that a tool averaged."""
    averaged, selected = _AVERAGED.search(hints.history), _SELECTED.search(hints.history)
    if count >= 12:
        return None if selected else ""
    if count == 11:
        return "" if hints.frequency == "annual" and not selected and not hints.written_by_cesm else None
    season = (2 * _INITIALS)[first % 12 :][:count]
    confirmed = re.search(rf"(?<![a-z]){season}(?![a-z])", f"{hints.history} {hints.path.stem}", re.I)
    return season if count > 1 and (confirmed or not averaged) else None


def _end_at_their_stamps(years: np.ndarray, hints: TimeHints) -> bool:
    named = re.search(r"(?<!\d)(\d{4})(?:01)?[-_](\d{4})(?:12)?(?!\d)", hints.path.name)
    named_earlier = named is not None and (int(named[1]), int(named[2])) == (years.min() - 1, years.max() - 1)
    return named_earlier or (hints.annual_history and hints.original_axis)


def _check_stamps(places: np.ndarray, hints: TimeHints) -> None:
    """Refuse stamps, in months from 1 January, that suggest one month or season of each year."""
    place = float(np.median(places))
    # Steps of a fixed length drift through the calendar, so one usual stamp is enough.
    if (np.abs(places[:, None] - (0, 6, 12)) < 0.1).any():
        return
    # Twelve stamps on the 1st average to the middle of June, and CESM's to the middle of July. A leap
    # year moves their mean by a few hours, and leaves the stamp of a single month where it is.
    averaged = hints.written_by_cesm or _AVERAGED.search(hints.history) or 1e-3 < np.ptp(places) < 0.01
    mid_month = (hints.frequency == "monthly" or hints.original_axis) and abs(place % 1 - 0.5) < 0.1
    if not 5 <= place < 7 or (not averaged and (mid_month or (places == 5).all())):
        raise InputError(
            f"{hints.path} has one step a year, stamped in {month_name[int(place) + 1]}, and no time bounds, "
            "so it seems to hold one month or season of each year, or years that do not start in January. "
            f"Keep its bounds, or date single months by `year` and `month`. {_ASK}"
        )


def without_part_years(timing: Timing, source: RecordSource, cells: Cells, path: Path) -> Timing:
    """`timing` without a first or last step that is plainly part of a year. Plain seasons are refused.

    `source` gives absolute temperatures in K. 30–60° N is about 10 K warmer than 30–60° S in JJA, 10 K
    colder in DJF, and within 4 K of it over a whole year, which varies by 0.2 K.
    """
    rows = np.argsort(timing.start)[: np.isfinite(timing.start).sum()]
    if has_named_regions(cells) or cells.lat.min() > -65 or not len(rows):
        return timing
    ends = [rows[:5], rows[::-1][:5]]
    contrasts = [_contrast(source(np.sort(end))[np.argsort(np.argsort(end))], cells) for end in ends]
    if np.isnan(contrasts).any():
        return timing
    if abs(usual := np.median(contrasts)) > 7:
        sense, season = ("warmer", "JJA") if usual > 0 else ("colder", "DJF")
        raise InputError(
            f"{path} has one step a year, but 30–60° N is {abs(usual):.0f} K {sense} than 30–60° S, as in "
            f"{season}. {_ASK}"
        )
    start = timing.start.copy()
    for end, (outer, *inner) in zip(ends, contrasts, strict=True):
        if len(inner) > 1 and abs(outer - np.median(inner)) > max(1.5, 2 * np.ptp(inner[:-1])):
            start[end[0]] = np.nan
            notify(
                f"{path.name}: {timing.start[end[0]] // 12:.0f} is left out, since its hemispheres' "
                f"temperatures show that it is part of a year. To keep it: {how_to_assume('season=ANN')}."
            )
    return replace(timing, start=start, end=start + 12)


def _contrast(maps: np.ndarray, cells: Cells) -> np.ndarray:
    """For each map, north less south. NaN unless it has land and sea, and is like the Earth's."""
    zones = ((30, 60), (-60, -30), (-20, 20), (-90, -65))
    bands = [(south <= cells.lat) & (cells.lat <= north) for south, north in zones]
    if not all(band.any() for band in bands):
        return np.full(len(maps), np.nan)
    north, south, tropics, antarctic = (np.average(maps[:, b], 1, cells.area[b]) for b in bands)
    like_earth = (tropics > np.maximum(north, south) + 2) & (antarctic < south - 15)
    return np.where(like_earth, north - south, np.nan)
