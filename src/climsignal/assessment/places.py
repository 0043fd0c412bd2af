"""How much each cell counts in a goal's regional mean."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import shapely

from climsignal.assessment.inputs import Inputs
from climsignal.assessment.study.goal import Region
from climsignal.assessment.study.reading import suggestion
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import box, outline_area, region_weights

WHOLE_REGION = 0.95
"""With values over less of a region than this, a goal says so."""


def area_inside(
    region: Region, cells: Cells, land: Callable[[], np.ndarray], inputs: Inputs, regions: str | None
) -> tuple[np.ndarray, float]:
    """(cell,) in m², and the share of the region that the cells reach.

    `regions` is the study's GeoJSON file, which serves regions that name none.
    """
    names = cells.grid["region"].values.tolist() if has_named_regions(cells) else []
    if region.name and not region.geojson and names:
        area, reach = cells.area * (np.array(names) == _spelling(region.name, names, "The runs have")), 1.0
    elif region.name or region.geojson or region.is_box:
        outline = box(*region.edges) if region.is_box else _outline(region, inputs, regions)
        area = region_weights(cells, outline)
        reach = np.nansum(area) / outline_area(outline)
        if names and area.any():
            notify(f"The runs are means over regions, so {region} is {', '.join(compress(names, area))}.")
    else:
        area, reach = cells.area, np.nansum(cells.area) / SPHERE_AREA_M2
    if region.surface != "all":
        area = area * (land() if region.surface == "land" else 1 - land())
    return np.nan_to_num(area), min(reach, 1.0)


def _outline(region: Region, inputs: Inputs, regions: str | None) -> shapely.Geometry:
    if (geojson := region.geojson or regions) is None:
        raise InputError(
            f'"{region.name}" is not "global", "land" or "sea". To name an outline, add '
            'regions = "FILE.geojson" above the first table.'
        )
    outlines = inputs.get(geojson, read_outlines)
    names = [_spelling(region.name, list(outlines), f"{geojson} has")] if region.name else list(outlines)
    return shapely.union_all([outlines[name] for name in names])


def _spelling(name: str, names: list[str], holder: str) -> str:
    for known in sorted(names, key=lambda known: known != name):
        if known.casefold() == name.casefold():
            return known
    raise InputError(f'{holder} no region "{name}". {suggestion(name, names)}')
