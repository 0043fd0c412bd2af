"""Yearly steps of unnamed months may be a season's, and are not matched with months unasked."""

import pytest

from climsignal import Emulator
from climsignal.data.preparing import prepare
from climsignal.data.reading import open_ensemble, summarise
from climsignal.indicator.inputs.layout import FeatureLayout
from climsignal.runtime.errors import InputError
from climsignal.sphere.regions import box


def test_a_summer_mean_by_xarray_is_asked_about(shared_data):
    regions = {"north": box(40, 60, 0, 90), "tropics": box(-10, 10, 0, 90)}
    months = prepare(min((shared_data / "cesm2").glob("*ssp585*")), variables="tas", regions=regions).load()
    summers = open_ensemble(months.sel(time=months["month"].isin([6, 7, 8])).resample(time="YS").mean())
    for trained, given in ((months, summers), (summers, months)):
        with pytest.raises(InputError, match="--assume season=ANN or --assume season=INITIALS"):
            FeatureLayout.of(trained, ["tas"], []).read(given)
    layout = FeatureLayout.of(months, ["tas"], ["JJA"])
    declared = layout.read(open_ensemble(summers, assume="season=JJA"))
    assert declared.values == pytest.approx(layout.read(months).values, abs=0.05)
    assert FeatureLayout.of(summers, ["tas"], []).read(summers).values.shape == (1, 85, 2)


def test_an_emulator_of_undeclared_months_does_not_draw_annual_means(shared_data):
    runs = open_ensemble(shared_data / "cmip6-land", "tas").isel(simulation=[0], region=slice(4))
    forcing = shared_data / "static" / "forcing_annual.csv"
    drawn = (
        Emulator(model="linear")
        .fit(runs, forcing)
        .run(forcing, scenario="ssp585", years=(2020, 2022), members=1)
    )
    assert summarise(open_ensemble(drawn))["frequency"] == "yearly"
