"""A layer whose inputs are all constants becomes a constant. Converters work out shapes with such layers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir.graph import ordered
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.networks.layers import Constant, Layer, Move, constant


def quotient(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """Divides a by b. Integers give an integer, which is rounded towards 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda _layer, a, b: a + b,
    "sub": lambda _layer, a, b: a - b,
    "mul": lambda _layer, a, b: a * b,
    "div": lambda _layer, a, b: quotient(a, b),
    "maximum": lambda _layer, a, b: np.maximum(a, b),
    "minimum": lambda _layer, a, b: np.minimum(a, b),
    "less": lambda _layer, a, b: np.int64(a < b),
    "concat": lambda layer, *parts: np.concatenate(parts, *layer.axes),
    "product": lambda layer, x: x.prod(layer.axes).reshape(layer.shape),
}


def folded(layer: Layer) -> Layer:
    """Returns the layer as a constant if it is one. Arithmetic on a grid is left to the lowering, which rounds it."""
    constants = [x for x in layer.inputs if isinstance(x, Constant)]
    is_foldable = isinstance(layer, Move) or (layer.kind in FORMULAS and not layer.grid)
    if not is_foldable or len(constants) < len(layer.inputs):
        return layer
    require(layer.size <= max(MAX_ELEMENTS, *(x.size for x in constants)), "it makes too large a constant")
    first = constants[0]
    if isinstance(layer, Move):
        return replace(first, data=np.asarray(layer.moved(first.data)), shape=layer.shape, grid=layer.grid)
    return constant(FORMULAS[layer.kind](layer, *(x.data for x in constants)))


def as_constant(x: Layer) -> Constant | None:
    """Folds all the layers that lead to x, and returns the constant that it is then, if it is one."""
    done: dict[Layer, Layer] = {}
    for layer in ordered([x]):
        done[layer] = folded(replace(layer, inputs=tuple(done[each] for each in layer.inputs)))
    return result if isinstance(result := done[x], Constant) else None
