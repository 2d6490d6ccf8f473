"""The sweep takes two columns at once, as the two 16-bit lanes of a word."""

from dataclasses import dataclass

from edge_ml.ir import Node
from edge_ml.ir.ops.layout import Take
from firmware_export.codegen import kernels
from firmware_export.codegen.fusion import Sweep
from firmware_export.codegen.loops import Buffer, Comment, Expression, Number, Operand, Store, call, cast, flat, index
from firmware_export.codegen.ops.sweep import scalar_pass, sweep_in_runs
from firmware_export.codegen.stages import Stage, even_stride
from firmware_export.kernels import dsp

LEVELS_AFTER_LANES = 3
"""The pass that follows has no extremes to keep, so its registers hold this many Haar levels."""
BOTH_GREATEST, BOTH_LEAST = 0x7FFF_7FFF, -0x7FFF_8000
"""These words hold the greatest int16 in both lanes, and the least."""


@dataclass(frozen=True)
class Strided:
    """This says where rows of neighbouring int16 columns lie in a stored node."""

    node: Node
    first: int
    stride: int


def in_memory(stage: Stage, x: Node) -> Strided | None:
    if stage.is_stored(x):
        return Strided(x, 0, x.shape[1]) if stage.dtype_of(x) == "int16" else None
    if not isinstance(x.op, Take) or not (source := in_memory(stage, x.inputs[0])):
        return None
    first, step = int(x.op.indices[0]), even_stride(x.op.indices)
    if x.op.axis == 0 and step:
        return Strided(source.node, source.first + first * source.stride, step * source.stride)
    if x.op.axis == 1 and step == 1:
        return Strided(source.node, source.first + first, source.stride)
    return None


def lane_pair(stage: Stage, stem: str) -> Buffer:
    """Declares an int32 for each lane, starting at 0."""
    pair = stage.array(stem, "int32", 2)
    for lane in (0, 1):
        stage.add(Store(pair, index(lane), Number(0)))
    return pair


def halves(word: Expression) -> tuple[Expression, Expression]:
    return cast(word, "int16"), word >> 16


def lanes_pass(stage: Stage, op: Sweep, x: Node, source: Strided, with_sums: bool) -> None:
    """Writes the pass that finds the extremes and the finest band of two columns at once, in the lanes of a word."""
    rows, columns = x.shape
    memory = stage.parameter(source.node)
    stage.add(Comment("Two columns at once, in the two halves of a word."))
    with stage.loop("pair", columns, step=2) as left:
        if columns % 2:  # the last column goes with the one before it, again
            left = index(stage.let("left", cast(call(kernels.MIN, left, columns - 2), "int"), "int"))
        totals = lane_pair(stage, "totals") if with_sums else None
        bands = lane_pair(stage, "finest")

        def read_word(row: Operand) -> Expression:
            word = stage.let("word", call(dsp.PAIR, memory.address(flat(row, left + source.first, source.stride))))
            if totals:
                for lane, half in enumerate(halves(word)):
                    stage.add(Store(totals, index(lane), half, "+="))
            return word

        odd_one = read_word(rows - 1) if rows % 2 else None
        least = stage.variable("least_lanes", odd_one or BOTH_GREATEST) if op.least else None
        greatest = stage.variable("greatest_lanes", odd_one or BOTH_LEAST) if op.greatest else None
        with stage.loop("k", rows // 2) as k:
            a, b = read_word(k.times(2)), read_word(k.times(2) + 1)
            ordered = stage.array("ordered", "int32", 2)
            stage.do(dsp.LANES_ORDER, a, b, ordered.address(), bands.address())
            if least:
                stage.assign(least, call(dsp.LANES_MIN, least, ordered[0]))
            if greatest:
                stage.assign(greatest, call(dsp.LANES_MAX, greatest, ordered[1]))
        results = [
            (totals[0], totals[1]) if totals else (),
            halves(least) if least else (),
            halves(greatest) if greatest else (),
            (bands[0], bands[1]),
        ]
        for row, both in zip(op.rows, results, strict=False):
            for lane, value in enumerate(both):
                stage.put(row, left + lane, value)


def sweep_in_lanes(stage: Stage, op: Sweep, node: Node) -> None:
    (x,) = node.inputs
    source = in_memory(stage, x) if op.tracks_extremes and min(x.shape) > 1 else None
    if not source:
        return sweep_in_runs(stage, op, node)
    has_coarser_bands = op.levels > 1  # their sums need more than 16 bits, and so a pass of their own
    lanes_pass(stage, op, x, source, with_sums=op.sums and not has_coarser_bands)
    if has_coarser_bands:
        scalar_pass(stage, op, x, at_once=min(op.levels, LEVELS_AFTER_LANES), after_lanes=True)
