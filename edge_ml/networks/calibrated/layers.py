"""These rules lower the layers that work on rows, along axes or in a sliding window."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Square
from edge_ml.ir.ops.reductions import Sum
from edge_ml.ir.ops.sliding import Axis, SumPool, axes
from edge_ml.lowering.families import networks
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import AlongAxes, Conv, Dense, Move, Pad, Pool
from edge_ml.quantize.convolution import convolution
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.narrowing import narrowed
from edge_ml.quantize.value import Value, rescale


def move(layer: Move, x: View) -> View:
    return replace(x, indices=layer.moved(x.indices))


def dense(layer: Dense, x: View) -> View:
    weights = layer.weights.values.astype(np.float64)
    order = x.indices.reshape(-1, weights.shape[1])
    if len(order) == 1:  # the weights are put in the value's order, which costs the chip nothing
        order, weights = np.sort(order), weights[:, np.argsort(order[0])]
    return View.of(networks.dense(x.matrix(order), weights, layer.weights.bias.astype(np.float64)))


def as_window(sides: Sequence[Axis]) -> Ints:
    """Returns the two axes of the graph's ops. Exporters write 1-D layers as flat 2-D ones too, which get one line."""
    used = [side for side in sides if side.padded > 1]
    require(len(used) <= 2, "it has over two dimensions")
    return axes(*[Axis(), Axis(), *used][-2:])


def one_image(x: View) -> Value:
    require(len(x.indices) == 1, "it slides over several images of one example, which only an int8 network may")
    return x.image()


def conv(layer: Conv, x: View) -> View:
    values, bias = (each.astype(np.float64) for each in (layer.weights.values, layer.weights.bias))
    by_tap = values.reshape(len(values), -1, values.shape[-1])
    return View.of(convolution(one_image(x), as_window(layer.sides), by_tap, bias))


def max_pool(layer: Pool, x: View) -> View:
    return View.of(networks.max_pool(one_image(x), as_window(layer.sides)))


def average_pool(layer: Pool, x: View) -> View:
    counts = SumPool(as_window(layer.counted)).taps_inside if layer.counted else None
    return View.of(networks.average_pool(one_image(x), as_window(layer.sides), counts))


def lined_up(layer: AlongAxes, x: View) -> Value:
    """Returns a reduction's input with a column for each result."""
    order = np.moveaxis(x.indices, layer.axes, range(len(layer.axes)))
    return x.matrix(order.reshape(-1, np.prod(order.shape[len(layer.axes) :], dtype=int)))


def mean(layer: AlongAxes, x: View) -> View:
    lines = lined_up(layer, x)
    return View.of(networks.average_pool(lines, networks.whole_image(lines)))


def mean_square(layer: AlongAxes, x: View) -> View:
    """Gives the mean of the squares of x in 32 bits, since a variance has twice the range of its values."""
    lines = lined_up(layer, x)
    lines = rescale(lines, networks.operand_step(lines).max(), 0, -INT16_MAX, INT16_MAX)
    count = lines.node.shape[0]
    sums = Sum(0)(build.shift(Square()(lines.node), count.bit_length())).named("variance")
    return View.of(lines.derive(sums, lines.step**2 * 2 ** count.bit_length() / count))


def total(layer: AlongAxes, x: View) -> View:
    return mean(layer, x).affine(layer.inputs[0].size / layer.size, 0.0)


def reduce_max(layer: AlongAxes, x: View) -> View:
    lines = lined_up(layer, x)
    return View.of(networks.max_pool(lines, networks.whole_image(lines)))


def reduce_min(layer: AlongAxes, x: View) -> View:
    return reduce_max(layer, x.affine(-1.0, 0.0)).affine(-1.0, 0.0)


def constant_beside(x: Value, reals: Floats) -> View:
    step = np.abs(reals).max() / INT16_MAX or x.step.min()
    value = replace(x.derive(build.constant(reals.reshape(-1, reals.shape[-1]) / step), step), even=True)
    return View(value, View.of(value).indices.reshape(reals.shape))


def concat(layer: AlongAxes, *operands: View | Floats) -> View:
    computed = next(part.value for part in operands if isinstance(part, View))
    parts = [part if isinstance(part, View) else constant_beside(computed, part) for part in operands]
    (axis,) = layer.axes
    return View.of_image(networks.joined([part.image(axis) for part in parts]), parts[0].lengths(axis), axis)


def pad(layer: Pad, x: View) -> View:
    channel_axis = x.channel_axis
    widths = layer.widths.tolist()
    before, after = widths.pop(channel_axis)
    lengths = x.lengths(channel_axis)
    sides = [Axis(length, before=pair[0], after=pair[1]) for length, pair in zip(lengths, widths, strict=True)]
    image = narrowed(x.image(channel_axis))
    if before or after:
        image = networks.with_constant_channels(image, before, after, layer.fill)
    if np.any(widths):
        image = networks.padded(image, as_window(sides), layer.fill)
    return View.of_image(image, [side.padded for side in sides], channel_axis)
