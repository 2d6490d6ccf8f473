"""These rules lower convolutions, dense layers and pools."""

import math
from collections.abc import Callable

import numpy as np

from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops import layers, sliding
from edge_ml.ir.ops.elementwise import Bucketize
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Requantize
from edge_ml.ir.ops.sliding import MaxPool, SumPool, axes
from edge_ml.networks.exact.layout import matrix
from edge_ml.networks.exact.rounding import grid_of, grids_of, limits_of, multipliers_for_doubles, thresholds
from edge_ml.networks.layers import Conv, Dense, Pool
from edge_ml.quantize.multipliers import fixed_point, requantize

MAX_SEPARATE_IMAGES = 64
"""Each image of a batch that cannot be one tall image is a stage of its own, so there may be only this many."""


def slid(layer: Conv | Pool, x: Node, on_image: Callable[[Node, Ints], Node]) -> Node:
    """Applies a function of one image and a window's axes to a batch, which is one tall image where it can be."""
    batch, lines, columns, _ = shape = layer.inputs[0].shape
    down, across = layer.sides
    pixels = matrix(x, shape)
    if batch == 1:
        return on_image(pixels, axes(down, across))
    if down.padded == lines and down.stride == 1:
        tall = on_image(pixels, axes(down._replace(length=batch * lines), across))
        firsts = np.arange(batch) * lines * across.outputs
        within_one_image = (firsts[:, None] + np.arange(down.outputs * across.outputs)).ravel()
        return build.take(tall, within_one_image, axis=0)
    require(batch <= MAX_SEPARATE_IMAGES, f"it pads or strides down a batch of over {MAX_SEPARATE_IMAGES} images")
    images = (build.take(pixels, rows, axis=0) for rows in np.arange(batch * lines * columns).reshape(batch, -1))
    return build.concat([on_image(image, axes(down, across)) for image in images], axis=0)


def terms_of(layer: Conv | Dense) -> tuple[Ints, Ints, Floats]:
    """Returns a row of weights for each output, the bias with the input's zero point folded in, and the factors.

    The factors lead from the sums to the layer's own grid. There is one for all outputs, or one for each.
    A dead channel's factor leaves nothing of any sum, so its terms are dropped: its bias may be as large as 2^31 - 1.
    """
    given, own = grids_of(layer)
    weights = layer.weights
    rows = weights.values.reshape(len(weights.values), -1).astype(np.int64)
    factors = given.scale * weights.scales / own.scale
    is_alive = fixed_point(factors)[0][0] > 0
    rows = rows * is_alive[:, None]
    return rows, weights.bias * is_alive - given.zero * rows.sum(axis=1), factors


def conv(layer: Conv, x: Node) -> Node:
    given, own = grids_of(layer)
    rows, bias, factors = terms_of(layer)
    weights = rows.reshape(len(rows), -1, layer.weights.values.shape[-1])

    def on_image(image: Node, window: Ints) -> Node:
        sums = sliding.Conv(window, weights, bias, np.full(image.shape[1], given.zero, np.int64))(image)
        return requantize(sums, factors, own.zero, *limits_of(layer))

    return slid(layer, x, on_image)


def dense(layer: Dense, x: Node) -> Node:
    rows, bias, factors = terms_of(layer)
    sums = layers.Dense(rows, bias)(matrix(x, layer.inputs[0].shape))
    return scaled_as_doubles(sums, factors, grid_of(layer).zero, *limits_of(layer))


def scaled_as_doubles(sums: Node, factors: Floats, zero: int, lo: int, hi: int) -> Node:
    """Multiplies a dense layer's sums by their factors as doubles would, and rounds once.

    A 31-bit multiplier nearly always gives the very same. Outputs for which none does search a table of thresholds.
    """
    levels = np.arange(lo + 1, hi + 1) - zero
    least, greatest = sums.bounds.lo.min(axis=0), sums.bounds.hi.max(axis=0)
    if len(factors) == 1:
        least, greatest = least.min(keepdims=True), greatest.max(keepdims=True)
    multipliers, shifts, fits = multipliers_for_doubles(factors, levels, least, greatest)

    def multiplied(part: Node, columns: Ints) -> Node:
        return Requantize(multipliers[:, columns], shifts[:, columns], roundings=1, zero=zero, lo=lo, hi=hi)(part)

    def searched(part: Node, column: int) -> Node:
        return build.add(Bucketize(thresholds(factors[[column]], levels)[:, 0])(part), lo)

    def only(columns: Ints) -> Node:
        assert isinstance(sums.op, layers.Dense)
        return layers.Dense(sums.op.weights[columns], sums.op.bias[columns])(*sums.inputs)

    usual, rare = np.flatnonzero(fits), np.flatnonzero(~fits)
    if not rare.size:
        return multiplied(sums, usual)
    if len(factors) == 1:
        return searched(sums, 0)
    parts = [multiplied(only(usual), usual)] if usual.size else []
    parts += [searched(only(np.array([column])), column) for column in rare.tolist()]
    return build.take(build.concat(parts, axis=1), np.argsort([*usual, *rare]), axis=1)


def max_pool(layer: Pool, x: Node) -> Node:
    return slid(layer, x, lambda image, window: build.clamp(MaxPool(window)(image), *limits_of(layer)))


def average_pool(layer: Pool, x: Node) -> Node:
    """Divides each sum by its count, and rounds half away from zero. Multipliers that are rounded up keep the ties."""

    def on_image(image: Node, window: Ints) -> Node:
        pool = SumPool(window)
        sums = pool(image)
        counts = pool.taps_inside if np.ptp(pool.taps_inside) else pool.taps_inside[:1]
        shifts = np.array([[FRACTION_BITS - 1 + math.ceil(math.log2(count))] for count in counts[:, 0]], np.int64)
        multipliers = -(-(1 << shifts) // counts)
        lo, hi = limits_of(layer)
        return Requantize(multipliers, shifts, roundings=1, zero=0, lo=lo, hi=hi)(sums)

    return slid(layer, x, on_image)
