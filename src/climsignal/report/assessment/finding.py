"""A study's results in plain sentences: its answer, and what to keep in mind beside it."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from climsignal.report.assessment.wording import (
    RATE_UNITS,
    amount_text,
    caveats,
    chance_text,
    limits_of,
    median,
    mix_text,
    other_names,
    percent,
    quoted,
    sentences,
)
from climsignal.report.names import listed

_MOST_SENTENCES, _MOST_GOALS_NAMED, _MOST_PATHWAYS_NAMED = 3, 2, 3
_TARGET_MISSED_K = 0.1


def answer(results: xr.Dataset) -> str:
    """What the grid of goals by pathways comes to. The grid can do without the first sentence."""
    stops = stopped(results)
    stop = termination(results, stops[0]) if stops else ""
    told = [text for text in (_failures(results), _risks(results), stop, _search_verdict(results)) if text]
    return sentences(*told[-_MOST_SENTENCES:])


def cautions(results: xr.Dataset) -> list[str]:
    return [
        intervals(results),
        *(_missed_target(results, name) for name in results["pathway"].values),
        *(_before_the_stop(results, name) for name in stopped(results)),
        _extrapolation(results),
        caveats(results),
        results.attrs.get("strategy_caveats", ""),
        results.attrs.get("model_range", ""),
    ]


def intervals(results: xr.Dataset) -> str:
    if results["effect_low"].isnull().all():
        return ""
    covered = {
        "internal variability": True,
        "the emulator's error": results["emulated"].any(),
        "the differences among the climate models": "model" in results.dims,
        "the uncertainty of the forced response": "member_number" in results,
        "the error of the observed warming since 1850–1900": "observed"
        in results.attrs.get("preindustrial", "")
        and any("against 1850–1900" in label for label in results["effect_label"].values),
    }
    named = listed([text for text, applies in covered.items() if applies])
    return f"Brackets hold {percent(results.attrs['confidence'])} intervals, which cover {named}."


def _pathways(names: Collection[str]) -> str:
    return (
        listed(list(map(quoted, names))) if len(names) <= _MOST_PATHWAYS_NAMED else f"{len(names)} pathways"
    )


def _goals(names: Collection[str]) -> str:
    return listed(list(map(quoted, names))) if len(names) <= _MOST_GOALS_NAMED else f"{len(names)} goals"


def _failures(results: xr.Dataset) -> str:
    counts, goals = (results["chance"] > 0.5).sum("goal").to_series(), results.sizes["goal"]
    if not counts.any():
        limit = percent(results["chance_high"].max().item())
        return f"No goal fails more often than not; the intervals allow a chance of up to {limit}."
    if goals == 1:
        text = f"{quoted(results['goal'][0])} fails more often than not under "
        text += _pathways(counts.index[counts > 0])
        return (
            f"{text}." if counts.all() else f"{text}, but not under {_pathways(counts.index[counts == 0])}."
        )
    most, *rest = sorted(set(counts), reverse=True)
    clauses = [
        f"{most} {'fails' if most == 1 else 'fail'} more often than not under "
        f"{_pathways(counts.index[counts == most])}"
    ]
    if len(rest) < _MOST_PATHWAYS_NAMED:
        clauses += [f"{count or 'none'} under {_pathways(counts.index[counts == count])}" for count in rest]
    else:
        clauses.append(f"as few as {rest[-1]} under {_pathways(counts.index[counts == rest[-1]])}")
    return f"Of the {goals} goals, {', and '.join(clauses)}."


def clear_changes(results: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Where the chance of failure is clearly below the reference's, and where clearly above."""
    return results["risk_difference_high"] < 0, results["risk_difference_low"] > 0


def _risks(results: xr.Dataset) -> str:
    if not other_names(results):
        return ""
    lower, higher = clear_changes(results)
    # Where some region fails in every pathway, only their number tells the pathways apart.
    counted = (results["goal_regions"] > 0) & ~lower & ~higher
    fewer, more = (
        counted & (results["effect_difference_high"] < 0) & ~lower.any("goal"),
        counted & (results["effect_difference_low"] > 0),
    )
    sides = {"the risk falls": lower, "the risk rises": higher}
    sides |= {"the number of failing regions falls": fewer, "the number of failing regions rises": more}
    clauses = [f"{words} {_where(chosen)}" for words, chosen in sides.items() if chosen.any()]
    reference = quoted(results.attrs["reference"])
    if clauses:
        return f"Against {reference}, {'; '.join(clauses)}."
    fewest = results["members"].min().item()
    text = f"Against {reference}, any difference in risk lies within the uncertainty"
    if not results["emulated"].all():
        text += " of one run" if fewest == 1 else f" of {fewest:,} runs"
    differs = (results["effect_difference_low"] > 0) | (results["effect_difference_high"] < 0)
    return f"{text}, but the mean clearly differs {_where(differs)}." if differs.any() else f"{text}."


