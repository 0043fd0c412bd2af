"""Search the mixes of injection latitudes for the least sulphur and for the least risk.

Every mix on a lattice is run through the controller with no internal variability. How far it moves the
fields from those of the searched pathway is added to a few of that pathway's members, which gives how far
it moves each goal's margin. The chances are then read from all the members, with the emulator's error.
"""

import math
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import xarray as xr

from climsignal.assessment import members
from climsignal.assessment.control import metric_weights, settings_at
from climsignal.assessment.indices import TEMPERATURE, Index
from climsignal.assessment.monte_carlo import Outcome, batch_size
from climsignal.assessment.pathways import OpenPathway, with_intervention
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.series import injection_period
from climsignal.assessment.risk import chance
from climsignal.assessment.simulation import Simulation
from climsignal.assessment.sources import Request
from climsignal.assessment.study.intervention import ARISE_LATITUDES, Controller
from climsignal.assessment.study.region import Region
from climsignal.assessment.study.study import StrategySearch

MOST_MIXES = 130
TARGET_TOLERANCE_K = 0.1
_FINEST_STEP, _CARRIERS = 20, 8


def mixes(latitudes: int) -> np.ndarray:
    """(mix, latitude): all shares in steps of 1/n that add up to one, for the finest n within the limit."""
    steps = max(n for n in range(1, _FINEST_STEP + 1) if math.comb(n + latitudes - 1, n) <= MOST_MIXES)
    picks = combinations_with_replacement(range(latitudes), steps)
    return np.array([np.bincount(pick, minlength=latitudes) for pick in picks]) / steps


def searched_pathway(plan: StudyPlan, search: StrategySearch) -> OpenPathway:
    """The search's pathway, with a controller that holds the global mean by the search's latitudes."""
    opened = next(opened for opened in plan.pathways if opened.name == search.pathway)
    keys = opened.pathway.controller.model_dump(exclude={"most_depth"}) if opened.pathway.controller else {}
    latitudes = list(
        search.latitudes or (keys["latitudes"] if len(keys["latitudes"] or ()) > 1 else ARISE_LATITUDES)
    )
    controller = Controller.model_validate(keys | {"hold": "global_mean", "latitudes": latitudes})
    return with_intervention(
        replace(opened, pathway=opened.pathway.model_copy(update={"controller": controller}))
    )


def search_strategies(plan: StudyPlan, searched: OpenPathway, outcomes: list[Outcome]) -> xr.Dataset:
    study, position = plan.study, [opened.name for opened in plan.pathways].index(searched.name)
    latitudes = list(searched.pathway.controller.latitudes or ()) if searched.pathway.controller else []
    shares, period = mixes(len(latitudes)), injection_period(study, searched.pathway)
    tried = xr.concat(
        [
            _try_mixes(plan, plan.pathways[position], searched, number, shares, period)
            for number in range(len(searched.sources))
        ],
        "model",
    )
    rate, miss, outside, margin_shifts, effect_shifts = (
        tried[name].values for name in ("rate", "miss", "outside", "margin", "effect")
    )
    margins = outcomes[position].sample("margin").with_errors()
    chances = np.array(
        [
            chance(margins.with_values(margins.values + shifts[margins.models]))
            for shifts in margin_shifts.swapaxes(0, 1)
        ]
    )
    effects = outcomes[position].sample("effect")
    is_target = np.array(
        [
            goal.watched == Index("tas")
            and goal.region == Region()
            and goal.statistic == "mean"
            and not (goal.is_local or goal.each)
            for goal in study.goal
        ]
    )
    counted = ~is_target | is_target.all()
    risk, weights = chances[:, counted].mean(axis=1), np.array(list(searched.model_weights.values()))
    mean_rate, meets = weights @ rate, (miss <= TARGET_TOLERANCE_K).all(axis=0)
    # Of mixes whose risks read the same, the cheaper is better.
    rounded = risk.round(2)
    beaten = [
        (meets & (mean_rate < cost) & (rounded <= rounded[at])).any() for at, cost in enumerate(mean_rate)
    ]
    fields = {
        "strategy_share": (("strategy", "strategy_latitude"), shares),
        "strategy_rate": ("strategy", mean_rate, {"units": "Tg SO2 yr-1"}),
        "strategy_least_rate": ("strategy", rate.min(axis=0), {"long_name": "In any climate model"}),
        "strategy_most_rate": ("strategy", rate.max(axis=0), {"long_name": "In any climate model"}),
        "strategy_meets_target": ("strategy", meets),
        "strategy_extrapolated": ("strategy", weights @ outside),
        "strategy_chance": (("strategy", "goal"), chances),
        "strategy_effect": (
            ("strategy", "goal"),
            effects.mean() + np.einsum("mg,msg->sg", effects.shares, np.nan_to_num(effect_shifts)),
        ),
        "strategy_risk": ("strategy", risk, {"long_name": "Mean chance of failure over the counted goals"}),
        "strategy_is_efficient": ("strategy", meets & ~np.array(beaten)),
        "strategy_counts_goal": ("goal", counted),
    }
    attributes = {
        "strategy_pathway": searched.name,
        "strategy_first_year": period[0],
        "strategy_last_year": period[1],
    }
    return xr.Dataset(fields, {"strategy_latitude": latitudes}, attributes)


