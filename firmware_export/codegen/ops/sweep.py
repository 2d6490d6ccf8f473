"""The sweep: a window's sum, least, greatest and Haar bands, in as few passes down each column as the chip allows."""

from dataclasses import dataclass

from edge_ml.ir import INT32_MAX, INT32_MIN, Node
from edge_ml.ir.ops.layout import Take
from firmware_export.codegen import kernels
from firmware_export.codegen.fusion import Sweep
from firmware_export.codegen.loops import (
    Buffer,
    Comment,
    Expression,
    Index,
    Number,
    Operand,
    Store,
    Variable,
    call,
    cast,
    flat,
    index,
)
from firmware_export.codegen.stages import Stage, even_stride, writes_block

LEVELS_FOR_SPEED = 2
"""So many Haar levels are done as the samples are read. More would not fit the registers of a Cortex-M0."""
LEVELS_AFTER_LANES = 3
"""The same, for the pass that has no extremes to keep."""
BOTH_GREATEST, BOTH_LEAST = 0x7FFF_7FFF, -0x7FFF_8000
"""Words of two int16 lanes."""


@dataclass
class Column:
    """The pass down one column. A result that it does not compute is None."""

    stage: Stage
    x: Node
    at: Index
    total: Variable | None
    least: Variable | None
    greatest: Variable | None
    bands: list[Variable | None]
    """Finest first."""

    def track(self, lesser: Expression, greater: Expression) -> None:
        """A new extreme is rare, so a branch is cheaper than the conditional move that the pin prevents."""
        stage = self.stage
        if self.least:
            with stage.when(lesser < self.least):
                stage.assign(self.least, lesser)
                stage.do(kernels.PIN, self.least)
        if self.greatest:
            with stage.when(greater > self.greatest):
                stage.assign(self.greatest, greater)
                stage.do(kernels.PIN, self.greatest)

    def in_order(self, lesser: Expression, greater: Expression) -> None:
        if self.bands and self.bands[0]:
            self.stage.increase(self.bands[0], greater - lesser)
        self.track(lesser, greater)

    def run(self, start: Index, level: int) -> Expression:
        """Goes through 2^level rows, and returns their sum."""
        stage = self.stage
        if level == 0:
            return stage.let("sample", stage.read(self.x, start, self.at))
        a, b = (self.kept(self.run(start + half * 2 ** (level - 1), level - 1)) for half in (0, 1))
        if level == 1 and (self.least or self.greatest):
            # Once two samples are in order, their distance needs no abs and each meets only one extreme.
            with stage.when(a < b):
                self.in_order(a, b)
            with stage.otherwise():
                self.in_order(b, a)
        elif level <= len(self.bands) and (band := self.bands[level - 1]):
            stage.assign(band, call(kernels.ADD_DISTANCE, band, a, b))
        return a + b

    def kept(self, value: Expression) -> Expression:
        return value if isinstance(value, Variable) else self.stage.let("run", value)

    def count(self, value: Expression) -> None:
        if self.total:
            self.stage.increase(self.total, value)


