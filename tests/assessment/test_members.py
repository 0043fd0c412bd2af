"""One way to draw a member: a study's are those of `Emulator.run`."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from climsignal import Assessment, Emulator, assess
from climsignal.assessment import pathways
from climsignal.assessment.indices import Diagnostic
from climsignal.assessment.sources import Request
from climsignal.data.axes import MONTH_DAYS
from climsignal.synthetic.scenarios import INPUTS

YEARS = {"years": [2015, 2039], "base": [2015, 2024]}
LATE = {"period": [2035, 2039]}
WATCHED = {**LATE, "region": {"south": 0, "north": 45}, "threshold": "absolute", "fails_above": 290}
OTHER_GOALS = [
    {**LATE, "variable": "pr", "season": "DJF", "region": "land"},
    {**LATE, "variable": "pr", "index": "spei", "threshold": "absolute", "region": {"north": -30}},
    {**LATE, "each": "latitude"},
]
INTERVENTIONS = [
    {},
    {"schedule": {"start": 2027, "depth": {"between": [0.05, 0.2]}}},
    {"controller": {"start": 2026}},
    {
        "controller": {
            "start": 2026,
            "hold": ["global_mean", "north_south"],
            "stop": {"between": [2033, 2037]},
        }
    },
]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.sampled_from(INTERVENTIONS),
    st.lists(st.sampled_from(OTHER_GOALS), max_size=2),
    st.integers(2, 9),
    st.integers(0, 2**32 - 1),
    st.data(),
)
def test_a_member_is_that_of_a_paired_run_under_its_own_aerosol(
    study, emulator, forcing, intervention, others, members, seed, data
):
    """The member's aerosol is found in a study of one goal and 12 members, drawn alone."""
    member, inputs = data.draw(st.integers(0, members - 1)), {"model": emulator, "forcing": forcing}
    (source,) = (
        Assessment(study(intervention, goals=[WATCHED], seed=seed, **YEARS), inputs).plan.pathways[0].sources
    )
    injected = source.draw(Request(np.array([member]), [], (2015, 2039)))["injected"][0].to_pandas().T
    table = forcing[forcing["scenario"] == "high"]
    table = table.assign(**{name: table["year"].map(depth).fillna(0) for name, depth in injected.items()})
    run = emulator.run(table, "high", (2015, 2039), member + 1, seed, paired=True).isel(simulation=member)
    band = run["tas"].isel(time=slice(-60, None)).sel(lat=slice(0, 45))
    expected = np.average(band.weighted(band["area"]).mean(["lat", "lon"]), weights=np.tile(MONTH_DAYS, 5))

    with pytest.MonkeyPatch.context() as patch:
        # So that members fall on every side of what is kept of them.
        patch.setattr(pathways, "MEMBERS_IN_FULL", 2)
        patch.setattr(pathways, "MEMBERS_BY_REGION", 4)
        tables = study(intervention, goals=[WATCHED, *others], members=members, seed=seed, levels=[], **YEARS)
        found = assess(tables, inputs)["statistic"][0, member, 0].item()
    assert found == pytest.approx(expected, abs=2e-4)
    assert injected.any(axis=None) == bool(intervention)


def test_the_controllers_approximation_is_near_the_exact_path(study, earth, forcing, monkeypatch):
    """With a network. The error is held against the members' spread in one cell and season."""
    names = ["tas", "pr", "ICEFRAC"]
    runs = [
        earth.simulate(forcing, name, (2015, 2074), variables=names).runs for name in ("high", "sai-steps")
    ]
    model = Emulator(device="cpu", inputs=INPUTS, epochs=3).fit(xr.concat(runs, "simulation"), forcing)
    tables = study({"controller": {"start": 2030, "stop": {"between": [2045, 2050]}}})
    (source,) = Assessment(tables, {"model": model, "forcing": forcing}).plan.pathways[0].sources
    wanted = Request(np.arange(8), [Diagnostic(name, "JJA") for name in names], (2015, 2059))
    ours, step = source.draw(wanted), Emulator.step
    monkeypatch.setattr(Emulator, "step", lambda *given, about, years: step(*given, years=years))
    exact = source.draw(wanted)
    errors = {
        name: np.sqrt(((ours[name] - exact[name]) ** 2).mean() / exact[name].var("member").mean()).item()
        for name in map(str, wanted[1])
    }
    assert 0 < max(errors.values()) < 0.1, errors
    np.testing.assert_allclose(ours["injected"], exact["injected"], atol=0.003)
