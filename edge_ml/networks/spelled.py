"""Exporters spell some activations out in operators that have no lowering. Those are recognised by their values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erf

from edge_ml.ir import Floats
from edge_ml.networks.evaluation import CURVES
from edge_ml.networks.layers import Constant, Layer
from edge_ml.networks.normalise.arithmetic import activated, elu, scaled

UNLOWERED: dict[str, Callable[..., Any]] = {
    "Exp": np.exp,
    "Log": np.log,
    "Erf": erf,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
}
FORMULAS: dict[str, Callable[..., Any]] = {
    **UNLOWERED,
    **CURVES,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "less": np.less,
}
DEPTH = 5
"""A spelled-out activation is at most this many operators deep."""
SAMPLES = np.outer([-1, 1], np.geomspace(1e-3, 500, 100)).ravel()
ON_DATA = (
    "is only supported on constants, or as a part of an activation that docs/networks.md lists. "
    "A mask or a test on the data cannot be imported"
)


def nearby(result: Layer) -> list[Layer]:
    """Lists the layers from which a few formulas lead to this one, the nearest first."""
    found = [result]
    for _ in range(DEPTH):
        found = list(dict.fromkeys(found + [x for layer in found if layer.kind in FORMULAS for x in layer.inputs]))
    return found


def sampled(layer: Layer, source: Layer, samples: Floats, depth: int = DEPTH) -> Any:
    """Gives a layer's values as a function of one source, or None if it is no such function."""
    if layer is source:
        return samples
    if isinstance(layer, Constant):
        return layer.data.item() if layer.size == 1 else None
    if not depth or layer.kind not in FORMULAS:
        return None
    operands = [sampled(x, source, samples, depth - 1) for x in layer.inputs]
    return None if any(x is None for x in operands) else FORMULAS[layer.kind](*operands)


def recognised(result: Layer) -> Layer:
    """If a layer that could not be lowered is a multiple of a known activation, returns that instead."""
    layers = nearby(result)
    if not any(layer.kind in UNLOWERED for layer in layers):
        return result
    bends = [x.data.item() for x in layers if isinstance(x, Constant) and x.size == 1]
    samples = np.concatenate([SAMPLES, np.outer([-2, 2], bends).ravel(), [1]])
    for source in layers[1:]:
        if isinstance(source, Constant) or source.shape != result.shape:
            continue
        if (values := sampled(result, source, samples)) is None:
            continue
        slope = float(values[0] / samples[0] / values[-1])
        alpha = -float(values[samples.argmin()] / values[-1])
        known = [(activated(kind, source), curve(samples)) for kind, curve in CURVES.items()]
        known.append((activated("leaky_relu", source, slope), np.where(samples > 0, samples, samples * slope)))
        known.append((elu(source, alpha), np.where(samples > 0, samples, np.expm1(samples) * alpha)))
        for activation, curve in known:
            gain = float(values[-1] / curve[-1])
            if gain and np.allclose(values, gain * curve, rtol=1e-5, atol=1e-6 * abs(gain)):
                return scaled(activation, gain)
    return result


def spelled(kind: str, *operands: Layer) -> Layer:
    """Applies one of `UNLOWERED`, which may complete an activation."""
    return recognised(Layer(kind, operands, np.broadcast_shapes(*(x.shape for x in operands))))
