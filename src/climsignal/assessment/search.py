"""Search the mixes of injection latitudes for the least sulphur and for the least risk.

Every mix on a lattice is run through the controller with no internal variability. How far it moves the
fields from those of the searched pathway is added to a few of that pathway's members, which gives how far
it moves each goal's margin. The chances are then read from all the members.

Each single latitude is also run under draws of the emulator's error, and a mix errs as the blend of its
latitudes. The best of many mixes is partly lucky, so those that are recommended are run again as pathways,
on members that took no part in the search.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from operator import call
from typing import Any

import numpy as np
import xarray as xr
from pydantic import ValidationError
from scipy import special

from climsignal.assessment import members
from climsignal.assessment.control import metric_weights, settings_at
from climsignal.assessment.indices import TEMPERATURE, Index
from climsignal.assessment.monte_carlo import Outcome, batch_size, map_cores
from climsignal.assessment.pathways import OpenPathway, with_intervention
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.series import injection_period
from climsignal.assessment.risk import chance
from climsignal.assessment.sample import MemberSample
from climsignal.assessment.simulation import Simulation
from climsignal.assessment.sources import Request
from climsignal.assessment.study.intervention import ARISE_LATITUDES, Controller
from climsignal.assessment.study.region import Region
from climsignal.assessment.study.study import StrategySearch
from climsignal.runtime.errors import InputError

MOST_MIXES = 130
TARGET_TOLERANCE_K = 0.1
_FINEST_STEP, _CARRIERS = 20, 8
# Over all climate models: the draws of the error, and the most fresh members.
_ERROR_DRAWS, _FEWEST_ERROR_DRAWS, _FRESH_MEMBERS = 24, 6, 150
_LEAST_RATE = 0.1
_RESAMPLES, _MOST_RESAMPLED_MARGINS = 200, 10_000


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
    try:
        controller = Controller.model_validate(keys | {"hold": "global_mean", "latitudes": latitudes})
    except ValidationError as problem:
        raise InputError(str(problem.errors()[0]["ctx"]["error"])) from None
    pathway = opened.pathway.model_copy(update={"controller": controller})
    return with_intervention(replace(opened, pathway=pathway), plan.pathways)


@dataclass(frozen=True)
class _Doubt:
    """What makes the mean risk of a mix uncertain, beside the luck of the members."""

    margins: MemberSample
    """Of the searched pathway, with its errors."""
    counted: np.ndarray
    """(goal,): those that the risk is a mean over."""
    is_by_member: bool
    """Whether each member has its own draw of the error. If not, one draw moves them all."""

    def risks(self, values: np.ndarray, models: np.ndarray, departures: np.ndarray) -> np.ndarray:
        """(resample, mix) from (mix, member, goal) margins, and their (model, draw, mix, goal) errors."""
        random, errors = np.random.default_rng(0), self.margins.errors[..., self.counted]
        values, departures = values[..., self.counted], departures[..., self.counted]
        risks = np.zeros((_RESAMPLES, len(values)))
        for model, shares in enumerate(self.margins.shares[:, self.counted]):
            rows, draws = np.flatnonzero(models == model), departures.shape[1]
            for risk in risks:
                moved = values[:, random.choice(rows, len(rows))]
                picked = random.choice(draws, draws if self.is_by_member else 1)
                moved += departures[model, np.resize(picked, len(rows))].swapaxes(0, 1)
                moved += random.choice(errors[model]) if errors.shape[1] else 0
                risk += (moved > 0).mean(axis=1) @ shares / len(shares)
        return risks


def search_strategies(plan: StudyPlan, searched: OpenPathway, outcomes: list[Outcome]) -> xr.Dataset:
    study, position = plan.study, [opened.name for opened in plan.pathways].index(searched.name)
    opened, controller = plan.pathways[position], searched.pathway.controller
    assert controller is not None
    shares, period = mixes(len(controller.places)), injection_period(study, searched)
    numbers = range(len(searched.sources))
    jobs: list[Callable[[], Any]] = [
        *(partial(_try_mixes, plan, opened, searched, n, shares, period) for n in numbers),
        *(partial(_draw_errors, plan, searched, n, shares, period) for n in numbers),
    ]
    done = list(map_cores(plan, call, jobs))
    tried, drawn = xr.concat(done[: len(numbers)], "model"), done[len(numbers) :]
    rate, miss, outside, shifts, effect_shifts = (
        tried[name].values for name in ("rate", "miss", "outside", "margin", "effect")
    )
    margins, effects = (outcomes[position].sample(name) for name in ("margin", "effect"))
    doubt = _Doubt(margins, _counted_goals(plan), searched.simulations[0].scenario.members_hold_error)
    erring = [_errors(drawn[n][0], drawn[n][1], shares, shifts[n], rate[n]) for n in numbers]
    departures, rates = (np.array(part) for part in zip(*erring, strict=True))
    turns = np.arange(len(margins.values)) % departures.shape[1]
    chances = np.array(
        [
            chance(
                margins.with_values(
                    margins.values
                    + shift[margins.models]
                    + (extra[margins.models, turns] if doubt.is_by_member else 0)
                )
            )
            for shift, extra in zip(shifts.swapaxes(0, 1), np.moveaxis(departures, 2, 0), strict=True)
        ]
    )
    rate = rates.mean(axis=1) if doubt.is_by_member else rate
    weights = np.array(list(searched.model_weights.values()))
    risk, mean_rate = chances[:, doubt.counted].mean(axis=1), weights @ rate
    meets = (miss <= TARGET_TOLERANCE_K).all(axis=0)

    most = max(_FRESH_MEMBERS, _MOST_RESAMPLED_MARGINS // len(study.goal)) // len(weights) + 1
    rows = np.concatenate([np.flatnonzero(margins.models == number)[:most] for number in numbers])
    values = margins.values[rows] + shifts[margins.models[rows]].swapaxes(0, 1)
    risks = doubt.risks(values, margins.models[rows], departures)
    tail = (1 - study.confidence) / 2
    deviate = special.stdtrit(rates.shape[1] - 1, 1 - tail)
    safest, cheapest = (np.lexsort((b, a, ~meets))[0] for a, b in [(risk, mean_rate), (mean_rate, risk)])
    # The climate models' errors are independent.
    logs = np.log(rates.clip(min=_LEAST_RATE))
    variances = (logs - logs[..., [cheapest]]).var(axis=1, ddof=1)
    doubt_of_extra = np.sqrt((weights * rate[:, cheapest]) ** 2 @ variances)
    as_cheap = meets & (mean_rate - mean_rate[cheapest] <= deviate * doubt_of_extra)
    as_safe = meets & (np.quantile(risks - risks[:, [safest]], tail, axis=0) <= 0)
    # Of mixes whose risks read the same, the cheaper is better.
    rounded = risk.round(2)
    beaten = [
        (meets & (mean_rate < cost) & (rounded <= rounded[at])).any() for at, cost in enumerate(mean_rate)
    ]
    reach = np.exp(deviate * logs.std(axis=1, ddof=1))
    fields = {
        "strategy_share": (("strategy", "strategy_latitude"), shares),
        "strategy_rate": ("strategy", mean_rate, {"units": "Tg SO2 yr-1"}),
        "strategy_rate_low": ("strategy", (rate / reach).min(axis=0)),
        "strategy_rate_high": ("strategy", (rate * reach).max(axis=0)),
        "strategy_least_rate": ("strategy", rate.min(axis=0), {"long_name": "In any climate model"}),
        "strategy_most_rate": ("strategy", rate.max(axis=0), {"long_name": "In any climate model"}),
        "strategy_meets_target": ("strategy", meets),
        "strategy_extrapolated": ("strategy", weights @ outside),
        "strategy_effect": (
            ("strategy", "goal"),
            effects.mean() + np.einsum("mg,msg->sg", effects.shares, np.nan_to_num(effect_shifts)),
        ),
        **_risk_fields(plan, "strategy", chances, risks, doubt.counted),
        "strategy_is_efficient": ("strategy", meets & ~np.array(beaten)),
        "strategy_ties_least_rate": ("strategy", as_cheap),
        "strategy_ties_least_risk": ("strategy", as_safe),
        "strategy_counts_goal": ("goal", doubt.counted),
    }
    attributes = {
        "strategy_pathway": searched.name,
        "strategy_first_year": period[0],
        "strategy_last_year": period[1],
        "strategy_caveats": " ".join(searched.caveats),
    }
    results = xr.Dataset(fields, {"strategy_latitude": list(controller.places)}, attributes)
    if not meets.any():
        return results
    chosen = [int(np.lexsort((mean_rate, risk, ~as_cheap))[0]), int(safest)]
    return results.assign(_confirm(plan, opened, searched, doubt, shares, chosen, departures, period))


def _counted_goals(plan: StudyPlan) -> np.ndarray:
    """All but those on the global mean temperature, which every mix holds alike."""
    is_target = np.array(
        [
            goal.watched == Index("tas")
            and goal.region == Region()
            and goal.statistic == "mean"
            and not (goal.is_local or goal.each)
            for goal in plan.study.goal
        ]
    )
    return ~is_target | is_target.all()


def _risk_fields(
    plan: StudyPlan, dim: str, chances: np.ndarray, resampled: np.ndarray, counted: np.ndarray
) -> dict[str, tuple]:
    """From (mix, goal) chances, and (resample, mix) risks."""
    tail, risk = (1 - plan.study.confidence) / 2, chances[:, counted].mean(axis=1)
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=0)
    names = np.array([goal.name for goal in plan.study.goal])[counted]
    return {
        f"{dim}_chance": ((dim, "goal"), chances),
        f"{dim}_risk": (dim, risk, {"long_name": "Mean chance of failure over the counted goals"}),
        f"{dim}_risk_low": (dim, np.minimum(low, risk)),
        f"{dim}_risk_high": (dim, np.maximum(high, risk)),
        f"{dim}_worst_goal": (dim, names[chances[:, counted].argmax(axis=1)]),
        f"{dim}_worst_chance": (dim, chances[:, counted].max(axis=1)),
    }


def _confirm(
    plan: StudyPlan,
    opened: OpenPathway,
    searched: OpenPathway,
    doubt: _Doubt,
    shares: np.ndarray,
    chosen: list[int],
    departures: np.ndarray,
    period: tuple[int, int],
) -> dict[str, tuple]:
    """The searched pathway as it stands, and then the `chosen` mixes, on the same fresh members."""
    distinct, order = np.unique(chosen, return_inverse=True)
    jobs = []
    for number, source in enumerate(opened.simulations):
        variants = source.scenario.variants
        fresh = source.members[: math.ceil(_FRESH_MEMBERS / len(opened.sources))]
        fresh = fresh + (source.members.max() // variants + 1) * variants
        jobs.append(partial(_draw, plan, opened, number, fresh, period))
        jobs.append(partial(_draw, plan, searched, number, fresh, period, shares[distinct]))
    margins, rates, done = [], [], list(map_cores(plan, call, jobs))
    for ours, theirs in zip(done[::2], done[1::2], strict=True):
        margins.append(np.concatenate([ours[0], theirs[0][order]]))
        rates.append(np.concatenate([ours[1], theirs[1][order]]).mean(axis=1))
    values, models = np.concatenate(margins, axis=1), np.arange(len(margins)).repeat(margins[0].shape[1])
    sample = replace(doubt.margins, models=models, worlds=None)
    chances = np.array([chance(sample.with_values(of_mix)) for of_mix in values])
    errors = np.pad(departures[:, :, chosen], [(0, 0), (0, 0), (1, 0), (0, 0)])
    risks = doubt.risks(values, models, np.zeros_like(errors) if doubt.is_by_member else errors)
    tail = (1 - plan.study.confidence) / 2
    low, high = np.quantile(risks - risks[:, :1], [tail, 1 - tail], axis=0)
    return {
        "confirmed": ("confirmed", ["as it stands", "least sulphur", "least risk"]),
        "confirmed_strategy": ("confirmed", [-1, *chosen]),
        "confirmed_members": ((), len(models)),
        "confirmed_rate": ("confirmed", list(searched.model_weights.values()) @ np.array(rates)),
        **_risk_fields(plan, "confirmed", chances, risks, doubt.counted),
        "confirmed_risk_difference_low": ("confirmed", low, {"long_name": "From the pathway as it stands"}),
        "confirmed_risk_difference_high": ("confirmed", high),
    }


def _draw_errors(
    plan: StudyPlan, searched: OpenPathway, number: int, shares: np.ndarray, period: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """`_draw` for each single latitude, under draws of one climate model's error."""
    source = searched.simulations[number]
    numbers = np.resize(source.members, max(_ERROR_DRAWS // len(searched.sources), _FEWEST_ERROR_DRAWS))
    replicates = np.arange(len(numbers)) if source.has_errors else None
    return _draw(plan, searched, number, numbers, period, shares[shares.argmax(axis=0)], replicates)


def _errors(
    margins: np.ndarray, needed: np.ndarray, shares: np.ndarray, shifts: np.ndarray, rates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From `_draw_errors`: each draw's (draw, mix, goal) departures from `shifts`, and (draw, mix) rates."""
    corners = shares.argmax(axis=0)
    departures = np.nan_to_num(margins - shifts[corners, None])
    departures -= departures.mean(axis=0)  # What all mixes share is in the pathway's own members and errors.
    factors = np.log(needed.clip(min=_LEAST_RATE) / rates[corners, None].clip(min=_LEAST_RATE))
    return np.einsum("sc,cdg->dsg", shares, departures), rates * np.exp(shares @ factors).T


def _draw(
    plan: StudyPlan,
    opened: OpenPathway,
    number: int,
    numbers: np.ndarray,
    period: tuple[int, int],
    shares: np.ndarray | None = None,
    replicates: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(mix, member, goal) margins and (mix, member) rates, under (mix, latitude) `shares` or as it stands."""
    count = 1 if shares is None else len(shares)
    mix, member = np.divmod(np.arange(count * len(numbers)), len(numbers))
    margins, rates = [], []
    for rows in np.array_split(np.arange(len(mix)), math.ceil(len(mix) / batch_size(plan, False))):
        sources = [
            replace(s, shares=None if shares is None else shares[mix[rows]]) for s in opened.simulations
        ]
        draws = None if replicates is None else replicates[member[rows]]
        variant = members.Variant(replace(opened, sources=sources), number, draws)
        (fields,) = members.draw(plan, [variant], numbers[member[rows]], False)
        margins.append(members.measure(plan, fields, False)["margin"].values)
        rates.append(_rates(opened, fields.run, period))
    return np.concatenate(margins).reshape(count, len(numbers), -1), np.concatenate(rates).reshape(count, -1)


def _rates(opened: OpenPathway, run: xr.Dataset, period: tuple[int, int]) -> np.ndarray:
    """(member,): the controller's mean Tg a year. NaN if it sets optical depth."""
    places = len(opened.pathway.controller.places) if opened.pathway.controller else 0
    rates = run["injected"].sel(year=slice(*period)).values[:, :places].sum(axis=1).mean(axis=1)
    return rates if places else np.nan * rates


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
        fields = replace(steered, shares=part).forced(
            Request(np.zeros(len(part), int), diagnostics, study.years)
        )
        late = fields.sel(year=slice(*period))
        found["rate"].extend(_rates(searched, fields, period))
        found["outside"].extend(late["extrapolated"].values.mean(axis=1))
        held = late.sel(year=slice(ramped, None))
        means = held[str(TEMPERATURE)].values @ metric_weights(plan.cells)[:, 0]
        found["miss"].extend((means - held["target"].values).mean(axis=1))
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
