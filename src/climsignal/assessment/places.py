"""How much each cell counts in a goal's regional mean."""

from collections.abc import Callable

import numpy as np
import shapely

from climsignal.assessment.inputs import Inputs
from climsignal.assessment.study.goal import Region
from climsignal.assessment.study.reading import suggestion
from climsignal.data.outlines import read_outlines
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import box, region_weights


def area_inside(
    region: Region, cells: Cells, land: Callable[[], np.ndarray], inputs: Inputs, regions: str | None
) -> np.ndarray:
    """(cell,) in m². `regions` is the study's GeoJSON file, which serves regions that name none."""
    geojson = region.geojson or regions
    if region.name and not region.geojson and has_named_regions(cells):
        names = cells.grid["region"].values.tolist()
        area = cells.area * (np.array(names) == _spelling(region.name, names, "The runs have"))
    elif region.name or region.geojson:
        if geojson is None:
            raise InputError(
                f'"{region.name}" is not "global", "land" or "sea". To name an outline, add '
                'regions = "FILE.geojson" above the first table.'
            )
        outlines = inputs.get(geojson, read_outlines)
        names = [_spelling(region.name, list(outlines), f"{geojson} has")] if region.name else list(outlines)
        area = region_weights(cells, shapely.union_all([outlines[name] for name in names]))
    else:
        area = region_weights(cells, box(*region.edges)) if region.is_box else cells.area
    if region.surface != "all":
        area = area * (land() if region.surface == "land" else 1 - land())
    return np.nan_to_num(area)


def _spelling(name: str, names: list[str], holder: str) -> str:
    for known in sorted(names, key=lambda known: known != name):
        if known.casefold() == name.casefold():
            return known
    raise InputError(f'{holder} no region "{name}". {suggestion(name, names)}')
