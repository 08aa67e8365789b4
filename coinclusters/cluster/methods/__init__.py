"""The clustering methods, one module each. This one only names them, and imports nothing heavy."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from coinclusters.cluster.methods.protocol import Clusterer

#: The values of `--method`. `auto` weighs several of the others.
Method = Literal["auto", "kmeans", "mixture", "density", "ward", "single", "complete", "average"]
#: The values of `--scale`.
Scale = Literal["auto", "standard", "none"]

#: The methods that `auto` weighs.
WEIGHED_METHODS: tuple[Method, ...] = ("kmeans", "mixture", "density")

_MODULES: dict[Method, str] = {
    "kmeans": "kmeans",
    "mixture": "mixture",
    "density": "density",
    "ward": "linkage",
    "single": "linkage",
    "complete": "linkage",
    "average": "linkage",
}


def find_method(name: Method) -> Clusterer:
    return import_module(f"{__name__}.{_MODULES[name]}").METHODS[name]
