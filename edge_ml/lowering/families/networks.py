"""A calibrated network's layers are built from these functions of values.

A value has a row for each pixel and a column for each channel. A signal in time is an image of one line.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.reductions import Greatest, Sum
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, Sliding, SumPool, axes
from edge_ml.quantize import wide
from edge_ml.quantize.convolution import fill_for
from edge_ml.quantize.dense import INT16_MAX, linear, weighted_sums
from edge_ml.quantize.grids import grid_levels
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.narrowing import holds_bytes, narrowed, wants_bytes, with_one_step
from edge_ml.quantize.value import OCTAVE_TOLERANCE, LinearMap, Value, rescale, side_by_side

OPERAND_HEADROOM = 4
"""The 16-bit operands of a sum or a product saturate at this many times their largest value in calibration."""
BYTE_SUM_BITS = 12
"""A sum of bytes has a step this many bits finer than the coarser of theirs."""


def keeping_scale(x: Value, node: Node) -> Value:
    """Wraps a node whose columns are those of x, with the steps and zeros of x."""
    return replace(x.derive(node, x.step, x.zero), even=x.even)


def affine(x: Value, times: ArrayLike, plus: ArrayLike) -> Value:
    """Computes x × times + plus for each column. It is folded into the layer before it, if that is a linear one."""
    times, plus = np.full(x.width, times, np.float64), np.full(x.width, plus, np.float64)
    if x.origin:
        source, weights, bias = x.origin
        return linear(source, weights * times[:, None], bias * times + plus)
    signed = replace(x, node=build.mul(x.node, np.sign(times)), zero=x.zero * np.sign(times))
    return signed.scaled(np.where(times == 0, 1, np.abs(times)), plus)


def normalization(x: Value, times: Floats, plus: Floats) -> Value:
    """Works as `affine`, but a layer before it keeps its rounded weights, and only their signs change."""
    if (times > 0).all():
        return x.scaled(times, plus)
    op = x.node.op
    if not isinstance(op, Conv | Dense):
        return affine(x, times, plus)
    signs = build.ints(np.sign(times))
    node = replace(op, weights=(op.weights.T * signs).T, bias=op.bias * signs)(*x.node.inputs).named(x.node.name)
    return x.derive(node, x.step * np.where(times == 0, 1, np.abs(times)), x.zero * times + plus)


def dense(x: Value, weights: Floats, bias: Floats) -> Value:
    if wide.is_wanted(x):
        return wide.dense(x, weights, bias)
    if wants_bytes(x):
        x = narrowed(x)
    levels = grid_levels(x, weights)
    if levels is None:
        return linear(x, weights, bias)
    sums = weighted_sums(with_one_step(x), weights, bias, levels=levels)
    return replace(sums, origin=LinearMap(x, weights, np.broadcast_to(bias, len(weights))))


def window_sums(x: Value, window: Ints, fill: Ints) -> Node:
    """Sums each window as `SumPool` does, but counts padding as `fill`."""
    ones = np.ones((x.width, SumPool(window).taps, 1), np.int64)
    return Conv(window, ones, np.zeros(x.width, np.int64), fill)(x.node)


def padded(x: Value, window: Ints, real: float) -> Value:
    """Returns a copy of a narrowed x with the padding of a window of one tap."""
    return keeping_scale(x, window_sums(x, window, fill_for(x, real)).named("pad"))


def with_constant_channels(x: Value, before: int, after: int, real: float) -> Value:
    def constants(count: int) -> list[Value]:
        return [x.derive(build.constant(np.zeros((x.node.shape[0], count))), x.step.min(), real)] if count else []

    return replace(side_by_side([*constants(before), x, *constants(after)]), even=x.even)


def is_global(op: Sliding) -> bool:
    return op.pixels == 1 and op.taps_inside[0, 0] == op.down.length * op.across.length


def whole_image(x: Value) -> Ints:
    """Returns the window of a global pooling."""
    pixels = x.node.shape[0]
    return axes(Axis(), Axis(pixels, pixels))


def max_pool(x: Value, window: Ints) -> Value:
    x = narrowed(x)
    op = MaxPool(window)
    return keeping_scale(x, (Greatest(0) if is_global(op) else op)(x.node).named("max_pool"))


def average_pool(x: Value, window: Ints, counts: Ints | None = None) -> Value:
    """Averages each window. `counts` is a column of each result's divisor, if padding counts too."""
    x = narrowed(x)
    op = SumPool(window)
    zero = x.zero
    if counts is None or np.array_equal(counts, op.taps_inside):
        counts = op.taps_inside
        total = (Sum(0) if is_global(op) else op)(x.node).named("pool")
    else:  # the padding must be 0, both as an integer and as a real number
        fill = fill_for(x)
        total = build.sub(window_sums(x, window, fill).named("pool"), fill * op.taps)
        zero = x.zero + fill * x.step
    most = int(counts.max())
    bits = max(0, (int((total.bounds.peak * most // counts).max()) - 1).bit_length() - INT16_MAX.bit_length())
    if np.ptp(counts):
        mean = requantize(total, most / counts / 2**bits, lo=-INT16_MAX, hi=INT16_MAX)
    else:
        mean = build.shift(total, bits)
    result = x.derive(mean, x.step * 2**bits / most, zero)
    return replace(result, even=not wants_bytes(result))


def operand_step(x: Value) -> Floats:
    return np.asarray(OPERAND_HEADROOM * np.abs(x.real).max(axis=0).clip(1e-30) / INT16_MAX)


def factor(x: Value) -> Value:
    """Requantizes a factor to 16 bits. One with proved bounds, such as a gate, needs no headroom beyond them."""
    reach = np.maximum(*(np.abs(end + x.zero / x.step).max(axis=0) for end in x.node.bounds))
    whole_range = x.step * 2 ** np.ceil(np.log2(reach.clip(INT16_MAX) / INT16_MAX) - OCTAVE_TOLERANCE)
    return rescale(x, np.minimum(operand_step(x), whole_range), 0, -INT16_MAX, INT16_MAX)


def plus(a: Value, b: Value) -> Value:
    """Adds two values, of which b may be a single row."""
    if wide.is_wanted(a):
        return wide.plus(a, b)
    a, b = (narrowed(x) if wants_bytes(x) else x for x in (a, b))
    if holds_bytes(a) and holds_bytes(b):
        step = np.maximum(a.step, b.step) / 2**BYTE_SUM_BITS
        total = build.add(build.mul(a.node, a.step / step), build.mul(b.node, b.step / step))
        return a.derive(total.named("residual"), step, a.zero + b.zero)
    step = np.maximum(operand_step(a), operand_step(b))
    a, b = (rescale(x, step, 0, -INT16_MAX, INT16_MAX, exact=True) for x in (a, b))
    return a.derive(build.add(a.node, b.node).named("residual"), (a.step + b.step) / 2, a.zero + b.zero)


def times(a: Value, b: Value) -> Value:
    """Multiplies two values, of which b may be a single row."""
    if wide.is_wanted(a):
        return wide.times(a, b)
    a, b = (factor(narrowed(x) if wants_bytes(x) else x) for x in (a, b))
    return a.derive(build.mul(a.node, b.node).named("product"), a.step * b.step)


def joined(parts: Sequence[Value]) -> Value:
    """Joins the channels of all the parts. Each keeps its own scale."""
    if wide.is_wanted(parts[0]):
        return side_by_side(parts)
    parts = [narrowed(part) for part in parts]
    return replace(side_by_side(parts), even=len({holds_bytes(part) for part in parts}) == 1)
