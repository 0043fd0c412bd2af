"""Date a pathway's maps with an indicator, all measured from the reference's climate in the base years."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import shapely
import xarray as xr

from climsignal.assessment.inputs import Inputs
from climsignal.assessment.pathways.courses import Course
from climsignal.assessment.pathways.emulated import EmulatedSource
from climsignal.assessment.pathways.worlds import Draw
from climsignal.assessment.study.goal import ANNUAL, Feature
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import covers, format_span
from climsignal.data.axes import annual_axis, simulation_axis
from climsignal.data.outlines import read_outlines
from climsignal.data.preparing import regional_means
from climsignal.indicator.indicator import Indicator
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions

Maps = Mapping[Feature, np.ndarray]
FEWEST_DATED_YEARS = 20


@dataclass(frozen=True, eq=False)
class Dater:
    indicator: Indicator
    cells: Cells
    climate: Maps
    """(cell,) of each feature."""
    base: tuple[int, int]
    outlines: Mapping[str, shapely.Geometry]
    """The study's regions, if it names a file of them."""

    @staticmethod
    def features_of(indicator: Indicator) -> list[Feature]:
        return [Feature(field.variable, field.season or ANNUAL) for field in indicator.fields]

    @classmethod
    def prepare(cls, indicator: Indicator, study: Study, reference: Course, inputs: Inputs) -> "Dater":
        if not covers(indicator.years, study.base):
            raise InputError(
                f"It was trained on {format_span(indicator.years)}, which does not hold the study's base, "
                f"{format_span(study.base)}. Choose another base, or fit it on more years."
            )
        if study.years[1] - study.years[0] < FEWEST_DATED_YEARS:
            raise InputError(f"Dating needs more than {FEWEST_DATED_YEARS} years. Widen years.")
        outlines = inputs.get(study.regions, read_outlines) if study.regions else {}
        cells = reference.source.cells
        if has_named_regions(indicator.cells) and not has_named_regions(cells) and not outlines:
            raise InputError(
                'It was trained on regional means. Give their outlines with regions = "FILE.geojson".'
            )
        climate = _base_climate(study, reference, cls.features_of(indicator))
        dater = cls(indicator, cells, climate, study.base, outlines)
        dater.date({feature: values[None, None] for feature, values in climate.items()})
        return dater

    @property
    def features(self) -> list[Feature]:
        return list(self.climate)

    def date(self, maps: Maps) -> tuple[np.ndarray, np.ndarray]:
        """The year of each of (member, step, cell) maps, and whether it is unlike any in training."""
        dated = self.indicator.predict(self._departures(maps), period=self.base)
        return dated["predicted_year"].values, dated["out_of_range"].values

    def unexplained(self, maps: Maps, year: float) -> np.ndarray:
        """(cell,) maps minus the training runs' mean for `year`, as (field, the indicator's cell)."""
        return self._stacked(self._aligned(maps) - self.indicator.forced_map(year))

    def attribute(self, maps: Maps, baseline: Maps) -> np.ndarray:
        """The years that each of the indicator's cells adds to the date, from `baseline` to `maps`."""
        years = self.indicator.attribute(self._aligned(maps), self._aligned(baseline))
        return np.nansum(self._stacked(years), axis=0)

    def _stacked(self, fields: xr.Dataset) -> np.ndarray:
        return np.stack([self.indicator.cells.stack(fields[field.name]) for field in self.indicator.fields])

    def _aligned(self, maps: Maps) -> xr.Dataset:
        departures = self._departures({feature: values[None, None] for feature, values in maps.items()})
        return self.indicator.anomalies(departures, period=self.base).isel(simulation=0, time=0, drop=True)

    def _departures(self, maps: Maps) -> xr.Dataset:
        dims, anomaly = ("simulation", "time"), {"anomaly": f"{self.base[0]}:{self.base[1]}"}
        fields = {
            field.name: self.cells.unstack((maps[feature] - climate).astype(np.float32), dims, anomaly)
            for field, (feature, climate) in zip(self.indicator.fields, self.climate.items(), strict=True)
        }
        runs = xr.Dataset(fields, self.cells.grid.coords)
        # A date depends on the map alone, so these labels need only be well formed.
        labels = simulation_axis([("", "", f"member {number}") for number in range(runs.sizes["simulation"])])
        runs = runs.assign_coords(labels | annual_axis(self.base[0] + np.arange(runs.sizes["time"])))
        if has_named_regions(self.indicator.cells) and not has_named_regions(self.cells):
            return regional_means(runs, self.outlines)
        return runs


def _base_climate(study: Study, reference: Course, features: list[Feature]) -> Maps:
    source = reference.baseline or reference.source
    if isinstance(source, EmulatedSource):
        source = replace(source, draw=Draw.FORCED, size=1)
    totals, counts = np.zeros((2, len(features), len(source.cells)))
    for member in range(source.size):
        years = list(source.years([member], features, (study.years[0], study.base[1])))
        maps = np.array([[year.maps[f][0] for f in features] for year in years[study.steps(study.base)]])
        totals, counts = totals + np.nansum(maps, axis=0), counts + np.isfinite(maps).sum(axis=0)
    return dict(zip(features, totals / np.where(counts > 0, counts, np.nan), strict=True))
