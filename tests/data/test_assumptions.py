import pytest

from climsignal import InputError
from climsignal.data.reading import open_ensemble


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "rain.csv").write_text("date,tp (mm/day)\n2001-01,2\n2001-02,-5\n2001-03,4\n")
    return path


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("tp:unit=m/h", "Did you mean units"),
        ("tp:Units=m/h", "Did you mean units"),
        ("seasons=JJA", "Did you mean season"),
        ("units=m/h", "VARIABLE:units=m/h"),
        ("tp:season=JJA", "write season=JJA"),
        ("tp:scale_factor=0.1", "Choose from units"),
        ("tp:anomaly=1961", "FIRST:LAST"),
        ("tp:valid_range=0", "LOW,HIGH"),
        ("repeats=newest", "first or last"),
        ("frequency=mon", "must be yr"),
        ("tp:units", "ATTRIBUTE=VALUE"),
        ("rain:units=m/h", "matches no file or variable"),
        ("tp:units=m/h in *.nc", "matches no file or variable"),
        ("season=JJA", "matches no data with one step a year"),
    ],
)
def test_an_assumption_that_would_change_nothing_is_refused(table, text, remedy):
    with pytest.raises(InputError, match=remedy):
        open_ensemble(table, assume=text)


def test_assumptions_take_effect(table):
    given = ["pr:units=mm/12h", "tp:missing_value=4", "source_id=M", "calendar=360_day"]
    ensemble = open_ensemble(table, assume=given)
    assert ensemble["pr"].fillna(-1).values.ravel().tolist() == [4, -1, -1]
    assert (ensemble["model"].item(), ensemble["calendar"].item()) == ("M", "360_day")


def test_the_command_line_refuses_a_misspelt_key_before_reading(cli, table):
    outcome = cli("inspect", table, "--assume", "tp:unit=m/h")
    assert outcome.code == 2 and "Assumed" not in outcome.err and not outcome.out


def test_prepare_writes_nothing_under_an_assumption_that_matches_nothing(cli, table):
    outcome = cli(
        "prepare", table, "--assume", "rain:units=mm/month", "--out", out := table.with_name("out.nc")
    )
    assert outcome.code == 2 and "matches no file" in outcome.err and not out.exists()


@pytest.mark.parametrize("command", ["assess", "emulator fit", "indicator attribute"])
def test_no_result_is_written_under_an_assumption_that_matches_nothing(cli, shared_data, tmp_path, command):
    runs = sorted(shared_data.glob("maps/tas_ann_IPSL-*historical*"))
    given = {
        "assess": [shared_data / "cases/spei-pet-units/study.toml"],
        "emulator fit": [*runs, "--driver", "gmt"],
        "indicator attribute": [shared_data / "cases/global-temp-csv/monthly.csv"],
    }[command]
    outcome = cli(*command.split(), *given, "--assume", "tsa:units=K", "--out", tmp_path / "out")
    assert outcome.code == 2 and "matches no file" in outcome.err and not list(tmp_path.iterdir())
