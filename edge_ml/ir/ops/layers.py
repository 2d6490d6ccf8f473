"""Defines dense layers and distances, the ops that combine a row of the input with each row of a table."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir.node import Bounds, Floats, Ints, Op, Shape, require, require_int32


def times(x: Ints, weights: Ints) -> Floats:
    """Returns x · weightsᵀ. Doubles are far faster, and exact here, as every partial sum is proved inside int32."""
    product = x.reshape(-1, x.shape[-1]).astype(np.float64) @ weights.T.astype(np.float64)
    return product.reshape(*x.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Dense(Op):
    """Computes x · weightsᵀ + bias for each row of x."""

    weights: Ints
    bias: Ints

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (outputs,) = self.bias.shape
        require(self.weights.shape == (outputs, columns), "dense has weights of the wrong shape")
        return rows, outputs

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Proves the partial sums for any order of adding."""
        (x,) = inputs
        require_int32("a partial sum", times(x.peak, np.abs(self.weights)) + np.abs(self.bias))
        rising, falling = np.maximum(self.weights, 0), np.minimum(self.weights, 0)
        lo, hi = (times(a, rising) + times(b, falling) for a, b in ((x.lo, x.hi), (x.hi, x.lo)))
        return Bounds(lo.astype(np.int64) + self.bias, hi.astype(np.int64) + self.bias)

    def run(self, *inputs: Ints) -> Ints:
        return times(inputs[0], self.weights).astype(np.int64) + self.bias


@dataclass(frozen=True, eq=False)
class Distance(Op):
    """Sums |difference|^power from one row to each of `points`: Manhattan (1) or squared Euclidean (2) distance."""

    points: Ints
    power: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        count, columns = self.points.shape
        require(x == (1, columns) and self.power in (1, 2), "distance takes one row as wide as its points")
        return 1, count

    def bounds(self, *inputs: Bounds) -> Bounds:
        (x,) = inputs
        farthest = np.maximum(x.hi - self.points, self.points - x.lo).astype(np.float64)
        require_int32("distance", hi := (farthest**self.power).sum(axis=1))
        return Bounds(np.array(0), hi.astype(np.int64))

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        if self.power == 1:
            total = np.zeros((len(x), 1, len(self.points)), np.int64)
            for column, coordinates in enumerate(self.points.T):
                total += np.abs(x[:, :, column, None] - coordinates)
            return total
        x, points = x - self.points[0], self.points - self.points[0]  # keeps the products small enough to be exact
        lengths: Ints = (x**2).sum(axis=2, keepdims=True) + (points**2).sum(axis=1)
        return lengths - 2 * times(x, points).astype(np.int64)
