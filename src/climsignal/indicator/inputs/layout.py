"""Variables, seasons and cells as one row of features for each map, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from climsignal.data.axes import annual_axis
from climsignal.data.facts import Facts, VariableFacts
from climsignal.data.outlines import read_outlines
from climsignal.data.periods import is_undeclared, undeclared_beside_months
from climsignal.data.preparing import annual_mean, regional_means, seasonal_mean
from climsignal.data.reading.grids import AR6_REGIONS
from climsignal.data.variables import canonical_name
from climsignal.indicator.inputs.runs import Outlines
from climsignal.indicator.settings import listed
from climsignal.runtime.errors import InputError
from climsignal.runtime.resources import require_memory
from climsignal.sphere.cells import Cells, surface_share
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import box
from climsignal.sphere.regrid import regrid

_LABELS = ("simulation", "model", "scenario", "member")
# Fitting and explaining hold about this many copies of the maps.
_COPIES = 5


class InputField(NamedTuple):
    """One variable in one season. The season of an annual mean is empty."""

    variable: str
    season: str = ""
    units: str = ""
    steps: str = ""
    """Of the training runs: `monthly`, `undeclared` for yearly steps of unnamed months, or else empty."""

    @property
    def name(self) -> str:
        return f"{self.variable}_{self.season}" if self.season else self.variable


@dataclass(frozen=True)
class YearlyMaps:
    """Yearly maps of some runs, with NaN where a value is missing."""

    values: np.ndarray  # (run, year, feature)
    years: np.ndarray
    labels: xr.Dataset  # Coordinates along `simulation`; `offset_assumed`, and in which year, `aligned_at`
    facts: Sequence[VariableFacts]  # Of each field

    @property
    def names(self) -> list[str]:
        return list(map(str, self.labels["simulation"].values))

    @property
    def present(self) -> np.ndarray:
        """(run, year): whether the map has any value."""
        return np.array([np.isfinite(run).any(-1) for run in self.values])

    @property
    def coords(self) -> dict[Any, Any]:
        return {**self.labels.coords, **annual_axis(self.years)}

    @classmethod
    def joined(cls, records: Sequence["YearlyMaps"]) -> "YearlyMaps":
        """`records` on one axis of years, each under a name of its own."""
        years = np.arange(min(r.years[0] for r in records), max(r.years[-1] for r in records) + 1)
        padding = [((0, 0), (r.years[0] - years[0], years[-1] - r.years[-1]), (0, 0)) for r in records]
        values = [np.pad(r.values, p, constant_values=np.nan) for r, p in zip(records, padding, strict=True)]
        labels = xr.concat([record.labels for record in records], "simulation")
        names = list(map(str, labels["simulation"].values))
        names = [f"{name} ({n + 1})" if names.count(name) > 1 else name for n, name in enumerate(names)]
        return cls(np.concatenate(values), years, labels.assign_coords(simulation=names), records[0].facts)

    def during(self, span: tuple[int, int]) -> np.ndarray:
        return (span[0] <= self.years) & (self.years <= span[1])

    def select(self, runs: np.ndarray, span: tuple[int, int] | None = None) -> "YearlyMaps":
        years = self.during(span) if span else np.ones(len(self.years), bool)
        labels = self.labels.isel(simulation=runs)
        return replace(self, values=self.values[np.ix_(runs, years)], years=self.years[years], labels=labels)


@dataclass(frozen=True, eq=False)
class FeatureLayout:
    """The features are the cells where `used`, (field, cell), is true, in C order."""

    cells: Cells
    fields: tuple[InputField, ...]
    used: np.ndarray
    surface: np.ndarray | None = None
    """(field, cell): the share of each cell that a variable of the land or the sea alone stands for."""
    outlines: Outlines | None = None
    """If the cells are regions, those over which maps on a grid are averaged."""

    @classmethod
    def of(cls, data: xr.Dataset, variables: Sequence[str], seasons: Sequence[str]) -> "FeatureLayout":
        """Every cell of `data`, for each of `variables` in each of `seasons`."""
        cells = Cells.of(data)
        held = _map_variables(data, cells)
        if not variables and len(held) != 1:
            raise InputError(f"The data hold {', '.join(held) or 'no maps'}. Name the input with --var.")
        fields = tuple(
            InputField(name, season, str(data[_find(name, held)].attrs.get("units", "")), _steps(data))
            for name in variables or held
            for season in seasons or [data.attrs.get("season", "")]
        )
        shares = [surface_share(data, _find(field.variable, held)) for field in fields]
        surface = np.array([np.ones(len(cells)) if share is None else share for share in shares])
        return cls(cells, fields, cells.area * surface > 0, surface if (surface != 1).any() else None)

    def with_outlines(self, outlines: Outlines | None) -> "FeatureLayout":
        """Keeps those that are of its own regions."""
        names = self.cells.grid["region"].values.tolist() if has_named_regions(self.cells) else []
        kept = {name: outlines[name] for name in names if outlines and name in outlines}
        return replace(self, outlines=kept) if kept else self

    def keeping(self, features: np.ndarray) -> "FeatureLayout":
        used = self.used.copy()
        used[self.used] = features
        return replace(self, used=used)

    @cached_property
    def sizes(self) -> list[int]:
        return self.used.sum(1).tolist()

    @cached_property
    def parts(self) -> list[slice]:
        """The features of each field."""
        return [slice(end - size, end) for size, end in zip(self.sizes, np.cumsum(self.sizes), strict=True)]

    @cached_property
    def area_share(self) -> np.ndarray:
        """(feature,). It sums to one, and each field has an equal part."""
        area = np.where(self.used, self.cells.area * (1 if self.surface is None else self.surface), 0)
        return (area / area.sum(1, keepdims=True) / len(area))[self.used].astype(np.float32)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Area means: (..., feature) to (..., field)."""
        weights = self.area_share * len(self.fields)
        return np.stack([values[..., part] @ weights[part] for part in self.parts], -1)

    def without_means(self, values: np.ndarray) -> np.ndarray:
        return values - self.means(values).repeat(self.sizes, -1)

    def read(self, data: xr.Dataset, span: tuple[int, int] | None = None) -> YearlyMaps:
        """Average `data` to years or seasons, bring it to these cells, and load the years in `span`."""
        data = data if "simulation" in data.dims else data.expand_dims("simulation")
        means = [_on_cells(_yearly(data, field), self.cells, self.outlines) for field in self.fields]
        held = np.concatenate([mean["year"].values for mean in means])
        first, last = span or (held.min(), held.max())
        years = np.arange(max(first, held.min()), min(last, held.max()) + 1)
        if not len(years):
            raise InputError(
                f"The data cover {held.min()}–{held.max()}, and have no year within {first}–{last}. "
                "Give data whose years overlap, and check --years."
            )
        shape = (data.sizes["simulation"], len(years), sum(self.sizes))
        require_memory(
            4.0 * _COPIES * shape[0] * shape[1] * shape[2],
            f"An indicator on {shape[0] * shape[1]:,} maps of {shape[2]:,} values",
            "Give fewer runs or years, or coarsen the grid with `climsignal prepare --grid 4`.",
        )
        values = np.full(shape, np.nan, np.float32)
        for mean, used, part in zip(means, self.used, self.parts, strict=True):
            wanted = mean["maps"].isel(time=np.isin(mean["year"], years)).transpose("simulation", "time", ...)
            rows = np.searchsorted(years, wanted["year"].values)
            values[:, rows, part] = self.cells.stack(wanted).compress(used, -1)
        values[np.isinf(values)] = np.nan
        return YearlyMaps(values, years, _labels(data), [VariableFacts.of(mean["maps"]) for mean in means])

    def flatten(self, maps: xr.Dataset) -> np.ndarray:
        """The (..., feature) values of a dataset like those of `by_name`."""
        stacked = np.stack([self.cells.stack(maps[field.name]) for field in self.fields], -2)
        return stacked[..., self.used].astype(np.float32)

    def unstack(self, values: np.ndarray, leading: Sequence[str] = (), **attrs: str) -> xr.DataArray:
        """(*leading, feature) as (*leading, field, <space>), with NaN in unused cells."""
        spread = np.full((*values.shape[:-1], *self.used.shape), np.nan, np.float32)
        spread[..., self.used] = values
        return self.cells.unstack(spread, (*leading, "field"), attrs).assign_coords(
            field=[field.name for field in self.fields],
            field_units=("field", [field.units for field in self.fields]),
        )

    def by_name(self, values: np.ndarray, leading: Sequence[str] = (), **attrs: str) -> xr.Dataset:
        """(*leading, feature) as a dataset with one variable for each field."""
        stacked = self.unstack(values, leading).drop_vars("field_units")
        fields = {
            field.name: stacked.sel(field=field.name, drop=True).assign_attrs({"units": field.units, **attrs})
            for field in self.fields
        }
        return xr.Dataset(fields, self.cells.grid.coords)


