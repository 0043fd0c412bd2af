"""How far the emulated pathways can be trusted, and which of them to run in the full model."""

from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment.monte_carlo import Outcome
from climsignal.assessment.plan import StudyPlan
from climsignal.assessment.results.series import by_depth_column, by_latitude
from climsignal.assessment.study.intervention import TABLE, Channel
from climsignal.assessment.study.values import covers, format_span
from climsignal.data.assessed import ASSESSED_PROJECTIONS
from climsignal.data.forcing import scenario_key

_FAITHFUL = ("builtin:cmip6", "builtin:sai")


def extrapolation(plan: StudyPlan, outcomes: list[Outcome]) -> xr.Dataset:
    study, pathways = plan.study, plan.pathways
    outside = np.stack([outcome.values["extrapolated"].values.mean(axis=0) for outcome in outcomes])
    in_periods = [outside[:, study.steps(goal.period)].mean(axis=1) for goal in study.goal]
    return xr.Dataset(
        {
            "emulated": ("pathway", [opened.facts.emulated for opened in pathways]),
            "extrapolated": (
                ("pathway", "year"),
                outside,
                {"long_name": "Share of members outside training"},
            ),
            "goal_extrapolated": (("pathway", "goal"), np.column_stack(in_periods)),
        }
    )


def find(plan: StudyPlan, outcomes: list[Outcome], risks: xr.Dataset) -> xr.Dataset:
    study, pathways, results = plan.study, plan.pathways, extrapolation(plan, outcomes)
    outside = results["extrapolated"].values
    emulated = {position: opened.emulator for position, opened in enumerate(pathways) if opened.emulator}
    if not emulated:
        return results
    by_name = {study.pathway[position].emulator: emulator for position, emulator in emulated.items()}
    variables = sorted({diagnostic.variable for diagnostic in plan.diagnostics(True)})
    scores = pd.DataFrame(
        (name, variable, score, value)
        for name, emulator in by_name.items()
        for variable in variables
        for score, value in emulator.skill.get(variable, {}).items()
    )
    if len(scores):
        results["skill"] = (
            scores.set_index([0, 1, 2])[3].rename_axis(["emulator", "variable", "score"]).to_xarray()
        )
        results["held_out"] = "emulator", [by_name[name].held_out for name in results["emulator"].values]

    results.attrs["model_range"] = _beside_assessed(plan, outcomes)
    widening = (
        risks["chance_high"] - risks["chance_low"] - risks["sampling_high"] + risks["sampling_low"]
    ).values
    worth = outside.mean(axis=1) + widening.max(axis=1).clip(min=0)
    ranked = sorted(emulated, key=lambda position: -worth[position])
    rows, members = zip(*(_most_telling(outcomes[position]) for position in ranked), strict=True)
    proposals = {
        "proposal_settings": [_settings(plan, risks, *pair) for pair in zip(ranked, members, strict=True)],
        "proposal_member": list(members),
        "proposal_extrapolated": outside[ranked].mean(axis=1),
        "proposal_widening": widening[ranked].max(axis=1).clip(min=0),
        "proposal_goal": [study.goal[widening[position].argmax()].name for position in ranked],
    }
    results = results.assign({name: ("proposal", values) for name, values in proposals.items()})
    injected = np.array(
        [outcomes[at].sample("injected").values[row] for at, row in zip(ranked, rows, strict=True)]
    )
    injected *= np.array([channel.actor != TABLE for channel in plan.channels])[:, None]
    results["proposal_aerosol"] = ("proposal", "column", "year"), by_depth_column(plan) @ injected
    if "latitude" in risks.coords:
        results["proposal_injection"] = ("proposal", "latitude", "year"), by_latitude(plan) @ injected
    added = [channel for channel in plan.channels if channel.latitude and channel.actor != TABLE]
    if any(channel.column.endswith("km") or np.ptp(channel.by_month) for channel in added):
        results["proposal_monthly_injection"] = _by_month(plan, added, injected)
    return results.assign_coords(proposal=[study.pathway[position].name for position in ranked])


def _by_month(plan: StudyPlan, channels: list[Channel], injected: np.ndarray) -> xr.DataArray:
    """The rates of a forcing table's columns, from the (proposal, channel, year) amounts."""
    columns = list(dict.fromkeys(channel.column for channel in channels))
    rates = np.zeros((len(injected), len(columns), injected.shape[-1], 12), np.float32)
    for channel in channels:
        rates[:, columns.index(channel.column)] += (
            injected[:, plan.channels.index(channel), :, None] * channel.by_month
        )
    coords = {"injection_column": columns, "month": np.arange(1, 13)}
    return xr.DataArray(rates, coords, ("proposal", "injection_column", "year", "month"))


def _beside_assessed(plan: StudyPlan, outcomes: list[Outcome]) -> str:
    """A built-in that is faithful to its climate models warms as they do, which is not as assessed."""
    faithful = [
        outcome
        for outcome in outcomes
        if (emulator := outcome.opened.emulator)
        and emulator.name in _FAITHFUL
        and not outcome.opened.pathway.constrain
    ]
    if not faithful:
        return ""
    text = "These results show the range of the emulator's climate models, not the assessed range of warming."
    for outcome, (span, assessed) in product(faithful, ASSESSED_PROJECTIONS.items()):
        pathway, last = outcome.opened.pathway, min(span[1], plan.study.years[1])
        is_standard = not (pathway.intervention or pathway.forcing or pathway.warming is not None)
        levels = assessed.get(scenario_key(str(pathway.scenario)))
        if (
            is_standard
            and levels
            and covers(plan.study.years, (span[0], span[1] - 1))
            and outcome.opened.anchors
        ):
            warming = outcome.sample("warming")[plan.study.steps((span[0], last))]
            ours = warming.map(lambda values: values.mean(axis=-1)).with_errors().quantiles([0.05, 0.5, 0.95])
            here, there = ("{1:.1f} K ({0:.1f} to {2:.1f})".format(*three) for three in (ours, levels))
            text += (
                f" Under “{pathway.name}” they warm by {here} in {span[0]}–{last}, where IPCC AR6 "
                f"assesses {there} for {format_span(span)}, both at 90 %."
            )
            break
    return f"{text} builtin:world follows the assessed range."


def _most_telling(outcome: Outcome) -> tuple[int, int]:
    """The member that spends longest outside training, and of those the one that fails most goals.

    It is given by its row among the members kept in full, and by its number among all.
    """
    outside, margins = outcome.values["extrapolated"], outcome.values["margin"]
    every = pd.MultiIndex.from_arrays([margins["model"].values, margins["member"].values])
    members = every.get_indexer(
        pd.MultiIndex.from_arrays([outside["model"].values, outside["member"].values])
    )
    row = int(np.lexsort((-(margins.values[members] > 0).sum(axis=1), -outside.values.sum(axis=1)))[0])
    return row, int(members[row])


def _settings(plan: StudyPlan, risks: xr.Dataset, position: int, member: int) -> str:
    opened = plan.pathways[position]
    model = (
        f" in {list(opened.model_weights)[member // plan.study.members]}" if len(opened.sources) > 1 else ""
    )
    if opened.pathway.intervention is None:
        return f"{opened.pathway.scenario}{model}"
    drawn = risks["sampled"].isel(pathway=position, member=member).to_series()
    sampled = "".join(f", {name} = {drawn[name]:.4g}" for name in opened.pathway.intervention.sampled)
    return f"{opened.pathway.scenario} with aerosol{model}{sampled}"
