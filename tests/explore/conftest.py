import os

import pytest

from benchmarks.explore import chromium, chromium_path
from climsignal import Explorer


@pytest.fixture(scope="module")
def explorer():
    # Few years keep the tests quick.
    with Explorer(years=(2015, 2069), device="cpu") as explorer:
        yield explorer


@pytest.fixture(scope="module")
def browser():
    if not chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with chromium() as browser:
        yield browser
