"""Groups from real captions, and real word vectors."""

import pandas as pd
import pytest

import dissectlib as dl
from dissectlib import lavise

# The share of "man" for each object in COCO's training images, from Zhao et al. (2017).
ZHAO = """teddy bear 36, handbag 43, fork 44, cake 47, bed 47, umbrella 48, spoon 49, giraffe 49, bowl 49, knife 50,
wine glass 51, dining table 52, cat 52, sink 52, cup 54, potted plant 55, refrigerator 55, microwave 55, couch 55,
oven 56, sandwich 56, book 57, bottle 57, cell phone 57, pizza 57, banana 58, toothbrush 58, tennis racket 59, chair 60,
dog 61, donut 62, suitcase 62, laptop 64, hot dog 64, remote 64, clock 65, bench 67, tv 68, mouse 68, horse 69,
fire hydrant 69, keyboard 69, bus 70, toilet 71, person 71, traffic light 72, sports ball 72, bicycle 73, car 73,
backpack 74, train 74, kite 75, cow 75, skis 77, truck 77, elephant 79, boat 80, frisbee 80, airplane 80, motorcycle 84,
surfboard 86, tie 88, snowboard 91, baseball bat 95, baseball glove 96, skateboard 97"""


@pytest.mark.slow
def test_annotated_ratios_agree_with_zhao_et_al(data):
    concepts = dl.load_concepts(data / "coco-people")
    groups = lavise.read_groups(concepts)
    words = concepts.images["captions"].str.lower().str.findall(r"\w+").map(set)
    singular, men, women = (
        words.map(lambda said, forms=forms: len(said & forms))
        for forms in ({"man", "woman"}, {"man", "men", "mans", "mens"}, {"woman", "women", "womans", "womens"})
    )
    assert (singular == 1).sum() == 903 + 388  # the set's own count, which leaves out the plurals
    assert dict(groups.value_counts()) == {"man": men[women == 0].gt(0).sum(), "woman": women[men == 0].gt(0).sum()}
    theirs = pd.Series(dict(entry.strip().rsplit(" ", 1) for entry in ZHAO.split(","))).astype(int)
    filters = pd.DataFrame({"qualified": 20, "ratio": 0.5, "word": theirs.index})  # one stand-in for each object
    ours = lavise.concept_ratios(filters, filters, concepts, groups, min_images=20).set_index("concept")
    assert len(ours) >= 45
    assert ours["annotated_ratio"].corr(theirs) >= 0.85


def test_real_glove_vectors(data):
    assert "dog" in lavise.load_words(data / "words" / "glove.6B.50d.subset.txt").nearest("cat")
