"""Score an emulator on real runs, a year at a time, so that memory does not grow with their length."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.data.forcing import TableLike, as_forcing
from climsignal.data.reading import RunsLike, as_ensemble
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.sampling import naming
from climsignal.emulator.scoring.behaviour import Behaviour, periods
from climsignal.emulator.scoring.forecasts import Forecaster, input_importance
from climsignal.emulator.scoring.skill import MODES, Skill, Yardsticks, along
from climsignal.emulator.scoring.trials import Trial, plan_trials
from climsignal.emulator.years import step_name, year_spans
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_memory

# Unless said otherwise, values are in the `units` coordinate.
MEANINGS = {
    "mae": "Mean absolute error",
    "rmse": "Root-mean-square error",
    "mare": "Mean absolute relative error, where the real value is not zero (a ratio)",
    "max_ae": "Largest absolute error in any cell and month",
    "max_are": "Largest absolute relative error, where the real value is not zero (a ratio)",
    "nonzero_share": "Share of area and time in which the real value is not zero",
    "months": "Time steps scored, over all runs",
    "crps": "Fair continuous ranked probability score, running freely",
    "crps_over_floor": "CRPS over that of further real members, in the years that have both (a ratio)",
    "spread_skill": "Spread of the members over the error of their mean (a ratio; 1 is right)",
    "crps_map": "Fair continuous ranked probability score",
    "spread_map": "Spread of the members, widened for their finite number",
    "skill_map": "Root-mean-square error of the members' mean",
    "rank_histogram": "Share of area and time in which the real value has each rank among the members",
    "january_prediction": "Mean of the members in the last January",
    "january_uncertainty": "Standard deviation of the members in the last January",
    "january_error": "Mean of the members minus the first real run, in the last January",
    "sample_real": "Real values in cells and months drawn by area",
    "sample_one_step": "One-step predictions of the sampled values",
    "sample_free": "Free-running predictions of the sampled values",
    "one_step_rain_histogram": "Share of area and time in each bin of precipitation predicted one step ahead",
    "rain_histogram": "Share of area and time in each bin of precipitation",
    "dry_share": "Share of area and time with at most 0.1 mm/day",
    "rain_p99": "99th percentile of precipitation over area and time (mm/day)",
    "monthly_sd_map": "Standard deviation of monthly anomalies",
    "annual_sd_map": "Standard deviation of annual-mean anomalies",
    "seasonal_sd_map": "Standard deviation of monthly anomalies within each season",
    "lag1_map": "Correlation of anomalies from one time step to the next",
    "correlation_map": "Correlation between the anomalies of two variables",
    "monthly_sd": "Area mean of monthly_sd_map",
    "annual_sd": "Area mean of annual_sd_map",
    "seasonal_sd": "Area mean of seasonal_sd_map",
    "lag1": "Area mean of lag1_map",
    "correlation": "Area mean of correlation_map",
    "correlation_rmse": "RMS difference from the real correlation_map",
    "annual_mean": "Annual mean of each index: a variable's area mean, or Niño 3.4",
    "index_monthly_sd": "Standard deviation of an index's monthly anomalies",
    "index_annual_sd": "Standard deviation of an index's annual-mean anomalies",
    "autocorrelation": "Autocorrelation of an index's anomalies",
    "spectrum": "Power density of an index's anomalies (its units squared, times years)",
    "late_map": "Mean over the members and the late years",
    "change_map": "Mean of the late years minus that of the early years",
    "late_rmse": "RMS difference from the real late_map",
    "late_rmse_floor": "The late_rmse that internal variability alone would leave a perfect emulator",
    "change_rmse": "RMS difference from the real change_map",
    "change_rms": "RMS of change_map",
    "mae_without_input": "Mean absolute error in sampled years, with one input spoiled",
    "mae_with_input": "Mean absolute error in the same years and mode, with none spoiled",
    "extrapolated": "Whether the year lies outside what training covered",
    "climate_model": "The climate model whose runs are scored",
    "real_members": "Real runs scored",
    "years": "Years scored",
    "early_years": "The early years of change_map",
    "late_years": "The years of late_map",
    "variability_from": "An anomaly is the departure from the other `members`, or the change between `years`",
}


MOST_MEMBERS = 1000
_COPIES_OF_A_YEAR = 5


def evaluate(
    emulator: Emulator,
    runs: RunsLike,
    forcing: TableLike | None = None,
    members: int = 12,
    seed: int = 0,
    scenario_map: Mapping[str, str] | None = None,
    importance: bool = True,
) -> xr.Dataset:
    """Score `emulator` on `runs`, one step ahead and with `members` running freely.

    Years that it was trained on are left out. If there are no others, they are scored, and the attribute
    `held_out` is `no`.

    Parameters
    ----------
    emulator
        Of one climate model, or of many.
    runs
        Files, or an xarray object.
    forcing
        The table of what drove them.
    members
        How many to draw of each scenario, from 2 to 1000.
    seed
        Of those members.
    scenario_map
        The table's name for each of the runs' scenarios, where the two differ.
    importance
        Whether to score the emulator with each input withheld, too.

    Returns
    -------
    xarray.Dataset
        Each variable's `long_name` says what it is. All lie along `scenario`, which is `MODEL SCENARIO` if
        several climate models are scored. Scores have a `predictor`: the emulator, its parts alone, and the
        baselines. Statistics of an ensemble have a `source`: `real` or an emulator. What only an emulator has
        lies along `emulator`.
    """
    if not 2 <= members <= MOST_MEMBERS:
        raise InputError(f"An evaluation takes 2 to {MOST_MEMBERS} members, not {members}. Change --members.")
    runs, model, layout = as_ensemble(runs), emulator.settings.model, emulator.layout
    table, pairs = None if forcing is None else as_forcing(forcing), _paired(emulator, runs)
    most = members + max(own.sizes["simulation"] for _, own in pairs)
    year_bytes = 4 * layout.steps_per_year * layout.valid.size * most
    require_memory(_COPIES_OF_A_YEAR * year_bytes, "This evaluation", "Use fewer --members, or fewer runs.")
    with collect_notices():  # So that each is given once, and not for every climate model.
        emulator.facts.announce()
        Facts.of(runs).announce("The runs")
        planned = []
        for one, own in pairs:
            with naming(one.model.name, len(pairs)):
                planned.append((one, *plan_trials(one, own, table, scenario_map)))
        held_out = any(unseen for *_, unseen in planned)
        scored = {}
        networked = any(one.response.has_network for one in emulator.models)
        for one, trials, unseen in planned:
            if held_out and not unseen:
                notify(f"{one.model.name} is left out: the emulator was trained on every year of its runs.")
                continue
            emulators = {model: one} | ({"linear": one.linear_baseline()} if networked else {})
            for trial in trials:
                name = f"{one.model.name} {trial.scenario}" if len(pairs) > 1 else trial.scenario
                # A score with nothing to go on, such as the noise floor of a lone run, is 0/0: NaN.
                with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                    scored[name] = _score(emulators, replace(trial, scenario=name), members, seed, importance)
    if not held_out:
        notify(
            "The emulator was trained on every year of these runs, so the scores are not held-out and "
            "flatter it. Evaluate it on other members or scenarios."
        )
    result = along("scenario", scored).sel(mode=list(MODES))
    result["extrapolated"] = result["extrapolated"] == 1
    names = [name for name in layout.variables if name in result["variable"]]
    units = [str(layout.attributes[name].get("units", "1")) for name in names]
    result = result.sel(variable=names).assign_coords(
        {**layout.cells.grid.coords, "units": ("variable", units)}
    )
    for field in result.data_vars.values():
        field.attrs["long_name"] = MEANINGS[str(field.name)]
    synthetic = emulator.synthetic or runs.attrs.get("synthetic") == "yes"
    result.attrs = {"model": model, "members": members, "seed": seed, "held_out": "yes" if held_out else "no"}
    result.attrs["time_step"] = step_name(layout.steps_per_year)
    return result.assign_attrs({"synthetic": "yes"} if synthetic else {})


def _paired(emulator: Emulator, runs: xr.Dataset) -> list[tuple[Emulator, xr.Dataset]]:
    """Each climate model's emulator with its runs. A lone one is also scored on another model's."""
    labels = runs["model"].values.astype(str)
    names = list(dict.fromkeys(filter(None, labels.tolist())))
    if len(emulator.models) == 1 and len(names) <= 1:
        return [(emulator, runs)]
    known = [name for name in names if name.casefold() in map(str.casefold, emulator.climate_models)]
    if not known:
        raise InputError(
            f"The runs come from {', '.join(names) or 'an unnamed model'}, and the emulator has none of that "
            "name. Give the runs of one climate model, and name its emulator with --climate-model."
        )
    if others := [name for name in names if name not in known]:
        listed = ", ".join(others) if len(others) < 6 else f"{len(others)} climate models"
        notify(f"The runs of {listed} are left out: the emulator that is scored does not hold them.")
    return [(emulator.select(name), runs.isel(simulation=labels == name)) for name in known]


def _score(
    emulators: Mapping[str, Emulator], trial: Trial, members: int, seed: int, importance: bool
) -> xr.Dataset:
    model, emulator = next(iter(emulators.items()))
    real = Behaviour(trial, trial.labels)
    yardsticks = Yardsticks(trial)
    forecasters = {name: Forecaster(emulator, trial, members, seed) for name, emulator in emulators.items()}
    skills = {name: Skill(trial, yardsticks.magnitude, members, seed) for name in emulators}
    for year in track(trial.stream(with_companions=True), f"Scoring {trial.scenario}", len(trial.years)):
        real.add(year.year, year.labels, year.fields)
        yardsticks.add(year)
        for name, skill in skills.items():
            skill.add(year, forecasters[name](year))

    found = {name: skill.result(yardsticks.crps_floor) for name, skill in skills.items()}
    baselines = skills[model].ablations() | yardsticks.result()
    scores = along("predictor", {name: pair[0] for name, pair in found.items()} | baselines)
    details = along("emulator", {name: pair[1] for name, pair in found.items()})
    behaviours = {REAL: real.result()} | {name: skill.behaviour.result() for name, skill in skills.items()}
    result = xr.merge([scores, details, along("source", behaviours)], compat="override", join="exact")
    result = result.assign(map_scores(result))
    if importance:
        result = result.merge(input_importance(emulator, trial, seed))
    early, late = periods(trial)
    result = result.assign(
        extrapolated=result["year"].isin(skills[model].extrapolated),
        late_rmse_floor=("variable", real.response.late_noise(members)),
        climate_model=emulator.model.name,
        real_members=len(trial.labels),
        years=year_spans(np.array(trial.years)),
        early_years=year_spans(np.array(early)) if early else "",
        late_years=year_spans(np.array(late)),
        variability_from="members" if trial.by_members else "years",
    )
    _warn(result, trial, skills[model].extrapolated)
    return result.assign_coords(variable=list(trial.layout.variables))


def _warn(result: xr.Dataset, trial: Trial, extrapolated: list[int]) -> None:
    if extrapolated:
        notify(
            f"{trial.scenario} lies outside what training covered in {year_spans(np.array(extrapolated))}."
        )
    shared = len(trial.floor_years)
    if not shared:
        notify(f"No two members of {trial.scenario} cover the same year, so it has no noise floor.")
    elif shared < len(trial.years):
        notify(
            f"The noise floor of {trial.scenario} comes from the {shared} of its {len(trial.years)} years "
            "that two or more members cover."
        )
    if shared and len(trial.schedule.inputs) > 1:
        notify(
            f"The members of {trial.scenario} differ in their forcing. The emulated members differ in the "
            "same way, and those differences count as internal variability."
        )
    for name in result["emulator"].values:
        if not np.isfinite(result["crps"].sel(predictor=name)).all():
            notify(f"The {name} emulator does not stay finite when it runs {trial.scenario} freely.")


REAL = "real"


def map_scores(result: xr.Dataset) -> dict[str, xr.DataArray]:
    """Area means of the maps, and each emulator's area-weighted RMS gap from the real maps."""
    area = result["area"]

    def mean(field: xr.DataArray) -> xr.DataArray:
        return field.weighted(area).mean(area.dims)

    def gap(name: str) -> xr.DataArray:
        emulated = result[name].drop_sel(source=REAL).rename(source="emulator")
        return mean((emulated - result[name].sel(source=REAL, drop=True)) ** 2) ** 0.5

    def where_real(name: str) -> xr.DataArray:
        """Cells in which the real runs never vary would tilt a comparison of correlations."""
        return mean(result[name].where(result[name].sel(source=REAL, drop=True).notnull()))

    spreads = (name for name in ("monthly_sd", "annual_sd", "seasonal_sd") if f"{name}_map" in result)
    scores = {name: mean(result[f"{name}_map"]) for name in spreads}
    scores |= {"lag1": where_real("lag1_map"), "change_rms": mean(result["change_map"] ** 2) ** 0.5}
    scores |= {"late_rmse": gap("late_map"), "change_rmse": gap("change_map")}
    if "correlation_map" in result:
        scores |= {"correlation": where_real("correlation_map"), "correlation_rmse": gap("correlation_map")}
    return scores


