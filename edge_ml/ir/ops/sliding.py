"""Defines the ops that slide a window over an image: convolution and pooling.

An image is a matrix with a row for each pixel, line after line, and a column for each channel. A signal in time is an
image of one line.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir.node import MAX_ELEMENTS, Bounds, Floats, Ints, Op, Shape, require, require_int32
from edge_ml.ir.ops.layout import Monotonic

MAX_TAPS = 2**15
MAX_WORK = 2**30
"""An op may combine at most this many values, over all its windows and outputs."""


class Axis(NamedTuple):
    """Says how a window of `size` taps moves along one side of an image, which is padded `before` and `after`."""

    length: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """Returns how many positions the window spans, from its first tap to its last, both included."""
        return (self.size - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - self.reach) // self.stride + 1

    @property
    def places(self) -> Ints:
        """Returns the position that each tap reads for each output. Padding lies below 0, and from `length` on."""
        starts = np.arange(self.outputs, dtype=np.int64) * self.stride - self.before
        return starts[:, None] + np.arange(self.size) * self.dilation

    @property
    def inside(self) -> np.ndarray:
        """Says for each output and each tap whether it reads the image rather than its padding."""
        return (self.places >= 0) & (self.places < self.length)

    def passing(self, tap: int) -> slice:
        """Returns the positions in the padded image that pass through one tap."""
        first = tap * self.dilation
        return slice(first, first + (self.outputs - 1) * self.stride + 1, self.stride)


def axes(down: Axis, across: Axis) -> Ints:
    return np.array([down, across], np.int64)


@dataclass(frozen=True, eq=False)
class Sliding(Op, abstract=True):
    axes: Ints
    """The first row is the `Axis` down the image, and the second the one across it."""

    @property
    def down(self) -> Axis:
        return Axis(*self.axes[0].tolist())

    @property
    def across(self) -> Axis:
        return Axis(*self.axes[1].tolist())

    @property
    def taps(self) -> int:
        return self.down.size * self.across.size

    @property
    def pixels(self) -> int:
        """Returns the number of pixels in the result."""
        return self.down.outputs * self.across.outputs

    @property
    def taps_inside(self) -> Ints:
        """Returns a column that counts, for each pixel of the result, the taps that read the image, not its padding."""
        return np.outer(self.down.inside.sum(axis=1), self.across.inside.sum(axis=1)).reshape(-1, 1)

    def shape(self, *inputs: Shape) -> Shape:
        ((rows, columns),) = inputs
        require(self.axes.shape == (2, len(Axis._fields)), f"{self.kind} needs two axes")
        for axis in (self.down, self.across):
            sizes = axis.length, axis.size, axis.stride, axis.dilation
            require(min(sizes) > 0 and min(axis.before, axis.after) >= 0, f"{self.kind} has a size below 1")
            require(axis.outputs > 0, f"{self.kind} has a window larger than its input")
        require(self.down.length * self.across.length == rows, f"{self.kind} is for an image of another size")
        require(self.down.padded * self.across.padded * columns <= 2 * MAX_ELEMENTS, f"{self.kind} pads too much")
        require(self.taps <= MAX_TAPS and self.taps * self.pixels * columns <= MAX_WORK, f"{self.kind} is too large")
        return self.pixels, columns

    def through_taps(self, x: np.ndarray, fill: ArrayLike) -> Iterator[np.ndarray]:
        """Yields what each tap reads, in row-major order of the taps, as batch × the result's pixels × channels."""
        down, across = self.down, self.across
        image = np.full((len(x), down.padded, across.padded, x.shape[2]), fill, x.dtype)
        lines = slice(down.before, down.before + down.length)
        columns = slice(across.before, across.before + across.length)
        image[:, lines, columns] = x.reshape(len(x), down.length, across.length, -1)
        for line, column in product(range(down.size), range(across.size)):
            yield image[:, down.passing(line), across.passing(column)].reshape(len(x), self.pixels, -1)


@dataclass(frozen=True, eq=False)
class Conv(Sliding):
    """Convolves an image. With as many groups as channels, the convolution is depthwise."""

    weights: Ints
    """The shape is outputs × taps × the channels of one group. Each group of outputs reads its own channels."""
    bias: Ints
    fill: Ints
    """The padding holds this value, one for each channel."""

    @property
    def groups(self) -> int:
        return len(self.fill) // int(self.weights.shape[2])

    def shape(self, *inputs: Shape) -> Shape:
        pixels, channels = super().shape(*inputs)
        outputs, taps, each = self.weights.shape
        fits = taps == self.taps and self.bias.shape == (outputs,) and self.fill.shape == (channels,)
        require(fits and each and channels % each == 0 and outputs % self.groups == 0, "conv has the wrong weights")
        require(pixels * self.weights.size <= MAX_WORK, "conv is too large")
        return pixels, outputs

    def products(self, x: Ints, weights: Ints, fill: Ints) -> Floats:
        """Convolves without the bias. Doubles are far faster, and exact, as each partial sum is proved inside int32."""
        outputs, taps, each = weights.shape
        by_tap = weights.reshape(self.groups, -1, taps, each).transpose(2, 0, 3, 1).astype(np.float64)
        total = np.zeros((len(x) * self.pixels, self.groups, outputs // self.groups))
        for seen, matrices in zip(self.through_taps(x.astype(np.float64), fill), by_tap, strict=True):
            grouped = seen.reshape(-1, self.groups, each)
            if each == 1:
                total += grouped * matrices[:, 0]
            else:
                total += (grouped.swapaxes(0, 1) @ matrices).swapaxes(0, 1)
        return total.reshape(len(x), self.pixels, outputs)

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Proves the partial sums for any order of adding."""
        (x,) = inputs
        largest = self.products(x.peak[None], np.abs(self.weights), np.abs(self.fill))
        require_int32("a partial sum", largest + np.abs(self.bias))
        rising = self.products(np.stack([x.lo, x.hi]), np.maximum(self.weights, 0), self.fill)
        falling = self.products(np.stack([x.hi, x.lo]), np.minimum(self.weights, 0), self.fill)
        lo, hi = (rising + falling).astype(np.int64) + self.bias
        return Bounds(lo, hi)

    def run(self, *inputs: Ints) -> Ints:
        return self.products(inputs[0], self.weights, self.fill).astype(np.int64) + self.bias


class MaxPool(Sliding, Monotonic):
    """Gives the greatest value in each window, for each channel. Padding is left out."""

    def shape(self, *inputs: Shape) -> Shape:
        shape = super().shape(*inputs)
        require(self.taps_inside.min() > 0, "max_pool has a window of padding alone")
        return shape

    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(reduce(np.maximum, self.through_taps(inputs[0], np.iinfo(np.int64).min)))


class SumPool(Sliding, Monotonic):
    """Gives the sum over each window, for each channel. Padding is left out."""

    def bounds(self, *inputs: Bounds) -> Bounds:
        """Proves the partial sums for any order of adding."""
        (x,) = inputs
        require_int32("a partial sum", self.run(np.stack([np.minimum(x.lo, 0), np.maximum(x.hi, 0)])))
        return super().bounds(x)

    def run(self, *inputs: Ints) -> Ints:
        return np.asarray(reduce(np.add, self.through_taps(inputs[0], 0)))
