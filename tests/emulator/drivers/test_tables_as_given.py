"""Tables that were misread or ignored in part. Each gives the climate of a clean one, or is refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import Emulator, InputError, open_ensemble
from climsignal.runtime.notices import collect_notices

YEARS = np.arange(2035, 2061)


@pytest.fixture(scope="module")
def sai():
    return Emulator.load("builtin:sai").select(["UKESM1-0-LL"])


@pytest.fixture(scope="module")
def by_warming(shared_data):
    runs = open_ensemble(sorted(shared_data.glob("maps/tas_ann_IPSL-*"))).load()
    return Emulator(driver="gmt", model="linear").fit(runs.isel(simulation=runs["scenario"] != "ssp126"))


def global_mean(emulator, table, scenario, year):
    forced = emulator.forced_response(table, scenario, (year, year))
    return forced["tas"].weighted(forced["area"]).mean(["time", *forced["area"].dims]).values


def injection(scenario="ssp245-sai", **columns):
    return pd.DataFrame({"scenario": scenario, "year": YEARS, **columns})


@pytest.mark.parametrize(
    "columns",
    [
        {"injection_30N (Tg S/yr)": 6.006},
        {"injection_30N [kt SO2 per year]": 12000},
        {"INJECTION_30N (TGS/YR)": 6.006},
        {"injection_30N_TgS": 6.006},
        {"injection_30N": 1, "unit": "Tg/month"},
        {"injection_30N": 6.006, "injection_30N_units": "Mt S yr-1"},
        {"variable": "injection_30N", "value": 6.006, "unit": "Tg S/yr"},
        {"injection_30N": 12, "injection_total": 12, "notes": "none", "Emissions|Sulfur": 40},
    ],
)
def test_stated_units_give_the_climate_of_the_same_injection(sai, columns):
    right = global_mean(sai, injection(injection_30N=12), "ssp245-sai", 2050)
    assert global_mean(sai, injection(**columns), "ssp245-sai", 2050) == pytest.approx(right, abs=1e-3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        *(
            ({name: 5}, f"{name.lower()} names no latitude")
            for name in (
                "injection_eq",
                "SO2_eq",
                "Equator",
                "15S",
                "injecton_30S",
                "injection_total",
                "saod",
            )
        ),
        ({"erf_aersol_wm2": -0.5}, "Call it erf_aerosol_wm2"),
        ({"injection_30S": ["off"] * 20 + [5] * 6}, "'off' under injection_30S is not a number"),
        ({"total forcing in W/m2": 5}, "Call it erf_total_wm2"),
        ({"erf_ch4_wm2": 0.9}, "erf_ch4_wm2 would be ignored"),
        ({"injection_30S": "on"}, "'on' under injection_30S"),
        ({"season": "MAM"}, "season, which would be ignored"),
        ({"units": "W/m2"}, "cannot be converted to Tg SO2/yr"),
        ({"injection_30S (Tg S/yr)": 1, "units": "Tg SO2/yr"}, "Keep the one that is right"),
        ({"injection_30S": 1000}, "an injection of 1012 in 2035"),
        ({"injection_30S": 150, "injection_0N": 150}, "an injection of 312"),
        ({"scenario": ["ssp245-sia"] * 5 + ["ssp245-sai"] * 21}, "rows of ssp245-sia end where"),
        ({"scenario": ["ramp"] * 5 + ["ssp245-sai"] * 21}, "rows of ramp end where"),
    ],
)
def test_nothing_beside_a_valid_injection_is_dropped(sai, columns, message):
    with pytest.raises(InputError, match=message):
        global_mean(sai, injection(injection_30N=12).assign(**columns), "ssp245-sai", 2050)


def test_a_slip_in_the_name_of_one_variable_or_member_is_refused(sai):
    total = injection(variable="erf_total_wm2", value=np.linspace(3.7, 4.6, len(YEARS)))
    long = pd.concat([total, injection("ssp245-sia", variable="injection_0N", value=12)])
    with pytest.raises(InputError, match="ssp245-sia has aerosol but lacks other inputs"):
        global_mean(sai, long, "ssp245-sai", 2050)
    slipped = injection(["ssp245_sal"] * 5 + ["ssp245-sai"] * 21, member="b", injection_0N=12)
    with pytest.raises(InputError, match="rows of ssp245_sal end where"):
        sai.run(pd.concat([injection(member="a", injection_0N=12), slipped]), "ssp245-sai", (2050, 2050), 2)


def test_a_column_of_unknown_meaning_is_named(sai):
    with collect_notices() as notices:
        global_mean(sai, injection(injection_30N=12, cost=3), "ssp245-sai", 2050)
    assert "The emulator does not use these columns of the table: cost." in notices


def test_an_injection_that_starts_within_a_year_is_not_cut(sai):
    monthly = injection(injection_30N=12).merge(pd.DataFrame({"month": range(1, 13)}), "cross")
    with pytest.raises(InputError, match="starts within 2035"):
        global_mean(sai, monthly.iloc[6:], "ssp245-sai", 2050)


def test_names_that_differ_by_a_decimal_point_are_two_scenarios(sai):
    small, large = injection("ssp245-1.5Tg", injection_0N=1.5), injection("SSP2-4.5_15Tg", injection_0N=15)
    both = pd.concat([small, large], ignore_index=True)
    assert global_mean(sai, both, "ssp245-15Tg", 2050) < global_mean(sai, both, "ssp245-1.5Tg", 2050) - 0.5
    with pytest.raises(InputError, match="no scenario"):
        global_mean(sai, large, "ssp245-1.5Tg", 2050)


@pytest.mark.parametrize("start", [2030, 2050, 2080])
def test_forcing_that_starts_late_from_zero_is_refused(sai, shared_data, start):
    table = pd.read_csv(shared_data / "static" / "forcing_by_agent.csv").query(f"year >= {start}")
    for name, rows in table.groupby("scenario"):
        if name.startswith("ssp"):
            assert np.isfinite(global_mean(sai, rows.assign(scenario="mine"), "mine", 2090)).all()
    total = rows["erf_total_wm2"]
    with pytest.raises(InputError, match="different baselines"):
        global_mean(sai, rows.assign(scenario="mine", erf_total_wm2=total - total.iloc[0]), "mine", 2090)


def test_forcing_that_starts_again_after_the_historical_rows_is_refused(sai, shared_data):
    rows = pd.read_csv(shared_data / "static" / "forcing_by_agent.csv").query("scenario == 'ssp245'")
    is_past = rows["year"] < 2015
    rows["scenario"], rows["erf_total_wm2"] = (
        np.where(is_past, "historical", "mine"),
        rows["erf_total_wm2"] - 2.5 * ~is_past,
    )
    with pytest.raises(InputError, match="different baselines"):
        global_mean(sai, rows, "mine", 2090)


def warming(first=1850):
    """Zero over 1850–1900, 0.85 K over 1995–2014 and 2.56 K in 2090."""
    years = np.arange(first, 2101)
    return pd.DataFrame({"year": years, "gmt": np.interp(years, [1900, 1970, 2100], [0, 0.16, 2.76])})


@pytest.mark.parametrize(
    ("first", "shift"),
    [*((first, shift) for first in (1850, 1980, 2015, 2030) for shift in (-0.85, 13.7)), (1940, -0.28)],
)
def test_warming_on_another_base_is_refused(by_warming, first, shift):
    assert np.isfinite(global_mean(by_warming, warming(first), "mine", 2090))
    with pytest.raises(InputError, match="above the base period"):
        global_mean(by_warming, warming(first).eval(f"gmt = gmt + {shift}"), "mine", 2090)


def test_warming_from_a_later_base_is_refused_in_a_fit(shared_data):
    table = warming().eval("gmt = gmt - 0.85").assign(scenario="historical")
    with pytest.raises(InputError, match=r"averages -0\.85 K"):
        Emulator(driver="gmt").fit(sorted(shared_data.glob("maps/tas_ann_IPSL-*historical*")), table)


@pytest.mark.parametrize(
    ("heading", "first", "scale", "shift"),
    [
        ("gmt (K)", 2015, 1, 0),
        ("GSAT [°C]", 2015, 1, 0),
        ("gmt (°F)", 1850, 1.8, 0),
        ("gmt (K above 1995–2014)", 2015, 1, -0.85),
        ("Temperature (°C relative to 1961-1990)", 1850, 1, -0.28),
    ],
)
def test_a_heading_may_state_units_and_base(by_warming, heading, first, scale, shift):
    table = warming(first).eval(f"gmt = gmt * {scale} + {shift}").rename(columns={"gmt": heading})
    right = global_mean(by_warming, warming(first), "mine", 2090)
    assert global_mean(by_warming, table, "mine", 2090) == pytest.approx(right, abs=1e-3)


def test_titles_that_state_a_base_or_units_are_heeded(by_warming, sai, tmp_path):
    table = warming(2060).eval("gmt = gmt - 0.85").to_csv(index=False)
    (path := tmp_path / "table.csv").write_text(f"# Warming relative to 1995-2014\n{table}")
    right = global_mean(by_warming, warming(2060), "mine", 2090)
    assert global_mean(by_warming, path, "mine", 2090) == pytest.approx(right, abs=1e-3)
    table = injection(injection_30N=6).to_csv(index=False)
    path.write_text(f"Rates in Tg SO2 per year\n{table}")
    assert np.isfinite(global_mean(sai, path, "ssp245-sai", 2050))
    path.write_text(f"Rates in Tg S per year\n{table}")
    with pytest.raises(InputError, match="speaks of Tg S per year"):
        global_mean(sai, path, "ssp245-sai", 2050)


def fair_temperature():
    """As FAIR.temperature: at each New Year, above 1750, by layer. The surface is `warming` × 1 and 1.5."""
    bounds = np.arange(1750.0, 2102)
    surface = np.interp(bounds - 0.5, warming()["year"], warming()["gmt"])[:, None] * [1, 1.5] + [0.1, 0.2]
    coords = {"timebounds": bounds, "scenario": ["mine"], "config": [1234, 2451], "layer": [0, 1, 2]}
    return xr.DataArray(surface[:, None, :, None] * [1, 0.6, 0.2], coords, list(coords))


def save_as_magicc(temperature, path):
    """As scmdata saves MAGICC's runs."""
    annual = temperature.sel(layer=0, scenario="mine").rolling(timebounds=2).mean().shift(timebounds=-1)
    table = annual.to_pandas().dropna().T.rename(columns=lambda year: f"{year:.0f}-01-01 00:00:00")
    labels = {"climate_model": "MAGICCv7.5.3", "model": "IAM", "region": "World", "scenario": "mine"}
    labels |= {"unit": "K", "variable": "Surface Air Temperature Change"}
    pd.concat([pd.DataFrame(labels, table.index), table], axis=1).to_csv(path, index_label="run_id")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("long.csv", lambda array, path: array.to_dataframe("temperature").to_csv(path)),
        ("unnamed.csv", lambda array, path: array.to_series().to_csv(path)),
        ("wide.csv", lambda array, path: array.sel(scenario="mine", layer=0).to_pandas().to_csv(path)),
        ("array.nc", lambda array, path: array.to_netcdf(path)),
        ("all.nc", lambda array, path: array.rename("temperature", timebounds="timebound").to_netcdf(path)),
        ("magicc.csv", save_as_magicc),
        ("", None),
    ],
)
def test_a_simple_climate_models_own_output_is_a_warming_table(by_warming, tmp_path, name, save):
    if save:
        save(fair_temperature(), tmp_path / name)
    clean = [warming().eval(f"gmt = gmt * {factor}").assign(member=f"{factor}") for factor in (1, 1.5)]
    right = by_warming.run(pd.concat(clean), "mine", (2090, 2091), members=2)
    ours = by_warming.run(tmp_path / name if save else fair_temperature(), "mine", (2090, 2091), members=2)
    np.testing.assert_allclose(ours["tas"], right["tas"], atol=0.005)


