"""These writers serve the requantization and the softmax of int8 networks."""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import INT32_MAX, Ints, Node
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, MAX_SHIFT, SUM_INTEGER_BITS, OddCurve, Requantize, Softmax
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Expression, Index, Number, call, flat, index
from firmware_export.codegen.ops.elementwise import held_within, operands
from firmware_export.codegen.stages import Element, Stage, writes_block, writes_element

HALF = 2 ** (FRACTION_BITS - 1)
"""This is the fixed-point multiplier that stands for one half."""


def parameter(stage: Stage, role: str, values: Ints, holds: str, at: Index) -> Expression:
    """Returns an element of a table of these values, or a plain number if all are the same."""
    if values.min() == values.max():
        return Number(int(values.min()))
    return stage.let(role, stage.table(role, values, holds)[at])


def takes_upper_word(op: Requantize, least: int, greatest: int) -> bool:
    """Tells whether the product's upper word is enough, as it is for the usual multiplier of a factor under a half."""
    is_usual = (op.multipliers >= HALF) | ((op.multipliers == 0) & (op.shifts == MAX_SHIFT))
    has_room = max(-least, greatest) + 2 * abs(op.zero) < INT32_MAX
    return bool(is_usual.all() and op.shifts.min() > FRACTION_BITS and has_room)


class Requantizer(NamedTuple):
    """A requantizer scales values from `least` to `greatest` by one of the op's multipliers."""

    stage: Stage
    op: Requantize
    least: int
    greatest: int
    multiplier: Expression
    shift: Expression

    @staticmethod
    def loaded(stage: Stage, op: Requantize, least: int, greatest: int, at: Index) -> "Requantizer":
        multipliers, shifts = op.multipliers, op.shifts
        holds = "Each multiplier."
        if takes_upper_word(op, least, greatest):
            multipliers = 2 * np.maximum(multipliers, HALF) - 2**32  # the greatest shift leaves nothing of a half
            shifts = shifts - (FRACTION_BITS + 1)
            holds = "Each multiplier less 1, with 32 fraction bits."
        multiplier = parameter(stage, "multiplier", multipliers, holds, at)
        shift = parameter(stage, "shift", shifts, "The bits by which each product is shifted.", at)
        return Requantizer(stage, op, least, greatest, multiplier, shift)

    def in_halves(self, x: Expression) -> Expression:
        """Returns twice the result, or 1 more, from the upper word. Below the zero point, a ReLU hides the rounding."""
        op = self.op
        half = op.roundings - 1
        if self.least >= 0 or op.lo >= op.zero:
            halves = call(kernels.HIGH_ABOVE_ZERO, x, self.multiplier, half) >> self.shift
        elif op.roundings == 2:
            halves = (call(kernels.HIGH, x, self.multiplier, half) + (x >> 31)) >> self.shift
        else:
            size = call(kernels.HIGH, call(kernels.ABS, x), self.multiplier, half) >> self.shift
            halves = size ^ (x >> 31)
        return halves + (2 * op.zero + 1)

    def from_whole_product(self, x: Expression) -> Expression:
        first: Expression = Number(0)
        if self.op.roundings == 2:
            first = self.stage.let("first_shift", call(kernels.MIN, self.shift, FRACTION_BITS))
        return call(kernels.SCALE, x, self.multiplier, first, self.shift - first) + self.op.zero

    def __call__(self, x: Expression) -> Expression:
        op = self.op
        x = self.stage.let("sum", x)
        if not takes_upper_word(op, self.least, self.greatest):
            scaled = self.stage.let("scaled", self.from_whole_product(x))
        elif (op.lo, op.hi) == (-128, 127):
            return call(kernels.HALF_TO_BYTE, self.in_halves(x))
        else:
            scaled = self.stage.let("scaled", self.in_halves(x) >> 1)
        ends = op.scaled(np.array([self.least, self.greatest]).reshape(2, 1, 1)) + op.zero
        return held_within(scaled, op.lo, op.hi, int(ends.min()), int(ends.max()))


