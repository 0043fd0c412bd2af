import numpy as np
import pytest

from climsignal import Emulator, InputError, SyntheticEarth, prepare, synthetic_forcing


@pytest.mark.parametrize(
    "years", [slice(2015, 2020), range(2015, 2017), "2015:2020", 2015, ("2015", "2020"), (2015.5, 2020)]
)
def test_years_that_are_no_pair_are_refused_by_name(years):
    calls = [
        lambda: Emulator.load("builtin:sai").run(None, "ssp245", years),
        lambda: SyntheticEarth().simulate(synthetic_forcing(), "high", years),
        lambda: prepare("absent.nc", years=years),
    ]
    for call in calls:
        with pytest.raises(InputError, match=r"`years` is .* such as \(1961, 1990\)"):
            call()


def test_a_list_or_an_array_is_a_pair():
    for years in ([2015, 2016], np.array([2015.0, 2016.0])):
        runs = SyntheticEarth().simulate(synthetic_forcing(), "high", years, annual=True).runs
        assert runs["year"].values.tolist() == [2015, 2016]
