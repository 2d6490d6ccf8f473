"""These rules combine two tensors element by element, or sum a tensor up along some axes."""

import math

import numpy as np

from edge_ml.ir import INT32_MAX, Node, Op, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Add, Max, Min, Mul, Square, Sub
from edge_ml.ir.ops.fixed_point import MAX_SHIFT, Requantize
from edge_ml.ir.ops.layout import Constant, Transpose
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.networks.exact.layout import matrix
from edge_ml.networks.exact.rounding import HIGHEST, LOWEST, grids_of, limits_of, scaled_twice
from edge_ml.networks.layers import AlongAxes, Layer, Sizes
from edge_ml.networks.normalise.layout import long_axes
from edge_ml.quantize.multipliers import fixed_point, requantize

ADD_ONE = 2**20
"""A sum or a difference brings both inputs to a common scale with 20 more bits."""
SQUARE_ONE = 2**7
"""A difference that is squared has only 7 more."""


def repeats_as_matrix(own: Sizes, shape: Sizes, axis: int) -> bool:
    """Returns whether a tensor, with the axes before `axis` as its rows, broadcasts to `shape` as a matrix does."""
    rows, columns = math.prod(own[:axis]), math.prod(own[axis:])
    return rows in (1, math.prod(shape[:axis])) and columns in (1, math.prod(shape[axis:]))


def repeated(x: Node, own: Sizes, shape: Sizes) -> Node:
    indices = np.broadcast_to(np.arange(x.size).reshape(own), shape).ravel()
    return matrix(build.take(build.reshape(x, 1, x.size), indices, axis=1), shape)


def broadcast(layer: Layer, a: Node, b: Node) -> tuple[Node, Node]:
    """Returns both inputs as matrices that an elementwise op can take."""
    shape = layer.shape
    first, second = ((1,) * (len(shape) - len(x.shape)) + x.shape for x in layer.inputs)
    for axis in range(len(shape) - 1, -2, -1):
        if repeats_as_matrix(first, shape, axis) and repeats_as_matrix(second, shape, axis):
            return matrix(a, first, axis), matrix(b, second, axis)
    return repeated(a, first, shape), repeated(b, second, shape)


def is_constant(x: Node) -> bool:
    return isinstance(x.op, Constant) or (len(x.inputs) == 1 and is_constant(x.inputs[0]))


def centred(x: Node, zero: int) -> Node:
    return build.constant(x.bounds.lo - zero) if is_constant(x) else build.sub(x, zero)


def on_common_scale(x: Node, zero: int, factor: float, one: int = ADD_ONE) -> Node:
    """Computes (x - zero) × one × factor."""
    x = centred(x, zero)
    if is_constant(x):
        return build.constant(scaled_twice(x.bounds.lo.ravel() * one, factor).reshape(x.shape))
    if (factor * one).is_integer():
        return build.mul(x, factor * one)
    return requantize(build.mul(x, one), factor, 0, -INT32_MAX, INT32_MAX)


def add_or_sub(layer: Layer, *inputs: Node) -> Node:
    a, b, own = grids_of(layer)
    first, second = broadcast(layer, *inputs)
    common = 2 * max(a.scale, b.scale)
    op: Op = Add() if layer.kind == "add" else Sub()
    total = op(on_common_scale(first, a.zero, a.scale / common), on_common_scale(second, b.zero, b.scale / common))
    return requantize(total, common / (ADD_ONE * own.scale), own.zero, *limits_of(layer))


def squared_difference(layer: Layer, *inputs: Node) -> Node:
    a, b, own = grids_of(layer)
    common = 2 * max(a.scale, b.scale)
    pairs = zip(broadcast(layer, *inputs), (a, b), strict=True)
    difference = Sub()(*(on_common_scale(x, grid.zero, grid.scale / common, SQUARE_ONE) for x, grid in pairs))
    return requantize(Square()(difference), common**2 / (SQUARE_ONE**2 * own.scale), own.zero)


def mul(layer: Layer, *inputs: Node) -> Node:
    a, b, own = grids_of(layer)
    first, second = broadcast(layer, *inputs)
    product = Mul()(centred(first, a.zero), centred(second, b.zero))
    return requantize(product, a.scale * b.scale / own.scale, own.zero, *limits_of(layer))


def prelu(layer: Layer, *inputs: Node) -> Node:
    given, slopes, own = grids_of(layer)
    first, second = broadcast(layer, *inputs)
    first = centred(first, given.zero)
    rising = requantize(build.clamp(first, 0, INT32_MAX), given.scale / own.scale, 0, 0, HIGHEST - LOWEST)
    product = Mul()(build.clamp(first, -INT32_MAX, 0), centred(second, slopes.zero))
    falling = requantize(product, given.scale * slopes.scale / own.scale, own.zero)
    return build.clamp(build.add(falling, rising), LOWEST, HIGHEST)


def maximum(layer: Layer, *inputs: Node) -> Node:
    return Max()(*broadcast(layer, *inputs))


def minimum(layer: Layer, *inputs: Node) -> Node:
    return Min()(*broadcast(layer, *inputs))


def lined_up(layer: AlongAxes, x: Node) -> tuple[Node, int]:
    """Returns a reduction's input as a matrix, and the axis of that matrix to reduce."""
    shape = layer.inputs[0].shape
    count = x.size // layer.size
    reduced = [axis for axis in long_axes(shape) if axis in layer.axes]
    kept = [axis for axis in long_axes(shape) if axis not in layer.axes]
    if reduced + kept == long_axes(shape):
        return build.reshape(x, count, layer.size), 0
    if kept + reduced == long_axes(shape):
        return build.reshape(x, layer.size, count), 1
    order = sorted(range(len(shape)), key=lambda axis: axis not in layer.axes)
    return build.reshape(Transpose(build.ints(shape), build.ints(order))(x), count, layer.size), 0


def centred_sums(layer: AlongAxes, x: Node, zero: int) -> Node:
    lines, axis = lined_up(layer, x)
    return build.sub(Sum(axis)(lines), zero * lines.shape[axis])


def mean(layer: AlongAxes, x: Node) -> Node:
    """Lowers a mean.

    Its multiplier is divided by the count as an integer, after a shift that keeps most of its bits.
    """
    given, own = grids_of(layer)
    count = x.size // layer.size
    multipliers, shifts = fixed_point(given.scale / own.scale)
    more = np.minimum(count.bit_length() - 1, MAX_SHIFT - shifts)
    scaling = Requantize((multipliers << more) // count, shifts + more, 2, own.zero, LOWEST, HIGHEST)
    return scaling(centred_sums(layer, x, given.zero))


def total(layer: AlongAxes, x: Node) -> Node:
    given, own = grids_of(layer)
    return requantize(centred_sums(layer, x, given.zero), given.scale / own.scale, own.zero)


def extreme(layer: AlongAxes, x: Node) -> Node:
    given, own = grids_of(layer)
    require(given == own, "its input and output differ in scale or zero point")
    lines, axis = lined_up(layer, x)
    return (Greatest if layer.kind == "reduce_max" else Least)(axis)(lines)
