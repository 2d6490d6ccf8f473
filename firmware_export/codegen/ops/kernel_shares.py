"""This writer computes the `kernels` features, which are add-only convolutions, in little RAM.

Nine taps slide over each phase of a dilation, and all the convolutions of a bank share their sum.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.kernels import HALF, TAPS, KernelShares
from firmware_export.codegen import kernels
from firmware_export.codegen.loops import Buffer, Expression, Index, Variable, index
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.stages import Stage, writes_block

AT_ONCE = 8
"""This many positions wait in a block, and each feature is read once for them all."""
OUTWEIGHS_ALL = 2**30
"""As the sum of a column that holds no position, it puts every output below every threshold."""


def of_bank(stage: Stage, role: str, values: Ints, holds: str, bank: Index) -> Expression:
    return parameter(stage, role, values, f"{holds}, for each bank.", bank)


def count_bank(
    stage: Stage, op: KernelShares, x: Node, block: Buffer, bank: Index, first: Variable, last: Variable
) -> None:
    """Counts the outputs above their thresholds, for the features from `first` up to `last`."""
    length = x.shape[0]
    codes = op.raised @ [1, 16, 256] * op.is_new_kernel
    holds = "Each feature's convolution, as eml_count_above takes it, and its threshold."
    features = stage.table("features", np.column_stack([codes, op.thresholds]), holds, "int16", for_kernel=True)
    column = of_bank(stage, "column", op.columns, "The column that is read", bank)
    dilation = of_bank(stage, "dilation", op.dilations, "The samples from one tap to the next", bank)
    lead = of_bank(stage, "lead", (TAPS - 1 - HALF * op.padded) * op.dilations, "The samples that only fill taps", bank)
    end = of_bank(stage, "end", length + HALF * op.padded * op.dilations, "The samples and the zeros after them", bank)
    shift = of_bank(stage, "shift", op.shifts, "The bits by which outputs are shifted", bank)
    taps = stage.array("taps", "int32", TAPS)
    filled = stage.variable("filled", 0)

    def count_block() -> None:
        own = features.address(index(first).times(2)), features.address(index(last).times(2))
        stage.do(kernels.COUNT_ABOVE, block.address(), shift, *own, stage.out.address(first))

    phase = stage.variable("phase", 0)
    with stage.repeat(phase < dilation, at_least_once=True):
        with stage.loop("tap", TAPS) as tap:
            stage.store(taps, tap, 0)
        row = stage.variable("row", phase)
        with stage.repeat(row < end, at_least_once=True):
            sample = stage.variable("sample", 0)
            with stage.when(row < length):
                stage.assign(sample, stage.read(x, row, column))
            stage.do(kernels.SLIDE_TAPS, taps.address(), sample, block.address(filled))
            with stage.when(row >= lead):
                stage.increase(filled, 1)
            with stage.when(filled >= AT_ONCE):
                count_block()
                stage.assign(filled, 0)
            stage.increase(row, dilation)
        stage.increase(phase, 1)
    with stage.when(filled > 0):
        with stage.repeat(filled < AT_ONCE):
            stage.store(block, index(filled) + TAPS * AT_ONCE, OUTWEIGHS_ALL)
            stage.increase(filled, 1)
        count_block()


@contextmanager
def open_banks(stage: Stage, op: KernelShares) -> Iterator[tuple[Index, Variable, Variable]]:
    """Sets all counts to 0, and opens a loop over the banks. Yields the bank, and where its features start and stop."""
    starts = stage.table(
        "first_features", op.banks.searchsorted(np.arange(len(op.columns) + 1)), "Where each bank starts."
    )
    with stage.loop("feature", len(op.banks)) as feature:
        stage.store(stage.out, feature, 0)
    with stage.loop("bank", len(op.dilations)) as bank:
        yield bank, stage.let("first", starts[bank]), stage.let("last", starts[bank + 1])


@contextmanager
def each_feature(stage: Stage, first: Variable, last: Variable) -> Iterator[Variable]:
    feature = stage.variable("counted", first)
    with stage.repeat(feature < last, at_least_once=True):
        yield feature
        stage.increase(feature, 1)


def scale_counts(stage: Stage, op: KernelShares, length: int, bank: Index, first: Variable, last: Variable) -> None:
    """Turns a bank's counts into shares."""
    increment = of_bank(stage, "increment", op.increments(length), "What one count is as a share", bank)
    with each_feature(stage, first, last) as feature:
        stage.store(stage.out, feature, stage.out[feature] * increment)


@writes_block(KernelShares)
def kernel_shares(stage: Stage, op: KernelShares, node: Node) -> None:
    (x,) = node.inputs
    block = stage.array("block", "int32", (TAPS + 1) * AT_ONCE)
    with stage.loop("k", block.size) as k:
        stage.store(block, k, 0)
    with open_banks(stage, op) as bank:
        count_bank(stage, op, x, block, *bank)
        scale_counts(stage, op, x.shape[0], *bank)
