"""Defines the ops that bring values in or move them about."""

import math
from dataclasses import dataclass

import numpy as np

from edge_ml.ir.node import Bounds, Ints, Op, Shape, require

MAX_RANK = 8


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    require(axis in (0, 1), "an axis is 0 (down the rows) or 1 (along them)")
    return (shape[0], length) if axis else (length, shape[1])


@dataclass(frozen=True, eq=False)
class Input(Op):
    """Stands for what the caller gives, such as a window of counts. Any value of its type may arrive."""

    rows: int
    columns: int
    bits: int

    def shape(self, *inputs: Shape) -> Shape:
        require(self.bits in (8, 16, 32) and not inputs, "counts have 8, 16 or 32 bits")
        return self.rows, self.columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        return Bounds(np.array(-(1 << self.bits - 1)), np.array((1 << self.bits - 1) - 1))

    def run(self, *inputs: Ints) -> Ints:
        raise LookupError("the input's counts were not given")


@dataclass(frozen=True, eq=False)
class Constant(Op):
    values: Ints

    def shape(self, *inputs: Shape) -> Shape:
        require(not inputs, "a constant has no inputs")
        rows, columns = self.values.shape
        return rows, columns

    def bounds(self, *inputs: Bounds) -> Bounds:
        return Bounds(self.values, self.values)

    def run(self, *inputs: Ints) -> Ints:
        return self.values[None]


class Monotonic(Op, abstract=True):
    """A monotonic op's results never fall when an input rises, so its reference is also its range rule."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        lo, hi = self.run(*(np.stack(x) for x in inputs))
        return Bounds(lo, hi)


@dataclass(frozen=True, eq=False)
class Reshape(Monotonic):
    """Gives the same elements, in row-major order, in another shape."""

    rows: int
    columns: int

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(rows * columns == self.rows * self.columns, "reshape changes the size")
        return self.rows, self.columns

    def run(self, *inputs: Ints) -> Ints:
        return inputs[0].reshape(-1, self.rows, self.columns)


@dataclass(frozen=True, eq=False)
class Transpose(Monotonic):
    """Reads the elements as a tensor of `sizes`, and puts its axes in `order`. The new last axis is the columns."""

    sizes: Ints
    order: Ints

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        (rank,) = self.sizes.shape
        require(0 < rank <= MAX_RANK and sorted(self.order.tolist()) == list(range(rank)), "transpose has no order")
        require(self.sizes.min() > 0 and math.prod(self.sizes.tolist()) == rows * columns, "transpose changes the size")
        last = int(self.sizes[self.order[-1]])
        return rows * columns // last, last

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        turned = x.reshape(len(x), *self.sizes).transpose(0, *(self.order + 1))
        return turned.reshape(len(x), -1, turned.shape[-1])


@dataclass(frozen=True, eq=False)
class Take(Monotonic):
    """Picks the rows (axis 0) or columns (axis 1) at `indices`."""

    axis: int
    indices: Ints

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        (length,) = self.indices.shape
        shape = with_length(x, self.axis, length)
        require(((self.indices >= 0) & (self.indices < x[self.axis])).all(), "take reaches outside its input")
        return shape

    def run(self, *inputs: Ints) -> Ints:
        return inputs[0].take(self.indices, self.axis + 1)


@dataclass(frozen=True, eq=False)
class Concat(Monotonic):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        require(len({with_length(x, self.axis, 0) for x in inputs}) == 1, "concat needs parts that line up")
        return with_length(inputs[0], self.axis, sum(x[self.axis] for x in inputs))

    def run(self, *inputs: Ints) -> Ints:
        batch = max(map(len, inputs))
        return np.concatenate([np.broadcast_to(x, (batch, *x.shape[1:])) for x in inputs], self.axis + 1)


@dataclass(frozen=True, eq=False)
class Frames(Monotonic):
    """Lays out each run of `size` rows, every `stride` rows, as one row. A dense layer on them is a convolution."""

    size: int
    stride: int

    def starts(self, rows: int) -> Ints:
        return np.arange(0, rows - self.size + 1, self.stride, dtype=np.int64)

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(0 < self.size <= rows and self.stride > 0, "frames must fit their input")
        return len(self.starts(rows)), self.size * columns

    def run(self, *inputs: Ints) -> Ints:
        (x,) = inputs
        return x[:, self.starts(x.shape[1])[:, None] + np.arange(self.size)].reshape(len(x), -1, self.size * x.shape[2])
