"""Builds block floating point, which gives each example a power-of-two gain.

Loud input needs shifts to stay within 32 bits. Without the gain, those shifts would erase quiet input.
"""

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.build import clamp, constant, lookup, mul, shift, sub
from edge_ml.ir.ops.elementwise import LOG_BITS, LOG_ONE, Log2

PEAK_BITS = 16
"""The gain raises a block's largest magnitude to this many bits, which is also the most that it may have."""


def top_bit(x: Node) -> Node:
    """Returns log2(x), rounded down. The shift rounds to the nearest, so a half is taken off first."""
    return shift(sub(Log2()(x), LOG_ONE // 2), LOG_BITS)


def block_exponent(peak: Node) -> Node:
    """Returns how often a block's largest magnitude can be doubled and still fit `PEAK_BITS`."""
    return sub(constant(PEAK_BITS - 1), top_bit(clamp(peak, 1, 2**PEAK_BITS - 1))).named("gain")


def amplified(x: Node, doublings: Node, bits: int) -> Node:
    """Returns x × 2^(doublings + bits - PEAK_BITS), which fills `bits` bits if `doublings` is the block's exponent."""
    gain = lookup(2 ** np.arange(PEAK_BITS), doublings)
    return clamp(shift(mul(x, gain), PEAK_BITS - bits), 1 - 2**bits, 2**bits - 1)