def test_magiccs_text_output_is_a_warming_table(by_warming, tmp_path):
    title = "__MAGICC 6.X DATA OUTPUT FILE__\n &THISFILE_SPECIFICATIONS\n THISFILE_UNITS = K ,\n /\n\n"
    rows = [f"   {year:.0f}   {gmt + 0.15:.8e}   {2 * gmt:.8e}\n" for year, gmt in warming(1765).to_numpy()]
    (path := tmp_path / "DAT_SURFACE_TEMP.OUT").write_text(
        f"{title}  YEARS  GLOBAL  NH-LAND\n{''.join(rows)}"
    )
    right = global_mean(by_warming, warming(), "mine", 2090)
    assert global_mean(by_warming, path, "mine", 2090) == pytest.approx(right, abs=1e-3)


def test_ar6s_climate_table_gives_its_warming_and_its_forcing(by_warming, sai, shared_data):
    path, name = shared_data / "cases" / "ar6-climate-table" / "ar6.csv", "NGFS2_Current Policies"
    gained = global_mean(by_warming, path, name, 2090) - global_mean(by_warming, 0.0, name, 2090)
    assert gained == pytest.approx(2.648, abs=0.03)
    schedule = sai.schedule(path, name, 2020)
    total = schedule.between(2090, 2090)[..., schedule.columns.index("erf_total_wm2")]
    assert total == pytest.approx(5.511, abs=1e-3)


