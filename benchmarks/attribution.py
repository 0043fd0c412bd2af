"""Skill of `attribute` and `Emulator.constrain`: python -m benchmarks.attribution [PART...].

The parts are assessed, projections, false_detections and speed. Each real run is scored by an emulator that
lacks its family, and that sizes its intervals by leaving out, in turn, the families that it still has.
"""

import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import DATA, command
from climsignal import Emulator, attribute, open_ensemble
from climsignal.data.families import model_family
from climsignal.emulator.constraint import ModelWarming

SCENARIOS = ("ssp126", "ssp245", "ssp370", "ssp585")
YEARS = np.arange(1850, 2101)
LAST_OBSERVED = 2024


def real_members(data: Path) -> pd.DataFrame:
    """Global means, by (model, member, scenario) and year, of the runs that reach 2099."""
    runs = open_ensemble(data / "cmip6/tas_global_members.nc").isel(time=slice(len(YEARS)))
    labels = pd.MultiIndex.from_arrays([runs[key].values for key in ("model", "member", "scenario")])
    table = pd.DataFrame(runs["tas"].values[..., 0].astype(float), labels, YEARS)
    return table[table.loc[:, :2099].notna().all(axis=1)]


def as_record(series: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"year": series.index, "tas": series.values})


def without_family(emulator: Emulator, model: str) -> Emulator:
    return emulator.select([m for m in emulator.climate_models if model_family(m) != model_family(model)])


def global_means(runs: xr.Dataset) -> np.ndarray:
    """(simulation, year)."""
    return runs["tas"].values.astype(float) @ (runs["area"].values / runs["area"].values.sum())


def late_warming(runs: xr.Dataset) -> np.ndarray:
    """Each simulation's 2081–2100 above 1850–1900."""
    means = global_means(runs)
    return means[:, -20:].mean(1) - means[:, :51].mean(1)


def projection_errors(
    data: Path,
    members: int,
    scenarios: Sequence[str] = SCENARIOS,
    draws: int = 40,
) -> pd.DataFrame:
    """For real runs, the mean's error with and without the constraint, and whether 90 % intervals hold."""
    builtin, real, span, rows = Emulator.load("builtin:cmip6", "cpu"), real_members(data), (1850, 2100), []
    plain, departures = {}, {}
    early = global_means(builtin.forced_response(None, "ssp245", (1850, 1900))).mean(1)
    base = pd.Series(early, builtin.climate_models)  # A constraint leaves it as it is.
    for scenario in scenarios:
        forced = late_warming(builtin.forced_response(None, scenario, span))
        # Members depart from the forced response in the same way, whether or not that is constrained.
        drawn = late_warming(builtin.run(None, scenario, span, draws, with_error=True)).reshape(
            len(forced), -1
        )
        plain[scenario] = pd.Series(forced, builtin.climate_models)
        departures[scenario] = pd.DataFrame(drawn - forced[:, None], builtin.climate_models)
    for model in real.index.unique(0):
        others = without_family(builtin, model)
        names, weights = list(others.climate_models), np.array(list(others.model_weights.values()))
        for member in real.loc[model].index.unique(0)[:members]:
            runs = real.loc[model].loc[member]
            history = runs.loc["ssp245" if "ssp245" in runs.index else runs.index[0], :LAST_OBSERVED]
            constrained = others.constrain(as_record(history))
            for scenario in runs.index.intersection(scenarios):
                truth = runs.loc[scenario, 2081:].mean() - runs.loc[scenario, :1900].mean()
                late = global_means(constrained.forced_response(None, scenario, (2081, 2100))).mean(1)
                forced = late - base[names].values
                drawn = forced[:, None] + departures[scenario].loc[names].values
                error, sd = weights @ forced - truth, np.sqrt(weights @ (forced - weights @ forced) ** 2)
                rows.append(
                    {
                        "scenario": scenario,
                        "family": model_family(model),
                        "model": model,
                        "in_builtin": model in builtin.climate_models,
                        "plain": weights @ plain[scenario][names] - truth,
                        "constrained": error,
                        "members_hold": 0.05 <= weights @ (drawn < truth).mean(1) <= 0.95,
                        "responses_hold": abs(error) <= 1.645 * sd,
                    }
                )
    return pd.DataFrame(rows)


