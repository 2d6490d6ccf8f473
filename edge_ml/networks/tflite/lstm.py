"""TFLite's fused recurrent operators, float or int8, are translated to layers."""

from collections.abc import Callable, Sequence

from edge_ml.networks.layers import Layer
from edge_ml.networks.tflite.operands import Operands

FUSED: dict[str, Callable[[Operands], Layer | Sequence[Layer]]] = {}
"""Each of these checks its own types, and gives its results their grids."""
