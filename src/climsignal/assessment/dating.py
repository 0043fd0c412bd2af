"""Date a pathway's maps with an indicator, all measured from the reference's climate in the base years."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import shapely
import xarray as xr

from climsignal.assessment.indices import ANNUAL, Diagnostic, Index
from climsignal.assessment.inputs import StudyInputs
from climsignal.assessment.pathways import OpenPathway, require_same_zero
from climsignal.assessment.simulation import Simulation
from climsignal.assessment.sources import Request
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import covers, format_span
from climsignal.data.axes import annual_axis, simulation_axis
from climsignal.data.outlines import read_outlines
from climsignal.data.preparing import regional_means
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions

if TYPE_CHECKING:
    from climsignal.indicator.indicator import Indicator

FEWEST_DATED_YEARS = 20
_MOST_WORLDS = 20


@dataclass(frozen=True, eq=False)
class Dating:
    indicator: "Indicator"
    cells: Cells
    climates: Mapping[str, np.ndarray]
    """The reference's (field, cell) base climate, for each climate model among its runs."""
    base: tuple[int, int]
    outlines: Mapping[str, shapely.Geometry]
    """The study's regions, if it names a file of them."""

    @classmethod
    def prepare(cls, study: Study, pathways: Sequence[OpenPathway], inputs: StudyInputs) -> Self:
        from climsignal.indicator.indicator import Indicator

        indicator = inputs.get(str(study.indicator), Indicator.load)
        if not covers(indicator.years, study.base):
            raise InputError(
                f"It was trained on {format_span(indicator.years)}, which does not hold the study's base, "
                f"{format_span(study.base)}. Choose another base, or fit it on more years."
            )
        if study.years[1] - study.years[0] < FEWEST_DATED_YEARS:
            raise InputError(f"Dating needs more than {FEWEST_DATED_YEARS} years. Widen years.")
        outlines = inputs.get(study.regions, read_outlines) if study.regions else {}
        cells = pathways[0].cells
        if has_named_regions(indicator.cells) and not has_named_regions(cells) and not outlines:
            raise InputError(
                'It was trained on regional means. Give their outlines with regions = "FILE.geojson".'
            )
        dating = cls(indicator, cells, {}, study.base, outlines)
        for index in dating.indices:
            for opened in pathways:
                opened.require(index.variable, "The date")
                opened.require_steps(index)
            require_same_zero(index.variable, pathways)
        climates = _base_climates(study, pathways[study.reference_position], dating.diagnostics)
        for opened in pathways if len(climates) > 1 else []:
            _check_models(opened, climates)
        # A trial, so that cells which the indicator cannot read are refused now.
        dating.date(0 * next(iter(climates.values()))[:, None, None])
        return cls(indicator, cells, climates, study.base, outlines)

    @property
    def indices(self) -> list[Index]:
        return [Index(field.variable, field.season or ANNUAL) for field in self.indicator.fields]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [index.diagnostics[0] for index in self.indices]

    def of_members(self, fields: xr.Dataset) -> dict[str, tuple]:
        """Each year's date, whether it is unfamiliar, and the maps less the reference's climate.

        Models differ by more than a century of warming, so where the reference has several, each run is
        measured from its own model.
        """
        first = next(iter(self.climates.values()))
        absent = first if len(self.climates) == 1 else np.nan * first
        climates = np.stack([self.climates.get(model, absent) for model in fields["model"].values], axis=1)
        maps = np.stack([fields[str(diagnostic)].values for diagnostic in self.diagnostics])
        maps -= climates[:, :, None]
        dates, unfamiliar = self.date(maps)
        return {
            "date": (("member", "year"), dates),
            "unfamiliar": (("member", "year"), unfamiliar),
            "dated_maps": (("member", "dated_field", "year", "cell"), maps.swapaxes(0, 1)),
        }

    def date(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dates of (field, member, year, cell) anomalies, and which are unlike any in training."""
        if np.isnan(maps).all():
            return np.full(maps.shape[1:3], np.nan), np.zeros(maps.shape[1:3], bool)
        dated = self.indicator.predict(self._ensemble(maps), period=self.base)
        return dated["predicted_year"].values, dated["out_of_range"].values

    def unexplained(self, maps: np.ndarray, year: float) -> np.ndarray:
        """(field, cell) anomalies less the training runs' mean for `year`, on the indicator's cells."""
        return self._stacked(self._aligned(maps) - self.indicator.forced_map(year))

    def attribute(self, maps: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """The years that each of the indicator's cells adds to the date, from `baseline` to `maps`."""
        years = self.indicator.attribute(self._aligned(maps), self._aligned(baseline))
        return np.nansum(self._stacked(years), axis=0)

    def _stacked(self, fields: xr.Dataset) -> np.ndarray:
        return np.stack([self.indicator.cells.stack(fields[field.name]) for field in self.indicator.fields])

    def _aligned(self, maps: np.ndarray) -> xr.Dataset:
        anomalies = self._ensemble(maps[:, None, None])
        return self.indicator.anomalies(anomalies, period=self.base).isel(simulation=0, time=0, drop=True)

    def _ensemble(self, maps: np.ndarray) -> xr.Dataset:
        dims, anomaly = ("simulation", "time"), {"anomaly": f"{self.base[0]}:{self.base[1]}"}
        fields = {
            field.name: self.cells.unstack(values.astype(np.float32), dims, anomaly)
            for field, values in zip(self.indicator.fields, maps, strict=True)
        }
        runs = xr.Dataset(fields, self.cells.grid.coords)
        # A date depends on the map alone, so these labels need only be well formed.
        labels = simulation_axis([("", "", f"member {number}") for number in range(runs.sizes["simulation"])])
        runs = runs.assign_coords(labels | annual_axis(self.base[0] + np.arange(runs.sizes["time"])))
        if has_named_regions(self.indicator.cells) and not has_named_regions(self.cells):
            return regional_means(runs, self.outlines)
        return runs


def _check_models(opened: OpenPathway, climates: Mapping[str, np.ndarray]) -> None:
    if not set(opened.model_weights) & set(climates):
        raise InputError(
            f'The reference mixes climate models, and "{opened.name}" is none of them, so it has no climate '
            "to be measured from. Choose a reference of the same model."
        )
    if absent := sorted(set(opened.model_weights) - set(climates)):
        notify(f'{", ".join(absent)} of "{opened.name}" is not dated: the reference has no base years of it.')


def _base_climates(study: Study, reference: OpenPathway, wanted: list[Diagnostic]) -> dict[str, np.ndarray]:
    sums: dict[str, np.ndarray] = {}
    span = (study.years[0], study.base[1])
    for source in reference.baselines or reference.sources:
        # One forced response stands for all members of a world.
        labels, is_forced = source.labels(source.members), isinstance(source, Simulation)
        rows = (
            np.unique(labels["world"], return_index=True)[1][:_MOST_WORLDS] if is_forced else source.members
        )
        for row in rows:
            request, model = Request(source.members[[row]], wanted, span), labels["model"][row]
            fields = source.forced(request) if isinstance(source, Simulation) else source.draw(request)
            maps = np.stack(
                [fields[str(key)].values[0, study.steps(study.base)] for key in wanted], 1, dtype=float
            )
            # Part of a base period is not its climate. The first year may lack only its December.
            if np.isfinite(maps[1:] if len(maps) > 1 else maps).any(axis=-1).all():
                sums[model] = sums.get(model, 0) + np.stack([np.nansum(maps, 0), np.isfinite(maps).sum(0)])
    if not sums:
        raise InputError(
            f"No reference run has all that it reads in {format_span(study.base)}. Choose another base."
        )
    return {model: total / np.where(count > 0, count, np.nan) for model, (total, count) in sums.items()}
