"""Finds the part of a graph that slides along time, so that windows which overlap can share its results.

Such a node is a series of *columns*, one for each moment. Each follows from a few columns of its inputs by the same
formula, wherever the window starts. In the node's matrix a column is one row, or for an image one line of pixels.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edge_ml.ir import build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import Ints, Node, Op
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.fixed_point import Requantize, Softmax
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Concat, Constant, Reshape, Take
from edge_ml.ir.ops.mel import LogMel
from edge_ml.ir.ops.reductions import Reduction
from edge_ml.ir.ops.sliding import Conv, Sliding


def as_range(rows: Ints) -> range | None:
    step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
    found = range(int(rows[0]), int(rows[-1]) + 1, step) if step > 0 else range(0)
    return found if np.array_equal(rows, found) else None


def keeps_rows_apart(op: Op) -> bool:
    if isinstance(op, Requantize):
        return len(op.multipliers) == 1
    return isinstance(op, Elementwise | Dense | Softmax) or (isinstance(op, Take | Concat | Reduction) and op.axis == 1)


def varying_inputs(node: Node) -> list[Node]:
    """Returns the inputs other than constants that are the same for every row."""
    return [x for x in node.inputs if not (isinstance(x.op, Constant) and x.shape[0] == 1)]


class Slide(NamedTuple):
    """Column i of a result reads `reach` columns of each input, from `first` + i × `stride` on."""

    first: int = 0
    reach: int = 1
    stride: int = 1

    def span(self, columns: int) -> int:
        """Returns how many columns of an input lie under that many of the result."""
        return (columns - 1) * self.stride + self.reach


class Timeline(NamedTuple):
    columns: int
    """A window has this many."""
    period: int = 1
    """They lie this many samples apart."""
    delay: int = 0
    """After n periods of samples, the first n - `delay` columns are complete."""
    slide: Slide = Slide()


def time_axis(op: Sliding, columns: int) -> int | None:
    """Returns which of the op's axes runs along an input of that many columns, or None if neither does."""
    if op.down.length == columns:
        return 0
    return 1 if op.across.length == columns and op.down.length == op.down.outputs == 1 else None


def slide_of(node: Node, columns: int) -> Slide | None:
    """Returns how the node moves along inputs of that many columns, or None if it does not slide."""
    op, inputs = node.op, varying_inputs(node)
    is_signal = inputs[0].shape[0] == columns
    if columns == 1 and not isinstance(op, Requantize):  # that belongs to the layer before it
        return None
    if isinstance(op, LogMel):
        return Slide(0, len(op.taper), op.stride) if is_signal else None
    if isinstance(op, Sliding):
        if (at := time_axis(op, columns)) is None:
            return None
        axis = (op.down, op.across)[at]
        return Slide(0, axis.reach, axis.stride) if axis.padded == axis.length else None
    if isinstance(op, Take) and op.axis == 0:
        rows = as_range(op.indices)
        return Slide(rows.start, 1, rows.step) if rows and is_signal else None
    if isinstance(op, Reshape):
        return None if op.rows % columns else Slide()
    return Slide() if keeps_rows_apart(op) and all(x.shape[0] == node.shape[0] for x in inputs) else None


def timeline_of(node: Node, inputs: Sequence[Timeline]) -> Timeline | None:
    """Returns the node's timeline, from those of its varying inputs, or None if it has none."""
    if len({(x.columns, x.period) for x in inputs}) != 1 or not (slide := slide_of(node, inputs[0].columns)):
        return None
    is_slice = isinstance(node.op, Take) and node.op.axis == 0
    columns = node.shape[0] if is_slice else (inputs[0].columns - slide.reach) // slide.stride + 1
    delay = (slide.first + slide.reach + max(x.delay for x in inputs) - 1) // slide.stride
    return Timeline(columns, inputs[0].period * slide.stride, delay, slide)


def work_of(node: Node) -> int:
    """Returns about how many values the node combines."""
    op = node.op
    if isinstance(op, Conv | Dense):
        return node.shape[0] * op.weights.size
    return node.size * (op.taps if isinstance(op, Sliding) else 1)


