"""A power-of-two gain for each example, so that the shifts that loud input needs do not erase the quiet."""

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.build import clamp, constant, lookup, mul, shift, sub
from edge_ml.ir.ops.elementwise import LOG_ONE, Log2


def top_bit(x: Node) -> Node:
    return shift(sub(Log2()(x), LOG_ONE // 2), 8)


def quietness(peak: Node) -> Node:
    """How often a peak of up to 16 bits can be doubled and still fit them."""
    return sub(constant(15), top_bit(clamp(peak, 1, 2**16 - 1))).named("gain")


def amplified(x: Node, doublings: Node, bits: int) -> Node:
    """x × 2^(doublings + bits - 16), which fills `bits` bits."""
    gain = lookup(2 ** np.arange(16), doublings)
    return clamp(shift(mul(x, gain), 16 - bits), 1 - 2**bits, 2**bits - 1)
