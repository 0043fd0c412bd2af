import io

import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.image import imread

from climsignal.report import canvas
from climsignal.report.maps import Atlas, MapPanel, map_figure
from climsignal.report.options import figure_options
from climsignal.report.page import Grid, GridCell, GridRow, Picture, Report
from climsignal.report.style import new_figure, scenario_colours
from climsignal.runtime import threads
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.regions import region_cells

HOSTILE = '<script>alert("$x_{$")</script>'
GRID = regular_grid(6, 8)
CELLS = Cells.of(GRID)


def test_users_text_stays_text(tmp_path):
    def chart():
        figure, (ax, _) = new_figure(1, 2)
        ax.barh([HOSTILE], [1], label=HOSTILE)
        ax.set_title(HOSTILE)
        figure.legend()
        return figure

    report = Report(HOSTILE, HOSTILE)
    report.section(HOSTILE, HOSTILE)
    report.table(pd.DataFrame({HOSTILE: [HOSTILE]}), HOSTILE)
    report.figure(f"../{HOSTILE}", lambda: map_figure([MapPanel(CELLS.lat, HOSTILE, HOSTILE)], GRID), HOSTILE)
    report.figure("chart", chart, "")
    with figure_options(vector="svg"):
        report.write(tmp_path, [HOSTILE], {"inputs": [HOSTILE]})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page and page.count("&lt;script&gt;") >= 10
    assert sorted(path.suffix for path in (tmp_path / "figures").iterdir()) == [".png"] * 2 + [".svg"] * 2
    assert not any("<script" in path.read_text() for path in tmp_path.glob("figures/*.svg"))


def test_figures_are_png_and_pdf_at_a_journals_width_on_any_number_of_cores(tmp_path, monkeypatch):
    for cores in (1, 2):
        monkeypatch.setattr(threads, "available_cores", lambda cores=cores: cores)
        report = Report("", "")
        for height in range(1, 5):
            report.figure(f"f{height}", lambda height=height: new_figure(height=height)[0], "")
        report.write(tmp_path / str(cores), [], {})
    here, forked = ([path.read_bytes() for path in sorted(tmp_path.glob(f"{n}/figures/*"))] for n in "12")
    assert here == forked and len(set(here)) == 8
    assert b"/MediaBox [ 0 0 510.48 " in here[0] and here[1].startswith(b"\x89PNG")  # 180 mm, in points.


def painted(draw):
    """The rendered pixels of a figure's first panel, top row first."""
    figure = draw()
    image = imread(io.BytesIO(Picture(lambda: figure, False).render()["png"]))
    box, (height, width) = figure.axes[0].get_position(), image.shape[:2]
    return image[
        int((1 - box.y1) * height) : int((1 - box.y0) * height), int(box.x0 * width) : int(box.x1 * width)
    ]


@pytest.mark.parametrize("kind", ["grid", "grid from the north", "outlines", "symbols"])
def test_north_is_up_and_east_is_right(kind):
    boxes = {f"{x} {y}": shapely.box(x, y, x + 40, y + 40) for x in (-150, -80, 40, 110) for y in (-60, 20)}
    cells = Cells.of(GRID.isel(lat=slice(None, None, -1))) if "north" in kind else CELLS
    cells = cells if "grid" in kind else region_cells(boxes)
    north_east = (cells.lat > 0) & (cells.lon % 360 < 180)
    panel = MapPanel(np.where(north_east, 0.6, -0.6), "", "", limits=(-1, 1))
    image = painted(lambda: Atlas(cells, boxes if kind == "outlines" else None).figure([panel]))
    rows, columns = np.nonzero(image[..., 0] - image[..., 2] > 0.3)
    assert rows.size > 100 and rows.max() <= len(image) / 2 + 2 and columns.min() >= image.shape[1] / 2 - 2


def test_a_map_shows_every_cell():
    pixels = canvas.cell_of_each_pixel(CELLS, canvas.projection_for(CELLS), {})
    assert set(np.unique(pixels[pixels >= 0])) == set(range(48))