def overall(result: xr.Dataset) -> xr.Dataset:
    """The errors and ensemble scores of `evaluate` over all its scenarios, each weighed by its months.

    Parameters
    ----------
    result
        What `evaluate` gave.
    """
    months = result["months"].fillna(0)
    free_months = months.sel(mode="free", drop=True)

    def mean(score: xr.DataArray, weights: xr.DataArray) -> xr.DataArray:
        """A scenario without weight is passed over, but one that diverged is not."""
        return (score * weights).where(weights > 0, 0).sum("scenario", skipna=False) / weights.sum("scenario")

    def largest(score: xr.DataArray, weights: xr.DataArray) -> xr.DataArray:
        return score.where(weights > 0, 0).max("scenario", skipna=False).where(weights.sum("scenario") > 0)

    nonzero = (months * result["nonzero_share"]).fillna(0)
    floor_months = free_months.sel(predictor="noise_floor", drop=True)
    floor_total = floor_months * result["crps"].sel(predictor="noise_floor", drop=True).fillna(0)
    maps = result[["spread_map", "skill_map"]].rename(emulator="predictor")
    squares = (
        (maps**2).weighted(result["area"]).mean(result["area"].dims).reindex(predictor=result["predictor"])
    )
    spread, skill = (mean(square, free_months) for square in squares.values())
    scores = {
        "mae": mean(result["mae"], months),
        "rmse": mean(result["rmse"] ** 2, months) ** 0.5,
        "mare": mean(result["mare"], nonzero),
        "max_ae": largest(result["max_ae"], months),
        "max_are": largest(result["max_are"], nonzero),
        "crps": mean(result["crps"], free_months),
        "crps_over_floor": mean(result["crps_over_floor"], floor_total),
        "spread_skill": (spread / skill) ** 0.5,
    }
    return xr.Dataset(scores, attrs=result.attrs)
