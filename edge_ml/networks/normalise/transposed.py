"""A transposed convolution, with which an autoencoder makes its signal or image longer again, becomes a plain one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.normalise.layout import WHOLE, index_range, padded, reshaped, sliced, taken, transposed
from edge_ml.networks.normalise.sliding import conv


def transposed_conv(x: Layer, undone: Sequence[Axis], weights: Weights) -> Layer:
    """Builds a transposed convolution.

    `undone` holds the sides of the convolution that leads from the result's shape to that of x.

    The sub-pixel form multiplies fewer zeros, but copies its result, which can double an int8 network's RAM.
    """
    require(x.shape[-1] == weights.values.shape[-1], "its weights do not fit its input")
    return (sub_pixel if weights.scales is None else on_spread_input)(x, undone, weights)


def on_spread_input(x: Layer, undone: Sequence[Axis], weights: Weights) -> Layer:
    """Puts zeros between the samples, and convolves them with the mirrored weights."""
    lengths = x.shape[1:-1]
    blanks = [(0, int(side.stride > 1 and length > 1)) for length, side in zip(lengths, undone, strict=True)]
    x = padded(x, np.array([(0, 0), *blanks, (0, 0)]))
    sides = []
    for axis, (length, side) in enumerate(zip(lengths, undone, strict=True), start=1):
        spread = index_range(0, (length - 1) * side.stride + 1)
        x = taken(x, axis, np.where(spread % side.stride, length, spread // side.stride))
        before, after = side.size - 1 - side.before, side.length - len(spread) + side.before
        sides.append(Axis(len(spread), side.size, before=before, after=after))
    return conv(x, sides, replace(weights, values=np.flip(weights.values, tuple(range(1, len(sides) + 1)))))


def sub_pixel(x: Layer, undone: Sequence[Axis], weights: Weights) -> Layer:
    """Convolves x with a set of outputs for each place within a stride, and then weaves those places together."""
    outputs, *sizes, inputs = weights.values.shape
    rank = len(sizes)
    strides = [side.stride for side in undone]
    reaches = [max(side.size, side.padded - (x.shape[1 + at] - 1) * side.stride) for at, side in enumerate(undone)]
    taps = [-(-reach // stride) for reach, stride in zip(reaches, strides, strict=True)]
    require(math.prod((*taps, *strides, outputs)) <= MAX_ELEMENTS, "its strides are too large")
    whole = np.pad(weights.values, [(0, 0), *((0, count) for count in np.multiply(taps, strides) - sizes), (0, 0)])
    split = whole.reshape(outputs, *np.column_stack([taps, strides]).ravel(), inputs)
    tap_axes = tuple(range(1, 2 * rank, 2))
    values = np.flip(split, tap_axes).transpose(*(axis + 1 for axis in tap_axes), 0, *tap_axes, -1)
    by_place = replace(
        weights, values=values.reshape(-1, *taps, inputs), bias=np.tile(weights.bias, math.prod(strides))
    )

    sides = [Axis(x.shape[1 + at], size, before=size - 1, after=size - 1) for at, size in enumerate(taps)]
    x = conv(x, sides, by_place)
    batch, *lengths, _ = x.shape
    x = reshaped(x, (batch, *lengths, *strides, outputs))
    x = transposed(x, (0, *(axis for at in range(1, rank + 1) for axis in (at, rank + at)), -1))
    x = reshaped(x, (batch, *np.multiply(lengths, strides), outputs))
    return sliced(x, [WHOLE, *(slice(side.before, side.before + side.length) for side in undone)])