def _map_variables(data: xr.Dataset, cells: Cells) -> dict[str, str]:
    """The variables that are maps through time, by canonical name."""
    names = [str(name) for name, field in data.data_vars.items() if {"time", *cells.dims} <= set(field.dims)]
    return {canonical_name(name): name for name in names}


def _find(variable: str, held: dict[str, str]) -> str:
    if variable not in held:
        raise InputError(
            f"The data have no maps of {variable}; they hold {', '.join(held) or 'none'}. "
            "Check --var, or give the files that hold it."
        )
    return held[variable]


def _yearly(data: xr.Dataset, field: InputField) -> xr.Dataset:
    """The field's means, as the variable `maps`. A variable with the field's own name is taken as done."""
    done = bool(field.season) and field.name in data and "month" not in data.coords
    name = field.name if done else _find(field.variable, _map_variables(data, Cells.of(data)))
    units = data[name].attrs.get("units")
    if units and field.units and units != field.units:
        raise InputError(f"{name} is in {units}, and the training runs are in {field.units}. Convert it.")
    if not field.season and {field.steps, _steps(data)} == {"monthly", "undeclared"}:
        sources = (data.attrs.get("file", "these data"), "the training runs")
        raise undeclared_beside_months(*(reversed(sources) if field.steps == "undeclared" else sources))
    maps = data.drop_vars(set(data.data_vars) - {name, "sftlf"}).rename({name: "maps"})
    if done:
        return maps
    return seasonal_mean(maps, field.season) if field.season else annual_mean(maps)


