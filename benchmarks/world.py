"""`python -m benchmarks.world [PART...]`: the figures of docs/world.md."""

import sys
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.skill import DATA
from climsignal import Emulator, open_ensemble, read_outlines
from climsignal.data.countries import country_shares
from climsignal.data.families import model_family
from climsignal.emulator.builtin.coefficients import STEP_RUNS
from climsignal.emulator.builtin.emulators import bare, fit_steps
from climsignal.emulator.builtin.world import CALIBRATION_YEARS, FITTED_SSPS, TESTED_SSPS, fit_world
from climsignal.emulator.builtin.world_patterns import population_weights
from climsignal.emulator.response import zonal
from climsignal.emulator.years import step_shares
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import region_weights

PERIODS, RECENT = ((2021, 2040), (2041, 2060), (2081, 2100)), (1995, 2014)
SHARES = step_shares(12).astype(np.float32)


def annual_means(emulator, scenario, years, members, weights, inputs=None, forced=False):
    """Each variable's (member, year, region), for (region, cell) `weights`. `inputs` takes the year."""
    step, batches = emulator.step_expected if forced else emulator.step, []
    for first in range(0, members, 20):
        state = emulator.start(None, scenario, years[0], range(first, min(first + 20, members)), paired=True)
        each = [step(state, inputs and inputs(year)) for year in range(years[0], years[1] + 1)]
        batches.append({v: np.stack([SHARES @ y[v] @ weights.T for y in each], 1) for v in each[0]})
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _normalised(weights):
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _countries(cells):
    """(country and then the globe, cell) weights without Antarctica, and the countries' codes."""
    shares = country_shares(cells).drop_sel(country="Antarctica")
    return _normalised(np.vstack([cells.stack(shares), np.ones(len(cells))]) * cells.area), shares[
        "code"
    ].values


def warming(world, members=1000):
    """Quantiles of the members' forced global warming, less AR6's. It counts from 1995–2014, plus 0.85 K."""
    assessed = pd.read_csv(DATA / "warming/ar6_assessed.csv", index_col=[1, 0]) + 0.85
    response, driver, rows = world.model.response.parts["response"], world.model.driver, {}
    for scenario in (*FITTED_SSPS, *TESTED_SSPS):
        features = driver.features(world.schedule(None, scenario, 1850), range(1850, 2101)).mean(2)
        series = response.amplitudes(features, response.draws(range(members), 0)).warming[..., 0].numpy()
        means = {
            p: series[:, p[0] - 1850 : p[1] - 1849].mean(1)
            for p in (*PERIODS, RECENT, (1850, 1900), (2015, 2024))
        }
        for period in PERIODS:
            for base, offset in ((RECENT, 0.85), ((1850, 1900), 0)):
                found = np.quantile(means[period] - means[base] + offset, [0.05, 0.5, 0.95])
                rows[base[0], scenario, period[0]] = found - assessed.loc[scenario, period[0]]
        if scenario == "ssp245":
            recent = np.quantile(means[2015, 2024] - means[1850, 1900], [0.05, 0.5, 0.95])
    return pd.DataFrame(rows).T.sort_index(), recent


def _without(world, model, sai=None):
    parts = world.model.response.parts
    refitted = fit_world(DATA, world.layout, parts["marginals"], world.model.variability, model, sai)
    return Emulator(device="cpu")._hold([refitted])


def _sai_without_maps(model):
    """`builtin:sai`, fitted again without that model's mean maps in its prior."""
    with patch.dict(zonal.zonal_fits("tas")) as maps:
        del maps[model]
        models = [bare(fit_steps(DATA, path)) for path in sorted(DATA.glob(STEP_RUNS))]
    return Emulator(device="cpu")._hold(models)


