"""Attribution against the assessed values, planted truth and records without human warming."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from benchmarks.attribution import false_detection_rates
from climsignal import Emulator, InputError, SyntheticEarth, attribute, open_ensemble, synthetic_forcing
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.models import MODELS, SyntheticModel

YEARS = np.arange(1850, 2025)


@pytest.fixture(scope="module")
def builtin():
    return Emulator.load("builtin:cmip6", "cpu")


@pytest.fixture(scope="module")
def igcc(shared_data):
    return pd.read_csv(shared_data / "warming/igcc_observed.csv")


@pytest.fixture(scope="module")
def series():
    """A made-up global mean."""
    values = 1.2 * ((YEARS - 1850) / 170) ** 3 + 0.1 * np.random.default_rng(0).standard_normal(len(YEARS))
    return pd.DataFrame({"year": YEARS, "anomaly": values})


def headline(results, edge=""):
    return results[f"period_attributed{edge}"].isel(simulation=0).to_series()


def width(results):
    return (headline(results, "_upper") - headline(results, "_lower"))["human"]


def on_grid(series, months=False):
    """Maps whose every cell has the series, on top of a climate."""
    grid = regular_grid(12, 18)
    time = xr.date_range("1850", periods=len(YEARS) * (12 if months else 1), freq="MS" if months else "YS")
    steps = xr.DataArray(series["anomaly"].values.repeat(12 if months else 1), {"time": time})
    climate = 302 - 42 * np.sin(np.radians(grid["lat"])) ** 2 + 0 * grid["lon"]
    seasons = grid["lat"] / 6 * np.cos(np.pi * steps["time.month"] / 6) * months
    return (
        (steps + climate + seasons)
        .transpose("time", ...)
        .drop_attrs(deep=False)
        .assign_attrs(units="K")
        .to_dataset(name="tas")
    )


@pytest.mark.parametrize("forcing", [None, "warming/igcc_forcing.csv"])
def test_the_assessed_warming_is_matched(shared_data, builtin, forcing, caplog):
    record = shared_data / "warming/igcc_observed.csv"
    found = attribute(record, emulator=builtin, forcing=forcing and shared_data / forcing)
    assessed, best = pd.read_csv(shared_data / "warming/igcc_attributed.csv").iloc[1], headline(found)
    assert found["period"].item() == "2015–2024" and assessed["timebound_lower"] == 2015
    assert best["human"] == pytest.approx(assessed["anthropogenic_p50"], abs=0.1)
    assert best["natural"] == pytest.approx(assessed["natural_p50"], abs=0.1)
    assert best["greenhouse"] == pytest.approx(assessed["ghg_p50"], abs=0.2)
    assert found["period_observed"].item() == pytest.approx(1.24, abs=0.005)
    assert caplog.text.count("does not use these columns") == bool(forcing)


def test_a_later_start_widens_the_interval_which_still_holds_the_assessed_value(igcc, builtin):
    found = [attribute(igcc[igcc["time"] > year], emulator=builtin) for year in (1850, 1920, 1979)]
    assert width(found[0]) < width(found[1]) < width(found[2])
    assert all(headline(each, "_lower")["human"] < 1.22 < headline(each, "_upper")["human"] for each in found)
    assert [each["observes_base"].item() for each in found] == [True, False, False]


def test_records_without_human_warming_seldom_show_it(shared_data):
    rates = false_detection_rates(shared_data, 4, [1850])
    assert rates["records"].sum() > 60 and rates[1850].mean() <= 0.05


def test_the_parts_add_up_and_are_measured_from_preindustrial_years(series, builtin):
    found = attribute(series, emulator=builtin, period=(1990, 1999)).swap_dims(time="year")
    parts = found["attributed"]
    np.testing.assert_allclose(
        parts.sel(agent=["greenhouse", "aerosol"]).sum("agent"), parts.sel(agent="human"), atol=1e-9
    )
    np.testing.assert_allclose(parts.sel(year=slice(1850, 1900)).mean("year"), 0, atol=1e-9)
    np.testing.assert_allclose(parts.sel(year=slice(1990, 1999)).mean("year"), found["period_attributed"])


def test_planted_causes_are_found_with_the_users_emulator_and_table():
    """The synthetic Earth's own responses to each agent are the truth."""
    years = np.arange(1850, 2061)
    agents = {
        "greenhouse": 4.5 * ((years - 1850) / 200) ** 3,
        "aerosol": -np.exp(-(((years - 1985) / 35) ** 2)),
        "natural": 0.5 * np.sin((years - 1850) / 9),
    }

    def table(total, **columns):
        empty = synthetic_forcing().query("scenario == 'high' and year <= 2060").reset_index(drop=True)
        return empty.drop(columns="co2_ppm").assign(erf_total_wm2=total, **columns)

    earth, options = SyntheticEarth(regular_grid(4, 6), cooling=None), {"variables": ["tas"], "annual": True}
    full = table(sum(agents.values()), erf_aerosol_wm2=agents["aerosol"], erf_solar_wm2=agents["natural"])
    runs = earth.simulate(full, "high", (1850, 2060), 1, list(MODELS), **options).runs
    observed, model = (1850, 2020), SyntheticModel("Observed", 2.7)
    record = earth.simulate(full, "high", observed, 1, model, **options).runs
    found = attribute(record, emulator=Emulator().fit(runs, full), forcing=full)
    assert found.attrs["synthetic"] == "yes"
    for agent, forcing in (agents | {"human": agents["greenhouse"] + agents["aerosol"]}).items():
        forced = earth.simulate(table(forcing), "high", observed, 1, model, **options).forced
        mean = forced["tas"].weighted(forced["area"]).mean(["lat", "lon"]).values[0]
        truth = mean[-10:].mean() - mean[:51].mean()
        assert headline(found)[agent] == pytest.approx(truth, abs=0.12), agent
    with pytest.raises(InputError, match="no aerosol forcing"):
        attribute(record, emulator=Emulator(inputs="erf_total_wm2").fit(runs, full), forcing=full)


