import numpy as np
import pandas as pd
import pytest

from climsignal import InputError
from climsignal.data.forcing import as_forcing, read_forcing
from climsignal.data.forcing_series import monthly_forcing
from climsignal.runtime.notices import collect_notices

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
        (CLEAN.replace("scenario", "name"), "no scenario 'ssp245'; it has forcing"),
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


HISTORY = "scenario,member,year,month,erf\n" + "".join(f"Historical,,{2012 + n},,{n}\n" for n in range(3))


@pytest.mark.parametrize(
    ("rows", "januaries"),
    [
        ("ssp245,,2015,,7\n", [0, 1, 2, 7]),
        ("ssp245,,2014,,6\nssp245,,2015,,7\n", [0, 1, 6, 7]),
        ("ssp245,,2015,1,7\nssp245,,2015,2,8\n", [0, 1, 2, 7]),
        ("ssp245,,2014,12,6\nssp245,,2015,1,7\n", [0, 1, 2, 7]),
        ("ssp245,r2,2015,,7\nssp245,r1,2015,,8\n", [0, 1, 2, 7]),
        ("ssp245,,2015,,7\nhistorical,r2,2014,,5\n", [5, 7]),
        ("ssp245,,2014,,6\nssp245,,2015,,7\nhistorical,,2014,,\n", [0, 1, 6, 7]),
    ],
    ids=["follows", "overlaps", "monthly", "within-a-year", "member", "own-history", "unused-blank"],
)
def test_historical_rows_go_before_a_scenario_that_continues_them(read, rows, januaries):
    with collect_notices() as notices:
        forcing = monthly_forcing(read(HISTORY + rows), "ssp245", ["erf"], "r2")
    assert forcing.values[::12, 0].tolist() == januaries
    assert (np.diff(forcing["year"] * 12 + forcing["month"]) == 1).all() and forcing["year"][-1] == 2015
    assert "ssp245 continues the historical rows" in notices[0]


@pytest.mark.parametrize(("scenario", "year"), [("ssp245", 2013), ("piControl", 2015), ("hist-nat", 2015)])
def test_other_experiments_get_no_history(read, scenario, year):
    assert monthly_forcing(read(f"{HISTORY}{scenario},,{year},,7\n"), scenario, ["erf"]).sizes["time"] == 12


def test_a_gap_after_the_historical_rows_is_noted(read):
    with collect_notices() as notices:
        assert monthly_forcing(read(HISTORY + "g6,,2020,,7\n"), "g6", ["erf"]).sizes["time"] == 12
    assert "end in 2014 and g6 starts in 2020" in notices[0]


def test_a_fault_in_the_history_is_named(read):
    with pytest.raises(InputError, match="no value of erf for 2013 in scenario Historical"):
        monthly_forcing(read(HISTORY.replace(",,1\n", ",,\n") + "ssp245,,2015,,7\n"), "ssp245", ["erf"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ssp245,,2015,,7\nssp245,,2016,1,7\n", "no month for 2015 in scenario ssp245"),
        ("ssp245,,2015,,7\nhistorical,r2,2012,,5\n", "gap between Historical and ssp245 for member r2"),
    ],
)
def test_rows_that_cannot_be_joined_are_refused(read, rows, message):
    with pytest.raises(InputError, match=message):
        monthly_forcing(read(HISTORY + rows), "ssp245", ["erf"], "r2")


def test_a_dataframe_reads_as_its_file_does(tmp_path):
    text = "Scenario,Year,Member,injection_30N,injection_7.5S,GMT\n"
    text += "sai,2035,001,1.5,2.25,1.4\nsai,2036,001,2,0,1.5\n"
    (tmp_path / "table.csv").write_text(text)
    table = as_forcing(tmp_path / "table.csv")
    assert table[["injection_30n", "injection_7.5s", "gmt"]].to_numpy().tolist() == [
        [1.5, 2.25, 1.4],
        [2, 0, 1.5],
    ]
    frame = pd.read_csv(tmp_path / "table.csv", dtype={"Member": str}).set_index("Year")
    pd.testing.assert_frame_equal(as_forcing(frame), table)
    assert as_forcing(table) is table
    assert set(as_forcing(frame.drop(columns="Scenario"), "mine")["scenario"]) == {"mine"}


def test_an_iamc_table_gives_the_worlds_rows_for_every_year(read):
    rows = [
        "Model,Scenario,Region,Variable,Unit,2020,2025,2030",
        "A,SSP2-4.5,World,Effective Radiative Forcing,W/m^2,3,,4",
        "A,SSP2-4.5,R5ASIA,Effective Radiative Forcing,W/m^2,9,9,9",
        "A,SSP2-4.5,world.,Effective Radiative Forcing|Anthropogenic|Aerosols,mW/m2,-1000,-500,-500",
        "A,low,World,Effective Radiative Forcing,W/m^2,1,1,1",
        "B,low,World,Effective Radiative Forcing,W/m^2,2,2,2",
    ]
    table = read("\n".join(rows))
    forcing = monthly_forcing(table, "ssp245", ["Effective Radiative Forcing", "erf_aerosol_wm2"])
    np.testing.assert_allclose(forcing[[0, 12, -1]], [[3, -1], [3.1, -0.9], [4, -0.5]])
    assert set(table["scenario"]) == {"SSP2-4.5", "A/low", "B/low"}


def test_an_overshoot_continues_the_scenario_that_it_branches_from(read):
    rows = ["historical,2038,1", "ssp585,2039,2", "ssp585,2040,9", "ssp534-over,2040,3"]
    forcing = monthly_forcing(read("\n".join(["scenario,year,erf", *rows])), "SSP5-3.4-over", ["erf"])
    assert forcing.values[::12, 0].tolist() == [1, 2, 3]


def test_a_quoted_note_may_span_lines_but_must_end(read):
    text = 'scenario,year,aod,note\nsai,2020,0.1,"one\nand two"\nsai,2021,0.2,x\n'
    assert read(text)["aod"].tolist() == [0.1, 0.2]
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read(text.replace('two"', "two"))


def test_a_missing_value_does_not_make_three_decimals_ambiguous(read):
    table = read("year,gmt\n2020,1.250\n2021,n/a\n2022,1.275\n")
    np.testing.assert_array_equal(table["gmt"], [1.25, np.nan, 1.275])
