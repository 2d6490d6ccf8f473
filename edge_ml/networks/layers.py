"""A network is made of these layers, whatever its format. The functions of `normalise` build and check them."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Floats, Ints
from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Axis

Sizes = tuple[int, ...]
NO_LIMITS = (-math.inf, math.inf)


class Grid(NamedTuple):
    """A quantized tensor holds integers from `lo` to `hi`, and each stands for (integer - zero) × scale.

    The scale and the zero point are numbers, or arrays that broadcast with the tensor.
    """

    scale: Any
    zero: Any
    lo: int = -128
    hi: int = 127

    @property
    def middle(self) -> int:
        """A model holds unsigned integers as signed ones, which are lower by this number."""
        return (self.lo + self.hi + 1) // 2

    def nearest(self, real: ArrayLike) -> NDArray[Any]:
        """Returns the integers for real numbers. A tie goes to the even one, as in ONNX."""
        steps = np.rint(np.asarray(real, np.float32) / np.asarray(self.scale, np.float32))
        return np.asarray(np.clip(steps + self.zero, self.lo, self.hi), np.int64)


@dataclass(frozen=True)
class Weights:
    """These are the numbers that a convolution or a dense layer has learned."""

    values: NDArray[Any]
    """The axes are the outputs, then those of a convolution's window, then the inputs that each output reads."""
    bias: NDArray[Any]
    scales: Floats | None = None
    """In an int8 network the values and the bias are integers. The values have one scale, or one for each output."""
    were_quantized: bool = False
    """This is true if the file keeps the values as integers, though they are real numbers here."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer is an operator applied to earlier layers. It also stands for the tensor that it gives."""

    kind: str
    """This names the operator, as the table in `encoder.py` does."""
    inputs: tuple["Layer", ...] = field(repr=False)
    shape: Sizes
    _: KW_ONLY
    grid: Grid | None = None
    """A layer with a grid gives the integers of that grid, except that "dequantize" takes them."""
    limits: tuple[float, float] = NO_LIMITS
    """A "clip" holds its result between these real numbers, and so does a layer that rounds it to a grid."""
    place: str = ""
    """This says where in its file the layer comes from, for messages."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Constant(Layer):
    data: NDArray[Any] = field(repr=False)
    was_quantized: bool = False


@dataclass(frozen=True, eq=False)
class Move(Layer):
    """A move only picks or rearranges its input's elements. This base class reshapes them."""

    def moved(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Transpose(Move):
    order: Sizes

    def moved(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.transpose(self.order)


@dataclass(frozen=True, eq=False)
class Take(Move):
    axis: int
    indices: Ints

    def moved(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.take(self.indices, self.axis)


@dataclass(frozen=True, eq=False)
class AlongAxes(Layer):
    """This layer joins, pads or reduces its input along some axes."""

    axes: Sizes


@dataclass(frozen=True, eq=False)
class Pad(AlongAxes):
    widths: Ints
    """Each axis of the input has a row, with the padding before and after it."""
    fill: float


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """A dense layer works along the last axis."""

    weights: Weights


@dataclass(frozen=True, eq=False)
class Conv(Layer):
    """A convolution takes a batch of signals or images, with the channels last."""

    sides: tuple[Axis, ...]
    """The sides say how the window moves along each axis between the batch and the channels."""
    weights: Weights


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    """A pool takes the same input as a convolution."""

    sides: tuple[Axis, ...]
    counted: tuple[Axis, ...] | None = None
    """If a float average counts its padding too, these are the sides with that padding as a part of their length."""


@dataclass(frozen=True, eq=False)
class Activation(Layer):
    factor: float = 1.0
    """This is a leaky ReLU's slope below 0, or the number by which a softmax multiplies its input."""


@dataclass(frozen=True, eq=False)
class Variable(Layer):
    """A variable holds what an earlier step of a cell, or an earlier call of a network, has left in it."""

    start: NDArray[Any] = field(repr=False)
    """These first values have the variable's shape. With a grid they are its integers."""


@dataclass(frozen=True, eq=False)
class Cell:
    """A cell is one step of a recurrent layer. Its layers read only its row, its variables and constants."""

    row: Layer
    """This "input" layer has the shape batch × features."""
    updates: Mapping[Variable, Layer]
    """Each variable takes the value of its layer after the step."""


@dataclass(frozen=True, eq=False)
class Recurrence(Layer):
    """This layer runs a cell down the steps of batch × steps × features, and gives one of its layers at each step.

    The variables start anew for each example. Several of these layers may share one run of a cell.
    """

    cell: Cell = field(repr=False)
    result: Layer = field(repr=False)
    """This layer of the cell has the shape batch × width."""


def variable(shape: Sizes, start: ArrayLike = 0.0, grid: Grid | None = None) -> Variable:
    return Variable("variable", (), shape, np.broadcast_to(start, shape), grid=grid)


def constant(values: ArrayLike, grid: Grid | None = None, was_quantized: bool = False) -> Constant:
    data = np.asarray(values)
    require(
        data.dtype.kind != "f" or np.isfinite(data).all(),
        "it has a weight that is NaN or infinite. Its training may have diverged; train it again",
    )
    return Constant("constant", (), data.shape, data, was_quantized, grid=grid)


def beneath_moves(x: Layer, *kinds: str) -> Layer:
    """Follows first inputs back from x, and returns the first layer that is no move and is of none of these kinds."""
    while isinstance(x, Move) or x.kind in kinds:
        x = x.inputs[0]
    return x
