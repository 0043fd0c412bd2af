import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from climsignal.indicator.networks import class_centres, decode_years, encode_years

CENTRES = class_centres(1920, 2099)


def test_the_papers_classes_and_its_example():
    assert CENTRES.tolist() == list(range(1905, 2116, 10))
    shares = dict(zip(CENTRES.tolist(), encode_years(torch.tensor(1984), CENTRES).tolist(), strict=True))
    assert {year: round(share, 5) for year, share in shares.items() if share} == {1975: 0.1, 1985: 0.9}


@given(st.integers(0, 2300), st.integers(0, 500))
def test_decoding_undoes_encoding(first, length):
    years, centres = torch.arange(first, first + length + 1), class_centres(first, first + length)
    memberships = encode_years(years, centres)
    assert memberships.sum(1).tolist() == pytest.approx([1] * len(years), abs=1e-5)
    assert decode_years(memberships, centres).tolist() == pytest.approx(years.tolist(), abs=2e-3)
