"""Defines the fixed-point ops of int8 networks, which round as the reference kernels of LiteRT do."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.node import INT32_MAX, Bounds, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.elementwise import Unary, shifted

FRACTION_BITS = 31
MAX_SHIFT = 62


def high_product(a: Ints | int, b: Ints | int) -> Ints:
    """Returns a × b / 2^31, rounded half up."""
    return shifted(np.multiply(a, b, dtype=np.int64), FRACTION_BITS)


def shifted_away(x: Ints, bits: Ints | int) -> Ints:
    """Returns x / 2^bits, rounded half away from zero."""
    return shifted(x - ((x < 0) & (bits > 0)), bits)


@dataclass(frozen=True, eq=False)
class Requantize(Unary):
    """Computes zero + x × multiplier / 2^shift, clamped to `lo` and `hi`. The product has 64 bits.

    If `roundings` is 1, it is rounded half away from zero. If it is 2, it is rounded half up at bit 31 (or at `shift`,
    if that is less), and what remains of the shift is rounded half away from zero.
    """

    multipliers: Ints
    shifts: Ints
    """`multipliers` and `shifts` are matrices of one shape. A single row or column is broadcast to fit x."""
    roundings: int
    zero: int
    lo: int
    hi: int

    def shape(self, *inputs: Shape) -> Shape:
        shape = super().shape(*inputs)
        given = self.multipliers.shape
        fits = len(given) == 2 and given == self.shifts.shape and np.broadcast_shapes(given, shape) == shape
        require(fits, "requantize has multipliers of the wrong shape")
        require(self.multipliers.min() >= 0, "requantize has a negative multiplier")
        require(self.shifts.min() >= 1 and self.shifts.max() <= MAX_SHIFT, f"a shift is by 1 to {MAX_SHIFT} bits")
        require(self.roundings in (1, 2) and self.lo <= self.hi, "requantize rounds once or twice, from lo up to hi")
        return shape

    def scaled(self, x: Ints) -> Ints:
        """Returns x × multiplier / 2^shift, rounded, before the zero point is added and the result is clamped."""
        if self.roundings == 1:
            return shifted_away(x * self.multipliers, self.shifts)
        first = np.minimum(self.shifts, FRACTION_BITS)
        return shifted_away(shifted(x * self.multipliers, first), self.shifts - first)

    def bounds(self, *inputs: Bounds) -> Bounds:
        ends = self.scaled(np.stack(inputs[0]))
        require_int32("requantize", ends, ends + self.zero)
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        return np.clip(self.scaled(inputs[0]) + self.zero, self.lo, self.hi)


@dataclass(frozen=True, eq=False)
class OddCurve(Unary):
    """Follows straight lines between rising `knots`, and stays at the last. A negative x gives the negated result.

    Knot k stands at x = k × 2^`step_bits`. The result has `step_bits` more bits than the knots, less `dropped_bits`,
    and is rounded half away from zero.
    """

    knots: Ints
    step_bits: int
    dropped_bits: int

    @property
    def reach(self) -> int:
        return len(self.knots) - 1 << self.step_bits

    @property
    def rises(self) -> Ints:
        """Returns the rise from each knot to the next, which is 0 after the last."""
        return np.diff(self.knots, append=self.knots[-1])

    def bounds(self, *inputs: Bounds) -> Bounds:
        require(self.knots.ndim == 1 and self.knots[0] == 0 and self.rises.min() >= 0, "knots must rise from 0")
        require(0 <= self.step_bits <= 30 and 0 <= self.dropped_bits <= 30, "a shift is by 0 to 30 bits")
        greatest = (int(self.knots[-1]) << self.step_bits) + (1 << self.dropped_bits)
        require_int32("a curve", inputs[0].peak, self.reach, greatest)
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        size = np.minimum(np.abs(x), self.reach)
        knot, beyond = size >> self.step_bits, size & (1 << self.step_bits) - 1
        height = (self.knots << self.step_bits)[knot] + beyond * self.rises[knot]
        return np.sign(x) * shifted(height, self.dropped_bits)


SUM_INTEGER_BITS = 12
"""The softmax adds its terms with this many bits before the point, which limits a row's length."""
RECIPROCAL_START, RECIPROCAL_SLOPE = round(48 / 17 * 2**29), round(-32 / 17 * 2**29)
"""Newton's method takes its first guess from this line, with 29 fraction bits."""
NEWTON_STEPS = 3


def reciprocal(half: Ints) -> Ints:
    """Returns 1 / (2 × half), for a half from 0.5 to 1. Argument and result have 31 fraction bits."""
    x = RECIPROCAL_START + high_product(half, RECIPROCAL_SLOPE)
    for _ in range(NEWTON_STEPS):
        x = x + 4 * high_product(x, 2**29 - high_product(half, x))
    return np.minimum(2 * x, INT32_MAX)


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Computes the softmax of each row as int8, with a scale of 1/256 and a zero point of -128."""

    exps: Ints
    """Entry d is the exponential of an element d below its row's greatest, with 31 fraction bits.

    The last entry serves for every larger d.
    """

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(columns < 2**SUM_INTEGER_BITS, f"softmax takes up to {2**SUM_INTEGER_BITS - 1} values")
        require(self.exps.ndim == 1 and self.exps[0] == INT32_MAX and self.exps.min() >= 0, "softmax starts at 1")
        return rows, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        require_int32("a difference", x.hi.max() - x.lo.min())
        return Bounds(np.array(-128), np.array(127))

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        terms = self.exps.take(x.max(axis=2, keepdims=True) - x, mode="clip")
        total = shifted(terms, SUM_INTEGER_BITS).sum(axis=2, keepdims=True)
        length = np.frexp(total)[1].astype(np.int64)
        shares = high_product(reciprocal(total << (FRACTION_BITS - length)), terms)
        return np.minimum(shifted(shares, length + SUM_INTEGER_BITS - 9), 255) - 128
