"""Whom the explorer answers, and which emulators it takes."""

import io
import socket
import sys
import tomllib
from urllib.parse import urlsplit

import pandas as pd
import psutil
import pytest
import requests

from climsignal import Emulator, Explorer, SyntheticEarth, assess, synthetic_forcing
from climsignal.sphere.cells import regular_grid


def get(explorer, path="", method="GET", **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, explorer.url + path, timeout=120, **options)


def test_it_listens_on_loopback_alone_and_frees_its_port():
    with Explorer("builtin:sai") as explorer:
        port = urlsplit(explorer.url).port
        listening = [c.laddr for c in psutil.Process().net_connections() if c.laddr.port == port]
        assert listening == [("127.0.0.1", port)]
        assert f'<iframe src="{explorer.url}"' in explorer._repr_html_()
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("", {"Host": "localhost:9"}, 200),
        ("", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
        ("", {"Host": "example.invalid"}, 403),
        ("static/js/bokeh.min.js", {"Host": "127.0.0.1.example.invalid"}, 403),
        ("ws", {"Origin": "http://example.invalid"}, 403),
        ("ws", {"Origin": "http://127.0.0.1:9"}, 403),
        ("table", {"Origin": "null"}, 403),
        ("study.toml", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(explorer, path, headers, status):
    assert get(explorer, path, headers=headers).status_code == status


def test_an_upload_has_a_limit_and_its_name_is_no_path(explorer):
    with socket.create_connection(("127.0.0.1", urlsplit(explorer.url).port)) as connection:
        connection.sendall(
            b"POST /table?name=a.csv HTTP/1.1\r\nHost: localhost\r\nContent-Length: 11000000\r\n\r\n"
        )
        assert connection.recv(20).startswith(b"HTTP/1.1 400")
    answer = get(explorer, "table?name=../up.csv", "POST", data=b"year,erf_total_wm2\n2015,2\n2016,2\n")
    assert [label.rpartition(" ")[2] for label in answer.json().values()] == ["(_up.csv)"]
    answer = get(explorer, "table?name=a.csv", "POST", data=b"")
    assert answer.status_code == 422 and answer.text.startswith("a.csv")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("scenario=0123/mine", "Upload it again"),
        ("scenario=ssp9", 'No scenario is called "ssp9"'),
        ("latitudes=", "Choose a latitude"),
        ("end=stop&stop=2036&start=2040", "Move it past 2040"),
        ("altitude=13", "inject further poleward"),
        ("place=Idnia", 'Did you mean "India"'),
        ("colour=red", "cannot set colour"),
    ],
)
def test_a_bad_address_is_explained(explorer, query, words):
    answer = get(explorer, f"numbers.csv?{query}")
    assert answer.status_code == 422 and words in answer.text and "[[pathway]]" not in answer.text


def test_a_busy_port_or_a_missing_library_is_a_clear_error(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        outcome = cli("explore", "--port", busy.getsockname()[1], "--no-browser")
    assert outcome.code == 2 and "is in use" in outcome.err
    monkeypatch.setitem(sys.modules, "bokeh", None)
    outcome = cli("explore", "--port", 0, "--no-browser")
    assert outcome.code == 2 and ".[explore]" in outcome.err


def test_a_saved_emulator_gives_the_numbers_of_its_study(tmp_path):
    forcing = synthetic_forcing()
    runs = SyntheticEarth(regular_grid(6, 12)).simulate(forcing, "high", (2000, 2059), 3, annual=True).runs
    Emulator(model="linear", variables="tas").fit(runs, forcing).save(tmp_path / "model")
    forcing.to_csv(tmp_path / "forcing.csv", index=False)
    with Explorer(tmp_path / "model") as explorer:
        assert "Upload a table" in get(explorer, "numbers.csv").text
    with Explorer(tmp_path / "model", tmp_path / "forcing.csv", years=(2010, 2059)) as explorer:
        assert "synthetic data" in get(explorer).text
        study = tomllib.loads(get(explorer, "study.toml?members=20").text)
        numbers = pd.read_csv(io.StringIO(get(explorer, "numbers.csv?members=20").text))
        assert get(explorer, "figure.png?members=20").content.startswith(b"\x89PNG")
    land = numbers[numbers["quantity"].str.startswith("All land") & (numbers["statistic"] == "mean")].iloc[0]
    results = assess(study)
    expected = [results[f"effect{end}"].item() for end in ("", "_low", "_high")]
    assert land[["value", "low", "high"]].tolist() == pytest.approx(expected, abs=1e-4) and land["synthetic"]
