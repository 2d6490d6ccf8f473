"""These writers serve the ops that act on each element by itself. Each gives an expression of its operands."""

from collections.abc import Callable
from functools import partial
from typing import Any

from edge_ml.ir import Node
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops import elementwise as ops
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Expression, Number, call, cast, flat
from firmware_export.codegen.stages import Element, Stage, writes_element

FORMULAS: dict[type[Any], Callable[..., Expression]] = {
    ops.Add: lambda a, b: a + b,
    ops.Sub: lambda a, b: a - b,
    ops.Min: partial(call, kernels.MIN),
    ops.Max: partial(call, kernels.MAX),
    ops.Shift: partial(call, kernels.SHIFT),
    ops.Abs: partial(call, kernels.ABS),
    ops.Sqrt: partial(call, kernels.SQRT),
    ops.Log2: partial(call, kernels.LOG2),
}


def operands(stage: Stage, at: Element) -> list[Expression]:
    values = [stage.element(x, at.row, at.column, reader=at.node) for x in at.node.inputs]
    if all(isinstance(value, Number) for value in values):  # an int may have only 16 bits
        values[0] = cast(values[0], "int32")
    return values


def fits_16_bits(node: Node) -> bool:
    return narrowest(*node.bounds, among=("int16", "int32")) == "int16"


def product(a: Expression, b: Expression, narrow: bool) -> Expression:
    """Returns a times b. `narrow` says that both are proved to fit 16 bits."""
    if narrow and not isinstance(a, Number) and not isinstance(b, Number):
        return call(kernels.MUL16, a, b)
    return a * b


@writes_element(*FORMULAS)
def formula(stage: Stage, op: ops.Elementwise, at: Element) -> Expression:
    return stage.let(stage.stem(at.node), FORMULAS[type(op)](*operands(stage, at)))


@writes_element(ops.Mul, ops.Square)
def multiply(stage: Stage, _op: ops.Elementwise, at: Element) -> Expression:
    factors = operands(stage, at)
    return stage.let(stage.stem(at.node), product(factors[0], factors[-1], all(map(fits_16_bits, at.node.inputs))))


def held_within(x: Expression, lo: int, hi: int, least: int, greatest: int) -> Expression:
    """Returns x clamped to lo..hi, testing only the limits that it can pass.

    Limits that fill a whole number of bits are one instruction on some chips.
    """
    can_fall, can_rise = least < lo, greatest > hi
    fills_bits = 0 < hi < 2**30 and (hi + 1).bit_count() == 1
    if can_fall and can_rise and fills_bits and lo == -hi - 1:
        return call(kernels.SATURATE, x, hi.bit_length() + 1)
    if can_fall and can_rise and fills_bits and lo == 0:
        return call(kernels.SATURATE_AT_ZERO, x, hi.bit_length())
    if can_fall:
        x = call(kernels.MAX, x, lo)
    return call(kernels.MIN, x, hi) if can_rise else x


@writes_element(ops.Clamp)
def clamp(stage: Stage, op: ops.Clamp, at: Element) -> Expression:
    (x,) = operands(stage, at)
    lo, hi = at.node.inputs[0].bounds
    return stage.let(stage.stem(at.node), held_within(x, op.lo, op.hi, int(lo.min()), int(hi.max())))


@writes_element(ops.Lookup)
def lookup(stage: Stage, op: ops.Lookup, at: Element) -> Expression:
    (x,) = operands(stage, at)
    rows, width = op.table.shape
    each = "A value" if width == 1 else f"A row of {width}"
    table = stage.table("table", op.table, f"{each} for each input from 0 to {rows - 1}.")
    return stage.let(stage.stem(at.node), table[flat(x, at.column if width > 1 else 0, width)])


@writes_element(ops.Bucketize)
def bucketize(stage: Stage, op: ops.Bucketize, at: Element) -> Expression:
    (x,) = operands(stage, at)
    edges = stage.table("edges", op.edges, "Where each bucket starts.", "int32", for_kernel=True)
    return stage.let(stage.stem(at.node), call(kernels.BUCKETIZE, edges.address(), op.edges.size, x))
