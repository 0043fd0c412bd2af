import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from climsignal.data.units import USUAL, conversion, convert, period_of, split_heading
from climsignal.runtime.errors import InputError

SULPHUR = 64.066 / 32.065
SPELLINGS = {
    ("mm/day", 86_400): "kg m-2 s-1|kg/m2/s|kg/m^2/s|kg m**-2 s**-1|Kg/m^2/s|kg m⁻² s⁻¹|kg.m-2.s-1|kg/m2s"
    "|kg/(m2 s)|kg s-1 m-2|kgm-2s-1|mm/s|mm H2O/s|kg m^{-2} s^{-1}|kg*m-2*s-1|kg m^(-2) s^(-1)",
    ("mm/day", 86_400_000): "m/s|m s-1|ms-1|m/sec|m s**-1",
    ("mm/day", 1): "mm d-1|MM/DAY|mm per day|millimeters/day|mm/dy|mm day^-1|mmday-1|mm_day-1",
    ("mm/day", 8): "mm/3hr|mm/3h|mm/(3 hours)",
    ("mm/day", 12 / 365.25): "mm/month|mm/mon|mm mo-1",
    ("mm", 1000): "m|metres|m of water equivalent|gpm|M",
    ("mm", 25.4): "in|inches",
    ("m2 s-2", 1): "m**2 s**-2|m2/s2|J/kg",
    ("1", 0.01): "%|percent|Percentage",
    ("1", 1): "fraction|(0 - 1)|0-1|m2/m2|dimensionless",
    ("W m-2", 1): "W/m2|W/m^2|Wm-2|w/m2|W m⁻²",
    ("ppm", 1e-3): "ppb",
    ("Tg SO2/yr", 1): "Tg/yr|Tg SO₂ per year|TgSO2/y|Mt SO2/yr|Tg a-1|Tg-SO2/yr|Tg(SO2)/yr",
    ("Tg SO2/yr", SULPHUR): "Tg S/yr|TgS/yr|Tg S yr-1|Mt S/year|Tg of sulfur per year|Tg(S)/yr",
    ("Tg SO2/yr", 12): "Tg/month|Tg SO2/month",
    ("Tg SO2/yr", 1e-3): "kt SO2/yr|Gg/yr",
    ("Tg SO2/yr", 365.25 * 86_400e-9): "kg s-1|kg/s",
    ("km-2", 1): "people/km2|persons per square kilometer|1/km^2|/km2|inhabitants per sq km",
    ("km-2", 100): "people/ha",
}


@pytest.mark.parametrize(("target", "scale"), SPELLINGS)
def test_spellings(target, scale):
    for units in SPELLINGS[target, scale].split("|"):
        assert conversion(units, target) == pytest.approx((scale, 0), rel=1e-9), units


@pytest.mark.parametrize(
    ("spellings", "boiling"),
    [
        ("K|degK|Kelvin|degrees_K|k", 373.15),
        ("degC|°C|℃|ºC|C|deg C|degrees_Celsius|oC|Deg. C|degree_Celsius", 100),
        ("degF|°F|F", 212),
    ],
)
def test_temperatures(spellings, boiling):
    for units in spellings.split("|"):
        assert convert(boiling, units, "K", what="tas") == pytest.approx(373.15), units
    assert convert(1.8, "degF", "K", what="gmt", difference=True) == pytest.approx(1)


@pytest.mark.parametrize(
    ("units", "target"),
    [
        *[(units, "mm/day") for units in ("", "mm", "%", "W m-2", "9^9^9", "9**9**9", "mm/0", "mm/day/day")],
        *[(units, "Tg SO2/yr") for units in ("Tg", "Tg CO2/yr", "Tg C/yr", "mt/yr", "tons/yr")],
        ("K/decade", "K"),
        ("K2", "K"),
        ("people", "km-2"),
    ],
)
def test_other_quantities_are_refused(units, target):
    with pytest.raises(InputError, match="cannot be converted"):
        convert(1.0, units, target, what="x")


def test_periods_and_headings():
    assert [period_of(units) for units in ("mm/mon", "MM/YR", "mm/day", "mm")] == ["month", "year", "", ""]
    assert split_heading("gmt (K)") == split_heading(" gmt[K] ") == ("gmt", "K")
    assert split_heading("pr (kg/(m2 s))") == ("pr", "kg/(m2 s)")
    assert split_heading("gmt") == ("gmt", "")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"mKCsS/^*-()0129e.% ", "degC", "kg", "day", "Tg"]), max_size=10))
def test_any_text_converts_or_does_not(parts):
    for target in ("K", "mm/day", "Tg SO2/yr", "1"):
        found = conversion("".join(parts), target)
        assert found is None or found.scale > 0


def test_the_usual_conversions_are_pints():
    for (units, target), usual in USUAL.items():
        assert conversion(f"{units} ", target) == usual