@pytest.mark.parametrize("months", [False, True])
def test_a_whole_grid_gives_what_its_mean_gives_and_moving_gaps_do_not_shift_it(series, builtin, months):
    grid = on_grid(series, months)
    reach = (30 + 0.5 * (grid["time.year"] - 1850)).clip(max=80)
    patchy = grid.where(abs(grid["lat"]) < reach)
    plain, whole, gappy = (attribute(each, emulator=builtin) for each in (series, grid, patchy))
    np.testing.assert_allclose(whole["attributed"], plain["attributed"], atol=5e-3)
    np.testing.assert_allclose(gappy["observed"], plain["observed"], atol=2e-3)
    # The poles, which it lacks, warm fastest.
    assert 0.01 < headline(gappy)["human"] - headline(plain)["human"] < 0.2


def test_realisations_are_the_error_of_observation_as_columns_or_as_members(series, builtin):
    drift = np.outer((YEARS[-1] - YEARS) / 175, np.random.default_rng(1).normal(0, 0.3, 20))
    values = series["anomaly"].values[:, None] + drift - drift.mean(1, keepdims=True)
    wide = pd.DataFrame(values, columns=[f"Realization {n + 1}" for n in range(20)]).assign(Time=YEARS)
    long = wide.melt("Time", var_name="member", value_name="tas")
    plain, columns, members = (attribute(each, emulator=builtin) for each in (series, wide, long))
    assert columns["realisations"].values.tolist() == members["realisations"].values.tolist() == [20]
    np.testing.assert_allclose(members["attributed_upper"], columns["attributed_upper"], atol=1e-3)
    assert width(columns) > 1.3 * width(plain)


def test_members_of_a_climate_model_are_records_of_their_own(shared_data, builtin):
    runs = open_ensemble(shared_data / "cmip6/tas_global_members.nc").isel(time=slice(175))
    chosen = np.flatnonzero((runs["model"] == "MIROC6") & (runs["scenario"] == "ssp245"))[:3]
    assert attribute(runs.isel(simulation=chosen), emulator=builtin).sizes["simulation"] == 3


