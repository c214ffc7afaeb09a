import pandas as pd

import dissectlib as dl


def test_the_demo_serves_the_later_notebooks(small_demo):
    concepts = dl.load_concepts(small_demo)
    assert set(concepts.categories) == {"object", "part", "scene", "material", "texture", "color"}
    assert len(concepts.classes("object").index.intersection(concepts.classes("scene").index)) > len(concepts) / 4
    first = (concepts.images["group"] == "east").groupby(concepts.classes("object")).mean()
    assert first.corr(pd.read_csv(small_demo / "planted_skews.csv", index_col="concept")["planted_ratio"]) > 0.8


def test_it_follows_its_seed_and_size(tmp_path, monkeypatch):
    first, other = (dl.load_concepts("demo", count=5, size=(32, 48), seed=seed) for seed in (1, 2))
    monkeypatch.setenv("DISSECTLIB_CACHE", str(tmp_path / "other"))
    assert dl.load_concepts("demo", count=5, size=(32, 48), seed=1).fingerprint() == first.fingerprint()
    assert other.fingerprint() != first.fingerprint()
    assert first.image(0).shape == (32, 48, 3)
    assert "teaching set" in repr(first)
