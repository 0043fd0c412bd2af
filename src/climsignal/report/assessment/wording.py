"""A study's results in plain words."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

_MOST_GOALS_NAMED, _MOST_PATHWAYS_TOLD = 4, 5
_TARGET_MISSED_K = 0.1


def percent(share: float) -> str:
    """Never rounded to 0 or to 100 unless it is that."""
    return f"{_number(share)} %"


def percent_range(low: float, high: float) -> str:
    return f"{_number(low)}–{_number(high)}"


def _number(share: float) -> str:
    value = round(100 * float(share), 9)
    if 0 < value < 1:
        return f"{value:.1g}" if value >= 0.01 else "<0.01"
    return ">99" if 99 < value < 100 else f"{value:.0f}"


def ratio(value: float) -> str:
    return "∞" if np.isinf(value) else f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def kelvin(change: float) -> str:
    return f"{round(float(change), 1) + 0:+.1f} K"


def quoted(name: object) -> str:
    return f"“{name.item() if isinstance(name, xr.DataArray) else name}”"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def others(results: xr.Dataset) -> list[xr.Dataset]:
    """Each pathway but the reference."""
    names = [name for name in results["pathway"].values if name != results.attrs["reference"]]
    return [results.sel(pathway=name) for name in names]


def median(values: xr.DataArray) -> float:
    return float(values.sel(quantile=0.5))


def finding(results: xr.Dataset) -> str:
    """A short paragraph for each pathway, the reference first."""
    reference, rest = results.sel(pathway=results.attrs["reference"]), others(results)
    paragraphs = [[_opening(reference, with_years=True), _failures(reference)]]
    for own in rest[:_MOST_PATHWAYS_TOLD]:
        paragraphs.append(
            [_opening(own), _missed_target(own), termination(own), _risks(own, reference), look_alike(own)]
        )
    if len(rest) > _MOST_PATHWAYS_TOLD:
        paragraphs.append([f"The tables hold all {results.sizes['pathway']} pathways."])
    paragraphs.append([_extrapolation(results)])
    return "\n\n".join(filter(None, (" ".join(filter(None, sentences)) for sentences in paragraphs)))


def _moves(change: float) -> str:
    size = f"{abs(change):.1f}"
    return "neither warms nor cools" if size == "0.0" else f"{'warms' if change > 0 else 'cools'} by {size} K"


def _opening(own: xr.Dataset, with_years: bool = False) -> str:
    if "warming" not in own or np.isnan(own["warming"]):
        return f"{quoted(own['pathway'])} has {_runs(own)}."
    years = f" from {own.attrs['base']} to {own.attrs['compared']}" if with_years else ""
    return f"Under {quoted(own['pathway'])}, the world {_moves(own['warming'].item())}{years}."


def _runs(own: xr.Dataset) -> str:
    return "one run" if own["members"] == 1 else f"{own['members'].item():,} runs"


def _goals(own: xr.Dataset, chosen: xr.DataArray) -> str:
    names = own["goal"].values[chosen.values]
    if len(names) > _MOST_GOALS_NAMED:
        return f"{len(names)} of the {own.sizes['goal']} goals"
    return listed([quoted(name) for name in names])


def _failures(own: xr.Dataset) -> str:
    likely, alone = own["chance"] > 0.5, own["members"] == 1
    if not likely.any():
        return "No goal fails in most runs." if own["failures"].any() else "No run fails any goal."
    count = int(likely.sum())
    named = "" if count > _MOST_GOALS_NAMED else "the goal " if count == 1 else "the goals "
    return f"{'Its one run fails' if alone else 'Most runs fail'} {named}{_goals(own, likely)}."


def _risks(own: xr.Dataset, reference: xr.Dataset) -> str:
    lower, higher = own["risk_difference_high"] < 0, own["risk_difference_low"] > 0
    sentences = []
    if lower.any():
        sentences.append(f"The risk of failure falls {_changes(own, reference, lower)}.")
    if higher.any():
        subject = "But it" if sentences else "The risk of failure"
        sentences.append(f"{subject} rises {_changes(own, reference, higher)}.")
    if not sentences:
        return _unclear_risks(own, reference)
    if (still := (own["chance"] > 0.5) & (reference["chance"] > 0.5) & ~lower & ~higher).any():
        sentences.append(f"Most runs still fail {_goals(own, still)}.")
    return " ".join(sentences)


def _changes(own: xr.Dataset, reference: xr.Dataset, chosen: xr.DataArray) -> str:
    """Goals whose chances read alike are told together."""
    if chosen.sum() > _MOST_GOALS_NAMED:
        return f"for {_goals(own, chosen)}"
    alike: dict[str, list[str]] = {}
    for name in own["goal"].values[chosen.values]:
        before, after = (side["chance"].sel(goal=name).item() for side in (reference, own))
        alike.setdefault(f"from {percent(before)} to {percent(after)}", []).append(quoted(name))
    return ", and ".join(f"{change} for {listed(names)}" for change, names in alike.items())


def _unclear_risks(own: xr.Dataset, reference: xr.Dataset) -> str:
    sides = {"rarer": own["chance"] < reference["chance"], "commoner": own["chance"] > reference["chance"]}
    clauses = [f"{side} for {_goals(own, chosen)}" for side, chosen in sides.items() if chosen.any()]
    if not clauses:
        return f"Each goal fails as often as under {quoted(reference['pathway'])}."
    return (
        f"{_failures(own)} Failures are {', and '.join(clauses)}, but with {_runs(own)} against "
        f"{reference['members'].item():,} that lies within the uncertainty."
    )


def _extrapolation(results: xr.Dataset) -> str:
    shares = results["goal_extrapolated"].max("goal")
    if not shares.any():
        return ""
    names = [quoted(name) for name in results["pathway"].values[shares > 0]]
    return (
        f"A caution: for {listed(names) if len(names) <= _MOST_PATHWAYS_TOLD else f'{len(names)} pathways'}, "
        f"up to {percent(shares.max().item())} of a goal's years lie beyond what the emulator was trained on."
    )


def _missed_target(own: xr.Dataset) -> str:
    if "control_miss" not in own:
        return ""
    miss = own["control_miss"].sel(metric="global_mean").dropna("year").values
    if not miss.size or abs(miss.mean()) <= _TARGET_MISSED_K:
        return ""
    side = "warm" if miss.mean() > 0 else "cool"
    return f"The controller misses its target: the world is {abs(miss.mean()):.1f} K too {side} on average."


def termination(own: xr.Dataset) -> str:
    if "rate_after_stop" not in own or np.isnan(rate := median(own["rate_after_stop"])):
        return ""
    text = f"In the decade after injection is cut, the world {_moves(rate)}"
    if np.isnan(usual := median(own["reference_rate_after_stop"])):
        return f"{text}."
    return f"{text}, while under {quoted(own.attrs['reference'])} it {_moves(usual)}."


def look_alike(own: xr.Dataset) -> str:
    if "looks_like" not in own or np.isnan(year := median(own["looks_like"])):
        return ""
    text = (
        f"Its climate of {own.attrs['compared']} looks like the year {year:.0f} of the scenario "
        f"{quoted(own.attrs['indicator_scenario'])}"
    )
    return (
        text
        + ", though most of its maps are unlike any of that scenario" * bool(own["unfamiliar"] > 0.5)
        + "."
    )


def detection(own: xr.Dataset) -> str:
    if np.isnan(told := median(own["detection_year"])):
        return ""
    if np.isinf(told):
        return "Most single runs are never told from the reference."
    return f"Half of single runs are told from the reference by {told:.0f}."
