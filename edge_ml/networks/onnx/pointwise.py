"""These ONNX operators work element by element."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.normalise.arithmetic import (
    SELU_ALPHA,
    SELU_SCALE,
    activated,
    binary,
    clipped,
    elu,
    magnitude,
    scaled,
)
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, reals_of
from edge_ml.networks.spelled import UNLOWERED, recognised, spelled

ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **UNLOWERED,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Pow": lambda x, exponent: np.float_power(x, exponent).astype(x.dtype),
}
"""These work out an operator whose inputs are all constants, and keep its type."""


def arithmetic(kind: str, _attributes: Attributes, *operands: Layer) -> Layer:
    return recognised(reduce(partial(binary, kind), operands))


def divided(a: Layer, b: Layer) -> Layer:
    if b.kind == "sqrt":
        return binary("mul", a, activated("rsqrt", b.inputs[0]))
    return recognised(binary("div", a, b))


def reciprocal(x: Layer) -> Layer:
    return activated("rsqrt", x.inputs[0]) if x.kind == "sqrt" else divided(constant(1.0), x)


def power(_attributes: Attributes, x: Layer, given: Layer) -> Layer:
    require(isinstance(given, Constant) and given.size == 1, "its exponent must be one fixed number")
    exponent = reals_of(given).item()
    require(abs(exponent) in (0.5, 1, 2, 3, 4), f"its exponent is {exponent:g}, and only 0.5 and 1 to 4 are supported")
    raised = activated("sqrt", x) if exponent % 1 else reduce(partial(binary, "mul"), [x] * int(abs(exponent)))
    return reciprocal(raised) if exponent < 0 else raised


def unlowered(name: str, _attributes: Attributes, *operands: Layer) -> Layer:
    return spelled(name, *operands)


def selu(attributes: Attributes, x: Layer) -> Layer:
    return scaled(elu(x, attributes.get("alpha", SELU_ALPHA)), attributes.get("gamma", SELU_SCALE))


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
