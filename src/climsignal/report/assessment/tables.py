"""A study's results as tables in words, for the page."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.report.assessment.wording import (
    LEAST_PASSING,
    amount_text,
    chance_text,
    effect_text,
    efficient_strategies,
    limits_of,
    median,
    mix_text,
    other_names,
    percent,
    quoted,
    ratio_text,
    sentences,
    shares_at_levels,
    year_text,
)
from climsignal.report.names import listed

_MOST_ZONES_NAMED, _MOST_GOAL_COLUMNS = 3, 5


def _tidy(rows: list[dict]) -> pd.DataFrame:
    """Without empty columns, and with a number never parted from its units."""
    table = pd.DataFrame(rows).replace("–", None).dropna(axis=1, how="all")
    return table.map(
        lambda cell: (
            re.sub(r"(?<=\d) (?![(]|at |of )|(?<=to) (?=[+−\d])", "\N{NO-BREAK SPACE}", cell)
            if isinstance(cell, str) and cell[:1] in "+−<>≤0123456789"
            else cell
        )
    )


def _each(results: xr.Dataset, *dims: str) -> Iterator[tuple[dict[str, str], xr.Dataset]]:
    """Each combination along `dims`, with its headings. The first heading is not repeated."""
    flat = results[[name for name, values in results.items() if set(values.dims) <= {*dims, "quantile"}]]
    for indices in np.ndindex(*(results.sizes[dim] for dim in dims)):
        result = flat.isel(dict(zip(dims, indices, strict=True)))
        headings = {dim.capitalize(): result[dim].item() for dim in dims}
        yield headings | ({dims[0].capitalize(): ""} if any(indices[1:]) else {}), result


def _optional(result: xr.Dataset, name: str, units: str, signed: bool = True) -> str | None:
    return (
        amount_text(*limits_of(result, name), units, signed)
        if name in result and (signed or result[name] > 0)
        else None
    )


def pathway_table(results: xr.Dataset) -> pd.DataFrame:
    return _tidy(
        [
            {
                "Pathway": headings["Pathway"]
                + (" (reference)" if headings["Pathway"] == result.attrs["reference"] else ""),
                "What it is": sentences(
                    result["pathway_description"].item() + ("." if result["pathway_caveats"].item() else ""),
                    result["pathway_caveats"].item(),
                ),
                "Members": f"{result['members'].item():,}"
                + (f" of {result['models'].item()} models" if result["models"] > 1 else ""),
                "Sulphur in all": _optional(result, "injection_mass", "Tg SO₂", signed=False),
            }
            for headings, result in _each(results, "pathway")
        ]
    )


def _agreement(result: xr.Dataset, name: str, is_signed: bool) -> str | None:
    share = result[f"{name}_agreement"].item() if is_signed and result["models"] > 1 else np.nan
    return None if np.isnan(share) else percent(share)


def effect_table(results: xr.Dataset) -> pd.DataFrame:
    """What the first screen leaves out: differences, and agreement. It is empty if there are neither."""
    table = _tidy(
        [
            {
                "What the goal watches": headings["Goal"] and result["effect_label"].item(),
                "Pathway": headings["Pathway"],
                "Models agreeing on the sign": _agreement(
                    result, "effect", result["effect_kind"].item() in ("change", "trend")
                ),
                "Minus the reference": effect_text(result, "effect_difference"),
                "Models agreeing on that sign": _agreement(result, "effect_difference", True),
            }
            for headings, result in _each(results, "goal", "pathway")
        ]
    )
    return table if table.shape[1] > 2 else table[:0]


def risk_table(results: xr.Dataset) -> pd.DataFrame:
    results = results.assign(middle_margin=results["margin"].median("member"))
    return _tidy(
        [
            {
                **headings,
                "Failures": f"{result['failures'].item():,} of {result['judged'].item():,}",
                "Margin": amount_text(
                    result["middle_margin"].item(), np.nan, np.nan, result["margin_units"].item()
                ),
                "Risk ratio": ratio_text(*limits_of(result, "risk_ratio")),
                "Outside training": percent(result["goal_extrapolated"].item())
                if result["emulated"]
                else None,
            }
            for headings, result in _each(results, "goal", "pathway")
        ]
    )


def model_table(results: xr.Dataset) -> pd.DataFrame:
    """A column for each of a few climate models."""
    rows: list[dict] = []
    for name, title, units in (("warming", "Global warming", "K"), ("injection_rate", "Injection", "Tg/yr")):
        for number, (headings, result) in enumerate(_each(results, "pathway", "model")):
            if headings["Pathway"]:
                rows.append({"Result": title if number == 0 else "", "Pathway": headings["Pathway"]})
            rows[-1][headings["Model"]] = _optional(result, f"model_{name}", units, signed=name == "warming")
    rows = [
        row
        for row in rows
        if (row["Result"] == "Injection" and "injection" in results)
        or any(row[model] for model in results["model"].values)
    ]
    for headings, result in _each(results, "goal", "pathway", "model"):
        if result["model"] == results["model"][0]:
            rows.append({"Result": headings["Goal"], "Pathway": headings["Pathway"]})
        if result["model_chance"].notnull():
            rows[-1][headings["Model"]] = (
                f"{effect_text(result, 'model_effect')}; fails in {percent(result['model_chance'].item())}"
            )
    return _tidy(rows)


def affected_table(results: xr.Dataset) -> pd.DataFrame:
    return _tidy(
        [
            {
                **headings,
                "Area affected": chance_text(*limits_of(result, "area_affected")),
                "People affected": chance_text(*limits_of(result, "people_affected"))
                if "people_affected" in result
                else None,
            }
            for headings, result in _each(results, "goal", "pathway")
        ]
    )


def level_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    series = results["level_series"].transpose("pathway", "level", "goal", "quantile")
    for headings, result in _each(results, "pathway", "level"):
        years, chance = result["level_year"].values, result["level_chance"].item()
        row = {
            **headings,
            "Level": f"{headings['Level']:g} K",
            "Passed in": "–" if np.isnan(chance) else percent(chance),
        }
        if chance > 0:
            first, middle, last = (year_text(year, result) for year in years[[0, 2, -1]])
            row["Year"] = middle if first == last else f"{middle} ({first} to {last})"
        if shares_at_levels(result) >= LEAST_PASSING:
            chosen = series.sel(pathway=result["pathway"], level=result["level"]).values[:_MOST_GOAL_COLUMNS]
            for goal, values in zip(results["goal"].values, chosen, strict=False):
                label = results["series_label"].sel(goal=goal).item()
                row[
                    f"{goal}: {label[0].lower()}{label[1:]}" if label[1].islower() else f"{goal}: {label}"
                ] = amount_text(values[2], values[0], values[-1], "", "change" in label or values[0] < 0)
        rows.append(row)
    return _tidy(rows)


def _strategy_risks(result: xr.Dataset, dim: str) -> dict[str, str]:
    chances = result[f"{dim}_chance"].to_series()[result["strategy_counts_goal"].values]
    worst = result[f"{dim}_worst_goal"].item()
    return {
        "Mean risk": chance_text(*limits_of(result, f"{dim}_risk")),
        "Worst goal": f"{worst}: {percent(result[f'{dim}_worst_chance'].item())}",
        **{str(goal): percent(chance) for goal, chance in chances[:_MOST_GOAL_COLUMNS].items()},
    }


def strategy_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for number, at in enumerate(efficient_strategies(results), start=1):
        result = results.isel(strategy=at)
        ties = {"least sulphur": "rate", "least risk": "risk"}
        rows.append(
            {
                "Mix": str(number),
                "Injection": mix_text(result),
                "Tg SO₂ a year": "{:.1f} ({:.1f} to {:.1f})".format(*limits_of(result, "strategy_rate")),
                "Ties with": listed(
                    [n for n, key in ties.items() if result[f"strategy_ties_least_{key}"]] or ["–"]
                ),
                **_strategy_risks(result, "strategy"),
                "Outside training": percent(result["strategy_extrapolated"].item()),
            }
        )
    return pd.DataFrame(rows)


def confirmed_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for name in results["confirmed"].values.tolist():
        result = results.sel(confirmed=name)
        at, rate = result["confirmed_strategy"].item(), result["confirmed_rate"].item()
        rows.append(
            {
                "Choice": name.capitalize(),
                "Injection": quoted(results.attrs["strategy_pathway"])
                if at < 0
                else mix_text(results.isel(strategy=at)),
                "Tg SO₂ a year": "–" if np.isnan(rate) else f"{rate:.1f}",
                **_strategy_risks(result, "confirmed"),
            }
        )
    return pd.DataFrame(rows)


def _unclear(share: float, worse: float) -> str:
    text = chance_text(share, np.nan, np.nan)
    return f"{text} ({percent(worse)} leaning worse)" if share > 0 else text


def burden_table(results: xr.Dataset) -> pd.DataFrame:
    return _tidy(
        [
            {
                **headings,
                "Better off": chance_text(result["better_off"].item(), np.nan, np.nan),
                "Worse off": chance_text(result["worse_off"].item(), np.nan, np.nan),
                "Unclear": _unclear(result["unclear"].item(), result["unclear_worse"].item()),
                "Too small to notice": chance_text(result["unnoticeable"].item(), np.nan, np.nan),
                "Share of": result["share_of"].item(),
            }
            for headings, result in _each(results.sel(pathway=other_names(results)), "field", "pathway")
        ]
    )


def detection_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for name in other_names(results):
        result = results.sel(pathway=name)
        dates, told = result["looks_like"].values, result["detection_year"]
        shifts = result["date_shift"].to_series().dropna()
        telling = (shifts * np.sign(shifts.sum())).nlargest(_MOST_ZONES_NAMED).index
        rows.append(
            {
                "Pathway": result["pathway"].item(),
                "Looks like": None
                if np.isnan(dates).any()
                else f"{dates[2]:.0f} ({dates[0]:.0f}–{dates[-1]:.0f})",
                "Unfamiliar maps": percent(result["unfamiliar"].item()),
                "Detected in half by": _year(median(told)),
                "In 95 % by": _year(told.values[-1]),
                "Given away by": ", ".join(f"{zone} ({shifts[zone]:+.1f})" for zone in telling) or None,
            }
        )
    return pd.DataFrame(rows)


def _year(year: float) -> str | None:
    return None if np.isnan(year) else "never" if np.isinf(year) else f"{year:.0f}"


def skill_table(results: xr.Dataset) -> pd.DataFrame:
    table = results["skill"].to_dataset("score").to_dataframe(["emulator", "variable"]).dropna(how="all")
    return table.reset_index().rename(columns=lambda name: name.replace("_", " "))


def proposal_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for rank, name in enumerate(results["proposal"].values, start=1):
        result, reasons = results.sel(proposal=name), []
        if result["proposal_extrapolated"] > 0:
            reasons.append(
                f"{percent(result['proposal_extrapolated'].item())} of its years are outside training"
            )
        if (points := round(100 * result["proposal_widening"].item())) > 0:
            reasons.append(
                f"errors that all members share widen the interval of {quoted(result['proposal_goal'])} "
                f"by {points} point{'s' if points > 1 else ''}"
            )
        why = "; ".join(reasons) or "training covers it, and no result turns on the fit"
        rows.append({"Rank": rank, "Pathway": name, "Run": result["proposal_settings"].item(), "Why": why})
    return pd.DataFrame(rows)
