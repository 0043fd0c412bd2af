"""A study's results in plain sentences: first how much changes, then what that does to the risks."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from climsignal.report.assessment.wording import (
    RATE_UNITS,
    amount_text,
    chance_text,
    effect_text,
    limits_of,
    listed,
    median,
    mix_text,
    pathways,
    percent,
    quoted,
    sentences,
)

_MOST_GOALS_NAMED, _MOST_GOALS_TOLD, _MOST_PATHWAYS_NAMED = 4, 6, 5
_TARGET_MISSED_K = 0.1


def finding(results: xr.Dataset) -> str:
    """Every pathway is told, and every goal over many regions."""
    reference, *rest = told = pathways(results)
    shown = (np.arange(results.sizes["goal"]) < _MOST_GOALS_TOLD) | (results["goal_regions"].values > 0)
    paragraphs = [[_warming(told)], *([_effect(told, goal)] for goal in results["goal"].values[shown])]
    paragraphs.append(
        [
            _failures(reference),
            injection(reference),
            reference["pathway_caveats"].item(),
            _missed_target(reference),
        ]
    )
    for pathway in rest:
        is_new = not any(injection(pathway) in paragraph for paragraph in paragraphs)
        sulphur = injection(pathway) if is_new else ""
        paragraphs.append(
            [
                _regions(pathway),
                _risks(pathway, reference),
                sulphur,
                pathway["pathway_caveats"].item(),
                _missed_target(pathway),
                termination(pathway),
                look_alike(pathway),
            ]
        )
    paragraphs += [[strategies(results)], [results.attrs.get("model_range", "")]]
    paragraphs.append(
        [intervals(results), "" if shown.all() else "The tables hold every goal.", _extrapolation(results)]
    )
    return "\n\n".join(filter(None, (sentences(*paragraph) for paragraph in paragraphs)))


def intervals(results: xr.Dataset) -> str:
    if results["effect_low"].isnull().all():
        return ""
    covered = {
        "internal variability": True,
        "the emulator's error": results["emulated"].any(),
        "the differences among the climate models": "model" in results.dims,
        "the differences among members that each have their own forced response": "member_number" in results,
        "the error of the observed warming since 1850–1900": "observed"
        in results.attrs.get("preindustrial", "")
        and any("against 1850–1900" in label for label in results["effect_label"].values),
    }
    named = listed([text for text, applies in covered.items() if applies])
    return f"Brackets hold {percent(results.attrs['confidence'])} intervals, which cover {named}."


def _under(texts: list[str], told: list[xr.Dataset]) -> str:
    """Pathways whose results read alike are told together."""
    alike: dict[str, list[str]] = {}
    for text, pathway in zip(texts, told, strict=True):
        alike.setdefault(text, []).append(quoted(pathway["pathway"]))
    return "; ".join(f"{text} under {listed(names)}" for text, names in alike.items())


def _warming(told: list[xr.Dataset]) -> str:
    about = told[0].attrs
    subject = f"Annual temperature over the globe, {about['compared']} against "
    if "warming" not in told[0] or any(
        label.startswith(subject) for label in told[0]["effect_label"].values[:_MOST_GOALS_TOLD]
    ):
        return ""
    changes = [amount_text(*limits_of(pathway, "warming"), "K") for pathway in told]
    return f"Global temperature, {about['compared']} against {about['base']}: {_under(changes, told)}."


def _effect(told: list[xr.Dataset], goal: str) -> str:
    pathway = [
        result[["effect", "effect_low", "effect_high", "effect_units", "effect_kind", "effect_label"]].sel(
            goal=goal
        )
        for result in told
    ]
    return f"{pathway[0]['effect_label'].item()}: {_under([effect_text(one) for one in pathway], told)}."


def _runs(pathway: xr.Dataset) -> str:
    return "one run" if pathway["members"] == 1 else f"{pathway['members'].item():,} runs"


def _goals(pathway: xr.Dataset, chosen: xr.DataArray) -> str:
    names = pathway["goal"].values[chosen.values]
    if len(names) > _MOST_GOALS_NAMED:
        return f"{len(names)} of the {pathway.sizes['goal']} goals"
    return listed([quoted(name) for name in names])


def _chance(pathway: xr.Dataset, goal: str) -> str:
    return chance_text(*limits_of(pathway[["chance", "chance_low", "chance_high"]].sel(goal=goal), "chance"))


def _grouped(pathway: xr.Dataset, chosen: xr.DataArray, text: Callable[[str], str]) -> str:
    """Goals whose `text` reads alike are told together."""
    alike: dict[str, list[str]] = {}
    for name in pathway["goal"].values[chosen.values]:
        alike.setdefault(text(name), []).append(quoted(name))
    return ", and ".join(f"{words} for {listed(names)}" for words, names in alike.items())


def _failures(pathway: xr.Dataset) -> str:
    likely, under = pathway["chance"] > 0.5, f"Under {quoted(pathway['pathway'])},"
    if not pathway["failures"].any():
        limit = percent(pathway["chance_high"].max().item())
        return f"{under} no goal fails in {_runs(pathway)}, which leaves a chance of up to {limit}."
    if not likely.any():
        worst = pathway["goal"].values[pathway["chance"].values.argmax()]
        return (
            f"{under} the goal most likely to fail is {quoted(worst)}, with a chance of "
            f"{_chance(pathway, worst)}."
        )
    if likely.sum() > _MOST_GOALS_NAMED:
        return (
            f"{under} {'the one run fails' if pathway['members'] == 1 else 'most runs fail'} "
            f"{_goals(pathway, likely)}."
        )
    return f"{under} the chance of failure is {_grouped(pathway, likely, partial(_chance, pathway))}."


def _regions(pathway: xr.Dataset) -> str:
    """Where some region fails in every pathway, only their number tells the pathways apart."""
    differences = pathway[
        [f"effect_difference{end}" for end in ("", "_low", "_high")] + ["effect_units", "effect_kind"]
    ]
    counted = pathway["goal_regions"] > 0
    if not counted.any():
        return ""
    changes = _grouped(
        pathway, counted, lambda goal: effect_text(differences.sel(goal=goal), "effect_difference")
    )
    return (
        f"Under {quoted(pathway['pathway'])}, the number that fail differs from the reference's by {changes}."
    )


def _risks(pathway: xr.Dataset, reference: xr.Dataset) -> str:
    lower, higher = pathway["risk_difference_high"] < 0, pathway["risk_difference_low"] > 0
    told, subject = [], f"Under {quoted(pathway['pathway'])}, the risk of failure"
    if lower.any():
        told.append(f"{subject} falls {_changes(pathway, reference, lower)}.")
    if higher.any():
        told.append(f"{'But it' if told else subject} rises {_changes(pathway, reference, higher)}.")
    if not told:
        return _unclear_risks(pathway, reference)
    if (still := (pathway["chance"] > 0.5) & (reference["chance"] > 0.5) & ~lower & ~higher).any():
        told.append(f"Most runs still fail {_goals(pathway, still)}.")
    return sentences(*told)


def _changes(pathway: xr.Dataset, reference: xr.Dataset, chosen: xr.DataArray) -> str:
    if chosen.sum() > _MOST_GOALS_NAMED:
        return f"for {_goals(pathway, chosen)}"
    return _grouped(
        pathway, chosen, lambda goal: f"from {_chance(reference, goal)} to {_chance(pathway, goal)}"
    )


def _unclear_risks(pathway: xr.Dataset, reference: xr.Dataset) -> str:
    sides = {
        "rarer": pathway["chance"] < reference["chance"],
        "commoner": pathway["chance"] > reference["chance"],
    }
    clauses = [f"{side} for {_goals(pathway, chosen)}" for side, chosen in sides.items() if chosen.any()]
    if not clauses and pathway["goal_regions"].any():
        return ""
    if not clauses:
        return (
            f"Under {quoted(pathway['pathway'])}, each goal fails as often as under "
            f"{quoted(reference['pathway'])}."
        )
    cause = (
        "that lies"
        if pathway["emulated"]
        else f"with {_runs(pathway)} against {reference['members'].item():,} that lies"
    )
    return f"{_failures(pathway)} Failures are {', and '.join(clauses)}, but {cause} within the uncertainty."


def _extrapolation(results: xr.Dataset) -> str:
    shares = results["goal_extrapolated"].max("goal")
    if not shares.any():
        return ""
    names = [quoted(name) for name in results["pathway"].values[shares > 0]]
    return (
        f"For {listed(names) if len(names) <= _MOST_PATHWAYS_NAMED else f'{len(names)} pathways'}, "
        f"up to {percent(shares.max().item())} of a goal's years lie beyond what the emulator was trained on."
    )


def injection(pathway: xr.Dataset) -> str:
    if "injection_rate" not in pathway or not pathway["injection_rate"] > 0:
        return ""
    first, last = pathway["injection_period"].values
    text = (
        f"It injects {amount_text(*limits_of(pathway, 'injection_rate'), RATE_UNITS, signed=False)} in "
        f"{first}–{last}"
    )
    rates = pathway["model_injection_rate"].to_series().dropna() if "model" in pathway.dims else []
    if 1 < len(rates) <= _MOST_GOALS_NAMED and np.ptp(rates) > 0.01:
        text += f": {listed([f'{rate:.0f} in {name}' for name, rate in dict(rates).items()])}"
    return f"{text}."


def _missed_target(pathway: xr.Dataset) -> str:
    if "control_miss" not in pathway:
        return ""
    miss = pathway["control_miss"].sel(metric="global_mean").dropna("year").values
    if not miss.size or abs(miss.mean()) <= _TARGET_MISSED_K:
        return ""
    side = "warm" if miss.mean() > 0 else "cool"
    return f"The controller misses its target: the world is {abs(miss.mean()):.1f} K too {side} on average."


def termination(pathway: xr.Dataset) -> str:
    if "mean_rate_after_stop" not in pathway or np.isnan(pathway["mean_rate_after_stop"]):
        return ""
    text = (
        f"In the steepest decade after injection is cut, from {pathway['decade_after_stop']:.0f}, global "
        "temperature changes by "
        f"{amount_text(*limits_of(pathway, 'mean_rate_after_stop'), 'K')}"
    )
    if np.isnan(usual := median(pathway["reference_rate_after_stop"])):
        return f"{text}."
    return (
        f"{text}, against {amount_text(usual, np.nan, np.nan, 'K')} under "
        f"{quoted(pathway.attrs['reference'])}."
    )


def strategies(results: xr.Dataset) -> str:
    if "strategy" not in results.dims:
        return ""
    subject = (
        f"Of {results.sizes['strategy']} mixes of latitudes for {quoted(results.attrs['strategy_pathway'])},"
    )
    if "confirmed" not in results.dims:
        return f"{subject} none holds the target in every climate model. Raise most_rate, or the target."
    usual, cheap, safe = (results.isel(confirmed=at) for at in range(3))
    ties = int(results["strategy_ties_least_rate"].sum())
    least = results["strategy_rate"].where(results["strategy_meets_target"]).min().item()
    cheapest = (
        f"{ties} cannot be told from the one that needs least sulphur, {least:.1f} {RATE_UNITS}. "
        "The safest of those is"
        if ties > 1
        else "the least sulphur is needed with"
    )
    texts = [f"{subject} {cheapest} {_confirmed(cheap)}"]
    if safe["confirmed_strategy"] == cheap["confirmed_strategy"]:
        texts.append("No mix had a lower risk in the search.")
    else:
        texts.append(f"The least risk in the search comes with {_confirmed(safe)}")
    if (ties := int(results["strategy_ties_least_risk"].sum())) > 1:
        texts.append(f"The risks of the safest {ties} mixes cannot be told apart.")
    if safe["confirmed_risk_difference_high"] < 0:
        verdict = "is safer than"
    else:
        verdict = "is riskier than" if safe["confirmed_risk_difference_low"] > 0 else "cannot be told from"
    texts.append(
        f"The search's safest mix {verdict} the pathway as it stands, whose mean risk is "
        f"{chance_text(*limits_of(usual, 'confirmed_risk'))}. These risks are of "
        f"{results['confirmed_members'].item()} fresh members."
    )
    return sentences(*texts, results.attrs["strategy_caveats"])


def _confirmed(result: xr.Dataset) -> str:
    mix = result.isel(strategy=result["confirmed_strategy"].item())
    return (
        f"{mix_text(mix)}: {mix['strategy_rate']:.1f} {RATE_UNITS}, a mean risk of "
        f"{chance_text(*limits_of(result, 'confirmed_risk'))}, and at worst "
        f"{percent(result['confirmed_worst_chance'].item())} for {quoted(result['confirmed_worst_goal'])}."
    )


def look_alike(pathway: xr.Dataset) -> str:
    if "looks_like" not in pathway or np.isnan(year := median(pathway["looks_like"])):
        return ""
    unlike = (
        ", though most of its maps are unlike any of that scenario" if pathway["unfamiliar"] > 0.5 else ""
    )
    return (
        f"Its climate of {pathway.attrs['compared']} looks like the year {year:.0f} of the scenario "
        f"{quoted(pathway.attrs['indicator_scenario'])}{unlike}."
    )


def detection(pathway: xr.Dataset) -> str:
    if np.isnan(told := median(pathway["detection_year"])):
        return ""
    if np.isinf(told):
        return "In most members the difference from the reference is never detected."
    return f"By {told:.0f}, the difference from the reference is detected in half of the members."