@pytest.mark.parametrize("projection", [canvas.Projection(), canvas.Projection(-50, 50, -30, 60)])
def test_coasts_pass_known_capes_and_not_their_mirror_images(projection):
    def degrees_from_a_coast(lat, lon):
        offsets = canvas.coast_line(projection) - np.ravel(projection.forward(np.array(lat), np.array(lon)))
        return np.nanmin(np.hypot(*offsets.T)) * (57.3 if projection.is_global else 1)

    agulhas, verde = (-34.8, 20.0), (14.7, -17.3)
    assert degrees_from_a_coast(*agulhas) < 1.5 and degrees_from_a_coast(*verde) < 1.5
    assert degrees_from_a_coast(-34.8, -20.0) > 10 and degrees_from_a_coast(-14.7, -17.3) > 10


def test_dots_fall_on_the_marked_cells_and_are_explained():
    figure = map_figure([MapPanel(CELLS.lat, "", "", stipple=CELLS.lat < 0)], GRID)
    black, white = (line.get_ydata() for line in figure.axes[0].lines if line.get_marker() == "o")
    assert white.max() < black.min() and black.max() < 0  # White where the colour is dark.
    assert [text.get_text() for text in figure.texts] == ["Dots: not robust"]


def test_compared_panels_share_a_scale_which_is_sequential_if_they_have_one_sign():
    fields = {"warming": (1 + CELLS.lat / 90, 3 + CELLS.lat / 90), "mixed": (CELLS.lat, 3 + 0 * CELLS.lat)}
    panels = [MapPanel(field, "Title", label) for label, pair in fields.items() for field in pair]
    figure = Picture(lambda: map_figure(panels, GRID), False).figure()
    warming, mixed = figure.axes[4:]
    assert warming.get_xlim() == pytest.approx((0, 3 + 75 / 90)) and mixed.get_xlim() == (-75, 75)
    lightness = warming.collections[-1].cmap(np.linspace(0, 1, 9))[:, :3].sum(1)
    assert (np.diff(lightness) < 0).all()
    assert [ax.get_title("left") for ax in figure.axes[:4]] == [f"({letter}) Title" for letter in "abcd"]


def test_zonal_means_are_a_profile_and_a_global_mean_is_a_bar():
    zonal = Cells.of(regular_grid(6, 1))
    profile = map_figure([MapPanel(2 * zonal.lat, "", "")], zonal).axes[0].lines[0]
    assert profile.get_xydata().tolist() == [[lat, 2 * lat] for lat in range(-75, 76, 30)]
    globe = region_cells({"global": shapely.box(-180, -90, 180, 90)})
    assert map_figure([MapPanel(np.array([1.5]), "", "")], globe).axes[0].patches[0].get_width() == 1.5


def test_a_notebook_shows_a_reports_finding_and_not_its_figures():
    report = Report("Title", "It warms.")
    report.section("Evidence", "Much more.")
    assert repr(report) == "Title\n\nIt warms."


def test_only_the_answer_and_what_comes_before_any_section_are_unfolded(tmp_path):
    report = Report("Title", "It warms.")
    report.grid(
        Grid({HOSTILE: "#000"}, [GridRow(HOSTILE, HOSTILE, [GridCell(["+1 K (0 to 2)"])], HOSTILE)]), ""
    )
    report.figure("lead", lambda: new_figure(1, 2)[0], "Leading")
    report.section("Evidence", "Much more.")
    report.caution("It is extrapolated.")
    report.write(tmp_path, [], {})
    unfolded, folded, _ = (tmp_path / "report.html").read_text(encoding="utf-8").split("<details")
    assert all(text in unfolded for text in ("It warms.", "(0 to 2)", "Leading", "It is extrapolated."))
    assert 'href="#section-1">Evidence' in unfolded and "<script>" not in unfolded
    assert folded.startswith(' id="section-1">') and "Much more." in folded
    assert "+1 K (0 to 2)" in report.finding and report.finding.endswith("It is extrapolated.")
    height, width, _ = imread(io.BytesIO(report.lead[1].narrow.files["png"])).shape
    assert height > width


def test_a_scenario_keeps_its_colour_and_ten_have_ten():
    every = scenario_colours(["ssp126", "ssp245", "ssp585", "g6sulfur"])
    assert scenario_colours(["ssp585", "g6sulfur"]).items() <= every.items()
    assert scenario_colours(["a", "SSP2-4.5"], in_order=True)["SSP2-4.5"] == every["ssp245"]
    for in_order in (False, True):
        assert len(set(scenario_colours(["ssp370", "rcp85", *"abcdefgh"], in_order).values())) == 10
