"""Defines the ops that reduce a row or a column, such as sums and extremes."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.layout import Monotonic, with_length

MAX_NEIGHBOURS = 1024


@dataclass(frozen=True, eq=False)
class Reduction(Op, abstract=True):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return with_length(x, self.axis, 1)


class Sum(Reduction, Monotonic):
    def bounds(self, *inputs: Bounds) -> Bounds:
        """Proves the partial sums for any order of adding."""
        (x,) = inputs
        require_int32("a partial sum", np.minimum(x.lo, 0).sum(self.axis), np.maximum(x.hi, 0).sum(self.axis))
        return super().bounds(x)

    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(inputs[0].sum(self.axis + 1, keepdims=True))


class Least(Reduction, Monotonic):
    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(inputs[0].min(self.axis + 1, keepdims=True))


class Greatest(Reduction, Monotonic):
    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(inputs[0].max(self.axis + 1, keepdims=True))


class Argmax(Reduction):
    """Gives the index of the greatest element. The lowest index wins ties."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        return Bounds(np.array(0), np.array(inputs[0].lo.shape[self.axis] - 1))

    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(inputs[0].argmax(self.axis + 1, keepdims=True), np.int64)


@dataclass(frozen=True, eq=False)
class Smallest(Op):
    """Finds a row's k smallest elements, and gives a row for each, rising: its index, then its value.

    The lowest index wins ties.
    """

    k: int

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(rows == 1 and 0 < self.k <= min(columns, MAX_NEIGHBOURS), f"k is 1 to {MAX_NEIGHBOURS}, of one row")
        return self.k, 2

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        require_int32("a place holder above every value", x.hi + 1, x.hi.max() + 1 - x.lo)
        return Bounds(np.array([0, x.lo.min()]), np.array([x.lo.size - 1, x.hi.max()]))

    def run(self, *inputs: Ints) -> Ints:
        width = inputs[0].shape[2]
        keys = np.partition(inputs[0][:, 0] * width + np.arange(width), self.k - 1)[:, : self.k]
        return np.stack(np.divmod(np.sort(keys), width)[::-1], axis=2)