def _steps(data: xr.Dataset) -> str:
    return "monthly" if "month" in data.coords else "undeclared" if is_undeclared(data) else ""


def _on_cells(data: xr.Dataset, cells: Cells, outlines: Outlines | None) -> xr.Dataset:
    """Regions that `data` lacks are gaps, so long as it has most of them."""
    if has_named_regions(cells) and "region" not in data.dims:
        data = regional_means(data, outlines or _known_outlines(cells.grid["region"].values.tolist()))
    if has_named_regions(cells) and "region" in data.indexes:
        wanted, held = cells.grid["region"].values, data["region"].values.tolist()
        if not np.isin(wanted, held).any() and (ours := _countries(wanted.tolist())):
            labels, theirs = {country: label for label, country in ours.items()}, _countries(held)
            data = data.assign_coords(region=[labels.get(theirs.get(name, ""), name) for name in held])
        if np.isin(wanted, data["region"]).mean() > 0.5:
            spatial = [name for name, c in data.coords.items() if "region" in c.dims and name != "region"]
            return data.drop_vars(spatial).reindex(region=wanted).assign_coords(cells.grid.coords)
    return regrid(data, cells)


def _known_outlines(names: list[str]) -> Outlines:
    """Of the globe, or of countries by name or ISO code."""
    if len(names) == 1 and names[0].lower() == "global":
        return {names[0]: box(-90, 90, 0, 360)}
    if not (countries := _countries(names)):
        raise InputError(
            f"The data are on a grid, and the runs are means over regions ({listed(names)}) whose outlines "
            "they do not hold. Give the outlines as --regions; `climsignal fetch regions` gets AR6's."
        )
    outlines = read_outlines("countries")
    return {label: outlines[country] for label, country in countries.items()}


def _countries(labels: list[str]) -> dict[str, str]:
    """The country that each label names or is the ISO code of. Empty unless most are countries."""
    from climsignal.data.countries import country_codes

    known = {key: name for name, code in country_codes().items() for key in (name, code)}
    found = {label: known[label] for label in labels if label in known}
    # Some of AR6's acronyms are also the codes of countries.
    return found if len(found) > len(labels) / 2 and not set(labels) <= set(AR6_REGIONS) else {}


def _labels(data: xr.Dataset) -> xr.Dataset:
    count = data.sizes["simulation"]
    text = {
        key: np.broadcast_to(data[key].values if key in data.coords else "", count).astype(str)
        for key in _LABELS
    }
    text["simulation"] = np.array([name or f"run {n + 1}" for n, name in enumerate(text["simulation"])])
    if "builtin:world" in Facts.of(data).emulator:
        # Each has a forced response of its own, which would otherwise pass for internal variability.
        members = np.char.add("world ", text["member"])
        text["model"] = np.where(text["model"] == "world", members, text["model"])
    coords = {key: ("simulation", values) for key, values in text.items()}
    about = {"long_name": "Aligned through the training runs, so the offset of the dates is assumed"}
    assumed, aligned_at = ("simulation", np.zeros(count, bool), about), ("simulation", np.full(count, np.nan))
    return xr.Dataset({"offset_assumed": assumed, "aligned_at": aligned_at}, coords)
