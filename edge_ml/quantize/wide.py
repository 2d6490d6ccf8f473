"""Sums, products and dense layers on integers of 24 bits, for states that span more than 16 bits can resolve.

A product splits each factor into its upper 16 bits and the rest, so that all terms fit 32 bits.
"""

from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.quantize.dense import INT16_MAX, weighted_sums
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.value import SAFE, Value

BITS = 24
LOW_BITS = BITS - 16
LIMIT = INT16_MAX << LOW_BITS
HEADROOM = 16
"""A value saturates at this many times its largest one in calibration."""
LEAST_SHARE = 1 / 64
"""A column that calibration hardly moves still gets this share of the widest column's range."""
MOST_FINER = 2**20
"""A step is at most this many times finer than its source's, so that the multiplier fits."""


def is_wanted(x: Value) -> bool:
    return x.activation_bits == BITS


def step_for(x: Value) -> Floats:
    peaks = np.abs(x.real).max(axis=0)
    return np.asarray(np.maximum(HEADROOM * peaks.clip(LEAST_SHARE * peaks.max()) / LIMIT, x.step / MOST_FINER))


def at_step(x: Value, step: Floats | float, least: float = -np.inf, most: float = np.inf) -> Value:
    """Requantizes x to a zero of 0 and to that step, and clamps it to the limits, which need one step for all."""
    lo, hi = (int(np.clip(np.rint(end / np.max(step)), -LIMIT, LIMIT)) for end in (least, most))
    scaled = requantize(x.node, x.step / step, lo=-SAFE, hi=SAFE)
    return x.derive(build.clamp(build.add(scaled, np.clip(x.zero / step, -SAFE, SAFE)), lo, hi), step)


def clipped(x: Value, least: float, most: float) -> Value:
    return at_step(x, step_for(x).max(), least, most)


def parts(x: Value) -> tuple[Value, Value]:
    """Returns the upper 16 bits of x and the rest, which add up to it."""
    x = at_step(x, step_for(x))
    upper = build.shift(x.node, LOW_BITS)
    rest = build.clamp(build.sub(x.node, build.mul(upper, 2**LOW_BITS)), -(2**LOW_BITS) // 2, 2**LOW_BITS // 2)
    return x.derive(upper, x.step * 2**LOW_BITS), x.derive(rest, x.step)


def plus(a: Value, b: Value) -> Value:
    """Adds two values. The sum has one step for all columns, so that they can be compared."""
    step = max(step_for(a).max(), step_for(b).max())
    return a.derive(build.add(at_step(a, step).node, at_step(b, step).node).named("residual"), step)


def times(a: Value, b: Value) -> Value:
    (a, a_rest), (b, b_rest) = parts(a), parts(b)
    small = build.add(build.mul(a.node, b_rest.node), build.mul(a_rest.node, b.node))
    product = build.add(build.mul(a.node, b.node), build.shift(small, LOW_BITS))
    return a.derive(product.named("product"), a.step * b.step)


def dense(x: Value, weights: Floats, bias: Floats) -> Value:
    """The rest is so small that weights of 8 bits serve it."""
    upper, rest = parts(x)
    return plus(weighted_sums(upper, weights, bias), weighted_sums(replace(rest, bits=8), weights))
