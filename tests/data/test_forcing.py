import numpy as np
import pytest

from climsignal import InputError
from climsignal.data.forcing import monthly_forcing, read_forcing

CLEAN = "scenario,year,co2_ppm,aod\nssp245,2015,1400.5,0.25\nssp245,2016,1403,-0.5\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "forcing.csv").write_bytes(text.encode(encoding))
        return read_forcing(tmp_path / "forcing.csv")

    return from_text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("Forçage, by year\n\n" + CLEAN + ",,,\n", "cp1252"),
        ("Scenario;Year;CO2 ppm;AOD\nSSP2-4.5;2015;1.400,5;0,25\nSSP2-4.5;2016;1.403;−0,5\n", "utf-8"),
        (
            ',scenario,date,co2_ppm,aod,note\n0,ssp245,1/1/2016,"1,403",-.5,x\n1,ssp245,1/1/2015,"1,400.5",.25,\n',
            "utf-8",
        ),
        (CLEAN.replace("aod\n", "aod\n,yr,ppm,1\n"), "utf-8"),
        (CLEAN + "SSP245,2016,1403,-0.5\n", "utf-8"),
    ],
    ids=["bom", "utf-16", "title", "european", "dates-and-notes", "units-row", "repeated-row"],
)
def test_a_table_as_people_save_it_gives_the_same_forcing(read, text, encoding):
    forcing = monthly_forcing(read(text, encoding), "ssp245", ["co2_ppm", "aod"])
    np.testing.assert_array_equal(forcing, np.repeat([[1400.5, 0.25], [1403, -0.5]], 12, axis=0))
    assert forcing["year"].values[[0, -1]].tolist() == [2015, 2016]


def test_members_have_their_own_rows_or_else_the_blank_ones(read):
    table = read("scenario,member,year,month,aod\nsai,1,2020,Dec,0.1\nsai,1,2021,Jan,0.2\nsai,,2020,12,0.3\n")
    assert monthly_forcing(table, "sai", ["aod"], "001").values.ravel().tolist() == [0.1, 0.2]
    assert monthly_forcing(table, "sai", ["aod"], "002").values.ravel().tolist() == [0.3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN[:-8], "line 3: the header has 4 cells and this row has 3"),
        (CLEAN.replace("scenario", "name"), "no `scenario` column"),
        (CLEAN.replace("ssp245", "ssp585"), "no scenario 'ssp245'; it has ssp585"),
        (CLEAN.replace("aod", "dust"), "no column aod. Choose from: co2_ppm, dust"),
        (CLEAN.replace("2016", "2017"), "no row for 2016"),
        (CLEAN.replace("2016", "2015"), "rows that disagree for 2015"),
        (CLEAN.replace("0.25", ""), "no value of aod for 2015"),
        (CLEAN.replace("0.25", "-999"), "no value of aod for 2015"),
        (CLEAN.replace("0.25", "0.25?"), r"line 2: '0.25\?' under aod is not a number"),
        ("scenario;year;aod\nssp245;2015;1,250\n", "decimal mark or a thousands mark"),
        ("scenario,date,aod\nssp245,01/02/2015,1\n", "day or the month first"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, message):
    with pytest.raises(InputError, match=rf"forcing\.csv.*{message}"):
        monthly_forcing(read(text), "ssp245", ["aod"])


def test_the_ipcc_table(shared_data):
    co2 = monthly_forcing(
        read_forcing(shared_data / "static" / "forcing_annual.csv"), "SSP1-1.9", ["co2_ppm"]
    )
    assert (co2.sizes["time"], co2.values[0, 0]) == (12 * 451, 284.32)


def test_years_may_be_dated_by_their_middle(read):
    assert read("scenario,year,co2\nssp245,2015.5,400\nssp245,2016.5,403\n")["year"].tolist() == [2015, 2016]