def projection_scores(errors: pd.DataFrame, by: str) -> pd.DataFrame:
    """For each scenario, with every `model` or every `family` counting once."""
    squares = errors.assign(plain=errors["plain"] ** 2, constrained=errors["constrained"] ** 2)
    means = squares.drop(columns="in_builtin").groupby(["scenario", "family", "model"]).mean()
    scores = means.groupby(["scenario", by]).mean().groupby("scenario").mean()
    scores[["plain", "constrained"]] **= 0.5
    return scores.assign(ratio=scores["constrained"] / scores["plain"])


def unforced_records(data: Path, members: int) -> Iterator[tuple[Emulator, list[pd.Series]]]:
    """Each large ensemble's records without human warming, with the emulator that lacks its family.

    A record is a real member less its ensemble's mean, plus a model of that family's natural response.
    """
    builtin, real = Emulator.load("builtin:cmip6", "cpu"), real_members(data).xs("ssp245", level=2)
    warming = ModelWarming.of(builtin.models, builtin.model_weights, None, None)
    natural = warming.global_means()[:, 2]
    for model, runs in real.loc[:, :LAST_OBSERVED].groupby(level=0):
        if len(runs) >= 5:
            relatives = warming.families == model_family(model)
            response = natural[relatives if relatives.any() else slice(None)].mean(0)[: runs.shape[1]]
            records = (runs - runs.mean()) * np.sqrt(len(runs) / (len(runs) - 1)) + response
            yield without_family(builtin, model), [row for _, row in records[:members].iterrows()]


def false_detection_rates(data: Path, members: int, starts: Sequence[int]) -> pd.DataFrame:
    """For each ensemble and first year, the share of records whose human warming lies above zero."""
    rates = {}
    for emulator, records in unforced_records(data, members):
        found = (
            attribute([as_record(r.loc[start:]) for r in records], emulator=emulator) for start in starts
        )
        shares = [float((each["period_attributed_lower"].sel(agent="human") > 0).mean()) for each in found]
        rates[records[0].name[0]] = [len(records), *shares]
    return pd.DataFrame(rates, ["records", *starts]).T


def assessed() -> None:
    igcc = pd.read_csv(DATA / "warming/igcc_observed.csv")
    cases = {
        "IGCC": (igcc, None),
        "IGCC, with its forcing": (igcc, DATA / "warming/igcc_forcing.csv"),
        "HadCRUT5": (next(DATA.glob("warming/HadCRUT*")), None),
        **{f"IGCC from {year}": (igcc[igcc["time"] > year], None) for year in (1880, 1951, 1979)},
        "GISTEMP's maps": (DATA / "observed/gistemp_2deg.nc", None),
        "Berkeley Earth's maps": (next(DATA.glob("observed/BEST*")), None),
    }
    for name, (record, forcing) in cases.items():
        found = attribute(record, forcing=forcing).isel(simulation=0)
        best, upper = found["period_attributed"].values, found["period_attributed_upper"].values
        print(
            name,
            found["period"].item(),
            *(f"{b:.2f} ± {u - b:.2f}" for b, u in zip(best, upper, strict=True)),
            sep=" | ",
        )


def projections() -> None:
    errors = projection_errors(DATA, members=3)
    for name, rows in (("All models", errors), ("Not in the built-in", errors[~errors["in_builtin"]])):
        for by in ("model", "family"):
            scores = projection_scores(rows, by)
            print(f"{name} ({rows['model'].nunique()}, {len(rows)} runs), by {by}")
            print(pd.concat([scores, scores.mean().to_frame("mean").T]).round(2).to_string())


def false_detections() -> None:
    rates = false_detection_rates(DATA, 20, (1850, 1951, 1979, 1995))
    print(rates.round(2).to_string())
    print(
        "All records:", (rates.iloc[:, 1:].T @ rates["records"] / rates["records"].sum()).round(3).to_dict()
    )
    print("Each model once:", rates.iloc[:, 1:].mean().round(3).to_dict())


def speed() -> None:
    for record in (DATA / "warming/igcc_observed.csv", next(DATA.glob("warming/HadCRUT*"))):
        with TemporaryDirectory() as folder:
            used = command(Path(folder), f"indicator attribute {record} --out out")
        print(f"{record.name}: {used.wall:.1f} s, {used.cpu:.1f} CPU s, {used.peak_gib:.2f} GiB")


if __name__ == "__main__":
    logging.getLogger("climsignal").setLevel(logging.ERROR)
    parts = {part.__name__: part for part in (assessed, projections, false_detections, speed)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
