"""`climsignal assess`, as users meet it."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy import stats

from climsignal import Emulator, assess
from climsignal.assessment import monte_carlo
from climsignal.assessment.study.reading import read_study
from climsignal.workflows.assessment import write_synthetic_study

ROOT = Path(__file__).parents[2]
STUDY = """
title = "<script>alert(1)</script>"
years = [2015, 2054]
base = [2015, 2029]
reference = "=1+1"
members = {members}

[[pathway]]
name = "=1+1"
emulator = "emulator"
forcing = "forcing.csv"
scenario = "high"

[[pathway]]
name = "_<b>$5 or $6</b>"
emulator = "emulator"
forcing = "forcing.csv"
scenario = "high"
controller = {{ start = 2030, stop = {{ between = [2040, 2044] }} }}

[[goal]]
name = "@SUM(A1)"
variable = "tas"
period = [2045, 2054]
threshold = "change"
fails_above = 0.8
"""


@pytest.fixture
def write_study(tmp_path, emulator, forcing):
    emulator.save(tmp_path / "emulator")
    forcing.to_csv(tmp_path / "forcing.csv", index=False)

    def write(members):
        (tmp_path / "study.toml").write_text(STUDY.format(members=members))
        return tmp_path / "study.toml"

    return write


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("climsignal.report.page.Report.write", lambda *_: None)


def assert_same_members(found, expected):
    names = ["margin", "change", "aerosol"]
    xr.testing.assert_allclose(found[names], expected[names], atol=1e-3)


def test_the_example_runs_as_it_stands_and_agrees_with_plain_xarray(cli, shared_data, tmp_path):
    outcome = cli("assess", ROOT / "examples" / "cesm2-study.toml", "--out", tmp_path / "out")
    assert outcome.code == 0, outcome.err
    results = xr.load_dataset(tmp_path / "out" / "results.nc").isel(goal=0)
    assert results["failures"].values.tolist() == [3, 0]
    for name in ("ssp126", "ssp370"):
        changes = []
        for path in sorted((shared_data / "cesm2").glob(f"*{name}*")):
            tas = xr.load_dataset(path)["tas"]
            mean = tas.weighted(np.cos(np.radians(tas["lat"]))).mean(["lat", "lon"]).values
            changes.append(mean[-240:].mean() - mean[:240].mean())
        own = results.sel(pathway=name)
        np.testing.assert_allclose(np.sort(own["margin"]) + 1.5, np.sort(changes), atol=0.01)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "illustrative" in page and "+1.2\N{NO-BREAK SPACE}K" in page
    assert "fails 0 % (0–71)" in outcome.out and "lies within the uncertainty of 3 runs" in outcome.out


def test_the_impacts_example_agrees_with_scipy_and_plain_xarray(shared_data):
    results = assess(ROOT / "examples" / "impacts-study.toml").sel(pathway="ssp370")
    people = xr.load_dataset(shared_data / "static" / "population_1deg.nc")["population"]
    outlines = json.loads((shared_data / "static" / "countries.geojson").read_text())["features"]
    (india,) = (shapely.geometry.shape(f["geometry"]) for f in outlines if f["properties"]["name"] == "India")
    in_india = people * shapely.contains_xy(india, *np.meshgrid(people["lon"], people["lat"]))
    heat, drought = [], []
    for path in sorted((shared_data / "cesm2").glob("*ssp370*")):
        run = xr.load_dataset(path)
        hot = (run["tas"] - 298.15).clip(min=0).coarsen(time=12).sum()
        rain = (run["pr"] * run["time"].dt.days_in_month).coarsen(time=12).sum()
        fits = np.apply_along_axis(lambda totals: stats.gamma.fit(totals, floc=0), 0, rain[:30].values)
        dry = (rain[-30:] < stats.gamma.ppf(stats.norm.cdf(-1.5), *fits)).sum("time") > 6
        heat.append(hot[-30:].mean("time") - hot[:30].mean("time"))
        drought.append(dry)

    def felt(maps, weights):
        mean = xr.concat(maps, "run").mean("run")
        nearest = mean.sel(
            lat=people["lat"],
            lon=(people["lon"] - mean["lon"][0] + 5) % 360 + mean["lon"][0] - 5,
            method="nearest",
        )
        return np.average(nearest, weights=weights)

    spi, degree_months = results["goal"].values[1:3]
    assert results["people_affected"].sel(goal=spi) == pytest.approx(felt(drought, people), rel=0.05)
    hotter = results["people_affected"].sel(goal=degree_months)
    assert hotter == pytest.approx(felt([change > 6 for change in heat], people), rel=0.03)
    place = (results["place_goal"] == degree_months) & (results["place_name"] == "India")
    assert results["place_effect"][place].item() == pytest.approx(felt(heat, in_india), rel=0.03)


def test_names_stay_text_and_an_earlier_result_is_kept(cli, write_study, tmp_path):
    study, out = write_study(6), tmp_path / "out"
    assert cli("assess", study, "--out", out, "--seed", 3).code == 0
    page = (out / "report.html").read_text()
    assert "<b>" not in page and "<script>alert" not in page
    assert "&lt;b&gt;$5 or $6&lt;/b&gt;" in page
    assert "Synthetic data" in page and "skill on held-out data" in page
    for name in ("risks", "members"):
        assert pd.read_csv(out / f"{name}.csv").loc[0, ["goal", "pathway"]].tolist() == ["'@SUM(A1)", "'=1+1"]
    assert pd.read_csv(out / "members.csv")["stop"].dropna().between(2040, 2044).sum() == 6
    assert "'=1+1" in pd.read_csv(out / "proposed_aerosol.csv")["scenario"].values
    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["risks"][0]["judged"], metrics["provenance"]["settings"]["seed"]) == (6, 3)
    again = cli("assess", study, "--out", out)
    assert again.code == 2 and "--overwrite" in again.err
    over_the_model = cli("assess", study, "--out", tmp_path / "emulator", "--overwrite")
    assert over_the_model.code == 2 and (tmp_path / "emulator" / "model.json").exists()


def test_a_mistake_exits_with_2_and_leaves_nothing(cli, write_study, tmp_path):
    study = write_study(6)
    study.write_text(study.read_text().replace('"forcing.csv"', '"absent.csv"'))
    outcome = cli("assess", study, "--out", tmp_path / "out")
    assert outcome.code == 2
    assert re.search(r"study.toml: \[\[pathway\]\] 1 .*absent.csv", outcome.err)
    assert not list(tmp_path.glob("out*"))


def test_a_killed_study_resumes(cli, write_study, tmp_path, no_page):
    study, out = write_study(40), tmp_path / "out"
    script = (
        "from climsignal.assessment import monte_carlo as m\n"
        "m.SECONDS_BETWEEN_SAVES, m.MOST_IN_A_BATCH, m.REPLICATES = 0, 7, 7\n"
        "from climsignal.cli.main import main; main()"
    )
    kept, deadline = tmp_path / "out.partial" / "summaries.npz", time.monotonic() + 300
    with subprocess.Popen([sys.executable, "-c", script, "assess", study, "--out", out]) as process:
        while process.poll() is None and time.monotonic() < deadline:
            if kept.exists() and any("full" in key for key in np.load(kept)):
                break
            time.sleep(0.01)
        process.kill()
    assert not out.exists()
    outcome = cli("assess", study, "--out", out)
    assert 0 < int(re.search(r"Resumed after (\d+) members", outcome.err)[1]) < 80
    assert_same_members(xr.load_dataset(out / "results.nc"), assess(study))
    assert not kept.parent.exists()


def test_kept_work_serves_only_the_same_study_of_the_same_inputs(
    write_study, earth, forcing, tmp_path, monkeypatch
):
    study, work = write_study(4), tmp_path / "work"
    first = assess(study, work=work)
    with monkeypatch.context() as patched:
        patched.delattr(monte_carlo, "summarise_members")
        xr.testing.assert_identical(assess(study, work=work), first)
    forcing.assign(erf_total_wm2=0.9 * forcing["erf_total_wm2"]).to_csv(tmp_path / "forcing.csv", index=False)
    assert assess(study, work=work)["warming"][0] < 0.95 * first["warming"][0]
    weaker = assess(study, work=work)["warming"][0]
    runs = earth.simulate(forcing, "sai-steps", (2015, 2089), 2, variables=["tas"]).runs
    runs["tas"] = (2 * runs["tas"] - 288).assign_attrs(units="K")
    level = forcing.assign(aod_north_south=0.0, aod_equator_pole=0.0)
    refitted = Emulator(device="cpu", model="linear", inputs=["erf_total_wm2", "aod"]).fit(runs, level)
    refitted.save(tmp_path / "emulator", overwrite=True)
    assert assess(study, work=work)["warming"][0] == assess(study)["warming"][0] != weaker
    assert assess(write_study(5), work=work)["judged"].min() == 5
    (work / "summaries.npz").write_bytes(b"PK\x03\x04 cut short")
    assert assess(study, work=work)["judged"].min() == 5


def test_a_cluster_that_loses_a_worker_gives_the_same_members(
    cli, write_study, dying_cluster, tmp_path, monkeypatch, no_page
):
    study = write_study(30)
    expected = assess(study)
    monkeypatch.setattr(monte_carlo, "MOST_IN_A_BATCH", 10)
    with dying_cluster("summarise") as address:
        assert cli("assess", study, "--out", tmp_path / "out", "--scheduler", address).code == 0
    assert_same_members(xr.load_dataset(tmp_path / "out" / "results.nc"), expected)


def test_the_demos_study_is_valid(tmp_path):
    study = read_study(write_synthetic_study(tmp_path))
    assert [pathway.earliest_stop for pathway in study.pathway] == [None, None, 2060]
