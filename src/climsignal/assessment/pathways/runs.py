"""A pathway made of a climate model's own runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np
import xarray as xr

from climsignal.assessment.pathways.source import Year
from climsignal.assessment.study.goal import ANNUAL, Feature
from climsignal.data.forcing import scenario_key
from climsignal.data.preparing import annual_mean, seasonal_mean
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.cells import Cells

# A batch holds every year of its members' maps at once.
_CELLS_IN_A_BATCH = 20_000


def one_scenario(runs: xr.Dataset, scenario: str | None) -> xr.Dataset:
    names = runs["scenario"].values.tolist()
    listed = ", ".join(name or "(unnamed)" for name in dict.fromkeys(names))
    if scenario is not None:
        chosen = np.array([scenario_key(name) == scenario_key(scenario) for name in names])
        if not chosen.any():
            raise InputError(f"The files hold no scenario {scenario}. Choose from: {listed}.")
        runs = runs.isel(simulation=chosen)
    elif len(set(names)) > 1:
        raise InputError(f'The files hold several scenarios: {listed}. Choose one with scenario = "NAME".')
    if (models := len(set(runs["model"].values))) > 1:
        notify(
            f"The runs of {runs['scenario'].values[0]} come from {models} climate models. Each run counts as "
            "one independent member, so a chance is the share of these runs, and related models count twice."
        )
    return runs


@dataclass(frozen=True, eq=False)
class RunSource:
    """`yearly` holds each feature as a lazy (simulation, time, <space>) array."""

    runs: xr.Dataset
    yearly: Mapping[Feature, xr.DataArray] = field(default_factory=dict)
    _present: dict[tuple[Feature, int], np.ndarray] = field(default_factory=dict, init=False)

    def with_features(self, features: Sequence[Feature]) -> "RunSource":
        yearly = {}
        for feature in features:
            runs = self.runs[[feature.variable]]
            means = annual_mean(runs) if feature.season == ANNUAL else seasonal_mean(runs, feature.season)
            yearly[feature] = means[feature.variable].transpose("simulation", "time", ...)
        return replace(self, yearly=yearly)

    def parents_of(self, children: "RunSource") -> "RunSource":
        """For each of `children`, the run here of the same model and member, or else one taken in turn."""
        known = {key: number for number, key in enumerate(self._keys)}
        return self.only([known.get(key, number % self.size) for number, key in enumerate(children._keys)])

    def only(self, numbers: Sequence[int] | np.ndarray) -> "RunSource":
        yearly = {feature: maps.isel(simulation=numbers) for feature, maps in self.yearly.items()}
        return RunSource(self.runs.isel(simulation=numbers), yearly)

    @property
    def _keys(self) -> list[tuple[str, str]]:
        return list(zip(self.runs["model"].values, self.runs["member"].values, strict=True))

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.runs)

    @property
    def attributes(self) -> dict[str, dict[str, Any]]:
        return {str(name): maps.attrs for name, maps in self.runs.data_vars.items() if "time" in maps.dims}

    @property
    def synthetic(self) -> bool:
        return self.runs.attrs.get("synthetic") == "yes"

    @property
    def size(self) -> int:
        return self.runs.sizes["simulation"]

    @property
    def batch_size(self) -> int:
        return max(1, _CELLS_IN_A_BATCH // len(self.cells))

    def valid(self, feature: Feature, year: int) -> np.ndarray:
        return self._has_values(feature, year).sum(axis=0) > 0

    def covering(self, feature: Feature, span: tuple[int, int]) -> np.ndarray:
        """(member,): which runs have both the first and the last year of `span`."""
        first, last = (self._has_values(feature, year).sum(axis=1) > 0 for year in span)
        return first & last

    def _has_values(self, feature: Feature, year: int) -> np.ndarray:
        if (feature, year) not in self._present:
            maps = self.yearly[feature]
            found = maps.isel(time=maps["year"].values == year).notnull()
            self._present[feature, year] = self.cells.stack(found.any("time"))
        return self._present[feature, year]

    def years(
        self, members: Sequence[int], features: Sequence[Feature], span: tuple[int, int]
    ) -> Iterator[Year]:
        wanted = np.arange(span[0], span[1] + 1)
        parts = [
            maps.isel(simulation=list(members), time=np.isin(maps["year"].values, wanted))
            for maps in (self.yearly[feature] for feature in features)
        ]
        # One computation, so that features share their reading; and here, as this may be a worker.
        loaded = dask.compute(*parts, scheduler="threads")
        fields = np.full((len(features), len(members), len(wanted), len(self.cells)), np.nan, np.float32)
        for values, maps in zip(fields, loaded, strict=True):
            values[:, maps["year"].values - span[0]] = self.cells.stack(maps)
        aerosol, extrapolated = np.zeros((len(members), 3)), np.zeros(len(members), bool)
        for step in range(len(wanted)):
            yield Year(dict(zip(features, fields[:, :, step], strict=True)), aerosol, extrapolated)