def by_one_factor(stage: Stage, op: Requantize, x: Expression, least: int, greatest: int) -> Expression | None:
    """Scales by a single factor of any size, and rounds twice. Returns None if a step could leave 32 bits.

    A factor of 1 or more doubles x first, and a power of two needs no product.
    """
    multiplier, shift = op.multipliers.item(), op.shifts.item() - FRACTION_BITS
    doubled, halved = max(-shift, 0), max(shift, 0)
    if multiplier < HALF or (max(-least, greatest) << doubled) + (2 << halved) > INT32_MAX:
        return None
    x = stage.let("sum", x * (1 << doubled) if doubled else x)
    high = (x + 1) >> 1 if multiplier == HALF else call(kernels.HIGH, x, 2 * multiplier - 2**32, 1)
    if halved:
        high = ((high + (x >> 31) if least < 0 else high) + (1 << halved - 1)) >> halved
    ends = op.scaled(np.array([[least, greatest]])) + op.zero
    scaled = stage.let("scaled", high + op.zero if op.zero else high)
    return held_within(scaled, op.lo, op.hi, int(ends.min()), int(ends.max()))


@writes_element(Requantize)
def requantize(stage: Stage, op: Requantize, at: Element) -> Expression:
    (x,) = operands(stage, at)
    lo, hi = at.node.inputs[0].bounds
    is_wide = op.roundings == 2 and op.multipliers.size == 1 and op.hi - op.lo > 255 and op.hi < INT32_MAX
    if is_wide and (scaled := by_one_factor(stage, op, x, int(lo.min()), int(hi.max()))):
        return stage.let(stage.stem(at.node), scaled)
    rows, columns = op.multipliers.shape
    place = flat(at.row if rows > 1 else 0, at.column if columns > 1 else 0, columns)
    return stage.let(stage.stem(at.node), Requantizer.loaded(stage, op, int(lo.min()), int(hi.max()), place)(x))


@writes_element(OddCurve)
def odd_curve(stage: Stage, op: OddCurve, at: Element) -> Expression:
    (x,) = operands(stage, at)
    holds = "The knots of a curve, with the last one twice."
    knots = stage.table("knots", np.append(op.knots, op.knots[-1]), holds)
    x = stage.let("place", x)
    sign = stage.let("sign", x >> 31)
    size = stage.let("size", held_within((x ^ sign) - sign, 0, op.reach, 0, int(at.node.inputs[0].bounds.peak.max())))
    knot = index(stage.let("knot", size >> op.step_bits))
    below = stage.let("below", knots[knot])
    rise = (size & (1 << op.step_bits) - 1) * (knots[knot + 1] - below)
    height = stage.let("height", (below * (1 << op.step_bits) + rise + (1 << op.dropped_bits >> 1)) >> op.dropped_bits)
    return stage.let(stage.stem(at.node), (height ^ sign) - sign)


@writes_block(Softmax)
def softmax(stage: Stage, op: Softmax, node: Node) -> None:
    (x,), (rows, columns) = node.inputs, node.shape
    exps = stage.table("exps", op.exps, "The term of a score that is so far below the greatest.", "int32")
    with stage.loop("row", rows) as row:
        greatest = stage.variable("greatest", int(x.bounds.lo.min()))
        with stage.loop("k", columns) as k:
            stage.assign(greatest, call(kernels.MAX, greatest, stage.read(x, row, k)))

        def term(k: Index) -> Expression:
            return exps[stage.let("behind", call(kernels.MIN, greatest - stage.read(x, row, k), len(op.exps) - 1))]

        total = stage.variable("total", 0)
        with stage.loop("k", columns) as k:
            stage.increase(total, ((term(k) >> (SUM_INTEGER_BITS - 1)) + 1) >> 1)
        shift = stage.variable("shift", FRACTION_BITS + SUM_INTEGER_BITS - 9)
        with stage.repeat(total < 2**30):
            stage.increase(total, total)
            stage.increase(shift, -1)
        reciprocal = stage.let("reciprocal", call(kernels.RECIPROCAL, total))
        with stage.loop("k", columns) as k:
            share = call(kernels.SCALE, term(k), reciprocal, FRACTION_BITS, shift)
            stage.put(row, k, call(kernels.MIN, share, 255) - 128)
