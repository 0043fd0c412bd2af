"""Date a map by the forced change that it shows, and explain the date."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.data.reading import RunsLike
from climsignal.indicator.analysis import analyse_fit, analyse_runs, explained
from climsignal.indicator.dating import date_maps
from climsignal.indicator.detection import check_control, check_since, detect
from climsignal.indicator.explaining.cases import explain_years
from climsignal.indicator.explaining.relevance import attribute
from climsignal.indicator.inputs.layout import FeatureLayout, InputField, YearlyMaps
from climsignal.indicator.inputs.runs import RegionsLike, as_outlines, as_records, as_runs
from climsignal.indicator.inputs.selection import check_explained, read_named, select
from climsignal.indicator.settings import IndicatorSettings, Recipe, Years, checked_span, make_settings
from climsignal.indicator.trained import FitData, TrainedIndicator, fit_indicator
from climsignal.learning.device import choose_device, explain_out_of_memory
from climsignal.learning.saved import read_model, refusing_damage, write_model
from climsignal.runtime.errors import InputError
from climsignal.runtime.writing import staged
from climsignal.sphere.cells import Cells


class Indicator:
    """Neural networks that tell the year of a map within one scenario (Barnes et al. 2020).

    Wherever runs are taken, they may be paths or xarray objects, monthly or annual. A run given twice
    counts once, and each member of `builtin:world` counts as a climate model.

    Parameters
    ----------
    variables, seasons
        The input is every variable in every season, such as `"JJA"`. By default, the annual mean of the
        only variable.
    years
        The first and last year to train on, 20 or more. By default, the span with the most runs × years².
    scenario
        The one to train on, if the runs follow several. Every date is a year of it.
    base
        Each run is measured from its own mean in these years. By default 1961–1990, or the first 30 years.
    remove_global_mean
        Date maps by their patterns alone.
    recipe, epochs
        `barnes2020` trains as the paper does, on absolute values unless `base` is given, for `epochs`.
    networks
        How many to train, over all folds.
    folds, split
        Into how many folds the runs are divided, and whether by `family` or by `model`. One model is split
        by member. One run is not scored, and two groups give no held-out intervals.
    seed
        Of the training, and of the null for detection.
    device
        `auto`, `cpu` or `cuda`. Dating always runs on the CPU.

    Examples
    --------
    >>> indicator = Indicator("tas", years=(1920, 2099)).fit(runs, observed)
    >>> indicator.predict(observed)["predicted_year"]
    """

    def __init__(
        self,
        variables: str | Sequence[str] = (),
        *,
        years: Years | None = None,
        scenario: str | None = None,
        seasons: str | Sequence[str] = (),
        base: Years | None = None,
        remove_global_mean: bool = False,
        recipe: Recipe = "default",
        networks: int = 21,
        folds: int | None = None,
        split: Literal["family", "model"] = "family",
        epochs: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.settings = make_settings(
            variables=variables,
            seasons=seasons,
            years=years,
            scenario=scenario,
            base=base,
            remove_global_mean=remove_global_mean,
            recipe=recipe,
            epochs=epochs,
            networks=networks,
            folds=folds,
            split=split,
            seed=seed,
        )
        self.device = choose_device(device)
        self._trained: TrainedIndicator | None = None
        self._fit_data: FitData | None = None

    @explain_out_of_memory()
    def fit(
        self,
        runs: RunsLike,
        observations: RunsLike = (),
        explain: int | Sequence[int] = (),
        *,
        control: RunsLike | None = None,
        since: Years | None = None,
        regions: RegionsLike | None = None,
    ) -> Self:
        """Learn from climate model runs.

        Parameters
        ----------
        runs
            Of one scenario, or of several if `scenario` chooses. Those that lack over 3 % of the years are
            left out. The maps are held in memory five times over.
        observations
            Records, or a list of them. Cells that they lack in over 15 % of years are left out.
        explain, control, since
            Kept for `analyse`, and checked now, before any training.
        regions
            If the runs are means over regions, their outlines or a GeoJSON file of them. They are saved with
            the indicator, which then takes maps on any grid. Countries need none.
        """
        runs = as_runs(runs, self.settings.variables)
        variables = self.settings.variables or [str(n) for n, field in runs.items() if "time" in field.dims]
        (facts := Facts.of(runs)).announce("The training runs")
        selection = select(runs, self.settings, as_records(observations, variables), as_outlines(regions))
        unforced = _read_control(control, selection.layout, selection.settings)
        check_since(checked_span(since, "--since"), (selection.maps.years[0], selection.maps.years[-1]))
        self._trained, data = fit_indicator(selection, self.device, facts, _years(explain))
        self._fit_data = replace(data, control=unforced, explain=_years(explain), since=since)
        return self

    def analyse(
        self,
        control: RunsLike | None = None,
        regions: RegionsLike | None = None,
        explain: int | Sequence[int] = (),
        *,
        since: Years | None = None,
    ) -> xr.Dataset:
        """Every analysis of the runs and observations just fitted, as in the `results.nc` of a fit.

        Parameters
        ----------
        control, since
            As for `detect`.
        regions
            Outlines, or a GeoJSON file of them, in each of which relevance is followed through time.
            By default, eastern China and the north Arabian Sea.
        explain
            Years of the observations, or else of the first run. By default 1985, 1997 and 2015.

        Returns
        -------
        xarray.Dataset
            Beside what `predict` and `detect` give: the composites `lrp`, `lrp_epsilon` and
            `integrated_gradients`, each with `_agreement`, and their `faithfulness`; `relevance_percentile`
            and `accurate_count` in the regions; `regression_year` and `regression_coefficient`; `signal`,
            `signal_over_noise` and `signal_over_range`; and for the years explained `case_probability`,
            `case_anomaly`, `case_lrp`, `case_change`, `case_change_in_deviations` and `case_converged`.
        """
        if self._fit_data is None:
            raise InputError("analyse needs the training runs, which are not saved. Call fit first.")
        given = {"control": self._control(control), "explain": _years(explain), "since": since}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value}
        return analyse_fit(
            self.trained, replace(self._fit_data, **changes), self.device, as_outlines(regions)
        )

    def apply(
        self,
        runs: RunsLike,
        control: RunsLike | None = None,
        explain: int | Sequence[int] = (),
        target: float | None = None,
        reference: RunsLike | None = None,
        period: Years | None = None,
        seed: int | None = None,
        *,
        since: Years | None = None,
    ) -> xr.Dataset:
        """`predict`, `detect` and `explain` at once, with each run's scores.

        Parameters
        ----------
        runs, reference, period
            As for `predict`.
        control, since
            As for `detect`.
        explain, target
            The `years` and `target` of `explain`.
        seed
            Redraws the null for detection.
        """
        runs, years = as_runs(runs, self.variables), _years(explain)
        check_explained(years, runs["year"].values)
        unforced, maps = self._control(control), self._aligned(runs, reference, period)
        parts = [explained(self.trained, maps, years, target)] if years else []
        results = analyse_runs(self.trained, maps, maps.present, unforced, seed, since)
        return self._with_facts(xr.merge([results, *parts], compat="override", join="exact"), runs)

    def predict(
        self, runs: RunsLike, reference: RunsLike | None = None, period: Years | None = None
    ) -> xr.Dataset:
        """`predicted_year`, its 90 % interval `earliest_year` to `latest_year`, and `out_of_range`.

        Where `may_be_earlier` or `may_be_later` is true, the interval is open beyond the years trained on.
        Gaps of up to half the area are filled from the forced map that fits best. A training model's run is
        dated by the networks that held it out.

        Parameters
        ----------
        runs
            One that covers the base period is measured from its own mean there. Any other is aligned through
            the training runs' forced change: from the period of its `anomaly` attribute, or else from its own
            first 20 years (10 at least). That sets `offset_assumed`, and its error is in the intervals.
        reference
            An ensemble from whose mean over `period` the runs are measured. This or `period` is needed by
            runs that lack the base period and are unforced or natural-only, or follow another scenario from
            after 2015 to after 2030.
        period
            The first and last year of that mean. Given alone, the runs are anomalies from those years.
        """
        maps = self._aligned(runs := as_runs(runs, self.variables), reference, period)
        return self._with_facts(date_maps(self.trained, maps, maps.present), runs)

    def detect(
        self, runs: RunsLike, control: RunsLike | None = None, *, since: Years | None = None
    ) -> xr.Dataset:
        """`detection_year`: from when each run's dates stay later than internal variability allows, or NaN.

        The test is one-sided, at 5 %. The year follows the reference period, `detection_reference`,
        which is empty if no test was made.

        Parameters
        ----------
        runs
            Runs or observations.
        control
            An unforced run, whose internal variability is the null. It needs 150 years, and the record's
            length. By default, the training runs' variability.
        since
            The reference period, of 10 years or more with 5 to follow. By default the base period, or else
            the first 20 years that the runs share.
        """
        runs = as_runs(runs, self.variables)
        maps = self.trained.aligner.align(read_named(self.trained.layout, runs), changes_only=True)
        found = detect(
            self.trained, maps, maps.present, self._control(control), self.trained.settings.seed, since
        )
        return self._with_facts(found, runs)

    def explain(
        self,
        runs: RunsLike,
        years: int | Sequence[int],
        target: float | None = None,
        reference: RunsLike | None = None,
        period: Years | None = None,
    ) -> xr.Dataset:
        """Relevance maps and backward optimisation for some maps of each run, along `case`.

        Parameters
        ----------
        runs, reference, period
            As for `predict`.
        years
            Those of the maps.
        target
            The date that the optimisation aims at. By default, each map's own year.
        """
        maps = self._aligned(runs := as_runs(runs, self.variables), reference, period)
        return self._with_facts(explain_years(self.trained, maps, _years(years), target), runs)

    def anomalies(
        self, runs: RunsLike, reference: RunsLike | None = None, period: Years | None = None
    ) -> xr.Dataset:
        """The maps as `predict` aligns them, less the training runs' base climate: a variable a field.

        Parameters
        ----------
        runs, reference, period
            As for `predict`.
        """
        maps = self._aligned(as_runs(runs, self.variables), reference, period)
        values = maps.values - self.trained.baseline_map
        return self.trained.layout.by_name(values, ("simulation", "time")).assign_coords(maps.coords)

    def forced_map(self, year: float) -> xr.Dataset:
        """The training runs' smooth mean, measured as `anomalies` are.

        Parameters
        ----------
        year
            Within the years trained on.
        """
        forced = self.trained.climate.forced(np.array([year]))[0]
        return self.trained.layout.by_name(forced - self.trained.baseline_map)

    def attribute(self, maps: xr.Dataset, baseline: xr.Dataset) -> xr.Dataset:
        """The years that each cell adds to a date, by integrated gradients.

        Parameters
        ----------
        maps
            One map of `anomalies`.
        baseline
            Another, or a `forced_map`, from whose date the years are added.
        """
        layout, level = self.trained.layout, self.trained.baseline_map
        end, start = (torch.from_numpy(layout.flatten(each) + level) for each in (maps, baseline))
        years = attribute(self.trained.ensemble, end[None], "integrated_gradients", start)[0]
        return layout.by_name(years.numpy(), units="years")

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model, without the training runs.

        Parameters
        ----------
        folder
            Where to.
        overwrite
            Whether to replace an indicator that is there.
        """
        with staged(folder, overwrite, kind="indicator") as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the model's files beside others.

        Parameters
        ----------
        folder
            One that the caller has staged.
        """
        write_model(folder, "indicator", self.trained.to_saved())

    @classmethod
    def load(cls, folder: str | Path, regions: RegionsLike | None = None) -> Self:
        """A saved indicator. It dates maps on the CPU, wherever it was trained.

        Parameters
        ----------
        folder
            That of a fit, or of `save`.
        regions
            As for `fit`, if they were not given there.
        """
        saved, indicator = read_model(folder, "indicator"), cls(device="cpu")
        with refusing_damage(folder):
            trained = TrainedIndicator.from_saved(saved)
        indicator._trained = replace(trained, layout=trained.layout.with_outlines(as_outlines(regions)))
        indicator.settings = indicator.trained.settings
        return indicator

    @property
    def trained(self) -> TrainedIndicator:
        if self._trained is None:
            raise InputError("This indicator has not been fitted. Call fit or load first.")
        return self._trained

    @property
    def fields(self) -> tuple[InputField, ...]:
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
        return self.trained.facts.synthetic

    @property
    def cells(self) -> Cells:
        return self.trained.layout.cells

    def __repr__(self) -> str:
        about = self._trained.summary if self._trained else f"{self.settings.recipe}, not fitted"
        return f"<Indicator: {about}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, as sent to Dask workers, leaves the training maps behind."""
        return vars(self) | {"_fit_data": None}

    def _control(self, control: RunsLike | None) -> YearlyMaps | None:
        return _read_control(control, self.trained.layout, self.trained.settings)

    def _aligned(self, runs: xr.Dataset, reference: RunsLike | None, period: Years | None) -> YearlyMaps:
        layout = self.trained.layout
        other = None if reference is None else read_named(layout, as_runs(reference, self.variables))
        return self.trained.aligner.align(read_named(layout, runs), other, checked_span(period, "--period"))

    def _with_facts(self, results: xr.Dataset, runs: xr.Dataset) -> xr.Dataset:
        self.trained.facts.announce("The indicator's training runs")
        Facts.of(runs).announce("The runs")
        return results.assign_attrs(Facts.joined([self.trained.facts, Facts.of(runs)]).attributes())


def _read_control(
    control: RunsLike | None, layout: FeatureLayout, settings: IndicatorSettings
) -> YearlyMaps | None:
    if control is None:
        return None
    maps = read_named(layout, as_runs(control, settings.variables))
    check_control(maps, layout, settings)
    return maps


def _years(years: int | Sequence[int]) -> list[int]:
    return np.atleast_1d(years).astype(int).tolist()
