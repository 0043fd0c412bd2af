"""The page in Chromium, as a user drives it."""

import io
import tomllib
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from climsignal import assess
from climsignal.emulator.drivers.standard import standard_table
from climsignal.report.canvas import Projection

PATIENCE_MS = 60_000


class Tab:
    def __init__(self, page):
        self.page = page

    def drawn(self, *states):
        states = ", ".join(
            f"[data-state={state}]" for state in (*(states or ["partial"]), "complete", "refused")
        )
        self.page.wait_for_selector(f"#status:is({states})")
        return self

    def complete(self):
        return self.drawn("complete")

    def set(self, **controls):
        for name, value in controls.items():
            control = self.page.locator(f"[name={name}]")
            if control.count() > 1:
                self.page.locator(f"[name={name}][value='{value}']").click()
            elif control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(str(value))
            else:
                control.fill(str(value))
                control.blur()
        return self.drawn()

    def upload(self, name, content):
        self.page.set_input_files("#upload", {"name": name, "mimeType": "text/csv", "buffer": content})

    def numbers(self, panel):
        # In one call, since a redraw between finding the rows and reading them would detach them.
        script = "(rows) => [...document.querySelectorAll(rows)].map((row) => row.innerText)"
        rows = [row.split("\t") for row in self.page.evaluate(script, f"#{panel}-text tr")]
        return {name.strip(): float(value.replace("−", "-")) for name, value, *_ in rows}

    def plotted(self, column, line=2):
        """By year, of no injection, the pinned pathway or (by default) injection."""
        script = """([column, line]) => {
            const {data} = Bokeh.documents[0].get_model_by_name("warming").renderers[line].data_source
            return [[...data.year], [...data[column]]]}"""
        years, values = self.page.evaluate(script, [column, line])
        return pd.Series(values, years, float)

    def download(self, name):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name=name).click()
        return download.value.path().read_bytes()

    @property
    def message(self):
        return self.page.text_content("#message")

    @property
    def address(self):
        return dict(parse_qsl(urlsplit(self.page.url).query))


@pytest.fixture
def open_tab(browser, explorer):
    context, faults = browser.new_context(viewport={"width": 1400, "height": 900}), []
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith(explorer.url) or faults.append(request.url))

    def open_tab(query=""):
        page = context.new_page()
        page.goto(f"{explorer.url}?members=20&{query}")
        return Tab(page).drawn()

    yield open_tab
    context.close()
    assert not faults, "The page had an error, or is not offline."


def test_each_control_of_the_pathway_moves_the_view_as_it_should(open_tab):
    tab = open_tab()
    assert tab.complete().numbers("warming")["With injection"] == pytest.approx(1.5, abs=0.11)
    assert tab.numbers("warming")["No injection"] > 1.8

    def rate():
        return tab.numbers("injection")["With injection"]

    tab.set(target=1.2)
    assert tab.numbers("warming")["With injection"] == pytest.approx(1.2, abs=0.11)
    assert tab.set(scenario="ssp585").numbers("warming")["No injection"] > 2.4 and (hot := rate())
    assert tab.set(scenario="ssp126") and rate() < 0.7 * hot

    tab.set(injection="rate", rate=12, start=2040)
    assert rate() == 12 and tab.plotted("injection_median").idxmax() == 2040
    tab.set(end="stop", stop=2055, phase_out=3)
    assert tab.plotted("injection_median").loc[2054:2058].tolist() == pytest.approx([12, 9, 6, 3, 0])

    def arctic():
        return tab.plotted("place_median").loc[2050:2069].mean()

    tab.set(end="never", place="Greenland")
    tropical = arctic()
    for latitude in ("60N", "30S", "15S", "15N", "30N"):
        tab.set(latitudes=latitude)
    assert tab.address["latitudes"] == "60N" and (polar := arctic()) < tropical - 0.1
    assert tab.set(altitude=13) and arctic() > polar + 0.1
    spring = tab.set(injection_season="MAM") and arctic()
    assert tab.set(injection_season="SON") and arctic() > spring + 0.1

    assert list(tab.set(injection="none").numbers("warming")) == ["No injection"]
    assert tab.plotted("warming_median").empty and not tab.page.is_visible("#start")


def test_the_view_follows_its_controls_a_click_and_the_keyboard(open_tab):
    tab = open_tab("injection=rate&place=Russia")
    annual = tab.complete().numbers("place")
    assert annual["Effect of injection"] < -0.5
    assert "From all 20 members" in tab.page.inner_text("#status")
    assert tab.set(period=2035).numbers("place")["No injection"] < annual["No injection"] - 0.2
    assert tab.set(period=2050, season="DJF").complete().numbers("place") != annual
    assert "precipitation, Dec–Feb" in tab.set(variable="pr").page.inner_text("#place-text")
    assert tab.complete().numbers("place")["No injection"] > 2  # In percent: Russia's winters get wetter.

    assert tab.set(place="ivory coast").address["place"] == "Côte d'Ivoire"
    box, projection = tab.page.locator(".map").nth(1).bounding_box(), Projection()
    (left, right, bottom, top), (x, y) = projection.extent, projection.forward(np.array(-10), np.array(-52))
    tab.page.mouse.click(
        box["x"] + box["width"] * (x - left) / (right - left),
        box["y"] + box["height"] * (top - y) / (top - bottom),
    )
    tab.page.wait_for_url("**place=Brazil**")
    assert tab.page.input_value("#place") == "Brazil" and "Brazil" in tab.page.inner_text("#place-text")

    tab.page.focus("[name=injection]:checked")
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.press("ArrowRight")
    assert tab.drawn().address["rate"] == "10.5"
    assert "50 members" in tab.set(members=50).page.inner_text("#status")

    tab.page.set_viewport_size({"width": 400, "height": 800})
    tab.page.wait_for_function("document.documentElement.scrollWidth <= 400")


