"""Offers shorthand for writing graphs. Numbers become constants, and steps that change nothing are left out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir.node import Ints, Node, Op, require
from edge_ml.ir.ops.elementwise import Add, Clamp, Lookup, Min, Mul, Shift, Sub
from edge_ml.ir.ops.layout import Concat, Constant, Reshape, Take

Operand = Node | ArrayLike


def ints(values: ArrayLike) -> Ints:
    """Rounds values to the nearest integers, and refuses any that are too large for 32 bits."""
    rounded = np.rint(np.asarray(values, np.float64))
    require((np.abs(rounded) <= 2**31).all(), "a constant does not fit 32 bits")
    return rounded.astype(np.int64)


def constant(values: ArrayLike) -> Node:
    return Constant(np.atleast_2d(ints(values)))()


def binary(op: Op, x: Node, y: Operand, neutral: int | None = None) -> Node:
    if isinstance(y, Node):
        return op(x, y)
    values = ints(y)
    if values.min() == values.max() and np.broadcast_shapes(x.shape, values.shape) == x.shape:
        return x if values.min() == neutral else op(x, constant(values.min()))
    return op(x, constant(values))


def add(x: Node, y: Operand) -> Node:
    return binary(Add(), x, y, neutral=0)


def sub(x: Node, y: Operand) -> Node:
    return binary(Sub(), x, y, neutral=0)


def mul(x: Node, y: Operand) -> Node:
    return binary(Mul(), x, y, neutral=1)


def minimum(x: Node, y: Operand) -> Node:
    return binary(Min(), x, y)


def shift(x: Node, bits: Operand) -> Node:
    return binary(Shift(), x, bits, neutral=0)


def clamp(x: Node, lo: int, hi: int) -> Node:
    return x if lo <= x.bounds.lo.min() and x.bounds.hi.max() <= hi else Clamp(int(lo), int(hi))(x)


def lookup(table: ArrayLike, index: Node) -> Node:
    values = ints(table)
    return Lookup(values.reshape(len(values), -1))(index)


def reshape(x: Node, rows: int, columns: int) -> Node:
    return x if x.shape == (rows, columns) else Reshape(int(rows), int(columns))(x)


def take(x: Node, indices: ArrayLike, axis: int) -> Node:
    return x if np.array_equal(indices, np.arange(x.shape[axis])) else Take(axis, ints(indices))(x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else Concat(axis)(*parts)
