"""Each TFLite operator, float or int8, is translated to layers. To support another, add it to a table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import AlongAxes, Constant, Layer, Move, Sizes, Weights, constant
from edge_ml.networks.normalise import arithmetic, layout, resizing, sliding
from edge_ml.networks.normalise.transposed import transposed_conv
from edge_ml.networks.spelled import spelled
from edge_ml.networks.tflite.keeping import KEEPING
from edge_ml.networks.tflite.lstm import FUSED
from edge_ml.networks.tflite.operands import BYTES, Operands, grid_of
from edge_ml.networks.tflite.records import TfliteTensor

TfliteTranslation = Callable[[Operands], Layer]

CLIPS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
AS_STORED = (0, 1, 2, 3)


def sides_of(given: Operands, lengths: Sequence[int], sizes: Sequence[int]) -> list[Axis]:
    strides = [given.option(f"stride{side}") for side in "HW"]
    dilations = [given.option(f"dilation{side}Factor", 1) for side in "HW"]
    sides = sliding.sides_over(lengths, sizes, strides, dilations)
    return sides if given.option("padding") == "VALID" else list(map(sliding.with_same_padding, sides))


def convolve(given: Operands, weights: Weights) -> Layer:
    x = given.layer()
    return sliding.conv(x, sides_of(given, x.shape[1:-1], weights.values.shape[1:-1]), weights)


def depthwise(given: Operands) -> Layer:
    weights = given.weights((3, 1, 2, 0))
    require(weights.values.shape[-1] == 1, f"its weights have the shape {given.tensor(1).shape}")
    return convolve(given, weights)


def transpose_conv(given: Operands) -> Layer:
    x = given.layer(2)
    weights = given.weights(AS_STORED, bias_at=3)
    undone = sides_of(given, given.numbers(0)[1:-1], weights.values.shape[1:-1])
    require([side.outputs for side in undone] == list(x.shape[1:-1]), "its output's shape does not fit its input")
    return transposed_conv(x, undone, weights)


def pool(kind: str, given: Operands) -> Layer:
    x = given.layer()
    sizes = given.option("filterHeight"), given.option("filterWidth")
    return sliding.pool(kind, x, sides_of(given, x.shape[1:-1], sizes))


def dense(given: Operands) -> Layer:
    require(not given.option("weightsFormat", 0), "shuffled weights are not supported")
    x = given.layer()
    weights = given.weights((0, 1))
    inputs = weights.values.shape[1]
    require(x.size % inputs == 0, f"it takes rows of {inputs} values, and gets {x.size}")
    return arithmetic.dense(x if given.option("keepNumDims", False) else layout.reshaped(x, (-1, inputs)), weights)


def mirrored(x: Layer) -> Layer:
    return layout.transposed(x, [*range(len(x.shape) - 2), -1, -2])


def matrix_product(given: Operands) -> Layer:
    x, other = given.layers()
    if given.option("adjX", False):
        x = mirrored(x)
    if not isinstance(other, Constant):
        return arithmetic.matrix_by_vector(x, mirrored(other) if given.option("adjY", False) else other)
    require(other.size == math.prod(other.shape[-2:]), f"its weights have the shape {other.shape}")
    values = given.values(1).reshape(other.shape[-2:])
    values = values if given.option("adjY", False) else values.T
    x = layout.reshaped(x, (1,) * (len(other.shape) - len(x.shape)) + x.shape)
    return arithmetic.dense(x, Weights(values, np.zeros(len(values))))


def binary(kind: str, given: Operands) -> Layer:
    return arithmetic.binary(kind, given.layer(0), given.layer(1))


def mul(given: Operands) -> Layer:
    """Dropout leaves a mask of ones in a loop, which would hide where its steps end."""
    x, mask = given.layers()
    changes_nothing = (
        not given.is_int8 and isinstance(mask, Constant) and mask.shape == x.shape and (mask.data == 1).all()
    )
    return x if changes_nothing else times(x, mask)


def times(a: Layer, b: Layer) -> Layer:
    return arithmetic.binary("mul", a, b)


def square(x: Layer) -> Layer:
    return times(x, x)


def negative(x: Layer) -> Layer:
    return times(x, constant(np.int64(-1)))


def squared_difference(given: Operands) -> Layer:
    return binary("squared_difference", given) if given.is_int8 else square(binary("sub", given))


POWERS: dict[float, Callable[[Layer], Layer]] = {
    -0.5: partial(arithmetic.activated, "rsqrt"),
    0.5: partial(arithmetic.activated, "sqrt"),
    2: square,
    3: lambda x: times(x, square(x)),
}


def power(given: Operands) -> Layer:
    exponents = given.numbers(1)
    require(len(exponents) == 1 and exponents[0] in POWERS, f"its exponent must be one of {list(POWERS)}")
    return POWERS[exponents[0]](given.layer())


def gelu(given: Operands) -> Layer:
    """The form with tanh lies within 0.0005 of the true curve, which stands for it."""
    return activation("gelu", given)


def reduction(kind: str, given: Operands) -> Layer:
    x = given.layer()
    result = arithmetic.reduced(kind, x, given.numbers(1), given.option("keepDims", False))
    assert isinstance(result, AlongAxes)
    if given.is_int8:
        return result
    if kind == "mean" and is_centred(x, result.axes):  # Keras 3 corrects a variance by this, which is 0
        return layout.broadcast(constant(np.float32(0)), result.shape)
    if result.axes[1:] and result.axes[0] == 0 and x.shape[0] == 1:  # Keras 2 normalises across a batch of 1
        return layout.reshaped(arithmetic.reduced(kind, x, result.axes[1:], keeps_axes=True), result.shape)
    return result


def is_centred(x: Layer, axes: Sizes) -> bool:
    """Returns whether x is a tensor less its own mean along these axes."""
    if x.kind != "sub":
        return False
    whole, mean = x.inputs
    is_mean = isinstance(mean, AlongAxes) and (mean.kind, mean.inputs, mean.axes) == ("mean", (whole,), axes)
    return is_mean and len(mean.shape) == len(whole.shape)


def activation(kind: str, given: Operands, factor: str = "") -> Layer:
    return arithmetic.activated(kind, given.layer(), given.option(factor) if factor else 1.0)


def pad(given: Operands) -> Layer:
    """Translates PAD, and PADV2, whose third input is the padding's value."""
    fill = 0.0
    if given.operator.input(2) is not None:
        fill = given.values(2).item()
        if grid := given.layer(2).grid:
            fill = (fill - grid.zero) * grid.scale
    return layout.padded(given.layer(), given.values(1), fill)


