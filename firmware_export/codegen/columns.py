"""This module makes a graph's sliding part compute only its new columns, for each chunk of samples.

A node whose readers reach back beyond its new columns gets a delay line, which holds only what they still need.
"""

from collections import defaultdict

import numpy as np

from edge_ml.ir import Node, Update
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.state import state
from edge_ml.ir.timelines import SlidingPart, varying_inputs
from firmware_export.codegen.rings import Delayed


def bits_for(node: Node) -> int:
    return 8 * np.dtype(narrowest(*node.bounds, among=("int8", "int16", "int32"))).itemsize


class Columns:
    """This class builds the step that turns one chunk into the new columns of each node.

    The first steps of a stream read lines that hold only zeros. No window has the columns that they give, but those
    are proved safe like any others.
    """

    def __init__(self, part: SlidingPart) -> None:
        self.part = part
        window = part.window
        self.history: defaultdict[Node, int] = defaultdict(int)
        """For each node, it holds how many columns before the new ones are still read."""
        for node in part.nodes:
            for x in varying_inputs(node):
                self.history[x] = max(self.history[x], self.looks_back(node, x))
        self.chunk = Input(self.history[window] + part.period, window.shape[1], window.op.attributes["bits"])()
        """NAME_feed keeps the samples' own line, before the chunk."""
        self.lines: dict[Node, Update] = {}
        self.new: dict[Node, Node] = {}
        series = {window: self.chunk}
        for node in part.nodes[1:]:
            inputs = {x: (series[x], self.history[x] - self.looks_back(node, x)) for x in varying_inputs(node)}
            self.new[node] = part.applied(node, inputs, self.in_a_step(node))
            series[node] = self.with_history(node)

    def in_a_step(self, node: Node) -> int:
        """Returns how many new columns each step gives."""
        return self.part.period // self.part.timelines[node].period

    def looks_back(self, node: Node, x: Node) -> int:
        """Returns how many columns before the new ones of its input x a node starts to read. It may be below 0."""
        own = self.part.timelines[node]
        return own.delay * own.slide.stride - own.slide.first - self.part.timelines[x].delay

    def with_history(self, node: Node) -> Node:
        """Returns the node's new columns, after as many older ones as its readers need."""
        new = self.new[node]
        if not self.history[node]:
            return new
        shape = new.shape[0] + self.history[node] * self.part.depth(node), new.shape[1]
        lo, hi = new.bounds.lo.min(axis=0, initial=0), new.bounds.hi.max(axis=0, initial=0)
        line = state(f"line{len(self.lines) + 1}", shape, lo, hi, bits=bits_for(new))
        self.lines[line] = Update(Delayed()(line, new).named(line.name))
        return self.lines[line].value
