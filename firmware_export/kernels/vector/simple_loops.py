"""These writers give plain loops along adjacent elements, which a host's compiler turns into vector instructions."""

import operator

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.ops.elementwise import Add, Elementwise, Lookup, Max, Min, Mul, Shift, Sub
from edge_ml.ir.ops.kernels import HALF, TAPS, KernelShares, positions
from edge_ml.ir.ops.sliding import SumPool
from firmware_export.codegen.loops import Expression, Load, Number, RomTable, Select, Store, flat, index
from firmware_export.codegen.ops.elementwise import FORMULAS, lookup, operands
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.ops.sliding import pool
from firmware_export.codegen.stages import BLOCK_WRITERS, Element, Stage
from firmware_export.codegen.target import Writers

MOST_WORDS = 4096
"""No array on the stack is longer than this, nor any table that is widened."""
WIDEST = 16
"""The widest vector holds this many words."""
OUTWEIGHS_ALL = 2**30
"""As the sum of the taps where there is no position, it puts every output below every threshold."""


def from_words(stage: Stage, value: Expression) -> Expression:
    """Widens the table from which a value is read, if any. A compiler vectorises few loops that mix widths."""
    if not isinstance(value, Load) or not isinstance(table := value.memory, RomTable) or table.values.size > MOST_WORDS:
        return value
    return stage.table("words", table.values, table.holds, "int32")[value.at]


def formula_on_words(stage: Stage, op: Elementwise, at: Element) -> Expression:
    formula = operator.mul if isinstance(op, Mul) else FORMULAS[type(op)]
    return stage.let(stage.stem(at.node), formula(*(from_words(stage, x) for x in operands(stage, at))))


def lookup_in_words(stage: Stage, op: Lookup, at: Element) -> Expression:
    if op.table.shape[1] > 1 or len(op.table) > MOST_WORDS:
        return lookup(stage, op, at)
    (x,) = operands(stage, at)
    return stage.let(stage.stem(at.node), stage.table("table", op.table, "A value for each input.", "int32")[x])


def pool_of_all_pixels(stage: Stage, op: SumPool, at: Element) -> Expression:
    """Sums all channels ahead of the stage's loops, pixel after pixel."""
    (x,) = at.node.inputs
    rows, columns = x.shape
    if op.pixels > 1 or op.taps_inside.item() != rows or columns > MOST_WORDS or at.node.shape != stage.root.shape:
        return pool(stage, op, at)
    with stage.hoisted(0):
        sums = stage.array("sums", "int32", columns)
        with stage.loop("channel", columns) as channel:
            stage.add(Store(sums, channel, Number(0)))
        with stage.loop("pixel", rows) as pixel, stage.loop("channel", columns) as channel:
            stage.add(Store(sums, channel, stage.from_memory(x, flat(pixel, channel, columns)), "+="))
    return stage.let(stage.stem(at.node), sums[at.column])


def shares_along_time(stage: Stage, op: KernelShares, node: Node) -> None:
    """Lays out each bank's signal with its zeros, and counts each feature in one loop over all positions."""
    (x,) = node.inputs
    length = x.shape[0]
    span = length + -length % WIDEST
    size = span + (TAPS - 1) * int(op.dilations.max())
    if size > MOST_WORDS:
        return BLOCK_WRITERS[KernelShares](stage, op, node)
    starts = stage.table("starts", op.banks.searchsorted(np.arange(len(op.columns) + 1)), "Where each bank starts.")
    places = stage.table("taps", op.raised * op.dilations[op.banks, None], "Where each feature's raised taps lie.")
    thresholds = stage.table("thresholds", op.thresholds, "Each feature's threshold.")
    signal, totals = stage.array("signal", "int32", size), stage.array("totals", "int32", span)
    with stage.loop("bank", len(op.columns)) as bank:
        by_bank = {
            "column": op.columns,
            "dilation": op.dilations,
            "margin": HALF * op.padded * op.dilations,
            "positions": positions(length, op.dilations, op.padded),
            "shift": op.shifts,
            "increment": op.increments(length),
        }
        column, dilation, margin, count, shift, increment = (
            parameter(stage, role, values, f"Each bank's {role}.", bank) for role, values in by_bank.items()
        )
        with stage.loop("k", size) as k:
            stage.add(Store(signal, k, Number(0)))
        with stage.loop("row", length) as row:
            stage.add(Store(signal, row + margin, stage.read(x, row, column)))
        with stage.loop("k", span) as k:
            first, *others = (signal[k + index(dilation).times(tap)] for tap in range(TAPS))
            total = stage.let("total", sum(others, first))
            stage.store(totals, k, Select(k < count, total, Number(OUTWEIGHS_ALL)))
        feature = stage.variable("feature", starts[bank])
        with stage.repeat(feature < starts[bank + 1]):
            a, b, c = (
                stage.cursor("tap", signal.address(places[flat(feature, tap, 3)]), moves=False) for tap in range(3)
            )
            threshold, above = stage.let("threshold", thresholds[feature]), stage.variable("above", 0)
            with stage.loop("k", span) as k:
                stage.increase(above, ((a[k] + b[k] + c[k]) * 3 - totals[k]) >> shift > threshold)
            stage.store(stage.out, feature, above * increment)
            stage.increase(feature, 1)


SIMPLE_LOOPS: Writers = {
    **dict.fromkeys((Add, Sub, Mul, Min, Max, Shift), formula_on_words),
    Lookup: lookup_in_words,
    SumPool: pool_of_all_pixels,
    KernelShares: shares_along_time,
}
