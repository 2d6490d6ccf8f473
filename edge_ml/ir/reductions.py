"""Ops that sum up a row or a column."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.layout import Monotonic, with_length
from edge_ml.ir.node import Bounds, Ints, Op, Shape, require_int32


@dataclass(frozen=True, eq=False)
class Reduction(Op, abstract=True):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return with_length(x, self.axis, 1)


class Sum(Reduction, Monotonic):
    def bounds(self, *inputs: Bounds) -> Bounds:
        """Partial sums are proved for any order of adding."""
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
    """The place of the greatest element; the lowest index wins ties."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        return Bounds(np.array(0), np.array(inputs[0].lo.shape[self.axis] - 1))

    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(inputs[0].argmax(self.axis + 1, keepdims=True), np.int64)
