"""Runs a graph on overlapping windows of one recording, and computes what they have in common only once.

Such windows are a NumPy view of the recording, whose strides prove the overlap. So they pass through any function
that takes windows, and an engine that does not look at the strides gives the same answers.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.typing import NDArray

from edge_ml.ir import build
from edge_ml.ir.function import Function, Graph
from edge_ml.ir.graph import Engine, Outputs, joined, ordered, rewritten
from edge_ml.ir.node import GraphError, Node, narrowest
from edge_ml.ir.ops.elementwise import Max
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.mel import LogMel
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.ops.sliding import Sliding
from edge_ml.ir.timelines import SlidingPart, varying_inputs

VIEWED_VALUES = 2**23
"""A view of windows shows at most about this many values, since some engines copy them all."""
MOST_WINDOW_LENGTHS = 8
"""A stretch is at most about this many windows long, since a recording's last one is filled up."""

EngineMaker = Callable[[Function], Engine]


def windows_of(samples: NDArray[Any], window: int, hop: int) -> NDArray[Any]:
    """Returns a read-only view of samples × channels as examples × window × channels."""
    return sliding_window_view(samples, window, axis=0)[::hop].swapaxes(1, 2)


def as_one_recording(windows: NDArray[Any], hop: int) -> NDArray[Any]:
    """Joins windows into one recording, in which each window that follows another by a hop comes again."""
    newest = windows[1:].take(np.arange(-hop, 0), axis=1, mode="wrap")
    return np.concatenate([windows[0], *newest])


class Overlap(NamedTuple):
    samples: NDArray[Any]
    hop: int


def overlap_in(windows: object) -> Overlap | None:
    """Undoes `windows_of`. Returns None unless the windows overlap in memory."""
    if not isinstance(windows, np.ndarray) or windows.ndim != 3 or len(windows) < 2 or windows.strides[1] <= 0:
        return None
    count, window, channels = windows.shape
    hop, rest = divmod(windows.strides[0], windows.strides[1])
    if rest or not 0 < hop < window:
        return None
    shape = window + (count - 1) * hop, channels
    return Overlap(as_strided(windows, shape, windows.strides[1:], writeable=False), hop)


def stand_in(node: Node) -> tuple[Node, Node]:
    """Returns an input for the node's values, and that input with the node's bounds."""
    given = Input(*node.shape, 8 * np.dtype(narrowest(*node.bounds, among=("int8", "int16", "int32"))).itemsize)()
    return given, build.minimum(build.binary(Max(), given, node.bounds.lo.min(axis=0)), node.bounds.hi.max(axis=0))


class Stretches:
    """Splits a graph in two. Its sliding part is rebuilt for a stretch of many windows, and the rest runs on each."""

    def __init__(self, graph: Graph, hop: int, make: EngineMaker) -> None:
        """Raises a GraphError if the rest would need the samples."""
        self.part = part = SlidingPart(graph.input, list(graph.outputs.values()), hop)
        window = graph.input.shape[0]
        self.windows = max(2, min(VIEWED_VALUES // graph.input.size, MOST_WINDOW_LENGTHS * window // hop))
        self.length = window + (self.windows - 1) * hop
        rest = ordered(graph.outputs.values(), known=part.ends)
        statistics = [node for node in rest if self.is_statistic(node)]
        self.sources = {node: node for node in part.ends} | {node: node.inputs[0] for node in statistics}
        """For each node that the rest is given, it holds the series from which its values are cut."""
        stand_ins = {node: stand_in(node) for node in self.sources}
        outputs = rewritten(graph.outputs, lambda old, new: stand_ins[old][1] if old in stand_ins else new)
        rest_function = Function({f"given{at}": given for at, (given, _) in enumerate(stand_ins.values())}, outputs)

        series = {graph.input: Input(self.length, graph.input.shape[1], graph.input.op.attributes["bits"])()}
        for node in ordered(self.sources.values(), known=series):
            if own := part.timelines.get(node):
                inputs = {x: (series[x], own.slide.first) for x in varying_inputs(node)}
                series[node] = part.applied(node, inputs, own.columns + (self.windows - 1) * hop // own.period)
        self.names = {x: f"series{at}" for at, x in enumerate(self.sources.values()) if x is not graph.input}
        self.slide = make(Graph(series[graph.input], {name: series[x] for x, name in self.names.items()}))
        self.finish = make(rest_function)

    def is_statistic(self, node: Node) -> bool:
        """Says whether a node is a sum or an extreme over time, which is also that of its parts' sums or extremes."""
        op = node.op
        return isinstance(op, Sum | Least | Greatest) and op.axis == 0 and node.inputs[0] in self.part.timelines

    def cut(self, node: Node, series: NDArray[Any]) -> NDArray[Any]:
        """Returns the node's value in each window of a stretch, from the series of its source."""
        source = self.sources[node]
        rows, hop = source.shape[0], self.part.hop // self.part.timelines[source].period * self.part.depth(source)
        if node is source:
            return windows_of(series, rows, hop)
        pane = math.gcd(rows, hop)
        panes = node.op.run(series.reshape(-1, pane, source.shape[1]).astype(np.int64))[:, 0]
        return node.op.run(windows_of(panes, rows // pane, hop // pane))

    def run(self, samples: NDArray[Any]) -> Outputs:
        """Answers the windows in at most a stretch of samples."""
        count = (len(samples) - self.part.window.shape[0]) // self.part.hop + 1
        stretch = np.pad(samples, ((0, self.length - len(samples)), (0, 0)))
        found = self.slide(stretch[None])
        series = {x: found[name].reshape(-1, x.shape[1]) for x, name in self.names.items()}
        series[self.part.window] = stretch
        return self.finish(*(self.cut(node, series[source])[:count] for node, source in self.sources.items()))


class SharingEngine:
    """Answers windows that overlap in memory by stretches, and any others as its `plain` engine does."""

    def __init__(self, graph: Graph, make: EngineMaker) -> None:
        self.graph = graph
        self.make = make
        self.plain = make(graph)
        self.by_hop: dict[int, Stretches | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharingEngine, (self.graph, self.make)

    def stretches(self, hop: int) -> Stretches | None:
        """Returns the plan for windows that lie a hop apart, or None if they have too little in common."""
        if hop not in self.by_hop:
            slides = SlidingPart(self.graph.input, list(self.graph.outputs.values()), hop).ends
            try:
                self.by_hop[hop] = Stretches(self.graph, hop, self.make) if slides else None
            except GraphError:
                self.by_hop[hop] = None
        return self.by_hop[hop]

    def __call__(self, counts: NDArray[Any]) -> Outputs:
        overlap = overlap_in(counts) if len(counts) > MOST_WINDOW_LENGTHS else None
        if not overlap or not (stretches := self.stretches(overlap.hop)):
            return self.plain(counts)
        firsts = range(0, len(counts) * overlap.hop, stretches.windows * overlap.hop)
        return joined(stretches.run(overlap.samples[first : first + stretches.length]) for first in firsts)


def on_numpy(function: Function) -> Engine:
    return function.run


def sharing(function: Function, make: EngineMaker = on_numpy) -> Engine:
    """Returns the function's engine. If the function has frames or layers, overlapping windows share their columns."""
    slides = any(isinstance(node.op, LogMel | Sliding) for node in function.nodes)
    if isinstance(function, Graph) and slides and not function.states:
        return SharingEngine(function, make)
    return make(function)