def test_a_level_may_have_units(by_warming, cli, tmp_path):
    by_warming.save(tmp_path / "model")
    runs = []
    for level in ("2", "2K", "+2 °C", "3.6F", "15.2"):
        options = ["--scenario", "x", "--years", "2000:2001", "--out", tmp_path / f"{len(runs)}.nc"]
        done = cli("emulator", "run", tmp_path / "model", "--warming", level, *options)
        runs += [open_ensemble(options[-1])["tas"]] if done.code == 0 else []
    assert len(runs) == 4 and "looks like a temperature" in done.err
    np.testing.assert_allclose(runs[1:], [runs[0]] * 3, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["injection_eq", "injection_-15", "rate_15S", "ijnection_15S", "30 south", "tropics"]
)
def test_a_second_place_is_not_taken_for_the_total_of_an_equal_first(sai, name):
    with pytest.raises(InputError, match="names no latitude"):
        global_mean(sai, injection(injection_30N=6, **{name: 6}), "ssp245-sai", 2050)


def test_a_lone_injection_without_a_latitude_is_refused_for_that(sai):
    with pytest.raises(InputError, match="names no latitude"):
        global_mean(sai, injection(injection_eq=6), "ssp245-sai", 2050)


@pytest.mark.parametrize(
    "columns",
    [
        {"injection_30N (teragrams of sulfur per year)": 6.006},
        {"injection_30N": 12, "cumulative_SO2": 12 * (YEARS - 2034), "Total SO2 (Tg/yr)": 12},
    ],
)
def test_units_in_words_and_sums_of_the_injection_change_nothing(sai, columns):
    right = global_mean(sai, injection(injection_30N=12), "ssp245-sai", 2050)
    assert global_mean(sai, injection(**columns), "ssp245-sai", 2050) == pytest.approx(right, abs=1e-3)


