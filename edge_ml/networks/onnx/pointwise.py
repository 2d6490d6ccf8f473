"""These ONNX operators work element by element.

Some, such as Erf and Where, have no lowering. They may work on constants, or be part of an activation that an exporter
has spelled out, which is then recognised by its values.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import erf

from edge_ml.ir import Floats
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.networks.evaluation import CURVES
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.normalise.arithmetic import activated, binary, clipped
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, reals_of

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
}
ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **UNLOWERED,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Pow": lambda x, exponent: np.float_power(x, exponent).astype(x.dtype),
}
"""These work out an operator whose inputs are all constants, and keep its type."""
DEPTH = 5
"""A spelled-out activation is at most this many operators deep."""
SAMPLES = np.outer([-1, 1], np.geomspace(1e-3, 500, 100)).ravel()
SELU = {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323}


def scaled(x: Layer, times: float, plus: float = 0.0) -> Layer:
    x = x if times == 1 else binary("mul", x, constant(times))
    return binary("add", x, constant(plus)) if plus else x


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
        curves = {kind: curve(samples) for kind, curve in CURVES.items()}
        for kind, curve in (curves | {"leaky_relu": np.where(samples > 0, samples, samples * slope)}).items():
            gain = float(values[-1] / curve[-1])
            if gain and np.allclose(values, gain * curve, rtol=1e-5, atol=1e-6 * abs(gain)):
                return scaled(activated(kind, source, slope if kind == "leaky_relu" else 1.0), gain)
    return result


def arithmetic(kind: str, _attributes: Attributes, *operands: Layer) -> Layer:
    return recognised(reduce(partial(binary, kind), operands))


def divided(a: Layer, b: Layer) -> Layer:
    if b.kind == "sqrt":
        return binary("mul", a, activated("rsqrt", b.inputs[0]))
    return recognised(binary("div", a, b))


def reciprocal(x: Layer) -> Layer:
    return activated("rsqrt", x.inputs[0]) if x.kind == "sqrt" else divided(constant(1.0), x)


def magnitude(x: Layer) -> Layer:
    return activated("leaky_relu", x, -1.0)


def power(_attributes: Attributes, x: Layer, given: Layer) -> Layer:
    require(isinstance(given, Constant) and given.size == 1, "its exponent must be one fixed number")
    exponent = reals_of(given).item()
    require(abs(exponent) in (0.5, 1, 2, 3, 4), f"its exponent is {exponent:g}, and only 0.5 and 1 to 4 are supported")
    raised = activated("sqrt", x) if exponent % 1 else reduce(partial(binary, "mul"), [x] * int(abs(exponent)))
    return reciprocal(raised) if exponent < 0 else raised


def unlowered(name: str, _attributes: Attributes, *operands: Layer) -> Layer:
    return recognised(Layer(name, operands, np.broadcast_shapes(*(x.shape for x in operands))))


def elu(x: Layer, alpha: float) -> Layer:
    curve = activated("elu", x)
    return curve if alpha == 1 else activated("leaky_relu", curve, alpha)


def selu(attributes: Attributes, x: Layer) -> Layer:
    given = SELU | attributes
    return scaled(elu(x, given["alpha"]), given["gamma"])


def celu(attributes: Attributes, x: Layer) -> Layer:
    alpha = attributes.get("alpha", 1.0)
    require(alpha > 0, "its alpha is not above 0")
    return scaled(activated("elu", scaled(x, 1 / alpha)), alpha)


def hard_sigmoid(attributes: Attributes, x: Layer) -> Layer:
    return clipped(scaled(x, attributes.get("alpha", 0.2), attributes.get("beta", 0.5)), (0.0, 1.0))


def clip(attributes: Attributes, x: Layer, least: Layer | None = None, most: Layer | None = None) -> Layer:
    lo, hi = reals_of(least, attributes.get("min", -math.inf)), reals_of(most, attributes.get("max", math.inf))
    return clipped(x, (lo.item(), hi.item()))


def activation(kind: str, _attributes: Attributes, x: Layer) -> Layer:
    return activated(kind, x)


def swish(attributes: Attributes, x: Layer) -> Layer:
    return binary("mul", x, activated("logistic", scaled(x, attributes.get("alpha", 1.0))))


def on_constants(name: str, translation: OnnxTranslation, attributes: Attributes, *operands: Layer) -> Any:
    values = [x.data for x in operands if isinstance(x, Constant)]
    if len(values) < len(operands):
        return translation(attributes, *operands)
    size = math.prod(np.broadcast_shapes(*(x.shape for x in operands)))
    require(size <= max(MAX_ELEMENTS, *(x.size for x in operands)), "it makes too large a constant")
    return constant(ON_CONSTANTS[name](*values))


ON_TENSORS: dict[str, OnnxTranslation] = {
    **{name: partial(unlowered, name) for name in UNLOWERED},
    **dict.fromkeys(("Add", "Sum"), partial(arithmetic, "add")),
    "Sub": partial(arithmetic, "sub"),
    "Mul": partial(arithmetic, "mul"),
    "Div": lambda _attributes, a, b: divided(a, b),
    "Max": partial(arithmetic, "maximum"),
    "Min": partial(arithmetic, "minimum"),
    "Mean": lambda attributes, *parts: scaled(arithmetic("add", attributes, *parts), 1 / len(parts)),
    "Neg": lambda _attributes, x: scaled(x, -1.0),
    "Abs": lambda _attributes, x: magnitude(x),
    "Sqrt": partial(activation, "sqrt"),
    "Reciprocal": lambda _attributes, x: reciprocal(x),
    "Pow": power,
    "Relu": lambda _attributes, x: clipped(x, (0.0, math.inf)),
    "Clip": clip,
    "PRelu": partial(arithmetic, "prelu"),
    "LeakyRelu": lambda attributes, x: activated("leaky_relu", x, attributes.get("alpha", 0.01)),
    "Elu": lambda attributes, x: elu(x, attributes.get("alpha", 1.0)),
    "Selu": selu,
    "Celu": celu,
    "Gelu": partial(activation, "gelu"),  # its approximation by tanh differs by under 0.0005
    "Softplus": partial(activation, "softplus"),
    "Softsign": partial(activation, "softsign"),
    "Mish": lambda _attributes, x: binary("mul", x, activated("tanh", activated("softplus", x))),
    "Swish": swish,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": partial(activation, "hard_swish"),
    "Tanh": partial(activation, "tanh"),
    "Sigmoid": partial(activation, "logistic"),
}
TRANSLATIONS = ON_TENSORS | {name: partial(on_constants, name, ON_TENSORS[name]) for name in ON_CONSTANTS}
