"""A study's results as tables: in words for the page, and in numbers for CSV files."""

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.report.assessment.wording import kelvin, median, others, percent, percent_range, quoted, ratio

_RISK_COLUMNS = [
    *("failures", "judged", "chance", "chance_low", "chance_high", "sampling_low", "sampling_high"),
    *("risk_ratio", "risk_ratio_low", "risk_ratio_high"),
    *("risk_difference", "risk_difference_low", "risk_difference_high", "goal_extrapolated"),
]
_MOST_ZONES_NAMED = 3


def risk_numbers(results: xr.Dataset) -> pd.DataFrame:
    return results[_RISK_COLUMNS].to_dataframe(["goal", "pathway"]).reset_index()


def member_numbers(results: xr.Dataset) -> pd.DataFrame:
    """One row for each pathway, member and goal, with the settings that the member drew."""
    table = results[["statistic", "threshold", "margin"]].to_dataframe(["pathway", "member", "goal"]).dropna()
    table["fails"] = table["margin"] > 0
    drawn = results["sampled"].to_dataset("setting").reset_coords(drop=True)
    return table.reset_index() if not drawn else table.join(drawn.to_dataframe()).reset_index()


def proposed_aerosol(results: xr.Dataset) -> pd.DataFrame:
    """Laid out as a forcing table."""
    columns = results["proposal_aerosol"].to_dataset("column").to_dataframe(["proposal", "year"])
    return columns.reset_index().rename(columns={"proposal": "scenario"})


def pathway_table(results: xr.Dataset) -> pd.DataFrame:
    names = results["pathway"].values
    table = pd.DataFrame(
        {
            "Pathway": [name + " (reference)" * (name == results.attrs["reference"]) for name in names],
            "What it is": results["pathway_description"].values,
            "Members": results["members"].values,
        }
    )
    if "warming" in results:
        table["Warming"] = [
            None if np.isnan(change) else kelvin(change) for change in results["warming"].values
        ]
    return table


def risk_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for row in risk_numbers(results).itertuples():
        compared = f"{'–' if np.isnan(row.risk_ratio) else ratio(row.risk_ratio)} "
        compared += f"({ratio(row.risk_ratio_low)}–{ratio(row.risk_ratio_high)})"
        emulated = bool(results["emulated"].sel(pathway=row.pathway))
        own = results[["margin", "statistic_units"]].sel(pathway=row.pathway, goal=row.goal)
        units = own["statistic_units"].item().removeprefix("1").strip()
        rows.append(
            {
                "Goal": row.goal if row.pathway == results["pathway"].values[0] else "",
                "Pathway": row.pathway,
                "Failures": f"{row.failures} of {row.judged}",
                "Margin": _unbroken(f"{own['margin'].median().item():+.2g} {units}".strip()),
                "Chance": _unbroken(
                    f"{percent(row.chance)} ({percent_range(row.chance_low, row.chance_high)})"
                ),
                "Risk ratio": "reference"
                if row.pathway == results.attrs["reference"]
                else _unbroken(compared),
                "Outside training": percent(row.goal_extrapolated) if emulated else None,
            }
        )
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _unbroken(text: str) -> str:
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def burden_table(results: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Field": field,
            "Pathway": own["pathway"].item(),
            "Better off": _share(own["better_off"].sel(field=field).item()),
            "Worse off": _share(own["worse_off"].sel(field=field).item()),
            "Share of": own["share_of"].sel(field=field).item(),
        }
        for field in results["field"].values
        for own in others(results)
    )


def _share(share: float) -> str | None:
    return None if np.isnan(share) else percent(share)


def detection_table(results: xr.Dataset) -> pd.DataFrame:
    rows = []
    for own in others(results):
        dates, told = own["looks_like"].values, own["detection_year"]
        shifts = own["date_shift"].to_series().dropna()
        telling = (shifts * np.sign(shifts.sum())).nlargest(_MOST_ZONES_NAMED).index
        rows.append(
            {
                "Pathway": own["pathway"].item(),
                "Looks like": None
                if np.isnan(dates).any()
                else f"{dates[2]:.0f} ({dates[0]:.0f}–{dates[-1]:.0f})",
                "Unfamiliar maps": percent(own["unfamiliar"].item()),
                "Half of runs told by": _year(median(told)),
                "95 % by": _year(told.values[-1]),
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
        own, reasons = results.sel(proposal=name), []
        if own["proposal_extrapolated"] > 0:
            reasons.append(
                f"{percent(own['proposal_extrapolated'].item())} of its years are outside training"
            )
        if (points := round(100 * own["proposal_widening"].item())) > 0:
            reasons.append(
                f"doubt about the forced response widens the interval of {quoted(own['proposal_goal'])} "
                f"by {points} point{'s' * (points > 1)}"
            )
        why = "; ".join(reasons) or "training covers it, and no result turns on the fit"
        rows.append({"Rank": rank, "Pathway": name, "Run": own["proposal_settings"].item(), "Why": why})
    return pd.DataFrame(rows)
