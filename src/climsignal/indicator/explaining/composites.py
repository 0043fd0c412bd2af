"""Relevance through time, over the maps that were dated accurately (figures 6 to 8)."""

from collections.abc import Mapping

import numpy as np
import shapely
import torch
import xarray as xr

from climsignal.indicator.explaining.cases import MAP_NAMES, even_share
from climsignal.indicator.explaining.relevance import METHODS, attribute, mean_for_each_network
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.networks import NetworkEnsemble, in_batches
from climsignal.indicator.trained import TrainedIndicator
from climsignal.runtime.progress import track
from climsignal.sphere.overlap import has_named_regions
from climsignal.sphere.regions import box, region_weights

ACCURATE_YEARS = WINDOW_YEARS = 2
# Windows five years apart use each map once.
COMPOSITE_STEP = 2 * WINDOW_YEARS + 1
# The paper shows these two regions without their bounds.
PAPER_BOXES = {"Eastern China": (22, 40, 105, 122), "North Arabian Sea": (15, 25, 57, 70)}


def composites(
    trained: TrainedIndicator, maps: YearlyMaps, accurate: np.ndarray, null: NetworkEnsemble
) -> xr.Dataset:
    """Each method's mean map on `composite_year`, with its count, the networks' agreement and the null.

    `accurate` is (run, year). `null` was trained on shuffled years.
    """
    years, features = maps.years[maps.years % COMPOSITE_STEP == 0], maps.values.shape[2]
    baseline = torch.from_numpy(trained.baseline_map)
    names = [*METHODS, *(f"{method}_agreement" for method in METHODS), "lrp_above_null"]
    found = {name: np.full((len(years), features), np.nan, np.float32) for name in names}
    counts, even = [], trained.even_share
    for row, year in enumerate(track(years, "Explaining the dates")):
        chosen = torch.from_numpy(maps.values[accurate & (abs(maps.years - year) <= WINDOW_YEARS)])
        counts.append(len(chosen))
        if not len(chosen):
            continue
        for method in METHODS:
            each = mean_for_each_network(trained.ensemble, chosen, method, baseline).numpy()
            found[method][row] = mean = each.mean(0)
            signed = method in ("lrp_epsilon", "integrated_gradients")
            found[f"{method}_agreement"][row] = (each * mean > 0 if signed else each > even).mean(0)
        by_chance = mean_for_each_network(null, chosen, "lrp").amax(0).numpy()
        found["lrp_above_null"][row] = found["lrp"][row] > by_chance
    texts = MAP_NAMES | {"lrp_above_null": "1 where relevance passes that of every shuffled-year network"}
    agreement = "Share of networks that agree on the sign, or for α1β0 on more than an even share"
    variables = {
        name: trained.layout.unstack(values, ["composite_year"], long_name=texts.get(name, agreement))
        for name, values in found.items()
    }
    variables["even_share"] = even_share(trained)
    forced = trained.climate.forced(years) - baseline.numpy()
    variables["forced_change"] = trained.layout.unstack(forced, ["composite_year"], long_name="Mean change")
    return xr.Dataset(variables, {"composite_year": years}).assign(composite_count=("composite_year", counts))


def relevance_percentiles(
    trained: TrainedIndicator,
    maps: YearlyMaps,
    accurate: np.ndarray,
    outlines: Mapping[str, shapely.Geometry] | None,
) -> xr.Dataset:
    """On (place, field, time): the mean percentile of a place's relevance among each accurate map's cells."""
    layout = trained.layout
    names, weights = _places(layout, outlines)
    year_of_map = maps.years[np.nonzero(accurate)[1]]
    percentiles = []
    for some in in_batches(torch.from_numpy(maps.values[accurate])):
        relevance, fields = attribute(trained.ensemble, some, "lrp").numpy() / trained.even_share, []
        for used, part in zip(layout.used, layout.parts, strict=True):
            ranks = _percentiles(torch.from_numpy(relevance[:, part]).contiguous()).numpy()
            total = weights[:, used].sum(1)
            fields.append(ranks @ weights[:, used].T / np.where(total > 0, total, np.nan))
        percentiles.append(np.stack(fields, -1))
    in_window = abs(year_of_map[:, None] - maps.years) <= WINDOW_YEARS
    counts = in_window.sum(0)
    means = np.moveaxis(np.concatenate(percentiles), 0, -1) @ in_window / np.where(counts, counts, np.nan)
    variables = {
        "relevance_percentile": (("place", "field", "time"), means, {"long_name": "Percentile of α1β0"}),
        "accurate_count": ("time", counts, {"long_name": "Accurately dated maps within two years"}),
    }
    return xr.Dataset(variables, {"place": np.array(names, str)})


def _percentiles(values: torch.Tensor) -> torch.Tensor:
    """Of each value within its row. Ties share their mean."""
    ordered = values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return 50 * (below + up_to) / values.shape[1]


def _places(
    layout: FeatureLayout, outlines: Mapping[str, shapely.Geometry] | None
) -> tuple[list[str], np.ndarray]:
    """Names, and the (place, cell) area in each: the data's own regions, or outlines, or the paper's."""
    if has_named_regions(layout.cells):
        return list(layout.cells.grid["region"].values), np.eye(len(layout.cells))
    outlines = outlines or {name: box(*bounds) for name, bounds in PAPER_BOXES.items()}
    weights = np.array([region_weights(layout.cells, outline) for outline in outlines.values()])
    inside = (weights * layout.used.any(0)).any(1)
    return [name for name, kept in zip(outlines, inside, strict=True) if kept], weights[inside]
