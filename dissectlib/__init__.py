"""What each hidden unit of a vision network detects, and how far to trust the answer.

>>> import dissectlib as dl
>>> result = dl.dissect(dl.load_network("resnet18.a1_in1k"), dl.load_concepts("demo"))["layer4"]
>>> result.units
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dissectlib.errors import InputError

if TYPE_CHECKING:
    from dissectlib.concepts.conceptset import ConceptSet
    from dissectlib.concepts.loading import build_concepts, load_concepts
    from dissectlib.concepts.merging import merge_labels
    from dissectlib.dissection.capture import capture
    from dissectlib.dissection.dissect import dissect, dissect_maps
    from dissectlib.dissection.intervention import ablate, firing_units, predict
    from dissectlib.dissection.maps import blockwise
    from dissectlib.dissection.netdissect import read_netdissect
    from dissectlib.dissection.published import published
    from dissectlib.dissection.result import Dissection
    from dissectlib.dissection.rotation import Rotation
    from dissectlib.dissection.training import Training, train
    from dissectlib.dissection.uncertainty import compare
    from dissectlib.networks.loading import load_network
    from dissectlib.networks.network import Network
    from dissectlib.networks.small import planted_network, small_alexnet

__version__ = "0.1.0"
__all__ = [
    "ConceptSet",
    "Dissection",
    "InputError",
    "Network",
    "Rotation",
    "Training",
    "ablate",
    "blockwise",
    "build_concepts",
    "capture",
    "compare",
    "dissect",
    "dissect_maps",
    "firing_units",
    "load_concepts",
    "load_network",
    "merge_labels",
    "planted_network",
    "predict",
    "published",
    "read_netdissect",
    "small_alexnet",
    "train",
]

# Imported on first use, so that `import dissectlib` loads neither torch nor numba.
_HOMES = {
    "concepts.conceptset": ["ConceptSet"],
    "concepts.loading": ["build_concepts", "load_concepts"],
    "concepts.merging": ["merge_labels"],
    "dissection.capture": ["capture"],
    "dissection.dissect": ["dissect", "dissect_maps"],
    "dissection.intervention": ["ablate", "firing_units", "predict"],
    "dissection.maps": ["blockwise"],
    "dissection.netdissect": ["read_netdissect"],
    "dissection.published": ["published"],
    "dissection.result": ["Dissection"],
    "dissection.rotation": ["Rotation"],
    "dissection.training": ["Training", "train"],
    "dissection.uncertainty": ["compare"],
    "networks.loading": ["load_network"],
    "networks.network": ["Network"],
    "networks.small": ["planted_network", "small_alexnet"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dissectlib.{home}"), name)
    raise AttributeError(f"module 'dissectlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
