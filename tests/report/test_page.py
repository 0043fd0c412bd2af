import numpy as np
import pandas as pd

from climsignal.report.canvas import cell_of_each_pixel, projection_for
from climsignal.report.maps import MapPanel, map_figure
from climsignal.report.page import Report
from climsignal.sphere.cells import Cells, regular_grid

HOSTILE = '<script>alert("$x_{$")</script>'


def test_users_text_stays_text(tmp_path):
    grid, report = regular_grid(6, 8), Report(HOSTILE, HOSTILE)
    report.section(HOSTILE, HOSTILE)
    report.table(pd.DataFrame({HOSTILE: [HOSTILE]}), HOSTILE)
    report.figure(f"../{HOSTILE}", map_figure([MapPanel(np.arange(48.0), HOSTILE, HOSTILE)], grid), HOSTILE)
    report.write(tmp_path, [HOSTILE], {"inputs": [HOSTILE]})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page and page.count("&lt;script&gt;") >= 10
    assert len(list((tmp_path / "figures").glob("*.png"))) == 1


def test_a_map_shows_every_cell_with_north_and_south_apart():
    cells = Cells.of(regular_grid(6, 8))
    pixels = cell_of_each_pixel(cells, projection_for(cells), {})
    assert set(np.unique(pixels[pixels >= 0])) == set(range(48))
    halves = [np.sign(cells.lat[half[half >= 0]]).mean() for half in np.array_split(pixels, 2)]
    assert halves[0] * halves[1] < -0.95
