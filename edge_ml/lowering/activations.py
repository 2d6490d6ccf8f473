"""Functions of one number."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.lowering.arithmetic import INT16_MAX, even_steps
from edge_ml.lowering.value import Value, rescale

SEGMENT_BITS = {8: 5, 16: 8, 32: 10}


def function(x: Value, formula: Callable[[Floats], Floats], lo: float, hi: float) -> Value:
    """The formula between lo and hi, by straight segments from a table; beyond them, its value at that end."""
    bits = 15 - SEGMENT_BITS[x.bits]
    span = max(hi - lo, x.step.max() * 2**2)
    anchor = np.clip(0.0, lo, hi)  # where the scale's own small error counts least
    before = round((anchor - lo) / span * 2**15)
    centred = rescale(x, span / 2**15, anchor, -before, INT16_MAX - before, exact=True)
    at = build.add(centred.node, before)
    knots = formula(centred.zero.mean() + (np.arange(0, 2**15 + 1, 2**bits) - before) * centred.step.mean())
    step = np.abs(knots).max() / INT16_MAX
    table = build.ints(knots / step)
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
