import numpy as np
import pytest

from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices
from climsignal.synthetic.models import SyntheticModel
from climsignal.synthetic.planted import Box, PatternError


@pytest.mark.parametrize("factor", [0.0, 2.0], ids=["no warming", "twice the warming"])
def test_it_points_to_a_planted_error_that_changes_the_date(indicator, simulate, factor):
    box = Box(-30, 15, 320, 50)
    record = simulate((1961, 2070), SyntheticModel("Observed", pattern_error=PatternError(box, factor)))
    cases, inside = indicator.explain(record, range(2061, 2071)), box.contains(indicator.cells)
    assert cases["converged"].all()
    plain, guided = (indicator.cells.stack(cases[key].mean("case"))[0] for key in ("change", "guided_change"))
    assert np.sign(plain[inside].mean()) == np.sign(guided[inside].mean()) == np.sign(1 - factor)
    assert inside[abs(guided).argmax()]
    assert np.square(guided[inside]).sum() > 0.6 * np.square(guided).sum()


def test_the_changed_map_has_the_chosen_date(indicator, observed):
    case = indicator.explain(observed, 2015, target=1990).isel(case=0)
    changed = observed.copy(deep=True)
    changed["tas"][0, 2015 - 1951] += case["change"].values[0]
    assert indicator.predict(changed)["predicted_year"][0, 2015 - 1951] == pytest.approx(1990, abs=0.51)
    base = observed["tas"].values[0, 10:40].reshape(30, -1).astype(float)
    trend = np.vander(np.arange(30), 2) @ np.polyfit(np.arange(30), base, 1)
    ratio = (case["change"] / case["change_in_deviations"]).values.ravel()
    np.testing.assert_allclose(ratio, (base - trend).std(0, ddof=2), rtol=1e-2)


def test_it_says_when_it_does_not_converge(indicator, observed):
    with collect_notices() as notices:
        assert not indicator.explain(observed, 2015, target=2300)["converged"].any()
    assert "did not converge" in notices[0]


def test_a_year_outside_the_record_is_refused(indicator, observed):
    with pytest.raises(InputError, match="Choose from 1951 to 2060"):
        indicator.explain(observed, 1900)