def scalar_pass(stage: Stage, op: Sweep, x: Node, after_lanes: bool) -> None:
    """One column at a time. `after_lanes`, the extremes and the finest band are done already."""
    rows = x.shape[0]
    if after_lanes:
        at_once = min(op.levels, LEVELS_AFTER_LANES)
    else:
        at_once = LEVELS_FOR_SPEED if stage.unit.speed and op.levels > 1 else 1
    runs = rows >> at_once
    sums = stage.array("sums", "int32", runs) if op.levels > at_once else None
    with stage.loop("column", x.shape[1]) as at:
        total = stage.variable("sum", 0) if op.sums else None
        least = stage.variable("least", INT32_MAX) if op.least and not after_lanes else None
        greatest = stage.variable("greatest", INT32_MIN) if op.greatest and not after_lanes else None
        levels = range(min(op.levels, at_once))
        bands = [None if after_lanes and level == 0 else stage.variable(f"band{level}", 0) for level in levels]
        column = Column(stage, x, at, total, least, greatest, bands)
        if runs:
            with stage.loop("k", runs) as k:
                run = column.run(k.times(2**at_once), at_once)
                if sums:
                    run = column.kept(run)
                    stage.store(sums, k, run)
                column.count(run)
        finish_column(column, runs << at_once, at_once)
        for row, result in zip(op.rows, [total, least, greatest, *bands], strict=False):
            if result:
                stage.put(row, at, result)
        if sums:
            with stage.loop("level", op.levels, start=at_once) as level:
                band = stage.let("band", call(kernels.HAAR, sums.address(), Number(rows // 2) >> level))
                stage.put(level + op.statistics, at, band)


def finish_column(column: Column, start: int, at_once: int) -> None:
    """The rows that fill no whole run, in shorter and shorter runs."""
    left_over = column.x.shape[0] - start
    for level in [level for level in reversed(range(at_once)) if left_over >> level & 1]:
        if column.total or column.least or column.greatest or any(column.bands[:level]):
            run = column.run(index(start), level)
            column.count(run)
            if level == 0:
                column.track(run, run)
        start += 2**level


@dataclass(frozen=True)
class Strided:
    """Rows of neighbouring int16 columns, in a stored node."""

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
    """An int32 for each lane, at 0."""
    pair = stage.array(stem, "int32", 2)
    for lane in (0, 1):
        stage.add(Store(pair, index(lane), Number(0)))
    return pair


def halves(word: Expression) -> tuple[Expression, Expression]:
    return cast(word, "int16"), word >> 16


def lanes_pass(stage: Stage, op: Sweep, x: Node, source: Strided, with_sums: bool) -> None:
    """The extremes and the finest band of two columns at once, as the two 16-bit lanes of a word."""
    rows, columns = x.shape
    memory = stage.parameter(source.node)
    stage.add(Comment("Two columns at once, in the two halves of a word."))
    with stage.loop("pair", columns, step=2) as left:
        if columns % 2:  # the last column goes with the one before it, again
            left = index(stage.let("left", cast(call(kernels.MIN, left, columns - 2), "int"), "int"))
        totals = lane_pair(stage, "totals") if with_sums else None
        bands = lane_pair(stage, "finest")

        def read_word(row: Operand) -> Expression:
            word = stage.let("word", call(kernels.PAIR, memory.address(flat(row, left + source.first, source.stride))))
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
            stage.do(kernels.LANES_ORDER, a, b, ordered.address(), bands.address())
            if least:
                stage.assign(least, call(kernels.LANES_MIN, least, ordered[0]))
            if greatest:
                stage.assign(greatest, call(kernels.LANES_MAX, greatest, ordered[1]))
        results = [
            (totals[0], totals[1]) if totals else (),
            halves(least) if least else (),
            halves(greatest) if greatest else (),
            (bands[0], bands[1]),
        ]
        for row, both in zip(op.rows, results, strict=False):
            for lane, value in enumerate(both):
                stage.put(row, left + lane, value)


@writes_block(Sweep)
def sweep(stage: Stage, op: Sweep, node: Node) -> None:
    (x,) = node.inputs
    source = in_memory(stage, x) if stage.unit.speed and op.tracks_extremes and min(x.shape) > 1 else None
    if not source:
        scalar_pass(stage, op, x, after_lanes=False)
        return
    with stage.with_dsp():
        has_coarser_bands = op.levels > 1  # their sums need more than 16 bits, and so a pass of their own
        lanes_pass(stage, op, x, source, with_sums=op.sums and not has_coarser_bands)
        if has_coarser_bands:
            scalar_pass(stage, op, x, after_lanes=True)
    with stage.otherwise():
        scalar_pass(stage, op, x, after_lanes=False)
