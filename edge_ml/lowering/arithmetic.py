"""The float operations that learners are made of, on values. Each picks shifts under which the proofs hold."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, build
from edge_ml.ir.layers import Dense, Distance
from edge_ml.lowering.counts import HEADROOM
from edge_ml.lowering.value import SAFE, Value, rescale

INT16_MAX = 2**15 - 1
STEPS_PER_DEVIATION = 512


def even_steps(x: Value, centre: ArrayLike) -> tuple[Floats, int]:
    """Steps that give each column a like spread, so that weights of a few bits serve them all; and where to clamp."""
    offsets = x.seen - (np.asarray(centre) - x.zero) / x.step
    deviation, peak = np.sqrt((offsets**2).mean(axis=0)), np.abs(offsets).max(axis=0)
    varies = deviation > 1e-6
    deviation[~varies] = np.median(deviation[varies]) if varies.any() else STEPS_PER_DEVIATION
    steps = np.maximum(deviation / STEPS_PER_DEVIATION, 2 * HEADROOM * peak / INT16_MAX)
    # Wide weights need the room in the sum; narrow ones leave it to the inputs.
    limit = INT16_MAX if x.bits == 8 else int(max(32 * STEPS_PER_DEVIATION - 1, (2 * HEADROOM * peak / steps).max()))
    return steps * x.step, min(limit, INT16_MAX)


def for_dense(x: Value) -> Value:
    """x as 16-bit integers of like spread: as it is, if it already is."""
    centre = x.real.mean(axis=0)
    steps, limit = even_steps(x, centre)
    ratios = steps / x.step
    if x.node.bounds.peak.max() <= limit + 1 and ratios.max() <= 4 * ratios.min():
        return x
    return rescale(x, steps, centre, -limit - 1, limit).named("scale")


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
    narrow, limit = for_dense(x), 2 ** (x.bits - 1) - 1
    slopes, intercepts = weights * narrow.step, weights @ narrow.zero + bias
    peak = narrow.node.bounds.peak.max(axis=0)
    step = np.maximum(np.abs(slopes).max(axis=1) / limit, (np.abs(slopes) @ peak + np.abs(intercepts)) / SAFE)
    step = np.where(one_step | (step == 0), step.max() or 1.0, step)
    while True:
        whole = rounded_together(slopes / step[:, None], narrow, limit)
        offsets = np.rint(intercepts / step + (slopes / step[:, None] - whole) @ narrow.seen.mean(axis=0))
        if (np.abs(whole) @ peak + np.abs(offsets)).max() <= SAFE:
            dense = Dense(build.ints(whole), build.ints(offsets))(narrow.node)
            return replace(x.derive(dense, step), origin=(x, weights, bias))
        step = step * 1.05


def relu(x: Value) -> Value:
    steps, limit = even_steps(x, 0.0)
    return rescale(x, steps, 0.0, 0, limit)


def distances(x: Value, points: Floats, power: int = 2) -> Value:
    """From x to each point: squared Euclidean (power 2) or Manhattan (power 1)."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    extent = np.abs(points - centre).max()
    limit = int(min(INT16_MAX, (SAFE / x.width) ** (1 / power) / 2))
    step = max(extent / min(2 ** (x.bits - 1) - 2, limit), HEADROOM * np.abs(x.real - centre).max() / limit) or 1.0
    near = rescale(x, step, centre, -limit, limit, exact=True).named("scale")
    whole = np.clip(near.quantize(points), -limit, limit)
    return x.derive(Distance(whole, power)(near.node), step**power)
