"""The lowering of each ONNX layer. To support another op, add it to `LAYERS`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edge_ml.convert.onnx_tensors import Placed
from edge_ml.ir import Ints
from edge_ml.ir.node import require
from edge_ml.lowering.families import networks
from edge_ml.quantize.activations import ACTIVATIONS
from edge_ml.quantize.dense import for_dense, linear

Attributes = dict[str, Any]
"""A node's attributes by their ONNX names, and the "rank" of its input."""


class Sliding(NamedTuple):
    axis: int
    size: int
    stride: int
    pads: tuple[int, int]
    dilation: int


def sliding(x: Placed, attributes: Attributes, kernel: Any) -> Sliding:
    """A window's settings along the one axis that has a length; exporters write 1-D layers as flat 2-D ones too."""
    axes = len(kernel)
    axis = int(np.argmax(x.where.shape[2:]))
    stride, dilation = (attributes.get(key, [1] * axes)[axis] for key in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * axes)
    size = kernel[axis]
    length = x.where.shape[2 + axis]
    require(np.prod(kernel) == size and sum(pads) == sum(pads[axis::axes]), "it is not one-dimensional")
    before, after = pads[axis::axes]
    if (mode := attributes.get("auto_pad", b"").decode()).startswith("SAME"):
        total = max(0, (length - 1) // stride * stride + (size - 1) * dilation + 1 - length)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        after = total - before
    return Sliding(axis, size, stride, (before, after), dilation)


def conv(attributes: Attributes, x: Placed, weights: Any, bias: Any = None) -> Placed:
    axis, size, stride, pads, dilation = sliding(x, attributes, weights.shape[2:])
    bias = np.zeros(len(weights)) if bias is None else bias
    convolved = networks.convolution(x.signal(), weights.reshape(len(weights), -1, size), bias, stride, pads, dilation)
    return x.as_signal(convolved, axis)


def pool(attributes: Attributes, x: Placed, average: bool) -> Placed:
    axis, size, stride, (before, after), dilation = sliding(
        x, attributes, attributes.get("kernel_shape", x.where.shape[2:])
    )
    same = attributes.get("auto_pad", b"").startswith(b"SAME")
    require(dilation == 1 or not same, "runtimes differ on a dilation with auto_pad SAME. Export it with explicit pads")
    length = x.where.shape[2 + axis]
    span = (size - 1) * dilation + 1
    starts = np.arange(-before, length + after - span + (stride if attributes.get("ceil_mode") else 1), stride)
    starts = starts[starts < length]
    pads = before, max(0, starts[-1] + span - length)
    if not average:
        return x.as_signal(networks.max_pool(x.signal(), size, stride, pads, dilation), axis)
    require(dilation == 1, "it has a dilation")
    first, end = (-before, length + after) if attributes.get("count_include_pad") else (0, length)
    counts = np.minimum(starts + size, end) - np.maximum(starts, first)
    return x.as_signal(networks.average_pool(x.signal(), size, stride, pads, counts), axis)


def counted(attributes: Attributes, x: Placed, axes: Any) -> Ints:
    """Maps a node's axes (by default all) to those of x, which has one more if its batch axis was put back."""
    rank: int = attributes["rank"]
    return np.array(range(rank) if axes is None else axes, np.int64) % rank + x.where.ndim - rank


def pad(attributes: Attributes, x: Placed, pads: Any = None, filler: Any = None, axes: Any = None) -> Placed:
    pairs = np.reshape(attributes["pads"] if pads is None else pads, (2, -1)).T.tolist()
    mode = attributes.get("mode", b"constant").decode()
    if filler is None:
        filler = attributes.get("value", 0.0)
    for axis, (before, after) in zip(counted(attributes, x, axes), pairs, strict=True):
        require(axis > 0 or before == after == 0, "it pads the batch")
        x = replace(x, where=x.where.take(range(max(0, -before), x.where.shape[axis] + min(0, after)), axis))
        if not any(sides := (max(0, before), max(0, after))):
            continue
        along = np.moveaxis(x.where, axis, 1)
        if mode == "constant":
            value = networks.padded_with(for_dense(x.matrix(along[0].reshape(along.shape[1], -1))), sides, filler)
            x = Placed(value, x.numbered(value).reshape(len(along), -1, *along.shape[2:]))
        else:
            x = replace(x, where=along[:, np.pad(np.arange(along.shape[1]), sides, mode)])
        x = replace(x, where=np.moveaxis(x.where, 1, axis))
    return x


def reduced(attributes: Attributes, x: Placed, axes: Any, average: bool) -> Placed:
    axes = sorted(counted(attributes, x, attributes.get("axes") if axes is None else axes))
    require(axes[0] > 0, "it reduces over the batch")
    kept = x.where[:1].sum(axis=tuple(axes), keepdims=bool(attributes.get("keepdims", 1)))
    value = x.matrix(np.moveaxis(x.where[:1], axes, range(len(axes))).reshape(-1, kept.size))
    pooled = (networks.average_pool if average else networks.max_pool)(value, value.node.shape[0], 1)
    return Placed(pooled, x.numbered(pooled).reshape(-1, *kept.shape[1:]))


def dense(x: Placed, weights: Any, bias: Any = 0.0) -> Placed:
    """Weights are outputs × inputs."""
    order = x.where[0].reshape(-1, x.where.shape[-1])
    if len(order) == 1:  # the weights are put in the value's order, which costs the chip nothing
        order, weights = np.sort(order), weights[:, np.argsort(order[0])]
    result = linear(x.matrix(order), weights, np.ravel(bias))
    return Placed(result, x.numbered(result).reshape(*x.where.shape[:-1], -1))


def gemm(attributes: Attributes, x: Placed, weights: Any, bias: Any = None) -> Placed:
    require(not attributes.get("transA"), "it transposes the batch")
    weights = attributes.get("alpha", 1) * (weights if attributes.get("transB") else weights.T)
    return dense(x, weights, 0.0 if bias is None else attributes.get("beta", 1) * bias)


def add(_attributes: Attributes, first: Any, second: Any) -> Placed:
    """At least one of the two is a tensor. The other may be a constant."""
    a: Placed
    a, b = (first, second) if isinstance(first, Placed) else (second, first)
    if not isinstance(b, Placed):
        return a.affine(1.0, b)
    require(a.where.shape == b.where.shape and a.where[0].size == a.value.node.size, "its two inputs differ in shape")
    order = b.where[0].ravel()[np.argsort(a.where[0], axis=None)].reshape(a.value.node.shape)
    return replace(a, value=networks.plus(a.value, b.matrix(order)))


def batch_norm(attributes: Attributes, x: Placed, gain: Any, bias: Any, mean: Any, variance: Any) -> Placed:
    gain = gain / np.sqrt(variance + attributes.get("epsilon", 1e-5))
    shape = (-1, *[1] * (x.where.ndim - 2))
    return x.affine(gain.reshape(shape), (bias - mean * gain).reshape(shape))


def activation(name: str) -> Callable[..., Placed]:
    return lambda _attributes, x: replace(x, value=ACTIVATIONS[name](x.value).named(name))


LAYERS: dict[str, Callable[..., Placed]] = {
    "Conv": conv,
    "Pad": pad,
    "Gemm": gemm,
    "MatMul": lambda _attributes, x, weights: dense(x, weights.T),
    "Add": add,
    "Sub": lambda _attributes, x, constant: x.affine(1.0, -constant),
    "Mul": lambda _attributes, x, constant: x.affine(constant, 0.0),
    "Div": lambda _attributes, x, constant: x.affine(1 / constant, 0.0),
    "Scaler": lambda attributes, x: x.affine(1.0, -np.array(attributes["offset"])).affine(
        np.array(attributes["scale"]), 0.0
    ),
    "BatchNormalization": batch_norm,
    "Relu": activation("relu"),
    "Tanh": activation("tanh"),
    "Sigmoid": activation("logistic"),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), lambda attributes, x: pool(attributes, x, average=False)),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), lambda attributes, x: pool(attributes, x, average=True)),
    "ReduceMax": lambda attributes, x, axes=None: reduced(attributes, x, axes, average=False),
    "ReduceMean": lambda attributes, x, axes=None: reduced(attributes, x, axes, average=True),
    **dict.fromkeys(("Dropout", "Cast"), lambda _attributes, x, *_: x),
}
