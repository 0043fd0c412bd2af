"""How much each cell counts in a goal's regional means, and what those means really stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import shapely
import xarray as xr

from climsignal.assessment.inputs import StudyInputs, at
from climsignal.assessment.population import Population, read_population
from climsignal.assessment.study.goal import Goal
from climsignal.assessment.study.reading import known_name
from climsignal.assessment.study.region import COUNTRIES, NAMED_BOXES, Region, describe_box
from climsignal.assessment.study.study import Study
from climsignal.data.countries import find_country
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import covers_globe, has_named_regions, is_rectilinear, rectilinear_edges
from climsignal.sphere.regions import box, outline_area, region_weights

WHOLE_REGION = 0.95
"""With values over less of a region than this, a goal says so."""
RESOLVED = 0.5
"""A mean stands for a place only if the place makes up this much of what was averaged."""
_GRIDDED = (
    "Use gridded runs, or an emulator fitted on them; `climsignal fetch arise` gets some with injection."
)


class Place(NamedTuple):
    name: str
    averaged: str
    """What its mean really is: the name, unless the data cannot resolve it."""
    area: np.ndarray
    """(cell,) in m²."""
    outline: shapely.Geometry | None = None
    resolved: float = 1.0
    reach: float = 1.0
    """The share of it that the cells cover."""


@dataclass(frozen=True, eq=False)
class GoalRegions:
    """The first place is the goal's whole region, and any others are those of `each`."""

    places: list[Place]
    weights: xr.DataArray
    """(cell, place) over the cells that count, summing to one for each place."""
    area: np.ndarray
    people: np.ndarray | None
    """Like `area`: (those cells,) within the whole region."""
    cover: float
    """The share of the whole region that has values."""

    @property
    def cells(self) -> np.ndarray:
        return self.weights["cell"].values


