import pytest

import dissectlib as dl


@pytest.fixture
def result(network, small_demo):
    """On the demo, whose concepts can make catch items."""
    return dl.dissect(network, dl.load_concepts(small_demo, limit=100), layers=["second"])["second"]
