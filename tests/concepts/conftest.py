import itertools

import pytest
import yaml

import dissectlib as dl


@pytest.fixture
def build(tmp_path):
    """Builds sources that lie in tmp_path, by default at 16 px and without colours."""
    counter = itertools.count()

    def build(*sources, workers=None, **settings):
        recipe = {"size": 16, "colors": False, "sources": list(sources)} | settings
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        return dl.build_concepts(tmp_path / "recipe.yaml", tmp_path / f"built{next(counter)}", workers=workers)

    return build