def test_a_title_in_million_tonnes_of_sulphur_is_heeded(sai, tmp_path):
    rows = injection(injection_30N=6).to_csv(index=False)
    (path := tmp_path / "table.csv").write_text(f"# Million tonnes of sulphur a year\n{rows}")
    with pytest.raises(InputError, match="above its header"):
        global_mean(sai, path, "ssp245-sai", 2050)


def test_fast_warming_does_not_hide_the_later_base_of_a_late_table(by_warming):
    table = pd.DataFrame({"scenario": "fast", "year": YEARS, "gmt": 1.75 + 0.04 * (YEARS - 2035)})
    assert np.isfinite(global_mean(by_warming, table, "fast", 2050))
    with pytest.raises(InputError, match="state its base"):
        global_mean(by_warming, table.assign(gmt=table["gmt"] - 0.85), "fast", 2050)


def test_a_built_in_given_warming_does_not_run_on_the_tables_forcing(cli, shared_data, tmp_path):
    table, out = shared_data / "cases/ar6-climate-table/ar6.csv", tmp_path / "out.nc"
    options = "--scenario", "NGFS2_Current Policies", "--years", "2020:2021", "--out", out
    outcome = cli("emulator", "run", "builtin:cmip6", "--warming", table, *options)
    assert outcome.code == 2 and "not by warming" in " ".join(outcome.err.split()) and not out.exists()
