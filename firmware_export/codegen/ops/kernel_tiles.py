"""These writers compute the `kernels` features in tiles of many positions, which spends RAM on speed.

A tile holds three times each sample that its taps read, and the sum of the nine taps at each position. Each kernel then
runs down the whole tile with its threshold and its count in registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.kernels import HALF, RAISED_TAPS, TAPS, KernelShares
from firmware_export.codegen.kernel_panes import PaneCounts, SharesFromPanes
from firmware_export.codegen.kernels import Kernel
from firmware_export.codegen.loops import Buffer, Expression, Index, Select, Variable, cast, flat, index
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.ops.kernel_shares import each_feature, of_bank, open_banks, scale_counts
from firmware_export.codegen.stages import Stage, writes_block

SUM_TAPS = Kernel("eml_sum_taps")
COUNT_TILE = Kernel("eml_count_tile")

AT_ONCE = 4
"""The kernels take this many positions in each turn of their loops."""
MOST_WORDS = 512
"""A tile takes at most this many words of stack."""
WITH_NEXT = 0x1000
"""This bit of a feature's code says that the next feature has the same kernel, and is counted in the same pass."""


class Span(NamedTuple):
    """A span names some outputs of each bank by the rows of their first taps. Rows outside the input hold zeros."""

    start: Ints
    stop: Ints


def codes(op: KernelShares) -> Ints:
    """Returns each feature's taps as eml_count_tile takes them."""
    lengths = [len(list(run)) for _, run in groupby(op.is_new_kernel.cumsum())]
    leads = [place % 2 == 0 and place + 1 < length for length in lengths for place in range(length)]
    return np.asarray(op.raised @ [1, 16, 256] + WITH_NEXT * np.array(leads))


def tile_size(op: KernelShares, spans: list[Span]) -> tuple[int, int]:
    """Returns how many positions a tile has, and how many samples they read."""
    longest = np.max([span.stop - span.start for span in spans], axis=0)
    widest = int(op.dilations[longest > 0].max())
    lengths = range(AT_ONCE, min(int(longest.max()) + AT_ONCE, MOST_WORDS), AT_ONCE)
    sizes = [(length, length + (TAPS - 1) * min(widest, length)) for length in lengths]
    return max(size for size in sizes if sum(size) <= MOST_WORDS)


def least(stage: Stage, stem: str, one: Expression, other: Expression) -> Variable:
    return stage.let(stem, Select(one < other, one, other))


def fill_run(
    stage: Stage, x: Node, column: Expression, tripled: Buffer, at: Variable, row: Variable, stop: Variable
) -> None:
    """Writes three times the samples from `row` up to `stop`, and moves `at` past them."""

    @contextmanager
    def rows_while(condition: Expression) -> Iterator[None]:
        with stage.repeat(condition):
            yield
            stage.increase(at, 1)
            stage.increase(row, 1)

    with rows_while((row < 0).and_also(row < stop)):
        stage.store(tripled, at, 0)
    inside = least(stage, "inside", stop, index(x.shape[0]))
    with rows_while(row < inside):
        stage.store(tripled, at, stage.read(x, row, column) * RAISED_TAPS)
    with rows_while(row < stop):
        stage.store(tripled, at, 0)


def count_spans(
    stage: Stage, op: KernelShares, x: Node, spans: list[Span], bank: Index, first: Variable, last: Variable
) -> None:
    """Adds the outputs of a bank's spans that lie above their thresholds to the features from `first` up to `last`."""
    spans = [span for span in spans if (span.stop > span.start).any()]
    if not spans:
        return
    length, samples = tile_size(op, spans)
    holds = "Each feature's convolution, as eml_count_tile takes it, and its threshold."
    features = stage.table("passes", np.column_stack([codes(op), op.thresholds]), holds, "int16", for_kernel=True)
    own = features.address(index(first).times(2)), features.address(index(last).times(2))
    column = of_bank(stage, "column", op.columns, "The column that is read", bank)
    dilation = of_bank(stage, "dilation", op.dilations, "The samples from one tap to the next", bank)
    shift = of_bank(stage, "shift", op.shifts, "The bits by which outputs are shifted", bank)
    tripled, sums = stage.array("tripled", "int32", samples), stage.array("sums", "int32", length)
    with stage.loop("span", len(spans)) as span:
        starts, stops = (np.column_stack(ends) for ends in zip(*spans, strict=True))
        place = flat(bank, span, len(spans))
        holds = "The first tap's row where a span of outputs {}, for each bank."
        start = stage.variable("tile", parameter(stage, "start", starts, holds.format("starts"), place))
        stop = parameter(stage, "stop", stops, holds.format("stops"), place)
        with stage.repeat(start < stop):
            count = least(stage, "positions", stop - start, index(length))
            whole = stage.let("whole", (count + (AT_ONCE - 1)) & -AT_ONCE)
            stride = least(stage, "stride", dilation, whole)
            size = stage.let("size", whole + stride * (TAPS - 1))
            run = stage.let("run", Select(dilation > whole, whole, size))  # taps that overlap are one run of samples
            at, top = stage.variable("at", 0), stage.variable("top", start)
            with stage.repeat(at < size, at_least_once=True):
                fill_run(stage, x, column, tripled, at, stage.variable("row", top), stage.let("bottom", top + run))
                stage.increase(top, dilation)
            tile = tripled.address(), cast(stride, "int"), sums.address()
            stage.do(SUM_TAPS, *tile, cast(count, "int"))
            stage.do(COUNT_TILE, *tile, cast(whole, "int"), cast(shift, "int"), *own, stage.out.address(first))
            stage.increase(start, length)


def all_outputs(op: KernelShares, length: int) -> Span:
    margin = HALF * op.padded * op.dilations
    return Span(-margin, length - (TAPS - 1) * op.dilations + margin)


def shares_in_tiles(stage: Stage, op: KernelShares, node: Node) -> None:
    (x,) = node.inputs
    with open_banks(stage, op) as bank:
        count_spans(stage, op, x, [all_outputs(op, x.shape[0])], *bank)
        scale_counts(stage, op, x.shape[0], *bank)


@writes_block(PaneCounts)
def pane_counts(stage: Stage, op: PaneCounts, node: Node) -> None:
    (x,) = node.inputs
    stop = x.shape[0] - (TAPS - 1) * op.dilations
    with open_banks(stage, op) as bank:
        count_spans(stage, op, x, [Span(stop - op.pane * op.shared, stop)], *bank)


@writes_block(SharesFromPanes)
def shares_from_panes(stage: Stage, op: SharesFromPanes, node: Node) -> None:
    x, counts = node.inputs
    length, panes = x.shape[0], counts.shape[0]
    whole, reach = all_outputs(op, length), (TAPS - 1) * op.dilations
    is_shared = op.first_panes < panes
    before = Span(whole.start, np.where(is_shared, op.first_panes * (length // panes) - reach, whole.stop))
    after = Span(np.where(is_shared, length - reach, whole.stop), whole.stop)
    with open_banks(stage, op) as (bank, first, last):
        count_spans(stage, op, x, [before, after], bank, first, last)
        pane = stage.variable("pane", of_bank(stage, "first_pane", op.first_panes, "The first pane that counts", bank))
        with stage.repeat(pane < panes):
            with each_feature(stage, first, last) as feature:
                stage.store(stage.out, feature, stage.out[feature] + stage.read(counts, pane, feature))
            stage.increase(pane, 1)
        scale_counts(stage, op, length, bank, first, last)