def resize_bilinear(given: Operands) -> Layer:
    x = given.layer()
    half = 0.5 if given.option("halfPixelCenters", False) else 0
    for axis, (length, wanted) in enumerate(zip(x.shape[1:-1], given.numbers(1), strict=True), start=1):
        require(wanted > 0, f"it asks for a size of {wanted}")
        ends = 1 if given.option("alignCorners", False) and wanted > 1 else 0
        x = resizing.interpolated(
            x, axis, (layout.index_range(0, wanted) + half) * (length - ends) / (wanted - ends) - half
        )
    return x


ON_REALS: dict[str, TfliteTranslation] = {
    "BATCH_MATMUL": matrix_product,
    "ADD_N": lambda given: reduce(partial(arithmetic.binary, "add"), given.layers()),
    "SQUARE": lambda given: square(given.layer()),
    "NEG": lambda given: negative(given.layer()),
    "ABS": lambda given: arithmetic.magnitude(given.layer()),
    "POW": power,
    "EXP": lambda given: spelled("Exp", given.layer()),
    "LOG": lambda given: spelled("Log", given.layer()),
    **dict.fromkeys(("SELECT", "SELECT_V2"), lambda given: spelled("Where", *given.layers())),
    "DIV": partial(binary, "div"),
}
"""These have no exact rule, so a network that has them on bytes is calibrated."""
COMPUTING: dict[str, TfliteTranslation] = {
    **ON_REALS,
    "CONV_2D": lambda given: convolve(given, given.weights(AS_STORED)),
    "DEPTHWISE_CONV_2D": depthwise,
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": dense,
    "AVERAGE_POOL_2D": partial(pool, "average_pool"),
    "MAX_POOL_2D": partial(pool, "max_pool"),
    "MEAN": partial(reduction, "mean"),
    "SUM": partial(reduction, "sum"),
    "REDUCE_MAX": partial(reduction, "reduce_max"),
    "REDUCE_MIN": partial(reduction, "reduce_min"),
    "REDUCE_PROD": partial(reduction, "product"),
    "ADD": partial(binary, "add"),
    "SUB": partial(binary, "sub"),
    "MUL": mul,
    "SQUARED_DIFFERENCE": squared_difference,
    "LESS": partial(binary, "less"),
    "GREATER": lambda given: arithmetic.binary("less", given.layer(1), given.layer(0)),
    "LOGICAL_AND": partial(binary, "minimum"),
    "LOGICAL_OR": partial(binary, "maximum"),
    "MAXIMUM": partial(binary, "maximum"),
    "MINIMUM": partial(binary, "minimum"),
    "PRELU": partial(binary, "prelu"),
    **dict.fromkeys(CLIPS, lambda given: arithmetic.clipped(given.layer(), CLIPS[given.operator.kind])),
    "LEAKY_RELU": partial(activation, "leaky_relu", factor="alpha"),
    "HARD_SWISH": partial(activation, "hard_swish"),
    "TANH": partial(activation, "tanh"),
    "LOGISTIC": partial(activation, "logistic"),
    "ELU": partial(activation, "elu"),
    "GELU": gelu,
    "SQRT": partial(activation, "sqrt"),
    "RSQRT": partial(activation, "rsqrt"),
    "RESIZE_BILINEAR": resize_bilinear,
    "SOFTMAX": partial(activation, "softmax", factor="beta"),
    "LOG_SOFTMAX": partial(activation, "log_softmax"),
    "CONCATENATION": lambda given: layout.joined(given.layers(), given.option("axis")),
    "PACK": lambda given: layout.stacked(given.layers(), given.option("axis")),
    "PAD": pad,
    "PADV2": pad,
}
"""In an int8 network, the last layer that each of these makes rounds to the grid of the operator's output."""


