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
from climsignal.emulator.scoring.forecasts import Forecaster
from climsignal.emulator.scoring.glossary import MEANINGS
from climsignal.emulator.scoring.importance import input_importance
from climsignal.emulator.scoring.response import periods
from climsignal.emulator.scoring.summary import REAL, map_scores
from climsignal.emulator.scoring.tallies import MODES, Behaviour, Skill, Yardsticks, along
from climsignal.emulator.scoring.trials import Trial, plan_trials
from climsignal.emulator.years import step_name, year_spans
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_memory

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

    Everything lies along `scenario`, which is `MODEL SCENARIO` if several climate models are scored. Scores
    have a `predictor`: the emulator, `linear` beside its network, and the baselines. Statistics of an
    ensemble have a `source`: `real` or an emulator. What only an emulator has lies along `emulator`. Years
    that it was trained on are left out; if there are no others, they are scored and the attribute `held_out`
    is `no`.
    """
    if not 2 <= members <= MOST_MEMBERS:
        raise InputError(f"An evaluation takes 2 to {MOST_MEMBERS} members, not {members}. Change --members.")
    runs, model, layout = as_ensemble(runs), emulator.settings.model, emulator.layout
    table, pairs = None if forcing is None else as_forcing(forcing), _paired(emulator, runs)
    members = 1 if emulator.settings.deterministic else max(members, emulator.settings.fewest_members)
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
        networked = model == "default" and any("training" in one.summary for one in emulator.models)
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
    yardsticks = Yardsticks(trial, getattr(emulator.model.variability, "scaling_alone", None))
    forecasters = {name: Forecaster(emulator, trial, members, seed) for name, emulator in emulators.items()}
    skills = {name: Skill(trial, yardsticks.magnitude, members, seed) for name in emulators}
    for year in track(trial.stream(with_companions=True), f"Scoring {trial.scenario}", len(trial.years)):
        real.add(year.year, year.labels, year.fields)
        yardsticks.add(year)
        for name, skill in skills.items():
            skill.add(year, forecasters[name](year))

    found = {name: skill.result(yardsticks.crps_floor) for name, skill in skills.items()}
    scores = along("predictor", {name: pair[0] for name, pair in found.items()} | yardsticks.result())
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
        weather_from="members" if trial.by_members else "years",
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
            "same way, and those differences count as weather."
        )
    for name in result["emulator"].values:
        if not np.isfinite(result["crps"].sel(predictor=name)).all():
            notify(f"The {name} emulator does not stay finite when it runs {trial.scenario} freely.")