def _try_mixes(
    plan: StudyPlan,
    opened: OpenPathway,
    searched: OpenPathway,
    number: int,
    shares: np.ndarray,
    period: tuple[int, int],
) -> xr.Dataset:
    """In one climate model, on `mix`: its rate, its miss of the target, and how it moves each goal."""
    study, source, steered = plan.study, opened.sources[number], searched.sources[number]
    assert isinstance(source, Simulation) and isinstance(steered, Simulation) and steered.intervention
    diagnostics = list(dict.fromkeys([*plan.diagnostics(False), TEMPERATURE]))
    carriers = members.draw(plan, [members.Variant(opened, number)], source.members[:_CARRIERS], False)[0]
    plain, count = members.measure(plan, carriers, False), carriers.run.sizes["member"]
    # Both sides are taken about one path, so that their difference is the mix's alone.
    usual = source.forced(Request(np.zeros(1, int), diagnostics, study.years), about=steered.usual)
    settings = settings_at(steered.intervention, [0.5])
    ramped = int(np.clip(settings["start"][0] + settings["ramp_years"][0], *period))
    found: dict[str, list] = {name: [] for name in ("rate", "miss", "outside", "margin", "effect")}
    for part in np.array_split(shares, math.ceil(len(shares) / batch_size(plan, True))):
        fields = steered.forced(Request(np.zeros(len(part), int), diagnostics, study.years), part)
        late = fields.sel(year=slice(*period))
        found["rate"].extend(late["injected"].values.sum(axis=1).mean(axis=1))
        found["outside"].extend(late["extrapolated"].values.mean(axis=1))
        held = late[str(TEMPERATURE)].sel(year=slice(ramped, None)).values @ metric_weights(plan.cells)[:, 0]
        found["miss"].extend(held.mean(axis=1) - fields["target"].values)
        change = {
            name: (fields.variables[name] - usual.variables[name][0]).isel(cell=plan.goal_cells)
            for name in map(str, plan.diagnostics(False))
        }
        for some in np.array_split(
            np.arange(len(part)), min(len(part), math.ceil(len(part) * count / batch_size(plan, False)))
        ):
            moved = members.measure(plan, _shifted(carriers, change, some), False)
            for name in ("margin", "effect"):
                found[name].extend(
                    (moved[name].values.reshape(len(some), count, -1) - plain[name].values).mean(axis=1)
                )
    return xr.Dataset(
        {name: (("mix", "goal")[: np.ndim(values)], np.array(values)) for name, values in found.items()}
    )


def _shifted(carriers: members.Fields, change: dict[str, xr.Variable], mixes: np.ndarray) -> members.Fields:
    """Each of the members under each of these `mixes` of the `change`."""
    count = carriers.run.sizes["member"]
    rows = np.tile(np.arange(count), len(mixes))
    run = carriers.run.isel(member=rows)
    for name, values in change.items():
        run.variables[name].values[...] += values.values[mixes.repeat(count)]
    return members.Fields(run, run if carriers.base is carriers.run else carriers.base.isel(member=rows))
