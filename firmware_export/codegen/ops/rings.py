"""These writers read a stream's rings, advance its delay lines, and add a chunk of samples to its pane."""

import numpy as np

from edge_ml.ir import Node
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Cursor, Expression, Index, Let, Select, Store, Variable, call, flat, index
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.ops.sweep import ColumnPass, finish_column
from firmware_export.codegen.rings import Accumulate, Delayed, Rotated
from firmware_export.codegen.stages import Element, Stage, writes_block, writes_element

UNROLLED_LEVELS = 3
"""A long chunk is read in runs of two to this power."""


@writes_element(Rotated)
def rotated(stage: Stage, op: Rotated, at: Element) -> Expression:
    ring, oldest = at.node.inputs
    with stage.hoisted(0):
        first = stage.once(oldest, lambda: stage.let("oldest", stage.read(oldest, 0, 0)))
    row = call(kernels.WRAP, first + at.row, ring.shape[0])
    return stage.parameter(ring)[flat(row, at.column, ring.shape[1])]


@writes_block(Delayed)
def delayed(stage: Stage, op: Delayed, node: Node) -> None:
    new, width = node.inputs[1], np.dtype(stage.out.dtype).itemsize
    stage.do(kernels.MOVE_DOWN, stage.out.address(), new.size * width, (node.size - new.size) * width)
    stage.fill(new, top=node.shape[0] - new.shape[0])


def place_of_runs(stage: Stage, position: Variable, levels: int) -> tuple[Cursor, Variable]:
    """Returns the row where this chunk's sums will wait for their partners, and how many earlier rows they complete.

    The coarser bands carry as a binary counter does.
    """
    width, waiting = stage.root.shape[1], stage.scratch["waiting"]
    completed = stage.variable("completed", 0)
    with stage.repeat((completed < levels).and_also(((position >> completed) & 1).differs_from(0))):
        stage.increase(completed, 1)
    last = stage.array("last_runs", "int32", width)
    runs = Cursor(stage.fresh("runs"), "int32", waiting, writable=True)
    stage.add(Let(runs, Select(completed < levels, waiting.address(index(completed).times(width)), last.address())))
    return runs, completed


def pair_up(stage: Stage, runs: Cursor, completed: Variable, first_row: int) -> None:
    width, waiting = stage.root.shape[1], stage.scratch["waiting"]
    level = stage.variable("level", 0)
    with stage.repeat(level < completed):
        with stage.loop("column", width) as at:
            first, second = stage.let("first_half", waiting[flat(level, at, width)]), stage.let("second_half", runs[at])
            band = flat(index(level) + first_row, at, width)
            stage.store(stage.out, band, call(kernels.ADD_DISTANCE, stage.out[band], first, second))
            stage.store(runs, at, first + second)
        stage.increase(level, 1)


@writes_block(Accumulate)
def accumulate(stage: Stage, op: Accumulate, node: Node) -> None:
    x, number = node.inputs
    rows, width = x.shape
    in_chunk = op.levels - op.waiting_levels(rows)
    position = stage.let("position", stage.read(number, 0, 0))
    lo, hi, zero = x.bounds.lo.min(axis=0), x.bounds.hi.max(axis=0), np.zeros(1, np.int64)
    starts = [zero] * op.sums + [hi] * op.least + [lo] * op.greatest + [zero] * op.levels
    with stage.when(position < 1), stage.loop("column", width) as at:
        for row, start in enumerate(starts):
            stage.put(row, at, parameter(stage, "start", start, "Where an extreme starts, for each column.", at))
    carried = place_of_runs(stage, position, op.levels - in_chunk) if op.levels > in_chunk else None
    with stage.loop("column", width) as at:
        own = stage.cursor("own", stage.out.address(at), moves=False, writable=True)
        least = stage.variable("least", own[op.rows[1] * width]) if op.least else None
        greatest = stage.variable("greatest", own[op.rows[2] * width]) if op.greatest else None
        total = stage.variable("sum", 0) if op.sums else None
        bands: list[Variable | None] = [stage.variable("band", 0) for _ in range(in_chunk)]
        column = ColumnPass(stage, x, at, total, least, greatest, bands)
        if carried:
            run = column.kept(column.run(Index(), in_chunk))
            stage.store(carried[0], at, run)
            column.count(run)
            if rows == 1:
                column.track(run, run)
        else:
            level = max(in_chunk, UNROLLED_LEVELS)
            if runs := rows >> level:
                with stage.loop("k", runs) as k:
                    column.count(column.run(k.times(2**level), level))
            finish_column(column, runs << level, level)
        for row, value in zip(op.rows, [total, least, greatest, *bands], strict=False):
            if value:
                stage.add(Store(own, index(row * width), value, "=" if value in (least, greatest) else "+="))
    if carried:
        pair_up(stage, *carried, first_row=op.statistics + in_chunk)
