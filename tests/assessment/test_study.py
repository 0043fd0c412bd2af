from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import fuzz_study
from climsignal import InputError
from climsignal.assessment.study.reading import parse_study, read_study

EXAMPLE = (Path(__file__).parents[2] / "examples" / "cesm2-study.toml").read_text(encoding="utf-8")


def read(folder, text):
    (folder / "study.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_study(folder / "study.toml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("# From", "\ufeff# From"),
        ("[2080, 2099]", '"2080-2099"'),
        ('"percent_change"', '"Percent change"'),
        ('"JJA"', '"jja"'),
        ('"tas"', '"TREFHT"'),
        ('region = "land"', 'region = "Land"'),
    ],
)
def test_other_spellings_give_the_same_study(tmp_path, old, new):
    assert old in EXAMPLE
    assert read(tmp_path, EXAMPLE.replace(old, new)) == read(tmp_path, EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "fails_above = 1.5",
            "fail_above = 1.5",
            r'\[\[goal\]\] 1 \("Limit .*fail_above.*Did you mean fails_above',
        ),
        ("south = 66", "suoth = 66", "region.suoth: this key is unknown. Did you mean south"),
        ("[2050, 2079]", "[2050, 2179]", r"\[\[goal\]\] 2 .*period: 2050–2179 is outside the study's years"),
        ("[2050, 2079]", "[2079, 2050]", "Write the earlier year first"),
        ('reference = "ssp370"', 'reference = "ssp585"', "Choose ssp370 or ssp126"),
        ('name = "ssp126"', 'name = "ssp370"', "Rename all but one"),
        ("fails_above = 1.5", "fails_above = 1,5", r"not valid TOML.*line \d+"),
        ("fails_above = 1.5", "fails_above = nan", "finite"),
        ("fails_above = 1.5", "fails_above = true", "fails_above: .*number"),
        ("fails_above = 1.5", "", "cannot fail"),
        ("fails_above = 1.5", "fails_above = 1.5\nmembers = 5", "Move it above the first table"),
        ('"JJA"', '"summer"', "not a season"),
        ("window = 3", "", "how many years in a row"),
        ("base = [2015, 2034]", "base = [2015, 2019]", "10 years or more"),
        ('"DJF"\nperiod = [2080', '"DJF"\nperiod = [2015', "DJF of 2015 begins before"),
        ("fails_below = 10", "fails_below = 0.1", "Write the 95th as 95"),
        ("fails_below = 10", "fails_below = 1", "percentiles from 4.8 to 95.2 only.*base of 99 years"),
        ("window = 3", 'window = 3\nweights = "people"', 'Add population = "FILE.nc"'),
        ("window = 3", "window = 3\ntolerated_share = 0.25", "Write a quarter as 25"),
        ('"consecutive"\nwindow = 3', '"count"', "goes with tolerated"),
        ('"SAS"', '"SAS"\neach = [30, 0]', "south to north"),
        ('"SAS"', '"SAS"\nindex = "spi"', "SPI is zero on average"),
        ('"MED"', '"MED"\nindex = "degree months"\nabove = 25', "25 °C is above = 298.15"),
        ('"change"\nfails_above = 5', '"above preindustrial"\nfails_above = 5', "Only the annual global"),
        ("years =", "members = 10_000_000\nyears =", "members: .*1000000"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(tmp_path, old, new, message):
    assert old in EXAMPLE
    with pytest.raises(InputError, match=f"study.toml.*{message}"):
        read(tmp_path, EXAMPLE.replace(old, new))


@pytest.mark.parametrize(
    ("pathway", "message"),
    [
        ({"schedule": {"start": 2030, "depth": 20}}, "not a mass"),
        ({"schedule": {"start": 2030, "depth": 0.1, "north_south": 0.2}}, "negative at some latitudes"),
        ({"controller": {"start": 2030, "stop": [2040, 2050]}}, r"between = \[LOW, HIGH\]"),
        ({"controller": {"start": 2030, "stop": {"between": [2040, 2090]}}}, "stop: 2040–2090 is outside"),
        ({"controller": {"start": 2030, "stop": 2025}}, "Move it after 2030"),
        ({"controller": {"start": 2030, "hold": "north_south"}}, 'Add "global_mean"'),
        ({"schedule": {"start": 2030, "injection": {"30S": 5e9}}}, "in Tg SO₂ a year, from 0 to 200"),
        ({"schedule": {"start": 2030, "injection": {"95N": 5}}}, "95N is not a latitude"),
        ({"schedule": {"start": 2030, "injection": 12}}, "a number for each latitude"),
        ({"schedule": {"start": 2030, "injection": {"0": 1, "Equator": 2}}}, "given twice"),
        ({"controller": {"start": 2030, "target": 1.5, "warming": 1}}, "either target"),
        ({"controller": {"start": 2030, "latitudes": 0, "hold": ["global mean", "north-south"]}}, "Add some"),
        ({"controller": {"strat": 2030}}, "controller.strat: this key is unknown. Did you mean start"),
        ({"files": "a.nc", "controller": {"start": 2030}}, "Use an emulator"),
    ],
)
def test_an_impossible_intervention_is_refused(study, pathway, message):
    with pytest.raises(InputError, match=message):
        parse_study(study(pathway))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "years: this is missing"), (b"\x89HDF\r\n", "not UTF-8"), (b"#" * 2**21, "too large")],
    ids=["empty", "binary", "huge"],
)
def test_a_file_that_is_no_study_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("check", [fuzz_study.edited_tables, fuzz_study.edited_bytes])
@settings(max_examples=150, deadline=None, derandomize=True)
@given(data=st.data())
def test_nothing_but_an_input_error_comes_out(check, data):
    check(data)
