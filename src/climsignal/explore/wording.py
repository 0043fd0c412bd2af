"""A view's series, maps and numbers with their names and units, for the page and its downloads alike."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from climsignal.assessment.study.values import format_span
from climsignal.explore.choices import PINNED, WITH
from climsignal.explore.engine import View
from climsignal.report.names import with_units

# Okabe and Ito's, as in the reports.
_COLOURS = {WITH: "#0072B2", PINNED: "#009E73"}
_WITHOUT = "#D55E00"
_LIMITS = np.outer(10.0 ** np.arange(-12, 12), [1, 1.5, 2, 3, 4, 6, 8]).ravel()


class Number(NamedTuple):
    pathway: str
    years: str
    value: float
    low: float
    high: float
    extrapolated: bool


class Series(NamedTuple):
    title: str
    units: str
    quantiles: xr.DataArray
    """(pathway, quantile, year): 5, 50 and 95 %."""
    numbers: list[Number]
    """Means over a period, with their intervals."""


class Map(NamedTuple):
    title: str
    values: xr.DataArray
    unclear: xr.DataArray
    extrapolated: bool


def colour(pathway: str) -> str:
    return _COLOURS.get(pathway, _WITHOUT)


def period(view: View) -> str:
    return format_span(view.study["compare"])


def quantity(view: View) -> str:
    choices, offer = view.choices, view.offer
    season = "" if choices.season == "annual" else f", {offer.seasons[choices.season]}"
    return offer.variables[choices.variable] + season


def units(view: View) -> str:
    return str(view.offer.attributes[view.choices.variable].get("units", ""))


def scale_label(view: View) -> str:
    return with_units(f"Change from {format_span(view.offer.base)} to {period(view)}", units(view))


def all_series(view: View) -> dict[str, Series]:
    """Those of `warming`, `injection` and `place` that the view has."""
    results, base, found = view.results, format_span(view.offer.base), {}
    results = results.sel(quantile=[0.05, 0.5, 0.95])
    if view.offer.is_builtin:
        numbers = _numbers(view, results.isel(goal=1), "effect", view.pathways)
        found["warming"] = Series("Global warming since 1850–1900", "K", results["global_warming"], numbers)
    elif "temperature" in results:
        globe, numbers = results["temperature"].sel(metric="global_mean"), _numbers(view, results, "warming")
        found["warming"] = Series(f"Global warming since {base}", "K", globe, numbers)
    if "injection" in results:
        injecting = [name for name in view.pathways if results["injection"].sel(pathway=name).any()]
        injecting = injecting or view.pathways[1:]
        numbers = [
            number._replace(
                years=format_span(results["injection_period"].sel(pathway=number.pathway).values.tolist())
            )
            for number in _numbers(view, results, "injection_rate", injecting)
        ]
        rates = results["injection"].sel(pathway=injecting)
        found["injection"] = Series("Injection", "Tg SO₂ a year", rates, numbers)
    local = results.isel(goal=0)
    numbers = _numbers(view, local, "effect")
    if view.chosen != view.reference:
        (difference,) = _numbers(view, local, "effect_difference", [view.chosen])
        outside = _extrapolates(view, view.chosen, view.reference)
        numbers.append(difference._replace(pathway=_difference(view), extrapolated=outside))
    found["place"] = Series(
        f"{view.choices.place}: change in {_lower(quantity(view))} since {base}",
        "%" if view.offer.in_percent(view.choices.variable) else units(view),
        local["series"],
        numbers,
    )
    return found


def maps(view: View) -> list[Map]:
    """Of the reference, then of the chosen pathway and the difference if that is another."""

    def one(title: str, name: str, pathway: str, *others: str) -> Map:
        results = view.results.sel(pathway=pathway).isel(field=0)
        unclear = ~results[f"{name}_is_clear"] & results[name].notnull()
        return Map(title, results[name], unclear, _extrapolates(view, pathway, *others))

    found = [one(name, "change", name) for name in dict.fromkeys([view.reference, view.chosen])]
    if len(found) > 1:
        found.append(one(_difference(view), "change_difference", view.chosen, view.reference))
    return found


def scale_limit(shown: list[Map]) -> float:
    """A round one, which stays put under most changes of a control."""
    reach = max(np.nanquantile(np.abs(one.values.values), 0.97) for one in shown)
    return float(_LIMITS[np.searchsorted(_LIMITS[:-1], reach)]) if reach > 0 else 1.0


def first_own_year(view: View, pathway: str) -> int:
    """Until an injection starts, its members are those of the same scenario without it."""
    without, keys = view.study["pathway"][0], view.study["pathway"][view.pathways.index(pathway)]
    intervention = keys.get("controller") or keys.get("schedule")
    is_same = all(keys.get(key) == without.get(key) for key in ("scenario", "forcing", "warming"))
    return max(intervention["start"] - 1 if intervention and is_same else 0, view.offer.years[0])


def is_extrapolated(view: View, pathway: str) -> np.ndarray:
    """(year,): where a median is dotted, as in a study's report."""
    return view.results["extrapolated"].sel(pathway=pathway).values > 0.5


def _numbers(view: View, results: xr.Dataset, name: str, pathways: Any = None) -> list[Number]:
    limits = np.column_stack([results[name + end].values for end in ("", "_low", "_high")])
    by_pathway = dict(zip(view.pathways, limits.tolist(), strict=True))
    return [
        Number(pathway, period(view), value, low, high, _extrapolates(view, pathway))
        for pathway in pathways or view.pathways
        for value, low, high in [by_pathway[pathway]]
    ]


def _extrapolates(view: View, *pathways: str) -> bool:
    shares = view.results["goal_extrapolated"].values[:, 0]
    return any(shares[view.pathways.index(name)] > 0 for name in pathways)


def _difference(view: View) -> str:
    return "Effect of injection" if view.reference != PINNED else "Difference from pinned"


def _lower(words: str) -> str:
    return words[0].lower() + words[1:] if " " in words or words.istitle() else words
