"""Small, untrained networks of many families."""

import pytest

from benchmarks.families import families


@pytest.mark.slow
def test_every_family_has_verified_default_layers_from_early_to_late():
    assert families().startswith("96 of 96")