def injection(world, members=200, leave_out=True):
    """By country, per K of cooling: the response to ARISE and G1, and its remainder."""
    # ARISE's rates in UKESM1 are not at hand: an even ramp at its four latitudes stands in. G1 is even depth.
    experiments = {
        ("UKESM1-0-LL", "ukesm1_arise.nc", ("arise", "ssp245", "baseline")): lambda year: {
            f"injection_{site}": 0.1 * max(year - 2034, 0) for site in ("30s", "15s", "15n", "30n")
        },
        ("NorESM1-M", "noresm1_g1.nc", ("G1", "abrupt4xCO2", "piControl")): lambda year: {
            "aod": 0.2 * (year >= 2035)
        },
    }
    weights, fine, rows = _countries(world.cells)[0], _countries(Cells(regular_grid(72, 144)))[0], {}
    for (model, file, scenarios), inputs in experiments.items():
        emulator = _without(world, model, _sai_without_maps(model)) if leave_out else world
        maps = xr.load_dataset(DATA / "sai/maps" / file).sel(scenario=list(scenarios))
        maps = maps.sel(season="ANN") if "season" in maps.dims else maps
        real = {name: maps[name].values.reshape(3, 1, -1) @ fine.T for name in ("tas", "pr")}
        cooled, warmed = (
            annual_means(emulator, "ssp245", (2013, 2069), members, weights, given, forced=True)
            for given in (inputs, None)
        )
        drawn = {
            n: [cooled[n][:, -20:].mean(1), warmed[n][:, -20:].mean(1), warmed[n][:, :20].mean(1)]
            for n in real
        }
        for name in real:
            truth, ours = (_per_kelvin(one[name], one["tas"]) for one in (real, drawn))
            low, high = np.quantile(ours, [0.05, 0.95], axis=1)
            inside = ((low <= truth[:, 0]) & (truth[:, 0] <= high)).mean(1)
            uniform = truth[0, 0] - np.mean(real[name][0, 0, -1] - real[name][1, 0, -1]) / (
                real["tas"][0, 0, -1] - real["tas"][1, 0, -1]
            )
            rows[scenarios[0], name] = {
                "rmse": np.sqrt(np.mean((ours[0].mean(0) - truth[0, 0]) ** 2)),
                "rmse of a uniform change": np.sqrt(np.mean(uniform**2)),
                "response inside": inside[0],
                "response half-width": np.mean(high - low, 1)[0] / 2,
                "remainder inside": inside[1],
                "remainder half-width": np.mean(high - low, 1)[1] / 2,
                "remainder rms": np.sqrt(np.mean(truth[1] ** 2)),
            }
    return pd.DataFrame(rows).T


def _per_kelvin(means, temperatures):
    """(response and remainder, member, country), from the cooled, warmed and base (member, region)."""
    cooling, warming = (
        (means[i] - means[i + 1])[:, :-1] / (temperatures[i] - temperatures[i + 1])[:, -1:] for i in (0, 1)
    )
    return np.stack([cooling, cooling - warming])


def _slopes(emulator, weights, members, scenario):
    """Each variable's (member, region) forced change per K, between the periods' middle years."""
    before, after = (
        annual_means(emulator, scenario, (y, y), members, weights, forced=True) for y in (2005, 2090)
    )
    change = {name: (after[name] - before[name])[:, 0] for name in after}
    return {name: values[:, :-1] / change["tas"][:, -1:] for name, values in change.items()}


