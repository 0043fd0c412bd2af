import pytest

from climsignal.indicator.indicator import Indicator
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.models import MODELS, SyntheticModel
from climsignal.synthetic.scenarios import synthetic_forcing


@pytest.fixture(scope="session")
def simulate():
    """Annual runs of the synthetic Earth, on 12×18 cells and of `tas` unless given."""
    forcing = synthetic_forcing()

    def runs(years, model=None, members=1, scenario="high", shape=(12, 18), variables=("tas",), **options):
        annual = options.pop("annual", True)
        earth = SyntheticEarth(regular_grid(*shape), **options)
        model = model or SyntheticModel("Observed")
        return earth.simulate(forcing, scenario, years, members, model, variables, annual).runs

    return runs


@pytest.fixture(scope="session")
def runs(simulate):
    return simulate((1920, 2099), list(MODELS))


@pytest.fixture(scope="session")
def observed(simulate):
    return simulate((1951, 2060))


@pytest.fixture(scope="session")
def indicator(runs, observed):
    return Indicator(networks=10, device="cpu").fit(runs, observed)


@pytest.fixture(scope="session")
def results(indicator):
    return indicator.analyse()


@pytest.fixture
def brief(monkeypatch):
    """Cut training short, for tests in which skill plays no part."""
    monkeypatch.setattr("climsignal.indicator.training.default.STEPS", 60)
