"""The layers of float networks, whether imported or trained here. A value has a row for each time step."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.ops.elementwise import Max
from edge_ml.ir.ops.layout import Frames
from edge_ml.ir.ops.reductions import Greatest, Sum
from edge_ml.lowering.registry import lowers
from edge_ml.quantize.activations import relu
from edge_ml.quantize.dense import INT16_MAX, for_dense, linear, weight_limit
from edge_ml.quantize.value import SAFE, Value, rescale

MAX_FILLER = 2**20
"""Padding is limited to this integer, so that a value far outside a layer's range cannot crowd out its weights."""
RECIPROCAL_BITS = 10
"""The fraction bits of the factor that corrects a mean over a partly padded window."""
SUM_HEADROOM = 4
"""The terms of a residual sum saturate at this many times their largest value in calibration."""


def keeping_scale(x: Value, node: Node) -> Value:
    """Wraps a node whose columns are those of x, perhaps repeated, with the steps and zeros of x."""
    times = node.shape[1] // x.width
    return replace(x.derive(node, np.tile(x.step, times), np.tile(x.zero, times)), even=x.even)


def affine(x: Value, times: ArrayLike, plus: ArrayLike) -> Value:
    """x × times + plus, for each column: folded into the layer before it, if that is a linear one."""
    times, plus = np.full(x.width, times, np.float64), np.full(x.width, plus, np.float64)
    if x.origin:
        source, weights, bias = x.origin
        return linear(source, weights * times[:, None], bias * times + plus)
    signed = replace(x, node=build.mul(x.node, np.sign(times)), zero=x.zero * np.sign(times))
    return signed.scaled(np.where(times == 0, 1, np.abs(times)), plus)


def padded(x: Value, before: int, after: int, filler: ArrayLike) -> Value:
    """Adds rows of the integers `filler` before and after those of x."""
    parts = [x.node]
    if before:
        parts.insert(0, build.constant(np.broadcast_to(filler, (before, x.width))))
    if after:
        parts.append(build.constant(np.broadcast_to(filler, (after, x.width))))
    return keeping_scale(x, build.concat(parts, axis=0))


def padded_with(x: Value, pads: tuple[int, int], real: ArrayLike) -> Value:
    return padded(x, *pads, x.quantize(np.full(x.width, real)).clip(-MAX_FILLER, MAX_FILLER))


def taps(x: Value, size: int, stride: int, dilation: int = 1) -> list[Node]:
    """For each place in a sliding window, the rows that pass through it."""
    starts = np.arange(0, x.node.shape[0] - (size - 1) * dilation, stride)
    return [build.take(x.node, starts + tap * dilation, axis=0) for tap in range(size)]


def depthwise(x: Value, weights: Floats, bias: Floats, stride: int, dilation: int) -> Value:
    """Weights are taps × channels."""
    slopes = weights * x.step
    step_for_weights = np.abs(slopes).max(axis=0) / weight_limit(x.bits)
    # Rounding can double a weight, so the sums get half the room.
    step_for_sums = np.abs(slopes).sum(axis=0) * x.node.bounds.peak.max(axis=0) / SAFE * 2
    step = np.maximum(step_for_weights, step_for_sums)
    step = np.where(step > 0, step, 1.0)
    terms = [
        build.mul(rows, row / step) for rows, row in zip(taps(x, len(weights), stride, dilation), slopes, strict=True)
    ]
    return x.derive(reduce(build.add, terms).named("depthwise"), step, weights.sum(axis=0) * x.zero + bias)


def convolution(
    x: Value, weights: Floats, bias: Floats, stride: int, pads: tuple[int, int], dilation: int = 1
) -> Value:
    """Weights are outputs × the channels of one group × taps."""
    outputs, each, size = weights.shape
    x = padded_with(for_dense(x), pads, 0.0)
    group = np.arange(outputs) // (outputs * each // x.width)
    if each == 1 and x.width > 1:
        return depthwise(x[group], weights[:, 0].T, bias, stride, dilation)
    full = np.zeros((outputs, (size - 1) * dilation + 1, x.width))
    for output, first in enumerate(group * each):
        full[output, ::dilation, first : first + each] = weights[output].T
    return linear(keeping_scale(x, Frames(full.shape[1], stride)(x.node)), full.reshape(outputs, -1), bias)


def max_pool(x: Value, size: int, stride: int, pads: tuple[int, int] = (0, 0), dilation: int = 1) -> Value:
    x = padded(x, *pads, x.node.bounds.lo.min(axis=0))
    if size == x.node.shape[0]:
        return keeping_scale(x, Greatest(0)(x.node).named("max_pool"))
    return keeping_scale(x, reduce(Max(), taps(x, size, stride, dilation)))


def average_pool(x: Value, size: int, stride: int, pads: tuple[int, int] = (0, 0), counts: ArrayLike = 0) -> Value:
    """`counts` is what each result's sum is divided by, if not by `size`."""
    x = for_dense(x)
    counts = np.reshape(counts if np.any(counts) else size, (-1, 1))
    offsets = np.zeros(x.width, np.int64)
    if any(pads):  # the padding must be 0, both as an integer and as a real number
        offsets = x.quantize(np.zeros(x.width))
    x = padded(x.derive(build.sub(x.node, offsets), x.step, x.zero + offsets * x.step), *pads, 0)
    total = Sum(0)(x.node) if size == x.node.shape[0] else reduce(build.add, taps(x, size, stride))
    bits = (size - 1).bit_length()
    mean = build.shift(total, bits)
    divisor = counts[0, 0]
    if np.ptp(counts):
        mean = build.shift(build.mul(mean, 2**RECIPROCAL_BITS * size / counts), RECIPROCAL_BITS)
        divisor = size
    step = x.step * 2**bits / divisor
    return replace(x.derive(mean, step, x.zero), even=True)


def plus(a: Value, b: Value) -> Value:
    step = SUM_HEADROOM * np.maximum(np.abs(a.real).max(axis=0), np.abs(b.real).max(axis=0)).clip(1e-30) / INT16_MAX
    a, b = (rescale(x, step, 0, -INT16_MAX, INT16_MAX, exact=True) for x in (a, b))
    return a.derive(build.add(a.node, b.node).named("residual"), (a.step + b.step) / 2, a.zero + b.zero)


def flattened(x: Value) -> Value:
    if x.node.shape[0] == 1:
        return x
    x = for_dense(x)
    return keeping_scale(x, build.reshape(x.node, 1, x.node.size))


def as_scores(x: Value) -> Value:
    """If x comes from a linear layer, lowers that layer again with one step for all results, so that they compare."""
    return linear(*x.origin, one_step=True).named("output") if x.origin else x


@lowers("Cnn")
def lower_cnn(cnn: Any, x: Value) -> Value:
    for weights, bias, stride in cnn.convolutions_:
        x = relu(convolution(x, weights, bias, stride, (weights.shape[2] // 2,) * 2)).named("convolution")
    return as_scores(linear(average_pool(x, x.node.shape[0], 1).named("pool"), *cnn.output_))
