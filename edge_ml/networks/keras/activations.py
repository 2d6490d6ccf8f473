"""Keras's activations, by name and as layers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.keras.parts import Part, is_users, shown, unsupported
from edge_ml.networks.layers import Layer, constant
from edge_ml.networks.normalise.arithmetic import (
    SELU_ALPHA,
    SELU_SCALE,
    activated,
    binary,
    clipped,
    elu,
    scaled,
    softmax_along,
)
from edge_ml.networks.normalise.recurrent import Curve, logistic, tanh, times


def softmax(x: Layer, axis: int | list[int] = -1) -> Layer:
    axes = np.ravel(axis).tolist()
    require(len(axes) == 1, "its softmax is along several axes")
    return softmax_along("softmax", x, axes[0])


FUNCTIONS: dict[str, Curve] = {
    "linear": lambda x: x,
    "relu": lambda x: clipped(x, (0.0, math.inf)),
    "relu6": lambda x: clipped(x, (0.0, 6.0)),
    "leaky_relu": lambda x: activated("leaky_relu", x, 0.2),
    "sigmoid": logistic,
    "hard_tanh": lambda x: clipped(x, (-1.0, 1.0)),
    "selu": lambda x: scaled(elu(x, SELU_ALPHA), SELU_SCALE),
    "mish": lambda x: times(x, tanh(activated("softplus", x))),
    **dict.fromkeys(("elu", "celu"), elu),
    **dict.fromkeys(("swish", "silu"), lambda x: times(x, logistic(x))),
    **dict.fromkeys(("hard_swish", "hard_silu"), partial(activated, "hard_swish")),
    **dict.fromkeys(("softmax", "softmax_v2"), softmax),
    **dict.fromkeys(("log_softmax", "log_softmax_v2"), partial(activated, "log_softmax")),
    **{kind: partial(activated, kind) for kind in ("tanh", "gelu", "softplus", "softsign")},
}


def curve_of(part: Part, option: str = "activation") -> Curve:
    """Returns the activation that an option names, or the layer that stands in its place."""
    if layer := part.wrapped.get(option):
        require(layer.kind in ACTIVATION_LAYERS, f"its activation is {layer}")
        return partial(ACTIVATION_LAYERS[layer.kind], layer)
    name = part.option(option) or "linear"
    if isinstance(name, dict):
        require(not is_users(name), f'its activation "{shown(name["config"])}" is custom')
        name = name["config"]
    if name == "hard_sigmoid":
        return lambda x: clipped(scaled(x, 0.2 if part.version < (3,) else 1 / 6, 0.5), (0.0, 1.0))
    require(
        isinstance(name, str) and name in FUNCTIONS,
        f'its activation "{shown(name)}" is custom, or is not supported. docs/networks.md lists those that are',
    )
    return FUNCTIONS[name]


def relu(part: Part, x: Layer) -> Layer:
    threshold, slope, most = part.option("threshold", 0), part.option("negative_slope", 0), part.option("max_value")
    require(not threshold, unsupported("threshold", threshold))
    if slope:
        x = activated("leaky_relu", x, float(slope))
    if slope and most is None:
        return x
    return clipped(x, (-math.inf if slope else 0.0, math.inf if most is None else float(most)))


def leaky_relu(part: Part, x: Layer) -> Layer:
    return activated("leaky_relu", x, float(part.option("alpha" if "alpha" in part.config else "negative_slope")))


def prelu(part: Part, x: Layer) -> Layer:
    part.option("shared_axes")  # the slopes have the length 1 along these
    return binary("prelu", x, constant(part.weights["alpha"]))


ACTIVATION_LAYERS: dict[str, Callable[[Part, Layer], Layer]] = {
    "Activation": lambda part, x: curve_of(part)(x),
    "ReLU": relu,
    "LeakyReLU": leaky_relu,
    "PReLU": prelu,
    "ELU": lambda part, x: elu(x, float(part.option("alpha"))),
    "Softmax": lambda part, x: softmax(x, part.option("axis")),
}
