"""LaViSE (Yang, Kim and Joo 2022): naming filters from an open vocabulary, and comparing two groups of images."""

from dissectlib.lavise.attention import METHODS, attend
from dissectlib.lavise.bias import compare_groups, concept_ratios, correlation
from dissectlib.lavise.explainer import Explainer, train_explainer
from dissectlib.lavise.groups import read_groups
from dissectlib.lavise.recall import recall
from dissectlib.maps.maps import Maps, load_maps
from dissectlib.words.vectors import Words, load_words

Probe, probe = Maps, load_maps  # LaViSE's own names for them

__all__ = [
    "METHODS",
    "Explainer",
    "Probe",
    "Words",
    "attend",
    "compare_groups",
    "concept_ratios",
    "correlation",
    "load_words",
    "probe",
    "read_groups",
    "recall",
    "train_explainer",
]
