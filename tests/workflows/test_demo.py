import json
import re


def test_the_demo_tells_one_story_and_can_be_edited(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path / "demo")
    assert outcome.code == 0 and str(tmp_path / "demo/report.html") in outcome.out
    page = (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    assert "Synthetic data" in page and not re.search(r'(src|href)="https?:', page)
    links = re.findall(r'href="\./([^"]+)"', page)
    assert len(links) == 4 and all((tmp_path / "demo" / link).is_file() for link in links)
    risks = json.loads((tmp_path / "demo/assessment/metrics.json").read_text())["risks"]
    warming = {row["pathway"]: row["chance"] for row in risks if row["goal"] == "Limit warming"}
    assert (
        warming["Controlled injection"] < 0.1 < 0.9 < min(warming["No intervention"], warming["Termination"])
    )
