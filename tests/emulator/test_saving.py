import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from climsignal import Emulator, InputError
from climsignal.data.facts import Facts
from climsignal.emulator.store import pack, unpack
from climsignal.learning.saved import FORMAT_VERSION
from climsignal.runtime.notices import collect_notices


@pytest.fixture(scope="module")
def emulator(planet, table):
    """Of an injection that passes for its baseline, in regions of which one has no centroid."""
    runs = planet.simulate(table, "sai-ramp", (2015, 2074), variables=["tas"], annual=True).runs
    regions = runs.drop_vars(["lat_bnds", "lon_bnds"]).isel(lon=0).swap_dims(lat="region")
    regions = regions.assign_coords(
        region=list("abcdefghij"), lat=regions["lat"].where(regions["lat"] < 80), lon=("region", np.zeros(10))
    )
    forcing = table[["scenario", "year", "erf_total_wm2"]]
    return Emulator(scenario_map={"sai-ramp": "high"}).fit(regions, forcing)


@given(
    arrays.arrays(st.sampled_from(["f4", "f8", "i8", "?", "U5"]), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_packing_loses_nothing_and_keeps_a_repeated_array_once(array):
    packed = pack([{"one": array, "again": array.copy(), "turned": array.T}, torch.ones(2, 3).T, None])
    found, tensor, nothing = unpack(packed)
    np.testing.assert_array_equal(found["again"], array, strict=True)
    np.testing.assert_array_equal(found["turned"], array.T, strict=True)
    assert torch.equal(tensor, torch.ones(3, 2)) and nothing is None and len(packed) <= 4


@pytest.mark.parametrize("name", ["weights.safetensors", "fields.nc"])
def test_a_file_whose_end_is_zeroed_is_refused(emulator, tmp_path, name):
    emulator.save(tmp_path / "model")
    path = tmp_path / "model" / name
    path.write_bytes(path.read_bytes()[:-5000] + bytes(5000))
    with pytest.raises(InputError, match=f"{name} does not match its checksum"):
        Emulator.load(tmp_path / "model")


def test_a_newer_format_is_named(emulator, tmp_path):
    emulator.save(tmp_path / "model")
    path = tmp_path / "model/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="newer climsignal"):
        Emulator.load(tmp_path / "model")


def test_what_the_fit_warned_of_comes_with_every_run(emulator, table, tmp_path):
    emulator.save(tmp_path / "model")
    with collect_notices() as notices:
        run = Emulator.load(tmp_path / "model").run(table, "high", (2060, 2099), 20)
    (warning,) = (text for text in Facts.of(run).warnings if "learned as the climate of high" in text)
    assert warning in notices and 2074 < Facts.of(run).extrapolated_from < 2099
    assert (run["tas"].std("simulation") > 0).all() and np.isnan(run["lat"][-1])
    assert "annual tas on 10 region" in repr(emulator)
