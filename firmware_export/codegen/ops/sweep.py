"""A sweep computes a window's sum, least, greatest and Haar bands, in as few passes as the chip allows."""

from dataclasses import dataclass

from edge_ml.ir import INT32_MAX, INT32_MIN, Node
from firmware_export.codegen import kernels
from firmware_export.codegen.fusion import Sweep
from firmware_export.codegen.loops import (
    Expression,
    Index,
    Number,
    Variable,
    call,
    index,
)
from firmware_export.codegen.stages import Stage, writes_block

LEVELS_FOR_SPEED = 2
"""This many Haar levels are done as the samples are read. More would not fit the registers of a Cortex-M0."""


@dataclass
class ColumnPass:
    """This class writes the pass down one column. A result that it does not compute is None."""

    stage: Stage
    x: Node
    at: Index
    total: Variable | None
    least: Variable | None
    greatest: Variable | None
    bands: list[Variable | None]
    """The finest band comes first."""

    def track(self, lesser: Expression, greater: Expression) -> None:
        """Updates the extremes.

        A new extreme is rare, so a branch is cheaper than the conditional move that the pin prevents.
        """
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


def scalar_pass(stage: Stage, op: Sweep, x: Node, at_once: int, after_lanes: bool = False) -> None:
    """Goes down one column at a time, in runs of 2^at_once rows.

    `after_lanes` says that another pass has done the extremes and the finest band.
    """
    rows = x.shape[0]
    runs = rows >> at_once
    sums = stage.array("sums", "int32", runs) if op.levels > at_once else None
    with stage.loop("column", x.shape[1]) as at:
        total = stage.variable("sum", 0) if op.sums else None
        least = stage.variable("least", INT32_MAX) if op.least and not after_lanes else None
        greatest = stage.variable("greatest", INT32_MIN) if op.greatest and not after_lanes else None
        levels = range(min(op.levels, at_once))
        bands = [None if after_lanes and level == 0 else stage.variable(f"band{level}", 0) for level in levels]
        column = ColumnPass(stage, x, at, total, least, greatest, bands)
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


def finish_column(column: ColumnPass, start: int, at_once: int) -> None:
    """Goes through the rows that fill no whole run, in shorter and shorter runs."""
    left_over = column.x.shape[0] - start
    for level in [level for level in reversed(range(at_once)) if left_over >> level & 1]:
        if column.total or column.least or column.greatest or any(column.bands[:level]):
            run = column.run(index(start), level)
            column.count(run)
            if level == 0:
                column.track(run, run)
        start += 2**level


@writes_block(Sweep)
def sweep(stage: Stage, op: Sweep, node: Node) -> None:
    scalar_pass(stage, op, node.inputs[0], at_once=1)


def sweep_in_runs(stage: Stage, op: Sweep, node: Node) -> None:
    """This writer is for speed. It does more Haar levels as it reads the samples."""
    scalar_pass(stage, op, node.inputs[0], at_once=LEVELS_FOR_SPEED if op.levels > 1 else 1)
