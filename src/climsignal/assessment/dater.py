"""Date a pathway's maps with an indicator, all measured from the reference's climate in the base years."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
import xarray as xr

from climsignal.assessment.inputs import Inputs
from climsignal.assessment.pathways.courses import Course
from climsignal.assessment.pathways.emulated import EmulatedSource
from climsignal.assessment.pathways.runs import RunSource
from climsignal.assessment.pathways.source import Source
from climsignal.assessment.pathways.worlds import Draw
from climsignal.assessment.study.goal import ANNUAL, Feature
from climsignal.assessment.study.study import Study
from climsignal.assessment.study.values import covers, format_span
from climsignal.data.axes import annual_axis, simulation_axis
from climsignal.data.outlines import read_outlines
from climsignal.data.preparing import regional_means
from climsignal.indicator.indicator import Indicator
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions

FEWEST_DATED_YEARS = 20


@dataclass(frozen=True, eq=False)
class Dater:
    indicator: Indicator
    cells: Cells
    climates: Mapping[str, np.ndarray]
    """The reference's (feature, cell) base climate, for each climate model among its runs."""
    base: tuple[int, int]
    outlines: Mapping[str, shapely.Geometry]
    """The study's regions, if it names a file of them."""

    @staticmethod
    def features_of(indicator: Indicator) -> list[Feature]:
        return [Feature(field.variable, field.season or ANNUAL) for field in indicator.fields]

    @classmethod
    def prepare(
        cls, indicator: Indicator, study: Study, courses: Sequence[Course], inputs: Inputs
    ) -> "Dater":
        if not covers(indicator.years, study.base):
            raise InputError(
                f"It was trained on {format_span(indicator.years)}, which does not hold the study's base, "
                f"{format_span(study.base)}. Choose another base, or fit it on more years."
            )
        if study.years[1] - study.years[0] < FEWEST_DATED_YEARS:
            raise InputError(f"Dating needs more than {FEWEST_DATED_YEARS} years. Widen years.")
        outlines = inputs.get(study.regions, read_outlines) if study.regions else {}
        cells = courses[0].source.cells
        if has_named_regions(indicator.cells) and not has_named_regions(cells) and not outlines:
            raise InputError(
                'It was trained on regional means. Give their outlines with regions = "FILE.geojson".'
            )
        for variable in indicator.variables:
            if len({course.source.attributes[variable].get("anomaly") for course in courses}) > 1:
                raise InputError(
                    f"The pathways hold {variable} from different zeros, as anomalies or absolute values, so "
                    "they cannot be measured from one climate. Give them all as absolute values."
                )
        climates = _base_climates(study, courses[study.reference_position], cls.features_of(indicator))
        for course in courses if len(climates) > 1 else []:
            _check_models(course, climates)
        dater = cls(indicator, cells, climates, study.base, outlines)
        # A trial, so that cells which the indicator cannot read are refused now.
        dater.date(0 * next(iter(climates.values()))[:, None, None])
        return dater

    @property
    def features(self) -> list[Feature]:
        return self.features_of(self.indicator)

    def departures(self, maps: np.ndarray, source: Source, members: Sequence[int]) -> np.ndarray:
        """(feature, member, year, cell) maps minus the reference's climate.

        Models differ by more than a century of warming, so where the reference has several, each run is
        measured from its own model.
        """
        first = next(iter(self.climates.values()))
        absent = first if len(self.climates) == 1 else np.nan * first
        models = _models(source)
        climates = np.stack([self.climates.get(models[member], absent) for member in members], axis=1)
        return maps - climates[:, :, None].astype(np.float32)

    def date(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dates of (feature, member, year, cell) departures, and which are unlike any in training."""
        if np.isnan(maps).all():
            return np.full(maps.shape[1:3], np.nan), np.zeros(maps.shape[1:3], bool)
        dated = self.indicator.predict(self._ensemble(maps), period=self.base)
        return dated["predicted_year"].values, dated["out_of_range"].values

    def unexplained(self, maps: np.ndarray, year: float) -> np.ndarray:
        """(feature, cell) departures less the training runs' mean for `year`, on the indicator's cells."""
        return self._stacked(self._aligned(maps) - self.indicator.forced_map(year))

    def attribute(self, maps: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """The years that each of the indicator's cells adds to the date, from `baseline` to `maps`."""
        years = self.indicator.attribute(self._aligned(maps), self._aligned(baseline))
        return np.nansum(self._stacked(years), axis=0)

    def _stacked(self, fields: xr.Dataset) -> np.ndarray:
        return np.stack([self.indicator.cells.stack(fields[field.name]) for field in self.indicator.fields])

    def _aligned(self, maps: np.ndarray) -> xr.Dataset:
        departures = self._ensemble(maps[:, None, None])
        return self.indicator.anomalies(departures, period=self.base).isel(simulation=0, time=0, drop=True)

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


def _models(source: Source) -> list[str]:
    return source.runs["model"].values.tolist() if isinstance(source, RunSource) else [""] * source.size


def _check_models(course: Course, climates: Mapping[str, np.ndarray]) -> None:
    name, models = course.pathway.name, set(_models(course.source))
    if not models & set(climates):
        raise InputError(
            f'The reference mixes climate models, and "{name}" is none of them, so it has no climate to be '
            "measured from. Choose a reference of the same model."
        )
    if absent := sorted(models - set(climates)):
        notify(f'{", ".join(absent)} of "{name}" is not dated: the reference has no base years of it.')


def _base_climates(study: Study, reference: Course, features: list[Feature]) -> dict[str, np.ndarray]:
    source = reference.baseline or reference.source
    if isinstance(source, EmulatedSource):
        source = replace(source, draw=Draw.FORCED, size=1)
    sums: dict[str, np.ndarray] = {}
    for member, model in enumerate(_models(source)):
        years = list(source.years([member], features, (study.years[0], study.base[1])))
        maps = np.array(
            [[year.maps[f][0] for f in features] for year in years[study.steps(study.base)]], float
        )
        # Part of a base period is not its climate. The first year may lack only its December.
        if np.isfinite(maps[1:] if len(maps) > 1 else maps).any(axis=-1).all():
            sums[model] = sums.get(model, 0) + np.stack([np.nansum(maps, 0), np.isfinite(maps).sum(0)])
    if not sums:
        raise InputError(
            f"No reference run has all that it reads in {format_span(study.base)}. Choose another base."
        )
    return {model: total / np.where(count > 0, count, np.nan) for model, (total, count) in sums.items()}