def is_fused(kind: str, is_int8: bool) -> bool:
    """Where an operator is in two tables, `FUSED` has its int8 form."""
    return kind in FUSED and (is_int8 or kind not in COMPUTING)


def held_as(output: TfliteTensor, layer: Layer, is_int8: bool) -> Layer:
    """Gives a layer the grid of its tensor. The same bytes may then stand for other numbers."""
    is_rescaled = is_int8 and output.dtype in BYTES and layer.grid != grid_of(output)
    return Move("reshape", (layer,), layer.shape, grid=grid_of(output)) if is_rescaled else layer


def translated(given: Operands) -> Layer | Sequence[Layer]:
    kind = given.operator.kind
    if is_fused(kind, given.is_int8):
        return FUSED[kind](given)
    if kind in KEEPING:
        results = KEEPING[kind](given)
        pairs = zip(given.operator.outputs, [results] if isinstance(results, Layer) else results, strict=True)
        return [held_as(output, layer, given.is_int8) for output, layer in pairs]
    (output,) = given.operator.outputs
    is_rounded = given.is_int8 and output.dtype in BYTES
    layer = COMPUTING[kind](given)
    fused = given.option("fusedActivationFunction", "NONE")
    if fused == "TANH" and not is_rounded:
        return arithmetic.activated("tanh", layer)
    require(fused in ("NONE", *CLIPS), f"the fused activation {fused} is not supported")
    if is_rounded:
        return replace(layer, grid=grid_of(output), limits=CLIPS.get(fused, layer.limits))
    return arithmetic.clipped(layer, CLIPS[fused]) if fused in CLIPS else layer
