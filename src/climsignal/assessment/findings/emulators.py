"""How far the emulated pathways can be trusted, and which of them to run in the full model."""

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.assessment.drawing import Tallies
from climsignal.assessment.pathways.timing import draw_settings
from climsignal.assessment.plan import Plan
from climsignal.assessment.tally import Tally


def find(plan: Plan, tallies: Tallies, risks: xr.Dataset) -> xr.Dataset:
    study = plan.study
    emulated = {position: course.emulator for position, course in enumerate(plan.courses) if course.emulator}
    outside = np.stack([tally.sums["extrapolated"] / tally.members for tally in tallies.members])
    in_periods = [outside[:, study.steps(goal.period)].mean(axis=1) for goal in study.goal]
    results = xr.Dataset(
        {
            "emulated": ("pathway", [position in emulated for position in range(len(plan.courses))]),
            "extrapolated": (
                ("pathway", "year"),
                outside,
                {"long_name": "Share of members outside training"},
            ),
            "goal_extrapolated": (("pathway", "goal"), np.column_stack(in_periods)),
        }
    )
    if not emulated:
        return results
    by_name = {study.pathway[position].emulator: emulator for position, emulator in emulated.items()}
    variables = {feature.variable for feature in plan.tracks}
    scores = pd.DataFrame(
        (name, variable, score, value)
        for name, emulator in by_name.items()
        for variable in sorted(variables)
        for score, value in emulator.skill.get(variable, {}).items()
    )
    results["skill"] = (
        scores.set_index([0, 1, 2])[3].rename_axis(["emulator", "variable", "score"]).to_xarray()
    )
    results["held_out"] = "emulator", [by_name[name].held_out for name in results["emulator"].values]

    widening = (
        risks["chance_high"] - risks["chance_low"] - risks["sampling_high"] + risks["sampling_low"]
    ).values
    worth = outside.mean(axis=1) + widening.max(axis=1).clip(min=0)
    ranked = sorted(emulated, key=lambda position: -worth[position])
    chosen = [_most_telling(tallies.members[position]) for position in ranked]
    proposals = {
        "proposal_settings": [_settings(plan, *pair) for pair in zip(ranked, chosen, strict=True)],
        "proposal_member": chosen,
        "proposal_extrapolated": outside[ranked].mean(axis=1),
        "proposal_widening": widening[ranked].max(axis=1).clip(min=0),
        "proposal_goal": [study.goal[widening[position].argmax()].name for position in ranked],
    }
    aerosol = [tallies.members[at].rows["aerosol"][member] for at, member in zip(ranked, chosen, strict=True)]
    results = results.assign({name: ("proposal", values) for name, values in proposals.items()})
    results["proposal_aerosol"] = ("proposal", "column", "year"), aerosol
    return results.assign_coords(proposal=[study.pathway[position].name for position in ranked])


def _most_telling(tally: Tally) -> int:
    """The member that spends longest outside training, and of those the one that fails most goals."""
    years_outside = tally.rows["extrapolated"].sum(axis=1)
    failures = (tally.rows["margin"][: len(years_outside)] > 0).sum(axis=1)
    return int(np.lexsort((-failures, -years_outside))[0])


def _settings(plan: Plan, position: int, member: int) -> str:
    pathway = plan.study.pathway[position]
    if pathway.intervention is None:
        return str(pathway.scenario)
    drawn = draw_settings(pathway.intervention, [member], plan.study.seed)
    sampled = "".join(f", {name} = {drawn[name][0]:.4g}" for name in pathway.intervention.sampled)
    return f"{pathway.scenario} with aerosol{sampled}"
