"""These rules lower the layers that work on rows, along axes or in a sliding window."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Square
from edge_ml.ir.ops.reductions import Greatest, Sum
from edge_ml.ir.ops.sliding import Axis, SumPool, axes
from edge_ml.lowering.families import networks
from edge_ml.networks.calibrated.arithmetic import combined
from edge_ml.networks.calibrated.curves import power
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import Activation, AlongAxes, Conv, Dense, Move, Pad, Pool
from edge_ml.quantize.activations import interpolated
from edge_ml.quantize.convolution import convolution
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.narrowing import narrowed
from edge_ml.quantize.value import Value, rescale

EXP_REACH = 12
"""A score that lies this far below the greatest has no weight in 15 bits."""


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


def slid(layer: Conv | Pool, x: View, formula: Callable[[Value, Ints], Value]) -> View:
    """Applies a formula of an image and a window. Several images of one example become one, below each other.

    Each is then padded to a whole number of strides, and the results that straddle two of them are left out.
    """
    count = len(x.indices)
    used = [side for side in layer.sides if side.padded > 1]
    if count == 1 or len(used) != 2:
        return View.of(formula(x.image(), as_window([Axis(count), *used])))
    down, across = used
    require(isinstance(layer, Conv) or down.padded == down.length, "it pads several images of one example")
    height = down.padded + -down.padded % down.stride
    image = narrowed(x.image())
    if height > down.length:
        before, after = down.before * across.length, (height - down.before - down.length) * across.length
        each = Axis(down.length * across.length, before=before, after=after)
        image = networks.padded(image, axes(Axis(count), each), 0.0)
    tall = down._replace(length=count * height, before=0, after=0)
    result = View.of(formula(image, axes(tall, across)))
    lines = np.add.outer(np.arange(count) * height // down.stride, np.arange(down.outputs))
    return replace(result, indices=result.indices.reshape(tall.outputs, -1)[lines])


def conv(layer: Conv, x: View) -> View:
    values, bias = (each.astype(np.float64) for each in (layer.weights.values, layer.weights.bias))
    by_tap = values.reshape(len(values), -1, values.shape[-1])
    return slid(layer, x, lambda image, window: convolution(image, window, by_tap, bias))


def max_pool(layer: Pool, x: View) -> View:
    return slid(layer, x, networks.max_pool)


def average_pool(layer: Pool, x: View) -> View:
    def averaged(image: Value, window: Ints) -> Value:
        if not layer.counted or all(side.padded == side.length for side in layer.sides):
            return networks.average_pool(image, window)
        counts = SumPool(as_window([Axis(len(x.indices)), *layer.counted])).taps_inside
        return networks.average_pool(image, window, counts)

    return slid(layer, x, averaged)


def softmax(layer: Activation, x: View) -> View:
    scores = x.image().comparable()
    behind = scores.derive(build.sub(scores.node, Greatest(1)(scores.node)), scores.step * layer.factor)
    weights = interpolated(behind, np.exp, -EXP_REACH, 0).named("exp")
    total = weights.derive(Sum(1)(weights.node).named("softmax"), weights.step[0])
    return combined(View.of(weights), View.of(power(total, -1)), networks.times)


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
