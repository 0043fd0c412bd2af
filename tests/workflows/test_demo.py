import json
import re
from pathlib import Path

import pytest
import xarray as xr


def test_the_demo_tells_one_story_and_can_be_edited(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path / "demo")
    assert outcome.code == 0 and str(tmp_path / "demo/report.html") in outcome.out
    page = (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert "Synthetic data" in page and not re.search(r'(src|href)="https?:', page)
    links = re.findall(r'href="\./([^"]+)"', page)
    assert len(links) == 5 and all((tmp_path / "demo" / link).is_file() for link in links)
    risks = json.loads((tmp_path / "demo/assessment/metrics.json").read_text())["risks"]
    warming = {row["pathway"]: row["chance"] for row in risks if row["goal"] == "Limit warming"}
    assert (
        warming["Controlled injection"] < 0.1 < 0.9 < min(warming["No intervention"], warming["Termination"])
    )

    real = tmp_path / "demo/real-models"
    assert outcome.out.rstrip().endswith(str(real / "report.html"))
    assert "Synthetic data" not in (real / "report.html").read_text(encoding="utf-8")
    example = Path(__file__).parents[2] / "examples" / "injection-study.toml"
    assert (tmp_path / "demo/injection-study.toml").read_bytes() == example.read_bytes()
    results = xr.load_dataset(real / "results.nc")
    held = results["global_warming"].sel(pathway="Hold 1.5 K", quantile=0.5, year=slice(2050, None)).mean()
    assert held.item() == pytest.approx(1.5, abs=0.06)
    assert (results["mean_rate_after_stop_low"].sel(pathway="Stop in 2070") > 0.3).all()
    assert {"regions.csv", "warming_levels.csv"} <= {path.name for path in real.iterdir()}