def regions(world, members=200):
    """Whether each real run's change from 1995–2014 to 2080–2099, per K, is in its left-out 90 % interval."""
    runs, globe = (
        xr.load_dataset(DATA / "cmip6/pr_tas_land_regions.nc"),
        open_ensemble(DATA / "cmip6/tas_global_members.nc"),
    )
    globe = globe["tas"].squeeze().load()
    globe = globe.isel(time=globe["year"].isin(range(2080, 2100))).mean("time") - globe.isel(
        time=globe["year"].isin(range(1995, 2015))
    ).mean("time")
    warmings = globe.to_dataframe().groupby(["model", "scenario"])["tas"].mean()
    changes = runs[["tas", "pr"]].sel(year=slice(2080, 2099)).mean("year") - runs.sel(
        year=slice(*RECENT)
    ).mean("year")
    outlines, cells = read_outlines(DATA / "static/ar6_regions.geojson"), world.cells
    weights = _normalised(np.stack([region_weights(cells, outlines[name]) for name in runs["region"].values]))
    drawn, forced = (
        annual_means(world, "ssp245", (2011, 2050), 40, weights, forced=f) for f in (False, True)
    )
    noise = {
        n: np.diff((drawn[n] - forced[n]).reshape(40, 2, 20, -1).mean(2), axis=1)[:, 0].std(0) for n in drawn
    }
    random, rows = np.random.default_rng(0), []
    families = np.array([model_family(name) for name in runs["model"].values])
    for family in np.unique(families):
        relatives = changes.isel(simulation=families == family)
        emulator = _without(world, relatives["model"].values[0])
        slopes = cache(partial(_slopes, emulator, np.vstack([weights, world.layout.weights[:1]]), members))
        for run in (relatives.isel(simulation=index) for index in range(relatives.sizes["simulation"])):
            if not np.isfinite(size := warmings.get((run["model"].item(), run["scenario"].item()), np.nan)):
                continue
            for name, slope in slopes(run["scenario"].item()).items():
                truth, row = run[name].values / size, {}
                varied = slope + noise[name] / size * random.standard_normal(slope.shape)
                for label, values in {"inside": varied, "inside without variability": slope}.items():
                    low, high = np.quantile(values, [0.05, 0.95], axis=0)
                    row[label] = np.mean((low <= truth) & (truth <= high))
                row["square error"] = np.mean((slope.mean(0) - truth) ** 2)
                rows.append(
                    {
                        "variable": name,
                        "model": run["model"].item(),
                        "scenario": run["scenario"].item(),
                        **row,
                    }
                )
    return pd.DataFrame(rows)


def variability(world, years, members=20):
    """The spread of annual means by country over the observed, each about a quadratic trend."""
    codes, count = country_shares(world.cells)["code"].values, years[1] + 1 - years[0]
    observed = xr.load_dataset(DATA / "world/countries_monthly.nc").groupby("time.year").mean(skipna=False)
    observed, terms, rows = (
        observed.reindex(country=codes).sel(year=slice(*years)),
        np.vander(np.linspace(-1, 1, count), 3),
        {},
    )
    residual, area = (
        np.eye(count) - terms @ np.linalg.pinv(terms),
        world.cells.stack(country_shares(world.cells)),
    )
    weights = np.vstack([population_weights(DATA, world.cells), _normalised(area * world.cells.area)])
    for name, values in annual_means(world, "ssp245", years, members, weights).items():
        real = (residual @ observed[name].transpose("year", "country").values).std(0)
        for weighting, spread in zip(
            ("people", "area"), np.split((residual @ values).std((0, 1)), 2), strict=True
        ):
            ratios = (spread / real)[np.isfinite(real)]
            rows[name, weighting] = {
                "countries": len(ratios),
                "median ratio": np.median(ratios),
                "within 1.5": np.mean(np.abs(np.log(ratios)) < np.log(1.5)),
            }
    return pd.DataFrame(rows).T


def main(parts):
    world = Emulator.load("builtin:world", "cpu")
    pd.set_option("display.float_format", "{:.3f}".format, "display.width", 200, "display.max_columns", 20)
    if "warming" in parts:
        print(*warming(world), sep="\n")
    if "variability" in parts:
        print(
            *(variability(world, years) for years in ((1950, 2019), (CALIBRATION_YEARS[1] + 1, 2019))),
            sep="\n",
        )
    if "injection" in parts:
        print(injection(world))
    if "regions" in parts:
        scores = regions(world)
        by_model = scores.groupby(["variable", "model"]).mean(numeric_only=True)
        print(
            scores.groupby("variable").mean(numeric_only=True), by_model.groupby("variable").mean(), sep="\n"
        )
        print(
            scores.groupby(["variable", "scenario"]).mean(numeric_only=True),
            scores.nunique(),
            len(scores) // 2,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["warming", "variability", "injection", "regions"])
