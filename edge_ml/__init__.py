"""Builds one integer model, from raw sensor samples to label, that gives the same answer everywhere."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edge_ml.api import train
    from edge_ml.convert.estimators import from_sklearn
    from edge_ml.errors import InputError
    from edge_ml.model import Model, load
    from edge_ml.networks.importing.driver import from_network, from_onnx, from_tflite
    from edge_ml.policies import policy
    from edge_ml.scoring import evaluate
    from edge_ml.scoring.tuning import tune

__all__ = [
    "InputError",
    "Model",
    "evaluate",
    "from_network",
    "from_onnx",
    "from_sklearn",
    "from_tflite",
    "load",
    "policy",
    "train",
    "tune",
]

_HOMES = {
    "InputError": "errors",
    "Model": "model",
    "load": "model",
    "from_sklearn": "convert.estimators",
    "from_network": "networks.importing.driver",
    "from_onnx": "networks.importing.driver",
    "from_tflite": "networks.importing.driver",
    "evaluate": "scoring",
    "policy": "policies",
    "train": "api",
    "tune": "scoring.tuning",
}


def __getattr__(name: str) -> Any:
    """Imports a name on first use, so that a gateway never loads the training libraries."""
    if name not in _HOMES:
        raise AttributeError(f"module 'edge_ml' has no attribute {name!r}")
    return getattr(import_module(f"edge_ml.{_HOMES[name]}"), name)
