"""MESMER's side of `benchmarks.peers`. It runs in MESMER's environment, and only calls its public API.

    mesmer_side.py fit MODEL FILE...
    mesmer_side.py warming MODEL CSV FILE...
    mesmer_side.py run MODEL CSV MEMBERS OUT

MESMER (Beusch et al. 2020) goes from the global mean to annual maps, and MESMER-M (Nath et al. 2022) from
those to months.
"""

import pickle
import sys
import time
from pathlib import Path

import mesmer
import numpy as np
import pandas as pd
import xarray as xr
from mesmer import stats

BASE = slice("2015", "2034")
# As in MESMER's tutorials. The search through the radii stops once the likelihood falls.
SMOOTHING_YEARS, MOST_LAGS, FOLDS, SPIN_UP = 50, 12, 30, 20
RADII_KM = range(2000, 10_001, 1000)


def _read(paths: list[str]) -> tuple[xr.DataArray, xr.DataArray]:
    """Monthly (run, time, gridcell) temperatures with each run's `scenario`, and each cell's weight."""
    files = [xr.open_dataset(path) for path in paths]
    tas = xr.concat([file["tas"] for file in files], "run")
    tas["scenario"] = "run", [file.attrs["experiment_id"] for file in files]
    area = abs(np.sin(np.radians(files[0]["lat_bnds"])).diff("bnds").squeeze()) * xr.ones_like(tas["lon"])
    return mesmer.grid.stack_lat_lon(tas), mesmer.grid.stack_lat_lon(area / area.sum())


def _annual(monthly: xr.DataArray) -> xr.DataArray:
    return monthly.coarsen(time=12).mean()


def _forced(global_mean: xr.DataArray) -> xr.DataArray:
    by_scenario = global_mean.groupby("scenario").mean()
    return stats.lowess(by_scenario, "time", n_steps=SMOOTHING_YEARS, use_coords=False)


def _pooled(runs: xr.DataArray) -> xr.DataArray:
    return runs.stack(sample=("run", "time"), create_index=False).transpose("sample", ...)


def _localised(search, residuals: xr.DataArray, localiser: dict) -> xr.DataArray:
    started = time.process_time()
    found = search(residuals, xr.ones_like(residuals["time"], float), localiser, "time", k_folds=FOLDS)
    print(f"Radii {found['localization_radius'].values} km, found in {time.process_time() - started:.0f} s")
    return found["localized_covariance"]


def _fit_years(annual: xr.DataArray, area: xr.DataArray, localiser: dict) -> dict:
    global_mean = annual.dot(area)
    forced = _forced(global_mean).sel(scenario=annual["scenario"])
    unforced = global_mean - forced
    order = stats.select_ar_order_scen_ens(unforced, dim="time", ens_dim="run", maxlag=MOST_LAGS)
    predictors, scaling = {"forced": _pooled(forced), "unforced": _pooled(unforced)}, stats.LinearRegression()
    scaling.fit(predictors, _pooled(annual), "sample")
    residuals = scaling.residuals(predictors, _pooled(annual)).transpose("sample", "gridcell")
    by_run = annual.copy(data=residuals.values.reshape(annual.shape))
    local_ar = stats.fit_auto_regression_scen_ens(by_run, dim="time", ens_dim="run", lags=1)
    covariance = _localised(stats.find_localized_empirical_covariance, residuals, localiser)
    return {
        "global_ar": stats.fit_auto_regression_scen_ens(unforced, dim="time", ens_dim="run", lags=order),
        "scaling": scaling,
        "local_ar": local_ar,
        "covariance": stats.adjust_covariance_ar1(covariance, local_ar["coeffs"]),
    }


def _fit_months(annual: xr.DataArray, monthly: xr.DataArray, localiser: dict) -> dict:
    years, months = _pooled(annual), _pooled(monthly)
    harmonics, transformer = stats.HarmonicModel(), stats.YeoJohnsonTransformer("constant")
    harmonics.fit(years, months)
    residuals = harmonics.residuals(years, months)
    lambdas = transformer.fit(years, residuals)
    normal = transformer.transform(years, residuals, lambdas)["transformed"]
    monthly_ar, innovations = stats.fit_auto_regression_monthly(normal)
    search = stats.find_localized_empirical_covariance_monthly
    return {
        "harmonics": harmonics,
        "lambdas": lambdas,
        "monthly_ar": monthly_ar,
        "monthly_covariance": _localised(search, innovations, localiser),
    }


def fit(model: str, *paths: str) -> None:
    tas, area = _read(list(paths))
    base = tas.sel(time=BASE).mean(["run", "time"])
    monthly = (tas - base).assign_coords(run=range(len(paths)))
    annual = _annual(monthly)
    distances = mesmer.geospatial.geodist_exact(tas["lon"], tas["lat"])
    localiser = stats.gaspari_cohn_correlation_matrices(distances, RADII_KM)
    fitted = _fit_years(annual, area, localiser) | _fit_months(annual, monthly, localiser)
    Path(model).write_bytes(pickle.dumps(fitted | {"base": base, "months": tas["time"]}))


def warming(model: str, table: str, *paths: str) -> None:
    """The forced global mean of the runs in `paths`, above the base period of the training runs."""
    tas, area = _read(list(paths))
    forced = _forced(_annual(tas - pickle.loads(Path(model).read_bytes())["base"]).dot(area))
    by_year = forced.assign_coords(time=forced["time"].dt.year).rename(time="year")
    by_year.to_series().rename("gmt").to_csv(table)


def run(model: str, table: str, members: str, out: str) -> None:
    """A hundred at a time, to bound its memory."""
    fitted = pickle.loads(Path(model).read_bytes())
    batches = [_draw(fitted, table, 100, 3 * batch) for batch in range(int(members) // 100)]
    xr.concat(batches, "simulation").to_dataset(name="tas").to_netcdf(out)


def _draw(fitted: dict, table: str, count: int, seed: int) -> xr.DataArray:
    months, scaling = fitted["months"], fitted["scaling"]
    years = _annual(xr.zeros_like(months, float))["time"]
    forced = xr.DataArray(pd.read_csv(table)["gmt"].to_numpy(), {"time": years})
    drawing = {"time": years, "realisation": count, "buffer": SPIN_UP}
    unforced = stats.draw_auto_regression_uncorrelated(fitted["global_ar"], seed=seed, **drawing)["samples"]
    local = stats.draw_auto_regression_correlated(
        fitted["local_ar"], fitted["covariance"], seed=seed + 1, **drawing
    )
    annual = scaling.predict({"forced": forced, "unforced": unforced})["prediction"] + local["samples"]
    normal = stats.draw_auto_regression_monthly(
        fitted["monthly_ar"],
        fitted["monthly_covariance"],
        time=months,
        n_realisations=count,
        seed=seed + 2,
        buffer=SPIN_UP,
    )["samples"]
    weather = stats.YeoJohnsonTransformer("constant").inverse_transform(annual, normal, fitted["lambdas"])
    harmonics = stats.HarmonicModel.from_params(fitted["harmonics"].params.expand_dims(realisation=count))
    tas = harmonics.predict(annual, months) + weather["inverted"] + fitted["base"]
    return mesmer.grid.unstack_lat_lon(tas.astype("f4").rename(realisation="simulation"))


if __name__ == "__main__":
    {"fit": fit, "warming": warming, "run": run}[sys.argv[1]](*sys.argv[2:])
