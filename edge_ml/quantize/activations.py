"""Builds activation functions, and any other function of one number as an interpolated lookup table."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.quantize.dense import INT16_MAX, even_steps
from edge_ml.quantize.value import SAFE, Value, rescale

SEGMENT_BITS = {8: 6, 16: 8, 32: 11}
"""Maps a value's precision to the log2 of the most segments that a table may have."""
POSITION_BITS = 12
"""A position within a segment has at most this many bits, so that its product with the 17-bit rise fits 32 bits."""
TANH_REACH = 5
"""Beyond this, tanh is within 0.01% of ±1."""


def with_one_scale(x: Value, lo: float, hi: float) -> Value:
    """Requantizes x so that all columns share a step and a zero, and so can share a table from lo to hi."""
    if not np.ptp(x.step) and not np.ptp(x.zero):
        return x
    step = (hi - lo) / 2**16
    common = rescale(x, step, (lo + hi) / 2, -INT16_MAX, INT16_MAX, exact=True)
    return x.derive(common.node, step, common.zero.mean())


def interpolated(x: Value, formula: Callable[[Floats], Floats], lo: float, hi: float) -> Value:
    """Applies the formula by linear interpolation in a table. Inputs beyond lo and hi are clamped to them."""
    x = with_one_scale(x, lo, hi)
    first, last = (int(np.clip(np.rint((end - x.zero[0]) / x.step[0]), -SAFE // 2, SAFE // 2)) for end in (lo, hi))
    length_bits = max(1, (last - first).bit_length() - SEGMENT_BITS[x.bits])
    segments = ((last - first) >> length_bits) + 2  # one for the remainder, and one that rounding may reach
    knots = formula(x.zero[0] + (first + np.arange(segments + 1) * 2.0**length_bits) * x.step[0])
    step = np.abs(knots).max() / INT16_MAX
    table = build.ints(knots / step)

    bits = min(length_bits, POSITION_BITS)
    at = build.shift(build.sub(build.clamp(x.node, first, last), first), length_bits - bits)
    segment = build.shift(build.sub(at, 2 ** (bits - 1)), bits).named("segment")  # less a half, to round down
    within = build.sub(at, build.mul(segment, 2**bits))
    rise = build.shift(build.mul(build.lookup(np.diff(table), segment), build.clamp(within, 0, 2**bits)), bits)
    return x.derive(build.clamp(build.add(build.lookup(table[:-1], segment), rise), table.min(), table.max()), step)


def relu(x: Value) -> Value:
    steps, limit = even_steps(x, 0.0)
    return replace(rescale(x, steps, 0.0, 0, limit), even=True)


def tanh(x: Value) -> Value:
    return interpolated(x, np.tanh, -TANH_REACH, TANH_REACH)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda x: x,
    "relu": relu,
    "tanh": tanh,
    "logistic": lambda x: tanh(x.scaled(0.5)).scaled(0.5, 0.5),
}