def test_a_pin_survives_a_reload_and_two_tabs_keep_apart(open_tab):
    first, second = open_tab("injection=rate"), open_tab("injection=rate")
    first.page.click("#pin")
    first.drawn().page.fill("#rate", "20")
    second.page.fill("#rate", "2")
    assert first.complete().numbers("injection") == {"With injection": 20, "Pinned": 10}
    assert second.complete().numbers("injection") == {"With injection": 2}

    before = first.set(against="pinned").complete().numbers("place")
    assert before["Difference from pinned"] == pytest.approx(
        before["With injection"] - before["Pinned"], abs=0.11
    )
    first.page.reload()
    assert first.complete().numbers("place") == before and first.page.input_value("#rate") == "20"
    first.page.click("#unpin")
    assert "Pinned" not in first.drawn().numbers("place")


def test_what_cannot_be_drawn_gets_a_message_and_leaves_the_view(open_tab):
    tab = open_tab("target=9")
    assert "cannot set target to 9" in tab.message
    before = tab.complete().numbers("place"), tab.page.url

    def refused(words):
        tab.page.locator("#message", has_text=words).wait_for()
        assert (tab.numbers("place"), tab.page.url) == before

    tab.upload("<img src=x>.csv", b"scenario,year,erf_total_wm2\nmine,2015,much\n")
    refused("img src")
    tab.upload("large.csv", b"0" * 11 * 2**20)
    refused("large.csv is over 10 MB")
    tab.upload("short.csv", b"scenario,year,erf_total_wm2\nmine,2015,2.5\nmine,2016,2.6\n")
    refused("ends in 2016")
    tab.set(scenario="ssp245", place="<b>Atlantis</b>")
    refused('No country is called "<b>Atlantis</b>"')

    tab = open_tab("scenario=ssp585&latitudes=60S&altitude=13&target=4")
    before = tab.complete().numbers("place"), tab.page.url
    tab.set(target=0)
    refused("0 K is out of reach")


def test_the_downloads_give_the_pages_numbers(open_tab, tmp_path):
    tab, scenario = open_tab("variable=pr&season=JJAS&place=India&end=stop&stop=2060"), "=<i>mine</i>"
    table = standard_table().frame.query("scenario == 'ssp370'").assign(scenario=scenario)
    table.to_csv(tmp_path / "mine.csv", index=False)
    tab.upload("mine.csv", (tmp_path / "mine.csv").read_bytes())
    tab.page.wait_for_function(
        "location.search.includes('mine') || document.querySelector('#message').textContent"
    )
    assert not tab.message
    tab.page.reload()
    assert tab.complete().page.inner_text("[name=scenario] :checked") == f"{scenario} (mine.csv)"
    assert not tab.page.locator("i:has-text('mine')").count()

    (tmp_path / "study.toml").write_bytes(study := tab.download("Study"))
    assert tomllib.loads(study.decode())["pathway"][1]["forcing"] == "mine.csv"
    results = assess(tmp_path / "study.toml", device="cpu")
    injected, close = (
        results.sel(pathway="With injection").isel(goal=0, field=0),
        {"rtol": 1e-3, "atol": 2e-3},
    )

    shown = tab.numbers("place")
    assert [shown[name] for name in results["pathway"].values] == pytest.approx(
        results["effect"][:, 0], abs=0.51
    )
    for column, name in (("warming", "global_warming"), ("injection", "injection"), ("place", "series")):
        for line, quantile in (("low", 0.05), ("median", 0.5), ("high", 0.95)):
            plotted = tab.plotted(f"{column}_{line}")
            np.testing.assert_allclose(
                plotted, injected[name].sel(quantile=quantile, year=plotted.index), **close
            )

    numbers = pd.read_csv(io.BytesIO(tab.download("Numbers"))).query("pathway == 'Effect of injection'")
    india, cells = numbers[numbers["lat"].isna()].iloc[0], numbers.dropna(subset="lat")
    expected = [injected[f"effect_difference{end}"] for end in ("", "_low", "_high")]
    np.testing.assert_allclose(india[["value", "low", "high"]].astype(float), expected, **close)
    np.testing.assert_allclose(cells["value"], injected["change_difference"].values.ravel(), **close)
    assert 0.05 < cells["unclear"].mean() < 0.95
    assert (cells["unclear"] == injected["change_difference_is_clear"].values.ravel()).mean() < 0.002
    assert Image.open(io.BytesIO(tab.download("Figure"))).width > 1000
