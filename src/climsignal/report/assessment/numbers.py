"""A study's results as tables of numbers, for CSV files."""

import numpy as np
import pandas as pd
import xarray as xr


def _with_limits(*names: str) -> list[str]:
    return [name + ending for name in names for ending in ("", "_low", "_high")]


_COMPARED = _with_limits("risk_ratio", "risk_difference", "effect", "effect_difference")
_RISK_COLUMNS = [
    *("failures", "judged", *_with_limits("chance"), "sampling_low", "sampling_high", *_COMPARED),
    *(
        "effect_units",
        "effect_agreement",
        *_with_limits("area_affected", "people_affected"),
        "goal_extrapolated",
    ),
]


def csv_tables(results: xr.Dataset) -> dict[str, pd.DataFrame]:
    """By file name, those that the study has."""
    tables = {"risks.csv": risk_numbers(results), "members.csv": member_numbers(results)}
    if "place" in results.dims:
        tables["regions.csv"] = region_numbers(results)
    if "model" in results.dims:
        tables["models.csv"] = _table(
            results,
            _with_limits("chance", "effect", "warming", "injection_rate"),
            "model_",
            ["goal", "pathway", "model"],
        )
    if "level" in results.dims:
        levels = results["level_year"].to_dataset("quantile")
        levels = levels.rename({share: f"year_{100 * share:.0f}" for share in results["quantile"].values})
        # A year before the study's is unknown, so it is left empty.
        levels = levels.where(levels != -np.inf).assign(
            chance=results["level_chance"],
            chance_already_passed=results["level_passed_before"],
            already_passed_by=results["earliest_level_year"].where(results["level_passed_before"] > 0),
        )
        tables["warming_levels.csv"] = levels.to_dataframe(["pathway", "level"]).reset_index()
    if "strategy" in results.dims:
        tables["strategies.csv"] = strategy_numbers(results)
    if "proposal" in results.dims and (table := proposed_aerosol(results)).shape[1] > 2:
        tables["proposed_aerosol.csv"] = table
    return tables


def _table(results: xr.Dataset, names: list[str], prefix: str, dims: list[str]) -> pd.DataFrame:
    held = results[[prefix + name for name in names if prefix + name in results]]
    return held.to_dataframe(dims).reset_index().rename(columns=lambda name: name.removeprefix(prefix))


def risk_numbers(results: xr.Dataset) -> pd.DataFrame:
    return _table(results, _RISK_COLUMNS, "", ["goal", "pathway"])


def region_numbers(results: xr.Dataset) -> pd.DataFrame:
    names = ["goal", "name", "averaged", "resolved", *_with_limits("chance"), *_COMPARED, "agreement"]
    table = (
        _table(results, names, "place_", ["place", "pathway"])
        .drop(columns="place")
        .rename(columns={"name": "region"})
    )
    table["effect_units"] = table["goal"].map(results["region_effect_units"].to_series())
    return table[["goal", "region", *table.columns.drop(["goal", "region"])]]


def member_numbers(results: xr.Dataset) -> pd.DataFrame:
    """One row for each pathway, member and goal, with the settings that the member drew."""
    table = results[["statistic", "threshold", "margin"]].to_dataframe(["pathway", "member", "goal"]).dropna()
    table["fails"] = table["margin"] > 0
    drawn = results["sampled"].to_dataset("setting").reset_coords(drop=True)
    if "member_number" in results:
        drawn["member_number"] = results["member_number"].fillna(-1).astype(int)
    if "member_model" in results:
        drawn["model"] = (
            ("pathway", "member"),
            results["model"].values[results["member_model"].fillna(0).astype(int)],
        )
    return table.reset_index() if not drawn else table.join(drawn.to_dataframe()).reset_index()


def strategy_numbers(results: xr.Dataset) -> pd.DataFrame:
    names = [
        *_with_limits("rate"),
        "least_rate",
        "most_rate",
        *_with_limits("risk"),
        "worst_goal",
        "worst_chance",
    ]
    names += ["meets_target", "is_efficient", "ties_least_rate", "ties_least_risk", "extrapolated"]
    wide = [
        results[f"strategy_{name}"].to_pandas().add_prefix(f"{name} ")
        for name in ("share", "chance", "effect")
    ]
    return pd.concat([wide[0], _table(results, names, "strategy_", ["strategy"])[names], *wide[1:]], axis=1)


def proposed_aerosol(results: xr.Dataset) -> pd.DataFrame:
    """Laid out as a forcing table."""
    columns = results["proposal_aerosol"].to_dataset("column")
    columns = columns if results["proposal_aerosol"].any() else columns.drop_vars(list(columns))
    if "proposal_monthly_injection" in results:
        columns = columns.merge(results["proposal_monthly_injection"].to_dataset("injection_column"))
    elif "proposal_injection" in results and results["proposal_injection"].any():
        for name in results["latitude"].values:
            columns[f"injection_{name}"] = results["proposal_injection"].sel(latitude=name, drop=True)
    dims = [dim for dim in ("proposal", "year", "month") if dim in columns.dims]
    return columns.to_dataframe(dims).reset_index().rename(columns={"proposal": "scenario"})
