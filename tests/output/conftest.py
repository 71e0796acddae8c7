import pytest
from outputs import SAVED

import phistar as ps


@pytest.fixture(scope="module")
def comparison():
    return ps.load(SAVED / "format1_comparison.json")
