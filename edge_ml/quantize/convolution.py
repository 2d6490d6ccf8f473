"""A convolution rounds the weights of each group of channels as a dense layer on its windows would."""

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Conv, SumPool
from edge_ml.quantize.dense import Terms, largest_sum, quantize_weights
from edge_ml.quantize.grids import grid_levels
from edge_ml.quantize.narrowing import narrowed, with_one_step
from edge_ml.quantize.value import Value

MAX_FILL = 2**20
"""Padding is limited to this integer, so that a value far outside a layer's range cannot crowd out its weights."""
SAMPLED_VALUES = 2**21
"""About this many values of its windows guide the rounding of a layer's weights."""


def fill_for(x: Value, real: ArrayLike = 0.0) -> Ints:
    """Returns each channel's integer for padding of that value."""
    return build.ints(np.clip((np.asarray(real) - x.zero) / x.step, -MAX_FILL, MAX_FILL))


def sampled_windows(x: Value, window: SumPool, fill: Ints) -> Ints:
    """Returns some of the windows in calibration, as windows × taps × channels."""
    images = x.seen.reshape(-1, *x.node.shape)
    count = len(images) * window.pixels
    chosen = np.random.default_rng(0).permutation(count)[: max(1, SAMPLED_VALUES // (window.taps * x.width))]
    examples, pixels = np.divmod(chosen, window.pixels)
    return np.stack([seen[examples, pixels] for seen in window.through_taps(images, fill)], axis=1)


def convolution(x: Value, axes: Ints, weights: Floats, bias: Floats) -> Value:
    """Weights are outputs × taps × the channels of one group. The padding is 0."""
    outputs, taps, each = weights.shape
    groups = x.width // each
    require(groups * each == x.width and outputs % groups == 0, "its weights do not fit its input")
    require(np.isfinite(weights).all() and np.isfinite(bias).all(), "a weight is NaN or infinite")
    rows = weights.reshape(outputs, -1)
    levels = grid_levels(x, rows)
    x = with_one_step(x) if levels is not None and each > 1 else narrowed(x)
    window = SumPool(axes)
    is_padded = window.taps_inside.min() < taps
    fill = fill_for(x) if is_padded else np.zeros(x.width, np.int64)
    seen = sampled_windows(x, window, fill)
    peak = np.maximum(x.node.bounds.peak.max(axis=0), np.abs(fill))

    parts = []
    zero = np.zeros(outputs)
    for channels, own in zip(np.split(np.arange(x.width), groups), np.split(np.arange(outputs), groups), strict=True):
        columns = np.tile(channels, taps)
        terms = Terms(seen[:, :, channels].reshape(len(seen), -1), peak[columns], x.bits, [np.arange(len(columns))])
        slopes = rows[own] * x.step[columns]
        intercepts = rows[own] @ x.zero[columns] + bias[own]
        # A large intercept would crowd the weights out of the sum, so it goes into the zero point.
        zero[own] = np.where(np.abs(intercepts) > largest_sum(terms, slopes), intercepts, 0.0)
        parts.append(
            quantize_weights(terms, slopes, intercepts - zero[own], levels=None if levels is None else levels[own])
        )

    def joined(tables: list[Floats]) -> Ints:
        return build.ints(np.concatenate(tables))

    whole = joined([part.whole for part in parts]).reshape(weights.shape)
    node = Conv(axes, whole, joined([part.bias for part in parts]), fill)(x.node).named("convolution")
    if bits := min(part.fraction_bits for part in parts):
        fractions = joined([part.fraction / 2 ** (part.fraction_bits - bits) for part in parts]).reshape(weights.shape)
        rest = Conv(axes, fractions, np.zeros(outputs, np.int64), fill)(x.node).named("convolution_fraction")
        node = build.add(node, build.shift(rest, bits))
    return x.derive(node, np.concatenate([part.step for part in parts]), zero)
