"""These rules only move, join or pad bytes."""

import math
from collections.abc import Sequence

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops import layout
from edge_ml.networks.exact.rounding import bytes_for, grid_of, grids_of
from edge_ml.networks.layers import NO_LIMITS, AlongAxes, Constant, Layer, Pad, Sizes, Take, Transpose
from edge_ml.networks.normalise.layout import with_length


def matrix(x: Node, shape: Sizes, axis: int = -1) -> Node:
    """Reshapes a tensor so that the axes before `axis` are its rows."""
    return build.reshape(x, math.prod(shape[:axis]), math.prod(shape[axis:]))


def constant(layer: Constant) -> Node:
    grid_of(layer)
    return build.constant(layer.data.reshape(1, -1))


def unchanged(_layer: Layer, x: Node) -> Node:
    """A reshape leaves the node as it is. So does "dequantize", after which the bytes go on standing for the floats."""
    return x


def transpose(layer: Transpose, x: Node) -> Node:
    return layout.Transpose(build.ints(layer.inputs[0].shape), build.ints(layer.order))(x)


def take(layer: Take, x: Node) -> Node:
    shape = layer.inputs[0].shape
    if layer.axis == len(shape) - 1:
        return build.take(matrix(x, shape), layer.indices, axis=1)
    rows = np.arange(math.prod(shape[:-1])).reshape(shape[:-1])
    return build.take(matrix(x, shape), layer.moved(rows).ravel(), axis=0)


def joined(parts: Sequence[tuple[Node, Sizes]], axis: int) -> Node:
    """Joins tensors, each of which is a node and its shape."""
    _, shape = parts[0]
    if math.prod(shape[:axis]) == 1 and axis < len(shape) - 1:  # whole rows follow each other
        return build.concat([matrix(*part) for part in parts], axis=0)
    return build.concat([matrix(*part, axis) for part in parts], axis=1)


def concat(layer: AlongAxes, *parts: Node) -> Node:
    require(len(set(grids_of(layer))) == 1, "its inputs differ in scale or zero point")
    require(layer.limits == NO_LIMITS, "a fused activation is not supported here")
    return joined([(part, x.shape) for part, x in zip(parts, layer.inputs, strict=True)], *layer.axes)


def pad(layer: Pad, x: Node) -> Node:
    fill = bytes_for(layer.fill, grid_of(layer))

    def margin(shape: Sizes) -> list[tuple[Node, Sizes]]:
        return [(build.constant(np.full(shape, fill).reshape(-1, shape[-1])), shape)] if min(shape) else []

    shape = layer.inputs[0].shape
    for axis in reversed(layer.axes):
        before, after = (margin(with_length(shape, axis, width)) for width in layer.widths[axis].tolist())
        x = joined([*before, (x, shape), *after], axis)
        shape = with_length(shape, axis, layer.shape[axis])
    return x
