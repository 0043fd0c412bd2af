import pytest

from climsignal.data.families import family_weights


def test_related_models_share_one_vote():
    weights = family_weights(["CESM2", "NorESM2-LM", "CMCC-CM2-SR5", "MIROC6", "CESM2"])
    assert weights == pytest.approx(
        {"CESM2": 1 / 6, "NorESM2-LM": 1 / 6, "CMCC-CM2-SR5": 1 / 6, "MIROC6": 0.5}
    )


@pytest.mark.parametrize(
    "relatives",
    [
        "CESM2 E3SM-1-1 E3SM-2-0 SAM0-UNICON CAS-ESM2-0 CMCC-ESM2 CMCC-CM2-HR4 PCM NCC-NorESM1-M ccsm3",
        "MPI-ESM-LR CMCC-CM CMCC-CMS CMCC-CESM ICON-ESM-LR CAMS-CSM1-0 MPI-M-MPI-ESM-LR ingv_echam4",
        "UKESM1-0-LL MOHC-HadGEM2-ES CSIRO-BOM-ACCESS1-0 KACE-1-0-G",
        "EC-EARTH EC-Earth3-Veg ICHEC-EC-EARTH ecearth3",
    ],
)
def test_models_with_one_atmosphere_are_one_family(relatives):
    weights = family_weights([*relatives.split(), "MIROC6", "CSIRO-Mk3-6-0", "E4XYZ-1"])
    assert weights["MIROC6"] == weights["CSIRO-Mk3-6-0"] == weights["E4XYZ-1"] == 0.25