@pytest.mark.parametrize(
    ("spoil", "options", "text"),
    [
        (lambda s: s[-29:], {}, "29 whole years"),
        (lambda s: s.assign(anomaly=100 * s["anomaly"]), {}, "no global mean temperature"),
        (lambda s: s.assign(anomaly=s["anomaly"] + 57), {}, "no global mean temperature"),
        (lambda s: s.rename(columns={"anomaly": "Land"}), {}, "part of the globe"),
        (lambda s: s[["year"]].assign(**{"pr (mm/day)": s["anomaly"] + 3}), {}, "is in mm/day"),
        (lambda s: s.assign(region="India"), {}, "mean of India"),
        (lambda s: s.rename(columns={"anomaly": "a"}).assign(b=s["anomaly"]), {}, "with --var"),
        (lambda s: on_grid(s).sel(lat=slice(0, 90)), {}, "covers 50%"),
        (lambda s: s, {"period": (2020, 2030)}, "within 1850–2024"),
        (lambda s: s, {"emulator": "builtin:sai"}, "5 families"),
    ],
)
def test_what_cannot_be_attributed_is_refused(series, builtin, spoil, options, text):
    with pytest.raises(InputError, match=text):
        attribute(spoil(series), **{"emulator": builtin} | options)


def test_a_variable_is_chosen_by_the_name_in_its_file(shared_data, builtin):
    record = next(shared_data.glob("observed/BEST*"))
    xr.testing.assert_equal(*(attribute(record, emulator=builtin, variables=name) for name in ("st", None)))


@pytest.mark.parametrize("months", [[""], range(1, 13)])
def test_berkeley_earths_text_is_read_with_air_over_sea_ice(series, builtin, tmp_path, months):
    def block(factor):
        heading = "Month,  Anomaly, Unc." if months[0] else "Annual Anomaly, Annual Unc."
        rows = (f"  {int(y)}  {m}  {factor * x:.5f}  0.1  NaN\r\n" for y, x in series.values for m in months)
        return f"% Year, {heading}, Five-year Anomaly\r\n \r\n{''.join(rows)} \r\n"

    file = tmp_path / "Land_and_Ocean.txt"
    file.write_bytes(
        f"% Land-surface and ocean, °C\r\n{block(1)}% Water below sea ice\r\n{block(0.8)}".encode("latin-1")
    )
    found, expected = (attribute(each, emulator=builtin)["attributed"].values for each in (file, series))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    file.write_text(f"% The land-surface average\n{block(1.4)}")
    with pytest.raises(InputError, match="land alone"):
        attribute(file, emulator=builtin)


def test_countries_are_no_global_temperature(shared_data, builtin):
    with pytest.raises(InputError, match="do not surround the globe"):
        attribute(shared_data / "observed/countries.nc", emulator=builtin)


def test_the_command_leads_with_the_answer(shared_data, cli, tmp_path):
    done = cli(
        "indicator", "attribute", next(shared_data.glob("warming/HadCRUT*")), "--out", tmp_path / "out"
    )
    results = xr.load_dataset(tmp_path / "out/results.nc")
    (metrics,) = json.loads((tmp_path / "out/metrics.json").read_text())["attribution"]
    assert (
        done.out.startswith(f"Humans caused {metrics['human']:.2f} K") and abs(metrics["human"] - 1.22) < 0.1
    )
    assert results["attributed"].sizes == {"simulation": 1, "agent": 4, "time": 175}
    assert results["agent"].values.tolist() == ["human", "greenhouse", "aerosol", "natural"]
    assert results["realisations"].item() == 200
    heights = [bar.get_height() for bar in results.climsignal.plot().axes[0].patches]
    np.testing.assert_allclose(heights, [metrics["observed"], *headline(results)])
    assert "blend sea surface" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
