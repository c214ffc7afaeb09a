"""What each hidden unit of a vision network detects, and how far to trust the answer.

Start with `load_concepts`, `load_network` and `dissect`. The examples in these docstrings take for granted
`import dissectlib as dl`, `import numpy as np` and `import pandas as pd`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dissectlib.errors import InputError

if TYPE_CHECKING:
    from dissectlib.concepts.conceptset import ConceptSet
    from dissectlib.concepts.loading import build_concepts, load_concepts
    from dissectlib.concepts.merging import merge_labels
    from dissectlib.counting.blocks import blockwise
    from dissectlib.dissection.comparing import compare
    from dissectlib.dissection.dissect import dissect
    from dissectlib.dissection.given import dissect_maps
    from dissectlib.dissection.netdissect import read_netdissect
    from dissectlib.dissection.published import on_photographs, published
    from dissectlib.dissection.result import Dissection
    from dissectlib.effects.ablation import ablate, predict
    from dissectlib.effects.firing import firing_units
    from dissectlib.effects.reliance import ablation_curve, unit_effects
    from dissectlib.labels import compare_labels, read_labels
    from dissectlib.maps.directions import Directions
    from dissectlib.maps.learning import learn_directions
    from dissectlib.maps.maps import Maps, capture, load_maps
    from dissectlib.maps.matching import match_units, unit_changes
    from dissectlib.maps.rotation import Rotation
    from dissectlib.naming.names import name_units, score_labels, search_units
    from dissectlib.networks.loading import load_network
    from dissectlib.networks.network import Network
    from dissectlib.networks.small import planted_network, small_alexnet
    from dissectlib.training.classifier import Training, train

__version__ = "0.1.0"
__all__ = [
    "ConceptSet",
    "Directions",
    "Dissection",
    "InputError",
    "Maps",
    "Network",
    "Rotation",
    "Training",
    "ablate",
    "ablation_curve",
    "blockwise",
    "build_concepts",
    "capture",
    "compare",
    "compare_labels",
    "dissect",
    "dissect_maps",
    "firing_units",
    "learn_directions",
    "load_concepts",
    "load_maps",
    "load_network",
    "match_units",
    "merge_labels",
    "name_units",
    "on_photographs",
    "planted_network",
    "predict",
    "published",
    "read_labels",
    "read_netdissect",
    "score_labels",
    "search_units",
    "small_alexnet",
    "train",
    "unit_changes",
    "unit_effects",
]

# Imported on first use, so that `import dissectlib` loads neither torch nor numba.
_HOMES = {
    "concepts.conceptset": ["ConceptSet"],
    "concepts.loading": ["build_concepts", "load_concepts"],
    "concepts.merging": ["merge_labels"],
    "counting.blocks": ["blockwise"],
    "dissection.comparing": ["compare"],
    "dissection.dissect": ["dissect"],
    "dissection.given": ["dissect_maps"],
    "dissection.netdissect": ["read_netdissect"],
    "dissection.published": ["on_photographs", "published"],
    "dissection.result": ["Dissection"],
    "effects.ablation": ["ablate", "predict"],
    "effects.firing": ["firing_units"],
    "effects.reliance": ["ablation_curve", "unit_effects"],
    "labels": ["compare_labels", "read_labels"],
    "maps.directions": ["Directions"],
    "maps.learning": ["learn_directions"],
    "maps.maps": ["Maps", "capture", "load_maps"],
    "maps.matching": ["match_units", "unit_changes"],
    "maps.rotation": ["Rotation"],
    "naming.names": ["name_units", "score_labels", "search_units"],
    "networks.loading": ["load_network"],
    "networks.network": ["Network"],
    "networks.small": ["planted_network", "small_alexnet"],
    "training.classifier": ["Training", "train"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dissectlib.{home}"), name)
    raise AttributeError(f"module 'dissectlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
