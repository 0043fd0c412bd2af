"""Date a map by the forced change that it shows, and explain the date."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
import shapely
import torch
import xarray as xr

from climsignal.indicator.analysis import analyse_fit, analyse_runs, explained
from climsignal.indicator.dating import date_maps, detect
from climsignal.indicator.explaining.attribution import attribute
from climsignal.indicator.explaining.cases import baseline_map, explain_years
from climsignal.indicator.inputs.layout import Field, Maps
from climsignal.indicator.inputs.selection import check_explained, read_named, select
from climsignal.indicator.settings import IndicatorSettings, Recipe, Years
from climsignal.indicator.trained import Lesson, Trained, learn
from climsignal.learning.device import choose_device
from climsignal.learning.saved import read_model, write_model
from climsignal.runtime.errors import InputError
from climsignal.runtime.writing import staged
from climsignal.sphere.cells import Cells


class Indicator:
    """Networks that tell the year of a map within one scenario. docs/indicator.md describes the settings."""

    def __init__(
        self,
        variables: str | Sequence[str] = (),
        years: Years | None = None,
        scenario: str | None = None,
        seasons: str | Sequence[str] = (),
        base: Years | None = None,
        remove_global_mean: bool = False,
        recipe: Recipe = "default",
        networks: int = 21,
        folds: int | None = None,
        split: str = "family",
        epochs: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        choices = {
            "variables": [variables] if isinstance(variables, str) else variables,
            "seasons": [seasons] if isinstance(seasons, str) else seasons,
            **{"years": years, "scenario": scenario, "base": base, "remove_global_mean": remove_global_mean},
            **{"recipe": recipe, "networks": networks, "folds": folds, "split": split},
            **{"epochs": epochs, "seed": seed},
        }
        try:
            self.settings = IndicatorSettings.model_validate(choices)
        except pydantic.ValidationError as problem:
            faults = (": ".join([*map(str, e["loc"][:1]), e["msg"]]) for e in problem.errors())
            raise InputError(f"Bad setting. {'; '.join(faults)}.") from None
        self.device = choose_device(device)
        self._trained: Trained | None = None
        self._lesson: Lesson | None = None

    def fit(
        self,
        runs: xr.Dataset,
        observations: xr.Dataset | Sequence[xr.Dataset] = (),
        explain: Sequence[int] = (),
    ) -> Self:
        """Learn from an ensemble, monthly or annual. Lasting gaps in `observations` are left out.

        Observations that cannot be aligned, and years that `analyse` could not `explain`, are refused
        before any training.
        """
        observed = [observations] if isinstance(observations, xr.Dataset) else observations
        selection = select(runs, self.settings, observed)
        self._trained, self._lesson = learn(selection, self.device, "synthetic" in runs.attrs, explain)
        return self

    def analyse(
        self,
        control: xr.Dataset | None = None,
        regions: Mapping[str, shapely.Geometry] | None = None,
        explain: Sequence[int] = (),
    ) -> xr.Dataset:
        """Every analysis of the runs and observations just fitted, as in the `results.nc` of a fit.

        `explain` names years of the observations, or else of the first run.
        """
        if self._lesson is None:
            raise InputError("analyse needs the training runs, which are not saved. Call fit first.")
        return analyse_fit(self.trained, self._lesson, self.device, self._read(control), regions, explain)

    def apply(
        self,
        runs: xr.Dataset,
        control: xr.Dataset | None = None,
        explain: Sequence[int] = (),
        target: float | None = None,
        reference: xr.Dataset | None = None,
        period: Years | None = None,
        seed: int | None = None,
    ) -> xr.Dataset:
        """`predict`, `detect` and `explain` at once, with each run's scores. `seed` redraws the null."""
        if explain:
            check_explained(explain, runs["year"].values)
        maps = self._aligned(runs, reference, period)
        parts = [explained(self.trained, maps, explain, target)] if explain else []
        results = analyse_runs(self.trained, maps, maps.present, self._read(control), seed)
        return xr.merge([results, *parts], compat="override", join="exact")

    def predict(
        self, runs: xr.Dataset, reference: xr.Dataset | None = None, period: Years | None = None
    ) -> xr.Dataset:
        """`predicted_year`, `earliest_year`, `latest_year` and `out_of_range` on (simulation, time).

        Where `may_be_earlier` or `may_be_later` is true, the interval is open at that end.

        A run that covers the base period is measured from its own mean there. Any other is aligned
        through the training runs' forced change: from the period of its `anomaly` attribute, or else
        from its own first 20 years. With `reference`, runs are instead measured from that ensemble's
        mean over `period`. With `period` alone, they are anomalies from the climate of those years.
        """
        maps = self._aligned(runs, reference, period)
        return date_maps(self.trained, maps, maps.present)

    def detect(self, runs: xr.Dataset, control: xr.Dataset | None = None) -> xr.Dataset:
        """`detection_year`: when each run leaves unforced variability for good, or NaN. 5 % are false."""
        maps = self._aligned(runs)
        return detect(self.trained, maps, maps.present, self._read(control), self.trained.settings.seed)

    def explain(
        self,
        runs: xr.Dataset,
        years: int | Sequence[int],
        target: float | None = None,
        reference: xr.Dataset | None = None,
        period: Years | None = None,
    ) -> xr.Dataset:
        """Attributions and backward optimisation for those years of each run, along `case`.

        The optimisation aims at `target`, or else at each map's own year.
        """
        maps = self._aligned(runs, reference, period)
        return explain_years(self.trained, maps, np.atleast_1d(years).tolist(), target)

    def anomalies(
        self, runs: xr.Dataset, reference: xr.Dataset | None = None, period: Years | None = None
    ) -> xr.Dataset:
        """The maps as `predict` aligns them, less the training runs' base climate: a variable a field."""
        maps = self._aligned(runs, reference, period)
        values = maps.values - baseline_map(self.trained)
        return self.trained.layout.by_name(values, ("simulation", "time")).assign_coords(maps.coords)

    def forced_map(self, year: float) -> xr.Dataset:
        """The training runs' smooth mean change in `year`, on the footing of `anomalies`."""
        forced = self.trained.climate.forced(np.array([year]))[0]
        return self.trained.layout.by_name(forced - baseline_map(self.trained))

    def attribute(self, maps: xr.Dataset, baseline: xr.Dataset) -> xr.Dataset:
        """The years that each cell adds to the date, from one map to another (integrated gradients).

        Both are single maps on the footing of `anomalies`.
        """
        layout, level = self.trained.layout, baseline_map(self.trained)
        end, start = (torch.from_numpy(layout.flatten(each) + level) for each in (maps, baseline))
        years = attribute(self.trained.committee, end[None], "integrated_gradients", start)[0]
        return layout.by_name(years.numpy(), units="years")

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        with staged(folder, overwrite) as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Like `save`, into a folder that the caller has staged."""
        write_model(folder, "indicator", self.trained.to_saved())

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """A saved indicator. It dates maps on the CPU, wherever it was trained."""
        saved, indicator = read_model(folder, "indicator"), cls(device="cpu")
        try:
            indicator._trained = Trained.from_saved(saved)
        except (KeyError, TypeError, ValueError, IndexError) as cause:
            raise InputError(f"The model in {folder} is damaged ({cause}). Fit it again.") from cause
        indicator.settings = indicator.trained.settings
        return indicator

    @property
    def trained(self) -> Trained:
        if self._trained is None:
            raise InputError("This indicator has not been fitted. Call fit or load first.")
        return self._trained

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.trained.layout.fields

    @property
    def variables(self) -> tuple[str, ...]:
        return self.trained.settings.variables

    @property
    def years(self) -> Years:
        return int(self.trained.years[0]), int(self.trained.years[-1])

    @property
    def base(self) -> Years | None:
        """None for an indicator of absolute values."""
        return self.trained.settings.base

    @property
    def scenario(self) -> str:
        return self.trained.settings.scenario or "the training scenario"

    @property
    def synthetic(self) -> bool:
        return self.trained.synthetic

    @property
    def cells(self) -> Cells:
        return self.trained.layout.cells

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, as sent to Dask workers, leaves the training maps behind."""
        return vars(self) | {"_lesson": None}

    def _read(self, data: xr.Dataset | None) -> Maps | None:
        return None if data is None else read_named(self.trained.layout, data)

    def _aligned(
        self, runs: xr.Dataset, reference: xr.Dataset | None = None, period: Years | None = None
    ) -> Maps:
        return self.trained.aligner.align(
            read_named(self.trained.layout, runs), self._read(reference), period
        )
