"""These rules lower functions of one number. One that grows without bound is a ReLU plus a table of the rest."""

from collections.abc import Callable
from functools import partial

import numpy as np

from edge_ml.ir import Floats, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Abs, Bucketize
from edge_ml.lowering.families import networks
from edge_ml.networks.evaluation import CURVES
from edge_ml.quantize.activations import ACTIVATIONS, interpolated, relu
from edge_ml.quantize.value import MAX_SHIFT, SAFE, Value

MANTISSA_BITS = 14
POWER_HEADROOM = 16
"""A negative power saturates where its input is this many times smaller than the least one in calibration."""


def magnitude(x: Value) -> Value:
    x = x.centred()
    return x.derive(Abs()(x.node), x.step)


def power(x: Value, exponent: float) -> Value:
    """Raises positive numbers to a power from -1 to 1. As in floating point, the error is relative to each result."""
    x = x.centred()
    seen = x.seen
    require(seen.min() >= 0 and (exponent > 0 or seen.min() > 0), "it divides by, or takes the root of, 0 or less")
    least = max(1, int(seen.min()) // POWER_HEADROOM) if exponent < 0 else 1
    whole = build.clamp(x.node, least, SAFE // 2)
    octaves = np.arange(least.bit_length() - 1, int(whole.bounds.hi.max()).bit_length() + 1)
    octave = Bucketize(2 ** octaves[1:].astype(np.int64))(whole)
    down = build.shift(whole, build.lookup((octaves - MANTISSA_BITS).clip(0), octave))
    up = build.lookup(2 ** (MANTISSA_BITS - octaves).clip(0), octave)
    mantissa = build.mul(build.clamp(down, 0, 2 << MANTISSA_BITS), up)
    raised = interpolated(x.derive(mantissa, 2.0**-MANTISSA_BITS), lambda each: each**exponent, 1, 2)
    scales = 2.0 ** (octaves * exponent)
    fractions, shifts = np.frexp(scales / scales.max())
    product = build.mul(raised.node, build.lookup(fractions * 2**MANTISSA_BITS, octave))
    node = build.shift(product, build.lookup((1 - shifts).clip(0, MAX_SHIFT), octave))
    return x.derive(node, x.step**exponent * raised.step * scales.max() * 2.0 ** (1 - MANTISSA_BITS))


def above_relu(x: Value, below_zero: Value, formula: Callable[[Floats], Floats], reach: float) -> Value:
    """Adds to the ReLU of x the formula of a value that is at most 0. The formula is flat below -reach."""
    return networks.plus(relu(x), interpolated(below_zero, formula, -reach, 0))


def symmetric(kind: str, reach: float, x: Value) -> Value:
    """Lowers a curve for which f(x) = x + f(-x)."""
    return above_relu(x, -magnitude(x), CURVES[kind], reach)


def softsign(x: Value) -> Value:
    return networks.times(x, power(magnitude(x).scaled(1, 1), -1))


LOWERINGS: dict[str, Callable[[Value], Value]] = {
    "tanh": ACTIVATIONS["tanh"],
    "logistic": ACTIVATIONS["logistic"],
    "elu": lambda x: above_relu(x, x, np.expm1, 10),
    "gelu": partial(symmetric, "gelu", 5),
    "softplus": partial(symmetric, "softplus", 10),
    "softsign": softsign,
    "sqrt": partial(power, exponent=0.5),
    "rsqrt": partial(power, exponent=-0.5),
}
