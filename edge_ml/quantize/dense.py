"""Linear maps of values, with the shifts and roundings under which the proofs hold."""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, GraphError, Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.layers import Dense
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.value import SAFE, Value, rescale

INT16_MAX = 2**15 - 1
STEPS_PER_DEVIATION = 512
MOST_WIDENINGS = 200
"""Rounded weights can outgrow the sums' room. Their step is then widened by 5%, up to so many times."""


def even_steps(x: Value, centre: ArrayLike) -> tuple[Floats, int]:
    """Steps that give each column a like spread, so that weights of a few bits serve them all; and where to clamp."""
    offsets = x.seen - (np.asarray(centre) - x.zero) / x.step
    deviation, peak = np.sqrt((offsets**2).mean(axis=0)), np.abs(offsets).max(axis=0)
    varies = deviation > 1e-6
    deviation[~varies] = np.median(deviation[varies]) if varies.any() else STEPS_PER_DEVIATION
    finest = deviation / STEPS_PER_DEVIATION / np.where(varies & (x.bits == 32), 16, 1)
    steps = np.maximum(finest, 2 * HEADROOM * peak / INT16_MAX)
    # Wide weights need the room in the sum; narrow ones leave it to the inputs.
    limit = INT16_MAX if x.bits != 16 else int(max(32 * STEPS_PER_DEVIATION - 1, (2 * HEADROOM * peak / steps).max()))
    return steps * x.step, min(limit, INT16_MAX)


def for_dense(x: Value) -> Value:
    """x as 16-bit integers of like spread: as it is, if it already is."""
    if x.even:
        return x
    centre = x.real.mean(axis=0)
    steps, limit = even_steps(x, centre)
    ratios = steps / x.step
    if x.node.bounds.peak.max() <= limit + 1 and ratios.max() <= 4 * ratios.min():
        return replace(x, even=True)
    return replace(rescale(x, steps, centre, -limit - 1, limit).named("scale"), even=True)


def rounded_together(weights: Floats, x: Value, limit: int) -> Floats:
    """Whole weights. Each one's rounding error is passed on to the weights of the inputs that move with its own."""
    if x.width > 1024:
        return np.rint(weights)
    centred = x.seen - x.seen.mean(axis=0)
    covariance = centred.T @ centred / len(centred)
    damping = 0.01 * covariance.diagonal() + 1e-4 * covariance.diagonal().mean() + 1
    passing = np.linalg.cholesky(np.linalg.inv(covariance + np.diag(damping))).T
    rest, whole = weights.copy(), np.empty_like(weights)
    for column, row in enumerate(passing):
        whole[:, column] = np.clip(np.rint(rest[:, column]), -limit, limit)
        rest -= np.outer(rest[:, column] - whole[:, column], row / row[column])
    return whole


def linear(x: Value, weights: ArrayLike, bias: ArrayLike = 0.0, one_step: bool = False) -> Value:
    """x · weightsᵀ + bias. With `one_step` all results share a step, so that they can be compared."""
    weights = np.atleast_2d(np.asarray(weights, np.float64))
    bias = np.broadcast_to(np.asarray(bias, np.float64), len(weights))
    if x.origin:
        source, first, first_bias = x.origin
        if len(weights) * source.width <= weights.size + first.size:
            return linear(replace(source, bits=x.bits), weights @ first, weights @ first_bias + bias, one_step)
    return replace(weighed(for_dense(x), weights, bias, one_step), origin=(x, weights, bias))


def weighed(x: Value, weights: Floats, bias: ArrayLike = 0.0, one_step: bool = False) -> Value:
    """The same, on the integers of x as they are."""
    slopes, intercepts = weights * x.step, weights @ x.zero + np.asarray(bias)
    require(np.isfinite(slopes).all() and np.isfinite(intercepts).all(), "a weight is NaN or infinite")
    limit, peak, mean = 2 ** (min(x.bits, 16) - 1) - 1, x.node.bounds.peak.max(axis=0), x.seen.mean(axis=0)
    # Many terms leave each weight few bits, so wide weights are summed in blocks, each with 32 bits to itself.
    down = 0 if x.bits == 8 else min(4, (x.width // 256).bit_length())
    blocks = np.array_split(np.arange(x.width), 2**down)

    def swing(factors: Floats) -> Floats:
        return np.asarray(np.max([np.abs(factors[:, block]) @ peak[block] for block in blocks], axis=0))

    zero = intercepts * (np.abs(intercepts) > swing(slopes)) * (not one_step)  # or it would crowd out the weights
    intercepts = intercepts - zero
    step = np.maximum(np.abs(slopes).max(axis=1) / limit, (swing(slopes) + np.abs(intercepts)) / SAFE)
    step = np.where(one_step | (step == 0), step.max() or 1.0, step)
    # At 32 bits, a second layer adds what rounding took from the first one's weights.
    finer = int(np.clip(np.log2(SAFE / (swing(np.ones((1, x.width)))[0] + 1)), 0, 15)) * (x.bits == 32)
    for _ in range(MOST_WIDENINGS):
        exact = slopes / step[:, None]
        whole = np.rint(exact) if finer else rounded_together(exact, x, limit)
        rest = rounded_together((exact - whole) * 2**finer, x, limit) if finer else 0 * whole
        offsets = np.rint(intercepts / step + (exact - whole - rest / 2**finer) @ mean)
        if (swing(np.abs(whole) + np.abs(rest) / 2**finer) + np.abs(offsets)).max() <= SAFE - 2:
            break
        step = step * 1.05
    else:
        raise GraphError("no step lets a layer's sums fit 32 bits")
    sums: list[Node] = []
    for block in blocks:
        part, nothing = build.take(x.node, block, axis=1), np.zeros(len(whole), np.int64)
        node = Dense(build.ints(whole[:, block]), nothing if sums else build.ints(offsets))(part)
        node = build.add(node, build.shift(Dense(build.ints(rest[:, block]), nothing)(part), finer)) if finer else node
        sums.append(build.shift(node, down))
    return x.derive(reduce(build.add, sums), step * 2**down, zero)
