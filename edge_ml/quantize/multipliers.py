"""Turns real factors into the fixed-point multipliers and shifts of `Requantize`."""

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, MAX_SHIFT, Requantize


def fixed_point(factors: ArrayLike) -> tuple[Ints, Ints]:
    """Returns matrices of 31-bit multipliers and of their shifts. A factor under 2^-32 becomes 0."""
    fractions, exponents = np.frexp(np.atleast_2d(np.asarray(factors, np.float64)))
    multipliers = np.floor(fractions * 2**FRACTION_BITS + 0.5).astype(np.int64)
    carried = multipliers >> FRACTION_BITS  # 1 where rounding reached 2^31
    shifts = FRACTION_BITS - exponents.astype(np.int64) - carried
    vanishes = (shifts > MAX_SHIFT) | (multipliers == 0)
    return np.where(vanishes, 0, multipliers >> carried), np.where(vanishes, MAX_SHIFT, shifts)


def requantize(x: Node, factors: ArrayLike, zero: int = 0, lo: int = -128, hi: int = 127) -> Node:
    """Returns zero + x × factors, clamped to lo and hi.

    It rounds twice, like a TFLite convolution, which is fastest.
    """
    multipliers, shifts = fixed_point(factors)
    return Requantize(multipliers, shifts, roundings=2, zero=int(zero), lo=int(lo), hi=int(hi))(x)
