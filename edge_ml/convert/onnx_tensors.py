"""ONNX tensors of any rank, as views of the graph's matrices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints, build
from edge_ml.ir.node import require
from edge_ml.lowering.families import networks
from edge_ml.quantize.value import Value


@dataclass(frozen=True)
class Placed:
    """An ONNX tensor, as a view of a value. Reshapes and transposes change only the view, and so cost nothing."""

    value: Value
    where: Ints
    """Has the tensor's shape, and holds each element's flat index in the value.

    The indices of a batch's second example start at the value's size, and so on.
    """

    def matrix(self, order: NDArray[Any]) -> Value:
        """Gathers the elements whose indices are in `order` into a value of that shape."""
        x = self.value
        rows, columns = order.shape
        require(order.max() < x.node.size, "it mixes the examples of a batch")
        if x.node.shape == order.shape and (order.ravel() == np.arange(order.size)).all():
            return x
        x = networks.flattened(x)[order.ravel()]
        if rows > 1 and (
            np.ptp(x.step.reshape(order.shape), axis=0).any() or np.ptp(x.zero.reshape(order.shape), axis=0).any()
        ):
            x = x.comparable()
        return x if rows == 1 else x.derive(build.reshape(x.node, rows, columns), x.step[:columns], x.zero[:columns])

    def signal(self) -> Value:
        """Turns a tensor of batch × channels × time into a value of time × channels."""
        require(sum(length > 1 for length in self.where.shape[2:]) <= 1, "it is not one-dimensional")
        return self.matrix(self.where[0].reshape(self.where.shape[1], -1).T)

    def numbered(self, x: Value) -> Ints:
        """Returns the flat indices of x, for a batch as large as this tensor's."""
        return np.arange(len(self.where) * x.node.size, dtype=np.int64).reshape(-1, *x.node.shape)

    def as_signal(self, x: Value, axis: int = 0) -> "Placed":
        """The inverse of `signal`. Time goes to the spatial axis `axis`."""
        shape = [x.node.shape[0] if at == axis else 1 for at in range(self.where.ndim - 2)]
        return Placed(x, self.numbered(x).transpose(0, 2, 1).reshape(-1, x.width, *shape))

    def by_column(self, constant: Any) -> "tuple[Placed, NDArray[Any]]":
        """This tensor, laid out so that a constant that broadcasts with it has one number for each column."""
        spread = np.broadcast_to(constant, self.where.shape)[0]
        columns = self.where[0] % self.value.width
        numbers = np.ones(self.value.width)
        numbers[columns] = spread
        if (numbers[columns] == spread).all():
            return self, numbers
        flat = self.matrix(self.where[:1].reshape(1, -1))
        return Placed(flat, self.numbered(flat).reshape(self.where.shape)), spread.ravel()

    def affine(self, times: Any, plus: Any) -> "Placed":
        placed = self.by_column(times)[0].by_column(plus)[0]
        return replace(
            placed, value=networks.affine(placed.value, placed.by_column(times)[1], placed.by_column(plus)[1])
        )
