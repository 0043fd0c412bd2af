"""Observed global mean temperature, from a published series or from a grid with gaps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.assessed import PREINDUSTRIAL
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.reading import RunsLike, as_ensemble
from climsignal.data.units import conversion
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.runtime.slicing import slices
from climsignal.sphere.cells import EARTH_RADIUS_M, Cells

LEAST_YEARS = 30
_GLOBE_M2 = 4 * np.pi * EARTH_RADIUS_M**2
# Shares of the globe: that the last 30 years must cover, and that any year must cover to count.
_GLOBAL_COVERAGE, _LEAST_COVERAGE = 0.6, 0.1
# How far the centre of the observed area may lie from the Earth's, in radii. A hemisphere's is 0.5.
_MOST_OFF_CENTRE = 0.25
# With a share f observed, the mean errs by this times √(1/f − 1), in K, as HadCRUT5's does.
_COVERAGE_ERROR = 0.055
# A global mean is an anomaly or absolute, in °C or in K, and changes by less than this from year to year.
_LEVELS, _MOST_YEARLY_CHANGE = ((-3, 23), (270, 296)), 0.3
# Realisations of one record share their changes from year to year. Runs of a climate model do not.
_LEAST_CORRELATION = 0.7
_VALUES_A_READ = 2**23

_BERKELEY_HEADING = re.compile(r"^% *Year, +(?:(Month), +|Annual )Anomaly,", re.MULTILINE)
_REALISATION = re.compile(r"reali[sz]ation[\W_]*\d+", re.IGNORECASE)
_COVERAGE_COLUMN = re.compile(r"coverage[\W_]*unc.*", re.IGNORECASE)
_GLOBAL = re.compile(r"all|glob(e|al)?([\W_]*mean)?|world|earth|gmst|gsat|gmt", re.IGNORECASE)
_TEMPERATURE = re.compile(r"tas(_mean)?|(annual[\W_]*|monthly[\W_]*)?(anomaly|mean|temp\w*)", re.IGNORECASE)
_PARTS_OF_GLOBE = {"nh", "sh", "nhem", "shem", "hemisphere", "arctic", "tropics", "crutem", "hadsst", "ersst"}


@dataclass(frozen=True)
class TemperatureRecord:
    """Annual means in K, from any zero."""

    name: str
    years: np.ndarray
    values: np.ndarray
    error: np.ndarray
    """(year, year): the covariance of the error of observation, as far as the record gives it."""
    cells: Cells
    weights: np.ndarray
    """(year, cell): each cell's share in each year's mean. Cells are measured from their last 30 years."""
    facts: Facts
    ensemble: tuple[str, ...] = ()
    """What it has in common with other realisations, if it is labelled as one of several."""
    realisations: int = 1

    def within(self, first: int, last: int) -> "TemperatureRecord":
        kept = (first <= self.years) & (self.years <= last)
        _require_years(self.name, self.years[kept], f" within {first}–{last}")
        return replace(
            self,
            years=self.years[kept],
            values=self.values[kept],
            error=self.error[np.ix_(kept, kept)],
            weights=self.weights[kept],
        )


def read_records(given: RunsLike, variable: str | None = None) -> list[TemperatureRecord]:
    """One for each run in each item of a list, except that realisations of one record are joined."""
    ensembles: dict[object, list[TemperatureRecord]] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        table = _berkeley_table(Path(item)) if isinstance(item, str | Path) else None
        data = as_ensemble(item, variable) if table is None else as_ensemble(table)
        if isinstance(item, str | Path):
            stem, runs = Path(item).stem, data["simulation"].values.tolist()
            runs = [f"{stem} {run}" if run.isdecimal() else run for run in runs]
            data = data.assign_coords(simulation=runs if len(runs) > 1 else [stem])
        for record in _records(data):
            ensembles.setdefault(record.ensemble or id(record), []).append(record)
    records = [record for members in ensembles.values() for record in _joined(members)]
    if not records:
        raise InputError("There is no record of global temperature. Give one.")
    names = [record.name for record in records]
    return [
        replace(record, name=f"{name} ({number})") if names.count(name) > 1 else record
        for number, (name, record) in enumerate(zip(names, records, strict=True), 1)
    ]


def _berkeley_table(path: Path) -> pd.DataFrame | None:
    """The anomalies of a text file of Berkeley Earth's, whose headings are in comments. Else None.

    It has two versions, and the first takes the air's temperature over sea ice, as the models do.
    """
    if path.suffix.lower() != ".txt" or not path.is_file():
        return None
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not (heading := _BERKELEY_HEADING.search(text)):
        return None
    if "land-surface" in text.lower() and not re.search("ocean|sea ice", text, re.IGNORECASE):
        raise InputError(f"{path} is of the land alone. Give Berkeley Earth's Land_and_Ocean record.")
    dates = ["year", "month"] if heading[1] else ["year"]
    rows = [line.split() for line in text[heading.end() :].splitlines()[1:] if line.strip()]
    table = pd.DataFrame([row[: len(dates) + 1] for row in takewhile(lambda row: row[0][0] != "%", rows)])
    if table.shape[1] != len(dates) + 1:
        raise InputError(f"{path} has no rows under its heading `{heading[0]}`. Download it again.")
    return table.set_axis([*dates, "anomaly"], axis=1)


def _records(data: xr.Dataset) -> Iterator[TemperatureRecord]:
    source, facts = str(data["simulation"].values[0]), Facts.of(data)
    if "season" in data.attrs:
        raise InputError(f"{source} holds {data.attrs['season']} means. Give annual or monthly means.")
    if data["year"].min() < PREINDUSTRIAL[0] <= data["year"].max():
        notify(f"Left out the years of {source} before {PREINDUSTRIAL[0]}.")
        data = data.isel(time=data["year"].values >= PREINDUSTRIAL[0])
    names = _temperature_names(data, source)
    coverage = [name for name in map(str, data) if _COVERAGE_COLUMN.fullmatch(name)]
    data = _global_region(data[names + coverage], source)
    cells = Cells.of(data)
    data = data.load() if len(cells) == 1 else data
    for index, run in enumerate(data["simulation"].values.tolist()):
        labels = {key: str(data[key].values[index]) for key in ("model", "scenario", "member")}
        ensemble = (labels["model"], labels["scenario"]) if labels["member"] else ()
        _require_global_temperature(data[names[0]], run)
        field = data[names[0]][index]
        if len(names) > 1:
            columns = np.array([data.variables[name].values[index] for name in names], float)
            field = field.copy(data=columns.mean(0))
        years, values, weights = _annual_means(field, cells, run)
        error = np.diag(_COVERAGE_ERROR**2 * (1 / weights.sum(1) - 1).clip(min=0))
        in_year = data["year"].values[:, None] == years
        in_year = in_year / in_year.sum(0)
        if len(names) > 1:
            departures = np.nan_to_num(columns - columns.mean(0)).reshape(len(names), len(field), -1)
            error += np.cov((departures @ weights[-1] @ in_year).T)
        for name in coverage:
            error += np.diag(np.nan_to_num(data[name].values[index, :, 0]) ** 2 @ in_year)
        shares = weights / weights.sum(1, keepdims=True)
        yield TemperatureRecord(run, years, values, error, cells, shares, facts, ensemble, len(names))


def _temperature_names(data: xr.Dataset, source: str) -> list[str]:
    """The variable that holds the record, or one for each of its realisations."""
    held = [str(name) for name, field in data.items() if "time" in field.dims]
    if len(held) == 1:
        return held
    if realisations := list(filter(_REALISATION.fullmatch, held)):
        return realisations
    for pattern in (_GLOBAL, _TEMPERATURE):
        if len(named := list(filter(pattern.fullmatch, held))) == 1:
            return named
    raise InputError(f"{source} holds {', '.join(held[:12])}. Name its global temperature with --var.")


def _global_region(data: xr.Dataset, source: str) -> xr.Dataset:
    """Regional data stay as they are, unless one of the regions is the globe."""
    names = data["region"].values.astype(str).tolist() if "region" in data.dims else []
    if found := [index for index, name in enumerate(names) if _GLOBAL.fullmatch(name)]:
        if len(names) == 1:
            return data
        return data.isel(region=found[:1]).assign_coords(area=("region", [_GLOBE_M2]))
    if len(names) == 1:
        raise InputError(
            f"{source} is the mean of {names[0]}. Give a global mean. If it is one, name it global."
        )
    return data


def _require_global_temperature(field: xr.DataArray, source: str) -> None:
    """By what it declares. Its values are checked as they are read."""
    words, units = set(re.findall("[a-z]+", str(field.name).lower())), field.attrs.get("units", "")
    land, sea = "land" in words, bool(words & {"ocean", "sea", "sst", "tos"})
    parts = (words | set(re.findall("[a-z]+", source.lower()))) & _PARTS_OF_GLOBE
    if units and conversion(units, "K") is None:
        cause = f"is in {units}"
    elif VariableFacts.of(field).global_mean_removed:
        cause = "has had its global mean removed"
    elif land != sea or parts or field.attrs.get("surface") in ("land only", "sea only"):
        cause = "is named or marked as a part of the globe"
    else:
        return
    raise InputError(
        f"{field.name} of {source} {cause}, so it is no global temperature. Give a record of land and ocean "
        "together, such as HadCRUT5, GISTEMP or Berkeley Earth, or choose another --var."
    )


def _annual_means(field: xr.DataArray, cells: Cells, source: str) -> tuple[np.ndarray, ...]:
    """The whole years of (time, <space>) `field`, their means, and each cell's observed share of the globe.

    Each cell and month is first measured from its own climate, so that gaps which move do not shift the mean.
    """
    steps = 12 if "month" in field.coords else 1
    year, step = field["year"].values, field["month"].values - 1 if steps > 1 else np.zeros(len(field), int)
    area = np.nan_to_num(cells.area) / _GLOBE_M2
    reads = slices(len(field), max(_VALUES_A_READ // len(cells), 1))
    held = np.concatenate([np.isfinite(cells.stack(field[part])) @ area for part in reads]) >= _LEAST_COVERAGE
    years, counts = np.unique(year[held], return_counts=True)
    if (counts < steps).any():
        notify(f"Left out {', '.join(map(str, years[counts < steps]))} of {source}, for lack of some months.")
    years = years[counts == steps]
    if not len(years) and area.sum() < _GLOBAL_COVERAGE:
        _require_globe(area, cells, source)
    _require_years(source, years)

    recent = np.ma.masked_invalid(cells.stack(field[np.isin(year, years[-LEAST_YEARS:])]))
    recent = recent.reshape(LEAST_YEARS, steps, len(cells))
    known = recent.count(0) >= LEAST_YEARS / 2
    climate = np.where(known, recent.mean(0, dtype=float).filled(np.nan), np.nan)
    _require_globe(area * (~np.ma.getmaskarray(recent) & known).mean((0, 1)), cells, source)

    values, weights = np.zeros(len(years)), np.zeros((len(years), len(cells)), np.float32)
    for part in reads:
        whole = np.isin(year[part], years)
        anomalies = (cells.stack(field[part]) - climate[step[part]])[whole]
        observed, rows = np.isfinite(anomalies) * area, np.searchsorted(years, year[part][whole])
        means = (np.nan_to_num(anomalies) * observed).sum(1) / np.maximum(observed.sum(1), 1e-9)
        np.add.at(values, rows, means / steps)
        for row in np.unique(rows):
            weights[row] += observed[rows == row].sum(0) / steps
    level = float(np.nansum(climate * area) / (known * area).sum())
    scale = conversion(field.attrs.get("units") or "K", "K")
    values *= scale.scale if scale else 1
    change = np.diff(values).std()
    if not any(low < level < high for low, high in _LEVELS) or not 0 < change < _MOST_YEARLY_CHANGE:
        raise InputError(
            f"{source} is no global mean temperature in K or °C: it lately averages {level:.4g}, and "
            f"changes by {change:.2g} from year to year, where the globe's changes by about 0.12. Check the "
            "file, its units and --var."
        )
    return years, values, weights


def _require_years(source: str, years: np.ndarray, where: str = "") -> None:
    if len(years) < LEAST_YEARS:
        raise InputError(
            f"{source} has {len(years)} whole years{where}, and it takes {LEAST_YEARS} to tell forced "
            "warming from internal variability. Give a longer record."
        )


def _require_globe(shares: np.ndarray, cells: Cells, source: str) -> None:
    remedy = "so it is no global temperature. Give a record of land and ocean together."
    if shares.sum() < _GLOBAL_COVERAGE:
        raise InputError(f"{source} covers {shares.sum():.0%} of the globe, {remedy}")
    centre = shares @ np.nan_to_num(cells.positions) / shares.sum()
    is_zonal = np.ptp(np.nan_to_num(cells.lon)) == 0
    if len(cells) > 1 and (
        np.linalg.norm(centre[2:] if is_zonal else centre) > _MOST_OFF_CENTRE or np.ptp(cells.lat) == 0
    ):
        raise InputError(f"The places of {source} do not surround the globe, {remedy}")


def _joined(members: list[TemperatureRecord]) -> list[TemperatureRecord]:
    """Realisations as one record, with their spread as its error. Runs of a model stay apart."""
    first = members[0]
    if len(members) == 1 or not all(np.array_equal(member.years, first.years) for member in members):
        return members
    series = np.array([member.values for member in members])
    if np.median(np.corrcoef(np.diff(series))[0, 1:]) < _LEAST_CORRELATION:
        return members
    notify(f"{first.name} and {len(members) - 1} more are taken as realisations of one record.")
    name = re.sub(r"[\W_]*\d+$", "", first.name) or first.name
    error = first.error + np.cov(series.T)
    return [replace(first, name=name, values=series.mean(0), error=error, realisations=len(members))]