@dataclass(frozen=True, eq=False)
class SlidingPart:
    """This is the part of a graph whose columns are worth computing only once, for windows that lie a `hop` apart.

    It holds the frames of sound, with `layers` also convolutions and pools, and what follows from their columns.
    """

    window: Node
    outputs: Sequence[Node]
    hop: int
    layers: bool = True
    lead: int = 0
    """Delays are counted from this many samples before the window."""

    @cached_property
    def timelines(self) -> dict[Node, Timeline]:
        """Holds each node whose columns fall on the same samples in every window."""
        found = {self.window: Timeline(self.window.shape[0], delay=self.lead)}
        for node in ordered(self.outputs):
            inputs = varying_inputs(node)
            if not all(x in found for x in inputs) or not (own := timeline_of(node, [found[x] for x in inputs])):
                continue
            is_wasted = isinstance(node.op, Sliding) and (not self.layers or own.columns * own.period < self.hop)
            if self.hop % own.period == 0 and not is_wasted:
                found[node] = own
        return found

    @cached_property
    def ends(self) -> dict[Node, int]:
        """Holds the part's nodes that the rest of the graph reads, each with the first column that is read."""
        inside: set[Node] = set()
        for node in self.timelines:
            is_slice = isinstance(node.op, Take) and node.op.axis == 0  # its input's columns serve it
            if isinstance(node.op, LogMel | Sliding) or (inside.intersection(node.inputs) and not is_slice):
                inside.add(node)
        found = {node: 0 for node in self.outputs if node in inside}
        for reader in ordered(self.outputs, known=inside):
            for x in (x for x in reader.inputs if x in inside):
                op = reader.op
                first = int(op.indices.min()) // self.depth(x) if isinstance(op, Take) and op.axis == 0 else 0
                found[x] = min(first, found.get(x, first))
        return found

    @cached_property
    def nodes(self) -> list[Node]:
        """Lists the nodes from the window to the ends, without the constants."""
        return [node for node in ordered(self.ends) if node in self.timelines]

    @property
    def period(self) -> int:
        """Returns the fewest samples that give each node a whole number of columns."""
        return math.lcm(*(self.timelines[node].period for node in self.ends))

    @property
    def saved_share(self) -> float:
        """Returns about what share of the graph's products and sums a window has in common with the one before it."""
        saved = 0.0
        for node in self.nodes:
            own = self.timelines[node]
            saved += work_of(node) * max(0, 1 - self.hop / own.period / own.columns) * is_layer(node)
        return saved / max(1, sum(work_of(node) for node in ordered(self.outputs) if is_layer(node)))

    def depth(self, node: Node) -> int:
        """Returns how many rows of the node's matrix each column has."""
        return node.shape[0] // self.timelines[node].columns

    def columns_of(self, node: Node, series: Node, columns: Iterable[int]) -> Node:
        """Takes those columns from a series that is like the node's."""
        depth = self.depth(node)
        return build.take(series, np.add.outer(np.array(columns) * depth, np.arange(depth)).ravel(), axis=0)

    def applied(self, node: Node, inputs: dict[Node, tuple[Node, int]], columns: int) -> Node:
        """Builds that many columns of the node. Each varying input is a series, and the first column to read."""
        op, slide = node.op, self.timelines[node].slide
        (x, (series, first)), *_ = inputs.items()
        if isinstance(op, Take) and op.axis == 0:
            return self.columns_of(x, series, range(first, first + slide.span(columns), slide.stride))
        # Up to a stride's worth of columns at the end change nothing, and a series that is read whole needs no copy.
        length = min(slide.span(columns + 1) - 1, series.shape[0] // self.depth(x) - first)
        read = {x: self.columns_of(x, series, range(first, first + length)) for x, (series, first) in inputs.items()}
        if isinstance(op, Sliding):
            axes = op.axes.copy()
            axes[time_axis(op, self.timelines[x].columns), 0] = length
            op = replace(op, axes=axes)
        elif isinstance(op, Reshape):
            op = Reshape(columns * self.depth(node), op.columns)
        return Node(op, tuple(read.get(x, x) for x in node.inputs), node.name)


def is_layer(node: Node) -> bool:
    return isinstance(node.op, Sliding | Dense)
