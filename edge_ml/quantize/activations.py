"""Functions of one number."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.quantize.dense import INT16_MAX, even_steps
from edge_ml.quantize.value import SAFE, Value, rescale

SEGMENT_BITS = {8: 6, 16: 8, 32: 11}


def function(x: Value, formula: Callable[[Floats], Floats], lo: float, hi: float) -> Value:
    """The formula between lo and hi, by straight segments from a table; beyond them, its value at that end."""
    if np.ptp(x.step) or np.ptp(x.zero):
        common = rescale(x, (hi - lo) / 2**16, (lo + hi) / 2, -INT16_MAX, INT16_MAX, exact=True)
        x = x.derive(common.node, (hi - lo) / 2**16, common.zero.mean())
    first, last = (int(np.clip(np.rint((end - x.zero[0]) / x.step[0]), -SAFE // 2, SAFE // 2)) for end in (lo, hi))
    bits = max(1, (last - first).bit_length() - SEGMENT_BITS[x.bits])
    down, segments = max(0, bits - 12), ((last - first) >> bits) + 2
    knots = formula(x.zero[0] + (first + np.arange(segments + 1) * 2.0**bits) * x.step[0])
    step, bits = np.abs(knots).max() / INT16_MAX, bits - down
    table = build.ints(knots / step)
    at = build.shift(build.sub(build.clamp(x.node, first, last), first), down)
    segment = build.shift(build.sub(at, 2 ** (bits - 1)), bits)
    within = build.sub(at, build.mul(segment, 2**bits))
    rise = build.shift(build.mul(build.lookup(np.diff(table), segment), build.clamp(within, 0, 2**bits)), bits)
    return x.derive(build.clamp(build.add(build.lookup(table[:-1], segment), rise), table.min(), table.max()), step)


def relu(x: Value) -> Value:
    steps, limit = even_steps(x, 0.0)
    return replace(rescale(x, steps, 0.0, 0, limit), even=True)


def tanh(x: Value) -> Value:
    return function(x, np.tanh, -5, 5)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda x: x,
    "relu": relu,
    "tanh": tanh,
    "logistic": lambda x: tanh(x.scaled(0.5)).scaled(0.5, 0.5),
}