@dataclass(eq=False)
class RegionFinder:
    study: Study
    inputs: StudyInputs
    cells: Cells
    land: Callable[[], np.ndarray]
    emulated: bool

    def __post_init__(self) -> None:
        self._found: dict[tuple, list[Place]] = {}
        self._people: dict[tuple, list[np.ndarray]] = {}

    def places_of(self, goal: Goal) -> list[Place]:
        if (key := (goal.region, goal.each)) not in self._found:
            self._found[key] = self._places(goal)
        return self._found[key]

    def regions_of(self, goal: Goal, valid: np.ndarray) -> GoalRegions:
        """`valid` marks the cells where every pathway has values."""
        places, people = self.places_of(goal), self._people_in(goal)
        columns = np.array(people if goal.weights == "people" else [place.area for place in places]) * valid
        if not (kept := columns.any(axis=1))[0]:
            raise InputError(f'Nobody lives in {goal.region}. Choose another region, or weights = "area".')
        if goal.weights == "people" and not goal.each:
            places = [self._where_mapped(places[0], goal)]
        if empty := [place.name for place in compress(places, ~kept)]:
            lack = "values, no people, or no full map of people" if goal.weights == "people" else "values"
            notify(f"Results by region leave out {_some(empty)}, for having no {lack}.")
        used = np.flatnonzero(((places[0].area > 0) & valid) | columns.any(axis=0))
        weights = columns[kept][:, used].T
        cover = places[0].reach * (places[0].area @ valid) / places[0].area.sum()
        return GoalRegions(
            list(compress(places, kept)),
            xr.DataArray(weights / weights.sum(axis=0), {"cell": used}, ("cell", "place")),
            places[0].area[used],
            people[0][used] if people else None,
            cover,
        )

    @cached_property
    def _names(self) -> list[str]:
        return self.cells.grid["region"].values.tolist() if has_named_regions(self.cells) else []

    @cached_property
    def _is_zonal(self) -> bool:
        is_column = is_rectilinear(self.cells) and self.cells.shape[1] == 1
        return is_column and np.ptp(rectilinear_edges(self.cells)[1]) > 359

    def _places(self, goal: Goal) -> list[Place]:
        region = self._built_in(goal.region)
        whole = self._whole(region)
        places = [self._within(whole, part) for part in self._parts(goal.each)] if goal.each else []
        if isinstance(goal.each, str) and places:
            outlines = [place.outline for place in places]
            union = None if None in outlines else shapely.union_all(outlines)
            area = np.minimum(sum(place.area for place in places), whole.area)
            name = f"all {len(places)} regions" + (f" within {whole.name}" if region.has_outline else "")
            whole = Place(name, name, area, union)
        places = [whole, *places]
        if region.surface == "all":
            return places
        self._require_longitudes(f"{region.surface} alone")
        share = self.land() if region.surface == "land" else 1 - self.land()
        places = [place._replace(area=place.area * share) for place in places]
        averaged = region.on_surface(whole.averaged if whole.outline is not None else None)
        return [places[0]._replace(averaged=averaged), *places[1:]]

    def _built_in(self, region: Region) -> Region:
        """A name is a box of ours or a country, unless the study or the data bring regions of their own."""
        if not region.name or region.geojson or self._names or self.study.regions not in (None, COUNTRIES):
            return region
        for name, (surface, *edges) in NAMED_BOXES.items():
            if name.casefold() == region.name.casefold().removeprefix("the "):
                keys = dict(zip(("south", "north", "west", "east"), edges, strict=True))
                return Region.model_validate(
                    keys | {"surface": surface if region.surface == "all" else region.surface}
                )
        try:
            return region.model_copy(update={"name": find_country(region.name), "geojson": COUNTRIES})
        except InputError as problem:
            raise InputError(
                f"{problem} Other names are global, land, sea, {', '.join(NAMED_BOXES)}. For outlines "
                "of your own, "
                'add regions = "FILE.geojson" above the first table.'
            ) from None

    def _whole(self, region: Region) -> Place:
        name = str(region.model_copy(update={"surface": "all"}))
        if region.name and not region.geojson and self._names and not self._is_global_mean:
            return self._named(known_name(region.name, self._names, "The data have no region"))
        if not region.has_outline:
            area = np.nan_to_num(self.cells.area)
            # Countries come with no positions and no true areas.
            in_part = self._names and not (covers_globe(self.cells) and np.isfinite(self.cells.lat).all())
            averaged = (
                f"all {len(self._names)} regions"
                if in_part and len(self._names) > 1
                else _some(self._names)
                if in_part
                else name
            )
            return Place(name, averaged, area, reach=min(area.sum() / SPHERE_AREA_M2, 1))
        if not region.is_box and (self._is_global_mean or (region.name and self._is_zonal)):
            self._require_longitudes(name)
        place = self._outlined(name, box(*region.edges) if region.is_box else self._outline(region))
        if self._names and place.area.any():
            notify(f"The data are means over regions, so {name} is {place.averaged}.")
        return place

    def _parts(self, each: str | tuple[float, ...]) -> list[Place]:
        if isinstance(each, tuple):
            return [self._outlined(describe_box(*band), box(*band, 0, 360)) for band in pairwise(each)]
        self._require_longitudes("each region")
        file = self.study.regions if each == "region" else each
        outlines: Mapping[str, shapely.Geometry] = self.inputs.get(file, read_outlines) if file else {}
        if self._names and (each == "region" or set(outlines) <= set(self._names)):
            names = self._names if each == "region" else outlines
            return [self._named(name)._replace(outline=outlines.get(name)) for name in names]
        if self._names:
            raise InputError(
                f'The data are means over other regions than those of {file}. Set each = "region".'
            )
        if not outlines:
            raise InputError(
                'each = "region" needs outlines. Add regions = "FILE.geojson" above the first table, or set '
                'each = "country".'
            )
        return [self._outlined(name, outline) for name, outline in outlines.items()]

    def _within(self, whole: Place, part: Place) -> Place:
        if whole.outline is None or part.outline is None or self._names:
            return part._replace(area=np.minimum(part.area, whole.area))
        shared = shapely.buffer(whole.outline & part.outline, 0)
        return part._replace(area=0 * part.area) if shared.is_empty else self._outlined(part.name, shared)

    def _named(self, name: str) -> Place:
        return Place(name, name, self.cells.area * (np.array(self._names) == name))

    def _outlined(self, name: str, outline: shapely.Geometry) -> Place:
        _, south, _, north = outline.bounds
        size = outline_area(outline)
        if self._is_global_mean or (self._is_zonal and size < 0.99 * outline_area(box(south, north, 0, 360))):
            self._require_longitudes(name)
        area = np.nan_to_num(region_weights(self.cells, outline))
        place = Place(name, name, area, outline, reach=min(area.sum() / size, 1))
        if not area.any():
            return place
        if self._names:
            held = list(compress(self._names, area))
            place = place._replace(averaged=_some(held), resolved=min(size / area.sum(), 1))
            if self.emulated and place.resolved < RESOLVED:
                raise InputError(
                    f"The emulator knows means over regions only, and {name} is a small part of "
                    f"{place.averaged}. Name that region instead. {_GRIDDED}"
                )
            return place
        inside = area > 0
        resolved = float(np.average(area[inside] / self.cells.area[inside], weights=area[inside]))
        if resolved >= RESOLVED:
            return place._replace(resolved=resolved)
        return place._replace(averaged=f"{self._describe_cells(inside)} around {name}", resolved=resolved)

    def _describe_cells(self, inside: np.ndarray) -> str:
        count = f"the {inside.sum()} grid cells" if inside.sum() > 1 else "the one grid cell"
        if not is_rectilinear(self.cells):
            return count
        (rows, columns), (row, column) = (
            rectilinear_edges(self.cells),
            inside.reshape(self.cells.shape).nonzero(),
        )
        south, north = np.degrees(np.arcsin([rows[row].min(), rows[row].max()]))
        spans = (columns[column] - columns[column[0], 0] + 180) % 360 - 180 + columns[column[0], 0]
        west, east = (np.array([spans.min(), spans.max()]) + 180) % 360 - 180
        edges = (south, north) if np.ptp(spans) > 359 else (south, north, west, east)
        return f"{count} ({describe_box(*np.round(edges, 2).tolist())})"

    @property
    def _is_global_mean(self) -> bool:
        return len(self.cells) == 1 and covers_globe(self.cells)

    def _require_longitudes(self, what: str) -> None:
        if self._is_global_mean:
            raise InputError(f"The data are one global mean, which says nothing of {what}. {_GRIDDED}")
        if self._is_zonal:
            raise InputError(
                f"The data are zonal means, which cannot resolve {what}. Choose a latitude band, such as "
                f"{{ south = 10, north = 20 }}. {_GRIDDED}"
            )

    def _outline(self, region: Region) -> shapely.Geometry:
        geojson = str(region.geojson or self.study.regions)
        outlines = self.inputs.get(geojson, read_outlines)
        names = (
            [known_name(region.name, list(outlines), f"{geojson} has no region")]
            if region.name
            else list(outlines)
        )
        return shapely.union_all([outlines[name] for name in names])

    def _people_in(self, goal: Goal) -> list[np.ndarray]:
        """(cell,) for the whole region and, if they weigh the goal, for every other place."""
        weighted, places = goal.weights == "people", self.places_of(goal)
        coarse = is_coarse(self.cells)
        if weighted and coarse:
            raise InputError(f"Means over regions or latitudes do not say what people experience. {_GRIDDED}")
        if not self.study.population or coarse:
            return []
        if (key := (goal.region, goal.each, weighted)) not in self._people:
            self._people[key] = self._count_people(goal, places)
        return self._people[key]

    def _where_mapped(self, place: Place, goal: Goal) -> Place:
        if (cover := self._population.cover(place.outline)) >= WHOLE_REGION:
            return place
        part = f"the map of people alone ({100 * cover:.0f} % of the land of {place.name})"
        notify(f'"{goal.name}" is judged on {part}. Give a wider map, or choose a region within it.')
        return place._replace(averaged=part)

    def _count_people(self, goal: Goal, places: list[Place]) -> list[np.ndarray]:
        """Nobody is counted in one of `each` that the map covers only in part."""
        population, weighted = self._population, goal.weights == "people"
        cover = population.cover(places[0].outline)
        if cover < WHOLE_REGION and not weighted:
            return []
        if not isinstance(goal.each, str):
            return [population.inside(place.outline) for place in (places if weighted else places[:1])]
        parts = [
            population.inside(place.outline) * (population.cover(place.outline) >= WHOLE_REGION)
            for place in places[1:]
        ]
        return [np.minimum(np.sum(parts, axis=0), population.inside(None)), *parts]

    @cached_property
    def _population(self) -> Population:
        with at("population"):
            return Population.on(self.cells, self.inputs.get(str(self.study.population), read_population))


def is_coarse(cells: Cells) -> bool:
    """Whether they are means over regions or latitudes, which cannot be split into land and sea."""
    return has_named_regions(cells) or (is_rectilinear(cells) and cells.shape[1] == 1)


def _some(names: list[str], most: int = 8) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed
