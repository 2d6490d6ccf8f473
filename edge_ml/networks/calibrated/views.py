"""A tensor of any rank is a view of one of the graph's matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.ops.layout import Transpose
from edge_ml.lowering.families import networks
from edge_ml.quantize.narrowing import as_kept
from edge_ml.quantize.value import Value


def gathered(x: Node, order: Ints) -> Node:
    """Picks the elements at those flat indices. Only an irregular order needs a table."""
    rows, columns = order.shape
    if np.array_equal(order.ravel(), np.arange(x.size)):
        return build.reshape(x, rows, columns)
    if np.array_equal(order.T.ravel(), np.arange(x.size)):
        return Transpose(np.array([columns, rows], np.int64), np.array([1, 0], np.int64))(x)
    return build.reshape(build.take(build.reshape(x, 1, x.size), order.ravel(), axis=1), rows, columns)


@dataclass(frozen=True)
class View:
    """A view says which element of a value each element of a tensor is. Moves change only that, and so cost nothing."""

    value: Value
    indices: Ints
    """These flat indices into the value have the tensor's shape."""

    @staticmethod
    def of(x: Value) -> "View":
        return View(x, np.arange(x.node.size, dtype=np.int64).reshape(x.node.shape))

    @staticmethod
    def of_image(x: Value, lengths: Sequence[int], channel_axis: int) -> "View":
        """Undoes `image`, where `lengths` are those of the other axes."""
        return View(x, np.moveaxis(View.of(x).indices.reshape(*lengths, x.width), -1, channel_axis))

    @property
    def channel_axis(self) -> int:
        """Returns the axis that runs along the value's columns, or else the last. A batch of 1 is no such axis."""
        shape = self.indices.shape
        for axis in reversed(range(shape[0] == 1, len(shape))):
            line = np.moveaxis(self.indices, axis, -1)[(0,) * (len(shape) - 1)]
            if np.array_equal(line % self.value.width, np.arange(self.value.width)):
                return axis
        return len(shape) - 1

    def lengths(self, channel_axis: int) -> list[int]:
        """Returns the lengths of all axes but the channels'."""
        return [length for axis, length in enumerate(self.indices.shape) if axis != channel_axis]

    def matrix(self, order: NDArray[Any]) -> Value:
        """Gathers the elements whose indices are in `order` into a value of that shape."""
        x = self.value
        if x.node.shape == order.shape and (order.ravel() == np.arange(order.size)).all():
            return x
        if x.node.shape[0] > 1:
            x = as_kept(x)
        rows, columns = np.divmod(order, x.width)
        if (rows == rows[:, :1]).all() and (columns == columns[0]).all():
            if not np.array_equal(rows[:, 0], np.arange(x.node.shape[0])):
                x = networks.keeping_scale(x, build.take(x.node, rows[:, 0], axis=0))
            return replace(x[columns[0]], even=x.even)
        if np.ptp(x.step[columns], axis=0).any() or np.ptp(x.zero[columns], axis=0).any():
            x = x.comparable()
        return replace(x.derive(gathered(x.node, order), x.step[columns[0]], x.zero[columns[0]]), even=x.even)

    def image(self, channel_axis: int = -1) -> Value:
        """Returns the tensor as a value with a column for each index on that axis."""
        return self.matrix(np.moveaxis(self.indices, channel_axis, -1).reshape(-1, self.indices.shape[channel_axis]))

    def row(self) -> Value:
        return self.matrix(self.indices.reshape(1, -1))

    def shared(self) -> "View":
        """Narrows a signal or an image that several layers read, so that they share one narrow copy."""
        return replace(self, value=as_kept(self.value)) if self.value.node.shape[0] > 1 else self

    def by_column(self, constant: Any) -> "tuple[View, NDArray[Any]]":
        """Lays the tensor out so that a constant that broadcasts with it has one number for each column."""
        indices, spread = np.broadcast_arrays(self.indices, constant)
        columns = indices % self.value.width
        numbers = np.ones(self.value.width)
        numbers[columns] = spread
        if (numbers[columns] == spread).all():
            return View(self.value, indices), numbers
        flat = View(self.value, indices).row()
        return View(flat, View.of(flat).indices.reshape(indices.shape)), spread.ravel()

    def affine(self, times: Any, plus: Any) -> "View":
        """Computes the tensor × times + plus, for constants that broadcast with it."""
        view = self.by_column(times)[0].by_column(plus)[0]
        value = networks.normalization(view.value, view.by_column(times)[1], view.by_column(plus)[1])
        return replace(view, value=value)
