"""A study's results in plain words."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

_MOST_GOALS_NAMED = 4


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
    reference = results.sel(pathway=results.attrs["reference"])
    goals, likely = results.sizes["goal"], int((reference["chance"] > 0.5).sum())
    lines = [
        f"Under {quoted(reference['pathway'])}, {likely} of {goals} goal{'s' * (goals > 1)} "
        f"{'fails' if likely == 1 else 'fail'} in most members{_warming(reference, explained=True)}."
    ]
    for own in others(results):
        sentences = [
            f"{quoted(own['pathway'])}{_warming(own)} {_risks(own, reference)}.",
            termination(own),
            look_alike(own, reference),
        ]
        lines.append(" ".join(filter(None, sentences)))
    outside = results["pathway"].values[results["goal_extrapolated"].max("goal") > 0]
    if len(outside):
        lines.append(
            f"The emulator is outside what it was trained on in some judged years of "
            f"{listed([quoted(name) for name in outside])}, and the intervals do not cover that."
        )
    return "\n".join(lines)


def _warming(own: xr.Dataset, explained: bool = False) -> str:
    if "warming" not in own or np.isnan(own["warming"]):
        return ""
    change = kelvin(float(own["warming"]))
    if explained:
        years = f"from {own.attrs['base']} to {own.attrs['compared']}"
        return f", and global temperature changes by {change} {years}"
    return f" ({change})"


def _risks(own: xr.Dataset, reference: xr.Dataset) -> str:
    clauses = []
    for verb, clear in (
        ("lowers", own["risk_difference_high"] < 0),
        ("raises", own["risk_difference_low"] > 0),
    ):
        names = own["goal"].values[clear.values]
        changes = [
            f"{quoted(name)} (from {_number(reference['chance'].sel(goal=name).item())} to "
            f"{percent(own['chance'].sel(goal=name).item())})"
            for name in names
        ]
        if len(changes) > _MOST_GOALS_NAMED:
            changes = [f"{len(changes)} goals"]
        if changes:
            clauses.append(f"{verb} the chance of failing {listed(changes)}")
    if clauses:
        return ", but ".join(clauses)
    differing = int((own["chance"] != reference["chance"]).sum())
    if not differing:
        return "fails each goal as often as the reference"
    fewer = int((own["chance"] < reference["chance"]).sum())
    counts = {"less": fewer, "more": differing - fewer}
    return (
        f"fails {listed([f'{count} of the goals {side} often' for side, count in counts.items() if count])}, "
        f"but {int(own['members'])} members against {int(reference['members'])} are too few to rule out luck "
        "for any one goal"
    )


def termination(own: xr.Dataset) -> str:
    if "rate_after_stop" not in own or np.isnan(rate := median(own["rate_after_stop"])):
        return ""
    return (
        f"In the {own['rate_after_stop'].attrs['years']} years after it stops, global temperature changes by "
        f"{kelvin(rate)} a decade, against {kelvin(median(own['reference_rate_after_stop']))} in the "
        "reference."
    )


def look_alike(own: xr.Dataset, reference: xr.Dataset) -> str:
    if "looks_like" not in own or np.isnan(year := median(own["looks_like"])):
        return ""
    text = f"Its {own.attrs['compared']} looks like {year:.0f} of {quoted(own.attrs['indicator_scenario'])}"
    if not np.isnan(usual := median(reference["looks_like"])):
        text += f" (the reference's like {usual:.0f})"
    if own["unfamiliar"] > 0.5:
        text += ", though most of its maps are unlike any that the indicator learned from"
    if np.isnan(told := median(own["detection_year"])):
        return f"{text}."
    if np.isinf(told):
        return f"{text}, and most single runs are never told from the reference."
    return f"{text}, and half of single runs are told from the reference by {told:.0f}."
