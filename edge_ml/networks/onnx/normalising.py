"""These ONNX operators reduce a tensor along axes, or normalise it by such statistics."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import (
    activated,
    binary,
    magnitude,
    reduced,
    scaled,
    softmax_along,
    standardized,
)
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, axes_of, pool
from edge_ml.networks.onnx.pointwise import divided

EPSILON = 1e-5
ALL_BUT_CHANNELS = [0, 2, 3]
"""tf2onnx normalises a layer along these axes, with all examples in the second axis and a first one of length 1."""


def squared(x: Layer) -> Layer:
    return binary("mul", x, x)


def is_square(x: Layer) -> bool:
    return x.kind == "mul" and x.inputs[0] is x.inputs[1]


def summed(x: Layer, axes: Sequence[int], keeps_axes: bool) -> Layer:
    """Squares are summed by way of their mean, which is lowered in more bits."""
    if isinstance(x, Constant):
        return constant(x.data.sum(tuple(axes), x.data.dtype, keepdims=keeps_axes))
    if not is_square(x):
        return reduced("sum", x, axes, keeps_axes)
    mean = reduced("mean", x, axes, keeps_axes)
    return scaled(mean, x.size / mean.size)


def reduction(kind: str, attributes: Attributes, x: Layer, given: Layer | None = None) -> Layer:
    axes = axes_of(attributes, given) or range(0 if attributes.get("noop_with_empty_axes") else len(x.shape))
    keeps_axes = bool(attributes.get("keepdims", 1))
    if axes == ALL_BUT_CHANNELS and x.shape[0] == 1:
        result = reduction(kind, {"axes": axes[1:]}, x)
        return result if keeps_axes else layout.squeezed(result, axes)
    return summed(x, axes, keeps_axes) if kind == "sum" else reduced(kind, x, axes, keeps_axes)


def sum_of_squares(attributes: Attributes, x: Layer, given: Layer | None = None) -> Layer:
    return reduction("sum", attributes, squared(x), given)


def global_average(attributes: Attributes, x: Layer) -> Layer:
    return reduced("mean", x, range(2, len(x.shape)), True) if is_square(x) else pool("average_pool", attributes, x)


def with_gain(x: Layer, gain: Layer, bias: Layer | None = None) -> Layer:
    x = binary("mul", x, gain)
    return binary("add", x, bias) if bias else x


def along_channels(x: Layer, *given: Layer) -> list[Layer]:
    return [layout.reshaped(each, (-1, *[1] * (len(x.shape) - 2))) for each in given]


def batch_norm(attributes: Attributes, x: Layer, *given: Layer) -> Layer:
    require(not attributes.get("training_mode"), "it is in training mode. Export the network after eval()")
    gain, bias, mean, variance = parts = along_channels(x, *given)
    epsilon = attributes.get("epsilon", EPSILON)
    if len(values := [each.data.astype(np.float64) for each in given if isinstance(each, Constant)]) < len(parts):
        return with_gain(
            binary("mul", binary("sub", x, mean), activated("rsqrt", scaled(variance, 1, epsilon))), gain, bias
        )
    gains, biases, means, variances = values
    gains = gains / np.sqrt(variances + epsilon)
    return with_gain(x, *along_channels(x, constant(gains), constant(biases - means * gains)))


def last_axes(attributes: Attributes, x: Layer) -> range:
    return range(layout.axis_in(len(x.shape), attributes.get("axis", -1)), len(x.shape))


def layer_norm(attributes: Attributes, x: Layer, gain: Layer, bias: Layer | None = None) -> Layer:
    return with_gain(standardized(x, last_axes(attributes, x), attributes.get("epsilon", EPSILON)), gain, bias)


def rms_norm(attributes: Attributes, x: Layer, gain: Layer) -> Layer:
    power = scaled(reduced("mean", squared(x), last_axes(attributes, x), True), 1, attributes.get("epsilon", EPSILON))
    return with_gain(binary("mul", x, activated("rsqrt", power)), gain)


def instance_norm(attributes: Attributes, x: Layer, gain: Layer, bias: Layer) -> Layer:
    standard = standardized(x, range(2, len(x.shape)), attributes.get("epsilon", EPSILON))
    return with_gain(standard, *along_channels(x, gain, bias))


def unit_length(x: Layer, axis: int, norm: bytes) -> Layer:
    """Divides by a norm. As in onnxruntime, MAX is the greatest value and not the greatest magnitude."""
    if norm == b"L2":
        return divided(x, activated("sqrt", summed(squared(x), [axis], True)))
    return divided(x, summed(magnitude(x), [axis], True) if norm == b"L1" else reduced("reduce_max", x, [axis], True))


def softmax(kind: str, attributes: Attributes, x: Layer) -> Layer:
    """Before opset 13, a softmax works from its axis to the last."""
    is_old = attributes["opset"] < 13
    axis = layout.axis_in(len(x.shape), attributes.get("axis", 1 if is_old and len(x.shape) > 1 else -1))
    count = math.prod(x.shape[axis:]) if is_old else x.shape[axis]
    require(axis or x.size == count > 1, f"it works along axis {axis} of the shape {x.shape}, which is the batch")
    if count * math.prod(x.shape[:axis]) < x.size:
        return softmax_along(kind, x, axis)
    return layout.reshaped(activated(kind, layout.reshaped(x, (-1, count))), x.shape)


TRANSLATIONS: dict[str, OnnxTranslation] = {
    "ReduceMean": partial(reduction, "mean"),
    "ReduceSum": partial(reduction, "sum"),
    "ReduceMax": partial(reduction, "reduce_max"),
    "ReduceMin": partial(reduction, "reduce_min"),
    "ReduceProd": partial(reduction, "product"),
    "ReduceSumSquare": sum_of_squares,
    "ReduceL2": lambda *given: activated("sqrt", sum_of_squares(*given)),
    "GlobalAveragePool": global_average,
    "BatchNormalization": batch_norm,
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "InstanceNormalization": instance_norm,
    "LpNormalization": lambda attributes, x: unit_length(
        x, attributes.get("axis", -1), b"L%d" % attributes.get("p", 2)
    ),
    "Normalizer": lambda attributes, x: unit_length(x, -1, attributes.get("norm", b"MAX")),
    "Softmax": partial(softmax, "softmax"),
    "LogSoftmax": partial(softmax, "log_softmax"),
}