def _where(chosen: xr.DataArray) -> str:
    """The goals and pathways at which `chosen` is true. Pathways that read alike are told together."""
    table = chosen.transpose("goal", "pathway").to_pandas()
    alike: dict[str, list[str]] = {}
    for name in table.columns[table.any()]:
        alike.setdefault(_goals(table.index[table[name]]), []).append(name)
    if len(alike) > _MOST_GOALS_NAMED:
        return f"for at least one goal under {_pathways(table.columns[table.any()])}"
    return ", and ".join(f"for {goals} under {_pathways(names)}" for goals, names in alike.items())


def _extrapolation(results: xr.Dataset) -> str:
    shares = results["goal_extrapolated"].max("goal")
    if not shares.any():
        return ""
    return (
        f"† For {_pathways(results['pathway'].values[shares > 0])}, up to {percent(shares.max().item())} "
        "of a goal's years lie beyond what the emulator was trained on."
    )


def _missed_target(results: xr.Dataset, name: str) -> str:
    if "control_miss" not in results:
        return ""
    miss = results["control_miss"].sel(pathway=name, metric="global_mean").dropna("year").values
    if not miss.size or abs(miss.mean()) <= _TARGET_MISSED_K:
        return ""
    return (
        f"The controller of {quoted(name)} misses its target: the world is {abs(miss.mean()):.1f} K too "
        f"{'warm' if miss.mean() > 0 else 'cool'} on average."
    )


def stopped(results: xr.Dataset) -> list[str]:
    """The pathways whose injection is cut, from the one that then warms fastest."""
    if "mean_rate_after_stop" not in results:
        return []
    return results["mean_rate_after_stop"].to_series().dropna().sort_values(ascending=False).index.tolist()


def _before_the_stop(results: xr.Dataset, name: str) -> str:
    """A period that ends before the rebound makes a stop look harmless."""
    year = results["decade_after_stop"].sel(pathway=name).item()
    early = results["goal"].values[results["goal_last_year"].values <= year]
    uses = [_goals(early)] if early.size else []
    if compares_before_a_stop(results.sel(pathway=[name])):
        uses.append("the maps of change")
    if not uses:
        return ""
    return (
        f"The years used for {', and for '.join(uses)} end before the steepest warming that follows the cut "
        f"in {quoted(name)}, from {year:.0f}."
    )


def compares_before_a_stop(results: xr.Dataset) -> bool:
    last = int(results.attrs["compared"].rpartition("–")[2])
    return "decade_after_stop" in results and bool((results["decade_after_stop"] >= last).any())


def termination(results: xr.Dataset, name: str) -> str:
    pathway = results[[key for key in results if "after_stop" in str(key)]].sel(pathway=name)
    start = "" if np.isnan(year := pathway["decade_after_stop"].item()) else f", from {year:.0f}"
    text = (
        f"In the steepest decade after the cut in {quoted(name)}{start}, "
        f"global temperature changes by {amount_text(*limits_of(pathway, 'mean_rate_after_stop'), 'K')}"
    )
    if np.isnan(usual := median(pathway["reference_rate_after_stop"])):
        return f"{text}."
    return f"{text}, against {amount_text(usual, np.nan, np.nan, 'K')} in the reference."


def _search_verdict(results: xr.Dataset) -> str:
    if "strategy" not in results.dims:
        return ""
    subject = (
        f"Of {results.sizes['strategy']} mixes of latitudes for {quoted(results.attrs['strategy_pathway'])},"
    )
    if "confirmed" not in results.dims:
        return f"{subject} none holds the target in every climate model."
    if results["confirmed_risk_difference_high"][-1] < 0:
        verdict = "is safer than"
    elif results["confirmed_risk_difference_low"][-1] > 0:
        verdict = "is riskier than"
    else:
        verdict = "is not clearly safer than"
    return f"{subject} the search's safest {verdict} the pathway as it stands."


def strategies(results: xr.Dataset) -> str:
    if "confirmed" not in results.dims:
        return "No mix holds the target. Raise most_rate, or the target."
    usual, cheap, safe = (results.isel(confirmed=at) for at in range(3))
    ties = int(results["strategy_ties_least_rate"].sum())
    least = results["strategy_rate"].where(results["strategy_meets_target"]).min().item()
    cheapest = (
        f"{ties} mixes tie with the one that needs least sulphur, {least:.1f} {RATE_UNITS}. "
        "The safest of those is"
        if ties > 1
        else "The least sulphur is needed with"
    )
    texts = [f"{cheapest} {_confirmed(cheap)}"]
    if safe["confirmed_strategy"] == cheap["confirmed_strategy"]:
        texts.append("No mix had a lower risk in the search.")
    else:
        texts.append(f"The least risk in the search comes with {_confirmed(safe)}")
    if (ties := int(results["strategy_ties_least_risk"].sum())) > 1:
        texts.append(f"The risks of the safest {ties} mixes cannot be told apart.")
    texts.append(
        "The pathway as it stands has a mean risk of "
        f"{chance_text(*limits_of(usual, 'confirmed_risk'))}. These risks are of "
        f"{results['confirmed_members'].item()} fresh members."
    )
    return sentences(*texts)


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
