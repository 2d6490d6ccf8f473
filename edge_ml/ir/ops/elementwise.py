"""Defines the ops that work on each element by itself. A single row or column is broadcast to fit the other operand."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32

LOG_ONE = 256
"""`Log2` adds this much for each doubling."""
LOG_BITS = LOG_ONE.bit_length() - 1
LOG_BEND = 89
"""This is the bend of `Log2`'s parabola, in 256ths: log2(1 + f) ≈ f + 0.348 f (1 - f).

It is part of the op's meaning.
"""


class Elementwise(Op, abstract=True):
    arity: ClassVar[int] = 2

    def shape(self, *inputs: Shape) -> Shape:
        require(len(inputs) == self.arity, f"{self.kind} takes {self.arity} inputs")
        rows, columns = np.broadcast_shapes(*inputs)
        return rows, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Tries every combination of the operands' ends, which is enough for an op that is monotonic in each."""
        corners = [self.run(*corner) for corner in product(*inputs)]
        return Bounds(np.min(corners, axis=0), np.max(corners, axis=0))


class Add(Elementwise):
    def run(self, *inputs: Ints) -> Ints:
        return inputs[0] + inputs[1]


class Sub(Elementwise):
    def run(self, *inputs: Ints) -> Ints:
        return inputs[0] - inputs[1]


class Mul(Elementwise):
    def run(self, *inputs: Ints) -> Ints:
        return inputs[0] * inputs[1]


class Min(Elementwise):
    def run(self, *inputs: Ints) -> Ints:
        return np.minimum(inputs[0], inputs[1])


class Max(Elementwise):
    def run(self, *inputs: Ints) -> Ints:
        return np.maximum(inputs[0], inputs[1])


def shifted(x: Ints, bits: Ints | int) -> Ints:
    """Returns x / 2^bits, rounded half up, which is how the IR rounds a shift."""
    return (x + (1 << bits >> 1)) >> bits


class Shift(Elementwise):
    """Divides the first operand by two to the power of the second, and rounds half up."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        x, bits = inputs
        require(bits.lo.min() >= 0 and bits.hi.max() <= 30, "a shift is by 0 to 30 bits")
        require_int32("rounding", x.hi + (1 << bits.hi >> 1))
        return super().bounds(x, bits)

    def run(self, *inputs: Ints) -> Ints:
        return shifted(inputs[0], inputs[1])


class Unary(Elementwise, abstract=True):
    arity = 1


@dataclass(frozen=True, eq=False)
class Clamp(Unary):
    """Saturates at `lo` and `hi`. With `lo` at 0, it is the ReLU."""

    lo: int
    hi: int

    def bounds(self, *inputs: Bounds) -> Bounds:
        require(self.lo <= self.hi, "clamp's limits are swapped")
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        return np.minimum(np.maximum(inputs[0], self.lo), self.hi)


class Abs(Unary):
    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        return Bounds(self.run(np.clip(0, x.lo, x.hi)), self.run(x.peak))

    def run(self, *inputs: Ints) -> Ints:
        return np.abs(inputs[0])


class Square(Abs):
    def run(self, *inputs: Ints) -> Ints:
        return inputs[0] * inputs[0]


class Sqrt(Unary):
    """Takes the square root, rounded down."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        require(inputs[0].lo.min() >= 0, "sqrt could see a negative number")
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        return np.sqrt(inputs[0]).astype(np.int64)


class Log2(Unary):
    """Computes 256 log2(x) to within 4, from the top bit's position and a parabola through the next eight bits."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        require(inputs[0].lo.min() >= 1, "log2 could see a number below 1")
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        exponent = np.frexp(inputs[0])[1].astype(np.int64) - 1
        fraction = (inputs[0] << 8 >> exponent) - 256
        return LOG_ONE * exponent + fraction + shifted(fraction * (256 - fraction) * LOG_BEND, 16)


@dataclass(frozen=True, eq=False)
class Bucketize(Unary):
    """Counts how many of the rising `edges` are at or below x."""

    edges: Ints

    def bounds(self, *inputs: Bounds) -> Bounds:
        require(self.edges.ndim == 1 and self.edges.size and (np.diff(self.edges) >= 0).all(), "edges must rise")
        return super().bounds(*inputs)

    def run(self, *inputs: Ints) -> Ints:
        return np.searchsorted(self.edges, inputs[0], side="right").astype(np.int64)


@dataclass(frozen=True, eq=False)
class Lookup(Unary):
    """Gives table[x, column]. A table of one column serves every column; an x of one column picks whole rows."""

    table: Ints

    def shape(self, *inputs: Shape) -> Shape:
        _, width = self.table.shape
        rows, columns = np.broadcast_shapes(super().shape(*inputs), (1, width))
        return rows, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        first, last = inputs[0].lo.min(), inputs[0].hi.max()
        require(first >= 0 and last < len(self.table), "lookup could reach outside its table")
        reached = self.table[first : last + 1]
        return Bounds(reached.min(axis=0), reached.max(axis=0))

    def run(self, *inputs: Ints) -> Ints:
        return self.table[inputs[0], np.arange(self.table.shape[1])]
