"""Defines the primitives: the few int32 tensor operations that are exact in every ONNX and TFLite runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir.node import narrowest

SMALL_TABLE = 64
"""Up to this many elements, a cast would take more bytes than a narrow type saves."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Stands for a primitive's result. `shape` and `axis` leave out the batch, which is the first of at most 4 axes."""

    op: str
    shape: tuple[int, ...]
    inputs: tuple["Tensor", ...] = ()
    axis: int = 0
    values: NDArray[Any] | None = None

    def pair(self, op: str, other: "Tensor | ArrayLike") -> "Tensor":
        if not isinstance(other, Tensor):
            other = constant(np.reshape(other, (1,) * (len(self.shape) - np.ndim(other)) + np.shape(other)))
        return Tensor(op, np.broadcast_shapes(self.shape, other.shape), (self, other))

    def __add__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.pair("add", other)

    def __sub__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.pair("sub", other)

    def __mul__(self, other: "Tensor | ArrayLike") -> "Tensor":
        return self.pair("mul", other)

    def __floordiv__(self, other: "Tensor | ArrayLike") -> "Tensor":
        """Divides by powers of two, rounding down."""
        return self.pair("floor_div", other)

    def __gt__(self, other: "Tensor | ArrayLike") -> "Tensor":
        """Gives 1 where it holds, else 0."""
        return self.pair("greater", other)

    def __abs__(self) -> "Tensor":
        return Tensor("abs", self.shape, (self,))

    def resized(self, op: str, axis: int, length: int, inputs: Sequence["Tensor"], values: Any = None) -> "Tensor":
        return Tensor(op, (*self.shape[:axis], length, *self.shape[axis + 1 :]), tuple(inputs), axis, values)

    def reduce(self, op: str, axis: int) -> "Tensor":
        """Takes the sum, least, greatest or argmax along an axis, which stays with a length of 1."""
        return self.resized(op, axis, 1, [self])

    def take(self, indices: ArrayLike, axis: int = 0) -> "Tensor":
        return self.resized("take", axis, np.size(indices), [self], np.ravel(indices))

    def reshape(self, *shape: int) -> "Tensor":
        return Tensor("reshape", shape, (self,))

    def pick(self, indices: "Tensor") -> "Tensor":
        """Gathers elements of a vector, at indices that differ from one example to the next."""
        return Tensor("pick", indices.shape, (self, indices))

    def into(self, table: ArrayLike) -> "Tensor":
        """Looks up table[self]."""
        return Tensor("lookup", self.shape + np.shape(table)[1:], (self,), values=np.asarray(table))

    def times(self, weights: NDArray[Any]) -> "Tensor":
        """Multiplies this matrix by weightsᵀ."""
        return self.resized("matmul", 1, len(weights), [self], weights)


def constant(values: ArrayLike) -> Tensor:
    return Tensor("constant", np.shape(values), values=np.asarray(values)[None])


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    joined = parts[0].resized("concat", axis, sum(part.shape[axis] for part in parts), parts)
    return joined if len(parts) > 1 else parts[0]


def stored(values: NDArray[Any]) -> NDArray[Any]:
    """Returns a table as a file holds it: in a narrow type, if it is large enough to pay for the cast."""
    return values.astype(narrowest(values, among=("int8", "int16", "int32")) if values.size > SMALL_TABLE else "int32")
